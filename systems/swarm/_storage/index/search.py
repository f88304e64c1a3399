"""Finding the ready tasks that suit a claimant, most urgent first. queues.py has the layout."""

from collections.abc import Collection, Iterator
from heapq import heappop, heappush, merge
from itertools import chain
from typing import NamedTuple, Self

from swarm._storage.index.holdings import resource_term
from swarm._storage.index.queues import ALL, GROUP, GUESSED, LABEL, OPEN, TYPE
from swarm._storage.index.rows import BLOCKED, MAX_ROW_RESOURCES, TIMER, Row, term
from swarm._storage.index.tasks import Index

_SINGLE_LOOKUPS = 3  # after these, a list is read by the page
_FEW_TYPES = 2
_OVERLAPS = "^"  # marks a need that is for part of a resource: another name, which overlaps it

_Entry = tuple[str, str]  # a rank, and the list that it was found on


class Wanted(NamedTuple):
    """The tasks that one agent asks for. The fields are terms, so make it with `of`."""

    agent: str
    types: frozenset[str] | None  # of tasks without `argv`; None is any
    argv_types: frozenset[str] | None
    labels: frozenset[str]
    skipped_types: frozenset[str] = frozenset()

    @classmethod
    def of(cls, agent_id: str, types: Collection[str] | None, labels: Collection[str]) -> Self:
        terms = None if types is None else _terms(types)
        return cls(term(agent_id), terms, terms, _terms(labels))

    def only(self, types: Collection[str], *, argv: bool) -> Self:
        """Among the tasks with `argv`, or among those without, want no other types."""
        before = self.argv_types if argv else self.types
        terms = _terms(types) if before is None else _terms(types) & before
        return self._replace(argv_types=terms) if argv else self._replace(types=terms)

    def matches(self, row: Row) -> bool:
        types = self.argv_types if row.argv else self.types
        return (
            (types is None or row.type in types)
            and (not row.assignee or row.assignee == self.agent)
            and row.type not in self.skipped_types
            and (not self.labels or self.labels.issubset(row.labels.split(",")))
        )


def _terms(names: Collection[str]) -> frozenset[str]:
    return frozenset(map(term, names))


