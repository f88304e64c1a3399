"""Who is alive. A *run* is one life of a worker, and holds a lock on a file while it lasts.

A process id proves nothing across sandboxes and hosts; a held lock does.
"""

import json
import os
import re
import weakref
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

from swarm.storage.directory import SUFFIX, Directory, NotAFile
from swarm.storage.system import File
from swarm.task import new_id

_RUN_ID = re.compile(r"[0-9a-f]{12}").fullmatch
_present: "weakref.WeakSet[Presence]" = weakref.WeakSet()


class Presence:
    """Claims made with this `run_id` end within a second of `close`, or of the process's death."""

    def __init__(self, directory: Directory, agent_id: str) -> None:
        self.run_id, self.agent_id = new_id(), agent_id
        self._directory = directory
        self._path = _path(directory, self.run_id)
        system = directory.system
        about = {
            "run_id": self.run_id,
            "agent_id": agent_id,
            "host": os.uname().nodename,
            "pid": os.getpid(),
            "started_at": system.time(),
        }
        # Locked before it has its name, so that no one can take it for a dead run's.
        self._file: File = directory.open(self._path + ".new", os.O_RDWR | os.O_CREAT)
        system.wait_lock(self._file.fd)
        system.write(self._file.fd, json.dumps(about, indent=2).encode() + b"\n", 0)
        system.rename(self._path + ".new", self._path)
        _present.add(self)

    def fileno(self) -> int:
        """A process that is passed this descriptor keeps the run alive for as long as it has it."""
        return self._file.fd

    def close(self) -> None:
        if self._file.fd >= 0:
            with suppress(OSError):
                self._directory.remove(self._path)
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()


def is_run_id(text: str) -> bool:
    return _RUN_ID(text) is not None


def is_alive(directory: Directory, run_id: str) -> bool:
    if not is_run_id(run_id):
        return False
    try:
        file = directory.open(_path(directory, run_id), os.O_RDONLY)
    except FileNotFoundError:
        # With all of `.board/` deleted there is no telling, and the claim's timeout decides.
        return not directory.exists(f"{directory.meta}/workers")
    return not directory.system.try_lock(file.fd, shared=True)  # shared: askers don't collide


def runs(directory: Directory) -> list[dict[str, Any]]:
    """What each live run said of itself. The files of dead ones are cleared away."""
    alive = []
    for name in sorted(directory.names(f"{directory.meta}/workers")):
        run_id = name.removesuffix(SUFFIX)
        if not is_run_id(run_id):
            continue
        if not is_alive(directory, run_id):
            clear(directory, run_id)
            continue
        with suppress(ValueError, NotAFile):
            about = json.loads(directory.read(_path(directory, run_id)) or b"")
            if isinstance(about, dict):
                alive.append(about)
    return alive


def clear(directory: Directory, run_id: str) -> None:
    if is_run_id(run_id):
        with suppress(OSError):
            directory.remove(_path(directory, run_id))


def _path(directory: Directory, run_id: str) -> str:
    return f"{directory.meta}/workers/{run_id}{SUFFIX}"


def _after_fork() -> None:
    """A child's copy of the descriptor would keep a dead parent's run alive."""
    for presence in list(_present):
        presence._file.close()


os.register_at_fork(after_in_child=_after_fork)
