"""Puts a plan on a board, in one commit."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from swarm._operations import posting
from swarm._storage import Transaction
from swarm._util.validation import check_count, check_name, names
from swarm.errors import DependencyError, DuplicateTask, InvalidInput
from swarm.plans import updating
from swarm.plans.identity import PlanNamer
from swarm.plans.known_tasks import BoardLookup, ImportLog, add_pages
from swarm.plans.model import OnProgress, Plan, Step, file_error
from swarm.plans.sources import read_plans
from swarm.plans.task_builder import ImportOptions, TaskBuilder
from swarm.task import DEFAULT_TYPE, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_ATTEMPTS = 5


@dataclass(frozen=True, kw_only=True)
class ImportReport:
    """What an import found in the plan, and how much of it was new."""

    format: str
    tasks: int
    """The tasks in the plan, new or not."""
    done: int
    """Those of them that the plan marks as completed."""
    added: int
    """Those of them that were posted, or in a dry run would have been."""
    updated: int = 0
    """Those of them that `update` changed, or in a dry run would have."""
    warnings: list[str]
    """What was not carried over as written. Each begins with its file and line."""


@dataclass
class _Changes:
    new: list[tuple[Step, Task]] = field(default_factory=list)
    edits: list[updating.TaskEdit] = field(default_factory=list)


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
    options = ImportOptions(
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

    for attempts_left in reversed(range(_ATTEMPTS)):
        plans = [replace(plan, warnings=list(plan.warnings)) for plan in as_read]
        known = BoardLookup(store_of(board))
        changes = _compare(board, PlanNamer(known, plans, name), plans, options, progress)
        try:
            if (changes.new or changes.edits) and not dry_run:
                _commit(board, known.log, changes, progress)
            break
        except DuplicateTask as error:  # An id was taken after we looked, so look again.
            if not attempts_left:
                raise file_error(Path(path), str(error)) from None

    formats = {plan.format for plan in plans}
    steps = [step for plan in plans for step in plan.steps]
    warnings = [warning for plan in plans for warning in plan.warnings]
    return ImportReport(
        format=formats.pop() if len(formats) == 1 else "checklist",
        tasks=len(steps),
        done=sum(step.status == TaskStatus.COMPLETED for step in steps),
        added=len(changes.new),
        updated=sum(edit.is_visible for edit in changes.edits),
        warnings=warnings if steps else [*warnings, f"{path}:1: the plan has no tasks"],
    )


def _compare(
    board: TaskBoard,
    namer: PlanNamer,
    plans: list[Plan],
    options: ImportOptions,
    progress: OnProgress,
) -> _Changes:
    total = sum(len(plan.steps) for plan in plans)
    changes = _Changes()
    for plan in plans:
        builder = TaskBuilder(plan, namer, options)
        for step in plan.steps:
            if step.key in builder.naming.new:
                if len(changes.new) % 1000 == 0:
                    progress("checking", len(changes.new), total)
                changes.new.append((step, builder.task_for(step)))
        if options.update:
            changes.edits += updating.edits_for(board, builder)
        updating.report_unapplied(builder)
        builder.report()
    progress("checking", total, total)
    return changes


def _commit(board: TaskBoard, log: ImportLog, changes: _Changes, progress: OnProgress) -> None:
    progress("posting", 0, len(changes.new))
    tasks = posting.prepare(task for _, task in changes.new)

    def change(txn: Transaction) -> list[updating.TaskEdit]:
        edits = [edit for edit in changes.edits if edit.still_applies(txn)]
        add_pages(txn, log.pages_for([*tasks, *(edit.wanted for edit in edits)]))
        posting.post(txn, tasks)
        updating.apply(txn, edits)
        return edits

    try:
        applied = store_of(board).write(change)
    except DependencyError as error:  # It involves tasks that only the board knows.
        steps = {task.task_id: step for step, task in changes.new}
        steps |= {edit.wanted.task_id: edit.step for edit in changes.edits}
        step = next(steps[name] for name in (*error.task_ids, *steps) if name in steps)
        raise step.location.error(str(error)) from None
    updating.report_overtaken(changes.edits, applied)
    changes.edits = applied
    progress("posting", len(tasks), len(tasks))
