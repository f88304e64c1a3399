"""The list of jobs, and one job's dependency graph."""

from functools import partial

from pydantic import BaseModel, ConfigDict, Field

from swarm._frontend.truncation import Data, headline
from swarm._queries import dependencies
from swarm._queries.jobs import JobRanking
from swarm.dashboard import tasks
from swarm.task_board import TaskBoard, store_of

PAGE = 8
_NODE_WIDTH = 22  # characters


class JobsQuery(BaseModel):
    model_config = ConfigDict(frozen=True)

    skip: int = Field(default=0, ge=0, lt=2**40)


class GraphQuery(BaseModel):
    model_config = ConfigDict(frozen=True)

    parent: str = Field(min_length=1)


def page(ranking: JobRanking, query: JobsQuery) -> Data:
    found, total = ranking.page(query.skip, PAGE)
    rows = [
        {
            "parent_id": job.parent_id,
            "title": headline(job.parent.description) if job.parent else "",
            "counts": job.counts,
        }
        for job in found
    ]
    return {"total": total, "skip": query.skip, "page_size": PAGE, "jobs": rows}


def graph(board: TaskBoard, query: GraphQuery) -> Data:
    """A job's dependency graph. An edge is a pair of indexes into `nodes`."""
    found = store_of(board).read(partial(dependencies.graph, parent_id=query.parent))
    vertices = [*(task.task_id for task in found.tasks), *found.groups]
    index = {vertex: place for place, vertex in enumerate(vertices)}
    mentions = tasks.mentions(board, found.tasks, _NODE_WIDTH)
    nodes = [
        mention | {"is_outside": task.parent_id != query.parent}
        for task, mention in zip(found.tasks, mentions, strict=True)
    ]
    blockers = tasks.mentions(board, [blocker.task for blocker in found.blockers])
    return {
        "nodes": nodes + [group._asdict() | {"size": n} for group, n in found.groups.items()],
        "edges": [(index[before], index[after]) for before, after in found.edges],
        "blockers": [
            mention | {"holds_up": count, "is_exact": count < dependencies.MAX_HELD_UP}
            for (_, count), mention in zip(found.blockers, blockers, strict=True)
        ],
        "blockers_in_all": found.blockers_in_all,
        "children": found.children,
        "has_all_edges": found.has_all_edges,
    }
