"""Running a task's program: its environment, its log and its result."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from swarm._execution import stamps
from swarm._execution.context import Invocation, current_invocation
from swarm._execution.programs import STDERR, STDOUT, Program, ProgramFailed, describe_exit
from swarm._rules.commands import from_stored, readable
from swarm._storage import LogWriter, logs
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard, store_of
from swarm.worker.programs.output import INLINE_BYTES, Output, keep_failed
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
    context = current_invocation.get()
    output = Output(keeps_all=False)
    environment = _environment(context.board, task, {})
    with Program(argv, cwd=cwd, env=environment, stdin=stdin.encode()) as program:
        for stream, _, masked in _follow(program, context, output, _Log(context), may_finish):
            on_output(stream, masked)
    if program.status:
        raise _failure(argv[0], program.status, output)
    return {"exit_code": 0, "output": output.streams[STDOUT].text()}


def run_command(task: Task, cwd: str | None, relay: Relay) -> dict[str, Any]:
    """Run the command that a task carries, and keep all its output. Raises ProgramFailed."""
    context, status = current_invocation.get(), TaskStatus.FAILED
    store, argv = store_of(context.board), from_stored(task.argv or (), context.runner_number)
    relay.before_start()
    output, log = Output(keeps_all=True), _Log(context, may_skip=bool(relay.folder))
    try:
        environment = _environment(context.board, task, task.env)
        with stamps.stamping(context, cwd), Program(argv, cwd=cwd, env=environment) as program:
            for stream, raw, _ in _follow(program, context, output, log, may_finish=bool):
                relay.wrote(task, stream, raw)
        if output.is_large:
            context.lift_timeout()  # the command has ended in time, however long storing takes
        result: dict[str, Any] = {"exit_code": program.status} | output.stored(store)
        for stream in result.get("masked", ()):
            relay.keep_unmasked(task, stream, output.streams[stream].raw())
        if program.status:
            keep_failed(store, task, result)
            raise _failure(argv[0], program.status, output)
        status = TaskStatus.COMPLETED
        return result
    finally:
        if status is TaskStatus.FAILED:
            log.write(STDOUT, b"")
        output.close()
        relay.ended(task, status)


def _follow(
    program: Program,
    context: Invocation,
    output: Output,
    log: "_Log",
    may_finish: Callable[[], bool],
) -> Iterator[tuple[int, bytes, bytes]]:
    """Keep and log what the program writes, and yield each piece: its stream, raw and masked."""

    def stop() -> None:
        if not may_finish():
            program.terminate()

    context.on_cancel(stop)
    for stream, raw in program.output():
        log.write(stream, masked := output.streams[stream].add(raw))
        yield stream, raw, masked
    for stream, kept in output.streams.items():
        if masked := kept.finish():
            log.write(stream, masked)
            yield stream, b"", masked


def _failure(name: str, status: int, output: Output) -> ProgramFailed:
    # Stderr comes last, since the last line is taken for the cause.
    ends = (output.streams[stream].end[-_ERROR_BYTES:].strip() for stream in (STDOUT, STDERR))
    words = b"\n".join(filter(None, ends))[-_ERROR_BYTES:].decode(errors="replace")
    # The first line groups failures, so it must not hold an arbitrary piece of long output.
    gap = "\n" if "\n" in words else " "
    what = f"{readable(name)} {describe_exit(status)}:{gap}{words}"
    return ProgramFailed(what.removesuffix(": "), status)


class _Log:
    """The task's log. Its file is made at the first output.

    With `may_skip`, a first short piece of stdout waits for the next write, even an empty one. A
    quick command then needs no file, since `read_log` finds that piece in its result.
    """

    def __init__(self, context: Invocation, may_skip: bool = False) -> None:
        self._directory, self._task = store_of(context.board).directory, context.task
        self._writer: LogWriter | None = None
        self._has_failed = False
        self._may_hold, self._held = may_skip and not self._task.attempts, b""
        if not self._task.attempts:  # any log is that of a pruned task with the same id
            logs.remove(self._directory, self._task.task_id)

    def write(self, stream: int, data: bytes) -> None:
        holds = self._may_hold and stream == STDOUT and len(data) < INLINE_BYTES
        self._may_hold = False
        data, self._held = (b"", data) if holds else (self._held + data, b"")
        if data and not self._has_failed:
            try:
                self._writer = self._writer or LogWriter(self._directory, self._task, append=True)
                self._writer.write(data)
            except OSError as error:
                self._has_failed = True
                _log.warning("the log of task %s ends here: %s", self._task.task_id, error)


@cache
def _inherited() -> dict[str, str]:
    """The runner's variables, which are slow to read each time."""
    return dict(os.environ)


def _environment(board: TaskBoard, task: Task, env: Mapping[str, str | None]) -> dict[str, str]:
    """The worker's variables and the task's. One that the task only names must be the worker's."""
    inherited = _inherited()
    if missing := [name for name, value in env.items() if value is None and name not in inherited]:
        raise ProgramFailed(
            f"the task takes {', '.join(missing)} from its worker's environment, where it is not "
            "set; export it, and start the worker again"
        )
    environment = {
        **inherited,
        **{name: value for name, value in env.items() if value is not None},
        "SWARM_BOARD": str(board.storage_path),
        "SWARM_TASK_ID": task.task_id,
        "SWARM_CLAIM_TOKEN": task.claim_token or "",
        "SWARM_AGENT": task.claimed_by or "",
    }
    environment.pop("SWARM_SLOT", None)  # the worker may itself be a task's program
    if slots := [task.slots[name] for name in task.resources if name in task.slots]:
        environment["SWARM_SLOT"] = str(slots[0])
    return environment
