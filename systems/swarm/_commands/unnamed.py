"""A run of a map that has no name: which earlier run it resumes, and what becomes of the rest.

A command's runs are jobs named with one prefix and a number. From its start until all its output is
printed, a run is *open*, as its job's record says, and the same command resumes it. Its tasks run
only while the `swarm map` that opened it lives, so that Ctrl-C stops them on every host.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, takewhile
from typing import Any

from swarm._operations import jobs
from swarm._queries.chunks import JOBS
from swarm._queries.workers import CALLER
from swarm._storage import Transaction, View, presence
from swarm._util.secrets import is_secret
from swarm.app import mapping
from swarm.errors import SwarmError
from swarm.task import ENDED, TaskStatus
from swarm.task_board import TaskBoard, store_of

_UNFINISHED = frozenset(TaskStatus) - ENDED
_NOT_COMPLETED = frozenset(TaskStatus) - {TaskStatus.COMPLETED}
# These differ from one login, terminal or start of a service to the next.
_SESSION_VARIABLE = re.compile(
    r"_|(OLD)?PWD|SHLVL|LINES|COLUMNS|HOSTNAME|STY|INVOCATION_ID|JOURNAL_STREAM"
    r"|(SSH|XDG|DBUS|GPG|TMUX|SLURM|VSCODE|SWARM)(_.*)?|.*(TERM|SESSION|SOCK|WINDOW|DISPLAY|_PID).*"
)


class UnnamedRun:
    """`name` is that of the run to resume, or None until `started` has made a new one.

    Args:
        command: A name for the command, whatever its inputs. Format 2 gave it to the job.
        takes_latest: Resume the latest run that had any of these commands, even if it finished.
    """

    def __init__(
        self, board: TaskBoard, command: str, argvs: Sequence[tuple[str, ...]], takes_latest: bool
    ) -> None:
        self._board, self._store, self._command = board, store_of(board), command
        # The index sorts a name of up to 24 characters as itself.
        self._prefix = f"{command.rpartition('-')[0][:10]}-{command[-6:]}-"
        self._inputs = mapping.digest(command, sorted(argvs))
        self._opened: dict[str, Any] = {}  # what the record of the resumed run says
        self.name = self._to_resume(set(argvs), takes_latest)
        self.has_stopped_early = False

    @property
    def interrupted_since(self) -> float | None:
        """When the run began, if it is one that was interrupted."""
        return self._opened.get("at")

    def changed_variables(self) -> list[str]:
        """Those that the commands inherit, and that the interrupted run had otherwise."""
        before, now = self._opened.get("variables"), _variables()
        return sorted({name for name, _ in before.items() ^ now.items()}) if before else []

    @contextmanager
    def started(self, runs_here: bool) -> Iterator[str]:
        """Yield the job's name. A run that is only posted is never open."""
        with self._board.presence(CALLER) as caller:
            run_id = caller.run_id if runs_here else None
            self.name = name = self._store.write(lambda txn: self._start(txn, run_id))
            try:
                yield name
            except BrokenPipeError:  # the reader has all that it wants
                self.has_stopped_early = True
                self._store.write(lambda txn: self._finish(txn, name))
                raise
            except BaseException:
                with suppress(SwarmError):  # workers cancel the rest too, once we are gone
                    if runs_here:
                        self._store.write(lambda txn: jobs.abandon(txn, name))
                raise
            self._store.write(lambda txn: self._finish(txn, name))

    def _to_resume(self, wanted: set[tuple[str, ...]], takes_latest: bool) -> str | None:
        for age, (name, counts) in enumerate(self._store.read(self._runs)):
            if age and not (takes_latest or any(counts[each] for each in _NOT_COMPLETED)):
                continue
            if self._store.read(partial(_is_attended, name=name)):
                continue
            record = self._store.read(partial(View.record, collection=JOBS, name=name))
            opened = (record or {}).get("open", {})
            status = None if takes_latest else _NOT_COMPLETED if opened else _UNFINISHED
            tasks = self._board.iter_tasks(status=status, parent_id=name)
            if opened.get("inputs") == self._inputs or any(
                tuple(task.argv or ()) in wanted for task in tasks
            ):
                self._opened = opened
                return name
        return None

    def _runs(self, view: View) -> list[tuple[str, dict[TaskStatus, int]]]:
        """The command's runs, with their counts, the latest first."""
        runs = [(f"{self._prefix}{number}", each) for number, each in self._numbered(view)]
        return [*runs, (self._command, view.counts(self._command))]

    def _numbered(self, view: View) -> list[tuple[int, dict[TaskStatus, int]]]:
        named = takewhile(lambda job: job.cursor.startswith(self._prefix), view.jobs(self._prefix))
        ends = ((job.cursor.removeprefix(self._prefix), job.counts) for job in named)
        numbered = {int(end): counts for end, counts in ends if end.isdecimal()}
        return sorted(numbered.items(), reverse=True)

    def _start(self, txn: Transaction, run_id: str | None) -> str:
        name = self.name
        if name is None or _is_attended(txn, name):
            latest = max((number for number, _ in self._numbered(txn)), default=0)
            names = (f"{self._prefix}{number}" for number in count(latest + 1))
            name = next(each for each in names if not jobs.is_known(txn, each))
        record = dict(txn.record(JOBS, name) or {})
        if run_id:
            began = self.interrupted_since or txn.now
            record["open"] = {"at": began, "inputs": self._inputs, "variables": _variables()}
            txn.put_record(jobs.ATTENDED, name, {"runs": [run_id]})
        else:
            txn.delete_record(jobs.ATTENDED, name)
        txn.put_record(JOBS, name, record)
        return name

    def _finish(self, txn: Transaction, name: str) -> None:
        if self.has_stopped_early:
            jobs.abandon(txn, name)
        txn.delete_record(jobs.ATTENDED, name)
        record = txn.record(JOBS, name) or {}
        if not any(txn.counts(name).values()):  # a record is pruned with its job's last task
            txn.delete_record(JOBS, name)
        elif "open" in record:
            txn.put_record(JOBS, name, {key: record[key] for key in record if key != "open"})


def _is_attended(view: View, name: str) -> bool:
    record = view.record(jobs.ATTENDED, name) or {}
    return any(presence.is_alive(view.directory, run) for run in record.get("runs", ()))


def _variables() -> dict[str, str]:
    """A digest of each variable's value, which is too short to give the value away."""
    return {
        ascii(name)[1:-1]: mapping.digest(value, size=3)
        for name, value in os.environ.items()
        if not (is_secret(name) or _SESSION_VARIABLE.fullmatch(name))
    }
