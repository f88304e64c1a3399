"""`quarantine/`: files that could not stay on the board, byte for byte, each beside its reason."""

import itertools
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from swarm._storage.files.directory import SUFFIX, Directory, NotAFile
from swarm.errors import NotFound

FOLDER = "quarantine"
REASON = ".reason"
_log = logging.getLogger("swarm")


@dataclass(frozen=True)
class QuarantinedFile:
    """`name` is its name in `quarantine/`, and `source` where it lay, relative to the board.

    A `dismissed` file is one that a person has seen, and that needs no more attention.
    """

    name: str
    path: Path
    source: str
    reason: str
    at: float | None
    dismissed: bool = False


def evict(directory: Directory, key: str, reason: str, suffix: str = SUFFIX) -> None:
    """Move a file aside. Renaming works on a FIFO or a link too, and follows neither."""
    source = f"{directory.root}/{key}{suffix}"
    if not directory.exists(source):
        return
    target = _make_place(directory, key, key + suffix, reason)
    directory.system.rename(source, target)
    directory.system.sync_directory(os.path.dirname(target))  # before its old name is used again
    _log.warning("quarantined %r as %r: %s", key + suffix, target, reason)


def keep(directory: Directory, source: str, data: bytes, reason: str) -> None:
    """Put bytes from the file `source` on the disk, before they are overwritten there."""
    target = _make_place(directory, "journal", source, reason)
    file = directory.open(target, os.O_WRONLY | os.O_CREAT)
    directory.system.write(file.fd, data, 0)
    directory.system.sync(file.fd)
    directory.system.sync_directory(os.path.dirname(target))
    _log.warning("quarantined part of %r as %r: %s", source, target, reason)


def discard(directory: Directory, file: QuarantinedFile) -> None:
    directory.remove(str(file.path))
    directory.remove(f"{file.path}{REASON}")


def dismiss(directory: Directory, name: str) -> None:
    """Mark a file as seen. It stays in quarantine, and can still be restored. Raises NotFound."""
    file = find(directory, name)
    note = {"source": file.source, "reason": file.reason, "at": file.at, "dismissed": True}
    draft = f"{file.path.parent}/.{os.urandom(6).hex()}{REASON}"
    directory.write(draft, json.dumps(note, indent=2).encode() + b"\n")
    directory.system.rename(draft, f"{file.path}{REASON}")


def _make_place(directory: Directory, key: str, source: str, reason: str) -> str:
    """A free path, with its reason already beside it."""
    folder = f"{directory.root}/{FOLDER}"
    directory.make_folder(folder)
    directory.system.sync_directory(directory.root)
    stem = key.replace("/", ".").encode(errors="replace")[:200].decode(errors="ignore")
    names = (f"{folder}/{stem}{f'.{n}' if n > 1 else ''}{SUFFIX}" for n in itertools.count(1))
    target = next(name for name in names if not directory.exists(name))
    note = {"source": source, "reason": reason, "at": directory.system.time()}
    directory.write(target + REASON, json.dumps(note, indent=2).encode() + b"\n")
    return target


def contents(directory: Directory) -> list[QuarantinedFile]:
    """Oldest first."""
    files = [_describe(directory, name) for name in directory.json_files(FOLDER)]
    return sorted(files, key=lambda file: (file.at or 0.0, file.name))


def find(directory: Directory, name: str) -> QuarantinedFile:
    """The name is matched against the folder's, so that no path can lead out of it."""
    if name not in directory.json_files(FOLDER):
        raise NotFound(
            f"quarantine has no file {name!r:.220}; it was restored or deleted, or is mistyped: "
            "quarantined() lists the names"
        )
    return _describe(directory, name)


def _describe(directory: Directory, name: str) -> QuarantinedFile:
    path = Path(directory.root, FOLDER, name)
    try:
        note = json.loads(directory.read(f"{path}{REASON}") or b"")
        source, reason = str(note["source"]), str(note["reason"])
        at = None if note["at"] is None else float(note["at"])
        return QuarantinedFile(name, path, source, reason, at, note.get("dismissed") is True)
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError, NotAFile):
        return QuarantinedFile(name, path, name, "its reason is missing", None)
