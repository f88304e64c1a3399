"""How handles, jobs, blocks and `swarm map` wait: in short steps, and never in silence."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from swarm._execution.lending import LONG_SECONDS, SubtaskWait
from swarm._execution.replay import current_scope
from swarm._operations import waiting
from swarm._operations.waiting import Ended
from swarm._queries import readiness, standstill
from swarm._queries.chunks import Carriers, endings_of
from swarm._rules import schedules
from swarm._util.validation import Duration, to_seconds
from swarm.app.errors import TaskStuck
from swarm.app.unnamed import Tie
from swarm.errors import InvalidState, WaitTimeout
from swarm.task import RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

STEP_SECONDS = 1.0
_UNDER_WAY = frozenset({TaskStatus.PENDING, *RUNNING})
_DRAIN_STEP_SECONDS = 0.25
_REST_PER_SEARCH = 10  # keeps listing the due tasks to a tenth of the time
_STARTING_SECONDS = 60.0  # that the caller's own workers may take to start, without a word


class Wait:
    """One wait for some tasks. Call `step` while any is `unfinished`.

    Args:
        check_workers: Says whether the caller runs workers, and raises if they have died.
        may_go: As for `Endings`.
        tie: That of the unnamed map which the tasks are of.
        carriers: Those of the job, if some of the ids are of inputs in chunks.
    """

    def __init__(
        self,
        board: TaskBoard,
        task_ids: Collection[str],
        timeout: Duration | None = None,
        check_workers: Callable[[], bool] = bool,
        *,
        may_go: bool = False,
        tie: Tie | None = None,
        carriers: Carriers | None = None,
    ) -> None:
        self._board, self._check_workers, self._tie = board, check_workers, tie
        self._timeout = math.inf if timeout is None else to_seconds(timeout, "timeout")
        self._store, self._began = store_of(board), time.monotonic()
        self._deadline, self._quiet_since = self._began + self._timeout, self._began
        self._endings = endings_of(self._store, task_ids, carriers, may_go)
        self.unfinished = self._endings.unfinished

    def advance(self) -> Ended:
        """A `step` for a handle or a job. Inside a task it lends that task's place."""
        scope = current_scope()
        if scope is None:
            return self.step()
        look, left = partial(self.step, 0), self._deadline - time.monotonic()
        wait = SubtaskWait(scope.memory, self._store, self.unfinished, look, left)
        try:
            return wait.step()
        except TaskStuck as error:
            wait.park_if_possible(f"it waits for {error.task_id!r}, which needs a person")
            raise

    def step(self, seconds: float = STEP_SECONDS) -> Ended:
        """Block for up to `seconds`, and return some tasks that have ended.

        Raises TaskStuck once only stuck tasks remain, and WaitTimeout.
        """
        if self._tie is None:
            return self._step(seconds)
        try:
            self._tie.attend()
            return self._step(seconds)
        except (WaitTimeout, TaskStuck):  # the caller may leave, and the tasks go on
            self._tie.release()
            raise
        except KeyboardInterrupt:
            self._tie.abandon()
            raise

    def _step(self, seconds: float) -> Ended:
        ended = self._endings.take(max(min(self._deadline - time.monotonic(), seconds), 0.0))
        now, awaited = time.monotonic(), self._endings.awaited
        if ended or not self.unfinished or awaited is None:
            self._quiet_since = now
            return ended
        if self._endings.is_stuck:
            raise TaskStuck(awaited, self._board.why(awaited))
        self._check_workers()
        if now >= self._deadline:
            cause = self._cause()
            raise WaitTimeout(
                f"{awaited!r} had not ended after {self._timeout:g} s. What keeps it: "
                f"{cause.text if cause else self._board.why(awaited)}"
            )
        # Tasks stay silent: a thousand may be waiting, and `swarm show` says what for.
        if now - self._quiet_since >= waiting.PATIENCE_SECONDS and not current_scope():
            self._quiet_since = now
            waiting.say_why(self._store, self._cause())
        return []

    def _cause(self) -> standstill.Standstill | None:
        cause = standstill.why(self._store, self.unfinished)
        is_starting = cause and cause.kind in ("no_worker", "starting") and self._check_workers()
        return None if is_starting and time.monotonic() - self._began < _STARTING_SECONDS else cause


