"""The stored limits, and how much of each is in use."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from swarm._rules import resources, transitions
from swarm._rules.limits import Limit, Rate, StartHistory, rate_of
from swarm._storage import LIMIT_PATTERNS, LIMITS, USAGE, View
from swarm.errors import InvalidInput
from swarm.task import RUNNING

_log = logging.getLogger("swarm")
_usage_readers: list[TypeAdapter[StartHistory]] = []  # made on first use, which takes milliseconds


@dataclass(frozen=True, kw_only=True)
class ResourceUse:
    """One resource that has a limit or is resting, as it stands now.

    `holders` has each holding task's id, with its slot if it has one. `starts` is how many count
    against the rate now. If the rate or a rest forbids a start, `next_start` is when that may end.
    """

    resource: str
    limit: Limit | None
    holders: dict[str, int | None]
    starts: int
    next_start: float | None
    is_resting: bool


def collection_of(name: str) -> str:
    """The collection for a limit's record. Patterns have their own, as lookups try them all."""
    return LIMIT_PATTERNS if resources.is_pattern(name) else LIMITS


def stored(view: View) -> list[Limit]:
    found = view.records(LIMITS) | view.records(LIMIT_PATTERNS)
    return [limit for name in sorted(found) if (limit := parse(name, found[name]))]


def limit_of(view: View, resource: str) -> Limit | None:
    return LimitLookup(view).of(resource)


class LimitLookup:
    """Looks limits up, and reads each only once."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._known: dict[str, Limit | None] = {}

    def of(self, resource: str) -> Limit | None:
        """A resource's own limit, or else that of the most specific pattern that matches it."""
        name = resources.normalized(resource)
        if name not in self._known:
            limit = parse(name, self._view.indexed_record(collection_of(name), name))
            if limit is None and not resources.is_pattern(name):
                limit = next((p for p in self._patterns if resources.matches(p.name, name)), None)
            self._known[name] = limit
        return self._known[name]

    def with_rates(self, names: list[str]) -> list[str]:
        return [name for name in names if (limit := self.of(name)) and limit.rate]

    @cached_property
    def _patterns(self) -> list[Limit]:
        if not self._view.has_records(LIMIT_PATTERNS):
            return []
        found = (parse(*record) for record in self._view.records(LIMIT_PATTERNS).items())
        return sorted(filter(None, found), key=lambda limit: resources.generality(limit.name))


def parse(name: str, data: dict[str, Any] | None) -> Limit | None:
    """Parse a limit's record. An invalid one counts as none, so the resource is exclusive."""
    if data is None:
        return None
    try:
        return Limit(name, data.get("concurrent"), data.get("rate"))
    except InvalidInput as error:
        _log.warning("ignoring the limit on %r until it is set again: %s", name, error)
        return None


def usage_of(view: View, resource: str, limit: Limit | None) -> StartHistory:
    """A resource's start history. A claim that never reported its start counts from its end."""
    data = view.indexed_record(USAGE, resources.normalized(resource))
    if data is None:
        return StartHistory()
    if not _usage_readers:
        _usage_readers.append(TypeAdapter(StartHistory))
    try:
        usage = _usage_readers[0].validate_python(data)
    except ValidationError:
        return StartHistory()
    rate = rate_of(limit)
    for task_id, claimed in list(usage.unstarted.items()):
        if rate is None:
            del usage.unstarted[task_id]
        elif (ended := _end_of_claim(view, task_id, claimed, rate)) is not None:
            del usage.unstarted[task_id]
            usage.add_start(rate, ended, view.now)
    return usage


def _end_of_claim(view: View, task_id: str, claimed: float, rate: Rate) -> float | None:
    """When the claim that began at `claimed` ended or lapsed. None while it stands."""
    row = view.row(task_id)
    if row and row.status in RUNNING and view.now < claimed + rate.seconds:
        return None  # it counts in this window either way, so its file is not read
    task = row and view.task_at(row)
    if task is None:
        return claimed
    if task.status in RUNNING and task.started_at == claimed:
        return transitions.due_at(task) if transitions.has_lapsed(task, view.now) else None
    return next((each.ended_at for each in task.attempts if each.ended_at >= claimed), claimed)


def in_use(view: View) -> list[ResourceUse]:
    """The resources that have their own limit, are in use under a pattern's, or are resting."""
    holders: dict[str, dict[str, int | None]] = defaultdict(dict)
    for sequence in view.holdings.all_holders():
        if task := view.task_numbered(sequence):
            for resource in task.resources:
                holders[resources.normalized(resource)][task.task_id] = task.slots.get(resource)
    limits, found = LimitLookup(view), []
    for name in sorted({*view.records(LIMITS), *view.records(USAGE), *holders}):
        limit = limits.of(name)
        usage, rate = usage_of(view, name, limit), rate_of(limit)
        starts = usage.used(rate, view.now) if rate else 0
        until = max(usage.resting_until, usage.next_start(rate, view.now) if rate else 0.0)
        if until > view.now or (limit and (limit.name == name or starts or holders[name])):
            use = ResourceUse(
                resource=name,
                limit=limit,
                holders=holders[name],
                starts=starts,
                next_start=until if until > view.now else None,
                is_resting=usage.resting_until > view.now,
            )
            found.append(use)
    return found
