"""What holds claims back: the holders of resources, limits, rests and pauses.

Claims, `why` and `get_pending` all ask here. For pauses a claim asks the index instead: see
`View.unless_paused`.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import filterfalse, islice, product
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from swarm._rules import resources, transitions
from swarm._rules.limits import Limit, Rate, StartHistory, rate_of
from swarm._storage import LIMIT_PATTERNS, LIMITS, PAUSES, USAGE, View, pause_scope
from swarm._util.validation import tried_twice
from swarm.errors import InvalidInput
from swarm.task import RUNNING, Task

_log = logging.getLogger("swarm")
_usage_reader = cache(lambda: TypeAdapter(StartHistory))  # making it takes milliseconds


class ResourceUse(NamedTuple):
    """One resource, or pattern, that has a limit or is resting.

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
        return tried_twice(lambda: Limit(name, data.get("concurrent"), data.get("rate")))
    except InvalidInput as error:
        _log.warning("ignoring the limit on %r until it is set again: %s", name, error)
        return None


def usage_of(view: View, resource: str, limit: Limit | None) -> StartHistory:
    """A resource's start history. A claim that never reported its start counts from its end."""
    data = view.indexed_record(USAGE, resources.normalized(resource))
    if data is None:
        return StartHistory()
    try:
        usage = _usage_reader().validate_python(data)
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
    """Each limit, and each resource that is in use under a pattern's limit or is resting."""
    holders: dict[str, dict[str, int | None]] = defaultdict(dict)
    for sequence in view.holdings.all_holders():
        if task := view.task_numbered(sequence):
            for resource in task.resources:
                holders[resources.normalized(resource)][task.task_id] = task.slots.get(resource)
    availability, found = Availability(view, bool), []
    for name in sorted({*(limit.name for limit in stored(view)), *view.records(USAGE), *holders}):
        limit, usage = availability.limits.of(name), availability.usage(name)
        starts = usage.used(rate, view.now) if (rate := rate_of(limit)) else 0
        until = refusal.until if (refusal := availability.too_soon(name)) else None
        if until or (limit and (limit.name == name or starts or holders[name])):
            is_resting = usage.resting_until > view.now or bool(refusal and refusal.cause == "rest")
            found.append(ResourceUse(name, limit, holders[name], starts, until, is_resting))
    return found


class Grant(NamedTuple):
    """The task may be claimed, once the claims in `displaced` (sequence numbers) are ended."""

    slots: dict[str, int]
    displaced: list[int]


class Taken(NamedTuple):
    """A refusal: `resource` is or overlaps `held`, and its `holders` leave no room."""

    resource: str
    held: str
    holders: list[int]
    limit: Limit | None = None


class TooSoon(NamedTuple):
    """A refusal: a rate or a rest allows `resource` no start before `until`."""

    resource: str
    until: float
    cause: Literal["rate", "rest"]
    limit: Limit | None


class Availability:
    """Checks tasks' resources against their holders, limits and rests.

    `stands` says whether the claim on the task with a given sequence number is still valid.
    """

    def __init__(self, view: View, stands: Callable[[int], bool]) -> None:
        self._view, self._stands = view, stands
        self.limits = LimitLookup(view)
        self._usage: dict[str, StartHistory] = {}

    def check(self, task: Task) -> Grant | Taken | TooSoon:
        grant = self.check_holders(task)
        if isinstance(grant, Grant) and (self._usage or self._view.has_records(USAGE)):
            return next(filter(None, map(self.too_soon, task.resources)), grant)
        return grant

    def check_holders(self, task: Task) -> Grant | Taken:
        """Like `check`, but ignoring rates and rests."""
        grant = Grant({}, [])
        for resource in task.resources:
            if taken := self._overlapped(task, resource, grant):
                return taken
        for resource in task.resources:
            if taken := self._full(task, resource, grant):
                return taken
        return grant

    def usage(self, resource: str) -> StartHistory:
        """A resource's start history. It is cached, so a caller can count its claims in it."""
        name = resources.normalized(resource)
        if name not in self._usage:
            self._usage[name] = usage_of(self._view, name, self.limits.of(name))
        return self._usage[name]

    def _overlapped(self, task: Task, resource: str, grant: Grant) -> Taken | None:
        """Find a holder of a different resource that overlaps this one, whatever the limits."""
        for neighbour in self._view.holdings.neighbours(resource):
            for sequence, _ in neighbour.holders:
                if sequence == task.sequence or sequence in grant.displaced:
                    continue
                holder = self._view.task_numbered(sequence)
                if not (holder and transitions.holds_resources(holder)):
                    continue
                if (held := neighbour.among(holder.resources)) is None:
                    continue
                if not resources.overlap(resource, held):
                    break
                if self._stands(sequence):
                    return Taken(resource, held, [sequence])
                grant.displaced.append(sequence)
        return None

    def _full(self, task: Task, resource: str, grant: Grant) -> Taken | None:
        limit = self.limits.of(resource)
        if (room := limit.concurrent if limit else 1) is None:
            return None
        occupancy = self._view.holdings.occupancy(resource)
        leaving = {each for each in (task.sequence, *grant.displaced) if each in occupancy.slots}
        if (excess := len(occupancy.slots) - len(leaving) - room + 1) > 0:
            others = sorted(occupancy.slots.keys() - leaving)
            lapsed = list(islice(filterfalse(self._stands, others), excess))
            if len(lapsed) < excess:
                return Taken(resource, resource, sorted({*others} - {*lapsed}), limit)
            grant.displaced.extend(lapsed)
            # Reading the holders may have taken in a hand edit that changed them.
            occupancy = self._view.holdings.occupancy(resource)
            leaving = occupancy.slots.keys() & {*leaving, *lapsed}
        if limit:
            grant.slots[resource] = occupancy.free_slot(leaving)
        return None

    def too_soon(self, resource: str) -> TooSoon | None:
        now, limit = self._view.now, self.limits.of(resource)
        usage = self.usage(resource)
        # A rest under the name of a pattern's limit is for all that the limit covers.
        rest = max(usage.resting_until, self.usage(limit.name).resting_until if limit else 0.0)
        start = usage.next_start(rate, now) if (rate := rate_of(limit)) else now
        if max(rest, start) <= now:
            return None
        return TooSoon(resource, max(rest, start), "rest" if rest >= start else "rate", limit)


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
        kind = self.task_type and f"the type {self.task_type!r}"
        what = f"{kind or 'the board'} is paused"
        if self.agent_id:
            what = f"the agent {self.agent_id} is paused" + (f" for {kind}" if kind else "")
        return f"{what}: {self.reason}" if self.reason else what


def scopes_over(task: Task) -> Iterator[tuple[str | None, str | None]]:
    """The agent and the type of each pause that would hold the task back."""
    return product((None, task.assignee), (None, task.task_type))


def pauses(view: View) -> list[Pause]:
    """The board's pauses, oldest first."""
    by_governance = (
        {"agent_id": name, "task_type": None, "reason": data.get("pause_reason")}
        | {"owner": "governance"}
        for name, data in view.paused_standings().items()
    )
    found = filter(None, map(parse_pause, [*view.records(PAUSES).values(), *by_governance]))
    return sorted(found, key=lambda each: (each.since, each.agent_id or "", each.task_type or ""))


def parse_pause(data: dict[str, Any] | None) -> Pause | None:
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
