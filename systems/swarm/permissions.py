"""What an agent may do. Claims are checked here, so that no process can forget to ask."""

from dataclasses import dataclass
from enum import StrEnum

from swarm.storage.transaction import Transaction
from swarm.storage.view import View

STANDINGS, ACTIONS, AUDIT = "standings", "actions", "audit"
_LEVELS = ("student", "intern", "supervised", "autonomous")
_LEAST_LEVEL = {
    "read": "student",
    **dict.fromkeys(("post", "chat", "draft"), "intern"),
    **dict.fromkeys(("create", "update"), "supervised"),
    **dict.fromkeys(("delete", "execute", "deploy"), "autonomous"),
}


class Verdict(StrEnum):
    ALLOWED = "allowed"
    NEEDS_APPROVAL = "needs_approval"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str


def decide(view: View, agent_id: str, action: str) -> Decision:
    level = (view.record(STANDINGS, agent_id) or {}).get("maturity")
    least = (view.record(ACTIONS, action) or {}).get("maturity", _LEAST_LEVEL.get(action))
    if level not in _LEVELS:
        return Decision(Verdict.BLOCKED, f"{agent_id!r} is not registered")
    if least not in _LEVELS:
        return Decision(Verdict.BLOCKED, f"{action!r} is not a known action")
    if _LEVELS.index(level) < _LEVELS.index(least):
        return Decision(Verdict.BLOCKED, f"{action!r} needs the level {least}, not {level}")
    if level == least == "supervised":
        return Decision(Verdict.NEEDS_APPROVAL, f"a supervised agent needs approval to {action}")
    return Decision(Verdict.ALLOWED, f"the level {level} allows {action!r}")


def audit(txn: Transaction, event: str, agent_id: str, **facts: object) -> None:
    txn.publish([AUDIT], {"event": event, "agent_id": agent_id, **facts}, keep=True)
