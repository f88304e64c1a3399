"""Giving a claim a place to work, with the work of the task's earlier holders in it.

A task stays in one worktree from claim to claim, so that whatever was installed there goes on
working. It moves only away from a displaced holder, which may still be running in the old one.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarm._checkouts import Checkout
from swarm._operations import landing
from swarm._rules import transitions
from swarm._storage import presence
from swarm.errors import InvalidState
from swarm.landing import changes, checks, submodules, worktrees
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import Git, name_some
from swarm.landing.lease import Lease, branch_of, ref_of
from swarm.landing.locks import clear_stale_git_locks
from swarm.landing.main_branch import recover
from swarm.landing.repository import Repository, repository_of
from swarm.landing.worktrees import Assignment, Worktree
from swarm.task import RUNNING, Task
from swarm.task_board import TaskBoard, store_of

_FETCH_SECONDS = 60.0
# An environment's scripts hold its path, so it does not work anywhere else.
_ENVIRONMENTS = ("pyvenv.cfg", "*/pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class Workplace:
    """Where a claimed task is worked on.

    `task` now names its branch and worktree, and `notice` is what its agent must know first.
    """

    task: Task
    path: Path
    notice: str | None = None


def open_worktree(
    board: TaskBoard,
    task: Task,
    *,
    review: bool = False,
    run_commands: bool = False,
    own: Path | None = None,
    stopped: Callable[[], bool] | None = None,
) -> Workplace:
    """Give a claimed task its branch and a worktree, with the newest main and all earlier work.

    With `review`, this claim's work waits for review whatever the repository's setting. With
    `run_commands`, it must also pass the "Verify" commands of the task's description. If `own` is
    in a linked worktree of the caller's own, that one is used, and no new one is made.

    Repeating it for one claim gives the same worktree. Raises ClaimLost, InvalidState or GitError.
    """
    recover(board)
    repository, lease = repository_of(board), Lease(board, task, stopped)
    with suppress(LandingWaits):  # the work then starts from what was last fetched
        repository.fetch(_FETCH_SECONDS)
    with repository.locked(lease.pause):
        now = lease.confirm()
        worktrees.sweep(repository)
        worktree = worktrees.current(repository, lease.name)
        if not (worktree and worktree.assignment.claim == lease.claim):
            worktree = _choose(repository, lease, now, worktree, own)
            claim = {"claim": lease.claim, "claimed_at": now.started_at, "run_id": now.run_id}
            gate = {"review": review, "run_commands": run_commands}
            worktree.assign(**claim, **gate, is_ready=False, is_left=False)
            if not worktree.assignment.is_borrowed:
                worktrees.hand_over(repository, worktree, task.claimed_by or "")
        notices = []
        if not worktree.assignment.is_ready:
            _move_leftovers(repository, worktree)
            notices.append(update(repository, worktree))
    place = branch_of(lease.name), str(worktree.folder)
    placed = store_of(board).write(lambda txn: landing.place(txn, lease.ticket, *place))
    if not worktree.assignment.is_ready:
        if not worktree.assignment.is_borrowed:
            notices += _prepare(repository, lease, worktree)
        worktree.assign(is_ready=True)
    return Workplace(placed, worktree.folder, " ".join(filter(None, notices)) or None)


def update(repository: Repository, worktree: Worktree) -> str | None:
    """Commit a worktree's files and merge the newest main. Returns what its agent must know."""
    git, branch = worktree.git, repository.settings.branch
    if changes.being_rebased(git):
        return "A rebase is under way in the worktree: finish or abort it."
    if changes.being_merged(git) and (conflicts := changes.unmerged(git)):
        return conflict_notice(repository, conflicts)
    worktree.return_to_branch()
    if (main := repository.main_commit()) == git.resolve("HEAD"):  # as in a new worktree
        changes.extend_base(repository, worktree.assignment.name, main)
        return None
    base = worktree.base()
    worktree.save(worktree.snapshot(base), base)
    ref = changes.extend_base(repository, worktree.assignment.name, base)
    if generated := set(worktree.assignment.generated):  # they are in no commit, so in the way
        for path in generated.intersection(git.uncommitted_paths(), git.changed_paths(base, ref)):
            (git.folder / path).unlink(missing_ok=True)
    try:
        conflicts = changes.merge_into(git, ref)
    except GitError as error:
        return f"This worktree lacks the newest {branch}: {error}"
    return conflict_notice(repository, conflicts) if conflicts else None


def conflict_notice(repository: Repository, conflicts: list[str]) -> str:
    return (
        f"This task's work conflicts with the newest {repository.settings.branch}, and the merge "
        f"is waiting in the worktree. Resolve the conflicts in {name_some(conflicts)}: edit each "
        "file, or `git add` one that is right as it is."
    )


