"""The output of the programs that tasks run: `.board/logs/<task_id>.log`, bounded, never synced.

A full file moves to `.old` and a new one begins, so the latest output is always there.
"""

import os

from swarm.errors import InvalidInput
from swarm.storage.directory import Directory
from swarm.task import Task, is_safe_id
from swarm.task_board import TaskBoard, store_of

MAX_FILE_BYTES = 1024 * 1024
_SUFFIXES = (".log", ".old")  # newest first


def read_log(board: TaskBoard, task_id: str, limit_bytes: int = 64 * 1024) -> str:
    """The end of what the task's programs wrote, over all its attempts; empty if there is none.

    The text is as they wrote it, and may hold escape codes.
    """
    if limit_bytes < 0:
        raise InvalidInput(f"limit_bytes must be 0 or more, not {limit_bytes!r}")
    store = store_of(board)
    task = board.get(task_id)
    if task is None or not (task.attempts or task.claim_token):
        return ""  # any file is that of a pruned task with the same id
    tail = b""
    with store.faults():
        for path in _paths(store.directory, task_id):
            tail = _tail(store.directory, path, limit_bytes - len(tail)) + tail
    return tail.decode(errors="replace")


class LogWriter:
    def __init__(self, board: TaskBoard, task: Task) -> None:
        directory = self._directory = store_of(board).directory
        self._path, self._old_path = _paths(directory, task.task_id)
        if not task.attempts:
            directory.remove(self._path)
            directory.remove(self._old_path)
        self._open()

    def write(self, data: bytes) -> None:
        system = self._directory.system
        if self._size + len(data) > MAX_FILE_BYTES:
            system.rename(self._path, self._old_path)
            self._open()
        system.write(self._file.fd, data, self._size)
        self._size += len(data)

    def _open(self) -> None:
        self._file = self._directory.open(self._path, os.O_WRONLY | os.O_CREAT)
        self._size = self._directory.system.fstat(self._file.fd).st_size


def sweep(board: TaskBoard) -> None:
    """Delete the logs of tasks that are no longer on the board."""
    store = store_of(board)
    directory = store.directory
    task_ids = {os.path.splitext(name)[0] for name in directory.names(_folder(directory))}
    for task_id in filter(is_safe_id, task_ids):
        if store.read(lambda view, key=task_id: view.locate(key)) is None:  # type: ignore[misc]
            for path in _paths(directory, task_id):
                directory.remove(path)


def _folder(directory: Directory) -> str:
    return f"{directory.meta}/logs"


def _paths(directory: Directory, task_id: str) -> list[str]:
    return [f"{_folder(directory)}/{task_id}{suffix}" for suffix in _SUFFIXES]


def _tail(directory: Directory, path: str, limit: int) -> bytes:
    try:
        file = directory.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return b""
    size = directory.system.fstat(file.fd).st_size
    return directory.system.read(file.fd, min(size, limit), max(size - limit, 0))
