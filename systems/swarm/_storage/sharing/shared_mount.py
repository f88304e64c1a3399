"""The extra care that a board needs on a file system shared between hosts. Local boards skip it.

- A descriptor kept open can serve stale data, so each transaction opens its files inside the lock
  and closes them, which sends its writes to the server, before it unlocks. On NFS that is not
  enough: see nfs_mount.py.
- A host's restart says nothing about the server's disk, so it starts no recovery. What a dying
  host leaves half done is found as a dead process's is, and stale files are mended when read.
- Claims lapse by the clocks of the hosts, so each host checks its own against the file system's,
  or where that has none, against the hosts that are at work.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from swarm._storage.commit.committer import Committer
from swarm._storage.files import mounts, presence
from swarm._storage.files.directory import Directory
from swarm._storage.index.head import Head
from swarm._storage.locking.lock import BoardLock
from swarm._storage.locking.stalls import Stalls
from swarm._storage.views.transaction import Transaction
from swarm.errors import ClockSkew

T = TypeVar("T")

MAX_SKEW = 5.0
_RECHECK_SECONDS = 10.0
_PUBLISH_SECONDS, _COMPARE_SECONDS, _COMPARE_PAUSE = 1.0, 2.5, 0.1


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


def refresh_names(directory: Directory, *folders: str) -> None:
    """An NFS client remembers what a name leads to until it next opens the folder."""
    for folder in folders:
        with suppress(OSError):
            directory.open(f"{directory.meta}/{folder}", os.O_RDONLY | os.O_DIRECTORY).close()


class _PeerClock:
    """Stands in for a file system's clock: active hosts write their time once a second.

    A newcomer measures itself against that once, outside the lock so that the others can go on
    writing. From then on its monotonic clock shows any jump.
    """

    def __init__(self, directory: Directory) -> None:
        self._directory, self._system = directory, directory.system
        self._path = f"{directory.meta}/clock"
        self._due = self._system.monotonic()
        lead = self._lead()
        self._agreed = self._system.time() - self._system.monotonic() - lead

    def skew(self) -> float:
        return self._system.time() - self._system.monotonic() - self._agreed

    def publish(self) -> None:
        if (now := self._system.monotonic()) >= self._due and abs(self.skew()) <= MAX_SKEW:
            self._due = now + _PUBLISH_SECONDS
            with suppress(OSError):  # it must not fail a read
                self._directory.write(self._path, b"%16.3f\n" % self._system.time())

    def _lead(self) -> float:
        """A time far from ours may merely be old. Only one that moves says that clocks differ."""
        system, first = self._system, self._published()
        if first is None or abs(system.time() - first) <= MAX_SKEW:
            return 0.0
        deadline = system.monotonic() + _COMPARE_SECONDS
        while system.monotonic() < deadline and presence.runs(self._directory):
            system.sleep(_COMPARE_PAUSE)
            if (latest := self._published()) is not None and latest != first:
                return system.time() - latest
        return 0.0

    def _published(self) -> float | None:
        try:
            return float(self._directory.read(self._path) or b"")
        except ValueError:
            return None


class SharedMount:
    """Opens a committer for each transaction or snapshot, and keeps what outlives them."""

    def __init__(self, directory: Directory, mount: mounts.Mount, sync: bool) -> None:
        mounts.require_safe(mount)
        self._directory, self._mount, self._sync = directory, mount, sync
        self._previous: Committer | None = None
        self._checked: tuple[float, float] | None = None  # monotonic and wall clock
        self._peer_clock = _PeerClock(directory) if mounts.stamps_by_client(mount) else None

    def committer(self, create: bool) -> Committer:
        if create:
            self._check_clock_if_due()
            # NFS remembers that a name is missing until it next opens the directory.
            self._directory.open(self._directory.root, os.O_RDONLY).close()
        if self._peer_clock and self._checked:
            self._peer_clock.publish()
        if create:
            committer = self._previous = self._writer(self._previous)
        else:
            committer = _SharedCommitter(self._directory, self._sync, create)
            committer.inherit(self._previous)
        return committer

    def new_lock(self, stalls: Stalls) -> BoardLock:
        return BoardLock(self._directory, stalls, is_shared=True)

    def close(self) -> None:
        self._previous = None

    def refresh(self) -> None:
        """Forget which files are the index and the journal: they may have been replaced."""
        self._previous = None
        refresh_names(self._directory, "index", "journal")

    def listing_version(self) -> bytes:
        """Changes when a file is moved in, so that a waiter needs no transaction to see that."""
        folder = self._directory.open(self._directory.root, os.O_RDONLY)  # `stat` would be cached
        return b" %d" % self._directory.system.fstat(folder.fd).st_mtime_ns

    def _writer(self, previous: Committer | None) -> Committer:
        committer = _SharedCommitter(self._directory, self._sync, create=True)
        committer.inherit(previous)
        return committer

    def _check_clock_if_due(self) -> None:
        """Also as soon as the wall clock has jumped, which is when it would end live claims."""
        system = self._directory.system
        monotonic, wall = system.monotonic(), system.time()
        if self._checked:
            passed = monotonic - self._checked[0]
            if passed < _RECHECK_SECONDS and abs(wall - self._checked[1] - passed) < 1:
                return
            mounts.require_safe(self._mount)  # a volume's options can change while it is mounted
        if self._peer_clock:
            skew, standard = self._peer_clock.skew(), "the board's, which the active hosts keep,"
        else:
            skew = clock_skew(self._directory, f"{self._directory.meta}/clock")
            standard = f"that of the file system at {self._mount.point},"
        if abs(skew) > MAX_SKEW:
            raise ClockSkew(
                f"this host's clock is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} "
                f"{standard} and hosts must agree within {MAX_SKEW:.0f} s, or live claims would "
                "lapse. Nothing was changed. Set the clocks by NTP, and start again"
            )
        self._checked = monotonic, wall


class _SharedCommitter(Committer):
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
