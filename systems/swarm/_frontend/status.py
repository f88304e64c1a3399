"""How the board is getting on: its counts, the time left, and what holds work back."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain, islice

from swarm._frontend import landings, task_views
from swarm._frontend.truncation import Data, clip, first, headline
from swarm._operations import scheduling
from swarm._queries import claims, finding, git_work, limits, standstill, workers
from swarm._queries.attention import Need, need_of, undismissed, waiting_landings
from swarm._queries.forecast import forecast
from swarm._queries.limits import Pause
from swarm._queries.spending import Spending, spending_of
from swarm._rules import transitions
from swarm._rules.schedules import Schedule
from swarm.task import ENDED, RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_SHOWN, _HOLDERS_SHOWN, _SCHEDULES_SHOWN = 25, 3, 3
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
    soonest = (
        [] if parent_id else store.read(lambda view: scheduling.soonest(view, _SCHEDULES_SHOWN))
    )
    retention = board.retention()
    return {
        "counts": counts,
        "total": sum(counts.values()),
        "ended": sum(counts[status] for status in ENDED),
        **ahead._asdict(),
        "delayed_because": ahead.delayed_because and _one_line(ahead.delayed_because, 300),
        "standstill": None if parent_id else why_idle(board),
        "resting": first(resting(board), 600),
        "limits": first(limit_rows(board), 700),
        "pauses": first(map(pause_row, board.pauses()), 600),
        "schedules": first((schedule_row(board, each) for each in soonest), 800),
        "retention": retention and retention.model_dump(),
        "spending": spending(board),
        "quarantined": len(undismissed(board.quarantined())),
        "running": first(islice(running, _SHOWN), 1200 if landed else 3000),
        "landing": first(landing, 800),
        "attention": first(islice(attention, _SHOWN), 1700),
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


def limit_rows(board: TaskBoard) -> list[Data]:
    """Each limit, and each resource that is resting or in use under a pattern. Busy ones first."""
    uses = store_of(board).read(limits.in_use)
    uses.sort(key=lambda use: (not use.next_start, not use.holders, not use.starts, use.resource))
    return [
        {
            "resource": clip(use.resource, 200),
            "limit": use.limit and clip(use.limit.name, 200),
            "concurrent": use.limit and use.limit.concurrent,
            "rate": use.limit and clip(use.limit.rate, 40),
            "held": len(use.holders),
            "holders": dict(islice(use.holders.items(), _HOLDERS_SHOWN)),
            "starts": use.starts,
            "next_start": use.next_start,
            "resting": use.is_resting,
        }
        for use in uses
    ]


def pause_row(pause: Pause) -> Data:
    fields = {name: clip(value, 200) for name, value in asdict(pause).items()}
    return fields | {"summary": headline(str(pause), 200)}


def schedule_row(board: TaskBoard, schedule: Schedule) -> Data:
    """A schedule's fields, with its task's type in place of the task, and the last one's status."""
    last = board.get(schedule.last_task_id) if schedule.last_task_id else None
    return schedule.model_dump(exclude={"task"}) | {
        "cron": clip(schedule.cron, 200),
        "task_type": clip(schedule.task.task_type, 80),
        "last_status": last and last.status.value,
    }


def _running_row(board: TaskBoard, task: Task, now: float) -> Data:
    """A running task's row. It says if the holder is dead or silent, which the status does not."""
    row = task_views.row(task) | {"quiet_seconds": round(now - (task.claimed_at or now))}
    why = store_of(board).read(lambda view: claims.why_abandoned(view, task))
    # A worker that has finished the task and exited since it was read has abandoned nothing.
    if why and board.get(task.task_id) == task:
        row["abandoned"] = headline(why, 200)
    return row


def _one_line(text: str, budget: int = 100) -> str:
    """Join the lines before cutting, since an agent's question is often not on the first."""
    return headline(" ".join(text.split()), budget)
