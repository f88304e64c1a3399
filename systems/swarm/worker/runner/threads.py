"""A runner's helper threads. If one of them fails, the whole runner exits."""

import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from swarm.worker import channel

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

T = TypeVar("T")


class LoopThread:
    """The runner's event loop. It keeps running between tasks, and starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._is_closing = False

    def submit(self, work: "Coroutine[Any, Any, T]") -> "Future[T]":
        import asyncio

        with self._lock:
            if self._started is None:
                loop = asyncio.new_event_loop()
                self._started = loop, start_helper(partial(self._run_loop, loop))
        return asyncio.run_coroutine_threadsafe(work, self._started[0])

    def run(self, work: Awaitable[Any]) -> Any:
        async def caught() -> tuple[Any, BaseException | None]:
            try:
                return await work, None
            except BaseException as error:  # a future would lose a CancelledError's traceback
                return None, error

        result, error = self.submit(caught()).result()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """Cancel what handlers left running, as `asyncio.run` does."""
        if self._started:
            loop, thread = self._started
            loop.call_soon_threadsafe(self._stop, loop)
            thread.join()

    def _stop(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._is_closing = True
        loop.stop()

    def _run_loop(self, loop: "asyncio.AbstractEventLoop") -> None:
        import asyncio

        with asyncio.Runner(loop_factory=lambda: loop):
            while not self._is_closing:
                # A handler's sys.exit() stops the loop on its way to failing that task.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()


def start_helper(main: Callable[[], object]) -> threading.Thread:
    def guarded() -> None:
        try:
            main()
        except BaseException as error:
            die(error)

    thread = threading.Thread(target=guarded, name="swarm-runner", daemon=True)
    thread.start()
    return thread


def die(error: BaseException) -> None:
    """Print the error and exit, so that the supervisor replaces a runner that lost a thread."""
    try:
        traceback.print_exception(error)
        channel.flush_output()
    finally:
        os._exit(1)
