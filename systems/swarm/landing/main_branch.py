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
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel, Field

from swarm._operations import landing
from swarm._queries.git_work import (
    COLLECTION,
    IN_FLIGHT,
    are_queued,
    is_in_flight,
    landed_commit,
    latest_landed,
)
from swarm._storage import Transaction
from swarm.errors import WaitTimeout
from swarm.landing import changes, main_checkout, worktrees
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import name_some
from swarm.landing.lease import branch_of, name_of, ref_of
from swarm.landing.locks import Pause, clear_stale_git_locks
from swarm.landing.repository import NETWORK_SECONDS, Repository, repository_of
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

_RECOVERY_SECONDS = 5.0
_LANDINGS_SOUGHT = 100
_Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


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
    board: TaskBoard,
    repository: Repository,
    old: str,
    landed: Sequence[tuple[Task, str]],
    pause: Pause,
) -> None:
    """Land each task as its commit, unless main or the queue has changed meanwhile.

    Raises LandingWaits or GitError, and the tasks stay in the queue.
    """
    new, remote = landed[-1][1], repository.settings.remote
    repository.fetch()
    with repository.locked(pause):
        settle(board, repository)
        if repository.main_commit() != old:
            return
        for git in [] if remote else main_checkout.find(repository):
            main_checkout.require_updatable(git, old, new)
        entries = [_Entry.of(task, commit) for task, commit in landed]
        local = repository.git.resolve(repository.local_ref)
        flight = _Flight(old=old, new=new, local=local, entries=entries)
        if not _begin(board, flight, [task for task, _ in landed]):
            return
        try:
            if remote:
                _push(repository, remote, old, new)
            else:
                _move_local(repository, old, new)
        except BaseException as error:
            settle(board, repository)
            if not isinstance(error, GitError) or repository.main_commit() == old:
                raise
        else:
            _finish(board, repository, flight)


def acknowledge(board: TaskBoard, repository: Repository, task: Task, pause: Pause) -> None:
    """Complete a task whose change main has already: by hand, or by a push that arrived late."""
    assert task.review
    with repository.locked(pause):
        settle(board, repository)
        main, form = repository.main_commit(), "%H %(trailers:key=Swarm-Task,valueonly,separator=)"
        log = repository.git("log", f"--format={form}", main, "--not", f"{task.review.commit}^")
        commits = {name: commit for commit, _, name in (x.partition(" ") for x in log.split("\n"))}
        entry = _Entry.of(task, commits.get(task.task_id))
        flight = _Flight(old=main, new=main, local=None, entries=[entry])
        if _begin(board, flight, [task]):
            _finish(board, repository, flight)


def recover(board: TaskBoard) -> None:
    """If a landing was killed while it moved main, make the board and git agree.

    It runs no check. `land`, `approve` and `run_queue` do this too.
    """
    if not store_of(board).read(is_in_flight):
        return
    repository, deadline = repository_of(board), time.monotonic() + _RECOVERY_SECONDS

    def pause() -> None:
        if time.monotonic() > deadline:
            raise WaitTimeout("the landing is alive, and will finish by itself")

    # The queue tries again, and says what is in the way.
    with suppress(WaitTimeout, GitError), repository.locked(pause):
        settle(board, repository, _RECOVERY_SECONDS)


def settle(board: TaskBoard, repository: Repository, timeout: float = NETWORK_SECONDS) -> None:
    """Finish or drop a landing that was cut short. The caller holds the repository lock."""
    record = store_of(board).read(lambda view: view.record(COLLECTION, IN_FLIGHT))
    if record is None:
        return
    if "entries" not in record:  # version 0.2.0 landed one task at a time
        commit = None if record["new"] == record["old"] else record["new"]
        entry = record | {"change": record["tip"], "commit": commit}
        record = record | {"local": record["old"], "entries": [entry]}
    git, flight = repository.git, _Flight.model_validate(record)
    refs = (repository.local_ref, "HEAD", "packed-refs", *(ref_of(e.name) for e in flight.entries))
    clear_stale_git_locks(repository.common_dir / f"{ref}.lock" for ref in refs)
    repository.fetch(timeout)
    main = repository.main_commit()
    if not (git.resolve(f"{flight.new}^{{commit}}") and git.is_ancestor(flight.new, main)):
        main_checkout.unlock_all(repository)
        store_of(board).write(lambda txn: txn.delete_record(COLLECTION, IN_FLIGHT))
        return
    if flight.local and flight.local != flight.new == git.resolve(repository.local_ref):
        for follower in main_checkout.find(repository):
            main_checkout.lock(follower)
            main_checkout.catch_up(follower, flight.local, flight.new)
    _finish(board, repository, flight)


