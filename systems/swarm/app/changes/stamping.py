"""The stamp of one attempt at a function's task: its code, its files and the results that it took.

Python tells an audit hook of each file that it opens. What a compiled library does is not seen.
"""

import math
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import PurePath
from typing import Any

from swarm._execution import stamps
from swarm._execution.context import Invocation, current_invocation
from swarm._execution.file_states import (
    TICK,
    OwnPath,
    Status,
    existing,
    has_changed,
    state_of,
    status_of,
)
from swarm._execution.replay import scope_here
from swarm._queries.chunks import Carriers
from swarm._rules import chunks
from swarm._rules.commands import to_stored
from swarm._storage import side_files
from swarm.app.changes.code import Code
from swarm.app.changes.upstream import Outcome, by_input, joint_digest, result_digest
from swarm.task import Task, TaskStatus, evolve
from swarm.task_board import store_of

Stamp = dict[str, Any]
Taken = dict[str, Outcome | None]

_MAX_FILES = 10_000  # in one stamp, beyond which only those that arguments name are added
_MAX_KEPT = 100  # of the files that one line has opened
_NOT_DATA = re.compile(
    r"^/(dev|etc|lib\w*|proc|run|sys|usr|var/run|Library|System)(/|$)|^/(var/)?tmp$"
    r"|(^|/)\.|-packages/|/lib/python|/__pycache__/|\.py$"
)
_WRITES = frozenset({"os.rename", "os.remove", "os.truncate"})
_LISTINGS = frozenset({"os.listdir", "os.scandir"})
_PROGRAMS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"})
_EVENTS = _WRITES | _LISTINGS | _PROGRAMS | {"open", "sqlite3.connect"}
_running: dict[Invocation | None, "Stamper"] = {}
_used_by_file: set[str] = set()  # folders that constants name
_loaded: dict[str, str] = {}  # by path, the states of the files that this process may have kept
# By one of `Code.keepers` and a line in it, the files that it has opened in this process.
_kept: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))


def begin(invocation: Invocation, code: Callable[[], Code], taken: Taken) -> "Stamper | None":
    """None unless the task is of a named map. Any task passes on which code made what it took."""
    after = {key: at for each in taken.values() if each for key, at in each.code.items()}
    invocation.stamp = {"after": after} if after else None
    return None if invocation.task.stamp is None else Stamper(invocation, code(), taken)


