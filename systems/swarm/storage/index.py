"""The index of tasks and records. It is a function of their latest states, and can be rebuilt.

Keys in the tree, beside those of schedule.py (b, g, q, w) and streams.py (e, f, p):

    i<id>              the task's slot        t<slot>            its row
    n<parent>          counts by status       m<parent> <slot>   a parent's children
    d<node> <slot>     who waits for a node   u<slot> <node>     what a task waits for
    s<status><slot>    tasks of a rare status, with running ones under one code
    r<key>             a record's position and checksum
    ~<name>            a note of the engine's own

A *node* is a task's id, or `*<parent>` for all the children of a parent.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from swarm.storage.rows import (
    CODE,
    COMPLETED,
    ENDED_CODES,
    PENDING,
    RUNNING_CODES,
    STATUSES,
    Row,
    id_term,
    id_text,
    parse_row,
    slot,
    term,
)
from swarm.storage.schedule import Schedule, milliseconds
from swarm.storage.tree import END, StalePage, Tree
from swarm.task import Task, TaskStatus
from swarm.transitions import due_at

CHILDREN = "*"
_SPILL_LINES = 4096
_CLAIMS = "s" + CODE[TaskStatus.CLAIMED]
_LISTS = {
    code: _CLAIMS if code in RUNNING_CODES else "s" + code
    for code in CODE.values()
    if code not in (PENDING, COMPLETED)
}


class Stored(NamedTuple):
    """Where a record's latest state is in the journal, and the checksum of its file."""

    position: int
    crc: str


