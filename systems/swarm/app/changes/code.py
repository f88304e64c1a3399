"""A digest of a function with all that it reaches in the user's own modules.

It is taken from the loaded objects, so it is of the code that runs, and is equal in any process.
Libraries count by name alone. A name that the reached code itself assigns or changes, such as a
cache or a model loaded on first use, is state and not a constant, and does not count.
"""

import dis
import inspect
import os
import re
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from functools import (
    cache,
    cached_property,
    lru_cache,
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
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, get_args

from swarm.app.changes import source
from swarm.app.changes.source import short_hash

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_SHOWN_BY_TEXT = (str, bytes, bytearray, Number, range, PurePath, date, time, timedelta)
_SHOWN_BY_REPR = frozenset(
    {"datetime.timezone", "zoneinfo.ZoneInfo", "uuid.UUID", "string.Template", "builtins.slice"}
    | {"operator.itemgetter", "operator.attrgetter"}
)
_MAPPING_MODULES = frozenset({"collections", "configparser"})
_NAMESPACES = frozenset({"argparse.Namespace", "types.SimpleNamespace"})
_CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert"}
    | {"pop", "popitem", "popleft", "remove", "setdefault", "update"}
)
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_INTERNAL = re.compile(r"_.*_|__annotate.*|_abc_.*|_is_.*protocol|model_.*").fullmatch
_IMPORTERS = {"import_module", "__import__"}
_OPAQUE = "?"


class Code(NamedTuple):
    """`parts` has a digest for each function, class and constant, to name the one that changed."""

    digest: str
    parts: dict[str, str]


def of(function: Callable[..., Any], hints: Sequence[Any]) -> Code:
    """`hints` are its annotations, resolved: the classes in them shape its arguments."""
    walk = _Walk(function, hints, _Uses.none())
    if any(walk.found):  # only now is it known which names are state
        walk = _Walk(function, hints, walk.found)
    parts = {name: short_hash(" ".join(sorted(texts)))[:8] for name, texts in walk.parts.items()}
    return Code(short_hash("\n".join(walk.lines)), parts)


class _Uses(NamedTuple):
    """The names in a function's code."""

    read: set[str]  # globals
    mentioned: set[str]  # globals and attributes
    imports: set[str]  # modules, and what is taken from them, with leading dots if relative
    assigned: set[str]  # globals and enclosed variables that it rebinds or changes in place
    attributes: set[str]  # likewise, of any object

    @classmethod
    def none(cls) -> "_Uses":
        return cls(set(), set(), set(), set(), set())


@lru_cache(maxsize=4096)
def _uses(outer: CodeType) -> _Uses:
    uses = _Uses.none()
    for code in source.nested(outer):
        uses.mentioned.update(code.co_names)
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        # By where an expression begins, the latest name in it and the set in which that belongs.
        # `CACHE[key] = value` is stored by an instruction that begins where `CACHE` does.
        latest: dict[object, tuple[set[str], str]] = {}
        for at, step in enumerate(steps):
            kind, name = step.opname, step.argval
            begins = step.positions and (step.positions.lineno, step.positions.col_offset)
            is_outer = kind.endswith("_GLOBAL") or (
                kind.endswith("_DEREF") and name in outer.co_freevars
            )
            if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
                uses.read.add(name)
            if kind == "LOAD_CONST" and type(name) is str and _IMPORTERS & set(code.co_names):
                uses.imports.add(name)
            if kind == "IMPORT_NAME":
                module, taken = "." * steps[at - 2].argval + name, steps[at - 1].argval or ()
                inside = (f"{module}.{each}" if name else module + each for each in taken)
                uses.imports.update([module, *inside])
            elif is_outer and kind.startswith("LOAD"):
                latest[begins] = uses.assigned, name
            elif is_outer:
                uses.assigned.add(name)
            elif kind == "STORE_ATTR":
                uses.attributes.add(name)
            elif kind in _ATTRIBUTE_LOADS and name not in _CHANGING_METHODS:
                latest[begins] = uses.attributes, name
            elif begins in latest and kind in (*_ATTRIBUTE_LOADS, "STORE_SUBSCR", "DELETE_SUBSCR"):
                names, changed = latest[begins]
                names.add(changed)
    return uses


