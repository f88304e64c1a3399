"""The tasks of a map of commands, and the job that they go into."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from swarm._commands.inputs import Row
from swarm._commands.template import Template
from swarm._commands.unnamed import UnnamedRun
from swarm._operations.waiting import say
from swarm._queries.endings import statuses
from swarm._rules.commands import readable, to_stored
from swarm._storage import Transaction
from swarm._util.secrets import is_secret
from swarm.app import mapping
from swarm.app.changes.rules import Policy
from swarm.errors import InvalidInput
from swarm.task import ENDED, Task, TaskStatus, evolve
from swarm.task_board import TaskBoard, store_of

_CALL_LABEL = "map-lines:"
_CALLS_KEPT = 8


class CommandMap:
    """A command for each row, with `fields` as the options of each task.

    Raises InvalidInput for options that would make every task fail or go missing.
    """

    board: TaskBoard  # these three are set when it is posted
    name: str
    mapped: mapping.Mapped

    def __init__(self, template: Template, rows: Sequence[Row], fields: dict[str, Any]) -> None:
        self.rows, self.fields = rows, fields
        self.unnamed: UnnamedRun | None = None
        self._description = template.text(fields.get("description", ""))
        self._resources = list(map(template.text, fields.get("resources", ())))
        self._unique = template.text(fields["unique"]) if "unique" in fields else None
        self._argvs = [
            tuple(map(to_stored, template.argv(row, number))) for number, row in enumerate(rows, 1)
        ]
        self._words = template.words
        if len(rows) > 1 and self._unique and "{" not in fields["unique"]:
            raise InvalidInput("with one --unique key, only one input is posted; put {} in it")
        if not isinstance(fields.get("payload", {}), dict):
            raise InvalidInput("the payload must be a JSON object")

    @contextmanager
    def posted(
        self, board: TaskBoard, name: str | None, policy: Policy, runs: bool
    ) -> Iterator[None]:
        """Post what the job lacks, for a block that `runs` it or only tells of it."""
        with ExitStack() as stack:
            if name is None:
                # Changing this name would keep a run that format 2 stored from resuming.
                program = mapping.stem(os.path.basename(self._words[0]))
                identity = self._words, self.fields.get("cwd"), self._variables({})
                command = f"{program}-{mapping.digest(*identity, size=4)}"
                self.unnamed = UnnamedRun(board, command, self._argvs, policy)
                name, policy = stack.enter_context(self.unnamed.started(runs)), self.unnamed.policy
            self.board, self.name = board, name
            calls = ((task.task_id, task.payload, task) for task in self._tasks())
            self.mapped = mapping.post(board, name, calls, policy, mapping.Function())
            yield

    def own_tasks(self) -> tuple[list[str], str]:
        """The tasks to run here, and a label that no other waiting task has."""
        board, job, task_ids = self.board, self.name, self.mapped.task_ids
        if self._unique:  # an input whose key was taken stands for another job's task
            ours = {task.task_id for task in board.iter_tasks(parent_id=job, labels=_label(job))}
            task_ids = [task_id for task_id in task_ids if task_id in ours]
        wanted = set(task_ids)
        has_others = sum(board.counts(job).values()) > len(wanted)
        waiting = board.iter_tasks(status=TaskStatus.PENDING, parent_id=job) if has_others else ()
        if not (dropped := sum(task.task_id not in wanted for task in waiting)):
            return task_ids, _label(job)
        say(
            f"not running the {dropped:,} waiting that {job} has for other inputs or commands; "
            "--cancel-dropped cancels such tasks"
        )
        label = f"{_CALL_LABEL}{mapping.digest(job, sorted(wanted))}"
        for some in mapping.steps(task_ids):
            store_of(board).write(partial(_add_label, task_ids=some, label=label))
        return task_ids, label

    def _tasks(self) -> Iterator[Task]:
        """A task for each row. In a named job, equal rows share one."""
        board, job, fields, stem = self.board, self.name, self.fields, mapping.stem(self.name)
        earlier = next(board.iter_tasks(parent_id=job), None) if fields.get("env") else None
        identity = fields.get("cwd"), self._variables(earlier.env if earlier else {})
        labels = [*fields.get("labels", ()), _label(job)]
        # A copy has the same fields marked as set, and posting checks it.
        blank = {"task_id": stem, "payload": {}, "description": ""}
        first = Task.model_validate(fields | blank | {"parent_id": job, "labels": labels})
        seen: dict[tuple[str, ...], dict[Hashable, int]] = defaultdict(dict)
        for number, (row, argv) in enumerate(zip(self.rows, self._argvs, strict=True), 1):
            repeat = seen[argv].setdefault(number if self.unnamed else row, len(seen[argv]))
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
            name: (stored if is_secret(name) else os.environ).get(name) if value is None else value
            for name, value in self.fields.get("env", {}).items()
        }


def _label(job: str) -> str:
    """The label on all of a job's tasks, by which a worker claims only that job."""
    return f"map:{job}"[:1000]


def _add_label(txn: Transaction, task_ids: Sequence[str], label: str) -> None:
    """Another call may be running some of the same tasks, so the latest such labels are kept."""
    for task_id, status in statuses(txn, task_ids).items():
        if status not in ENDED and (task := txn.task(task_id)) and label not in task.labels:
            calls = [each for each in task.labels if each.startswith(_CALL_LABEL)]
            kept = [each for each in task.labels if each not in calls[:-_CALLS_KEPT]]
            txn.put(evolve(task, labels=[*kept, label]), "update")
