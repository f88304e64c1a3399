"""Removing tasks: the old ones, or a whole job. compaction.py then removes their history.

Each step is a short transaction, so workers go on meanwhile, and a crash loses no more than the
rest of the pruning.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import methodcaller

from swarm._rules.schedules import is_tick
from swarm._rules.subtasks import parent_number
from swarm._storage.files import logs, side_names
from swarm._storage.files.directory import Directory
from swarm._storage.files.faults import DISK_FULL, explain_pruning
from swarm._storage.files.task_files import one_line
from swarm._storage.index.rows import COMPLETED, ENDED_CODES, Filter, Row, id_term, term
from swarm._storage.index.tasks import CHILDREN
from swarm._storage.journal.segments import SPAN
from swarm._storage.listing import walk
from swarm._storage.maintenance import compaction, side_references
from swarm._storage.store import Store
from swarm._storage.views import items
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import View
from swarm.errors import StorageError
from swarm.task import ENDED, Task, dump, new_id

ARCHIVE = "archive"
ARCHIVED_FILES = f"{ARCHIVE}/{side_names.FOLDER}"
_STEP, _DELETED_PER_STEP = 100, 500
_DELETED_NOTE = "deleted"  # in the index: the bytes deleted since space was last freed
_WORTH_A_PASS = 1 / 32  # of the journal's size
_WORTH_A_SEGMENT = 1024 * 1024

OnDrop = Callable[[Transaction, Task, float], bool]


@dataclass(frozen=True)
class Pruned:
    """How many of each went. `files` are side files.

    `archive` is the file that has the tasks, if one was written.
    """

    tasks: int
    messages: int
    segments: int
    archive: str | None
    files: int = 0


def prune(store: Store, cutoff: float, archive: bool, on_drop: OnDrop) -> Pruned:
    """Remove what ended before `cutoff`. `on_drop` may refuse a task, or deletes what it owns."""
    tasks = _TaskPruning(store, cutoff, archive, on_drop)
    try:
        with store.faults():
            tasks.drop_all()
            sweep_logs(store)
            files = side_references.collect(store)
            messages, segments = compaction.shorten_journal(store, cutoff)
            if segments:
                files += side_references.collect(store)
        store.write(compaction.compact_index)
    except StorageError as error:
        if error.errno is None:
            raise
        raise explain_pruning(error, store.directory.root, tasks.dropped) from error
    return Pruned(
        tasks.dropped, messages, segments, tasks.archive if tasks.dropped else None, files
    )


class _TaskPruning:
    def __init__(self, store: Store, cutoff: float, archive: bool, on_drop: OnDrop) -> None:
        self._store, self._cutoff, self._on_drop = store, cutoff, on_drop
        self._now = store.system.time()
        name = f"{int(self._now)}-{new_id()}.jsonl"
        self.archive = f"{store.directory.root}/{ARCHIVE}/{name}" if archive else None
        self.dropped = 0
        self._young = store.read(partial(compaction.first_young, cutoff=cutoff))
        self._staying: dict[str, bool] = {"": False}  # by a parent's term
        self._has_made_room = False

    def drop_all(self) -> None:
        """A commit needs some space. On a full disk, the files of the tasks give it that.

        They are only copies of what the journal has, so one whose task stays is restored when read.
        """
        try:
            self._drop_in_steps()
        except StorageError as error:
            if error.errno not in DISK_FULL:
                raise
            self._has_made_room = True
            for keys in list(self._steps()):
                self._store.read(partial(self._delete_files, keys=keys))
            self._drop_in_steps()

    def _steps(self) -> Iterator[list[str]]:
        """Row keys, newest first: a failed task goes before its dependencies are considered."""
        cursor = ""
        while rows := self._store.read(partial(_rows, before=cursor)):
            cursor, keys, has_failures = rows[-1].key, list[str](), False
            for row in (each for each in rows if each.code in ENDED_CODES):
                if has_failures and _job_of(row) not in self._staying:  # they may be holding it
                    yield keys
                    keys, has_failures = [], False
                if not self._job_stays(row):
                    keys.append(row.key)
                    has_failures |= row.code != COMPLETED
            if keys:
                yield keys

    def _job_stays(self, row: Row) -> bool:
        """A job is pruned whole or not at all, or a reduce would silently get a part of it."""
        if (parent := _job_of(row)) not in self._staying:
            children = walk(self._store, Filter.under(parent), backwards=True)
            self._staying[parent] = any(
                not self._is_old(each, child) or self._store.read(partial(_is_needed, row=each))
                for each, child in children
                if _job_of(each)
            )
        return self._staying[parent]

    def _is_old(self, row: Row, task: Task) -> bool:
        """A time in the future came from a wrong clock: the task's place in the journal decides."""
        ended_at = task.finished_at or task.created_at
        return task.status in ENDED and (
            ended_at <= self._cutoff or (ended_at > self._now and row.position < self._young)
        )

    def _drop_in_steps(self) -> None:
        for keys in self._steps():
            tasks: list[Task] = []
            try:
                self._store.write(partial(self._drop, keys=keys, dropped=tasks))
            except StorageError as error:
                self.dropped += len(tasks) if error.took_effect else 0
                raise
            self.dropped += len(tasks)

    def _drop(self, txn: Transaction, keys: list[str], dropped: list[Task]) -> None:
        dropped.clear()  # a transaction may be run again
        for row in _unneeded(txn, keys):
            is_deleted = self._has_made_room and txn.find(row.task_id) is None
            task = _from_journal(txn, row) if is_deleted else txn.task_at(row)
            if task and self._is_old(row, task) and self._on_drop(txn, task, self._cutoff):
                txn.remove(task.task_id, "prune")
                dropped.append(task)
        if dropped and self.archive:
            _append(txn.directory, self.archive, dropped[::-1])
        txn.always_sync = True

    def _delete_files(self, view: View, keys: list[str]) -> None:
        directory = view.directory
        for row in _unneeded(view, keys):
            task = _from_journal(view, row)
            is_copy = items.is_vouched_for(items.find(directory, row.task_id), row)
            if task and is_copy and self._is_old(row, task):
                directory.remove(directory.path(row.task_id))


