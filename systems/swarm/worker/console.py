"""Showing a worker's log and its handlers' output in the program that started it.

The supervisor only queues them. Other threads write them, and may block for as long as nobody reads
a pipe.
"""

import io
import json
import logging
import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TextIO

from swarm.worker.log_records import deliver, handlers_of

STDOUT, STDERR, LOG_RECORD = 1, 2, 0  # the last is for a record that was printed on neither stream
_STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr", LOG_RECORD: "logging"}
_MOST_QUEUED_BYTES, _BYTES_PER_MESSAGE = 32 << 20, 200
_PATIENCE_SECONDS = 2.0  # with a reader that takes nothing, once the worker has stopped
_PAUSE_SECONDS = 0.1
_FACTS = ("event", "task_ids", "run_id", "stream", "retry_at", "types", "commit", "lines")
_log = logging.getLogger("swarm.worker")
_output_log = logging.getLogger("swarm.worker.output")

_writing: dict[int, threading.Lock] = defaultdict(threading.Lock)  # by stream
os.register_at_fork(after_in_child=_writing.clear)


class Lines(NamedTuple):
    """Whole lines that a runner wrote, for a task or outside any."""

    stream: int
    data: bytes
    level: int
    task_id: str | None


Message = Lines | logging.LogRecord


class Outlet:
    """Passes messages to `show` without ever waiting. Beyond a limit it drops them, and says so.

    It says so in `log`, which by default is itself.
    """

    def __init__(self, show: Callable[[Any], object], log: "Outlet | None" = None) -> None:
        self._show, self._log = show, log or self
        self._changed = threading.Condition()
        self._messages: deque[Message] = deque()  # the first stays here while it is being shown
        self._bytes = self._dropped = 0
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

    def close(self, is_urgent: Callable[[], bool] = lambda: False) -> None:
        """Wait for what is queued, for as long as it is being read."""
        first, deadline = None, 0.0
        if self._is_closed:
            return
        with self._changed:
            while self._messages:
                if first is None or (first is not self._messages[0] and not is_urgent()):
                    first, deadline = self._messages[0], time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() >= deadline:
                    break
                self._changed.wait(_PAUSE_SECONDS)
            self._is_closed = True
            self._dropped += sum(map(_count_lines, self._messages))
            self._changed.notify_all()
        if self._dropped:
            self._report_dropped()
        elif self._thread:
            self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._messages or self._is_closed)
                if self._is_closed:
                    return
            with suppress(Exception):  # a user's stream or logging handler may be broken
                self._show(self._messages[0])
            with self._changed:
                self._bytes -= _size(self._messages.popleft())
                if not (self._messages or self._is_closed):
                    if self._dropped:
                        self._report_dropped()
                    self._changed.notify_all()

    def _report_dropped(self) -> None:
        count, self._dropped = self._dropped, 0
        text = f"{count} lines were not shown, since nobody read them in time"
        text += "; tasks' logs have theirs"
        facts = {"event": "dropped", "lines": count}
        self._log.put(_log.makeRecord(_log.name, logging.WARNING, "", 0, text, (), None, "", facts))


