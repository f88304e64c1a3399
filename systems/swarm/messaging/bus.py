"""The event bus: ordered publish and subscribe between the processes of one board.

An event is in three streams: its topic's, its prefix's (`build` for `build:linux:done`), and that
of the whole bus. A reader walks the narrowest that covers each pattern. The topic's comes first,
so that pruning is accounted for by topic. Task events are not stored twice: they are the journal's
own entries, merged in by sequence number.
"""

import fnmatch
import heapq
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

from swarm._storage import Change, Stop, Store, Transaction, View, Watcher, listing
from swarm._util.validation import Duration, check_name, listed
from swarm.errors import InvalidInput, InvalidState, SwarmError
from swarm.messaging.paging import check_limit, check_seq, check_wait, wait_for
from swarm.task_board import TaskBoard, store_of

Topics = str | Iterable[str]

TASKS, SOCIAL = "task:", "social:"
_BUS, _PREFIX, _TOPIC = "bus", "family:", "topic:"
_SEPARATOR = re.compile("[:./]")
_STEP = 500  # how many records one snapshot looks at, so that writers do not outrun it
_CHANGES_STEP, _BUFFERED = 50, 100
_SUBSCRIBERS = "subscribers"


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


class _Place(NamedTuple):
    """A reader's position. Records pruned up to `forgone` do not count as missed."""

    after: int
    forgone: int

    @classmethod
    def saved(cls, view: View, name: str) -> Self | None:
        if (data := view.record(_SUBSCRIBERS, name)) is None:
            return None
        return cls(*(check_seq(data.get(key, 0), f"{key!r} of {name!r}") for key in cls._fields))

    def save(self, txn: Transaction, name: str) -> "_Place":
        """Store it under `name`. The stored place never moves back, even if processes share it."""
        old = self.saved(txn, name)
        if (new := _Place(*map(max, self, old or self))) != old:
            txn.put_record(_SUBSCRIBERS, name, new._asdict())
        return new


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

    def start(self, view: View, after: int | None) -> _Place:
        """The place at which a reader begins. `after=None` is now, and 0 the oldest record kept."""
        if after is None:
            return _Place(view.seq, 0)
        return _Place(after, 0 if after else self._pruned_through(view, 0))

    def step(self, view: View, place: _Place, limit: int | None) -> Page:
        """Some of the records past `place`. All are read once `after` is the view's newest."""
        self.check_kept(view, max(place))
        after = place.after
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

    def _pruned_through(self, view: View, after: int) -> int:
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
        if through := self._pruned_through(view, after):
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


class Subscription:
    """Records in order, for `for` and `async for`. `EventBus.subscribe` makes one.

    It has one reader at a time, though any thread may `close` it. If records were pruned before it
    reached them, it raises FellBehind once, and can then be read on from the oldest that is kept.
    """

    def __init__(
        self, store: Store, selection: Selection, place: _Place, name: str | None, timeout: float
    ) -> None:
        self.name = name
        self._store, self._selection, self._timeout = store, selection, timeout
        self._fetched, self._delivered = place, place.after
        self._buffer: deque[BusRecord] = deque()
        self._version: bytes | None = None  # of the board, when all of it had been fetched
        self._closed = Stop()

    def get(self, timeout: Duration | None = None) -> BusRecord | None:
        """The next record, or None if `timeout` seconds pass or the subscription is closed."""
        for watcher, seconds in self._turns(check_wait(timeout, "timeout")):
            if watcher and not watcher.wait(seconds):
                break
            self._take(self._fetch())
        return self._deliver()

    def ack(self, record: BusRecord | int | None = None) -> None:
        """Record that all is handled up to `record`, by default the last one delivered.

        The next subscription of this name begins after it.
        """
        name = self.name
        if name is None:
            raise InvalidState("only a named subscription keeps its place; subscribe with name=")
        seq = record.seq if isinstance(record, BusRecord) else record
        after = self._delivered if seq is None else check_seq(seq, "record")
        if after > self._delivered:
            raise InvalidInput(f"record {after} has not been delivered to {name!r} yet")
        place = self._fetched._replace(after=after)
        self._store.write(lambda txn: place.save(txn, name))

    def close(self) -> None:
        """End the iteration. Nothing is acknowledged by this."""
        self._closed.set()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> BusRecord:
        if record := self.get(self._timeout):
            return record
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> BusRecord:
        """The next record, awaited without a thread. Cancelling the wait loses no record."""
        import asyncio

        for watcher, seconds in self._turns(self._timeout):
            if watcher and not await watcher.wait_async(seconds):
                break
            self._take(await asyncio.to_thread(self._fetch))
        if record := self._deliver():
            return record
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _turns(self, timeout: float) -> Iterator[tuple[Watcher | None, float]]:
        """Until a record is fetched: what to wait on before the next fetch, and for how long."""
        store, watcher = self._store, None
        deadline = store.system.monotonic() + timeout
        if not (self._closed.is_set() or self._buffer) and self._version != store.version():
            self._version = None
        while not (self._closed.is_set() or self._buffer):
            if self._version is None:
                yield None, 0.0
            else:
                watcher = watcher or store.watch(self._version, stop=self._closed)
                yield watcher, deadline - store.system.monotonic()

    def _fetch(self) -> tuple[Page, bytes | None] | FellBehind:
        """It changes nothing, since a cancelled caller leaves it running on its thread."""
        version, place = self._store.version(), self._fetched

        def step(view: View) -> tuple[Page, bytes | None]:
            page = self._selection.step(view, place, _BUFFERED)
            return page, version if page.after >= view.seq else None

        try:
            return self._store.read(step)
        except FellBehind as loss:
            return loss

    def _take(self, fetched: tuple[Page, bytes | None] | FellBehind) -> None:
        if isinstance(fetched, FellBehind):
            self._fetched = self._fetched._replace(forgone=fetched.through)
            raise fetched
        page, self._version = fetched
        self._fetched = self._fetched._replace(after=page.after)
        self._buffer.extend(page.records)

    def _deliver(self) -> BusRecord | None:
        if self._closed.is_set() or not self._buffer:
            return None
        self._delivered = self._buffer[0].seq
        return self._buffer.popleft()


