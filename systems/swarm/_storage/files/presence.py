"""Who is alive. A *run* is one life of a worker, and holds a lock on a file while it lasts.

A process id proves nothing across sandboxes and hosts; a held lock does.
"""

import json
import os
import re
import weakref
from contextlib import suppress
from typing import Any, Self
from zlib import crc32

from swarm._storage.files.directory import SUFFIX, Directory, NotAFile
from swarm._storage.files.nfs import NfsSystem
from swarm._storage.files.os_calls import File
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
        self._written = b""
        self._about: dict[str, object] = {
            "run_id": self.run_id,
            "agent_id": agent_id,
            "host": os.uname().nodename,
            "pid": os.getpid(),
            "pid_space": pid_space(),
            "started_at": system.time(),
        }
        # Locked before it has its name, so that no one can take it for a dead run's.
        self._file: File = directory.open(self._path + ".new", os.O_RDWR | os.O_CREAT)
        system.wait_lock(self._file.fd)
        self.announce()
        system.rename(self._path + ".new", self._path)
        _present.add(self)

    def fileno(self) -> int:
        """A process that is passed this descriptor keeps the run alive for as long as it has it."""
        return self._file.fd

    def announce(self, **facts: object) -> None:
        """Add to what `runs` reports. The file never shrinks, so that this is a single write."""
        self._about |= facts
        data = json.dumps(self._about, indent=2).encode().ljust(len(self._written) - 1) + b"\n"
        if data != self._written:
            self._directory.system.write(self._file.fd, data, 0)
            self._written = data

    def is_intact(self) -> bool:
        """False once the file is deleted or its lock lost, when others take the run for dead."""
        system = self._directory.system
        if isinstance(system, NfsSystem) and system.has_lost_lock(self._file.fd):
            return False
        return self._directory.exists(self._path)

    def close(self) -> None:
        """End the run. Other agents can then take over its claims."""
        if self._file.fd >= 0:
            with suppress(OSError):
                self._directory.remove(self._path)
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def pid_space() -> str:
    """Containers can share a host name and still number their processes apart."""
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def is_run_id(text: str) -> bool:
    return _RUN_ID(text) is not None


def is_alive(directory: Directory, run_id: str) -> bool:
    if not is_run_id(run_id):
        return False
    try:
        file = directory.open(_path(directory, run_id), os.O_RDONLY)
    except FileNotFoundError:
        # With all of `.board/` deleted it is unknown, and the claim's timeout decides.
        return not directory.exists(f"{directory.meta}/workers")
    # A shared lock, so that checks do not block each other.
    return not directory.system.try_lock(file.fd, shared=True)


def live_ids(directory: Directory) -> list[str]:
    """The files of dead runs are cleared away."""
    alive = []
    for name in sorted(directory.names(f"{directory.meta}/workers")):
        run_id = name.removesuffix(SUFFIX)
        if is_alive(directory, run_id):
            alive.append(run_id)
        else:
            clear(directory, run_id)
    return alive


def runs(directory: Directory) -> list[dict[str, Any]]:
    """What each live run said of itself."""
    alive = []
    for run_id in live_ids(directory):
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


def census(directory: Directory) -> tuple[int, str]:
    """How many runs are alive, and a text that changes whenever one begins or ends.

    The folder's modification time reveals one that came and went. With no folder, the text is "".
    """
    alive = live_ids(directory)
    try:
        modified = directory.system.stat(f"{directory.meta}/workers").st_mtime_ns
    except FileNotFoundError:
        return 0, ""
    return len(alive), f"{modified} {crc32(''.join(alive).encode())}"
