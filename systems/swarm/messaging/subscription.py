"""A subscription is a cursor over the journal. Nothing is queued for it, so it slows nobody."""

from collections import deque
from types import TracebackType
from typing import NamedTuple, Self

from swarm._storage import Stop, Store, Transaction, View, Watcher
from swarm._util.validation import Duration
from swarm.errors import InvalidInput, InvalidState
from swarm.messaging.paging import check_seq, check_wait
from swarm.messaging.topics import BusRecord, FellBehind, Page, Selection

SUBSCRIBERS = "subscribers"
_BUFFERED = 100


class Place(NamedTuple):
    """A reader's position. Records pruned up to `forgone` do not count as missed."""

    after: int
    forgone: int

    @classmethod
    def start(cls, view: View, selection: Selection, after: int | None) -> "Place":
        """The place at which a reader begins. `after=None` is now, and 0 the oldest record kept."""
        if after is None:
            return cls(view.seq, 0)
        return cls(after, 0 if after else selection.pruned_through(view, 0))

    @classmethod
    def saved(cls, view: View, name: str) -> "Place | None":
        data = view.record(SUBSCRIBERS, name)
        if data is None:
            return None
        return cls(*(check_seq(data.get(key, 0), f"{key!r} of {name!r}") for key in cls._fields))

    def save(self, txn: Transaction, name: str) -> None:
        """Store it under `name`. The stored place never moves back, even if processes share it."""
        old = Place.saved(txn, name)
        new = Place(*map(max, self, old)) if old else self
        if new != old:
            txn.put_record(SUBSCRIBERS, name, new._asdict())


class Subscription:
    """Records in order, for `for` and `async for`. `EventBus.subscribe` makes one.

    It has one reader at a time, though any thread may `close` it. If records were pruned before it
    reached them, it raises FellBehind once, and can then be read on from the oldest that is kept.
    """

    def __init__(
        self, store: Store, selection: Selection, place: Place, name: str | None, timeout: float
    ) -> None:
        self.name = name
        self._store, self._selection, self._timeout = store, selection, timeout
        self._fetched, self._forgone = place
        self._delivered = place.after
        self._buffer: deque[BusRecord] = deque()
        self._version: bytes | None = None  # of the board, when all of it had been fetched
        self._closed = Stop()

    def get(self, timeout: Duration | None = None) -> BusRecord | None:
        """The next record, or None if `timeout` seconds pass or the subscription is closed."""
        deadline = self._store.system.monotonic() + check_wait(timeout, "timeout")
        watcher = None
        while self._is_waiting():
            if self._version is None or (not watcher and self._version != self._store.version()):
                self._take(self._fetch())
            if self._is_caught_up():
                watcher = watcher or self._watch()
                if not watcher.wait(deadline - self._store.system.monotonic()):
                    break
                self._version = None
        return self._deliver()

    def ack(self, record: BusRecord | int | None = None) -> None:
        """Record that all is handled up to `record`, by default the last one delivered.

        The next subscription of this name begins after it.
        """
        name = self.name
        if name is None:
            raise InvalidState("only a named subscription keeps its place; subscribe with name=")
        seq = record.seq if isinstance(record, BusRecord) else record
        place = Place(self._delivered if seq is None else check_seq(seq, "record"), self._forgone)
        if place.after > self._delivered:
            raise InvalidInput(f"record {place.after} has not been delivered to {name!r} yet")
        self._store.write(lambda txn: place.save(txn, name))

    def close(self) -> None:
        """End the iteration. Nothing is acknowledged by this."""
        self._closed.set()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> BusRecord:
        record = self.get(self._timeout)
        if record is None:
            raise StopIteration
        return record

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> BusRecord:
        """The next record, awaited without a thread. Cancelling the wait loses no record."""
        import asyncio

        deadline = self._store.system.monotonic() + self._timeout
        watcher = None
        while self._is_waiting():
            if self._version is None or (not watcher and self._version != self._store.version()):
                self._take(await asyncio.to_thread(self._fetch))
            if self._is_caught_up():
                watcher = watcher or self._watch()
                if not await watcher.wait_async(deadline - self._store.system.monotonic()):
                    break
                self._version = None
        record = self._deliver()
        if record is None:
            raise StopAsyncIteration
        return record

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def _is_waiting(self) -> bool:
        return not (self._closed.is_set() or self._buffer)

    def _is_caught_up(self) -> bool:
        return self._version is not None and not self._buffer

    def _watch(self) -> Watcher:
        return self._store.watch(self._version, stop=self._closed)

    def _fetch(self) -> tuple[Page, bytes | None] | FellBehind:
        version, after = self._store.version(), self._fetched

        def step(view: View) -> tuple[Page, bytes | None]:
            self._selection.check_kept(view, max(after, self._forgone))
            page = self._selection.step(view, after, _BUFFERED)
            return page, version if page.after >= view.seq else None

        try:
            return self._store.read(step)
        except FellBehind as loss:
            return loss

    def _take(self, fetched: tuple[Page, bytes | None] | FellBehind) -> None:
        if isinstance(fetched, FellBehind):
            self._forgone = fetched.through
            raise fetched
        (records, self._fetched), self._version = fetched
        self._buffer.extend(records)

    def _deliver(self) -> BusRecord | None:
        if self._closed.is_set() or not self._buffer:
            return None
        record = self._buffer.popleft()
        self._delivered = record.seq
        return record
