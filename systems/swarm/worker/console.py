"""Showing a worker's log and its handlers' output in the program that started it.

The supervisor only queues them, in an `Outlet`. Threads pass them to a `Console`, which may block
for as long as nobody reads a pipe.
"""

import io
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TextIO

from swarm.worker.log_records import deliver, handlers_of
from swarm.worker.reports import LOG_RECORD, STDERR, STDOUT

_MOST_QUEUED_BYTES, _BYTES_PER_MESSAGE = 32 << 20, 200
PATIENCE_SECONDS = 2.0  # with a reader that takes nothing, once the worker has stopped
_PAUSE_SECONDS = 0.1
_STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr", LOG_RECORD: "logging"}
_log = logging.getLogger("swarm.worker")
_output_log = logging.getLogger("swarm.worker.output")


class Lines(NamedTuple):
    """Whole lines that a runner wrote, for a task or outside any."""

    stream: int
    data: bytes
    level: int
    task_id: str | None
    to_stream: bool = True
    to_log: bool = True


Message = Lines | logging.LogRecord


class Console:
    """This process's streams and logging. `handlers` are those that runners have stand-ins for."""

    def __init__(self, handlers: Sequence[logging.Handler] = ()) -> None:
        self._handlers = handlers

    def show(self, message: Message) -> None:
        with _activity.showing(), suppress(Exception):  # a user's stream or handler may be broken
            if isinstance(message, Lines):
                _show_lines(message)
            else:
                deliver(message, self._handlers)


class Outlet:
    """Passes messages to `show` without ever waiting. Beyond a limit it drops them, and says so.

    If stdout and stderr are different files, each has a queue, so that the log goes on while nobody
    reads stdout. `is_one_queue` is for a `show` that leads to one place.
    """

    def __init__(self, show: Callable[[Message], object], *, is_one_queue: bool = False) -> None:
        with suppress(OSError):
            is_one_queue = is_one_queue or os.path.sameopenfile(STDOUT, STDERR)
        self._log = _Queue(show, self._report_dropped)
        self._stdout = self._log if is_one_queue else _Queue(show, self._report_dropped)

    def put(self, message: Message) -> None:
        if (
            isinstance(message, Lines)
            and message.stream == STDOUT
            and self._stdout is not self._log
        ):
            self._stdout.put(message._replace(to_log=False))
            message = message._replace(to_stream=False)
        self._log.put(message)

    def close(self, is_urgent: Callable[[], bool]) -> None:
        """Wait for what is queued, for as long as it is being read."""
        self._stdout.close(is_urgent)
        self._log.close(is_urgent)

    def _report_dropped(self, count: int) -> None:
        text = "%d lines were not shown, since nobody read them in time; tasks' logs have theirs"
        facts = {"event": "dropped", "lines": count}
        self.put(
            _log.makeRecord(_log.name, logging.WARNING, "", 0, text, (count,), None, "", facts)
        )


class _Queue:
    """Messages, and the thread that shows them, which starts with the first."""

    def __init__(self, show: Callable[[Message], object], dropped: Callable[[int], None]) -> None:
        self._show, self._report_dropped = show, dropped
        self._changed = threading.Condition()
        self._messages: deque[Message] = deque()  # the first stays here while it is being shown
        self._bytes = self._dropped = self._shown = 0
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def put(self, message: Message) -> None:
        with self._changed:
            if self._bytes > _MOST_QUEUED_BYTES:
                self._dropped += _count_lines(message)
            elif not self._is_closed:
                self._messages.append(message)
                self._bytes += _size(message)
                self._changed.notify_all()
                if self._thread is None:
                    self._thread = threading.Thread(target=self._run, name="swarm", daemon=True)
                    self._thread.start()

    def close(self, is_urgent: Callable[[], bool]) -> None:
        shown, deadline = -1, 0.0
        with self._changed:
            while self._messages and not self._is_closed:
                if shown < 0 or (shown != self._shown and not is_urgent()):
                    shown, deadline = self._shown, time.monotonic() + PATIENCE_SECONDS
                if time.monotonic() >= deadline:
                    break
                self._changed.wait(_PAUSE_SECONDS)
            self._is_closed = True
            dropped = self._dropped + sum(map(_count_lines, self._messages))
            self._changed.notify_all()
        if dropped:
            self._report_dropped(dropped)
        elif self._thread:
            self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._messages or self._is_closed)
                if self._is_closed:
                    return
                message = self._messages[0]
            self._show(message)
            with self._changed:
                self._bytes -= _size(self._messages.popleft())
                self._shown += 1
                if not self._messages:
                    if self._dropped and not self._is_closed:
                        self._report_dropped(self._dropped)
                        self._dropped = 0
                    self._changed.notify_all()


