"""The process that works on the queue of landings for a worker, so that no runner has to."""

import logging
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from swarm._execution.programs import start
from swarm._queries import git_work
from swarm._storage import View
from swarm.errors import SwarmError
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of
from swarm.worker.supervisor import events

_RESTART_SECONDS, _EXIT_SECONDS, _POLL_SECONDS = 2.0, 5.0, 0.05
_SERVE = "import sys; sys.path[:] = sys.argv[3:]; from swarm.landing.queue import serve; serve()"


class Lander:
    """It starts that process once work waits in the queue, and logs what becomes of our own.

    `handed_in` is a list to which the worker adds each task that it leaves in the queue.
    """

    def __init__(self, board: TaskBoard, handed_in: list[Task], *, is_on: bool) -> None:
        self._board, self._ours, self._is_on = board, handed_in, is_on
        self._process: subprocess.Popen[bytes] | None = None
        self._next_start = 0.0
        self._logged_waits: dict[str, str] = {}

    def tick(self) -> None:
        if self._is_on:
            store_of(self._board).read(self._look)

    def finish(self, is_urgent: Callable[[], bool]) -> None:
        """Wait until our own work has left the queue, or waits for a person."""
        with suppress(SwarmError):
            self.tick()
            while not (is_urgent() or all(map(git_work.waiting_reason, self._ours))):
                time.sleep(_POLL_SECONDS)
                self.tick()

    def close(self) -> None:
        """Stop the check that is running. What has not landed stays in the queue."""
        if self._process:
            process, self._process = self._process, None
            with process:
                try:
                    process.communicate(b"stop", _EXIT_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()

    def _look(self, view: View) -> None:
        is_running = self._process is not None and self._process.poll() is None
        if not is_running and time.monotonic() >= self._next_start and git_work.queue(view):
            self._start()
        for earlier in list(self._ours):
            task = view.task(earlier.task_id)
            self._ours.remove(earlier)
            if task and git_work.is_same_landing(task, earlier):
                self._ours.append(task)
                logged = self._logged_waits.get(task.task_id)
                if (why := git_work.waiting_reason(task)) and why != logged:
                    self._logged_waits[task.task_id] = why
                    what = f"is handed in, and {why:.2000}"
                    events.log_task(logging.WARNING, "waits", task.task_id, what)
            elif task:
                self._logged_waits.pop(task.task_id, None)
                events.log_landing(task, view.now)

    def _start(self) -> None:
        self.close()
        self._next_start = time.monotonic() + _RESTART_SECONDS
        arguments = [str(self._board.storage_path), self._board.durability, *sys.path]
        argv = [sys.executable, "-c", _SERVE, *arguments]
        # It ends when its stdin does, so also if we are killed. Ctrl-C is the supervisor's.
        self._process = start(argv, stdin=subprocess.PIPE, start_new_session=True)
