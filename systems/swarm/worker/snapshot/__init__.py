"""What runners take over from the program that starts a worker, and how it reaches them.

A fresh process gets it pickled, with the functions of a script or a notebook by value. If something
cannot be pickled, such as a connection that a handler uses, runners are forks of the program.
"""

import atexit
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from swarm._execution.handlers import Handler
from swarm._util.own_code import is_users_module
from swarm.task_board import TaskBoard
from swarm.worker.log_records import LoggingCopy
from swarm.worker.settings import NotTransferred
from swarm.worker.snapshot import library_settings
from swarm.worker.snapshot.modules import Capture, Restoration

_NOT_THE_USERS = {"swarm", *sys.stdlib_module_names}


@dataclass
class Snapshot:
    board: TaskBoard
    handlers: dict[str, Handler]
    logging: LoggingCopy

    def pickled(self, is_lenient: bool) -> tuple[bytes, bool]:
        """Raises if a fresh process could not have all of it. `is_lenient` is as for Restoration.

        Also returns whether only a fresh process can tell that for sure.
        """
        if not sys.executable or hasattr(sys, "frozen"):
            raise pickle.PicklingError("this program has no Python interpreter to start")
        capture = Capture({each.package for each in self.handlers.values()} - _NOT_THE_USERS)
        settings = library_settings.read()
        # The names come last, by when pickling the handlers has collected them.
        data = capture.pickler.dumps((self, settings, capture.pickler.defined_in_main))
        modules = capture.modules()
        is_unsure = any(is_users_module(name) and each.globals for name, each in modules.items())
        return pickle.dumps((modules, is_lenient, data)), is_unsure


@contextmanager
def restoring(pickled: bytes) -> Iterator[Snapshot]:
    """In a runner. Modules that the block imports get their state too. Raises NotTransferred."""
    modules, is_lenient, data = pickle.loads(pickled)
    restoration = Restoration(modules, is_lenient)
    with _without_exit_hooks_of(modules):
        with _transferring():
            snapshot, settings, defined_in_main = restoration.loads(data)
            # So that a handler can itself pickle them, as when it saves a model.
            vars(sys.modules["__main__"]).update(defined_in_main)
        yield snapshot
        with _transferring():
            restoration.restore_imported()
            library_settings.write(settings)


@contextmanager
def _transferring() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise NotTransferred(f"{type(error).__name__}: {error}") from None


@contextmanager
def _without_exit_hooks_of(modules: Iterable[str]) -> Iterator[None]:
    """The program has imported these too, and runs its own modules' hooks when it exits."""
    register, skipped = atexit.register, set(modules)

    def register_unless_skipped(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if not (caller in skipped and is_users_module(caller)):
            register(function, *args, **kwargs)
        return function

    atexit.register = register_unless_skipped
    try:
        yield
    finally:
        atexit.register = register
        skipped.clear()  # for those who imported the function by name
