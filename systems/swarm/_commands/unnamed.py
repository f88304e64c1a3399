"""A run of a map that has no name: which earlier run it resumes, and what becomes of the rest.

A command's runs are jobs named with one prefix and a number. From its start until all its output is
printed, a run is *open*, as its job's record says, and the same command resumes it. Its tasks run
only while the `swarm map` that opened it lives, so that Ctrl-C stops them on every host.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from typing import Any

from swarm._operations import jobs
from swarm._operations.waiting import say
from swarm._queries.chunks import JOBS
from swarm._queries.workers import CALLER
from swarm._storage import Transaction, View
from swarm._util.secrets import is_secret
from swarm.app import mapping
from swarm.app.changes.rules import Policy
from swarm.app.errors import StaleResults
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
