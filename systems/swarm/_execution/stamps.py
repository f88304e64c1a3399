"""The files that a task's arguments name, as they were when it ran. docs/format.md has the form.

A file that changes while a task that names it runs was written by that task, with two exceptions:
a command's own script, and a file that a function opened only to read. Those were edited. An
input that the task rewrote or removed is stamped as the task left it.
"""

import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

from swarm._execution.context import Invocation
from swarm._rules import chunks
from swarm._rules.commands import from_stored, to_stored
from swarm.task import Task

MAX_HASHED_BYTES = 64 * 2**20  # a larger file is known by its size and time alone

_MAX_PATH = 4096
_WAL = "-wal"
_NUMBERS = frozenset({int, float, bool, type(None)})
_MANY_NAMES = 1000  # more are first looked for in a listing of the folder
_WRITTEN_REMEMBERED = 1000
_TICK_NS = 50_000_000  # a file's times can miss a second write that comes this soon
_INTERPRETER = re.compile(
    r"(python|pypy|node|ruby|perl|php|lua)[\d.]*|(ba|da|k|z)?sh|Rscript|julia"
)
_WRITING = os.O_WRONLY | os.O_RDWR
_PATH_EVENTS = frozenset({"open", "os.rename", "os.remove", "os.truncate", "sqlite3.connect"})
_PROGRAM_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"})
_watches: set["Watch"] = set()
# By job and path, the calls that wrote it. A growing log is then not hashed for each other call.
_written: dict[tuple[str | None, str], list[Any]] = {}


class _OwnPath(str):
    """A path that this module opens, which says nothing of what a task does."""


def names_in(data: Any) -> set[str]:
    """The texts in JSON data, at any depth, that could name a file."""
    found, stack = set[str](), [data]
    while stack:
        item = stack.pop()
        if type(item) is str:
            if len(item) < _MAX_PATH:
                found.add(item)
        elif type(item) is dict:
            stack += item
            stack += item.values()
        elif type(item) is list:
            stack += item
    return found


def names_in_call(payload: dict[str, Any]) -> set[str]:
    if _NUMBERS.issuperset(map(type, payload.values())):
        return set()
    return names_in([value for name, value in payload.items() if name[:1] != "@"])


def names_of(task: Task) -> set[str]:
    """Those among a function's arguments, or a command's words, also as `--in=x` or in a script."""
    if not task.argv:
        calls = chunks.calls_of(task) if chunks.is_chunk(task) else [task.payload]
        return set[str]().union(*map(names_in_call, filter(None, calls)))
    argv = from_stored(task.argv)
    words = [*argv, *(part.strip("'\";<>") for word in argv for part in word.split())]
    return names_in([*words, *(word.partition("=")[2] for word in words), *_scripts(task)])


def states_of(task: Task) -> dict[str, str] | None:
    """By name, the files in its stamp. None if no worker wrote that."""
    states = (task.stamp or {}).get("files")
    return states and dict(zip(from_stored(list(states)), states.values(), strict=True))


def made_by(task: Task) -> dict[str, str]:
    """By name, the files that it wrote and that its result names."""
    states = (task.stamp or {}).get("made") or {}
    return states and dict(zip(from_stored(list(states)), states.values(), strict=True))


def written_by(task: Task) -> set[str]:
    wrote = (task.stamp or {}).get("wrote")
    return set(from_stored(wrote)) if wrote else set()


def outputs_of(task: Task) -> set[str]:
    """The files that it wrote, less those that were inputs too."""
    written = written_by(task)
    return written and written.difference(states_of(task) or ())


def path_of(name: str, folder: str | None) -> str:
    name = os.path.expanduser(name) if name[:1] == "~" else name
    return os.path.join(folder, name) if folder else name


def status_of(path: str) -> os.stat_result | None:
    """None unless it is a regular file."""
    try:
        status = os.stat(path) if os.access(path, os.F_OK) else None  # an exception costs more
    except (OSError, ValueError):
        return None
    return status if status and stat.S_ISREG(status.st_mode) else None


def existing(names: Collection[str], folder: str | None) -> dict[str, os.stat_result]:
    """Those of the names that are of files. SQLite keeps a database's latest rows beside it."""
    found = {n: status for n in _likely(names, folder) if (status := status_of(path_of(n, folder)))}
    logs = ((name + _WAL, status_of(path_of(name + _WAL, folder))) for name in found)
    return found | {name: status for name, status in logs if status and status.st_size}


def made(result: Any, since: float) -> dict[str, Any]:
    """The stamp's entries for the new files and the folders that a function's result names."""
    names = set() if type(result) in _NUMBERS else _likely(names_in(result), None)
    present = [name for name in names if os.path.exists(path_of(name, None))]
    files = {
        to_stored(name): _state(path_of(name, None), status)
        for name, status in existing(present, None).items()
        if status.st_mtime > since - _TICK_NS / 1e9
    }
    has_folder = any(os.path.isdir(path_of(name, None)) for name in present)
    return ({"made": files} if files else {}) | ({"folder": True} if has_folder else {})


def _likely(names: Collection[str], folder: str | None) -> Collection[str]:
    if len(names) > _MANY_NAMES:
        with suppress(OSError):
            starts = {"", ".", "..", "~", *os.listdir(folder)}
            names = [name for name in names if name.partition(os.sep)[0] in starts]
    return names


def has_changed(path: str, state: str | None) -> bool:
    """Whether a file differs from a state in a stamp. An absent file's is None or empty."""
    status = status_of(path)
    if status is None or not state:
        return bool(status or state)
    size, modified, changed, digest = state.split(" ")
    is_as_old = (int(size), int(modified)) == (status.st_size, status.st_mtime_ns)
    if is_as_old and (int(changed) == status.st_ctime_ns or digest == "-"):
        return False
    return int(size) != status.st_size or digest == "-" or digest != _state(path, status)[-24:]


