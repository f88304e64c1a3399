"""Time in which no holder could renew its claim does not count against the claim.

That is a *stall*, in which one process kept the lock and nothing was committed, or a leap of the
wall clock ahead of the monotonic one, as after a laptop's sleep. Before the next transaction, the
running claims are extended by its length. All other code just compares a claim with the clock.

Stalls are written down without the lock, in two small files that are only ever hints:

- `.board/stall` has the start and end of the last few. A waiter or a slow holder writes it, and
  then touches the lock file, whose time each holder has from the `stat` that it makes anyway.
- `.board/holder` names a slow holder, and changes as long as it makes progress.
"""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from swarm._rules import transitions
from swarm._storage.files.directory import Directory, NotAFile
from swarm._storage.files.os_calls import System
from swarm._storage.views.transaction import Transaction
from swarm.errors import SwarmError

_STEP_SECONDS, _PROGRESS_SECONDS = 0.1, 0.25
# On a shared mount a report takes a dozen round trips, and leases are many seconds long.
_SHARED_STEP_SECONDS, _SHARED_PROGRESS_SECONDS = 2.0, 4.0
# A holder that commits and is slow to unlock makes a second stall before the first is credited.
_STALLS_KEPT = 4
_LEAP_SECONDS = 1.0
# A gap that costs a claim less than this share of its remaining time is not worth a write.
_NEGLIGIBLE_SHARE = 0.1
# The index notes the end of the last stall that was credited, and for each of a few monotonic
# clocks how far the wall clock was ahead of it.
_STALL_NOTE, _CLOCKS_NOTE, _CLOCKS_KEPT = "stall", "clocks", 8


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
            return  # or a caller that retries with a short timeout would report at each try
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
        """Whether the holder has reported progress since the last call."""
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


class LeaseCredit:
    """Used under the lock. An injected clock gets none: tests move it in order to end claims."""

    def __init__(self, system: System, stalls: Stalls) -> None:
        self._system, self._stalls = system, stalls
        # The wall clock's lead and the lock file's time, when no credit was last found due.
        self._offset: float | None = None
        self._touched_at = 0

    def is_due(self, txn: Transaction, touched_at: int) -> bool:
        """Whether `grant` must come before this transaction. `touched_at` is the lock file's."""
        if self._system.clock:
            return False
        offset = txn.now - self._system.monotonic()
        if touched_at == self._touched_at and _agree(offset, self._offset):
            return False
        if self._new_stalls(txn) or not _agree(offset, _clocks(txn).get(self._system.clock_id())):
            return True
        self._offset, self._touched_at = offset, touched_at
        return False

    def grant(self, transact: Callable[[Callable[[Transaction], None]], None]) -> None:
        transact(self._move_claims)
        # Extending many claims holds the lock too. Do not count that time, or each extension
        # would cause another.
        transact(self._note_stalls_credited)

    def _move_claims(self, txn: Transaction) -> None:
        clocks, clock_id = _clocks(txn), self._system.clock_id()
        offset, before = txn.now - self._system.monotonic(), clocks.pop(clock_id, self._offset)
        for stall in self._new_stalls(txn):
            _credit(txn, stall)
        if before is not None and offset - before >= _LEAP_SECONDS:
            _credit(txn, Span(txn.now - (offset - before), txn.now))
        kept = [*clocks.items(), (clock_id, offset)][-_CLOCKS_KEPT:]
        txn.index.set_note(_CLOCKS_NOTE, " ".join(f"{name}={lead:.3f}" for name, lead in kept))
        self._note_stalls_credited(txn)

    def _new_stalls(self, txn: Transaction) -> list[Span]:
        stalls, credited = self._stalls.recent(), float(txn.index.note(_STALL_NOTE) or 0)
        if stalls and stalls[-1].end < credited:  # the clock has been set back
            return stalls[-1:]
        return [Span(max(start, credited), end) for start, end in stalls if end > credited]

    def _note_stalls_credited(self, txn: Transaction) -> None:
        if stalls := self._stalls.recent():
            txn.index.set_note(_STALL_NOTE, f"{stalls[-1].end:.3f}")
        txn.dirty = True


def _credit(txn: Transaction, gap: Span) -> None:
    """A claim that had lapsed before the gap stays lapsed."""
    horizon = gap.start + (gap.end - gap.start) / _NEGLIGIBLE_SHARE
    first_due = txn.next_due()
    if first_due is None or first_due > horizon:
        return
    for task in txn.running(skip_unreadable=True):
        renewed = task.claimed_at or 0.0
        if renewed < gap.end and gap.start < transitions.due_at(task) <= horizon:
            moved = min(renewed + gap.end - max(gap.start, renewed), txn.now)
            txn.put(transitions.heartbeat(task, moved), "heartbeat")


def _clocks(txn: Transaction) -> dict[str, float]:
    entries = (entry.partition("=") for entry in (txn.index.note(_CLOCKS_NOTE) or "").split())
    return {name: float(offset) for name, _, offset in entries}


def _agree(offset: float, other: float | None) -> bool:
    return other is not None and abs(offset - other) < _LEAP_SECONDS
