"""The board's directory: where things lie, and how whole files are read and written.

A *key* is a file's path below the board without `.json`: a task's id, or `records/agents/ada`.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from swarm._storage.files.os_calls import File, System
from swarm._util.validation import MAX_BYTES
from swarm.errors import StorageError

RECORDS = "records"
SUFFIX = ".json"
# Room above the limit on what users store, for the attempts and claims that the board adds.
MAX_FILE_BYTES = 2 * MAX_BYTES
_FIRST_READ = 8192
_FILES_PER_PROGRESS_REPORT = 64
_KEPT_OPEN = 256
# Opening for reading alone may yet work, once the files that we keep open are closed.
_ONLY_TO_READ = {errno.EACCES, errno.EPERM, errno.EROFS, errno.EMFILE, errno.ENFILE}
_NOT_A_FILE = {errno.ELOOP, errno.EISDIR, errno.ESPIPE, errno.ENXIO}


class NotAFile(Exception):
    """The name belongs to a link, a folder, a FIFO or the like, or to a file that is too large."""


class Directory:
    """If the board's directory is writable by its group, so is all that is made in it.

    The umask decides the rest.
    """

    def __init__(self, path: Path, system: System) -> None:
        self.system = system
        self.root = os.path.realpath(path)
        self.meta = f"{self.root}/.board"
        self.lock_path = f"{self.meta}/lock"
        self.is_shared = False  # whether other hosts may use it, so that calls are round trips
        self.on_progress: Callable[[], None] | None = None  # called after every few files
        self._unreported = 0
        self._group: int | None = None
        self._to_keep = os.O_RDWR  # the flags for a file that is read and may then be written
        self._identity: tuple[int, int] | None = None  # of the folder that `create` found or made
        self._must_be_board = False

    def create(self) -> None:
        """Make the directory if it is missing. Nothing else does."""
        self._make_with_parents(self.root)
        status = self.notice_group()
        self._identity, self._must_be_board = (status.st_dev, status.st_ino), True

    def reopen(self) -> None:
        """In place of `create`, for a board that another object had open. It may be gone."""
        self._must_be_board = True
        if self.exists(self.root):
            self.notice_group()

    def notice_group(self) -> os.stat_result:
        status = self.system.stat(self.root)
        self._group = status.st_gid if status.st_mode & stat.S_IWGRP else None
        if self._group is None and status.st_uid == os.geteuid():  # only a file's owner may ask
            self._to_keep |= getattr(os, "O_NOATIME", 0)  # spares each read a write to the inode
        return status

    def path(self, key: str) -> str:
        return f"{self.root}/{key}{SUFFIX}"

    def modified(self) -> int:
        """Changes whenever a name is added to the board's directory or leaves it."""
        return self.system.stat(self.root).st_mtime_ns

    def names(self, folder: str) -> list[str]:
        try:
            return self.system.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def exists(self, path: str) -> bool:
        try:
            self.system.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def json_files(self, folder: str = "") -> list[str]:
        """The names that end in `.json`, in any case. Editors' backups and hidden files do not."""
        return [
            name
            for name in self.names(f"{self.root}/{folder}")
            if name[-5:].lower() == SUFFIX and not name.startswith(".")
        ]

    def make_folder(self, path: str) -> None:
        """Make a folder in the board, and any missing above it. A link in its place is refused."""
        self._require_board()
        self._make_with_parents(path)

    def open(self, path: str, flags: int) -> File:
        """Open a file. With O_CREAT, its folder is made as well."""
        try:
            file = self._open(path, flags)
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
            self.make_folder(os.path.dirname(path))
            file = self._open(path, flags)
        if flags & os.O_CREAT and self._group is not None:
            self._share(file.fd, stat.S_IRGRP | stat.S_IWGRP)
        return file

    def read(self, path: str, kept: dict[str, File] | None = None) -> bytes | None:
        """A file's bytes, or None if it is missing. Raises NotAFile.

        Unless `kept` is full, the file is left open there under its path, to be handed to `write`.
        """
        system = self.system
        self.count_work()
        try:
            if kept is not None and len(kept) < _KEPT_OPEN:
                try:
                    file = File(system, system.open(path, self._to_keep))
                except OSError as error:
                    if error.errno == errno.ENOENT:
                        return None
                    if error.errno not in _ONLY_TO_READ:
                        raise
                    kept.clear()
                else:
                    data = system.read(file.fd, _FIRST_READ, 0)
                    kept[path] = file
                    return data if len(data) < _FIRST_READ else self._read_large(file.fd)
            fd = system.open(path, os.O_RDONLY)
            try:
                data = system.read(fd, _FIRST_READ, 0)
                return data if len(data) < _FIRST_READ else self._read_large(fd)
            finally:
                system.close(fd)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno in _NOT_A_FILE:
                raise NotAFile("it is not a regular file") from None
            error.filename = path
            raise

    def write(
        self,
        path: str,
        data: bytes,
        old_size: int | None = None,
        start: int = 0,
        file: File | None = None,
    ) -> None:
        """Overwrite in place, unsynced. Knowing `old_size` saves a truncation.

        The file is known to have the bytes before `start` already, and `file` is it, open.
        Replacing the file, or opening it with O_TRUNC, makes ext4 flush it at 20 times the cost.
        """
        if file is None:
            try:
                file = self.open(path, os.O_WRONLY if old_size else os.O_WRONLY | os.O_CREAT)
            except (PermissionError, FileNotFoundError):
                # An editor removed it or gave it to another user, but we can still replace it.
                self.remove(path)
                file, start = self.open(path, os.O_WRONLY | os.O_CREAT), 0
        self.system.write(file.fd, data[start:], start)
        if old_size is None or old_size > len(data):
            self.system.truncate(file.fd, len(data))
        file.close()

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.system.unlink(path)

    def count_work(self, files: int = 1) -> None:
        """Call `on_progress` if enough files were dealt with since it was last called."""
        self._unreported += files
        if self._unreported >= _FILES_PER_PROGRESS_REPORT and self.on_progress:
            self._unreported = 0
            self.on_progress()

    def _read_large(self, fd: int) -> bytes:
        size = self.system.fstat(fd).st_size
        if size > MAX_FILE_BYTES:
            raise NotAFile(f"it takes {size:,} bytes, far over the limit of 16 MiB")
        return self.system.read(fd, size, 0)

    def _require_board(self) -> None:
        """A board made in the place of a moved one would pass for it, with every task missing.

        An unmounted disk leaves an empty folder behind, so the path's existence is not enough.
        """
        with suppress(FileNotFoundError):
            status = self.system.stat(self.root)
            is_same = not self._must_be_board or self._identity == (status.st_dev, status.st_ino)
            if is_same or self.exists(self.meta) or self.json_files():
                return
        raise StorageError(
            f"the board {self.root} is gone: it was moved, deleted or unmounted. Nothing was "
            "changed. Put it back, or open the board where it is now"
        )

    def _make_with_parents(self, path: str) -> None:
        if not self.exists(path):
            if (parent := os.path.dirname(path)) != self.root:
                self._make_with_parents(parent)
            with suppress(FileExistsError):
                self.system.mkdir(path)
                if self._group is not None:
                    folder = File(self.system, self.system.open(path, os.O_RDONLY))
                    self._share(folder.fd, stat.S_IRWXG | stat.S_ISGID)
        if not stat.S_ISDIR(self.system.stat(path).st_mode):
            raise NotADirectoryError(errno.ENOTDIR, "a folder is needed here", path)

    def _open(self, path: str, flags: int) -> File:
        self.count_work()
        try:
            return File(self.system, self.system.open(path, flags))
        except FileExistsError:
            # GlusterFS says so to the loser when two hosts create one file.
            return File(self.system, self.system.open(path, flags & ~os.O_CREAT))

    def _share(self, fd: int, permissions: int) -> None:
        assert self._group is not None
        with suppress(PermissionError):  # another user made it, and shared it then
            self.system.share(fd, self._group, permissions)
