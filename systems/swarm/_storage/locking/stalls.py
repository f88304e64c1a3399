"""A *stall* is a time in which one holder kept the lock, and nothing was committed.

Those who see one write it down without the lock, in two small files that are only ever hints:

- `.board/stall` has the start and end of the last few stalls. A waiter or a slow holder writes it,
  and then touches the lock file. Each holder has that file's time from the `stat` that it makes
  anyway, so it learns of a stall at no cost, even if it did not wait itself. See lease_credit.py.
- `.board/holder` names a slow holder, and changes as long as it makes progress.
"""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from swarm._storage.files.directory import Directory, NotAFile
from swarm.errors import SwarmError

_STEP_SECONDS, _PROGRESS_SECONDS = 0.1, 0.25
# On a shared mount a report takes a dozen round trips, and leases are many seconds long.
_SHARED_STEP_SECONDS, _SHARED_PROGRESS_SECONDS = 2.0, 4.0
# A holder that commits and is slow to unlock makes a second stall before the first is credited.
_STALLS_KEPT = 4


class Span(NamedTuple):
    """Two times on the board's clock."""

    start: float
    end: float


class Stalls:
    def __init__(self, directory: Directory, version: Callable[[], bytes], is_shared: bool) -> None:
        self.step_seconds = _SHARED_STEP_SECONDS if is_shared else _STEP_SECONDS
        self._progress_seconds = _SHARED_PROGRESS_SECONDS if is_shared else _PROGRESS_SECONDS
        self._directory, self._system, self._version = directory, directory.system, version
        self._is_shared = is_shared
        self._stall_path, self._holder_path = f"{directory.meta}/stall", f"{directory.meta}/holder"
        # The board's version and the time, as a wait first saw them. A caller that times out and
        # tries again is still in the same wait.
        self._first_seen: tuple[bytes, float] | None = None
        self._holder_note = b""
        self._reported_at = self._wait_reported_at = 0.0

    def recent(self) -> list[Span]:
        """Oldest first."""
        spans = []
        for line in self._read(self._stall_path).splitlines()[-_STALLS_KEPT:]:
            with suppress(ValueError):
                start, end = map(float, line.split())
                if 0 <= start <= end < math.inf:
                    spans.append(Span(start, end))
        return spans

    def report_wait(self, since: float) -> None:
        """Record a stall only if nothing was committed: if so, no heartbeat got through."""
        now = self._system.monotonic()
        if self._is_shared and now - self._wait_reported_at < self.step_seconds:
            return  # a caller with little patience asks again and again
        self._wait_reported_at = now
        with suppress(OSError, SwarmError):
            version, first = self._version(), self._first_seen
            if first and first[0] == version:
                self._record(first[1])
            else:
                self._first_seen = version, max(since, now - self.step_seconds)

    def end_wait(self) -> None:
        self._first_seen = None

    def report_progress(self, held_since: float) -> None:
        now = self._system.monotonic()
        if now - max(held_since, self._reported_at) >= self._progress_seconds:
            self._reported_at = now
            note = f"{self._system.time():.3f} process {os.getpid()} on {os.uname().nodename}\n"
            with suppress(OSError):
                self._directory.write(self._holder_path, note.encode(errors="replace"))
                self._record(held_since)

    def holder_has_progressed(self) -> bool:
        """Since this was last asked."""
        before, self._holder_note = self._holder_note, self._read(self._holder_path)
        return self._holder_note != before

    def recent_holder(self) -> str | None:
        """Who last reported progress, if that was during the latest stall."""
        time, _, holder = self._read(self._holder_path).decode(errors="replace").partition(" ")
        stalls, holder = self.recent(), holder.strip()[:200]
        with suppress(ValueError):
            if stalls and stalls[-1].start <= float(time) and holder.isprintable():
                return holder
        return None

    def _record(self, since: float) -> None:
        """`since` is on the monotonic clock."""
        system = self._system
        end = system.time()
        start = end - (system.monotonic() - since)
        spans = self.recent()
        while spans and spans[-1].end >= start:
            start = min(start, spans.pop().start)  # another may have seen more of it
        lines = [b"%15.3f %15.3f\n" % span for span in [*spans, (start, end)]]
        self._directory.write(self._stall_path, b"".join(lines[-_STALLS_KEPT:]))
        system.touch(self._directory.lock_path)

    def _read(self, path: str) -> bytes:
        with suppress(OSError, NotAFile):
            return self._directory.read(path) or b""
        return b""
