"""What the supervisor does with handlers' output. capture.py is the other end.

It is kept in the task's log, and goes line by line to the worker's log under the task's id. It also
goes on to the worker's own stdout or stderr, unless the worker's log is shown there.
"""

import io
import logging
import os
import sys
from contextlib import suppress
from typing import TextIO

from swarm._storage import LogWriter, Store
from swarm.task import Task
from swarm.worker.reports import LOG_RECORD, STDERR, STDOUT, Output
from swarm.worker.runner.capture import handlers_of

_LONGEST_LINE, _MOST_UNSAVED = 8192, 1 << 16
_STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr", LOG_RECORD: "logging"}
_log = logging.getLogger("swarm.worker")
_output_log = logging.getLogger("swarm.worker.output")


class TaskOutput:
    """The output of one attempt, or, with no task, what a runner writes outside any."""

    def __init__(self, store: Store, task: Task | None) -> None:
        self._store, self._task = store, task
        self._unsaved = bytearray()
        self._has_failed = False
        self._partial_lines: dict[int, bytes] = {}

    def add(self, output: Output) -> None:
        if self._task:
            self._unsaved += output.data
            if len(self._unsaved) > _MOST_UNSAVED:
                self.save()
        data = self._partial_lines.pop(output.stream, b"") + output.data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _LONGEST_LINE:
            end = len(data)
        self._partial_lines[output.stream] = data[end:]
        self._show(output.stream, data[:end], output.level)

    def save(self) -> None:
        """Append the unsaved output to the task's log.

        The file is opened each time, since thousands of tasks can be running.
        """
        data, self._unsaved = bytes(self._unsaved), bytearray()
        if data and self._task and not self._has_failed:
            try:
                LogWriter(self._store.directory, self._task, append=True).write(data)
            except OSError as error:
                self._has_failed = True
                _log.warning("the log of task %s ends here: %s", self._task.task_id, error)

    def close(self) -> None:
        self.save()
        for stream, data in self._partial_lines.items():
            self._show(stream, data, logging.INFO)
        self._partial_lines.clear()

    def _show(self, stream: int, data: bytes, level: int) -> None:
        if not data:
            return
        if stream == LOG_RECORD:
            if logging.getLogger("swarm").propagate:
                return  # the worker's log goes where the record itself went
        elif not _is_log_shown_on(target := sys.stdout if stream == STDOUT else sys.stderr):
            _write(target, data)
        if _output_log.isEnabledFor(level):
            facts: dict[str, object] = {"event": "output", "stream": _STREAM_NAMES[stream]}
            prefix = ""
            if self._task:
                facts["task_ids"], prefix = [self._task.task_id], f"task {self._task.task_id}: "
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


def _write(target: TextIO, data: bytes) -> None:
    with suppress(AttributeError, OSError, ValueError):  # it may be closed, or None
        try:
            target.write(data.decode())  # as text, for a user's wrapper or encoding
        except UnicodeError:
            if hasattr(target, "buffer"):
                target.flush()
                target.buffer.write(data)
            else:
                target.write(data.decode(errors="replace"))
        target.flush()
