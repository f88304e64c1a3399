"""Why nothing moves: one answer for every wait, for status and for reports."""

import os
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal, NamedTuple

from swarm._queries import claims, readiness, workers
from swarm._queries.limits import Grant, Taken, TooSoon, pauses
from swarm._rules import schedules, transitions
from swarm._rules.causes import error_of, last_setback
from swarm._storage import SCHEDULES, Filter, Obstacle, Row, Store, View, presence
from swarm.task import ENDED, RUNNING, WAITING, Task, TaskStatus

_FULL_BYTES = 1024 * 1024  # with less than this free, commits are failing or about to
_NAMED = 5
_MOST_ROWS = 200  # how many waiting tasks are looked at, and how far upstream

Kind = Literal[
    "disk",
    "no_worker",
    "starting",
    "not_taken",
    "busy",
    "resting",
    "pause",
    "limit",
    "delay",
    "stuck",
]


class Standstill(NamedTuple):
    """`text` gives the cause, and the remedy if there is one. `task_id` is a task that it keeps."""

    kind: Kind
    text: str
    task_id: str | None = None


def why(store: Store, awaited: Collection[str] | None = None) -> Standstill | None:
    """What keeps these tasks, or the whole board, from moving.

    None if nothing waits, or if work on them, or on what they wait for, is running.
    """
    if _is_disk_full(store.directory.root):
        return Standstill(
            "disk", f"the disk of {store.directory.root} is full; free some space, and work goes on"
        )
    with store.faults():
        runs = presence.runs(store.directory) if workers.any_alive(store) else []
    return store.read(lambda view: _why(view, awaited, runs))


def _is_disk_full(path: str) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    # Some file systems report no total, for blocks or for files, and then nothing free either.
    return bool(
        (disk.f_blocks and blocks * disk.f_frsize < _FULL_BYTES)
        or (disk.f_files and not disk.f_favail)
    )


def _why(
    view: View, awaited: Collection[str] | None, runs: list[dict[str, Any]]
) -> Standstill | None:
    running, abandoned = list[Task](), list[str]()
    for task in view.running(skip_unreadable=True):
        if claims.is_abandoned(view, task):
            abandoned.append(task.task_id)
        elif awaited is None or task.task_id in awaited:
            return None
        else:
            running.append(task)
    rows: Iterable[Row | None] = map(view.row, abandoned if awaited is None else awaited)
    if awaited is None and not abandoned:
        status = TaskStatus.PENDING if view.counts()[TaskStatus.PENDING] else TaskStatus.HELD
        rows = (row for row in view.rows(Filter([status])) if row.status is status)
    candidates = list(filter(None, islice(rows, _MOST_ROWS)))
    graph = readiness.graph_of(view)
    if (row := next((row for row in candidates if not graph.is_settled(row)), None)) is None:
        stuck = view.task_at(candidates[0]) if candidates else None
        return _explained(view, stuck, "stuck") if stuck else None
    first = _first_upstream(view, row)
    if first is None or any(task.task_id == first.task_id for task in running):
        return None
    return _hindrance(view, first) or _unclaimed(first, running, runs)


def _first_upstream(view: View, row: Row) -> Task | None:
    """A task that waits for no other, among this one and those that it waits for."""
    graph = view.graph()
    for _ in range(_MOST_ROWS):
        task = view.task_at(row)
        if task is None or not row.is_blocked:
            return task
        rows: Iterable[Row | None] = map(view.row, graph.unmet_dependencies(task))
        if graph.waits_for_children(task):
            rows = view.rows(Filter(parent_id=task.after_children_of))
        unsettled = list(islice((r for r in rows if r and not graph.is_settled(r)), _MOST_ROWS))
        if not unsettled:
            return None
        row = max(unsettled, key=lambda each: each.status in RUNNING)
    return None


def _hindrance(view: View, task: Task) -> Standstill | None:
    if task.status is not TaskStatus.PENDING:
        return None
    for pause in pauses(view):
        if pause.holds_back(task):
            remedy = "" if pause.owner else "; `swarm unpause` lifts that"
            return Standstill("pause", f"{pause}{remedy}", task.task_id)
    if transitions.due_at(task) > view.now:
        return _explained(view, task, "delay")
    if task.resources and not isinstance(readiness.availability_in(view).check(task), Grant):
        return _explained(view, task, "limit")
    if task.assignee or task.action or any(pause.agent_id for pause in pauses(view)):
        return _explained(view, task, "not_taken")
    return None


def _explained(view: View, task: Task, kind: Kind) -> Standstill:
    return Standstill(kind, f"{task.task_id!r} waits: {explain(view, task)}", task.task_id)


def _unclaimed(task: Task, running: list[Task], runs: list[dict[str, Any]]) -> Standstill:
    ready = f"{task.task_id!r} is ready to be claimed"
    for run in runs:
        if isinstance(rest := run.get("resting"), dict):
            text = f"{run.get('agent_id')} is resting: {rest.get('reason')}"
            return Standstill("resting", text, task.task_id)
    if running:
        text = f"{ready}, and the workers are busy with other tasks, such as {running[0].task_id!r}"
        return Standstill("busy", text, task.task_id)
    for run in runs:
        if run.get("starting"):
            text = f"{run.get('agent_id')} is starting processes, which load the handlers"
            return Standstill("starting", text, task.task_id)
    if runs:
        text = f"{ready}, and no worker takes it; start one for the type {task.task_type!r}"
        return Standstill("not_taken", text, task.task_id)
    start = "--run-commands`" if task.argv else "...`, or `with app.workers():` in Python"
    text = f"{ready}, and the board has no worker; start one with `swarm worker {start}"
    return Standstill("no_worker", text, task.task_id)


