"""Stopping new claims, and allowing them again. Running work is not touched."""

from collections.abc import Sequence
from dataclasses import asdict
from urllib.parse import urlencode

from swarm._queries.pauses import Pause, parse
from swarm._storage import PAUSES, Transaction
from swarm._util.validation import check_name, check_text, storable
from swarm.errors import InvalidInput

MAX_PAUSES = 1000  # every claim reads all the pauses from the index
_MAX_REASON_LENGTH = 1000


def pause(
    txn: Transaction,
    types: Sequence[str] | None = None,
    agent_id: str | None = None,
    reason: str | None = None,
    owner: str | None = None,
) -> bool:
    """Add pauses, and return whether any is new. A new reason replaces an existing pause's."""
    check_text("reason", reason)
    reason = reason and storable(reason, _MAX_REASON_LENGTH)
    records = _records(types, agent_id, owner)
    before = {name: parse(txn.indexed_record(PAUSES, name)) for name in records}
    added = sum(old is None for old in before.values())
    is_whole_board = types is None and agent_id is None
    if added and not is_whole_board and txn.count_records(PAUSES) + added > MAX_PAUSES:
        raise InvalidInput(f"a board can have {MAX_PAUSES:,} pauses; lift some, or pause the board")
    for name, task_type in records.items():
        old = before[name]
        new = Pause(
            agent_id=agent_id,
            task_type=task_type,
            reason=reason or (old.reason if old else None),
            owner=owner,
            since=old.since if old else txn.now,
        )
        if new != old:
            txn.put_record(PAUSES, name, asdict(new))
    return added > 0


def unpause(
    txn: Transaction,
    types: Sequence[str] | None = None,
    agent_id: str | None = None,
    owner: str | None = None,
) -> bool:
    """Lift what `pause` did with the same arguments, and nothing else. True if there was any."""
    lifted = [txn.delete_record(PAUSES, name) for name in _records(types, agent_id, owner)]
    return any(lifted)


def _records(
    types: Sequence[str] | None, agent_id: str | None, owner: str | None
) -> dict[str, str | None]:
    """Map the name of each pause's record, such as `agent=bob&type=email`, to its task type."""
    if agent_id is not None:
        check_name(agent_id, "an agent id")
    if types is not None and not types:
        raise InvalidInput("the list of types is empty; name a type, or leave types out for all")
    records = {}
    for task_type in [None] if types is None else [check_name(t, "a task type") for t in types]:
        scope = {"agent": agent_id, "type": task_type, "owner": owner}
        records[urlencode({key: name for key, name in scope.items() if name}) or "board"] = (
            task_type
        )
    return records
