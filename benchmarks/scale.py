"""A large board against a small one.

The large board has 100,000 tasks, or a million under `make bench-scale`, all children of one
parent. Ratios are taken unsynced, since the time of a sync would hide a difference, and with the
files in the operating system's cache. Opening includes a first `counts()`, so that work put off
until first use is counted. Memory is resident memory; a worker's is the sum over its processes.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean

import psutil

from benchmarks.harness import boards
from benchmarks.harness.heat import pool
from benchmarks.harness.workers import swarm_worker
from benchmarks.measurement import Figure, Run, at_most, in_turns, require, timed, under
from swarm import SwarmCoordinator, TaskBoard

SMALL = 1000
PARENT = "job"
# The small board has enough tasks for all rounds, and then for a worker to warm up on.
ROUNDS, CYCLES, WARM_UP = 9, 60, 400


@contextmanager
def prepare(run: Run) -> Iterator[dict[int, Path]]:
    large = run.size(1_000_000 if run.million else 100_000, quick=3000)
    folders = {size: run.directory() for size in (SMALL, large)}
    for size, folder in folders.items():
        with TaskBoard(folder, durability="process") as board:
            boards.fill(board, (boards.task(number, parent_id=PARENT) for number in range(size)))
    yield folders


def _open(board: TaskBoard) -> float:
    def once() -> None:
        with TaskBoard(board.storage_path, durability="process") as opened:
            opened.counts()

    return mean(timed(once) for _ in range(20))


def _progress(board: TaskBoard) -> float:
    coordinator = SwarmCoordinator(board)
    return mean(timed(lambda: coordinator.get_progress(PARENT)) for _ in range(100))


def _costs(folders: dict[int, Path]) -> Iterator[Figure]:
    large = max(folders)
    operations: dict[str, Callable[[TaskBoard], float]] = {
        "Open": _open,
        "Claim + complete": partial(boards.cycle_seconds, cycles=CYCLES),
        "Progress": _progress,
    }
    with (
        TaskBoard(folders[SMALL], durability="process") as small_board,
        TaskBoard(folders[large], durability="process") as large_board,
    ):
        opened = {SMALL: small_board, large: large_board}
        for size, board in opened.items():
            total = SwarmCoordinator(board).get_progress(PARENT)["total"]
            require(total == size, f"progress counts {total} of {size} tasks")
        for name, operation in operations.items():
            trials = {size: partial(operation, board) for size, board in opened.items()}
            seconds = in_turns(trials, ROUNDS)
            label = f"{name} at {large:,} tasks over {SMALL:,}"
            yield boards.cost_ratio(label, seconds[large], seconds[SMALL], at_most(1.5))


def _worker_memory(run: Run, folders: dict[int, Path], tasks: int) -> Iterator[Figure]:
    large = max(folders)
    with swarm_worker(folders[SMALL], run.directory(), "process") as worker:
        worker.wait_for_begun(WARM_UP)
        on_small = worker.megabytes()
    with swarm_worker(folders[large], run.directory(), "process") as worker:
        worker.wait_for_begun(WARM_UP)
        on_large = worker.megabytes()
        worker.wait_for_begun(WARM_UP + tasks)
        later = worker.megabytes()
    name = f"A worker's memory at {large:,} tasks less that at {SMALL:,}"
    note = f"{on_large:.1f} against {on_small:.1f} MB"
    yield Figure(name, on_large - on_small, "MB", at_most(10), note)
    yield Figure(f"A worker's growth over {tasks:,} tasks", later - on_large, "MB", under(10))


def _growth_megabytes(folder: Path, tasks: int) -> float:
    process = psutil.Process()
    with TaskBoard(folder, durability="process") as board:
        before = process.memory_info().rss
        for number in range(tasks):
            board.post(boards.task(number))
        boards.cycle_seconds(board, tasks)
        return (process.memory_info().rss - before) / 1e6


def _mean_claim(run: Run) -> Figure:
    tasks = run.size(SMALL, quick=50)
    claiming = 0.0
    with TaskBoard(run.directory()) as board:
        boards.fill(board, map(boards.task, range(tasks)))
        for _ in range(tasks):
            started = time.perf_counter()
            claimed = boards.claim(board)
            claiming += time.perf_counter() - started
            boards.complete(board, claimed)
    return Figure("Mean claim", 1000 * claiming / tasks, "ms", under(10), f'{tasks:,}, "power"')


def measure(run: Run, folders: dict[int, Path]) -> Iterator[Figure]:
    tasks = run.size(10_000, quick=500)
    yield _mean_claim(run)
    yield from _costs(folders)
    with pool(1) as fresh:
        growth = fresh.submit(_growth_megabytes, run.directory(), tasks).result()
    name = f"A program's growth as it posts, claims and completes {tasks:,} tasks"
    yield Figure(name, growth, "MB", under(10))
    yield from _worker_memory(run, folders, tasks)
