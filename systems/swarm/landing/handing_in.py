"""From a claim's finished work to a change in the queue, which then needs nothing of its holder."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import portalocker

from swarm._operations import landing
from swarm._operations.holding import Ticket
from swarm._queries.git_work import was_submitted_with
from swarm._util.validation import Duration, check_json, check_text
from swarm.errors import ClaimLost, SwarmError
from swarm.landing import changes, gate, submodules, worktrees
from swarm.landing.errors import GitError, LandingRefused, MergeConflict
from swarm.landing.git import name_some
from swarm.landing.queue import Queue, applied, refusal_of
from swarm.landing.repository import change_ref, ref_of, try_lock
from swarm.landing.workplace import Lease, conflict_notice, update
from swarm.landing.worktrees import Worktree
from swarm.task import Review, Task
from swarm.task_board import TaskBoard, store_of

_QUESTION_LENGTH = 2000


def hand_in(
    board: TaskBoard,
    task: Task,
    result: Any = None,
    *,
    last_words: str | None = None,
    no_change: bool = False,
    stopped: Callable[[], bool] | None = None,
) -> Task:
    """Put a claimed task's work in the queue, end the claim, and return the task.

    The task stays IN_PROGRESS until a worker or `run_queue` lands it, fails the attempt, or holds
    it for review. One that changed nothing is HELD, with `last_words` or else the result as its
    question, unless `no_change` says that this is right: then it is COMPLETED. One that a hook
    refuses through no fault of its own is HELD too, so that it is not charged.

    Raises LandingRefused, and the claim is kept. Also ClaimLost and GitError.
    """
    check_text("the last words", last_words)
    lease = Lease(board, task, stopped)
    try:
        return submit(lease, result) or _end_unchanged(lease, result, last_words, no_change)
    except gate.BrokenHook as error:
        with lease.locked():
            if worktree := worktrees.current(lease.repository, lease.name):
                worktree.assign(is_left=True)
            why = f"mend the hook, and resume this task, whose work is kept: {error}"
            board.hold(task.task_id, why, token=task.claim_token)
        return board.get(task.task_id) or task


def land(
    board: TaskBoard,
    task: Task,
    result: Any = None,
    *,
    no_change: bool = False,
    wait: Duration | None = None,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> Task:
    """Hand in a claimed task's work, and work on the queue until the task is COMPLETED or HELD.

    `no_change` is as for `hand_in`. `stopped` is polled to end this early, and `on_step` is told
    what it is doing. If this is cut short, the work stays in the queue.

    Raises LandingRefused, and the claim is kept. Raises LandingWaits once the landing has been held
    up for `wait` seconds, by default never, as by a person's changes. Also ClaimLost and GitError.
    """
    lease = Lease(board, task, stopped)
    try:
        if not (queued := submit(lease, result, keeps_claim=True)):
            return _end_unchanged(lease, result, None, no_change)
    except LandingRefused as refusal:
        with suppress(SwarmError):  # for whoever goes on, if this caller does not
            board.add_note(task.task_id, f"{landing.REFUSED}{refusal}", "swarm")
        raise
    except ClaimLost:
        if (now := board.get(task.task_id)) and was_submitted_with(now, task.claim_token):
            return now  # by an earlier call, which was cut short
        raise
    now = Queue(lease.repository, stopped, on_step).follow(queued, wait)
    if was_submitted_with(now, task.claim_token):
        return now
    raise _show_refusal(lease, refusal_of(now))


def submit(lease: Lease, result: Any, *, keeps_claim: bool = False, **facts: Any) -> Task | None:
    """Queue the work, unless it changes nothing. `facts` are further fields of its Review.

    With `keeps_claim`, the holder gets its claim back if the queue refuses the work.
    """
    check_json(result, "the result")
    repository, agent_id = lease.repository, lease.task.claimed_by or ""
    with repository.open_lock("arrivals") as arrivals:
        try_lock(arrivals, portalocker.LOCK_SH)  # a round that is about to begin waits for this
        if not (found := _find_work(lease)):
            return None
        worktree, head = found
        if not (made := _make_change(lease, worktree, head, base := worktree.base(head))):
            return None
        change, tip = made
        try:  # now, so that the agent does not wait behind a check to hear of a conflict
            if (main := repository.main_commit()) != base:
                applied(repository, change, main)
        except MergeConflict as conflict:
            raise _show_refusal(lease, conflict) from None
        facts |= {"claim": lease.claim, "is_asked_for": worktree.assignment.review}
        review = Review(commit=change, tip=tip, agent_id=agent_id, result=result, **facts)
        with lease.locked():
            repository.git("update-ref", change_ref(lease.name), change)
            worktree.assign(is_left=True)
            return lease.store.write(
                lambda txn: landing.hand_in(txn, lease.ticket, review, keeps_claim)
            )


def leave_to_worker(board: TaskBoard, task: Task, result: Any, no_change: bool) -> Task:
    """Have the task's worker hand the work in, once its program has ended."""
    ticket = Ticket.of(task)
    return store_of(board).write(lambda txn: landing.ask_worker(txn, ticket, result, no_change))


