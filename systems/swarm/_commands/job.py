"""The tasks of a map of commands, and the job that they go into.

Without a name, a command's runs are jobs named with one prefix and a number. From its start until
all its output is printed, a run is *open*, as its job's record says, and the same command resumes
it. Its tasks run only while the `swarm map` that opened it lives, so Ctrl-C stops every host.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count, takewhile
from typing import Any

from swarm._commands.inputs import Row
from swarm._commands.template import Template
from swarm._operations import jobs
from swarm._operations.waiting import say
from swarm._queries.chunks import JOBS
from swarm._queries.endings import statuses
from swarm._queries.workers import CALLER
from swarm._rules.commands import readable, to_stored
from swarm._storage import Transaction, View
from swarm._util.secrets import is_secret
from swarm.app import mapping
from swarm.app.changes.rules import Policy
from swarm.app.errors import StaleResults
from swarm.errors import InvalidInput, SwarmError
from swarm.task import ENDED, Task, TaskStatus, evolve
from swarm.task_board import TaskBoard, store_of

_CALL_LABEL = "map-lines:"
_CALLS_KEPT = 8
_UNFINISHED = frozenset(TaskStatus) - ENDED
_NOT_COMPLETED = frozenset(TaskStatus) - {TaskStatus.COMPLETED}
# These differ from one login, terminal or start of a service to the next.
_SESSION_VARIABLE = re.compile(
    r"_|(OLD)?PWD|SHLVL|LINES|COLUMNS|HOSTNAME|STY|INVOCATION_ID|JOURNAL_STREAM"
    r"|(SSH|XDG|DBUS|GPG|TMUX|SLURM|VSCODE|SWARM)(_.*)?|.*(TERM|SESSION|SOCK|WINDOW|DISPLAY|_PID).*"
)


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


class UnnamedRun:
    """`command` is a name for the command, whatever its inputs. Format 2 gave it to the job.

    Raises StaleResults if the run to resume had other variables.
    """

    def __init__(
        self, board: TaskBoard, command: str, argvs: Sequence[tuple[str, ...]], policy: Policy
    ) -> None:
        self._board, self._store, self._command = board, store_of(board), command
        # The index sorts a name of up to 24 characters as itself.
        self._prefix = f"{command.rpartition('-')[0][:10]}-{command[-6:]}-"
        self._inputs = mapping.digest(command, sorted(argvs))
        self.policy, self.has_stopped_early = policy._replace(needs_outputs=True), False
        self._name, self._opened = self._to_resume(set(argvs), takes_latest=policy.retry_failed)
        if self._name and self._opened and not policy.rerun:
            self._resume(self._name)

    @contextmanager
    def started(self, runs_here: bool) -> Iterator[str]:
        """Yield the job's name. A run that is only posted is never open."""
        with self._board.presence(CALLER) as caller:
            name = self._store.write(
                lambda txn: self._start(txn, caller.run_id if runs_here else None)
            )
            try:
                yield name
            except BrokenPipeError:  # the reader has all that it wants
                self._store.write(lambda txn: _finish(txn, name, cancels=True))
                raise
            except BaseException:
                with suppress(SwarmError):  # workers cancel the rest too, once we are gone
                    if runs_here:
                        self._store.write(lambda txn: jobs.abandon(txn, name))
                raise
            self._store.write(lambda txn: _finish(txn, name, self.has_stopped_early))

    def _to_resume(
        self, wanted: set[tuple[str, ...]], takes_latest: bool
    ) -> tuple[str | None, Any]:
        """A run's name, and its record's `open`. With `takes_latest`, one that finished will do."""

        def candidates(view: View) -> dict[str, Any]:
            runs = [(f"{self._prefix}{number}", each) for number, each in self._numbered(view)]
            return {
                name: (view.record(JOBS, name) or {}).get("open", {})
                for age, (name, counts) in enumerate(
                    [*runs, (self._command, view.counts(self._command))]
                )
                if not age or takes_latest or any(map(counts.get, _NOT_COMPLETED))
                if not jobs.is_attended(view, name)
            }

        for name, opened in self._store.read(candidates).items():
            status = None if takes_latest else _NOT_COMPLETED if opened else _UNFINISHED
            argvs = (
                tuple(t.argv or ()) for t in self._board.iter_tasks(status=status, parent_id=name)
            )
            if opened.get("inputs") == self._inputs or not wanted.isdisjoint(argvs):
                return name, opened
        return None, {}

    def _resume(self, name: str) -> None:
        differing = self._opened["variables"].items() ^ _variables().items()
        if not differing or self.policy.on_change == "keep":
            began = time.strftime("%Y-%m-%d %H:%M", time.localtime(self._opened["at"]))
            say(f"resuming the run of {began}, which did not finish; --rerun starts afresh")
            self.policy = self.policy._replace(retry_failed=True)
            return
        done = [task.task_id for task in self._board.iter_tasks(status="completed", parent_id=name)]
        if done and self.policy.on_change == "stop":
            names = ", ".join(sorted({name for name, _ in differing}))
            changes = [f"the environment differs in {names:.300}"]
            raise StaleResults(name, changes, done, len(done), True)
        self.policy = self.policy._replace(rerun=True)

    def _numbered(self, view: View) -> list[tuple[int, dict[TaskStatus, int]]]:
        """The numbers of the command's runs, with their counts, the latest first."""
        named = takewhile(lambda job: job.cursor.startswith(self._prefix), view.jobs(self._prefix))
        ends = ((job.cursor.removeprefix(self._prefix), job.counts) for job in named)
        return sorted({int(end): n for end, n in ends if end.isdecimal()}.items(), reverse=True)

    def _start(self, txn: Transaction, run_id: str | None) -> str:
        name = self._name
        if name is None or jobs.is_attended(txn, name):
            latest = max((number for number, _ in self._numbered(txn)), default=0)
            names = (f"{self._prefix}{number}" for number in count(latest + 1))
            name = next(each for each in names if not jobs.is_known(txn, each))
        opened = {"at": self._opened.get("at", txn.now), "inputs": self._inputs}
        own = {"open": opened | {"variables": _variables()}} if run_id else {}
        txn.put_record(JOBS, name, (txn.record(JOBS, name) or {}) | own)
        jobs.attend(txn, name, run_id)
        return name


def _finish(txn: Transaction, name: str, cancels: bool) -> None:
    if cancels:
        jobs.abandon(txn, name)
    jobs.attend(txn, name, None)
    record = txn.record(JOBS, name) or {}
    if not any(txn.counts(name).values()):  # a record is pruned with its job's last task
        txn.delete_record(JOBS, name)
    elif "open" in record:
        txn.put_record(JOBS, name, {key: record[key] for key in record if key != "open"})


def _variables() -> dict[str, str]:
    """A digest of each variable's value, which is too short to give the value away."""
    return {
        ascii(name)[1:-1]: mapping.digest(value, size=3)
        for name, value in os.environ.items()
        if not (is_secret(name) or _SESSION_VARIABLE.fullmatch(name))
    }
