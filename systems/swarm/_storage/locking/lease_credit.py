"""Time in which no holder could renew its claim does not count against the claim.

There are two such *gaps*: someone kept the lock for long (stalls.py), or the wall clock jumped
ahead of the monotonic one, as after a laptop's sleep. Before the first transaction after a gap, the
running claims are extended by its length. All other code just compares a claim with the clock.

A board with an injected clock gives no credit: tests move that clock in order to end claims.
"""

from collections.abc import Callable

from swarm._rules import transitions
from swarm._storage.files.os_calls import System
from swarm._storage.locking.stalls import Span, Stalls
from swarm._storage.views.transaction import Transaction

_LEAP_SECONDS = 1.0
# A gap that costs a claim less than this share of its remaining time is not worth a write.
_NEGLIGIBLE_SHARE = 0.1
# The index notes the end of the last stall that was credited, and for each of a few monotonic
# clocks how far the wall clock was ahead of it.
_STALL_NOTE, _CLOCKS_NOTE, _CLOCKS_KEPT = "stall", "clocks", 8


class LeaseCredit:
    """Used under the lock."""

    def __init__(self, system: System, stalls: Stalls) -> None:
        self._system, self._stalls = system, stalls
        # As they were when the index was last found up to date with them.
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
