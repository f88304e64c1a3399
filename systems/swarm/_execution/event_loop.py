"""Running coroutines from code that blocks, also in a thread that is running a loop already.

asyncio is imported on first use, since most handlers never need it.
"""

import os
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Self, TypeVar

from swarm._util.threads import in_background

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_CLEANUP_SECONDS = 5.0
# By process and by the id of their EventLoop. So a forked child keeps the loops that it inherits,
# whose selectors it must neither use nor close.
_idle: "dict[tuple[int, int], list[asyncio.Runner]]" = {}


class EventLoop:
    """An event loop that lasts from one `run` to the next, so that connections can be kept.

    It runs only inside `run`. Threads that call that at the same time get a loop each.
    """

    def __init__(self) -> None:
        weakref.finalize(self, _close_idle, id(self))

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, work: Awaitable[T]) -> T:
        """Return or raise what `work` does. An interrupt cancels it, and lets it clean up."""
        import asyncio

        try:
            runner = _idle[os.getpid(), id(self)].pop()
        except LookupError:
            runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        try:
            call = _LoopCall(runner, work)
            result: T = _outside_running_loop(call.run, call.cancel)
            return result
        finally:
            _idle.setdefault((os.getpid(), id(self)), []).append(runner)

    def close(self) -> None:
        """Cancel the tasks that were left running. A later `run` makes a new loop."""
        _close_idle(id(self))


class _LoopCall:
    """One awaitable, run to its end on a loop."""

    def __init__(self, runner: "asyncio.Runner", work: Awaitable[Any]) -> None:
        self._runner, self._work, self._context = runner, work, copy_context()
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = False

    def run(self) -> Any:
        import asyncio

        try:
            return self._runner.run(self._main(), context=self._context)
        except BaseException as error:
            if task := self._task:
                if task.cancel():  # the loop was stopped under it, by sys.exit() or a signal
                    with suppress(type(error)):
                        self._runner.run(asyncio.wait([task], timeout=_CLEANUP_SECONDS))
                if task.done() and not task.cancelled():
                    task.exception()  # or asyncio would log it as never retrieved
            raise

    def cancel(self) -> None:
        """Cancel the work. Call it from any thread except the one that is in `run`."""
        self._is_cancelled = True
        if task := self._task:
            task.get_loop().call_soon_threadsafe(task.cancel)

    async def _main(self) -> Any:
        import asyncio

        task = self._task = asyncio.current_task()
        assert task
        if self._is_cancelled:
            task.cancel()
        work = asyncio.ensure_future(self._work)  # a task of its own, which may cancel itself
        try:
            return await work
        finally:
            # asyncio turns Ctrl-C into a cancellation and back, unless the work swallows it.
            if task.cancelling():
                raise asyncio.CancelledError


def _outside_running_loop(action: Callable[[], T], cancel: Callable[[], object]) -> T:
    """Call `action` in this thread, or in another if this one is running a loop, as in Jupyter."""
    import asyncio

    if asyncio._get_running_loop() is None:
        return action()
    outcome = in_background(action)
    try:
        outcome.exception()
    except BaseException:
        cancel()
        outcome.exception()
        raise
    return outcome.result()


def _close_idle(owner: int) -> None:
    for runner in _idle.pop((os.getpid(), owner), ()):
        with suppress(RuntimeError):  # it needs a thread, which an exiting interpreter may refuse
            _outside_running_loop(runner.close, lambda: None)
