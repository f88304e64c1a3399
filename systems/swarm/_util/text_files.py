"""The one way to read a file that a user names, such as a plan, and the one way to replace it."""

import errno
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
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
    name, data = path or "stdin", bytearray()
    stdin = sys.stdin.buffer if sys.stdin and not path else None
    try:
        is_too_large = path is not None and os.path.getsize(path) > limit
        with path.open("rb") if path else nullcontext(stdin) as file:
            while file and not is_too_large and (chunk := file.read(2**20)):
                data += chunk
                is_too_large = len(data) > limit
    except OSError as error:
        raise UnreadableFile(f"{name}: cannot be read: {error.strerror}") from None
    if is_too_large:
        raise UnreadableFile(f"{name}: it is over the limit of {limit // 2**20:,} MiB; {remedy}")
    if data.startswith(_ZIP_OR_OFFICE):
        reason = "this is a workbook or an archive; save it as text, or as CSV UTF-8"
        raise UnreadableFile(f"{name}: {reason}")
    return bytes(data)


@contextmanager
def replacing(path: Path, last_check: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` unless the block or check raises.

    Links are followed, and the mode is kept. A pipe, a device or /dev/stdout is written directly.
    """
    if str(path.parent) in ("/dev", "/dev/fd") or (path.exists() and not path.is_file()):
        yield path
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    with TemporaryDirectory(dir=target.parent, prefix=".swarm-") as folder:
        yield (new := Path(folder, "new"))
        with new.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, new)
        last_check()
        new.replace(target)


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for `json` that raises ValueError if a key is repeated."""
    if len(values := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice")
    return values
