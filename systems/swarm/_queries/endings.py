"""Following tasks until they end, at a cost in proportion to the changes. Every wait uses it."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from swarm._queries import readiness
from swarm._storage import Obstacle, Row, Stop, Store, View, listing
from swarm.errors import NotFound
from swarm.task import ENDED, TaskStatus

_STEP = 500
_FEW = 8  # so few tasks are cheaper to look up than the journal of a busy board is to read
_QUIET_SECONDS = 0.1  # after this long without an ending, look for stuck tasks
_REST_PER_SEARCH = 4  # keeps the search for a task that is not stuck to a fifth of the time


def rows_of(view: View, task_ids: Iterable[str]) -> Iterator[Row]:
    """The rows of those of these tasks that are on the board, in the order given.

    Tasks that were posted together are numbered in a row, so the next number is tried first. That
    is several times cheaper than a look-up by id.
    """
    previous, is_in_order = 0, False
    for task_id in task_ids:
        row = view.row_at(previous + 1) if is_in_order else None
        if row is None or row.name != task_id:
            row = view.row(task_id)
        is_in_order = row is not None and row.sequence == previous + 1
        if row:
            previous = row.sequence
            yield row


def statuses(view: View, task_ids: Iterable[str]) -> dict[str, TaskStatus]:
    """The status of each of these tasks that is on the board. No file is read."""
    return {row.task_id: row.status for row in rows_of(view, task_ids)}


class Endings:
    """Reports each of a set of tasks once, when it has ended. Not thread-safe.

    It looks each task up once, and after that only those that the journal names. A task that has
    left the board raises NotFound, or is dropped without a report if `may_go`.
    """

    _step = _STEP  # the most that one `take` reports

    def __init__(
        self,
        store: Store,
        task_ids: Iterable[str],
        *,
        may_go: bool = False,
        stop: Stop | None = None,
    ) -> None:
        self._store, self._may_go, self._stop = store, may_go, stop
        self.unfinished = dict.fromkeys(task_ids)
        self._unchecked = deque(self.unfinished)
        self._watcher = store.watch(stop=stop)
        self._seq = store.read(lambda view: view.seq)
        self._search_at = self._rest_until = 0.0
        self.awaited: str | None = None  # after an empty `take`, a task that has not ended
        self.is_stuck = False  # after an empty `take`, whether all that remain are stuck

    def take(self, timeout: float) -> list[tuple[str, TaskStatus]]:
        """Some tasks that have ended. None after `timeout` seconds, or if the rest are stuck."""
        clock = self._store.system.monotonic
        deadline = clock() + timeout
        self.is_stuck = False
        while self.unfinished:
            if ended := self._catch_up():
                self._search_at = clock() + _QUIET_SECONDS
                return ended
            now = clock()
            is_last_look = now >= deadline and now >= self._rest_until
            if now >= self._search_at or is_last_look or self.awaited not in self.unfinished:
                self._find_awaited()
                self._rest_until = now + (clock() - now) * (1 + _REST_PER_SEARCH)
                self._search_at = max(now + self._watcher.backoff(_QUIET_SECONDS), self._rest_until)
            if self._unchecked:
                continue
            if self.is_stuck or now >= deadline or (self._stop and self._stop.is_set()):
                break
            if self._watcher.wait(min(deadline, self._search_at) - now):  # it may now be stuck
                soon = max(clock() + _QUIET_SECONDS, self._rest_until)
                self._search_at = min(self._search_at, soon)
        return []

    def _catch_up(self) -> list[tuple[str, TaskStatus]]:
        if len(self.unfinished) <= _FEW:
            self._unchecked.clear()
            return self._remove_ended(list(self.unfinished))
        while True:
            while self._unchecked:
                some = [
                    self._unchecked.popleft() for _ in range(min(self._step, len(self._unchecked)))
                ]
                if ended := self._remove_ended([each for each in some if each in self.unfinished]):
                    return ended
            seq = self._store.read(lambda view: view.seq)
            if seq - self._seq > max(len(self.unfinished), _STEP // 10):  # looking up costs less
                self._seq = seq
                self._unchecked += self.unfinished
                continue
            changed, self._seq = self._store.read(
                partial(listing.changed_ids, after=self._seq, limit=_STEP)
            )
            if not changed:
                return []
            self._unchecked += (each for each in dict.fromkeys(changed) if each in self.unfinished)

    def _remove_ended(self, task_ids: list[str]) -> list[tuple[str, TaskStatus]]:
        found = self._store.read(partial(statuses, task_ids=task_ids))
        for gone in (task_id for task_id in task_ids if task_id not in found):
            if not self._may_go:
                raise NotFound(
                    f"the task {gone!r} has gone from the board; it may have been pruned"
                )
            self.unfinished.pop(gone, None)
        ended = [(task_id, status) for task_id, status in found.items() if status in ENDED]
        for task_id, _ in ended:
            self.unfinished.pop(task_id, None)
        return ended

    def _find_awaited(self) -> None:
        """Set `awaited` to a task that is not stuck, and find endings that the journal lost."""
        stuck: dict[str, Obstacle] = {}  # shared by the steps, so that none repeats a search

        def first_not_stuck(view: View, task_ids: list[str]) -> tuple[str, bool] | None:
            graph = readiness.graph_of(view, stuck)
            for task_id in task_ids:
                row = view.row(task_id)
                if row is None or row.status in ENDED:
                    return task_id, True
                if not graph.is_settled(row):
                    view.task(task_id)  # reading the file takes in a hand edit that ended it
                    return task_id, False
            return None

        remaining, size = iter(self.unfinished), _FEW
        while some := list(islice(remaining, size)):
            if found := self._store.read(partial(first_not_stuck, task_ids=some)):
                self.awaited, has_ended = found
                if has_ended:
                    self._unchecked += some
                return
            size = _STEP
        self.awaited, self.is_stuck = next(iter(self.unfinished), None), bool(self.unfinished)
