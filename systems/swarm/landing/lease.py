"""The right to work on one task's branch: a claim, or a reviewer's approval."""

import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from swarm._operations import holding
from swarm._operations.holding import Ticket
from swarm._queries.git_work import claim_digest
from swarm._rules import transitions
from swarm._storage import View
from swarm._util.validation import storable
from swarm.errors import ClaimLost, InvalidInput, InvalidState
from swarm.task import Progress, Task
from swarm.task_board import TaskBoard, store_of

_PAUSE_SECONDS, _LOOK_SECONDS = 0.02, 0.25


@dataclass
class Lease:
    """The right to work on `task`, which is as it was claimed, or as it waited for review.

    `stopped` says whether the caller wants the work to end, and `on_step` hears how it is going.
    """

    board: TaskBoard
    task: Task
    stopped: Callable[[], bool] | None = None
    on_step: Callable[[str], object] | None = None
    _next_look: float = 0.0
    _last_step: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.task, Task):
            raise InvalidInput(f"the claimed Task is needed, not {self.task!r:.80}")

    @property
    def name(self) -> str:
        return name_of(self.task)

    @property
    def claim(self) -> str:
        return claim_digest(self.task.claim_token)

    def require(self, view: View) -> Task:
        """The task as it is now. Raises ClaimLost, or InvalidState if the review has ended."""
        task_id, current = self.task.task_id, view.task(self.task.task_id)
        if transitions.awaits_review(self.task):
            if (
                current
                and transitions.awaits_review(current)
                and current.review == self.task.review
            ):
                return current
            raise InvalidState(f"{task_id!r} no longer waits for this review")
        if current and transitions.is_held_with(current, self.task.claim_token):
            return current
        raise ClaimLost(f"the claim on {task_id!r} has ended; its work is kept for the next holder")

    def confirm(self) -> Task:
        """Check that the lease still holds and the caller has not stopped, and return the task."""
        if self.stopped and self.stopped():
            raise ClaimLost(f"work on {self.task.task_id!r} was stopped before it landed")
        return store_of(self.board).read(self.require)

    def pause(self) -> None:
        """Sleep briefly, as one step of a wait. Raises if the lease has ended."""
        time.sleep(_PAUSE_SECONDS)
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            self.confirm()

    def report(self, step: str) -> None:
        """Show a step as the task's progress. An empty one clears it."""
        if step == self._last_step:
            return
        self._last_step = step
        progress = Progress(message=storable(step, transitions.MAX_ERROR_LENGTH))
        ticket = Ticket.of(self.task)
        store_of(self.board).write(lambda txn: holding.heartbeat(txn, ticket, progress))
        if self.on_step and step:
            self.on_step(step)


def name_of(task: Task) -> str:
    """A name for the task's branch and folders that git and every file system accept.

    The digest keeps apart ids that look alike, and a task from an earlier one with the same id.
    """
    words = re.sub(r"[^a-z0-9]+", "-", task.task_id.lower())[:40].strip("-")
    identity = f"{task.task_id} {task.created_at:.3f}".encode()
    return f"{words or 'task'}-{hashlib.blake2b(identity, digest_size=4).hexdigest()}"


def branch_of(name: str) -> str:
    return f"swarm/{name}"


def ref_of(name: str) -> str:
    return f"refs/heads/{branch_of(name)}"
