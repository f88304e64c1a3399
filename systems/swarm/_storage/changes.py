"""The changes made to tasks, as callers see them. A change builds its task when asked for it.

Otherwise the history of a task with n notes would cost n squared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

from pydantic_core import from_json

from swarm._storage.journal.patches import States, chain
from swarm._storage.journal.segments import REMOVALS, Entry, Journal
from swarm.task import Task, TaskStatus


class _Unbuilt(NamedTuple):
    status: TaskStatus
    build: Callable[[], Task | None]


@dataclass(frozen=True)
class Change:
    """One step in a task's life. `task` is the state that it led to, or None if it was removed."""

    seq: int
    at: float
    verb: str
    task_id: str
    task: Task | None

    @property
    def status(self) -> TaskStatus | None:
        """The status that the change led to. It is cheaper to read than `task.status`."""
        stored: Task | _Unbuilt | None = vars(self)["task"]
        return stored.status if stored else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"task": self.task}


def _get_task(change: Change) -> Task | None:
    stored: Task | _Unbuilt | None = vars(change)["task"]
    if isinstance(stored, _Unbuilt):
        stored = vars(change)["task"] = stored.build()
    return stored


def _set_task(change: Change, task: Task | _Unbuilt | None) -> None:
    vars(change)["task"] = task


# Set afterwards, so that `task` stays a field, which `==`, `asdict` and `replace` see.
Change.task = property(_get_task, _set_task)  # type: ignore[assignment]


class ChangeReader:
    """Keeps the entries that its changes rest on, so they outlive pruning and a closed board.

    `finish` is applied to each task as it is built.
    """

    def __init__(self, journal: Journal, finish: Callable[[Task], Task] | None = None) -> None:
        self._journal, self._finish = journal, finish
        self._entries: dict[int, Entry] = {}  # by position, as are the statuses
        self._statuses: dict[int, TaskStatus] = {}
        self._states = States(_Kept(self._entries.get))

    def read(self, entry: Entry) -> Change | None:
        """None if the entry is a patch whose base is damaged, or has been pruned."""
        if entry.verb in REMOVALS:
            return Change(entry.seq, entry.at, entry.verb, entry.key, None)
        links = chain(self._journal, entry, entry.base if entry.base in self._entries else 0)
        if links is None:
            return None
        for link in reversed(links):
            fields = from_json(link.data)
            before = self._statuses[link.base] if link.base else TaskStatus.PENDING
            status = (fields["set"] if link.base else fields).get("status", before)
            self._entries[link.position], self._statuses[link.position] = link, TaskStatus(status)
        task = _Unbuilt(self._statuses[entry.position], partial(self._build, entry))
        return Change(entry.seq, entry.at, entry.verb, entry.key, cast("Task", task))

    def _build(self, entry: Entry) -> Task | None:
        task = self._states.task(entry)
        return self._finish(task) if task and self._finish else task


class _Kept(NamedTuple):
    entry: Callable[[int], Entry | None]
