"""Moving main and completing the tasks as one step, which a kill cannot leave half done.

1. The board records the landing as in flight, in a transaction that checks its tasks once more.
2. Main moves, here or on the remote, if it is still where it was. This decides whether they landed.
3. Main's checkout follows, and the tasks' worktrees and branches are removed.
4. One transaction completes the tasks and deletes the record.

All of it happens under the repository lock. Whoever takes that lock and finds the record asks git
whether step 2 happened, and does the rest or drops the record.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, starmap
from typing import Annotated, Any

from pydantic import BaseModel, Field

from swarm._operations import landing
from swarm._queries import git_work
from swarm.errors import SwarmError, WaitTimeout
from swarm.landing import changes, main_checkout, worktrees
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import NETWORK_SECONDS, OBJECT_ID, name_some
from swarm.landing.repository import Pause, Repository, name_of, ref_of, repository_of
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

_RECOVERY_SECONDS = 5.0
_LANDINGS_SOUGHT, _PATHS_COMPARED = 100, 500
_Commit = Annotated[str, Field(pattern=OBJECT_ID)]


class _Entry(BaseModel):
    """A task's `change`, made from its branch at `tip`, lands as `commit`."""

    task_id: str
    name: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]
    change: _Commit
    tip: _Commit
    commit: _Commit | None  # None if main has the change from elsewhere
    result: Any = None  # only in a record of version 0.2.0; otherwise it is in the task's review

    @classmethod
    def of(cls, task: Task, commit: str | None) -> "_Entry":
        assert task.review
        change, tip = task.review.commit, task.review.tip or task.review.commit
        return cls(task_id=task.task_id, name=name_of(task), change=change, tip=tip, commit=commit)


class _Flight(BaseModel):
    """Main goes from `old` to `new`. The local branch was at `local`."""

    old: _Commit
    new: _Commit
    local: _Commit | None
    entries: list[_Entry]


def advance(
    repository: Repository, old: str, landed: Sequence[tuple[Task, str]], pause: Pause
) -> None:
    """Land each task as its commit, unless main or the queue has changed meanwhile.

    Raises LandingWaits or GitError, and the tasks stay in the queue.
    """
    new, remote = landed[-1][1], repository.settings.remote
    repository.fetch()
    with repository.locked(pause):
        settle(repository)
        if repository.main_commit() != old:
            return
        checkouts = [] if remote else main_checkout.updatable(repository, old, new)
        local = (repository.git.resolve(repository.local_ref) or None) if remote else old
        flight = _Flight(old=old, new=new, local=local, entries=list(starmap(_Entry.of, landed)))
        if not _begin(repository, flight, [task for task, _ in landed]):
            return
        try:
            if remote:
                _push(repository, old, new)
            else:
                main_checkout.move(repository, old, new, checkouts)
        except BaseException as error:
            settle(repository)
            if not isinstance(error, GitError) or repository.main_commit() == old:
                raise
        else:
            _finish(repository, flight)


def acknowledge(repository: Repository, task: Task, pause: Pause) -> None:
    """Complete a task whose change main has already: by hand, or by a push that arrived late."""
    assert task.review
    with repository.locked(pause):
        settle(repository)
        main = repository.main_commit()
        commit = _landed_after(repository, f"{task.review.commit}^").get(task.task_id)
        flight = _Flight(old=main, new=main, local=None, entries=[_Entry.of(task, commit)])
        if _begin(repository, flight, [task]):
            _finish(repository, flight)


def recover(board: TaskBoard) -> None:
    """If a landing was killed while it moved main, make the board and git agree.

    It runs no check. `land`, `approve` and `run_queue` do this too.
    """

    def pause() -> None:
        if time.monotonic() > deadline:
            raise WaitTimeout("the landing is alive, and will finish by itself")

    if store_of(board).read(git_work.in_flight):
        repository, deadline = repository_of(board), time.monotonic() + _RECOVERY_SECONDS
        # The queue tries again, and says what is in the way.
        with suppress(WaitTimeout, GitError), repository.locked(pause):
            settle(repository, _RECOVERY_SECONDS)


def settle(repository: Repository, timeout: float = NETWORK_SECONDS) -> None:
    """Finish or drop a landing that was cut short. The caller holds the repository lock."""
    if (record := repository.store.read(git_work.in_flight)) is None:
        return
    if "entries" not in record:  # version 0.2.0 landed one task at a time
        commit = None if record["new"] == record["old"] else record["new"]
        entry = record | {"change": record["tip"], "commit": commit}
        record = record | {"local": record["old"], "entries": [entry]}
    git, flight = repository.git, _Flight.model_validate(record)
    branches = (ref_of(entry.name) for entry in flight.entries)
    git.clear_stale_locks(repository.local_ref, "HEAD", "packed-refs", *branches)
    repository.fetch(timeout)
    if not (git.find_commit(flight.new) and git.is_ancestor(flight.new, repository.main_commit())):
        main_checkout.unlock(repository)
        repository.store.write(lambda txn: landing.end_flight(txn, []))
        return
    if flight.local and flight.local != flight.new == git.resolve(repository.local_ref):
        for checkout in list(main_checkout.find(repository)):
            main_checkout.catch_up(checkout, flight.local, flight.new)
    _finish(repository, flight)


