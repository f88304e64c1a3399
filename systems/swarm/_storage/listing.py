"""Walking the tasks, and the changes made to them, in bounded memory and without the lock."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

from pydantic_core import from_json

from swarm._storage.index.rows import Filter, Row
from swarm._storage.journal.patches import States, chain
from swarm._storage.journal.segments import KEEP, REMOVALS, Entry, Journal
from swarm._storage.store import Store
from swarm._storage.views.snapshot import Snapshot
from swarm._storage.views.view import View
from swarm.task import Task, TaskStatus, load

# `view.pruned_through(CHANGES)` is the newest change to a task that the journal has dropped.
CHANGES = "changes"
_RUNS_ON = frozenset({"claim", "start", "heartbeat"})
_STEP = 500
_BYTES_PER_TASK = 32 * 2**20
_BYTES_PER_SECOND = 128 * 1024


class _Unbuilt(NamedTuple):
    status: TaskStatus
    build: Callable[[], Task | None]


@dataclass(frozen=True)
class Change:
    """One step in a task's life. `task` is the state that it led to, or None if it was removed.

    That is built when asked for, or the history of a task with n notes would cost n squared.
    """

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


class _ChangeReader:
    """Keeps the entries that its changes rest on, so they outlive pruning and a closed board.

    `finish` is applied to each task as it is built.
    """

    def __init__(self, journal: Journal, finish: Callable[[Task], Task] | None = None) -> None:
        self._journal, self._finish = journal, finish
        self._entries: dict[int, Entry] = {}  # by position, as are the statuses
        self._statuses: dict[int, TaskStatus] = {}
        self._states = States(self._entries.get)

    def read(self, entry: Entry) -> Change | None:
        """None if the entry is a patch whose base is damaged, or has been pruned."""
        if entry.verb in REMOVALS:
            return Change(entry.seq, entry.at, entry.verb, entry.key, None)
        links = chain(self._journal.entry, entry, entry.base if entry.base in self._entries else 0)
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


class Event(NamedTuple):
    """Any entry of the journal, unparsed. For a change to a task, `task()` gives what it led to."""

    seq: int
    at: float
    verb: str
    task: Callable[[], Task | None] | None


def walk(
    store: Store, wanted: Filter, after: int = 0, backwards: bool = False
) -> Iterator[tuple[Row, Task]]:
    """Tasks as they all were when the walk began, though it may outlive many snapshots.

    `wanted` only saves reading files: the caller filters the tasks themselves.
    """

    def step(view: View, cursor: int) -> tuple[list[Row], Snapshot]:
        rows = list(islice(view.rows(wanted, cursor, backwards), _STEP))
        return rows, Snapshot(store, view.journal, view.head)  # used for its files alone

    rows, files = store.read(partial(step, cursor=after))
    horizon = files.head.position
    with store.faults():
        while True:
            for row in rows:
                # Changed since the walk began. A recovery in memory also makes rows past the head.
                if horizon <= row.position < files.head.position:
                    task = _as_of(files, row, horizon)
                else:
                    task = files.task_at(row) if wanted.matches(row) else None
                if task:
                    yield row, task
            if len(rows) < _STEP:
                return
            rows, files = store.read(partial(step, cursor=rows[-1].sequence))


def _as_of(files: Snapshot, row: Row, horizon: int) -> Task | None:
    for entry in files.journal.versions(row.position):
        if entry.position < horizon:
            return States(files.journal.entry).task(entry) or files.task_at(row)
        if not entry.prev:
            return None  # posted since
    return files.task_at(row)  # its past has been pruned


def history(view: View, task_id: str, finish: Callable[[Task], Task] | None = None) -> list[Change]:
    """Oldest first. After pruning, it begins with the state that was kept."""
    row = view.locate(task_id) if view.task(task_id) else None
    entries = list(view.journal.versions(row.position))[::-1] if row else []
    reader = _ChangeReader(view.journal, finish)
    found: list[Change] = []
    for entry in entries:
        if not (entry.verb == KEEP and found) and (change := reader.read(entry)):
            found.append(change)
    return found


def events_of(view: View, task_id: str) -> Iterator[Event]:
    """The changes to one task, newest first, as far back as the journal has them."""
    states, row = States(view.journal.entry), view.locate(task_id)
    for entry in view.journal.versions(row.position) if row else ():
        if entry.verb in REMOVALS:  # what came before was another task with this id
            return
        yield Event(entry.seq, entry.at, entry.verb, partial(states.task, entry))


def changes(view: View, after: int, limit: int) -> tuple[list[Change], int]:
    """Up to `limit` changes numbered above `after`, and the `after` with which to go on."""
    each = map(_ChangeReader(view.journal).read, _task_entries(view, after))
    found = list(islice(filter(None, each), limit))
    return found, found[-1].seq if found and len(found) == limit else max(after, view.seq)


def changed_ids(view: View, after: int, limit: int) -> tuple[list[str], int]:
    """Like `changes`, but only the ids, and not for the changes that leave a task running."""
    found = list(islice((e for e in _task_entries(view, after) if e.verb not in _RUNS_ON), limit))
    following = found[-1].seq if found and len(found) == limit else max(after, view.seq)
    return [entry.key for entry in found], following


def events(view: View, after: int) -> Iterator[Event]:
    """The entries numbered above `after`. It may be used after the view's read has returned.

    It is for statistics, and large tasks are costly to rebuild. So `task()` gives None after
    `_BYTES_PER_TASK` were rebuilt for that task, or `_BYTES_PER_SECOND` for that verb and second.
    """
    states, spent = States(view.journal.entry), Counter[object]()

    def rebuild(entry: Entry) -> Task | None:
        second = int(entry.at), entry.verb
        if spent[entry.key] >= _BYTES_PER_TASK or spent[second] >= _BYTES_PER_SECOND:
            return None
        data = states.data(entry)
        spent.update(dict.fromkeys((entry.key, second), len(data or b"")))
        return None if data is None else load(data)

    for entry in _entries(view, after):
        has_state = entry.kind == "task" and entry.verb not in REMOVALS
        task = partial(rebuild, entry) if has_state else None
        yield Event(entry.seq, entry.at, entry.verb, task)


def _entries(view: View, after: int) -> Iterator[Entry]:
    journal, end = view.journal, view.head.position
    if after < view.seq:
        yield from (e for e in journal.entries(journal.seek(after, end), end) if e.seq > after)


def _task_entries(view: View, after: int) -> Iterator[Entry]:
    return (e for e in _entries(view, after) if e.kind == "task" and e.verb != KEEP)
