"""The outcomes of the tasks that a task waits for, read once however many tasks take them."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from swarm._execution import stamps
from swarm._queries.chunks import Carriers, size_of
from swarm._queries.endings import rows_of
from swarm._rules import chunks
from swarm._storage import Row, Store, View
from swarm.app.changes.source import short_hash
from swarm.app.errors import TaskFailed, failure_of
from swarm.app.signature import RESULTS
from swarm.task import ENDED, Task, TaskStatus, to_line

_STEP = 500
_REMEMBERED = 16


class Outcome(NamedTuple):
    """`digest` is None until the task has ended. `carrier` is its chunk, or else its own id."""

    carrier: str
    task_type: str
    result: Any
    failure: TaskFailed | None
    finished_at: float
    digest: str | None
    wrote: Collection[str]  # names of files
    names_folder: bool
    code: dict[str, str]  # by digest, a task that such code ran: this one, or one before it

    @classmethod
    def of(cls, task: Task, carrier: str) -> "Outcome":
        stamp, has_ended = task.stamp or {}, task.status in ENDED
        return cls(
            carrier,
            task.task_type,
            task.result,
            failure_of(task) if has_ended and task.status is not TaskStatus.COMPLETED else None,
            task.finished_at or 0.0,
            result_digest(task) if has_ended else None,
            stamp.get("wrote", ()),
            "folder" in stamp,
            stamp.get("after", {}) | ({stamp["code"]: carrier} if stamp.get("code") else {}),
        )


class Upstream:
    """Remembers the latest few. A reduce lists all its inputs, so it is costly to read again."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, str], Outcome] = {}
        self._carriers = Carriers()

    def __reduce__(self) -> tuple[Any, ...]:
        return Upstream, ()

    def outcomes(self, store: Store, task: Task) -> dict[str, Outcome | None]:
        """By id, of the tasks and the inputs that it waits for. None for one that is gone."""
        found: dict[str, Outcome | None] = dict.fromkeys(_taken_by(task))
        task_ids, starts = list(found), list[str]()
        for at in range(0, len(task_ids), _STEP):
            some, holders = store.read(partial(self._read, task_ids=task_ids[at : at + _STEP]))
            found |= some
            starts += holders
        for chunk_id in starts:
            del found[chunk_id]
        missing = {task_id for task_id, outcome in found.items() if outcome is None}
        for chunk, places in self._carriers.holding(store, starts, missing):
            views = chunks.views(chunk.task, places)
            found |= {each.task_id: Outcome.of(each, chunk.task.task_id) for each in views}
        return found

    def _read(
        self, view: View, task_ids: Sequence[str]
    ) -> tuple[dict[str, Outcome | None], list[str]]:
        """The outcomes of the ordinary tasks among these, and the ids of the chunks."""
        rows = list(rows_of(view, task_ids))
        ordinary = {row.task_id: self._outcome(view, row) for row in rows if size_of(row) is None}
        return ordinary, [row.task_id for row in rows if row.task_id not in ordinary]

    def _outcome(self, view: View, row: Row) -> Outcome | None:
        key = row.task_id, row.position, row.crc
        outcome = self._known.pop(key, None)
        if outcome is None and (task := view.task_at(row)):
            outcome = Outcome.of(task, task.task_id)
        if outcome:
            self._known[key] = outcome
            for oldest in list(self._known)[:-_REMEMBERED]:
                self._known.pop(oldest, None)
        return outcome


def result_digest(task: Task) -> str:
    lacks_one = task.status in (TaskStatus.FAILED, TaskStatus.CANCELLED)
    return short_hash(to_line([lacks_one, task.result]).decode())


def joint_digest(outcomes: Collection[Outcome | None], task: Task) -> str:
    """Each run counts as a new result if that names a folder, or wrote a file that `task` names."""
    has_writers = any(each and each.wrote for each in outcomes)
    named = set(map(os.path.abspath, stamps.names_of(task))) if has_writers else set()

    def words(outcome: Outcome) -> str:
        acts_beyond = outcome.names_folder or named & set(map(os.path.abspath, outcome.wrote))
        return f"{outcome.digest} {outcome.finished_at}" if acts_beyond else str(outcome.digest)

    return short_hash(" ".join(words(each) if each else "" for each in outcomes))


def by_input(
    task: Task, taken: dict[str, Outcome | None]
) -> Iterator[tuple[Task, dict[str, Outcome | None]]]:
    """Each input that a task carries, with its own part of the task's outcomes."""
    for each in chunks.expanded([task]):
        yield each, {task_id: taken[task_id] for task_id in _taken_by(each) if task_id in taken}


def _taken_by(task: Task) -> list[str]:
    """The ids among the arguments of its calls, and then its dependencies."""
    calls = chunks.calls_of(task) if chunks.is_chunk(task) else [task.payload]
    sources = (each for call in calls if call for each in call.get(RESULTS, ()))
    task_ids = [task_id for each in sources for task_id in each.get("tasks", [each.get("task")])]
    return task_ids + task.depends_on