def _choose(
    repository: Repository, lease: Lease, task: Task, last: Worktree | None, own: Path | None
) -> Worktree:
    lent = _free_own_worktree(repository, lease, own) if own else None
    if last and (
        last.folder == lent.folder if lent else _is_vacant(lease.board, task, last.assignment)
    ):
        return last
    if last:
        last.retire()
    git, ref, branch = repository.git, ref_of(lease.name), branch_of(lease.name)
    clear_stale_git_locks([repository.common_dir / f"{ref}.lock"])
    if not git.resolve(ref):
        git.committing("update-ref", "--create-reflog", ref, repository.main_commit())
    assignment = Assignment(task_id=task.task_id, name=lease.name)
    if lent is None:
        checkout = worktrees.create(repository, repository.settings.worktrees, lease.name, branch)
        return Worktree(repository, checkout, assignment)
    worktree = Worktree(repository, lent, assignment)
    former = worktree.git.ask("symbolic-ref", "--quiet", "--short", "HEAD")
    worktree.assign(is_borrowed=True, returns_to=former or worktree.git("rev-parse", "HEAD"))
    options = ("--quiet", "--ignore-other-worktrees", "--no-overwrite-ignore")
    worktree.git.committing("checkout", *options, branch, "--")
    return worktree


def _is_vacant(board: TaskBoard, task: Task, last: Assignment) -> bool:
    """Whether it is a worktree that we made, and its last holder has stopped working there."""
    if last.is_borrowed:
        return False
    if last.is_left:
        return True
    if last.run_id and not presence.is_alive(store_of(board).directory, last.run_id):
        return True
    outcomes = [each.outcome for each in task.attempts if each.started_at == last.claimed_at]
    return outcomes[-1:] in (["failed"], ["released"])


def _free_own_worktree(repository: Repository, lease: Lease, folder: Path) -> Checkout | None:
    """The caller's own linked worktree around `folder`, once no other task's work is in it."""
    checkout = repository.checkout_at(folder)
    if checkout is None or not checkout.is_linked:
        return None
    if used := worktrees.at(repository, checkout):
        if not used.assignment.is_borrowed:
            return None
        earlier = worktrees.current(repository, used.assignment.name)
        if earlier and earlier.folder == checkout.folder:
            if earlier.assignment.name == lease.name:
                return checkout
            other = lease.board.get(earlier.assignment.task_id)
            if other and other.status in RUNNING and not transitions.is_landing(other):
                raise InvalidState(
                    f"this worktree is in use for {other.task_id!r}; finish or release that "
                    "task, or claim without --here"
                )
            earlier.retire()
    if edited := Git(checkout).uncommitted_paths():
        raise InvalidState(
            f"{checkout.folder} has uncommitted changes, which would land with the task: "
            f"{name_some(edited)}. Commit or stash them, or claim without --here"
        )
    return checkout


def _move_leftovers(repository: Repository, worktree: Worktree) -> None:
    """Bring what no commit carries from retired worktrees. What cannot move stays there."""
    for old in worktrees.of_task(repository, worktree.assignment.name):
        if not old.assignment.leftovers or worktree.assignment.is_borrowed:
            continue
        worktree.assign(**old.assignment.model_dump(include={"copied", "generated", "litter"}))
        for name in old.assignment.leftovers:
            source, target = old.folder / name, worktree.folder / name
            is_fixed = any(any(source.glob(pattern)) for pattern in _ENVIRONMENTS)
            # An empty folder is replaced, since git makes one for each inner repository.
            if not is_fixed and (target.is_dir() or not os.path.lexists(target)):
                with suppress(OSError):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    source.rename(target)
        old.assign(leftovers=[])


def _prepare(repository: Repository, lease: Lease, worktree: Worktree) -> Iterator[str]:
    """Check out submodules, copy files and run the setup command. Yields what went wrong."""
    try:
        submodules.check_out(worktree.git, repository.git.folder)
    except GitError as error:
        yield f"The submodules are not checked out: {error}"
    earlier_litter = set(worktree.ignored())
    if wanted := checks.files_to_copy(repository, worktree.folder):
        worktree.assign(copied=sorted({*worktree.assignment.copied, *wanted}))
        checks.copy_files(repository, worktree.folder, wanted)
    if setup := repository.settings.setup:
        base = worktree.base()
        worktree.assign(before_setup=(before := worktree.snapshot(base)))
        failure = checks.run_shell(repository, setup, worktree.folder, lease.pause)
        with changes.staged(worktree.git, base, worktree.assignment.copied) as scratch:
            generated = changes.differences(scratch, before, scratch("write-tree"))
        worktree.assign(before_setup=None, generated=generated)
        if failure:
            notice = f"The worktree is not set up: {failure.describe()}"
            lease.board.add_note(lease.task.task_id, notice, "swarm")
            yield notice
    if new_litter := set(worktree.ignored()) - earlier_litter:
        worktree.assign(litter=sorted(new_litter.union(worktree.assignment.litter)))
