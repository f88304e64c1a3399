"""Shortening the journal and the index, in short transactions, while workers go on.

Before a segment goes, whatever still lives in it is copied to the journal's end: the journal always
holds the latest state of everything on the board, and all that its remaining history rests on.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from swarm._storage.index.rows import term
from swarm._storage.index.tree import PAGE
from swarm._storage.journal import patches
from swarm._storage.journal.segments import KEEP, REMOVALS, SPAN, Entry, Journal
from swarm._storage.listing import CHANGES
from swarm._storage.store import Store
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import View, read_message
from swarm.task import to_line

T = TypeVar("T")

_STEP, _SEGMENTS_PER_STEP = 100, 8
_COMPACTED_LINES = 50_000
_BOOKKEEPING = REMOVALS | {KEEP, "seal", "trim"}


def first_young(view: View, cutoff: float) -> int:
    """The position of the first change made after `cutoff`, or else the journal's end.

    An entry dated in the future was made by a wrong clock, and takes the age of the next one.
    """
    misdated = 0
    for entry in view.journal.entries(0, view.head.position):
        is_change = entry.verb not in _BOOKKEEPING
        if entry.at <= cutoff:
            misdated = 0
        elif entry.at > view.now:
            if is_change and not misdated:
                misdated = entry.position
        elif is_change or misdated:
            return misdated or entry.position
    return misdated or view.head.position


def seal(store: Store, above: int = 0) -> int:
    """Close the open segment if it has more than `above` bytes. Returns the one then open."""

    def close(txn: Transaction) -> int:
        txn.seal = txn.head.position % SPAN > above
        return txn.head.position // SPAN + txn.seal

    return store.write(close)


def shorten_journal(store: Store, cutoff: float) -> tuple[int, int]:
    """Trim messages up to the first entry that is too young, and drop the segments before it.

    Returns how many messages and segments went.
    """
    current, view = seal(store), store.snapshot()
    journal, young = view.journal, min(first_young(view, cutoff), current * SPAN)
    messages = 0
    for step in in_steps(entry for entry in journal.entries(0, young) if entry.kind == "message"):
        messages += store.write(partial(_trim, entries=step))
    old = [segment for segment in journal.segments() if segment < young // SPAN]
    if old:
        _carry_all(store, journal, old)
        needed = _oldest_needed(store, journal, young // SPAN * SPAN)
        old = [segment for segment in old if segment < needed // SPAN]
    _drop_all(store, journal, old)
    return messages, len(old)


def drop_dead_segments(store: Store) -> None:
    """Drop each segment that has no message, and no history of a task on the board.

    A removal stays for as long as an earlier state of its key does, or that would come back.
    """
    current, journal = seal(store), store.snapshot().journal
    removed_at = {
        entry.key: entry.position
        for entry in journal.committed(0, current * SPAN)
        if entry.verb in REMOVALS
    }
    dead, revivable = [], set[str]()

    def must_stay(entry: Entry) -> bool:
        if entry.verb in REMOVALS:
            return entry.key in revivable
        if entry.kind == "task":
            return entry.position > removed_at.get(entry.key, 0)
        return entry.kind == "message"

    for segment in (each for each in journal.segments() if each < current):
        entries = list(_entries_of(journal, [segment]))
        if any(map(must_stay, entries)):
            for entry in entries:
                (revivable.discard if entry.verb in REMOVALS else revivable.add)(entry.key)
        else:
            dead.append(segment)
    if dead:
        _carry_all(store, journal, dead)
    _drop_all(store, journal, dead)


def in_steps(items: Iterable[T], size: int = _STEP) -> Iterator[list[T]]:
    """As many at a time as one transaction should deal with."""
    remaining = iter(items)
    while step := list(islice(remaining, size)):
        yield step


def _entries_of(journal: Journal, segments: list[int]) -> Iterator[Entry]:
    for segment in segments:
        yield from journal.entries(segment * SPAN, (segment + 1) * SPAN)


def _carry_all(store: Store, journal: Journal, segments: list[int]) -> None:
    """Copy what lives in these segments, and record for subscribers the last change that goes."""
    lost = 0
    for step in in_steps(_entries_of(journal, segments)):
        lost = max(
            [lost, *(e.seq for e in step if e.kind == "task" and e.verb not in _BOOKKEEPING)]
        )
        if live := store.read(partial(_live, entries=step)):
            store.write(partial(carry, entries=live))
    # This entry also keeps the numbering going when nothing else is left in the journal.
    store.write(partial(_raise_floor, stream=CHANGES, seq=lost))


def _oldest_needed(store: Store, journal: Journal, boundary: int) -> int:
    """The lowest position that a patch from `boundary` on rests on, or else `boundary`.

    Only large tasks have such patches. Each is written whole now, so that it makes no more, and
    the segments that it holds back can go once these patches are old too.
    """
    needed, start = boundary, boundary
    for _ in range(2):  # the second pass reads what was written during the first
        end = store.read(lambda view: view.head.position)
        keys = set()
        for entry in journal.entries(start, end):
            if 0 < entry.base < boundary:
                keys.add(entry.key)
                if links := patches.chain(journal.entry, entry):
                    needed = min(needed, links[-1].position)
        for key in sorted(keys):
            store.write(partial(_carry_if_resting, key=key, boundary=boundary))
        start = end
    return needed


def _carry_if_resting(txn: Transaction, key: str, boundary: int) -> None:
    stored = txn.locate(key)
    entry = txn.journal.entry(stored.position) if stored else None
    links = patches.chain(txn.journal.entry, entry) if entry else None
    if not links or links[-1].position < boundary:
        carry_items(txn, [key])


def _live(view: View, entries: list[Entry]) -> list[Entry]:
    """Those that the index still points to."""

    def position(entry: Entry) -> int | None:
        if entry.kind == "message":
            return view.streams.position(int(entry.key))
        if entry.kind == "floor":
            return view.streams.floor(entry.key)[1]
        stored = view.locate(entry.key) if entry.kind in ("task", "record") else None
        return stored.position if stored else None

    return [entry for entry in entries if position(entry) == entry.position]


def _trim(txn: Transaction, entries: list[Entry]) -> int:
    messages = [m for m in map(read_message, _live(txn, entries)) if not m.keep]
    for message in messages:
        txn.streams.remove(message)
    for stream, seq in {message.streams[0]: message.seq for message in messages}.items():
        _raise_floor(txn, stream, seq)
    return len(messages)


def _raise_floor(txn: Transaction, stream: str, seq: int) -> None:
    seq = max(seq, txn.pruned_through(stream))
    data = to_line({"stream": stream, "through": seq})
    txn.streams.set_floor(term(stream), seq, txn.commit.add("floor", "trim", term(stream), 0, data))
    txn.durable = txn.always_sync = True


def carry_items(txn: Transaction, keys: Iterable[str]) -> None:
    """Write whole, at the journal's end, those of these tasks and records that are on the board."""
    for key in keys:
        if (stored := txn.locate(key)) and (item := txn.load(key, stored)):
            txn.carry(key, item)
    txn.durable = txn.always_sync = True