class EventBus:
    """Events on named topics, in one order that is the same for every reader.

    Readers name topics, or patterns in which `*` stands for any text. Each change to a task is
    an event on `task:<verb>`, and each public post is one on `social:feed` or `social:#<channel>`.
    """

    def __init__(self, board: TaskBoard) -> None:
        self.board = board

    def publish(self, topic: str, event: object, *, durable: bool = True) -> int:
        """Add an event, which is any JSON data, and return its sequence number.

        Without `durable` the disk is not synced, so a power cut may lose the event.
        """
        return store_of(self.board).write(lambda txn: publish(txn, topic, event, durable=durable))

    def last_seq(self) -> int:
        """The board's newest sequence number: read after it to get only what is still to come."""
        return store_of(self.board).read(lambda view: view.seq)

    def read(
        self, topics: Topics, after: int = 0, *, limit: int | None = None, wait: Duration = 0
    ) -> list[BusRecord]:
        """The records numbered above `after`, oldest first, waiting up to `wait` seconds for one.

        Raises FellBehind if some have been pruned. `after=0` asks for whatever is kept.
        """

        def look() -> list[BusRecord]:
            nonlocal after
            records, after = self._page(selection, after, limit)
            return records

        selection = Selection(topics)
        return wait_for(store_of(self.board), look, check_wait(wait, "wait"))

    def page(self, topics: Topics, after: int = 0, *, limit: int | None = 100) -> Page:
        """Like `read`, with the `after` for the next call, so that nothing is searched twice.

        A page of fewer than `limit` records has reached the present.
        """
        return self._page(Selection(topics), after, limit)

    def subscribe(
        self,
        topics: Topics,
        *,
        name: str | None = None,
        after: int | None = None,
        timeout: Duration | None = None,
    ) -> Subscription:
        """Follow topics from this moment on, or from `after`.

        With a `name`, begin after the record last acknowledged under it. A new name begins at
        `after`, or else with the oldest record that is kept.
        Iteration ends when `timeout` seconds pass without a record, or on `close`.
        """
        store, selection = store_of(self.board), Selection(topics)
        patience = check_wait(timeout, "timeout")
        check_seq(0 if after is None else after, "after")
        if name is None:
            place = store.read(lambda view: selection.start(view, after))
        else:
            known_as = check_name(name, "a subscriber's name")

            def enrol(txn: Transaction) -> _Place:
                first = _Place.saved(txn, known_as) or selection.start(txn, after or 0)
                return first.save(txn, known_as)

            place = store.write(enrol)
        return Subscription(store, selection, place, name, patience)

    def unsubscribe(self, name: str) -> bool:
        """Forget a named subscriber's place. False if it had none."""
        check_name(name, "a subscriber's name")
        return store_of(self.board).write(lambda txn: txn.delete_record(_SUBSCRIBERS, name))

    def _page(self, selection: Selection, after: int, limit: int | None) -> Page:
        check_seq(after, "after")
        check_limit(limit)
        store = store_of(self.board)
        records: list[BusRecord] = []
        # The end is fixed first, or busy publishers could keep a reader here for ever.
        place, end = store.read(lambda view: (selection.start(view, after), view.seq))
        while place.after < end and len(records) != limit:
            rest = limit and limit - len(records)
            page = store.read(partial(selection.step, place=place, limit=rest))
            place = place._replace(after=page.after)
            records += page.records
        return Page(records, place.after)
