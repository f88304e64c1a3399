"""File operations for a board on Linux's NFS client, which has two traps.

**Its cache can be stale even after a file is opened anew.** While any process has the file open for
writing, the client takes another host's change for its own. NFS 3 also misses a change within one
tick of the server's clock. So the board's files are opened with O_DIRECT. That also declines
delegations, whose recall would stop the next writer for a tenth of a second.

**Under NFS 4, a host that is cut off past its lease loses its locks, and is not told.** Its pending
writes are sent when it comes back. Only those to a file that it had locked are refused. So a writer
keeps a lock, the *fence*, on the journal and on the index, and loses it with the board's lock.
"""

import errno
import fcntl
import os
import struct
import threading
from collections.abc import Callable

from swarm._storage.files.os_calls import File, System

# A `struct flock` for one byte far beyond any data, in case the server enforces its locks.
_FENCE = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 1 << 62, 1, 0)
_CONFIRM_SECONDS = 1.0  # far shorter than any lease


class NfsSystem(System):
    def __init__(self, clock: Callable[[], float] | None, root: str, has_leases: bool) -> None:
        super().__init__(clock)
        self._root, self._meta, self._has_leases = f"{root}/", f"{root}/.board/", has_leases
        self._fenced = (f"{self._meta}journal/", f"{self._meta}index/")
        self._holder: tuple[int, File] | None = None  # the thread that has the board's lock
        self._confirmed_at = float("-inf")

    def set_held_lock(self, lock: File | None) -> None:
        """Say that this thread has taken the board's lock, or with None, that it is letting go."""
        self._holder = (threading.get_ident(), lock) if lock and self._has_leases else None

    def open(self, path: str, flags: int) -> int:
        if not path.startswith(self._root) or flags & os.O_DIRECTORY:
            return super().open(path, flags)
        try:
            fd = super().open(path, flags | os.O_DIRECT)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return super().open(path, flags)  # it is not a regular file
        try:
            if lock := self._held_lock():
                self._prepare_for_holder(fd, path, lock)
        except BaseException:
            os.close(fd)
            raise
        return fd

    # Task files have no fence, which would nearly double their cost. Instead each write checks that
    # the lock is held. A write already under way leaves a stale file, which the journal restores.

    def write(self, fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
        self._confirm_now_and_then()
        super().write(fd, data, offset)

    def truncate(self, fd: int, size: int) -> None:
        self._confirm_now_and_then()
        super().truncate(fd, size)

    def rename(self, source: str, target: str) -> None:
        self._confirm_now_and_then()
        super().rename(source, target)

    def unlink(self, path: str) -> None:
        self._confirm_now_and_then()
        super().unlink(path)

    def has_lost_lock(self, fd: int) -> bool:
        try:
            self.read(fd, 1, 0)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ESTALE):
                raise
            return True
        return False

    def _prepare_for_holder(self, fd: int, path: str, lock: File) -> None:
        if path.startswith(self._fenced):
            fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FENCE)
            self._confirm(lock)  # or the fence could belong to a later lease than the lock does
        elif not path.startswith(self._meta):
            # Only the holder opens a task's file for writing, and a checksum vouches for what it
            # reads. So it can use the cache, and need not fetch again the task that it claimed.
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_NONBLOCK)

    def _held_lock(self) -> File | None:
        holder = self._holder
        return holder[1] if holder and holder[0] == threading.get_ident() else None

    def _confirm_now_and_then(self) -> None:
        if (lock := self._held_lock()) and self.monotonic() - self._confirmed_at > _CONFIRM_SECONDS:
            self._confirm(lock)

    def _confirm(self, lock: File) -> None:
        asked_at = self.monotonic()
        if self.has_lost_lock(lock.fd):
            raise OSError(errno.EIO, "this host was cut off from the NFS server, and lost the lock")
        self._confirmed_at = asked_at