def behind(repository: Repository) -> str | None:
    """In words, how far the local main is behind its upstream as last fetched, if it is."""
    git, branch, local = repository.git, repository.settings.branch, repository.local_ref
    if repository.settings.remote:
        upstream, consequence = repository.main_ref, ""
    else:
        upstream = git("for-each-ref", "--format=%(upstream)", local)
        consequence = ", so work is checked without them"
    counted = git.run("rev-list", "--count", f"{local}..{upstream or local}", "--", codes=(0, 128))
    if not (count := int(counted.stdout or 0)):
        return None
    name = upstream.removeprefix("refs/remotes/").removeprefix("refs/heads/")
    commits = "1 commit" if count == 1 else f"{count} commits"
    return f"{branch} is behind {name} by {commits}{consequence}; run `git pull`"


def dropped(board: TaskBoard, repository: Repository) -> str | None:
    """In words, which of the latest completed tasks have since been taken off main, if any."""
    git, store, main = repository.git, store_of(board), repository.main_commit()
    latest = store.read(lambda view: list(islice(latest_landed(view, None), _LANDINGS_SOUGHT)))
    commits = {commit: task_id for task_id, commit, _ in latest if commit.isalnum()}
    gone = git("rev-list", "--ignore-missing", *commits, "--not", main, "--") if commits else ""
    if not (gone_commits := [commit for commit in gone.split() if commit in commits]):
        return None
    form = "--format=%(trailers:key=Swarm-Task,valueonly)"
    rebased = git("log", form, main, "--not", *gone_commits, "--").splitlines()
    tasks = filter(None, (board.get(commits[commit]) for commit in gone_commits))
    names = [t.task_id for t in tasks if landed_commit(t) in gone_commits]
    if missing := set(names).difference(rebased):
        return (
            f"{repository.settings.branch} no longer has the commit of {name_some(missing)}; if "
            "that work is gone, `swarm reopen ID`, so that its dependents wait for it"
        )
    return None


def _begin(board: TaskBoard, flight: _Flight, tasks: Sequence[Task]) -> bool:
    def begin(txn: Transaction) -> bool:
        if is_current := are_queued(txn, tasks):
            txn.put_record(COLLECTION, IN_FLIGHT, flight.model_dump())
        return is_current

    return store_of(board).write(begin)


def _push(repository: Repository, remote: str, old: str, new: str) -> None:
    """Move the remote's branch forward, only if it is at `old`.

    A plain push would also succeed on a branch that was rewound, and put the dropped commits back.
    The lease turns off git's own refusal to remove commits, so that is checked here.
    """
    git, ref = repository.git, repository.local_ref
    if not git.is_ancestor(old, new):
        raise GitError(f"pushing {new} would remove commits from {remote}")
    push = ("push", "--quiet", f"--force-with-lease={ref}:{old}", "--", remote, f"{new}:{ref}")
    git.run(*push, hooks=repository.hooks, timeout=NETWORK_SECONDS)
    git.committing("update-ref", repository.main_ref, new)


def _move_local(repository: Repository, old: str, new: str) -> None:
    followers = main_checkout.find(repository)
    for git in followers:
        main_checkout.lock(git)
    moving = ("update-ref", "--create-reflog", "-m", "swarm: land", repository.local_ref, new, old)
    repository.git.committing.run(*moving, hooks=repository.hooks)
    for git in followers:
        main_checkout.follow(git, old, new)


def _follow_remote(repository: Repository, local: str, new: str) -> None:
    """Bring the local branch along, if it has no commits or edits that are in the way."""
    git = repository.git
    with suppress(LandingWaits, GitError):
        if git.resolve(repository.local_ref) == local and git.is_ancestor(local, new):
            for follower in main_checkout.find(repository):
                main_checkout.require_updatable(follower, local, new)
            _move_local(repository, local, new)


def _finish(board: TaskBoard, repository: Repository, flight: _Flight) -> None:
    main_checkout.unlock_all(repository)
    if repository.settings.remote and flight.local:
        _follow_remote(repository, flight.local, flight.new)
        main_checkout.unlock_all(repository)
    outcomes = []
    for entry in flight.entries:
        name, commit = entry.name, entry.commit
        summary = changes.summarize(repository.git, f"{commit}^", commit) if commit else ""
        kept = worktrees.clear_away(repository, name, entry.change, entry.tip, has_landed=True)
        facts = branch_of(name), commit, summary, kept, entry.result
        outcomes.append(landing.Landed(entry.task_id, *facts))

    def complete(txn: Transaction) -> None:
        txn.delete_record(COLLECTION, IN_FLIGHT)
        for outcome in outcomes:
            landing.complete(txn, outcome)
        landing.unstick(txn)

    store_of(board).write(complete)
