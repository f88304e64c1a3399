"""Noticing that the program has changed what a function reads, after workers took their copy."""

import dis
import hashlib
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from inspect import getattr_static
from itertools import pairwise
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from swarm._operations.waiting import say
from swarm._util.own_code import PLAIN, is_users_module
from swarm.app.changes.uses import uses_of
from swarm.errors import InvalidState

# Data is large if comparing it takes this long. Once large data has cost the free time, it is
# compared only before and after each run of `submit`s, so that a loop of them stays quick.
_LARGE_SECONDS, _FREE_SECONDS = 0.001, 1.0
_AS_THEY_ARE = PLAIN | {type, FunctionType, BuiltinFunctionType, ModuleType}
_RANDOM = ("random", "numpy.random")  # runners draw numbers of their own anyway

Function = Callable[..., Any]


class Watch:
    """Calls `restart` for one block's workers, before a post that their copy is too old for.

    It is given the name of what has changed, and the functions that read it.
    """

    def __init__(
        self, functions: Iterable[Function], restart: Callable[[str, list[Function]], object]
    ) -> None:
        self._restart, self._pid, self._lock = restart, os.getpid(), threading.Lock()
        # By id, since a callable object need not be hashable.
        self._constants = {id(each): Constants(each) for each in functions}
        self._said: set[str] = set()

    def before_post(self, function: Function, *, is_map: bool) -> None:
        if os.getpid() != self._pid or id(function) not in self._constants:
            return  # a fork has no workers of its own
        with self._lock:
            if is_map:
                self.end_run()
            if name := self._constants[id(function)].changed(is_submit=not is_map):
                self.end_run()
                if name not in self._said:
                    self._said.add(name)
                    say(
                        f"{_described(name)} has changed, so the workers finish their tasks and "
                        "start again; to spare that at each change, pass it as an argument"
                    )
                watched = self._constants.values()
                readers = [each.function for each in watched if each.changed(is_submit=False)]
                self._restart(_described(name), readers)
                self._constants = {id(each.function): Constants(each.function) for each in watched}

    def end_run(self) -> None:
        """Call it before a result is read. Raises InvalidState if a `submit` missed a change."""
        for each in self._constants.values() if os.getpid() == self._pid else ():
            if name := each.end_run():
                raise InvalidState(
                    f"{_described(name)} was changed in place since a run of submits began, and is "
                    "too large to compare at each, so some may have its old value; submit those "
                    "again, and assign a new object to the variable or pass it as an argument"
                )


class Constants:
    """The globals, closures and defaults that a function and its helpers read, with their values.

    The working directory counts too, as do the environment variables and libraries' settings that
    they name. What that code itself counts, fills or sets in an object is left out, or a helper
    that the program shares would cause a restart at each post.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self._readers: dict[tuple[int, str], Callable[[], object]] = {}
        self._functions: list[FunctionType] = []
        self._mentioned = {"__call__"}  # the globals and attributes that they name
        self._followed: set[int] = set()
        self._own: set[str] = set()  # what is left out, as `variable`, `.attribute` or `dict[key]`
        self._explore(function)
        self._note(os, "the working directory", _working_directory)
        for each in self._functions:  # a method that none of them calls is the program's to call
            *_, owner, name = f"<locals>.{each.__qualname__}".split(".")
            if owner == "<locals>" or name in self._mentioned:
                self._own.update(_bookkeeping(each))
        scopes = {id(each.__globals__) for each in self._functions}
        self._values = [
            (name, read, read(), self._fingerprint(name, read()))
            for (holder, name), read in self._readers.items()
            if name not in self._own and (holder in scopes or f".{name}" not in self._own)
        ]
        self._large = self._skipped = frozenset[int]()  # places in `_values`
        self._spent, self._is_in_run = 0.0, False

    def changed(self, *, is_submit: bool) -> str | None:
        """The name of one that has changed. Large data that it skips is left to `end_run`."""
        skipped = self._large if self._is_in_run and self._spent > _FREE_SECONDS else frozenset()
        self._skipped, self._is_in_run = self._skipped | skipped, is_submit
        for at, (name, read, old, fingerprint) in enumerate(self._values):
            if (value := read()) is not old:
                if not (type(value) is type(old) and type(old) in PLAIN and value == old):
                    return name
            elif fingerprint and at not in skipped and self._differs(at):
                return name
        return None

    def end_run(self) -> str | None:
        """The name of one that has changed, among those that a `submit` skipped."""
        skipped, self._skipped, self._is_in_run = self._skipped, frozenset(), False
        return next((self._values[at][0] for at in skipped if self._differs(at)), None)

    def _differs(self, at: int) -> bool:
        (name, _, value, fingerprint), began = self._values[at], time.thread_time()
        differs = self._fingerprint(name, value) != fingerprint
        if (seconds := time.thread_time() - began) >= _LARGE_SECONDS:
            self._large, self._spent = self._large | {at}, self._spent + seconds
        elif at in self._large:  # a garbage collection made it seem so
            self._large -= {at}
        return differs

    def _fingerprint(self, name: str, value: object) -> bytes | None:
        if type(value) in _AS_THEY_ARE:
            return None
        if type(value) is _Settings:
            value = value.read()
        if isinstance(value, dict) and any(each.startswith(f"{name}[") for each in self._own):
            value = [item for item in value.items() if f"{name}[{item[0]}]" not in self._own]
        digest = hashlib.sha256()
        with suppress(Exception):  # as for data that is nested too deeply
            _Pickler(digest.update, lambda _: None, self._own).dump(value)
        return digest.digest()

    def _explore(self, value: object) -> None:
        """Follow all the code that a value leads to."""
        with suppress(Exception):
            _Pickler(lambda _: None, self._follow, self._own).dump(value)

    def _follow(self, code: Any) -> None:
        """Note what a function, a class or a module gives to the code that uses it."""
        if isinstance(code, ModuleType):
            self._note_settings(code.__name__)
            if code.__name__.partition(".")[0] not in ("sys", "swarm"):
                self._note_all(code, vars(code), self._mentioned)
        elif id(code) not in self._followed:
            self._followed.add(id(code))
            self._note_settings(str(getattr(code, "__module__", "")))
            if isinstance(code, type):
                for base in code.__mro__:
                    if is_users_module(base.__module__):
                        self._note_all(base, vars(base), filter(_may_be_read, vars(base)))
            elif wrapped := getattr_static(code, "__wrapped__", None):
                self._explore(wrapped)
            if type(code) is FunctionType and is_users_module(code.__globals__.get("__name__", "")):
                self._follow_function(code)

    def _follow_function(self, function: FunctionType) -> None:
        code, uses = function.__code__, uses_of(function.__code__)
        self._functions.append(function)
        texts = {each for each in code.co_consts if type(each) is str and each.isidentifier()}
        self._mentioned |= uses.mentioned | (texts if uses.read & {"getattr", "hasattr"} else set())
        self._note_all(function.__globals__, function.__globals__, uses.read)
        self._note_all(function, vars(function), filter(_may_be_read, vars(function)))
        for name in uses.imports & sys.modules.keys():
            self._follow(sys.modules[name])
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                self._note(cell, name, partial(getattr, cell, "cell_contents"))
        for kind in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, kind):
                name = f"a default of {code.co_name}"
                self._note(defaults, name, partial(getattr, function, kind))
        if uses.mentioned & {"environ", "getenv"}:
            for name in texts:
                self._note(os.environ, name, partial(os.environ.get, name))

    def _note_all(self, holder: object, scope: Mapping[str, object], names: Iterable[str]) -> None:
        """In the user's own code, a name may get its first value later."""
        is_own = is_users_module(str(scope.get("__name__", "sys")))
        for name in set(names) if is_own else scope.keys() & names:
            self._note(holder, name, partial(scope.get, name, _Absent))

    def _note_settings(self, module: str) -> None:
        from swarm.worker.snapshot.library_settings import reader

        if read := reader(library := module.partition(".")[0]):
            settings = _Settings(read)
            self._readers[0, f"a setting of {library}"] = lambda: settings

    def _note(self, holder: object, name: str, read: Callable[[], object]) -> None:
        value, is_new = read(), (id(holder), name) not in self._readers
        self._readers[id(holder), name] = read
        # Later code may name other attributes of a module.
        if is_new or (type(value) is ModuleType and type(holder) is dict):
            self._explore(value)


