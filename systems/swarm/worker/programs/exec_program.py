"""The program that a worker runs for each task: any command, or a coding agent by its preset."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from shutil import which
from typing import Any, Self

from swarm._execution.outcomes import RestWorker
from swarm._execution.programs import ProgramFailed, describe_exit
from swarm._operations.spending import record_run
from swarm._queries.spending import spending_of
from swarm._rules import commands, transitions
from swarm._rules.releases import NO_REPLY
from swarm.errors import InvalidInput
from swarm.task import RunUsage, Task
from swarm.task_board import TaskBoard, store_of
from swarm.worker.presets.preset import Preset, load
from swarm.worker.presets.transcript import Transcript
from swarm.worker.programs import input
from swarm.worker.programs.running import run_program


@dataclass(frozen=True, kw_only=True)
class ExecProgram:
    """`argv` is the whole command, or with a `preset` the arguments that follow the preset's."""

    argv: Sequence[str]
    preset: Preset | None
    is_agent: bool  # it reads a prompt, and the board's budget applies to it

    @classmethod
    def of(
        cls,
        program: str | Sequence[str] | None,
        preset: str | os.PathLike[str] | None,
        arguments: Sequence[str],
        prompt: bool,
    ) -> Self:
        """From the options of `Worker`. Raises InvalidInput for a program that cannot be run."""
        if program is not None and preset is not None:
            raise InvalidInput("a preset has its own command; give --preset or --exec, not both")
        if program is None and preset is None:
            raise InvalidInput(f"the argument {arguments[0]!r} is for no program; add --preset")
        loaded = None if preset is None else load(preset)
        words = commands.split(program, "--exec") if isinstance(program, str) else program or ()
        argv = list(map(os.fspath, words))
        if not (command := loaded.command if loaded else argv):
            raise InvalidInput("the command is empty; name a program")
        if which(command[0]) is None:
            raise InvalidInput(
                f"cannot run {command[0]!r}: it is not on the PATH, or is not an executable file"
            )
        return cls(argv=[*argv, *arguments], preset=loaded, is_agent=prompt or loaded is not None)

    def run(self, board: TaskBoard, task: Task, cwd: str | None) -> dict[str, Any]:
        """Returns the task's result. Raises ProgramFailed, or RestWorker to have it given back."""
        argv = list(self.argv)
        if self.preset:
            allowed = input.board_commands() + input.work_commands(board)
            argv[:0] = self.preset.argv(board.storage_path, allowed)
        if cwd and os.sep in argv[0]:
            argv[0] = os.path.abspath(argv[0])  # the operator named it from the worker's folder
        if self.preset:
            return _run_preset(board, task, self.preset, argv, cwd)
        store = store_of(board)
        stdin = input.as_prompt(board, task) if self.is_agent else input.as_json(board, task)
        try:
            return run_program(argv, task, stdin, cwd)
        finally:
            # What it costs is unknown, and the budget must not look as if it had cost nothing.
            if self.is_agent or store.read(partial(spending_of, agent_id=None)).max_cost:
                store.write(lambda txn: record_run(txn, task, RunUsage(), 0))


def _run_preset(
    board: TaskBoard, task: Task, preset: Preset, argv: list[str], cwd: str | None
) -> dict[str, Any]:
    transcript, status = Transcript(preset), 0
    try:
        run_program(
            argv,
            task,
            input.as_prompt(board, task),
            cwd,
            on_output=transcript.feed,
            may_finish=partial(_has_ended_its_claim, board, task),
        )
    except ProgramFailed as failure:
        if failure.exit_code is None:  # it never started
            raise
        status = failure.exit_code
    transcript.end_line()
    usage = transcript.usage()
    written = int(transcript.number("output_tokens") or 0) if usage.tokens else 0
    store_of(board).write(lambda txn: record_run(txn, task, usage, written))
    if not (status or transcript.text("error")):
        return {"exit_code": 0, "output": transcript.text("message")}
    cause = transcript.why_it_failed()
    outage = preset.outage_in(cause)
    what = describe_exit(status) if status else "reported an error"
    if not outage and transcript.has_only_an_error():
        what += NO_REPLY
    error = ProgramFailed(f"{preset.name} {what}: {outage or cause}".removesuffix(": "), status)
    if outage:
        raise RestWorker from error
    raise error


def _has_ended_its_claim(board: TaskBoard, claimed: Task) -> bool:
    """Whether the agent itself ended the claim, and nobody has asked for it to be stopped."""
    task = board.get(claimed.task_id)
    attempt = transitions.attempt_of(task, claimed) if task else None
    if task is None or attempt is None:
        return False
    if attempt.outcome == "held":
        return task.held_by == claimed.claimed_by
    return attempt.outcome in ("released", "failed")
