"""The command line.

A whole `swarm claim`, from the start of the process to its end, against a Python that only loads
pydantic with one model, and portalocker. Both use compiled bytecode, as an installed package does.
"""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.harness import boards
from benchmarks.measurement import Figure, Run, at_most, in_turns, require, timed
from swarm import TaskBoard, TaskStatus

_FLOOR = "import portalocker, pydantic\nclass Model(pydantic.BaseModel):\n    field: int"


class Cost(NamedTuple):
    """In seconds."""

    elapsed: float
    cpu: float


def measure(run: Run) -> Iterator[Figure]:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(run.directory())}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    rounds, sizes = run.size(11, quick=1), run.size((100, 20_000), quick=(5, 50))
    paths = {size: run.directory() for size in sizes}
    swarm = str(Path(sys.executable).with_name("swarm"))
    trials = {0: partial(_cost, [sys.executable, "-c", _FLOOR], environment)}
    for size, path in paths.items():
        with TaskBoard(path, durability="process") as board:
            boards.fill(board, map(boards.task, range(size)))
        trials[size] = partial(_cost, [swarm, "claim", "--board", str(path)], environment)
    in_turns(trials, 1)  # compiles the bytecode
    costs = in_turns(trials, rounds)
    for size, path in paths.items():
        with TaskBoard(path) as board:
            require(board.counts()[TaskStatus.CLAIMED] == rounds + 1, "a claim took no task")
        for at, kind in enumerate(("time", "CPU time")):
            ours, floor = ([cost[at] for cost in costs[key]] for key in (size, 0))
            note = f"{median(ours) * 1000:.0f} against {median(floor) * 1000:.0f} ms"
            label = f"`swarm claim` among {size:,} tasks, {kind} over the floor"
            yield Figure.ratio(label, ours, floor, at_most(1.5), note)


def _cost(command: Sequence[str], environment: dict[str, str]) -> Cost:
    before = _cpu_seconds_of_children()
    elapsed = timed(
        lambda: subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    )
    return Cost(elapsed, _cpu_seconds_of_children() - before)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
