"""The tasks of a map of commands, and the job that they go into."""

import os
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from swarm._commands.inputs import Row
from swarm._commands.template import Template
from swarm._commands.unnamed import UnnamedRun
from swarm._queries.endings import statuses
from swarm._rules.commands import readable, to_stored
from swarm._storage import Transaction
from swarm._util.secrets import is_secret
from swarm.app import mapping
from swarm.app.errors import StaleResults
from swarm.app.waiting import say
from swarm.errors import InvalidInput
from swarm.task import ENDED, Task, evolve
from swarm.task_board import TaskBoard, store_of

_CALL_LABEL = "map-lines:"
_CALLS_KEPT = 8


class CommandMap:
    """A command for each row, with `fields` as the options of each task.

    Raises InvalidInput for options that would make every task fail or go missing.
    """

    def __init__(self, template: Template, rows: Sequence[Row], fields: dict[str, Any]) -> None:
        self._rows, self._fields = rows, fields
        self._description = template.text(fields.get("description", ""))
        self._resources = list(map(template.text, fields.get("resources", ())))
        self._unique = template.text(fields["unique"]) if "unique" in fields else None
        self._argvs = [
            tuple(map(to_stored, template.argv(row, number))) for number, row in enumerate(rows, 1)
        ]
        # Changing this name would keep a run that format 2 stored from resuming.
        program = mapping.stem(os.path.basename(template.words[0]))
        identity = template.words, fields.get("cwd"), self._variables({})
        self._name = f"{program}-{mapping.digest(*identity, size=4)}"
        if len(rows) > 1 and self._unique and "{" not in fields["unique"]:
            raise InvalidInput("with one --unique key, only one input is posted; put {} in it")
        if not isinstance(fields.get("payload", {}), dict):
            raise InvalidInput("the payload must be a JSON object")

    @contextmanager
    def posted(
        self, board: TaskBoard, name: str | None, runs_here: bool, options: dict[str, Any]
    ) -> Iterator["PostedMap"]:
        """Post what the job lacks, for a block that runs it. `options` are for `mapping.post`."""
        with ExitStack() as stack:
            unnamed = None
            if name is None:
                unnamed = UnnamedRun(board, self._name, self._argvs, options["retry_failed"])
                options = _resuming(board, unnamed, options) | {"needs_outputs": True}
                name = stack.enter_context(unnamed.started(runs_here))
            tasks = self._tasks(board, name, is_named=unnamed is None)
            mapped = mapping.post(board, name, tasks, **options)
            yield PostedMap(board, name, mapped, unnamed, may_share_tasks=bool(self._unique))

    def _tasks(self, board: TaskBoard, job: str, is_named: bool) -> Iterator[Task]:
        """A task for each row. In a named job, equal rows share one."""
        fields, stem = self._fields, mapping.stem(job)
        earlier = next(board.iter_tasks(parent_id=job), None) if fields.get("env") else None
        identity = fields.get("cwd"), self._variables(earlier.env if earlier else {})
        labels = [*fields.get("labels", ()), _label(job)]
        # A copy has the same fields marked as set, and posting checks it.
        blank = {"task_id": stem, "payload": {}, "description": ""}
        first = Task.model_validate(fields | blank | {"parent_id": job, "labels": labels})
        seen: dict[tuple[str, ...], dict[Hashable, int]] = defaultdict(dict)
        for number, (row, argv) in enumerate(zip(self._rows, self._argvs, strict=True), 1):
            repeat = seen[argv].setdefault(row if is_named else number, len(seen[argv]))
            digest = mapping.digest(job, argv, *identity, *([repeat] if repeat else []))
            own: dict[str, Any] = {
                "task_id": f"{stem}-{digest}",
                "argv": list(argv),
                "payload": fields.get("payload", {}) | {"line": readable(" ".join(row))},
                "description": self._description(row, number),
            }
            if self._resources:
                own["resources"] = [fill(row, number) for fill in self._resources]
            if self._unique:
                own["unique"] = self._unique(row, number)
            yield evolve(first, **own)

    def _variables(self, stored: dict[str, str | None]) -> dict[str, str | None]:
        """The variables that a task's id depends on, with their values here.

        A secret is left out, so that a new key reruns nothing. Format 2 stored it, and counted it.
        """
        return {
            name: value
            if value is not None
            else (stored if is_secret(name) else os.environ).get(name)
            for name, value in self._fields.get("env", {}).items()
        }


@dataclass(frozen=True)
class PostedMap:
    board: TaskBoard
    name: str
    mapped: mapping.Mapped
    unnamed: UnnamedRun | None
    may_share_tasks: bool  # an input whose unique key was taken stands for the task that has it

    def own_tasks(self) -> tuple[list[str], str]:
        """The tasks to run here, and a label that no other waiting task has."""
        board, label, task_ids = self.board, _label(self.name), list(self.mapped.task_ids)
        if self.may_share_tasks:
            ours = {task.task_id for task in board.iter_tasks(parent_id=self.name, labels=label)}
            task_ids = [task_id for task_id in task_ids if task_id in ours]
        has_others = sum(board.counts(self.name).values()) > len(set(task_ids))
        if has_others and (dropped := mapping.dropped(board, self.name, task_ids)):
            label = _label_only(board, self.name, task_ids)
            say(
                f"not running the {len(dropped):,} waiting that {self.name} has for other inputs "
                "or commands; --cancel-dropped cancels such tasks"
            )
        return task_ids, label


def _resuming(board: TaskBoard, run: UnnamedRun, options: dict[str, Any]) -> dict[str, Any]:
    """The options with which a run goes on. Raises StaleResults if a variable has changed."""
    if run.name is None or run.interrupted_since is None or options["rerun"]:
        return options
    options = options | {"retry_failed": True}
    if (changed := run.changed_variables()) and options["on_change"] != "keep":
        done = [task.task_id for task in board.iter_tasks(status="completed", parent_id=run.name)]
        if done and options["on_change"] == "stop":
            changes = [f"the environment differs in {', '.join(changed):.300}"]
            raise StaleResults(run.name, changes, done, len(done), True)
        return options | {"rerun": True}
    began = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.interrupted_since))
    say(f"resuming the run of {began}, which did not finish; --rerun starts afresh")
    return options


def _label(job: str) -> str:
    """The label on all of a job's tasks, by which a worker claims only that job."""
    return f"map:{job}"[:1000]


def _label_only(board: TaskBoard, job: str, task_ids: Sequence[str]) -> str:
    """Give the unfinished among these tasks a label that the job's others lack, and return it.

    Another call may be running some of the same tasks, so the latest such labels are kept.
    """
    own = f"{_CALL_LABEL}{mapping.digest(job, sorted(set(task_ids)))}"

    def step(txn: Transaction, some: Sequence[str]) -> None:
        for task_id, status in statuses(txn, some).items():
            if status not in ENDED and (task := txn.task(task_id)) and own not in task.labels:
                calls = [each for each in task.labels if each.startswith(_CALL_LABEL)]
                kept = [each for each in task.labels if each not in calls[:-_CALLS_KEPT]]
                txn.put(evolve(task, labels=[*kept, own]), "update")

    for some in mapping.steps(task_ids):
        store_of(board).write(partial(step, some=some))
    return own
