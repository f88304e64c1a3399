"""The verbs that need no claim: what a person, or any program, does to a task from outside."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from swarm._operations import holding, partials, posting, steps
from swarm._queries import claims, git_work
from swarm._queries.finding import require
from swarm._rules import releases, transitions
from swarm._storage import Filter, Store, Transaction, View
from swarm._util.validation import check_count, check_json, check_text, storable
from swarm.errors import InvalidInput, InvalidState, TaskChanged
from swarm.task import AUTHOR_FIELDS, ENDED, RUNNING, Task, TaskStatus, evolve, revalidated

DIRECTED = "directed"  # the first stream of every post that is not public

_STEP = 500
_QUOTED_LENGTH = 2000
_CHANGEABLE = [name for name in AUTHOR_FIELDS if name != "task_id"]
_LINKS = {"depends_on", "after_children_of", "parent_id"}


class Remark(NamedTuple):
    """What comes with an action: a note for the task, and the `revision` that its author saw."""

    text: str | None = None
    author: str | None = None
    revision: int | None = None


_SILENT = Remark()


def as_seen(view: View, task_id: str, revision: int | None) -> Task:
    """The task, unless it has changed since `revision`. Raises TaskChanged and NotFound.

    Heartbeats do not count, or nobody could act on a task that reports its progress.
    """
    task = require(view, task_id)
    if revision is None or check_count(revision, "revision", 0) == task.revision:
        return task
    if task.status in RUNNING and (since := task.revision - revision) > 0:
        changes = (verb for verb in view.recent_verbs(task) if verb != "keep")
        if sum(1 for _ in islice(takewhile("heartbeat".__eq__, changes), since)) == since:
            return task
    raise TaskChanged(
        f"{task_id!r} has changed since revision {revision}, and is now {task.status} at revision "
        f"{task.revision}; look at it again",
        task_id,
        task.revision,
    )


def hold(
    txn: Transaction,
    task_id: str,
    reason: str,
    author: str | None = None,
    revision: int | None = None,
    token: str | None = None,
) -> bool:
    check_text("a reason or its author", reason, author)
    task = as_seen(txn, task_id, revision)
    if token is not None and not transitions.is_held_with(task, token):
        return False
    held = transitions.hold(_without_dead_claim(txn, task), txn.now, reason, author)
    return _put(txn, task, held, "hold")


def hold_if_often_released(
    txn: Transaction, ticket: holding.Ticket, after: list[str], note: str | None
) -> bool:
    """In place of a release, hold a task that keeps coming back. It still waits for `after`."""
    task = holding.held(txn, ticket)
    if not (task and (why := releases.why_hold_at_release(task, note))):
        return False
    _put(txn, task, transitions.hold(task, txn.now, why), "hold")
    if after:
        update(txn, task.task_id, {"depends_on": list(dict.fromkeys([*task.depends_on, *after]))})
    return True


def resume(txn: Transaction, task_id: str, remark: Remark = _SILENT) -> bool:
    task = as_seen(txn, task_id, remark.revision)
    if transitions.awaits_approval(task):
        raise InvalidState(f"{task_id!r} is held for approval; approve or reject it instead")
    if transitions.awaits_review(task):
        raise InvalidState(
            f"{task_id!r} waits for review; approve it to land its change, or reject it with a "
            "note to send it back"
        )
    if task.status is TaskStatus.HELD and task.choices and remark.text not in task.choices:
        choices = ", ".join(map(repr, task.choices))
        raise InvalidInput(f"{task_id!r} takes one of these answers: {choices}")
    return _put(txn, task, transitions.resume(task), "resume", remark)


def cancel(txn: Transaction, task_id: str, remark: Remark = _SILENT) -> bool:
    task = as_seen(txn, task_id, remark.revision)
    cancelled = transitions.cancel(_without_dead_claim(txn, task), txn.now)
    return _put(txn, task, cancelled, "cancel", remark)


def retry(
    txn: Transaction, task_id: str, remark: Remark = _SILENT, step: str | None = None
) -> bool:
    check_text("a step's name", step)
    task = as_seen(txn, task_id, remark.revision)
    revived = transitions.retry(task) if step is None else steps.rewound(txn, task, step)
    return _put(txn, task, revived, "retry", remark)


def reopen(txn: Transaction, task_id: str, remark: Remark = _SILENT) -> bool:
    task = as_seen(txn, task_id, remark.revision)
    # A completed task does not keep its dependencies from being pruned, and would wait for ever.
    remaining = [other for other in task.depends_on if txn.row(other)]
    reopened = transitions.reopen(evolve(task, depends_on=remaining))
    if reopened:
        partials.forget(txn, task)
    return _put(txn, task, reopened, "reopen", remark)


def mark_done(txn: Transaction, task_id: str, result: object, remark: Remark = _SILENT) -> bool:
    check_json(result, "the result")
    task = as_seen(txn, task_id, remark.revision)
    git_work.refuse_inside_claim(txn, "mark a task done")
    done = transitions.mark_done(task, txn.now, result)
    if done and git_work.has_unlanded_work(txn, task):
        raise InvalidState(
            f"{task_id!r} has work on the branch {task.branch} that has not landed; land it with "
            "`swarm approve`, or with `claim` and `done`, or leave it out with `swarm mark-done "
            "--without-work`"
        )
    return _put(txn, task, done, "complete", remark)


def retry_many(store: Store, tasks: Iterable[Task], remark: Remark) -> list[str]:
    """Retry each task whose status is still as it was read, in steps that let other writers in."""
    seen = [(task.task_id, task.status) for task in tasks]

    def step(txn: Transaction, at: int) -> list[str]:
        return [
            task_id
            for task_id, status in seen[at : at + _STEP]
            if (task := txn.task(task_id)) and task.status is status
            if _put(txn, task, transitions.retry(task), "retry", remark)
        ]

    steps = (store.write(partial(step, at=at)) for at in range(0, len(seen), _STEP))
    return list(chain.from_iterable(steps))


def cancel_many(
    txn: Transaction, parent_id: str | None, agent_id: str | None, run_id: str | None
) -> list[str]:
    by_holder = agent_id is not None or run_id is not None
    tasks = txn.running() if parent_id is None else _unfinished_below(txn, parent_id)
    cancelled = []
    for task in tasks:
        if by_holder and task.status not in RUNNING:
            continue
        matches = agent_id in (None, task.claimed_by) and run_id in (None, task.run_id)
        if matches and _put(txn, task, transitions.cancel(task, txn.now), "cancel"):
            cancelled.append(task.task_id)
    return cancelled


def add_note(txn: Transaction, task_id: str, text: str, author: str | None) -> None:
    txn.advance([transitions.add_note(require(txn, task_id), txn.now, text, author)], "note")


def update(
    txn: Transaction, task_id: str, changes: dict[str, Any], revision: int | None = None
) -> Task:
    as_seen(txn, task_id, revision)
    return update_many(txn, {task_id: changes})[0]


def update_many(txn: Transaction, changes: Mapping[str, dict[str, Any]]) -> list[Task]:
    """Update several tasks. The graph is checked at the end, so two can swap their order."""
    updated = [_update(txn, require(txn, task_id), fields) for task_id, fields in changes.items()]
    posting.check_graph(txn, [task for task in updated if _LINKS & changes[task.task_id].keys()])
    return updated


def _update(txn: Transaction, task: Task, changes: dict[str, Any]) -> Task:
    if unknown := [name for name in changes if name not in _CHANGEABLE]:
        raise InvalidInput(
            f"{unknown[0]!r} is not a field that can be changed; those are {', '.join(_CHANGEABLE)}"
        )
    updated = transitions.update(task, changes)
    if updated is None:
        remedies = {TaskStatus.COMPLETED: "reopen", **dict.fromkeys(RUNNING, "hold")}
        raise InvalidState(
            f"{task.task_id!r} is {task.status}, and only a waiting task can change; "
            f"{remedies.get(task.status, 'retry')} it first"
        )
    return txn.put(revalidated(updated), "update") if changes else task


def _without_dead_claim(view: View, task: Task) -> Task:
    """The attempt of a worker that has died was lost, whatever a person does next."""
    cause = claims.has_died(view, task) and claims.why_abandoned(view, task)
    return transitions.disown(task, view.now, cause) if cause else task


def _put(
    txn: Transaction, old: Task, new: Task | None, verb: str, remark: Remark = _SILENT
) -> bool:
    """Store `new` if the rule allowed it. A remark on a held task answers its question."""
    check_text("a note or its author", remark.text, remark.author)
    if new is None:
        return False
    if remark.text:
        new = transitions.add_note(new, txn.now, remark.text, remark.author, answering=old)
        if old.status is TaskStatus.HELD and old.held_by not in (None, remark.author):
            _tell_asker(txn, old, new, remark)
    txn.put(new, verb)
    if verb == "cancel" and txn.has_records(partials.PARTIALS):
        steps.after_cancel(txn, new)
    elif verb == "retry" and txn.has_records(partials.PARTIALS):
        steps.retry_subtasks(txn, new)
    return True


def _tell_asker(txn: Transaction, held: Task, new: Task, answer: Remark) -> None:
    question, text = (storable(t or "", _QUOTED_LENGTH) for t in (held.hold_reason, answer.text))
    content = f"{held.task_id!r} is {new.status}.\nYou asked: {question}\nThe answer: {text}"
    post = {"sender": answer.author or "someone", "content": content, "post_type": "response"}
    asker = held.held_by or ""
    txn.publish([DIRECTED, inbox_stream(asker)], post | {"to": asker, "mentions": []})


def inbox_stream(name: str) -> str:
    return "inbox:" + name


def _unfinished_below(view: View, parent_id: str) -> Iterator[Task]:
    """The unfinished tasks among a parent's descendants, each read when its turn comes."""
    rows, parents, seen = [], [parent_id], {parent_id}
    while parents:
        for row in view.rows(Filter(parent_id=parents.pop())):
            if row.task_id not in seen:
                seen.add(row.task_id)
                parents.append(row.task_id)
                rows.append(row)
    return filter(None, (view.task(r.task_id, r.sequence) for r in rows if r.status not in ENDED))
