"""Brings the tasks of an earlier import up to date with their plan, or says how they differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from swarm._operations import steering
from swarm._rules.transitions import awaits_approval
from swarm._storage import ORIGIN_FIELD, Transaction
from swarm.plans.model import Location, Plan, Step, some_of
from swarm.plans.task_builder import TaskBuilder
from swarm.task import AUTHOR_FIELDS, ENDED, WAITING, Task, TaskStatus
from swarm.task_board import TaskBoard

_UNCHANGED = "but left unchanged on the board"
_RETITLED = "retitled in the plan, but already ended, so not added again"
_REMEDIES = {
    f"{change} in the plan, {_UNCHANGED}": "; import with --update to change those that wait"
    for change in ("edited", "finished")
} | {
    _RETITLED: "; if it is new work, give it a new id",
    f"no longer in the plan, {_UNCHANGED}": "; `swarm cancel ID` drops a task",
    "open in the plan, but completed on the board, and not reopened": (
        "; `swarm sync PLAN` ticks a checklist's boxes, and `swarm reopen ID` has a task done again"
    ),
    **{
        f"open in the plan, but {status} on the board, and not reopened": (
            "; `swarm retry ID` revives a task"
        )
        for status in ("failed", "cancelled")
    },
}


@dataclass(frozen=True)
class TaskEdit:
    """What an update does to one waiting task."""

    plan: Plan
    step: Step
    wanted: Task
    fields: dict[str, Any]
    status: TaskStatus | None

    @property
    def is_visible(self) -> bool:
        """False if only the task's origin changes, as when its step is renumbered."""
        return bool(self.fields or self.status)

    def still_applies(self, txn: Transaction) -> bool:
        task = txn.task(self.wanted.task_id)
        return task is not None and task.status in WAITING


def edits_for(board: TaskBoard, builder: TaskBuilder) -> Iterator[TaskEdit]:
    naming = builder.naming
    own_ids = {known.task_id for known in naming.earlier_tasks} | set(naming.ids.values())
    completed = {k.task_id for k in naming.earlier_tasks if k.status == TaskStatus.COMPLETED}
    waiting = []
    reordered = False
    for step in builder.plan.steps:
        known = naming.matches.get(step.key)
        if known and known.origin and known.status in WAITING and not step.exported:
            if (task := board.get(known.task_id)) is None:
                continue
            wanted = builder.task_for(step)
            # Links to tasks outside the plan were made on the board, so an update keeps them.
            links = [*wanted.depends_on, *(each for each in task.depends_on if each not in own_ids)]
            relinked = set() if step.is_finished else set(links) ^ set(task.depends_on)
            reordered |= bool(relinked - completed - builder.out_of_turn)
            edited = known.origin.digest != naming.origins[step.key].digest
            waiting.append((step, task, wanted, links, relinked, edited))

    for step, task, wanted, links, relinked, edited in waiting:
        fields = _content(task, wanted, step, builder, edited=edited)
        if relinked and (reordered or edited):
            fields["depends_on"] = list(dict.fromkeys(links))
        fields = {name: value for name, value in fields.items() if getattr(task, name) != value}
        status = _status(task, step, edited=edited)
        if fields or status or getattr(task, ORIGIN_FIELD) != getattr(wanted, ORIGIN_FIELD):
            yield TaskEdit(builder.plan, step, wanted, fields, status)


def _content(
    task: Task, wanted: Task, step: Step, builder: TaskBuilder, *, edited: bool
) -> dict[str, Any]:
    """The fields that the plan or the options set. What was changed on the board alone stays."""
    before, options = getattr(task, ORIGIN_FIELD), builder.options
    names = {"parent_id"} if wanted.parent_id or edited else set()
    labels = [*task.labels, *options.labels]
    if edited:
        names |= {"description", *step.fields, *before.get("fields", ())}
        kept = [label for label in task.labels if label not in before.get("labels", ())]
        labels = [
            *(label for label in task.labels if label in wanted.labels),
            *kept,
            *wanted.labels,
        ]
    if options.task_type is not None:
        names.add("task_type")
    if options.max_retries is not None:
        names.add("max_retries")
    if options.ignore_assignees and "assignee" in step.fields:
        names.add("assignee")
    fields = {name: getattr(wanted, name) for name in AUTHOR_FIELDS if name in names}
    if set(labels) == set(task.labels):
        return fields | {"labels": task.labels}
    return fields | {"labels": list(dict.fromkeys(labels))}


