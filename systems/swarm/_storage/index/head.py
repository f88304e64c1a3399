"""The first two pages of the index file: how far the journal has been applied, and the tree.

Heads are written to the two pages in turn, so one that is torn leaves the one before. The layout
is private to this version: any other reads as damaged, and the index is rebuilt.
"""

from zlib import crc32

from swarm._storage.index.tasks import Index
from swarm._storage.index.tree import FIRST_SLOT, PAGE, Pages, Tree
from swarm._storage.journal.segments import START
from swarm.task import Task

# Seeds the checksum. The index vouches that task files have these fields, in this order.
_LAYOUT = crc32(" ".join(["swarm index 5", *Task.model_fields]).encode())
_CRC, _GENERATION, _SEQ = slice(0, 8), slice(8, 20), slice(20, 32)
_STAMP, _FIELDS_ROOM = 32, 224


class Head:
    def __init__(self, pages: Pages) -> None:
        self.generation = 0
        self.stamp = b""  # how this head begins on disk
        self._earlier_stamp: bytes | None = None  # of the head that the next will overwrite
        self.position = START  # all before it is in the files and the index
        self.last = 0  # where the entry just before `position` begins
        self.seq = 0  # that entry's number
        self.synced = 0  # the journal is known to be on the disk up to this position
        self.listed = 0  # the directory's mtime when the index had all its files, or 0
        self.tree = Tree(pages)
        self.index = Index(self.tree)

    @classmethod
    def read(cls, pages: Pages, known: "Head | None" = None) -> "Head | None":
        """The newest whole head. That is `known` itself if no one has written since."""
        if known and known.generation > 1 and (file := pages.file):
            following = file.system.read(file.fd, _STAMP, (known.generation + 1) % 2 * PAGE)
            if following == known._earlier_stamp:
                return known
        newer, older = _slots(pages, FIRST_SLOT * PAGE)
        if head := cls._parse(pages, newer):
            head._earlier_stamp = older[:_STAMP]
            return head
        return cls._parse(pages, older)

    @staticmethod
    def glance(pages: Pages) -> bytes:
        """Bytes that change with every commit. No checksum is verified, so it is cheap to poll."""
        return _slots(pages, PAGE + _STAMP)[0][_SEQ]

    def make_room(self) -> None:
        """Spill the tree's recent changes if they would not fit."""
        self.index.store_ids()
        tree = self.tree
        self._recent = "\n".join(tree.added) + "\f" + "\n".join(tree.removed)
        if len(self._recent) > PAGE - _FIELDS_ROOM:
            tree.spill()
            self._recent = "\f"

    def write(self) -> None:
        """Publish the tree as `make_room` left it."""
        tree, file = self.tree, self.tree.pages.file
        assert file
        self.generation += 1
        numbers = self.generation, self.seq, self.position, self.last, self.listed, self.synced
        rest = f" {tree.size} {tree.root} {tree.free}\f{self._recent}"
        body = b"%012x%012x%d %d %d %d" % numbers + rest.encode("ascii")
        data = b"%08x%b\0" % (crc32(body, _LAYOUT), body)
        assert len(data) <= PAGE
        file.system.write(file.fd, data, self.generation % 2 * PAGE)
        self._earlier_stamp, self.stamp = self.stamp, data[:_STAMP]
        tree.written.clear()

    @classmethod
    def _parse(cls, pages: Pages, slot: bytes) -> "Head | None":
        body = slot[8 : slot.find(0)]
        if b"%08x" % crc32(body, _LAYOUT) != slot[_CRC]:
            return None
        fields, added, removed = body.decode("ascii").split("\f")
        position, last, listed, synced, size, root, free = fields[_STAMP - 8 :].split(" ")
        head = cls(pages)
        head.stamp = slot[:_STAMP]
        head.generation, head.seq = int(slot[_GENERATION], 16), int(slot[_SEQ], 16)
        head.position, head.last, head.listed = int(position), int(last), int(listed)
        head.synced = int(synced)
        tree = head.tree
        tree.size, tree.root, tree.free = int(size), root, free
        if added:
            tree.added = added.split("\n")
        if removed:
            tree.removed = set(removed.split("\n"))
        return head


def _slots(pages: Pages, size: int) -> tuple[bytes, bytes]:
    """The two heads, the one that claims to be newer first."""
    data = pages.file.system.read(pages.file.fd, size, 0) if pages.file else b""
    even, odd = data[:PAGE], data[PAGE:]
    return (even, odd) if even[_GENERATION] > odd[_GENERATION] else (odd, even)
