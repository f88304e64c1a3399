"""How often a task may be given back before it waits for a person, since each run may be paid."""

from itertools import takewhile

from swarm.task import Task

MOST_BY_HOLDER = 5  # with `swarm release` or over MCP
MOST_UNDER_PROGRAM = 10  # by any means, before a worker starts its program again
OUTAGE = "outage: "  # begins the error of an attempt that was given back for an outage


def counted(task: Task) -> list[str | None]:
    """The reasons, newest first, for the releases since it was last held. Outages are left out."""
    attempts = takewhile(
        lambda each: each.outcome in ("released", "failed", "lost"), reversed(task.attempts)
    )
    reasons = (each.error for each in attempts if each.outcome == "released")
    return [reason for reason in reasons if not (reason or "").startswith(OUTAGE)]
