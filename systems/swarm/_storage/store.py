"""The engine's interface: `read` a snapshot without the lock, or `write` a transaction under it."""

import errno
import logging
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from swarm._storage import watching
from swarm._storage.commit import unindexed_files
from swarm._storage.commit.committer import Committer
from swarm._storage.files import format
from swarm._storage.files.directory import Directory
from swarm._storage.files.faults import explain
from swarm._storage.files.inotify import Inotify
from swarm._storage.files.os_calls import System
from swarm._storage.index.head import Head
from swarm._storage.index.tree import StalePage
from swarm._storage.locking.lock import BoardLock
from swarm._storage.locking.stalls import LeaseCredit, Stalls
from swarm._storage.sharing import SharedMount
from swarm._storage.views.snapshot import MENDING_PATIENCE, Snapshot
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import View
from swarm._storage.watching import Stop, Watcher
from swarm.errors import InvalidState, LockTimeout, StorageError, SwarmError

T = TypeVar("T")

_READ_ATTEMPTS = 8
_SWEEP_STEP, _SWEEP_PAUSE, _SWEEP_SHARE = 1000, 5.0, 0.002
_log = logging.getLogger("swarm")
_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class _CreditDue(Exception):
    pass


class Store:
    """Safe across threads and a fork.

    The functions given to `read` and `write` may be called more than once, so they must have no
    effect outside the view, and must not keep it. They must not call the store.
    """

    def __init__(
        self, path: Path, system: System, sync: bool, lock_timeout: float, create: bool = True
    ) -> None:
        """Unless `create`, a board that is gone is not made anew, and each call says so."""
        self.sync, self.lock_timeout = sync, lock_timeout
        self.directory = Directory(path, system)
        self.closed = False
        self._committer: Committer | None = None
        self._image: tuple[object, Head] | None = None
        self._swept, self._next_sweep = 0, 0.0
        with self.faults():
            mount = system.mount(self.directory.root)
            self._shared_mount = (
                SharedMount(self.directory, mount, sync) if mount.is_shared else None
            )
            self.system, self.directory.is_shared = self.directory.system, mount.is_shared
            self._inotify = self._new_inotify()
            # Through a weak reference, so that a dropped store closes its files at once.
            store = weakref.proxy(self)
            self._stalls = Stalls(self.directory, lambda: store.version(), mount.is_shared)
            self._credit = LeaseCredit(self.system, self._stalls)
            self.directory.on_progress = partial(_report_progress, weakref.ref(self))
            self._lock = self._new_lock()
            _stores.add(self)
            if create:
                self.directory.create()
            else:
                self.directory.reopen()
            format.check(self.directory)
        if create:
            self.read(lambda view: None)  # creates or recovers the board, if it needs that

    def close(self) -> None:
        """Descriptors close as soon as the calls under way have let go of them."""
        self.closed = True
        self._lock, self._committer, self._image = self._new_lock(), None, None
        if self._shared_mount:
            self._shared_mount.close()
        inotify, self._inotify = self._inotify, None
        if inotify:
            inotify.notify_all()  # each waiter then finds the store closed

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Give any OSError of a block that changes nothing its cause and remedy."""
        try:
            yield
        except SwarmError:
            raise
        except OSError as error:
            raise explain(error, self.directory.root) from error

    def write(self, change: Callable[[Transaction], T], patience: float | None = None) -> T:
        """Run `change` as one transaction. `patience` shortens the wait for the lock."""
        try:
            if self.closed or not (self._committer and self._committer.writable):
                self._check_writable()
            timeout = self.lock_timeout if patience is None else min(patience, self.lock_timeout)
            return self._lock.hold(timeout, self._transact_after_credit, change)
        except SwarmError:
            raise
        except OSError as error:
            raise explain(error, self.directory.root) from error

    def read(self, query: Callable[[View], T]) -> T:
        """Run `query` on one consistent state of the board."""
        with self.faults():
            for _ in range(_READ_ATTEMPTS):
                try:
                    return query(self.snapshot())
                except StalePage:
                    pass
                except OSError as error:
                    self._get_past_stale_handle(error)
            # Writers keep replacing its pages, or the index is damaged. Take the lock.
            try:
                return self.write(query)
            except StorageError:
                return query(self._recover_in_memory(afresh=True))

    def snapshot(self) -> Snapshot:
        """The present state. Its index may raise StalePage once writers have moved on."""
        self._check_open()
        committer = self._open()
        head = committer.read_head()
        if head and committer.is_settled(head):
            return Snapshot(self, committer.journal, head)
        # The journal is ahead of the head: a writer is at work, or has died. If the lock is free,
        # recover. If not, the head still shows all that was acknowledged.
        usable = head is not None and committer.is_sound(head)
        committer.forget_head()
        if self._shared_mount and head is None:
            self._shared_mount.refresh()  # its writer may have a deleted index open
        try:
            self.write(lambda txn: None, 0 if usable else None)
        except LockTimeout:
            if not usable:
                raise
        except StorageError:
            if not format.is_board(self.directory) and not self.directory.json_files():
                raise
            return self._recover_in_memory()
        else:
            committer = self._open()
            head = committer.read_head()
        if head is None:
            raise StalePage("head")
        return Snapshot(self, committer.journal, head)

    def version(self) -> bytes:
        """Changes with every commit."""
        with self.faults():
            self._check_open()
            version = self._open().glance()
            return version + self._shared_mount.listing_version() if self._shared_mount else version

    def watch(
        self,
        since: bytes | None = None,
        *,
        spacing: float = watching.SPACING,
        stop: Stop | None = None,
    ) -> Watcher:
        """Begin to watch for commits after the version `since`, by default the present one.

        On a busy board the watcher wakes its owner at most once in `spacing` seconds, after the
        first few times.
        """
        poll = watching.SHARED if self._shared_mount else watching.LOCAL
        return Watcher(
            self.system, self.version, self._inotify, poll, since=since, spacing=spacing, stop=stop
        )

    def suspects_unindexed(self, view: View) -> bool:
        """Whether another program has added a name to the directory. Costs one `stat`.

        It can miss one that came in the same instant as a post, so listings sweep regardless.
        """
        return view.head.listed != self.directory.modified()

    def sweep(self) -> bool:
        """Take in the files that the index lacks, if the lock can be had. True if any is new."""

        def mark(txn: Transaction) -> None:
            txn.head.listed, txn.dirty = self.directory.modified(), True

        with self.faults():
            if self.read(self.suspects_unindexed):
                with suppress(LockTimeout, StorageError):
                    self.write(mark, MENDING_PATIENCE)
            names = unindexed_files.task_files(self.directory)
            unknown = []
            for step in _steps(names):
                unknown += self.read(partial(unindexed_files.unknown, names=step))
            try:
                for step in _steps(unindexed_files.in_posting_order(self.directory, unknown)):
                    self.write(partial(unindexed_files.take_in, names=step), MENDING_PATIENCE)
            except (LockTimeout, StorageError) as error:
                _log.info("new files on the board have to wait: %s", error)
        return bool(unknown)

    def sweep_now_and_then(self) -> bool:
        """Find what `suspects_unindexed` missed, in a small share of an idle worker's time."""
        began = self.system.monotonic()
        with self.faults():
            if began < self._next_sweep or (modified := self.directory.modified()) == self._swept:
                return False
        if not self._next_sweep:  # a worker that has just started has other things to do first
            self._next_sweep = began + _SWEEP_PAUSE
            return False
        found, self._swept = self.sweep(), modified
        self._next_sweep = began + max(
            _SWEEP_PAUSE, (self.system.monotonic() - began) / _SWEEP_SHARE
        )
        return found

    def rebuild(self) -> None:
        """Derive the index afresh from the journal and the files."""
        asked = False

        def spoil(txn: Transaction) -> None:
            nonlocal asked
            if not asked:
                asked = True
                raise StalePage("asked for")

        self.write(spoil)

    def _transact_after_credit(self, change: Callable[[Transaction], T]) -> T:
        def checked(txn: Transaction) -> T:
            # Inside the transaction, so that the clock cannot jump between this and `change`.
            if self._credit.is_due(txn, self._lock.touched_at):
                raise _CreditDue
            return change(txn)

        try:
            return self._transact(checked)
        except _CreditDue:
            pass
        self._credit.grant(self._transact)
        return self._transact(change)

    def _transact(self, change: Callable[[Transaction], T]) -> T:
        try:
            try:
                return self._open(create=True).transact(change)
            except StalePage as error:
                _log.warning("rebuilding the index (%s)", error)
                committer = self._open(create=True)
                committer.discard_index()
                return committer.transact(change)
        except StalePage as error:
            raise OSError(errno.EIO, "the index does not read back as it was written") from error
        except BaseException as error:
            # A descriptor may have gone stale, or an interrupt left what is cached half changed.
            if isinstance(error, OSError) or not isinstance(error, (SwarmError, _CreditDue)):
                self._committer = None
            raise

    def _open(self, create: bool = False) -> Committer:
        if self._shared_mount:
            try:
                return self._shared_mount.committer(create)
            except OSError as error:
                self._get_past_stale_handle(error)
                return self._shared_mount.committer(create)
        committer = self._committer
        if committer is None or not committer.is_current() or (create and not committer.writable):
            committer = Committer(self.directory, self.sync, create)
            if not self.closed:
                self._committer = committer
        return committer

    def _get_past_stale_handle(self, error: OSError) -> None:
        """NFS says that of a file that another host has deleted. Any other error is raised."""
        if not self._shared_mount or error.errno != errno.ESTALE:
            raise error
        self._shared_mount.refresh()

    def _recover_in_memory(self, afresh: bool = False) -> Snapshot:
        """The board as recovery would leave it, worked out in memory: we cannot write to it."""
        committer = self._open()
        state = committer.fingerprint()
        if afresh or self._image is None or self._image[0] != state:
            self._image = state, committer.recover_in_memory(afresh)
        return Snapshot(self, committer.journal, self._image[1])

    def _new_lock(self) -> BoardLock:
        if self._shared_mount:
            return self._shared_mount.new_lock(self._stalls)
        return BoardLock(self.directory, self._stalls, is_shared=False)

    def _new_inotify(self) -> Inotify | None:
        """It would see no other host's writes on a shared mount."""
        return None if self._shared_mount else Inotify(f"{self.directory.meta}/index")

    def _check_open(self) -> None:
        if self.closed:
            raise InvalidState("this board object is closed; open another with TaskBoard(path)")

    def _check_writable(self) -> None:
        self._check_open()
        root = self.directory.root
        if self.directory.exists(root) and not os.access(root, os.W_OK):
            raise PermissionError(errno.EACCES, "the directory is read-only", root)

    def _after_fork(self) -> None:
        self._lock.abandon()
        self._lock, self._committer = self._new_lock(), None
        if self._inotify:
            self._inotify.abandon()


def _report_progress(reference: "weakref.ref[Store]") -> None:
    if store := reference():
        store._lock.report_progress()


def _steps(names: list[str]) -> Iterator[list[str]]:
    return (names[at : at + _SWEEP_STEP] for at in range(0, len(names), _SWEEP_STEP))


def _after_fork() -> None:
    for store in list(_stores):
        store._after_fork()


os.register_at_fork(after_in_child=_after_fork)
