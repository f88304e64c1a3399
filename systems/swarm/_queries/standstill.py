"""Why nothing moves: one answer for a task, for every wait, for status and for reports."""

import os
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal, NamedTuple

from swarm._queries import claims, readiness, workers
from swarm._queries.limits import Grant, Taken, TooSoon, pauses
from swarm._rules import schedules, transitions
from swarm._rules.causes import error_of, last_setback
from swarm._storage import SCHEDULES, Filter, Obstacle, Row, Store, View
from swarm.task import ENDED, RUNNING, WAITING, Task, TaskStatus

_FULL_BYTES = 1024 * 1024  # with less than this free, commits are failing or about to
_MOST_ROWS = 200  # how many waiting tasks are looked at, and how far upstream
_NAMED = 5

_OnTheBoard = Literal["disk", "pause", "limit", "delay", "stuck"]
Kind = _OnTheBoard | Literal["no_worker", "starting", "not_taken", "busy", "resting"]


class Standstill(NamedTuple):
    """`text` gives the cause, and the remedy if there is one. `task_id` is a task that it keeps."""

    kind: Kind
    text: str
    task_id: str | None = None


def why(store: Store, awaited: Collection[str] | None = None) -> Standstill | None:
    """What keeps these tasks, or the whole board, from moving.

    None if nothing waits, or if work on them, or on what they wait for, is running.
    """
    if _is_disk_full(root := store.directory.root):
        return Standstill("disk", f"the disk of {root} is full; free some space, and work goes on")
    runs = workers.alive(store)
    return store.read(lambda view: _why(view, awaited, runs))


def explain(view: View, task: Task) -> str:
    """What keeps one task from running, and then which posts it keeps off the board."""
    parts = [_state(view, task)]
    if task.unique and task.status in WAITING:
        parts.append(f"while it waits, a post with the unique key {task.unique!r} adds nothing")
    if task.status not in ENDED and (name := schedules.name_in(task.task_id)):
        schedule = view.indexed_record(SCHEDULES, name) or {}
        if schedule.get("last_task_id") == task.task_id and not schedule.get("overlap"):
            parts.append(f"the schedule {name!r} skips its ticks until this task ends")
    return "; ".join(parts)


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, 2.5e11), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _is_disk_full(path: str) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
    # Some file systems report no total, for blocks or for files, and then nothing free either.
    return bool((disk.f_blocks and free < _FULL_BYTES) or (disk.f_files and not disk.f_favail))


def _why(
    view: View, awaited: Collection[str] | None, runs: list[dict[str, Any]]
) -> Standstill | None:
    running, abandoned = list[str](), list[str]()
    for each in view.running(skip_unreadable=True):
        if claims.is_abandoned(view, each):
            abandoned.append(each.task_id)
        elif awaited is None or each.task_id in awaited:
            return None
        else:
            running.append(each.task_id)
    rows: Iterable[Row | None] = map(view.row, abandoned if awaited is None else awaited)
    if awaited is None and not abandoned:
        status = TaskStatus.PENDING if view.counts()[TaskStatus.PENDING] else TaskStatus.HELD
        rows = (row for row in view.rows(Filter([status])) if row.status is status)
    candidates = list(filter(None, islice(rows, _MOST_ROWS)))
    graph = readiness.graph_of(view)
    if (row := next((row for row in candidates if not graph.is_settled(row)), None)) is None:
        stuck = view.task_at(candidates[0]) if candidates else None
        return _explained(view, stuck, "stuck") if stuck else None
    task = _first_upstream(view, row)
    if task is None or task.task_id in running:
        return None
    if task.status is TaskStatus.PENDING:
        if pause := next((each for each in pauses(view) if each.holds_back(task)), None):
            remedy = "" if pause.owner else "; `swarm unpause` lifts that"
            return Standstill("pause", f"{pause}{remedy}", task.task_id)
        paused = {p.agent_id: p for p in pauses(view) if p.task_type in (None, task.task_type)}
        if runs and all(run.get("agent_id") in paused for run in runs):
            return Standstill("pause", str(paused[runs[0].get("agent_id")]), task.task_id)
        for kind, _ in _hindrances(view, task):
            return _explained(view, task, kind)
    return Standstill(*_why_unclaimed(task, running, runs), task.task_id)


def _explained(view: View, task: Task, kind: Kind) -> Standstill:
    return Standstill(kind, f"{task.task_id!r} waits: {explain(view, task)}", task.task_id)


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


def _why_unclaimed(task: Task, running: list[str], runs: list[dict[str, Any]]) -> tuple[Kind, str]:
    ready = f"{task.task_id!r} is ready to be claimed, and"
    for run in runs:
        if isinstance(rest := run.get("resting"), dict):
            return "resting", f"{run['agent_id']} is resting: {rest.get('reason')}"
    if running:
        return "busy", f"{ready} the workers are busy with other tasks, such as {running[0]!r}"
    for run in runs:
        if run.get("starting"):
            return "starting", f"{run['agent_id']} is starting processes, which load the handlers"
    if runs:
        return "not_taken", f"{ready} no worker takes it; start one for the type {task.task_type!r}"
    start = "--run-commands`" if task.argv else "...`, or `with app.workers():` in Python"
    return "no_worker", f"{ready} the board has no worker; start one with `swarm worker {start}"


