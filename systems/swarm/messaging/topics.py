"""Topics: how an event is filed in the journal's streams, and how a set of patterns finds it.

An event is in three streams: its topic's, its prefix's (`build` for `build:linux:done`), and that
of the whole bus. A reader walks the narrowest that covers each pattern. The topic's comes first,
so that pruning is accounted for by topic. Task events are not stored twice: they are the journal's
own entries, merged in by sequence number.
"""

import fnmatch
import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from swarm._storage import Change, Transaction, View, listing
from swarm._util.validation import check_name, listed
from swarm.errors import InvalidInput, SwarmError

Topics = str | Iterable[str]

TASKS, SOCIAL = "task:", "social:"
_BUS, _PREFIX, _TOPIC = "bus", "family:", "topic:"
_SEPARATOR = re.compile("[:./]")
_STEP = 500  # how many records one snapshot looks at, so that writers do not outrun it
_CHANGES_STEP = 50


@dataclass(frozen=True)
class BusRecord:
    """An event as it was published. `seq` rises across the whole board, with gaps."""

    seq: int
    at: float
    topic: str
    event: Any


class Page(NamedTuple):
    """Records, and the `after` that goes on from them. It moves on even if none matched."""

    records: list[BusRecord]
    after: int


class FellBehind(SwarmError):
    """Messages were pruned before this reader reached them. `through` is the newest of those."""

    code = "fell_behind"

    def __init__(self, message: str, through: int = 0) -> None:
        super().__init__(message)
        self.through = through


def publish(txn: Transaction, topic: str, event: object, *, durable: bool = True) -> int:
    """`EventBus.publish`, as part of a larger transaction."""
    topic = check_name(topic, "a topic")
    if "*" in topic:
        raise InvalidInput(f"{topic!r} is a pattern; publish to a topic without a *")
    if topic.startswith((TASKS, SOCIAL)):
        raise InvalidInput(
            f"topics that begin with {TASKS!r} or {SOCIAL!r} are the board's own; "
            f"choose another name than {topic!r}"
        )
    return txn.publish(streams_of(topic), event, durable=durable).seq


def streams_of(topic: str) -> list[str]:
    return [_TOPIC + topic, *_prefix_stream(topic), _BUS]


def _prefix_stream(name: str) -> list[str]:
    prefix, *rest = _SEPARATOR.split(name, maxsplit=1)
    return [_PREFIX + prefix] if rest else []


class Selection:
    """Some topics and patterns, in which `*` stands for any text."""

    def __init__(self, topics: Topics) -> None:
        given = [topics] if isinstance(topics, str) else listed(topics, "topics")
        if not given:
            raise InvalidInput('name at least one topic, or "*" for all')
        self.names = sorted({check_name(name, "a topic") for name in given})
        literal = (re.sub(r"[\[?]", r"[\g<0>]", name) for name in self.names)
        self._matches = re.compile("|".join(map(fnmatch.translate, literal))).match
        self._has_patterns = self._has_tasks = False
        self.streams: set[str] = set()
        for name in self.names:
            start, star, _ = name.partition("*")
            self._has_patterns |= bool(star)
            self._has_tasks |= start.startswith(TASKS) or (bool(star) and TASKS.startswith(start))
            self.streams.update((_prefix_stream(start) or [_BUS]) if star else [_TOPIC + name])

    def step(self, view: View, after: int, limit: int | None = None) -> Page:
        """Some of the records above `after`. All are read once `after` is the view's newest."""
        sources: list[Iterator[tuple[int, Change | None]]] = [
            ((seq, None) for seq in view.streams.numbers(stream, after)) for stream in self.streams
        ]
        if self._has_tasks:
            sources.append(_changes(view, after))
        records: list[BusRecord] = []
        for seen, (seq, change) in enumerate(heapq.merge(*sources, key=lambda item: item[0])):
            if seq == after:  # in two of the streams
                continue
            if seen >= _STEP or len(records) == limit:
                return Page(records, after)
            after = seq
            if record := self._task_record(change) if change else self._record(view, seq):
                records.append(record)
        return Page(records, max(after, view.seq))

    def pruned_through(self, view: View, after: int) -> int:
        """The newest number pruned from these topics if that is above `after`, or else 0."""
        floors = [view.pruned_through(listing.CHANGES)] if self._has_tasks else []
        if not self._has_patterns:
            floors += map(view.pruned_through, self.streams)
        elif next(view.streams.numbers(_BUS), after + 1) > after:  # pruning goes oldest first
            floors += (
                seq
                for stream, seq in view.pruned_streams(after).items()
                if stream.startswith(_TOPIC) and self._matches(stream.removeprefix(_TOPIC))
            )
        return max((seq for seq in floors if seq > after), default=0)

    def check_kept(self, view: View, after: int) -> None:
        if through := self.pruned_through(view, after):
            raise FellBehind(
                f"messages on {', '.join(self.names):.200} were pruned, up to number {through}, "
                f"before this reader saw them; go on after {through}, and prune less eagerly",
                through,
            )

    def _record(self, view: View, seq: int) -> BusRecord | None:
        message = view.message(seq)
        if message and self._matches(topic := message.streams[0].removeprefix(_TOPIC)):
            return BusRecord(seq, message.at, topic, message.body)
        return None

    def _task_record(self, change: Change) -> BusRecord | None:
        topic = TASKS + change.verb
        if not self._matches(topic):
            return None
        task = change.task.model_dump(mode="json") if change.task else None
        event = {"task_id": change.task_id, "status": task and task["status"], "task": task}
        return BusRecord(change.seq, change.at, topic, event)


def _changes(view: View, after: int) -> Iterator[tuple[int, Change]]:
    while after < view.seq:
        changes, after = listing.changes(view, after, _CHANGES_STEP)
        yield from ((change.seq, change) for change in changes)
