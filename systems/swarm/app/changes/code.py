"""A digest of a function with all that it reaches in the user's own modules.

It is taken from the loaded objects, so it is of the code that runs, and is equal in any process.
Libraries count by name alone. A name that the reached code itself assigns or changes, such as a
cache or a model loaded on first use, is state: it counts by the statements that set it up.
"""

import inspect
import os
import re
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from functools import (
    cache,
    cached_property,
    partial,
    partialmethod,
    singledispatchmethod,
)
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec, resolve_name
from numbers import Number
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, get_args

from swarm.app.changes import source
from swarm.app.changes.source import short_hash
from swarm.app.changes.uses import Uses, uses_of

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_SHOWN_BY_TEXT = (str, bytes, bytearray, Number, range, PurePath, date, time, timedelta)
_SHOWN_BY_REPR = frozenset(
    {"datetime.timezone", "zoneinfo.ZoneInfo", "uuid.UUID", "string.Template", "builtins.slice"}
    | {"operator.itemgetter", "operator.attrgetter"}
)
_MAPPING_MODULES = frozenset({"collections", "configparser"})
_NAMESPACES = frozenset({"argparse.Namespace", "types.SimpleNamespace"})
_INTERNAL = re.compile(r"_.*_|__annotate.*|_abc_.*|_is_.*protocol|model_.*").fullmatch
_OPAQUE = "?"
_STATE = object()


class Code(NamedTuple):
    """`parts` has a digest for each function, class and constant, to name the one that changed."""

    digest: str
    parts: dict[str, str]
    texts: frozenset[str]  # the constants that may name files


def of(function: Callable[..., Any], hints: Sequence[Any]) -> Code:
    """`hints` are its annotations, resolved: the classes in them shape its arguments."""
    walk = _Walk(function, hints, Uses.none())
    if any(walk.found):  # only now is it known which names are state
        walk = _Walk(function, hints, walk.found)
    parts = {name: short_hash(" ".join(sorted(texts)))[:8] for name, texts in walk.parts.items()}
    return Code(short_hash("\n".join(walk.lines)), parts, frozenset(walk.texts))


