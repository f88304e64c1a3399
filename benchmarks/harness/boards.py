"""Filling boards, and timing the basic cycle on them."""

import itertools
import time
from collections.abc import Iterable
from statistics import median
from typing import Any, Literal

from benchmarks.harness.work import answer, payload
from benchmarks.measurement import Figure, Target, WrongOutcome, require
from swarm import Task, TaskBoard, TaskStatus

Durability = Literal["process", "power"]

DURABILITIES: tuple[Durability, ...] = ("process", "power")
HEADINGS: dict[Durability, str] = {
    "process": 'Unsynced ("process")',
    "power": 'Synced ("power")',
}
TASK_TYPE = "work"
_BATCH = 5000


def task(number: int, **fields: Any) -> Task:
    return Task(**{"task_type": TASK_TYPE, "payload": payload(number), **fields})


def fill(board: TaskBoard, tasks: Iterable[Task]) -> None:
    """Post any number of tasks in bounded memory."""
    remaining = iter(tasks)
    while batch := list(itertools.islice(remaining, _BATCH)):
        board.post_many(batch)


def completed(board: TaskBoard) -> int:
    return board.counts()[TaskStatus.COMPLETED]


def claim(board: TaskBoard, types: list[str] | None = None) -> Task:
    claimed = board.claim_next("benchmark", types)
    if claimed is None:
        raise WrongOutcome("a task was ready, and the claim found none")
    return claimed


def complete(board: TaskBoard, claimed: Task) -> None:
    require(board.complete(claimed, answer(claimed.payload)), "the holder's result was refused")


def cycle_seconds(board: TaskBoard, cycles: int, types: list[str] | None = None) -> float:
    """The mean time of claim + complete, over `cycles` tasks."""
    started = time.perf_counter()
    for _ in range(cycles):
        complete(board, claim(board, types))
    return (time.perf_counter() - started) / cycles


def cost_ratio(measure: str, these: list[float], those: list[float], target: Target) -> Figure:
    """The ratio of two series of seconds, with both medians in its note."""
    note = f"{median(these) * 1e6:,.0f} against {median(those) * 1e6:,.0f} µs"
    return Figure.ratio(measure, these, those, target, note)
