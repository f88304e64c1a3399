"""Questions about what waits for what. tasks.py keeps the edges, and says what a node is."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from swarm._storage.index.rows import Row, id_term, row_key, term
from swarm._storage.index.tasks import CHILDREN, Index
from swarm.task import ENDED, RUNNING, Task

_CHILDREN_TO_END = CHILDREN + CHILDREN  # a parent's children, as wait_for="ended" sees them


class Obstacle(NamedTuple):
    """What keeps a task blocked until someone steps in.

    `row` is that of a dependency, for "task", or of a holder of its resources, for "review".
    """

    kind: Literal["task", "missing", "cycle", "review"]
    row: Row | None = None


HeldBack = Callable[[Row], Obstacle | None]


class Graph:
    """It remembers its answers, so asking about many tasks follows each edge once.

    Make a new one after changing a task. `stuck` collects the tasks found to be stuck: a caller
    that asks in steps hands the same dictionary to each graph, so that none repeats the search.
    `held_back` finds what a PENDING task is stuck behind, apart from its dependencies.
    """

    def __init__(
        self,
        index: Index,
        stuck: dict[str, Obstacle] | None = None,
        held_back: HeldBack | None = None,
    ) -> None:
        self._index, self._held_back = index, held_back
        self._stuck = {} if stuck is None else stuck
        self._free: set[str] = set()

    def unmet_dependencies(self, task: Task) -> Iterator[str]:
        """The ids in `depends_on` that the task still waits for."""
        return (other for other in task.depends_on if not self._is_met(id_term(other), task))

    def waits_for_children(self, task: Task) -> bool:
        """Whether its `after_children_of` is still unmet."""
        parent = task.after_children_of
        return parent is not None and not self._is_met(CHILDREN + term(parent), task)

    def waiting_for(self, task_id: str) -> Iterator[Row]:
        """The tasks whose `depends_on` has this one."""
        return map(self._index.listed_row, self._index.dependents(id_term(task_id)))

    def waiting_for_children(self, parent_id: str) -> Iterator[Row]:
        """The tasks whose `after_children_of` is this parent."""
        return map(self._index.listed_row, self._index.dependents(CHILDREN + term(parent_id)))

    def obstacle(self, row: Row) -> Obstacle | None:
        """What the task is stuck behind, however far upstream. None if it is not stuck."""
        if self._held_back and (own := self._held_back(row)):
            return own
        start = id_term(row.task_id)
        if not row.is_blocked or start in self._free:
            return None
        found = self._stuck.get(start)
        path = {} if found else {start: self._awaited(row)}
        while path and found is None:
            node = next(path[next(reversed(path))], None)
            if node is None:
                self._free.add(path.popitem()[0])
            elif node in self._free or node in self._stuck:
                found = self._stuck.get(node)
            elif node in path:
                found = Obstacle("cycle")
            elif node.startswith(CHILDREN):
                path[node] = self._troubled_children(node)
            elif (other := self._index.row_of(node)) is None:
                found = Obstacle("missing")
            elif other.needs_someone:
                found = Obstacle("task", other)
            elif self._held_back and (found := self._held_back(other)):
                pass
            elif other.is_blocked:
                path[node] = self._awaited(other)
        if found:
            self._stuck.update(dict.fromkeys(path, found))
        return found

    def obstacles(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Every task that needs someone, and that one of these waits for, however far upstream."""
        seen: set[str] = set()
        pending = [self._awaited(row) for row in rows if row.is_blocked]
        for nodes in pending:
            for node in (node for node in nodes if node not in seen):
                seen.add(node)
                if node.startswith(CHILDREN):
                    pending.append(self._troubled_children(node))
                elif (other := self._index.row_of(node)) and other.needs_someone:
                    yield other
                elif other and other.is_blocked:
                    pending.append(self._awaited(other))

    def held_up_by(self, row: Row) -> Iterator[Row]:
        """The blocked tasks that cannot run while this one stays as it is, the nearest first."""
        seen, pending = set(), [(row.key, row.status in ENDED)]
        for vertex, has_ended in pending:
            for other in self._dependents(vertex):
                if other.startswith(CHILDREN):
                    if (other, has_ended) not in seen:
                        seen.add((other, has_ended))
                        pending.append((other, has_ended))
                elif (other, False) not in seen:
                    waiter = self._index.listed_row(other)
                    if waiter.is_blocked and not (has_ended and waiter.accepts_any_end):
                        seen.add((other, False))
                        pending.append((other, False))
                        yield waiter

    def dependents(self, row: Row) -> Iterator[Row]:
        """The tasks that have this one in their `depends_on`."""
        return map(self._index.listed_row, self._index.dependents(id_term(row.task_id)))

    def is_settled(self, row: Row) -> bool:
        """Whether the task has ended or is stuck."""
        return row.status in ENDED or row.needs_someone or bool(self.obstacle(row))

    def cycle_through(self, tasks: Iterable[Task]) -> list[str] | None:
        """The ids on a cycle that can be reached from these stored tasks, if there is one.

        It searches towards dependents, of which a new task has few, so a long chain costs nothing.
        """
        cleared: set[str] = set()
        for start in (row_key(task.sequence) for task in tasks):
            path = {} if start in cleared else {start: self._dependents(start)}
            while path:
                vertex = next(path[next(reversed(path))], None)
                if vertex is None:
                    cleared.add(path.popitem()[0])
                elif vertex in path:
                    vertices = list(path)
                    cycle = vertices[vertices.index(vertex) :][::-1]
                    keys = (each for each in cycle if not each.startswith(CHILDREN))
                    return [self._index.listed_row(key).task_id for key in keys]
                elif vertex not in cleared:
                    path[vertex] = self._dependents(vertex)
        return None

    def _dependents(self, vertex: str) -> Iterator[str]:
        """A vertex is a row's key, or the node for a parent's children."""
        if vertex.startswith(CHILDREN):
            return iter(self._index.dependents(vertex))
        row = self._index.listed_row(vertex)
        vertices = self._index.dependents(id_term(row.task_id))
        return iter([*vertices, CHILDREN + row.parent] if row.parent else vertices)

    def _is_met(self, node: str, waiter: Task) -> bool:
        return self._index.is_met(node, waiter.wait_for == "ended")

    def _awaited(self, row: Row) -> Iterator[str]:
        """The nodes upstream, less the failures that this task accepts."""
        for node in self._index.upstream(row):
            if not row.accepts_any_end:
                yield node
            elif not self._index.is_met(node, any_end=True):
                yield CHILDREN + node if node.startswith(CHILDREN) else node

    def _troubled_children(self, node: str) -> Iterator[str]:
        accepted = ENDED if node.startswith(_CHILDREN_TO_END) else ()
        for row in self._index.rows(node.lstrip(CHILDREN)):
            may_be_held = row.resources or row.status in RUNNING
            is_trouble = row.needs_someone and row.status not in accepted
            if is_trouble or row.is_blocked or (self._held_back and may_be_held):
                yield id_term(row.task_id)
