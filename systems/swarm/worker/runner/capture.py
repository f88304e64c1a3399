"""Catching what handlers print and log, inside a runner. worker/logs.py is the other end.

Python's streams are replaced, and each write is reported under the task whose context made it.
Descriptors 1 and 2 are pipes to the supervisor, for child processes, C code and other threads.
"""

import io
import logging
import os
import select
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from swarm._util.secrets import secrets_among
from swarm.worker.channel import flush
from swarm.worker.console import LOG_RECORD, STDERR, STDOUT
from swarm.worker.log_records import StandIn, all_loggers, handlers_of, is_ours

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_DRAIN_SECONDS, _DRAIN_POLL_SECONDS = 1.0, 0.0005
_LONGEST_WRITE = 1 << 16
_BASIC_FORMATTER = logging.Formatter(logging.BASIC_FORMAT)

Report = Callable[[int, bytes, int], bool]  # given a stream, some output and its logging level


class Capture:
    """Redirects this process's output for good.

    `pipes` are the reading and writing ends for stdout, and then for stderr. `report` sends output
    under the current task, and returns False if it cannot. Unless `can_use_streams`, the streams
    that a fork has inherited are never touched: they may be locked, or hold the parent's output.
    """

    def __init__(self, pipes: Sequence[int], report: Report, can_use_streams: bool) -> None:
        self._report, self._unread = report, select.poll()
        # These are kept, since a stream that is freed may close its descriptor.
        self._inherited = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
        self._writing_ends = (STDOUT, pipes[1]), (STDERR, pipes[3])
        for fd, end in self._writing_ends:
            os.dup2(end, fd)
        for end in pipes[::2]:
            self._unread.register(end, select.POLLIN)
        self._streams = sys.stdout, sys.stderr = self._open(STDOUT), self._open(STDERR)
        self._referenced: tuple[object, ...] = ()
        if can_use_streams:
            self._referenced = self._inherited[2:]  # code may have kept references to these
            with suppress(AttributeError, ValueError):
                sys.__stdout__.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        else:
            sys.__stdout__, sys.__stderr__ = self._streams  # type: ignore[misc]
        for handler in (each for logger in all_loggers() for each in logger.handlers):
            for old, new in zip(self._inherited, self._streams, strict=False):
                if vars(handler).get("stream") is old:
                    vars(handler)["stream"] = new  # `setStream` would flush the old one
        self._keep_log_records()

    def end_task(self) -> None:
        """Flush what is buffered, and put back a stream or a descriptor that the task closed."""
        for fd, end in self._writing_ends:
            try:
                os.get_inheritable(fd)
            except OSError:
                os.dup2(end, fd)
        for stream in self._referenced:
            flush(stream)
        if sys.stdout is not self._streams[0] and not flush(sys.stdout):
            sys.stdout = self._open(STDOUT)
        if sys.stderr is not self._streams[1] and not flush(sys.stderr):
            sys.stderr = self._open(STDERR)

    def await_drained(self) -> None:
        """Wait until the supervisor has read the pipes. Only one thread may call it at a time.

        This comes before every report, which is how the supervisor knows whose output it reads.
        """
        deadline = None
        while self._unread.poll(0):
            deadline = deadline or time.monotonic() + _DRAIN_SECONDS
            if time.monotonic() > deadline:
                return
            time.sleep(_DRAIN_POLL_SECONDS)

    def _open(self, fd: int) -> "_TaskStream":
        # A file name that is not UTF-8 is printed as its own bytes.
        errors = "surrogateescape" if fd == STDOUT else "backslashreplace"
        return _TaskStream(_TaskWriter(fd, self._report), "utf-8", errors, write_through=True)

    def _keep_log_records(self) -> None:
        """Report the records that are printed on neither stream, such as those bound for a file.

        A handler on the root logger would make `logging.basicConfig` do nothing, and would itself
        be removed by `logging.config`. A record factory would see what filters have yet to hide.
        """
        call_handlers = logging.Logger.callHandlers

        def call_and_keep(logger: logging.Logger, record: logging.LogRecord) -> None:
            call_handlers(logger, record)
            if not is_ours(logger):
                with suppress(Exception):  # logging reports a bad format string itself
                    if line := _unprinted_line(logger, record):
                        data = f"{line}\n".encode(errors="backslashreplace")
                        self._report(LOG_RECORD, data, record.levelno)

        logging.Logger.callHandlers = call_and_keep  # type: ignore[method-assign,assignment]


class _TaskWriter(io.BufferedIOBase):
    def __init__(self, fd: int, report: Report) -> None:
        self._fd, self._report = fd, report
        self.name = "<stdout>" if fd == STDOUT else "<stderr>"

    def write(self, data: "ReadableBuffer") -> int:
        whole = rest = memoryview(data).cast("B")
        while chunk := bytes(rest[:_LONGEST_WRITE]):
            is_reported = self._report(self._fd, chunk, logging.INFO)
            rest = rest[len(chunk) if is_reported else os.write(self._fd, chunk) :]
        return len(whole)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        """Do nothing, since other tasks share the stream."""


class _TaskStream(io.TextIOWrapper):
    mode = "w"


def watch_for_secrets(announce: Callable[[tuple[str, ...]], object]) -> None:
    """Announce each secret that is put into the environment from now on, as from a `.env` file."""
    put = os.putenv

    def put_and_announce(name: Any, value: Any) -> None:
        put(name, value)
        if secrets := secrets_among([(os.fsdecode(name), os.fsdecode(value))]):
            announce(secrets)

    os.putenv = put_and_announce  # `os.environ` calls it


def _unprinted_line(logger: logging.Logger, record: logging.LogRecord) -> str | None:
    """The record as its first handler writes it, since filters and formatters may hide secrets.

    None if it is printed, if all its handlers' filters drop it, or if those stayed in the program.
    """
    configured = list(handlers_of(logger)) or filter(None, [logging.lastResort])
    handlers = [
        handler
        for handler in configured
        if record.levelno >= handler.level and not isinstance(handler, logging.NullHandler)
    ]
    if any(map(_prints, handlers)):
        return None
    if not handlers:
        return _BASIC_FORMATTER.format(record)
    for handler in handlers:
        if isinstance(handler, StandIn) and not handler.is_faithful:
            return None
        if passed := handler.filter(own := copy(record)):
            own = passed if isinstance(passed, logging.LogRecord) else own
            return (handler.formatter or _BASIC_FORMATTER).format(own)
    return None


def _prints(handler: logging.Handler) -> bool:
    with suppress(AttributeError, OSError, ValueError):
        return handler.stream.fileno() in (STDOUT, STDERR)  # type: ignore[attr-defined]
    return False
