"""Many workers on one board.

The first rows time claim + complete alone, with nothing to do in between, which is the worst case
for the lock. The others give `python -m swarm.worker`, already running, tasks that sleep for
100 ms; the ideal is ten tasks a second from each process.
"""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import boards
from benchmarks.harness.boards import DURABILITIES, Durability
from benchmarks.harness.checks import require_each_once
from benchmarks.harness.contenders import Swarm
from benchmarks.harness.heat import run_heat
from benchmarks.harness.work import payload
from benchmarks.harness.workers import swarm_worker
from benchmarks.measurement import Figure, Run, at_least, at_most, in_turns
from swarm import Task, TaskBoard

TASK_SECONDS = 0.1


def _contention(run: Run, durability: Durability) -> Iterator[Figure]:
    tasks, crowd, rounds = run.size((1500, 64, 3), quick=(100, 8, 1))

    def rate(processes: int) -> float:
        return run_heat(Swarm, run.directory(), durability, tasks, processes).drain_rate

    rates = in_turns({processes: partial(rate, processes) for processes in (2, crowd)}, rounds)
    name = f'"{durability}": throughput with'
    yield Figure.ratio(f"{name} {crowd} processes over 2", rates[crowd], rates[2], at_least(0.7))
    for processes, own in rates.items():
        yield Figure.median(f"{name} {processes} processes", own, "tasks/s")


def _tasks(numbers: range, **instructions: float) -> list[Task]:
    return [boards.task(number, payload=payload(number) | instructions) for number in numbers]


def _slow_tasks(run: Run) -> Iterator[Figure]:
    workers, each = run.size((32, 40), quick=(4, 5))
    total = workers + workers * each
    with (
        TaskBoard(run.directory()) as board,
        swarm_worker(
            board.storage_path, run.directory(), "power", "--processes", str(workers)
        ) as running,
    ):
        stored = partial(boards.completed, board)
        # These end only when every process holds one, so then all have started.
        board.post_many(_tasks(range(workers), meet=workers))
        running.wait_for_results(workers, stored)
        board.post_many(_tasks(range(workers, total), seconds=TASK_SECONDS))
        posted = time.monotonic()
        running.wait_for_results(total, stored)
        ended = time.monotonic()
    entries = running.entries()
    require_each_once("swarm", (entry.number for entry in entries), total)

    seconds = ended - min(posted, *(entry.began for entry in entries[workers:]))
    name = f"Tasks of 100 ms on {workers} workers"
    note = f'{workers * each:,} tasks in {seconds:.2f} s, "power"'
    share = 100 * each * TASK_SECONDS / seconds
    yield Figure(f"{name}: share of the ideal rate", share, "%", at_least(95), note)
    # Each process also ran one of the first tasks, so one that got no others is still counted.
    done = [count - 1 for count in Counter(entry.pid for entry in entries).values()]
    note = f"{min(done)} to {max(done)} tasks each"
    yield Figure(f"{name}: busiest less idlest", max(done) - min(done), "tasks", at_most(2), note)


def measure(run: Run) -> Iterator[Figure]:
    for durability in DURABILITIES:
        yield from _contention(run, durability)
    yield from _slow_tasks(run)