def behind(repository: Repository) -> str | None:
    """In words, how far the local main is behind its upstream as last fetched, if it is."""
    git, branch, local = repository.git, repository.settings.branch, repository.local_ref
    if repository.settings.remote:
        upstream, consequence = repository.main_ref, ""
    else:
        upstream = git("for-each-ref", "--format=%(upstream)", local)
        consequence = ", so work is checked without them"
    counted = upstream and git("rev-list", "--count", f"{local}..{upstream}", "--", codes=(0, 128))
    if not (count := int(counted or 0)):
        return None
    name = upstream.removeprefix("refs/remotes/").removeprefix("refs/heads/")
    commits = "1 commit" if count == 1 else f"{count} commits"
    return f"{branch} is behind {name} by {commits}{consequence}; run `git pull`"


def hold_dropped(repository: Repository, main: str) -> list[str]:
    """Hold the completed tasks whose work a person has reset off main, and return their ids.

    Their dependents then wait. Where the work may live on in other commits, only `dropped` tells.
    """
    newest = repository.store.read(lambda view: next(git_work.latest_landed(view, None), None))
    if newest is None or newest[1] == main:  # the round that landed it has looked
        return []
    with suppress(SwarmError, OSError):  # a reader that may not write leaves it to the next
        if gone := _missing(repository):
            if repository.settings.remote and any(_is_reset(repository, c) for c in gone.values()):
                repository.fetch(_RECOVERY_SECONDS)  # a slow fetch may have undone a newer one
            if gone := {task: c for task, c in gone.items() if _is_reset(repository, c)}:
                return repository.store.write(lambda txn: landing.hold_dropped(txn, gone))
    return []


def dropped(repository: Repository) -> str | None:
    """In words, which of the latest completed tasks have since been taken off main, if any."""
    if missing := _missing(repository):
        return (
            f"{repository.settings.branch} no longer has the commit of {name_some(missing)}; if "
            "that work is gone, `swarm reopen ID`, so that its dependents wait for it"
        )
    return None


def _missing(repository: Repository) -> dict[str, str]:
    """By their ids, the commits of the latest completed tasks that main does not have."""
    git, read = repository.git, repository.store.read
    latest = read(lambda view: list(islice(git_work.latest_landed(view, None), _LANDINGS_SOUGHT)))
    ids = {commit: task_id for task_id, commit, _ in latest if commit.isalnum()}
    gone = ids.keys() & git.commits(*ids, "--not", repository.main_ref)
    tasks = filter(None, (repository.board.get(ids[commit]) for commit in gone))
    commits = {task.task_id: c for task in tasks if (c := git_work.landed_commit(task)) in gone}
    rebased = _landed_after(repository, *gone) if commits else {}
    return {task_id: c for task_id, c in commits.items() if c and task_id not in rebased}


def _is_reset(repository: Repository, commit: str) -> bool:
    """Whether main had the commit, has dropped it, and has nothing else in the same files."""
    git, main = repository.git, repository.main_ref
    if git.commits("-1", commit, "--not", *git.commits(*changes.REFLOG, main)):
        return False  # it landed on another branch
    paths = islice(git.differences(f"{commit}^", commit), _PATHS_COMPARED)
    later = git("rev-list", "-1", "--full-history", main, "--not", commit, "--", *paths)
    return not (later or git.is_ancestor(commit, main))


def _landed_after(repository: Repository, *known: str) -> dict[str, str]:
    """By the task that their trailers name, the commits of main that these commits lack."""
    form = "--format=%(trailers:key=Swarm-Task,valueonly,separator=) %H"
    log = repository.git("log", form, repository.main_ref, "--not", *known, "--")
    return dict(line.rpartition(" ")[::2] for line in log.split("\n"))


def _begin(repository: Repository, flight: _Flight, tasks: Sequence[Task]) -> bool:
    return repository.store.write(lambda txn: landing.begin_flight(txn, tasks, flight.model_dump()))


def _push(repository: Repository, old: str, new: str) -> None:
    """Move the remote's branch forward, only if it is at `old`.

    A plain push would also succeed on a branch that was rewound, and put the dropped commits back.
    The lease turns off git's own refusal to remove commits, so that is checked here.
    """
    git, ref, remote = repository.git, repository.local_ref, str(repository.settings.remote)
    if not git.is_ancestor(old, new):
        raise GitError(f"pushing {new} would remove commits from {remote}")
    push = ("push", "--quiet", f"--force-with-lease={ref}:{old}", "--", remote, f"{new}:{ref}")
    git.run(*push, hooks=repository.hooks, timeout=NETWORK_SECONDS)
    git("update-ref", repository.main_ref, new)


def _finish(repository: Repository, flight: _Flight) -> None:
    git, local, outcomes = repository.git, flight.local, []
    main_checkout.unlock(repository)
    if repository.settings.remote and local == git.resolve(repository.local_ref):
        with suppress(LandingWaits, GitError):  # it follows unless commits or edits are in the way
            if git.is_ancestor(local, flight.new):
                checkouts = main_checkout.updatable(repository, local, flight.new)
                main_checkout.move(repository, local, flight.new, checkouts)
        main_checkout.unlock(repository)
    for entry in flight.entries:
        name, commit = entry.name, entry.commit
        summary = changes.summarize(git, f"{commit}^", commit) if commit else ""
        kept = worktrees.clear_away(repository, name, entry.change, entry.tip, has_landed=True)
        facts = f"swarm/{name}", commit, summary, kept, entry.result
        outcomes.append(landing.Landed(entry.task_id, *facts))
    repository.store.write(lambda txn: landing.end_flight(txn, outcomes))
