"""The panels that show the board as it is now. Each is of bounded size."""

from dataclasses import asdict
from itertools import islice

from swarm._frontend.schedule_views import schedule_row
from swarm._frontend.truncation import Data, clip, headline, visible
from swarm._queries import finding, revisions
from swarm._queries.attention import (
    CauseGroup,
    RecentFailures,
    silent_claims,
    state_of_source,
    undismissed,
    waiting_landings,
)
from swarm._queries.limits import ResourceUse, in_use, stored
from swarm._queries.pauses import pauses as current_pauses
from swarm._queries.spending import all_spending
from swarm._rules import transitions
from swarm._rules.limits import Limit
from swarm._storage import QuarantinedFile, Store, View
from swarm._util.validation import storable
from swarm.dashboard.tasks import row
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_OF_A_KIND, _LISTED, _HELD_READ = 10, 50, 200


def summary(store: Store) -> Data:
    return store.read(lambda view: {"seq": view.seq, "counts": view.counts()})


def attention(board: TaskBoard, failures: RecentFailures) -> Data:
    """What needs a person: a few of each kind, and how many tasks and files there are in all."""
    store, counts = store_of(board), board.counts()
    held = list(islice(finding.tasks(store, {TaskStatus.HELD}, newest_first=True), _HELD_READ))
    silent, groups = store.read(silent_claims), failures.groups()
    files = undismissed(reversed(board.quarantined()))
    landings = [task for task in store.read(waiting_landings) if task not in silent]
    total = counts[TaskStatus.HELD] + counts[TaskStatus.FAILED]
    total += len(silent) + len(landings) + len(files)

    def panel(view: View) -> Data:
        single = (view.task_numbered(g.rows[0].sequence) for g in groups if len(g.rows) == 1)
        kinds = {
            "approval": (task for task in held if _kind_of_hold(task) == "approval"),
            "review": (task for task in held if _kind_of_hold(task) == "review"),
            "landing": iter(landings),
            "silent": iter(silent),
            "held": (task for task in held if _kind_of_hold(task) == "held"),
            "failed": (task for task in single if task and task.status is TaskStatus.FAILED),
        }
        return {
            "total": total,
            "tasks": [
                _task(view, task, kind)
                for kind, tasks in kinds.items()
                for task in islice(tasks, _OF_A_KIND)
            ],
            "causes": [_cause(group) for group in groups[:_OF_A_KIND] if len(group.rows) > 1],
            "files": [_file(view, file) for file in files[:_OF_A_KIND]],
        }

    return store.read(panel)


def workers(board: TaskBoard) -> Data:
    alive = board.workers()
    shown = [
        asdict(worker) | {"task_ids": worker.task_ids[:3], "holds": len(worker.task_ids)}
        for worker in alive[:_LISTED]
    ]
    return {"total": len(alive), "workers": shown}


def pauses(store: Store) -> Data:
    found = store.read(current_pauses)
    return _listed([asdict(each) | {"reason": clip(each.reason, 300)} for each in found])


def limits(store: Store) -> Data:
    """Each limited resource with its use, the busiest first, and the limits that are not in use."""
    uses, declared = store.read(lambda view: (in_use(view), stored(view)))
    uses.sort(key=lambda use: not (use.holders or use.starts or use.next_start))
    used = {use.limit for use in uses}
    return _listed([*map(_use, uses), *(_limit(each) for each in declared if each not in used)])


def schedules(board: TaskBoard) -> Data:
    """The schedules, in the order in which they next tick."""
    found = sorted(board.schedules(), key=lambda schedule: schedule.next_at)
    return {"total": len(found), "rows": [schedule_row(board, each) for each in found[:_LISTED]]}


def spending(store: Store) -> Data:
    return _listed([each.to_dict() for each in store.read(all_spending)])


def _listed(rows: list[Data]) -> Data:
    return {"total": len(rows), "rows": rows[:_LISTED]}


def _kind_of_hold(task: Task) -> str:
    if transitions.awaits_approval(task):
        return "approval"
    return "review" if transitions.awaits_review(task) else "held"


def _task(view: View, task: Task, kind: str) -> Data:
    held_at = revisions.held_at(view, task) if task.status is TaskStatus.HELD else None
    return row(view, task) | {"kind": kind} | ({"at": held_at} if held_at else {})


def _cause(group: CauseGroup) -> Data:
    return {
        "cause": group.cause,
        "label": group.label,
        "count": len(group.rows),
        "position": group.position,
        "at": group.failed_at,
    }


def _file(view: View, file: QuarantinedFile) -> Data:
    return {
        "name": storable(file.name, 1000),
        "reason": headline(visible(file.reason), 300),
        "source": state_of_source(view, file),
        "at": file.at,
    }


def _limit(limit: Limit) -> Data:
    return {"name": limit.name, "concurrent": limit.concurrent, "rate": limit.rate}


def _use(use: ResourceUse) -> Data:
    return (_limit(use.limit) if use.limit else {}) | {
        "name": use.resource,
        "holders": len(use.holders),
        "starts": use.starts,
        "next_start": use.next_start,
        "is_resting": use.is_resting,
    }
