"""Moving main and completing the task as one step, which a kill cannot leave half done.

1. The board records the landing as in flight, in a transaction that also checks the claim.
2. Main moves, if it is still where it was. This decides whether the task has landed.
3. Its checkout follows, and the task's worktree and branch are removed.
4. One transaction completes the task and deletes the record.

All of it happens under the repository lock. Whoever takes that lock and finds the record asks git
whether step 2 happened, and does the rest or drops the record.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field

from swarm._operations import governing
from swarm._queries.git_work import COLLECTION, IN_FLIGHT, landed_stream
from swarm._rules import transitions
from swarm._rules.titles import title
from swarm._storage import Transaction
from swarm._util.validation import check_size, storable
from swarm.landing import checks, main_checkout, merging, submodules, worktrees
from swarm.landing.errors import GitError
from swarm.landing.git import Git
from swarm.landing.lease import Lease, branch_of, ref_of
from swarm.landing.locks import Pause, clear_stale_git_locks, repository_lock
from swarm.landing.repository import Repository
from swarm.task import Task, TaskStatus, dump, evolve
from swarm.task_board import TaskBoard, store_of

_ROOM_FOR_NOTES = 1 << 16
_TITLE_LENGTH = 400
_Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class Landing(BaseModel):
    """Main goes from `old` to `new`, which holds the work of the task's branch at `tip`.

    If the task changes nothing, `new` is `old`.
    """

    task_id: str
    name: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]
    old: _Commit
    new: _Commit
    tip: _Commit
    result: Any
    approved_by: str | None = None


@contextmanager
def settled(board: TaskBoard, repository: Repository, pause: Pause) -> Iterator[None]:
    """Take the repository lock, and first finish or undo any landing that was killed."""
    with repository_lock(repository, pause):
        worktrees.sweep(repository)
        if record := store_of(board).read(lambda view: view.record(COLLECTION, IN_FLIGHT)):
            _resume(board, repository, Landing.model_validate(record))
        yield


def advance(repository: Repository, lease: Lease, landing: Landing) -> Task | None:
    """Land, and return the completed task, or None if main has moved meanwhile.

    Raises LandingWaits, and what the lease raises.
    """
    board, old, new = lease.board, landing.old, landing.new

    def begin(txn: Transaction) -> None:
        # Once main has moved the task must complete, so a result too large is refused now.
        completed = dump(transitions.land(lease.require(txn), txn.now, landing.result))
        check_size(completed + bytes(_ROOM_FOR_NOTES), "the task with its result")
        txn.put_record(COLLECTION, IN_FLIGHT, landing.model_dump())

    with settled(board, repository, lease.pause):
        if repository.main_commit() != old:
            return None
        followers = main_checkout.find(repository) if new != old else []
        for git in followers:
            main_checkout.require_unlocked(git)
            main_checkout.require_updatable(git, old, new)
        lease.confirm()
        store_of(board).write(begin)
        try:
            for git in followers:
                main_checkout.lock(git)
            if new != old:
                reason = f"swarm: land {landing.task_id}"
                moving = ("update-ref", "--create-reflog", "-m", reason, repository.main_ref)
                repository.git.committing.run(*moving, new, old, hooks=True)
            for git in followers:
                main_checkout.follow(git, old, new)
        except BaseException as error:
            task = _resume(board, repository, landing)
            if isinstance(error, GitError) and (task or repository.main_commit() != old):
                return task
            raise
        return _finish(board, repository, landing)


def _resume(board: TaskBoard, repository: Repository, landing: Landing) -> Task | None:
    git, common = repository.git, repository.common_dir
    refs = (repository.main_ref, ref_of(landing.name), "HEAD", "packed-refs")
    clear_stale_git_locks(common / f"{ref}.lock" for ref in refs)
    main = repository.main_commit()
    if not (git.resolve(f"{landing.new}^{{commit}}") and git.is_ancestor(landing.new, main)):
        main_checkout.unlock_all(repository)
        store_of(board).write(lambda txn: txn.delete_record(COLLECTION, IN_FLIGHT))
        return None
    for follower in main_checkout.find(repository) if main == landing.new != landing.old else []:
        main_checkout.lock(follower)
        main_checkout.catch_up(follower, landing.old, landing.new)
    return _finish(board, repository, landing)


def _finish(board: TaskBoard, repository: Repository, landing: Landing) -> Task | None:
    main_checkout.unlock_all(repository)
    kept = _remove_worktrees(repository, landing)

    def complete(txn: Transaction) -> Task | None:
        txn.delete_record(COLLECTION, IN_FLIGHT)
        task = txn.task(landing.task_id)
        if task is None or task.status is TaskStatus.COMPLETED:
            return task
        branch = branch_of(landing.name) if landing.new != landing.old else None
        review = task.review and task.review.model_copy(update={"approved_by": landing.approved_by})
        task = transitions.land(task, txn.now, landing.result)
        task = evolve(task, branch=branch, worktree=kept, review=review)
        if kept:
            note = f"{kept} was kept, because it holds more than what landed"
            task = transitions.add_note(task, txn.now, note, "swarm")
        task = txn.put(task, "complete")
        if branch:
            facts = {"task_id": task.task_id, "commit": landing.new}
            facts["title"] = storable(title(task), _TITLE_LENGTH)
            txn.publish([landed_stream(), landed_stream(task.parent_id)], facts)
        governing.record_task_outcome(txn, task, True)
        return task

    return store_of(board).write(complete)


def _remove_worktrees(repository: Repository, landing: Landing) -> str | None:
    """Remove the task's worktree and branch. Returns the worktree's path if it had to stay."""
    kept = None
    for checkout, assignment in list(worktrees.of_task(repository, landing.name)):
        git = Git(checkout)
        if assignment.is_borrowed:
            with suppress(GitError):  # if this fails, its next claim brings it up to date
                # After a review, a person may be using the first work tree for something else.
                if checkout.is_linked or landing.approved_by is None:
                    _join_landed(git, landing.tip, landing.new)
                worktrees.assign(checkout, None)
        elif checkout.folder.is_dir() and _has_unlanded_work(git, landing.tip):
            kept = str(checkout.folder)
        else:
            worktrees.give_up(repository, checkout)
    worktrees.sweep(repository)
    checks.forget(repository, landing.name)
    if not kept:
        with suppress(GitError):  # it is gone, or someone has added to it
            repository.git("update-ref", "-d", ref_of(landing.name), landing.tip)
    return kept


def _has_unlanded_work(git: Git, tip: str) -> bool:
    try:
        is_as_landed = git.resolve("HEAD") == tip and not git.uncommitted_paths()
        return not is_as_landed or submodules.hold_work(git)
    except GitError:
        return True


def _join_landed(git: Git, tip: str, landed: str) -> None:
    """Bring an agent's own branch up to the commit that its work landed as.

    That commit is a squash, so without this the branch's next landing would bring the work again.
    """
    head = git("rev-parse", "HEAD")
    if not git.is_ancestor(head, landed) and git.tree_of(head) == git.tree_of(tip):
        landed = git.commit(git.tree_of(landed), [head, landed], "Merge the work as it landed")
    if merging.merge_into(git, landed):
        git("merge", "--abort")
        raise GitError(f"{git.checkout.folder} has changed, and conflicts with what landed")
