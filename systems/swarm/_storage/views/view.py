"""What can be read of a board at one moment. A Snapshot and a Transaction are both Views.

Code outside storage asks through the methods here, in ids, names and statuses. `index`, `head` and
`journal` are the engine's own.
"""

import errno
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

from swarm._storage.files.directory import RECORDS, Directory
from swarm._storage.index import records
from swarm._storage.index.graph import Graph, HeldBack, Obstacle
from swarm._storage.index.head import Head
from swarm._storage.index.holdings import Holdings
from swarm._storage.index.rows import BLOCKED, STATUSES, TIMER, Filter, Row, row_key, term
from swarm._storage.index.search import Search, Wanted
from swarm._storage.index.streams import Message, Streams
from swarm._storage.index.tasks import RecordRow
from swarm._storage.journal.segments import Entry, Journal
from swarm._storage.views.items import Item, Record, is_record, record_key
from swarm.errors import InvalidInput
from swarm.task import RUNNING, WAITING, Task, TaskStatus, is_safe_id

# These errors name a file, but are not its fault: any other file would fail too.
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class JobCounts(NamedTuple):
    """The tasks under one parent. Pass `cursor` to `View.jobs` to go on from here."""

    cursor: str
    counts: dict[TaskStatus, int]


class View(ABC):
    def __init__(self, directory: Directory, journal: Journal, head: Head) -> None:
        self.directory, self.journal, self.head = directory, journal, head
        self.index = head.index
        self.now = directory.system.time()

    @abstractmethod
    def load(self, key: str, stored: Row | RecordRow | None) -> Item | None:
        """The task or record at `key`, given what the index has on it."""

    @property
    def streams(self) -> Streams:
        return Streams(self.head.tree)

    @property
    def seq(self) -> int:
        """The number of the newest change or message that is committed."""
        return self.head.seq

    @property
    def holdings(self) -> Holdings:
        return self.index.holdings

    def graph(
        self, stuck: dict[str, Obstacle] | None = None, held_back: HeldBack | None = None
    ) -> Graph:
        return Graph(self.index, stuck, held_back)

    def search(self, wanted: Wanted) -> Search:
        return Search(self.index, wanted)

    def unless_paused(self, wanted: Wanted) -> Wanted | None:
        """What an agent wants, less the types that are paused for it. None if all are."""
        if not self.head.tree.has_any("P"):
            return wanted
        types = records.paused_types(self.head.tree, wanted.agent)
        return None if "" in types else wanted._replace(skipped_types=types)

    def paused_standings(self) -> dict[str, dict[str, Any]]:
        """By name, the standings of the agents that governance has paused."""
        return self._by_name(records.paused_standings(self.head.tree))

    def locate(self, key: str) -> Row | RecordRow | None:
        if is_record(key):
            return self.index.record(key)
        row = self.index.find(key)
        return row if row and row.task_id == key else None

    def task(self, task_id: str, sequence: int = 0) -> Task | None:
        """`sequence` is a hint that saves a look-up."""
        row = self.index.row(row_key(sequence)) if sequence else None
        if row is None or row.name != task_id:
            if not isinstance(task_id, str):
                raise InvalidInput(f"a task's id is needed, not a {type(task_id).__name__}")
            if not is_safe_id(task_id):
                return None
            row = self.index.find(task_id)
            if row and row.task_id != task_id:
                return None
        item = self.load(task_id, row)
        return item if isinstance(item, Task) else None

    def task_at(self, row: Row) -> Task | None:
        item = self.load(row.task_id, row)
        return item if isinstance(item, Task) else None

    def task_numbered(self, sequence: int) -> Task | None:
        row = self.row_at(sequence)
        return row and self.task_at(row)

    def row(self, task_id: str) -> Row | None:
        """Of the task with this id, or with one that differs only in letter case."""
        return self.index.find(task_id)

    def row_at(self, sequence: int) -> Row | None:
        return self.index.row(row_key(sequence))

    def rows(self, among: Filter, after: int = 0, backwards: bool = False) -> Iterator[Row]:
        """In posting order, past the sequence number `after`.

        It has all that `among` matches, and may have others, so that a caller can bound its steps.
        """
        cursor = row_key(after) if after else ""
        return self.index.rows(among.parent, among.status, cursor, backwards)

    def counts(self, parent_id: str | None = None) -> dict[TaskStatus, int]:
        """Tasks by status, on the whole board or among a parent's children."""
        return dict(zip(STATUSES, self.index.counts(term(parent_id)), strict=True))

    def jobs(self, after: str = "") -> Iterator[JobCounts]:
        for parent, counts in self.index.parents(after):
            yield JobCounts(parent, dict(zip(STATUSES, counts, strict=True)))

    def first_child(self, job: JobCounts) -> Task | None:
        """It tells the parent's id, of which the index may have only a digest."""
        row = next(self.index.rows(job.cursor), None)
        return row and self.task_at(row)

    def running(
        self, where: Callable[[Row], object] | None = None, *, skip_unreadable: bool = False
    ) -> Iterator[Task]:
        """The CLAIMED and IN_PROGRESS tasks, oldest first. They may be changed along the way.

        `where` saves reading files. `skip_unreadable` passes over a task whose own file fails.
        """
        for key in self.index.claims():
            row = self.index.row(key)
            if row is None or (where and not where(row)):
                continue
            try:
                task = self.task_at(row)
            except OSError as error:
                if not (skip_unreadable and self.concerns_only(row, error)):
                    raise
            else:
                if task and task.status in RUNNING:
                    yield task

    def blocked(self) -> Iterator[Row]:
        """The PENDING tasks that wait for other tasks, in posting order."""
        return (self.index.listed_row(key) for key, _ in self.index.queues.waiting(BLOCKED))

    def delayed(self) -> Iterator[Row]:
        """The PENDING tasks that wait only for a time, the earliest first. It may have passed."""
        rows = (self.index.listed_row(key) for key, _ in self.index.queues.waiting(TIMER))
        return (row for row in rows if row.status is TaskStatus.PENDING)

    def count_running(self) -> int:
        return self.index.count_running()

    def concerns_only(self, row: Row, error: OSError) -> bool:
        """Whether the fault lies in this task's own file, so that other tasks can still be read."""
        return error.filename == self.directory.path(row.task_id) and error.errno not in _EXHAUSTED

    def next_due(self) -> float | None:
        """When time alone may next give a claim something to do."""
        times = self.index.queues.next_due(), records.next_due(self.head.tree)
        return min((moment for moment in times if moment is not None), default=None)

    def due_records(self) -> list[tuple[str, str, dict[str, Any]]]:
        """The collection, name and data of each record whose `next_at` has come."""
        if (first := records.next_due(self.head.tree)) is None or first > self.now:
            return []
        keys = list(records.due(self.head.tree, self.now))  # first: reading may take in a hand edit
        return [
            (key.split("/")[1], record.name, record.data)
            for key in keys
            if isinstance(record := self.load(key, self.index.record(key)), Record)
            and isinstance(next_at := record.data.get("next_at"), (int, float))
            and next_at <= self.now
        ]

    def upcoming_records(self, collection: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The name and data of those in a collection that have a timer, the earliest first."""
        keys = records.due(self.head.tree, math.inf) if self.has_records(collection) else ()
        for key in (key for key in keys if key.startswith(f"{RECORDS}/{collection}/")):
            if isinstance(record := self.load(key, self.index.record(key)), Record):
                yield record.name, record.data

    def recent_verbs(self, task: Task) -> Iterator[str]:
        """The journal's verb for each committed change to the task, newest first."""
        row = self.index.listed_row(row_key(task.sequence))
        return (entry.verb for entry in self.journal.versions(row.position))

    def waiting_with(self, unique: str) -> Task | None:
        """The oldest PENDING or HELD task that has this unique key."""
        for row in self.index.waiting_with(unique):
            task = self.task_at(row)
            if task and task.status in WAITING and task.unique == unique:
                return task
        return None

    def imported_except(self, listed: Iterable[tuple[str, str]]) -> list[str]:
        """The ids of the tasks that came from a plan, but for these pairs of a plan and an id."""
        return self.index.imported_except(listed)

    def knows_agent(self, name: str) -> bool:
        """Whether a task has been assigned to this name, or claimed under it."""
        return self.index.knows_agent(name)

    def agents(self) -> Iterator[str]:
        """The names that `knows_agent` knows, but for those too long for the index to keep."""
        return filter(self.index.knows_agent, self.index.agents())

    def record(self, collection: str, name: str) -> dict[str, Any] | None:
        key = record_key(collection, name)
        item = self.load(key, self.index.record(key))
        return item.data if isinstance(item, Record) else None

    def indexed_record(self, collection: str, name: str) -> dict[str, Any] | None:
        """`record`, without looking for a file that the index does not know. For hot paths."""
        if self.has_records(collection) and self.index.record(record_key(collection, name)):
            return self.record(collection, name)
        return None

    def has_records(self, collection: str) -> bool:
        return self.index.has_records(collection)

    def count_records(self, collection: str, prefix: str = "") -> int:
        return len(self.index.record_keys(f"{RECORDS}/{collection}/{prefix}"))

    def records(self, collection: str, prefix: str = "") -> dict[str, dict[str, Any]]:
        """By name. `prefix` is for names that are file names too: short, plain and lower case."""
        return self._by_name(self.index.record_keys(f"{RECORDS}/{collection}/{prefix}"))

    def _by_name(self, keys: list[str]) -> dict[str, dict[str, Any]]:
        items = [self.load(key, self.index.record(key)) for key in keys]
        return {item.name: item.data for item in items if isinstance(item, Record)}

    def message(self, seq: int) -> Message | None:
        """None if it is unknown, pruned, damaged, or published by this very transaction."""
        position = self.streams.position(seq)
        entry = self.journal.entry(position) if position else None
        return read_message(entry) if entry and entry.key == str(seq) else None

    def messages(
        self, stream: str, after: int = 0, before: int | None = None, backwards: bool = False
    ) -> Iterator[Message]:
        for seq in self.streams.numbers(stream, after, before, backwards):
            if message := self.message(seq):
                yield message

    def pruned_through(self, stream: str) -> int:
        """The newest number pruned among the messages that named `stream` first, or 0."""
        return self.streams.floor(term(stream))[0]

    def pruned_streams(self, after: int) -> dict[str, int]:
        """`pruned_through` for each stream where that is above `after`."""
        entries = (self.journal.entry(at) for seq, at in self.streams.floors() if seq > after)
        floors = [from_json(entry.data) for entry in entries if entry]
        return {floor["stream"]: floor["through"] for floor in floors}


def read_message(entry: Entry) -> Message:
    return Message(**from_json(entry.data))
