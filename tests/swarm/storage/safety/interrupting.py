"""Raising an exception at a chosen line, as a signal handler would, from a trace function."""

import contextlib
import enum
import os
import sys

import portalocker

import swarm

_TRACED = (
    *(os.path.dirname(package.__file__) + os.sep for package in (swarm, portalocker)),
    *(contextlib.__file__, enum.__file__),
)


class Alarm(Exception):
    """What a program's own signal handler might raise."""


class Disguised(TimeoutError, ValueError):
    """A handler's exception that ordinary `except` clauses take for a fault of their own."""


class Interrupter:
    """Notes each line and each function entry that `run` passes, and can stop at one of them."""

    def __init__(self, stop_at=None, error=None):
        self.visits, self.has_raised = {}, False
        self._stop_at, self._error = stop_at, error

    def run(self, act):
        before = sys.gettrace()
        sys.settrace(self._trace)
        try:
            return act()
        finally:
            sys.settrace(before)

    def cases(self):
        """Each place at its first visit as an alarm and in disguise, and at its last as Ctrl-C."""
        for place, count in self.visits.items():
            yield (place, 1), Alarm
            yield (place, 1), Disguised
            yield (place, count), KeyboardInterrupt

    def _trace(self, frame, event, _):
        if not frame.f_code.co_filename.startswith(_TRACED):
            return None
        if event == "line" or (event == "call" and not _is_resumed(frame)):
            place = frame.f_code.co_filename, frame.f_lineno, event
            count = self.visits[place] = self.visits.get(place, 0) + 1
            if (place, count) == self._stop_at:
                self.has_raised = True
                raise self._error
        return self._trace


def _is_resumed(frame):
    """A generator is also "called" to be closed, and Python runs no signal handler there."""
    return frame.f_code.co_flags & 0x20


def interrupt(act, stop_at, kind):
    """Run `act`, which must raise the very exception that interrupts it. False if none did.

    One in disguise may be lost, or come out as another error.
    """
    error = kind("from a signal handler")
    interrupter = Interrupter(stop_at, error)
    try:
        interrupter.run(act)
    except BaseException as raised:
        is_cause = kind is Alarm and raised.__cause__ is error  # as of a CreationError
        if raised is not error and not is_cause and kind is not Disguised:
            raise AssertionError(f"{kind.__name__} at {stop_at} came out as {raised!r}") from raised
        return True
    finally:
        error.__traceback__ = None  # it would keep each case's board, and its files, open
    assert kind is Disguised or not interrupter.has_raised, (
        f"{kind.__name__} at {stop_at} was swallowed"
    )
    return False
