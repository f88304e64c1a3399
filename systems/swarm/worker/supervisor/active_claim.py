"""What the supervisor keeps on each claim that it holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from swarm._execution.outcomes import Outcome
from swarm._operations.holding import Ticket
from swarm.task import Progress, Task


class Loss(NamedTuple):
    """The process died under the task. It counts as a lost claim, not as a failed attempt."""

    cause: str


class Unstarted(NamedTuple):
    """The task never began, and goes back to the board with no attempt recorded."""


class Refund(NamedTuple):
    """A failure that is already stored was no fault of the task's, which gets the attempt back."""

    claimed: Task
    reason: str
    delay: float


Ending = Outcome | Loss | Unstarted | Refund


@dataclass(eq=False, slots=True)
class ActiveClaim:
    """A claim that the supervisor holds. Times are `time.monotonic()`, except `lease_began`."""

    task: Task
    file: bytes  # the task as JSON, which is what a runner is sent
    ticket: Ticket
    claimed_at: float
    renewed_at: float
    lease_began: float  # the latest renewal on the board's clock, which can leap
    is_in_progress: bool  # whether the board says IN_PROGRESS
    rated: Sequence[str] = ()  # those of its resources that have a rate
    number: int = 0  # names it in messages to and from its runner
    needs_own_process: bool = False
    needs_new_process: bool = False
    began_at: float | None = None
    waited_before: float = 0.0  # `waits` of its runner, when it began
    is_timed: bool = True  # whether a timeout still applies
    progress: Progress | None = None  # reported, and not yet stored
    next_progress_at: float = 0.0
    # Set when the handler is told to stop: what to record whatever it does, and when to kill it.
    forced_ending: Ending | None = None
    kill_at: float = 0.0
    is_lost: bool = False  # whether someone else has ended the claim
    # The task's place in the journal, and the time, when its file last showed that it is ours.
    read_position: int | None = None
    read_at: float = 0.0
