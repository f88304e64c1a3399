"""Making a runner safe when it is a fork of a user's program, with that program's objects in it.

Such a runner cannot exit in the usual way, which would destroy its parent's temporary directories
and connections. So it takes the steps of a shutdown itself, on what is its own. The standard
library has no public names for them; `multiprocessing` uses the same private ones.
"""

import atexit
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
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from types import FunctionType
from typing import Any

from swarm.errors import SwarmError
from swarm.worker.channel import flush
from swarm.worker.log_records import LoggingCopy
from swarm.worker.runner import generators
from swarm.worker.runner.files import OpenFiles, descriptors
from swarm.worker.runner.threads import start_helper

# Once these have started their threads, they wait for them for ever in a fork.
_UNSAFE_IN_FORKS = frozenset({"jax", "polars", "tensorflow"})
_HANG_SECONDS, _IDLE_SHARE = 5.0, 0.01
_LOCK, _RLOCK = type(threading.Lock()), type(threading.RLock())


class Inheritance:
    """What the program has that its forks must see to. `cause` says why they are forks."""

    def __init__(self, logging: LoggingCopy, cause: str) -> None:
        self.logging, self.files, self.generators = logging, OpenFiles(), generators.find()
        self._cause, self._unsafe = cause, _UNSAFE_IN_FORKS.intersection(sys.modules)
        kinds = (_LOCK, _RLOCK, ThreadPoolExecutor)
        self._of_threads = [each for each in gc.get_objects() if issubclass(type(each), kinds)]

    def take_over(self, is_shared: bool) -> None:
        """Call it first in the fork. `is_shared` is whether other runners work beside this one."""
        disown_parent()
        _forget_threads(self._of_threads)
        _keep_openmp_to_one_thread()
        if is_shared:
            _drop_tcp_connections()

    def watch_for_hangs(self, report: Callable[[SwarmError], object]) -> None:
        """Report a thread that stays at one place in such a library while the process is idle."""

        def watch() -> None:
            before: set[tuple[str, int, int]] = set()
            while True:
                used = time.process_time()
                time.sleep(_HANG_SECONDS)
                now = self._places_in_libraries()
                if now & before and time.process_time() - used < _HANG_SECONDS * _IDLE_SHARE:
                    break
                before = now
            library = min(now & before)[0]
            report(
                SwarmError(
                    f"a task hangs in {library}, whose threads a fork does not have. Runners are "
                    f"forks since {self._cause}. Make such an object in the function, or on import "
                    f"in a module of its own, or start the workers before using {library}"
                )
            )

        if self._unsafe:
            start_helper(watch)

    def _places_in_libraries(self) -> set[tuple[str, int, int]]:
        return {
            (library, id(frame), frame.f_lasti)
            for frame in sys._current_frames().values()
            if (library := frame.f_globals.get("__name__", "").partition(".")[0]) in self._unsafe
        }

    def shut_down(self) -> None:
        """Wait for threads, run exit hooks and destructors, and flush every file."""
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        own = gc.get_objects()
        files = OpenFiles()
        for file in own:  # text first: it may be wrapped around something that is closed next
            if type(file) is io.TextIOWrapper:
                flush(file)
        for thing in reversed(own):
            _finalize(thing)
        files.flush()
        self.files.flush()
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).fflush(None)


def disown_parent() -> None:
    """Keep a new fork from cleaning up its parent's objects at exit."""
    gc.freeze()  # also keeps the collector from copying the pages that are shared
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
        for fd in descriptors():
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
