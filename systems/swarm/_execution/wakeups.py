"""One thread follows the journal for all the tasks of a process that wait for subtasks.

If each watched the board itself, every commit would wake them all.
"""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from swarm._storage import Store, listing
from swarm.errors import SwarmError

_STEP = 500
_IDLE_SECONDS = 0.5  # after which a thread that has no waiters ends


class _Follower:
    def __init__(self, store: Store) -> None:
        self.events: dict[str, set[threading.Event]] = {}
        self._store, self._watcher = store, store.watch()
        self._seq = store.read(lambda view: view.seq)
        threading.Thread(target=self._run, name="swarm-wakeups", daemon=True).start()

    def _run(self) -> None:
        with suppress(SwarmError):  # the waiters also poll, and meet the error themselves
            while True:
                has_changed = self._watcher.wait(_IDLE_SECONDS)
                with _lock:
                    if not self.events:
                        del _followers[self._store]
                        return
                while has_changed:
                    has_changed = self._catch_up()
        with _lock:
            del _followers[self._store]

    def _catch_up(self) -> bool:
        read = partial(listing.changed_ids, after=self._seq, limit=_STEP)
        changed, self._seq = self._store.read(read)
        with _lock:
            for event in {event for each in changed for event in self.events.get(each, ())}:
                event.set()
        return bool(changed)


_lock = threading.Lock()
_followers: dict[Store, _Follower] = {}


@contextmanager
def on_change(store: Store, task_ids: Collection[str], event: threading.Event) -> Iterator[None]:
    """For the block, set the event whenever one of these tasks changes."""
    with _lock:
        if store not in _followers:
            _followers[store] = _Follower(store)
        events = _followers[store].events
        for task_id in task_ids:
            events.setdefault(task_id, set()).add(event)
    try:
        yield
    finally:
        with _lock:
            for task_id in task_ids:
                events[task_id].discard(event)
                if not events[task_id]:
                    del events[task_id]


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _followers.clear()


os.register_at_fork(after_in_child=_after_fork)
