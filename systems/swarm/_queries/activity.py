"""The last day's work, summarized from the journal: throughput, waiting time and who ran what.

Reading goes in short steps, forwards to keep up and backwards to fill in the past, so nothing
here depends on the order of entries. Counts are exact, and need only an entry's header. Parsing
a task costs several times more, so in a busy second only the first few are parsed.
"""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, islice, takewhile
from typing import Any, NamedTuple

from swarm._storage import Store, listing
from swarm.task import Attempt, Task

_SPANS = {"15m": 900, "2h": 7200, "24h": 86_400}
_BUCKETS, _CELLS, _LANES, _LANES_SHOWN = 60, 180, 64, 16
_STEP, _FAR_BEHIND = 4000, 100_000
_PARSED_A_SECOND = 30
_VERBS = frozenset({"claim", "complete", "fail", "release", "lose", "hold", "cancel"})


class _Bar(NamedTuple):
    """One attempt on the timeline, or `several` that ended too close together to draw apart."""

    start: float
    end: float
    task_id: str
    outcome: str
    several: bool = False


class _Span:
    """One stretch of time up to now, in buckets of its own width."""

    def __init__(self, seconds: int) -> None:
        self.seconds, self.width = seconds, seconds / _BUCKETS
        self.verbs: defaultdict[float, Counter[str]] = defaultdict(Counter)
        # Waits are rounded to two digits, so that a bucket has few different ones.
        self.waits: defaultdict[float, Counter[float]] = defaultdict(Counter)
        self._lanes: defaultdict[str, dict[int, _Bar]] = defaultdict(dict)

    def add_attempt(self, task_id: str, attempt: Attempt) -> None:
        end = round(attempt.ended_at, 3)
        bar = _Bar(round(attempt.started_at or end, 3), end, task_id, attempt.outcome)
        lane, cell = self._lanes[attempt.agent_id or ""], int(end * _CELLS // self.seconds)
        if old := lane.get(cell):
            shown = bar if bar.outcome in ("failed", "lost") else old
            start, end = min(old.start, bar.start), max(old.end, end)
            bar = _Bar(start, end, shown.task_id, shown.outcome, several=True)
        lane[cell] = bar

    def trim(self, now: float) -> None:
        for bucket in [each for each in self.verbs if each <= now // self.width - _BUCKETS]:
            del self.verbs[bucket]
            self.waits.pop(bucket, None)
        lanes, self._lanes = self._latest(_LANES), defaultdict(dict)
        for agent, lane in lanes.items():
            if kept := {cell: bar for cell, bar in lane.items() if bar.end >= now - self.seconds}:
                self._lanes[agent] = kept

    def chart(self, now: float) -> dict[str, Any]:
        self.trim(now)
        buckets = [
            {"at": bucket * self.width, "completed": verbs["complete"], "failed": verbs["fail"]}
            | _quantiles(self.waits[bucket])
            for bucket, verbs in sorted(self.verbs.items())
        ]
        lanes = {agent: list(lane.values()) for agent, lane in self._latest(_LANES_SHOWN).items()}
        return {"seconds": self.seconds, "width": self.width, "buckets": buckets, "lanes": lanes}

    def _latest(self, count: int) -> dict[str, dict[int, _Bar]]:
        return dict(heapq.nlargest(count, self._lanes.items(), key=lambda pair: max(pair[1])))


class Activity:
    """The data for the activity charts.

    Not thread-safe. Call `advance` after a commit, and for as long as it `is_behind`.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.is_behind = True
        self._spans: dict[str, _Span] = {}
        self._low = self._high = 0  # the entries above `_low`, through `_high`, have been read

    def advance(self) -> None:
        """Read one more step of new entries, and one more of older ones."""
        newest, now = self._store.read(lambda view: (view.seq, view.now))
        if not self._spans or not 0 <= newest - self._high <= _FAR_BEHIND:
            self._spans = {name: _Span(seconds) for name, seconds in _SPANS.items()}
            self._low = self._high = newest
        if (high := min(newest, self._high + 4 * _STEP)) > self._high:
            self._read_range(self._high, high, now)
            self._high = high
        if self._low:
            low = max(0, self._low - _STEP)
            self._low = low if self._read_range(low, self._low, now) else 0
        for span in self._spans.values():
            span.trim(now)
        self.is_behind = bool(self._low) or self._high < newest

    def charts(self) -> dict[str, Any]:
        now, running = self._store.read(lambda v: (v.now, list(islice(v.running(), _LANES))))
        return {
            "loading": bool(self._low),
            "spans": {name: span.chart(now) for name, span in self._spans.items()},
            "running": [(task.claimed_by, task.started_at, task.task_id) for task in running],
        }

    def _read_range(self, after: int, through: int, now: float) -> bool:
        """Read these entries. False if all are pruned, or older than the longest span."""
        events = self._store.read(lambda view: listing.events(view, after))
        horizon, is_recent = now - max(_SPANS.values()), False
        seen: Counter[tuple[int, str]] = Counter()  # by second and verb
        with self._store.faults():
            for entry in takewhile(lambda entry: entry.seq <= through, events):
                is_recent |= entry.at >= horizon
                if entry.at >= horizon and entry.task and entry.verb in _VERBS:
                    seen[key := (int(entry.at), entry.verb)] += 1
                    if seen[key] <= _PARSED_A_SECOND and (task := entry.task()):
                        self._add(entry, task)
        for (second, verb), count in seen.items():
            for span in self._spans.values():
                span.verbs[second // span.width][verb] += count
        return is_recent

    def _add(self, entry: listing.Event, task: Task) -> None:
        last = task.attempts[-1] if task.attempts else None
        if entry.verb == "claim":
            returned = last.ended_at if last else 0.0
            due = max(task.created_at, task.run_at or 0.0, task.not_before or 0.0, returned)
            wait = round(float(f"{max(0.0, entry.at - due):.2g}"), 3)
            for span in self._spans.values():
                span.waits[entry.at // span.width][wait] += 1
        elif last and abs(last.ended_at - entry.at) < 0.001:  # otherwise this entry ended no claim
            for span in self._spans.values():
                span.add_attempt(task.task_id, last)


def _quantiles(counts: Counter[float]) -> dict[str, Any]:
    waits = sorted(counts)
    ranks = list(accumulate(counts[wait] for wait in waits))
    shares = {"median": 0.5, "p95": 0.95} if waits else {}
    return {name: waits[bisect_right(ranks, ranks[-1] * share)] for name, share in shares.items()}
