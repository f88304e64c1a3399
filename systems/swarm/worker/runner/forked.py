"""Making a runner safe when it is a fork of a user's program, with that program's objects in it.

Such a runner cannot exit in the usual way, which would destroy its parent's temporary directories
and connections. So it takes the steps of a shutdown itself, on what is its own. The standard
library has no public names for them; `multiprocessing` uses the same private ones.
"""

import atexit
import gc
import io
import logging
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
from swarm.worker import channel
from swarm.worker.console import consoles_paused
from swarm.worker.log_records import LoggingCopy
from swarm.worker.runner import heap, shared
from swarm.worker.settings import Settings

# Once these have started their threads, they wait for them for ever in a fork.
_UNSAFE_IN_FORKS = frozenset({"jax", "polars", "tensorflow"})
_HANG_SECONDS, _IDLE_SHARE = 5.0, 0.01


def fork_program(settings: Settings, main: Callable[[bool], object]) -> int:
    """Fork with a user's files open. `main` is told whether it can use stdout and stderr."""
    with consoles_paused() as can_use_streams:
        if settings.inherited:
            settings.inherited.files.flush()  # or each child would write the buffered data again
        if can_use_streams:
            channel.flush_output()
        positions = list(shared.positions_of_readers())

        def child() -> None:
            shared.reopen(positions)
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
        self._shared = shared.Objects()

    def take_over(self, settings: Settings) -> None:
        """Call it first in the fork. Under `swarm worker`, the hooks are the handlers' own."""
        disown_parent(keeps_hooks=settings.owns_process)
        _forget_threads(self._of_threads)
        _keep_openmp_to_one_thread()
        self._shared.guard(has_siblings=settings.processes > 1)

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


def _keep_openmp_to_one_thread() -> None:
    """GNU OpenMP, which scikit-learn uses, would wait for ever for the parent's threads."""
    with suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        for path in {line.split(None, 5)[5].strip() for line in maps if "/libgomp" in line}:
            import ctypes

            library = ctypes.CDLL(path)
            library.omp_set_num_threads(1)
            library.omp_set_max_active_levels(0)  # for code that names its number of threads


def _finalize(thing: object) -> None:
    """Run a destructor that is written in Python, or close a stream such as a GzipFile."""
    kind = type(thing)
    with suppress(Exception):
        destructor = getattr(kind, "__del__", None)
        is_stream = issubclass(kind, io.IOBase) and isinstance(kind.close, FunctionType)
        if destructor and (is_stream or isinstance(destructor, FunctionType)):
            destructor(thing)
