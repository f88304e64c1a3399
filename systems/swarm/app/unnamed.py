"""An unnamed map belongs to the caller that waits for it.

No later run can resume such a map. So if its caller is interrupted or dies while it waits, the rest
is cancelled. A map that is only posted, for other workers to run, is left alone.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from swarm._operations import jobs
from swarm._queries.workers import CALLER
from swarm._storage import Presence
from swarm.errors import SwarmError
from swarm.task import ENDED
from swarm.task_board import TaskBoard, store_of

_REMEMBERED = 1000  # of the maps that were posted before a block


class Tie:
    """Ties one map to a presence lock, which goes with this object or with the process."""

    def __init__(self, board: TaskBoard, job: str) -> None:
        self.board, self._job = board, job
        self._run: Presence | None = None
        self._is_own_run = False
        self._cancelled: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy in another process is not the map's caller

    def is_under_way(self) -> bool:
        return any(n for status, n in self.board.counts(self._job).items() if status not in ENDED)

    def attend(self, run: Presence | None = None) -> None:
        """`run` is that of a block, which then decides what becomes of the map."""
        if run or (not self._run and self.is_under_way()):
            held = run or self.board.presence(CALLER)
            store_of(self.board).write(lambda txn: jobs.attend(txn, self._job, held.run_id))
            self._run, self._is_own_run = held, run is None

    def release(self, by_block: bool = False) -> None:
        if self._run and (by_block or self._is_own_run):
            store_of(self.board).write(lambda txn: jobs.attend(txn, self._job, None))
            self._drop_run()

    def abandon(self, by_block: bool = False) -> None:
        if by_block or self._is_own_run or not self._run:
            with suppress(SwarmError):  # the caller's own error matters more, and a sweep follows
                store = store_of(self.board)
                self._cancelled += store.write(lambda txn: jobs.abandon(txn, self._job))
            self._drop_run()

    def revive(self) -> None:
        """Put back what `abandon` cancelled: the caller is waiting for the job after all."""
        if self._cancelled:
            self.board.retry_many(self._cancelled)
            self._cancelled = []

    def _drop_run(self) -> None:
        if self._run and self._is_own_run:
            self._run.close()
        self._run = None


class Ties:
    """An app's unnamed maps. The end of a block waits for them all."""

    def __init__(self) -> None:
        self._earlier: deque[Tie] = deque(maxlen=_REMEMBERED)
        self._blocks: list[tuple[Presence, list[Tie]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Ties, ()

    def add(self, tie: Tie) -> None:
        if self._blocks:
            run, ties = self._blocks[-1]
            ties.append(tie)
            tie.attend(run)
        else:
            self._earlier.append(tie)

    @contextmanager
    def block(self, board: TaskBoard) -> Iterator[None]:
        earlier, self._earlier = self._earlier, deque(maxlen=_REMEMBERED)
        with board.presence(CALLER) as run:
            self._blocks.append(block := (run, list[Tie]()))
            try:
                for tie in earlier:
                    if tie.board is board and tie.is_under_way():
                        self.add(tie)
                yield
            except BaseException:
                for tie in block[1]:
                    tie.abandon(by_block=True)
                raise
            finally:
                self._blocks.remove(block)
            for tie in block[1]:
                tie.release(by_block=True)
