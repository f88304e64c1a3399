"""What governance writes: its audit log, agents' standings, and who may approve."""

import getpass
import os
from contextlib import suppress
from typing import NamedTuple, Self

from swarm._queries import authorization
from swarm._queries.authorization import FIRST_CONFIDENCE, Decision, Maturity, Standing
from swarm._storage import STANDINGS, Transaction
from swarm._util.validation import check_name
from swarm.errors import InvalidInput
from swarm.task import Task

AGENT_VARIABLE = "SWARM_AGENT"


def authorize(txn: Transaction, agent_id: str, action: str, **facts: object) -> Decision:
    """Decide, and audit anything short of ALLOWED as a refusal.

    Raise only once the transaction has returned, or the audit entry is forgotten with it.
    """
    decision = authorization.decide(txn, agent_id, action)
    if not decision.allowed:
        audit(txn, "refused", agent_id, action=action, reason=decision.reason, **facts)
    return decision


def audit(txn: Transaction, event: str, agent_id: str | None, **facts: object) -> None:
    """Add to the audit log, which pruning spares."""
    streams = list(dict.fromkeys([audit_stream(None), audit_stream(agent_id)]))
    txn.publish(streams, {"event": event, "agent_id": agent_id, **facts}, keep=True)


def audit_stream(agent_id: str | None) -> str:
    return "audit" if agent_id is None else f"audit:{agent_id}"


def register(txn: Transaction, agent_id: str, maturity: str | None = None) -> Standing:
    """`Governance.register`, as part of a larger transaction."""
    level = Maturity.STUDENT if maturity is None else Maturity(maturity)
    old = authorization.standing_of(txn, check_name(agent_id, "an agent id"))
    if old and (maturity is None or old.pinned or old.registered_as is level):
        return old
    start = {"maturity": level, "registered_as": level, "confidence": FIRST_CONFIDENCE[level]}
    if old:
        return save_standing(txn, old, old.model_copy(update=start))
    audit(txn, "registered", agent_id, maturity=level.value)
    return save_standing(txn, None, Standing.model_validate({"agent_id": agent_id, **start}))


def unregister(txn: Transaction, agent_id: str, by: str | None = None) -> bool:
    """`Governance.unregister`, as part of a larger transaction."""
    removed = txn.delete_record(STANDINGS, check_name(agent_id, "an agent id"))
    if removed:
        audit(txn, "unregistered", agent_id, by=by)
    return removed


def record_outcome(
    txn: Transaction, agent_id: str, success: bool, *, high_impact: bool = False
) -> Standing | None:
    """`Governance.record_outcome`, as part of a larger transaction. None for an unknown agent."""
    if not isinstance(success, bool):
        raise InvalidInput(f"success must be True or False, not {success!r:.80}")
    old = authorization.standing_of(txn, check_name(agent_id, "an agent id"))
    if old is None:
        return None
    return save_standing(txn, old, authorization.after_outcome(old, success, bool(high_impact)))


def record_task_outcome(txn: Transaction, task: Task, success: bool) -> None:
    """Count the end of a claim for or against its holder, if the task names an action."""
    if task.action and task.claimed_by:
        with suppress(InvalidInput):  # an unreadable standing must not lose the task's result
            record_outcome(txn, task.claimed_by, success)


def save_standing(
    txn: Transaction, old: Standing | None, new: Standing, by: str | None = None
) -> Standing:
    """Store a standing, and audit any change of level or pause. Nothing else writes a standing."""
    if new != old:
        txn.put_record(STANDINGS, new.agent_id, new.model_dump(mode="json", exclude={"agent_id"}))
    if old and (old.paused, old.pause_reason) != (new.paused, new.pause_reason):
        event = "paused" if new.paused else "resumed"
        audit(txn, event, new.agent_id, by=by, reason=new.pause_reason)
    if old and (old.maturity, old.pinned) != (new.maturity, new.pinned):
        facts = new.model_dump(mode="json", include={"maturity", "confidence", "pinned"})
        audit(txn, "level_changed", new.agent_id, previous=old.maturity.value, by=by, **facts)
    return new


class Approver(NamedTuple):
    """Who decides: the `name` that they give, and any `agent` that their process runs as."""

    name: str
    agent: str | None

    @classmethod
    def of(cls, name: str | None, agent: str | None = None) -> Self:
        """Without a name, it is the process's agent, or else the user's login name."""
        agent = agent or os.environ.get(AGENT_VARIABLE) or None
        if name is None:
            name = agent or login_name("operator")
        return cls(check_name(name, "a person's name"), agent and check_name(agent, AGENT_VARIABLE))

    def signature(self) -> dict[str, str]:
        """The facts for an entry of the audit log."""
        if self.agent and self.agent != self.name:
            return {"by": self.name, "run_by": self.agent}
        return {"by": self.name}

    def refusal(
        self, txn: Transaction, verb: str, task_id: str, requester: str, *, agents_may: bool
    ) -> str | None:
        """Audit and return the reason why they may not decide, if any. Raise it after the commit.

        An agent's process may pass on a person's decision, but not an approval of its own request.
        """
        is_own_process = verb == "approve" and self.agent == requester
        name = requester if is_own_process else self.name
        if not (agents_may or is_own_process) and authorization.is_registered(txn, name):
            fact, rule = "is a registered agent", f"only a person may {verb} a task"
        elif verb == "approve" and name == requester:
            fact, rule = "made this request", "nobody may approve their own request"
        else:
            return None
        audit(txn, "refused", name, action=verb, task_id=task_id, reason=rule)
        if is_own_process:
            return f"this runs as {name!r}, who {fact}, and {rule}; leave it to someone else"
        return f"{name!r} {fact}, and {rule}; give the name of the person who decides"


def login_name(fallback: str) -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return fallback
