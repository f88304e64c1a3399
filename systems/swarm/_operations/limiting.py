"""Holding claims back: limits, pauses, and the record of starts and rests that rates go by."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple
from urllib.parse import urlencode

from swarm._queries import limits
from swarm._queries.limits import Availability, Pause, limit_of, parse_pause, usage_of
from swarm._rules import resources
from swarm._rules.limits import Limit, StartHistory, rate_of
from swarm._storage import LIMIT_PATTERNS, PAUSES, USAGE, Transaction
from swarm._util.validation import check_name, check_text, storable
from swarm.errors import InvalidInput
from swarm.task import Task

MAX_PATTERNS = 100
MAX_PAUSES = 1000  # every claim reads all the pauses from the index
_MAX_REASON_LENGTH = 1000
# A record of usage is deleted at the first multiple of this after it has ceased to matter.
_EXPIRY_SECONDS = 60.0


class StartReport(NamedTuple):
    """When the handler of a claimed task began, and ended if it has, on the board's clock."""

    task: Task
    began_at: float | None  # None if it never will
    ended_at: float = math.inf


def set_limit(txn: Transaction, limit: Limit) -> Limit:
    """Store the caps that `limit` has, and return the whole limit under its normalised name."""
    name = resources.normalized(limit.name)
    collection = limits.collection_of(name)
    old = txn.record(collection, name)
    if kept := limits.parse(name, old):
        limit = Limit(name, limit.concurrent or kept.concurrent, limit.rate or kept.rate)
    data = {"concurrent": limit.concurrent, "rate": limit.rate}
    is_new_pattern = old is None and collection == LIMIT_PATTERNS
    if is_new_pattern and txn.count_records(collection) >= MAX_PATTERNS:
        raise InvalidInput(
            f"a board can have {MAX_PATTERNS} limits on patterns; remove one, or use plain names"
        )
    if old != data:
        txn.put_record(collection, name, data)
    return Limit(name, limit.concurrent, limit.rate)


def remove_limit(txn: Transaction, resource: str) -> bool:
    """Remove a limit. This also ends the resource's rest, in case that was made too long."""
    name = resources.normalized(check_name(resource, "a limit's name"))
    had_limit = txn.delete_record(limits.collection_of(name), name)
    limit = limit_of(txn, name)  # a pattern's limit may now apply
    usage = usage_of(txn, name, limit)
    if was_resting := usage.resting_until > txn.now:
        usage.resting_until = 0.0
        save(txn, name, limit, usage)
        txn.unpark_all()
    return had_limit or was_resting


def rest(txn: Transaction, resource: str, seconds: float) -> None:
    """Keep tasks that need the resource from being claimed for `seconds`, or for longer if set."""
    limit = limit_of(txn, check_name(resource, "a resource"))
    usage = usage_of(txn, resource, limit)
    if seconds and txn.now + seconds > usage.resting_until:
        usage.resting_until = txn.now + seconds
        save(txn, resource, limit, usage)


def take_start(txn: Transaction, resource: str) -> float:
    """Count a start made without a claim and return 0, or return the seconds to wait for one."""
    availability = Availability(txn, stands=lambda _: True)
    if refusal := availability.too_soon(resource):
        return refusal.until - txn.now
    limit, usage = availability.limits.of(resource), availability.usage(resource)
    if rate := rate_of(limit):
        usage.add_start(rate, txn.now + rate.margin, txn.now)
        save(txn, resource, limit, usage)
    return 0.0


def report_starts(txn: Transaction, reports: Iterable[StartReport]) -> None:
    """Record when handlers began. A claimant that `reports_starts` does so before they end."""
    lookup = limits.LimitLookup(txn)
    by_resource = defaultdict(list)
    for report in reports:
        for name in set(map(resources.normalized, report.task.resources)):
            by_resource[name].append(report)
    for name, some in by_resource.items():
        if (rate := rate_of(limit := lookup.of(name))) is None:
            continue
        usage = usage_of(txn, name, limit)
        awaited = len(usage.unstarted)
        for task, began_at, ended_at in some:
            if usage.unstarted.get(task.task_id, math.nan) == task.started_at:
                del usage.unstarted[task.task_id]
                if began_at is not None:  # a handler that has ended needs no margin
                    usage.add_start(rate, min(began_at + rate.margin, ended_at), txn.now)
        if len(usage.unstarted) < awaited:
            save(txn, name, limit, usage)


def save(txn: Transaction, resource: str, limit: Limit | None, usage: StartHistory) -> None:
    last = max(usage.matters_until(rate_of(limit), txn.now), txn.now)
    expiry = (last // _EXPIRY_SECONDS + 1) * _EXPIRY_SECONDS
    txn.put_record(USAGE, resources.normalized(resource), vars(usage) | {"next_at": expiry})


def expire(txn: Transaction, resource: str) -> None:
    """Delete a record of usage, unless it still matters: its limit may have changed."""
    limit = limit_of(txn, resource)
    usage = usage_of(txn, resource, limit)
    if usage.matters_until(rate_of(limit), txn.now) > txn.now:
        save(txn, resource, limit, usage)
    else:
        txn.delete_record(USAGE, resource)


def pause(
    txn: Transaction,
    types: Sequence[str] | None,
    agent_id: str | None,
    reason: str | None,
    owner: str | None = None,
) -> bool:
    """Add pauses, and return whether any is new. A new reason replaces an existing pause's."""
    check_text("reason", reason)
    reason = reason and storable(reason, _MAX_REASON_LENGTH)
    records = _records(types, agent_id, owner)
    before = {name: parse_pause(txn.indexed_record(PAUSES, name)) for name in records}
    added = sum(old is None for old in before.values())
    is_whole_board = types is None and agent_id is None
    if added and not is_whole_board and txn.count_records(PAUSES) + added > MAX_PAUSES:
        raise InvalidInput(f"a board can have {MAX_PAUSES:,} pauses; lift some, or pause the board")
    for name, task_type in records.items():
        old = before[name]
        new = old or Pause(agent_id=agent_id, task_type=task_type, owner=owner, since=txn.now)
        if (new := replace(new, reason=reason or new.reason)) != old:
            txn.put_record(PAUSES, name, asdict(new))
    return added > 0


def unpause(
    txn: Transaction, types: Sequence[str] | None, agent_id: str | None, owner: str | None = None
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
        record = urlencode({key: name for key, name in scope.items() if name})
        records[record or "board"] = task_type
    return records
