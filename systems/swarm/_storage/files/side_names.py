"""Where side files lie, and how the bytes of a task or a record name them."""

import re

from swarm._storage.files.directory import Directory

FOLDER = "files"
KEY = "$file"
MARK = b'"$file"'
NAME = r"[0-9a-f]{64}\.[a-z0-9]{1,16}"

is_name = re.compile(NAME).fullmatch
# Within a JSON string a quote is escaped, so text that merely quotes a reference does not match.
_REFERENCE = re.compile(rb'"\$file":\s*"(%b)"' % NAME.encode())


def may_name_any(data: bytes) -> bool:
    return b"$" in data and MARK in data  # a single byte is found ten times as fast


def named_in(data: bytes) -> set[str]:
    return {name.decode() for name in _REFERENCE.findall(data)}


def path_of(directory: Directory, name: str) -> str:
    return f"{directory.root}/{FOLDER}/{name}"


def pin_of(name: str) -> str:
    """The index's note of when the file was added. It lasts until a commit names the file."""
    return f"file {name}"
