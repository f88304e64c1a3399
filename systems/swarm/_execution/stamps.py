"""The files that a task used, as they were when it ran. docs/format.md has the form.

A file that changes while the task runs was written by it, unless something shows that it was
edited. No system tells who wrote a file, but Linux counts the bytes that each process writes.
"""

import hashlib
import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from functools import lru_cache
from shutil import which
from typing import Any

import psutil

from swarm._execution.context import Invocation
from swarm._execution.file_states import (
    TICK,
    OwnPath,
    Status,
    existing,
    path_of,
    state_of,
    status_of,
)
from swarm._operations import jobs
from swarm._rules import chunks
from swarm._rules.commands import from_stored, to_stored
from swarm.errors import SwarmError
from swarm.task import Task, evolve, to_line
from swarm.task_board import store_of

_MAX_PATH = 4096
_LOOK_SECONDS = 0.05
_MAX_REHASHED_BYTES = 2**16  # of a file that changed. Hashing a growing log takes quadratic time
_INTERPRETER = re.compile(
    r"(python|pypy|node|ruby|perl|php|lua)[\d.]*|(ba|da|k|z)?sh|Rscript|julia"
)


def names_in(data: Any) -> set[str]:
    """The texts in JSON data, at any depth, that could name a file."""
    found, stack = set[str](), [data]
    while stack:
        item = stack.pop()
        if type(item) is str and len(item) < _MAX_PATH:
            found.add(item)
        elif type(item) is dict:
            stack += [*item, *item.values()]
        elif type(item) is list:
            stack += item
    return found


def names_in_calls(payloads: Iterable[dict[str, Any] | None]) -> set[str]:
    calls = filter(None, payloads)
    values = [value for call in calls for name, value in call.items() if name[:1] != "@"]
    return names_in(values)


def names_of(task: Task) -> set[str]:
    """Those among a function's arguments, or a command's words, also in `-ix`, `in=x` or `x/*`."""
    if not task.argv:
        return names_in_calls(chunks.calls_of(task) if chunks.is_chunk(task) else [task.payload])
    argv = from_stored(task.argv)
    words = [*argv, *(part.strip("'\";<>") for word in argv for part in word.split())]
    values = [
        word[2:] if re.match(r"-\w[^=]*$", word) else word.partition("=")[2] for word in words
    ]
    folders = (each for each in pattern_folders(words) if not os.path.isabs(each))
    return names_in([*words, *values, *folders, _script(argv)])


def pattern_folders(texts: Iterable[str]) -> Iterator[str]:
    """The folders of those that are patterns, such as `data/*.csv`."""
    return (os.path.dirname(each.partition("*")[0]) for each in texts if "*" in each)


def files_in(stamp: dict[str, Any] | None, member: str) -> dict[str, str]:
    """A member of a stamp that has files by name, with the names as the system has them."""
    stored = stamp and stamp.get(member)
    return dict(zip(from_stored(list(stored)), stored.values(), strict=True)) if stored else {}


def outputs_of(task: Task) -> dict[str, str]:
    """The part of a stamp's `wrote` that was not read too."""
    return {name: how for name, how in files_in(task.stamp, "wrote").items() if how == "output"}


def of_unwatched(task: Task, constants: Iterable[str]) -> dict[str, Any]:
    """A stamp for a task that ended without one: its files as they are now."""
    files, wrote, folder = dict[str, str](), dict[str, str](), os.path.abspath(task.cwd or "")
    began = max(task.created_at, (task.started_at or math.inf) - TICK)
    for name in existing(names_of(task).union(constants), folder):
        if status := status_of(path := path_of(name, folder), task.sequence):
            if began < status.modified <= (task.finished_at or 0):
                wrote[name] = "output"
            else:
                files[name] = state_of(path, status)
    return {"files": stored(files), "wrote": stored(wrote)}


def key_of(payload: dict[str, Any]) -> str:
    """By this a chunk's stamp knows one of its calls."""
    return hashlib.blake2b(to_line(payload), digest_size=8).hexdigest()


