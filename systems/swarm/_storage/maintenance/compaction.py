"""Shortening the journal and the index, in short transactions, while workers go on.

Before a segment goes, whatever still lives in it is copied to the journal's end: the journal always
holds the latest state of everything on the board, and all that its remaining history rests on.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from swarm._storage.index.rows import term
from swarm._storage.index.tree import PAGE
from swarm._storage.journal import patches
from swarm._storage.journal.segments import KEEP, REMOVALS, SPAN, Entry, Journal
from swarm._storage.listing import CHANGES
from swarm._storage.store import Store
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import View, read_message
from swarm.task import to_line

_STEP = 100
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


def shorten_journal(store: Store, cutoff: float) -> tuple[int, int]:
    """Trim messages up to the first entry that is too young, and drop the segments before it.

    Returns how many messages and segments went.
    """

    def seal(txn: Transaction) -> int:
        txn.seal = txn.head.position % SPAN > 0
        return txn.head.position // SPAN + txn.seal

    current = store.write(seal)
    view = store.snapshot()
    journal, young = view.journal, min(first_young(view, cutoff), current * SPAN)
    messages = 0
    for step in _steps(entry for entry in journal.entries(0, young) if entry.kind == "message"):
        messages += store.write(partial(_trim, entries=step))
    old = [segment for segment in journal.segments() if segment < young // SPAN]
    if old:
        boundary = young // SPAN * SPAN
        _carry_all(store, journal.entries(0, boundary))
        needed = _oldest_needed(store, journal, boundary)
        old = [segment for segment in old if segment < needed // SPAN]
    for segment in old:
        store.write(partial(_drop_segment, segment=segment))
    journal.forget()
    return messages, len(old)


def drop_dead_segments(store: Store) -> None:
    """Drop each closed segment that has no message, and no history of a task on the board.

    A removal stays for as long as an earlier line of its key does, or that would come back.
    """
    view = store.snapshot()
    journal, removed, kept = view.journal, set[str](), set[str]()
    for entry in journal.committed(0, view.head.position):
        if entry.kind == "task":
            (removed.add if entry.verb in REMOVALS else removed.discard)(entry.key)
    # The latest entry stays, since it keeps the numbering going.
    for segment in (each for each in journal.segments() if each < view.head.last // SPAN):
        entries = list(journal.entries(segment * SPAN, (segment + 1) * SPAN))
        records = [each for each in entries if each.kind == "record"]
        if all(
            (each.key in removed if each.kind == "task" else each.kind in ("record", "seal"))
            and not (each.verb in REMOVALS and each.key in kept)
            for each in entries
        ):
            for step in _steps(iter(records)):
                store.write(partial(carry, entries=step))
            store.write(partial(_drop_segment, segment=segment))
        else:
            kept.update(e.key for e in entries if e.kind == "record" or e.key in removed)
    journal.forget()


def _carry_all(store: Store, entries: Iterator[Entry]) -> None:
    lost = 0
    for step in _steps(entries):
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


def _steps(entries: Iterator[Entry]) -> Iterator[list[Entry]]:
    while step := list(islice(entries, _STEP)):
        yield step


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


def _drop_segment(txn: Transaction, segment: int) -> None:
    """All that supersedes the segment must be on the disk first, unsynced claims included."""
    journal, system = txn.journal, txn.directory.system
    for later in journal.segments():
        if later > segment:
            journal.sync(later * SPAN)
    system.sync_directory(journal.folder)
    txn.directory.remove(journal.path(segment))
    system.sync_directory(journal.folder)  # segments must go oldest first, even in a power cut


def compact_index(txn: Transaction) -> None:
    """Freed pages are reused, but the file shrinks only here, when little of it is left."""
    tree, file = txn.head.tree, txn.head.tree.pages.file
    lines = [f"{key}\t{value}" for key, value in islice(tree.items(""), _COMPACTED_LINES)]
    needed = 4 * sum(map(len, lines)) + 8 * PAGE
    if file and len(lines) < _COMPACTED_LINES and tree.size * PAGE > 2 * needed:
        file.system.truncate(file.fd, 0)
        tree.restart(lines)
        txn.dirty = True
