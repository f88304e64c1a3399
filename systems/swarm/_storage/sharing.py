"""The extra care that a board needs on a file system shared between hosts. Local boards skip it.

- A descriptor kept open can serve stale data, so each transaction opens its files inside the lock
  and closes them, which sends its writes to the server, before it unlocks.
- On Linux's NFS client the cache is bypassed instead (files/nfs.py). A writer there keeps the
  journal and the index open, since each opening is a round trip under the lock.
- A host's restart says nothing about the server's disk, so it starts no recovery. What a dying
  host leaves half done is found as a dead process's is, and stale files are mended when read.
- Claims lapse by the clocks of the hosts, so each host checks its own against the file system's,
  or where that has none, against the hosts that are at work.
"""

import os
import random
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from swarm._storage.commit.committer import Committer
from swarm._storage.files import mounts, presence
from swarm._storage.files.directory import Directory
from swarm._storage.files.nfs import NfsSystem
from swarm._storage.index.head import Head
from swarm._storage.locking.lock import BoardLock, Wait
from swarm._storage.locking.stalls import Stalls
from swarm._storage.views.transaction import Transaction
from swarm.errors import ClockSkew

T = TypeVar("T")

MAX_SKEW = 5.0
_RECHECK_SECONDS = 10.0
_PUBLISH_SECONDS, _COMPARE_SECONDS, _COMPARE_PAUSE = 1.0, 2.5, 0.1
# Between two tries, a waiter pauses for about as long as it has waited, within these bounds.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.008, 0.2
_ASK_SECONDS = 0.4  # how often a waiter touches the lock file
_IDENTITY_SECONDS = 1.0  # how long a deleted index may go unnoticed
_jitter = random.SystemRandom()  # a seeded one would be the same in each forked process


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


def _refresh_names(directory: Directory, *folders: str) -> None:
    """An NFS client remembers what a name leads to until it next opens the folder."""
    for folder in folders:
        with suppress(OSError):
            directory.open(f"{directory.meta}/{folder}", os.O_RDONLY | os.O_DIRECTORY).close()


