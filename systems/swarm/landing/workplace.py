"""Giving a claim a place to work, with the work of the task's earlier holders in it.

A task stays in one worktree from claim to claim, so that whatever was installed there goes on
working. It moves only away from a displaced holder, which may still be running in the old one.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from swarm._checkouts import Checkout
from swarm._operations import holding, landing
from swarm._queries.git_work import claim_digest
from swarm._rules import transitions
from swarm._storage import presence
from swarm.errors import ClaimLost, InvalidInput, InvalidState
from swarm.landing import changes, checks, submodules, worktrees
from swarm.landing.errors import GitError, LandingWaits
from swarm.landing.git import Git, name_some, output_of
from swarm.landing.main_branch import recover
from swarm.landing.repository import (
    LOOK_SECONDS,
    Repository,
    base_ref,
    name_of,
    ref_of,
    repository_of,
)
from swarm.landing.worktrees import Assignment, Worktree
from swarm.task import RUNNING, Task
from swarm.task_board import TaskBoard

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


class Lease:
    """A claim's right to work on its task's branch. `stopped` says whether the work should end."""

    def __init__(self, board: TaskBoard, task: Task, stopped: Callable[[], bool] | None) -> None:
        if not isinstance(task, Task):
            raise InvalidInput(f"the claimed Task is needed, not {task!r:.80}")
        recover(board)
        self.repository = repository_of(board)
        self.task, self.ticket, self.name = task, holding.Ticket.of(task), name_of(task)
        self.claim, self.store = claim_digest(task.claim_token), self.repository.store
        self._stopped, self._next_look = stopped, 0.0

    def confirm(self) -> Task:
        """The task as it is now. Raises ClaimLost if the claim has ended or the caller stopped."""
        if self._stopped and self._stopped():
            raise ClaimLost(f"work on {self.task.task_id!r} was stopped before it landed")
        return self.store.read(lambda view: landing.claimed(view, self.ticket))

    def pause(self) -> None:
        """During a wait: confirm the claim now and then, and renew it when half has run out."""
        if time.monotonic() >= self._next_look:
            self._next_look, task = time.monotonic() + LOOK_SECONDS, self.confirm()
            if self.store.system.time() > ((task.claimed_at or 0.0) + transitions.due_at(task)) / 2:
                self.store.write(lambda txn: holding.heartbeat(txn, self.ticket))

    @contextmanager
    def locked(self) -> Iterator[Task]:
        """Take the repository lock, and `confirm` the claim."""
        with self.repository.locked(self.pause):
            yield self.confirm()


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
    lease, notices = Lease(board, task, stopped), []
    repository = lease.repository
    with suppress(LandingWaits):  # the work then starts from what was last fetched
        repository.fetch(_FETCH_SECONDS)
    with lease.locked() as now:
        worktrees.sweep(repository)
        worktree, is_new = worktrees.current(repository, lease.name), False
        if not (worktree and worktree.assignment.claim == lease.claim):
            lent = _free_own_worktree(lease, own) if own else None
            is_new = worktree is None and _begin_branch(repository, lease.name)
            worktree = _choose(lease, now, worktree, lent)
            claim = {"claim": lease.claim, "claimed_at": now.started_at, "run_id": now.run_id}
            gate = {"review": review, "run_commands": run_commands}
            worktree.assign(**claim, **gate, is_ready=False, is_left=False)
            if not worktree.assignment.is_borrowed:
                worktree.hand_over(task.claimed_by or "")
        if not worktree.assignment.is_ready:
            _move_leftovers(repository, worktree)
            if not is_new:
                notices.append(update(repository, worktree))
    place = worktree.ref.removeprefix("refs/heads/"), str(worktree.folder)
    placed = lease.store.write(lambda txn: landing.place(txn, lease.ticket, *place))
    if not worktree.assignment.is_ready:
        if not worktree.assignment.is_borrowed:
            notices += _prepare(lease, worktree)
        worktree.assign(is_ready=True)
    return Workplace(placed, worktree.folder, " ".join(filter(None, notices)) or None)


def update(repository: Repository, worktree: Worktree) -> str | None:
    """Commit a worktree's files and merge the newest main. Returns what its agent must know."""
    git, name = worktree.git, worktree.assignment.name
    if git.being_rebased():
        return "A rebase is under way in the worktree: finish or abort it."
    if git.being_merged() and (conflicts := git.unmerged_paths()):
        return conflict_notice(repository, conflicts)
    head, main = worktree.return_to_branch(), repository.main_commit()
    base = worktree.base(head)
    worktree.save(head, worktree.snapshot(base), base)
    ref = changes.extend_base(repository, name, base, main)
    if generated := set(worktree.assignment.generated):  # they are in no commit, so in the way
        for path in generated.intersection(git.uncommitted_paths(), git.differences(base, ref)):
            (git.folder / path).unlink(missing_ok=True)
    options = ("--ff", "--no-edit", "--no-gpg-sign", "--no-autostash", "--no-overwrite-ignore")
    command = ("merge", *options, "--no-verify-signatures", ref)
    merge = git.committing.run(*command, codes=(0, 1, 2, 128))
    if not merge.returncode:
        return None
    if conflicts := git.unmerged_paths():
        return conflict_notice(repository, conflicts)
    return f"This worktree lacks the newest {repository.settings.branch}: {output_of(merge)}"


