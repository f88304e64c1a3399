"""The extra care that a board needs on a file system shared between hosts. Local boards skip it.

- A descriptor kept open can serve stale data, so each transaction opens its files inside the lock
  and closes them, which sends its writes to the server, before it unlocks.
- A host's restart says nothing about the server's disk, so it starts no recovery. What a dying
  host leaves half done is found as a dead process's is, and stale files are mended when read.
- Claims lapse by the clocks of the hosts, so each host checks its own against the file system's.
"""

import os
from collections.abc import Callable
from typing import TypeVar

from swarm.errors import ClockSkew
from swarm.storage import mounts
from swarm.storage.directory import Directory
from swarm.storage.head import Head
from swarm.storage.transaction import Transaction
from swarm.storage.volume import Volume

T = TypeVar("T")

MAX_SKEW = 5.0
_RECHECK_SECONDS = 10.0


def clock_skew(directory: Directory, path: str) -> float:
    """How far this host's clock is ahead of the one that stamps `path`, which is overwritten.

    The stamp was made at some time during the round trip, so the result errs towards zero.
    """
    system = directory.system
    before = system.time()
    directory.write(path, b"%.3f\n" % before)
    file = directory.open(path, os.O_RDONLY)
    stamp = system.fstat(file.fd).st_mtime
    return max(before - stamp, 0.0) or min(system.time() - stamp, 0.0)


class Network:
    """Opens the volumes of one store, and remembers what outlives each."""

    def __init__(self, directory: Directory, mount: mounts.Mount, sync: bool) -> None:
        mounts.require_safe(mount)
        self._directory, self._mount, self._sync = directory, mount, sync
        self._previous: Volume | None = None
        self._checked: tuple[float, float] | None = None  # by the steady clock, and by the wall's

    def volume(self, create: bool) -> Volume:
        if create:
            self._check_now_and_then()
            # NFS remembers that a name is missing until it next opens the directory.
            self._directory.open(self._directory.root, os.O_RDONLY).close()
        volume = _SharedVolume(self._directory, self._sync, create)
        if create:
            volume.inherit(self._previous)
            self._previous = volume
        return volume

    def _check_now_and_then(self) -> None:
        """And at once when the wall clock has jumped: that is when it would take live claims."""
        system = self._directory.system
        steady, wall = system.monotonic(), system.time()
        if self._checked:
            passed = steady - self._checked[0]
            if passed < _RECHECK_SECONDS and abs(wall - self._checked[1] - passed) < 1:
                return
            mounts.require_safe(self._mount)  # a volume's options can change while it is mounted
        skew = clock_skew(self._directory, f"{self._directory.meta}/clock")
        if abs(skew) > MAX_SKEW:
            raise ClockSkew(
                f"this host's clock is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} "
                f"that of the file system at {self._mount.point}, and hosts must agree within "
                f"{MAX_SKEW:.0f} s, or live claims would lapse. Nothing was changed. Set the "
                "clocks by NTP"
            )
        self._checked = steady, wall


class _SharedVolume(Volume):
    """Serves one transaction, or one snapshot."""

    def transact(self, change: Callable[[Transaction], T]) -> T:
        try:
            return super().transact(change)
        finally:
            self.close()

    def _is_booted(self, head: Head) -> bool:
        return True

    def _append(self, txn: Transaction, sync: bool) -> None:
        """The journal must reach the server before the files do, in case this host dies."""
        if txn.commit.lines:
            self.journal.append(txn.commit, pad=False)
        if sync:
            self._make_durable(txn.commit.start)
        else:
            self.journal.close()
