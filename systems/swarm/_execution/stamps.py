"""The files that a task used, as they were when it ran. docs/format.md has the form.

A file that changes while the task runs was written by it, unless something shows that it was
edited. Where nothing shows either, the stamp says so, and the job's other tasks decide.
"""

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
from swarm._execution.file_states import Status, existing, path_of, state_of, status_of
from swarm._operations import jobs
from swarm._rules import chunks
from swarm._rules.commands import from_stored, to_stored
from swarm.errors import SwarmError
from swarm.task import Task
from swarm.task_board import store_of

_MAX_PATH = 4096
_LOOK_SECONDS = 0.05
_MAX_REHASHED_BYTES = 2**16  # of a file that changed. Hashing a growing log takes quadratic time
_REDIRECTED = re.compile(r""">\s*['"]?([^\s'";|&>]+)""")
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
    """Those among a function's arguments, or a command's words, also as `--in=x` or in a script."""
    if not task.argv:
        return names_in_calls(chunks.calls_of(task) if chunks.is_chunk(task) else [task.payload])
    argv = from_stored(task.argv)
    words = [*argv, *(part.strip("'\";<>") for word in argv for part in word.split())]
    return names_in([*words, *(word.partition("=")[2] for word in words), _script(argv)])


def files_in(stamp: dict[str, Any] | None, member: str) -> dict[str, str]:
    """A member of a stamp that has files by name, with the names as the system has them."""
    stored = stamp and stamp.get(member)
    return dict(zip(from_stored(list(stored)), stored.values(), strict=True)) if stored else {}


def outputs_of(task: Task) -> dict[str, str]:
    """The part of a stamp's `wrote` that was not read too."""
    return {name: how for name, how in files_in(task.stamp, "wrote").items() if how == "output"}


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

    def add(self, names: Set[str]) -> None:
        new = names - self._names
        self._names |= new
        for name in existing(new, self._folder):
            self._paths.add(path := self._path(name))
            if name not in self._outputs:
                self._found[name] = status_of(path, self._began)
                if Watch._left_alone is None or name in Watch._left_alone:
                    self._shared.add(path)

    def files(self) -> dict[str, Any]:
        """The stamp's members for the files so far. Any thread may ask."""
        files, wrote, found = dict[str, str](), dict(self._outputs), dict(self._found)
        appeared = existing(self._names.difference(found, wrote), self._folder)
        for name, before in (dict.fromkeys(appeared) | found).items():
            now = status_of(path := self._path(name), self._began)
            if _is_same(before, now):
                if now:
                    files[name] = state_of(path, now)
            elif before and self._was_edited(path):
                files[name] = state_of(path, before, is_hashed=False)
            elif not before or (within(path, self._written) and not within(path, self._read)):
                wrote[name] = "output"
            else:  # it may have been an input too
                wrote[name] = "input" if within(path, self._written) else "unsure"
                is_small = bool(now and now.size <= _MAX_REHASHED_BYTES)
                files[name] = state_of(path, now, is_hashed=is_small) if now else ""
        Watch._left_alone = files.keys() - wrote.keys()
        return {"files": stored(files)} | ({"wrote": stored(wrote)} if wrote else {})

    def _note_write(self, path: str) -> None:
        """A killed attempt leaves no stamp, so the job hears at once of a file that others use."""
        self._written.add(path)
        if path in self._shared and (job := self._invocation.task.parent_id):
            self._shared.discard(path)
            with suppress(SwarmError):
                store = store_of(self._invocation.board)
                store.write(lambda txn: jobs.note_written(txn, job, to_stored(path)))

    def _was_edited(self, path: str) -> bool:
        raise NotImplementedError

    def _path(self, name: str) -> str:
        return path_of(name, self._folder)


class _CommandWatch(Watch):
    def __init__(self, invocation: Invocation, folder: str | None) -> None:
        super().__init__(invocation, folder)
        self.add(names_of(task := invocation.task))
        self._edited = {self._path(_script(argv := from_stored(task.argv or ())))}
        self._looked_at, self._printed = self._began, 0
        for path in map(self._path, _REDIRECTED.findall(" ".join(argv))):
            self._read[path] = None
            self._note_write(path)

    def look(self, output: bytes) -> None:
        """Call it often while the command runs, with its new output, to see who changes a file."""
        self._printed += len(output)
        if time.time() < self._looked_at + _LOOK_SECONDS:
            return
        self._looked_at = time.time()
        for name, before in self._found.items():
            if before and not before.is_folder and (path := self._path(name)) not in self._read:
                now = status_of(path)
                if now and not _is_same(before, now):
                    self._read[path] = now
                    with suppress(psutil.Error, AttributeError):  # only Linux tells all this
                        self._find_writer(path, now)

    def _find_writer(self, path: str, now: Status) -> None:
        """It was someone else if the command wrote nothing, or too little and only reads it."""
        programs, real = psutil.Process().children(recursive=True), os.path.realpath(path)
        modes = {file.mode for each in programs for file in each.open_files() if file.path == real}
        written = sum(each.io_counters().write_chars for each in programs) - self._printed
        if modes - {"r"}:
            self._note_write(path)
        elif programs and now.modified > self._began:
            is_too_little = written < now.size and (modes or not written)
            self._edited.update([path] if is_too_little else ())

    def _was_edited(self, path: str) -> bool:
        return path in self._edited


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


def _is_same(before: Status | None, now: Status | None) -> bool:
    return (before and before[:3]) == (now and now[:3])


def _script(argv: list[str]) -> str:
    """The word of a command that is its code: the program, or what an interpreter is given."""
    program, *rest = argv
    if _INTERPRETER.fullmatch(os.path.basename(program)):
        return next((word for word in rest if not word.startswith("-")), "")
    return program if os.sep in program else _script_on_path(program)


@lru_cache(maxsize=64)
def _script_on_path(program: str) -> str:
    """Where a program is, if it is a script. A compiled one is like a library, and is left out."""
    with suppress(OSError), open(path := which(program) or "", "rb") as file:
        if file.read(2) == b"#!":
            return path
    return ""