def was_appended_to(path: str, state: str) -> bool:
    size, *_, digest = state.split(" ")
    return digest != "-" and _digest(path, int(size)) == digest


class Watch:
    """The files that one attempt names, from its start to `end`. A chunk gives its `calls`."""

    def __init__(
        self,
        task: Task,
        names: Collection[str],
        folder: str | None = None,
        calls: list[Any] | None = None,
    ) -> None:
        self._task, self._names = task, names
        self._calls = calls or [task.argv or task.payload]
        self._folder = folder or (os.getcwd() if self._names else "")
        self._before = existing(self._names, self._folder)
        self._read, self._touched, self._ran_program = set[str](), set[str](), False
        self._states: dict[str, str] = {}
        self._wrote = outputs_of(task)
        for name, status in self._before.items():
            path = path_of(name, self._folder)
            if not any(
                call in _written.get((task.parent_id, path), [call]) for call in self._calls
            ):
                self._wrote.add(name)
            elif name not in self._wrote:
                self._states[name] = _state(path, status)
        if self._states and not task.argv:
            _listen()
            _watches.add(self)

    def is_as(self, states: dict[str, str]) -> bool:
        """Whether the files are as an earlier stamp has them."""
        names = (self._before.keys() | states.keys()) - self._wrote
        return not any(has_changed(path_of(n, self._folder), states.get(n)) for n in names)

    def end(self) -> dict[str, Any]:
        """The stamp's entries for files."""
        _watches.discard(self)
        before, after = self._before, existing(self._names, self._folder)
        for name in before.keys() | after.keys():
            path = path_of(name, self._folder)
            is_same = _times(before.get(name)) == _times(after.get(name))
            if not (is_same or self._was_edited(name, path)):
                self._wrote.add(name)
                _written[self._task.parent_id, path] = self._calls
                is_overwritten = os.path.abspath(path) in self._touched - self._read
                if self._states.pop(name, None) and not is_overwritten:  # it was an input too
                    self._states[name] = _state(path, after[name]) if name in after else ""
        for name in [each for each in self._wrote if each.endswith(_WAL)]:  # the rows move later
            self._wrote.add(database := name.removesuffix(_WAL))
            self._states = {k: v for k, v in self._states.items() if k not in (name, database)}
        if len(_written) > _WRITTEN_REMEMBERED:
            _written.clear()
        states = {to_stored(n): state for n, state in self._states.items()}
        wrote = {"wrote": sorted(map(to_stored, self._wrote))} if self._wrote else {}
        return {"files": states} | wrote

    def _was_edited(self, name: str, path: str) -> bool:
        if self._task.argv:
            return name in self._before and name in _scripts(self._task)
        return os.path.abspath(path) in self._read - self._touched and not self._ran_program


@contextmanager
def stamping(invocation: Invocation, folder: str | None) -> Iterator[None]:
    """Stamp the outcome of a command, if its task is one of a named map."""
    task = invocation.task
    watch = None if task.stamp is None else Watch(task, names_of(task), folder)
    try:
        yield
    finally:
        invocation.stamp = watch.end() if watch else None


def _scripts(task: Task) -> list[str]:
    """The words of a command that are its code: the program, and what an interpreter is given."""
    program, *rest = from_stored(task.argv or [""])
    if _INTERPRETER.fullmatch(os.path.basename(program)):
        return [word for word in rest if not word.startswith("-")][:1]
    return [program if os.sep in program else _script_on_path(program)]


@lru_cache(maxsize=64)
def _script_on_path(program: str) -> str:
    """Where a program is, if it is a script. A compiled one is like a library, and is left out."""
    from shutil import which

    try:
        with open(path := which(program) or "", "rb") as file:
            return path if file.read(2) == b"#!" else ""
    except OSError:
        return ""


def _times(status: os.stat_result | None) -> tuple[int, int, int] | None:
    return (status.st_size, status.st_mtime_ns, status.st_ino) if status else None


def _state(path: str, status: os.stat_result) -> str:
    size, changed = status.st_size, status.st_ctime_ns
    if size > MAX_HASHED_BYTES:
        digest = "-"
    elif time.time_ns() - changed < _TICK_NS:
        digest, changed = _digest(path, size), 0
    else:
        digest = _known_digest(path, size, status.st_ino, changed)
    return f"{size} {status.st_mtime_ns} {changed} {digest}"


@lru_cache(maxsize=256)
def _known_digest(path: str, size: int, *_: int) -> str:
    return _digest(path, size)


def _digest(path: str, size: int) -> str:
    """Of a file's first bytes."""
    digest = hashlib.sha256()
    try:
        with open(_OwnPath(path), "rb", buffering=0) as file:
            while size and (block := file.read(min(size, 2**20))):
                digest.update(block)
                size -= len(block)
    except OSError:
        return "-"
    return digest.hexdigest()[:24]


@cache
def _listen() -> None:
    sys.addaudithook(_notice)


def _notice(event: str, args: tuple[Any, ...]) -> None:
    """Note which files Python opens, and how. What compiled libraries do is not seen."""
    if event in _PATH_EVENTS and _watches and type(args[0]) is not _OwnPath:
        given = args[:2] if event == "os.rename" else args[:1]
        named = (each for each in given if isinstance(each, str | bytes | os.PathLike))
        paths = [os.path.abspath(os.fsdecode(each)) for each in named]
        is_read = event == "open" and not args[2] & _WRITING
        for watch in list(_watches):
            watch._read.update(paths if is_read or event == "sqlite3.connect" else ())
            watch._touched.update(() if is_read else paths)
    elif event in _PROGRAM_EVENTS:
        for watch in list(_watches):
            watch._ran_program = True