class _Walk:
    """Describes each function and class that is reached, in a line. They refer by number."""

    def __init__(self, function: Callable[..., Any], hints: Sequence[Any], state: _Uses) -> None:
        inner = inspect.unwrap(getattr(function, "func", function))
        self._home = getattr(inner, "__module__", None) or ""
        self._state, self.found = state, _Uses.none()
        self._numbers: dict[int, int] = {}
        self._reached: list[Any] = []
        self._within: set[int] = set()
        self.parts: dict[str, set[str]] = {}
        self.lines = [self._token(function), *self._classes_in(*hints)]
        for each in self._reached:  # it grows along the way
            self.lines.append(self._class(each) if isinstance(each, type) else self._function(each))

    def _function(self, function: FunctionType) -> str:
        code, scope, uses = function.__code__, function.__globals__, _uses(function.__code__)
        self.found.assigned.update(uses.assigned)
        self.found.mentioned.update(uses.mentioned & {"__subclasses__"})
        if code.co_name not in ("__init__", "__post_init__"):
            self.found.attributes.update(uses.attributes)
        module = scope.get("__name__")
        own = source.digest(function) + self._token(
            (function.__defaults__, function.__kwdefaults__)
        )
        self._note(module, code.co_qualname, own)
        values = {name: scope[name] for name in uses.read if name in scope and name[:2] != "__"}
        if "globals" in uses.read:  # it may look any definition up by its name
            values |= {k: v for k, v in scope.items() if self._is_definition(v)}
        if attributes := vars(function).keys() - self._state.attributes - {"__wrapped__"}:
            values |= {f".{key}": vars(function)[key] for key in attributes if key[:2] != "__"}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                values[name] = cell.cell_contents
        values = {name: each for name, each in values.items() if name not in self._state.assigned}
        for name in uses.imports:
            if imported := self._import(name, scope.get("__package__")):
                values[f"import {name}"] = imported
        return " ".join([own, *self._bindings(module, values, uses, set())])

    def _bindings(
        self, module: str | None, values: dict[str, Any], uses: _Uses, seen: set[str]
    ) -> Iterator[str]:
        """Of one of the user's modules, only the members that the function mentions count."""
        for name, value in sorted(values.items()):
            if not isinstance(value, ModuleType):
                self._note(module, name, token := self._token(value))
                yield f"{name}={token}"
            elif not self._is_own(vars(value)):
                yield f"{name}={value.__name__}"
            elif value.__name__ not in seen:
                seen.add(value.__name__)
                wanted = vars(value).keys() if "getattr" in uses.read else uses.mentioned
                wanted = wanted - self._state.assigned - self._state.attributes
                members = {k: v for k, v in vars(value).items() if k in wanted and k[:2] != "__"}
                yield from self._bindings(value.__name__, members, uses, seen)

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
            elif not (_INTERNAL(name) or name in self._state.attributes or issubclass(kind, Enum)):
                members[name] = value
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
        if self._is_own_class(kind) or f"{kind.__module__}.{kind.__name__}" in _NAMESPACES:
            slots = _members(kind, MemberDescriptorType) if self._is_own_class(kind) else set()
            held = {name: getattr(value, name, None) for name in slots if name[:2] != "__"}
            held |= getattr(value, "__dict__", {})
            if is_dataclass(kind):
                held = {field.name: getattr(value, field.name, None) for field in fields(kind)}
            kept = held.keys() - self._state.attributes - _members(kind, cached_property)
            return self._token({name: held[name] for name in sorted(kept)})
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
