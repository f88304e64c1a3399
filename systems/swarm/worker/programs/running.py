"""Running a task's program: its environment, its log and its result."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache
from typing import Any

from swarm._execution import stamps
from swarm._execution.context import current_invocation
from swarm._execution.programs import STDERR, STDOUT, Program, ProgramFailed, describe_exit
from swarm._rules.commands import from_stored, readable
from swarm._storage import LogWriter, logs
from swarm.task import Task, TaskStatus
from swarm.task_board import store_of
from swarm.worker.programs import output
from swarm.worker.programs.relay import Relay

_ERROR_BYTES = 1000
_log = logging.getLogger("swarm.worker")


def run_program(
    argv: Sequence[str],
    task: Task,
    stdin: str,
    cwd: str | None,
    on_output: Callable[[int, bytes], object] = lambda stream, data: None,
    may_finish: Callable[[], bool] = bool,
) -> dict[str, Any]:
    """Run the worker's own program, and return its exit code and output. Raises ProgramFailed.

    When its claim ends it is sent SIGTERM, unless it `may_finish` in the worker's grace period.
    """
    with (
        closing(_Run(task, keeps_all=False, may_skip_log=False)) as run,
        Program(argv, cwd=cwd, env=run.environment({}), stdin=stdin.encode()) as program,
    ):
        run.follow(program, lambda stream, _, masked: on_output(stream, masked), may_finish)
    if program.status:
        raise run.failure(argv[0], program.status)
    return {"exit_code": 0, "output": run.streams[STDOUT].text()}


def run_command(task: Task, cwd: str | None, relay: Relay) -> dict[str, Any]:
    """Run the command that a task carries, and keep all its output. Raises ProgramFailed."""
    context, status = current_invocation.get(), TaskStatus.FAILED
    store, argv = store_of(context.board), from_stored(task.argv or (), context.runner_number)
    relay.before_start()
    run = _Run(task, keeps_all=True, may_skip_log=bool(relay.folder))
    try:
        environment = run.environment(task.env)
        with (
            stamps.stamping(context, cwd) as look,
            Program(argv, cwd=cwd, env=environment) as program,
        ):

            def on_output(stream: int, raw: bytes, _: bytes) -> None:
                relay.wrote(task, stream, raw)
                look(raw)

            run.follow(program, on_output, bool)
        if run.streams[STDOUT].is_large or run.streams[STDERR].is_large:
            context.lift_timeout()  # the command has ended in time, however long storing takes
        result: dict[str, Any] = {"exit_code": program.status} | output.stored(store, run.streams)
        for stream in result.get("masked", ()):
            relay.keep_unmasked(task, stream, run.streams[stream].raw())
        if program.status:
            output.keep_failed(store, task, result)
            raise run.failure(argv[0], program.status)
        status = TaskStatus.COMPLETED
        return result
    finally:
        if status is TaskStatus.FAILED:
            run.log(STDOUT, b"")
        run.close()
        relay.ended(task, status)


class _Run:
    """One run of a program. The task's log gets its file at the first output.

    With `may_skip_log`, a first short piece of stdout waits for the next write, even an empty one.
    A quick command then needs no file, since `read_log` finds that piece in its result.
    """

    def __init__(self, task: Task, *, keeps_all: bool, may_skip_log: bool) -> None:
        self._task, self._context = task, current_invocation.get()
        self.streams = {number: output.Stream(number, keeps_all) for number in (STDOUT, STDERR)}
        self._directory = store_of(self._context.board).directory
        self._writer: LogWriter | None = None
        self._may_hold, self._held, self._logs = may_skip_log and not task.attempts, b"", True
        if not task.attempts:  # any log is that of a pruned task with the same id
            logs.remove(self._directory, task.task_id)

    def environment(self, own: Mapping[str, str | None]) -> dict[str, str]:
        """The worker's variables and the task's `own`. One that has no value is the worker's."""
        task, inherited = self._task, _inherited()
        if missing := [name for name in own if own[name] is None and name not in inherited]:
            raise ProgramFailed(
                f"the task takes {', '.join(missing)} from its worker's environment, where it is "
                "not set; export it, and start the worker again"
            )
        environment = {
            **inherited,
            **{name: value for name, value in own.items() if value is not None},
            "SWARM_BOARD": str(self._context.board.storage_path),
            "SWARM_TASK_ID": task.task_id,
            "SWARM_CLAIM_TOKEN": task.claim_token or "",
            "SWARM_AGENT": task.claimed_by or "",
        }
        environment.pop("SWARM_SLOT", None)  # the worker may itself be a task's program
        if slots := [task.slots[name] for name in task.resources if name in task.slots]:
            environment["SWARM_SLOT"] = str(slots[0])
        return environment

    def follow(
        self,
        program: Program,
        on_output: Callable[[int, bytes, bytes], object],
        may_finish: Callable[[], bool],
    ) -> None:
        """Keep and log what the program writes. `on_output` gets each piece, raw and masked."""
        self._context.on_cancel(lambda: None if may_finish() else program.terminate())
        for stream, raw in program.output():
            self.log(stream, masked := self.streams[stream].add(raw))
            on_output(stream, raw, masked)
        for stream, kept in self.streams.items():
            if masked := kept.finish():
                self.log(stream, masked)
                on_output(stream, b"", masked)

    def log(self, stream: int, data: bytes) -> None:
        holds = self._may_hold and stream == STDOUT and len(data) < output.INLINE_BYTES
        self._may_hold = False
        data, self._held = (b"", data) if holds else (self._held + data, b"")
        if data and self._logs:
            try:
                self._writer = self._writer or LogWriter(self._directory, self._task, append=True)
                self._writer.write(data)
            except OSError as error:
                self._logs = False
                _log.warning("the log of task %s ends here: %s", self._task.task_id, error)

    def close(self) -> None:
        for stream in self.streams.values():
            stream.file.close()

    def failure(self, name: str, status: int) -> ProgramFailed:
        # Stderr comes last, since the last line is taken for the cause.
        ends = (stream.end[-_ERROR_BYTES:].strip() for stream in self.streams.values())
        words = b"\n".join(filter(None, ends))[-_ERROR_BYTES:].decode(errors="replace")
        # The first line groups failures, so it must not hold an arbitrary piece of long output.
        gap = "\n" if "\n" in words else " "
        what = f"{readable(name)} {describe_exit(status)}:{gap}{words}"
        return ProgramFailed(what.removesuffix(": "), status)


@cache
def _inherited() -> dict[str, str]:
    """The runner's variables, which are slow to read each time."""
    return dict(os.environ)
