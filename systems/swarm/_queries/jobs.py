"""How far each job has come, and the order in which to list jobs."""

import heapq
import threading
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from swarm._queries import finding, job_rows
from swarm._storage import JobCounts, Store, View
from swarm.task import ENDED, RUNNING, WAITING, Task, TaskStatus

_KEEPS_ITS_PLACE = 60.0  # seconds, after a job has ended
_UNDER_WAY, _NOT_BEGUN, _ENDED = range(3)


class JobProgress(NamedTuple):
    """A job's inputs by status. `parent` is None if `parent_id` is not the id of a task."""

    parent_id: str
    parent: Task | None
    counts: dict[TaskStatus, int]


# The stage, the recency of an ended job (the lowest is the latest), and whether nothing runs.
_Rank = tuple[int, float, bool]


class JobRanking:
    """Jobs under way come first, and ended ones last. Thread-safe.

    A job that ends keeps its place for a minute, so that whoever watches it sees the end.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._last_unfinished: dict[str, tuple[_Rank, float]] = {}  # by cursor

    def page(self, skip: int, limit: int) -> tuple[list[JobProgress], int]:
        """Some of the jobs, and how many there are."""
        now = self._store.system.time()
        with self._lock:
            earlier, self._last_unfinished = self._last_unfinished, {}
            ranked = [(self._rank(job, earlier.get(job.cursor), now), job) for job in self._jobs()]
        first = heapq.nsmallest(skip + limit, ranked, key=lambda pair: pair[0])
        # Sorted again, ignoring what runs, so that a job keeps its place between two claims.
        chosen = sorted(first[skip:], key=lambda pair: (pair[0][:2], pair[1].cursor))
        found = self._store.read(lambda view: [_progress(view, job) for _, job in chosen])
        return list(filter(None, found)), len(ranked)

    def _jobs(self) -> Iterator[JobCounts]:
        after = ""
        while step := self._store.read(partial(_jobs_after, after=after)):
            after = step[-1].cursor
            yield from step

    def _rank(self, job: JobCounts, last: tuple[_Rank, float] | None, now: float) -> _Rank:
        present = {status for status, count in job.counts.items() if count}
        if not present <= ENDED:
            stage = _NOT_BEGUN if present <= WAITING else _UNDER_WAY
            last = (stage, 0.0, present.isdisjoint(RUNNING)), now
        if last is None:
            return _ENDED, 0.0, True
        rank, at = self._last_unfinished[job.cursor] = last
        return rank if now - at < _KEEPS_ITS_PLACE else (_ENDED, -at, True)


def _jobs_after(view: View, after: str) -> list[JobCounts]:
    return list(islice(view.jobs(after), finding.STEP))


def _progress(view: View, job: JobCounts) -> JobProgress | None:
    child = view.first_child(job)
    if child is None or (name := child.parent_id) is None:
        return None
    return JobProgress(name, view.task(name), job_rows.counts(view, name))
