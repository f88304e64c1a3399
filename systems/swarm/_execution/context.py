"""What a handler can know and do while it runs."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from swarm._operations import posting
from swarm._rules.transitions import MAX_ERROR_LENGTH
from swarm._util.secrets import mask
from swarm._util.validation import storable
from swarm.errors import InvalidInput, InvalidState
from swarm.task import Progress, Task
from swarm.task_board import TaskBoard

T = TypeVar("T")

PROGRESS_SECONDS = 0.5  # the least time between two writes of one task's progress


class TaskContext:
    """One attempt at one task. Any thread may use it.

    `task` is the task as it was claimed, and `board` the board that it came from. That belongs to
    the runtime, so closing it in a handler does nothing.
    """

    def __init__(
        self, board: TaskBoard, task: Task, report: Callable[[Task, Progress], object]
    ) -> None:
        self.board, self.task = board, task
        self._report = report
        self._follow_ups: list[Task] = []
        self._cancelled = False
        self._listeners: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        """Whether to stop: the task was cancelled, held or taken over, or its time has run out."""
        return self._cancelled

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Sleep for `timeout` seconds, or until the task is cancelled. Returns `cancelled`."""
        event = threading.Event()
        self._listeners.append(event.set)
        try:
            return self._cancelled or event.wait(timeout)
        finally:
            self._listeners.remove(event.set)

    def progress(self, fraction: float | None = None, message: str = "") -> None:
        """Report the share done, from 0 to 1. Call it freely: only the latest need be stored."""
        if fraction is not None and not 0 <= fraction <= 1:
            raise InvalidInput(f"progress is a share from 0 to 1, not {fraction!r}")
        report = Progress(fraction=fraction, message=storable(message, MAX_ERROR_LENGTH))
        self._report(self.task, report)

    def note(self, text: str) -> None:
        """Add a note to the task now. It stays whatever becomes of this attempt."""
        self.board.add_note(self.task.task_id, mask(text), self.task.claimed_by)

    def dependency_results(self) -> dict[str, Any]:
        """By id, the results of the tasks that this one waited for."""
        return self.board.dependency_results(self.task)

    def dependency_failures(self) -> dict[str, str]:
        """By id, the errors of those that failed or were cancelled, under `wait_for="ended"`."""
        return self.board.dependency_failures(self.task)

    def follow_up(self, *tasks: Task) -> None:
        """Have `tasks` posted in the commit that completes this one, and not otherwise."""
        self._follow_ups += posting.prepare(tasks)


class Invocation(TaskContext):
    """A TaskContext with the controls that its runtime needs, and that a handler is not offered."""

    runner_number = 1  # under a worker, no two programs that run at once have the same

    stamp: dict[str, Any] | None = None  # stored with the attempt's result or failure
    memory: Any = None  # its `replay.Memory`, once it has needed one
    has_ended = False
    # A runtime with no other thread runs one of these tasks, or another, and says whether it did.
    run_inline: Callable[[Collection[str]], bool] | None = None
    can_lend = True  # whether it may stay while other tasks run in its place
    is_chunk = False  # whether the code that runs is one input among several

    @property
    def follow_ups(self) -> list[Task]:
        return self._follow_ups

    def cancel(self) -> None:
        """Tell the handler to stop, unless it has been told."""
        if not self._cancelled:
            self._cancelled = True
            for listener in list(self._listeners):
                listener()

    def lift_timeout(self) -> None:
        """Under a worker, stop applying the task's timeout: what follows has its own limits."""

    def lending(self) -> AbstractContextManager[None]:
        """For the block the task only waits, and another may run in its place."""
        return nullcontext()

    def on_cancel(self, listener: Callable[[], object]) -> None:
        """Call `listener` on cancellation. If this races with `cancel`, it may be called twice."""
        self._listeners.append(listener)
        if self._cancelled:
            listener()


class LeavesChunk(BaseException):
    """Unwinds a call that needs a task of its own. Its input leaves its chunk, and runs again."""


class _WithoutTask(TaskContext):
    """The context of one input of a `chunk`, or with None of a direct call. It drops progress."""

    def __init__(self, chunk: Invocation | None) -> None:
        self._chunk, self._listeners = chunk, chunk._listeners if chunk else []

    def __getattr__(self, name: str) -> Any:
        if name not in ("task", "board", "_follow_ups", "_cancelled"):
            raise AttributeError(name)
        if name == "_cancelled":
            return bool(self._chunk and self._chunk.cancelled)
        if self._chunk is None:
            raise InvalidState(
                "the function was called directly, so it has no task and no board; submit it, or "
                "in a test use swarm.testing.call_handler"
            )
        if name == "board":
            return self._chunk.board
        raise LeavesChunk

    def progress(self, fraction: float | None = None, message: str = "") -> None:
        pass

    def note(self, text: str) -> None:
        if self._chunk:
            raise LeavesChunk


current_invocation: ContextVar[Invocation] = ContextVar("swarm_task")
_is_called_directly = ContextVar("swarm_direct_call", default=False)


def current_task() -> TaskContext:
    """The running handler's context.

    In a function of an app that was called directly, progress and notes are dropped, and the task
    is never cancelled. Raises InvalidState anywhere else.
    """
    if invocation := current_invocation.get(None):
        return _WithoutTask(invocation) if invocation.is_chunk else invocation
    if _is_called_directly.get():
        return _WithoutTask(None)
    raise InvalidState(
        "current_task() works only inside a handler that a worker runs; in a test, use "
        "swarm.testing.call_handler, and for a thread that the handler starts, pass its value "
        "to that thread"
    )


def call_directly(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call an app's function as an ordinary one, in which `current_task()` does not raise."""

    async def awaited() -> Any:
        with setting(_is_called_directly, True):
            return await function(*args, **kwargs)

    if iscoroutinefunction(function):
        return awaited()
    with setting(_is_called_directly, True):
        return function(*args, **kwargs)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
