"""Steps of one task, against those of a DBOS workflow on SQLite.

One task calls a tiny step in a loop, and each step's result is synced before the next begins. The
time is taken inside the task. DBOS has the faster WAL journal, with `synchronous=FULL`.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import dbos_app
from benchmarks.harness.contenders import need
from benchmarks.harness.heat import pool
from benchmarks.measurement import Figure, Run, at_least, at_most, in_turns, require
from swarm import App


def _double(number: int) -> int:
    return 2 * number


def _loop(step: Callable[[int], int], count: int) -> float:
    began = time.perf_counter()
    require(sum(map(step, range(count))) == count * (count - 1), "a step gave a wrong result")
    return time.perf_counter() - began


def _swarm(folder: Path, count: int) -> float:
    app = App(folder)
    task = app.task(task_type="loop")(partial(_loop, app.step(_double)))
    with app.workers(1):
        handle = task.submit(count)
        seconds: float = handle.result()
    require(len(app.board.steps(handle.task_id)) == count, "not every step was stored")
    return seconds


def _dbos(folder: Path, count: int) -> float:
    return dbos_app.run_steps(str(folder / "steps.db"), _double, _loop, count)


def measure(run: Run) -> Iterator[Figure]:
    need("dbos")
    count = run.size(1000, quick=20)

    def in_new_process(trial: Callable[[Path, int], float], steps: int) -> float:
        with pool(1) as process:
            return process.submit(trial, run.directory(), steps).result()

    cases = {"swarm": (_swarm, count), "DBOS": (_dbos, count), "long": (_swarm, 10 * count)}
    trials = {name: partial(in_new_process, *case) for name, case in cases.items()}
    seconds = in_turns(trials, run.size(3, quick=1))
    rates = {name: [count / each for each in seconds[name]] for name in ("swarm", "DBOS")}
    yield Figure.ratio("Synced steps: swarm over DBOS", rates["swarm"], rates["DBOS"], at_least(3))
    for name, own in rates.items():
        yield Figure.median(f"Synced steps: {name}", own, "steps/s")
    name = f"Time of a task of {10 * count:,} steps over one of {count:,}"
    yield Figure.ratio(name, seconds["long"], seconds["swarm"], at_most(11))