class _Walk:
    """Describes each function and class that is reached, in a line. They refer by number."""

    def __init__(self, function: Callable[..., Any], hints: Sequence[Any], state: Uses) -> None:
        inner = inspect.unwrap(getattr(function, "func", function))
        self._home = getattr(inner, "__module__", None) or ""
        self._state, self.found = state, Uses.none()
        self._numbers: dict[int, int] = {}
        self._reached: list[Any] = []
        self._within: set[int] = set()
        self.parts: dict[str, set[str]] = {}
        self.texts: set[str] = set()
        self.lines = [self._token(function), *self._classes_in(*hints)]
        for each in self._reached:  # it grows along the way
            self.lines.append(self._class(each) if isinstance(each, type) else self._function(each))

    def _function(self, function: FunctionType) -> str:
        code, scope, uses = function.__code__, function.__globals__, uses_of(function.__code__)
        self.found.mentioned.update(uses.mentioned & {"__subclasses__"})
        if code.co_name != "__init_subclass__":  # that runs on import, and fills a registry
            self.found.add_changes(uses, code.co_name not in ("__init__", "__post_init__"))
        own = source.digest(function) + self._token(
            (function.__defaults__, function.__kwdefaults__)
        )
        self._note(scope.get("__name__"), code.co_qualname, own)
        values = {name: scope[name] for name in uses.read if name in scope and name[:2] != "__"}
        if "globals" in uses.read:  # it may look any definition up by its name
            values |= {k: v for k, v in scope.items() if self._is_definition(v)}
        values |= {f".{key}": each for key, each in vars(function).items() if key[:2] != "__"}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                values[name] = cell.cell_contents
        for name in uses.imports:
            if imported := self._import(name, scope.get("__package__")):
                values[f"import {name}"] = imported
        return " ".join([own, *self._bindings(scope, values, uses, set())])

    def _bindings(
        self, scope: dict[str, Any], values: dict[str, Any], uses: Uses, seen: set[str]
    ) -> Iterator[str]:
        """Of one of the user's modules, only the members that the function mentions count."""
        is_member = scope.get("__name__") in seen
        for name, value in sorted(values.items()):
            value = self._constant(value, name, *[f".{name}"] * is_member)
            if value is _STATE:
                value = self._setup(scope, name)
            elif issubclass(type(value), str | PurePath):
                self.texts.add(str(value))
            if value is _STATE:
                continue
            if not isinstance(value, ModuleType):
                self._note(scope.get("__name__"), name, token := self._token(value))
                yield f"{name}={token}"
            elif not self._is_own(vars(value)):
                yield f"{name}={value.__name__}"
            elif value.__name__ not in seen:
                seen.add(value.__name__)
                wanted = vars(value).keys() if "getattr" in uses.read else uses.mentioned
                members = {k: v for k, v in vars(value).items() if k in wanted and k[:2] != "__"}
                yield from self._bindings(vars(value), members, uses, seen)

    def _constant(self, value: Any, *names: str) -> Any:
        """What the reached code leaves alone of a value with these names, or else `_STATE`."""
        if not self._state.assigned.isdisjoint(names):
            return _STATE
        is_own = self._is_own_class(kind := type(value))
        if not issubclass(kind, (dict, list, set, deque) if is_own else Sized):
            return value  # its `add` or `update` is a function like any other
        keys = {key for name, key in self._state.keys if name in names}
        is_changed = not self._state.changed.isdisjoint(names)
        if keys and isinstance(value, dict) and not is_changed:
            return {key: each for key, each in value.items() if key not in keys}
        if not (keys or is_changed):
            return value
        return kind if is_own else _STATE

    def _setup(self, scope: Mapping[str, Any], name: str) -> Any:
        """The statements that give a module's state its first value, or `_STATE` if none does."""
        words, imports = source.setup(scope.get("__file__"), name)
        for module, taken in imports:
            if imported := self._import(module, scope.get("__package__")):
                words += source.setup(vars(imported).get("__file__"), taken)[0]
        return words or _STATE

    def _held(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        kept = {name: self._constant(each, f".{name}") for name, each in sorted(attributes.items())}
        return {name: each for name, each in kept.items() if each is not _STATE}

    def _import(self, name: str, package: str | None) -> ModuleType | None:
        """A module that a function imports when it runs, if it is one of the user's own."""
        with suppress(Exception):  # it is no module, or the function will meet the same error
            name = resolve_name(name, package)
            top = name.partition(".")[0]
            if top in sys.modules:
                scope = vars(sys.modules[top])
            elif spec := find_spec(top):
                folders = spec.submodule_search_locations
                scope = {"__name__": top, "__file__": spec.origin, "__path__": folders}
            else:
                return None
            return import_module(name) if self._is_own(scope) else None
        return None

    def _class(self, kind: type) -> str:
        members: dict[str, Any] = {}
        for name, value in vars(kind).items():
            method = getattr(value, "__wrapped__", value) if callable(value) else value
            if isinstance(method, FunctionType) and not name.startswith("__annotate"):
                is_generated = method.__code__.co_qualname.startswith("__create_fn__")  # dataclass
                if self._is_own(method.__globals__) and not is_generated:
                    members[name] = value
            elif not (_INTERNAL(name) or issubclass(kind, Enum)):
                members |= self._held({name: value})
        if issubclass(kind, Enum):
            members |= {name: member.value for name, member in kind.__members__.items()}
        tokens = {name: self._token(value) for name, value in sorted(members.items())}
        line = [f"{name}={token}" for name, token in tokens.items() if token != _OPAQUE]
        line += map(self._token, kind.__bases__)
        if "__subclasses__" in self._state.mentioned:
            line += map(self._token, sorted(type.__subclasses__(kind), key=repr))
        declared = getattr(kind, "__pydantic_fields__", getattr(kind, "__dataclass_fields__", {}))
        for name, field in declared.items():
            line.append(f"{name}={self._token((field.default, field.default_factory))}")
            line += self._classes_in(getattr(field, "annotation", getattr(field, "type", None)))
        self._note(kind.__module__, kind.__qualname__, " ".join(line))
        return " ".join(line)

    def _classes_in(self, *hints: Any) -> Iterator[str]:
        for hint in hints:
            if isinstance(hint, type) and self._is_own_class(hint):
                yield self._token(hint)
            yield from self._classes_in(*get_args(hint))

    def _token(self, value: Any) -> str:
        if id(value) in self._within:
            return _OPAQUE
        self._within.add(id(value))
        try:
            text = self._describe(value)
        except Exception:  # a proxy or a lazy object may raise anything when it is looked at
            text = _OPAQUE
        finally:
            self._within.discard(id(value))
        return text if len(text) <= 40 else short_hash(text)

    def _describe(self, value: Any) -> str:
        kind = type(value)
        if kind in _SCALARS:
            return ascii(value)
        if kind is FunctionType and self._is_own(value.__globals__):
            return self._reference(value)
        if issubclass(kind, type):
            return self._reference(value) if self._is_own_class(value) else str(value.__name__)
        if (content := self._content(value, kind)) is None:
            return str(value.__name__) if inspect.isroutine(value) else _OPAQUE
        return f"{self._token(kind)}({content})"

    def _content(self, value: Any, kind: type) -> str | None:
        """What a value holds, or None if it is not plain data."""
        if issubclass(kind, Enum):
            return str(value.name)
        if issubclass(kind, _SHOWN_BY_TEXT):
            return ascii(str(value))
        if issubclass(kind, set | frozenset):
            return ",".join(sorted(map(self._token, value)))
        if issubclass(kind, list | tuple | deque):
            is_flat = _SCALARS.issuperset(map(type, value))
            return ascii(list(value)) if is_flat else ",".join(map(self._token, value))
        if kind is defaultdict:
            return self._token((value.default_factory, dict(value)))
        if issubclass(kind, dict | MappingProxyType) or (
            issubclass(kind, Mapping) and kind.__module__ in _MAPPING_MODULES
        ):
            return self._token((list(value), list(value.values())))
        if f"{kind.__module__}.{kind.__name__}" in _SHOWN_BY_REPR:
            return ascii(getattr(value, "template", value))
        if issubclass(kind, BuiltinMethodType) and not isinstance(
            value.__self__, ModuleType | None
        ):
            return self._token((value.__name__, value.__self__))
        if kind is singledispatchmethod:
            return self._token(value.dispatcher)
        if kind is FunctionType and hasattr(value, "registry"):  # from singledispatch
            return self._token(value.registry)
        if kind is re.Pattern:
            return self._token((value.pattern, value.flags))
        if kind is partial or kind is partialmethod:
            return self._token((value.func, value.args, value.keywords))
        if kind is MethodType:
            return self._token((value.__func__, value.__self__))
        if kind is property:
            return self._token((value.fget, value.fset))
        if kind is cached_property:
            return self._token(value.func)
        if kind.__module__ == "numpy" and hasattr(kind, "tobytes"):
            data = (
                value.tolist()
                if value.dtype.hasobject
                else sha256(value.ravel().view("u1")).digest()
            )
            return self._token((str(value.dtype), value.shape, data))
        if kind.__module__.startswith("pandas") and kind.__name__ in ("DataFrame", "Series"):
            rows = sys.modules["pandas"].util.hash_pandas_object(value).to_numpy()
            return self._token((list(getattr(value, "columns", ())), rows))
        if self._is_own_class(kind) or f"{kind.__module__}.{kind.__name__}" in _NAMESPACES:
            slots = _members(kind, MemberDescriptorType) if self._is_own_class(kind) else set()
            held = {name: getattr(value, name, None) for name in slots if name[:2] != "__"}
            held |= getattr(value, "__dict__", {})
            if is_dataclass(kind):
                held = {field.name: getattr(value, field.name, None) for field in fields(kind)}
            kept = held.keys() - _members(kind, cached_property)
            return self._token(self._held({name: held[name] for name in kept}))
        wrapped = inspect.getattr_static(value, "__wrapped__", None)  # as by any decorator
        return None if wrapped is None else self._token(value.__wrapped__)

    def _reference(self, definition: object) -> str:
        if id(definition) not in self._numbers:
            self._numbers[id(definition)] = len(self._reached)
            self._reached.append(definition)
        return f"#{self._numbers[id(definition)]}"

    def _note(self, module: str | None, name: str, text: str) -> None:
        name = name.rpartition("<locals>.")[2]
        label = name if module == self._home else f"{module}.{name}"
        self.parts.setdefault(label, set()).add(re.sub(r"#\d+", "#", text))

    def _is_definition(self, value: object) -> bool:
        if type(value) is FunctionType:
            return self._is_own(value.__globals__)
        return isinstance(value, type) and self._is_own_class(value)

    def _is_own_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return self._is_own(vars(module) if module else {"__name__": kind.__module__})

    def _is_own(self, scope: Mapping[str, Any]) -> bool:
        """Whether a module is in the function's own package, or outside every library."""
        name = str(scope.get("__name__"))
        if name == "__main__" or name.partition(".")[0] == self._home.partition(".")[0]:
            return True
        path = scope.get("__file__") or next(iter(scope.get("__path__") or ()), None)
        return isinstance(path, str) and name.split(".")[0] != "swarm" and not _is_library(path)


def _members(kind: type, of: type) -> set[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return {name for name, member in members if isinstance(member, of)}


@cache
def _is_library(path: str) -> bool:
    folders = os.path.realpath(path).split(os.sep)
    standard = os.path.realpath(sysconfig.get_path("stdlib")).split(os.sep)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(folders)
    return is_installed or folders[: len(standard)] == standard
