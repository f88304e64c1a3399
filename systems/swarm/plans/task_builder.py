"""Turns a plan's steps into tasks, linked to one another and to what the board already has."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from swarm._storage import ORIGIN_FIELD
from swarm._util.validation import check_json, check_size, describe
from swarm.errors import InvalidInput
from swarm.plans.graph import build_graph
from swarm.plans.identity import Naming, PlanNamer
from swarm.plans.known_tasks import KnownTask
from swarm.plans.model import Plan, Step, some_of
from swarm.task import DEFAULT_TYPE, WAITING, Task, TaskStatus


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """See `import_plan`."""

    task_type: str | None
    labels: list[str]
    max_retries: int | None
    ignore_assignees: bool
    in_order: bool | None
    update: bool


class TaskBuilder:
    def __init__(self, plan: Plan, namer: PlanNamer, options: ImportOptions) -> None:
        self.plan, self.options = plan, options
        self.naming = naming = namer.name_steps(plan, update=options.update)
        self._board = namer.board
        self._in_order = options.in_order
        if self._in_order is None:
            self._in_order = any(task.in_order for task in naming.earlier_tasks)
        self._task_type, self._max_retries = _defaults(options, naming.earlier_tasks)
        completed = {
            key
            for key, task in naming.matches.items()
            if options.update and (task.pruned or task.status == TaskStatus.COMPLETED)
        }
        self.graph = build_graph(plan, in_order=self._in_order, completed=completed)
        self.out_of_turn = _completed_out_of_turn(plan, naming) if options.update else set()
        present = [step for step in plan.steps if step.key not in naming.pruned]
        unticked = (step.key for step in plan.steps if step.status != TaskStatus.COMPLETED)
        self._unknown_ends = {key for key in unticked if key in naming.pruned}
        self._parents = {name for step in present for name in (step.parent, step.key)}
        self._outside = {step.key: self._outside_ids(step) for step in present}
        files = {step.location.path for step in plan.steps}
        self._paths = {file: str(file.resolve()) for file in files if os.path.isfile(file)}

    def task_for(self, step: Step) -> Task:
        """The task that the plan asks for. Raises PlanError."""
        fields = self._fields(step)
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

    def _fields(self, step: Step) -> dict[str, Any]:
        naming, options = self.naming, self.options
        awaited = self.graph.waits_for[step.key]
        depends_on = [naming.ids[key] for key in awaited if key not in naming.pruned]
        depends_on = [each for each in depends_on if each not in self.out_of_turn]
        depends_on += self._outside[step.key]
        fields: dict[str, Any] = step.fields | {
            "task_id": naming.ids[step.key],
            "description": step.description,
            "status": step.status,
            "parent_id": step.parent and self._parent_id(step.parent),
            "depends_on": depends_on if step.exported else list(dict.fromkeys(depends_on)),
        }
        if parent := fields.pop("after_children_of", None):
            if parent in self._parents or self._is_parent_on_board(parent):
                fields["after_children_of"] = self._parent_id(parent)
            else:
                message = f"{parent} is outside the plan; no child of it is awaited"
                self.plan.warn(step.location, message)
        gone = [naming.ids[key] for key in awaited if key in self._unknown_ends]
        if gone and step.key in naming.new and step.status == TaskStatus.PENDING:
            reason = f"it follows {some_of(gone)}, which may have failed before it was pruned"
            fields |= {"status": TaskStatus.HELD, "hold_reason": reason}
        if options.ignore_assignees:
            fields.pop("assignee", None)
        own = [] if self.plan.keeps_ids else [f"plan:{naming.name}"]
        if own or options.labels:
            fields["labels"] = list(
                dict.fromkeys([*own, *fields.get("labels", ()), *options.labels])
            )
        if step.exported:
            return fields
        retries = self._max_retries
        if retries is None:
            retries = 0 if fields.get("argv") else self._board.default_retries
        defaults = {"task_type": self._task_type, "max_retries": retries}
        return defaults | fields | {ORIGIN_FIELD: self._origin(step)}

    def _origin(self, step: Step) -> dict[str, Any]:
        """Where the task is from, and which of its values an update may change."""
        details = {
            "fields": [name for name, value in step.fields.items() if value != []],
            "labels": step.fields.get("labels"),
            "in_order": self._in_order,
            "default_type": None if self._task_type == DEFAULT_TYPE else self._task_type,
            "default_retries": self._max_retries,
        }
        origin = self.naming.origins[step.key]._asdict()
        origin["path"] = self._paths.get(step.location.path)  # None for a pipe
        if self._max_retries == 0:  # unlike None, it overrides the board's default
            origin["default_retries"] = 0
        return origin | {name: value for name, value in details.items() if value}

    def _parent_id(self, name: str) -> str:
        return self.naming.ids.get(name) or (
            name if self.plan.keeps_ids else self.naming.group_id(name)
        )

    def _is_parent_on_board(self, name: object) -> bool:
        board = self._board
        return isinstance(name, str) and bool(board.tasks([name]) or board.has_children(name))

    def _outside_ids(self, step: Step) -> list[str]:
        """Warn of each prerequisite outside the plan, and return those that the board has."""
        ids = []
        for name in self.graph.outside.get(step.key, ()):
            on_board = self.plan.keeps_ids and self._board.tasks([name])
            task_id = self.naming.earlier_ids.get(name) or (name if on_board else None)
            outcome = f"the board has it as {task_id}" if task_id else "it is not waited for"
            who = step.key if step.named else "this task"
            self.plan.warn(
                step.location, f"{who} depends on {name}, which is outside the plan; {outcome}"
            )
            ids += [task_id] if task_id else []
        return ids

    def report(self) -> None:
        """Warn of what may surprise in the new, unfinished tasks."""
        naming = self.naming
        fresh = [
            step for step in self.plan.steps if step.key in naming.new and not step.is_finished
        ]
        gone = {
            naming.ids[key]: step.location
            for step in fresh
            for key in self.graph.waits_for[step.key]
            if key in self._unknown_ends
        }
        if gone:
            message = "pruned, and not marked as done, so what follows is held for `swarm resume`"
            self.plan.warn(min(gone.values()), f"{message}: {some_of(gone)}")
        assigned = [step for step in fresh if step.fields.get("assignee") and not step.exported]
        if assigned and not self.options.ignore_assignees:
            people = some_of(dict.fromkeys(repr(step.fields["assignee"]) for step in assigned))
            self.plan.warn(
                assigned[0].location,
                f"only agents of these names can claim the tasks assigned to them: {people}; "
                "to let any worker have them, import with --update --ignore-assignees",
            )


def _defaults(options: ImportOptions, earlier: list[KnownTask]) -> tuple[str, int | None]:
    """The type and the retries for steps that name none: as given, or else as last time."""
    # An update reaches only the waiting tasks, so those have the latest choice.
    waiting = [task for task in earlier if task.status in WAITING]
    last = (waiting or [task for task in earlier if not task.pruned] or [KnownTask("", None)])[-1]
    retries = last.default_retries if options.max_retries is None else options.max_retries
    return options.task_type or last.default_type or DEFAULT_TYPE, retries


def _completed_out_of_turn(plan: Plan, naming: Naming) -> set[str]:
    """The ids of completed tasks that depend, directly or not, on unfinished ones.

    Those links cannot change. An update adds no link to these tasks, since in a new order that
    could close a cycle, and they block nothing anyway.
    """
    ticked = (step.key for step in plan.steps if step.status == TaskStatus.COMPLETED)
    completed = {
        naming.ids[key]
        for key in ticked
        if key in naming.matches and naming.matches[key].status in WAITING
    }
    completed |= {t.task_id for t in naming.earlier_tasks if t.status == TaskStatus.COMPLETED}
    dependents = defaultdict(list)
    for task in naming.earlier_tasks:
        for other in task.depends_on if task.task_id in completed else ():
            dependents[other].append(task.task_id)
    found: set[str] = set()
    frontier = [
        t.task_id for t in naming.earlier_tasks if not t.pruned and t.task_id not in completed
    ]
    while frontier:
        reached = dependents.pop(frontier.pop(), [])
        found.update(reached)
        frontier += reached
    return found
