"""The files that a task's arguments name, as they were when it ran. docs/format.md has the form.

A file that changes while a task that names it runs was written by that task, with two exceptions:
a command's own script, and a file that a function opened only to read. Those were edited. An
input that the task rewrote or removed is stamped as the task left it.
"""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import count
from typing import Any

from swarm._execution.context import Invocation
from swarm._execution.file_states import (
    TICK_NS,
    WAL,
    Folder,
    OwnPath,
    Status,
    existing,
    has_changed,
    likely,
    path_of,
    state_of,
)
from swarm._rules import chunks
from swarm._rules.commands import from_stored, to_stored
from swarm.task import Task

_MAX_PATH = 4096
_NUMBERS = frozenset({int, float, bool, type(None)})
_WRITTEN_REMEMBERED = 1000
_INTERPRETER = re.compile(
    r"(python|pypy|node|ruby|perl|php|lua)[\d.]*|(ba|da|k|z)?sh|Rscript|julia"
)
_WRITING = os.O_WRONLY | os.O_RDWR
_PATH_EVENTS = frozenset({"open", "os.rename", "os.remove", "os.truncate", "sqlite3.connect"})
_PROGRAM_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"})
_attempts = count(1)
_watches: set["Watch"] = set()
# By job and path, the calls that wrote it. A growing log is then not hashed for each other call.
_written: dict[tuple[str | None, str], list[Any]] = {}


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


def made(result: Any, since: float) -> dict[str, Any]:
    """The stamp's entries for the new files and the folders that a function's result names."""
    names = [] if type(result) in _NUMBERS else likely(names_in(result), None)
    present = [name for name in names if os.path.isfile(path_of(name, None))]
    files = {
        to_stored(name): state_of(path_of(name, None), status)
        for name, status in existing(present, None).items()
        if status.st_mtime > since - TICK_NS / 1e9
    }
    has_folder = any(os.path.isdir(path_of(name, None)) for name in names)
    return ({"made": files} if files else {}) | ({"folder": True} if has_folder else {})


class Watch:
    """The files that one attempt names, from its start to `end`. A chunk gives its `calls`."""

    def __init__(
        self,
        task: Task,
        names: Collection[str],
        folder: str | None = None,
        calls: list[Any] | None = None,
    ) -> None:
        self._task, self._number = task, next(_attempts)
        self._calls = calls or [task.argv or task.payload]
        self._folder = folder or (os.getcwd() if names else "")
        self._wrote = outputs_of(task).union(filter(self._is_shared, names if _written else ()))
        self._names = [name for name in names if name not in self._wrote]
        self._before = existing(self._names, self._folder, self._number)
        self._read: dict[str, int] = {}  # with the time that each file had then
        self._touched, self._ran_program = set[str](), False
        self._states = {
            name: state_of(path_of(name, self._folder), status)
            for name, status in self._before.items()
            if name not in self._wrote
        }
        if self._states and not task.argv:
            _listen()
            _watches.add(self)

    def is_as(self, states: dict[str, str]) -> bool:
        """Whether the files are as an earlier stamp has them."""
        names = (self._before.keys() | states.keys()) - self._wrote
        doubted = (name for name in names if states.get(name) != self._states.get(name))
        return not any(has_changed(path_of(n, self._folder), states.get(n)) for n in doubted)

    def end(self) -> dict[str, Any]:
        """The stamp's entries for files."""
        _watches.discard(self)
        before, after = self._before, existing(self._names, self._folder, self._number)
        for name in before.keys() | after.keys():
            path = path_of(name, self._folder)
            is_same = _times(before.get(name)) == _times(after.get(name))
            if not (is_same or self._was_edited(name, path)):
                self._wrote.add(name)
                _written[self._task.parent_id, path] = self._calls
                is_overwritten = _within(path, self._touched) and not _within(path, self._read)
                if self._states.pop(name, None) and not is_overwritten:  # it was an input too
                    self._states[name] = state_of(path, after[name]) if name in after else ""
        for name in [each for each in self._wrote if each.endswith(WAL)]:  # the rows move later
            self._wrote.add(database := name.removesuffix(WAL))
            self._states = {k: v for k, v in self._states.items() if k not in (name, database)}
        if len(_written) > _WRITTEN_REMEMBERED:
            _written.clear()
        states = {to_stored(n): state for n, state in self._states.items()}
        wrote = {"wrote": sorted(map(to_stored, self._wrote))} if self._wrote else {}
        return {"files": states} | wrote

    def _is_shared(self, name: str) -> bool:
        """Whether another of the job's calls has written it."""
        writers = _written.get((self._task.parent_id, path_of(name, self._folder)))
        return writers is not None and not any(call in writers for call in self._calls)

    def _was_edited(self, name: str, path: str) -> bool:
        if self._task.argv:
            return name in self._before and name in _scripts(self._task)
        if self._ran_program or _within(path, self._touched):
            return False
        if isinstance(self._before.get(name), Folder):  # a compiled library may have added files
            return any(_modified(each) != self._read[each] for each in _within(path, self._read))
        return os.path.abspath(path) in self._read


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


def _within(path: str, paths: Collection[str]) -> list[str]:
    """Those of the absolute paths that are this one, or inside it."""
    start = os.path.abspath(path) + os.sep
    return [each for each in list(paths) if (each + os.sep).startswith(start)]


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except (OSError, ValueError):
        return 0


def _times(status: Status | None) -> tuple[int, int, int] | None:
    return (status.st_size, status.st_mtime_ns, status.st_ino) if status else None


@cache
def _listen() -> None:
    sys.addaudithook(_notice)


def _notice(event: str, args: tuple[Any, ...]) -> None:
    """Note which files Python opens, and how. What compiled libraries do is not seen."""
    if event in _PATH_EVENTS and _watches and type(args[0]) is not OwnPath:
        given = args[:2] if event == "os.rename" else args[:1]
        named = (each for each in given if isinstance(each, str | bytes | os.PathLike))
        paths = [os.path.abspath(os.fsdecode(each)) for each in named]
        is_read = event == "open" and not args[2] & _WRITING
        for watch in list(_watches):
            for path in paths if is_read or event == "sqlite3.connect" else ():
                watch._read.setdefault(path, _modified(path))
            watch._touched.update(() if is_read else paths)
    elif event in _PROGRAM_EVENTS:
        for watch in list(_watches):
            watch._ran_program = True
