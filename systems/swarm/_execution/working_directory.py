"""Undoing handlers' `os.chdir`, so that relative paths mean the same to the next task.

The directory belongs to the process, so it is put back only when no handler is running there.
"""

import os
import threading
from contextlib import suppress

from swarm._execution.context import Invocation


class _WorkingDirectory:
    _original: str | None

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def enter(self, invocation: Invocation) -> None:
        # On one line, so that not even a debugger's interrupt can come before the release.
        with self._lock: self._enter(invocation)  # noqa: E701  # fmt: skip

    def leave(self, invocation: Invocation) -> None:
        """Restore the directory if this was the last running handler. It is safe to repeat."""
        with self._lock: self._leave(invocation)  # noqa: E701  # fmt: skip

    def _enter(self, invocation: Invocation) -> None:
        if not self._running:
            self._original = _current()
        self._running.add(invocation)

    def _leave(self, invocation: Invocation) -> None:
        if self._running == {invocation} and self._original and self._original != _current():
            with suppress(OSError):
                os.chdir(self._original)
        self._running.discard(invocation)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: set[Invocation] = set()
        self._original = None


def _current() -> str | None:
    """The working directory, or None if it has been deleted."""
    with suppress(OSError):
        return os.getcwd()
    return None


working_directory = _WorkingDirectory()
