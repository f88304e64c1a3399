"""Make the index and the files agree with the journal again. One procedure serves three cases.

- A writer died: replay what lies beyond the head.
- The machine restarted, so unsynced files may be torn: replay all since the last restart,
  and look at each unfinished task.
- The index is missing or damaged: replay everything into an empty one, then take in the files
  that the journal does not know (unindexed_files.py).

Only the latest state of each key matters, and every step can be repeated.
"""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from pydantic_core import from_json

from swarm._storage.files.directory import RECORDS, Directory
from swarm._storage.index.head import Head
from swarm._storage.index.rows import ENDED_CODES, Row, term
from swarm._storage.index.tasks import RecordRow
from swarm._storage.index.tree import StalePage
from swarm._storage.journal import patches
from swarm._storage.journal.patches import States
from swarm._storage.journal.segments import REMOVALS, SPAN, START, Entry, Journal
from swarm._storage.views import items
from swarm._storage.views.items import FileState, Found, Item, checksum
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import read_message
from swarm.errors import InvalidInput
from swarm.task import RUNNING, Task, TaskStatus, dump, evolve

_VERSIONS_COMPARED = 64
_FIRST_UNSYNCED_FIELD = b'\n  "attempts":'
_OPENING = len(b'{\n  "task_id": ')
_LEFT_BY_CLAIMS = RUNNING | {TaskStatus.PENDING}
_SPLICED = "it may be a splice of versions, as after a power cut; restore it if it is an edit"


