"""The index of tasks and records. It is a function of their latest states, and can be rebuilt.

Keys in the tree, beside those of queues.py (b, g, q, w, G, V, X, Y, Z), holdings.py (H, I, J),
counts.py (k, m, n, s), streams.py (e, f, p) and records.py (c, j, P):

    i<id>              the task's row key     t<key>             its row
    d<node> <key>      who waits for a node   u<key> <node>      what a task waits for
    r<name>            a record's position and checksum
    a<agent>           a name that a task has carried; it outlives the task, until a rebuild
    o<key>             the plan and the id of a task that was imported
    ~<name>            a note of the engine's own

A *node* is a task's id, or `*<parent>` for all the children of a parent.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from swarm._rules.transitions import due_at, holds_resources
from swarm._storage.files.directory import RECORDS
from swarm._storage.index import records
from swarm._storage.index.counts import LIST_BY_STATUS, RUNNING_LIST, Counts, RowChange
from swarm._storage.index.holdings import Holdings, resource_term
from swarm._storage.index.queues import Queues, milliseconds
from swarm._storage.index.rows import (
    ANY_END,
    BLOCKED,
    CODE,
    COMPLETED,
    ENDED_CODES,
    HELD,
    MAX_ROW_RESOURCES,
    NOWHERE,
    PENDING,
    RUNNING_CODES,
    TIMER,
    Row,
    id_term,
    id_text,
    make_row,
    row_key,
    term,
)
from swarm._storage.index.tree import END, StalePage, Tree
from swarm.task import Task, TaskStatus

CHILDREN = "*"
ORIGIN_FIELD = "imported_from"  # an extra field of a task, in which "plan" names its plan
# Collections of records that decide which ready tasks can be claimed.
ACTIONS, LIMITS, LIMIT_PATTERNS = "actions", "limits", "limit-patterns"
_LIMIT_KEYS = (f"{RECORDS}/{LIMITS}/", f"{RECORDS}/{LIMIT_PATTERNS}/")
_SPILL_LINES = 4096
_CACHED_ROWS = 1024
# Where a task is, if its status alone decides that.
_PLACES = {code: TIMER if code in RUNNING_CODES else NOWHERE for code in CODE.values()}
del _PLACES[PENDING], _PLACES[HELD]


class _Met(NamedTuple):
    """Whether a node's dependents may run, for each value of `wait_for`."""

    completed: bool
    ended: bool


_UNMET = _Met(False, False)
_MET_BY_STATUS: dict[str | None, _Met] = {
    None: _UNMET,
    **{code: _Met(code == COMPLETED, code in ENDED_CODES) for code in CODE.values()},
}
_ENDED_PLACES = tuple(map(int, ENDED_CODES))


class RecordRow(NamedTuple):
    """Where a record's latest state is in the journal, and the checksum of its file."""

    position: int
    crc: str


