"""The files, pipes and connections that a fork shares with its program and with other forks.

Where sharing would lose or mix data, the fork gets its own, or the task that tries is refused.
"""

import fcntl
import io
import os
import socket
import stat
import sys
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from subprocess import Popen
from typing import Any, NoReturn

from swarm.errors import FinalError
from swarm.worker.runner import heap

_COMPRESSED = {
    "gzip": "GzipFile",
    "bz2": "BZ2File",
    "lzma": "LZMAFile",
    "compression.zstd": "ZstdFile",
}
_ARCHIVES = {"zipfile": "ZipFile", "tarfile": "TarFile", "shelve": "Shelf"}
_CONNECTIONS = {"http.client": "HTTPConnection"}
_READS = ("read", "read1", "readinto", "readline", "readlines")


class Objects:
    """Those that the program has now. It stays free to drop them."""

    def __init__(self) -> None:
        kinds = io.TextIOWrapper, Popen, *_loaded(_COMPRESSED | _ARCHIVES | _CONNECTIONS)
        self._references = list(map(weakref.ref, heap.instances(*kinds)))

    def guard(self, has_siblings: bool) -> None:
        """Call it in the fork."""
        if has_siblings:
            _drop_tcp_connections()
        for each in (reference() for reference in self._references):
            if isinstance(each, _loaded(_ARCHIVES)):
                _refuse_new_members(each)
            elif isinstance(each, io.IOBase):
                _refuse_compressed_writes(each)
            elif has_siblings and isinstance(each, _loaded(_CONNECTIONS)):
                each.close()  # its next request connects again
            elif has_siblings and isinstance(each, Popen) and each.stdout:
                vars(each.stdout).update(dict.fromkeys(_READS, _refuse_read))


def positions_of_readers() -> Iterator[tuple[int, int, int]]:
    """A descriptor, inode and position for each. A writer at its file's end is no reader."""
    for fd in heap.descriptors():
        with suppress(OSError):
            status, position = os.fstat(fd), os.lseek(fd, 0, os.SEEK_CUR)
            access = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
            is_reader = access == os.O_RDONLY or (access == os.O_RDWR and position < status.st_size)
            if fd > 2 and stat.S_ISREG(status.st_mode) and is_reader:
                yield fd, status.st_ino, position


def reopen(positions: list[tuple[int, int, int]]) -> None:
    """A fork shares each file's position with its parent, so one's seek would move the others."""
    for fd, inode, position in positions:
        with suppress(OSError):
            path = f"/proc/self/fd/{fd}".encode()
            if sys.platform == "darwin":
                path = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
            if os.fstat(fd).st_ino == os.stat(path).st_ino == inode:
                own = os.open(path, fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND))
                os.lseek(own, position, os.SEEK_SET)
                os.dup2(own, fd, os.get_inheritable(fd))
                os.close(own)


def _loaded(table: dict[str, str]) -> tuple[Any, ...]:
    return tuple(getattr(sys.modules[m], name) for m, name in table.items() if m in sys.modules)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise FinalError(message)

    return refuse


_refuse_write = _refusal(
    "a task cannot write to a compressed file, an archive or a shelf that the program has opened; "
    "return the data, or open a file in the task"
)
_refuse_read = _refusal(
    "several processes cannot share the output of a program that was started before the workers, "
    "as they would read each other's answers; start it in the task, or give processes=1"
)


def _refuse_compressed_writes(stream: Any) -> None:
    """Each fork has a copy of the compressor, so its rows would be lost or corrupt the file."""
    with suppress(ValueError):  # it is closed
        file = stream.buffer if type(stream) is io.TextIOWrapper else stream
        if isinstance(file, _loaded(_COMPRESSED)) and file.writable():
            file.write, file.flush = len, lambda: None  # drop what the program had buffered
            if file is not stream:
                stream.reconfigure(write_through=True)
            file.write = _refuse_write


def _refuse_new_members(holder: Any) -> None:
    """Each fork has a copy of the table of contents, and only the program's is written."""
    if isinstance(holder, MutableMapping):
        methods = dict.fromkeys(("__setitem__", "__delitem__"), _refuse_write)
        holder.__class__ = type("Shelf", (type(holder),), methods | {"sync": lambda _: None})
    else:  # the methods through which a ZipFile and a TarFile write
        holder._open_to_write = holder.mkdir = holder.addfile = _refuse_write


def _drop_tcp_connections() -> None:
    """Processes that share a connection get each other's replies.

    Each connection now seems closed by its peer, so that a client with a pool opens its own.
    """
    closed, peer = socket.socketpair()
    peer.close()
    default_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # or looking at a socket would make it non-blocking
    with closed:
        for fd in heap.descriptors():
            if fd > 2 and _is_tcp_connection(fd):
                os.dup2(closed.fileno(), fd, inheritable=False)
    socket.setdefaulttimeout(default_timeout)


def _is_tcp_connection(fd: int) -> bool:
    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            with socket.socket(fileno=os.dup(fd)) as end:
                is_tcp = end.family != socket.AF_UNIX and end.type == socket.SOCK_STREAM
                return is_tcp and bool(end.getpeername())
    return False
