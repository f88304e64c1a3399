"""The task and record files that one transaction has read, and those that it will write."""

import os

from swarm._storage.files import quarantine
from swarm._storage.files.directory import SUFFIX, Directory, NotAFile
from swarm._storage.files.os_calls import File
from swarm._storage.index.head import Head
from swarm._storage.index.rows import fold_id
from swarm._storage.views import items
from swarm._storage.views.items import Found

_LARGE_FILE = 16 * 1024  # above this, a file is rewritten only from the first byte that changed


class StagedFiles:
    """By key. Nothing is written before `apply`.

    A file that was read stays open, so that writing it needs no second opening. On a shared mount
    each opening is a round trip.
    """

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self.found: dict[str, bytes] = {}  # as on disk; empty if there is no file to overwrite
        self.writes: dict[str, bytes | None] = {}  # None deletes
        self._evictions: dict[str, str] = {}
        self._open: dict[str, File] = {}
        self._listed: set[str] | None = None  # the folded ids of all task files, if they are known

    def list_tasks(self) -> None:
        """Read the directory once, in place of looking for each of many files that are absent."""
        self._listed = {fold_id(name[: -len(SUFFIX)]) for name in self._directory.json_files()}

    def read(self, key: str) -> Found:
        directory, listed = self._directory, self._listed
        if listed is not None and fold_id(key) not in listed and not items.is_record(key):
            directory.count_work()
            self.found[key] = b""
            return None
        try:
            data = directory.read(directory.path(key), self._open)
        except NotAFile as problem:
            self.found[key] = b""
            return problem
        self.found[key] = data or b""
        return data

    def forget(self, key: str) -> None:
        self.found.pop(key, None)
        self._open.pop(self._directory.path(key), None)

    def close(self) -> None:
        self._open.clear()

    def evict(self, key: str, reason: str) -> None:
        """Have the file moved to quarantine, before any new one takes its name."""
        self.forget(key)
        self._evictions[key], self.found[key] = reason, b""

    def apply(self, head: Head) -> None:
        directory, found, writes = self._directory, self.found, self.writes
        renames = self._evictions or not (all(writes.values()) and all(map(found.get, writes)))
        # Keep `head.listed` current across our own new files, unless another program added one too.
        was_listed = renames and head.listed and head.listed == directory.modified()
        for key, reason in self._evictions.items():
            quarantine.evict(directory, key, reason)
        emptied = set()
        for key, data in writes.items():
            path = directory.path(key)
            file = self._open.pop(path, None)
            if data is None:
                del file  # NFS would rename a file that is open, and not delete it
                directory.remove(path)
                emptied.add(os.path.dirname(path))
            elif (old := found.get(key)) is None:
                directory.write(path, data)
            else:
                start = items.first_difference(old, data) if len(old) > _LARGE_FILE else 0
                directory.write(path, data, len(old), start, file)
        for folder in emptied:  # or a power cut would bring the file back as a new task
            if directory.exists(folder):
                directory.system.sync_directory(folder)
        if renames:
            head.listed = directory.modified() if was_listed else 0