def narrowing(stamp: dict[str, Any]) -> Callable[[Task], dict[str, Any]]:
    """A function from an input of the chunk with this stamp to the input's own stamp."""
    common = {key: value for key, value in stamp.items() if key != "given"}
    members = [member for member in ("files", "wrote", "made") if stamp.get(member)]
    given, took = stamp.get("given", {}), stamp.get("took")

    def narrowed(task: Task) -> dict[str, Any]:
        own = common | {"took": took.get(key_of(task.payload))} if type(took) is dict else common
        if not members:
            return own
        names = set(map(to_stored, names_of(task) | names_in(task.result)))
        names.update(given.get("", ()), given.get(key_of(task.payload), ()))
        return own | {m: {n: stamp[m][n] for n in names if n in stamp[m]} for m in members}

    return narrowed


def inputs_in(task: Task, places: dict[str, int] | None = None) -> Iterable[Task]:
    """The task, or a chunk's inputs as `chunks.views` gives them, each with its own stamp."""
    if not chunks.is_chunk(task):
        return [task]
    views, narrowed = chunks.views(task, places), narrowing(task.stamp or {})
    return (evolve(each, stamp=narrowed(each)) for each in views) if task.stamp else views


class Watch:
    """The files of one attempt. Subclasses note which of them it was seen to read or to write."""

    _left_alone: Collection[str] | None = None  # by the last attempt in this process

    def __init__(self, invocation: Invocation, folder: str | None) -> None:
        self._invocation, self._began = invocation, time.time()
        self._folder = os.path.abspath(folder) if folder else os.getcwd()
        self._outputs = outputs_of(invocation.task)  # known from an earlier run
        self._names: set[str] = set()
        self._found: dict[str, Status | None] = {}  # those that existed; the rest are by path
        self._read: dict[str, Status | None] = {}  # as each was then
        self._paths, self._written, self._shared = set[str](), set[str](), set[str]()
        self._bytes_before = math.nan

    def add(self, names: Set[str]) -> None:
        new = names - self._names
        self._names |= new
        for name in existing(new, self._folder):
            self._paths.add(path := self._path(name))
            if name not in self._outputs:
                if not self._found:
                    self._bytes_before = self._bytes_written()
                self._found[name] = status_of(path, self._began)
                if Watch._left_alone is None or name in Watch._left_alone:
                    self._shared.add(path)

    def files(self) -> dict[str, Any]:
        """The stamp's members for the files so far. Any thread may ask."""
        files, wrote, found = dict[str, str](), dict(self._outputs), dict(self._found)
        read, spare = list[str](), None
        for name, before in (dict.fromkeys(self._appeared()) | found).items():
            now = status_of(path := self._path(name), self._began)
            if _is_same(before, now):
                if now:
                    files[name] = state_of(path, now)
                    read += [to_stored(name)] if self._is_shared_input(path) else []
            elif not before or (within(path, self._written) and not within(path, self._read)):
                wrote[name] = "output"
            else:  # it may have been an input too
                spare = self._spare_bytes() if spare is None else spare
                if (how := self._judge(path, before, now, spare)) == "edited":
                    files[name] = state_of(path, before, is_hashed=False)
                else:
                    is_small = bool(now and now.size <= _MAX_REHASHED_BYTES)
                    files[name] = state_of(path, now, is_hashed=is_small) if now else ""
                    wrote[name] = how
        Watch._left_alone = files.keys() - wrote.keys()
        rest = {"wrote": stored(wrote), "read": read}
        return {"files": stored(files)} | {key: each for key, each in rest.items() if each}

    def _judge(self, path: str, before: Status, now: Status | None, spare: float) -> str:
        """Who changed a file: "edited" if not the attempt, and otherwise a value of `wrote`."""
        if within(path, self._written):
            return "input"
        # Removing, emptying or renaming a file writes no bytes. Nor does `touch` or a memory map.
        took_bytes = now and now.size and not now.is_folder and now.modified > self._began - TICK
        if not (now and took_bytes and before.version and spare == 0):
            return "unsure"
        return "unlikely" if now.size == before.size else "edited"

    def _appeared(self) -> list[str]:
        return existing(self._names.difference(self._found, self._outputs), self._folder)

    def _spare_bytes(self) -> float:
        """How many the attempt has written beyond its outputs. NaN if the system does not tell."""
        outputs = map(status_of, set(map(self._path, [*self._appeared(), *self._outputs])))
        new = (each for each in outputs if each and each.modified > self._began - TICK)
        return self._bytes_written() - self._bytes_before - sum(each.size for each in new)

    def _bytes_written(self) -> float:
        return _bytes_written_by("self")

    def _is_shared_input(self, path: str) -> bool:
        """Whether other tasks may name it too, and any write to it would be known."""
        raise NotImplementedError

    def _tell_job(self, member: str, path: str) -> None:
        """A killed attempt leaves no stamp, so the job hears at once of a file that others use."""
        if job := self._invocation.task.parent_id:
            with suppress(SwarmError):
                store = store_of(self._invocation.board)
                store.write(lambda txn: jobs.note_file(txn, job, member, to_stored(path)))

    def _path(self, name: str) -> str:
        return path_of(name, self._folder)


