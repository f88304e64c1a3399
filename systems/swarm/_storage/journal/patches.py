"""Journal entries that hold only what changed in a task, and how whole tasks are rebuilt from them.

A *patch* applies to the state at the position `base`, which is a whole task or another patch. To
keep that chain short, every 32nd revision is a patch on the state 32 revisions back, every 1,024th
on the state 1,024 back, and so on: a chain has at most 31 links for each power of 32.
"""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from swarm._storage.files import task_files
from swarm._storage.files.task_files import Differences, one_line
from swarm._storage.journal.segments import REMOVALS, SPAN, Entry
from swarm.task import FIELDS, Task, dump, load, to_line

Fields = dict[str, Any]
EntryAt = Callable[[int], Entry | None]  # reads the journal, or a part of it that is in memory

_SMALL_TASK = 4096
_FAN_OUT = 32
_CACHED_BYTES = 32 * 1024 * 1024
# In a file, this stands only between the items of a field's list. task_files.py defines a member.
_BETWEEN_ITEMS = re.compile(rb",\n    (?! )")
_LIST_START, _LIST_END = b'": [\n    ', b"\n  ]"

_Growth = dict[bytes, tuple[int, int]]  # by a list's name, how many items it lost and gained


def is_better_whole(size: int, revision: int, prev: int, at: int) -> bool:
    """Whether to write this revision of a task whole, given the size of its file so far.

    A small task is written whole where a patch would have to reach over several revisions, or into
    an earlier segment. That keeps its history within one segment.
    """
    return size <= _SMALL_TASK and (revision % _FAN_OUT == 0 or prev // SPAN != at // SPAN)


def make(
    differences: Differences, file: bytes, task: Task, prev: int, entry_at: EntryAt
) -> tuple[bytes, int] | None:
    """The data and the base of a patch, or None if the task has to be written whole.

    `differences` lead from the state at the position `prev` to `task`, whose file is `file`.
    """
    before, changed = differences
    growth: _Growth = {}
    if _LIST_END in b"".join(before):
        for was, member in zip(before, changed, strict=True):
            if counts := _growth(was, member):
                growth[_name(member)] = counts
    if task.revision % _FAN_OUT == 0:
        replaced = set(map(_name, changed)) - growth.keys()
        if not (prev := _merge(replaced, growth, task, prev, entry_at)):
            return None
        names = replaced | growth.keys()
        changed = [member for member in task_files.members(file) if _name(member) in names]
    if growth:
        return _encode(changed, growth), prev
    return b'{"set":{"%b}}' % one_line(b',"'.join(changed)), prev


def _name(member: bytes) -> bytes:
    return member[: member.index(b'": ')]


def _items(member: bytes) -> list[bytes]:
    """Empty unless it is a list of the task's own. An unknown field's name may need escaping."""
    name = _name(member)
    if not member.startswith(_LIST_START, len(name)) or name.decode() not in FIELDS:
        return []
    return _BETWEEN_ITEMS.split(member[len(name) + len(_LIST_START) : -len(_LIST_END)])


def _growth(old: bytes, new: bytes) -> tuple[int, int] | None:
    """For a list that gained items at its end, and lost at most its first, as `attempts` does."""
    if old.endswith(_LIST_END) and old.startswith(_name(new) + _LIST_START):
        before, after = _items(old), _items(new)
        for dropped in (0, 1):
            if (kept := before[dropped:]) and after[: len(kept)] == kept:
                return dropped, len(after) - len(kept)
    return None


def _encode(changed: list[bytes], growth: _Growth) -> bytes:
    parts: dict[bytes, list[bytes]] = {b"set": [], b"drop": [], b"append": []}
    for member in changed:
        name = _name(member)
        dropped, gained = growth.get(name, (0, 0))
        items = _items(member) if name in growth else []
        if gained >= len(items):
            parts[b"set"].append(b'"' + member)
            continue
        parts[b"append"].append(b'"%b":[%b]' % (name, b",".join(items[len(items) - gained :])))
        if dropped:
            parts[b"drop"].append(b'"%b":%d' % (name, dropped))
    found = (b'"%b":{%b}' % (name, b",".join(each)) for name, each in parts.items() if each)
    return one_line(b"{%b}" % b",".join(found))


def _merge(replaced: set[bytes], growth: _Growth, task: Task, base: int, entry_at: EntryAt) -> int:
    """Add what the last links of the chain changed, and return the base before them.

    That is 0 if the journal is damaged there, which a whole task mends.
    """
    stride = _FAN_OUT
    while task.revision % (stride * _FAN_OUT) == 0:
        stride *= _FAN_OUT
    while (link := entry_at(base)) and link.key == task.task_id and link.base < base:
        patch = from_json(link.data) if link.base else None
        if patch is None or patch["set"]["revision"] % stride == 0:
            for name in replaced:
                growth.pop(name, None)
            return base
        if not patch["set"].keys() <= set(FIELDS):
            break
        replaced.update(name.encode() for name in patch["set"])
        for field, items in patch.get("append", {}).items():
            dropped, gained = growth.get(field.encode(), (0, 0))
            dropped += patch.get("drop", {}).get(field, 0)
            growth[field.encode()] = dropped, gained + len(items)
        base = link.base
    return 0


def chain(entry_at: EntryAt, entry: Entry, known: int = 0) -> list[Entry] | None:
    """`entry` and its bases, back to a whole task or to the patch that applies to `known`.

    None if one of them is damaged or has been pruned.
    """
    links = [entry]
    while entry.base and entry.base != known:
        base = entry_at(entry.base) if entry.base < entry.position else None
        if base is None or base.key != entry.key or base.verb in REMOVALS:
            return None
        links.append(entry := base)
    return links


class States:
    """Rebuilds the state that an entry led to. Read in order, each patch is applied only once."""

    def __init__(self, entry_at: EntryAt) -> None:
        self._entry_at = entry_at
        self._latest: dict[str, tuple[int, bytes]] = {}  # by key, a position and the state there
        self._size = 0

    def data(self, entry: Entry) -> bytes | None:
        """The whole task or record on one line, or None if a base is damaged or has been pruned."""
        if not entry.base:
            return entry.data
        position, data = self._latest.get(entry.key, (0, b""))
        links = chain(self._entry_at, entry, position)
        if links is None:
            return None
        fields = from_json(data) if links[-1].base else _complete(links.pop().data)
        for link in reversed(links):
            _apply(fields, from_json(link.data))
        data = to_line(fields)
        self._size += len(data)
        if self._size > _CACHED_BYTES:
            self._latest, self._size = {}, len(data)
        self._latest[entry.key] = entry.position, data
        return data

    def task(self, entry: Entry) -> Task | None:
        data = self.data(entry)
        return None if data is None else load(data)


def _complete(whole: bytes) -> Fields:
    """The fields of a whole entry, with those that were added since it was written."""
    fields: Fields = from_json(whole)
    if tuple(fields)[: len(FIELDS)] != FIELDS:
        fields = from_json(dump(load(whole)))
    return fields


def _apply(fields: Fields, patch: Fields) -> None:
    fields.update(patch["set"])
    for name, count in patch.get("drop", {}).items():
        del fields[name][:count]
    for name, items in patch.get("append", {}).items():
        fields[name] += items
