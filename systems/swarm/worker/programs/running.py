"""Running a task's program: its environment, its log and its result."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from swarm._execution.context import current_invocation
from swarm._execution.programs import STDERR, STDOUT, Program, ProgramFailed, describe_exit
from swarm._rules import commands
from swarm._storage import LogWriter
from swarm._util.secrets import Masker
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

MAX_OUTPUT_BYTES = 16 * 1024
_ERROR_BYTES = 1000
_log = logging.getLogger("swarm.worker")


def run_program(
    argv: Sequence[str],
    task: Task,
    stdin: str,
    cwd: str | None,
    env: Mapping[str, str | None] | None,
    on_output: Callable[[int, bytes], object] = lambda stream, data: None,
    may_finish: Callable[[], bool] = lambda: False,
) -> dict[str, Any]:
    """Run a program to its end, and return its exit code and output. Raises ProgramFailed.

    When its claim ends it is sent SIGTERM, unless it `may_finish` in the worker's grace period.
    """
    context = current_invocation.get()
    environment = _environment(context.board, task, env or {})
    log: LogWriter | None = LogWriter(store_of(context.board).directory, task)
    output = everything = b""
    argv = commands.from_stored(argv, "{%}")
    with Program(argv, cwd=cwd, env=environment, stdin=stdin.encode()) as program:

        def stop() -> None:
            if not may_finish():
                program.terminate()

        context.on_cancel(stop)
        for stream, data in _masked_output(program):
            on_output(stream, data)
            output = (output + data)[-MAX_OUTPUT_BYTES:] if stream == STDOUT else output
            everything = (everything + data)[-_ERROR_BYTES:]
            try:
                if log and data:
                    log.write(data)
            except OSError as error:
                log = None
                _log.warning("the log of task %s ends here: %s", task.task_id, error)
    if program.status:
        output_tail = everything.decode(errors="replace").strip()
        # The first line names the cause, so it must not hold an arbitrary piece of long output.
        gap = "\n" if "\n" in output_tail else " "
        what = f"{argv[0]} {describe_exit(program.status)}:{gap}{output_tail}"
        raise ProgramFailed(what.removesuffix(": "), program.status)
    return {"exit_code": 0, "output": output.decode(errors="replace")}


def _environment(board: TaskBoard, task: Task, env: Mapping[str, str | None]) -> dict[str, str]:
    """The worker's variables and the task's. One that the task only names must be the worker's."""
    if missing := [name for name, value in env.items() if value is None and name not in os.environ]:
        raise ProgramFailed(
            f"the task takes {', '.join(missing)} from its worker's environment, where it is not "
            "set; export it, and start the worker again"
        )
    environment = {
        **os.environ,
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


def _masked_output(program: Program) -> Iterator[tuple[int, bytes]]:
    maskers = {STDOUT: Masker(), STDERR: Masker()}
    for stream, chunk in program.output():
        yield stream, maskers[stream].feed(chunk)
    for stream, masker in maskers.items():
        yield stream, masker.flush()
