"""The process in which handlers run. It never claims, renews or finishes: it only reports.

Tasks arrive in batches, and each needs a *permit*, its number, read from a socket that the
supervisor can read too. Whichever of them takes a permit has that task, so the supervisor can take
back what has not begun even while this process is stuck.
"""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from swarm._execution.context import Invocation, current_invocation
from swarm._execution.outcomes import Halt, outcome_of
from swarm._storage import read_own_task_file
from swarm.task_board import TaskBoard
from swarm.worker import channel, log_records, process_tree, reports
from swarm.worker.channel import NUMBER
from swarm.worker.reports import (
    Encoded,
    Lent,
    Logged,
    News,
    Output,
    Secrets,
    Started,
    TimeoutLifted,
)
from swarm.worker.runner.capture import Capture, Pipe, watch_for_secrets
from swarm.worker.runner.files import KeptFiles
from swarm.worker.runner.places import MOST_LENDERS, Loan, Places, Threads
from swarm.worker.runner.senders import ProgressSender, StartSender
from swarm.worker.runner.threads import LoopThread, die, start_helper
from swarm.worker.settings import Routes

if TYPE_CHECKING:
    from concurrent.futures import Future

_WATCHDOG_SECONDS, _POLL_SECONDS = 2.0, 0.01


class Links(NamedTuple):
    work: socket.socket  # tasks in, reports out
    permits: socket.socket
    interrupts: socket.socket
    pipes: tuple[Pipe, Pipe]  # for stdout and stderr


class _NumberedInvocation(Invocation):
    number: int
    has_rate: bool
    runner: "Runner"
    loan: Loan | None = None

    def lending(self) -> AbstractContextManager[None]:
        return self.runner.loan_of(self).lending()

    def lift_timeout(self) -> None:
        self.runner.announce(TimeoutLifted(), self.number)