class Console(Outlet):
    """This process's streams and logging. `handlers` are those that runners have stand-ins for.

    If stdout and stderr are different files, stdout has a queue of its own, so that the log goes on
    while nobody reads stdout.
    """

    def __init__(self, handlers: Sequence[logging.Handler] = ()) -> None:
        super().__init__(self._log_message)
        self._handlers = handlers
        self._stdout: Outlet | None = Outlet(_print, log=self)
        with suppress(OSError):
            if os.path.sameopenfile(STDOUT, STDERR):
                self._stdout = None

    def put(self, message: Message) -> None:
        if self._stdout and isinstance(message, Lines) and message.stream == STDOUT:
            self._stdout.put(message)
        super().put(message)

    def close(self, is_urgent: Callable[[], bool] = lambda: False) -> None:
        if self._stdout:
            self._stdout.close(is_urgent)
        super().close(is_urgent)

    def _log_message(self, message: Message) -> None:
        if not isinstance(message, Lines):
            with _writing[LOG_RECORD]:
                deliver(message, self._handlers)
            return
        stream, data, level, task_id = message
        if stream == LOG_RECORD and logging.getLogger("swarm").propagate:
            return  # the worker's log goes where the record itself went
        if stream == STDERR or (stream == STDOUT and not self._stdout):
            _print(message)
        if _output_log.isEnabledFor(level):
            facts: dict[str, object] = {"event": "output", "stream": _STREAM_NAMES[stream]}
            prefix = ""
            if task_id:
                facts["task_ids"], prefix = [task_id], f"task {task_id}: "
            with _writing[LOG_RECORD]:
                for line in filter(None, data.splitlines()):
                    text = line.decode(errors="replace")
                    _output_log.log(level, "%s%s", prefix, text, extra=facts)


@contextmanager
def consoles_paused() -> Iterator[bool]:
    """Keeps a fork from copying a file's lock and buffer in the middle of a console's write.

    Gives False if a write is stuck, so that the streams cannot be used.
    """
    locks = [_writing[stream] for stream in _STREAM_NAMES]
    held = [lock for lock in locks if lock.acquire(timeout=_PAUSE_SECONDS)]
    try:
        yield held == locks
    finally:
        for lock in held:
            lock.release()


def _print(lines: Lines) -> None:
    target = sys.stdout if lines.stream == STDOUT else sys.stderr
    if not _is_log_shown_on(target):  # or they would appear twice
        with _writing[lines.stream]:
            _write(target, lines.data)


def _write(target: TextIO, data: bytes) -> None:
    """Write UTF-8 text, or any other bytes, to a stream.

    A plain stream is bypassed: Python cannot exit while a thread is stuck with that stream's lock.
    """
    fd = None
    with suppress(OSError, ValueError):
        fd = target.fileno() if type(target) is io.TextIOWrapper else None
    with suppress(AttributeError, OSError, ValueError):  # it may be closed, or None
        if fd:
            with suppress(UnicodeError):
                data = data.decode().encode(target.encoding, target.errors or "strict")
            unsent = memoryview(data)
            while unsent:
                unsent = unsent[os.write(fd, unsent) :]
        else:
            target.write(data.decode(errors="replace"))
            target.flush()


def _is_log_shown_on(target: TextIO) -> bool:
    for handler in handlers_of(_output_log) if _output_log.isEnabledFor(logging.INFO) else ():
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


def log_to_stderr(style: str, level: str) -> None:
    """Send swarm's log to stderr. The root logger is left for the task handlers to configure."""
    logger = logging.getLogger("swarm")
    logger.handlers = [_JsonHandler() if style == "json" else _TextHandler()]
    logger.propagate = False
    logger.setLevel(level.upper())
    _output_log.setLevel(logging.INFO)  # prints are never hidden


class _TextHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """It holds no lock while it writes, so that the process can exit though nobody reads."""

    def handle(self, record: logging.LogRecord) -> bool:
        if record.exc_info:  # one that comes from a runner has only the text
            record.exc_text = logging.Formatter().formatException(record.exc_info)
        _write(self.stream, f"{self.format(record)}\n".encode(errors="backslashreplace"))
        return True

    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()
        if not text.isprintable():  # it may come from a task
            text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        return "\n".join(filter(None, [f"{moment} {record.levelname:<7} {text}", record.exc_text]))


class _JsonHandler(_TextHandler):
    def format(self, record: logging.LogRecord) -> str:
        level, text = record.levelname.lower(), record.getMessage()
        line = {"time": record.created, "level": level, "message": text, "event": "message"}
        line |= {name: vars(record)[name] for name in _FACTS if name in vars(record)}
        if record.exc_text:
            line["traceback"] = record.exc_text
        return json.dumps(line, default=str)
