"""What the journal knows about one task's past."""

from itertools import islice
from typing import Any

from pydantic_core import to_json

from swarm._rules import decisions, transitions
from swarm._storage import View, listing
from swarm.task import Task

_FURTHEST_BACK = 200  # changes


def held_at(view: View, task: Task) -> float | None:
    """When a HELD task was put on hold, unless that was long ago."""
    events = islice(listing.events_of(view, task.task_id), _FURTHEST_BACK)
    return next((event.at for event in events if event.verb == "hold"), None)


def at_revision(view: View, task: Task, revision: int) -> Task | None:
    """The task as it was. None if that state is pruned or too far back, or there was none."""
    steps_back = task.revision - revision
    if not 0 < steps_back <= _FURTHEST_BACK:
        return task if steps_back == 0 else None
    # Each change raises the revision by one, but pruning also writes entries that change nothing.
    for event in islice(listing.events_of(view, task.task_id), steps_back, 2 * _FURTHEST_BACK):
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
