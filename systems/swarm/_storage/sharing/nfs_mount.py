"""A board on Linux's NFS client, where each call to the server is a round trip under the lock.

With no cache to go stale (files/nfs.py), a writer can keep the journal and the index open from one
transaction to the next.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from swarm._storage.commit.committer import Committer
from swarm._storage.files.directory import Directory
from swarm._storage.files.mounts import Mount
from swarm._storage.files.nfs import NfsSystem
from swarm._storage.index.head import Head
from swarm._storage.locking.lock import BoardLock, Wait
from swarm._storage.locking.stalls import Stalls
from swarm._storage.sharing.shared_mount import SharedMount, refresh_names
from swarm._storage.views.transaction import Transaction

T = TypeVar("T")

# Between two tries, a waiter pauses for about as long as it has waited, within these bounds.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.008, 0.2
_ASK_SECONDS = 0.4  # how often a waiter touches the lock file
_IDENTITY_SECONDS = 1.0  # how long a deleted index may go unnoticed
_jitter = random.SystemRandom()  # a seeded one would be the same in each forked process


def shared_mount_for(directory: Directory, mount: Mount, sync: bool) -> SharedMount | None:
    """None for a local disk. On NFS, it also replaces the directory's `system`."""
    if not mount.is_shared:
        return None
    return (_NfsMount if mount.nfs_version else SharedMount)(directory, mount, sync)


class _NfsMount(SharedMount):
    def __init__(self, directory: Directory, mount: Mount, sync: bool) -> None:
        has_leases = mount.nfs_version == 4
        self._nfs = directory.system = NfsSystem(directory.system.clock, directory.root, has_leases)
        super().__init__(directory, mount, sync)

    def new_lock(self, stalls: Stalls) -> BoardLock:
        return _NfsLock(self._directory, stalls, self._nfs)

    def _writer(self, previous: Committer | None) -> Committer:
        return previous or _KeptCommitter(self._directory, self._sync)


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
    pass


class _KeptCommitter(Committer):
    """Used only under the lock. At any surprise it opens its files anew, before it writes."""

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
        refresh_names(self._directory, "index")
        return self.is_current()

    def _reopen(self) -> None:
        self._is_trusted = False
        self.close()
        refresh_names(self._directory, "index", "journal")
        _KeptCommitter.__init__(self, self._directory, self._sync)
