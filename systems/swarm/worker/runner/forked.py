"""Making a runner safe when it is a fork of a user's program, with that program's objects in it.

Such a runner cannot exit in the usual way, which would destroy its parent's temporary directories
and connections. So it takes the steps of a shutdown itself, on what is its own. The standard
library has no public names for them; `multiprocessing` uses the same private ones.
"""

import atexit
import fcntl
import gc
import io
import logging
import os
import socket
import stat
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from types import FunctionType
from typing import Any

from swarm.errors import FinalError, SwarmError
from swarm.worker import channel
from swarm.worker.console import consoles_paused
from swarm.worker.log_records import LoggingCopy
from swarm.worker.runner import heap
from swarm.worker.settings import Settings

# Once these have started their threads, they wait for them for ever in a fork.
_UNSAFE_IN_FORKS = frozenset({"jax", "polars", "tensorflow"})
_HANG_SECONDS, _IDLE_SHARE = 5.0, 0.01
_COMPRESSED = {
    "gzip": "GzipFile",
    "bz2": "BZ2File",
    "lzma": "LZMAFile",
    "compression.zstd": "ZstdFile",
}


def fork_program(settings: Settings, main: Callable[[bool], object]) -> int:
    """Fork with a user's files open. `main` is told whether it can use stdout and stderr."""
    with consoles_paused() as can_use_streams:
        if settings.inherited:
            settings.inherited.files.flush()  # or each child would write the buffered data again
        if can_use_streams:
            channel.flush_output()
        positions = list(_positions_of_readers())

        def child() -> None:
            _reopen(positions)
            main(can_use_streams)

        return channel.fork(child)


class Inheritance:
    """What the program has that its forks must see to. `cause` says why they are forks."""

    def __init__(self, logging: LoggingCopy, cause: str) -> None:
        self.logging, self.files, self.generators = logging, heap.OpenFiles(), heap.generators()
        self.files.find()
        self.unsafe_libraries, self._cause = _UNSAFE_IN_FORKS.intersection(sys.modules), cause
        locks = type(threading.Lock()), type(threading.RLock())
        self._of_threads = heap.instances(ThreadPoolExecutor, *locks)
        self._streams = weakref.WeakSet(heap.instances(io.TextIOWrapper, *_compressed_files()))

    def take_over(self, settings: Settings) -> None:
        """Call it first in the fork. Under `swarm worker`, the hooks are the handlers' own."""
        disown_parent(keeps_hooks=settings.owns_process)
        _forget_threads(self._of_threads)
        _refuse_compressed_writes(list(self._streams))
        _keep_openmp_to_one_thread()
        if settings.processes > 1:
            _drop_tcp_connections()

    def await_hang(self) -> SwarmError:
        """Return once a thread stays at one place in an unsafe library while the process idles."""
        before: set[tuple[str, int, int]] = set()
        while True:
            used = time.process_time()
            time.sleep(_HANG_SECONDS)
            now = {
                (frame.f_globals.get("__name__", "").partition(".")[0], id(frame), frame.f_lasti)
                for frame in sys._current_frames().values()
            }
            stuck = self.unsafe_libraries.intersection(place[0] for place in now & before)
            if stuck and time.process_time() - used < _HANG_SECONDS * _IDLE_SHARE:
                return SwarmError(
                    f"a task hangs in {min(stuck)}, whose threads a fork does not have. Runners "
                    f"are forks since {self._cause}. Make such an object in the function, or on "
                    f"import in a module of its own, or start the workers before using it"
                )
            before = now

    def shut_down(self) -> None:
        """Wait for threads, run exit hooks and destructors, and flush every file."""
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        self.files.find()
        for file in heap.instances(io.TextIOWrapper):  # it may wrap something that is closed next
            channel.flush(file)
        for thing in reversed(gc.get_objects()):
            _finalize(thing)
        self.files.flush()
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).fflush(None)


