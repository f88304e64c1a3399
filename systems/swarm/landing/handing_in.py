"""From a claim's finished work to a change in the queue, which then needs nothing of its holder."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from swarm._operations import landing
from swarm._queries.git_work import was_submitted_with
from swarm._rules import transitions
from swarm._util.validation import Duration, check_json, check_text
from swarm.errors import ClaimLost, SwarmError
from swarm.landing import changes, gate, submodules, workplace, worktrees
from swarm.landing.errors import GitError, LandingRefused, MergeConflict
from swarm.landing.git import name_some
from swarm.landing.lease import Lease, change_ref, ref_of
from swarm.landing.locks import Turn
from swarm.landing.main_branch import recover
from swarm.landing.queue import Queue, refusal_of
from swarm.landing.repository import Repository, repository_of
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
    question, unless `no_change` says that this is right: then it is COMPLETED.

    Raises LandingRefused, and the claim is kept. Also ClaimLost and GitError.
    """
    return submit(Lease(board, task, stopped), result, last_words, no_change, keeps_claim=False)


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
        handed = submit(lease, result, None, no_change, keeps_claim=True)
    except LandingRefused as refusal:
        with suppress(SwarmError):  # for whoever goes on, if this caller does not
            board.add_note(task.task_id, f"{landing.REFUSED}{refusal}", "swarm")
        raise
    except ClaimLost:
        now = board.get(task.task_id)
        if now and was_submitted_with(now, task.claim_token):
            return now  # by an earlier call, which was cut short
        raise
    if not transitions.is_landing(handed):
        return handed
    now = Queue(board, stopped, on_step).follow(handed, wait)
    if was_submitted_with(now, task.claim_token):
        return now
    lease.confirm()
    raise _show_refusal(repository_of(board), lease, refusal_of(now))


def submit(
    lease: Lease,
    result: Any,
    last_words: str | None,
    no_change: bool,
    *,
    keeps_claim: bool,
    **facts: Any,
) -> Task:
    """With `keeps_claim`, the holder gets its claim back if the queue refuses the work.

    `facts` are further fields of the task's Review.
    """
    check_json(result, "the result")
    check_text("the last words", last_words)
    recover(lease.board)
    repository = repository_of(lease.board)
    with Turn(repository.state_dir).arriving():
        worktree = _find_work(repository, lease)
        if worktree and (change := _make_change(repository, lease, worktree)):
            author = lease.task.claimed_by or ""
            review = Review(
                commit=change, agent_id=author, claim=lease.claim, result=result, **facts
            )
            return _enqueue(repository, lease, worktree, review, keeps_claim)
    with repository.locked(lease.pause):
        return _end_unchanged(repository, lease, worktree, result, last_words, no_change)


def _find_work(repository: Repository, lease: Lease) -> Worktree | None:
    """The claim's worktree, on its branch. A claim without one has changed nothing."""
    with repository.locked(lease.pause):
        task, worktree = lease.confirm(), worktrees.current(repository, lease.name)
        if worktree and worktree.assignment.claim == lease.claim:
            if changes.being_rebased(worktree.git):
                raise LandingRefused(f"finish or abort the rebase in {worktree.folder}")
            worktree.return_to_branch()
            return worktree
    if task.branch and (task.worktree or repository.git.resolve(ref_of(lease.name))):
        raise LandingRefused(
            f"the task's worktree {task.worktree} has been removed, or is not this claim's; "
            f"release the task and claim it again, to go on from its branch {task.branch}"
        )
    return None


def _enqueue(
    repository: Repository, lease: Lease, worktree: Worktree, review: Review, keeps_claim: bool
) -> Task:
    """A conflict is refused now, so that the agent does not wait behind a check to hear of it."""
    change, store = review.commit, store_of(lease.board)
    git, main = repository.git, repository.main_commit()
    if conflicts := changes.apply(git, change, git.tree_of(main)).conflicts:
        conflict = f"{landing.CONFLICT} {repository.settings.branch} in {name_some(conflicts)}"
        raise _show_refusal(repository, lease, MergeConflict(conflict))
    review.tip, review.is_asked_for = git.resolve(worktree.ref), worktree.assignment.review
    with repository.locked(lease.pause):
        lease.confirm()
        git.committing("update-ref", change_ref(lease.name), change)
        worktree.assign(is_left=True)
        return store.write(lambda txn: landing.hand_in(txn, lease.ticket, review, keeps_claim))


def _make_change(repository: Repository, lease: Lease, worktree: Worktree) -> str | None:
    """The work as one commit on its base, past the hooks. None if it changes nothing."""
    git, base = worktree.git, worktree.base()
    with worktree.staged(base, strict=True) as staged:
        tree = staged("write-tree")
        # A conflict in a binary or deleted file has no markers, and a commit would hide it.
        conflicts = changes.unmerged(git) if changes.being_merged(git) else []
        if conflicts and (left := set(conflicts).difference(changes.edited_since_merge(git, tree))):
            raise MergeConflict(workplace.conflict_notice(repository, sorted(left)))
        submodules.require_landable(staged, base, tree)
        with repository.locked(lease.pause):
            queued, tip = lease.confirm().review, worktree.save(tree, base)
        if tree == (unchanged := git.tree_of(base)):
            return None
        if queued and queued.tip == tip:
            return queued.commit
        if marked := changes.marked_conflicts(staged, base, tree):
            raise MergeConflict(f"conflict markers are left in {name_some(marked)}; resolve them")
        own = gate.own_messages(git, lease.task.task_id, base, tip)
        message = gate.pass_hooks(repository, lease, staged, own)
        tree = staged("write-tree")  # a formatting hook may have changed the work, or undone it
        return None if tree == unchanged else git.commit(tree, [base], message)


def _end_unchanged(
    repository: Repository,
    lease: Lease,
    worktree: Worktree | None,
    result: Any,
    last_words: str | None,
    no_change: bool,
) -> Task:
    """No change is no completion, unless the agent says that it means it."""
    lease.confirm()
    kept, ignored = None, set[str]()
    if worktree:
        ignored = set(worktree.ignored()).difference(worktree.assignment.litter)
        worktree.assign(is_left=True)
        base, tip = worktree.base(), worktree.git("rev-parse", "HEAD")
        store_of(lease.board).write(lambda txn: landing.place(txn, lease.ticket, None, None))
        kept = worktrees.clear_away(repository, lease.name, base, tip, has_landed=False)
    question = None
    if not no_change:
        said = last_words or (result if isinstance(result, str) else "")
        question = "it changed nothing"
        if kept and ignored:
            question += f" but ignored files ({name_some(ignored)})"
        if said.strip():
            question += f". Its agent said: {said.strip()[-_QUESTION_LENGTH:]}"
    ending = lease.ticket, result, question, kept
    return store_of(lease.board).write(lambda txn: landing.end_unchanged(txn, *ending))


def _show_refusal(repository: Repository, lease: Lease, refusal: LandingRefused) -> LandingRefused:
    """Merge the newest main into the worktree, so that the agent sees what went wrong."""
    with suppress(GitError), repository.locked(lease.pause):
        lease.confirm()
        if worktree := worktrees.current(repository, lease.name):
            worktree.assign(is_left=False)
            notice = workplace.update(repository, worktree)
            submodules.check_out(worktree.git, repository.git.folder)
            if notice and isinstance(refusal, MergeConflict):
                return MergeConflict(notice)
    return refusal
