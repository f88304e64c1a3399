"""A worker in a process of its own, which lives no longer than the process that started it.

That process is fresh, unless its runners must be forks of this one. Over one socket we tell it how
long it may go on, and it sends what it has to show, that it is ready, and why it has stopped.
"""

import gc
import logging
import math
import os
import pickle
import select
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from swarm._execution.programs import describe_exit
from swarm.errors import SwarmError
from swarm.task_board import TaskBoard
from swarm.worker import channel, log_records
from swarm.worker.console import Lines, Message, Outlet
from swarm.worker.runner.forked import fork_program
from swarm.worker.runtime import Worker, prepare
from swarm.worker.settings import NotTransferred, Settings
from swarm.worker.supervisor.loop import StopRequest, supervise

_FINISH_SECONDS = 2.0
_CHECK_MILLISECONDS = 500


class BackgroundWorker:
    """A context manager that runs a worker out of reach of the terminal's Ctrl-C.

    At the block's end it finishes what it holds. If the block raised, whatever is still running
    two seconds later is killed and released.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker, self._parent = worker, os.getpid()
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
        if kind is None and (self._status or self._cause):
            raise self._error()

    def start(self, obstacle: str = "") -> None:
        """Start its process, without waiting for that. `obstacle` is as for `prepare`."""
        board = self._worker.board
        settings, self._console = prepare(board, self._worker._settings, obstacle)
        self._needs_trial, self._is_stopping = settings.needs_trial, False
        self._status: int | None = None
        self._cause: SwarmError | None = None
        self._is_ready_or_ended, self._has_ended = threading.Event(), threading.Event()
        self._link, theirs = channel.pair()
        with theirs:
            fds = [theirs.fileno()]
            if settings.start_method == "spawn":
                self.pid = channel.spawn(_serve, fds, board, replace(settings, owns_process=True))
            else:
                self.pid = fork_program(settings, lambda _: _serve(fds, board, settings))
        threading.Thread(target=self._listen, daemon=True).start()

    def wait_until_ready(self) -> None:
        """Wait until it has loaded its handlers. Raises SwarmError if it stops instead."""
        self._is_ready_or_ended.wait()
        if self._has_ended.is_set():
            self.check()
            self.wait_until_ready()

    def check(self) -> None:
        """Raise SwarmError if the worker has stopped, so that nobody waits for it in vain."""
        if os.getpid() != self._parent:
            return
        with self._checking:
            if self._has_ended.is_set():
                self._console.close()
                if self._is_stopping or not isinstance(self._cause, NotTransferred):
                    raise self._error()
                self.start(obstacle=str(self._cause))

    def restart(self) -> None:
        """Let it finish what it holds, and start it again with the program as that is now."""
        with self._checking:
            self.__exit__(None)
            self.__enter__()

    def stop(self, *, now: bool = False) -> None:
        """As `Worker.stop`."""
        self._allow(0 if now else math.inf)

    def close(self, seconds: float) -> None:
        """Stop it, and wait for that. Tasks still running after `seconds` are killed and released.

        The worker keeps that time itself, so it holds even if this process is killed meanwhile.
        """
        try:
            self._allow(seconds)
            self._has_ended.wait()
        except BaseException:
            self._allow(0)
            self._has_ended.wait()
            raise
        self._console.close()

    def _allow(self, seconds: float) -> None:
        self._is_stopping = True
        with suppress(OSError):
            self._link.send(channel.pack(seconds))

    def _error(self) -> SwarmError:
        reason = self._cause or f"their process {describe_exit(self._status or 0)}"
        return SwarmError(f"the workers have stopped: {reason}. Unfinished tasks stay on the board")

    def _listen(self) -> None:
        reader, poller, status = channel.Reader(self._link), select.poll(), None
        poller.register(self._link, select.POLLIN)
        with self._link, suppress(EOFError):
            # EOF alone would not show its exit, since a fork can keep the link open.
            while poller.poll(_CHECK_MILLISECONDS if status is None else 0) or status is None:
                if not reader.fill():
                    status = channel.exit_status(self.pid)
                for message in reader.messages():
                    match message:
                        case "lines", *fields:
                            self._console.put(Lines(*fields))
                        case "record", fields:
                            self._console.put(logging.makeLogRecord(fields))
                        case "error", pickled:
                            self._cause = pickle.loads(pickled)
                        case ("ready",):
                            self._is_ready_or_ended.set()
        self._status = channel.exit_status(self.pid, wait=True) if status is None else status
        for event in (self._has_ended, self._is_ready_or_ended):  # a restart replaces them
            event.set()


def _serve(fds: list[int], board: TaskBoard, settings: Settings) -> None:
    """The main function of the worker's process."""

    def send(*message: object) -> None:
        with sending, suppress(OSError):
            link.sendall(channel.pack(message))

    def show(message: Message) -> None:
        if isinstance(message, Lines):
            send("lines", *message)
        else:
            send("record", log_records.fields_of(message))

    gc.freeze()  # or, in a fork, a collection could close the parent's files
    signal.set_wakeup_fd(-1)  # an inherited descriptor belongs to the parent's event loop
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    log_records.set_levels(settings.log_levels)
    link, sending, stop = socket.socket(fileno=fds[0]), threading.Lock(), StopRequest()
    link.setblocking(True)  # whatever socket.setdefaulttimeout() says
    channel.close_in_forks(link)
    threading.Thread(target=_obey, args=(link, stop), daemon=True).start()
    try:
        supervise(board, settings, stop, Outlet(show), on_ready=partial(send, "ready"))
    except SwarmError as error:
        send("error", pickle.dumps(error))
    os._exit(0)  # the caller is waiting, and nothing here needs a shutdown


def _obey(link: socket.socket, stop: StopRequest) -> None:
    """Stop the worker as the parent says. If the parent dies without a deadline, do so at once."""
    reader, has_deadline = channel.Reader(link), False
    with suppress(EOFError):
        while reader.fill():
            for seconds in reader.messages():
                stop.make(urgent=not seconds)
                if 0 < seconds < threading.TIMEOUT_MAX:
                    has_deadline = True
                    threading.Timer(seconds, partial(stop.make, urgent=True)).start()
    if not has_deadline:
        stop.make(urgent=True)
