"""The process in which handlers run. It never claims, renews or finishes: it only reports.

Tasks arrive in batches, and each needs a *permit*, its number, read from a socket that the
supervisor can read too. Whichever of them takes a permit has that task, so the supervisor can take
back what has not begun even while this process is stuck.

A report is a tuple of plain values, which begins with its kind. `RunnerProcess.receive` reads them.
"""

import logging
import math
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from swarm._execution.context import Invocation, current_invocation
from swarm._execution.outcomes import Halt, outcome_of, storable_result
from swarm._storage import read_own_task_file, side_files
from swarm._util import lock_waits
from swarm._util.secrets import refuse_secrets
from swarm.task import Progress, Task, to_line
from swarm.task_board import TaskBoard, store_of
from swarm.worker import channel, log_records, process_tree
from swarm.worker.channel import NUMBER
from swarm.worker.runner.capture import Capture, watch_for_secrets
from swarm.worker.runner.concurrency import (
    Loan,
    LoopThread,
    Places,
    Threads,
    run_or_exit,
    start_helper,
)
from swarm.worker.runner.heap import OpenFiles
from swarm.worker.settings import Routes, Settings

if TYPE_CHECKING:
    from concurrent.futures import Future

MOST_LENDERS = 2000  # each takes a thread; further ones leave the process until they can go on
# A report of a start waits this long, so that a quick handler's shares a commit with its outcome.
DELAY_SECONDS = 0.02
_PROGRESS_BURST, _PROGRESS_BURST_SECONDS = 20, 0.1
_WATCHDOG_SECONDS, _POLL_SECONDS = 2.0, 0.01

_Report = tuple[Any, ...]


class Orders(NamedTuple):
    """What a runner is told when it starts."""

    board: TaskBoard
    settings: Settings
    run_id: str
    capacity: int
    number: int  # from 1; no other runner of its kind has it while this one lives
    ordinal: int  # how many runners the worker started before it
    waits_address: str  # see lock_waits.py


class _NumberedInvocation(Invocation):
    number: int
    has_rate: bool
    runner: "Runner"
    loan: Loan | None = None

    def lending(self) -> AbstractContextManager[None]:
        return self.runner.loan_of(self).lending()

    def lift_timeout(self) -> None:
        self.runner.send("timeout lifted", self.number)


