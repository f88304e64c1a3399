"""The two kinds of file on a board, tasks and records, and what to make of their bytes."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeGuard
from zlib import crc32

from pydantic import BaseModel, ConfigDict, ValidationError

from swarm import task as tasks
from swarm._storage.files import task_files
from swarm._storage.files.directory import RECORDS, Directory, NotAFile
from swarm._storage.index.rows import Row
from swarm._storage.index.tasks import RecordRow
from swarm._storage.journal.patches import States
from swarm._storage.journal.segments import Journal
from swarm._util.validation import check_json, check_size, decode_text, describe
from swarm.errors import InvalidInput
from swarm.task import Task, dump, evolve, is_safe_id

_SECTOR = 512  # the least that a disk writes whole
_LONGEST_COMPARISON = 64 * 1024
_BY_HAND = "~"  # begins the noted checksum of a file that the board would lay out otherwise
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}").fullmatch


class Record(BaseModel):
    """Any other named JSON object on the board, such as an agent's standing or its profile."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    name: str
    data: dict[str, Any]
    revision: int = 0


Item = Task | Record
Found = bytes | NotAFile | None


def record_key(collection: str, name: str) -> str:
    """Any name has a file of its own, even where letter case is ignored."""
    if not (_PLAIN_NAME(name) and is_safe_id(name)):
        digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=10).hexdigest()
        name = f"{re.sub('[^a-z0-9]+', '-', name.lower())[:40]}~{digest}"
    return f"{RECORDS}/{collection}/{name}"


def is_record(key: str) -> bool:
    return "/" in key


def checksum(data: bytes) -> str:
    return hex(crc32(data))[2:]


def checksum_as_saved(found: bytes, item: Item) -> str:
    """For the index to note, of a file that holds `item` and is left as its editor saved it."""
    return checksum(found) if found == dump(item) else _BY_HAND + checksum(found)


def is_vouched_for(found: Found, stored: Row | RecordRow) -> bool:
    """Whether the file is as the board last saw it under the lock."""
    return isinstance(found, bytes) and checksum(found) == stored.crc.removeprefix(_BY_HAND)


def is_own_task_file(found: Found, stored: Row | RecordRow | None) -> TypeGuard[bytes]:
    """Whether this is the task's file just as the board last wrote it. task_files.py needs that."""
    return type(stored) is Row and type(found) is bytes and checksum(found) == stored.crc


def vouched_for(key: str, found: Found, stored: Row | RecordRow | None) -> Item | None:
    """What the file holds, or None if it is not as the board last saw it under the lock."""
    if is_own_task_file(found, stored):
        return task_files.read(found)
    if stored and isinstance(found, bytes) and is_vouched_for(found, stored):
        return numbered(load(key, found), stored)
    return None


def find(directory: Directory, key: str) -> Found:
    try:
        return directory.read(directory.path(key))
    except NotAFile as problem:
        return problem


def load(key: str, data: bytes) -> Item:
    """Read bytes that a checksum vouches for."""
    return Record.model_validate_json(decode_text(data)) if is_record(key) else tasks.load(data)


def committed(journal: Journal, key: str, position: int) -> Item | None:
    """The journal's copy, or None if that is damaged or gone."""
    entry = journal.entry(position)
    data = States(journal.entry).data(entry) if entry and entry.key == key else None
    return None if data is None else load(key, data)


def numbered(item: Item, stored: object) -> Item:
    """A hand edit cannot change a task's place in the posting order: its row has that."""
    if isinstance(stored, Row) and isinstance(item, Task) and item.sequence != stored.sequence:
        return evolve(item, sequence=stored.sequence)
    return item


def parse(key: str, data: bytes, any_name: bool = False) -> Item:
    """Read bytes from anywhere. Raises InvalidInput, saying what is wrong with them.

    With `any_name`, `key` only tells a task from a record.
    """
    if not data.strip():
        raise InvalidInput("the file is empty")
    item: Item
    try:
        if is_record(key):
            item = load(key, data)
            check_json(item.model_dump(), "the record")
        else:
            item = Task.from_json(data)
    except ValidationError as error:
        raise InvalidInput(describe(error)) from None
    except UnicodeError as error:
        raise InvalidInput(f"not text in UTF-8 or UTF-16: {error}") from None
    if isinstance(item, Record):
        if not any_name and record_key(key.split("/")[1], item.name) != key:
            raise InvalidInput(f"it holds the name {item.name!r:.80}, which is not the file's")
    elif "task_id" not in item.model_fields_set:
        raise InvalidInput("it has no task_id")
    elif not any_name and item.task_id != key:
        raise InvalidInput(f"it holds the task_id {item.task_id!r}, which is not the file's name")
    return item


class FileState(NamedTuple):
    """What to do about a file that is not as the board left it, and the item that then counts.

    `problem`, if any, is why the file goes to quarantine.
    """

    outcome: Literal["same", "edit", "restore", "lose"]
    item: Item | None
    problem: str | None = None


def judge(key: str, found: Found, known: Item | None) -> FileState:
    """Compare a file with the journal's copy, `known`."""
    problem = str(found) if isinstance(found, NotAFile) else None
    if isinstance(found, bytes):
        try:
            return _judge_bytes(key, found, known)
        except InvalidInput as error:
            # A signal handler's ValueError looks like the file's, but does not come again.
            try:
                _judge_bytes(key, found, known)
            except InvalidInput:
                problem = str(error)
            else:
                raise
    return FileState("restore" if known else "lose", known, problem)


def _judge_bytes(key: str, found: bytes, known: Item | None) -> FileState:
    item = parse(key, found)
    data, before = dump(item), dump(known) if known else b""
    if data == before:
        return FileState("same", item)
    if len(data) > len(before):  # indenting can make a small file too large to read back
        check_size(data, "written out, it")
    if known and item.revision < known.revision:
        raise InvalidInput(
            f"it holds revision {item.revision}, and the board has {known.revision}: "
            "it was saved from an old copy"
        )
    return FileState("edit", item)


def is_spliced(data: bytes, versions: Sequence[bytes]) -> bool:
    """Whether an interrupted write explains `data`: a few pieces, each zeros or from a version."""
    at, zeros = 0, bytes(len(data))
    for _ in range(len(data) // _SECTOR + 3):
        reached = max(first_difference(data, version, at) for version in (*versions, zeros))
        if reached >= len(data) or reached == at:
            return reached >= len(data)
        at = reached
    return False


def first_difference(a: bytes, b: bytes, start: int = 0) -> int:
    """The first offset from `start` at which `a` and `b` differ, or either has ended.

    It takes time in proportion to the length that they share.
    """
    end, step = min(len(a), len(b)), _SECTOR
    while start < end:
        stop = min(start + step, end)
        if a[start:stop] == b[start:stop]:
            start, step = stop, min(2 * step, _LONGEST_COMPARISON)
        elif stop - start > 1:
            end, step = stop, (stop - start) // 2
        else:
            break
    return start
