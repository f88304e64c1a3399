"""The state of a file or a folder, as a line of text by which a later change is seen."""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

MAX_HASHED_BYTES = 64 * 2**20  # a larger file is known by its size and time alone
TICK_NS = 50_000_000  # a file's times can miss a second write that comes this soon
WAL = "-wal"

_MANY_NAMES = 1000  # more are first looked for in a listing of the folder
_LARGE_FOLDER = 200  # files. Listing one for every task would take quadratic time
_LISTINGS_APART = 20  # as a multiple of the time that one takes


class OwnPath(str):
    """A path that this module opens, which says nothing of what a task does."""


class Folder(NamedTuple):
    """Stands in for the `stat` of a file, so that the same rules hold for both."""

    st_size: int  # the number of files, at any depth
    st_mtime_ns: int  # a hash of their names, sizes and times
    st_mtime: float  # the latest of those times
    st_ino: int  # the folder's own time, which is current even if the rest is not
    st_ctime_ns: int = 0


Status = os.stat_result | Folder
_listings: dict[str, tuple[Folder, int, float]] = {}  # with who made it, and until when it serves


def path_of(name: str, folder: str | None) -> str:
    name = os.path.expanduser(name) if name[:1] == "~" else name
    return os.path.join(folder, name) if folder else name


def status_of(path: str, attempt: int = 0) -> Status | None:
    """None unless it is a regular file, or a folder with files in it.

    An `attempt` may get another's recent listing of a large folder.
    """
    try:
        status = os.stat(path) if os.access(path, os.F_OK) else None  # an exception costs more
    except (OSError, ValueError):
        return None
    if status and stat.S_ISDIR(status.st_mode):
        return _folder(path, status.st_mtime_ns, attempt)
    return status if status and stat.S_ISREG(status.st_mode) else None


def existing(names: Collection[str], folder: str | None, attempt: int = 0) -> dict[str, Status]:
    """Those of the names that have a status."""
    named = likely(names, folder)
    found = {n: status for n in named if (status := status_of(path_of(n, folder), attempt))}
    return found | logs_of(found, folder)


def logs_of(names: Collection[str], folder: str | None) -> dict[str, Status]:
    """SQLite keeps a database's latest rows beside it."""
    logs = ((name + WAL, status_of(path_of(name + WAL, folder))) for name in names)
    return {name: status for name, status in logs if status and status.st_size}


def likely(names: Collection[str], folder: str | None) -> list[str]:
    """Those that may be of files. The likes of "/" and "." are taken for mere text."""
    if len(names) > _MANY_NAMES:
        with suppress(OSError):
            starts = {"", ".", "..", "~", *os.listdir(folder)}
            names = [name for name in names if name.partition(os.sep)[0] in starts]
    return [name for name in names if name.strip("./~")]


def state_of(path: str, status: Status) -> str:
    size, changed = status.st_size, status.st_ctime_ns
    if size > MAX_HASHED_BYTES or isinstance(status, Folder):
        digest = "-"
    elif time.time_ns() - changed < TICK_NS:
        digest, changed = _digest(path, size), 0
    else:
        digest = _known_digest(path, size, status.st_ino, changed)
    return f"{size} {status.st_mtime_ns} {changed} {digest}"


def has_changed(path: str, state: str | None) -> bool:
    """Whether a file differs from a state in a stamp. An absent file's is None or empty."""
    status = status_of(path)
    if status is None or not state:
        return bool(status or state)
    size, modified, changed, digest = state.split(" ")
    is_as_old = (int(size), int(modified)) == (status.st_size, status.st_mtime_ns)
    if is_as_old and (int(changed) == status.st_ctime_ns or digest == "-"):
        return False
    return int(size) != status.st_size or digest == "-" or digest != state_of(path, status)[-24:]


def was_added_to(path: str, state: str) -> bool:
    size, *_, digest = state.split(" ")
    if isinstance(status := status_of(path), Folder):
        return status.st_size > int(size)
    return digest != "-" and _digest(path, int(size)) == digest


def _folder(path: str, modified: int, attempt: int) -> Folder | None:
    began = time.monotonic()
    known, maker, until = _listings.get(path, (None, 0, 0.0))
    if known and attempt not in (0, maker) and began < until:
        return known._replace(st_ino=modified)
    files = sorted(_files_in(path, ""))
    if not files:
        return None
    digest = int.from_bytes(hashlib.sha256(ascii(files).encode()).digest()[:8])
    folder = Folder(len(files), digest, max(each[2] for each in files) / 1e9, modified)
    if attempt and len(files) > _LARGE_FOLDER:
        _listings[path] = folder, attempt, began + (time.monotonic() - began) * _LISTINGS_APART
    return folder


def _files_in(root: str, inner: str) -> Iterator[tuple[str, int, int]]:
    """Hidden files, Python's caches and boards are left out."""
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(os.path.join(root, inner)) as scan:
        entries += scan
    for entry in () if any(each.name == ".board" for each in entries) else entries:
        if entry.name[0] != "." and entry.name != "__pycache__":
            with suppress(OSError):  # it has just gone, or is a link to nothing
                if entry.is_dir(follow_symlinks=False):
                    yield from _files_in(root, f"{inner}{entry.name}/")
                else:
                    yield inner + entry.name, entry.stat().st_size, entry.stat().st_mtime_ns


@lru_cache(maxsize=256)
def _known_digest(path: str, size: int, *_: int) -> str:
    return _digest(path, size)


def _digest(path: str, size: int) -> str:
    """Of a file's first bytes."""
    digest = hashlib.sha256()
    try:
        with open(OwnPath(path), "rb", buffering=0) as file:
            while size and (block := file.read(min(size, 2**20))):
                digest.update(block)
                size -= len(block)
    except OSError:
        return "-"
    return digest.hexdigest()[:24]