def until_drained(
    board: TaskBoard,
    agent_id: str,
    types: Iterable[str],
    labels: Iterable[str] | None,
    check_workers: Callable[[], bool],
) -> None:
    """Block until each task that is due has ended or is stuck, including any posted meanwhile.

    `--drain` also waits for tasks that are put off, but a script must not hang until tomorrow.
    """
    store, paused = store_of(board), set[str]()
    began, scheduled = store.system.time(), {each.name for each in board.schedules()}

    def is_for_later(task: Task) -> bool:
        now = store.system.time()
        is_new_tick = task.created_at > began and schedules.name_in(task.task_id) in scheduled
        if is_new_tick or (task.run_at or 0.0) > now or task.assignee not in (None, agent_id):
            return True
        return _is_put_off(board, task)

    wait, is_stuck = None, False
    try:
        while not board.is_drained(agent_id, types, labels=labels):
            started = time.monotonic()
            due = _due(board, types, labels, is_for_later)
            is_same = wait is not None and wait.unfinished.keys() == due.keys()
            if not due or (is_same and is_stuck):
                return
            if wait is None or not is_same:
                wait = Wait(board, due, None, check_workers, may_go=True)
            # Keep the worker from new ticks, since what they post would never run out.
            ticking = (each for each in board.schedules() if (each.last_at or 0) > began)
            idle = {each.task.task_type for each in ticking}.difference(due.values())
            if added := idle - paused:
                paused |= added
                board.pause(types=added, agent_id=agent_id, reason="its block is ending")
            if lifted := paused - idle:
                board.unpause(types=lifted, agent_id=agent_id)
                paused -= lifted
            search_at, is_stuck = started + (time.monotonic() - started) * _REST_PER_SEARCH, True
            with suppress(TaskStuck):
                while wait.unfinished and (
                    wait.step(_DRAIN_STEP_SECONDS) or time.monotonic() < search_at
                ):
                    pass
                is_stuck = False
    finally:
        if paused:
            board.unpause(types=paused, agent_id=agent_id)


def refuse_put_off(board: TaskBoard, types: list[str], since: float, changed: str) -> None:
    """Raise InvalidState if a task posted `since` would run only after workers have the change."""
    for task in board.iter_tasks(status=_UNDER_WAY, types=types):
        if task.created_at >= since and not task.run_at and _is_put_off(board, task):
            raise InvalidState(
                f"{changed} has changed while task {task.task_id} is put off, and it would run "
                "with the new value; wait for its result before the change, or pass an argument"
            )


def _is_put_off(board: TaskBoard, task: Task) -> bool:
    """Whether a backoff or a limit holds it back for long."""
    if task.status in RUNNING or not (task.not_before or task.resources):
        return False
    store = store_of(board)
    until = store.read(partial(readiness.put_off_until, task=task))
    return until > store.system.time() + LONG_SECONDS


def _due(
    board: TaskBoard,
    types: Iterable[str],
    labels: Iterable[str] | None,
    is_for_later: Callable[[Task], bool],
) -> dict[str, str]:
    """By id, the type of each such task that is not for later, nor behind one that is."""
    due, has_links = dict[str, str](), False
    for task in board.iter_tasks(status=_UNDER_WAY, types=types, labels=labels):
        if not is_for_later(task):
            due[task.task_id] = task.task_type
            has_links |= bool(task.depends_on or task.after_children_of)
    later: list[tuple[str, str | None]] = []  # each with its parent
    waiters = defaultdict[object, list[tuple[str, str | None]]](list)
    for task in board.iter_tasks(status=_UNDER_WAY) if has_links else ():
        entry = task.task_id, task.parent_id
        later += [entry] if is_for_later(task) else []
        for awaited in (*task.depends_on, ("children", task.after_children_of or "")):
            waiters[awaited].append(entry)
    for task_id, parent_id in later:
        due.pop(task_id, None)
        later += waiters.pop(task_id, []) + waiters.pop(("children", parent_id), [])
    return due
