"""An ordered map of ASCII strings in one file: the data structure behind the index.

It is a B+tree whose nodes are sorted `key<TAB>value` lines, so that C does the searching.

- Recent changes are not in the nodes but in the *head* (head.py), so that most transactions read
  one page and write one. When they outgrow it, `spill` merges them into the nodes.
- Each node has two slots, and is rewritten into the one that the head on disk does not use. A
  change therefore takes effect all at once, when the head is written, and readers need no lock.
- A reference to a node holds the node's checksum. Whatever can be reached from a whole head is
  thus exactly what was written with it, or `StalePage` is raised. The index is never synced.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from zlib import crc32

from swarm._storage.files.os_calls import File

PAGE = 4096
FIRST_SLOT = 2  # the head has the two before
END = "\x7f"  # sorts after every key that begins with what precedes it
_CACHED_NODES, _REMEMBERED = 512, 256
_LEAF, _BRANCH, _FREE = "L", "B", "F"
_NO_LINE = "\x80\t"  # sorts after every key

Node = tuple[str, list[str]]
_Leaf = tuple[list[str], str, str]  # its lines, and the branch lines that lead to it and the next


class StalePage(Exception):
    """A page is not the one expected: a reader has fallen behind, or the index is damaged."""


class Pages:
    """Nodes by reference. With `scratch`, writes stay in memory, for a board that is read-only."""

    def __init__(self, file: File | None, scratch: bool = False) -> None:
        self.file = file
        self._scratch: dict[int, bytes] | None = {} if scratch else None
        self._cache: dict[str, Node] = {}

    def read(self, reference: str) -> Node:
        node = self._cache.get(reference)
        if node is None:
            slot, crc = _split(reference)
            data = self._scratch.get(slot) if self._scratch else None
            if data is None:
                data = self.file.system.read(self.file.fd, PAGE, slot * PAGE) if self.file else b""
            data = data.partition(b"\0")[0]
            if crc32(data) != crc or not data:
                raise StalePage(f"page {reference} is not as it was written")
            node = chr(data[0]), data[1:].decode("ascii").split("\n")
            self._remember(reference, node)
        return node

    def write(self, slot: int, kind: str, lines: list[str], text: str) -> str:
        data = (kind + text).encode("ascii")
        if self._scratch is not None:
            self._scratch[slot] = data
        elif self.file:
            self.file.system.write(self.file.fd, data.ljust(PAGE, b"\0"), slot * PAGE)
        reference = f"{slot:x}.{crc32(data):x}"
        self._remember(reference, (kind, lines))
        return reference

    def share_cache(self, other: "Pages") -> None:
        """A reference names its contents, so a cached node is right in any opening of the file."""
        self._cache = other._cache

    def discard(self, reference: str) -> None:
        self._cache.pop(reference, None)

    def _remember(self, reference: str, node: Node) -> None:
        if len(self._cache) >= _CACHED_NODES:
            self._cache = {}
        self._cache[reference] = node


def _split(reference: str) -> tuple[int, int]:
    slot, _, crc = reference.partition(".")
    return int(slot, 16), int(crc, 16)


def _cut_from(lines: list[str], first: str) -> list[str]:
    """Take the part from `first` on out of a sorted list."""
    at = bisect_left(lines, first)
    part, lines[at:] = lines[at:], []
    return part


class Tree:
    """Keys and values hold no control characters, and a line is shorter than a page."""

    def __init__(self, pages: Pages) -> None:
        self.pages = pages
        self.root = ""
        self.free = ""  # a chain of unused nodes
        self.size = FIRST_SLOT
        self.added: list[str] = []  # sorted lines that the nodes lack
        self.removed: set[str] = set()  # keys whose lines in the nodes no longer count
        self.written: set[int] = set()  # slots that no head on disk refers to yet
        # Every change asks the same few questions, and the nodes stay as they are until a spill.
        self._firsts: dict[tuple[str, str], str] = {}
        self._leaves: dict[str, _Leaf] = {}  # by a key's initial, the leaf that was last needed
        self._absent: set[str] = set()  # characters that no key begins with

    def get(self, key: str) -> str | None:
        start = key + "\t"
        lines = self.added
        at = bisect_left(lines, start)
        if at < len(lines) and lines[at].startswith(start):
            return lines[at][len(start) :]
        if key in self.removed or not self.root:
            return None
        lines = self._leaf(key)[0]
        at = bisect_left(lines, start)
        return lines[at][len(start) :] if at < len(lines) and lines[at].startswith(start) else None

    def add(self, key: str, value: str = "") -> None:
        """Set a key that is known to be absent. If it goes before a spill, it leaves no trace."""
        insort(self.added, f"{key}\t{value}")
        self._absent.discard(key[0])

    def put(self, key: str, value: str = "") -> None:
        start = key + "\t"
        added = self.added
        at = bisect_left(added, start)
        if at < len(added) and added[at].startswith(start):
            added[at] = start + value
        else:
            added.insert(at, start + value)
            self.removed.add(key)
            self._absent.discard(key[0])

    def remove(self, key: str) -> None:
        start = key + "\t"
        added = self.added
        at = bisect_left(added, start)
        if at < len(added) and added[at].startswith(start):
            del added[at]
        else:
            self.removed.add(key)

    def has_any(self, initial: str) -> bool:
        """Whether a key begins with this character. A "no" is remembered until one is added."""
        if initial in self._absent:
            return False
        if self.first(initial, initial + END):
            return True
        self._absent.add(initial)
        return False

    def first(self, low: str, high: str) -> str | None:
        """The first line with `low <= key < high`."""
        stored = self._firsts.get((low, high))
        if stored is None or (stored and stored.partition("\t")[0] in self.removed):
            if len(self._firsts) >= _REMEMBERED:
                self._firsts.clear()
            stored = self._firsts[low, high] = self._first_stored(stored or low, high)
        added = self.added
        at = bisect_left(added, low)
        if at < len(added) and added[at] < (stored or high):
            return added[at]
        return stored or None

    def last(self, low: str, high: str) -> str | None:
        """The last line with `low <= key < high`."""
        at = bisect_left(self.added, high)
        best = None
        if at and self.added[at - 1] >= low:
            best = low = self.added[at - 1]
        while high > low:
            lines, start = self._leaf_before(high)
            for at in range(bisect_left(lines, high) - 1, -1, -1):
                line = lines[at]
                if line < low:
                    return best
                if line[: line.index("\t")] not in self.removed:
                    return line
            high = start
        return best

    def items(self, prefix: str, after: str = "") -> Iterator[tuple[str, str]]:
        """The keys under `prefix`, without it, and their values. The tree may change meanwhile."""
        low, high = (f"{prefix}{after} " if after else prefix), prefix + END
        while low < high:
            lines, _, following = self._leaf(low)
            stop = min(following[: following.index("\t")], high)
            yield from self._between(lines, low, stop, len(prefix))
            low = stop

    def items_backwards(self, prefix: str, before: str = END) -> Iterator[tuple[str, str]]:
        high = prefix + before
        while high > prefix:
            lines, start = self._leaf_before(high)
            start = max(start, prefix)
            yield from reversed(self._between(lines, start, high, len(prefix)))
            high = start

    def spill(self) -> None:
        """Merge the recent changes into the nodes."""
        branches = self._merge(self.root, sorted(self.removed), self.added.copy())
        while len(branches) > 1:
            branches = self._store("", _BRANCH, branches)
        self.root = branches[0].partition("\t")[2] if branches else ""
        self.added, self.removed, self._firsts, self._leaves = [], set(), {}, {}

    def restart(self, lines: list[str]) -> None:
        """Hold just these sorted lines, and no node: the caller has emptied the file."""
        self.root = self.free = ""
        self.size, self.added, self.removed = FIRST_SLOT, lines, set()
        self._firsts, self._leaves, self._absent = {}, {}, set()

    def _between(self, lines: list[str], low: str, high: str, cut: int) -> list[tuple[str, str]]:
        stored = lines[bisect_left(lines, low) : bisect_left(lines, high)]
        current = [line for line in stored if line[: line.index("\t")] not in self.removed]
        current += self.added[bisect_left(self.added, low) : bisect_left(self.added, high)]
        return [line[cut:].partition("\t")[::2] for line in sorted(current)]

    def _first_stored(self, low: str, high: str) -> str:
        while True:
            lines, _, following = self._leaf(low)
            for at in range(bisect_left(lines, low), len(lines)):
                line = lines[at]
                if line >= high:
                    return ""
                if line[: line.index("\t")] not in self.removed:
                    return line
            if following >= high:
                return ""
            low = following[: following.index("\t")]

    def _leaf(self, key: str) -> _Leaf:
        """The leaf where `key` belongs."""
        past, leaf = key + "\n", self._leaves.get(key[:1])
        if leaf and leaf[1] < past <= leaf[2]:
            return leaf
        own, following = "", _NO_LINE
        kind, lines = self.pages.read(self.root) if self.root else (_LEAF, [])
        while kind == _BRANCH:
            at = bisect_left(lines, past) or 1
            own = lines[at - 1] if at > 1 else own
            following = lines[at] if at < len(lines) else following
            kind, lines = self.pages.read(lines[at - 1].partition("\t")[2])
        leaf = self._leaves[key[:1]] = lines, own, following
        return leaf

    def _leaf_before(self, key: str) -> tuple[list[str], str]:
        """The leaf that has the lines just below `key`, and the least key that belongs in it."""
        kind, lines = self.pages.read(self.root) if self.root else (_LEAF, [])
        start = ""
        while kind == _BRANCH:
            at = max(bisect_left(lines, key) - 1, 0)
            first, _, reference = lines[at].partition("\t")
            start = first if at else start
            kind, lines = self.pages.read(reference)
        return lines, start

    def _merge(self, reference: str, removed: list[str], added: list[str]) -> list[str]:
        """Remove keys and add lines below one node. Returns the branch lines that replace it."""
        kind, old = self.pages.read(reference) if reference else (_LEAF, [])
        lines = old.copy()
        if kind == _LEAF:
            for key in reversed(removed):
                at = bisect_left(lines, start := key + "\t")
                if at < len(lines) and lines[at].startswith(start):
                    del lines[at]
            if added:
                span = slice(bisect_left(lines, added[0]), bisect_left(lines, added[-1]))
                lines[span] = sorted(lines[span] + added)
            return self._store(reference, kind, lines)
        while removed or added:  # from the right, so that the indexes to the left stay valid
            last = max(removed[-1:] + added[-1:]).partition("\t")[0]
            at = (bisect_left(old, last + "\n") or 1) - 1
            first, _, child = old[at].partition("\t")
            shares = _cut_from(removed, first if at else ""), _cut_from(added, first if at else "")
            lines[at : at + 1] = self._merge(child, *shares)
        if len(lines) == 1:
            self._store(reference, kind, [])
            return lines
        return self._store(reference, kind, lines)

    def _store(self, reference: str, kind: str, lines: list[str]) -> list[str]:
        """Write `lines` in place of a node: as several nodes if they are many, or as no node."""
        if not lines:
            if reference:
                self.free = self.pages.write(self._slot(reference), _FREE, [self.free], self.free)
            return []
        text = "\n".join(lines)
        if len(text) >= PAGE:
            half = len(lines) // 2
            return self._store(reference, kind, lines[:half]) + self._store("", kind, lines[half:])
        key = lines[0][: lines[0].index("\t")]
        return [f"{key}\t{self.pages.write(self._slot(reference), kind, lines, text)}"]

    def _slot(self, reference: str) -> int:
        """Where the next version of a node may be written, or a new node if there is none."""
        if not reference and self.free:
            reference = self.free
            self.free = self.pages.read(reference)[1][0]
        if reference:
            self.pages.discard(reference)
            slot = _split(reference)[0]
            slot = slot if slot in self.written else slot ^ 1
        else:
            slot = self.size
            self.size += 2
        self.written.add(slot)
        return slot
