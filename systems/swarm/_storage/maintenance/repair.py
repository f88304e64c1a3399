"""`board.check`, and putting a mended file back from quarantine. Neither deletes users' data."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from swarm._storage.commit import unindexed_files
from swarm._storage.files import quarantine
from swarm._storage.files.directory import RECORDS, SUFFIX, NotAFile
from swarm._storage.files.faults import explain
from swarm._storage.files.quarantine import QuarantinedFile
from swarm._storage.journal.segments import SPAN
from swarm._storage.maintenance import compaction
from swarm._storage.maintenance.check import BoardProblem, Findings, find_problems
from swarm._storage.store import Store
from swarm._storage.views import items
from swarm._storage.views.items import Item, Record
from swarm._storage.views.transaction import Transaction
from swarm.errors import DuplicateTask, InvalidInput, InvalidState
from swarm.task import Task, dump, evolve, fingerprint

_ROUNDS = 3  # the first may find nothing but a damaged index, which hides other problems
_RECORD_KEY = re.compile(rf"{RECORDS}/\w+/[^/]+", re.ASCII).fullmatch


@dataclass(frozen=True)
class CheckReport:
    """`problems` are those that remain, and `repaired` those that were put right.

    Files in quarantine are counted, but are no problem: they are off the board.
    """

    problems: list[BoardProblem]
    repaired: list[BoardProblem]
    tasks: int
    quarantined: int

    @property
    def ok(self) -> bool:
        """Whether the check found no problem."""
        return not self.problems


def check(store: Store, repair: bool) -> CheckReport:
    found = find_problems(store)
    seen: dict[BoardProblem, None] = {}
    for _ in range(_ROUNDS if repair else 0):
        if all(problem.kind in ("unreadable", "side_file") for problem in found.problems):
            break
        seen |= dict.fromkeys(found.problems)
        _repair(store, found)
        found = find_problems(store)
    with store.faults():
        quarantined = len(store.directory.json_files(quarantine.FOLDER))
    remaining = set(found.problems)
    repaired = [problem for problem in seen if problem not in remaining]
    return CheckReport(found.problems, repaired, found.tasks, quarantined)


def _repair(store: Store, found: Findings) -> None:
    """Files are mended first, since a rebuild could mistake a hand edit for a torn file."""
    paths = (problem.path for problem in found.problems if problem.kind != "side_file")
    names = [path for path in paths if not path.startswith(".board/")]
    with store.faults():
        names = unindexed_files.in_posting_order(store.directory, names)
    for step in compaction.in_steps(names):
        store.write(partial(_take_in, names=step))
    for start, stop in found.holes:
        store.write(partial(_salvage, start=start, stop=stop))
        store.write(partial(_blank, start=start, stop=stop))
    if any(problem.kind in ("index", "journal") for problem in found.problems):
        store.rebuild()


def _take_in(txn: Transaction, names: list[str]) -> None:
    unindexed_files.take_in(txn, names)
    for key in (name[: -len(SUFFIX)] for name in names):
        stored = txn.locate(key)
        if (
            stored
            and stored.position < txn.commit.start
            and not items.committed(txn.journal, key, stored.position)
        ):
            with suppress(PermissionError):
                if item := txn.load(key, stored):
                    txn.carry(key, item)


def _salvage(txn: Transaction, start: int, stop: int) -> None:
    """The other lines of a commit with a damaged one still count, if the index has them.

    Later patches may rest on them, so each task that they name is written whole.
    """
    entries = list(txn.journal.entries(start, stop))
    compaction.carry_items(txn, dict.fromkeys(e.key for e in entries if e.kind == "task"))
    compaction.carry(txn, entries)


def _blank(txn: Transaction, start: int, stop: int) -> None:
    """Overwrite damaged bytes with blanks, which keeps every later position as it is."""
    directory, source = txn.directory, txn.journal.name(start)
    with suppress(FileNotFoundError):  # pruned meanwhile
        data = txn.journal.read(start, stop)
        if data.strip():
            reason = f"the bytes from offset {start % SPAN} were not a whole commit"
            quarantine.keep(directory, source, data, reason)
            file = directory.open(f"{directory.root}/{source}", os.O_WRONLY)
            directory.system.write(file.fd, b"\n".rjust(len(data)), start % SPAN)
            directory.system.sync(file.fd)


def restore(store: Store, name: str) -> Task | None:
    """Returns the task, or None if the file held a record."""
    directory = store.directory
    with store.faults():
        file = quarantine.find(directory, name)
        key = file.source[: -len(SUFFIX)]
        try:
            if items.is_record(key) and not _RECORD_KEY(key):
                raise InvalidInput(f"it came from {file.source!r}, which is no task or record")
            item = items.parse(key, directory.read(str(file.path)) or b"", any_name=True)
        except (InvalidInput, NotAFile) as error:
            raise InvalidInput(f"{file.path} cannot go back: {error}. Mend it first") from None
    task = store.write(partial(_put_back, file=file, item=item))
    try:
        quarantine.discard(directory, file)
    except OSError as error:
        raise explain(error, directory.root, took_effect=True) from error
    return task


def _put_back(txn: Transaction, file: QuarantinedFile, item: Item) -> Task | None:
    txn.durable = txn.always_sync = True  # the file is about to go
    if isinstance(item, Record):
        collection = file.source.split("/")[1]
        key = items.record_key(collection, item.name)
        record = txn.load(key, txn.locate(key))
        if not (isinstance(record, Record) and record.data == item.data):
            if record:
                _check_may_replace(file, key, item, record)
            txn.put_record(collection, item.name, item.data)
        return None
    current = txn.task(item.task_id)
    if current is None:
        if twin := txn.index.find(item.task_id):
            raise DuplicateTask(
                f"the id in {file.path} differs only in letter case from {twin.task_id!r}; "
                "give it another task_id"
            )
        return txn.add(evolve(item, fingerprint=item.fingerprint or fingerprint(item)), "adopt")
    task = evolve(
        item,
        sequence=current.sequence,
        revision=current.revision,
        fingerprint=current.fingerprint,
        created_at=current.created_at,
    )
    if dump(task) == dump(current):
        return current
    _check_may_replace(file, item.task_id, item, current)
    return txn.put(task, "edit")


def _check_may_replace(file: QuarantinedFile, key: str, item: Item, current: Item) -> None:
    if key + SUFFIX != file.source:
        raise DuplicateTask(f"{file.path} holds the id of {key!r}, which is in use; change the id")
    if item.revision < current.revision:
        raise InvalidState(
            f"{file.path} holds revision {item.revision} of {key!r}, and the board has gone on to "
            f'{current.revision}. To undo what has happened since, set its "revision" to '
            f"{current.revision}; otherwise delete it"
        )
