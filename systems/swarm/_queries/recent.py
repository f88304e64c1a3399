"""The latest changes to tasks, other than heartbeats."""

from collections.abc import Iterator
from functools import partial

from swarm._storage import Change, Store, View, listing

_FURTHEST_BACK = 20_000


def changes(store: Store, count: int) -> list[Change]:
    """The last `count` changes, oldest first."""

    def look_back(view: View) -> list[Change]:
        found: list[Change] = []
        end, span = view.seq, count
        while end > 0 and len(found) < count and view.seq - end < count + _FURTHEST_BACK:
            start = max(0, end - span)
            page = listing.changes(view, start, end - start)[0]
            found[:0] = [c for c in page if c.seq <= end and c.verb != "heartbeat"]
            end, span = start, min(2 * span, 2000)
        return found[-count:]

    return store.read(look_back)


def follow(store: Store, after: int, task_id: str | None, limit: int) -> Iterator[list[Change]]:
    """Yield the changes numbered above `after`, `limit` at a time, waiting for more for ever."""
    watcher = store.watch()
    while True:
        page, after = store.read(partial(listing.changes, after=after, limit=limit))
        if wanted := [c for c in page if c.verb != "heartbeat" and task_id in (None, c.task_id)]:
            yield wanted
        if not page:
            watcher.wait(watcher.backoff(1.0))