class _CommandWatch(Watch):
    def __init__(self, invocation: Invocation, folder: str | None) -> None:
        super().__init__(invocation, folder)
        self._looked_at, self._printed, self._seen_to_change = self._began, 0, set[str]()
        self.add(names_of(task := invocation.task))
        self._script = self._path(_script(from_stored(task.argv or ())))

    def look(self, output: bytes) -> None:
        """Call it often while the command runs, with its new output, to see who changes a file."""
        self._printed += len(output)
        if time.time() < self._looked_at + _LOOK_SECONDS:
            return
        self._looked_at = time.time()
        for name, before in self._found.items():
            if before and not before.is_folder and name not in self._seen_to_change:
                now = status_of(path := self._path(name))
                if now and now.size and not _is_same(before, now):
                    self._seen_to_change.add(name)
                    # Children come first, since a parent gains the count of one that ends.
                    programs = reversed(psutil.Process().children(recursive=True))
                    spare = sum(_bytes_written_by(each.pid) for each in programs)
                    spare += self._spare_bytes()
                    if self._judge(path, before, now, spare) != "unsure":
                        self._tell_job("edited", path)

    def _judge(self, path: str, before: Status, now: Status | None, spare: float) -> str:
        return "edited" if path == self._script else super()._judge(path, before, now, spare)

    def _bytes_written(self) -> float:
        return _bytes_written_by("self") - _bytes_written_by("thread-self") - self._printed

    def _is_shared_input(self, path: str) -> bool:
        return path == self._script


@contextmanager
def stamping(invocation: Invocation, folder: str | None) -> Iterator[Callable[[bytes], object]]:
    """Stamp the outcome of a command, if its task is one of a map. Yields its watch's `look`."""
    watch = None if invocation.task.stamp is None else _CommandWatch(invocation, folder)
    try:
        yield watch.look if watch else len
    finally:
        invocation.stamp = watch.files() if watch else None


def stored(files: dict[str, str]) -> dict[str, str]:
    return {to_stored(name): value for name, value in files.items()}


def within(path: str, paths: Collection[str]) -> list[str]:
    """Those of the paths that are this one, or else are inside it."""
    if path in paths or os.path.isfile(path):
        return [path] if path in paths else []
    return [each for each in list(paths) if each.startswith(path + os.sep)]


def _bytes_written_by(process: int | str) -> float:
    """With those of the children that it has waited for. NaN if the system does not tell."""
    try:
        with open(OwnPath(f"/proc/{process}/io"), "rb", buffering=0) as counters:
            return int(counters.read(256).split()[3])
    except (OSError, IndexError):
        return math.nan


def _is_same(before: Status | None, now: Status | None) -> bool:
    return (before and before[:3]) == (now and now[:3])


def _script(argv: list[str]) -> str:
    """The word of a command that is its code: the program, or what an interpreter is given."""
    program, *rest = argv
    if _INTERPRETER.fullmatch(os.path.basename(program)):
        if rest[:1] == ["-m"] and rest[1:]:
            module = rest[1].replace(".", os.sep)
            return f"{module}/__main__.py" if os.path.isdir(module) else f"{module}.py"
        return next((word for word in rest if not word.startswith("-")), "")
    return program if os.sep in program else _script_on_path(program)


@lru_cache(maxsize=64)
def _script_on_path(program: str) -> str:
    """Where a program is, if it is a script. A compiled one is like a library, and is left out."""
    with suppress(OSError), open(path := which(program) or "", "rb") as file:
        if file.read(2) == b"#!":
            return path
    return ""