class Replay:
    """The journal from `start` on, reduced to the position of each key's latest entry."""

    def __init__(
        self, journal: Journal, head: Head, start: int, restarted: bool = False, dry: bool = False
    ) -> None:
        """Also moves `head` to the end of the last whole commit. If `dry`, nothing is written."""
        self._applied, self._restarted, self._dry = head.position, restarted, dry
        self._is_rebuild = head.generation == 0
        self._emptied: set[str] = set()
        self._files: dict[str, int] = {}
        self._floors: dict[str, int] = {}
        self._messages: dict[int, int] = {}
        self._holes: list[range] = []
        reached, seq = start, 0
        for entry in journal.committed(start):
            # Damage, or unsynced lines that a power cut took while it spared later ones.
            if entry.seq != seq + 1 and reached < min(entry.position, self._applied):
                self._holes.append(range(reached, entry.position))
            reached, seq = entry.end, entry.seq
            if entry.position >= self._applied:
                if entry.seq <= head.seq:
                    continue
                head.position, head.last, head.seq = entry.end, entry.position, entry.seq
                if entry.kind == "message":
                    self._messages[int(entry.key)] = entry.position
                elif entry.kind == "floor":
                    self._floors[entry.key] = entry.position
            if entry.kind in ("task", "record"):
                self._files.pop(entry.key, None)  # keeps them in the order of their positions
                self._files[entry.key] = entry.position
        segments = journal.segments()
        head.position = max(head.position, segments[-1] * SPAN if segments else START)

    def run(self, txn: Transaction) -> None:
        """Raises StalePage if the index is torn, or rests on entries that the journal has lost."""
        journal, streams = txn.journal, txn.streams
        if self._restarted:
            deque(txn.head.tree.items(""), maxlen=0)  # a torn page then raises now, and not later
        if self._holes and not all(self._is_intact(journal, at) for at in _indexed(txn)):
            raise StalePage("the journal has lost entries that were indexed")
        superseded = self._index_all(txn)
        for key, position in self._suspects(txn).items():
            with suppress(PermissionError):  # mended when it can next be read
                self._mend(txn, key, position)
                if key in superseded and (item := txn.load(key, txn.locate(key))):
                    txn.carry(key, item)
            txn.forget(key)
        for folder in self._emptied:
            if not self._dry and txn.directory.exists(folder):
                txn.directory.system.sync_directory(folder)
        for _, position in sorted(self._messages.items()):
            if entry := journal.entry(position):
                streams.add(read_message(entry), position)
                txn.index.keep_small()
        for name, position in self._floors.items():
            if entry := journal.entry(position):
                _trim(txn, name, entry)
        txn.dirty = True

    def _is_intact(self, journal: Journal, position: int) -> bool:
        entry = None if any(position in hole for hole in self._holes) else journal.entry(position)
        return entry is not None and patches.chain(journal.entry, entry) is not None

    def _index_all(self, txn: Transaction) -> set[str]:
        """Returns the tasks that need a whole entry, as their latest is a patch without a base."""
        journal = txn.journal
        duplicates: list[Task] = []
        broken = {
            key
            for key, position in self._files.items()
            if position >= self._applied and (entry := journal.entry(position))
            if not _index(txn, entry, duplicates)
        }
        if broken:
            if not self._is_rebuild:
                raise StalePage("the journal has lost the base of a patch")
            self._index_earlier_states(txn, broken, duplicates)
        for task in duplicates:
            del self._files[task.task_id]
            _renumber(txn, task)
        return set() if self._dry else broken

    def _index_earlier_states(
        self, txn: Transaction, keys: set[str], duplicates: list[Task]
    ) -> None:
        """Go back to the latest state that is whole. A file that is newer then counts as an edit.

        A task with no such state is left to be taken in from its file.
        """
        journal = txn.journal
        positions: dict[str, list[int]] = {key: [] for key in keys}
        for entry in journal.committed(0):
            if entry.kind == "task" and entry.key in keys:
                positions[entry.key].append(entry.position)
        for key in sorted(keys):
            del self._files[key]
            for entry in filter(None, map(journal.entry, reversed(positions[key]))):
                if _index(txn, entry, duplicates):
                    self._files[key] = entry.position
                    break

    def _suspects(self, txn: Transaction) -> dict[str, int]:
        """A claim that a power cut took from the journal may have torn any unfinished task."""
        rows = txn.index.rows() if self._restarted else ()
        unfinished = {row.task_id: row.position for row in rows if row.code not in ENDED_CODES}
        return unfinished | self._files

    def _mend(self, txn: Transaction, key: str, position: int) -> None:
        stored = txn.locate(key)
        if stored and stored.position != position:
            raise StalePage(f"the journal's latest entry for {key!r} is not the one indexed")
        found = txn.find(key)
        if stored is None:
            self._finish_removal(txn, key, found, position)
        elif not items.is_vouched_for(found, stored):
            self._mend_file(txn, key, found, stored)

    def _finish_removal(self, txn: Transaction, key: str, found: Found, position: int) -> None:
        """Delete the file, unless it is a new one under the old name or belongs in quarantine."""
        if found is None:  # whoever deleted it may have died before syncing its folder
            self._emptied.add(os.path.dirname(txn.directory.path(key)))
        entry = txn.journal.entry(position) if isinstance(found, bytes) else None
        if not entry or entry.verb not in ("prune", "delete") or not isinstance(found, bytes):
            return
        item = _parsed(key, found)
        if _Past(txn.journal, key, entry.prev).explains(found) or (
            isinstance(item, Task) and item.sequence == from_json(entry.data)["sequence"]
        ):
            txn.overwrite(key, None)

    def _mend_file(self, txn: Transaction, key: str, found: Found, stored: Row | RecordRow) -> None:
        known = items.committed(txn.journal, key, stored.position)
        judgement = items.judge(key, found, known)
        if known and judgement.outcome != "same":
            past = _Past(txn.journal, key, stored.position)
            if (
                judgement.outcome == "edit"
                and isinstance(found, bytes)
                and found not in past.versions
            ):
                if items.is_spliced(found, past.versions) or (
                    past.may_have_torn(found, judgement.item)
                    and not self._is_saved_since_boot(txn.directory, key)
                ):
                    judgement = FileState("restore", known, _SPLICED)
            elif found is None or (isinstance(found, bytes) and past.explains(found)):
                # The journal holds all that this file did, so nothing is kept in quarantine.
                self._rewrite(txn, key, known, stored)
                return
        # A dry run cannot journal the edit, so it leaves the file for readers to parse.
        if self._dry and judgement.outcome == "edit":
            judgement = judgement._replace(outcome="same")
        if not (self._dry and judgement.outcome == "restore"):
            txn.enforce(key, found, judgement)
            txn.durable |= self._restarted

    def _is_saved_since_boot(self, directory: Directory, key: str) -> bool:
        """A file that was written since the machine started cannot be torn by a power cut."""
        system = directory.system

        def is_recent(path: str) -> bool:
            return directory.exists(path) and system.is_since_boot(system.stat(path).st_mtime)

        if system.mount(directory.root).is_shared:  # another host may have lost its power
            return False
        # If even the format file is recent, the board was copied, and file times prove nothing.
        is_copy = self._restarted and is_recent(f"{directory.meta}/format")
        return not is_copy and is_recent(directory.path(key))

    def _rewrite(self, txn: Transaction, key: str, known: Item, stored: Row | RecordRow) -> None:
        data = dump(known)
        txn.reindex(key, known, stored.position, checksum(data), stored)
        txn.overwrite(key, data)
        if self._restarted and not self._dry:
            txn.carry(key, known)  # so that the next restart checks this file again


