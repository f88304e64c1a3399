"""The handler that runs a program for a task, and lands its work if the board uses git."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from swarm._execution.context import current_invocation
from swarm._execution.outcomes import RestWorker, RetryLater
from swarm._execution.programs import ProgramFailed
from swarm._queries import git_work
from swarm.errors import ClaimLost, InvalidInput, InvalidState, StopWorker
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of
from swarm.worker.programs.exec_program import ExecProgram
from swarm.worker.programs.input import with_notice
from swarm.worker.programs.relay import Relay
from swarm.worker.programs.running import run_command
from swarm.worker.supervisor import events

_OBSTACLE_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class ProgramHandler:
    """Runs a task's own `argv`, or else `program`. The fields are those of `Worker`."""

    program: ExecProgram | None
    run_commands: bool
    worktree: bool
    review: bool
    later: float | None
    relay: Relay

    def check(self, board: TaskBoard, is_parallel: bool) -> None:
        """Refuse at the start what would fail every task, and finish a landing that was killed."""
        if not (self.worktree or store_of(board).read(git_work.lands)):
            return
        from swarm.landing import recover, workplace
        from swarm.landing.repository import repository_of

        try:
            repository = repository_of(board)
            repository.main_commit()
        except InvalidState as error:
            raise InvalidInput(str(error)) from None
        if is_parallel and not self.worktree and workplace.own_checkout(repository, Path.cwd()):
            raise InvalidInput(
                "programs that share this checkout would commit each other's files; add --worktree"
            )
        here = repository.checkout_at(Path.cwd())
        if not (self.worktree or self.review) and here and workplace.has_main(repository, here):
            events.log_unguarded(repository.settings.branch)
        recover(board)

    def __call__(self, task: Task) -> dict[str, Any] | None:
        board = current_invocation.get().board
        if not (self.worktree or store_of(board).read(git_work.lands)):
            return self._run(board, task, task.cwd if task.argv else None)
        from swarm.landing import LandingWaits

        try:
            return self._run_and_land(board, task)
        except ClaimLost:
            return None  # the claim has already ended, so the board will ignore this
        except LandingWaits:  # a killed landing cannot be finished yet, which holds up every task
            raise RetryLater(_OBSTACLE_SECONDS) from None

    def _run_and_land(self, board: TaskBoard, task: Task) -> dict[str, Any]:
        from swarm.landing import land, workplace
        from swarm.landing.errors import EditedElsewhere
        from swarm.landing.repository import repository_of

        def stopped() -> bool:
            return invocation.cancelled

        invocation = current_invocation.get()
        try:
            repository = repository_of(board)
            repository.main_commit()
        except InvalidState as error:
            raise StopWorker(str(error)) from None
        cwd = task.cwd if task.argv else None
        start = Path(cwd or ".").resolve()
        gate = {"review": self.review, "run_commands": self.run_commands}
        place = workplace.find_workplace(
            board, task, start, worktree=self.worktree, stopped=stopped, **gate
        )
        if place is None:
            result = self._run(board, task, cwd)
        else:
            # A task's own folder in the repository becomes the same folder of its worktree.
            around = repository.checkout_at(start) if cwd else None
            inside = start.relative_to(around.folder) if around else Path(cwd or "")
            told = with_notice(place.task, place.notice)
            result = self._run(board, told, str(place.path / inside))
        invocation.lift_timeout()
        finish = partial(land, board, task, result, folder=place.path if place else start)
        try:
            finish(stopped=stopped)
        except EditedElsewhere:
            # The program has exited and cannot be asked. A person who works beside the worker, or
            # a log that grows there, must not fail every task that changes nothing.
            finish(stopped=stopped)
        return result

    def _run(self, board: TaskBoard, task: Task, cwd: str | None) -> dict[str, Any]:
        try:
            if self.program and not task.argv:
                return self.program.run(board, task, cwd)
            return run_command(task, cwd, self.relay)
        except ProgramFailed as failure:
            if self.later is not None and failure.exit_code == os.EX_TEMPFAIL:
                raise RestWorker(self.later) from failure
            raise
