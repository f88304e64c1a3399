"""The interpreter's shutdown, for a forked runner. A spawned one simply exits.

A fork cannot leave by the usual way, which would unwind its parent's stack and destroy its parent's
objects: temporary directories, connections. So the steps are taken here, on what is the runner's.
The standard library has no public names for them; `multiprocessing` uses the same private ones.
"""

import atexit
import gc
import io
import logging
import os
import stat
import sys
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType

from swarm.worker.channel import flush

_BUFFERED = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})


class OpenFiles:
    """The files that this process has open for writing now. Forks share them, buffers included."""

    def __init__(self) -> None:
        self._files = weakref.WeakSet(_files_among(gc.get_objects()))

    def flush(self) -> None:
        """Flush them all.

        Do so before a fork, or each child would write the buffered data again.
        """
        for file in list(self._files):
            flush(file)


def disown_parent(*, keep_exit_hooks: bool) -> None:
    """Keep a new fork from cleaning up its parent's objects at exit. Call it first in the fork."""
    gc.freeze()  # also keeps the collector from copying the pages that are shared
    if not keep_exit_hooks:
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


def shut_down(inherited: OpenFiles) -> None:
    """Wait for threads, run exit hooks and destructors, and flush every file."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    own = gc.get_objects()
    files = _files_among(own)
    for file in own:  # text first: it may be wrapped around something that is closed next
        if type(file) is io.TextIOWrapper:
            flush(file)
    for thing in reversed(own):
        _finalize(thing)
    for file in files:
        flush(file)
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


def _files_among(objects: Iterable[object]) -> list[io.IOBase]:
    candidates = (thing for thing in objects if type(thing) in _BUFFERED)
    return [file for file in candidates if isinstance(file, io.IOBase) and _is_on_disk(file)]


def _is_on_disk(file: io.IOBase) -> bool:
    """Whether it is a writable regular file. Flushing a pipe or a socket could block."""
    try:
        return file.writable() and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except (AttributeError, OSError, ValueError):
        return False