def _status(task: Task, step: Step, *, edited: bool) -> TaskStatus | None:
    """The status that the task is to move to. A hold made or lifted on the board stands."""
    if step.is_finished:  # a ticked box lands no git work
        return None if task.branch and step.status == TaskStatus.COMPLETED else step.status
    was_held = "hold_reason" in getattr(task, ORIGIN_FIELD).get("fields", ())
    if step.status == TaskStatus.HELD and task.status == TaskStatus.PENDING and not was_held:
        return step.status if edited else None
    held_by_plan = was_held and not (task.attempts or task.held_by or awaits_approval(task))
    if step.status == TaskStatus.PENDING and task.status == TaskStatus.HELD and held_by_plan:
        return step.status
    return None


def apply(txn: Transaction, edits: list[TaskEdit]) -> None:
    for edit in edits:
        task, origin = txn.task(edit.wanted.task_id), getattr(edit.wanted, ORIGIN_FIELD)
        if task and getattr(task, ORIGIN_FIELD, None) != origin:
            txn.put(task.model_copy(update={ORIGIN_FIELD: origin}), "update")
    steering.update_many(txn, {edit.wanted.task_id: edit.fields for edit in edits if edit.fields})
    for edit in edits:
        task_id = edit.wanted.task_id
        if edit.status == TaskStatus.COMPLETED:
            steering.mark_done(txn, task_id, edit.wanted.result)
        elif edit.status == TaskStatus.CANCELLED:
            steering.cancel(txn, task_id)
        elif edit.status == TaskStatus.HELD:
            steering.hold(txn, task_id, edit.wanted.hold_reason or "")
        elif edit.status == TaskStatus.PENDING:
            steering.resume(txn, task_id)


def report_overtaken(planned: list[TaskEdit], applied: list[TaskEdit]) -> None:
    """Warn of each edit that was dropped because its task started meanwhile."""
    done = {edit.wanted.task_id for edit in applied}
    for edit in planned:
        if edit.is_visible and (task_id := edit.wanted.task_id) not in done:
            edit.plan.warn(edit.step.location, f"{task_id} started meanwhile, and is not updated")


def report_unapplied(builder: TaskBuilder) -> None:
    """Warn of each difference between the plan and the board that this import leaves."""
    plan, naming, update = builder.plan, builder.naming, builder.options.update
    unchanged = "but already started or ended, so left unchanged" if update else _UNCHANGED
    differences: dict[str, dict[str, Location]] = defaultdict(dict)
    fresh = {step.key for step in plan.steps if step.key in naming.new and not step.is_finished}
    for step in plan.steps:
        known = naming.matches.get(step.key)
        if known is None or (
            update and known.status in WAITING and step.status != TaskStatus.FAILED
        ):
            continue
        ended, origin = known.status in ENDED, naming.origins[step.key]
        if not ended and (
            late := [naming.ids[k] for k in builder.graph.waits_for[step.key] if k in fresh]
        ):
            remedy = "it has started" if update else "import with --update if it should"
            message = f"{known.task_id} was already on the board, and does not wait for the new"
            plan.warn(step.location, f"{message} {some_of(late)}; {remedy}")
        if known.origin is None:
            continue
        retitled = known.origin.title_digest != origin.title_digest
        if ended and retitled and not step.is_finished:
            change = _RETITLED
        elif known.pruned or (ended and not update):
            continue
        elif step.status in ENDED:
            if known.status == step.status:
                continue
            change = f"finished in the plan, {unchanged}"
        elif known.origin.digest != origin.digest:
            change = f"edited in the plan, {unchanged}"
        elif ended:
            change = f"open in the plan, but {known.status.lower()} on the board, and not reopened"
        else:
            continue
        differences[change][known.task_id] = step.location

    matched = {known.task_id for known in naming.matches.values()}
    files = {naming.origins[step.key].file: Location(step.location.path, 1) for step in plan.steps}
    for known in naming.earlier_tasks:
        left_out = known.task_id not in matched and known.status not in ENDED
        if left_out and known.origin and (location := files.get(known.origin.file)):
            differences[f"no longer in the plan, {_UNCHANGED}"][known.task_id] = location
    for change, tasks in sorted(differences.items()):
        plan.warn(min(tasks.values()), f"{change}: {some_of(tasks)}{_REMEDIES.get(change, '')}")