def _indexed(txn: Transaction) -> Iterator[int]:
    records = map(txn.index.record, txn.index.record_keys(RECORDS))
    return (stored.position for stored in chain(txn.index.rows(), records) if stored)


def _trim(txn: Transaction, name: str, entry: Entry) -> None:
    floor = from_json(entry.data)
    txn.streams.set_floor(name, floor["through"], entry.position)
    for seq in list(txn.streams.numbers(floor["stream"], before=floor["through"] + 1)):
        message = txn.message(seq)
        if message and not message.keep and term(message.streams[0]) == name:
            txn.streams.remove(message)


def _index(txn: Transaction, entry: Entry, duplicates: list[Task]) -> bool:
    """Make the index describe the state that `entry` led to. False if that cannot be rebuilt.

    A task whose sequence number is taken goes to `duplicates` instead.
    """
    key, data = entry.key, States(txn.journal.entry).data(entry)
    if data is None:
        return False
    stored = txn.index.record(key) if items.is_record(key) else txn.index.find(key)
    item = None if entry.verb in REMOVALS else items.load(key, data)
    replaced = (
        isinstance(stored, Row) and isinstance(item, Task) and stored.sequence != item.sequence
    )
    if stored and (item is None or replaced):
        txn.unindex(key, stored)
        stored = None
    if isinstance(item, Task) and not stored and txn.row_at(item.sequence):
        duplicates.append(item)
    elif item:
        txn.reindex(key, item, entry.position, checksum(dump(item)), stored)
    return True


def _renumber(txn: Transaction, task: Task) -> None:
    """Two copies of a board number their tasks alike, and git may merge their journals."""
    _, item, problem = items.judge(task.task_id, txn.find(task.task_id), task)
    if problem:
        txn.evict(task.task_id, problem)
    assert isinstance(item, Task)
    txn.add(item, "adopt")


class _Past:
    """What the board has written to one file, as far back as the journal tells."""

    def __init__(self, journal: Journal, key: str, position: int) -> None:
        entries = list(islice(journal.versions(position), _VERSIONS_COMPARED))
        self._key = key
        states = States(journal.entry)
        found = [(e.verb, states.data(e)) for e in reversed(entries) if e.verb not in REMOVALS]
        self._states = [(verb, items.load(key, data)) for verb, data in reversed(found) if data]
        self._is_whole = all(data for _, data in found) and (
            not self._states or not entries[-1].prev or self._states[-1][1].revision < 2
        )
        self._dumps = [dump(item) for _, item in self._states]
        written = [_as_written(item) for _, item in self._states]
        self.versions = list(dict.fromkeys(written + self._dumps))  # newest first

    def explains(self, found: bytes) -> bool:
        """Whether the file is one that a writer was about to replace, or had begun to."""
        if items.is_spliced(found, self.versions):
            return True
        item = _parsed(self._key, found)
        return item is not None and any(
            dump(_as_adopted(item, state) if verb == "adopt" else item) == version
            for (verb, state), version in zip(self._states, self._dumps, strict=True)
        )

    def may_have_torn(self, found: bytes, item: Item | None) -> bool:
        """Whether a power cut could have made this valid file, which would pass for an edit.

        A torn file has the length of the latest version, or of a later one that the journal lost.
        """
        assert item
        latest = self.versions[0]
        is_later = item.revision > self._states[0][1].revision
        if not is_later and len(found) != len(latest):
            return False
        expected = dump(item) if latest == self._dumps[0] else _as_written(item)
        if found[:_OPENING] == latest[:_OPENING] and expected.lower() != found.lower():
            return True  # it begins like a file of ours, but the board would not write these bytes
        # An unsynced claim never changes the first part of a file, which has the synced fields.
        start = found.partition(_FIRST_UNSYNCED_FIELD)[0]
        if latest.startswith(start):
            return False
        if is_later and not (isinstance(item, Task) and item.status in _LEFT_BY_CLAIMS):
            return False
        return not self._is_whole or items.is_spliced(start, self.versions)


def _as_written(item: Item) -> bytes:
    """The file of a journal entry. One of an older format lacks the later fields."""
    return item.model_dump_json(indent=2, exclude_unset=True).encode() + b"\n"


def _as_adopted(item: Item, adopted: Item) -> Item:
    """With the fields that the board filled in when it took the file in."""
    if not isinstance(item, Task):
        return item
    filled = ["sequence", "fingerprint", "revision", *{"created_at"} - item.model_fields_set]
    return evolve(item, **{name: getattr(adopted, name) for name in filled})


def _parsed(key: str, found: bytes) -> Item | None:
    try:
        return items.parse(key, found)
    except InvalidInput:
        return None
