"""Digests of live objects that are equal in two processes if the objects' states are.

Pickles would not do: they vary with the order of sets, and many objects have none.
"""

import hashlib
import io
import marshal
import os
import pickle
import re
import sys
from collections.abc import Iterable, Mapping
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from swarm._util.own_code import PLAIN, is_users_module
from swarm.task_board import TaskBoard

Place = tuple[str, str]  # a module, and the name of a global in it, or `Class.attribute`
_MOST_OBJECTS = 100_000


def is_of_an_app(value: object) -> bool:
    """An app and its functions reach a runner with the handlers."""
    return str(type(value).__module__).startswith("swarm.app.")


class Digest:
    """The `value` of one object, or None if it is too large or cannot be read.

    Other objects in `places` count by their place alone, and are listed in `references`.
    """

    def __init__(
        self, root: object, places: Mapping[int, Place] = {}, place: Place = ("", "")
    ) -> None:
        self.references: list[Place] = []
        self.unpicklable: list[Any] = []  # among its parts
        self._places, self._place = places, place
        self._seen: dict[int, tuple[int, object]] = {}  # it keeps them alive, for their ids
        try:
            self.value: bytes | None = self._of([root])
        except Exception:
            self.value = None

    def _of(self, values: Iterable[object]) -> bytes:
        digest = hashlib.sha256()
        for value in values:
            digest.update(self._bytes(value))
        return digest.digest()

    def _bytes(self, value: Any) -> bytes:
        kind = type(value)
        if kind in PLAIN:
            return marshal.dumps(value, 2)  # the last version that ignores identity
        if kind is pickle.PickleBuffer:
            return hashlib.sha256(value.raw()).digest()
        if (place := self._places.get(id(value), self._place)) != self._place:
            self.references.append(place)
            return b"@%r" % (place,)
        if id(value) in map(id, (os.environ, sys.stdin, sys.stdout, sys.stderr)):
            return b"each process has its own"
        if id(value) in self._seen and kind not in (tuple, frozenset):
            return b"#%d;" % self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if len(self._seen) > _MOST_OBJECTS:
            raise OverflowError
        parts = self._parts(value)
        is_plain = PLAIN.issuperset(map(type, parts))
        return self._of([kind.__qualname__, *([marshal.dumps(parts, 2)] if is_plain else parts)])

    def _parts(self, value: Any) -> list[Any]:
        kind: Any = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, MappingProxyType):
            return [*value, *value.values()]
        if kind in (set, frozenset):
            return sorted(Digest(each, self._places, self._place).value or b"" for each in value)
        if issubclass(kind, ModuleType):
            return [value.__name__]
        if issubclass(kind, type):
            return [value.__module__, value.__qualname__]
        if kind is FunctionType:
            return [value.__module__, value.__qualname__, *_state_of_function(value)]
        if is_of_an_app(value):
            return [vars(value).get("__wrapped__")]
        if issubclass(kind, TaskBoard):
            return [str(value.storage_path)]
        if "sqlite3" in sys.modules and issubclass(kind, sys.modules["sqlite3"].Connection):
            file = value.execute("PRAGMA database_list").fetchone()[2]
            return [value.row_factory, value.in_transaction, file or list(value.iterdump())]
        try:
            reduced = kind.__reduce_ex__(value, 5)
        except Exception:  # a lock or a socket, say, which shows of its state what it cares to
            self.unpicklable.append(value)
            state = getattr(value, "__dict__", None) or re.sub(r"0x[0-9a-f]+", "", repr(value))
            return [state, value.buffer] if kind is io.TextIOWrapper else [state]
        if isinstance(reduced, str):
            return [reduced]
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _state_of_function(function: FunctionType) -> list[Any]:
    own = vars(function)
    if not is_users_module(function.__globals__.get("__name__", "")):  # a decorator's wrapper
        return [own.get("__wrapped__"), own.get("registry")]  # the latter is singledispatch's
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__defaults__, function.__kwdefaults__, own, cells]
