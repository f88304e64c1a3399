"""Where each unfinished task stands, so that a claim never walks past those that it cannot take.

A task is in exactly one place: BLOCKED, until all that it waits for is met; on a TIMER, until its
delay ends or its claim lapses; or ready, in a queue or in a group.

A *queue* has the ready tasks of one assignee (or none), either with `argv` or without. Most tasks
are in OPEN. Each task is on several *lists* there, in order of *rank* (priority, then age): that of
all tasks, that of its type, and two for each label. search.py picks among them.

A *group* has the ready tasks that need the same action and resources, on lists like a queue's.
Only the first task of each list is also in the queue. So one key hides or shows the whole group:

- A claim that finds the resources unavailable *parks* the list. It comes back when the resource is
  released, at a given time, or when a limit changes. Bringing it back too early is harmless.
- When a claim is refused a task's action, the group is queued by the level that the action needs.
  An agent below that level then skips the whole queue.

    b<key>                                        a blocked task
    w<due><key>                                   a task on a timer
    q <list> <rank>                               the queue OPEN
    g<assignee>,<argv>,<level> <list> <rank>      any other queue
    G<action>,<assignee>,<argv>,<needs> <list> <rank>
    Y<due> <group> <list>                         parked until a time
    Z<resource> <group> <list>                    parked until a resource is released
    V<action>                                     its level, as a claim last saw it
    X<key>                                        a ready task that still has a lapsed claim
"""

import hashlib
from collections.abc import Iterator
from functools import lru_cache

from swarm._storage.index.rows import BLOCKED, PENDING, TIMER, Row
from swarm._storage.index.tree import END, Tree

OPEN, QUEUE, GROUP = "q", "g", "G"
ALL, TYPE, LABEL = "*", "=", "#"  # how the names of lists begin
GUESSED = "?"  # begins a group's `needs` until a claim finds what holds it back
_UNTIL, _BEHIND, _LEVEL, _LAPSED = "Y", "Z", "V", "X"
_DUE_DIGITS = 15


@lru_cache(maxsize=8)  # the claims of a batch lapse together
def milliseconds(moment: float) -> str:
    """Rounded down, so that a timer is never late."""
    return str(int(min(max(moment, 0.0), 9.9e11) * 1000)).zfill(_DUE_DIGITS)


