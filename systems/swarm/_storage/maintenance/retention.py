"""Pruning: old finished tasks here, then old messages and history (compaction.py).

Each step is a short transaction, so workers go on meanwhile, and a crash loses no more than the
rest of the pruning.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from operator import methodcaller

from swarm._storage.files import logs, side_names
from swarm._storage.files.directory import Directory
from swarm._storage.index.rows import COMPLETED, ENDED_CODES, Filter, Row, id_term, term
from swarm._storage.index.tasks import CHILDREN
from swarm._storage.journal.segments import one_line
from swarm._storage.listing import walk
from swarm._storage.maintenance import compaction, side_references
from swarm._storage.store import Store
from swarm._storage.transaction import Transaction
from swarm._storage.view import View
from swarm.task import ENDED, Task, dump, new_id

ARCHIVE = "archive"
ARCHIVED_FILES = f"{ARCHIVE}/{side_names.FOLDER}"
_STEP = 100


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


def prune(
    store: Store, cutoff: float, archive: bool, on_drop: Callable[[Transaction, Task], None]
) -> Pruned:
    path = f"{store.directory.root}/{ARCHIVE}/{int(store.system.time())}-{new_id()}.jsonl"

    now = store.system.time()
    young = store.read(partial(compaction.first_young, cutoff=cutoff))

    def is_old(row: Row, task: Task) -> bool:
        """A time in the future came from a wrong clock: the task's place in the journal decides."""
        ended_at = task.finished_at or task.created_at
        return task.status in ENDED and (
            ended_at <= cutoff or (ended_at > now and row.position < young)
        )

    @cache
    def stays(parent: str) -> bool:
        """A job is pruned whole or not at all, or a reduce would silently get a part of it."""
        children = walk(store, Filter.under(parent), backwards=True)
        return any(
            not is_old(row, child) or store.read(partial(_is_awaited, row=row))
            for row, child in children
        )

    # Newest first, so that a failed task has gone before its dependencies are considered.
    tasks, cursor = 0, ""
    while rows := store.read(partial(_rows, before=cursor)):
        cursor = rows[-1].key
        ended = [row for row in rows if row.code in ENDED_CODES]
        if keys := [row.key for row in ended if not (row.parent and stays(row.parent))]:
            step = partial(
                _drop_tasks,
                keys=keys,
                is_old=is_old,
                archive=path if archive else "",
                on_drop=on_drop,
            )
            tasks += store.write(step)
    with store.faults():
        files = side_references.collect(store)
        messages, segments = compaction.shorten_journal(store, cutoff)
        if segments:
            files += side_references.collect(store)
    store.write(compaction.compact_index)
    return Pruned(tasks, messages, segments, path if archive and tasks else None, files)


def _rows(view: View, before: str) -> list[Row]:
    return list(islice(view.index.rows(after=before, backwards=True), _STEP))


def _drop_tasks(
    txn: Transaction,
    keys: list[str],
    is_old: Callable[[Row, Task], bool],
    archive: str,
    on_drop: Callable[[Transaction, Task], None],
) -> int:
    dropped = []
    for key in keys:
        row = txn.index.row(key)
        task = txn.task_at(row) if row and not _is_needed(txn, row) else None
        if row and task and is_old(row, task):
            on_drop(txn, task)
            txn.remove(task.task_id, "prune")
            dropped.append(task)
    if dropped and archive:
        _append(txn, archive, dropped[::-1])
    txn.always_sync = True
    return len(dropped)


def _is_awaited(view: View, row: Row) -> bool:
    """Whether an unfinished task depends on it, or is its child."""
    index = view.index
    waiters = map(index.listed_row, index.dependents(id_term(row.task_id)))
    return _is_under_way(view, term(row.task_id)) or any(
        waiter.code not in ENDED_CODES for waiter in waiters
    )


def _is_under_way(view: View, parent: str) -> bool:
    counts = view.index.counts(parent)
    return any(count for code, count in enumerate(counts) if str(code) not in ENDED_CODES)


def _is_needed(txn: Transaction, row: Row) -> bool:
    """Whether a task that may yet run waits for it, or it belongs to a job still under way."""
    index = txn.index
    nodes = [id_term(row.task_id)]
    if any(_is_under_way(txn, parent) for parent in (row.parent, term(row.task_id)) if parent):
        return True
    if row.parent:
        nodes.append(CHILDREN + row.parent)
    waiters = (index.listed_row(key) for node in nodes for key in index.dependents(node))
    return any(waiter.code != COMPLETED for waiter in waiters)


def _append(txn: Transaction, path: str, tasks: list[Task]) -> None:
    """On the disk before the tasks go. A crash in between archives them again next time."""
    directory, system = txn.directory, txn.directory.system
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


def sweep_logs(store: Store) -> None:
    """Delete the logs of tasks that are no longer on the board."""
    with store.faults():
        for task_id in logs.task_ids(store.directory):
            if store.read(methodcaller("locate", task_id)) is None:
                logs.remove(store.directory, task_id)
