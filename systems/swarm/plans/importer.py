"""Turns a plan's steps into tasks, and puts them on a board in one commit."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from swarm._operations import posting
from swarm._queries import git_work
from swarm._storage import ORIGIN_FIELD, Transaction
from swarm._util.validation import check_count, check_json, check_name, check_size, describe, names
from swarm.errors import DependencyError, DuplicateTask, InvalidInput
from swarm.plans import graph, updating
from swarm.plans.identity import Matcher, group_id
from swarm.plans.model import CHOICES, Location, OnProgress, Plan, Step, some_of
from swarm.plans.sources import read_plans
from swarm.task import DEFAULT_TYPE, WAITING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_ATTEMPTS = 5
_ASSIGNED = (
    "only agents of these names can claim the tasks assigned to them: {}; "
    "to let any worker have them, import with --update --ignore-assignees"
)


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    """The `tasks` in a plan, those that it marks as `done`, and those `added` and `updated`.

    `warnings` say what was not carried over as written. Each begins with its file and line.
    """

    format: str
    tasks: int
    done: int
    added: int
    updated: int
    warnings: list[str]


def import_plan(
    board: TaskBoard,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    format: str | None = None,
    dry_run: bool = False,
    progress: OnProgress | None = None,
    update: bool = False,
    in_order: bool | None = None,
    rows: bool = False,
    id_column: str | None = None,
    task_type: str | None = None,
    labels: str | Iterable[str] = (),
    max_retries: int | None = None,
    ignore_assignees: bool = False,
) -> ImportReport:
    """Post the tasks of the plan in a file or folder, all or none. Nothing in it is executed.

    Tasks from an earlier import are left as they are, and stay away once pruned, so it is safe to
    repeat, even from several processes at once. With `update`, those that are still waiting take
    the plan's edits, ticks and order.

    `name` says which plan this is, and `format` how it is written; by default both are recognised.
    `dry_run` checks and reports without posting. `progress(stage, done, total)` is called now and
    then, for the stages "reading", "checking" and "posting" in turn. `in_order` makes each task
    wait for the one above it; None keeps what an earlier import of the plan chose.

    `rows` reads a data set: each row is one task's payload, and `id_column` may name its id.
    `task_type` and `max_retries` are for the tasks that have none in the plan. None keeps what an
    earlier import chose, except for a data set's type. `labels` are added to all.
    `ignore_assignees` lets any agent claim the tasks that the plan assigns.

    Raises PlanError, with the file and line, if the plan is unreadable or has a cycle.
    """
    if id_column is not None and not rows:
        raise InvalidInput("an id column is for a data set; add --rows (in Python, rows=True)")
    options = updating.Options(
        task_type=None if task_type is None else check_name(task_type, "the type"),
        labels=[check_name(label, "a label") for label in names(labels)],
        max_retries=None if max_retries is None else check_count(max_retries, "max_retries", 0),
        ignore_assignees=ignore_assignees,
        in_order=in_order,
        update=update,
    )
    progress = progress or (lambda stage, done, total: None)
    data_set = (task_type or DEFAULT_TYPE, id_column) if rows else None
    as_read = read_plans(Path(path), format, progress, data_set)
    steps = [step for plan in as_read for step in plan.steps]

    for attempts_left in reversed(range(_ATTEMPTS)):
        plans = [replace(p, remarks=list(p.remarks), listings=dict(p.listings)) for p in as_read]
        changes = _Changes(Matcher(store_of(board), plans, name), options, progress, len(steps))
        for plan in plans:
            changes.add(plan)
        progress("checking", len(steps), len(steps))
        try:
            if (changes.new or changes.edits) and not dry_run:
                changes.commit()
            break
        except DuplicateTask as error:  # An id was taken after we looked, so look again.
            if not attempts_left:
                raise Location(Path(path)).error(str(error)) from None

    formats = {plan.format for plan in plans}
    warnings = [warning for plan in plans for warning in plan.warnings()]
    return ImportReport(
        format=formats.pop() if len(formats) == 1 else "checklist",
        tasks=len(steps),
        done=sum(step.is_done for step in steps),
        added=len(changes.new),
        updated=sum(edit.is_visible for edit in changes.edits),
        warnings=warnings if steps else [*warnings, f"{path}:1: the plan has no tasks"],
    )


@dataclass
class _Changes:
    """What one attempt at an import would write."""

    matcher: Matcher
    options: updating.Options
    progress: OnProgress
    total: int
    new: dict[Step, Task] = field(default_factory=dict)
    edits: list[updating.Edit] = field(default_factory=list)

    def add(self, plan: Plan) -> None:
        self.matcher.match(plan, update=self.options.update)
        builder = _TaskBuilder(plan, self.matcher, self.options)
        for step in plan.steps:
            if step.is_new:
                if len(self.new) % 1000 == 0:
                    self.progress("checking", len(self.new), self.total)
                self.new[step] = builder.task_for(step)
        if self.options.update:
            waiting = {s.task_id: s for s in plan.steps if s.awaits_update}
            found = ((waiting[task.task_id], task) for task in self.matcher.tasks(waiting))
            triples = [(step, task, builder.task_for(step)) for step, task in found]
            self.edits += updating.edits(plan, triples, self.options, builder.out_of_turn)
        updating.warn_of_differences(plan, self.options.update)

    def commit(self) -> None:
        self.progress("posting", 0, len(self.new))
        tasks = posting.prepare(self.new.values())

        def change(txn: Transaction) -> list[updating.Edit]:
            edits = [edit for edit in self.edits if edit.still_applies(txn)]
            self.matcher.log.add(txn, [*tasks, *(edit.wanted for edit in edits)])
            posting.post(txn, tasks)
            updating.apply(txn, edits)
            return edits

        try:
            applied = self.matcher.store.write(change)
        except DependencyError as error:  # It involves tasks that only the board knows.
            steps = {step.task_id: step for step in (*self.new, *(e.step for e in self.edits))}
            step = next(steps[name] for name in (*error.task_ids, *steps) if name in steps)
            raise step.location.error(str(error)) from None
        for edit in set(self.edits).difference(applied):
            if edit.is_visible:
                message = "{} started meanwhile, and is not updated"
                edit.plan.warn_of(edit.step.task_id, edit.step.location, message)
        self.edits = applied
        self.progress("posting", len(tasks), len(tasks))


class _TaskBuilder:
    """Makes the tasks of a matched plan, linked to one another and to what the board has."""

    def __init__(self, plan: Plan, matcher: Matcher, options: updating.Options) -> None:
        self._plan, self._matcher, self._options = plan, matcher, options
        self._choices = _choices(plan, options)
        self._board_retries = matcher.store.read(git_work.default_retries)
        known = (step for step in plan.steps if options.update and not step.is_new)
        completed = {s for s in known if s.task_status in (TaskStatus.COMPLETED, None)}
        graph.link(plan, in_order="in_order" in self._choices, completed=completed)
        self.out_of_turn = updating.completed_out_of_turn(plan) if options.update else set()
        self._ids = {step.key: step.task_id for step in plan.steps}
        present = [step for step in plan.steps if not step.is_pruned]
        self._parents = {name for step in present for name in (step.parent, step.key)}
        self._earlier_ids = {
            name: each.task_id
            for each in plan.earlier
            if each.status
            for name in ((each.parent_id or "").removeprefix(f"{plan.name}-"), each.origin.step)
        }
        self._outside = {step: self._outside_ids(step) for step in present if step.outside}
        files = {step.location.path for step in plan.steps}
        self._paths = {file: str(file.resolve()) for file in files if os.path.isfile(file)}

    def task_for(self, step: Step) -> Task:
        """The task that the plan asks for. Raises PlanError."""
        fields = step.fields | self._links(step) | self._hold(step)
        fields |= {"task_id": step.task_id, "description": step.description}
        if self._options.ignore_assignees:
            fields.pop("assignee", None)
        elif fields.get("assignee") and step.is_new and not (step.is_finished or step.exported):
            self._plan.warn_of(repr(fields["assignee"]), step.location, _ASSIGNED)
        own = [] if self._plan.keeps_ids else [f"plan:{self._plan.name}"]
        if own or self._options.labels:
            labels = [*own, *fields.get("labels", ()), *self._options.labels]
            fields["labels"] = list(dict.fromkeys(labels))
        if not step.exported:
            retries = 0 if fields.get("argv") else self._board_retries
            fields.setdefault("task_type", self._choices.get("default_type", DEFAULT_TYPE))
            fields.setdefault("max_retries", self._choices.get("default_retries", retries))
            fields[ORIGIN_FIELD] = self._origin(step)
        try:
            for name, value in step.fields.items():
                check_json(value, name)
            data = json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()
            check_size(data, "this task")
            return Task.from_json(data)
        except ValidationError as error:
            raise step.location.error(describe(error)) from None
        except InvalidInput as error:
            raise step.location.error(str(error)) from None
        except UnicodeEncodeError:
            raise step.location.error("the text has half of a surrogate pair; remove it") from None

    def _links(self, step: Step) -> dict[str, Any]:
        awaited = (other.task_id for other in step.waits_for if not other.is_pruned)
        ids = [each for each in awaited if each not in self.out_of_turn]
        ids += self._outside.get(step, ())
        links = {
            "parent_id": step.parent and self._parent_id(step.parent),
            "depends_on": ids if step.exported else list(dict.fromkeys(ids)),
            "after_children_of": None,
        }
        if parent := step.fields.get("after_children_of"):
            if parent in self._parents or self._is_parent_on_board(parent):
                links["after_children_of"] = self._parent_id(parent)
            else:
                message = f"{parent} is outside the plan; no child of it is awaited"
                self._plan.warn(step.location, message)
        return links

    def _hold(self, step: Step) -> dict[str, Any]:
        """The step's status. A new one is held if running it, or leaving it out, may be wrong."""
        gone = [other.task_id for other in step.waits_for if other.is_pruned and not other.is_done]
        if not (step.is_new and step.status == TaskStatus.PENDING and (gone or step.displaces)):
            return {"status": step.status}
        if step.displaces:
            reason = f"it may be {step.displaces} reworded, which has ended"
            message = "ended tasks had these steps' ids under other titles, so they are held: {}"
        else:
            reason = f"it follows {some_of(gone)}, which may have failed before it was pruned"
            message = "held, as they follow tasks that are pruned, and not marked as done: {}"
        self._plan.warn_of(step.task_id, step.location, f"{message}; `swarm resume ID` runs one")
        return {"status": TaskStatus.HELD, "hold_reason": reason}

    def _origin(self, step: Step) -> dict[str, Any]:
        """Where the task is from, and which of its values an update may change."""
        origin = step.origin._asdict() | {"path": self._paths.get(step.location.path)}
        if given := [name for name, value in step.fields.items() if value != []]:
            origin["fields"] = given
        if labels := step.fields.get("labels"):
            origin["labels"] = labels
        return origin | self._choices

    def _parent_id(self, name: str) -> str:
        return self._ids.get(name) or group_id(self._plan, name)

    def _is_parent_on_board(self, name: str) -> bool:
        children = self._matcher.store.read(lambda view: view.counts(name))
        return any(children.values()) or bool(self._matcher.look_up([name]))

    def _outside_ids(self, step: Step) -> list[str]:
        """Warn of each prerequisite outside the plan, and return those that the board has."""
        on_board = self._matcher.look_up(step.outside if self._plan.keeps_ids else ())
        ids = [self._earlier_ids.get(n) or (n if n in on_board else "") for n in step.outside]
        for name, task_id in zip(step.outside, ids, strict=True):
            outcome = f"the board has it as {task_id}" if task_id else "it is not waited for"
            if self._plan.keeps_ids and not (task_id or step.named):
                outcome += "; if a column has the rows' ids, name it id"
            need = f"{step.key if step.named else 'this task'} depends on {name}"
            self._plan.warn(step.location, f"{need}, which is outside the plan; {outcome}")
        return list(filter(None, ids))


def _choices(plan: Plan, options: updating.Options) -> dict[str, Any]:
    """The options that are stored with each task and kept for later imports, unless default."""
    present = [each for each in plan.earlier if each.status]
    # An update reaches only the waiting tasks, so those have the latest choice.
    latest = [each for each in present if each.status in WAITING] or present
    _, task_type, retries = latest[-1].choices if latest else (None, None, None)
    in_order = any(e.choices[0] for e in present) if options.in_order is None else options.in_order
    task_type = options.task_type or task_type
    retries = retries if options.max_retries is None else options.max_retries
    values = in_order or None, None if task_type == DEFAULT_TYPE else task_type, retries
    return {name: value for name, value in zip(CHOICES, values, strict=True) if value is not None}
