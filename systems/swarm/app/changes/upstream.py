"""The outcomes of the tasks that a task waits for, read once however many tasks take them."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from swarm._queries.endings import rows_of
from swarm._storage import Row, Store, View
from swarm.app.changes.source import short_hash
from swarm.task import ENDED, Task, TaskStatus, evolve, to_line

_STEP = 500
_REMEMBERED = 16


class Outcome(NamedTuple):
    """`digest` is None until the task has ended."""

    task: Task
    digest: str | None


class Upstream:
    """Remembers the latest few. A reduce lists all its inputs, so it is costly to read again."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str, int], Outcome] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Upstream, ()

    def outcomes(self, store: Store, task_ids: Sequence[str]) -> dict[str, Outcome]:
        """By id, of those that are on the board."""
        found: dict[str, Outcome] = {}
        for at in range(0, len(task_ids), _STEP):
            found |= store.read(partial(self._read, task_ids=task_ids[at : at + _STEP]))
        return found

    def _read(self, view: View, task_ids: Sequence[str]) -> dict[str, Outcome]:
        each = (self._outcome(view, row) for row in rows_of(view, task_ids))
        return {outcome.task.task_id: outcome for outcome in each if outcome}

    def _outcome(self, view: View, row: Row) -> Outcome | None:
        key = view.directory.root, row.task_id, row.position
        outcome = self._known.pop(key, None)
        if outcome is None and (task := view.task_at(row)):
            digest = result_digest(task) if task.status in ENDED else None
            outcome = Outcome(evolve(task, payload={}, depends_on=[], stamp=None), digest)
        if outcome:
            self._known[key] = outcome
            for oldest in list(self._known)[:-_REMEMBERED]:
                self._known.pop(oldest, None)
        return outcome


def result_digest(task: Task) -> str:
    lacks_one = task.status in (TaskStatus.FAILED, TaskStatus.CANCELLED)
    return short_hash(to_line([lacks_one, task.result]).decode())


def joint_digest(outcomes: Iterable[Outcome]) -> str:
    return short_hash(" ".join(str(outcome.digest) for outcome in outcomes))
