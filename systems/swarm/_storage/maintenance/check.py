"""Find where the journal, the index and the files disagree. Nothing here changes the board.

What should be is worked out from the journal alone, and not by recovery's code, so that a fault
in either shows. The lock is taken only to confirm a suspicion: workers go on meanwhile.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeVar

from pydantic_core import from_json

from swarm._storage import side_files
from swarm._storage.commit import unindexed_files
from swarm._storage.files import side_names
from swarm._storage.files.directory import SUFFIX, Directory
from swarm._storage.files.task_files import one_line
from swarm._storage.index.rows import BLOCKED, NOWHERE, PENDING, Row, row_key, term
from swarm._storage.index.streams import Streams
from swarm._storage.index.tasks import Index
from swarm._storage.index.tree import Pages, StalePage, Tree
from swarm._storage.journal.patches import States
from swarm._storage.journal.segments import KEEP, REMOVALS, SPAN, Entry, Journal
from swarm._storage.maintenance import side_references
from swarm._storage.maintenance.compaction import in_steps
from swarm._storage.store import Store
from swarm._storage.views import items
from swarm._storage.views.view import View, read_message
from swarm.errors import LockTimeout, StorageError
from swarm.task import dump

T = TypeVar("T")
Kind = Literal[
    "journal", "index", "missing", "damaged", "edited", "stray", "unreadable", "side_file"
]

INDEX = ".board/index/tree"
_ATTEMPTS = 5
_REMEDIES: dict[Kind, str] = {
    "journal": "a repair moves those bytes to quarantine, and takes the states from the files",
    "index": "a repair rebuilds the index",
    "missing": "a repair restores it from the journal; to be rid of a task, cancel and prune it",
    "damaged": "a repair moves it to quarantine, and restores what the journal has",
    "edited": "a repair takes the edit in",
    "stray": "a repair takes it in",
    "unreadable": "mend the file's permissions, or the disk; a repair cannot",
    "side_file": "copy it back from a backup, or run again what made it; a repair cannot",
}


@dataclass(frozen=True)
class BoardProblem:
    """One thing that is wrong. `path` is relative to the board."""

    kind: Kind
    path: str
    description: str
    remedy: str

    def __str__(self) -> str:
        path = self.path if self.path.isprintable() else repr(self.path)
        return f"{path}: {self.description} ({self.remedy})"


@dataclass
class Findings:
    problems: list[BoardProblem] = field(default_factory=list)
    tasks: int = 0
    holes: list[tuple[int, int]] = field(default_factory=list)  # spans that are not a whole commit

    def add(self, kind: Kind, path: str, description: str) -> None:
        self.problems.append(BoardProblem(kind, path, description, _REMEDIES[kind]))


class PrunedMeanwhile(Exception):
    """A side file has gone that was needed when the work began."""


def between_prunes(store: Store, work: Callable[[], T]) -> T:
    """Repeat `work`, which reads the whole journal, until nothing was pruned under it."""
    journal = Journal(store.directory, writable=False)
    for _ in range(_ATTEMPTS):
        before = set(journal.segments())
        try:
            result = work()
        except PrunedMeanwhile:
            pass
        except FileNotFoundError:
            if before.issubset(journal.segments()):
                raise
        else:
            if before.issubset(journal.segments()):
                return result
    raise LockTimeout(f"the board {store.directory.root} is being pruned; try again afterwards")


def find_problems(store: Store) -> Findings:
    with store.faults():
        return between_prunes(store, partial(_compare_all, store))


def _compare_all(store: Store) -> Findings:
    found = Findings()
    frozen = _freeze(store)
    if frozen is None:
        found.add("index", INDEX, "a page of the index is damaged")
        return found
    tree, end, is_stored = frozen
    journal = Journal(store.directory, writable=False)
    latest = _read_journal(journal, end, found)
    wrong = _compare_index(journal, latest, tree, found)
    # An index that was built in memory, without the lock, may have read files in mid-change.
    if wrong and is_stored:
        found.add("index", INDEX, f"it disagrees with the journal in {wrong:,} of its entries")
    _compare_files(store, journal, latest, found)
    needed = side_references.needed(store.directory, end)
    faults = {
        name: fault for name in needed if (fault := side_files.fault_in(store.directory, name))
    }
    require_still_needed(store, faults)
    for name, fault in sorted(faults.items()):
        found.add(
            "side_file", f"{side_names.FOLDER}/{name}", f"it {fault}, and {needed[name]!r} names it"
        )
    return found


def require_still_needed(store: Store, names: Collection[str]) -> None:
    """Raise PrunedMeanwhile if pruning explains why one of these side files could not be read."""
    if names:
        needed = side_references.needed(store.directory, store.read(lambda v: v.head.position))
        if not needed.keys() >= set(names):
            raise PrunedMeanwhile


def _freeze(store: Store) -> tuple[Tree, int, bool] | None:
    """A copy of the index, its journal position, and whether it is on disk. None if damaged."""

    def copy(view: View) -> tuple[Tree, int, bool] | None:
        tree = Tree(Pages(None, scratch=True))
        view.head.tree.pages.share_cache(Pages(None))  # an empty cache, to check the disk itself
        try:
            tree.added = [f"{key}\t{value}" for key, value in view.head.tree.items("")]
        except StalePage:
            return None
        return tree, view.head.position, view.head.tree.pages.file is not None

    return store.read(copy) or _at_rest(store, copy)


def _at_rest(store: Store, query: Callable[[View], T]) -> T:
    """Run `query` under the lock, or without it if the board is read-only."""
    try:
        return store.write(query)
    except StorageError:
        return store.read(query)


def _read_journal(journal: Journal, end: int, found: Findings) -> dict[tuple[str, str], int]:
    """The position of the latest entry of all that is on the board, by kind and key."""
    latest: dict[tuple[str, str], int] = {}
    covered = {segment: segment * SPAN for segment in journal.segments() if segment * SPAN < end}
    gaps = []
    for entry in journal.committed(0, end):
        segment = entry.position // SPAN
        if entry.position > covered[segment]:
            gaps.append((covered[segment], entry.position))
        covered[segment] = entry.end
        if entry.verb in REMOVALS:
            latest.pop((entry.kind, entry.key), None)
        else:
            latest[entry.kind, entry.key] = entry.position
    gaps += [(at, min(end, n * SPAN + journal.size(n))) for n, at in covered.items()]
    for start, stop in sorted(gaps):
        if stop > start and journal.read(start, stop).strip():
            found.holes.append((start, stop))
            found.add(
                "journal",
                journal.name(start),
                f"{stop - start:,} bytes from offset {start % SPAN:,} are not a whole commit",
            )
    return latest


def _entries(journal: Journal, latest: dict[tuple[str, str], int], *kinds: str) -> Iterator[Entry]:
    positions = sorted(position for (kind, _), position in latest.items() if kind in kinds)
    return filter(None, map(journal.entry, positions))


def _compare_index(
    journal: Journal, latest: dict[tuple[str, str], int], tree: Tree, found: Findings
) -> int:
    """Returns the number of entries that differ."""
    actual, expected = Index(tree), Index(Tree(Pages(None, scratch=True)))
    for entry in _entries(journal, latest, "task", "record"):
        # Checksums are copied: they depend on how editors saved the files, compared later.
        if entry.kind == "record":
            stored = actual.record(entry.key)
            crc, record = stored.crc if stored else "0", from_json(entry.data)
            expected.put_record(entry.key, entry.position, crc, record["name"], record["data"])
        elif task := States(journal.entry).task(entry):
            if expected.row(row_key(task.sequence)):
                found.add("index", INDEX, f"{task.task_id!r} has the sequence number of another")
                continue
            row = actual.row(row_key(task.sequence))
            expected.put(task, entry.position, row.crc if row else "0", None)
            found.tasks += 1
    for row in list(expected.rows()):
        # Which queue a ready task is in depends on earlier searches, which are not journalled.
        other = actual.row(row.key)
        if other and other.place != row.place and _is_queued(row) and _is_queued(other):
            expected.move(row, other.place)
    expected.queues.imitate(actual.queues)
    streams = _index_messages(journal, latest, expected)
    ours, theirs = _comparable(expected.tree), _comparable(tree)
    wrong = {key for key, _ in ours ^ theirs}
    wrong |= {s for s in streams if Streams(tree).count(s) != Streams(expected.tree).count(s)}
    return len(wrong)


def _is_queued(row: Row) -> bool:
    return row.place not in (NOWHERE, BLOCKED) and (row.code != PENDING or row.unmet == "0")


def _index_messages(journal: Journal, latest: dict[tuple[str, str], int], index: Index) -> set[str]:
    streams, names = Streams(index.tree), set()
    for entry in _entries(journal, latest, "floor"):
        streams.set_floor(entry.key, from_json(entry.data)["through"], entry.position)
    numbered = sorted((int(key), at) for (kind, key), at in latest.items() if kind == "message")
    for entry in filter(None, (journal.entry(position) for _, position in numbered)):
        message = read_message(entry)
        if message.keep or message.seq > streams.floor(term(message.streams[0]))[0]:
            streams.add(message, entry.position)
            names.update(message.streams)
            index.keep_small()
    return names


def _comparable(tree: Tree) -> set[tuple[str, str]]:
    """Without what the journal cannot tell: notes, agents once seen, and messages' ordinals."""
    lines = tree.items("")
    return {(key, "" if key[0] == "e" else value) for key, value in lines if key[0] not in "~a"}


