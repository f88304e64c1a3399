"""Why nothing moves: one answer for every wait, for status and for reports."""

import os
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, Literal, NamedTuple

from swarm._queries import claims, readiness, workers
from swarm._queries.availability import Grant
from swarm._queries.pauses import pauses
from swarm._rules import transitions
from swarm._storage import Filter, Row, Store, View, presence
from swarm.task import RUNNING, Task, TaskStatus

_FULL_BYTES = 1024 * 1024  # with less than this free, commits are failing or about to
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
    return Standstill(kind, f"{task.task_id!r} waits: {readiness.why(view, task)}", task.task_id)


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
