"""The handler that runs a program for a task, and hands its work in if the board lands it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swarm._execution.context import current_invocation
from swarm._execution.outcomes import RestWorker
from swarm._execution.programs import ProgramFailed
from swarm._operations.holding import Ticket
from swarm._operations.landing import let_go, unstick
from swarm._queries import git_work
from swarm._rules import releases
from swarm.errors import ClaimLost, InvalidInput, InvalidState, StopWorker
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of
from swarm.worker.programs.exec_program import ExecProgram
from swarm.worker.programs.input import with_notice
from swarm.worker.programs.relay import Relay
from swarm.worker.programs.running import run_command

if TYPE_CHECKING:
    from swarm.landing.repository import Repository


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

            try:
                _repository(board)
                landing.recover(board)
                store_of(board).write(unstick)
            except StopWorker as error:
                raise InvalidInput(str(error)) from None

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
        from swarm import landing

        def stopped() -> bool:
            return invocation.cancelled

        invocation, repository = current_invocation.get(), _repository(board)
        place = landing.open_worktree(
            board, task, review=self.review, run_commands=self.run_commands, stopped=stopped
        )
        # A command's own folder in the repository becomes the same folder of its worktree.
        folder = Path(task.cwd if task.argv and task.cwd else "")
        if folder.parts and (around := repository.checkout_at(folder)):
            folder = folder.resolve().relative_to(around.folder)
        told = with_notice(place.task, place.notice)
        try:
            result = self._run(board, told, str(place.path / folder))
        finally:
            request = let_go(store_of(board), Ticket.of(task))
        invocation.lift_timeout()
        landing.hand_in(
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


def _repository(board: TaskBoard) -> "Repository":
    """Raises StopWorker if no task could land."""
    from swarm.landing.errors import GitError
    from swarm.landing.repository import repository_of

    try:
        repository = repository_of(board)
        repository.main_commit()
    except (InvalidState, GitError) as error:
        raise StopWorker(str(error)) from None
    return repository
