"""`claim`, `done`, `approve` and `reject` on a board that may land its work in git.

`swarm.landing` is imported only for boards that do.
"""

import errno
import os
from contextlib import suppress
from typing import Any

from swarm._frontend import claims, location, task_views, truncation
from swarm._frontend.truncation import Data
from swarm._queries import git_work
from swarm._rules import transitions
from swarm._storage import View
from swarm.errors import ClaimLost, InvalidInput, SwarmError
from swarm.governance import Governance
from swarm.task import RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_SUMMARY_BYTES, _LANDED_BYTES = 4000, 1900


def lands(board: TaskBoard) -> bool:
    return store_of(board).read(git_work.lands)


def queued(board: TaskBoard) -> list[str]:
    """The ids of the tasks that wait to land, in order."""
    return [task.task_id for task in store_of(board).read(git_work.queue)]


def recover(board: TaskBoard) -> None:
    """Finish a landing that was killed, so that what the board says next agrees with git.

    A reader that cannot, as in a sandbox or outside the repository, leaves it to the next.
    """
    if store_of(board).read(git_work.in_flight):
        from swarm import landing

        with suppress(SwarmError, OSError):
            landing.recover(board)


def inherited(board: TaskBoard, parent_id: str | None) -> Data:
    """Where work lands, a subtask has its parent's retries unless it is given others."""
    parent = board.get(parent_id) if parent_id and lands(board) else None
    return parent.model_dump(include={"max_retries", "retry_delay"}) if parent else {}


def before_claim(board: TaskBoard, worktree: bool) -> None:
    """Refuse now what would fail only after a claim, and finish a landing that was killed."""
    if worktree or lands(board):
        from swarm.landing.main_branch import hold_dropped
        from swarm.landing.repository import repository_of

        repository = repository_of(board)
        hold_dropped(repository, repository.main_commit())
        recover(board)


def prepare_work(
    board: TaskBoard, task: Task, here: bool = False, full: bool = False, worktree: bool = False
) -> Data:
    """Give a claimed task its worktree, and return the claim's reply.

    With `here`, that is the caller's own, if it is in one. A command gets one only with `worktree`.
    """
    if not (lands(board) and (worktree or here or not task.argv)):
        return task_views.brief(board, task, full)
    from swarm import landing

    place = landing.open_worktree(board, task, own=location.current_folder() if here else None)
    facts = {"notice": place.notice} if place.notice else {}
    return task_views.brief(board, place.task, full, **facts)


def done(
    board: TaskBoard,
    task_id: str,
    token: str,
    result: object,
    no_change: bool = False,
    **controls: Any,
) -> Task:
    """Complete a task. Where work lands that is `landing.land`, which gets the `controls`."""
    if not lands(board):
        return claims.complete(board, task_id, token, result)
    from swarm import landing
    from swarm.landing.handing_in import leave_to_worker

    recover(board)
    task = task_views.require(board, task_id)
    if git_work.was_submitted_with(task, token):
        if not git_work.has_result(task, result):
            raise ClaimLost(
                f"this claim has already handed in {task_id!r}; the first result stands"
            )
        return task
    if not transitions.is_held_with(task, token) or (task.argv and not task.branch):
        return claims.complete(board, task_id, token, result)  # it knows a repeat, too
    # A worker's program leaves this to its worker if it may not write to git, or if its worktree
    # would be removed under it for nothing.
    named = os.environ.get("SWARM_TASK_ID"), os.environ.get(location.TOKEN_VARIABLE)
    has_worker = task.run_id is not None and named == (task_id, token)
    try:
        if not (has_worker and no_change):
            return landing.land(board, task, result, no_change=no_change, **controls)
    except OSError as error:
        if not (has_worker and error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)):
            raise
    return leave_to_worker(board, task, result, no_change)


def approve(
    board: TaskBoard,
    task_id: str,
    by: str | None,
    reason: str | None,
    revision: int | None = None,
    **controls: Any,
) -> Task:
    """Allow a governed action, or land work that waits for review."""
    if not task_views.require(board, task_id).review:
        return Governance(board).approve(task_id, by, reason, revision=revision)
    from swarm import landing

    return landing.approve(board, task_id, by, reason, revision=revision, **controls)


def reject(
    board: TaskBoard, task_id: str, by: str | None, reason: str | None, revision: int | None = None
) -> Task:
    """Cancel a governed action, or send work that waits for review back to an agent."""
    if not transitions.awaits_review(task_views.require(board, task_id)):
        return Governance(board).reject(task_id, by, reason, revision=revision)
    if not reason:
        raise InvalidInput("work that is sent back needs a reason, for its next holder to act on")
    from swarm import landing

    return landing.send_back(board, task_id, reason, by, revision=revision)


def outcome(board: TaskBoard, task: Task) -> Data:
    """A task after `done` or `approve`, with what became of its change."""
    data = task_views.outcome(task)
    if commit := git_work.landed_commit(task):
        data |= {
            "commit": commit,
            "diff": truncation.clip(task.result.get("diff", ""), _SUMMARY_BYTES),
        }
    elif task.status is TaskStatus.HELD:
        data["landing"] = truncation.clip(task.hold_reason or "", _SUMMARY_BYTES)
        if not task.review:
            data["landing"] += "; it waits for a person, since `done` lacked --no-change"
    elif transitions.is_landing(task):
        data["landing"] = "it is in the queue to land"
    elif task.status in RUNNING:
        data["landing"] = "the worker hands it in once this program has exited with 0"
    elif lands(board):
        data["landing"] = "nothing landed"
    return data


def landed(board: TaskBoard, parent_id: str | None) -> Data:
    """For the status: what has landed, and what waits to. Empty if the board lands no work."""

    def look(view: View) -> Data:
        rows = (
            {"task_id": task_id, "commit": commit[:12], "description": truncation.headline(title)}
            for task_id, commit, title in git_work.latest_landed(view, parent_id)
        )
        latest = truncation.first(rows, _LANDED_BYTES)
        waiting = [task for task in git_work.queue(view) if parent_id in (None, task.parent_id)]
        count = git_work.count_landed(view, parent_id)
        return {"landed_count": count, "landed": latest, "landing_count": len(waiting)}

    if not lands(board):
        return {}
    from swarm.landing.queue import remarks

    return store_of(board).read(look) | {"landing_notes": remarks(board)}
