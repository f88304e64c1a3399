"""What a handler's return value or exception means for its task, in every runtime."""

import signal
from contextlib import suppress
from itertools import pairwise
from traceback import walk_tb
from types import FrameType
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from swarm._operations import holding
from swarm._operations.holding import Failure, Success, Ticket
from swarm._storage import Transaction
from swarm._util.validation import Duration, check_json, check_name, to_seconds
from swarm._values.structure import difference
from swarm.errors import InvalidInput, LockTimeout, StopWorker, SwarmError

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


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


class Deferral(NamedTuple):
    """The task is released, at no cost in attempts. `resource` too rests for the `delay`."""

    delay: float = 0.0
    resource: str | None = None
    rests_worker: bool = False
    reason: str | None = None


class Halt(NamedTuple):
    """The task is released, and the runtime stops."""

    reason: str


Outcome = Success | Failure | Deferral | Halt


def storable_result(result: object) -> object:
    """The result as JSON data. Raises InvalidInput if it is neither that nor a pydantic model."""
    if type(result) is dict or not isinstance(result, BaseModel):
        return check_json(result, "the result")
    for options in ({}, {"round_trip": True, "by_alias": True}):  # by name, if that reads back
        data = result.model_dump(mode="json", **options)  # type: ignore[arg-type]
        with suppress(ValidationError):
            if not difference(result, result.model_validate_json(to_json(data)), types=False):
                return check_json(data, "the result")
    raise InvalidInput(
        f"the result, a {type(result).__name__}, would not read back equal from JSON, as happens "
        "with a secret, an excluded field or two aliases; return its `model_dump()` to store that"
    )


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
        return holding.complete(txn, [(ticket, outcome)])[0]
    if isinstance(outcome, Failure):
        return holding.fail(txn, ticket, outcome)
    if isinstance(outcome, Halt):
        outcome = Deferral(reason=outcome.reason)
    return holding.release(txn, ticket, outcome.delay, outcome.resource, reason=outcome.reason)


def interrupt_in(error: BaseException) -> BaseException | None:
    """The interrupt that `error` is, or that it was raised in place of. None if there is none.

    An interrupt is a KeyboardInterrupt, a `sys.exit()` in any signal handler, or anything raised
    by the handler of a signal that asks the program to end. A task's own `sys.exit()` is not one,
    and neither is the error with which it sets itself a time limit by SIGALRM.
    """
    queue, seen = [error], {id(error)}
    for each in queue:
        if _is_interrupt(each):
            return each
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (each.__cause__, each.__context__, *members):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                queue.append(other)
    return None


def _is_interrupt(error: BaseException) -> bool:
    if isinstance(error, KeyboardInterrupt):
        return True
    numbers = (_signal_handled_by(frame) for frame, _ in walk_tb(error.__traceback__))
    return any(
        number is not None and (number in _ENDING_SIGNALS or not isinstance(error, Exception))
        for number in numbers
    )


def _signal_handled_by(frame: FrameType) -> int | None:
    """The signal's number if `frame` is a call of a signal handler, or 0 of a trace function.

    Python passes either the frame that it interrupted, which is also its caller. That identifies
    a handler even if it has since uninstalled itself. One that has deleted its arguments is known
    by still being installed.
    """
    variables, code = frame.f_locals, frame.f_code
    values = list(variables.values())
    for arguments in (values, *(value[-3:] for value in values if type(value) is tuple)):
        for before, value in pairwise([0, *arguments]):
            if value is frame.f_back and value is not None:
                return before if isinstance(before, int) else 0
    if not all(name in variables for name in code.co_varnames[: code.co_argcount or 1]):
        for number in signal.valid_signals():
            if getattr(signal.getsignal(number), "__code__", None) is code:
                return number
    return None
