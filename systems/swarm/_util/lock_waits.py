"""Telling whoever times a task how long it has waited for a lock, so that this is not counted.

The waiter may be any thread or descendant of a runner, such as a program's `swarm note`. So it
sends a datagram to the socket that its environment names. Times are `time.monotonic()`.
"""

import os
import sys
import weakref
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket

VARIABLE = "SWARM_LOCK_WAITS"


class WaitClock:
    """Adds up the time in which there was any waiter."""

    def __init__(self) -> None:
        self._total = self._counted_until = self._expected_until = 0.0

    def add(self, since: float, now: float, expected_until: float) -> None:
        """A wait has lasted from `since` to `now`. Assume that it lasts until `expected_until`."""
        self._total += max(now - max(since, self._counted_until), 0.0)
        self._counted_until, self._expected_until = max(now, self._counted_until), expected_until

    def seconds(self, now: float) -> float:
        return self._total + max(min(now, self._expected_until) - self._counted_until, 0.0)


# For a handler that is timed by its own process.
current_clock: ContextVar[WaitClock | None] = ContextVar("swarm_wait_clock", default=None)


def report(since: float, now: float, expected_until: float) -> None:
    """Called by a waiter, as for `WaitClock.add`. A later report makes up for one that is lost."""
    if clock := current_clock.get():
        clock.add(since, now, expected_until)
    if value := os.environ.get(VARIABLE):
        name, _, key = value.partition(":")
        with suppress(OSError), _new_socket() as sender:
            sender.sendto(f"{key} {since} {now} {expected_until}".encode(), _address(name))


class Listener:
    """Receives reports. Other users can reach its socket, so each clock has a random key."""

    def __init__(self) -> None:
        self._name = os.urandom(8).hex()
        self._clocks: weakref.WeakValueDictionary[bytes, WaitClock] = weakref.WeakValueDictionary()
        self.socket = _new_socket()
        self.socket.bind(_address(self._name))

    def new_clock(self) -> tuple[WaitClock, str]:
        """A clock, and the value of VARIABLE for the processes whose waits it is to count."""
        key, clock = os.urandom(8).hex(), WaitClock()
        self._clocks[key.encode()] = clock
        return clock, f"{self._name}:{key}"

    def receive(self) -> None:
        with suppress(BlockingIOError, ValueError, TypeError):
            for _ in range(1000):
                key, *times = self.socket.recv(256).split()
                if clock := self._clocks.get(key):
                    clock.add(*map(float, times))

    def close(self) -> None:
        self.socket.close()
        with suppress(OSError, ValueError):
            os.unlink(_address(self._name))


def _new_socket() -> "socket.socket":
    import socket

    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made


def _address(name: str) -> str:
    """On Linux it is abstract, so that a killed worker leaves no file."""
    return f"\0swarm-{name}" if sys.platform == "linux" else f"/tmp/swarm-{name}"
