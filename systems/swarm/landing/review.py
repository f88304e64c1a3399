"""Looking at a task's change, and approving it or sending it back."""

from collections.abc import Callable
from dataclasses import dataclass

from swarm._operations import governing, steering
from swarm._operations.governing import Approver
from swarm._queries import finding
from swarm._queries.git_work import landed_commit
from swarm._rules import transitions
from swarm._storage import Transaction
from swarm._util.validation import check_text, storable
from swarm.errors import InvalidInput, InvalidState, PermissionDenied
from swarm.landing import merging, worktrees
from swarm.landing.errors import LandingRefused
from swarm.landing.git import Git
from swarm.landing.lander import Submission, bring_to_main, recover, summarize
from swarm.landing.lease import Lease, name_of, ref_of
from swarm.landing.repository import Repository, repository_of
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard, store_of


@dataclass(frozen=True)
class Diff:
    """A task's change. `summary` is as from `git diff --stat`, and `patch` as from `git diff`.

    `revision` is the task's as it was shown: pass it to `approve`, to approve nothing else.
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
    """What a task has landed, what waits for review, or else the work so far, uncommitted too.

    Raises NotFound, or InvalidState if the task has no git work.
    """
    recover(board)
    repository, task = repository_of(board), finding.each(store_of(board), [task_id])[0]
    git, landed = repository.git, landed_commit(task)
    if landed and landed.isalnum():
        old, new, commit = f"{landed}^", landed, landed
    elif task.review and transitions.awaits_review(task):
        new = commit = task.review.commit
        old = git("merge-base", repository.main_ref, commit)
    else:
        old, new, commit = _work_so_far(repository, task)
    patch = git.run("diff-tree", "-r", "--patch", "--find-renames", old, new).stdout
    summary = summarize(git, old, new)
    return Diff(task_id, commit, task.revision, summary, patch.decode(errors="replace"))


def approve(
    board: TaskBoard,
    task_id: str,
    by: str | None = None,
    reason: str | None = None,
    *,
    revision: int | None = None,
    run_by: str | None = None,
    wait: float | None = None,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> Task:
    """Land work that waits for review, and return the completed task.

    If main has moved, the checks run again, and this blocks as `land` does. If the work then
    conflicts or fails, it is sent back with the output, and LandingRefused is raised. The task
    waits for review until it has landed, so an approval that is cut short can be repeated.

    Raises InvalidState if the task waits for no review, TaskChanged if it has changed since
    `revision`, and PermissionDenied if `by` or `run_by` did the work. `run_by` is the agent that
    the caller runs as, by default $SWARM_AGENT.
    """
    recover(board)
    repository, reviewer = repository_of(board), Approver.of(by, run_by)
    task = _decide(board, task_id, "approve", reviewer, reason, revision)
    assert task.review
    run_commands = any(
        worktree.assignment.run_commands
        for worktree in worktrees.of_task(repository, name_of(task))
    )
    work = task.review
    submission = Submission(
        work.commit,
        work.agent_id,
        work.result,
        run_commands=run_commands,
        approved_by=reviewer.name,
    )
    lease = Lease(board, task, stopped, on_step)
    try:
        return bring_to_main(repository, lease, submission, wait)
    except LandingRefused as refusal:
        note = f"{reviewer.name} approved this, but it did not land: {refusal}"
        store_of(board).write(lambda txn: _return(txn, lease.require(txn), note, "swarm"))
        raise type(refusal)(f"{task_id!r} was sent back to its agent: {refusal}") from None


def send_back(
    board: TaskBoard, task_id: str, note: str, by: str | None = None, *, revision: int | None = None
) -> Task:
    """Return work that waits for review to the backlog. Its next holder gets the work and note.

    Raises InvalidState as `approve` does.
    """
    if not (isinstance(note, str) and note.strip()):
        raise InvalidInput("say what should change, so that the next holder can act on it")
    recover(board)
    return _decide(board, task_id, "reject", Approver.of(by), note, revision)


def _decide(
    board: TaskBoard,
    task_id: str,
    verb: str,
    by: Approver,
    reason: str | None,
    revision: int | None,
) -> Task:
    check_text("a reason", reason)
    reason = reason and storable(reason, transitions.MAX_ERROR_LENGTH)

    def decide(txn: Transaction) -> Task | str:
        task = steering.as_seen(txn, task_id, revision)
        if task.review is None or not transitions.awaits_review(task):
            raise InvalidState(f"{task_id!r} is {task.status} and waits for no review")
        author = task.review.agent_id
        if verb == "approve" and (why := by.refusal(txn, verb, task_id, author, agents_may=True)):
            return why
        facts = {"action": "land", "task_id": task_id, "commit": task.review.commit}
        event = "approved" if verb == "approve" else "rejected"
        governing.audit(txn, event, author, **facts, **by.signature(), reason=reason)
        if verb == "reject":
            return _return(txn, task, f"sent back: {reason}", by.name)
        if reason:
            noted = transitions.add_note(task, txn.now, f"approved: {reason}", by.name)
            return txn.put(noted, "note")
        return task

    outcome = store_of(board).write(decide)
    if isinstance(outcome, str):  # raised only now, so that the refusal is in the audit log
        raise PermissionDenied(outcome)
    return outcome


def _return(txn: Transaction, task: Task, note: str, author: str) -> Task:
    resumed = transitions.resume(task)
    assert resumed
    text = storable(note, transitions.MAX_ERROR_LENGTH)
    return txn.put(transitions.add_note(resumed, txn.now, text, author), "resume")


def _work_so_far(repository: Repository, task: Task) -> tuple[str, str, str]:
    """Where the work left main, its tree now, and its last commit. It changes no worktree."""
    git, name = repository.git, name_of(task)
    for checkout, _ in worktrees.of_task(repository, name):
        if checkout.folder.is_dir():
            head = (there := Git(checkout))("rev-parse", "HEAD")
            merged = ["MERGE_HEAD"] if merging.is_merging(there) else []
            base = there("merge-base", repository.main_ref, head, *merged)
            return base, merging.tree_of_files(there), head
    if tip := git.resolve(ref_of(name)):
        return git("merge-base", repository.main_ref, tip), tip, tip
    raise InvalidState(f"{task.task_id!r} is {task.status}, and has no git work to show")
