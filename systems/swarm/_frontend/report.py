"""The report: what landed, what waits for a person, what failed, and the cost."""

import shlex
from collections.abc import Iterable

from swarm._frontend import landings, status, task_views
from swarm._frontend.truncation import PAGE, Data, clip, headline
from swarm._queries import attention, git_work
from swarm._queries.attention import FailureGroup, Need
from swarm._queries.spending import runs_since
from swarm._rules.titles import title
from swarm.task import RunUsage, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_TEXT_BYTES, _IDS_SHOWN = 1000, 10
# An approval names the revision, so that it is refused if the task changes after the report.
_COMMANDS = {
    "held": ["resume --note ANSWER"],
    "approval": ["approve --revision {}", "reject"],
    "review": ["diff", "approve --revision {}", "reject --reason WHY"],
    "landing": [],  # its reason says what to do, and the landing then goes on by itself
}


def report(board: TaskBoard, seconds: float, everything: bool = False) -> Data:
    """The last `seconds`. `waiting` has all that waits now, however long it has.

    Each list has a page of rows, or with `everything` all, and a count of the whole beside it.
    """
    store, limit = store_of(board), None if everything else PAGE
    landings.recover(board)
    now = store.system.time()
    since = max(now - seconds, 0.0)
    landed = store.read(lambda view: list(git_work.landed_since(view, since, None)))
    waiting = list(status.needs(board, None, TaskStatus.HELD))
    failed_tasks = board.iter_tasks(status=TaskStatus.FAILED)
    failed = attention.by_cause(task for task in failed_tasks if (task.finished_at or now) >= since)
    queue = landings.landed(board, None)
    completed = board.iter_tasks(status=TaskStatus.COMPLETED) if queue else ()
    unchanged = [  # completed with no commit, and so with no check
        task
        for task in completed
        if (task.finished_at or 0.0) >= since and not (task.argv or git_work.landed_commit(task))
    ]
    return {
        "since": since,
        "until": now,
        "counts": task_views.counts(board),
        "landed_count": len(landed),
        "landed": [_landed(board.get(each["task_id"]), each) for each in landed[:limit]],
        "unchanged_count": len(unchanged),
        "unchanged": [_about(task) | {"summary": _summary(task)} for task in unchanged[:limit]],
        "landing_count": queue.get("landing_count", 0),
        "landing_notes": queue.get("landing_notes", []),
        "waiting_count": len(waiting),
        "waiting": [_waiting(*pair) for pair in waiting[:limit]],
        "failed_count": sum(group.count for group in failed),
        "failed": [_failed(group, everything) for group in failed[:limit]],
        "standstill": status.why_idle(board),
        "resting": status.resting(board),
        "spent": store.read(lambda view: _total(usage for _, usage in runs_since(view, since))),
        "spending": status.spending(board),
    }


def _landed(task: Task | None, landing: Data) -> Data:
    """`task` is None once it is pruned. A landing by version 0.2.0 has no agent and no size."""
    facts = ("task_id", "commit", "at", "agent_id", "files", "insertions", "deletions", "reverts")
    is_current = task is not None and git_work.landed_commit(task) == landing["commit"]
    return {name: landing.get(name) for name in facts} | {
        "title": headline(landing["title"], 200),
        "summary": _summary(task) if task and is_current else None,
        "is_undone": task is not None and not is_current,  # reverted or reopened since
        "spent": _spent_on(task),
    }


def _about(task: Task) -> Data:
    return {"task_id": task.task_id, "title": headline(title(task), 200), "spent": _spent_on(task)}


def _summary(task: Task) -> str | None:
    """What its agent said at the end."""
    said = task.result
    if isinstance(said, dict):
        said = said.get("output") or said.get("result")
    return clip(said.strip(), _TEXT_BYTES) if isinstance(said, str) else None


def _waiting(task: Task, need: Need) -> Data:
    lines = (line.format(task.revision).split() for line in _COMMANDS[need.kind])
    return _about(task) | {
        "kind": need.kind,
        "why": clip(need.why, 2 * _TEXT_BYTES + 200),
        "commands": [_command(task.task_id, *words) for words in lines],
    }


def _failed(group: FailureGroup, everything: bool) -> Data:
    retry = shlex.join(["swarm", "retry", "--failed", f"--error={group.cause}"])
    alone = _command(group.example.task_id, "retry")
    return {
        "cause": group.cause,
        "count": group.count,
        "task_ids": group.task_ids if everything else group.task_ids[:_IDS_SHOWN],
        "commands": [alone if group.count == 1 else retry],
    }


def _command(task_id: str, verb: str, *options: str) -> str:
    words = [*options, "--", task_id] if task_id.startswith("-") else [task_id, *options]
    return shlex.join(["swarm", verb, *words])


def _spent_on(task: Task | None) -> Data:
    """All of a task's runs, whenever they were."""
    return _total(each.usage for each in (task.attempts if task else ()) if each.usage)


def _total(usages: Iterable[RunUsage]) -> Data:
    runs = list(usages)
    return {
        "runs": len(runs),
        "unpriced_runs": sum(run.cost is None for run in runs),
        "cost": round(sum(run.cost or 0.0 for run in runs), 12),
        "tokens": sum(run.tokens or 0 for run in runs),
    }