class _Activity:
    """Keeps a fork from copying a file's lock and buffer in the middle of a console's write."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    @contextmanager
    def showing(self) -> Iterator[None]:
        with self._changed:
            self._count += 1
        try:
            yield
        finally:
            with self._changed:
                self._count -= 1
                self._changed.notify_all()

    @contextmanager
    def paused(self) -> Iterator[bool]:
        """Let no write begin. Gives False if one is stuck, so that the streams cannot be used."""
        with self._changed:
            yield self._changed.wait_for(lambda: not self._count, _PAUSE_SECONDS)

    def _reset(self) -> None:
        self._changed, self._count = threading.Condition(), 0


_activity = _Activity()
consoles_paused = _activity.paused


def write(target: TextIO, data: bytes) -> None:
    """Write UTF-8 text, or any other bytes, to a stream.

    A plain stream is bypassed: Python cannot exit while a thread is stuck with that stream's lock.
    """
    with suppress(AttributeError, OSError, ValueError):  # it may be closed, or None
        if fd := _descriptor_of(target):
            with suppress(UnicodeError):
                data = data.decode().encode(target.encoding, target.errors or "strict")
            unsent = memoryview(data)
            while unsent:
                unsent = unsent[os.write(fd, unsent) :]
        else:
            target.write(data.decode(errors="replace"))
            target.flush()


def _descriptor_of(stream: TextIO) -> int | None:
    with suppress(OSError):
        return stream.fileno() if type(stream) is io.TextIOWrapper else None
    return None


def _show_lines(lines: Lines) -> None:
    """Log each line under its task's id, and write it out unless the log is shown there."""
    stream, data, level, task_id, to_stream, to_log = lines
    target = sys.stdout if stream == STDOUT else sys.stderr
    if stream == LOG_RECORD:
        if logging.getLogger("swarm").propagate:
            return  # the worker's log goes where the record itself went
    elif to_stream and not _is_log_shown_on(target):
        write(target, data)
    if to_log and _output_log.isEnabledFor(level):
        facts: dict[str, object] = {"event": "output", "stream": _STREAM_NAMES[stream]}
        prefix = ""
        if task_id:
            facts["task_ids"], prefix = [task_id], f"task {task_id}: "
        for line in filter(None, data.splitlines()):
            _output_log.log(level, "%s%s", prefix, line.decode(errors="replace"), extra=facts)


def _is_log_shown_on(target: TextIO) -> bool:
    if _output_log.isEnabledFor(logging.INFO):
        for handler in handlers_of(_output_log):
            if isinstance(handler, logging.StreamHandler) and handler.level <= logging.INFO:
                with suppress(AttributeError, OSError, ValueError):
                    if handler.stream is target or (
                        isinstance(target, io.TextIOWrapper)  # a user's wrapper may keep a copy
                        and os.path.sameopenfile(handler.stream.fileno(), target.fileno())
                    ):
                        return True
    return False


def _size(message: Message) -> int:
    text = message.data if isinstance(message, Lines) else str(message.msg)
    return len(text) + _BYTES_PER_MESSAGE


def _count_lines(message: Message) -> int:
    return (message.data.count(b"\n") or 1) if isinstance(message, Lines) else 1
