"""What a long task remembers, as partial results: its steps, questions, sleeps and subtasks.

docs/format.md has their fields. A step's key is a digest, after the keys of the steps that it was
called in, joined by `/`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from swarm._operations import holding, partials
from swarm._operations.partials import Partial
from swarm._queries import standstill
from swarm._rules import transitions
from swarm._storage import Filter, Transaction, View
from swarm.errors import InvalidState, NotFound
from swarm.task import ENDED, RUNNING, Task, TaskStatus, evolve

Record = dict[str, Any]

AWAITED = "awaited:"  # begins the key of a subtask, or a job of them, that the task has waited for
SLEEPS = "it sleeps"  # the reason for which a sleep releases its task
_PARKED = "parked"  # the key of the fields that `park` has changed
_KINDS = ("step", "ask", "sleep", "submit", "map")
_NAMES_SHOWN, _IDS_SHOWN = 20, 5


@dataclass(frozen=True)
class Step:
    """One thing that a task has done, and will not do again. Times are epoch seconds.

    Attributes:
        name: The name of the step's or the subtask's function, or else `ask` or `sleep`.
        ended_at: None for a question or a sleep that is not over.
        result: A step's result as it is stored, an answer, a subtask's id, or a job's name.
        until: When a sleep ends, or a question times out.
    """

    kind: Literal["step", "ask", "sleep", "submit", "map"]
    name: str
    started_at: float
    ended_at: float | None = None
    result: Any = None
    question: str | None = None
    until: float | None = None


def steps_of(view: View, task: Task) -> list[Step]:
    """In the order in which they were stored."""
    found = []
    for each in _recorded(view, task):
        data = {name: item for name, item in each.data.items() if name in Step.__annotations__}
        if data["kind"] == "sleep":
            data["ended_at"] = data["until"] if data["until"] <= view.now else None
        elif data["kind"] != "ask":
            data["ended_at"] = each.at
        elif "ended_at" not in data and (answer := answer_to(task, each.data)):
            data["result"], data["ended_at"] = answer
        found.append(Step(**data))
    return found


def why(view: View, task: Task) -> str | None:
    """What the task waits for, if that is the end of a sleep or its subtasks."""
    if task.status is TaskStatus.PENDING and (task.not_before or 0.0) > view.now:
        attempt = task.attempts[-1] if task.attempts else None
        if attempt and (attempt.error or "").endswith(SLEEPS):
            return f"it sleeps until {standstill.moment(transitions.due_at(task))}"
    if task.status in RUNNING and (task_ids := _awaited(view, task)):
        more = f" and {len(task_ids) - _IDS_SHOWN:,} more" if len(task_ids) > _IDS_SHOWN else ""
        named = ", ".join(map(repr, task_ids[:_IDS_SHOWN]))
        return f"{standstill.explain(view, task)}, and waits for its subtasks {named}{more}"
    return None


def answer_to(task: Task, asked: Record) -> tuple[str, float | None] | None:
    """The answer and its time. It is the first note on the question since that was asked."""
    since = asked.get("notes", len(task.notes))
    notes = (note for note in task.notes[since:] if note.question == asked["question"])
    return next(((note.text, note.at) for note in notes), None)


def ask(txn: Transaction, task: Task, key: str, asked: Record) -> None:
    """Hold a claimed task for an answer."""
    partials.put(txn, task, key, asked | {"notes": len(task.notes)})
    terms = {"choices": asked["choices"], "until": asked["until"]}
    held = transitions.hold(task, txn.now, asked["question"], **terms)
    assert held
    txn.put(held, "hold")


def park(txn: Transaction, task: Task, subtasks: Sequence[str], reason: str) -> None:
    """Release a claimed task until these have ended in any way. `unpark` restores its fields."""
    partials.put(txn, task, _PARKED, {"depends_on": task.depends_on, "wait_for": task.wait_for})
    txn.put(evolve(task, wait_for="ended"), "update")
    holding.release(txn, holding.Ticket.of(task), after=subtasks, reason=reason)


def is_parked(view: View, task: Task) -> bool:
    return partials.get(view, task, _PARKED) is not None


def unpark(txn: Transaction, task: Task) -> Task:
    if parked := partials.get(txn, task, _PARKED):
        partials.forget(txn, task, [_PARKED])
        return txn.put(evolve(task, **parked.data), "update")
    return task


def after_cancel(txn: Transaction, task: Task) -> None:
    """Cancel the subtasks that it waits for, at any depth, and withdraw their open questions."""
    tasks = [task]
    while tasks:
        task = tasks.pop()
        asked = (each for each in _recorded(txn, task) if each.data["kind"] == "ask")
        partials.forget(txn, task, [each.key for each in asked if "ended_at" not in each.data])
        for task_id in _awaited(txn, task):
            subtask = txn.task(task_id)
            if subtask and (cancelled := transitions.cancel(subtask, txn.now)):
                tasks.append(txn.put(cancelled, "cancel"))


def retry_subtasks(txn: Transaction, task: Task) -> None:
    """As a step that raised runs again when its task does, so does a subtask without a result."""
    tasks, seen = [task], {task.task_id}
    while tasks:
        for each in partials.of(txn, tasks.pop()):
            for task_id, status in list(_subtasks(txn, each)):
                is_due = status in (TaskStatus.FAILED, TaskStatus.CANCELLED) and task_id not in seen
                subtask = txn.task(task_id) if is_due else None
                if subtask and (revived := transitions.retry(subtask)):
                    seen.add(task_id)
                    tasks.append(txn.put(revived, "retry"))


def rewound(txn: Transaction, task: Task, name: str) -> Task:
    """Forget the first step of this name and all later ones. Returns the task's next state."""
    if task.status in RUNNING or task.review or transitions.awaits_approval(task):
        raise InvalidState(f"{task.task_id!r} is running or awaits a decision; cancel it first")
    recorded = _recorded(txn, task)
    first = next((each for each in recorded if each.data["name"] == name), None)
    if first is None:
        names = list(dict.fromkeys(each.data["name"] for each in recorded))[:_NAMES_SHOWN]
        raise NotFound(
            f"{task.task_id!r} has no step named {name!r:.80}; it has {', '.join(names) or 'none'}"
        )
    task = unpark(txn, task)
    later = (
        each.key
        for each in partials.of(txn, task)
        if each.seq >= first.seq or each.key.startswith(f"{first.key}/")
    )
    partials.forget(txn, task, list(later))
    # A completed task does not keep its dependencies from being pruned.
    task = evolve(task, depends_on=[other for other in task.depends_on if txn.row(other)])
    ended = transitions.cancel(task, txn.now) or task
    revived = transitions.retry(ended) or transitions.reopen(ended)
    assert revived
    return revived


def _recorded(view: View, task: Task) -> list[Partial]:
    return [each for each in partials.of(view, task) if _kind_of(each) in _KINDS]


def _kind_of(partial: Partial) -> object:
    return partial.data.get("kind") if isinstance(partial.data, dict) else None


def _awaited(view: View, task: Task) -> list[str]:
    """The ids of the unfinished subtasks that the task waits for."""
    waits = (each for each in partials.of(view, task) if each.key.startswith(AWAITED))
    found = (pair for each in waits for pair in _subtasks(view, each))
    return [task_id for task_id, status in found if status not in ENDED]


def _subtasks(view: View, partial: Partial) -> Iterator[tuple[str, TaskStatus]]:
    """The tasks that a record names, with their statuses."""
    kind = partial.data["of"] if partial.key.startswith(AWAITED) else _kind_of(partial)
    if kind == "map":
        rows = view.rows(Filter(parent_id=partial.data["result"]))
        yield from ((row.task_id, row.status) for row in rows)
    elif kind == "submit" and (row := view.row(partial.data["result"])):
        yield row.task_id, row.status
