"""Files that other programs have put on the board, and that the index does not know yet."""

import logging
import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from swarm._storage.files import quarantine
from swarm._storage.files.directory import RECORDS, SUFFIX, Directory
from swarm._storage.views import items
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import View
from swarm.errors import InvalidInput
from swarm.task import Task

_log = logging.getLogger("swarm")


def task_files(directory: Directory) -> list[str]:
    """Sorted, which keeps the look-ups that follow within few pages."""
    return sorted(directory.json_files())


def all_files(directory: Directory) -> list[str]:
    """Records too, but none behind a link: what lies outside the board is not ours to move."""
    folder = f"{directory.root}/{RECORDS}"
    return task_files(directory) + [
        f"{RECORDS}/{collection}/{name}"
        for collection in (directory.names(folder) if _is_folder(directory, folder) else [])
        if collection.isascii() and collection.isidentifier()
        if _is_folder(directory, f"{folder}/{collection}")
        for name in directory.json_files(f"{RECORDS}/{collection}")
        if name.isascii() and name.isprintable()
    ]


def _is_folder(directory: Directory, path: str) -> bool:
    return directory.exists(path) and stat.S_ISDIR(directory.system.stat(path).st_mode)


def unknown(view: View, names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.endswith(SUFFIX) or not view.locate(name[:-5])]


def in_posting_order(directory: Directory, names: list[str]) -> list[str]:
    """Files from another board, or from this one before it lost `.board/`, keep their order."""

    def place(name: str) -> tuple[float, float]:
        with suppress(OSError, InvalidInput):
            found = items.find(directory, name[:-5])
            item = items.parse(name[:-5], found) if isinstance(found, bytes) else None
            if isinstance(item, Task) and "created_at" in item.model_fields_set:
                return item.sequence or float("inf"), item.created_at
        return float("inf"), float("inf")

    return sorted(names, key=place)


def take_in(txn: Transaction, names: Iterable[str], rename: bool = True) -> None:
    """Adopt or quarantine each file. One that cannot be read is left for the next time."""
    directory = txn.directory
    for name in names:
        key = name[:-5]
        try:
            if name.endswith(SUFFIX) or (rename and _lower_suffix(directory, key, name[-5:])):
                txn.load(key, txn.locate(key))
        except PermissionError as error:
            _log.warning("cannot read %r, so it is not on the board yet: %s", name, error.strerror)


def _lower_suffix(directory: Directory, key: str, suffix: str) -> bool:
    """Rename `a.JSON` to `a.json`. Where letter case is ignored, they are one file already."""
    source, target = f"{directory.root}/{key}{suffix}", directory.path(key)
    if not directory.exists(source):
        return False
    if directory.exists(target) and not os.path.samestat(
        *map(directory.system.stat, (source, target))
    ):
        quarantine.evict(directory, key, f"{key + SUFFIX!r} is on the board already", suffix)
        return False
    directory.system.rename(source, target)
    return True