def _find_work(lease: Lease) -> tuple[Worktree, str] | None:
    """The claim's worktree, on its branch, and the tip. A claim without one has changed nothing."""
    with lease.locked() as task:
        worktree = worktrees.current(lease.repository, lease.name)
        if worktree and worktree.assignment.claim == lease.claim:
            if worktree.git.being_rebased():
                raise LandingRefused(f"finish or abort the rebase in {worktree.folder}")
            return worktree, worktree.return_to_branch()
    if task.branch and (task.worktree or lease.repository.git.resolve(ref_of(lease.name))):
        raise LandingRefused(
            f"the task's worktree {task.worktree} has been removed, or is not this claim's; "
            f"release the task and claim it again, to go on from its branch {task.branch}"
        )
    return None


def _make_change(lease: Lease, worktree: Worktree, head: str, base: str) -> tuple[str, str] | None:
    """The work as one commit on its base, past the hooks, and the branch's tip. None if empty."""
    git, repository, merged = worktree.git, lease.repository, worktree.git.being_merged()
    with worktree.staged(base, strict=True) as staged:
        tree = staged("write-tree")
        # A conflict in a binary or deleted file has no markers, and a commit would hide it.
        conflicts = git.unmerged_paths() if merged else set()
        if conflicts and (left := conflicts - changes.edited_since_merge(git, tree)):
            raise MergeConflict(conflict_notice(repository, left))
        submodules.require_landable(staged, base, tree)
        with lease.locked() as task:
            tip = worktree.save(head, tree, base)
        if tree == (unchanged := git.read_commit(base).tree):
            return None
        if task.review and task.review.tip == tip:  # it is in the queue already
            return task.review.commit, tip
        if marked := changes.marked_conflicts(staged, base, tree):
            raise MergeConflict(f"conflict markers are left in {name_some(marked)}; resolve them")
        texts = gate.messages(git, task, task.claimed_by, base, tip if merged else head)
        message = texts[0]
        if gate.has_hooks(repository):
            message = gate.pass_hooks(repository, staged, base, texts, lease.pause)
            tree = staged("write-tree")  # a formatting hook may have changed the work, or undone it
    return None if tree == unchanged else (repository.git.commit(tree, [base], message), tip)


def _end_unchanged(lease: Lease, result: Any, last_words: str | None, no_change: bool) -> Task:
    """No change is no completion, unless the agent says that it means it."""
    question, kept = landing.UNCHANGED, None
    with lease.locked():
        worktree = worktrees.current(lease.repository, lease.name)
        if worktree and worktree.assignment.claim == lease.claim:
            ignored, base, tip = worktree.ignored(), worktree.base(), worktree.head()
            worktree.assign(is_left=True)
            lease.store.write(lambda txn: landing.place(txn, lease.ticket, None, None))
            kept = worktrees.clear_away(lease.repository, lease.name, base, tip, has_landed=False)
            if kept and ignored:
                question += f" but ignored files ({name_some(ignored)})"
        if said := (last_words or (result if isinstance(result, str) else "")).strip():
            question += f". Its agent said: {said[-_QUESTION_LENGTH:]}"
        ending = lease.ticket, result, None if no_change else question, kept
        return lease.store.write(lambda txn: landing.end_unchanged(txn, *ending))


def _show_refusal(lease: Lease, refusal: LandingRefused) -> LandingRefused:
    """Merge the newest main into the worktree, so that the agent sees what went wrong."""
    with suppress(GitError), lease.locked():
        if worktree := worktrees.current(lease.repository, lease.name):
            worktree.assign(is_left=False)
            notice = update(lease.repository, worktree)
            submodules.check_out(worktree.git, lease.repository.folder)
            if notice and isinstance(refusal, MergeConflict):
                return MergeConflict(notice)
    return refusal
