"""An agent that works a board one task at a time, inside the caller's own process."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice
from typing import Any, Self

from swarm._execution.event_loop import EventLoop
from swarm._execution.handlers import Handlers, bind
from swarm._execution.outcomes import Deferral, Halt, interrupt_in, outcome_of, storable_result
from swarm._execution.renewal import HandlerMonitor
from swarm._operations import waiting
from swarm._util.lock_waits import current_clock
from swarm._util.secrets import refuse_secrets
from swarm._util.validation import Duration, check_name, names
from swarm.errors import (
    InvalidInput,
    InvalidState,
    LockTimeout,
    PermissionDenied,
    StopWorker,
    SwarmError,
)
from swarm.task import Task, TaskStatus
from swarm.task_board import TaskBoard

_RETRY_SECONDS = 0.1
_SUBTASKS_TRIED = 8
_DEEPEST_NESTING = 20  # of tasks that run inside their parent's wait; each takes some 25 frames
_nesting = ContextVar("swarm_nesting", default=0)
_log = logging.getLogger("swarm")


class SwarmAgent:
    """Claims tasks and runs their handlers in the calling thread. Another renews the claim.

    Nothing can be killed here, so cancellation and a task's `timeout` only ask a handler to stop,
    and one that holds the GIL past the claim timeout loses its claim. `Worker` has neither limit.
    Async handlers share one event loop, which lasts until `close`.

    Args:
        capabilities: The task types to claim: by default those of `handlers`, or else all.
        handlers: From task type to a function, plain or async, that returns JSON data.
        presence: Hold a presence lock until `close`, so that this agent is listed among the
            board's workers, and its claims end within a second of its process.
    """

    def __init__(
        self,
        agent_id: str,
        task_board: TaskBoard,
        capabilities: Iterable[str] | None = None,
        handlers: Handlers | None = None,
        *,
        presence: bool = False,
    ) -> None:
        self.agent_id = check_name(agent_id, "an agent id")
        self.task_board = task_board
        self._handlers = bind(handlers)
        self.capabilities = (
            (list(self._handlers) or None) if capabilities is None else names(capabilities)
        )
        self._presence = task_board.presence(agent_id) if presence else None
        self._run_id = self._presence.run_id if self._presence else None
        self._follow_ups: dict[str | None, list[Task]] = {}
        self._stamps: dict[str | None, dict[str, Any]] = {}
        self._loop = EventLoop()

    def close(self) -> None:
        """Give up the presence lock, if there is one, and with it any claims."""
        if self._presence:
            self._presence.close()
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def claim_next_task(self, wait: Duration = 0) -> Task | None:
        """Claim the most urgent task within the capabilities, waiting up to `wait` seconds."""
        return self._claim(self.capabilities, wait)

    def execute_task(self, task: Task) -> Any:
        """Run a claimed task's handler, and return or raise what it does. Finishes nothing.

        Raises InvalidState if the claim is already lost, and TimeoutError once a handler that
        overran the task's `timeout` has ended.
        """
        handler = self._handlers.get(task.task_type)
        if handler is None:
            raise InvalidInput(
                f"{self.agent_id} has no handler for {task.task_type!r}; pass one in `handlers`"
            )
        if not self.task_board.start(task):
            raise InvalidState(f"the claim on {task.task_id!r} is lost; claim the task again")
        monitor, invocation = HandlerMonitor(self.task_board, task), None
        try:
            with monitor as invocation:
                invocation.run_inline = self._run_subtask
                invocation.can_lend = _nesting.get() < _DEEPEST_NESTING
                result = handler.call(invocation, self._loop.run)
        finally:
            monitor.stop()  # an interrupt can come just as the block begins or ends
            if invocation and invocation.stamp:
                self._stamps[task.claim_token] = invocation.stamp
        if invocation.follow_ups:
            self._follow_ups[task.claim_token] = invocation.follow_ups
        return result

    def complete_task(self, task: Task, result: Any) -> bool:
        """Store the result, with the follow-ups of `execute_task`. False if the claim was lost."""
        follow_ups = self._follow_ups.get(task.claim_token, ())
        stored, stamp = storable_result(result), self._stamps.get(task.claim_token)
        refuse_secrets(stored, "the result")
        accepted = self.task_board.complete(task, stored, follow_ups=follow_ups, _stamp=stamp)
        self._forget(task)
        return accepted

    def fail_task(self, task: Task, error: str | BaseException) -> bool:
        """Record a failed attempt. False if the claim was lost."""
        accepted = self.task_board.fail(task, error, _stamp=self._stamps.get(task.claim_token))
        self._forget(task)
        return accepted

    def work_cycle(self, wait: Duration = 0) -> Task | None:
        """Claim a task, run it and record the outcome. Returns the task as it then stands.

        None means that nothing could be claimed within `wait` seconds. A handler's exception fails
        the task and is not raised. While the board is busy, it waits to record the outcome.

        Ctrl-C, `sys.exit()` in a signal handler and a handler's StopWorker release the task, and
        are raised. Raises InvalidState, claiming nothing, if there is no handler.
        """
        types = self._handled_types()
        if not types:
            raise InvalidState(
                f"{self.agent_id} has no handler for any task that it may claim; pass `handlers`, "
                "or do the work between claim_next_task() and complete_task()"
            )
        for task_type in types:
            self._handlers[task_type].refuse_generator()
        return self._cycle(partial(self._claim, types, wait))

    def _handled_types(self) -> list[str]:
        return [t for t in self._handlers if self.capabilities is None or t in self.capabilities]

    def _run_subtask(self, task_ids: Collection[str]) -> bool:
        """Run one of the tasks that a handler waits for, or else any. False if none is ready."""
        board, types = self.task_board, self._handled_types()

        def claim() -> Task | None:
            for task in filter(None, map(board.get, islice(task_ids, _SUBTASKS_TRIED))):
                if task.task_type in types and task.status is TaskStatus.PENDING:
                    with suppress(PermissionDenied):
                        if claimed := board.claim(task.task_id, self.agent_id, run_id=self._run_id):
                            return claimed
            return self._claim(types, 0)

        token, began = _nesting.set(_nesting.get() + 1), time.monotonic()
        try:
            return _nesting.get() <= _DEEPEST_NESTING and self._cycle(claim) is not None
        finally:
            _nesting.reset(token)
            if clock := current_clock.get():  # the time is not the waiting task's own
                clock.add(began, time.monotonic(), 0.0)

    def _cycle(self, claim: Callable[[], Task | None]) -> Task | None:
        held: list[Task] = []
        try:
            context = copy_context()
            context.run(waiting.granted.set, held)
            task = context.run(claim)
            if task is None:
                return None
            self._work_on(task)
            return self.task_board.get(task.task_id) or task
        except BaseException as error:
            for task in held:
                self._forget(task)
                with suppress(SwarmError):
                    self.task_board.release(task)
            interrupt = interrupt_in(error)
            if interrupt is None or interrupt is error:
                raise
            raise interrupt from None

    def _forget(self, task: Task) -> None:
        self._follow_ups.pop(task.claim_token, None)
        self._stamps.pop(task.claim_token, None)

    def _claim(self, types: list[str] | None, wait: Duration) -> Task | None:
        if self._presence and self._presence.fileno() < 0:  # its claims would be lost at once
            raise InvalidState(
                f"{self.agent_id} was closed or forked, and has no presence lock; make a new agent"
            )
        return self.task_board.claim_next(self.agent_id, types, wait, run_id=self._run_id)

    def _work_on(self, task: Task) -> None:
        """Run a task and record its outcome. If this raises, the caller must release the task."""
        try:
            result = self.execute_task(task)
        except BaseException as error:  # also sys.exit(), and an async handler's CancelledError
            self._record_error(task, error)
            return
        try:
            _until_stored(partial(self.complete_task, task, result))
        except Exception as error:
            if isinstance(error, SwarmError) and not isinstance(error, InvalidInput):
                raise  # the fault is the board's, and not the result's
            self._record_error(task, error)

    def _record_error(self, task: Task, error: BaseException) -> None:
        if interrupt_in(error) is not None:
            raise error
        outcome = outcome_of(error)
        if isinstance(outcome, Halt):
            raise error if isinstance(error, StopWorker) else StopWorker(outcome.reason)
        if isinstance(outcome, Deferral):
            self._forget(task)
            release = partial(self.task_board.release, task, outcome.delay)
            _until_stored(partial(release, resource=outcome.resource, reason=outcome.reason))
        else:
            _until_stored(partial(self.fail_task, task, error))


def _until_stored(record: Callable[[], object]) -> None:
    """Call `record` until the board is not busy. Giving up would have the work done again."""
    while True:
        try:
            record()
            return
        except LockTimeout as error:
            _log.warning("keeping an outcome and trying again: %s", error)
            time.sleep(_RETRY_SECONDS)
