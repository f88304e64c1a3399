"""The panels that show the board as it is now. Each is of bounded size."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from itertools import islice

from pydantic import BaseModel, Field

from swarm._frontend import status
from swarm._frontend.report import report as board_report
from swarm._frontend.truncation import Data, clip, headline, visible
from swarm._queries import claims, finding, git_work, history
from swarm._queries.attention import (
    RecentFailures,
    need_of,
    silent_claims,
    state_of_source,
    undismissed,
    waiting_landings,
)
from swarm._queries.jobs import JobRanking
from swarm._queries.spending import all_spending
from swarm._queries.workers import alive as live_workers
from swarm._rules import chunks
from swarm._util.validation import storable, to_seconds
from swarm.dashboard import tasks
from swarm.messaging import SocialLayer
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_OF_A_KIND, _LISTED, _HELD_READ, _JOBS_A_PAGE = 10, 50, 200, 8
_POSTS, _POST_LENGTH = 30, 2000
_KINDS_OF_HOLD = ("approval", "review", "held")
_WORKER_WIDTH = 20  # characters of a task's title


def summary(board: TaskBoard) -> Data:
    return store_of(board).read(lambda view: {"seq": view.seq, "counts": view.counts()})


def attention(board: TaskBoard, failures: RecentFailures) -> Data:
    """What needs a person: a few of each kind, and how many tasks and files there are in all.

    `died` has every running task whose worker has died, for the panels that go by status alone.
    """
    store, counts = store_of(board), board.counts()
    newest = finding.tasks(store, {TaskStatus.HELD}, newest_first=True)
    held, groups = list(islice(newest, _HELD_READ)), failures.groups()
    silent = store.read(silent_claims)
    stopped = [task for task in store.read(waiting_landings) if task not in silent]
    files = undismissed(reversed(board.quarantined()))
    single = (board.get(group.rows[0].task_id) for group in groups if len(group.rows) == 1)
    needs = [(need.kind, task) for task in held if (need := need_of(task))]
    kinds: dict[str, Iterable[Task]] = {
        **{name: [task for kind, task in needs if kind == name] for name in _KINDS_OF_HOLD},
        "landing": stopped,
        "silent": silent,
        "failed": (task for task in single if task and task.status is TaskStatus.FAILED),
    }
    listed = [(kind, task) for kind, some in kinds.items() for task in islice(some, _OF_A_KIND)]
    rows = tasks.rows(board, [task for _, task in listed])
    died = store.read(lambda view: [task for task in silent if claims.has_died(view, task)])
    inputs_lost = Counter[str]()
    for task in died:
        inputs_lost[task.parent_id or ""] += chunks.size_in(task.labels) or 1
    total = counts[TaskStatus.HELD] + counts[TaskStatus.FAILED]
    return {
        "total": total + len(silent) + len(stopped) + len(files),
        "tasks": [
            row | {"kind": kind, "at": _held_at(board, task) or row["at"]}
            for (kind, task), row in zip(listed, rows, strict=True)
        ],
        "causes": [
            {
                "cause": g.cause,
                "label": g.label,
                "count": len(g.rows),
                "position": g.position,
                "at": g.failed_at,
            }
            for g in groups[:_OF_A_KIND]
            if len(g.rows) > 1
        ],
        "files": [
            {
                "name": storable(file.name, 1000),
                "reason": headline(visible(file.reason), 300),
                "source": store.read(partial(state_of_source, file=file)),
                "at": file.at,
            }
            for file in files[:_OF_A_KIND]
        ],
        "died": {"task_ids": [task.task_id for task in died], "by_job": inputs_lost},
    }


def workers(board: TaskBoard) -> Data:
    """Each live worker, with the first of the tasks that it holds. Those that rest come first."""
    rests = {rest["run_id"]: rest for rest in status.resting(board)}
    alive = sorted(board.workers(), key=lambda worker: worker.run_id not in rests)
    first = (board.get(worker.task_ids[0]) for worker in alive[:_LISTED] if worker.task_ids)
    mentions = tasks.mentions(board, list(filter(None, first)), _WORKER_WIDTH)
    by_id = {mention["task_id"]: mention for mention in mentions}
    shown = [asdict(worker) for worker in alive[:_LISTED]]
    for worker in shown:
        held = worker.pop("task_ids")
        worker |= {"holds": len(held), "task": by_id.get(held[0]) if held else None}
        worker["rest"] = rests.get(worker["run_id"])
    return {"total": len(alive), "workers": shown}


def queue(board: TaskBoard) -> Data:
    """The changes that wait to land, in their order."""
    waiting = store_of(board).read(git_work.queue)
    return {"total": len(waiting), "rows": tasks.rows(board, waiting[:_LISTED])}


class JobsQuery(BaseModel, frozen=True):
    skip: int = Field(default=0, ge=0, lt=2**40)


def jobs(ranking: JobRanking, query: JobsQuery) -> Data:
    found, total = ranking.page(query.skip, _JOBS_A_PAGE)
    rows = [
        {"parent_id": name, "title": parent and headline(parent.description), "counts": counts}
        for name, parent, counts in found
    ]
    return {"total": total, "skip": query.skip, "page_size": _JOBS_A_PAGE, "jobs": rows}


class ReportQuery(BaseModel):
    since: str = Field(default="12h", max_length=100)


def report(board: TaskBoard, query: ReportQuery) -> Data:
    """What `swarm report --json` prints."""
    return board_report(board, to_seconds(query.since, "the report's span"))


class FeedQuery(BaseModel):
    before: int | None = Field(default=None, ge=0)


def feed(board: TaskBoard, query: FeedQuery) -> Data:
    """Public posts, newest first. `older` is the number of the next older one, to detect a gap."""
    posts = SocialLayer(board).feed("*", before=query.before, limit=_POSTS + 1)[::-1]
    return {
        "posts": [
            {name: getattr(post, name) for name in ("seq", "at", "sender", "post_type", "channel")}
            | {"content": clip(post.content, _POST_LENGTH)}
            for post in posts[:_POSTS]
        ],
        "older": posts[_POSTS].seq if len(posts) > _POSTS else None,
    }


def pauses(board: TaskBoard) -> Data:
    return _listed([asdict(each) | {"reason": clip(each.reason, 300)} for each in board.pauses()])


def limits(board: TaskBoard) -> Data:
    return _listed(status.limit_rows(board))


def schedules(board: TaskBoard) -> Data:
    """The schedules, in the order in which they next tick."""
    found = sorted(board.schedules(), key=lambda schedule: schedule.next_at)
    rows = [status.schedule_row(board, each) for each in found[:_LISTED]]
    return {"total": len(found), "rows": rows}


def spending(board: TaskBoard) -> Data:
    return _listed([each.to_dict() for each in store_of(board).read(all_spending)])


def metrics(board: TaskBoard) -> str:
    """The counts, in Prometheus's text format."""
    store, now = store_of(board), summary(board)
    by_status = {f'{{status="{status}"}}': n for status, n in now["counts"].items()}
    silent, files = len(store.read(silent_claims)), len(undismissed(board.quarantined()))
    families = [
        ("tasks", "gauge", "Tasks on the board.", by_status),
        ("workers", "gauge", "Workers that are alive.", {"": len(live_workers(store))}),
        ("silent_claims", "gauge", "Claims whose holder is dead or silent.", {"": silent}),
        ("quarantined_files", "gauge", "Files in quarantine, unless dismissed.", {"": files}),
        ("changes_total", "counter", "Entries written to the journal.", {"": now["seq"]}),
    ]
    lines = []
    for name, kind, meaning, samples in families:
        lines += [f"# HELP swarm_{name} {meaning}", f"# TYPE swarm_{name} {kind}"]
        lines += [f"swarm_{name}{labels} {value}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"


def _listed(rows: list[Data]) -> Data:
    return {"total": len(rows), "rows": rows[:_LISTED]}


def _held_at(board: TaskBoard, task: Task) -> float | None:
    is_held = task.status is TaskStatus.HELD
    return store_of(board).read(partial(history.held_at, task=task)) if is_held else None
