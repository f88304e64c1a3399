"""Limits on resources: how many tasks may hold one at once, and how often they may start.

A rate is kept exactly, by remembering the starts of the latest window. A token bucket would let a
window see twice the rate, which is what a server then refuses.
"""

import math
import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from pydantic import ConfigDict

from swarm._util.validation import check_name, parse_seconds
from swarm.errors import InvalidInput

MAX_CONCURRENT = 1000  # after another process has written, a claim reads every holder's slot
MAX_STARTS = 1_000_000_000

_RATE = re.compile(r"\s*([0-9]{1,10})\s*(?:/|per)\s*(\S.*)").fullmatch
# A handler makes its request a little after it starts, so its start is counted as this much later.
_MARGIN_SHARE, _LONGEST_MARGIN = 0.06, 2.0
_BUCKETS = 100  # starts that are closer together than this share of the window are kept as one


class Rate(NamedTuple):
    """At most `starts` in any window of `seconds`."""

    starts: int
    seconds: float

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _RATE(text.lower()) if isinstance(text, str) else None
        if found is None:
            fault = "it needs a whole number of starts, a slash and a unit"
        elif not 0 < int(found[1]) <= MAX_STARTS:
            fault = f"it must allow from 1 to {MAX_STARTS:,} starts"
        else:
            try:
                seconds = parse_seconds(f"1{found[2]}" if found[2][0].isalpha() else found[2])
            except InvalidInput:
                fault = f"{found[2]!r:.80} is not a unit, such as s, min, h or day"
            else:
                if seconds:
                    return cls(int(found[1]), seconds)
                fault = "its window has no length"
        raise InvalidInput(
            f"{text!r:.80} is not a rate: {fault}. Write it like 5/s, 100/min, 1/10s or 2000/day"
        )

    @property
    def margin(self) -> float:
        return min(self.seconds * _MARGIN_SHARE, _LONGEST_MARGIN)


@dataclass(frozen=True)
class Limit:
    """A cap on the resource `name`, or on each resource that the pattern `name` matches.

    At most `concurrent` tasks hold it at once, and at most `rate` start. None is no cap.
    """

    name: str
    concurrent: int | None = None
    rate: str | None = None

    def __post_init__(self) -> None:
        if any(sign in check_name(self.name, "a limit's name") for sign in "[{"):
            raise InvalidInput(
                f"the limit {self.name!r:.80} has [ or {{; its pattern can use only *, ? and **"
            )
        if self.concurrent is None and self.rate is None:
            raise InvalidInput(f"the limit {self.name!r:.80} needs concurrent, rate or both")
        if self.concurrent is not None and not (
            type(self.concurrent) is int and 0 < self.concurrent <= MAX_CONCURRENT
        ):
            raise InvalidInput(
                f"concurrent must be a whole number from 1 to {MAX_CONCURRENT:,}, "
                f"not {self.concurrent!r:.80}"
            )
        if self.rate is not None:
            Rate.parse(self.rate)


def rate_of(limit: Limit | None) -> Rate | None:
    return Rate.parse(limit.rate) if limit and limit.rate else None


class Occupancy:
    """The holders of one resource. `slots` has each one's slot, by its task's sequence number.

    A holder from before the limit was set has no slot, and counts as taking the lowest free one.
    """

    def __init__(self, holders: Iterable[tuple[int, int | None]]) -> None:
        self.slots = dict(holders)
        self._taken = sorted(map(_rank, self.slots.values()))

    def add(self, sequence: int, slot: int | None) -> None:
        self.slots[sequence] = slot
        insort(self._taken, _rank(slot))

    def remove(self, sequence: int) -> None:
        del self._taken[bisect_left(self._taken, _rank(self.slots.pop(sequence)))]

    def free_slot(self, leaving: Iterable[int]) -> int:
        """The lowest slot that is free once the holders in `leaving` have gone."""
        taken, freed = self._taken, sorted(_rank(self.slots[sequence]) for sequence in leaving)

        def has_room_up_to(slot: int) -> bool:
            return bisect_right(taken, slot) - bisect_right(freed, slot) <= slot

        return bisect_left(range(len(taken)), True, key=has_room_up_to)


def _rank(slot: int | None) -> int:
    return -1 if slot is None else slot


@dataclass
class StartHistory:
    """One resource's recent starts, and its rest. Times are epoch seconds."""

    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    # Pairs of a time and a number of starts, oldest first.
    starts: list[tuple[float, int]] = field(default_factory=list)
    # By task id, the time of each claim whose handler has not been reported as started. It could
    # start at any moment, so it counts in every window.
    unstarted: dict[str, float] = field(default_factory=dict)
    resting_until: float = 0.0

    def used(self, rate: Rate, now: float) -> int:
        recent = (number for at, number in self.starts if at + rate.seconds > now)
        return sum(recent) + len(self.unstarted)

    def next_start(self, rate: Rate, now: float) -> float:
        """The earliest that the rate can allow another start. `now`, if it does."""
        excess = self.used(rate, now) - rate.starts
        if excess < 0:
            return now
        earliest = math.inf
        for at, number in self.starts:
            if at + rate.seconds > now and (excess := excess - number) < 0:
                earliest = at + rate.seconds
                break
        if self.unstarted:  # one may turn out to have begun as soon as it was claimed
            soonest = min(self.unstarted.values()) + rate.seconds
            earliest = min(earliest, max(soonest, now + rate.margin / 4))
        return earliest

    def add_start(self, rate: Rate, at: float, now: float) -> None:
        """Record a start at `at`, and forget those too old to count from `now` on."""
        width = rate.seconds / _BUCKETS
        merged: list[tuple[float, int]] = []
        for moment, number in sorted([*self.starts, (at, 1)]):
            if moment + rate.seconds > now:
                if merged and merged[-1][0] // width == moment // width:
                    number += merged.pop()[1]
                merged.append((moment, number))
        self.starts = merged

    def matters_until(self, rate: Rate | None, now: float) -> float:
        """The time after which this history delays no start, unless more is added to it."""
        if rate is None:
            return self.resting_until
        latest = now if self.unstarted else self.starts[-1][0] if self.starts else -math.inf
        return max(latest + rate.seconds, self.resting_until)
