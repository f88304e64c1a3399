"""Reading and changing a task file that the board wrote itself, and a checksum vouches for.

Its layout is known and its values were checked before, so most of the work can be skipped. The
results are the same as those of `load` and `dump` in task.py.
"""

from functools import lru_cache
from itertools import compress
from operator import is_not, itemgetter, ne

from pydantic_core import from_json

from swarm.task import FIELDS, PARTS, Task, TaskStatus, dump, unchecked, validated

# A file is indented, and JSON has no raw newline in a string, so this stands only between a task's
# fields. A *member* is one field as it stands in a file, less the quote that opens its name.
BETWEEN_MEMBERS = b',\n  "'
_OPENING, _CLOSING = b'{\n  "', b"\n}\n"
_INSIDE = slice(len(_OPENING), -len(_CLOSING))
_ALL_FIELDS = set(FIELDS)
_parts_of = itemgetter(*PARTS)
_STATUSES = {status.value: status for status in TaskStatus}

Differences = tuple[list[bytes], list[bytes]]  # the members that changed, before and after


def read(file: bytes) -> Task:
    fields = from_json(file)
    if len(fields) > len(FIELDS) or any(_parts_of(fields)):
        return validated(fields)  # pydantic sorts out unknown fields, and builds the nested models
    fields["status"] = _STATUSES[fields["status"]]
    return unchecked(fields, {}, _ALL_FIELDS.copy())  # an assignment may add to it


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


def splice(file: bytes, old: Task, new: Task) -> tuple[bytes, Differences | None]:
    """`compare`, for a state that a transition made from `old`, the task in `file`.

    A transition changes nothing in place, so only the fields that hold another object are
    serialized. That spares a claim the cost of the payload.
    """
    fields, extra = new.__dict__, new.__pydantic_extra__ or {}
    names, places = _locate(bytes(map(is_not, fields.values(), old.__dict__.values())), len(extra))
    replaced = dump(unchecked({name: fields[name] for name in names}, {}, _ALL_FIELDS))
    parts = file[_INSIDE].rsplit(BETWEEN_MEMBERS, -places[0])
    before, after = [], []
    for at, member in enumerate(members(replaced)):
        if member != parts[place := places[at]]:
            before.append(parts[place])
            after.append(member)
            parts[place] = member
    return _OPENING + BETWEEN_MEMBERS.join(parts) + _CLOSING, (before, after)


@lru_cache(maxsize=256)
def _locate(is_replaced: bytes, unknown: int) -> tuple[list[str], list[int]]:
    """The names of the flagged fields and of `revision`, and their places among a file's members.

    Places are counted from the end, where most changes are, so that the rest need not be split.
    """
    flags = [*is_replaced[:-1], 1]
    places = range(-len(flags) - unknown, 0)
    return list(compress(FIELDS, flags)), list(compress(places, flags))