def conflict_notice(repository: Repository, conflicts: set[str]) -> str:
    return (
        f"This task's work conflicts with the newest {repository.settings.branch}, and the merge "
        f"is waiting in the worktree. Resolve the conflicts in {name_some(conflicts)}: edit each "
        "file, or `git add` one that is right as it is."
    )


def _begin_branch(repository: Repository, name: str) -> bool:
    """Start the task's branch and its base at main. Returns False if it has a branch already."""
    git, ref, main = repository.git, ref_of(name), repository.main_ref
    git.clear_stale_locks(ref, base_ref(name))
    steps = f"create {ref} {main}\nupdate {base_ref(name)} {main}\n"
    try:
        git("update-ref", "--create-reflog", "--stdin", stdin=steps)
    except GitError:
        if git.resolve(ref):
            return False
        repository.main_commit()  # if main is gone, this says so
        raise
    return True


def _choose(lease: Lease, task: Task, last: Worktree | None, lent: Checkout | None) -> Worktree:
    if last:
        if last.folder == lent.folder if lent else _is_vacant(lease, task, last.assignment):
            return last
        last.retire()
    repository, branch = lease.repository, ref_of(lease.name).removeprefix("refs/heads/")
    checkout = lent or worktrees.create(
        repository, repository.settings.worktrees, lease.name, branch
    )
    worktree = Worktree(repository, checkout, Assignment(task_id=task.task_id, name=lease.name))
    if lent:
        former = worktree.git("branch", "--show-current") or worktree.head()
        worktree.assign(is_borrowed=True, returns_to=former)
        options = ("--quiet", "--ignore-other-worktrees", "--no-overwrite-ignore")
        worktree.git("checkout", *options, branch, "--")
    return worktree


def _is_vacant(lease: Lease, task: Task, last: Assignment) -> bool:
    """Whether it is a worktree that we made, and its last holder has stopped working there."""
    if last.is_borrowed:
        return False
    if last.is_left or (last.run_id and not presence.is_alive(lease.store.directory, last.run_id)):
        return True
    outcomes = [each.outcome for each in task.attempts if each.started_at == last.claimed_at]
    return outcomes[-1:] in (["failed"], ["released"])


def _free_own_worktree(lease: Lease, folder: Path) -> Checkout | None:
    """The caller's own linked worktree around `folder`, once no other task's work is in it."""
    checkout = lease.repository.checkout_at(folder)
    if checkout is None or not checkout.is_linked:
        return None
    if used := worktrees.assignment_in(checkout.git_dir):
        if not used.is_borrowed:
            return None
        earlier = worktrees.current(lease.repository, used.name)
        if earlier and earlier.folder == checkout.folder:
            if used.name == lease.name:
                return checkout
            other = lease.repository.board.get(used.task_id)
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


def _prepare(lease: Lease, worktree: Worktree) -> Iterator[str]:
    """Check out submodules, copy files and run the setup command. Yields what went wrong."""
    repository, setup = lease.repository, lease.repository.settings.setup
    try:
        submodules.check_out(worktree.git, repository.folder)
    except GitError as error:
        yield f"The submodules are not checked out: {error}"
    wanted = checks.files_to_copy(repository, worktree.folder)
    if not (wanted or setup):
        return
    agents_files = worktree.ignored()
    worktree.assign(copied=sorted({*worktree.assignment.copied, *wanted}))
    checks.copy_files(repository, worktree.folder, wanted)
    if setup:
        base = worktree.base()
        worktree.assign(before_setup=(before := worktree.snapshot(base)))
        failure = checks.run_shell(repository, setup, worktree.folder, lease.pause)
        with changes.staged(worktree.git, base, worktree.assignment.copied) as scratch:
            generated = scratch.differences(before, scratch("write-tree"))
        worktree.assign(before_setup=None, generated=generated)
        if failure:
            notice = f"The worktree is not set up: {failure}"
            repository.board.add_note(lease.task.task_id, notice, "swarm")
            yield notice
    worktree.assign(litter=[*worktree.assignment.litter, *(worktree.ignored() - agents_files)])
