"""Importing a plan.

A CSV table is imported into an empty board, in one synced commit, and then once more, when it adds
nothing. Each row has a title, a priority, a file and a dependency on the row above. "Linear" is
taken as a cost for each row within half as much again of that in a table a tenth the size.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import Figure, Run, at_most, in_turns, require, timed
from swarm import TaskBoard
from swarm.plans import import_plan


class Seconds(NamedTuple):
    first: float
    again: float


def _table(folder: Path, rows: int) -> Path:
    path = folder / "backlog.csv"
    with path.open("w", encoding="utf-8") as file:
        file.write("id,title,priority,files,depends_on\n")
        for row in range(rows):
            above = f"row-{row - 1}" if row else ""
            file.write(f"row-{row},Port module {row},{row % 10},src/m{row}.py,{above}\n")
    return path


def _import_twice(run: Run, rows: int) -> Seconds:
    table = _table(run.directory(), rows)

    def load(expected: int) -> None:
        report = import_plan(board, table)
        require((report.tasks, report.added) == (rows, expected), "the report's counts are wrong")

    with TaskBoard(run.directory()) as board:
        seconds = Seconds(timed(partial(load, rows)), timed(partial(load, 0)))
        require(sum(board.counts().values()) == rows, "the board lacks some rows")
    return seconds


def measure(run: Run) -> Iterator[Figure]:
    large = run.size(100_000 if run.million else 5000, quick=200)
    small = large // 10
    _import_twice(run, 10)  # The first import also loads modules.
    trials = {rows: partial(_import_twice, run, rows) for rows in (small, large)}
    times = in_turns(trials, 1 if run.quick or run.million else 3)
    for column, name in enumerate(("Import", "Import again")):
        each = {rows: [turn[column] / rows for turn in turns] for rows, turns in times.items()}
        title = f"{name}, {large:,} rows"
        yield Figure.median(title, (turn[column] for turn in times[large]), "s")
        yield Figure.ratio(
            f"{title} against {small:,}, for each row", each[large], each[small], at_most(1.5)
        )
