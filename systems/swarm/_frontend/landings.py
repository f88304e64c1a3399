"""`claim`, `done`, `approve` and `reject` on a board that may land its work in git.

`swarm.landing` is imported only for boards that do.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TypedDict, Unpack

from swarm._frontend import claims, location, task_views, truncation
from swarm._frontend.truncation import Data
from swarm._queries import git_work
from swarm._rules import transitions
from swarm._storage import View
from swarm._util.threads import in_background
from swarm.errors import ClaimLost, InvalidInput, SwarmError
from swarm.governance import Governance
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_CLOSING_SECONDS = 5.0
_SUMMARY_BYTES, _LANDED_BYTES = 4000, 1900


class Controls(TypedDict, total=False):
    """The options that are passed on to `swarm.landing.land`."""

    wait: float | None
    stopped: Callable[[], bool] | None
    on_step: Callable[[str], object] | None


def lands(board: TaskBoard) -> bool:
    return store_of(board).read(git_work.lands)


def recover(board: TaskBoard) -> None:
    """Finish a landing that was killed, so that what the board says next agrees with git.

    A reader that cannot, as in a sandbox or outside the repository, leaves it to the next.
    """
    if store_of(board).read(git_work.is_in_flight):
        from swarm import landing

        with suppress(SwarmError, OSError):
            landing.recover(board)


def inherited(board: TaskBoard, parent_id: str | None) -> Data:
    """The defaults of a new child. Where work lands, a subtask meets conflicts like its parent."""
    parent = board.get(parent_id) if parent_id and lands(board) else None
    return parent.model_dump(include={"max_retries", "retry_delay"}) if parent else {}


def before_claim(board: TaskBoard, worktree: bool) -> None:
    """Refuse now what would fail only after a claim, and finish a landing that was killed."""
    if worktree or lands(board):
        from swarm.landing.repository import repository_of

        repository_of(board).main_commit()
        recover(board)


def prepare_work(board: TaskBoard, task: Task, worktree: bool, full: bool = False) -> Data:
    """Prepare the folder in which a claimed task is worked on, and return the claim's reply."""
    if lands(board):
        from swarm.landing.workplace import find_workplace

        if place := find_workplace(board, task, location.current_folder(), worktree=worktree):
            facts = {"notice": place.notice} if place.notice else {}
            return task_views.brief(board, place.task, full, **facts)
    return task_views.brief(board, task, full)


def done(
    board: TaskBoard, task_id: str, token: str, result: object, **controls: Unpack[Controls]
) -> Task:
    """Complete a task, which on a board that lands means landing it first."""
    if not lands(board):
        return claims.complete(board, task_id, token, result)
    from swarm import landing
    from swarm.landing.errors import EditedElsewhere

    recover(board)
    task = task_views.require(board, task_id)
    if git_work.was_submitted_with(task, token):
        if not git_work.has_result(task, result):
            raise ClaimLost(
                f"this claim has already handed in {task_id!r}; the first result stands"
            )
        return task
    if not transitions.is_held_with(task, token):
        # Succeeds if this is a repeat, and raises otherwise.
        return claims.complete(board, task_id, token, result)
    try:
        return landing.land(board, task, result, folder=location.current_folder(), **controls)
    except EditedElsewhere:
        raise  # it has left a note of its own
    except landing.LandingRefused as refusal:
        with suppress(SwarmError):  # for whoever goes on, if this caller has not waited for it
            board.add_note(task_id, f"did not land: {refusal}", "swarm")
        raise


def approve(
    board: TaskBoard,
    task_id: str,
    by: str | None,
    reason: str | None,
    revision: int | None = None,
    **controls: Unpack[Controls],
) -> Task:
    """Allow a governed action, or land work that waits for review."""
    if not transitions.awaits_review(task_views.require(board, task_id)):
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
    elif transitions.awaits_review(task):
        data["landing"] = "it has passed the checks, and waits for review"
    elif task.status is TaskStatus.COMPLETED and lands(board):
        doubt = git_work.edits_elsewhere(task)
        data["landing"] = (
            truncation.clip(f"nothing landed: {doubt}", _SUMMARY_BYTES)
            if doubt
            else "no file was changed, so nothing landed"
        )
    return data


def landed(board: TaskBoard, parent_id: str | None) -> Data:
    """For the status: how many tasks have landed, and the latest. Empty if the board lands none."""

    def look(view: View) -> Data:
        rows = (
            {"task_id": task_id, "commit": commit[:12], "description": truncation.headline(title)}
            for task_id, commit, title in git_work.latest_landed(view, parent_id)
        )
        latest = truncation.first(rows, _LANDED_BYTES)
        return {"landed_count": git_work.count_landed(view, parent_id), "landed": latest}

    return store_of(board).read(look) if lands(board) else {}


class BackgroundLandings:
    """Landings that outlast the call that began them, for a server whose calls must be short."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._running: dict[object, Future[Task]] = {}
        self._steps: dict[object, str] = {}

    def follow(self, key: object, work: Callable[..., Task], seconds: float) -> Task | str:
        """Start `work` unless it was already started under `key`, and wait up to `seconds`.

        Returns its result, or its current step if it is still running. Raises what it raised.
        """
        with self._lock:
            if (future := self._running.get(key)) is None:
                self._steps[key] = "committing the work"
                on_step = partial(self._steps.__setitem__, key)
                call = partial(work, stopped=self._closing.is_set, on_step=on_step)
                future = self._running[key] = in_background(call)
        is_done = bool(wait([future], seconds).done)
        with self._lock:
            if not is_done:
                return self._steps.get(key, "")
            if self._running.get(key) is future:
                del self._running[key], self._steps[key]
        return future.result()

    def close(self) -> None:
        """Stop the checks. A landing that is already moving main is given time to finish."""
        self._closing.set()
        wait(list(self._running.values()), _CLOSING_SECONDS)
