"""How often a task may be given back before it waits for a person, since each run may be paid."""

from itertools import takewhile

from swarm._rules.causes import summary_of
from swarm.task import Task

_MOST_BY_HOLDER = 5  # with `swarm release` or over MCP
_MOST = 10  # by any means, before the task is given to a program or a coding agent again
OUTAGE = "outage: "  # begins the error of an attempt that was given back for an outage
NO_REPLY = " with no reply from its model"  # in the error of a run that is taken for an outage


def why_hold(task: Task) -> str | None:
    """Why a task that has just been claimed is not to run again, if it is not."""
    if task.argv or len(reasons := _counted(task)) < _MOST:
        return None
    last = f": {summary_of(reasons[0])}" if reasons[0] else ""
    return f"it was given back {len(reasons)} times{last}"


def why_hold_at_release(task: Task, note: str | None) -> str | None:
    """Why a task that its holder gives back is to be held instead, if it is."""
    if (times := _counted(task).count(None) + 1) < _MOST_BY_HOLDER:
        return None
    return f"it was given back {times} times" + (f": {note}" if note else "")


def _counted(task: Task) -> list[str | None]:
    """The reasons, newest first, for the releases since it was last held. Outages are left out."""
    attempts = takewhile(
        lambda each: each.outcome in ("released", "failed", "lost"), reversed(task.attempts)
    )
    reasons = (each.error for each in attempts if each.outcome == "released")
    return [reason for reason in reasons if not (reason or "").startswith(OUTAGE)]
