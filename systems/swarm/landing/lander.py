"""From a finished piece of work to a completed task: commit, merge, verify, advance."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

from swarm._execution.renewal import HandlerMonitor
from swarm._queries.git_work import (
    EDITED_ELSEWHERE,
    edits_elsewhere,
    is_in_flight,
    was_submitted_with,
    with_commit,
)
from swarm._rules import transitions
from swarm._rules.titles import title
from swarm._storage import Transaction
from swarm._util.validation import check_json, check_seconds
from swarm.errors import ClaimLost, SwarmError, WaitTimeout
from swarm.landing import checks, merging, submodules, workplace, worktrees
from swarm.landing.errors import (
    EditedElsewhere,
    GitError,
    LandingRefused,
    LandingWaits,
    MergeConflict,
)
from swarm.landing.git import Git, name_some
from swarm.landing.lease import Lease, branch_of, ref_of
from swarm.landing.locks import turn_to_land
from swarm.landing.main_branch import Landing, advance, settled
from swarm.landing.repository import Repository, repository_of
from swarm.landing.worktrees import Worktree
from swarm.task import RUNNING, Review, Task, evolve
from swarm.task_board import TaskBoard, store_of

_RETRY_SECONDS = 1.0
_RECOVERY_WAIT_SECONDS = 5.0
_FILES_LISTED = 50
_SUBJECT_LENGTH = 72


@dataclass(frozen=True)
class Submission:
    """Committed work on its way to main, and what it must pass."""

    tip: str
    agent_id: str
    result: Any
    needs_review: bool = False
    run_commands: bool = False
    approved_by: str | None = None


def land(
    board: TaskBoard,
    task: Task,
    result: Any = None,
    *,
    folder: Path | None = None,
    wait: float | None = None,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> Task:
    """Land a claimed task's work, and return the task: COMPLETED, or HELD for review.

    The work is in the claim's worktree or, if it has none, in the agent's own around `folder`.
    This blocks while the checks run, and renews the claim. It waits up to `wait` seconds, by
    default for ever, for a person's changes in main's checkout. `stopped` is polled to end it
    early, and `on_step` is told what it is doing.

    Raises LandingRefused or LandingWaits, and the claim is kept. Also ClaimLost and GitError.
    """
    check_json(result, "the result")
    repository, lease = repository_of(board), Lease(board, task, stopped, on_step)
    with HandlerMonitor(board, evolve(task, timeout=None)):
        try:
            return _land_claim(repository, lease, result, folder, wait)
        except ClaimLost:
            now = board.get(task.task_id)
            if now and was_submitted_with(now, task.claim_token):
                return now  # by another call, or by the recovery of one that was killed
            raise
        except LandingWaits:
            raise  # the task's progress goes on saying what it waits for
        except BaseException:
            with suppress(SwarmError):
                lease.report("")
            raise


def recover(board: TaskBoard) -> None:
    """If a landing was killed, make the board and git agree. `land` and `approve` do this too."""
    if not store_of(board).read(is_in_flight):
        return
    deadline = time.monotonic() + _RECOVERY_WAIT_SECONDS

    def pause() -> None:
        time.sleep(0.02)
        if time.monotonic() > deadline:
            raise WaitTimeout("the landing is alive, and will finish by itself")

    with suppress(WaitTimeout), settled(board, repository_of(board), pause):
        pass


def bring_to_main(
    repository: Repository, lease: Lease, submission: Submission, wait: float | None
) -> Task:
    """Merge, verify and land committed work, starting again whenever main has moved.

    Raises LandingRefused, or LandingWaits once it has waited `wait` seconds for a person.
    """
    patience = inf if wait is None else check_seconds(wait, "wait")
    while True:
        try:
            if task := _try_once(repository, lease, submission):
                return task
        except LandingWaits as obstacle:
            lease.report(str(obstacle))
            if patience <= 0:
                raise
            resume_at = time.monotonic() + min(_RETRY_SECONDS, patience)
            while time.monotonic() < resume_at:
                lease.pause()
            patience -= _RETRY_SECONDS


def _land_claim(
    repository: Repository, lease: Lease, result: Any, folder: Path | None, wait: float | None
) -> Task:
    with settled(lease.board, repository, lease.pause):
        worktree = _find_work(repository, lease, folder)
        if worktree:
            tip = _commit(repository, worktree)
        else:
            workplace.take_over(repository, lease)
            tip = repository.git.resolve(ref_of(lease.name)) or repository.main_commit()
    if not repository.git.paths("diff", "--name-only", f"{repository.main_ref}...{tip}", "--"):
        _question_edits_elsewhere(repository, lease, worktree)
    submission = Submission(
        tip,
        lease.task.claimed_by or "",
        result,
        needs_review=repository.settings.review or bool(worktree and worktree.assignment.review),
        run_commands=bool(worktree and worktree.assignment.run_commands),
    )
    try:
        return bring_to_main(repository, lease, submission, wait)
    except LandingRefused as refusal:
        raise _merge_main_back(repository, lease, worktree, refusal) from None


def _find_work(repository: Repository, lease: Lease, folder: Path | None) -> Worktree | None:
    """The worktree with the task's work: the claim's, unless the agent used its own instead."""
    given, task = workplace.current_worktree(repository, lease), lease.confirm()
    if given is None and task.worktree and not Path(task.worktree).is_dir():
        # The worktree also held the record of whether this claim's work needs a review.
        raise LandingRefused(
            f"the task's worktree {task.worktree} has been removed; release the task and claim "
            "it again, to go on from what was committed"
        )
    began = task.started_at or 0.0
    # Edits that an earlier attempt left in a checkout are still this task's.
    first_began = min([began, *(attempt.started_at or began for attempt in task.attempts)])
    if folder:
        _refuse_misplaced_work(repository, lease, folder, given, began)
    own = workplace.own_checkout(repository, folder) if folder else None
    if given and not (
        own and own.is_linked and _worked_instead(repository, Git(own), given, began)
    ):
        return given
    if own:
        if not (own.is_linked or _is_tasks_work(repository, Git(own), first_began)):
            return None
        adopted, conflicts = workplace.adopt(
            repository, lease, own, given.assignment if given else None
        )
        if conflicts:
            raise MergeConflict(workplace.conflict_notice(repository, conflicts))
        return adopted
    here = repository.checkout_at(folder) if folder else None
    if not (here and workplace.has_main(repository, here)):
        return None
    if touched := merging.touched_since(Git(here), first_began):
        raise LandingRefused(
            f"{name_some(touched)} changed in the checkout of {repository.settings.branch} "
            "since the task was first claimed, and nothing there is committed for you. If that is "
            "its work, put it on a branch with `git switch -c NAME`; if not, commit or stash it. "
            "A task that is claimed with a worktree avoids this"
        )
    return None


def _refuse_misplaced_work(
    repository: Repository, lease: Lease, folder: Path, given: Worktree | None, began: float
) -> None:
    """Raise LandingRefused if the work seems to have been done in another task's worktree.

    An agent that has split a task may still be in that task's worktree while it does a subtask.
    """
    here = workplace.made_worktree_at(repository, folder)
    if here is None or here.assignment.name == lease.name:
        return
    other = lease.board.get(here.assignment.task_id)
    if (other and other.status in RUNNING) or (given and not _is_untouched(repository, given)):
        return
    if _has_work_since(repository, Git(here.checkout), began):
        target = given.checkout.folder if given else "a worktree, from `swarm claim --worktree`"
        raise LandingRefused(
            f"this task has no changes, but since it was claimed some were made here, in the "
            f"worktree of {here.assignment.task_id!r}. If they are this task's work, move them to "
            f"{target}; if not, finish this task from another folder"
        )


def _question_edits_elsewhere(
    repository: Repository, lease: Lease, worktree: Worktree | None
) -> None:
    """Raises EditedElsewhere, for a claim without changes, if it may have missed its worktree."""
    task = lease.confirm()
    if edits_elsewhere(task):
        return
    for checkout, ref in repository.checkouts():
        if checkout.is_linked and ref != repository.main_ref:
            continue
        if edited := _edited_since(repository, lease.board, Git(checkout), task.started_at or 0.0):
            facts = f"{EDITED_ELSEWHERE}: {name_some(edited)}, in {checkout.folder}"
            lease.board.add_note(task.task_id, f"{facts}. They do not land with it", "swarm")
            target = (
                worktree.checkout.folder
                if worktree
                else "a worktree, from `swarm claim --worktree`"
            )
            raise EditedElsewhere(
                f"{facts}. If they are this task's work, move them to {target}. If they are "
                "someone else's, leave them alone and finish the task again, which completes it"
            )


def _edited_since(repository: Repository, board: TaskBoard, git: Git, began: float) -> list[str]:
    """The files of a checkout that differ from main and were written after `began`.

    A deleted file is left out, since nothing records when it was deleted. So is the board.
    """
    unmerged = ("--ignore-missing", "HEAD", "--not", repository.main_ref, "--")
    committed = git.paths("log", "--format=", "--name-only", f"--max-age={int(began)}", *unmerged)
    folder, board_folder = git.checkout.folder, board.storage_path.resolve()
    present = (
        name
        for name in {*committed, *git.uncommitted_paths()}
        if (folder / name).exists() and not (folder / name).is_relative_to(board_folder)
    )
    return merging.touched_since(git, began, present)


def _is_tasks_work(repository: Repository, git: Git, began: float) -> bool:
    """Whether the first work tree, which is a person's, differs from main by the task's work.

    Raises LandingRefused if it also has older changes, which would land with that.
    """
    base = git("merge-base", repository.main_ref, "HEAD")
    changed = {*git.changed_paths(base, "HEAD"), *git.uncommitted_paths()}
    recent = merging.touched_since(git, began, changed)
    if recent and (older := changed.difference(recent)):
        raise LandingRefused(
            f"{git.checkout.folder} has changes from before the task was claimed, which would "
            f"land with it: {name_some(older)}. Put the task's work alone on a new branch from "
            f"{repository.settings.branch}. A task that is claimed with a worktree avoids this"
        )
    return bool(recent)


def _worked_instead(repository: Repository, own: Git, given: Worktree, began: float) -> bool:
    is_free = own.checkout.is_linked and not worktrees.assignment_of(own.checkout)
    if given.assignment.is_borrowed or not is_free:
        return False
    return _is_untouched(repository, given) and _has_work_since(repository, own, began)


def _is_untouched(repository: Repository, worktree: Worktree) -> bool:
    git = Git(worktree.checkout)
    return not git.uncommitted_paths() and git.is_ancestor("HEAD", repository.main_ref)


def _has_work_since(repository: Repository, git: Git, began: float) -> bool:
    commits = git("rev-list", f"--max-age={int(began)}", "HEAD", "--not", repository.main_ref)
    return bool(commits or merging.touched_since(git, began))


def _commit(repository: Repository, worktree: Worktree) -> str:
    git = Git(worktree.checkout)
    if merging.is_rebasing(git):
        raise LandingRefused(f"a rebase is under way in {git.checkout.folder}; finish or abort it")
    if conflicts := merging.untouched_conflicts(git):
        raise MergeConflict(workplace.conflict_notice(repository, conflicts))
    tip = workplace.save(repository, worktree, is_final=True)
    submodules.require_landable(git, repository.main_ref)
    return tip


def _try_once(repository: Repository, lease: Lease, submission: Submission) -> Task | None:
    """Merge, verify and land once. Returns None if main moved before it could be advanced."""
    if (landing := _merge(repository, lease, submission)).new == landing.old:
        return advance(repository, lease, landing)

    def wait_in_line() -> None:
        lease.report("waiting for another task's checks")
        lease.pause()

    with turn_to_land(repository, wait_in_line) as show_life:
        if repository.main_commit() != landing.old:
            landing = _merge(repository, lease, submission)
        if landing.new != landing.old:
            commands = [repository.settings.verify]
            if submission.run_commands:
                commands += checks.plan_commands(lease.task.description)
            try:
                checks.verify(repository, lease, landing.new, commands, show_life)
            finally:
                with suppress(ClaimLost), settled(lease.board, repository, lease.pause):
                    pass  # taking the lock sweeps away the check's worktree
            if submission.needs_review:
                return _ask_review(lease, submission)
        return advance(repository, lease, landing)


def _merge(repository: Repository, lease: Lease, submission: Submission) -> Landing:
    """Squash the work into one commit on main, so that each commit there has passed the checks."""
    git, main, branch = repository.git, repository.main_commit(), repository.settings.branch
    tree, conflicts = merging.merge_trees(git, main, submission.tip)
    if conflicts:
        raise MergeConflict(
            f"the work conflicts with the newest {branch} in {name_some(conflicts)}"
        )
    commit, result = main, submission.result
    if tree != git.tree_of(main):
        if marked := merging.marked_conflicts(git, main, tree, branch):
            raise MergeConflict(f"conflict markers are left in {name_some(marked)}; resolve them")
        commit = git.commit(tree, [main], _message(lease.task, submission))
        result = with_commit(result, commit, summarize(git, main, commit))
    return Landing(
        task_id=lease.task.task_id,
        name=lease.name,
        old=main,
        new=commit,
        tip=submission.tip,
        result=result,
        approved_by=submission.approved_by,
    )


def summarize(git: Git, old: str, new: str) -> str:
    """What `git diff --stat` shows, of bounded length."""
    options = ("--stat=100", f"--stat-count={_FILES_LISTED}", "--find-renames")
    return git.run("diff-tree", "-r", *options, old, new).stdout.decode(errors="replace").rstrip()


def _message(task: Task, submission: Submission) -> str:
    subject = title(task).strip().partition("\n")[0].strip() or task.task_id
    if len(subject) > _SUBJECT_LENGTH:
        subject = f"{subject[: _SUBJECT_LENGTH - 3]}..."
    trailers = {
        "Task": task.task_id,
        "Agent": submission.agent_id,
        "Approved-By": submission.approved_by,
    }
    lines = (
        f"Swarm-{key}: {' '.join(text.splitlines())}" for key, text in trailers.items() if text
    )
    return "\n".join([subject, "", *lines, ""])


def _ask_review(lease: Lease, submission: Submission) -> Task:
    review = Review(
        commit=submission.tip,
        agent_id=submission.agent_id,
        claim=lease.claim,
        result=submission.result,
    )
    reason = "its change has passed the checks and waits for review"

    def park(txn: Transaction) -> Task:
        task = evolve(lease.require(txn), branch=branch_of(lease.name))
        return txn.put(transitions.ask_review(task, txn.now, review, reason), "hold")

    lease.confirm()
    return store_of(lease.board).write(park)


def _merge_main_back(
    repository: Repository, lease: Lease, worktree: Worktree | None, refusal: LandingRefused
) -> LandingRefused:
    """Merge the newest main into the worktree, so that the agent sees what went wrong."""
    if worktree is None:
        return refusal
    with suppress(GitError), settled(lease.board, repository, lease.pause):
        lease.confirm()
        conflicts = merging.merge_into(Git(worktree.checkout), repository.main_ref)
        if conflicts and isinstance(refusal, MergeConflict):
            return MergeConflict(workplace.conflict_notice(repository, conflicts))
    return refusal
