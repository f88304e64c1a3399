"""Changes to an agent's standing with governance, each as part of a transaction."""

from contextlib import suppress

from swarm._operations import auditing
from swarm._queries import authorization
from swarm._queries.authorization import STANDINGS
from swarm._rules import permissions
from swarm._rules.permissions import Maturity, Standing
from swarm._storage import Transaction
from swarm._util.validation import check_name
from swarm.errors import InvalidInput
from swarm.task import Task


def register(txn: Transaction, agent_id: str, maturity: str | None = None) -> Standing:
    """`Governance.register`, as part of a larger transaction."""
    level = Maturity.STUDENT if maturity is None else permissions.maturity_of(maturity)
    old = authorization.standing_of(txn, check_name(agent_id, "an agent id"))
    if old and (maturity is None or old.pinned or old.registered_as is level):
        return old
    start = {
        "maturity": level,
        "registered_as": level,
        "confidence": permissions.FIRST_CONFIDENCE[level],
    }
    if old:
        return save(txn, old, old.model_copy(update=start))
    auditing.audit(txn, "registered", agent_id, maturity=level.value)
    return save(txn, None, Standing.model_validate({"agent_id": agent_id, **start}))


def unregister(txn: Transaction, agent_id: str, by: str | None = None) -> bool:
    """`Governance.unregister`, as part of a larger transaction."""
    removed = txn.delete_record(STANDINGS, check_name(agent_id, "an agent id"))
    if removed:
        auditing.audit(txn, "unregistered", agent_id, by=by)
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
    return save(txn, old, permissions.after_outcome(old, success, bool(high_impact)))


def record_task_outcome(txn: Transaction, task: Task, success: bool) -> None:
    """Count the end of a claim for or against its holder, if the task names an action."""
    if task.action and task.claimed_by:
        with suppress(InvalidInput):  # an unreadable standing must not lose the task's result
            record_outcome(txn, task.claimed_by, success)


def save(txn: Transaction, old: Standing | None, new: Standing, by: str | None = None) -> Standing:
    """Store a standing, and audit any change of level. Nothing else writes a standing."""
    if new != old:
        txn.put_record(STANDINGS, new.agent_id, new.model_dump(mode="json", exclude={"agent_id"}))
    if old and (old.maturity, old.pinned) != (new.maturity, new.pinned):
        facts = new.model_dump(mode="json", include={"maturity", "confidence", "pinned"})
        auditing.audit(
            txn, "level_changed", new.agent_id, previous=old.maturity.value, by=by, **facts
        )
    return new