class Runner:
    """Runs handlers. Creating one takes over the process's signals and output."""

    def __init__(
        self, links: Links, run_id: str, number: int, can_use_streams: bool = False
    ) -> None:
        self._links, self._pid, self._number = links, os.getpid(), number
        self._reader = channel.Reader(links.work)
        self._messages: deque[Any] = deque()
        self._inbox: deque[tuple[int, bytes, bool]] = deque()
        self._lock = threading.Lock()  # over `_running` and `_interrupted`
        self._running: dict[int, Invocation] = {}
        self._interrupted: set[int] = set()
        self._is_halting = False
        self._send_lock, self._is_sending = threading.RLock(), False
        self._loop = LoopThread()
        self.kept_files = KeptFiles()
        self._progress = ProgressSender(self._send)
        self._starts = StartSender(self._report_start)
        os.dup(links.work.fileno())  # never closed, so that the supervisor's EOF means our exit
        process_tree.mark(run_id)
        process_tree.leave_signals_to_supervisor()
        self._capture = Capture(links.pipes, self._report_output, can_use_streams)
        watch_for_secrets(lambda values: self.announce(Secrets(values)))
        start_helper(partial(self._receive_interrupts, run_id))

    def serve(self, board: TaskBoard, routes: Routes, concurrency: int) -> None:
        """Run tasks until the supervisor has no more to give."""
        self._board, self._routes = board, routes
        self._places, self._is_sharing = Places(concurrency), concurrency > 1
        self._threads = Threads(self._places)
        with suppress(EOFError, ConnectionError):
            (self._serve_concurrently if self._is_sharing else self._serve_alone)()
        self._loop.close()
        # A daemon thread keeps this object alive. Drop the handlers, so that their files are
        # flushed.
        del self._routes

    def _receive(self) -> Any:
        while not self._messages:
            self._reader.fill()
            self._messages += self._reader.messages()
        return self._messages.popleft()

    def announce(self, content: News, number: int = 0) -> None:
        self._send(number, 0.0, reports.encode(content))

    def send_record(self, record: logging.LogRecord) -> None:
        with suppress(ConnectionError):
            if not self._send(0, 0.0, reports.encode(Logged(log_records.fields_of(record)))):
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
            if not isinstance(error := future.exception(), ConnectionError | None):
                die(error)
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
        permits = self._links.permits
        if self._is_halting or not (permit := permits.recv(NUMBER.size, socket.MSG_WAITALL)):
            raise EOFError
        (number,), found = NUMBER.unpack(permit), None
        while found != number:  # any before it were taken back
            if not self._inbox:
                self._inbox += self._receive()
            found, data, has_rate = self._inbox.popleft()
        invocation = _NumberedInvocation(
            self._board, read_own_task_file(data), partial(self._progress.report, number)
        )
        invocation.number, invocation.has_rate, invocation.runner = number, has_rate, self
        invocation.runner_number = self._number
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
            outcome = reports.encode_success(result, invocation)
        except BaseException as error:
            outcome = self._judge(error, invocation)
        self._finish(invocation, began, outcome)

    async def _run_async(self, invocation: _NumberedInvocation) -> None:
        began = self._begin(invocation)
        try:
            result = await self._routes.handler_for(invocation.task).call_async(invocation)
            outcome = reports.encode_success(result, invocation)
        except BaseException as error:
            outcome = self._judge(error, invocation)
        self._finish(invocation, began, outcome)

    def _begin(self, invocation: _NumberedInvocation) -> float:
        if invocation.has_rate:
            self._starts.begin(invocation.number)
        return time.monotonic()

    def _judge(self, error: BaseException, invocation: Invocation) -> Encoded:
        outcome = outcome_of(error, invocation.stamp)
        if isinstance(outcome, Halt):
            self._is_halting = True
        return reports.encode(outcome)

    def _finish(self, invocation: _NumberedInvocation, began: float, outcome: Encoded) -> None:
        self._capture.end_task()
        if os.getpid() != self._pid:  # a handler's fork has returned from the handler
            os._exit(0)
        self.kept_files.flush()
        if invocation.has_rate:
            self._starts.end(invocation.number)
        if invocation.loan:
            invocation.loan.end()
        del self._running[invocation.number]
        self._send(invocation.number, time.monotonic() - began, outcome)

    def _report_loan(self, number: int, is_lent: bool) -> None:
        with suppress(ConnectionError):
            self._send(number, 0.0, reports.encode(Lent(is_lent)))

    def _report_start(self, number: int, started: Started) -> None:
        self._send(number, 0.0, reports.encode(started))

    def _report_output(self, output: Output) -> bool:
        invocation = current_invocation.get(None)
        if (
            not isinstance(invocation, _NumberedInvocation)
            or invocation.number not in self._running
        ):
            return False
        return self._send(invocation.number, 0.0, reports.encode(output))

    def _send(self, number: int, seconds: float, content: Encoded) -> bool:
        """Send a report to the supervisor, and return whether it was sent.

        Nothing is sent from a handler's fork, or from a signal handler or destructor that runs in
        the middle of another send.
        """
        if os.getpid() != self._pid:
            return False
        data = channel.pack((number, seconds, content))
        with self._send_lock:
            if self._is_sending:
                return False
            try:
                self._is_sending = True
                self._capture.await_drained()
                self._links.work.sendall(data)
            finally:
                self._is_sending = False
        return True

    def _receive_interrupts(self, run_id: str) -> None:
        with suppress(OSError):
            while data := self._links.interrupts.recv(NUMBER.size, socket.MSG_WAITALL):
                (number,) = NUMBER.unpack(data)
                with self._lock:
                    invocation = self._running.get(number)
                    if invocation is None:  # it has ended, or is just about to begin
                        self._interrupted.add(number)
                if invocation:
                    invocation.cancel()
        # The supervisor is dead. The watchdog will kill us, unless it was killed as well.
        time.sleep(_WATCHDOG_SECONDS)
        process_tree.end(run_id, [self._pid])
        os.kill(self._pid, signal.SIGKILL)