def carry(txn: Transaction, entries: list[Entry]) -> None:
    """Repeat at the journal's end those of these entries that are still the latest."""
    for entry in _live(txn, entries):
        if entry.kind in ("task", "record"):
            carry_items(txn, [entry.key])
            continue
        position = txn.commit.add(entry.kind, KEEP, entry.key, 0, entry.data)
        if entry.kind == "message":
            txn.streams.add(read_message(entry), position)
        else:
            txn.streams.set_floor(entry.key, txn.streams.floor(entry.key)[0], position)
    txn.durable = txn.always_sync = True


def _drop_all(store: Store, journal: Journal, segments: list[int]) -> None:
    def drop(txn: Transaction, step: list[int]) -> None:
        # All that supersedes them must be on the disk first, unsynced claims included.
        for later in txn.journal.segments():
            if later > step[0]:
                txn.journal.sync(later * SPAN)
        store.system.sync_directory(journal.folder)
        for segment in step:
            txn.directory.remove(journal.path(segment))
            store.system.sync_directory(journal.folder)  # oldest first, even in a power cut

    for step in in_steps(segments, _SEGMENTS_PER_STEP):
        store.write(partial(drop, step=step))
    journal.forget()


def compact_index(txn: Transaction) -> None:
    """Freed pages are reused, but the file shrinks only here, when little of it is left."""
    tree, file = txn.head.tree, txn.head.tree.pages.file
    lines = [f"{key}\t{value}" for key, value in islice(tree.items(""), _COMPACTED_LINES)]
    needed = 4 * sum(map(len, lines)) + 8 * PAGE
    if file and len(lines) < _COMPACTED_LINES and tree.size * PAGE > 2 * needed:
        file.system.truncate(file.fd, 0)
        tree.restart(lines)
        txn.dirty = True