def disown_parent(keeps_hooks: bool = False) -> None:
    """Keep a new fork from cleaning up its parent's objects at exit."""
    gc.freeze()  # also keeps the collector from copying the pages that are shared
    if not keeps_hooks:
        atexit._clear()
        atexit.register(logging.shutdown)
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    if processes := sys.modules.get("multiprocessing.process"):
        processes._children.clear()  # or its exit hook would terminate them
    if handlers := sys.modules.get("logging.handlers"):
        for reference in logging._handlerList:  # type: ignore[attr-defined]
            if isinstance(handler := reference(), handlers.BufferingHandler):
                handler.buffer.clear()  # or each runner would write the parent's records again


def _forget_threads(things: list[Any]) -> None:
    """The program's other threads are gone: they will release no lock, and serve no pool."""
    own = getattr(threading.current_thread(), "_tstate_lock", None)
    for thing in things:
        if isinstance(thing, ThreadPoolExecutor):
            idle, queue = threading.Semaphore(0), SimpleQueue[Any]()
            vars(thing).update(_threads=set(), _idle_semaphore=idle, _work_queue=queue)
        elif thing.acquire(blocking=False):
            thing.release()
        elif thing is not own:
            thing._at_fork_reinit()


def _positions_of_readers() -> Iterator[tuple[int, int, int]]:
    """A descriptor, inode and position for each. A writer at its file's end is no reader."""
    for fd in heap.descriptors():
        with suppress(OSError):
            status, position = os.fstat(fd), os.lseek(fd, 0, os.SEEK_CUR)
            access = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
            is_reader = access == os.O_RDONLY or (access == os.O_RDWR and position < status.st_size)
            if fd > 2 and stat.S_ISREG(status.st_mode) and is_reader:
                yield fd, status.st_ino, position


def _reopen(positions: list[tuple[int, int, int]]) -> None:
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


def _compressed_files() -> tuple[Any, ...]:
    return tuple(
        getattr(sys.modules[m], name) for m, name in _COMPRESSED.items() if m in sys.modules
    )


def _refuse_compressed_writes(streams: list[Any]) -> None:
    """Each fork has a copy of the compressor, so its rows would be lost or corrupt the file."""

    def refuse(*_: object) -> None:
        raise FinalError(
            "a task cannot write to a compressed file that the program has opened; "
            "return the data, or open a file in the task"
        )

    for stream in streams:
        with suppress(ValueError):  # it is closed
            file = stream.buffer if type(stream) is io.TextIOWrapper else stream
            if isinstance(file, _compressed_files()) and file.writable():
                file.write, file.flush = (
                    len,
                    lambda: None,
                )  # drop the text that the program had buffered
                if file is not stream:
                    stream.reconfigure(write_through=True)
                file.write = refuse


def _keep_openmp_to_one_thread() -> None:
    """GNU OpenMP, which scikit-learn uses, would wait for ever for the parent's threads."""
    with suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        for path in {line.split(None, 5)[5].strip() for line in maps if "/libgomp" in line}:
            import ctypes

            library = ctypes.CDLL(path)
            library.omp_set_num_threads(1)
            library.omp_set_max_active_levels(0)  # for code that names its number of threads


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


def _finalize(thing: object) -> None:
    """Run a destructor that is written in Python, or close a stream such as a GzipFile."""
    kind = type(thing)
    with suppress(Exception):
        destructor = getattr(kind, "__del__", None)
        is_stream = issubclass(kind, io.IOBase) and isinstance(kind.close, FunctionType)
        if destructor and (is_stream or isinstance(destructor, FunctionType)):
            destructor(thing)


def _is_tcp_connection(fd: int) -> bool:
    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            with socket.socket(fileno=os.dup(fd)) as end:
                is_tcp = end.family != socket.AF_UNIX and end.type == socket.SOCK_STREAM
                return is_tcp and bool(end.getpeername())
    return False
