"""A job as rows: one for each input, with its arguments and what became of it."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from swarm._queries import finding
from swarm._rules.causes import error_of
from swarm._storage import Store, View
from swarm.task import Task, TaskStatus


class JobRow(NamedTuple):
    """`arguments` and `result` are JSON data, as they are stored.

    `task` is the one that carries the input, and `place` is the input's place in it if that is a
    chunk. `result` is None unless the input has completed. `seconds` is how long its last run took.
    """

    task: Task
    place: int | None
    arguments: dict[str, Any]
    status: TaskStatus
    result: Any
    error: str
    seconds: float | None


def rows(
    store: Store, parent_id: str, statuses: Collection[TaskStatus] | None = None
) -> Iterator[JobRow]:
    """In posting order. Tasks are read as they are needed, so a few rows cost a few files."""
    return map(_row, finding.tasks(store, statuses, parent_id=parent_id))


def counts(view: View, parent_id: str) -> dict[TaskStatus, int]:
    """How many rows have each status."""
    return view.counts(parent_id)


def _row(task: Task) -> JobRow:
    result = task.result if task.status is TaskStatus.COMPLETED else None
    run = task.attempts[-1] if task.finished_at and task.attempts else None
    seconds = run.ended_at - run.started_at if run and run.started_at else None
    return JobRow(task, None, task.payload, task.status, result, error_of(task), seconds)
