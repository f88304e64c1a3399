"""How fast the work goes, how much of it will get done by itself, and when."""

import math
from itertools import islice
from typing import NamedTuple

from swarm._queries import claims, history, readiness, workers
from swarm._queries.limits import pauses
from swarm._rules.causes import last_setback
from swarm._storage import Change, Filter, Row, Store, View
from swarm.task import ENDED, RUNNING, TaskStatus

_MOST_EXAMINED = 2000  # blocked tasks, and as many delayed, when the whole board is asked about
_RATE_CHANGES, _RATE_SECONDS = 300, 6 * 3600.0


class Forecast(NamedTuple):
    """What is ahead, on the board or among a parent's children.

    Attributes:
        tasks_per_minute: The recent rate. None if no task has ended lately.
        seconds_left: Until all that is not stuck has ended. None if the rate cannot tell.
        has_stuck: Whether a pending task waits for one that someone must mend.
        delayed_until: When the first delay or backoff ends, if a task has one.
        delayed_because: The error that led to that delay, if one did.
    """

    tasks_per_minute: float | None
    seconds_left: int | None
    has_stuck: bool
    delayed_until: float | None
    delayed_because: str | None


def forecast(store: Store, parent_id: str | None) -> Forecast:
    rate, last = _recent_rate(store, parent_id)
    has_workers = bool(last and workers.alive(store))

    def look_ahead(view: View) -> Forecast:
        counts = view.counts(parent_id)
        running, pending = sum(counts[status] for status in RUNNING), counts[TaskStatus.PENDING]
        examined, is_whole = _examined(view, parent_id)
        graph = readiness.graph_of(view)
        free = [row for row in examined if not graph.obstacle(row)]
        stuck = len(examined) - len(free)
        delayed = [row for row in free if row.due_at > view.now]
        is_paused = any(each.agent_id is each.task_type is None for each in pauses(view))
        ready = pending - stuck - sum(row.is_blocked or row.due_at > view.now for row in free)
        is_moving = running > 0 or (is_whole and ready > 0 and not is_paused)

        seconds_left = None
        if last and is_moving and (is_whole or not stuck) and (has_workers or _works(view, last)):
            work = (running + pending - stuck) / rate
            seconds = max([work, *(row.due_at - view.now for row in delayed)])
            # If the last result is older than the estimate, the rate no longer holds: a task is
            # slow, or a limit applies.
            seconds_left = math.ceil(seconds) if seconds >= view.now - last.at else None

        first = min(delayed, key=lambda row: row.due_at, default=None)
        first_task = view.task_at(first) if first else None
        return Forecast(
            tasks_per_minute=round(60 * rate, 3) if last else None,
            seconds_left=seconds_left,
            has_stuck=stuck > 0,
            delayed_until=first.due_at if first else None,
            delayed_because=last_setback(first_task) if first_task else None,
        )

    return store.read(look_ahead)


def _examined(view: View, parent_id: str | None) -> tuple[list[Row], bool]:
    """The pending tasks that may not be ready, and whether these are all."""
    if parent_id is None:
        lists = [list(islice(rows, _MOST_EXAMINED)) for rows in (view.blocked(), view.delayed())]
        return lists[0] + lists[1], max(map(len, lists)) < _MOST_EXAMINED
    children = Filter({TaskStatus.PENDING}, parent_id=parent_id)
    return list(filter(children.matches, view.rows(children))), True


def _works(view: View, last: Change) -> bool:
    """Whether someone works a board that has no live worker, and whose last result is `last`.

    An agent without a run cannot be seen between its claims, so it is taken to be there.
    """
    if view.count_running():
        return not all(claims.is_abandoned(view, task) for task in view.running())
    return not (last.task and last.task.run_id)


def _recent_rate(store: Store, parent_id: str | None) -> tuple[float, Change | None]:
    """Tasks ended per second since the first recent claim or result, and the last such ending."""
    now = store.system.time()
    work = [
        change
        for change in history.changes(store, _RATE_CHANGES)
        if change.verb in ("claim", "complete", "fail") and now - change.at < _RATE_SECONDS
    ]
    if parent_id is not None:
        latest = {change.task_id: change for change in work}.values()  # each task is parsed once
        children = {c.task_id for c in latest if c.task and c.task.parent_id == parent_id}
        work = [change for change in work if change.task_id in children]
    ends = [change for change in work[1:] if change.status in ENDED]
    return (len(ends) / (now - work[0].at), ends[-1]) if ends and now > work[0].at else (0.0, None)
