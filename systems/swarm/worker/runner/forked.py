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
import weakref
from contextlib import suppress
from types import FunctionType

from swarm.worker.channel import flush
from swarm.worker.runner.files import OpenFiles, descriptors


def disown_parent() -> None:
    """Keep a new fork from cleaning up its parent's objects at exit. Call it first in the fork."""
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


def keep_openmp_to_one_thread() -> None:
    """GNU OpenMP, which scikit-learn uses, would wait for ever for the parent's threads."""
    with suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        for path in {line.split(None, 5)[5].strip() for line in maps if "/libgomp" in line}:
            import ctypes

            library = ctypes.CDLL(path)
            library.omp_set_num_threads(1)
            library.omp_set_max_active_levels(0)  # for code that names its number of threads


def drop_tcp_connections() -> None:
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


def shut_down(inherited: OpenFiles) -> None:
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
    inherited.flush()
    with suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).fflush(None)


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