class Queues:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.reshuffled = False  # whether a group was unparked, perhaps behind a running search

    def ready_place(self, assignee: str, argv: str, action: str, resources: str) -> str:
        """The queue or group for a ready task with these fields of a row."""
        if action or resources:
            needs = resources and GUESSED + self._likely_contended(resources)
            return f"{GROUP}{action},{assignee},{argv},{needs}"
        return f"{QUEUE}{assignee},{argv}," if assignee or argv else OPEN

    def enter(self, row: Row) -> None:
        tree, place = self._tree, row.place
        if place == TIMER:
            tree.add(f"{TIMER}{row.due}{row.key}", row.type)
        elif place == BLOCKED:
            tree.add(BLOCKED + row.key, row.type)
        elif place:
            rank = row.priority + row.key
            queue = self.queue_of(place) if place[0] == GROUP else None
            for name in _lists(row.type, row.labels):
                if queue and ((first := self.first(place, name)) is None or rank < first):
                    if first:
                        tree.remove(f"{queue} {name} {first}")
                    tree.add(f"{queue} {name} {rank}")
                tree.add(f"{place} {name} {rank}")
            if row.code != PENDING:
                tree.add(_LAPSED + row.key)

    def leave(self, row: Row) -> None:
        tree, place = self._tree, row.place
        if place == TIMER:
            tree.remove(f"{TIMER}{row.due}{row.key}")
        elif place == BLOCKED:
            tree.remove(BLOCKED + row.key)
        elif place:
            rank = row.priority + row.key
            queue = self.queue_of(place) if place[0] == GROUP else None
            for name in _lists(row.type, row.labels):
                tree.remove(f"{place} {name} {rank}")
                if queue and self._hide(queue, name, rank):
                    self._show(queue, place, name)
            if row.code != PENDING:
                tree.remove(_LAPSED + row.key)

    # Reading

    def first(self, place: str, name: str, after: str = "") -> str | None:
        """The first rank above `after` on one list of a queue or group."""
        prefix = f"{place} {name} "
        line = self._tree.first(f"{prefix}{after} " if after else prefix, prefix + END)
        return line and line[len(prefix) : -1]

    def ranks(self, place: str, name: str, after: str) -> Iterator[str]:
        """Those above `after`, read a page at a time."""
        return (rank for rank, _ in self._tree.items(f"{place} {name} ", after))

    def lists(self, place: str, start: str) -> Iterator[tuple[str, str]]:
        """The name and first rank of each list whose name begins with `start`."""
        for line in self._distinct(f"{place} {start}", len(place) + 1):
            _, name, rank = line[:-1].split(" ")
            yield name, rank

    def for_agent(self, agent: str) -> list[str]:
        """The queues that may have tasks for this agent."""
        if not self._tree.has_any(QUEUE):
            return [OPEN]
        lines = (*self._distinct(QUEUE + ","), *self._distinct(f"{QUEUE}{agent},"))
        return [OPEN, *(line.partition(" ")[0] for line in lines)]

    def parked_groups(self) -> Iterator[str]:
        """A group may come more than once, and may be empty by now."""
        return (key.split(" ")[1] for key in self._parked())

    def queue_of(self, group: str) -> str:
        action, assignee, argv, _ = group[1:].split(",")
        level = self.level(action) if action else ""
        return f"{QUEUE}{assignee},{argv},{level}" if assignee or argv or level else OPEN

    def level(self, action: str) -> str:
        return self._tree.get(_LEVEL + action) or ""

    def is_lapsed(self, key: str) -> bool:
        """Whether the running task with this row key has come off its timer."""
        tree = self._tree
        return tree.has_any(_LAPSED) and tree.get(_LAPSED + key) is not None

    def waiting(self, place: str) -> Iterator[tuple[str, str]]:
        """The row key and type of each task that is BLOCKED, or on a TIMER."""
        for key, task_type in self._tree.items(place):
            yield key[-10:], task_type

    def first_due(self, now: float) -> str | None:
        """The row key of a task whose timer has run out."""
        line = self._tree.first(TIMER, TIMER + END)
        if line and int(line[1 : 1 + _DUE_DIGITS]) <= now * 1000:
            return line[1 + _DUE_DIGITS : line.index("\t")]
        return None

    def next_due(self) -> float | None:
        lines = self._tree.first(TIMER, TIMER + END), self._tree.first(_UNTIL, _UNTIL + END)
        return min((int(line[1 : 1 + _DUE_DIGITS]) / 1000 for line in lines if line), default=None)

    # Hiding and showing groups

    def park_until(self, group: str, name: str, moment: float) -> None:
        self._park(_UNTIL + milliseconds(moment), group, name)

    def park_behind(self, group: str, name: str, resource: str) -> None:
        self._park(_BEHIND + resource, group, name)

    def unpark_due(self, now: float) -> bool:
        """True if there was any."""
        if not self._tree.has_any(_UNTIL):
            return False
        found = False
        while (line := self._tree.first(_UNTIL, _UNTIL + END)) and (
            int(line[1 : 1 + _DUE_DIGITS]) <= now * 1000
        ):
            self._unpark(line[:-1])
            found = True
        return found

    def unpark_behind(self, resource: str) -> None:
        prefix = f"{_BEHIND}{resource} "
        if self._tree.has_any(_BEHIND):
            for rest, _ in list(self._tree.items(prefix)):
                self._unpark(prefix + rest)

    def unpark_all(self) -> None:
        for key in list(self._parked()):
            self._unpark(key)

    def set_level(self, action: str, level: str) -> None:
        """Show the action's groups in the queues of `level`. Empty means that it is not known."""
        groups = [line.partition(" ")[0] for line in self._distinct(f"{GROUP}{action},")]
        shown = [
            (group, name)
            for group in groups
            for name, rank in list(self.lists(group, ""))
            if self._hide(self.queue_of(group), name, rank)
        ]
        if level:
            self._tree.put(_LEVEL + action, level)
        else:
            self._tree.remove(_LEVEL + action)
        for group, name in shown:
            self._show(self.queue_of(group), group, name)

    def forget_levels(self) -> None:
        for action, _ in list(self._tree.items(_LEVEL)):
            self.set_level(action, "")
            self.reshuffled = True

    def imitate(self, other: "Queues") -> None:
        """Hide and show the same groups as `other` does, so that `check` can compare the two."""
        for action, level in list(other._tree.items(_LEVEL)):
            self.set_level(action, level)
        for key in list(other._parked()):
            _, group, name = key.split(" ")
            queue, first = self.queue_of(group), self.first(group, name)
            self._tree.put(key)
            if first and other._tree.get(f"{queue} {name} {first}") is None:
                self._hide(queue, name, first)

    def _park(self, cause: str, group: str, name: str) -> None:
        if first := self.first(group, name):
            self._hide(self.queue_of(group), name, first)
            self._tree.put(f"{cause} {group} {name}")

    def _unpark(self, key: str) -> None:
        _, group, name = key.split(" ")
        self._tree.remove(key)
        self._show(self.queue_of(group), group, name)
        self.reshuffled = True

    def _parked(self) -> Iterator[str]:
        return (kind + rest for kind in (_UNTIL, _BEHIND) for rest, _ in self._tree.items(kind))

    def _show(self, queue: str, group: str, name: str) -> None:
        first = self.first(group, name)
        if first and self._tree.get(key := f"{queue} {name} {first}") is None:
            self._tree.add(key)

    def _hide(self, queue: str, name: str, rank: str) -> bool:
        """True if it was shown."""
        key = f"{queue} {name} {rank}"
        if is_shown := self._tree.get(key) is not None:
            self._tree.remove(key)
        return is_shown

    def _distinct(self, prefix: str, skip: int = 0) -> Iterator[str]:
        """The first of each set of lines that agree up to a space after `skip` characters."""
        low = prefix
        while line := self._tree.first(low, prefix + END):
            yield line
            low = line[: line.index(" ", skip)] + "!"  # the character after the space

    def _likely_contended(self, resources: str) -> str:
        """The resources that the previous such task needed too, or else the first one.

        Tasks that each need a file of their own and one GPU then start in one group. After a wrong
        guess, the first claim that finds a task in its way moves it, which costs one read.
        """
        if "+" not in resources:
            return resources
        previous, own = (self._tree.get("~needs") or "").split("+"), resources.split("+")
        self._tree.put("~needs", resources)
        return "+".join(sorted(set(own).intersection(previous))) or own[0]


@lru_cache(maxsize=1024)
def _lists(task_type: str, labels: str) -> tuple[str, ...]:
    """The second list of a label has the tasks that agree in their type and in all their labels."""
    names = [ALL, TYPE + task_type]
    if labels:
        digest = hashlib.blake2b(labels.encode(), digest_size=6).hexdigest()
        for label in labels.split(","):
            names += LABEL + label, f"{LABEL}{label}{TYPE}{task_type}{TYPE}{digest}"
    return tuple(names)
