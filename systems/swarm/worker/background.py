"""A worker in a process of its own, which lives no longer than the process that started it."""

import fcntl
import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from swarm._execution.programs import describe_exit
from swarm.errors import SwarmError
from swarm.worker import channel
from swarm.worker.runtime import Worker

_FINISH_SECONDS = 2.0  # how long running tasks may go on after the block has raised
_CHECK_SECONDS = 0.5


class BackgroundWorker:
    """A context manager that runs a worker in a fork, out of reach of the terminal's Ctrl-C.

    At the block's end it finishes what it holds. If the block raised, whatever is still running
    two seconds later is killed and released.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._status: int | None = None
        self._reason = b""

    def __enter__(self) -> Self:
        self._link, theirs = channel.pair()
        with theirs:
            self._pid = channel.fork(lambda: self._serve(theirs))
        self._parent = os.getpid()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._link:
            try:
                with suppress(OSError):
                    self._link.send(b"finish")
                while not self._wait(_FINISH_SECONDS) and kind is None:
                    pass
            finally:
                with suppress(OSError):
                    self._link.shutdown(socket.SHUT_WR)
                while not self._wait(_CHECK_SECONDS):
                    pass
        if kind is None and (self._status or self._reason):
            raise self._error()

    def check(self) -> None:
        """Raise SwarmError if the worker has stopped, so that nobody waits for it in vain."""
        if os.getpid() == self._parent and self._wait(0):
            raise self._error()

    def _wait(self, timeout: float) -> bool:
        """Whether the worker has exited, after waiting for up to `timeout` seconds."""
        if self._status is None:
            is_closed = False
            if _is_readable(self._link.fileno(), timeout):
                with suppress(BlockingIOError):
                    try:
                        data = self._link.recv(1 << 16)
                    except ConnectionError:
                        data = b""
                    self._reason, is_closed = self._reason + data, not data
            try:
                pid, status = os.waitpid(self._pid, 0 if is_closed else os.WNOHANG)
            except ChildProcessError:  # the embedding program reaps its children itself
                pid, status = self._pid, 0
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status is not None

    def _error(self) -> SwarmError:
        reason = self._reason.decode() or f"their process {describe_exit(self._status or 0)}"
        return SwarmError(f"the workers have stopped: {reason}. Unfinished tasks stay on the board")

    def _serve(self, link: socket.socket) -> None:
        def obey() -> None:
            try:
                is_closed = not link.recv(64)
            except ConnectionError:
                is_closed = True
            self._worker.stop(now=is_closed)

        signal.set_wakeup_fd(-1)  # the inherited descriptor belongs to the parent's event loop
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        on_input(link.fileno(), obey)
        try:
            self._worker.run()
        except SwarmError as error:
            with suppress(OSError):
                link.sendall(str(error).encode(errors="backslashreplace"))


def on_input(descriptor: int, react: Callable[[], None]) -> None:
    """Call `react` in the main thread whenever the descriptor has input, or its other end closes.

    It uses a signal: a thread that watched the descriptor would not mix well with a worker's forks.
    """

    def look(*_: object) -> None:
        if _is_readable(descriptor, 0):
            react()

    signal.signal(signal.SIGIO, look)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)
    look()


def _is_readable(descriptor: int, timeout: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(timeout * 1000))
