"""Reading and changing a task file that the board wrote itself, and a checksum vouches for.

Its layout is known and its values were checked before, so most of the work can be skipped. The
results are the same as those of `load` and `dump` in task.py.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, count, islice
from operator import is_not, itemgetter, ne

from pydantic_core import from_json, to_json

from swarm import task as tasks
from swarm.task import (
    AUTHOR_FIELDS,
    FIELDS,
    OWN_FIELDS,
    PARTS,
    Task,
    TaskStatus,
    dump,
    to_line,
    unchecked,
)

# A file is indented, and JSON has no raw newline in a string, so this stands only between a task's
# fields. A *member* is one field as it stands in a file, less the quote that opens its name.
BETWEEN_MEMBERS = b',\n  "'
_OPENING, _CLOSING = b'{\n  "', b"\n}\n"
_INSIDE = slice(len(_OPENING), -len(_CLOSING))
_ALL_FIELDS = set(FIELDS)
_own_of = itemgetter(*OWN_FIELDS)
_STATUSES = {status.value: status for status in TaskStatus}

Differences = tuple[list[bytes], list[bytes]]  # the members that were replaced, before and after


def read(file: bytes) -> Task:
    fields = from_json(file)
    if len(fields) > len(FIELDS):
        return tasks.validated(fields)  # pydantic sorts out the unknown fields
    for name in compress(PARTS, tasks.parts_of(fields)):
        build, value = PARTS[name].__pydantic_validator__.validate_python, fields[name]
        fields[name] = list(map(build, value)) if type(value) is list else build(value)
    fields["status"] = _STATUSES[fields["status"]]
    return unchecked(fields, {}, _ALL_FIELDS.copy())  # an assignment may add to it


def one_line(indented: bytes) -> bytes:
    """JSON holds no raw newline in a string, so this changes no value."""
    return indented.replace(b"\n  ", b"").replace(b"\n", b"")


class Template:
    """Makes the file, and the journal's line, of tasks that differ from one in `OWN_FIELDS`."""

    def __init__(self, file: bytes) -> None:
        parts = members(file.replace(b"%", b"%%"))
        for name in OWN_FIELDS:
            placeholder = b'": %d' if name == "sequence" else b'": %b'
            parts[FIELDS.index(name)] = name.encode() + placeholder
        self._file = _OPENING + BETWEEN_MEMBERS.join(parts) + _CLOSING
        self._line = one_line(self._file)

    def fill(self, task: Task) -> tuple[bytes, bytes]:
        task_id, payload, created_at, sequence, fingerprint = _own_of(task.__dict__)
        name, rest = to_line(task_id), (to_json(created_at), sequence, to_json(fingerprint))
        indented = _indented(payload)
        return self._file % (name, indented, *rest), self._line % (name, one_line(indented), *rest)


def members(file: bytes) -> list[bytes]:
    return file[_INSIDE].split(BETWEEN_MEMBERS)


def compare(file: bytes, new: Task) -> tuple[bytes, Differences | None]:
    """The file of `new`, and how it differs from `file`: None if in its unknown fields."""
    data = dump(new)
    before, after = members(file), members(data)
    if before[len(FIELDS) :] != after[len(FIELDS) :]:
        return data, None
    changed = list(map(ne, before, after))
    return data, (list(compress(before, changed)), list(compress(after, changed)))


class Splicer:
    """`compare`, for states that transitions have made. Use one for all the tasks of a batch.

    A transition changes nothing in place, and none of the author's fields. So only the board's
    fields that hold another object are serialized, which spares a claim the cost of the payload.
    A value that an earlier task got too is not serialized again.
    """

    _names: Sequence[str] = ()  # of the fields that were last serialized together
    _values: list[object]
    _members: list[bytes]

    def splice(self, file: bytes, old: Task, new: Task) -> tuple[bytes, Differences | None]:
        """`old` is the task in `file`."""
        fields = new.__dict__
        kept_by_board = islice(reversed(fields.values()), len(FIELDS) - len(AUTHOR_FIELDS))
        is_replaced = bytes(map(is_not, kept_by_board, reversed(old.__dict__.values())))
        names, places = _locate(is_replaced, len(new.__pydantic_extra__ or ()))
        values = list(map(fields.__getitem__, names))
        if names is self._names:
            after = self._members.copy()
            for at in compress(count(), map(is_not, values, self._values)):
                after[at] = b'%b": %b' % (names[at].encode(), _indented(values[at]))
        else:
            after = members(dump(unchecked(dict(zip(names, values, strict=True)), {}, _ALL_FIELDS)))
            self._names, self._values, self._members = names, values, after
        parts = file[_INSIDE].rsplit(BETWEEN_MEMBERS, -places[0])
        before = list(map(parts.__getitem__, places))
        for at, place in enumerate(places):
            parts[place] = after[at]
        return _OPENING + BETWEEN_MEMBERS.join(parts) + _CLOSING, (before, after)


def _indented(value: object) -> bytes:
    return to_line(value, 2).replace(b"\n", b"\n  ")


@lru_cache(maxsize=256)
def _locate(is_replaced: bytes, unknown: int) -> tuple[list[str], list[int]]:
    """The names of the flagged fields and of `revision`, and their places among a file's members.

    Flags and places count from the end, where most changes are, so that the rest need not be split.
    """
    fields = [-back for back, flag in enumerate(is_replaced, 1) if flag or back == 1][::-1]
    return [FIELDS[at] for at in fields], [at - unknown for at in fields]