def _rows(view: View, before: str) -> list[Row]:
    return list(islice(view.index.rows(after=before, backwards=True), _STEP))


def _unneeded(view: View, keys: list[str]) -> Iterator[Row]:
    return (row for key in keys if (row := view.index.row(key)) and not _is_needed(view, row))


def _from_journal(view: View, row: Row) -> Task | None:
    item = items.committed(view.journal, row.task_id, row.position)
    return item if isinstance(item, Task) else None


def _job_of(row: Row) -> str:
    """The term of its parent. A schedule's ticks are no job, since they never come to an end."""
    return row.parent if row.parent and not is_tick(row.task_id) else ""


def _is_under_way(view: View, parent: str) -> bool:
    counts = view.index.counts(parent)
    return any(count for code, count in enumerate(counts) if str(code) not in ENDED_CODES)


def _is_needed(view: View, row: Row) -> bool:
    """Whether a task that may yet run waits for it, or it belongs to a job still under way.

    One of its own job does not count, since they go together.
    """
    index, job = view.index, _job_of(row)
    if any(_is_under_way(view, parent) for parent in (job, term(row.task_id)) if parent):
        return True
    poster = view.row_at(number) if (number := parent_number(row.task_id)) else None
    if poster and poster.code != COMPLETED:  # it is a subtask, and would be posted again
        return True
    nodes = [id_term(row.task_id), *([CHILDREN + row.parent] if row.parent else [])]
    waiters = (index.listed_row(key) for node in nodes for key in index.dependents(node))
    return any(w.code != COMPLETED and not (job and _job_of(w) == job) for w in waiters)


def _append(directory: Directory, path: str, tasks: list[Task]) -> None:
    """On the disk before the tasks go. A crash in between archives them again next time."""
    system = directory.system
    directory.make_folder(os.path.dirname(path))
    file = directory.open(path, os.O_WRONLY | os.O_CREAT)
    lines = b"".join(one_line(dump(task)) + b"\n" for task in tasks)
    system.write(file.fd, lines, system.fstat(file.fd).st_size)
    system.sync(file.fd)
    _archive_side_files(directory, side_names.named_in(lines))
    system.sync_directory(os.path.dirname(path))
    system.sync_directory(directory.root)


def _archive_side_files(directory: Directory, names: set[str]) -> None:
    """By hard links, which take no time and no space, since this holds the lock."""
    if names:
        directory.make_folder(folder := f"{directory.root}/{ARCHIVED_FILES}")
        for name in sorted(names):
            with suppress(FileExistsError, FileNotFoundError):
                directory.system.link(side_names.path_of(directory, name), f"{folder}/{name}")
        directory.system.sync_directory(folder)


def delete(store: Store, among: Filter, on_delete: Callable[[Transaction, list[Row]], int]) -> int:
    """Remove these tasks, whatever their age. Returns the sum of what `on_delete` returns.

    Finding the segments and side files that only they needed means reading the whole journal. So
    that waits until enough has been deleted, and a small job costs little on a large board.
    """

    def delete_some(txn: Transaction) -> int | None:
        rows = list(islice(txn.rows(among, backwards=True), _DELETED_PER_STEP))
        if not rows:
            return None
        count = on_delete(txn, rows)
        for task in filter(None, map(txn.task_at, rows)):
            txn.remove(task.task_id, "prune")
            logs.remove(txn.directory, task.task_id)
        files = txn.files.found.values()
        named = {name for data in files for name in side_names.named_in(data)}
        freed = sum(map(len, files)) + side_names.total_size(txn.directory, named)
        txn.index.set_note(_DELETED_NOTE, str(_deleted_bytes(txn) + freed))
        txn.always_sync = True
        return count

    def is_worth_a_pass(txn: Transaction) -> bool:
        closed = txn.journal.segments()[:-1]
        size = sum(map(txn.journal.size, closed)) + txn.head.position % SPAN
        return _deleted_bytes(txn) >= size * _WORTH_A_PASS

    def finish_pass(txn: Transaction) -> None:
        txn.index.set_note(_DELETED_NOTE, "0")
        txn.dirty = True
        compaction.compact_index(txn)

    # A removal that has to stay keeps its whole segment, so begin a new one.
    compaction.seal(store, above=_WORTH_A_SEGMENT)
    deleted = sum(iter(partial(store.write, delete_some), None))
    if store.write(is_worth_a_pass):
        with store.faults():
            side_references.collect(store)
            compaction.drop_dead_segments(store)
        store.write(finish_pass)
    return deleted


def _deleted_bytes(view: View) -> int:
    return int(view.index.note(_DELETED_NOTE) or 0)


def sweep_logs(store: Store) -> None:
    """Delete the logs of tasks that are no longer on the board."""
    with store.faults():
        for task_id in logs.task_ids(store.directory):
            if store.read(methodcaller("locate", task_id)) is None:
                logs.remove(store.directory, task_id)
