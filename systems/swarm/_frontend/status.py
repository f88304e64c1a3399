"""How the board is getting on: its counts, the time left, and who waits for whom."""

from collections.abc import Iterator
from itertools import chain, islice

from swarm._frontend import landings, limit_views, schedule_views, task_views, truncation
from swarm._frontend.truncation import Data
from swarm._queries import claims, finding, git_work, standstill, workers
from swarm._queries.attention import Need, need_of, undismissed, waiting_landings
from swarm._queries.forecast import forecast
from swarm._queries.spending import Spending, spending_of
from swarm._rules import transitions
from swarm.task import ENDED, RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_SHOWN = 25
_UNSEEN_CAUSES = ("disk", "no_worker", "not_taken", "limit")


def status(board: TaskBoard, parent_id: str | None = None) -> Data:
    """Counts, throughput, the running tasks, those that need a person, and the board's rules."""
    store = store_of(board)
    finding.notice_unindexed(store)
    landings.recover(board)
    landed = landings.landed(board, parent_id)
    now, counts = store.system.time(), task_views.counts(board, parent_id)
    ahead = forecast(store, parent_id)
    running = (
        _running_row(board, task, now)
        for task in finding.tasks(store, RUNNING, parent_id=parent_id)
        if not transitions.is_landing(task)
    )
    # One that waits for a person is listed under `attention`.
    landing = (
        task_views.row(task) | {"step": _one_line(task.progress.message if task.progress else "")}
        for task in store.read(git_work.queue)
        if parent_id in (None, task.parent_id) and not need_of(task)
    )
    attention = (
        task_views.row(task) | {"kind": need.kind, "why": _one_line(need.why, 400)}
        for task, need in needs(board, parent_id, TaskStatus.HELD, TaskStatus.FAILED)
    )
    retention = board.retention()
    return {
        "counts": counts,
        "total": sum(counts.values()),
        "ended": sum(counts[status] for status in ENDED),
        **ahead._asdict(),
        "delayed_because": ahead.delayed_because and _one_line(ahead.delayed_because, 300),
        "standstill": None if parent_id else why_idle(board),
        "resting": truncation.first(resting(board), 600),
        "limits": truncation.first(limit_views.limit_rows(board), 700),
        "pauses": truncation.first(map(limit_views.pause_row, board.pauses()), 600),
        "schedules": [] if parent_id else schedule_views.upcoming(board),
        "retention": retention and retention.model_dump(),
        "spending": spending(board),
        "quarantined": len(undismissed(board.quarantined())),
        "running": truncation.first(islice(running, _SHOWN), 1200 if landed else 3000),
        "landing": truncation.first(landing, 800),
        "attention": truncation.first(islice(attention, _SHOWN), 1700),
        **landed,
    }


def needs(
    board: TaskBoard, parent_id: str | None, *statuses: TaskStatus
) -> Iterator[tuple[Task, Need]]:
    """The landings that wait for a person, and then the tasks of these statuses, newest first."""
    store = store_of(board)
    stalled = (task for task in store.read(waiting_landings) if parent_id in (None, task.parent_id))
    others = (finding.tasks(store, [s], parent_id=parent_id, newest_first=True) for s in statuses)
    tasks = chain(stalled, *others)
    return ((task, need) for task in tasks if (need := need_of(task)))


def why_idle(board: TaskBoard) -> str | None:
    """Why nothing runs, unless a pause, a delay, a rest or a stuck task shows that already."""
    found = standstill.why(store_of(board))
    return _one_line(found.text, 300) if found and found.kind in _UNSEEN_CAUSES else None


def resting(board: TaskBoard) -> list[Data]:
    """The workers that rest, each with its reason."""
    found = workers.resting(store_of(board))
    return [rest | {"reason": _one_line(rest["reason"], 350)} for rest in found]


def spending(board: TaskBoard) -> Data | None:
    """The board's totals and budget, if it has either."""
    totals = store_of(board).read(lambda view: spending_of(view, None))
    return totals.to_dict() if totals != Spending() else None


def _running_row(board: TaskBoard, task: Task, now: float) -> Data:
    """A running task's row. It says if the holder is dead or silent, which the status does not."""
    row = task_views.row(task) | {"quiet_seconds": round(now - (task.claimed_at or now))}
    why = store_of(board).read(lambda view: claims.why_abandoned(view, task))
    # A worker that has finished the task and exited since it was read has abandoned nothing.
    if why and board.get(task.task_id) == task:
        row["abandoned"] = truncation.headline(why, 200)
    return row


def _one_line(text: str, budget: int = 100) -> str:
    """Its lines joined, since an agent's question may be on any of them."""
    return truncation.headline(" ".join(text.split()), budget)


def tree(board: TaskBoard, task_id: str | None) -> Iterator[Data]:
    """Rows with a `depth`, each task above those that it waits for. `last` marks the last of
    siblings, and `repeat` a task that was shown before."""
    roots = _goals(board) if task_id is None else [task_views.require(board, task_id).task_id]
    shown: dict[str, Data] = {}
    stack = [(root, 0, True) for root in reversed(roots)]
    while stack:
        name, depth, last = stack.pop()
        if name in shown:
            yield shown[name] | {"depth": depth, "last": last, "repeat": True}
        elif task := board.get(name):
            shown[name] = task_views.row(task)
            yield shown[name] | {"depth": depth, "last": last, "repeat": False}
            below = list(task.depends_on)
            if parent := task.after_children_of:
                below += [child.task_id for child in board.iter_tasks(parent_id=parent)]
            stack += [(other, depth + 1, at == 0) for at, other in enumerate(reversed(below))]


def _goals(board: TaskBoard) -> list[str]:
    """The tasks that nothing waits for."""
    parents: dict[str, str | None] = {}
    awaited: set[str] = set()
    awaited_jobs: set[str] = set()
    for task in board.iter_tasks():
        parents[task.task_id] = task.parent_id
        awaited.update(task.depends_on)
        if task.after_children_of:
            awaited_jobs.add(task.after_children_of)
    return [name for name in parents if name not in awaited and parents[name] not in awaited_jobs]
