"""The one way to read a file that a user names: a plan, an agent's definition, a task's text."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from swarm._util.validation import MAX_BYTES, decode_text
from swarm.errors import InvalidInput

_ZIP_OR_OFFICE = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class UnreadableFile(InvalidInput):
    """A user's file cannot be read. `line` is where the fault lies, if it lies in one line."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def read_text(path: Path | None, *, limit: int = MAX_BYTES, remedy: str = "split it") -> str:
    """The text of a file, or of stdin for None, with a plain line feed for each line end.

    `remedy` says what to do with a file of over `limit` bytes. Raises UnreadableFile.
    """
    data = read_bytes(path, limit=limit, remedy=remedy)
    try:
        return decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        reason = "this is not UTF-8 or UTF-16 text; save it as UTF-8"
        raise UnreadableFile(f"{path or 'stdin'}:{line}: {reason}", line) from None


def read_bytes(path: Path | None, *, limit: int, remedy: str = "split it") -> bytes:
    """`read_text` without the decoding."""

    def unreadable(reason: str) -> UnreadableFile:
        return UnreadableFile(f"{path or 'stdin'}: {reason}")

    try:
        data = _read_up_to(path, limit)
    except OSError as error:
        raise unreadable(f"cannot be read: {error.strerror}") from None
    if data is None:
        raise unreadable(f"it is over the limit of {limit // 2**20:,} MiB; {remedy}")
    if data.startswith(_ZIP_OR_OFFICE):
        raise unreadable("this is a workbook or an archive; save it as text, or as CSV UTF-8")
    return data


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for `json` that raises ValueError if a key is repeated."""
    values = dict(pairs)
    if len(values) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is given twice")
            seen.add(key)
    return values


def _read_up_to(path: Path | None, limit: int) -> bytes | None:
    """Read a file or stdin, or return None if it has more than `limit` bytes."""
    if path is None and sys.stdin is None:
        return b""
    if path is not None and os.path.getsize(path) > limit:
        return None
    with path.open("rb") if path is not None else nullcontext(sys.stdin.buffer) as file:
        data = bytearray()
        while len(data) <= limit and (chunk := file.read(2**20)):
            data += chunk
    return bytes(data) if len(data) <= limit else None
