"""cloudpickle, with what it gets wrong for a program's functions put right."""

import io
import marshal
import pickle
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, reduce
from importlib import import_module
from traceback import walk_stack
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_CACHED_FUNCTION: Any = type(cache(len))  # which pickle would look up by name


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It also notes the random generators, modules and names of `__main__` that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.generators: list[Any] = []
        self.defined_in_main: dict[str, object] = {}
        self._generator_types = generator_types()
        self.modules: set[str] = set()  # that a fresh process will import
        self._sentinels: Callable[[type], dict[int, tuple[str, str]]] = cache(_sentinels)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, self._generator_types):
            self.generators.append(value)
        elif isinstance(value, CodeType):  # cloudpickle drops the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        elif isinstance(value, ModuleType):
            self._will_import(value.__name__)
        elif isinstance(value, type | FunctionType):
            module, name = value.__module__, value.__qualname__
            if module == "__main__":
                if vars(sys.modules[module]).get(name) is value:
                    self.defined_in_main[name] = value
            elif module in sys.modules and "<" not in name:
                self._will_import(module)
                if depth := _depth_under_decorators(value, module, name):
                    return _imported, (module, name, depth)
        elif isinstance(value, _CACHED_FUNCTION) and _goes_by_value(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        elif (place := self._sentinels(type(value)).get(id(value))) is not None:
            self._will_import(place[0])
            return _imported, place
        return super().reducer_override(value)

    def _will_import(self, module: str) -> None:
        if module not in self.modules:
            _check_importable(module)
            self.modules.add(module)


def _goes_by_value(function: Any) -> bool:
    return function.__module__ == "__main__" or "<" in function.__qualname__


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


def generator_types() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy.random")
    return (random.Random, *((numpy.Generator, numpy.RandomState) if numpy else ()))


def _check_importable(name: str) -> None:
    """Raise if importing this module in a fresh process would fail, or start the worker again."""
    if name == "__main__":
        raise pickle.PicklingError("a handler uses the main script as a module")
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == name:
            raise pickle.PicklingError(f"the module {name} starts workers when it is imported")
    package = name.partition(".")[0]
    ours = getattr(sys.modules.get(package), "__spec__", None)
    found = next(filter(None, (each.find_spec(package, None) for each in sys.meta_path)), None)
    if not (ours and found and found.origin == ours.origin):
        raise pickle.PicklingError(f"the module {name} is not on sys.path")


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