class Stamper(stamps.Watch):
    """Tell it of each call and its results, and then `end` it. A chunk has one for all inputs."""

    def __init__(self, invocation: Invocation, code: Code, taken: Taken) -> None:
        super().__init__(invocation, None)
        self._code, self._given, self._ran_program = code, code.files, False
        self._given |= _searched_by(code.texts)
        self._stamp: Stamp = {"code": code.digest} | (invocation.stamp or {})
        self._is_chunk = chunks.is_chunk(invocation.task)
        self._made: dict[str, str] = {}
        self._calls: Sequence[Any] = ()
        self._named_by_calls: set[str] = set()
        self._opened: dict[str, set[str]] = defaultdict(set)  # by call in a chunk
        self._lines: set[tuple[str, int]] = set()  # where this call has opened files
        self._discovered, self._cached = set[str](), set[str]()  # paths that no argument names
        if taken:
            self._note_taken(invocation.task, taken)
        self.add(self._given)
        self._absent: set[str] = set()  # files that a call may have looked for in vain
        for name in code.optional or ():
            self._look_for(name)
        self._given |= {path.removeprefix(self._folder + os.sep) for path in self._discovered}
        # One look for all of a chunk's texts is much quicker than one for each call.
        texts = stamps.names_of(invocation.task) if self._is_chunk else set()
        may_name_one = code.templates or existing(texts | _searched_by(texts), self._folder)
        self._names_no_file = self._is_chunk and not may_name_one
        if self._names_no_file:
            self._names |= texts
        _listen()
        _running[invocation] = self

    def _note_taken(self, task: Task, taken: Taken) -> None:
        """Inputs of a chunk that take different results each have their own digest and files."""
        store = store_of(self._invocation.board)
        results = {key: side_files.whole(store, each.result) for key, each in taken.items() if each}
        parts = list(by_input(task, taken)) if chunks.take_different_results(task) else []
        self._stamp["took"] = _digests(parts) if parts else joint_digest(taken.values(), task)
        shared = set(results).intersection(*(own for _, own in parts))
        self._given = self._given | stamps.names_in([results[key] for key in shared])
        for each, own in parts:
            if names := stamps.names_in([results.get(key) for key in own.keys() - shared]):
                self.add(names)
                self._opened[stamps.key_of(each.payload)] = set(
                    map(to_stored, names & self._found.keys())
                )

    def old_result_stands(self) -> bool:
        """Whether it was revived only because an upstream task ran again, to the same effect."""
        task = self._invocation.task
        old = task.stamp or {}
        is_kept = "stands" in old and old["stands"] == result_digest(task)
        if stands := is_kept and self._is_as(old, self._stamp.get("took"), self._found):
            self._stamp |= {key: old[key] for key in old if key not in ("stands", "keep", "after")}
        return stands

    def results_that_stand(self, taken: Taken) -> Iterator[tuple[str, Any]]:
        """As `old_result_stands`, for the inputs that were revived out of a chunk, by their ids."""
        task, store = self._invocation.task, store_of(self._invocation.board)
        was_in = (task.stamp or {}).get("was_in")
        found = Carriers().chunk(store, was_in) if was_in else None
        if not found or (chunk := found.task).status is not TaskStatus.COMPLETED:
            return
        results = dict(zip(chunks.ids_of(chunk), chunks.results_of(chunk), strict=True))
        narrowed = stamps.narrowing(chunk.stamp or {})
        for each, own in by_input(task, taken):
            old = narrowed(evolve(each, result=(result := results[each.task_id])))
            states, wrote, made = (stamps.files_in(old, m) for m in ("files", "wrote", "made"))
            names = existing(stamps.names_of(each), self._folder)
            if self._is_as(old, joint_digest(own.values(), each), names):
                self._outputs |= {name: how for name, how in wrote.items() if name not in states}
                self.add(states.keys())
                self.note_results([result])
                self._made |= made
                if states or wrote:
                    self._opened[stamps.key_of(each.payload)] = set(map(to_stored, states | wrote))
                yield each.task_id, result

    def _is_as(self, old: Stamp, took: str | None, names: Iterable[str]) -> bool:
        """Whether the code, the results taken and the files are as an earlier stamp has them."""
        states = stamps.files_in(old, "files")
        read = {*states, *names} - stamps.files_in(old, "wrote").keys()
        is_same = old.get("took") == took and (
            old.get("keep") or old.get("code") == self._code.digest
        )
        return is_same and not any(has_changed(self._path(name), states.get(name)) for name in read)

    def begin_call(self, payloads: Sequence[Any]) -> None:
        if self._calls and self._code.keepers:
            self._note_cached()
            self._lines.clear()
        self._calls = payloads if self._is_chunk else ()
        if self._names_no_file:
            return
        self._named_by_calls = names = stamps.names_in_calls(payloads)
        if names:
            self.add(names)
            for name in existing(_searched_by(names), self._folder):
                self._discover(self._path(name))
        # A compiled library opens files unseen, so look for those that the call is likely to name.
        for start, end in self._code.templates:
            numbers = (each for call in payloads for each in call.values() if type(each) is int)
            likely = [f"{start}{n}{end}" for n in (*names, *numbers)]
            is_probed = end and self._code.optional is not None and "://" not in start
            for name in likely if is_probed else existing(likely, self._folder):
                self._look_for(name)

    def _look_for(self, name: str) -> None:
        if "\0" not in name and not os.path.isdir(path := self._path(name)):
            self._discover(path)

    def _note_cached(self) -> None:
        """Where an earlier call opened files and this one did not, it may have had them cached."""
        for keeper in self._code.keepers & _kept.keys():
            for line, paths in list(_kept[keeper].items()):
                if (keeper, line) not in self._lines:
                    self._cached |= paths
                    for path in list(paths):
                        self._discover(path)

    def _note_keepers(self, path: str) -> None:
        for frame, line in traceback.walk_stack(sys._getframe()):
            if (keeper := frame.f_code.co_qualname) in self._code.keepers:
                self._lines.add((keeper, line))
                if path in self._discovered and len(_kept[keeper][line]) < _MAX_KEPT:
                    _kept[keeper][line].add(path)
                    self._cached.add(path)

    def note_results(self, results: Iterable[Any]) -> None:
        """Note the new files and the folders that they name."""
        texts = [each for each in results if type(each) in (str, list, dict)]
        for name in existing(stamps.names_in(texts), self._folder) if texts else ():
            if os.path.isdir(path := self._path(name)):
                self._stamp["folder"] = True
            elif (status := status_of(path)) and status.modified > self._began - TICK:
                self._made[name] = state_of(path, status)

    def stamp(self) -> Stamp:
        self._note_cached()
        given = set(self._given)
        for path in map(self._path, self._code.folders & self._code.texts):
            # Where Python is not seen to use single files, a compiled library may have read any.
            if stamps.within(path, {*self._paths, *self._written} - {path}):
                _used_by_file.add(path)
            elif path not in _used_by_file and self._is_folder_of_data(path):
                self._discover(path)
                given.add(path.removeprefix(self._folder + os.sep))
        stamp = self.files()
        # A process keeps a module, and may keep what it has read, after the file has changed.
        for path in (modules := self._code.other_modules()):
            if path not in _loaded and (status := status_of(path)):
                _loaded[path] = state_of(path, status)
        cached = {path.removeprefix(self._folder + os.sep) for path in list(self._cached)}
        for name in [*self._code.files, *modules, *cached]:
            path, key = self._path(name), to_stored(name)
            if path in self._read and key in stamp["files"]:
                _loaded[path] = stamp["files"][key]
            if path in _loaded and key not in stamp.get("wrote", ()):
                stamp["files"][key] = _loaded[path]
        for name in self._absent.difference(stamps.files_in(stamp, "wrote")):
            if self._path(name) not in self._written:
                stamp["files"].setdefault(to_stored(name), "")
        if self._made:
            stamp["made"] = stamps.stored(dict(self._made))
        if self._is_chunk and (named := {*stamp["files"], *stamp.get("wrote", ())}):
            calls = {"": set(map(to_stored, [*given, *modules]))} | self._opened
            stamp["given"] = {key: sorted(named & names) for key, names in calls.items()}
        return stamp | self._stamp

    def end(self) -> None:
        if _running.pop(self._invocation, None):
            self._invocation.stamp = self.stamp()

    def notice(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _PROGRAMS:
            self._ran_program = True
            return
        is_write = event in _WRITES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
        for given in args[: 2 if event == "os.rename" else 1]:
            if not isinstance(given, str | bytes | os.PathLike) or type(given) is OwnPath:
                continue
            path = os.path.abspath(os.fsdecode(given))
            if event in _LISTINGS:
                if self._is_folder_of_data(path):
                    self._discover(path)
            elif not os.path.isdir(path):
                self._discover(path)
                if not (is_write or path in self._read or path in self._written):
                    self._read[path] = status_of(path)
                if self._code.keepers and not is_write:
                    self._note_keepers(path)
                if is_write or event == "sqlite3.connect":  # that may write, too
                    self._written.add(path)
                if is_write and path in self._shared:
                    self._shared.discard(path)
                    self._tell_job("wrote", path)

    def _is_folder_of_data(self, path: str) -> bool:
        """Whether it is in one that a constant names, and is not the project's or a package's."""
        if stamps.within(path, [self._folder, *sys.path]) or os.path.exists(f"{path}/__init__.py"):
            return False
        return any(stamps.within(self._path(each), [path]) for each in self._code.folders)

    def _discover(self, path: str) -> None:
        """Watch a file that the running call uses, if it is data and is not watched already."""
        name, board = path.removeprefix(self._folder + os.sep), self._invocation.board.storage_path
        if _NOT_DATA.search(name) or path.startswith(f"{board}{os.sep}"):
            return
        if name not in self._names:
            places = (path, *map(str, PurePath(path).parents))
            is_full = len(self._paths) + len(self._absent) > _MAX_FILES
            if is_full or not self._paths.isdisjoint(places):
                return
            self.add({name})
            self._discovered.add(path)
            if path not in self._paths:
                self._absent.add(name)
            since = self._began - TICK if self._ran_program else self._began
            if (status := self._found.get(name)) and status.modified > since:
                self._found[name] = status._replace(version=0)  # it has changed in this attempt
        # In a batch, a file that one input names is no concern of the others.
        for key in map(stamps.key_of, () if name in self._named_by_calls else self._calls):
            self._opened[key].add(to_stored(name))

    def _judge(self, path: str, before: Status, now: Status | None, spare: float) -> str:
        """It was edited if it changed after Python read it, and nothing here has written it."""
        if not (self._ran_program or stamps.within(path, self._written)):
            is_librarys = now and now.size == spare  # a compiled one wrote just so many bytes
            read = () if is_librarys else stamps.within(path, self._read)
            if any(status_of(each) != self._read[each] for each in read):
                return "edited"
        return super()._judge(path, before, now, math.nan if self._ran_program else spare)

    def _is_shared_input(self, path: str) -> bool:
        is_read = path in self._read and path not in self._written
        return is_read and path in self._shared and not self._ran_program


def took_the_same(task: Task, taken: Taken) -> bool:
    """Whether these are the outcomes that its stamp has the digest of."""
    took = (task.stamp or {}).get("took")
    if type(took) is dict:
        return _digests(by_input(task, taken)).items() <= took.items()
    return bool(took == joint_digest(taken.values(), task))


def _searched_by(texts: Iterable[str]) -> set[str]:
    """The folders of data that those which are patterns search."""
    return {each for each in stamps.pattern_folders(texts) if each and not _NOT_DATA.search(each)}


def _digests(parts: Iterable[tuple[Task, Taken]]) -> dict[str, str]:
    return {stamps.key_of(each.payload): joint_digest(own.values(), each) for each, own in parts}


@cache
def _listen() -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _EVENTS and _running:
            scope = scope_here.get(None)  # a task's threads have only this
            invocation = scope.memory.invocation if scope else current_invocation.get(None)
            if stamper := _running.get(invocation):
                stamper.notice(event, args)

    sys.addaudithook(hook)
