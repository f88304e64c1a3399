"""Undoing handlers' `os.chdir`, so that relative paths mean the same to the next task.

The directory belongs to the process, so it is put back only when no handler is running there,
unless `keep_tasks_apart` has given the handler's thread its own.
"""

import os
import sys
import threading
from contextlib import suppress

from swarm._execution.context import Invocation, current_invocation
from swarm.errors import FinalError

_CLONE_FS = 0x200


class _WorkingDirectory:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: dict[Invocation, int | None] = {}  # with the thread, if it is its own
        self._unshared: set[int] = set()  # threads that have changed a directory of their own
        self._original: str | None = None

    def enter(self, invocation: Invocation, *, shares_thread: bool = False) -> None:
        thread = None if shares_thread else threading.get_ident()
        # On one line, so that not even a debugger's interrupt can come before the release.
        with self._lock: self._enter(invocation, thread)  # noqa: E701  # fmt: skip

    def leave(self, invocation: Invocation) -> None:
        """Restore the directory if this was the last running handler. It is safe to repeat."""
        with self._lock: self._leave(invocation)  # noqa: E701  # fmt: skip

    def keep_tasks_apart(self) -> None:
        """For a process that runs tasks side by side, where one's change would mislead the rest."""
        pid = os.getpid()

        def before(event: str, _: object) -> None:
            if event != "os.chdir" or os.getpid() != pid:
                return
            thread, invocation = threading.get_ident(), current_invocation.get(None)
            if invocation is None or thread in self._unshared:
                return
            if self._running.get(invocation) != thread or not _unshare_directory():
                raise FinalError(
                    "this task cannot change the working directory, which it shares with others; "
                    "pass paths or `cwd=`, or use more processes in place of concurrency"
                )
            self._unshared.add(thread)

        sys.addaudithook(before)

    def _enter(self, invocation: Invocation, thread: int | None) -> None:
        if not self._running:
            self._original = _current()
        self._running[invocation] = thread

    def _leave(self, invocation: Invocation) -> None:
        thread = threading.get_ident()
        is_last = len(self._running) == 1 and invocation in self._running
        may_restore = is_last or thread in self._unshared
        if may_restore and self._original and self._original != _current():
            with suppress(OSError):
                os.chdir(self._original)
        self._unshared.discard(thread)
        self._running.pop(invocation, None)


def _unshare_directory() -> bool:
    """Give this thread a working directory of its own, if the system allows that."""
    with suppress(ImportError, AttributeError):
        import ctypes

        return bool(ctypes.CDLL(None).unshare(_CLONE_FS) == 0)
    return False


def _current() -> str | None:
    """The working directory, or None if it has been deleted."""
    with suppress(OSError):
        return os.getcwd()
    return None


working_directory = _WorkingDirectory()
