"""Idle workers.

Several workers, each on a board of its own with the default durability, are left alone for at least
a minute. Meanwhile the suite fills the large boards of other measurements, and times nothing. Then,
on a quiet machine, each gets one task: the wait runs from the call of `post` to the handler's first
line. CPU time covers all of a worker's processes.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from benchmarks.harness import boards
from benchmarks.harness.workers import Program, swarm_worker
from benchmarks.measurement import Figure, Run, milliseconds, under
from swarm import TaskBoard


@dataclass(frozen=True)
class Idler:
    board: TaskBoard
    worker: Program
    since: float
    cpu_seconds_then: float

    def percent_of_a_core(self) -> float:
        used = self.worker.cpu_seconds() - self.cpu_seconds_then
        return 100 * used / (time.monotonic() - self.since)

    def seconds_to_wake(self) -> float:
        task = boards.task(1)
        posted = time.monotonic()
        self.board.post(task)
        self.worker.wait_for_results(2, partial(boards.completed, self.board))
        return self.worker.entries()[1].began - posted


@contextmanager
def prepare(run: Run) -> Iterator[list[Idler]]:
    with ExitStack() as stack:
        idlers = []
        for _ in range(run.size(9, quick=2)):
            board = stack.enter_context(TaskBoard(run.directory()))
            worker = stack.enter_context(swarm_worker(board.storage_path, run.directory(), "power"))
            board.post(boards.task(0))  # Once this is done, its start-up is over.
            worker.wait_for_results(1, partial(boards.completed, board))
            idlers.append(Idler(board, worker, time.monotonic(), worker.cpu_seconds()))
        yield idlers


def measure(run: Run, idlers: list[Idler]) -> Iterator[Figure]:
    time.sleep(max(0, idlers[-1].since + run.size(60, quick=2) - time.monotonic()))
    note = f"{len(idlers)} workers, idle for {time.monotonic() - idlers[-1].since:.0f} s"
    cpu = [idler.percent_of_a_core() for idler in idlers]
    waits = milliseconds(idler.seconds_to_wake() for idler in idlers)
    yield Figure.median("From post to start, on an idle worker", waits, "ms", under(20), note)
    yield Figure.median("CPU of an idle worker", cpu, "% of a core", under(1), note)
