"""Waiting for a commit: the one mechanism behind every call that waits on a board.

On a local Linux disk, inotify wakes a waiter as soon as the index is written. Polling stays
underneath: slow where it only guards against a lost notice, and quicker where there are none. A
notice is only a hint. What decides is the store's version.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from swarm._storage.files.inotify import Inotify, Listener
from swarm._storage.files.os_calls import System


class PollIntervals(NamedTuple):
    """Seconds between polls, which grow with the time that a waiter has been idle."""

    fastest: float
    slowest: float
    longest_backoff: float  # see `Watcher.backoff`


LOCAL = PollIntervals(0.001, 0.016, 0.0)
# A poll is about four calls to a server, and a transaction fifteen.
SHARED = PollIntervals(0.01, 0.6, 10.0)

_POLL_BEHIND_NOTICES = 0.5
_IDLE_SHARE = 0.125
# Most commits on a busy board are of no use to a given waiter. After a burst of wake-ups it gets
# one per `spacing`, so that idle workers do not compete for the lock after every commit.
SPACING, _BURST = 0.016, 8


class Stop:
    """Ends the waits of the watchers that were given it. Any thread may `set` it.

    It is no `threading.Event`, whose lock an interrupt can leave held.
    """

    def __init__(self) -> None:
        self._is_set = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._watchers: set[weakref.ref[Watcher]] = set()

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, timeout: float) -> bool:
        if not self._is_set:
            with suppress(Empty):
                self._wakeups.put(self._wakeups.get(timeout=timeout))  # for the next waiter
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        self._wakeups.put(None)
        for ref in self._watchers.copy():
            if watcher := ref():
                watcher._wake()


_NEVER = Stop()


class Watcher:
    """Tells one thread or coroutine of the commits since it was made. See `Store.watch`.

    Make it, look at the board, and `wait` if there is nothing to do: a commit that comes in between
    is not missed. A loop with a selector of its own registers `fileno()` if that is not None,
    sleeps no longer than `arm()` says, and then asks `changed()`.

    Its descriptors open with the first wait, and close with its last reference.
    """

    def __init__(
        self,
        system: System,
        version: Callable[[], bytes],
        inotify: Inotify | None,
        poll: PollIntervals,
        *,
        since: bytes | None,
        spacing: float,
        stop: Stop | None,
    ) -> None:
        self._system, self._version, self._poll, self._spacing = system, version, poll, spacing
        self._inotify = inotify  # until the first wait
        self._listener: Listener | None = None
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # ends a sleep when there is no listener
        self._stop = stop or _NEVER
        self._stop._watchers.add(weakref.ref(self, self._stop._watchers.discard))
        self._seen = version() if since is None else since
        self._is_notified = False
        self._looked_at = self._idle_since = system.monotonic()
        self._rest_until = float("-inf")
        self._poll_interval = poll.fastest

    def wait(self, timeout: float) -> bool:
        """Block until `changed`. False once `timeout` seconds have passed, or on a `Stop`."""
        deadline = self._system.monotonic() + timeout
        while (pause := self._next_pause(deadline)) is not None:
            self._system.block(self._sleep, pause)
            if self.changed():
                return True
        return self._last_look()

    async def wait_async(self, timeout: float) -> bool:
        """`wait` for a coroutine, without a thread."""
        import asyncio

        loop, deadline = asyncio.get_running_loop(), self._system.monotonic() + timeout
        ready = asyncio.Event()
        while (pause := self._next_pause(deadline)) is not None:
            ready.clear()
            timer, fd = loop.call_later(pause, ready.set), self.fileno()
            try:
                if fd is not None:
                    loop.add_reader(fd, ready.set)
                await ready.wait()
            finally:
                timer.cancel()
                if fd is not None:
                    loop.remove_reader(fd)
            if self.changed():
                return True
        return self._last_look()

    def fileno(self) -> int | None:
        """Becomes readable after `arm`, and stays so until `changed`. None if this one polls."""
        if inotify := self._inotify:
            self._inotify, self._listener = None, inotify.listen()
            if self._listener:
                inotify.watch()
                self._is_notified = True  # there was no notice of what came before the watch
        return self._listener.fileno() if self._listener else None

    def arm(self) -> float:
        """Call before each sleep. Returns the most seconds to sleep before asking `changed`."""
        if self._inotify:
            self.fileno()
        now = self._system.monotonic()
        if not self._is_notified:
            if self._listener and self._listener.arm():
                self._poll_interval = _POLL_BEHIND_NOTICES
            else:
                interval = (self._looked_at - self._idle_since) * _IDLE_SHARE
                self._poll_interval = min(max(interval, self._poll.fastest), self._poll.slowest)
        return max(self._next_look() - now, 0.0)

    def changed(self) -> bool:
        """Whether there was a commit since this last said so. Never blocks.

        It reads the board only after a notice or when a poll is due, so it is cheap to repeat.
        """
        if self._listener and self._listener.wait(0):
            self._is_notified = True
        return self._system.monotonic() >= self._next_look() and self._look()

    def reset(self) -> None:
        """For a watcher that outlives one wait: its owner has found work, and is no longer idle."""
        self._idle_since, self._rest_until = self._system.monotonic(), float("-inf")
        self._poll_interval = self._poll.fastest

    def backoff(self, seconds: float) -> float:
        """How long to put off a chore that is due every `seconds`, though nothing was committed.

        That is `seconds` on a local disk. On a shared mount it grows while the waiter is idle.
        """
        idle = self._system.monotonic() - self._idle_since
        return max(seconds, min(idle, self._poll.longest_backoff))

    def _next_look(self) -> float:
        poll_at = self._looked_at + (0.0 if self._is_notified else self._poll_interval)
        return max(poll_at, self._rest_until)

    def _next_pause(self, deadline: float) -> float | None:
        left = deadline - self._system.monotonic()
        pause = min(self.arm(), left) if left > 0 else None
        # Asked after `arm`, which may open the listener that `_wake` needs.
        return None if self._stop.is_set() else pause

    def _last_look(self) -> bool:
        return self._is_notified and not self._stop.is_set() and self._look()

    def _look(self) -> bool:
        now = self._looked_at = self._system.monotonic()
        self._is_notified = False
        seen, self._seen = self._seen, self._version()
        if seen == self._seen:
            return False
        self._rest_until = max(self._rest_until, now - _BURST * self._spacing) + self._spacing
        return True

    def _sleep(self, seconds: float) -> None:
        if self._listener:
            self._is_notified |= self._listener.wait(seconds)
        else:
            with suppress(Empty):
                self._wakeups.get(timeout=seconds)

    def _wake(self) -> None:
        self._wakeups.put(None)
        if self._listener:
            self._listener.wake()
