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
TICK = 0.05  # a file's times come from a coarse clock, and can miss a second write this soon

_MANY_NAMES = 500  # more are first looked for in a listing of the folder, unless that is longer
_LARGE_FOLDER = 200  # files. Listing one for every task would take quadratic time
_LISTINGS_APART = 20  # as a multiple of the time that one takes


class OwnPath(str):
    """A path that this module opens, which says nothing of what a task does."""


class Status(NamedTuple):
    """Of a folder, `size` counts the files at any depth, and `version` hashes their statuses."""

    size: int
    version: int  # a file's time of modification, in nanoseconds
    node: int  # a file's inode; a folder's own time, which is current even if the rest is not
    modified: float
    changed: int = 0  # the time of the inode's last change. With 0, the content is not hashed
    is_folder: bool = False


_listings: dict[str, tuple[Status, float, float]] = {}  # with who made it, and until when it serves


def path_of(name: str, folder: str) -> str:
    name = os.path.expanduser(name) if name[:1] == "~" else name
    return os.path.normpath(os.path.join(folder, name))


def existing(names: Collection[str], folder: str) -> list[str]:
    """Those that name something. The likes of "/" and "." are taken for mere text."""
    found, start = [], os.path.join(folder, "")
    if len(names) > _MANY_NAMES:
        with suppress(OSError):
            if os.stat(start or ".").st_size < 64 * len(names):
                tops = {"", ".", "..", "~", *os.listdir(OwnPath(start or "."))}
                names = [name for name in names if name.partition(os.sep)[0] in tops]
    for name in names:
        try:
            path = os.path.expanduser(name) if name[:1] in "/~" else start + name
            if os.access(path, os.F_OK) and name.strip("./~"):
                found.append(name)
        except ValueError:  # no file can have that name
            continue
    return found


def status_of(path: str, attempt: float = 0) -> Status | None:
    """None unless it is a regular file, or a folder with files in it.

    An `attempt`, known by its start, may get another's recent listing of a large folder.
    """
    found = _stat(path)
    if found and stat.S_ISDIR(found.st_mode):
        return _folder(path, found.st_mtime_ns, attempt)
    if not (found and stat.S_ISREG(found.st_mode)):
        return None
    if (log := _stat(path + "-wal")) and log.st_size:  # SQLite keeps the latest rows there
        return Status(found.st_size + log.st_size, log.st_mtime_ns, found.st_ino, log.st_mtime)
    return Status(found.st_size, found.st_mtime_ns, found.st_ino, found.st_mtime, found.st_ctime_ns)


def state_of(path: str, status: Status, *, is_hashed: bool = True) -> str:
    size, changed = status.size, status.changed
    if not (is_hashed and changed) or size > MAX_HASHED_BYTES:
        digest = "-"
    elif time.time() - changed / 1e9 < TICK:
        digest, changed = _digest(path, size), 0
    else:
        digest = _known_digest(path, size, status.node, changed)
    return f"{size} {status.version} {changed and changed + status.node} {digest}"


def has_changed(path: str, state: str | None) -> bool:
    """Whether a file differs from a state in a stamp. An absent file's is None or empty."""
    status = status_of(path)
    if status is None or not state:
        return bool(status or state)
    size, version, changed, digest = state.split(" ")
    is_as_old = (int(size), int(version)) == (status.size, status.version)
    if is_as_old and (int(changed) == status.changed + status.node or digest == "-"):
        return False
    return int(size) != status.size or digest == "-" or digest != state_of(path, status)[-24:]


def was_added_to(path: str, state: str | None) -> bool:
    """Whether a file has only been created or appended to, or a folder has more files."""
    status = status_of(path)
    if status is None or not state:
        return bool(status)
    size, *_, digest = state.split(" ")
    return status.size > int(size) and (status.is_folder or _digest(path, int(size)) == digest)


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path) if os.access(path, os.F_OK) else None  # an exception costs more
    except (OSError, ValueError):
        return None


def _folder(path: str, modified: int, attempt: float) -> Status | None:
    began = time.monotonic()
    known, maker, until = _listings.get(path, (None, 0, 0.0))
    if known and attempt not in (0, maker) and began < until:
        return known._replace(node=modified)
    files = sorted(_files_in(path, ""))
    if not files:
        return None
    digest = int.from_bytes(hashlib.sha256(ascii(files).encode()).digest()[:8])
    latest = max(modified, *(each[2] for each in files)) / 1e9
    folder = Status(len(files), digest, modified, latest, is_folder=True)
    if attempt and len(files) > _LARGE_FOLDER:
        _listings[path] = folder, attempt, began + (time.monotonic() - began) * _LISTINGS_APART
    return folder


def _files_in(root: str, inner: str) -> Iterator[tuple[str, int, int]]:
    """Hidden files, Python's caches and boards are left out."""
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(OwnPath(os.path.join(root, inner))) as scan:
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