class _PeerClock:
    """For a file system with no clock of its own: active hosts write their time once a second.

    A process compares its clock with theirs when it opens the board, outside the lock so that they
    can go on writing. Later jumps of its wall clock show against its monotonic one.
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
        """How far our clock is ahead. A published time that does not move may just be old."""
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
    """Opens a committer for each transaction or snapshot, and keeps what outlives them.

    On NFS, it also replaces the directory's `system`.
    """

    def __init__(self, directory: Directory, mount: mounts.Mount, sync: bool) -> None:
        mounts.require_safe(mount)
        if mount.nfs_version:
            has_leases = mount.nfs_version == 4
            directory.system = NfsSystem(directory.system.clock, directory.root, has_leases)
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
        if create and self._mount.nfs_version:
            kept = self._previous = self._previous or _KeptCommitter(self._directory, self._sync)
            return kept
        committer = _SharedCommitter(self._directory, self._sync, create)
        committer.inherit(self._previous)
        if create:
            self._previous = committer
        return committer

    def new_lock(self, stalls: Stalls) -> BoardLock:
        if isinstance(system := self._directory.system, NfsSystem):
            return _NfsLock(self._directory, stalls, system)
        return BoardLock(self._directory, stalls, is_shared=True)

    def close(self) -> None:
        self._previous = None

    def refresh(self) -> None:
        """Forget which files are the index and the journal: they may have been replaced."""
        self._previous = None
        _refresh_names(self._directory, "index", "journal")

    def listing_version(self) -> bytes:
        """Changes when a file is moved in, so that a waiter needs no transaction to see that."""
        folder = self._directory.open(self._directory.root, os.O_RDONLY)  # `stat` would be cached
        return b" %d" % self._directory.system.fstat(folder.fd).st_mtime_ns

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


class _NfsLock(BoardLock):
    """Waiters poll, since the server keeps no queue and the kernel's own wait can sleep for 30 s.

    A busy writer would take the lock again before any poll found it free. So a waiter touches the
    lock file, whose time each holder sees anyway, and a writer that sees this skips one turn.
    """

    def __init__(self, directory: Directory, stalls: Stalls, system: NfsSystem) -> None:
        super().__init__(directory, stalls, is_shared=True)
        self._nfs = system
        self._waiting_since: float | None = None  # a caller that tries again is in the same wait
        self._released_at = self._asked_at = float("-inf")
        self._must_stand_back = False

    def _acquire(self, timeout: float) -> None:
        system, touched_before = self._system, self.touched_at
        rest = self._released_at + _LONGEST_PAUSE_SECONDS - system.monotonic()
        if self._must_stand_back and rest > 0:
            system.sleep(min(rest, timeout))
        super()._acquire(timeout)
        is_busy_writer = rest > 0 and self._waiting_since is None
        self._must_stand_back = is_busy_writer and self.touched_at != touched_before
        self._waiting_since = None
        self._nfs.set_held_lock(self._file.file)

    def _release(self) -> None:
        if self._is_mine():
            self._nfs.set_held_lock(None)
            self._released_at = self._system.monotonic()
        super()._release()

    def _queue(self, wait: Wait) -> None:
        system = self._system
        since = self._waiting_since = self._waiting_since or system.monotonic()
        while True:
            step_ends = system.monotonic() + wait.next_step()
            while (now := system.monotonic()) < step_ends:
                if now - max(since, self._asked_at) >= _ASK_SECONDS:
                    self._asked_at = now
                    with suppress(OSError):
                        system.touch(self._file.path)
                pause = max(now - since, _SHORTEST_PAUSE_SECONDS)
                pause = min(pause, _LONGEST_PAUSE_SECONDS) * _jitter.uniform(0.5, 1)
                system.sleep(min(pause, step_ends - now))
                if self._file.acquire():
                    return
            wait.check()


class _Outdated(Exception):
    """Recovery is needed, which must not rely on files that were opened earlier."""


class _KeptCommitter(Committer):
    """Used only under the lock. After any error it opens its files anew, before it writes."""

    def __init__(self, directory: Directory, sync: bool) -> None:
        super().__init__(directory, sync, create=True)
        self._is_fresh, self._is_trusted = True, True
        self._identified_at = self._system.monotonic()

    def transact(self, change: Callable[[Transaction], T]) -> T:
        has_started = False

        def noting_start(txn: Transaction) -> T:
            nonlocal has_started
            has_started = True
            return change(txn)

        if not (self._is_trusted and self._is_still_current()):
            self._reopen()
        self._is_trusted = False  # until it has ended well
        try:
            result = super().transact(noting_start)
        except (OSError, _Outdated):
            if has_started or self._is_fresh:
                raise
            self._reopen()  # a lease has lapsed since, or the files were replaced
            result = super().transact(change)
        self._is_fresh, self._is_trusted = False, True
        return result

    def discard_index(self) -> None:
        if not self._is_fresh:
            self._reopen()
        super().discard_index()

    def _is_booted(self, head: Head) -> bool:
        return True

    def _recover(self, head: Head | None) -> Head:
        if not self._is_fresh:
            raise _Outdated
        return super()._recover(head)

    def _append(self, txn: Transaction, sync: bool) -> None:
        """A direct write has reached the server's disk when it returns."""
        if txn.commit.lines:
            self.journal.append(txn.commit, pad=False)

    def _is_still_current(self) -> bool:
        if (now := self._system.monotonic()) - self._identified_at < _IDENTITY_SECONDS:
            return True
        self._identified_at = now
        _refresh_names(self._directory, "index")
        return self.is_current()

    def _reopen(self) -> None:
        self._is_trusted = False
        self.close()
        _refresh_names(self._directory, "index", "journal")
        _KeptCommitter.__init__(self, self._directory, self._sync)
