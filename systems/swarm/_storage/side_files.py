"""Large values, each in a file that is named by its SHA-256 and never changes.

`add` returns a *reference*, which may stand anywhere in a task or a record. The file is on the disk
by then, and is *pinned* until a commit names it, so that pruning does not take it for an orphan.
"""

import hashlib
import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeGuard, cast

from pydantic_core import from_json

from swarm._storage.files.directory import Directory
from swarm._storage.files.os_calls import File
from swarm._storage.files.side_names import KEY, is_name, named_in, path_of, pin_of, with_pin
from swarm._storage.store import Store
from swarm._storage.views.transaction import Transaction
from swarm._util.validation import MAX_INLINE_RESULT
from swarm.errors import InvalidInput, StorageError
from swarm.task import Task, evolve, new_id, to_line

Reference = dict[str, Any]
Source = bytes | bytearray | memoryview | Callable[[BinaryIO], object]

DRAFTS = ".board/drafts"
_CHUNK = 1024 * 1024
_JSON = "json"
_SURELY_SMALL = MAX_INLINE_RESULT // 256  # indenting 100 levels adds at most 205 bytes for each


class LostResult:
    """Stands in a listing for a result whose side file cannot be read. Using it raises."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __repr__(self) -> str:
        return f"<{self._reason}>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # copying and pickling ask for such names
            raise AttributeError(name)
        self.fail()

    def fail(self, *_: object) -> NoReturn:
        raise StorageError(self._reason)

    __bool__ = __eq__ = __str__ = __len__ = __getitem__ = fail
    __iter__ = __next__ = fail  # pydantic reads an iterator, so writing JSON names the cause too


def add(store: Store, source: Source, suffix: str) -> Reference:
    """Store some bytes, or what a function writes to the file that it is given.

    Call it outside a transaction: it streams without the lock.
    """
    directory, system = store.directory, store.system
    assert is_name(f"{'0' * 64}.{suffix}")
    with store.faults():
        draft = _Draft(directory)
        try:
            source(cast("BinaryIO", draft)) if callable(source) else draft.write(source)
            name = f"{draft.finish()}.{suffix}"
            store.write(lambda txn: _pin(txn, name))
            _install(directory, draft, name)
        finally:
            draft.file.close()
            with suppress(OSError):  # pruning clears away what is left
                system.unlink(draft.path)
    return {KEY: name, "bytes": draft.tell()}


def release(store: Store, data: object) -> None:
    """Unpin the files named in JSON data that needs no commit, since the board already has it."""
    if names := named_in(to_line(data)):
        store.write(lambda txn: [txn.unpin(name) for name in names])


def is_reference(value: object) -> TypeGuard[Reference]:
    return type(value) is dict and isinstance(name := value.get(KEY), str) and bool(is_name(name))


def path(store: Store, reference: Reference) -> Path:
    """The file, for reading. Raises StorageError unless it has the bytes that were stored."""
    if not is_reference(reference):
        raise InvalidInput(f"{reference!r:.120} does not name a side file")
    location = path_of(store.directory, reference[KEY])
    with store.faults():
        problem = fault_in(store.directory, reference[KEY], remember=True)
    if problem:
        raise StorageError(
            f"the side file {location} {problem}. Copy it back from a backup, or run again what "
            "made it"
        )
    return Path(location)


def fit(store: Store, result: Any) -> Any:
    """JSON data as it is, or a reference to it if it is too large to stand in a task."""
    line = to_line(result)
    is_small = len(line) <= _SURELY_SMALL or (
        len(line) <= MAX_INLINE_RESULT and len(to_line([result], indent=2)) <= MAX_INLINE_RESULT
    )
    if is_small:
        return result
    return add(store, line, _JSON) | {"files": [{KEY: name} for name in sorted(named_in(line))]}


def whole(store: Store, result: Any) -> Any:
    """What `fit` was given."""
    if not _stands_for_json(result):
        return result
    with store.faults():
        return from_json(path(store, result).read_bytes())


def with_whole_result(store: Store, task: Task) -> Task:
    if not _stands_for_json(task.result):
        return task
    try:
        return evolve(task, result=whole(store, task.result))
    except StorageError as error:
        error.message = f"the result of {task.task_id!r} is lost: {error}"
        raise


def as_listed(store: Store, task: Task) -> Task:
    """Like `with_whole_result`, but one damaged result must not hide the other tasks."""
    try:
        return with_whole_result(store, task)
    except StorageError as error:
        return evolve(task, result=LostResult(str(error)))


def fault_in(directory: Directory, name: str, remember: bool = False) -> str | None:
    """What is wrong with a side file, if anything. `remember` trusts an earlier reading of it."""
    location = path_of(directory, name)
    try:
        if directory.is_shared:  # NFS remembers that a name was missing until its folder is opened
            for folder in (directory.root, os.path.dirname(location)):
                directory.open(folder, os.O_RDONLY | os.O_DIRECTORY).close()
        file = directory.open(location, os.O_RDONLY)
    except FileNotFoundError:
        return "is missing"
    status = directory.system.fstat(file.fd)
    verified = _verified(location, status.st_ino, status.st_size, status.st_ctime_ns)
    if not (remember and verified):
        digest, done = hashlib.sha256(), 0
        while chunk := directory.system.read(file.fd, _CHUNK, done):
            digest.update(chunk)
            done += len(chunk)
        if not name.startswith(digest.hexdigest()):
            return "is damaged"
        verified.add(name)
    return None


@lru_cache(maxsize=256)
def _verified(*version: object) -> set[str]:
    """Holds the file's name once this version of it has been read and found sound."""
    return set()


def _stands_for_json(value: object) -> bool:
    return is_reference(value) and value[KEY].endswith(f".{_JSON}")


def _pin(txn: Transaction, name: str) -> None:
    txn.index.set_note(pin_of(name), with_pin(txn.index.note(pin_of(name)), txn.now))
    txn.dirty = True


def _install(directory: Directory, draft: "_Draft", name: str) -> None:
    """It syncs under any durability, since a file that a power cut spoils cannot be restored."""
    system, location = directory.system, path_of(directory, name)
    if fault_in(directory, name):  # a sound copy stays, since someone may be reading it
        system.sync(draft.file.fd)
        directory.make_folder(os.path.dirname(location))
        system.rename(draft.path, location)
    system.sync_directory(os.path.dirname(location))
    system.sync_directory(directory.root)


class _Draft(io.RawIOBase):
    """A side file being written. It is locked before its first byte, and while its writer lives."""

    def __init__(self, directory: Directory) -> None:
        self._system = directory.system
        self._digest, self._buffer, self._written = hashlib.sha256(), bytearray(), 0
        self.path = f"{directory.root}/{DRAFTS}/{new_id()}"
        self.file: File = directory.open(self.path, os.O_RDWR | os.O_CREAT)
        self._system.wait_lock(self.file.fd)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written + len(self._buffer)

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if 0 < view.nbytes < _CHUNK:
            self._buffer += view.cast("B")
        if view.nbytes >= _CHUNK or len(self._buffer) >= _CHUNK:
            self._send_buffer()
        if view.nbytes >= _CHUNK:
            self._send(view.cast("B"))
        return view.nbytes

    def finish(self) -> str:
        """Returns the digest."""
        self._send_buffer()
        return self._digest.hexdigest()

    def _send_buffer(self) -> None:
        buffer, self._buffer = self._buffer, bytearray()
        if buffer:
            self._send(buffer)

    def _send(self, data: bytearray | memoryview) -> None:
        self._system.write(self.file.fd, data, self._written)
        self._digest.update(data)
        self._written += len(data)
