"""What a person does with a task's change: look at it, approve it, send it back or revert it."""

from collections.abc import Callable
from dataclasses import dataclass

from swarm._operations import landing
from swarm._operations.governing import Approver
from swarm._queries import finding
from swarm._queries.git_work import claimed_by_caller, landed_commit
from swarm._rules import transitions
from swarm._util.validation import Duration, check_text
from swarm.errors import InvalidInput, InvalidState, PermissionDenied
from swarm.landing import changes, gate, handing_in, worktrees
from swarm.landing.errors import LandingRefused, MergeConflict
from swarm.landing.git import name_some
from swarm.landing.main_branch import recover
from swarm.landing.queue import Queue, refusal_of
from swarm.landing.repository import Repository, change_ref, name_of, ref_of, repository_of
from swarm.landing.workplace import Lease, open_worktree
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_ALIASES = "aliases"


@dataclass(frozen=True)
class Diff:
    """A task's change. `summary` is as from `git diff --stat`, and `patch` as from `git diff`.

    Pass `revision` to `approve`, to approve nothing but what was shown.
    """

    task_id: str
    commit: str
    revision: int
    summary: str
    patch: str


def pending_reviews(board: TaskBoard) -> list[Task]:
    """The tasks whose work waits for review, in posting order."""
    held = finding.tasks(store_of(board), {TaskStatus.HELD})
    return list(filter(transitions.awaits_review, held))


def diff(board: TaskBoard, task_id: str) -> Diff:
    """What a task has landed, what it has handed in, or else its work so far, uncommitted too.

    Raises NotFound, or InvalidState if the task has no git work.
    """
    repository, task = _look_up(board, task_id)
    git, name, landed = repository.git, name_of(task), landed_commit(task)
    if landed and landed.isalnum():
        old, new, commit = f"{landed}^", landed, landed
    elif task.review and (transitions.awaits_review(task) or transitions.is_landing(task)):
        new = commit = task.review.commit
        old = f"{commit}^" if task.review.tip else changes.base_of(repository, name, commit)
    elif worktree := worktrees.current(repository, name):
        old = worktree.base()
        new, commit = worktree.snapshot(old), worktree.head()
    elif tip := git.resolve(ref_of(name)):
        old, new, commit = changes.base_of(repository, name, tip), tip, tip
    else:
        raise InvalidState(f"{task_id!r} is {task.status}, and has no git work to show")
    patch = git.run("diff-tree", "-r", "--patch", "--find-renames", old, new).stdout
    summary = changes.summarize(git, old, new)
    return Diff(task_id, commit, task.revision, summary, patch.decode(errors="replace"))


