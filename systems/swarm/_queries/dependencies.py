"""What a task or a job waits for, and what it holds up. Each answer is of bounded size."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple

from swarm._queries import readiness
from swarm._queries.chunks import size_of
from swarm._storage import Filter, Graph, Row, View
from swarm.task import RUNNING, Task, TaskStatus

MAX_NODES, MAX_OUTSIDE_NODES, MAX_EDGES = 300, 50, 2000
MAX_BLOCKERS, MAX_HELD_UP, _PLAIN_CHUNKS = 10, 10_000, 20
_CHILDREN_READ, _TROUBLED_READ, _LINKS_READ = 5000, 1000, 20_000
# Which tasks a list or a graph keeps when it cannot have all.
_URGENCY = {
    **dict.fromkeys((TaskStatus.FAILED, TaskStatus.HELD), 0),
    **dict.fromkeys(RUNNING, 1),
    **dict.fromkeys((TaskStatus.CANCELLED, TaskStatus.PENDING), 2),
    TaskStatus.COMPLETED: 3,
}


class Some(NamedTuple):
    """The first few of `total` tasks. `missing` has the ids of those that are not on the board."""

    missing: list[str]
    tasks: list[Task]
    total: int


class Links(NamedTuple):
    """`stuck_behind` are the tasks upstream that a person must deal with before this one runs."""

    stuck_behind: Some
    depends_on: Some
    dependents: Some


def links(view: View, task: Task, limit: int) -> Links:
    """A task's neighbours, the troubled ones first."""
    waits, row = readiness.graph_of(view), view.row_at(task.sequence)
    upstream = {task_id: view.row(task_id) for task_id in task.depends_on}
    missing = [task_id for task_id, found in upstream.items() if found is None]
    downstream = [*waits.dependents(row)] if row else []
    if task.parent_id:
        downstream += islice(waits.waiting_for_children(task.parent_id), limit)

    def some(rows: Iterable[Row], missing: Sequence[str] = ()) -> Some:
        every = set(rows)
        chosen = heapq.nsmallest(limit, every, key=lambda r: (_URGENCY[r.status], r.sequence))
        tasks = list(filter(None, map(view.task_at, chosen)))
        return Some(list(missing[:limit]), tasks, len(missing) + len(every))

    return Links(
        some(_obstacles(waits, [row] if row else [])),
        some(filter(None, upstream.values()), missing),
        some(downstream),
    )


class Group(NamedTuple):
    """In a graph, tasks that are not drawn singly.

    They are the "rest" of the job, others "before" or "after" it, or another "job" with this name.
    """

    kind: Literal["rest", "before", "after", "job"]
    name: str = ""


Vertex = str | Group  # a task is known by its id
_Pair = tuple[Row, Row]  # a task that is waited for, and one that waits


class JobGraph(NamedTuple):
    """A job's tasks in posting order, with the tasks outside it that they are linked to.

    An edge leads from what is waited for to what waits. `groups` has the size of each group.
    `blockers` need a person, and each comes with how many it holds up, as far as MAX_HELD_UP.
    """

    tasks: list[Task]
    groups: dict[Group, int]
    edges: list[tuple[Vertex, Vertex]]
    blockers: list[tuple[Task, int]]
    blockers_in_all: int
    children: int  # all of them, whether or not they are among `tasks`
    has_all_edges: bool


