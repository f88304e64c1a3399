"""cloudpickle, with what it gets wrong for a program's functions put right."""

import io
import marshal
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache, reduce
from importlib import import_module
from traceback import walk_stack
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from swarm._util.own_code import names_in_queries
from swarm.worker.snapshot.digests import Place

_LOCKS: dict[type, Any] = {type(make()): make for make in (threading.Lock, threading.RLock)}
_CACHED_FUNCTION: Any = type(cache(len))  # which pickle would look up by name


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It sends the objects in `places` by reference, and notes what else it meets."""

    def __init__(self, places: Mapping[int, Place]) -> None:
        self._file, self._places = io.BytesIO(), places
        super().__init__(self._file)
        self.defined_in_main: dict[str, object] = {}
        self.modules: set[str] = set()  # that a fresh process will import
        self.code: list[CodeType] = []
        self._own_place: Place | None = None
        self._import_obstacle = cache(import_obstacle)
        self._sentinels: Callable[[type], dict[int, tuple[str, str]]] = cache(_sentinels)

    def dumps(self, value: object, own_place: Place | None = None) -> bytes:
        self._own_place = own_place
        try:
            self.dump(value)
            return self._file.getvalue()
        finally:
            self.clear_memo()
            self._file.seek(0)
            self._file.truncate()

    def persistent_id(self, value: object) -> Place | None:
        if (place := self._places.get(id(value))) is None or place == self._own_place:
            return None
        self.modules.add(place[0])
        return place

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in _LOCKS:  # it guards the runner's own copy of the data
            return _LOCKS[kind], ()
        if kind.__module__ == "shelve":  # a copy would accept writes, and lose them
            raise pickle.PicklingError("a handler uses an open shelf")
        if kind is CodeType:  # cloudpickle drops the file name, which tracebacks need
            self.code.append(value)
            return marshal.loads, (marshal.dumps(value),)
        if issubclass(kind, ModuleType):
            self._will_import(value.__name__)
        elif issubclass(kind, type | FunctionType):
            module, name = value.__module__, value.__qualname__
            if module == "__main__":
                if vars(sys.modules[module]).get(name) is value:
                    self.defined_in_main[name] = value
            elif module in sys.modules and "<" not in name:
                self._will_import(module)
                if depth := _depth_under_decorators(value, module, name):
                    return _imported, (module, name, depth)
        elif kind is _CACHED_FUNCTION:
            if value.__module__ == "__main__" or "<" in value.__qualname__:
                return _cached, (value.__wrapped__, value.cache_parameters())
            self._will_import(value.__module__)
        elif (place := self._sentinels(kind).get(id(value))) and place != self._own_place:
            self._will_import(place[0])
            return _imported, place
        reduced = super().reducer_override(value)
        if kind is FunctionType and reduced is not NotImplemented:  # it goes by value
            names, (_, state) = names_in_queries(value.__code__), reduced[2]
            state["__globals__"] |= {k: v for k, v in value.__globals__.items() if k in names}
        return reduced

    def _will_import(self, module: str) -> None:
        if obstacle := self._import_obstacle(module):
            raise pickle.PicklingError(obstacle)
        self.modules.add(module)


def loads(data: bytes, resolve: Callable[[Place], object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: Place) -> object:
            return resolve(place)

    return Unpickler(io.BytesIO(data)).load()


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _sentinels(kind: type) -> dict[int, tuple[str, str]]:
    """By id, where this class's instances without state live, such as `dataclasses.MISSING`.

    They are compared by identity, so a copy would not do.
    """
    if any(base.__module__ == "builtins" for base in kind.__mro__[:-1]):
        return {}
    names = list(sys.modules) if kind is object else [kind.__module__]
    return {
        id(value): (module, name)
        for module in names
        if module != "__main__" and type(sys.modules.get(module)) is ModuleType
        for name, value in list(vars(sys.modules[module]).items())
        if type(value) is kind and _has_no_state(value)
    }


def _has_no_state(value: object) -> bool:
    with suppress(Exception):
        return value.__reduce_ex__(2)[1:3] == ((type(value),), None)
    return False


def import_obstacle(name: str) -> str | None:
    """Why importing this module in a fresh process would fail, or start the worker again."""
    if name == "__main__":
        return "a handler uses the main script as a module"
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == name:
            return f"the module {name} starts workers when it is imported"
    package = name.partition(".")[0]
    ours = getattr(sys.modules.get(package), "__spec__", None)
    found = next(filter(None, (each.find_spec(package, None) for each in sys.meta_path)), None)
    is_found = ours and found and found.origin == ours.origin
    return None if is_found else f"the module {name} is not on sys.path"


def _depth_under_decorators(function: object, module: str, name: str) -> int:
    """How many wrappers, such as `@app.task`, stand between a function and its name.

    cloudpickle would copy such a function with its globals, where it can be imported.
    """
    found: object = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    for depth in range(100):
        if found is function:
            return depth
        found = getattr(found, "__wrapped__", None)
    return 0


def _imported(module: str, name: str, depth: int = 0) -> object:
    return reduce(getattr, [*name.split("."), *["__wrapped__"] * depth], import_module(module))
