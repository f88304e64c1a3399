"""Every file operation, lock and clock that a board uses. Crash tests replace this class."""

import errno
import fcntl
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from zlib import crc32

import psutil
from portalocker import AlreadyLocked, LockException, LockFlags
from portalocker.portalocker import FlockLocker

from swarm._storage.files.mounts import Mount, mount_of

# `portalocker.lock` obeys a global that a program may set to `lockf`, which `flock` does not see.
_LOCKER = FlockLocker()
_TRY_EXCLUSIVE = LockFlags.EXCLUSIVE | LockFlags.NON_BLOCKING
_TRY_SHARED = LockFlags.SHARED | LockFlags.NON_BLOCKING
_ALWAYS = os.O_NOFOLLOW | os.O_NONBLOCK
_BUSY_PAUSE_SECONDS = 0.01
# What the file systems of macOS that lack F_FULLFSYNC say to it. SMB is one.
_NO_FULL_SYNC = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


class System:
    """The real operating system. `clock` stands in for the wall clock."""

    # Every transaction makes these calls, and a Python function around each would add to its cost.
    close = staticmethod(os.close)
    read = staticmethod(os.pread)
    stat = staticmethod(os.lstat)
    fstat = staticmethod(os.fstat)
    monotonic = staticmethod(time.monotonic)
    # The real time even if `clock` is given, for timers that processes share.
    true_time = staticmethod(time.time)

    def __init__(self, clock: Callable[[], float] | None = None) -> None:
        self.clock = clock

    def time(self) -> float:
        return float(self.clock()) if self.clock else time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def block(self, wait: Callable[[float], object], seconds: float) -> None:
        """A sleep that something can cut short."""
        wait(seconds)

    def boot_id(self) -> str:
        """A word that changes whenever unsynced writes may have been lost.

        It can also change with no restart: systemd-nspawn gives each container its own.
        """
        return _boot_id()

    def clock_id(self) -> str:
        """A word that is the same in the processes that share a monotonic clock."""
        return _clock_id()

    def is_since_boot(self, moment: float) -> bool:
        """Whether a file's time lies in this boot. One in the future comes from another clock."""
        return psutil.boot_time() + 1 < moment <= time.time()  # the boot is known to a second

    def mount(self, path: str) -> Mount:
        return mount_of(path)

    def open(self, path: str, flags: int) -> int:
        """Never follows a link in the last component, and never blocks on a FIFO."""
        return os.open(path, flags | _ALWAYS, 0o666)

    def write(self, fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
        """Write all of `data`, or raise with any first part of it written."""
        done = os.pwrite(fd, data, offset)
        while done < len(data):
            done += os.pwrite(fd, memoryview(data)[done:], offset + done)

    def truncate(self, fd: int, size: int) -> None:
        os.ftruncate(fd, size)

    def sync(self, fd: int) -> None:
        if sys.platform == "darwin":
            try:
                fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            except OSError as error:
                if error.errno not in _NO_FULL_SYNC:
                    raise
                os.fsync(fd)
        else:
            os.fdatasync(fd)

    def sync_file_system(self, path: str) -> None:
        """Sync every file of the file system that the folder `path` is on."""
        import ctypes

        folder = File(self, os.open(path, os.O_RDONLY))
        syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)  # Linux alone has it
        if syncfs is None:
            os.sync()
            self.sync(folder.fd)
        elif syncfs(folder.fd):
            raise OSError(code := ctypes.get_errno(), os.strerror(code), path)

    def sync_directory(self, path: str) -> None:
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)

    def mkdir(self, path: str) -> None:
        os.mkdir(path)

    def listdir(self, path: str) -> list[str]:
        return os.listdir(path)

    def rename(self, source: str, target: str) -> None:
        os.rename(source, target)

    def link(self, source: str, target: str) -> None:
        os.link(source, target)

    def unlink(self, path: str) -> None:
        os.unlink(path)

    def touch(self, path: str) -> None:
        os.utime(path)

    def share(self, fd: int, group: int, permissions: int) -> None:
        """Give `group` these permissions on a file of ours, beside those that it has."""
        status = os.fstat(fd)
        if status.st_gid != group:
            os.fchown(fd, -1, group)
        if status.st_mode & permissions != permissions:
            os.fchmod(fd, status.st_mode & 0o7777 | permissions)

    def try_lock(self, fd: int, shared: bool = False) -> bool:
        return _lock(fd, _TRY_SHARED if shared else _TRY_EXCLUSIVE)

    def wait_lock(self, fd: int) -> None:
        while not _lock(fd, LockFlags.EXCLUSIVE):  # SMB can answer "busy" to a blocking call too
            time.sleep(_BUSY_PAUSE_SECONDS)

    def unlock(self, fd: int) -> None:
        try:
            _LOCKER.unlock(fd)
        except LockException as error:
            raise error.__cause__ or error from None


class File:
    """An open descriptor that closes with its last reference.

    Threads share these without a lock: one can drop a file while another is still reading it.
    """

    # `__del__` is a slot that holds a C function. Python would discard an interrupt that arrived
    # while a `__del__` method was running.
    __slots__ = ("__del__", "fd", "system")

    def __init__(self, system: System, fd: int) -> None:
        self.system, self.fd = system, fd
        self.__del__: Callable[[], object] = partial(os.closerange, fd, fd + 1)  # ignores errors

    def close(self) -> None:
        self.__del__ = tuple  # which does nothing
        fd, self.fd = self.fd, -1
        if fd >= 0:
            self.system.close(fd)


def _lock(fd: int, flags: LockFlags) -> bool:
    """False if it is busy. Any other failure is raised as the OSError that portalocker wrapped."""
    try:
        _LOCKER.lock(fd, flags)
    except LockException as error:
        if isinstance(error, AlreadyLocked):
            return False
        raise error.__cause__ or error from None
    return True


@cache
def _boot_id() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    if sys.platform == "darwin":  # where the time of the boot moves when the clock is set
        import ctypes

        uuid = ctypes.create_string_buffer(64)
        size, sysctl = ctypes.c_size_t(len(uuid)), ctypes.CDLL(None).sysctlbyname
        if not sysctl(b"kern.bootsessionuuid", uuid, ctypes.byref(size), None, ctypes.c_size_t()):
            return uuid.value.decode()
    return str(round(psutil.boot_time()))


@cache
def _clock_id() -> str:
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/time")
    return f"{crc32((_boot_id() + namespace).encode()):08x}"
