"""What a caller is told about limits and pauses, in a bounded number of bytes."""

from dataclasses import asdict
from itertools import islice

from swarm._frontend import truncation
from swarm._frontend.truncation import Data
from swarm._queries import limits
from swarm._queries.limits import Pause, ResourceUse
from swarm._rules.limits import Limit
from swarm._storage import View
from swarm.task_board import TaskBoard, store_of

_HOLDERS_SHOWN = 3


def limit_rows(board: TaskBoard) -> list[Data]:
    """Each limit, and each resource that is resting or in use under a pattern. Busy ones first."""

    def read(view: View) -> list[ResourceUse]:
        uses = limits.in_use(view)
        listed = {use.resource for use in uses}
        return uses + [_idle(limit) for limit in limits.stored(view) if limit.name not in listed]

    uses = store_of(board).read(read)
    uses.sort(key=lambda use: (not use.next_start, not use.holders, use.resource))
    return list(map(_row, uses))


def pause_row(pause: Pause) -> Data:
    fields = {name: truncation.clip(value, 200) for name, value in asdict(pause).items()}
    return fields | {"summary": truncation.headline(str(pause), 200)}


def _idle(limit: Limit) -> ResourceUse:
    return ResourceUse(
        resource=limit.name, limit=limit, holders={}, starts=0, next_start=None, is_resting=False
    )


def _row(use: ResourceUse) -> Data:
    limit = use.limit
    return {
        "resource": truncation.clip(use.resource, 200),
        "limit": limit and truncation.clip(limit.name, 200),
        "concurrent": limit and limit.concurrent,
        "rate": limit and truncation.clip(limit.rate, 40),
        "held": len(use.holders),
        "holders": dict(islice(use.holders.items(), _HOLDERS_SHOWN)),
        "starts": use.starts,
        "next_start": use.next_start,
        "resting": use.is_resting,
    }