def _compare_files(
    store: Store, journal: Journal, latest: dict[tuple[str, str], int], found: Findings
) -> None:
    directory = store.directory
    names = set(unindexed_files.all_files(directory))
    for entry in _entries(journal, latest, "task", "record"):
        if _is_faithful(directory, journal, entry):
            names.discard(entry.key + SUFFIX)
        else:
            names.add(entry.key + SUFFIX)
    for step in in_steps(sorted(names)):
        for problem in _at_rest(store, partial(_examine_all, names=step)):
            found.add(*problem)


def _is_faithful(directory: Directory, journal: Journal, entry: Entry) -> bool:
    try:
        data = items.find(directory, entry.key)
    except OSError:
        return False
    if entry.base:
        task = States(journal.entry).task(entry)
        return task is not None and dump(task) == data
    return isinstance(data, bytes) and one_line(data) == entry.data


def _examine_all(view: View, names: list[str]) -> list[tuple[Kind, str, str]]:
    problems: list[tuple[Kind, str, str]] = []
    for name in names:
        try:
            if problem := _examine(view, name):
                problems.append((problem[0], name, problem[1]))
        except PermissionError as error:
            problems.append(("unreadable", name, f"it cannot be read: {error.strerror}"))
    # Without the lock, a writer may have changed files meanwhile. It journals them first.
    changed = {entry.key + SUFFIX for entry in view.journal.entries(view.head.position)}
    return [problem for problem in problems if problem[1] not in changed]


def _examine(view: View, name: str) -> tuple[Kind, str] | None:
    key = name[: -len(SUFFIX)]
    if not name.endswith(SUFFIX):
        return "stray", f"its name does not end in {SUFFIX}, in lower case"
    stored, data = view.locate(key), items.find(view.directory, key)
    entry = view.journal.entry(stored.position) if stored else None
    known = items.committed(view.journal, key, stored.position) if stored else None
    outcome, _, problem = items.judge(key, data, known)
    if problem:
        return "damaged", problem
    if data is None:
        return ("missing", "the file is gone") if stored else None
    if not stored:
        return "stray", "it is not on the board yet"
    if not (entry and known):
        return "journal", "the journal has lost its copy"
    is_noted = items.is_vouched_for(data, stored)
    if outcome == "same" or (is_noted and entry.verb in ("edit", KEEP)):
        return None
    if is_noted:
        return "index", "the index vouches for it, yet the journal has another state"
    return "edited", "it was changed by hand, and the board has not read it since"
