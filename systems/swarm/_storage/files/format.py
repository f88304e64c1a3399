"""Whether a directory is a board that this version can open, and marking it as one."""

import json
import os
from contextlib import suppress

from swarm._storage.files.directory import Directory, NotAFile
from swarm._util.validation import decode_text
from swarm.errors import NotABoard

VERSION = 3
_GITIGNORE = b"# Private to this copy of the board. Task files are enough to make it again.\n*\n"
_TASK_START = b'{\n  "task_id"'  # a power cut may leave any part of it


def is_board(directory: Directory) -> bool:
    return any(directory.exists(f"{directory.meta}/{name}") for name in ("format", "journal"))


def check(directory: Directory) -> None:
    """Raise NotABoard unless the directory is a board of ours, or can safely become one."""
    version = _version(directory)
    if version is None:
        foreign = None if is_board(directory) else _foreign_file(directory)
        if foreign and not is_board(directory):  # asked again: it may have just become one
            raise NotABoard(
                f"{directory.root} is not a board, and holds {foreign!r}, which is not a task. "
                "Nothing was changed. Give the board a directory of its own"
            )
    elif not (version.isascii() and version.isdigit() and len(version) < 10):
        raise _unreadable(directory, f"it holds {version!r:.40}")
    elif int(version) > VERSION:
        raise NotABoard(
            f"the board {directory.root} has format {version}, and this version of swarm reads "
            f"up to {VERSION}. Upgrade swarm-board"
        )


def stamp(directory: Directory, sync: bool) -> None:
    """Mark the directory as a board of this format, and keep its private files out of git.

    An earlier format's number is replaced on the disk whatever `sync` says, before anything that
    the earlier version would misread can be there.
    """
    if not directory.exists(ignore := f"{directory.meta}/.gitignore"):
        draft = f"{ignore}.new"  # a crash must not leave an empty one
        _write(directory, draft, _GITIGNORE, sync)
        directory.system.rename(draft, ignore)
    version = _version(directory)
    if version != str(VERSION):
        _write(directory, f"{directory.meta}/format", b"%d\n" % VERSION, sync or bool(version))


def _write(directory: Directory, path: str, data: bytes, sync: bool) -> None:
    directory.write(path, data)
    if sync:
        file = directory.open(path, os.O_WRONLY)
        directory.system.sync(file.fd)


def _version(directory: Directory) -> str | None:
    """None if the file is missing, or as empty as a power cut can leave it."""
    try:
        data = directory.read(f"{directory.meta}/format") or b""
        return decode_text(data).strip("\0 \r\n") or None
    except (NotAFile, UnicodeError) as error:
        raise _unreadable(directory, str(error)) from None


def _unreadable(directory: Directory, reason: str) -> NotABoard:
    return NotABoard(
        f"{directory.meta}/format should hold a version number, but {reason}. "
        "If this version of swarm made the board, delete that file"
    )


def _foreign_file(directory: Directory) -> str | None:
    """The name of a JSON file that was never a task, if there is one.

    An unreadable file among tasks that a board wrote counts as a damaged task instead.
    """
    garbage, had_board = None, False
    for name in directory.json_files():
        data = b"?"
        with suppress(NotAFile):
            data = directory.read(f"{directory.root}/{name}") or b""
        try:
            fields = json.loads(decode_text(data))
        except (ValueError, RecursionError):
            if b'"task_id"' not in data and not _TASK_START.startswith(data.partition(b"\0")[0]):
                garbage = name
            continue
        if not isinstance(fields, dict) or not {"task_id", "task_type"} <= set(
            map(str.lower, fields)
        ):
            return name
        had_board = had_board or bool(fields.get("revision"))
    return None if had_board else garbage