class Index:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.queues, self.holdings = Queues(tree), Holdings(tree)
        self.moved = False  # whether a task changed queues, though not its state
        self._rows: dict[str, Row] = {}  # a change reads one row several times
        self._counts = Counts(tree)
        self._known_agent: str | None = None
        self._deferred_ids: dict[str, str] | None = None  # by term, the row key

    def row(self, key: str) -> Row | None:
        row = self._rows.get(key)
        if row is None and (value := self.tree.get("t" + key)):
            row = make_row([key, *value.split(" ")])
            self._remember(row)
        return row

    def listed_row(self, key: str) -> Row:
        """The row of a key that the index itself gave."""
        row = self._rows.get(key) or self.row(key)
        if row is None:
            raise StalePage(f"row {key} is missing")
        return row

    def find(self, task_id: str) -> Row | None:
        """The task with this id, or with one that differs only in letter case."""
        return self.row_of(id_term(task_id))

    def row_of(self, node: str) -> Row | None:
        found = (self._deferred_ids and self._deferred_ids.get(node)) or self.tree.get("i" + node)
        return self.listed_row(found) if found else None

    def rows(
        self,
        parent: str = "",
        status: TaskStatus | None = None,
        after: str = "",
        backwards: bool = False,
    ) -> Iterator[Row]:
        """Rows in posting order, past the key `after`. `status` narrows the walk if it can."""
        prefix = LIST_BY_STATUS.get(CODE[status], "t") if status else "t"
        if parent:
            prefix = f"m{parent} "
        tree = self.tree
        items = (
            tree.items_backwards(prefix, after or END) if backwards else tree.items(prefix, after)
        )
        for key, value in items:
            yield make_row([key, *value.split(" ")]) if prefix == "t" else self.listed_row(key)

    def claims(self) -> list[str]:
        """The row keys of the running tasks."""
        return [key for key, _ in self.tree.items(RUNNING_LIST)]

    def count_running(self) -> int:
        counts = self.counts()
        return sum(counts[int(code)] for code in RUNNING_CODES)

    def counts(self, parent: str = "") -> list[int]:
        """Tasks by status, in the order of STATUSES, on the whole board or under one parent."""
        return self._counts.of(parent)

    def parents(self, after: str = "") -> Iterator[tuple[str, list[int]]]:
        """Each parent's term past `after`, in order, with its `counts`."""
        return self._counts.parents(after)

    def dependents(self, node: str) -> list[str]:
        prefix = f"d{node} "
        if self.tree.first(prefix, prefix + END) is None:
            return []
        return [key for key, _ in self.tree.items(prefix)]

    def upstream(self, row: Row) -> list[str]:
        return [key for key, _ in self.tree.items(f"u{row.key} ")] if row.links else []

    def is_met(self, node: str, any_end: bool) -> bool:
        if node.startswith(CHILDREN):
            met = _met_by_counts(self.counts(node[1:]))
        else:
            row = self.row_of(node)
            met = _MET_BY_STATUS[row.code if row else None]
        return met.ended if any_end else met.completed

    def waiting_with(self, unique: str) -> Iterator[Row]:
        """The PENDING and HELD tasks that have this unique key, oldest first."""
        return (self.listed_row(key) for key, _ in self.tree.items(f"k{term(unique)} "))

    def imported_except(self, listed: Iterable[tuple[str, str]]) -> list[str]:
        skipped = {f"{term(plan)} {id_text(task_id)}" for plan, task_id in listed}
        keys = [key for key, value in self.tree.items("o") if value not in skipped]
        return [self.listed_row(key).task_id for key in keys]

    def knows_agent(self, name: str) -> bool:
        """Whether a task has been assigned to this name, or claimed under it."""
        return self.tree.get("a" + term(name)) is not None

    def agents(self) -> Iterator[str]:
        """The names that `knows_agent` knows, cut to 60 characters."""
        return (unquote(name) for _, name in self.tree.items("a"))

    def put(self, task: Task, position: int, crc: str, old: Row | None) -> None:
        """Make the index describe `task`. `old` is its present row, freshly read."""
        self._account([self._put(task, position, crc, old)])

    def add(self, tasks: list[tuple[Task, int, str]]) -> None:
        """`put` for one of `runs_of` new tasks that wait for nothing."""
        _, first = change = self._put(*tasks[0], None)
        changes = [change]
        for task, position, crc in tasks[1:]:
            if first is None or first.resources:  # its place depends on the task before it
                changes.append(self._put(task, position, crc, None))
                continue
            key, name = row_key(task.sequence), id_text(task.task_id)
            row = make_row((key, *first[1:4], str(position), crc, *first[6:-1], name))
            self._replace(None, row)
            changes.append((None, row))
        self._account(changes)

    def advance(self, tasks: Iterable[tuple[Task, int, str, Row]]) -> None:
        """`put` for tasks in which nothing that the author set has changed. It is much cheaper."""
        changes: list[RowChange] = []
        for task, position, crc, old in tasks:
            status, due = _state(task)
            place = _PLACES.get(status)
            if place is None:
                place = self._place(status, old.unmet, due, old.routing)
            row = make_row((old.key, place, old.unmet, status, str(position), crc, due, *old[7:]))
            self._replace(old, row)
            if old.resources:
                self._hold(old.key, task)
            if status != old.code:
                changes.append((old, row))
                if old.code not in RUNNING_CODES:
                    self._note_agent(task.claimed_by)
        if changes:
            self._account(changes)

    def remove(self, old: Row) -> None:
        self._unlink(old)
        self.store_ids()
        self.tree.remove("i" + id_term(old.task_id))
        self.tree.remove("t" + old.key)
        self._set_plan(old, None)
        self.queues.leave(old)
        if old.resources:
            self._hold(old.key, None)
        self._rows.pop(old.key, None)
        self._account([(old, None)])

    def wake(self, now: float) -> None:
        """Make ready the tasks whose timers have run out, and those parked until now."""
        while due := self.queues.first_due(now):
            row = self.listed_row(due)
            self.move(row, self.queues.ready_place(*row.routing))
            if row.resources and row.code != PENDING:  # a lapsed claim can be displaced
                for resource in self.holdings.terms(row.key):
                    self.queues.unpark_behind(resource)
        self.moved |= self.queues.unpark_due(now)

    def move(self, row: Row, place: str) -> None:
        self.moved = True
        self._replace(row, row._replace(place=place))

    def record(self, key: str) -> RecordRow | None:
        value = self.tree.get("r" + key)
        position, _, crc = (value or "").partition(" ")
        return RecordRow(int(position), crc) if value else None

    def record_keys(self, prefix: str) -> list[str]:
        return [prefix + key for key, _ in self.tree.items("r" + prefix)]

    def put_record(
        self, key: str, position: int, crc: str, name: str, data: Mapping[str, object]
    ) -> None:
        self.tree.put("r" + key, f"{position} {crc}")
        self._record_changed(key, name, data)

    def remove_record(self, key: str) -> None:
        self.tree.remove("r" + key)
        self._record_changed(key, "", {})

    def has_records(self, collection: str) -> bool:
        if not self.tree.has_any("r"):
            return False
        prefix = f"r{RECORDS}/{collection}/"
        return self.tree.first(prefix, prefix + END) is not None

    def note(self, name: str) -> str | None:
        return self.tree.get("~" + name)

    def set_note(self, name: str, value: str) -> None:
        self.tree.put("~" + name, value)

    def remove_note(self, name: str) -> None:
        self.tree.remove("~" + name)

    def defer_ids(self) -> None:
        """Keep the ids of new tasks out of the tree until `store_ids`.

        Ids come in random order, so each spill of a large batch would rewrite most of their pages.
        """
        self._deferred_ids = self._deferred_ids or {}

    def store_ids(self) -> None:
        ids, self._deferred_ids = self._deferred_ids, None
        if ids:
            for node in sorted(ids):
                self.tree.add("i" + node, ids[node])
                self.keep_small()

    def keep_small(self) -> None:
        """Inserting into a sorted list is O(n), so a large transaction spills it early."""
        if len(self.tree.added) + len(self.tree.removed) > _SPILL_LINES:
            self.tree.spill()

    def _put(self, task: Task, position: int, crc: str, old: Row | None) -> RowChange:
        key = row_key(task.sequence)
        links, unmet = "", "0"
        if task.depends_on or task.after_children_of or (old and old.links):
            links, unmet = self._link(task, key, old)
        status, due = _state(task)
        resources = ""
        if task.resources:
            resources = "+".join(map(resource_term, task.resources[:MAX_ROW_RESOURCES]))
        assignee = term(task.assignee)
        routing = assignee, "1" if task.argv else "", term(task.action), resources
        fields = (
            key,
            self._place(status, unmet, due, routing),
            unmet,
            status,
            str(position),
            crc,
            due,
            str(task.priority).zfill(3),
            term(task.task_type),
            term(task.parent_id),
            *routing,
            ",".join(sorted(set(map(term, task.labels)))) if task.labels else "",
            links,
            term(task.unique) if task.unique else "",
            old.name if old else id_text(task.task_id),
        )
        row = make_row(fields)
        if assignee or task.claimed_by:
            self._note_agent(task.assignee)
            self._note_agent(task.claimed_by)
        self._replace(old, row)
        if old or task.__pydantic_extra__:
            self._set_plan(row, task)
        is_new_and_pending = old is None and status == PENDING
        if (resources or (old and old.resources)) and not is_new_and_pending:
            self._hold(key, task)
        return old, row

    def _hold(self, key: str, task: Task | None) -> None:
        """Make the holdings describe `task`, and unpark the tasks that wait for what it frees."""
        holder = task if task and holds_resources(task) else None
        for resource in self.holdings.set(key, holder):
            self.queues.unpark_behind(resource)

    def _set_plan(self, row: Row, task: Task | None) -> None:
        extra = task.__pydantic_extra__ if task else None
        origin = extra.get(ORIGIN_FIELD) if extra else None
        if isinstance(origin, dict) and isinstance(plan := origin.get("plan"), str):
            self.tree.put("o" + row.key, f"{term(plan)} {row.name}")
        elif self.tree.has_any("o") and self.tree.get("o" + row.key):
            self.tree.remove("o" + row.key)

    def _record_changed(self, key: str, name: str, data: Mapping[str, object]) -> None:
        records.describe(self.tree, key, name, data)
        if key.startswith(_LIMIT_KEYS):
            self.queues.unpark_all()
        elif key.startswith(f"{RECORDS}/{ACTIONS}/"):
            self.queues.forget_levels()

    def _replace(self, old: Row | None, row: Row) -> None:
        tree = self.tree
        if len(tree.added) > _SPILL_LINES or len(self._rows) > _CACHED_ROWS:
            self.keep_small()
            self._rows.clear()
        if old:
            self.queues.leave(old)
            tree.put("t" + row.key, " ".join(row[1:]))
        else:
            tree.add("t" + row.key, " ".join(row[1:]))
            if self._deferred_ids is None:
                tree.add("i" + id_term(row.task_id), row.key)
            else:
                self._deferred_ids[id_term(row.task_id)] = row.key
        if row.place:
            self.queues.enter(row)
        self._rows[row.key] = row

    def _remember(self, row: Row) -> None:
        if len(self._rows) >= _CACHED_ROWS:
            self._rows.clear()
        self._rows[row.key] = row

    def _link(self, task: Task, key: str, old: Row | None) -> tuple[str, str]:
        """Record what `task` waits for. Returns its `links` and `unmet`."""
        nodes = sorted(set(map(id_term, task.depends_on)))
        if task.after_children_of:
            nodes.append(CHILDREN + term(task.after_children_of))
        links = (
            hashlib.blake2b(" ".join(nodes).encode(), digest_size=6).hexdigest() if nodes else ""
        )
        any_end = task.wait_for == "ended"
        if links and any_end:
            links = ANY_END + links
        if old and old.links == links:
            return links, old.unmet
        if old:
            self._unlink(old)
        for node in nodes:
            self.tree.add(f"d{node} {key}")
            self.tree.add(f"u{key} {node}")
            self.keep_small()
        return links, str(sum(not self.is_met(node, any_end) for node in nodes))

    def _unlink(self, row: Row) -> None:
        for node in self.upstream(row):
            self.tree.remove(f"d{node} {row.key}")
            self.tree.remove(f"u{row.key} {node}")

    def _account(self, changes: list[RowChange]) -> None:
        """Carry changes of rows to the counts, and to the tasks that wait for them."""
        for parent, before, after in self._counts.update(changes):
            was, met = _met_by_counts(before), _met_by_counts(after)
            if was != met:
                self._settle(CHILDREN + parent, was, met)
        if not self.tree.has_any("d"):
            return
        for old, new in changes:
            was, met = _MET_BY_STATUS[old and old.code], _MET_BY_STATUS[new and new.code]
            if was != met and (row := new or old):
                self._settle(id_term(row.task_id), was, met)

    def _settle(self, node: str, was: _Met, met: _Met) -> None:
        """Tell the tasks that wait for `node` of a change in it."""
        for key in self.dependents(node):
            row = self.listed_row(key)
            gained = met.ended - was.ended if row.accepts_any_end else met.completed - was.completed
            if not gained:
                continue
            unmet = str(int(row.unmet) - gained)
            place = self._place(row.code, unmet, row.due, row.routing)
            self._replace(row, row._replace(place=place, unmet=unmet))

    def _place(self, status: str, unmet: str, due: str, routing: tuple[str, ...]) -> str:
        if status == HELD:
            return TIMER if due else NOWHERE
        if status != PENDING:
            return _PLACES[status]
        if unmet != "0":
            return BLOCKED
        return TIMER if due else self.queues.ready_place(*routing)

    def _note_agent(self, name: str | None) -> None:
        if name and name != self._known_agent:
            if not self.knows_agent(name):
                self.tree.add("a" + term(name), quote(name[:60]))
            self._known_agent = name


def _state(task: Task) -> tuple[str, str]:
    """A row's `status` and `due`."""
    status = CODE[task.status]
    due = 0.0 if status in ENDED_CODES else due_at(task)
    return status, milliseconds(due) if due else ""


def _met_by_counts(counts: list[int]) -> _Met:
    total = sum(counts)
    if sum([counts[place] for place in _ENDED_PLACES]) < total:
        return _UNMET
    return _Met(completed=counts[int(COMPLETED)] == total, ended=True)
