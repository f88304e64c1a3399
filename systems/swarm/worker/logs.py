"""A task's log: writing what its handlers print, and reading it."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from swarm._storage import LogWriter, Store, logs
from swarm._util.secrets import Masker
from swarm.errors import InvalidInput
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of
from swarm.worker.console import Lines, Outlet

_LONGEST_LINE, _MOST_UNSAVED = 8192, 1 << 16
_log = logging.getLogger("swarm.worker")


def read_log(board: TaskBoard, task_id: str, limit_bytes: int = 64 * 1024) -> str:
    """The end of what the task's handlers and programs wrote, over all its attempts, if anything.

    The text is as they wrote it, and may hold escape codes.
    """
    if limit_bytes < 0:
        raise InvalidInput(f"limit_bytes must be 0 or more, not {limit_bytes!r}")
    store = store_of(board)
    task = board.get(task_id)
    if task is None or not (task.attempts or task.claim_token):
        return ""  # any file is that of a pruned task with the same id
    with store.faults():
        data = logs.tail(store.directory, task_id, limit_bytes)
    if not data and task.argv and isinstance(task.result, dict):  # a quick command has no file
        data = str(task.result.get("output", "")).encode()[-limit_bytes:][:limit_bytes]
    return data.decode(errors="replace")


class TaskOutput:
    """The output of one attempt, or, with no task, what a runner writes outside any.

    It is masked, kept in the task's log, and passed on in whole lines to the outlet. `secrets` are
    those that the runner's handlers have added to the worker's.
    """

    def __init__(
        self, store: Store, outlet: Outlet, task: Task | None, secrets: Sequence[str]
    ) -> None:
        self._store, self._outlet, self._task = store, outlet, task
        self._maskers: dict[int, Masker] = defaultdict(partial(Masker, secrets))
        self._unsaved, self._has_failed = bytearray(), False
        self._partial_lines: dict[int, bytes] = {}

    def add(self, stream: int, data: bytes, level: int = logging.INFO, last: bool = False) -> None:
        masker = self._maskers[stream]
        data = masker.flush() if last else masker.feed(data)
        self._unsaved += data
        if last or len(self._unsaved) > _MOST_UNSAVED:
            self.save()
        data = self._partial_lines.pop(stream, b"") + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if last or len(data) - end > _LONGEST_LINE:
            end = len(data)
        self._partial_lines[stream] = data[end:]
        if end:
            task_id = self._task.task_id if self._task else None
            self._outlet.put(Lines(stream, data[:end], level, task_id))

    def save(self) -> None:
        """Append to the task's log, which is opened each time: thousands may be running."""
        data, self._unsaved = bytes(self._unsaved), bytearray()
        if data and self._task and not self._has_failed:
            try:
                LogWriter(self._store.directory, self._task, append=True).write(data)
            except OSError as error:
                self._has_failed = True
                _log.warning("the log of task %s ends here: %s", self._task.task_id, error)

    def close(self) -> None:
        for stream in self._maskers:
            self.add(stream, b"", last=True)
