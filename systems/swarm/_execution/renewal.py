"""Renewing claims from a thread, for holders that send no heartbeats themselves."""

import _thread
import logging
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress

from swarm._execution.context import PROGRESS_SECONDS, Invocation
from swarm._execution.outcomes import interrupt_in, timed_out
from swarm._operations import holding
from swarm._operations.holding import Ticket
from swarm._rules import transitions
from swarm._storage import Stop, Transaction, View
from swarm._util.lock_waits import WaitClock, current_clock
from swarm._util.secrets import mask
from swarm.errors import SwarmError
from swarm.task import Progress, Task
from swarm.task_board import TaskBoard, store_of

_TICK_SECONDS = 0.2
_log = logging.getLogger("swarm")


class Renewer(ABC):
    """A thread that renews claims as they fall due. A subclass says which claims."""

    # A hand edit wakes no watcher, so it is found only by reading the task again.
    _reread_seconds = math.inf

    def __init__(self, board: TaskBoard, tick_seconds: float = _TICK_SECONDS) -> None:
        self._store, self._tick_seconds = store_of(board), tick_seconds
        self._stopping = Stop()
        self._running, self._pid = threading.RLock(), os.getpid()  # `stop` may be cut short
        self._last_error = ""
        self._due: float | None = None  # of the next renewal; None if the board may have changed

    def start(self) -> None:
        # A `threading.Thread` runs Python code when it is freed, where an interrupt is discarded.
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        """Stop the thread. Nothing is renewed once this has returned, and it is safe to repeat."""
        self._stopping.set()
        if os.getpid() == self._pid:  # a forked child has the lock, but not the thread
            with self._running:
                pass

    @abstractmethod
    def _claims(self, view: View) -> Iterable[Task]:
        """The tasks to renew that are still held."""

    def _run(self) -> None:
        # Most handlers end within the first tick, and then never touch the board from here.
        if not self._stopping.wait(self._tick_seconds):
            with self._running:
                self._renew_until_stopped()

    def _renew_until_stopped(self) -> None:
        watcher = self._store.watch(b"", spacing=self._tick_seconds, stop=self._stopping)
        read_at = time.monotonic()
        while not self._stopping.is_set():
            self._tick()
            try:
                has_changed = watcher.wait(self._tick_seconds)
            except SwarmError:  # the next tick reports it
                has_changed = not self._stopping.wait(self._tick_seconds)
            if has_changed or time.monotonic() - read_at >= watcher.backoff(self._reread_seconds):
                self._due, read_at = None, time.monotonic()

    def _tick(self) -> None:
        try:
            if self._due is None:
                self._due = self._next_renewal()
            if self._due <= self._store.system.time():
                self._due = None
                self._store.write(self._renew)
            self._last_error = ""
        except SwarmError as error:
            if str(error) != self._last_error:
                _log.warning("cannot renew claims just now: %s", error)
            self._last_error = str(error)

    def _next_renewal(self) -> float:
        """When the next renewal is due, on the board's clock. Infinite if nothing is held."""
        return self._store.read(
            lambda view: min(map(_renewal_time, self._claims(view)), default=math.inf)
        )

    def _renew(self, txn: Transaction) -> None:
        for task in list(self._claims(txn)):
            holding.heartbeat(txn, Ticket.of(task))


class RunRenewer(Renewer):
    """Holds a presence lock, and renews every claim made with its `run_id`, by any process."""

    def __init__(self, board: TaskBoard, agent_id: str) -> None:
        super().__init__(board)
        self.presence = board.presence(agent_id)
        self.run_id = self.presence.run_id

    def close(self, crash: str | None = None) -> list[str]:
        """End the run and free its claims, whose ids are returned.

        That costs the tasks nothing, unless `crash` gives a cause: then each has lost a claim, so
        that a task that kills its holder is not handed out for ever.
        """

        def free(txn: Transaction) -> list[str]:
            tasks = list(self._claims(txn))
            for task in tasks:
                if crash is None:
                    holding.release(txn, Ticket.of(task))
                else:
                    holding.end_lost(txn, task, crash)
            return [task.task_id for task in tasks]

        self.stop()
        try:
            return self._store.write(free)
        except SwarmError as error:
            _log.warning("claims are left for the next claimant to take over: %s", error)
            return []
        finally:
            self.presence.close()

    def _claims(self, view: View) -> Iterable[Task]:
        return (task for task in view.running() if task.run_id == self.run_id)


class HandlerMonitor(Renewer):
    """While a handler runs in this process: renews its claim, stores its progress, and cancels it
    if the claim is lost or the task's `timeout` passes.

    The `with` block gets the Invocation, and raises TimeoutError at its end if it overran.
    """

    _reread_seconds = 0.5

    def __init__(self, board: TaskBoard, task: Task) -> None:
        lease = task.claim_timeout or board.claim_timeout
        super().__init__(board, min(_TICK_SECONDS, lease / 8))
        self._ticket, self._timeout = Ticket.of(task), task.timeout or math.inf
        self._invocation = Invocation(board, task, self._report)
        self._began, self._waits = time.monotonic(), WaitClock()
        self._progress: Progress | None = None
        self._stored_progress: Progress | None = None
        self._next_progress = 0.0

    def __enter__(self) -> Invocation:
        self.start()
        current_clock.set(self._waits)
        return self._invocation

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        is_late = self._is_late()
        current_clock.set(None)
        self.stop()
        if is_late and (error is None or interrupt_in(error) is None):
            raise timed_out(self._timeout) from error

    def _claims(self, view: View) -> Iterable[Task]:
        return [task] if (task := holding.held(view, self._ticket)) else []

    def _next_renewal(self) -> float:
        if (due := super()._next_renewal()) == math.inf:
            self._invocation.cancel()
        return due

    def _tick(self) -> None:
        if self._is_late() or self._store.closed:
            self._invocation.cancel()
        if time.monotonic() >= self._next_progress:
            self._store_progress()
        super()._tick()

    def _report(self, _: Task, progress: Progress) -> None:
        """Take a progress report. The first is stored at once, and later ones by the thread."""
        is_first, self._progress = self._progress is None, progress
        if is_first:
            self._store_progress()

    def _store_progress(self) -> None:
        if (progress := self._progress) and progress is not self._stored_progress:
            masked = progress.model_copy(update={"message": mask(progress.message)})
            self._next_progress = time.monotonic() + PROGRESS_SECONDS
            with suppress(SwarmError):  # a later tick tries again
                self._store.write(lambda txn: holding.heartbeat(txn, self._ticket, masked))
                self._stored_progress = progress

    def _is_late(self) -> bool:
        now = time.monotonic()
        return now - self._began - self._waits.seconds(now) > self._timeout


def _renewal_time(task: Task) -> float:
    """When to renew: a quarter into the lease, and at least once a minute to show signs of life."""
    last = task.claimed_at or 0.0
    return last + min((transitions.due_at(task) - last) / 4, 60.0)