def explain(view: View, task: Task) -> str:
    """What keeps the task from running, and then which posts it keeps off the board."""
    return "; ".join([_cause(view, task), *_posts_prevented(view, task)])


def _posts_prevented(view: View, task: Task) -> Iterator[str]:
    if task.unique and task.status in WAITING:
        yield f"while it waits, a post with the unique key {task.unique!r} adds nothing"
    if task.status not in ENDED and (name := schedules.name_in(task.task_id)):
        schedule = view.indexed_record(SCHEDULES, name) or {}
        if schedule.get("last_task_id") == task.task_id and not schedule.get("overlap"):
            yield f"the schedule {name!r} skips its ticks until this task ends"


def _cause(view: View, task: Task) -> str:
    if task.status in ENDED:
        return (
            f"it is {task.status}: {error}" if (error := error_of(task)) else f"it is {task.status}"
        )
    if task.status is TaskStatus.HELD:
        return f"it is HELD: {task.hold_reason or 'no reason was given'}"
    if transitions.is_landing(task):
        return f"its work is handed in: {task.progress.message if task.progress else 'landing'}"
    if task.status in RUNNING:
        if why := claims.why_abandoned(view, task):
            return f"{why}, and the next claim takes it over"
        return f"it is claimed by {task.claimed_by} until {moment(transitions.due_at(task))}"
    reasons = list(_hindrances(view, task))
    paused = [  # other agents may take it, but none may be running
        str(each)
        for each in pauses(view)
        if each.agent_id and not task.assignee and each.task_type in (None, task.task_type)
    ][:_NAMED]
    if paused and not reasons:
        return f"it is ready to be claimed, but {'; '.join(paused)}"
    return "; ".join(reasons + paused) or "nothing: it is ready to be claimed"


def _hindrances(view: View, task: Task) -> Iterator[str]:
    graph = readiness.graph_of(view)
    how = " to end, in any way" if task.wait_for == "ended" else ""
    row = view.row_at(task.sequence)
    obstacle = graph.obstacle(row) if row else None
    named_below = obstacle.row.task_id if obstacle and obstacle.row else None
    unmet = (other for other in graph.unmet_dependencies(task) if other != named_below)
    if named := list(islice(unmet, _NAMED)):
        states = [f"{other!r} ({_state(view.row(other))})" for other in named]
        more = sum(1 for _ in unmet)
        yield f"it waits for {', '.join(states)}" + (f" and {more} more" if more else "") + how
    if graph.waits_for_children(task):
        counts = view.counts(parent := task.after_children_of)
        done = ENDED if task.wait_for == "ended" else {TaskStatus.COMPLETED}
        left = sum(count for status, count in counts.items() if status not in done)
        yield f"it waits for {left} of the children of {parent!r}{how}"
    if obstacle:
        yield f"it is stuck behind {_describe(obstacle)}"
    if (due := transitions.due_at(task)) > view.now:
        cause = "delayed" if due == task.run_at else "backing off (delayed)"
        setback = last_setback(task) if due != task.run_at else None
        yield f"it is {cause} until {moment(due)}" + (f", after {setback}" if setback else "")
    if task.resources and not isinstance(
        refusal := readiness.availability_in(view).check(task), Grant
    ):
        yield _refused(view, refusal)
    yield from (str(each) for each in pauses(view) if each.holds_back(task))
    if task.assignee:
        yield f"it is reserved for its assignee, {task.assignee}"
    if task.action:
        yield f"it needs an agent that is allowed the action {task.action!r}"


def _refused(view: View, refusal: Taken | TooSoon) -> str:
    needs, limit = f"it needs the resource {refusal.resource!r}", refusal.limit
    if isinstance(refusal, TooSoon):
        when = f"{moment(refusal.until)} (in {refusal.until - view.now:,.1f} s)"
        if limit and refusal.cause == "rate":
            return f"{needs}, whose rate limit of {limit.rate} allows no start until {when}"
        return f"{needs}, which is resting until {when}"
    rows = filter(None, map(view.row_at, refusal.holders[:_NAMED]))
    holders = ", ".join(repr(row.task_id) for row in rows)
    if limit is None:
        return f"{needs}, and {holders} holds {refusal.held!r}"
    if (more := len(refusal.holders) - _NAMED) > 0:
        holders += f" and {more} more"
    return f"{needs}, whose limit of {limit.concurrent} at once leaves no slot (held by {holders})"


def _describe(obstacle: Obstacle) -> str:
    if obstacle.row and obstacle.row.status in RUNNING:
        return f"{obstacle.row.task_id!r}, whose landing waits"
    if obstacle.row and obstacle.kind == "review":
        return f"{obstacle.row.task_id!r}, which keeps its resources while it awaits review"
    if obstacle.row:
        return f"{obstacle.row.task_id!r}, which is {obstacle.row.status}"
    if obstacle.kind == "cycle":
        return "a cycle of dependencies"
    return "a task that is missing or damaged"


def _state(row: Row | None) -> str:
    return row.status if row else "missing"


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, 2.5e11), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
