"""`quarantine/`: files that could not stay on the board, byte for byte, each beside its reason."""

import itertools
import json
import logging
from dataclasses import dataclass
from pathlib import Path

from swarm.storage.directory import SUFFIX, Directory, NotAFile

FOLDER = "quarantine"
REASON = ".reason"
_log = logging.getLogger("swarm")


@dataclass(frozen=True)
class QuarantinedFile:
    """`name` is its name in `quarantine/`, and `source` where it lay, relative to the board."""

    name: str
    path: Path
    source: str
    reason: str
    at: float | None


def evict(directory: Directory, key: str, reason: str) -> None:
    """Move a file aside. Renaming works on a FIFO or a link too, and follows neither."""
    source = directory.path(key)
    if not directory.exists(source):
        return
    folder = f"{directory.root}/{FOLDER}"
    directory.make_folder(folder)
    stem = key.replace("/", ".").encode(errors="replace")[:200].decode(errors="ignore")
    names = (f"{folder}/{stem}{f'.{n}' if n > 1 else ''}{SUFFIX}" for n in itertools.count(1))
    target = next(name for name in names if not directory.exists(name))
    note = {"source": key + SUFFIX, "reason": reason, "at": directory.system.time()}
    directory.write(target + REASON, json.dumps(note, indent=2).encode() + b"\n")
    directory.system.rename(source, target)
    _log.warning("quarantined %r as %r: %s", key + SUFFIX, target, reason)


def contents(directory: Directory) -> list[QuarantinedFile]:
    """Oldest first."""
    files = [_describe(directory, name) for name in directory.json_files(FOLDER)]
    return sorted(files, key=lambda file: (file.at or 0.0, file.name))


def _describe(directory: Directory, name: str) -> QuarantinedFile:
    path = Path(directory.root, FOLDER, name)
    try:
        note = json.loads(directory.read(f"{path}{REASON}") or b"")
        return QuarantinedFile(
            name, path, str(note["source"]), str(note["reason"]), float(note["at"])
        )
    except (ValueError, LookupError, TypeError, NotAFile):
        return QuarantinedFile(name, path, name, "its reason is missing", None)
