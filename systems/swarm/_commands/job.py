"""The tasks of a map of commands, and the job that they go into."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from swarm._commands.inputs import Row
from swarm._commands.template import Template
from swarm._queries.endings import statuses
from swarm._rules.commands import readable, to_stored
from swarm._storage import Transaction
from swarm._util.secrets import is_secret
from swarm.app import mapping
from swarm.app.waiting import say
from swarm.errors import InvalidInput
from swarm.task import ENDED, Task, TaskStatus, evolve, new_id
from swarm.task_board import TaskBoard, store_of

_UNPRINTED = "unprinted"  # the collection of records that names runs whose output is still owed
_CALL_LABEL = "map-lines:"
_CALLS_KEPT = 8
_STEP = 500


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
        # This names the command, whatever its inputs. It was the job's default name in format 2.
        program = mapping.stem(os.path.basename(template.words[0]))
        identity = template.words, fields.get("cwd"), self._variables({})
        self._program, self._name = program, f"{program}-{mapping.digest(*identity, size=4)}"
        if len(rows) > 1 and self._unique and "{" not in fields["unique"]:
            raise InvalidInput("with one --unique key, only one input is posted; put {} in it")
        if not isinstance(fields.get("payload", {}), dict):
            raise InvalidInput("the payload must be a JSON object")

    def post(
        self,
        board: TaskBoard,
        name: str | None,
        on_change: Any,
        retry_failed: bool,
        **options: Any,
    ) -> "PostedMap":
        """Post what the job lacks. The options are those of `mapping.post`.

        Without a name every input was to run anyway, so a change reruns what it touches.
        """
        key = None if name else mapping.digest(self._name, sorted(self._argvs))
        job = name or _owing_output(board, key) or self._unnamed_job(board, retry_failed)
        mapped = mapping.post(
            board,
            job,
            self._tasks(board, job, is_named=bool(name)),
            on_change=on_change or ("stop" if name else "rerun"),
            retry_failed=retry_failed,
            **options,
        )
        return PostedMap(board, job, mapped, key, may_share_tasks=bool(self._unique))

    def _unnamed_job(self, board: TaskBoard, retry_failed: bool) -> str:
        """The run of this command in which one of these inputs is unfinished, or else a new name.

        With `retry_failed`, it is the latest run that had any of them, finished or not.
        """
        wanted, status = set(self._argvs), None if retry_failed else set(TaskStatus) - ENDED
        for task in board.iter_tasks(status=status, labels=_label(self._name), newest_first=True):
            if task.parent_id and tuple(task.argv or ()) in wanted:
                return task.parent_id
        return f"{self._program}-{new_id()[:8]}"

    def _tasks(self, board: TaskBoard, job: str, is_named: bool) -> Iterator[Task]:
        """A task for each row. In a named job, equal rows share one."""
        fields, stem = self._fields, mapping.stem(job)
        earlier = next(board.iter_tasks(parent_id=job), None) if fields.get("env") else None
        identity = fields.get("cwd"), self._variables(earlier.env if earlier else {})
        ours = _label(job), _label(job if is_named else self._name)
        labels = list(dict.fromkeys([*fields.get("labels", ()), *ours]))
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
    """`key` identifies the command and the inputs of a run that has no name."""

    board: TaskBoard
    name: str
    mapped: mapping.Mapped
    key: str | None
    may_share_tasks: bool  # an input whose unique key was taken stands for the task that has it

    def begin(self) -> tuple[list[str], str]:
        """The tasks to run here, and a label that no other waiting task has.

        Until `end`, a run without a name counts as unfinished, as its output is not all printed.
        """
        board, label, task_ids = self.board, _label(self.name), list(self.mapped.task_ids)
        if key := self.key:
            store_of(board).write(lambda txn: txn.put_record(_UNPRINTED, key, {"job": self.name}))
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

    def end(self, is_early: bool) -> None:
        """Finish a run without a name, so that the next starts afresh and no worker goes on."""
        if key := self.key:
            if is_early:
                self.board.cancel_many(parent_id=self.name)
            store_of(self.board).write(lambda txn: txn.delete_record(_UNPRINTED, key))


def _owing_output(board: TaskBoard, key: str | None) -> str | None:
    record = store_of(board).read(lambda view: view.record(_UNPRINTED, key)) if key else None
    return record["job"] if record else None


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

    for at in range(0, len(task_ids), _STEP):
        store_of(board).write(partial(step, some=task_ids[at : at + _STEP]))
    return own
