"""What the journal knows of the past: the latest changes, and a task's earlier states."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from pydantic_core import to_json

from swarm._rules import decisions, transitions
from swarm._storage import Change, Store, View, listing
from swarm.task import Task

_FURTHEST_BACK = 20_000  # entries of the journal
_MOST_REVISIONS = 200  # of one task


def changes(store: Store, count: int) -> list[Change]:
    """The last `count` changes other than heartbeats, oldest first."""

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


def held_at(view: View, task: Task) -> float | None:
    """When a HELD task was put on hold, unless that was long ago."""
    events = islice(listing.events_of(view, task.task_id), _MOST_REVISIONS)
    return next((event.at for event in events if event.verb == "hold"), None)


def at_revision(view: View, task: Task, revision: int) -> Task | None:
    """The task as it was. None if that state is pruned or too far back, or there was none."""
    steps_back = task.revision - revision
    if not 0 < steps_back <= _MOST_REVISIONS:
        return task if steps_back == 0 else None
    # Each change raises the revision by one, but pruning also writes entries that change nothing.
    for event in islice(listing.events_of(view, task.task_id), steps_back, 2 * _MOST_REVISIONS):
        earlier = event.task() if event.task else None
        if earlier is None or earlier.revision <= revision:
            return earlier if earlier and earlier.revision == revision else None
    return None


def edits(before: Task, after: Task) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each changed field that matters to whoever decides on the task."""
    old, new = decisions.content(before), decisions.content(after)
    if not transitions.awaits_review(before):  # no diff was shown, so none has changed
        del old["commit"]
    if before.hold_reason and after.hold_reason:
        old["question"], new["question"] = before.hold_reason, after.hold_reason
    return {
        name: (old[name], new[name]) for name in old if to_json(old[name]) != to_json(new[name])
    }
