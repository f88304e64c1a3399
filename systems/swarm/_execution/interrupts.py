"""Telling a request to end the program from a handler's own error, when they share a thread."""

import signal
from collections.abc import Iterator
from itertools import pairwise
from traceback import walk_tb
from types import FrameType

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def interrupt_in(error: BaseException) -> BaseException | None:
    """The interrupt that `error` is, or that it was raised in place of. None if there is none.

    An interrupt is a KeyboardInterrupt, a `sys.exit()` in any signal handler, or anything raised
    by the handler of a signal that asks the program to end. A task's own `sys.exit()` is not one,
    and neither is the error with which it sets itself a time limit by SIGALRM.
    """
    return next(filter(_is_interrupt, _with_causes(error)), None)


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    queue, seen = [error], {id(error)}
    for each in queue:
        yield each
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (each.__cause__, each.__context__, *members):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                queue.append(other)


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