class _Absent:
    """Stands for the value of a name that has none."""


class _Settings(NamedTuple):
    read: Callable[[], object]


class _Pickler(pickle.Pickler):
    """Its pickles are only compared. Code, and what cannot be pickled, count by identity.

    `meet` is given each function, class and module. `ignored` has attributes, after a dot.
    """

    def __init__(self, write: Any, meet: Callable[[Any], object], ignored: set[str]) -> None:
        super().__init__(SimpleNamespace(write=write), protocol=5)
        self._meet, self._ignored = meet, ignored

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is int:
            return NotImplemented
        is_wrapper = callable(value) and getattr_static(value, "__wrapped__", None)
        if kind in (property, classmethod, staticmethod):
            self._meet(value.fget if kind is property else value.__func__)
        elif is_wrapper or issubclass(kind, type | FunctionType | ModuleType):
            self._meet(value)
        elif not str(kind.__module__).startswith((*_RANDOM, "swarm.")) and value is not os.environ:
            with suppress(Exception):
                return self._reduced(value)
        return int, (id(value),)

    def _reduced(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind.__module__ == "sqlite3" and not value.execute("PRAGMA database_list").fetchone()[2]:
            return int, (value.total_changes,)  # runners have a copy of a database in memory
        if isinstance(reduced := kind.__reduce_ex__(value, 5), str):
            return int, (id(value),)
        make, arguments, state, *items = reduced if len(reduced) > 2 else (*reduced, None)
        if type(state) is dict and not hasattr(kind, "__setstate__"):
            # A client's private attributes change as it is used, and so does a cached property.
            is_data = is_users_module(kind.__module__) or issubclass(kind, Collection)
            state = {
                name: each
                for name, each in state.items()
                if (is_data or name[0] != "_")
                and f".{name}" not in self._ignored
                and not isinstance(getattr(kind, name, None), cached_property)
            }
        return make, arguments, state, *items


def _described(name: str) -> str:
    return name if " " in name else f"the variable {name}"


def _working_directory() -> str:
    with suppress(FileNotFoundError):  # it has been deleted
        return os.getcwd()
    return ""


def _bookkeeping(function: FunctionType) -> Iterator[str]:
    uses = uses_of(function.__code__)
    keys = {(n, key) for n, key in uses.keys if isinstance(function.__globals__.get(n), dict)}
    yield from (f"{name}[{key}]" for name, key in keys)
    attributes = (name for name in uses.assigned if "." in name and "init__." not in name)
    for name in [*attributes, *uses.changed, *(name for name, _ in uses.keys - keys)]:
        yield "".join(name.rpartition(".")[1:])
    for step, store in pairwise(dis.get_instructions(function)):
        if step.opname == "BINARY_OP" and "=" in step.argrepr and store.argval in uses.assigned:
            yield store.argval  # as in `calls += 1`


def _may_be_read(attribute: str) -> bool:
    """Libraries keep their own records on a class under names such as `_member_map_`."""
    is_reserved = attribute.startswith("_") and attribute.endswith("_")
    return not is_reserved or attribute in ("__init__", "__call__")