class Search:
    """Iterate for the rows. Tasks may be claimed along the way.

    `park_until`, `park_behind` and `refuse` say why the latest row cannot be had. They spare this
    search and later ones the other tasks that are held back for the same reason.
    """

    def __init__(self, index: Index, wanted: Wanted) -> None:
        self._index, self._queues, self._wanted = index, index.queues, wanted
        self._closed: set[str] = set()  # queues and groups with nothing more for this search

    def __iter__(self) -> Iterator[Row]:
        self._queues.reshuffled = False
        return self._walk(self._queues.for_agent(self._wanted.agent))

    @property
    def is_outdated(self) -> bool:
        """Whether a task may have become ready behind the latest row. If so, begin another."""
        return self._queues.reshuffled

    def unfinished(self) -> Iterator[Row]:
        """All that the agent wants: ready, parked, on a timer (earliest first), and blocked."""
        index, wanted = self._index, self._wanted
        yield from self
        for group in self._queues.parked_groups():
            if group not in self._closed and group.split(",")[1] in ("", wanted.agent):
                yield from self._walk([group])
                self._closed.add(group)
        is_any_type = wanted.types is None or wanted.argv_types is None
        types = {*(wanted.types or ()), *(wanted.argv_types or ())}
        for key, task_type in chain(self._queues.waiting(TIMER), self._queues.waiting(BLOCKED)):
            if (is_any_type or task_type in types) and wanted.matches(row := index.listed_row(key)):
                yield row

    def skip_alike(self, row: Row) -> None:
        """Leave out the other ready tasks that need the same action, as far as that is cheap."""
        if row.place[:1] == GROUP:
            self._closed.add(row.place)

    def skip_needing(self, row: Row, resource: str) -> None:
        """Leave out the other ready tasks that need this resource, as far as that is cheap."""
        needs = row.place.rpartition(",")[2].removeprefix(GUESSED).split("+")
        if row.place[:1] == GROUP and resource_term(resource) in needs:
            self._closed.add(row.place)

    def park_until(self, resource: str, moment: float) -> None:
        """A resource of the task cannot be had before `moment`."""
        group = self._regroup(resource_term(resource))
        self._queues.park_until(group, self._list, moment)

    def park_behind(self, resource: str, held: str, *, held_is_broader: bool) -> None:
        """A resource of the task cannot be had until a holder of `held` lets go.

        The task joins the group of the broader of the two, which more tasks are likely to share.
        """
        own, other = resource_term(resource), resource_term(held)
        group = self._regroup(_OVERLAPS + other if held_is_broader and own != other else own)
        self._queues.park_behind(group, self._list, other)

    def refuse(self, level: str) -> None:
        """The agent may not take the task's action, nor any other that needs `level`."""
        row = self._row
        if self._queues.level(row.action) != level:
            self._queues.set_level(row.action, level)
            self._index.moved = True
        else:
            self._closed.add(self._queues.queue_of(row.place))
        self._closed.add(row.place)

    def _regroup(self, need: str) -> str:
        """Put the latest row in a group whose tasks all have this need, and return that.

        A task keeps the needs that have held it back before. Otherwise a backlog that needs two
        resources would move to and fro as each ran short.
        """
        row = self._row
        start, _, needs = row.place.rpartition(",")
        group, known = row.place, needs.removeprefix(GUESSED).split("+")
        if need not in known:
            if needs.startswith(GUESSED) or len(known) >= MAX_ROW_RESOURCES:
                known = []
            group = f"{start},{'+'.join(sorted([*known, need]))}"
            self._index.move(self._index.listed_row(row.key), group)
        self._index.moved = True
        self._closed.add(group)
        return group

    def _walk(self, places: list[str]) -> Iterator[Row]:
        """Merge the lists of these places, and of each group that shows in them."""
        closed, opened, latest = self._closed, set(places), ""
        heap: list[tuple[_Entry, str, Iterator[_Entry]]] = []

        def push(place: str, entries: Iterator[_Entry]) -> None:
            if place not in closed and (entry := next(entries, None)):
                heappush(heap, (entry, place, entries))

        for place in places:
            push(place, self._entries(place, ""))
        while heap:
            (rank, name), place, entries = heappop(heap)
            # A group's first task comes twice, and what was read ahead may have changed since.
            row = self._index.row(rank[3:]) if rank > latest else None
            if row and row.is_ready and row.place not in closed:
                latest = rank
                if self._wanted.matches(row):
                    self._row, self._list = row, name
                    yield row
                if row.place[0] == GROUP and row.place not in opened:
                    opened.add(row.place)
                    push(row.place, self._entries(row.place, rank))
            push(place, entries)

    def _entries(self, place: str, after: str) -> Iterator[_Entry]:
        """Those of one queue or group, among which are all that are wanted."""
        wanted = self._wanted
        has_argv = place != OPEN and place.split(",")[-2]
        types = wanted.argv_types if has_argv else wanted.types
        if not (wanted.labels or wanted.skipped_types):
            if types is None:
                return self._read(place, ALL, after)
            if len(types) <= _FEW_TYPES:
                return self._read_all(place, [TYPE + name for name in types], after)
        return self._narrowing(place, types, after)

    def _narrowing(self, place: str, types: frozenset[str] | None, after: str) -> Iterator[_Entry]:
        """Read one broad list. For each task on it that is not wanted, look at one narrow list.

        Once all of those are known, go on along them alone. So the cost is the lesser of the number
        of tasks in the way, and the number of combinations of type and labels.
        """
        queues, wanted = self._queues, self._wanted
        candidates: Iterator[tuple[str, str]]
        if wanted.labels:
            # The list that begins latest has the fewest tasks in the way.
            names = (LABEL + label for label in wanted.labels)
            broad = max(names, key=lambda name: queues.first(place, name, after) or "~")
            starts = [broad + TYPE] if types is None else (broad + TYPE + t + TYPE for t in types)
            candidates = (found for start in starts for found in queues.lists(place, start))
        elif types is None:
            broad, candidates = ALL, queues.lists(place, TYPE)
        else:
            firsts = ((TYPE + name, queues.first(place, TYPE + name)) for name in types)
            broad, candidates = ALL, ((name, rank) for name, rank in firsts if rank)
        narrow: list[str] = []
        for rank, _ in self._read(place, broad, after):
            is_wanted = self._is_wanted(rank)
            yield rank, broad
            if not is_wanted:
                if (candidate := next(candidates, None)) is None:
                    yield from self._read_all(place, narrow, rank)
                    return
                if self._is_wanted(candidate[1]):  # the tasks of a narrow list are all alike
                    narrow.append(candidate[0])

    def _is_wanted(self, rank: str) -> bool:
        row = self._index.row(rank[3:])
        return row is not None and self._wanted.matches(row)

    def _read_all(self, place: str, names: list[str], after: str) -> Iterator[_Entry]:
        if len(names) == 1:
            return self._read(place, names[0], after)
        return iter(merge(*(self._read(place, name, after) for name in names)))

    def _read(self, place: str, name: str, after: str) -> Iterator[_Entry]:
        for _ in range(_SINGLE_LOOKUPS):
            if (rank := self._queues.first(place, name, after)) is None:
                return
            yield rank, name
            after = rank
        for rank in self._queues.ranks(place, name, after):
            yield rank, name
