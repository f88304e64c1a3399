"""One runner, as the supervisor sees it. Nothing here blocks, whatever state the process is in."""

import io
import logging
import math
import os
import pickle
import socket
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, get_args

from pydantic_core import from_json

from swarm._execution.outcomes import Outcome
from swarm._operations.holding import Success
from swarm._util.lock_waits import WaitClock
from swarm._util.secrets import mask
from swarm.errors import SwarmError
from swarm.task import Progress, load
from swarm.task_board import store_of
from swarm.worker import channel
from swarm.worker.channel import NUMBER
from swarm.worker.console import STDERR, STDOUT, Outlet
from swarm.worker.logs import TaskOutput
from swarm.worker.runner.loop import Orders
from swarm.worker.runner.start import launch
from swarm.worker.supervisor.active_claim import ActiveClaim
from swarm.worker.supervisor.starts import Started

_PERMITS_AT_ONCE = 256  # few enough for the kernel to pass them on in one piece
_PIPE_BYTES = 1 << 20  # the most that a pipe can hold
_OUTCOMES: dict[str, Any] = {kind.__name__: kind for kind in get_args(Outcome)}

Finished = tuple[ActiveClaim, float, Outcome]  # with the seconds that it ran


class RunnerProcess:
    """A runner and its claims. It runs them in order, `capacity` at a time.

    An *extra* runner is started for one task that must not share a process. A *retiring* one has
    been told to exit when it is idle.
    """

    def __init__(
        self, orders: Orders, outlet: Outlet, waits: WaitClock, lock: int, only: ActiveClaim | None
    ) -> None:
        """`lock` is the presence lock, and `only` is the task of an extra runner."""
        routes = orders.settings.routes
        self.capacity, self.number, self.is_extra = orders.capacity, orders.number, bool(only)
        self.tasks_left = 1 if only else orders.settings.max_tasks_per_process or math.inf
        # A program needs no handlers, so it is spared the time that loading them takes.
        self.is_ready = not routes.has_handlers or bool(only and routes.program_for(only.task))
        self.types: tuple[str, ...] = ()  # of the handlers that it has loaded
        self.claims: dict[int, ActiveClaim] = {}
        self.lent: dict[int, float] = {}  # the claims that lend their places, with their time used
        self.starts: list[tuple[ActiveClaim, Started]] = []  # received, for the dispatcher to take
        self.waits = waits  # the time that it, or what it started, has waited for the board
        self.error: SwarmError | None = None
        self.is_gone = self.has_run_a_task = self.is_retiring = False
        self.exit_by = math.inf
        self._store, self._outlet = store_of(orders.board), outlet
        self._secrets: tuple[str, ...] = ()
        self._outputs: dict[int | None, TaskOutput] = {}  # by claim number
        self._status: int | None = None
        self._unsent, self._unsent_permits = bytearray(), bytearray()
        self.link, work = channel.pair()
        self._permits, self._their_permits = channel.pair()
        self._interrupts, interrupts = channel.pair()
        self._reader = channel.Reader(self.link)
        with work, interrupts, ExitStack() as closing:
            # It shares the presence lock, in case the watchdog is killed with the supervisor.
            fds = [*os.pipe(), *os.pipe(), os.dup(lock)]
            for fd in fds:
                closing.callback(os.close, fd)
            self.pipes = {channel.reading_end(fds[0]): STDOUT, channel.reading_end(fds[2]): STDERR}
            sockets = [end.fileno() for end in (work, self._their_permits, interrupts)]
            self.pid = launch(sockets + fds, orders, loads_handlers=not self.is_ready)
        self.sources: list[socket.socket | io.FileIO] = [self.link, *self.pipes]

    # Giving it tasks

    def free_capacity(self, batch: int) -> int:
        """How many more tasks to give it. It gets none while it is running all that it can."""
        count = len(self.claims) - len(self.lent)
        is_closed = self.is_extra or self.is_gone or self.is_retiring
        if count >= self.capacity or is_closed or not self.is_ready:
            return 0
        tasks_left = max(self.tasks_left, 1) if self.lent else self.tasks_left  # for subtasks
        return max(int(min(self.capacity * batch, tasks_left)) - count, 0)

    def give(self, claims: list[ActiveClaim]) -> None:
        self.claims.update((claim.number, claim) for claim in claims)
        self._unsent += channel.pack([(c.number, c.file, bool(c.rated)) for c in claims])
        self._unsent_permits += b"".join([NUMBER.pack(claim.number) for claim in claims])
        self.flush()
        self._note_beginnings()

    @property
    def is_flushed(self) -> bool:
        return not (self._unsent or self._unsent_permits)

    def flush(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while self._unsent:
                del self._unsent[: self.link.send(self._unsent)]
        with suppress(BlockingIOError, ConnectionError):
            while permits := self._unsent_permits[: _PERMITS_AT_ONCE * NUMBER.size]:
                del self._unsent_permits[: self._permits.send(permits)]

    def recall(self) -> list[ActiveClaim]:
        """Take back the tasks that it has not begun."""
        permits = bytearray()
        with suppress(BlockingIOError):
            while data := self._their_permits.recv(1 << 16, socket.MSG_DONTWAIT):
                permits += data
        permits += self._unsent_permits
        self._unsent_permits.clear()
        return [self.claims.pop(number) for (number,) in NUMBER.iter_unpack(permits)]

    def time_used(self, claim: ActiveClaim, now: float) -> float:
        """How long the task has run, less its waits for the board."""
        if claim.began_at is None:
            return 0.0
        return now - claim.began_at - (self.waits.seconds(now) - claim.waited_before)

    def interrupt(self, claim: ActiveClaim) -> None:
        with suppress(BlockingIOError, ConnectionError):  # it is killed after the grace period
            self._interrupts.send(NUMBER.pack(claim.number))

    # Receiving

    def receive(self, *, everything: bool = False) -> list[Finished]:
        """Take in its reports. Returns the claims that it has finished, which leave `claims`."""
        try:
            while self._reader.fill() and everything:
                pass
        except EOFError:
            self.is_gone = True
        finished: list[Finished] = []
        for report in self._reader.messages():
            match report:
                case "ended", number, seconds, fields:
                    finished.append((self.claims.pop(number), seconds, _outcome(*fields)))
                    self.lent.pop(number, None)
                    if number in self._outputs:
                        self._outputs.pop(number).close()
                case "output", number, stream, data, level:
                    self._output_of(number).add(stream, data, level)
                case "record", fields:
                    self._outlet.put(logging.makeLogRecord(fields))
                case "secrets", values:
                    self._secrets = tuple({*self._secrets, *values})
                    self._close_outputs()  # the next ones mask the new secrets
                case "progress", number, fraction, message if number in self.claims:
                    message = mask(message, self._secrets)
                    self.claims[number].progress = Progress(fraction=fraction, message=message)
                case "started", number, at, ended_at:
                    self.starts.append((self.claims[number], Started(at, ended_at)))
                case "lent", number, is_lent if number in self.claims:
                    self._note_loan(self.claims[number], is_lent)
                case "timeout lifted", number:
                    self.claims[number].is_timed = False
                case "ready", types:
                    self.is_ready, self.types = True, types
                case "broken", error:  # it cannot go on, and nor could another
                    self.error = pickle.loads(error)
        if finished:
            self.has_run_a_task = True
            self.tasks_left -= len(finished)
        self._note_beginnings()
        return finished

    def read_pipe(self, pipe: io.FileIO) -> bool:
        """Read what was written to stdout or stderr. Returns False if nothing more can come.

        First see that the pipe has data, and then `receive` everything. The runner sends no report
        while a pipe has data, so that data is from the task that is running now, if there is one.
        """
        data = pipe.read(_PIPE_BYTES)
        if data:
            numbers = [claim.number for claim in islice(self._in_places(), 2)]
            is_clear_whose = self.is_ready and (self.capacity == 1 or len(numbers) == 1)
            number = numbers[0] if numbers and is_clear_whose else None
            self._output_of(number).add(self.pipes[pipe], data)
        return data != b""

    def save_output(self) -> None:
        for output in self._outputs.values():
            output.save()

    def _output_of(self, number: int | None) -> TaskOutput:
        claim = self.claims.get(number or 0)
        number = number if claim else None
        if number not in self._outputs:
            task = claim.task if claim else None
            self._outputs[number] = TaskOutput(self._store, self._outlet, task, self._secrets)
        return self._outputs[number]

    def _close_outputs(self) -> None:
        while self._outputs:
            self._outputs.popitem()[1].close()

    def _in_places(self) -> Iterable[ActiveClaim]:
        """The claims that run, followed by those that have yet to."""
        claims = self.claims.values()
        return (claim for claim in claims if claim.number not in self.lent) if self.lent else claims

    def _note_loan(self, claim: ActiveClaim, is_lent: bool) -> None:
        """The time for which a place is lent does not count against the task's timeout."""
        now = time.monotonic()
        if is_lent:
            self.lent[claim.number] = self.time_used(claim, now)
            claim.began_at = claim.began_at or now
        else:
            claim.began_at = now - self.lent.pop(claim.number)
            claim.waited_before = self.waits.seconds(now)
            for behind in islice(self._in_places(), self.capacity, None):
                behind.began_at = None  # the place that it was expected to get has gone

    def _note_beginnings(self) -> None:
        now = time.monotonic()
        for claim in islice(self._in_places(), self.capacity if self.is_ready else 0):
            if claim.began_at is None:
                claim.began_at, claim.waited_before = now, self.waits.seconds(now)

    # Its end

    def retire(self) -> None:
        """Have it exit cleanly once it has finished what it is running."""
        self.is_retiring = True
        with suppress(OSError):
            self._permits.shutdown(socket.SHUT_WR)

    def has_exited(self) -> bool:
        """Whether the process has exited. EOF would not show it: a fork can keep the link open."""
        if self._status is None:
            self._status = channel.exit_status(self.pid)
            self.is_gone |= self._status is not None
        return self._status is not None

    def exit_status(self) -> int:
        self.has_exited()
        return self._status or 0

    def close(self) -> None:
        """Read the last output of a process that has exited, and close its descriptors."""
        for pipe in self.pipes:
            self.read_pipe(pipe)
            pipe.close()
        self._close_outputs()
        for end in (self.link, self._permits, self._their_permits, self._interrupts):
            end.close()


def _outcome(kind: str, *fields: Any) -> Outcome:
    if kind == "Success":
        result, follow_ups, stamp = fields
        return Success(from_json(result), follow_ups and list(map(load, follow_ups)), stamp)
    outcome: Outcome = _OUTCOMES[kind](*fields)
    return outcome
