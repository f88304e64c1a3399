"""A claim's right to work on its task's branch, and the names that a task has in git."""

import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from swarm._operations import holding, landing
from swarm._operations.holding import Ticket
from swarm._queries.git_work import claim_digest
from swarm._rules import transitions
from swarm.errors import ClaimLost, InvalidInput
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

LOOK_SECONDS = 0.25


@dataclass
class Lease:
    """The claim on `task`. `stopped` says whether the caller wants the work to end."""

    board: TaskBoard
    task: Task
    stopped: Callable[[], bool] | None = None
    _next_look: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.task, Task):
            raise InvalidInput(f"the claimed Task is needed, not {self.task!r:.80}")
        self.ticket, self.name = Ticket.of(self.task), name_of(self.task)
        self.claim = claim_digest(self.task.claim_token)

    def confirm(self) -> Task:
        """The task as it is now. Raises ClaimLost if the claim has ended or the caller stopped."""
        if self.stopped and self.stopped():
            raise ClaimLost(f"work on {self.task.task_id!r} was stopped before it landed")
        return store_of(self.board).read(lambda view: landing.claimed(view, self.ticket))

    def pause(self) -> None:
        """During a wait: confirm the claim now and then, and renew it when half has run out."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
            task, store = self.confirm(), store_of(self.board)
            if store.system.time() > ((task.claimed_at or 0.0) + transitions.due_at(task)) / 2:
                store.write(lambda txn: holding.heartbeat(txn, self.ticket))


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


def base_ref(name: str) -> str:
    """It descends from each state of main that the task was given."""
    return f"refs/swarm/{name}/main"


def change_ref(name: str) -> str:
    """It keeps the commit that was handed in from `git gc`."""
    return f"refs/swarm/{name}/change"
