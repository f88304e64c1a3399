"""The journal: every change, as checksummed JSON lines in numbered segments.

A commit is one or more lines, written in one call; it counts only if all of them are whole. A
*position* is a segment's number times `SPAN`, plus an offset in that segment.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

from swarm._storage.files.directory import Directory
from swarm._storage.files.os_calls import File

SPAN = 10**10
START = SPAN
SEGMENT_BYTES = 8 * 1024 * 1024
# A synced journal grows by blocks of spaces. Syncing a write inside one updates no file size,
# which nearly halves its cost.
_BLOCK = 64 * 1024
_OPEN_SEGMENTS = 4
_REWRITE_STEP = 1024 * 1024
# The verbs whose entry holds no state: the key is gone.
REMOVALS = frozenset({"prune", "delete", "damage"})
KEEP = "keep"  # repeats a state unchanged

_CHECKED_FROM = len(b'{"crc":"00000000",')
_NOT_LAST_CRC, _LAST_CRC = crc32(b'"last":0,'), crc32(b'"last":1,')
_FRAME = len(b'{"crc":"00000000","last":0,\n')  # what a line has around the rest of its members
_LINE = re.compile(
    rb'\{"crc":"([0-9a-f]{8})","last":([01]),"seq":(\d{1,15}),"commit":(\d{1,15}),'
    rb'"at":(-?\d{1,20}\.\d+),"kind":"([a-z]+)","verb":"([a-z_]+)","key":"([^"]*)",'
    rb'"prev":(\d{1,30}),(?:"base":(\d{1,30}),)?"data":'
)
_SEGMENT_NAME = re.compile(r"(\d{10})\.jsonl", re.ASCII)


class Entry(NamedTuple):
    """One line. `prev` is the position of the previous entry for `key`, or 0.

    `base` is 0 unless `data` is a patch (patches.py).
    """

    position: int
    end: int
    last: bool
    seq: int
    commit: int
    at: float
    kind: str
    verb: str
    key: str
    prev: int
    base: int
    data: bytes


class Commit:
    """Lines being gathered. Each knows its position before any is written."""

    def __init__(self, position: int, seq: int, now: float) -> None:
        self.start = self.end = self.last_position = position
        self.seq = seq
        self.lines = 0
        self._shared = f'"commit":{seq + 1},"at":{now:.6f}'
        self._earlier = bytearray()
        self._latest = b""  # less its checksum, which depends on whether another line follows

    def add(self, kind: str, verb: str, key: str, prev: int, data: bytes, base: int = 0) -> int:
        """Add a line, numbered `seq + 1`, and return its position. `data` is one line of JSON."""
        if latest := self._latest:
            self._earlier += b'{"crc":"%08x","last":0,%b\n' % (crc32(latest, _NOT_LAST_CRC), latest)
        self.seq += 1
        self.lines += 1
        links = f'{prev},"base":{base}' if base else prev
        members = (
            f'"seq":{self.seq},{self._shared},"kind":"{kind}","verb":"{verb}","key":"{key}",'
            f'"prev":{links},"data":'
        )
        self._latest = latest = members.encode() + data + b"}"
        position = self.last_position = self.end
        self.end = position + _FRAME + len(latest)
        return position

    def entry(self, position: int) -> Entry | None:
        """The line that `add` gave this position."""
        if position == self.last_position:
            return _parse(self._last_line()[:-1], position)
        offset = position - self.start
        return _parse(bytes(self._earlier[offset : self._earlier.index(b"\n", offset)]), position)

    def finish(self) -> bytearray:
        """Hand over the bytes of all the lines. It can be done only once."""
        lines, self._earlier = self._earlier, bytearray()
        lines += self._last_line()
        return lines

    def _last_line(self) -> bytes:
        return b'{"crc":"%08x","last":1,%b\n' % (crc32(self._latest, _LAST_CRC), self._latest)


def _parse(line: bytes, position: int) -> Entry | None:
    match = _LINE.match(line)
    if not match or int(match[1], 16) != crc32(line[_CHECKED_FROM:]):
        return None
    _, last, seq, commit, at, kind, verb, key, prev, base = match.groups()
    return Entry(
        position,
        position + len(line) + 1,
        last == b"1",
        int(seq),
        int(commit),
        float(at),
        kind.decode(),
        verb.decode(),
        key.decode(errors="replace"),
        int(prev),
        int(base) if base else 0,
        line[match.end() : -1],
    )


class Journal:
    def __init__(self, directory: Directory, writable: bool) -> None:
        self._directory, self._system = directory, directory.system
        self.folder = f"{directory.meta}/journal"
        self._flags = os.O_RDWR if writable else os.O_RDONLY
        self._files: dict[int, File] = {}
        self._padded_to = 0

    def path(self, segment: int) -> str:
        return f"{self.folder}/{segment:010d}.jsonl"

    def name(self, position: int) -> str:
        """The segment's path below the board."""
        return os.path.relpath(self.path(position // SPAN), self._directory.root)

    def segments(self) -> list[int]:
        names = map(_SEGMENT_NAME.fullmatch, self._directory.names(self.folder))
        return sorted(int(name[1]) for name in names if name)

    def peek(self, position: int) -> bytes | None:
        """The byte at `position`: empty at the end, and None if no line ends just before it."""
        segment, offset = divmod(position, SPAN)
        try:
            file = self._file(segment)
        except FileNotFoundError:
            return None
        if not offset:
            return self._system.read(file.fd, 1, 0).strip(b" ")
        around = self._system.read(file.fd, 2, offset - 1)
        return around[1:].strip(b" ") if around[:1] == b"\n" else None

    def is_linked(self, position: int) -> bool:
        """Whether the segment that we hold open is still on the board."""
        file = self._files.get(position // SPAN)
        return file is None or self._system.fstat(file.fd).st_nlink > 0

    def entry(self, position: int) -> Entry | None:
        """The entry at `position`, or None if it is damaged or has been pruned."""
        line = next(self._lines(position, 2048), None)
        return _parse(line[1], position) if line else None

    def versions(self, position: int) -> Iterator[Entry]:
        """The entry at `position`, then the earlier ones of its key, as far back as they go."""
        entry = self.entry(position)
        key = entry and entry.key
        while entry and entry.key == key:
            yield entry
            entry = self.entry(entry.prev) if 0 < entry.prev < entry.position else None

    def entries(self, start: int, end: int | None = None) -> Iterator[Entry]:
        """Every whole line from `start` up to `end`, passing over damage."""
        for segment in self.segments():
            if segment < start // SPAN:
                continue
            for position, line in self._lines(max(start, segment * SPAN), _BLOCK):
                if end is not None and position >= end:
                    return
                # Blanks may precede a line, and a damaged newline joins two.
                at = line.find(b'{"crc":"')
                entry = _parse(line[at:], position + at) if at >= 0 else None
                if not entry and (at := line.rfind(b'{"crc":"')) > 0:
                    entry = _parse(line[at:], position + at)
                if entry:
                    yield entry

    def committed(self, start: int, end: int | None = None) -> Iterator[Entry]:
        """The entries of whole commits, in rising order."""
        commit: list[Entry] = []
        newest = 0
        for entry in self.entries(start, end):
            if entry.seq == entry.commit > newest:
                commit = [entry]
            elif commit and (entry.commit, entry.seq) == (commit[0].commit, commit[-1].seq + 1):
                commit.append(entry)
            else:
                commit = []
            if commit and entry.last:
                yield from commit
                commit, newest = [], entry.seq

    def seek(self, seq: int, end: int) -> int:
        """A position at or shortly before the first entry after `seq`, found by bisection."""

        def is_before(position: int) -> bool:
            entry = next(self.entries(position, end), None)
            return entry is not None and entry.seq <= seq

        for segment in reversed(self.segments()):
            if is_before(low := segment * SPAN):
                high = min(low + self.size(segment), end)
                while high - low > _BLOCK // 4:
                    middle = (low + high) // 2
                    low, high = (middle, high) if is_before(middle) else (low, middle)
                return low
        return 0

    def size(self, segment: int) -> int:
        file = self._file(segment)
        return self._system.fstat(file.fd).st_size

    def read(self, start: int, end: int | None = None) -> bytes:
        """The bytes of one segment from `start`, up to `end` or to its own."""
        file, offset = self._file(start // SPAN), start % SPAN
        size = self.size(start // SPAN) - offset if end is None else end - start
        return self._system.read(file.fd, size, offset)

    def append(self, commit: Commit, pad: bool) -> None:
        segment, offset = divmod(commit.start, SPAN)
        data = commit.finish()
        if pad and commit.end >= self._padded_to:
            size, end = self.size(segment), offset + len(data)
            if end >= size:
                size = end + _BLOCK - end % _BLOCK
                data += b" " * (size - end)
            self._padded_to = segment * SPAN + size
        file = self._file(segment)
        self._system.write(file.fd, data, offset)

    def sync(self, position: int) -> None:
        file = self._file(position // SPAN)
        self._system.sync(file.fd)

    def cut(self, position: int) -> None:
        """Discard all that follows `position` in its segment."""
        segment, offset = divmod(position, SPAN)
        self._padded_to = 0
        file = self._file(segment)
        self._system.truncate(file.fd, offset)

    def begin(self, segment: int) -> int:
        """Create a segment, and return its first position."""
        self._files[segment] = self._directory.open(self.path(segment), os.O_RDWR | os.O_CREAT)
        return segment * SPAN

    def rewrite(self, start: int, end: int) -> None:
        """Write part of one segment over itself."""
        file = self._file(start // SPAN)
        for at in range(start, end, _REWRITE_STEP):
            self._system.write(file.fd, self.read(at, min(at + _REWRITE_STEP, end)), at % SPAN)

    def close(self) -> None:
        """Like `forget`, at once and with any error, for a journal that no other thread has."""
        for file in self._files.values():
            file.close()
        self.forget()

    def forget(self) -> None:
        """Close the segments: they may have been replaced, or be about to be pruned."""
        self._files, self._padded_to = {}, 0

    def _file(self, segment: int) -> File:
        """Keep the result while using its descriptor: another thread may `forget` it."""
        file = self._files.get(segment)
        if file is None:
            if len(self._files) >= _OPEN_SEGMENTS:
                self._files = {}
            file = self._files[segment] = self._directory.open(self.path(segment), self._flags)
        return file

    def _lines(self, position: int, size: int) -> Iterator[tuple[int, bytes]]:
        """Each line that a newline ends, with its position, to the end of the segment."""
        try:
            file = self._file(position // SPAN)
        except FileNotFoundError:
            return
        rest = b""
        while chunk := self._system.read(
            file.fd, max(size, len(rest)), position % SPAN + len(rest)
        ):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                yield position, line
                position += len(line) + 1
