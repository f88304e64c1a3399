"""Which side files a board needs, and deleting the others.

The journal has the latest state of everything on the board, so one pass over it finds every
reference, and no commit has to keep a count of them.
"""

import os
from contextlib import suppress
from functools import partial

from swarm._storage.commit import unindexed_files
from swarm._storage.files import quarantine, side_names
from swarm._storage.files.directory import SUFFIX, Directory
from swarm._storage.files.side_names import FOLDER, MARK, is_name, named_in, path_of, pin_of
from swarm._storage.journal.segments import REMOVALS, SPAN, Journal
from swarm._storage.side_files import DRAFTS
from swarm._storage.store import Store
from swarm._storage.views import items
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import View

_STEP = 100


def needed(directory: Directory, end: int) -> dict[str, str]:
    """The files needed as of the journal's position `end`, each with a key that names it."""
    return _read_journal(directory, end)[0]


def _read_journal(directory: Directory, end: int) -> tuple[dict[str, str], set[str]]:
    """What `needed` returns, and all the files that the journal has ever named.

    A task needs those of its history too, such as a result from before it was reopened.
    """
    by_key: dict[tuple[str, str], set[str]] = {}
    known: set[str] = set()
    reached, has_holes = 0, False
    for entry in Journal(directory, writable=False).committed(0, end):
        has_holes |= entry.position != reached and entry.position % SPAN > 0
        reached = entry.end
        if entry.kind == "record" or entry.verb in REMOVALS:
            by_key.pop((entry.kind, entry.key), None)
        if MARK in entry.data:
            known |= (names := named_in(entry.data))
            by_key.setdefault((entry.kind, entry.key), set()).update(names)
    found = {name: key for (_, key), names in by_key.items() for name in names}
    if has_holes or (reached != end and end % SPAN):  # the journal is damaged
        found |= _named_by_files(directory)
    return found, known


def collect(store: Store) -> int:
    """Delete the side files that nothing needs, and dead writers' drafts. Returns how many."""
    directory = store.directory
    _clear_drafts(directory)
    unneeded = set(filter(is_name, directory.names(f"{directory.root}/{FOLDER}")))
    if not unneeded:
        return 0
    end = store.read(lambda view: view.head.position)
    in_use, known = _read_journal(directory, end)
    unneeded -= in_use.keys()
    # A file that the journal does not know may belong to a task that git has just brought.
    if store.read(lambda view: not all(_is_pinned(view, name) for name in unneeded - known)):
        unneeded -= _named_by_files(directory).keys()
    set_aside = [f"{quarantine.FOLDER}/{name}" for name in directory.json_files(quarantine.FOLDER)]
    unneeded -= _named_by(directory, set_aside).keys()
    deleted = 0
    while unneeded:
        count, end = store.write(partial(_delete_some, unneeded=unneeded, since=end))
        deleted += count
    return deleted


def _delete_some(txn: Transaction, unneeded: set[str], since: int) -> tuple[int, int]:
    """Shrinks `unneeded`. Returns how many were deleted, and the next step's `since`."""
    for entry in txn.journal.entries(since, txn.head.position):
        unneeded -= named_in(entry.data)
    txn.journal.sync(txn.head.position)  # or a power cut could bring back what named them
    deleted = 0
    for name in [unneeded.pop() for _ in range(min(_STEP, len(unneeded)))]:
        if not _is_pinned(txn, name):
            txn.directory.remove(path_of(txn.directory, name))
            if txn.index.note(pin_of(name)):
                txn.index.remove_note(pin_of(name))
                txn.dirty = True
            deleted += 1
    return deleted, txn.head.position


def _is_pinned(view: View, name: str) -> bool:
    return side_names.is_pinned(view.index.note(pin_of(name)), view.now)


def _named_by_files(directory: Directory) -> dict[str, str]:
    return _named_by(directory, unindexed_files.all_files(directory))


def _named_by(directory: Directory, files: list[str]) -> dict[str, str]:
    keys = (file[: -len(SUFFIX)] for file in files)
    return {
        name: key
        for key in keys
        if isinstance(data := items.find(directory, key), bytes)
        for name in named_in(data)
    }


def _clear_drafts(directory: Directory) -> None:
    system, folder = directory.system, f"{directory.root}/{DRAFTS}"
    for name in directory.names(folder):
        with suppress(FileNotFoundError):
            file = directory.open(f"{folder}/{name}", os.O_RDWR)
            status = system.fstat(file.fd)
            has_begun = (
                status.st_size or system.true_time() - status.st_mtime > side_names.PIN_SECONDS
            )
            is_dead = has_begun and system.try_lock(file.fd)
            file.close()
            if is_dead:
                system.unlink(f"{folder}/{name}")