def graph(view: View, parent_id: str) -> JobGraph:
    job, waits = Filter(parent_id=parent_id), readiness.graph_of(view)
    read = _children(view, job, children := sum(view.counts(parent_id).values()))
    own = heapq.nsmallest(MAX_NODES, read, key=_importance)
    # A chunk is slow to parse, and one that has neither trouble nor dependencies shows little.
    plain = [row for row in own if size_of(row) and _importance(row)[:2] == (True, True)]
    own = sorted({*own} - {*plain[_PLAIN_CHUNKS:]}, key=_importance)
    drawn = {task.task_id: task for task in filter(None, map(view.task_at, own))}

    def awaited(row: Row) -> Iterator[_Pair]:
        task_ids = drawn[row.task_id].depends_on if row.task_id in drawn else []
        return ((other, row) for other in filter(None, map(view.row, task_ids)))

    def links(row: Row) -> Iterator[_Pair]:
        yield from awaited(row)
        yield from ((row, other) for other in waits.dependents(row) if other.task_id not in drawn)

    pairs = list(islice(chain.from_iterable(map(links, own)), _LINKS_READ))
    troubled = (row for row in read if row.needs_someone and any(waits.held_up_by(row)))
    blockers = sorted({*troubled, *_obstacles(waits, read)}, key=lambda row: row.sequence)
    waiters = islice(waits.waiting_for_children(parent_id), MAX_OUTSIDE_NODES)
    near = dict.fromkeys(chain(blockers[:MAX_BLOCKERS], waiters, chain.from_iterable(pairs)))
    outside = [row for row in near if row.task_id not in drawn][:MAX_OUTSIDE_NODES]
    drawn |= {task.task_id: task for task in filter(None, map(view.task_at, outside))}
    into_outside = islice(chain.from_iterable(map(awaited, outside)), _LINKS_READ)
    pairs += (pair for pair in into_outside if job.matches(pair[0]))
    edges, groups = _edges(view, parent_id, drawn, pairs)
    return JobGraph(
        sorted(drawn.values(), key=lambda task: task.sequence),
        groups,
        edges[:MAX_EDGES],
        _counted(view, waits, blockers[:MAX_BLOCKERS], read),
        len(blockers),
        children,
        len(edges) <= MAX_EDGES and len(pairs) < _LINKS_READ and len(read) == children,
    )


def _children(view: View, job: Filter, count: int) -> set[Row]:
    rows = set(islice(view.rows(job), _CHILDREN_READ))
    if count > _CHILDREN_READ:
        rows.update(islice(view.rows(job, backwards=True), _TROUBLED_READ))  # a merge comes last
        for statuses in ([TaskStatus.FAILED], [TaskStatus.HELD], RUNNING):  # each has its own list
            rows.update(filter(job.matches, islice(view.rows(Filter(statuses)), _TROUBLED_READ)))
    return rows


def _importance(row: Row) -> tuple[bool, bool, int, int]:
    """Trouble comes first, and then the tasks without which the graph would lack edges."""
    urgency = _URGENCY[row.status]
    return urgency > 0, not row.has_dependencies, urgency, row.sequence


def _obstacles(waits: Graph, rows: Collection[Row]) -> set[Row]:
    """With the tasks that keep resources while they await review."""
    nearest = (found.row for found in map(waits.obstacle, rows) if found and found.row)
    return {*waits.obstacles(rows), *nearest}


def _counted(view: View, waits: Graph, some: list[Row], rows: set[Row]) -> list[tuple[Task, int]]:
    behind = defaultdict(set)  # this also has the tasks that wait for a blocker's resources
    for row in rows if some else ():
        if (found := waits.obstacle(row)) and found.kind == "review":
            behind[found.row].add(row)
    counted = [
        (task, len({*islice(waits.held_up_by(row), MAX_HELD_UP), *behind[row]}))
        for row in some
        if (task := view.task_at(row))
    ]
    return sorted(counted, key=lambda blocker: -blocker[1])


def _edges(
    view: View, parent_id: str, drawn: dict[str, Task], pairs: list[_Pair]
) -> tuple[list[tuple[Vertex, Vertex]], dict[Group, int]]:
    """The edges between the drawn tasks and the groups that stand for all others."""
    job, children = Filter(parent_id=parent_id), sum(view.counts(parent_id).values())
    members: dict[Group, set[str]] = defaultdict(set)

    def vertex(row: Row, side: Literal["before", "after"]) -> Vertex:
        if row.task_id in drawn:
            return row.task_id
        members[group := Group("rest" if job.matches(row) else side)].add(row.task_id)
        return group

    edges = [(vertex(before, "before"), vertex(after, "after")) for before, after in pairs]
    sizes = {group: len(ids) for group, ids in members.items()}
    ours = [task.task_id for task in drawn.values() if task.parent_id == parent_id]
    rest = [Group("rest")] if children > len(ours) else []
    for task in drawn.values():
        awaited: list[Vertex] = [other for other in task.depends_on if other in drawn]
        if task.after_children_of == parent_id:
            awaited += [*ours, *rest]
        elif name := task.after_children_of:
            awaited.append(group := Group("job", name))
            sizes[group] = sum(view.counts(name).values())
        edges += ((other, task.task_id) for other in awaited)
    if rest and any(rest[0] in edge for edge in edges):
        sizes[rest[0]] = children - len(ours)
    return list(dict.fromkeys(edges)), sizes
