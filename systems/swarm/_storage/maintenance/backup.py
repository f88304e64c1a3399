"""A copy of the board as it was at one commit, taken without holding up its writers."""

import os
import shutil
import stat
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from swarm._storage import side_files
from swarm._storage.files import format, quarantine, side_names
from swarm._storage.files.directory import RECORDS, Directory
from swarm._storage.files.faults import explain
from swarm._storage.index.rows import Row
from swarm._storage.index.tasks import RecordRow
from swarm._storage.journal.segments import SPAN, Journal
from swarm._storage.maintenance import retention, side_references
from swarm._storage.maintenance.check import between_prunes, require_still_needed
from swarm._storage.store import Store
from swarm._storage.views.snapshot import Snapshot
from swarm._storage.views.view import View
from swarm.errors import InvalidInput, StorageError, SwarmError
from swarm.task import dump, new_id

_CHUNK = 1024 * 1024
_COPIED_WHOLE = (quarantine.FOLDER, retention.ARCHIVE, retention.ARCHIVED_FILES)
_Held = dict[str, Row | RecordRow | None]  # by key, what the index has on each task and record


def backup(store: Store, destination: str | os.PathLike[str]) -> Path:
    """The copy is made beside `destination`, and takes that name only once it is whole."""
    if not os.fspath(destination):
        raise InvalidInput("the backup's path is empty; name a new directory")
    target = Path(os.path.realpath(Path(destination).expanduser()))
    if target.is_relative_to(store.directory.root):
        raise InvalidInput(f"{target} is inside the board; choose a place outside it")
    draft = Directory(target.with_name(f".backup-{new_id()}.partial"), store.system)
    store.sweep()
    try:
        if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
            raise InvalidInput(f"{target} already exists; name a new or empty directory")
        lost = between_prunes(store, partial(_copy, store, draft))
        # Opening it builds its index, and journals any file that is newer than the journal.
        Store(Path(draft.root), store.system, True, store.lock_timeout).close()
        store.system.rename(draft.root, str(target))
        store.system.sync_directory(str(target.parent))
    except SwarmError:
        raise
    except OSError as error:
        raise explain(error, str(target)) from error
    finally:
        shutil.rmtree(draft.root, ignore_errors=True)
    if lost:
        raise StorageError(
            f"the backup in {target} was made, but {len(lost):,} of the board's side files are "
            f"missing or damaged, such as {lost[0]}. Keep your older backups, which may have "
            "them; `swarm check` names their tasks",
            took_effect=True,
        )
    return target


def _copy(store: Store, draft: Directory) -> list[str]:
    """Returns the names of the side files that are missing or damaged."""

    def freeze(view: View) -> tuple[Snapshot, int, _Held]:
        held: _Held = {row.task_id: row for row in view.index.rows()}
        held |= {key: view.index.record(key) for key in view.index.record_keys(RECORDS)}
        return Snapshot(store, view.journal, view.head), view.head.position, held

    source = store.directory
    shutil.rmtree(draft.root, ignore_errors=True)
    draft.create()
    # The copy is as private as the board.
    os.chmod(draft.root, stat.S_IMODE(source.system.stat(source.root).st_mode) | stat.S_IRWXU)
    format.stamp(draft, sync=True)
    files, end, held = store.read(freeze)
    journal = Journal(source, writable=False)
    for segment in journal.segments():
        if segment * SPAN <= end:
            _copy_file(source, draft, journal.path(segment), end - segment * SPAN)
    for key, stored in held.items():
        if item := files.load(key, stored):
            draft.write(draft.path(key), dump(item))
    lost = []
    for name in side_references.needed(source, end):
        with suppress(FileNotFoundError):
            _copy_file(source, draft, side_names.path_of(source, name), sys.maxsize)
        if side_files.fault_in(draft, name):
            lost.append(name)
    require_still_needed(store, lost)
    for folder in _COPIED_WHOLE:
        for name in source.names(f"{source.root}/{folder}"):
            path = f"{source.root}/{folder}/{name}"
            if stat.S_ISREG((status := source.system.stat(path)).st_mode):
                _copy_file(source, draft, path, status.st_size)
    for folder in (side_names.FOLDER, *_COPIED_WHOLE):
        if draft.exists(f"{draft.root}/{folder}"):
            draft.system.sync_directory(f"{draft.root}/{folder}")
    return lost


def _copy_file(source: Directory, draft: Directory, path: str, limit: int) -> None:
    system = source.system
    original = source.open(path, os.O_RDONLY)
    copy = draft.open(draft.root + path.removeprefix(source.root), os.O_WRONLY | os.O_CREAT)
    done = 0
    while chunk := system.read(original.fd, min(_CHUNK, limit - done), done):
        system.write(copy.fd, chunk, done)
        done += len(chunk)
    system.sync(copy.fd)
