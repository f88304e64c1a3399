"""Brings the tasks of an earlier import up to date with their plan, or says how they differ."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from swarm._operations import steering
from swarm._rules.transitions import awaits_approval
from swarm._storage import ORIGIN_FIELD, Transaction
from swarm.plans.model import Location, Plan, Step, some_of
from swarm.task import AUTHOR_FIELDS, ENDED, WAITING, Task, TaskStatus

_UNCHANGED = "but left unchanged on the board: {}"
_DROPPED = f"no longer in the plan, {_UNCHANGED}; `swarm cancel ID` drops a task"
_REOPEN = "`swarm sync PLAN` ticks a checklist's boxes, and `swarm reopen ID` has a task done again"


class Options(NamedTuple):
    """See `import_plan`."""

    task_type: str | None
    labels: list[str]
    max_retries: int | None
    ignore_assignees: bool
    in_order: bool | None
    update: bool


@dataclass(frozen=True, eq=False)
class Edit:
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


def completed_out_of_turn(plan: Plan) -> set[str]:
    """The ids of completed tasks that depend, directly or not, on unfinished ones.

    Those links cannot change. An update adds no link to these tasks, since in a new order that
    could close a cycle, and they block nothing anyway.
    """
    ticked = {s.task_id for s in plan.steps if s.is_done and s.awaits_update}
    dependents, frontier = defaultdict(list), []
    for task in (each for each in plan.earlier if each.status):
        if task.status == TaskStatus.COMPLETED or task.task_id in ticked:
            for other in task.depends_on:
                dependents[other].append(task.task_id)
        else:
            frontier.append(task.task_id)
    found: set[str] = set()
    while frontier:
        reached = dependents.pop(frontier.pop(), [])
        found.update(reached)
        frontier += reached
    return found


def edits(
    plan: Plan, waiting: list[tuple[Step, Task, Task]], options: Options, out_of_turn: set[str]
) -> Iterator[Edit]:
    """The edits of the `waiting` steps, each given with its task as it is and as it should be."""
    own_ids = {each.task_id for each in plan.earlier} | {step.task_id for step in plan.steps}
    settled = out_of_turn | {e.task_id for e in plan.earlier if e.status == TaskStatus.COMPLETED}
    links, relinked = {}, {}
    for step, task, wanted in waiting:
        # Links to tasks outside the plan were made on the board, so an update keeps them.
        links[step] = [*wanted.depends_on, *(i for i in task.depends_on if i not in own_ids)]
        relinked[step] = set() if step.is_finished else set(links[step]) ^ set(task.depends_on)
    is_reordered = any(changed - settled for changed in relinked.values())

    for step, task, wanted in waiting:
        is_edited = not step.imported_as or step.imported_as.digest != step.origin.digest
        fields = _content(task, wanted, step, options, is_edited)
        if relinked[step] and (is_reordered or is_edited):
            fields["depends_on"] = list(dict.fromkeys(links[step]))
        fields = {name: value for name, value in fields.items() if getattr(task, name) != value}
        status = _status(task, step, is_edited)
        if fields or status or getattr(task, ORIGIN_FIELD) != getattr(wanted, ORIGIN_FIELD):
            yield Edit(plan, step, wanted, fields, status)


def _content(
    task: Task, wanted: Task, step: Step, options: Options, is_edited: bool
) -> dict[str, Any]:
    """The fields that the plan or the options set. What was changed on the board alone stays."""
    is_set = {
        "parent_id": wanted.parent_id or is_edited,
        "task_type": options.task_type is not None,
        "max_retries": options.max_retries is not None,
        "assignee": options.ignore_assignees and "assignee" in step.fields,
    }
    names, labels = set(filter(is_set.get, is_set)), [*task.labels, *options.labels]
    if is_edited:
        before = getattr(task, ORIGIN_FIELD)
        names |= {"description", *step.fields, *before.get("fields", ())}
        dropped = set(before.get("labels", ())) - set(wanted.labels)
        labels = [label for label in (*task.labels, *wanted.labels) if label not in dropped]
    fields = {name: getattr(wanted, name) for name in AUTHOR_FIELDS if name in names}
    return fields | {"labels": list(dict.fromkeys(labels))}


def _status(task: Task, step: Step, is_edited: bool) -> TaskStatus | None:
    """The status that the task is to move to. A hold made or lifted on the board stands."""
    if step.is_finished:  # a ticked box lands no git work
        return None if task.branch and step.is_done else step.status
    was_held = "hold_reason" in getattr(task, ORIGIN_FIELD).get("fields", ())
    if (task.status, step.status) == (TaskStatus.PENDING, TaskStatus.HELD):
        return step.status if is_edited and not was_held else None
    held_by_plan = was_held and not (task.attempts or task.held_by or awaits_approval(task))
    is_lifted = (task.status, step.status) == (TaskStatus.HELD, TaskStatus.PENDING)
    return step.status if is_lifted and held_by_plan else None


def apply(txn: Transaction, edits: list[Edit]) -> None:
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


def warn_of_differences(plan: Plan, update: bool) -> None:
    """Warn of each difference between the plan and the board that this import leaves."""
    for step in plan.steps:
        status = step.task_status
        if not status or (update and status in WAITING and step.status != TaskStatus.FAILED):
            continue
        late = [other.task_id for other in step.waits_for if other.is_new and not other.is_finished]
        if late and status not in ENDED:
            remedy = "it has started" if update else "import with --update if it should"
            message = f"{step.task_id} was already on the board, and does not wait for the new"
            plan.warn(step.location, f"{message} {some_of(late)}; {remedy}")
        if difference := _difference(step, status, update):
            plan.warn_of(step.task_id, step.location, difference)

    matched = {step.task_id for step in plan.steps}
    files = {step.origin.file: step.location.path for step in plan.steps if not step.exported}
    for task_id, origin, status, *_ in plan.earlier:
        if status and status not in ENDED and task_id not in matched and origin.file in files:
            plan.warn_of(task_id, Location(files[origin.file], 1), _DROPPED)


def _difference(step: Step, status: TaskStatus, update: bool) -> str | None:
    """How a step differs from its task, which has this status."""
    before, has_ended = step.imported_as, status in ENDED
    if before is None or (has_ended and (status == step.status or not update)):
        return None
    if step.status in ENDED or before.digest != step.origin.digest:
        change = f"{'finished' if step.status in ENDED else 'edited'} in the plan"
        if update:
            return f"{change}, but already started or ended, so left unchanged: {{}}"
        return f"{change}, {_UNCHANGED}; import with --update to change those that wait"
    remedy = _REOPEN if status == TaskStatus.COMPLETED else "`swarm retry ID` revives a task"
    message = f"open in the plan, but {status.lower()} on the board, and not reopened"
    return f"{message}: {{}}; {remedy}" if has_ended else None
