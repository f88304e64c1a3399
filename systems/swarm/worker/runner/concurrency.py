"""A runner's threads: for `concurrency`, and to run tasks beside those that wait for subtasks.

A runner has as many *places* as tasks may run at once. A task that only waits *lends* its place,
and takes one again before it goes on. If one of the runner's own threads fails, the runner exits.
"""

import os
import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from swarm._execution.context import Invocation
from swarm.worker import channel

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

_Inbox = SimpleQueue[Callable[[], object] | None]


class Places:
    """A semaphore that serves in order, and whose wait ends when the task is told to stop."""

    def __init__(self, count: int) -> None:
        self._free, self._lock = count, threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    def try_take(self) -> bool:
        with self._lock:
            if is_free := self._free > 0:
                self._free -= 1
            return is_free

    def take(self, invocation: Invocation | None = None) -> None:
        """Wait for a place. A task that must stop takes one too many, as it has little time."""
        if self.try_take():
            return
        turn = threading.Event()
        with self._lock:
            self._waiting.append(turn)
            self._serve()
        if invocation:
            invocation.on_cancel(turn.set)
        turn.wait()
        with self._lock:
            if invocation and invocation.cancelled and turn in self._waiting:
                self._waiting.remove(turn)
                self._free -= 1

    def give(self, count: int = 1) -> None:
        with self._lock:
            self._free += count
            self._serve()

    def _serve(self) -> None:
        while self._free > 0 and self._waiting:
            self._free -= 1
            self._waiting.popleft().set()


class Loan:
    """One task's place, which is lent while any of its threads waits.

    `report` tells the supervisor whether it is lent.
    """

    def __init__(
        self, places: Places, invocation: Invocation, report: Callable[[bool], object]
    ) -> None:
        self._places, self._invocation, self._report = places, invocation, report
        self._lock, self._waits = threading.Lock(), 0
        self._is_lent = self._has_ended = False

    @contextmanager
    def lending(self) -> Iterator[None]:
        with self._lock:
            self._waits += 1
            if not (self._is_lent or self._has_ended):
                self._is_lent = True
                self._report(True)
                self._places.give()
        try:
            yield
        finally:
            with self._lock:
                self._waits -= 1
                is_last = self._is_lent and not self._waits
            if is_last:
                self._take_back()

    def end(self) -> None:
        """The task has ended. Whoever ran it gives a place back, so it must have one."""
        with self._lock:
            if self._is_lent:
                self._places.give(-1)
            self._is_lent, self._has_ended = False, True

    def _take_back(self) -> None:
        self._places.take(self._invocation)
        with self._lock:
            if self._is_lent and not self._waits:
                self._is_lent = False
                self._report(False)
            else:
                self._places.give()


class Threads:
    """The threads that run plain handlers. Each gives its task's place back when it is idle."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._idle: deque[_Inbox] = deque()
        self._main: _Inbox = SimpleQueue()
        self._others: list[tuple[threading.Thread, _Inbox]] = []

    def run(self, work: Callable[[], object]) -> None:
        if self._idle:
            self._idle.popleft().put(work)
            return
        inbox: _Inbox = SimpleQueue()
        inbox.put(work)
        thread = threading.Thread(None, self._serve, "swarm-handler", [inbox], daemon=False)
        self._others.append((thread, inbox))
        thread.start()

    def join_as_main(self) -> None:
        """Until `close`, run tasks in this thread whenever it is free: only it can set signals."""
        self._idle.appendleft(self._main)
        self._places.give()
        self._serve(self._main)

    def close(self) -> None:
        for thread, inbox in self._others:
            inbox.put(None)
            thread.join()
        self._main.put(None)

    def _serve(self, inbox: _Inbox) -> None:
        while work := inbox.get():
            run_or_exit(work)
            del work
            (self._idle.appendleft if inbox is self._main else self._idle.append)(inbox)
            self._places.give()


class LoopThread:
    """The runner's event loop. It keeps running between tasks, and starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._is_closing = False

    def submit(self, work: "Coroutine[Any, Any, Any]") -> "Future[Any]":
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
    thread = threading.Thread(target=run_or_exit, args=[main], name="swarm-runner", daemon=True)
    thread.start()
    return thread


def run_or_exit(work: Callable[[], object]) -> None:
    """Exit if it raises, so that the supervisor replaces a runner that has lost a thread."""
    try:
        with suppress(ConnectionError):  # the supervisor is gone, and the watchdog will end us
            work()
    except BaseException:
        try:
            traceback.print_exc()
            channel.flush_output()
        finally:
            os._exit(1)
