"""Where side files lie, how the bytes of a task or a record name them, and their pins.

A *pin* keeps a file from its adding until the commit that names it. It is a note in the index: the
time of the latest adding, then a word for each thread whose commit is still to come.
"""

import os
import re
import threading
from zlib import crc32

from swarm._storage.files.directory import Directory

FOLDER = "files"
KEY = "$file"
MARK = b'"$file"'
NAME = r"[0-9a-f]{64}\.[a-z0-9]{1,16}"
PIN_SECONDS = 86400  # after which a file that no commit has named is an orphan
_MOST_PINS = 16

is_name = re.compile(NAME).fullmatch
# Within a JSON string a quote is escaped, so text that merely quotes a reference does not match.
_REFERENCE = re.compile(rb'"\$file":\s*"(%b)"' % NAME.encode())


def may_name_any(data: bytes) -> bool:
    return b"$" in data and MARK in data  # a single byte is found ten times as fast


def named_in(data: bytes) -> set[str]:
    return {name.decode() for name in _REFERENCE.findall(data)}


def total_size(directory: Directory, names: set[str]) -> int:
    paths = (path_of(directory, name) for name in names)
    return sum(directory.system.stat(path).st_size for path in paths if directory.exists(path))


def path_of(directory: Directory, name: str) -> str:
    return f"{directory.root}/{FOLDER}/{name}"


def pin_of(name: str) -> str:
    return f"file {name}"


def is_pinned(note: str | None, now: float) -> bool:
    return note is not None and now - float(note.split()[0]) <= PIN_SECONDS


def with_pin(note: str | None, now: float) -> str:
    others = note.split()[1:] if note and is_pinned(note, now) else []
    writers = list(dict.fromkeys([*others, _writer()]))
    return " ".join([f"{now:.0f}", *writers[-_MOST_PINS:]])


def without_pin(note: str, is_handed_over: bool) -> str | None:
    """End this thread's pin, or else the oldest if the reference came from another thread."""
    pinned_at, *writers = note.split()
    if (own := _writer()) in writers:
        writers.remove(own)
    elif is_handed_over:
        del writers[:1]
    return " ".join([pinned_at, *writers]) if writers else None


def _writer() -> str:
    return f"{crc32(os.fsencode(f'{os.uname().nodename} {threading.get_native_id()}')):x}"