def approve(
    board: TaskBoard,
    task_id: str,
    by: str | None = None,
    reason: str | None = None,
    *,
    revision: int | None = None,
    run_by: str | None = None,
    wait: Duration | None = None,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> Task:
    """Put work that waits for review back in the queue, and return the task once it has landed.

    If main has moved, the checks run again, and this blocks as `land` does. If the work then
    conflicts or fails, it is sent back with the output, and LandingRefused is raised. If this is
    cut short, the approval stands, and repeating it goes on with the landing.

    Raises InvalidState if the task waits for no review, TaskChanged if it has changed since
    `revision`, and PermissionDenied if `by` or `run_by` did the work. `run_by` is the agent that
    the caller runs as, by default $SWARM_AGENT.
    """
    task = queue_approved(board, task_id, by, reason, revision, run_by)
    task = Queue(repository_of(board), stopped, on_step).follow(task, wait)
    if task.status is TaskStatus.COMPLETED:
        return task
    if not task.notes or not task.notes[-1].text.startswith(landing.REFUSED):
        raise InvalidState(f"{task_id!r} left the queue before it landed, and is {task.status}")
    refusal = refusal_of(task)
    raise type(refusal)(f"{task_id!r} was sent back to its agent: {refusal}")


def queue_approved(
    board: TaskBoard,
    task_id: str,
    by: str | None,
    reason: str | None,
    revision: int | None,
    run_by: str | None = None,
) -> Task:
    """The first half of `approve`, which does not block. Repeating it changes nothing."""
    check_text("a reason", reason)
    repository, task = _look_up(board, task_id)
    if task.review and task.review.approved_by and transitions.is_landing(task):
        return task
    if not run_by and task.review and task_id in repository.store.read(claimed_by_caller):
        run_by = task.review.agent_id
    decision = task_id, revision, Approver.of(by, run_by), reason, _as_one_commit(repository, task)
    outcome = repository.store.write(lambda txn: landing.approve(txn, *decision))
    if isinstance(outcome, str):  # raised only now, so that the refusal is in the audit log
        raise PermissionDenied(outcome)
    return outcome


def send_back(
    board: TaskBoard, task_id: str, note: str, by: str | None = None, *, revision: int | None = None
) -> Task:
    """Return work that waits for review to the backlog. Its next holder gets the work and note.

    Raises InvalidState as `approve` does.
    """
    if not (isinstance(note, str) and note.strip()):
        raise InvalidInput("say what should change, so that the next holder can act on it")
    decision = task_id, revision, Approver.of(by), note
    return store_of(board).write(lambda txn: landing.send_back(txn, *decision))


def revert(
    board: TaskBoard,
    task_id: str,
    by: str | None = None,
    reason: str | None = None,
    *,
    wait: Duration | None = None,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> Task:
    """Undo a landed task with a new commit, which passes the same hooks and check.

    The undoing is a task of its own, which is returned. Once it has landed, the first task is HELD:
    resume it to have it done again, or cancel it. This blocks, and may be repeated, as `approve`.

    Raises InvalidState if the task has landed nothing, and LandingRefused if main cannot do
    without it. The task then stays COMPLETED.
    """
    check_text("a reason", reason)
    repository, task = _look_up(board, task_id)
    git, name, commit = repository.git, Approver.of(by).name, landed_commit(task)
    if not (commit and commit.isalnum() and git.find_commit(commit)):
        raise InvalidState(f"{task_id!r} is {task.status}, and has no landed commit to revert")
    subject = git.read_commit(commit).message.partition("\n")[0]
    wanted = Task(
        task_id=f"revert-{commit[:12]}", task_type=task.task_type, description=f'Revert "{subject}"'
    )
    undoing = repository.store.write(lambda txn: landing.begin_revert(txn, wanted, name))
    try:
        if not transitions.is_landing(undoing):
            open_worktree(board, undoing, stopped=stopped)
            _commit_reversal(lease := Lease(board, undoing, stopped), commit, reason)
            if not (queued := handing_in.submit(lease, reason, reverts=task_id, approved_by=name)):
                raise LandingRefused(
                    f"{repository.settings.branch} no longer has its change; `swarm reopen` it"
                )
            undoing = queued
        undoing = Queue(repository, stopped, on_step).follow(undoing, wait)
        if undoing.status is not TaskStatus.COMPLETED:
            raise refusal_of(undoing)
    except LandingRefused as refusal:
        board.cancel(undoing.task_id)
        with repository.locked(lambda: None):  # no agent wrote any of what goes
            if tip := git.resolve(ref_of(name_of(undoing))):
                worktrees.clear_away(repository, name_of(undoing), tip, tip, has_landed=True)
        raise type(refusal)(f"{task_id!r} was not reverted: {refusal}") from None
    return undoing


def set_work_aside(board: TaskBoard, task_id: str, by: str, revision: int | None) -> int:
    """Let `mark_done` complete a task whose git work has not landed. Returns its new revision."""
    return store_of(board).write(lambda txn: landing.set_aside(txn, task_id, by, revision)).revision


def record_alias(board: TaskBoard, agent_id: str, name: str) -> None:
    """Remember that an agent has claimed under another name, so it cannot approve that work."""
    if name != agent_id and not is_alias(board, agent_id, name):
        store_of(board).write(lambda txn: txn.put_record(_ALIASES, f"{agent_id} as {name}", {}))


def is_alias(board: TaskBoard, agent_id: str, name: str) -> bool:
    key = f"{agent_id} as {name}"
    return store_of(board).read(lambda view: view.record(_ALIASES, key)) is not None


def _commit_reversal(lease: Lease, commit: str, reason: str | None) -> None:
    worktree = worktrees.current(lease.repository, lease.name)
    assert worktree
    git, base = worktree.git, worktree.base()
    reversal = git.commit(f"{commit}^^{{tree}}", [commit], "Revert")
    tree, conflicts = changes.apply(git, reversal, base)
    if conflicts:
        raise MergeConflict(
            f"later commits have changed the same lines of {name_some(conflicts)}; revert those "
            "first, or add a task to undo it"
        )
    message = f"This reverts commit {commit}.\n\n{reason or ''}"
    git("reset", "--quiet", "--hard", git.commit(tree, [base], message))


def _as_one_commit(repository: Repository, task: Task) -> str | None:
    """Version 0.2.0 handed in the tip of a branch. Returns its change as the queue takes it."""
    if task.review is None or task.review.tip:
        return None
    git, name, tip = repository.git, name_of(task), task.review.commit
    base = changes.base_of(repository, name, tip)
    message = gate.messages(git, task, task.review.agent_id, base, tip)[0]
    change = git.commit(f"{tip}^{{tree}}", [base], message)
    git("update-ref", change_ref(name), change)
    return change


def _look_up(board: TaskBoard, task_id: str) -> tuple[Repository, Task]:
    recover(board)
    return repository_of(board), finding.each(store_of(board), [task_id])[0]
