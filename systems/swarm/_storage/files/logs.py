"""The output of handlers and programs: `.board/logs/<task_id>.log`, bounded, never synced.

A full file moves to `.old` and a new one begins, so the latest output is always there.
"""

import os
import sys
from contextlib import suppress

from swarm._storage.files.directory import Directory
from swarm._storage.files.os_calls import File
from swarm.task import Task, is_safe_id

MAX_FILE_BYTES = 1024 * 1024
_SUFFIXES = (".log", ".old")  # newest first


class LogWriter:
    """Without `append`, a task's first attempt removes the log of an earlier task with its id."""

    def __init__(self, directory: Directory, task: Task, *, append: bool = False) -> None:
        self._directory = directory
        self._path, self._old_path = _paths(directory, task.task_id)
        if not (append or task.attempts):
            remove(directory, task.task_id)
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


class LogReader:
    """Gives what was written since its last `read`, beginning with the last `earlier_bytes`."""

    def __init__(self, directory: Directory, task_id: str, earlier_bytes: int) -> None:
        self._directory = directory
        self._paths = _paths(directory, task_id)
        self._limit = earlier_bytes
        # The file last read stays open, so that no new file gets its inode number.
        self._file: File | None = None
        self._inode, self._offset = -1, 0

    def read(self) -> bytes:
        system = self._directory.system
        # Opened anew each time, since a kept descriptor can be stale on a shared mount. If the
        # log is rotated between the two opens, both are the same file.
        files = {}
        for path in self._paths:
            with suppress(FileNotFoundError):
                file = self._directory.open(path, os.O_RDONLY)
                status = system.fstat(file.fd)
                files[status.st_ino] = file, status.st_size
        data, last_inode, last_offset = b"", self._inode, self._offset
        for index, (inode, (file, size)) in enumerate(files.items()):
            start = max(last_offset if inode == last_inode else 0, size - self._limit + len(data))
            data = system.read(file.fd, max(size - start, 0), start) + data
            if index == 0:
                self._file, self._inode, self._offset = file, inode, size
            if inode == last_inode:
                break
        self._limit = sys.maxsize
        return data


def task_ids(directory: Directory) -> set[str]:
    """Of the tasks that have a log."""
    stems = (os.path.splitext(name)[0] for name in directory.names(_folder(directory)))
    return set(filter(is_safe_id, stems))


def remove(directory: Directory, task_id: str) -> None:
    for path in _paths(directory, task_id):
        directory.remove(path)


def tail(directory: Directory, task_id: str, limit: int) -> bytes:
    return LogReader(directory, task_id, limit).read()


def _folder(directory: Directory) -> str:
    return f"{directory.meta}/logs"


def _paths(directory: Directory, task_id: str) -> list[str]:
    return [f"{_folder(directory)}/{task_id}{suffix}" for suffix in _SUFFIXES]
