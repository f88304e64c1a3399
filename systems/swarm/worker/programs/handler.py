"""The handler that runs a program for a task, and hands its work in if the board lands it."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING, Any

from swarm._execution.context import current_invocation
from swarm._execution.outcomes import RestWorker
from swarm._execution.programs import ProgramFailed, describe_exit
from swarm._operations.holding import Ticket
from swarm._operations.landing import let_go, unstick
from swarm._operations.spending import record_run
from swarm._queries import git_work
from swarm._queries.spending import spending_of
from swarm._rules import commands, releases, transitions
from swarm.errors import ClaimLost, InvalidInput, InvalidState, StopWorker
from swarm.task import RunUsage, Task
from swarm.task_board import TaskBoard, store_of
from swarm.worker.presets import Preset, Transcript, load
from swarm.worker.programs import input
from swarm.worker.programs.relay import Relay
from swarm.worker.programs.running import run_command, run_program

if TYPE_CHECKING:
    from swarm.landing.repository import Repository


class ExecProgram:
    """The program that a worker runs for each task: any command, or a coding agent by its preset.

    It takes the options of `Worker`. Raises InvalidInput for a program that cannot be run.
    """

    def __init__(
        self,
        program: str | Sequence[str] | None,
        preset: str | os.PathLike[str] | None,
        arguments: Sequence[str],
        prompt: bool,
    ) -> None:
        if program is not None and preset is not None:
            raise InvalidInput("a preset has its own command; give --preset or --exec, not both")
        if program is None and preset is None:
            raise InvalidInput(f"the argument {arguments[0]!r} is for no program; add --preset")
        self.preset = None if preset is None else load(preset)
        self.is_agent = prompt or preset is not None  # it reads a prompt, and the budget holds it
        words = commands.split(program, "--exec") if isinstance(program, str) else program or ()
        self._words = [*map(os.fspath, words), *arguments]  # these follow a preset's command
        if not (self.preset or words):
            raise InvalidInput("the command is empty; name a program")
        if which(name := (self.preset.command if self.preset else self._words)[0]) is None:
            raise InvalidInput(
                f"cannot run {name!r}: it is not on the PATH, or is not an executable file"
            )

    def run(self, board: TaskBoard, task: Task, cwd: str | None) -> dict[str, Any]:
        """Returns the task's result. Raises ProgramFailed, or RestWorker to have it given back."""
        argv, store = list(self._words), store_of(board)
        if self.preset:
            allowed = input.board_commands() + input.work_commands(board)
            argv[:0] = self.preset.argv(board.storage_path, allowed)
        if cwd and os.sep in argv[0]:
            argv[0] = os.path.abspath(argv[0])  # the operator named it from the worker's folder
        stdin = input.as_prompt(board, task) if self.is_agent else input.as_json(board, task)
        run = partial(run_program, argv, task, stdin, cwd)
        if self.preset:
            return _run_preset(board, task, self.preset, run)
        try:
            return run()
        finally:
            # What it costs is unknown, and the budget must not look as if it had cost nothing.
            if self.is_agent or store.read(partial(spending_of, agent_id=None)).max_cost:
                store.write(lambda txn: record_run(txn, task, RunUsage(), 0))


@dataclass(frozen=True, kw_only=True)
class ProgramHandler:
    """Runs a task's own `argv`, or else `program`. The fields are those of `Worker`."""

    program: ExecProgram | None
    run_commands: bool
    worktree: bool
    review: bool
    later: float | None
    relay: Relay

    def check(self, board: TaskBoard) -> None:
        """Refuse at the start what would fail every task, and finish a landing that was killed."""
        if self._lands(board, is_command=self.program is None):
            from swarm import landing

            _repository(board, InvalidInput)
            landing.recover(board)
            store_of(board).write(unstick)

    def __call__(self, task: Task) -> dict[str, Any] | None:
        board = current_invocation.get().board
        if why := releases.why_hold(task):
            board.hold(task.task_id, why, token=task.claim_token)
            return None
        if not self._lands(board, is_command=bool(task.argv)):
            return self._run(board, task, task.cwd if task.argv else None)
        with suppress(ClaimLost):
            self._run_and_hand_in(board, task)
        return None  # the claim has ended, so the board ignores this

    def _lands(self, board: TaskBoard, *, is_command: bool) -> bool:
        """A task's own command lands only if the operator has asked for that."""
        return self.worktree or (not is_command and store_of(board).read(git_work.lands))

    def _run_and_hand_in(self, board: TaskBoard, task: Task) -> None:
        from swarm.landing.handing_in import hand_in
        from swarm.landing.workplace import open_worktree

        def stopped() -> bool:
            return invocation.cancelled

        invocation = current_invocation.get()
        repository, dropped = _repository(board, StopWorker)
        if set(dropped).intersection(task.depends_on):
            board.release(task)
            return
        place = open_worktree(
            board, task, review=self.review, run_commands=self.run_commands, stopped=stopped
        )
        # A command's own folder in the repository becomes the same folder of its worktree.
        folder = Path(task.cwd if task.argv and task.cwd else "")
        if folder.parts and (around := repository.checkout_at(folder)):
            folder = folder.resolve().relative_to(around.folder)
        told = place.task
        if place.notice:  # the program reads it as a note, which is never stored
            told = transitions.add_note(told, told.claimed_at or 0.0, place.notice, "swarm")
        try:
            result = self._run(board, told, str(place.path / folder))
        finally:
            request = let_go(store_of(board), Ticket.of(task))
        invocation.lift_timeout()
        hand_in(
            board,
            task,
            request.get("result", result),
            last_words=str(result.get("output", "")),
            no_change=bool(task.argv or request.get("no_change")),
            stopped=stopped,
        )

    def _run(self, board: TaskBoard, task: Task, cwd: str | None) -> dict[str, Any]:
        try:
            if self.program and not task.argv:
                return self.program.run(board, task, cwd)
            return run_command(task, cwd, self.relay)
        except ProgramFailed as failure:
            if self.later is not None and failure.exit_code == os.EX_TEMPFAIL:
                raise RestWorker(self.later) from failure
            raise


def _repository(board: TaskBoard, refusal: type[Exception]) -> tuple["Repository", list[str]]:
    """With it, the tasks just found to be off main. Raises `refusal` if no task could land."""
    from swarm.landing.errors import GitError
    from swarm.landing.main_branch import hold_dropped
    from swarm.landing.repository import repository_of

    try:
        repository = repository_of(board)
        return repository, hold_dropped(repository, repository.main_commit())
    except (InvalidState, GitError) as error:
        raise refusal(str(error)) from None


def _run_preset(
    board: TaskBoard, task: Task, preset: Preset, run: Callable[..., object]
) -> dict[str, Any]:
    transcript, status = Transcript(preset), 0
    try:
        run(on_output=transcript.feed, may_finish=partial(_has_ended_its_claim, board, task))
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
        what += releases.NO_REPLY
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
