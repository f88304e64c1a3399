"""What the supervisor does with handlers' output. runner/capture.py is the other end.

It is masked, kept in the task's log, and passed on in whole lines to the console.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from swarm._storage import LogWriter, Store
from swarm._util.secrets import Masker
from swarm.task import Task
from swarm.worker.console import Lines, Outlet
from swarm.worker.reports import Output

_LONGEST_LINE, _MOST_UNSAVED = 8192, 1 << 16
_log = logging.getLogger("swarm.worker")


class TaskOutput:
    """The output of one attempt, or, with no task, what a runner writes outside any.

    `secrets` are the runner's, which its handlers may have added to the worker's.
    """

    def __init__(
        self, store: Store, outlet: Outlet, task: Task | None, secrets: Sequence[str]
    ) -> None:
        self._store, self._outlet, self._task = store, outlet, task
        self._maskers: dict[int, Masker] = defaultdict(partial(Masker, secrets))
        self._unsaved = bytearray()
        self._has_failed = False
        self._partial_lines: dict[int, bytes] = {}

    def add(self, output: Output) -> None:
        self._take(output.stream, self._maskers[output.stream].feed(output.data), output.level)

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
        for stream, masker in self._maskers.items():
            self._take(stream, masker.flush(), logging.INFO)
            self._show(stream, self._partial_lines.pop(stream), logging.INFO)
        self.save()

    def _take(self, stream: int, data: bytes, level: int) -> None:
        if self._task:
            self._unsaved += data
            if len(self._unsaved) > _MOST_UNSAVED:
                self.save()
        data = self._partial_lines.pop(stream, b"") + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _LONGEST_LINE:
            end = len(data)
        self._partial_lines[stream] = data[end:]
        self._show(stream, data[:end], level)

    def _show(self, stream: int, data: bytes, level: int) -> None:
        if data:
            self._outlet.put(Lines(stream, data, level, self._task.task_id if self._task else None))
