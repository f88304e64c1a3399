"""Telling the board when handlers really begin, which is what a rate limits.

A claimed task may wait in a batch, or for a process. Until its start is reported, it counts against
the rate in every window, so a delay here costs throughput and never lets too many start.

Times are `time.monotonic()`, which all the processes of a host share.
"""

import math
import time
from typing import NamedTuple

from swarm._operations import limiting
from swarm._operations.limiting import StartReport
from swarm._storage import System, Transaction
from swarm.task import Task
from swarm.worker.runner.loop import DELAY_SECONDS

# A worker's first handlers import modules and open connections, so their requests leave late and
# would crowd the next window. They count as starting this much later, or at their end if sooner.
_WARM_UP_SECONDS = 0.5


class Started(NamedTuple):
    at: float
    ended_at: float  # infinite while it runs


class PendingStarts:
    """In the supervisor: the starts that are yet to be written to the board."""

    def __init__(self, system: System) -> None:
        self.due_at = math.inf
        self._system = system
        self._unwritten: list[tuple[Task, Started | None]] = []
        self._warm_at, self._written_until = math.inf, 0.0

    def add(self, task: Task, started: Started | None) -> None:
        """Queue a start to be written. None means that the handler will never begin."""
        if started:
            self._warm_at = min(self._warm_at, started.at + _WARM_UP_SECONDS)
            if started.at < self._warm_at:
                started = started._replace(at=min(self._warm_at, started.ended_at))
        self._unwritten.append((task, started))
        due_at = max(time.monotonic() + DELAY_SECONDS, started.at if started else 0.0)
        self.due_at = min(self.due_at, due_at)

    def write(self, txn: Transaction) -> None:
        """Write the queued starts, except any that the warm-up has dated in the future.

        Those wait, because if the claim ends first, its end counts as the start.
        """
        if not self._unwritten:
            return
        self._written_until = time.monotonic()
        # In this order, a stall between the two readings makes starts look later, which is safe.
        offset = -time.monotonic() + self._system.time()
        reports = [
            StartReport(task, started.at + offset, started.ended_at + offset)
            if started
            else StartReport(task, None)
            for task, started in self._unwritten
            if not (started and started.at > self._written_until)
        ]
        limiting.report_starts(txn, reports)

    def clear(self) -> None:
        """Forget what `write` wrote, now that it is committed."""
        if self._unwritten:
            until = self._written_until
            self._unwritten = [(t, s) for t, s in self._unwritten if s and s.at > until]
            self.due_at = min((s.at for _, s in self._unwritten if s), default=math.inf)
