"""What a person may do from the page. Each request becomes one of the board's own operations."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from swarm._frontend import landings
from swarm._frontend.truncation import Data, visible
from swarm._operations import pausing, steering
from swarm._operations.governing import Approver
from swarm._queries.attention import RecentFailures
from swarm._rules.options import Option
from swarm._storage import quarantine
from swarm.errors import InvalidInput, InvalidState, NotFound, PermissionDenied
from swarm.governance import Governance
from swarm.task_board import TaskBoard, store_of

MAX_SELECTED = 1000
_LANDING_WAIT = 1.0  # seconds for which one request follows a landing


class _RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Target(_RequestBody):
    """A task's id, with the revision that the page showed, or the name of a quarantined file."""

    target: str
    revision: int | None = None


class Action(Target):
    verb: Option | Literal["restore", "dismiss"]
    note: str | None = None


class Batch(_RequestBody):
    verb: Literal["approve", "reject", "resume", "retry", "hold", "cancel"]
    targets: list[Target] = Field(max_length=MAX_SELECTED)
    note: str | None = None


class CauseRetry(_RequestBody):
    """A request to retry a group of failures, as the "attention" panel listed it."""

    cause: str
    position: int


class PauseChange(_RequestBody):
    """A request to pause or unpause. With neither a type nor an agent, it is for the board."""

    paused: bool
    task_type: str | None = Field(default=None, min_length=1)
    agent_id: str | None = Field(default=None, min_length=1)


class Actions:
    """Carries out the page's requests. A method returns the reply, or None if there is none."""

    def __init__(self, board: TaskBoard, failures: RecentFailures) -> None:
        self._board, self._store, self._failures = board, store_of(board), failures
        self._landings = landings.BackgroundLandings()

    def close(self) -> None:
        """Stop the checks of any landing. Its task goes on waiting for review."""
        self._landings.close()

    def perform(self, action: Action) -> Data | None:
        """Carry out one action. Raises TaskChanged, or InvalidState if the status forbids it."""
        if action.verb == "land":
            return self._land(action)
        board, target, note, seen = self._board, action.target, action.note or None, action.revision
        person, reason = Approver.of(None).name, note or "held from the dashboard"
        verbs: dict[str, Callable[[], object]] = {
            "approve": lambda: Governance(board).approve(target, reason=note, revision=seen),
            "reject": lambda: Governance(board).reject(target, reason=note, revision=seen),
            "send_back": lambda: landings.reject(board, target, None, note, seen),
            "resume": lambda: board.resume(target, note, author=person, revision=seen),
            "retry": lambda: board.retry(target, note, author=person, revision=seen),
            "hold": lambda: board.hold(target, reason, author=person, revision=seen),
            "cancel": lambda: board.cancel(target, note, author=person, revision=seen),
            "restore": lambda: board.restore(target),
            "dismiss": lambda: self._dismiss(target),
        }
        if verbs[action.verb]() is False:
            raise InvalidState(f"cannot {action.verb} {target!r}: {board.why(target)}")
        return None

    def perform_batch(self, batch: Batch) -> Data:
        """Apply one verb to many tasks. A task that is refused does not stop the others."""
        refused = []
        for each in batch.targets:
            try:
                self.perform(Action(verb=batch.verb, note=batch.note, **each.model_dump()))
            except (InvalidInput, InvalidState, NotFound, PermissionDenied) as error:
                message = visible(str(error))
                refused.append({"target": each.target, "code": error.code, "message": message})
        return {"done": len(batch.targets) - len(refused), "refused": refused}

    def retry_cause(self, group: CauseRetry) -> Data:
        tasks = self._failures.as_seen(group.cause, group.position)
        return {"done": len(steering.retry_many(self._store, tasks, steering.Remark()))}

    def change_pause(self, change: PauseChange) -> None:
        types = None if change.task_type is None else [change.task_type]
        operation = pausing.pause if change.paused else pausing.unpause
        self._store.write(lambda txn: operation(txn, types, change.agent_id))

    def _land(self, action: Action) -> Data | None:
        """Approve work in review.

        While the checks run, return the `step`, and the page asks again.
        """
        key = target, seen = action.target, action.revision
        work = partial(landings.approve, self._board, target, None, action.note, seen, wait=0)
        outcome = self._landings.follow(key, work, _LANDING_WAIT)
        return {"step": visible(outcome)} if isinstance(outcome, str) else None

    def _dismiss(self, name: str) -> None:
        with self._store.faults():
            quarantine.dismiss(self._store.directory, name)