class Runner:
    """Runs handlers. Creating one takes over the process's signals and output.

    `fds` are three sockets (tasks and reports, permits, interrupts), the pipes of `Capture`, and
    the presence lock. None of them is ever closed, so that the supervisor's EOF means our exit.
    """

    def __init__(self, fds: list[int], orders: Orders, can_use_streams: bool) -> None:
        self._link, self._permits, self._interrupts = map(_socket, fds[:3])
        self._orders, self._pid = orders, os.getpid()
        self._reader = channel.Reader(self._link)
        self._inbox: deque[tuple[int, bytes, bool]] = deque()
        self._lock = threading.Lock()  # over `_running` and `_interrupted`
        self._running: dict[int, Invocation] = {}
        self._interrupted: set[int] = set()
        self._is_halting = False
        self._send_lock, self._is_sending = threading.RLock(), False
        self._loop, self._delayed = LoopThread(), _Delayed(self.send)
        self._burst_ends, self._burst_left = 0.0, 0
        inherited = orders.settings.inherited
        self._files = OpenFiles(inherited.files if inherited else None)
        os.environ[lock_waits.VARIABLE] = orders.waits_address
        os.environ[process_tree.variable(orders.run_id)] = str(self._pid)
        process_tree.leave_signals_to_supervisor()
        self._capture = Capture(fds[3:7], self._report_output, can_use_streams)
        watch_for_secrets(partial(self.send, "secrets"))
        start_helper(self._receive_interrupts)

    def serve(self, board: TaskBoard, routes: Routes) -> None:
        """Run tasks until the supervisor has no more to give."""
        self._board, self._routes = board, routes
        self._places, self._is_sharing = Places(self._orders.capacity), self._orders.capacity > 1
        self._threads = Threads(self._places)
        with suppress(EOFError, ConnectionError):
            (self._serve_concurrently if self._is_sharing else self._serve_alone)()
        self._loop.close()
        del self._routes  # so that the handlers' files are closed, though a thread keeps us alive

    def send(self, *report: object) -> bool:
        """Send a report to the supervisor, and return whether it was sent.

        Nothing is sent from a handler's fork, or from a signal handler or destructor that runs in
        the middle of another send.
        """
        if os.getpid() != self._pid:
            return False
        data = channel.pack(report)
        with self._send_lock:
            if self._is_sending:
                return False
            try:
                self._is_sending = True
                self._capture.await_drained()
                self._link.sendall(data)
            finally:
                self._is_sending = False
        return True

    def send_record(self, record: logging.LogRecord) -> None:
        with suppress(ConnectionError):
            if not self.send("record", log_records.fields_of(record)):
                print(logging.Formatter(logging.BASIC_FORMAT).format(record), file=sys.stderr)

    def loan_of(self, invocation: _NumberedInvocation) -> Loan:
        """From the first loan on, a runner with one place needs a thread to take its tasks."""
        with self._lock:
            invocation.can_lend = len(self._running) <= MOST_LENDERS
            if invocation.loan is None:
                report = partial(self._report_loan, invocation.number)
                invocation.loan = Loan(self._places, invocation, report)
            if not self._is_sharing:
                self._is_sharing = True
                start_helper(self._serve_concurrently)
            return invocation.loan

    def _serve_alone(self) -> None:
        self._places.take()
        while not self._is_sharing:
            self._run(self._take())
        self._threads.join_as_main()

    def _serve_concurrently(self) -> None:
        def ended(future: "Future[None]") -> None:
            run_or_exit(future.result)
            self._places.give()

        with suppress(EOFError, ConnectionError):
            while True:
                # The place is not kept while no task comes, since a lender may want it back.
                self._places.take()
                self._places.give()
                invocation = self._take()
                if not self._places.try_take():
                    self._report_loan(invocation.number, True)
                    self._places.take(invocation)
                    self._report_loan(invocation.number, False)
                if self._routes.handler_for(invocation.task).is_async:
                    self._loop.submit(self._run_async(invocation)).add_done_callback(ended)
                else:
                    self._threads.run(partial(self._run, invocation))
        while self._running:
            time.sleep(_POLL_SECONDS)
        self._threads.close()

    def _take(self) -> _NumberedInvocation:
        """The next task that we may begin. Raises EOFError if there will be none."""
        if self._is_halting or not (permit := self._permits.recv(NUMBER.size, socket.MSG_WAITALL)):
            raise EOFError
        (number,), found = NUMBER.unpack(permit), None
        while found != number:  # any before it were taken back
            while not self._inbox:
                self._reader.fill()
                for batch in self._reader.messages():
                    self._inbox += batch
            found, data, has_rate = self._inbox.popleft()
        invocation = _NumberedInvocation(
            self._board, read_own_task_file(data), partial(self._report_progress, number)
        )
        invocation.number, invocation.has_rate, invocation.runner = number, has_rate, self
        invocation.runner_number = self._orders.number
        with self._lock:
            self._running[number] = invocation
            if self._interrupted:
                if number in self._interrupted:
                    invocation.cancel()
                self._interrupted = {later for later in self._interrupted if later > number}
        return invocation

    def _run(self, invocation: _NumberedInvocation) -> None:
        began = self._begin(invocation)
        try:
            result = self._routes.handler_for(invocation.task).call(invocation, self._loop.run)
            outcome = _success(result, invocation)
        except BaseException as error:
            outcome = self._judge(error, invocation)
        self._finish(invocation, began, outcome)

    async def _run_async(self, invocation: _NumberedInvocation) -> None:
        began = self._begin(invocation)
        try:
            result = await self._routes.handler_for(invocation.task).call_async(invocation)
            outcome = _success(result, invocation)
        except BaseException as error:
            outcome = self._judge(error, invocation)
        self._finish(invocation, began, outcome)

    def _begin(self, invocation: _NumberedInvocation) -> float:
        if invocation.has_rate:
            self._delayed.start()  # first, so that the time is that of the handler's own start
            self._delayed.put("started", invocation.number, time.monotonic(), math.inf)
        return time.monotonic()

    def _judge(self, error: BaseException, invocation: Invocation) -> _Report:
        outcome = outcome_of(error, invocation.stamp)
        self._is_halting |= isinstance(outcome, Halt)
        return type(outcome).__name__, *outcome

    def _finish(self, invocation: _NumberedInvocation, began: float, outcome: _Report) -> None:
        self._capture.end_task()
        if os.getpid() != self._pid:  # a handler's fork has returned from the handler
            os._exit(0)
        self._files.flush()
        number = invocation.number
        if invocation.has_rate and self._delayed.cancel("started", number):
            self.send("started", number, began, time.monotonic())
        if invocation.loan:
            invocation.loan.end()
        del self._running[number]
        self.send("ended", number, time.monotonic() - began, outcome)

    def _report_loan(self, number: int, is_lent: bool) -> None:
        with suppress(ConnectionError):
            self.send("lent", number, is_lent)

    def _report_output(self, stream: int, data: bytes, level: int) -> bool:
        number = getattr(current_invocation.get(None), "number", None)
        return number in self._running and self.send("output", number, stream, data, level)

    def _report_progress(self, number: int, _: Task, progress: Progress) -> None:
        """A few in a row go at once, since the handler may hold the GIL after the last of them."""
        if (now := time.monotonic()) > self._burst_ends:
            self._burst_ends, self._burst_left = now + _PROGRESS_BURST_SECONDS, _PROGRESS_BURST
        self._burst_left -= 1
        self._delayed.put("progress", number, progress.fraction, str(progress.message))
        if self._burst_left >= 0:
            self._delayed.flush()

    def _receive_interrupts(self) -> None:
        with suppress(OSError):
            while data := self._interrupts.recv(NUMBER.size, socket.MSG_WAITALL):
                (number,) = NUMBER.unpack(data)
                with self._lock:
                    invocation = self._running.get(number)
                    if invocation is None:  # it has ended, or is just about to begin
                        self._interrupted.add(number)
                if invocation:
                    invocation.cancel()
        # The supervisor is dead. The watchdog will kill us, unless it was killed as well.
        time.sleep(_WATCHDOG_SECONDS)
        process_tree.end(self._orders.run_id, [self._pid])
        os.kill(self._pid, signal.SIGKILL)