class Index:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.schedule = Schedule(tree)
        self.moved = False  # whether the schedule has changed, though no task has
        self._recent: Row | None = None  # a change reads one row several times

    def row(self, slot: str) -> Row | None:
        if self._recent and self._recent.slot == slot:
            return self._recent
        value = self.tree.get("t" + slot)
        self._recent = row = parse_row(slot, value) if value else None
        return row

    def listed_row(self, slot: str) -> Row:
        """The row of a slot that the index itself gave."""
        row = self.row(slot)
        if row is None:
            raise StalePage(f"row {slot} is missing")
        return row

    def find(self, task_id: str) -> Row | None:
        """The task with this id, or with one that differs only in letter case."""
        return self.row_of(id_term(task_id))

    def row_of(self, node: str) -> Row | None:
        found = self.tree.get("i" + node)
        return self.listed_row(found) if found else None

    def rows(
        self,
        parent: str = "",
        status: TaskStatus | None = None,
        after: str = "",
        backwards: bool = False,
    ) -> Iterator[Row]:
        """Rows in posting order, past the slot `after`. `status` narrows the walk if it can."""
        prefix = f"m{parent} " if parent else _LISTS.get(CODE[status], "t") if status else "t"
        tree = self.tree
        items = (
            tree.items_backwards(prefix, after or END) if backwards else tree.items(prefix, after)
        )
        for key, value in items:
            yield parse_row(key, value) if prefix == "t" else self.listed_row(key)

    def claims(self, with_resources: bool = False) -> list[str]:
        """The slots of the running tasks."""
        return [key for key, value in self.tree.items(_CLAIMS) if value or not with_resources]

    def counts(self, parent: str = "") -> list[int]:
        """Tasks by status, in the order of STATUSES, on the whole board or under one parent."""
        value = self.tree.get("n" + parent)
        return list(map(int, value.split(" "))) if value else [0] * len(STATUSES)

    def dependents(self, node: str) -> list[str]:
        prefix = f"d{node} "
        if self.tree.first(prefix, prefix + END) is None:
            return []
        return [key for key, _ in self.tree.items(prefix)]

    def upstream(self, row: Row) -> list[str]:
        return [key for key, _ in self.tree.items(f"u{row.slot} ")] if row.links else []

    def is_met(self, node: str) -> bool:
        if node.startswith(CHILDREN):
            return _all_complete(self.counts(node[1:]))
        row = self.row_of(node)
        return row is not None and row.status == COMPLETED

    def put(self, task: Task, position: int, crc: str, old: Row | None) -> None:
        """Make the index describe `task`. `old` is its present row, freshly read."""
        tree, key = self.tree, slot(task.sequence)
        links, unmet = "", "0"
        if task.depends_on or task.after_children_of or (old and old.links):
            links, unmet = self._link(task, key, old)
        status = CODE[task.status]
        due = 0.0 if status in ENDED_CODES else due_at(task)
        due_text = milliseconds(due) if due else ""
        assignee, action = term(task.assignee), term(task.action)
        resource = term(task.resources[0]) if task.resources else ""
        place = self.schedule.place_for(status, unmet, due_text)
        row = Row(
            key,
            self.schedule.gate_for(assignee, action, resource) if place is None else place,
            unmet,
            status,
            str(position),
            crc,
            due_text,
            f"{task.priority:03d}",
            term(task.task_type),
            term(task.parent_id),
            assignee,
            action,
            ",".join(sorted(set(map(term, task.labels)))) if task.labels else "",
            resource,
            links,
            old.name if old else id_text(task.task_id),
        )
        if old is None:
            tree.add("i" + id_term(task.task_id), key)
        self._replace(old, row)
        self._account(task.task_id, old, row)

    def remove(self, old: Row) -> None:
        self._unlink(old)
        self.tree.remove("i" + id_term(old.task_id))
        self.tree.remove("t" + old.slot)
        self.schedule.leave(old)
        self._recent = None
        self._account(old.task_id, old, None)

    def wake(self, now: float) -> None:
        """Move the tasks whose timers have run out into their lanes."""
        while due := self.schedule.first_due(now):
            row = self.listed_row(due)
            self.move(row, self.schedule.gate_for(row.assignee, row.action, row.resource))

    def move(self, row: Row, place: str) -> None:
        self.moved = True
        self._replace(row, row._replace(place=place))

    def record(self, key: str) -> Stored | None:
        value = self.tree.get("r" + key)
        return _stored(value) if value else None

    def record_keys(self, prefix: str) -> list[str]:
        return [prefix + key for key, _ in self.tree.items("r" + prefix)]

    def put_record(self, key: str, position: int, crc: str) -> None:
        self.tree.put("r" + key, f"{position} {crc}")

    def remove_record(self, key: str) -> None:
        self.tree.remove("r" + key)

    def note(self, name: str) -> str | None:
        return self.tree.get("~" + name)

    def set_note(self, name: str, value: str) -> None:
        self.tree.put("~" + name, value)

    def keep_small(self) -> None:
        """A sorted list grows dear, so a large transaction spills as it goes."""
        if len(self.tree.added) + len(self.tree.removed) > _SPILL_LINES:
            self.tree.spill()

    def _replace(self, old: Row | None, row: Row) -> None:
        self.keep_small()
        if old:
            self.schedule.leave(old)
            self.tree.put("t" + row.slot, " ".join(row[1:]))
        else:
            self.tree.add("t" + row.slot, " ".join(row[1:]))
        self.schedule.enter(row)
        self._recent = row

    def _link(self, task: Task, key: str, old: Row | None) -> tuple[str, str]:
        """Record what `task` waits for. Returns its `links` and `unmet`."""
        nodes = sorted(set(map(id_term, task.depends_on)))
        if task.after_children_of:
            nodes.append(CHILDREN + term(task.after_children_of))
        links = (
            hashlib.blake2b(" ".join(nodes).encode(), digest_size=6).hexdigest() if nodes else ""
        )
        if old and old.links == links:
            return links, old.unmet
        if old:
            self._unlink(old)
        for node in nodes:
            self.tree.add(f"d{node} {key}")
            self.tree.add(f"u{key} {node}")
            self.keep_small()
        return links, str(sum(not self.is_met(node) for node in nodes))

    def _unlink(self, row: Row) -> None:
        for node in self.upstream(row):
            self.tree.remove(f"d{node} {row.slot}")
            self.tree.remove(f"u{row.slot} {node}")

    def _account(self, task_id: str, old: Row | None, new: Row | None) -> None:
        """Carry a change of one row to the lists, the counts and the tasks that wait for it."""
        tree = self.tree
        if old and old.status in _LISTS:
            tree.remove(_LISTS[old.status] + old.slot)
        if new and new.status in _LISTS:
            tree.add(_LISTS[new.status] + new.slot, new.resource)
        before, left = (old.status, old.parent) if old else (None, "")
        after, joined = (new.status, new.parent) if new else (None, "")
        if before != after:
            self._count("", before, after)
            if COMPLETED in (before, after):
                self._settle(id_term(task_id), after == COMPLETED)
        if left == joined:
            if joined and before != after:
                self._count(joined, before, after)
            return
        if old and left:
            tree.remove(f"m{left} {old.slot}")
            self._count(left, before, None)
        if new and joined:
            tree.add(f"m{joined} {new.slot}")
            self._count(joined, None, after)

    def _count(self, parent: str, before: str | None, after: str | None) -> None:
        value = self.tree.get("n" + parent)
        counts = value.split(" ") if value else ["0"] * len(STATUSES)
        was_met = parent and _all_complete(list(map(int, counts)))
        if before:
            counts[int(before)] = str(int(counts[int(before)]) - 1)
        if after:
            counts[int(after)] = str(int(counts[int(after)]) + 1)
        if after or set(counts) != {"0"}:
            self.tree.put("n" + parent, " ".join(counts))
        else:
            self.tree.remove("n" + parent)
        if parent and was_met != _all_complete(list(map(int, counts))):
            self._settle(CHILDREN + parent, not was_met)

    def _settle(self, node: str, met: bool) -> None:
        schedule = self.schedule
        for key in self.dependents(node):
            row = self.listed_row(key)
            unmet = str(int(row.unmet) + (-1 if met else 1))
            place = schedule.place_for(row.status, unmet, row.due)
            if place is None:
                place = schedule.gate_for(row.assignee, row.action, row.resource)
            self._replace(row, row._replace(place=place, unmet=unmet))


def _all_complete(counts: list[int]) -> bool:
    return counts[int(COMPLETED)] == sum(counts)


def _stored(value: str) -> Stored:
    position, crc = value.split(" ")
    return Stored(int(position), crc)
