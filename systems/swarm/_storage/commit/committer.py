"""The open journal and index, and the protocol that commits a transaction to them.

1. Recover, if the head is behind the journal.
2. Run the change, in memory and in pages that no head refers to.
3. Append its lines to the journal, and sync. **It has now taken effect.**
4. Write the task files.
5. Write the head.
"""

import errno
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from swarm._storage.commit import unindexed_files
from swarm._storage.commit.recovery import Replay
from swarm._storage.files import format, quarantine
from swarm._storage.files.directory import Directory
from swarm._storage.files.faults import explain
from swarm._storage.files.os_calls import File
from swarm._storage.index.head import Head
from swarm._storage.index.tree import Pages, StalePage
from swarm._storage.journal.segments import SEGMENT_BYTES, SPAN, START, Journal
from swarm._storage.views.transaction import Transaction

T = TypeVar("T")

_ADOPTED_PER_COMMIT = 1000
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
_log = logging.getLogger("swarm")


class Committer:
    """Methods that write are called under the lock. The others may be called by any thread."""

    def __init__(self, directory: Directory, sync: bool, create: bool) -> None:
        self._directory, self._system, self._sync = directory, directory.system, sync
        self._path = f"{directory.meta}/index/tree"
        self._file, self.writable = self._open(create)
        self._inode = self._file and self._system.fstat(self._file.fd).st_ino
        self._pages = Pages(self._file)
        self.journal = Journal(directory, self.writable)
        self._head: Head | None = None  # as our last transaction left it
        self._booted = False  # whether the board is known to be recovered since the last restart
        self._stamped = False  # whether the board is known to be marked as of this format
        self._anchored = 0  # the segment whose name is known to be on the disk

    def _open(self, create: bool) -> tuple[File | None, bool]:
        directory = self._directory
        if create:
            return directory.open(self._path, os.O_RDWR | os.O_CREAT), True
        try:
            try:
                return directory.open(self._path, os.O_RDWR), os.access(directory.root, os.W_OK)
            except OSError as error:
                if error.errno not in _READ_ONLY:
                    raise
                return directory.open(self._path, os.O_RDONLY), False
        except FileNotFoundError:
            return None, False

    def inherit(self, previous: "Committer | None") -> None:
        """Keep what an earlier opening of the same files has learnt."""
        if previous and previous._inode == self._inode:
            self._pages.share_cache(previous._pages)
            self._anchored, self._stamped = previous._anchored, previous._stamped

    def close(self) -> None:
        """Only for a committer that no other thread has. What a failure loses, recovery redoes."""
        with suppress(OSError):
            self.journal.close()
        if self._file:
            with suppress(OSError):
                self._file.close()

    def is_current(self) -> bool:
        """False once the index has been deleted or replaced."""
        try:
            return self._system.stat(self._path).st_ino == self._inode
        except FileNotFoundError:
            return False

    def read_head(self) -> Head | None:
        return Head.read(self._pages)

    def glance(self) -> bytes:
        return Head.glance(self._pages)

    def is_settled(self, head: Head) -> bool:
        """Whether `head` shows all that the journal holds."""
        return self._peek(head) == b"" and self._is_booted(head)

    def is_sound(self, head: Head) -> bool:
        """Whether `head` shows all that was acknowledged."""
        return self._peek(head) is not None and self._is_booted(head)

    def fingerprint(self) -> object:
        """Changes whenever `recover_in_memory` could give another answer."""
        paths = [self._directory.root, *map(self.journal.path, self.journal.segments()[-1:])]
        return self.glance(), [self._system.stat(path).st_mtime_ns for path in paths]

    def transact(self, change: Callable[[Transaction], T]) -> T:
        head = Head.read(self._pages, self._head)
        self._head = None  # it is changed in place, so a failure must not leave it here
        if head is None or not self.is_settled(head):
            head = self._recover(head)
        elif not self._stamped:
            self._stamp()
        if head.position % SPAN > SEGMENT_BYTES:
            self._rotate(head)
        txn = Transaction(self._directory, self.journal, head)
        try:
            result = change(txn)
            is_applied = not txn.has_work or self._commit(txn)
        finally:
            txn.files.close()  # an exception that the caller keeps would keep them open
        if is_applied:
            if txn.seal:
                self._rotate(head)
            self._head = head
        return result

    def forget_head(self) -> None:
        """Have the next transaction read the head from the disk, where it may be damaged."""
        self._head = None

    def discard_index(self) -> None:
        assert self._file
        self._head = None
        self._system.truncate(self._file.fd, 0)

    def recover_in_memory(self, afresh: bool) -> Head:
        """The head that recovery would write, for a board that we cannot write to."""
        pages = Pages(self._file, scratch=True)
        head = None if afresh else Head.read(pages)
        with suppress(StalePage):
            if head and self._matches_journal(head):
                self._replay(head, self._replay_start(head), dry=True)
                return head
        head = Head(Pages(None, scratch=True))
        txn = self._replay(head, 0, dry=True)
        unindexed_files.take_in(txn, self._unindexed(txn), rename=False)
        return head

    def _peek(self, head: Head) -> bytes | None:
        ahead = self.journal.peek(head.position)
        if ahead is None or not self.journal.is_linked(head.position):
            self.journal.forget()
            return self.journal.peek(head.position)
        return ahead

    def _is_booted(self, head: Head) -> bool:
        if not self._booted:
            self._booted = _boot_note(head)[0] == self._system.boot_id()
        return self._booted

    def _matches_journal(self, head: Head) -> bool:
        if self._peek(head) is None:
            return False
        if head.position % SPAN == 0:
            return True
        last = self.journal.entry(head.last)
        return last is not None and (last.seq, last.end) == (head.seq, head.position)

    def _replay_start(self, head: Head) -> int:
        return head.position if self._is_booted(head) else min(_boot_note(head)[1], head.position)

    def _stamp(self) -> None:
        format.check(self._directory)
        format.stamp(self._directory, self._sync)
        self._stamped = True

    def _recover(self, head: Head | None) -> Head:
        format.check(self._directory)
        if head is None:
            # An older format's index reads as no head. Delete it before stamping the new format:
            # a process of the older version then checks the format, and stops.
            self.discard_index()
        self._stamp()
        if head is None or not self._matches_journal(head):
            return self._rebuild()
        start, restarted = self._replay_start(head), not self._is_booted(head)
        # The next restart will not check again the files that pass now. The boot id can also differ
        # in a container, with no restart, so sync before trusting them.
        if restarted:
            self._system.sync_file_system(self._directory.root)
        checked = head.position
        txn = self._replay(head, start)
        if restarted:
            txn.index.set_note("boot", f"{self._system.boot_id()} {checked}")
        self._commit(txn, recovering=True)
        return head

    def _rebuild(self) -> Head:
        """Readers find no head until the end, so a crash on the way only starts it again."""
        self.discard_index()
        self.journal.forget()
        if not self.journal.segments():
            self.journal.begin(START // SPAN)
        self._anchored = 0
        head = Head(self._pages)
        txn = self._replay(head, 0)
        head.listed = self._directory.modified()
        names = self._unindexed(txn)
        for at in range(0, len(names), _ADOPTED_PER_COMMIT):
            self._commit(txn, recovering=True, publish=False)
            txn = Transaction(self._directory, self.journal, head)
            unindexed_files.take_in(txn, names[at : at + _ADOPTED_PER_COMMIT])
        txn.index.set_note("boot", f"{self._system.boot_id()} 0")
        self._commit(txn, recovering=True)
        return head

    def _unindexed(self, txn: Transaction) -> list[str]:
        directory = self._directory
        names = unindexed_files.unknown(txn, unindexed_files.all_files(directory))
        return unindexed_files.in_posting_order(
            directory, [n for n in names if not txn.removes(n[:-5])]
        )

    def _replay(self, head: Head, start: int, dry: bool = False) -> Transaction:
        restarted = head.generation > 0 and not self._is_booted(head)  # a rebuild's head is new
        replay = Replay(self.journal, head, start, restarted=restarted, dry=dry)
        if not dry:
            if self._sync:
                if not restarted:
                    # After a failed sync, Linux marks the pages clean. Write them again.
                    segment = head.position // SPAN * SPAN
                    self.journal.rewrite(max(head.synced, segment), head.position)
                self._sync_earlier_segments(head)
                self._make_durable(head.position)
                head.synced = head.position
            self._cut_tail(head.position)
        txn = Transaction(self._directory, self.journal, head)
        replay.run(txn)
        return txn

    def _cut_tail(self, position: int) -> None:
        """Discard half a commit, which was never acknowledged.

        The end of a commit can be there only through damage, or a merge by git. That is kept.
        """
        if any(entry.last for entry in self.journal.entries(position)):
            data, name = self.journal.read(position), self.journal.name(position)
            reason = f"the bytes from offset {position % SPAN} did not follow from those before"
            quarantine.keep(self._directory, name, data.rstrip(b" "), reason)
        self.journal.cut(position)

    def _commit(self, txn: Transaction, recovering: bool = False, publish: bool = True) -> bool:
        """False if the journal has the change, and the rest is left to recovery."""
        head, commit = txn.head, txn.commit
        head.make_room()
        sync = txn.durable and (self._sync or txn.always_sync)
        try:
            if sync:
                self._sync_earlier_segments(head)
            self._append(txn, sync)
        except OSError as error:
            outcome = self._void(commit.start) if commit.lines else False
            raise explain(error, self._directory.root, False if recovering else outcome) from error
        if sync:
            head.synced = commit.end
        try:
            txn.apply()
            if publish:
                head.write()
        except OSError as error:
            if recovering or not commit.lines:
                raise
            if txn.durable:
                raise explain(error, self._directory.root, took_effect=True) from error
            # Raising would leave a claim that nobody knows they hold. The next write reports it.
            _log.warning("%s", explain(error, self._directory.root, took_effect=True))
            return False
        return True

    def _append(self, txn: Transaction, sync: bool) -> None:
        if txn.commit.lines:
            # Pruning must work on a disk that has no room for padding.
            self.journal.append(txn.commit, pad=self._sync and not txn.always_sync)
        if sync:
            self._make_durable(txn.commit.start)

    def _void(self, position: int) -> bool | None:
        """Take back lines whose write or sync failed. Returns whether they took effect.

        A failed sync also drops the unsynced lines before them, which later patches would rest on.
        One byte is left behind, so that the next writer recovers, and writes those lines again.
        """
        try:
            self.journal.cut(position + 1)
        except OSError:
            return None
        with suppress(OSError):
            self.journal.sync(position)
        return False

    def _make_durable(self, position: int) -> None:
        if self._anchored != position // SPAN:
            # Whoever made the segment, or the board, may not have synced its name.
            folder = self.journal.folder
            while folder != os.path.dirname(folder):
                try:
                    self._system.sync_directory(folder)
                except OSError as error:
                    inside = folder.startswith(self._directory.root)
                    if inside or error.errno not in (*_READ_ONLY, errno.EINVAL):
                        raise
                folder = os.path.dirname(folder)
            self._anchored = position // SPAN
        self.journal.sync(position)

    def _sync_earlier_segments(self, head: Head) -> None:
        """A writer that does not sync may have left the base of a patch in one of them."""
        first, current = head.synced // SPAN, head.position // SPAN
        if first < current:
            for segment in self.journal.segments():
                if first <= segment < current:
                    self.journal.sync(segment * SPAN)

    def _rotate(self, head: Head) -> None:
        """Begin the next segment. A seal entry comes first, so that a crash leads to recovery."""
        txn = Transaction(self._directory, self.journal, head)
        txn.commit.add("seal", "seal", "", 0, b"{}")
        txn.durable = True
        self._commit(txn, recovering=True, publish=False)
        self.journal.cut(head.position)
        is_synced = head.synced == head.position
        head.position = self.journal.begin(head.position // SPAN + 1)
        if is_synced:
            head.synced = head.position
        head.write()
        self.journal.forget()


def _boot_note(head: Head) -> tuple[str, int]:
    """The boot in which the board was last recovered, and how far its files were then checked."""
    boot, _, checked = (head.index.note("boot") or " 0").partition(" ")
    return boot, int(checked)