class _Delayed:
    """Reports that a thread sends a moment later: of each kind, the latest for each task."""

    def __init__(self, send: Callable[..., object]) -> None:
        self._send, self._lock = send, threading.RLock()
        self._unsent: dict[tuple[str, int], _Report] = {}
        self._has_news = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        with self._lock:
            self._thread = self._thread or start_helper(self._flush_forever)

    def put(self, kind: str, number: int, *fields: object) -> None:
        with self._lock:
            self.start()
            self._unsent[kind, number] = fields
            self._has_news.set()

    def cancel(self, kind: str, number: int) -> bool:
        """False if it is too late, and then the report has been sent."""
        with self._lock:
            return self._unsent.pop((kind, number), None) is not None

    def flush(self) -> None:
        with self._lock, suppress(ConnectionError):
            self._has_news.clear()
            while self._unsent:
                key, fields = self._unsent.popitem()
                self._send(*key, *fields)

    def _flush_forever(self) -> None:
        while self._has_news.wait():
            time.sleep(DELAY_SECONDS)
            self.flush()


def _success(result: object, invocation: Invocation) -> _Report:
    """Raises InvalidInput if the result cannot be stored."""
    refuse_secrets(data := storable_result(result), "the result")
    data = side_files.fit(store_of(invocation.board), data)
    follow_ups = [  # the board chooses the retries of one that was given none
        to_line(each.model_dump(exclude={"max_retries"} - each.model_fields_set))
        for each in invocation.follow_ups
    ]
    return "Success", to_line(data), follow_ups, invocation.stamp


def _socket(fd: int) -> socket.socket:
    end = socket.socket(fileno=os.dup(fd))
    end.setblocking(True)  # whatever socket.setdefaulttimeout() says
    return end
