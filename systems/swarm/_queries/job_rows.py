"""A job as rows: one for each input, with its arguments and what became of it."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from swarm._queries import finding
from swarm._queries.chunks import has_chunks, size_of
from swarm._rules import chunks
from swarm._rules.causes import error_of
from swarm._storage import Filter, Store, View, side_files
from swarm.task import Task, TaskStatus, evolve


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
    for task in finding.tasks(store, statuses, parent_id=parent_id):
        if chunks.is_chunk(task):
            places, whole = chunks.places_of(task), side_files.with_whole_result(store, task)
            for place, view in zip(places.values(), chunks.views(whole, places), strict=True):
                yield _row(view)._replace(task=task, place=place, seconds=None)
        else:
            yield _row(task)


def whole(store: Store, row: JobRow) -> JobRow:
    """The row with the JSON and the command's output that lie in side files. Arrays stay there."""
    task = whole_task(store, evolve(row.task, payload=row.arguments, result=row.result))
    return row._replace(arguments=task.payload, result=task.result)


def whole_task(store: Store, task: Task) -> Task:
    """As `whole`, for a task."""
    payload = {name: side_files.whole(store, value) for name, value in task.payload.items()}
    result = side_files.whole(store, task.result)
    if task.argv and isinstance(result, dict):
        result = dict(result)
        for stream, name in (("stdout", "output"), ("stderr", "stderr")):
            if side_files.is_reference(result.get(stream)):
                file = side_files.path(store, result.pop(stream))
                result[name] = file.read_bytes().decode(errors="backslashreplace")
    return evolve(task, payload=payload, result=result)


def counts(view: View, parent_id: str) -> dict[TaskStatus, int]:
    """How many rows have each status. It reads no file."""
    found = view.counts(parent_id)
    for row in view.rows(Filter(parent_id=parent_id)) if has_chunks(view, parent_id) else ():
        if (size := size_of(row)) is not None:
            found[row.status] += size - 1
    return found


def _row(task: Task) -> JobRow:
    result = task.result if task.status is TaskStatus.COMPLETED else None
    run = task.attempts[-1] if task.finished_at and task.attempts else None
    seconds = run.ended_at - run.started_at if run and run.started_at else None
    return JobRow(task, None, task.payload, task.status, result, error_of(task), seconds)
