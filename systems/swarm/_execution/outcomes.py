"""What a handler's return value or exception means for its task, in every runtime."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from swarm._operations import holding
from swarm._operations.holding import Failure, Ticket
from swarm._storage import Transaction
from swarm._util.validation import Duration, check_name, to_seconds
from swarm.errors import LockTimeout, StopWorker, SwarmError
from swarm.task import Task


class RetryLater(SwarmError):
    """Raised by a handler to give its task back for `delay` seconds, at no cost in attempts.

    With `resource`, no worker claims any task that needs that resource for as long. Raised `from`
    an error, it keeps that error's message on the attempt, as the reason.
    """

    code = "retry_later"
    delay = 0.0
    resource: str | None = None

    def __init__(self, delay: Duration = 0, *, resource: str | None = None) -> None:
        self.delay = to_seconds(delay, "delay")
        if resource is not None:
            self.resource = check_name(resource, "a resource")
        super().__init__(self.delay)

    def __str__(self) -> str:
        return f"to be tried again in {self.delay:g} s"


class RestWorker(RetryLater):
    """A worker whose program raises this also claims nothing else for the `delay`."""


class Success(NamedTuple):
    result: object
    follow_ups: Sequence[Task] = ()
    stamp: dict[str, Any] | None = None


class Deferral(NamedTuple):
    """The task is released, at no cost in attempts.

    `resource` is not claimed for `delay` either.
    """

    delay: float = 0.0
    resource: str | None = None
    rests_worker: bool = False
    reason: str | None = None


class Halt(NamedTuple):
    """The task is released, and the runtime stops."""

    reason: str


Outcome = Success | Failure | Deferral | Halt


def outcome_of(
    error: BaseException, stamp: dict[str, Any] | None = None
) -> Failure | Deferral | Halt:
    """Judge what a handler raised."""
    if isinstance(error, StopWorker):
        return Halt(holding.message_of(error) or "a handler asked the worker to stop")
    if isinstance(error, RetryLater):
        reason = None if error.__cause__ is None else Failure.of(error.__cause__).error
        return Deferral(error.delay, error.resource, isinstance(error, RestWorker), reason)
    if isinstance(error, LockTimeout):  # the board was busy, which is no fault of the task's
        return Deferral()
    if isinstance(error, BaseExceptionGroup):  # such as an asyncio.TaskGroup raises
        outcomes = list(map(outcome_of, error.exceptions))
        if not any(isinstance(outcome, Failure) for outcome in outcomes):
            return max(outcomes, key=lambda outcome: isinstance(outcome, Halt))
    return Failure.of(error)._replace(stamp=stamp)


def timed_out(limit: float) -> TimeoutError:
    """The error of an attempt that has timed out, whatever its handler goes on to do."""
    return TimeoutError(f"timed out after {limit:g} s")


def settle(txn: Transaction, ticket: Ticket, outcome: Outcome) -> bool:
    """Store an outcome and end its claim. Returns False if the claim was no longer valid.

    A Success raises InvalidInput if its result is too large or its follow-ups do not fit the board.
    """
    if isinstance(outcome, Success):
        return holding.complete(txn, ticket, *outcome)
    if isinstance(outcome, Failure):
        return holding.fail(txn, ticket, outcome)
    if isinstance(outcome, Halt):
        outcome = Deferral(reason=outcome.reason)
    return holding.release(txn, ticket, outcome.delay, outcome.resource, reason=outcome.reason)
