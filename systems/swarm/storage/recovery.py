"""Make the index and the files agree with the journal again. One procedure serves three cases.

- A writer died: replay what lies beyond the head.
- The machine restarted, so unsynced files may be torn: replay all since the last restart.
- The index is missing or damaged: replay everything into an empty one, then take in the files
  that the journal does not know (strays.py).

Only the latest entry of each key matters, and every step can be repeated.
"""

from contextlib import suppress
from itertools import islice

from pydantic_core import from_json

from swarm.errors import InvalidInput
from swarm.storage import items
from swarm.storage.head import Head
from swarm.storage.index import Stored
from swarm.storage.items import Found, Verdict, checksum
from swarm.storage.journal import SPAN, START, Entry, Journal
from swarm.storage.rows import Row, term
from swarm.storage.transaction import REMOVALS, Transaction
from swarm.storage.view import read_message
from swarm.task import RUNNING, Task, dump

_VERSIONS_COMPARED = 64
_FIRST_UNSYNCED_FIELD = b'\n  "attempts":'


class Replay:
    """The journal from `start` on, reduced to the position of each key's latest entry."""

    def __init__(self, journal: Journal, head: Head, start: int) -> None:
        """Also moves `head` to the end of the last whole commit."""
        self._applied = head.position
        self._files: dict[str, int] = {}
        self._floors: dict[str, int] = {}
        self._messages: dict[int, int] = {}
        for entry in journal.committed(start):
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
        journal, streams = txn.journal, txn.streams
        for position in self._files.values():
            if position >= self._applied and (entry := journal.entry(position)):
                _index(txn, entry)
        for key, position in self._files.items():
            with suppress(PermissionError):  # mended when it can next be read
                _mend(txn, key, position)
            txn.forget(key)
        for _, position in sorted(self._messages.items()):
            if entry := journal.entry(position):
                streams.add(read_message(entry), position)
                txn.index.keep_small()
        for name, position in self._floors.items():
            if entry := journal.entry(position):
                _trim(txn, name, entry)
        txn.dirty = True


def _trim(txn: Transaction, name: str, entry: Entry) -> None:
    floor = from_json(entry.data)
    txn.streams.set_floor(name, floor["through"], entry.position)
    for seq in list(txn.streams.numbers(floor["stream"], before=floor["through"] + 1)):
        message = txn.message(seq)
        if message and not message.keep and term(message.streams[0]) == name:
            txn.streams.remove(message)


def _index(txn: Transaction, entry: Entry) -> None:
    key = entry.key
    stored = txn.index.record(key) if items.is_record(key) else txn.index.find(key)
    item = None if entry.verb in REMOVALS else items.load(key, entry.data)
    replaced = (
        isinstance(stored, Row) and isinstance(item, Task) and stored.sequence != item.sequence
    )
    if stored and (item is None or replaced):
        txn.unindex(key, stored)
        stored = None
    if item:
        txn.reindex(key, item, entry.position, checksum(dump(item)), stored)


def _mend(txn: Transaction, key: str, position: int) -> None:
    stored, found = txn.locate(key), txn.find(key)
    if stored is None:
        _finish_removal(txn, key, found, position)
    elif not isinstance(found, bytes) or checksum(found) != stored.crc:
        _mend_file(txn, key, found, stored)


def _finish_removal(txn: Transaction, key: str, found: Found, position: int) -> None:
    """Delete the file, unless it is a newcomer under the old name or belongs in quarantine."""
    entry = txn.journal.entry(position)
    if not entry or entry.verb not in ("prune", "delete") or not isinstance(found, bytes):
        return
    if items.is_spliced(found, _versions(txn, key, entry.prev)):
        txn.overwrite(key, None)
        return
    with suppress(InvalidInput):
        item = items.parse(key, found)
        if isinstance(item, Task) and item.sequence == from_json(entry.data)["sequence"]:
            txn.overwrite(key, None)


def _mend_file(txn: Transaction, key: str, found: Found, stored: Row | Stored) -> None:
    known = items.committed(txn.journal, key, stored.position)
    verdict = items.judge(key, found, known)
    if known and verdict.outcome != "same":
        versions = _versions(txn, key, stored.position)
        torn = isinstance(found, bytes) and _is_torn(found, verdict, versions)
        if torn and verdict.outcome == "edit" and found not in versions:
            verdict = Verdict("restore", known, "it is a splice of versions, as after a power cut")
        elif torn or found is None or _is_earlier(key, found, versions):
            # The journal holds all that this file did, so nothing is kept in quarantine.
            txn.reindex(key, known, stored.position, checksum(versions[0]), stored)
            txn.overwrite(key, versions[0])
            return
    txn.enforce(key, found, verdict)


def _versions(txn: Transaction, key: str, position: int) -> list[bytes]:
    """What the board has written to a file, newest first."""
    entries = islice(txn.journal.versions(position), _VERSIONS_COMPARED)
    return [dump(items.load(key, e.data)) for e in entries if e.verb not in REMOVALS]


def _is_torn(found: bytes, verdict: Verdict, versions: list[bytes]) -> bool:
    if items.is_spliced(found, versions):
        return True
    # An unsynced claim may have left the end of the file, but not the start.
    if (
        verdict.outcome == "edit"
        and isinstance(verdict.item, Task)
        and verdict.item.status in RUNNING
    ):
        start = found.partition(_FIRST_UNSYNCED_FIELD)[0]
        return not versions[0].startswith(start) and items.is_spliced(start, versions)
    return False


def _is_earlier(key: str, found: Found, versions: list[bytes]) -> bool:
    """Whether the file is an earlier state, formatted by hand, that a writer did not replace."""
    try:
        return isinstance(found, bytes) and dump(items.parse(key, found)) in versions[1:]
    except InvalidInput:
        return False
