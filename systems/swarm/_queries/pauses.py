"""What is paused. Each pause is a record. Claims ask the index: see `View.unless_paused`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from swarm._storage import PAUSES, View, pause_scope
from swarm.task import Task


@dataclass(frozen=True, kw_only=True)
class Pause:
    """No new claims by `agent_id` of tasks of `task_type`. None is any agent, or any type.

    `owner` is None for a pause made with `pause()`. Otherwise it names the part of swarm that made
    it, such as a budget, and that alone lifts it.
    """

    agent_id: str | None = None
    task_type: str | None = None
    reason: str | None = None
    owner: str | None = None
    since: float = 0.0

    def holds_back(self, task: Task) -> bool:
        """Whether it keeps the task from every agent that could take it."""
        return (self.agent_id, self.task_type) in scopes_over(task)

    def __str__(self) -> str:
        if self.agent_id and self.task_type:
            what = f"the agent {self.agent_id} is paused for the type {self.task_type!r}"
        elif self.agent_id:
            what = f"the agent {self.agent_id} is paused"
        elif self.task_type:
            what = f"the type {self.task_type!r} is paused"
        else:
            what = "the board is paused"
        return f"{what}: {self.reason}" if self.reason else what


def scopes_over(task: Task) -> Iterator[tuple[str | None, str | None]]:
    """The agent and the type of each pause that would hold the task back."""
    return product((None, task.assignee), (None, task.task_type))


def pauses(view: View) -> list[Pause]:
    """The board's pauses, oldest first."""
    by_governance = (
        {
            "agent_id": name,
            "task_type": None,
            "reason": data.get("pause_reason"),
            "owner": "governance",
        }
        for name, data in view.paused_standings().items()
    )
    found = filter(None, map(parse, [*view.records(PAUSES).values(), *by_governance]))
    return sorted(found, key=lambda each: (each.since, each.agent_id or "", each.task_type or ""))


def parse(data: dict[str, Any] | None) -> Pause | None:
    """Parse a pause's record. None if there is none, or its agent or type is invalid."""
    if data is None or (scope := pause_scope(data)) is None:
        return None
    reason, owner, since = data.get("reason"), data.get("owner"), data.get("since")
    return Pause(
        agent_id=scope[0],
        task_type=scope[1],
        reason=reason if isinstance(reason, str) else None,
        owner=owner if isinstance(owner, str) else None,
        since=since if isinstance(since, (int, float)) else 0.0,
    )
