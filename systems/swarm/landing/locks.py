"""The locks of landing, and the lock files that a killed git leaves behind.

None of them is the board's, so claims and notes go on while they are held.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import portalocker

from swarm.landing.git import held_locks

Pause = Callable[[], None]  # is called during a wait, and raises if the wait should end

_POLL_SECONDS = 0.02
_SILENT_SECONDS = 60.0
_GIT_LOCK_SECONDS = 2.0


@contextmanager
def repository_lock(state_dir: Path, pause: Pause) -> Iterator[None]:
    """Hold the lock for changes to worktrees and branches. It is never held during a check."""
    with _open(state_dir / "repository.lock") as file:
        while not try_lock(file):
            pause()
            time.sleep(_POLL_SECONDS)
        token = held_locks.set((file.fileno(),))
        try:
            yield
        finally:
            held_locks.reset(token)
            portalocker.unlock(file)  # a hook's background process may still have the descriptor


class Turn:
    """The turn to work on the queue, so that no two processes run the same check.

    This only saves work: main is safe without it. So a holder that has gone silent, such as a
    suspended process, is overtaken.
    """

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "turn.lock"
        self._arrivals = state_dir / "arrivals.lock"
        self._sign, self._seen_at = 0, 0.0

    @contextmanager
    def taken(self) -> Iterator[bool]:
        """Yields whether the turn is ours. It does not wait."""
        with _open(self._path) as file:
            if (sign := os.fstat(file.fileno()).st_mtime_ns) != self._sign:
                self._sign, self._seen_at = sign, time.monotonic()
            is_ours = try_lock(file) or time.monotonic() - self._seen_at > _SILENT_SECONDS
            if is_ours:
                self.show_life()
            yield is_ours

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """Let whoever has the turn know that more work is about to join the queue."""
        with _open(self._arrivals) as file:
            try_lock(file, portalocker.LockFlags.SHARED)
            yield

    def has_arrivals(self) -> bool:
        with _open(self._arrivals) as file:
            return not try_lock(file)

    def show_life(self) -> None:
        self._path.touch()

    def is_neglected(self, since: float) -> bool:
        """Whether nobody has worked on the queue for long, though work has waited from `since`."""
        last = self._path.stat().st_mtime if self._path.exists() else 0.0
        return time.time() - max(last, since) > _SILENT_SECONDS


def try_lock(
    file: IO[bytes], kind: portalocker.LockFlags = portalocker.LockFlags.EXCLUSIVE
) -> bool:
    try:
        portalocker.lock(file, kind | portalocker.LockFlags.NON_BLOCKING)
    except portalocker.AlreadyLocked:
        return False
    return True


def clear_stale_git_locks(paths: Iterable[Path]) -> None:
    """Remove lock files that stay longer than a live git would hold them."""
    deadline = time.monotonic() + _GIT_LOCK_SECONDS
    left = {path: identity for path in paths if (identity := _identity(path))}
    while left and time.monotonic() < deadline:
        time.sleep(0.05)
        left = {path: identity for path, identity in left.items() if _identity(path) == identity}
    for path in left:
        path.unlink(missing_ok=True)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns


def _open(path: Path) -> IO[bytes]:
    path.parent.mkdir(exist_ok=True)
    return path.open("a+b")
