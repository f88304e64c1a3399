"""Working on the queue of changes that wait to land. Any process may, one round at a time."""

import select
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, cast

from swarm._operations import landing
from swarm._queries import git_work
from swarm._queries.finding import require
from swarm._util.validation import Duration, to_seconds
from swarm.errors import ClaimLost, InvalidState, SwarmError
from swarm.landing import main_branch
from swarm.landing.configuring import require_unaltered
from swarm.landing.errors import CheckFailed, GitError, LandingRefused, LandingWaits, MergeConflict
from swarm.landing.lease import LOOK_SECONDS
from swarm.landing.locks import Turn
from swarm.landing.repository import repository_of
from swarm.landing.rounds import Change, Round
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

_ERRORS_IN_A_ROW = 6  # after which an error is not taken for a passing one
_POLL_SECONDS = 0.05
_LONGEST_REST, _LONGEST_REMOTE_REST = 2.0, 30.0
_GATHERING_SECONDS = 10.0


class _Withdrawn(Exception):
    """A change that is being checked has left the queue."""


def run_queue(
    board: TaskBoard,
    *,
    stopped: Callable[[], bool] | None = None,
    on_step: Callable[[str], object] | None = None,
) -> list[Task]:
    """Land all that can land now, and return the tasks that are left waiting in the queue.

    `stopped` and `on_step` are as for `land`.
    """
    queue = Queue(board, stopped, on_step)
    while queue.tasks() and (has_moved := queue.work()) is not False:
        if has_moved is None:
            queue.rest()
    return queue.tasks()


def remarks(board: TaskBoard) -> list[str]:
    """What a person should know of landing, beside what the tasks themselves say."""
    try:
        repository = repository_of(board)
        found = [main_branch.behind(repository), main_branch.dropped(board, repository)]
    except (InvalidState, GitError) as error:
        return [str(error)]
    first = next((task.review for task in store_of(board).read(git_work.queue)), None)
    if first and Turn(repository.state_dir).is_neglected(since=first.at or 0.0):
        found.append("work waits to land, and no process is landing it; run `swarm land`")
    return list(filter(None, found))


def serve() -> None:
    """A worker's process for landing: work on the queue until stdin ends or has anything to read.

    Its arguments are the board's path and durability.
    """

    def stopped() -> bool:
        return bool(select.select([sys.stdin], [], [], 0)[0])

    try:
        with TaskBoard(sys.argv[1], durability=cast(Any, sys.argv[2])) as board:
            queue, watcher = Queue(board, stopped), store_of(board).watch(b"")
            while True:
                if not queue.tasks():
                    while not watcher.wait(LOOK_SECONDS):
                        queue.pause()
                    queue.pause()
                elif not queue.work():
                    queue.rest()
    except ClaimLost:
        pass
    except SwarmError as error:
        sys.exit(f"swarm: cannot land: {error}")


def refusal_of(task: Task) -> LandingRefused:
    """Why the queue has just given this task back, in whichever process."""
    notes = (note.text for note in reversed(task.notes) if note.text.startswith(landing.REFUSED))
    text = next(notes, "").removeprefix(landing.REFUSED)
    return (MergeConflict if text.startswith(landing.CONFLICT) else CheckFailed)(text)


class Queue:
    """One process's work on the queue."""

    def __init__(
        self,
        board: TaskBoard,
        stopped: Callable[[], bool] | None = None,
        on_step: Callable[[str], object] | None = None,
    ) -> None:
        self.board, self._store, self._stopped = board, store_of(board), stopped
        self.on_step: Callable[[str], object] = on_step or (lambda step: None)
        self.began = time.time()
        self._repository = repository_of(board)
        self._turn = Turn(self._repository.state_dir)
        self._rest, self._next_look, self._last_step = _POLL_SECONDS, 0.0, ""
        self._errors = 0
        self.examined: dict[object, Change] = {}  # by the last round, and good until main moves

    def tasks(self) -> list[Task]:
        return self._store.read(git_work.queue)

    def follow(self, task: Task, wait: Duration | None) -> Task:
        """Work until this submission has left the queue, and return its task as it is then."""
        patience, deadline = inf if wait is None else to_seconds(wait, "wait"), inf
        has_moved: bool | None = True
        while True:
            now = self._store.read(partial(require, task_id=task.task_id))
            if not git_work.is_same_landing(now, task):
                return now
            if reason := git_work.waiting_reason(now):
                deadline = min(deadline, time.monotonic() + patience)
                if time.monotonic() >= deadline:
                    raise LandingWaits(reason)
            else:
                deadline = inf
            if not has_moved:
                self._tell(now.progress.message if now.progress else "")
                self.rest(deadline - time.monotonic())
            has_moved = self.work()

    def work(self) -> bool | None:
        """Do one round. Returns whether it got anywhere, or None if another process is at work."""
        self.pause()
        with self._turn.taken() as is_ours:
            if not is_ours:
                self._rest = _POLL_SECONDS
                return None
            try:
                self._repository = repository = repository_of(self.board)
                require_unaltered(self.board, repository)
                self._await_arrivals()
                repository.fetch()
                with repository.locked(self.pause):
                    main_branch.settle(self.board, repository)
                has_moved = Round(self, repository).run()
                self._errors = 0
            except _Withdrawn:
                has_moved = True
            except LandingWaits as obstacle:
                has_moved = self.show_waiting(self.tasks(), str(obstacle))
            except (GitError, InvalidState, OSError) as error:
                self._errors += 1
                why, is_stuck = f"because of an error: {error}", self._errors >= _ERRORS_IN_A_ROW
                has_moved = self.show_waiting(self.tasks(), why, is_stuck)
        is_remote = self._repository.value("swarm.remote")
        longest = _LONGEST_REMOTE_REST if is_remote else _LONGEST_REST
        self._rest = _POLL_SECONDS if has_moved else min(2 * self._rest, longest)
        return has_moved

    def rest(self, most: float = inf) -> None:
        """Sleep, longer after each round that got nowhere, but only until the queue changes."""
        until, before = time.monotonic() + min(self._rest, most), self._submissions()
        while time.monotonic() < until and self._submissions() == before:
            self.pause()
            time.sleep(min(self._rest, LOOK_SECONDS))

    def pause(self, checked: Sequence[Task] = ()) -> None:
        if self._stopped and self._stopped():
            raise ClaimLost("this was stopped before the work landed; it stays in the queue")
        if checked and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
            self._turn.show_life()
            if not self._store.read(lambda view: git_work.are_queued(view, checked)):
                raise _Withdrawn

    def show(self, tasks: Sequence[Task], step: str, is_stuck: bool = False) -> None:
        """Put what the landing is doing into the tasks' progress."""
        self._store.write(lambda txn: landing.show(txn, tasks, step, is_stuck))
        self._tell(step)

    def show_waiting(self, tasks: Sequence[Task], why: str, is_stuck: bool = False) -> bool:
        self.show(tasks, f"{git_work.WAITS} {why}", is_stuck)
        return False

    def _await_arrivals(self) -> None:
        """Work that is being handed in at this moment would otherwise need a check of its own."""
        deadline = time.monotonic() + _GATHERING_SECONDS
        while self._turn.has_arrivals() and time.monotonic() < deadline:
            self.pause()
            time.sleep(_POLL_SECONDS)

    def _tell(self, step: str) -> None:
        if step != self._last_step:
            self._last_step = step
            self.on_step(step)

    def _submissions(self) -> list[object]:
        return list(map(git_work.submission, self.tasks()))
