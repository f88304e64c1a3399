"""What a person may do from the page. Each request becomes one of the board's own operations."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Literal

from pydantic import BaseModel, Field

from swarm import errors
from swarm._frontend import landings, location, task_views
from swarm._frontend.truncation import Data, visible
from swarm._queries.attention import RecentFailures
from swarm._rules.decisions import Option, require_read
from swarm._util.threads import in_background
from swarm.governance import Governance
from swarm.task import TaskStatus
from swarm.task_board import TaskBoard

MAX_SELECTED = 1000
_CLOSING_SECONDS = 5.0  # for a landing that is already moving main
_REFUSALS = (errors.InvalidInput, errors.InvalidState, errors.NotFound, errors.PermissionDenied)
_log = logging.getLogger("swarm.dashboard")


class Body(BaseModel, extra="forbid"):
    """The body of a request."""


class Target(Body):
    """A task's id, with the version that the page showed, or the name of a quarantined file.

    `created_at` tells it from a later task with that id. An approval also brings back the `digest`
    and the `commit` that came with what was read.
    """

    target: str
    revision: int | None = None
    created_at: float | None = None
    digest: str | None = None
    commit: str | None = None


class Action(Target):
    verb: Option | Literal["restore", "dismiss"]
    note: str | None = None
    by: str | None = None


class Batch(Body):
    verb: Literal["approve", "reject", "resume", "retry", "hold", "cancel"]
    targets: list[Target] = Field(max_length=MAX_SELECTED)
    note: str | None = None
    by: str | None = None


class CauseRetry(Body):
    """A request to retry a group of failures, as the "attention" panel listed it."""

    cause: str
    position: int


class PauseChange(Body):
    """A request to pause or unpause. With neither a type nor an agent, it is for the board."""

    paused: bool
    task_type: str | None = Field(default=None, min_length=1)
    agent_id: str | None = Field(default=None, min_length=1)


class Actions:
    """Carries out the page's requests. A method returns the reply, or None if there is none."""

    def __init__(self, board: TaskBoard, failures: RecentFailures) -> None:
        self._board, self._failures = board, failures
        self._closing = threading.Event()
        self._landings: set[Future[None]] = set()

    def close(self) -> None:
        """Stop the checks of any landing. Its task stays in the queue."""
        self._closing.set()
        wait(list(self._landings), _CLOSING_SECONDS)

    def perform(self, action: Action) -> None:
        """Carry out one action. Raises TaskChanged, or InvalidState if the status forbids it."""
        board, target, note, seen = self._board, action.target, action.note or None, action.revision
        person, reason = action.by or location.default_agent(), note or "held from the dashboard"
        task = board.get(target) if action.created_at is not None else None
        if task and task.created_at != action.created_at:
            raise errors.TaskChanged(f"{target!r} is now another task", target, task.revision)
        if action.verb in ("approve", "land"):
            task = task_views.require(board, target)
            require_read(task, action.digest, action.commit)
            seen = task.revision if seen is None else seen  # refuse it if it changes after this
        verbs: dict[str, Callable[[], object]] = {
            "approve": lambda: Governance(board).approve(target, person, note, revision=seen),
            "reject": lambda: Governance(board).reject(target, person, note, revision=seen),
            "land": lambda: self._land(target, person, note, seen),
            "send_back": lambda: landings.reject(board, target, person, note, seen),
            "resume": lambda: board.resume(target, note, author=person, revision=seen),
            "retry": lambda: board.retry(target, note, author=person, revision=seen),
            "hold": lambda: board.hold(target, reason, author=person, revision=seen),
            "cancel": lambda: board.cancel(target, note, author=person, revision=seen),
            "restore": lambda: board.restore(target),
            "dismiss": lambda: board.dismiss(target),
        }
        if verbs[action.verb]() is False:
            raise errors.InvalidState(f"cannot {action.verb} {target!r}: {board.why(target)}")

    def perform_batch(self, batch: Batch) -> Data:
        """Apply one verb to many tasks. A task that is refused does not stop the others."""
        refused = []
        for each in batch.targets:
            try:
                self.perform(Action(**batch.model_dump(exclude={"targets"}), **each.model_dump()))
            except _REFUSALS as error:
                message = visible(str(error))
                refused.append({"target": each.target, "code": error.code, "message": message})
        return {"done": len(batch.targets) - len(refused), "refused": refused}

    def retry_cause(self, group: CauseRetry) -> Data:
        tasks = self._failures.as_seen(group.cause, group.position)
        return {"done": len(self._board.retry_many([task.task_id for task in tasks]))}

    def change_pause(self, change: PauseChange) -> None:
        verb = self._board.pause if change.paused else self._board.unpause
        verb(types=change.task_type and [change.task_type], agent_id=change.agent_id)

    def run_queue(self, _: Body) -> None:
        """Begin to land what waits in the queue, as `swarm land` does."""
        from swarm.landing.queue import run_queue

        self._in_background(lambda: run_queue(self._board, stopped=self._closing.is_set))

    def _land(self, task_id: str, by: str, note: str | None, revision: int | None) -> None:
        """Approve work in review. How its landing goes from there is read from the board."""
        from swarm.landing.queue import Queue
        from swarm.landing.repository import repository_of
        from swarm.landing.review import queue_approved

        task = task_views.require(self._board, task_id)
        if task.status is TaskStatus.COMPLETED and task.review:
            return  # the button was pressed twice, and the work has landed
        task = queue_approved(self._board, task_id, by, note, revision)
        queue = Queue(repository_of(self._board), self._closing.is_set)
        self._in_background(lambda: queue.follow(task, None))

    def _in_background(self, land: Callable[[], object]) -> None:
        def run() -> None:
            try:
                land()
            except errors.ClaimLost:  # the dashboard is closing
                pass
            except Exception as error:
                _log.warning("cannot land: %s", error)

        self._landings.add(future := in_background(run))
        future.add_done_callback(self._landings.discard)