def _state(view: View, task: Task) -> str:
    if task.status in ENDED:
        return f"it is {task.status}: {error_of(task)}".removesuffix(": ")
    if task.status is TaskStatus.HELD:
        return f"it is HELD: {task.hold_reason or 'no reason was given'}"
    if transitions.is_landing(task):
        return f"its work is handed in: {task.progress.message if task.progress else 'landing'}"
    if task.status in RUNNING:
        if why := claims.why_abandoned(view, task):
            return f"{why}, and the next claim takes it over"
        return f"it is claimed by {task.claimed_by} until {moment(transitions.due_at(task))}"
    reasons = (text for _, text in _hindrances(view, task))
    return "; ".join(reasons) or "nothing: it is ready to be claimed"


def _hindrances(view: View, task: Task) -> list[tuple[Kind, str]]:
    """All that keeps a PENDING task from being claimed."""
    found: list[tuple[Kind, str]] = [("stuck", text) for text in _dependencies(view, task)]
    if (due := transitions.due_at(task)) > view.now:
        how = "delayed" if due == task.run_at else "backing off (delayed)"
        setback = last_setback(task) if due != task.run_at else None
        after = f", after {setback}" if setback else ""
        found.append(("delay", f"it is {how} until {moment(due)}{after}"))
    if not isinstance(refusal := readiness.availability_in(view).check(task), Grant):
        found.append(("limit", _refused(view, refusal)))
    of_its_type = [each for each in pauses(view) if each.task_type in (None, task.task_type)]
    found += [("pause", str(each)) for each in of_its_type if each.holds_back(task)]
    if task.assignee:
        found.append(("not_taken", f"it is reserved for its assignee, {task.assignee}"))
    if task.action:
        found.append(("not_taken", f"it needs an agent that is allowed the action {task.action!r}"))
    # Other agents may take it, but the paused ones may be all that are running.
    if not task.assignee and (agents := [str(each) for each in of_its_type if each.agent_id]):
        lead = "" if found else "it is ready to be claimed, but "
        found.append(("not_taken", lead + "; ".join(agents[:_NAMED])))
    return found


def _dependencies(view: View, task: Task) -> Iterator[str]:
    graph = readiness.graph_of(view)
    how = " to end, in any way" if task.wait_for == "ended" else ""
    row = view.row_at(task.sequence)
    obstacle = graph.obstacle(row) if row else None
    named_below = obstacle.row.task_id if obstacle and obstacle.row else None
    unmet = (other for other in graph.unmet_dependencies(task) if other != named_below)
    if named := {other: view.row(other) for other in islice(unmet, _NAMED)}:
        states = [f"{other!r} ({r.status if r else 'missing'})" for other, r in named.items()]
        yield f"it waits for {_listed(states, sum(1 for _ in unmet))}{how}"
    if graph.waits_for_children(task):
        counts = view.counts(parent := task.after_children_of)
        done = ENDED if task.wait_for == "ended" else {TaskStatus.COMPLETED}
        left = sum(count for status, count in counts.items() if status not in done)
        yield f"it waits for {left} of the children of {parent!r}{how}"
    if obstacle:
        yield f"it is stuck behind {_describe(obstacle)}"


def _refused(view: View, refusal: Taken | TooSoon) -> str:
    needs, limit = f"it needs the resource {refusal.resource!r}", refusal.limit
    if isinstance(refusal, TooSoon):
        when = f"{moment(refusal.until)} (in {refusal.until - view.now:,.1f} s)"
        if limit and refusal.cause == "rate":
            return f"{needs}, whose rate limit of {limit.rate} allows no start until {when}"
        return f"{needs}, which is resting until {when}"
    rows = filter(None, map(view.row_at, refusal.holders[:_NAMED]))
    holders = _listed([repr(row.task_id) for row in rows], len(refusal.holders) - _NAMED)
    if limit is None:
        return f"{needs}, and {holders} holds {refusal.held!r}"
    return f"{needs}, whose limit of {limit.concurrent} at once leaves no slot (held by {holders})"


def _describe(obstacle: Obstacle) -> str:
    if (row := obstacle.row) is None:
        is_cycle = obstacle.kind == "cycle"
        return "a cycle of dependencies" if is_cycle else "a task that is missing or damaged"
    if row.status in RUNNING:
        return f"{row.task_id!r}, whose landing waits"
    if obstacle.kind == "review":
        return f"{row.task_id!r}, which keeps its resources while it awaits review"
    return f"{row.task_id!r}, which is {row.status}"


def _listed(names: list[str], more: int) -> str:
    return ", ".join(names) + (f" and {more} more" if more > 0 else "")
