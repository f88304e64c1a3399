"""Reading without the lock.

A file counts only if it has the checksum that the index expects, so half a write is never seen.
Otherwise the journal has the state that belongs to the snapshot.
"""

from typing import TYPE_CHECKING

from swarm._storage.index.head import Head
from swarm._storage.index.rows import Row
from swarm._storage.index.tasks import RecordRow
from swarm._storage.journal.segments import Journal
from swarm._storage.views import items
from swarm._storage.views.items import Found, Item
from swarm._storage.views.view import View
from swarm.errors import LockTimeout, StorageError

if TYPE_CHECKING:
    from swarm._storage.store import Store

# How long a reader waits for the lock in order to mend something, before it does without.
MENDING_PATIENCE = 0.1


class Snapshot(View):
    def __init__(self, store: "Store", journal: Journal, head: Head) -> None:
        super().__init__(store.directory, journal, head)
        self._store = store

    def load(self, key: str, stored: Row | RecordRow | None) -> Item | None:
        found = items.find(self.directory, key)
        if stored is None and found is None:
            return None
        if item := items.vouched_for(key, found, stored):
            return item
        known = stored and items.committed(self.journal, key, stored.position)
        if (known or not stored) and self._is_changing(key, stored):
            return known
        return self._mend(key, stored, found, known)

    def _is_changing(self, key: str, stored: Row | RecordRow | None) -> bool:
        if self.head.tree.pages.file is None:  # a newer index would have to be built in memory too
            return _is_changing(self, key, stored)
        return self._store.read(lambda now: _is_changing(now, key, stored))

    def _mend(
        self, key: str, stored: Row | RecordRow | None, found: Found, known: Item | None
    ) -> Item | None:
        """For a file that no writer is changing. Only a read under the lock may call it damaged."""
        try:
            return self._store.write(lambda txn: txn.load(key, txn.locate(key)), MENDING_PATIENCE)
        except (LockTimeout, StorageError):
            item = items.judge(key, found, known).item
            return item and items.numbered(item, stored)


def _is_changing(now: View, key: str, stored: Row | RecordRow | None) -> bool:
    """Whether a commit, finished or not, has touched `key` since `stored` was read.

    The file was read first, and a writer journals before it writes, so none can slip between.
    """
    current = now.locate(key)
    if (current and current.position) != (stored and stored.position):
        return True
    return any(entry.key == key for entry in now.journal.entries(now.head.position))
