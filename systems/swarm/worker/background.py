"""A worker in a process of its own, which lives no longer than the process that started it.

That process is fresh, unless its runners must be forks of this one. Two sockets lead to it. On one
we say how long it may go on, and it answers that it is ready, or why it has stopped. On the other
comes what it has to show.
"""

import gc
import logging
import math
import os
import select
import signal
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from swarm._execution.programs import describe_exit
from swarm.errors import SwarmError
from swarm.task_board import TaskBoard
from swarm.worker import channel, log_records
from swarm.worker.console import PATIENCE_SECONDS, Lines, Message, Outlet
from swarm.worker.runtime import Worker
from swarm.worker.settings import NotTransferred, Settings
from swarm.worker.starting import fork_program, prepare
from swarm.worker.supervisor.loop import StopRequest, supervise

_FINISH_SECONDS = 2.0  # how long running tasks may go on after the block has raised
_CHECK_SECONDS = 0.5
_SECONDS = struct.Struct("d")
_READY, _NOT_TRANSFERRED = b"+", b"!"  # the first byte of an answer


class BackgroundWorker:
    """A context manager that runs a worker out of reach of the terminal's Ctrl-C.

    At the block's end it finishes what it holds. If the block raised, whatever is still running
    two seconds later is killed and released.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._checking = threading.RLock()

    def __enter__(self) -> Self:
        self.start()
        try:
            if self._needs_trial:  # a fork that came later would copy what the block has changed
                self.wait_until_ready()
        except BaseException:
            self.close(0)
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(math.inf if kind is None else _FINISH_SECONDS)
        if kind is None and (self._status or self._reason):
            raise self._error()

    def start(self, obstacle: str = "") -> None:
        """Start its process, without waiting for that. `obstacle` is as for `prepare`."""
        board, self._parent = self._worker.board, os.getpid()
        settings, console = prepare(board, self._worker._settings, obstacle)
        self._needs_trial = settings.needs_trial
        self._status: int | None = None
        self._answer, self._is_stopping = b"", False
        self._link, link = channel.pair()
        ours, shown = channel.pair()
        with link, shown:
            if settings.start_method == "spawn":
                fresh = replace(settings, owns_process=True)
                self.pid = channel.spawn(
                    _serve_fresh, [link.fileno(), shown.fileno()], board, fresh
                )
            else:
                self.pid = fork_program(
                    settings, lambda _: _serve_forked(link, shown, board, settings)
                )
        self._outlet = Outlet(console.show)
        self._relay = threading.Thread(target=_relay, args=(ours, self._outlet), daemon=True)
        self._relay.start()

    def wait_until_ready(self) -> None:
        """Wait until it has loaded its handlers. Raises SwarmError if it stops instead."""
        while not self._answer.startswith(_READY):
            self._check(_CHECK_SECONDS)

    def check(self) -> None:
        """Raise SwarmError if the worker has stopped, so that nobody waits for it in vain."""
        if os.getpid() == self._parent:
            self._check(0)

    def stop(self, *, now: bool = False) -> None:
        """As `Worker.stop`."""
        self._allow(0 if now else math.inf)

    def close(self, seconds: float) -> None:
        """Stop it, and wait for that. Tasks still running after `seconds` are killed and released.

        The worker keeps that time itself, so it holds even if this process is killed meanwhile.
        """
        with self._link:
            try:
                self._allow(seconds)
                while not self._wait(_CHECK_SECONDS):
                    pass
            except BaseException:
                self._allow(0)
                while not self._wait(_CHECK_SECONDS):
                    pass
                raise
        self._finish_showing()

    def _check(self, timeout: float) -> None:
        with self._checking:
            if self._wait(timeout):
                if self._is_stopping or not self._answer.startswith(_NOT_TRANSFERRED):
                    raise self._error()
                self._finish_showing()
                with self._link:
                    self.start(obstacle=self._reason)

    def _finish_showing(self) -> None:
        self._relay.join(PATIENCE_SECONDS)
        self._outlet.close(lambda: False)

    def _allow(self, seconds: float) -> None:
        self._is_stopping = True
        with suppress(OSError):
            self._link.send(_SECONDS.pack(seconds))

    def _wait(self, timeout: float) -> bool:
        """Whether the worker has exited, after waiting for up to `timeout` seconds."""
        if self._status is None:
            is_closed = False
            if _is_readable(self._link, timeout):
                with suppress(BlockingIOError):
                    data = _receive(self._link, 1 << 16)
                    self._answer, is_closed = self._answer + data, not data
            self._status = channel.exit_status(self.pid, wait=is_closed)
            if self._status is not None and not is_closed:
                with suppress(BlockingIOError):
                    self._answer += _receive(self._link, 1 << 16)
        return self._status is not None

    @property
    def _reason(self) -> str:
        return self._answer.lstrip(_READY + _NOT_TRANSFERRED).decode(errors="replace")

    def _error(self) -> SwarmError:
        reason = self._reason or f"their process {describe_exit(self._status or 0)}"
        return SwarmError(f"the workers have stopped: {reason}. Unfinished tasks stay on the board")


def _relay(link: socket.socket, outlet: Outlet) -> None:
    reader = channel.Reader(link)
    with link, suppress(EOFError):
        while _is_readable(link, None):
            reader.fill()
            for each in reader.messages():
                outlet.put(logging.makeLogRecord(each) if type(each) is dict else Lines(*each))


# In the worker's process


def _serve_fresh(fds: list[int], board: TaskBoard, settings: Settings) -> None:
    log_records.set_levels(settings.log_levels)
    link, shown = (socket.socket(fileno=fd) for fd in fds)
    _serve(link, shown, board, settings)
    os._exit(0)  # the caller is waiting, and nothing here needs a shutdown


def _serve_forked(
    link: socket.socket, shown: socket.socket, board: TaskBoard, settings: Settings
) -> None:
    gc.freeze()  # or a collection could close the parent's files
    signal.set_wakeup_fd(-1)  # the inherited descriptor belongs to the parent's event loop
    _serve(link, shown, board, settings)


def _serve(link: socket.socket, shown: socket.socket, board: TaskBoard, settings: Settings) -> None:
    def send(end: socket.socket, data: bytes) -> None:
        with suppress(OSError):
            end.sendall(data)

    def show(message: Message) -> None:
        plain = tuple(message) if isinstance(message, Lines) else log_records.fields_of(message)
        send(shown, channel.pack(plain))

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel.close_in_forks(link, shown)
    stop = StopRequest()
    threading.Thread(target=_obey, args=(link, stop), daemon=True).start()
    try:
        outlet = Outlet(show, is_one_queue=True)
        supervise(board, settings, stop, outlet, on_ready=partial(send, link, _READY))
    except SwarmError as error:
        kind = _NOT_TRANSFERRED if isinstance(error, NotTransferred) else b""
        send(link, kind + str(error).encode(errors="backslashreplace"))


def _obey(link: socket.socket, stop: StopRequest) -> None:
    """Stop the worker as the parent says. If the parent dies without a deadline, do so at once."""
    deadline = math.inf
    while (left := deadline - time.monotonic()) > 0:
        if _is_readable(link, min(left, 3600)):
            if not (order := _receive(link, _SECONDS.size)):
                time.sleep(0 if deadline == math.inf else max(deadline - time.monotonic(), 0))
                break
            (seconds,) = _SECONDS.unpack(order)
            deadline = min(deadline, time.monotonic() + seconds)
            stop.make(urgent=not seconds)
    stop.make(urgent=True)


def _receive(link: socket.socket, size: int) -> bytes:
    try:
        return link.recv(size)
    except ConnectionError:
        return b""


def _is_readable(link: socket.socket, timeout: float | None) -> bool:
    poller = select.poll()
    poller.register(link, select.POLLIN)
    return bool(poller.poll(None if timeout is None else timeout * 1000))
