"""A digest of a function with all that it reaches in the user's own modules.

It is taken from the loaded objects, so it is of the code that runs, and is equal in any process.
Libraries count by name alone. Some globals cannot count by their values: state that the reached
code changes, objects such as a model, and ids that each process draws. Those count by the
statements that set them up, and by the files that those statements name.
"""

import ast
import inspect
import math
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from functools import cached_property, lru_cache
from hashlib import sha256
from importlib import import_module
from itertools import pairwise, product
from numbers import Number
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple, get_args
from uuid import UUID

from swarm._execution.file_states import existing, state_of, status_of
from swarm._util.own_code import PLAIN, is_library, is_users_module, nested
from swarm.app.changes import setup, source
from swarm.app.changes.source import short_hash
from swarm.app.changes.uses import COMPUTED, Uses, templates_in, uses_of

_SHOWN_BY_TEXT = (str, bytes, bytearray, Number, range, PurePath, date, time, timedelta, UUID)
_SHOWN_BY_REPR = re.compile(r"datetime.timezone|zoneinfo.ZoneInfo|builtins.slice|operator.*getter")
_SHOWN_BY_ATTRIBUTES = {
    "builtins.method": ("__func__", "__self__"),
    "builtins.property": ("fget", "fset"),
    "functools.cached_property": ("func",),
    "functools.partial": ("func", "args", "keywords"),
    "functools.partialmethod": ("func", "args", "keywords"),
    "functools.singledispatchmethod": ("dispatcher",),
    "re.Pattern": ("pattern", "flags"),
    "string.Template": ("template",),
}
_CACHES = {"functools._lru_cache_wrapper": "__wrapped__", "functools.cached_property": "func"}
_MAPPING_MODULES = frozenset({"builtins", "collections", "configparser"})
_NAMESPACES = frozenset({"argparse.Namespace", "types.SimpleNamespace"})
_INTERNAL = re.compile(r"_.*_|__annotate.*|_abc_.*|_is_.*protocol|model_.*").fullmatch
# In set-up statements, one to a line: a value that each process draws, or the clock as it is read.
_DRAWN = re.compile(
    r"\b(uuid[147]|getpid|gethostname|mkdtemp|token_hex|token_urlsafe|urandom)\("
    r"|\A[\w.]*\b(time|monotonic|perf_counter|now|utcnow)(_ns)?\([\w.]*\)(\n|\Z)"
)
_GIVEN = re.compile(r"environ|getenv|argv|parse_args|open\(|read_")
_CONTAINERS, _UNBOUND = (dict, list, set, deque), (ModuleType, type(None))
# Loggers and locks shape no result, however they are set up.
_HELPERS = ("logging", "loguru", "structlog", "rich.", "threading", "asyncio.locks")
_PROBES = frozenset({"exists", "isfile", "is_file", "FileNotFoundError"})
_FILE_NAME = re.compile(r"[^\s:]*\w\.[a-z]\w*")
_OPAQUE = "?"
_STATE = object()


class Code(NamedTuple):
    digest: str
    parts: dict[str, str]  # a digest of each function, class and constant, to name what changed
    texts: frozenset[str]  # of its constants, and its literals that may be patterns
    files: frozenset[str]  # those that its constants and literals name, and its defaults
    folders: frozenset[str]
    modules: frozenset[str] | None  # those that it covers, if it imports others by computed names
    templates: frozenset[tuple[str, str]]  # put around an argument, these may name a file
    keepers: frozenset[str]  # the names of the functions that may cache what they read
    optional: frozenset[str] | None  # if it tests for files, its texts that may be their names

    def other_modules(self) -> list[str]:
        """The files of the user's modules that it may have imported by computed names."""
        return [] if self.modules is None else _files_of_others(self.modules, len(sys.modules))


def of(function: Callable[..., Any], hints: Sequence[Any], loaded_by: float = math.inf) -> Code:
    """`hints` are its annotations, resolved: the classes in them shape its arguments.

    Data in a file that has changed since the time `loaded_by` is not what this process has.
    """
    walk = _Walk(function, hints, [])
    walk = _Walk(function, hints, walk.uses)  # only now is it known which names are state
    walk.texts |= {each for each in walk.literals if "*" in each}
    files, folders = _places(walk.texts | walk.literals)
    for (label, name), path in sorted(walk.loaded.items()):
        if name not in files and (status := status_of(path)):  # or it is watched as tasks run
            size, modified, _, content = state_of(path, status).split()
            state = (
                f"{size} {modified if content == '-' else content} {status.modified > loaded_by}"
            )
            walk.lines.append(state)
            walk.parts[f"{label} (which loads {os.path.basename(name)!r})"].add(state)
    parts = {name: short_hash(" ".join(sorted(texts)))[:8] for name, texts in walk.parts.items()}
    defaults = _texts(each.default for each in inspect.signature(function).parameters.values())
    modules = frozenset(walk.modules) if any(COMPUTED in u.imports for u in walk.uses) else None
    digest = short_hash("\n".join(walk.lines))
    templates = {("", ""), *walk.templates}
    inside = {(os.path.join(f, a.lstrip("/")), b) for f, (a, b) in product(folders, templates)}
    texts, keepers = frozenset(walk.texts), frozenset(walk.keepers)
    around, optional = frozenset(walk.templates | inside), None
    if any(_PROBES & uses.mentioned for uses in walk.uses):
        names = filter(_FILE_NAME.fullmatch, walk.texts | walk.literals)
        optional = frozenset(os.path.join(*pair) for pair in product({"", *folders}, names)) - files
    return Code(digest, parts, texts, files | defaults, folders, modules, around, keepers, optional)


class _Walk:
    """Describes each function and class that is reached, in a line. They refer by number."""

    def __init__(self, function: Any, hints: Sequence[Any], reached: list[Uses]) -> None:
        inner = inspect.unwrap(getattr(function, "func", function))
        self._home = getattr(inner, "__module__", None) or ""
        self._all = Uses._make(set().union(*(uses[at] for uses in reached)) for at in range(6))
        self._numbers: dict[int, int] = {}
        self._reached: list[Any] = []
        self._within: set[int] = set()
        self._omissions = 0  # how often a token has left something out
        self.uses: list[Uses] = []
        self.parts: dict[str, set[str]] = defaultdict(set)
        self.texts, self.literals, self.modules = set[str](), set[str](), {"__main__"}
        self.templates, self.keepers = set[tuple[str, str]](), set[str]()
        self.loaded: dict[tuple[str, str], str] = {}  # by a global and a file's name, its path
        self.lines = [self._token(function), *self._classes_in(*hints)]
        for each in self._reached:  # it grows along the way
            self.lines.append(self._class(each) if isinstance(each, type) else self._function(each))

    def _function(self, function: FunctionType) -> str:
        code, scope, uses = function.__code__, function.__globals__, uses_of(function.__code__)
        if code.co_name != "__init_subclass__":  # that runs on import, and fills a registry
            self.uses.append(uses)
        if uses.assigned or uses.changed or uses.keys:
            self.keepers.add(code.co_qualname)
        self.templates.update(templates_in(code))
        keywords = function.__kwdefaults__
        own = source.digest(function) + self._token((function.__defaults__, keywords))
        self._note(scope.get("__name__"), code.co_qualname, own)
        self.texts |= _texts([*(function.__defaults__ or ()), *(keywords or {}).values()])
        self.literals |= _texts(each for inner in nested(code) for each in inner.co_consts)
        values = {name: scope[name] for name in uses.read if name in scope and name[:2] != "__"}
        if "globals" in uses.read:  # it may look any definition up by its name
            values |= {k: v for k, v in scope.items() if self._is_definition(v)}
        values |= {f".{key}": each for key, each in vars(function).items() if key[:2] != "__"}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                values[name] = cell.cell_contents
        for name in uses.imports:
            if setup.own_file(name, scope.get("__package__")):
                with suppress(Exception):  # the function will meet the same error
                    values[f"import {name}"] = import_module(name, scope.get("__package__"))
        return " ".join([own, *self._bindings(scope, values, uses, set())])

    def _bindings(
        self, scope: dict[str, Any], values: dict[str, Any], uses: Uses, seen: set[str]
    ) -> Iterator[str]:
        """Of one of the user's modules, only the members that the function mentions count."""
        self.modules.add(module := str(scope.get("__name__")))
        for name, value in sorted(values.items()):
            if not isinstance(value, ModuleType) or name in self._all.assigned:
                if token := self._global(scope, name, value, is_member=module in seen):
                    self._note(module, name, token)
                    yield f"{name}={token}"
            elif not self._is_own(vars(value)):
                yield f"{name}={value.__name__}"
            elif value.__name__ not in seen:
                seen.add(value.__name__)
                wanted = vars(value).keys() if "getattr" in uses.read else uses.mentioned
                members = {k: v for k, v in vars(value).items() if k in wanted and k[:2] != "__"}
                yield from self._bindings(vars(value), members, uses, seen)

    def _global(self, scope: dict[str, Any], name: str, value: Any, is_member: bool) -> str:
        """By its value as far as that serves, and otherwise by the statements that set it up."""
        omissions = self._omissions
        constant = self._constant(value, name, *([f".{name}"] if is_member else []))
        token = "" if constant is _STATE else self._token(constant)
        is_whole = token and omissions == self._omissions
        is_helper = str(type(value).__module__).startswith(_HELPERS)
        if is_helper or (is_whole and not issubclass(type(value), _SHOWN_BY_TEXT)):
            return token
        counted = type(value).__name__  # its class is reached through the value
        statements = [s for s in setup.statements(scope, name) if getattr(s, "name", "") != counted]
        text = "\n".join(map(ast.unparse, statements))
        if is_whole:
            if not _DRAWN.search(text) or _GIVEN.search(text):
                self.texts |= _texts([value])
                return token
            token = ""
        is_cache = constant is _STATE and isinstance(value, _CONTAINERS)  # which is saved again
        loading = [s for s in statements if not (is_cache and isinstance(s, ast.FunctionDef))]
        options = list(_options_in(text))
        literals = setup.texts_in(loading).union(options)
        self.literals |= {each for each in literals if "*" in each}
        if type(value).__module__ == "sqlite3":  # it reads its file as it goes
            self.literals |= literals
        elif not inspect.getattr_static(value, "close", None):  # or it may be writing its file
            beside = os.path.dirname(scope.get("__file__") or "")
            for folder in (beside, ""):
                files = _places(literals, folder)[0]
                self.loaded |= {(name, each): os.path.join(folder, each) for each in files}
        words = [*source.words(statements), *options]
        return token + short_hash(" ".join(words)) if statements else token

    def _constant(self, value: Any, *names: str) -> Any:
        """What the reached code leaves alone of a value with these names, or else `_STATE`."""
        if not self._all.assigned.isdisjoint(names):
            return _STATE
        is_own = self._is_own_class(kind := type(value))
        keys = {key for name, key in self._all.keys if name in names}
        is_changed = not self._all.changed.isdisjoint(names)
        # The `add` or `update` of anything but a container is a function like any other.
        if not ((keys or is_changed) and issubclass(kind, _CONTAINERS if is_own else Sized)):
            return value
        self._omissions += 1
        if isinstance(value, dict) and not is_changed:
            return {key: each for key, each in value.items() if key not in keys}
        return kind if is_own else _STATE

    def _held(self, kind: type, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a class's or an instance's attributes that are constants."""
        kept, owners = {}, ["", *(base.__name__ for base in kind.__mro__)]
        for name, value in sorted(attributes.items()):
            if (constant := self._constant(value, *(f"{o}.{name}" for o in owners))) is _STATE:
                self._omissions += 1
            else:
                kept[name] = constant
        self.texts |= _texts(kept.values())
        return kept

    def _class(self, kind: type) -> str:
        members: dict[str, Any] = {}
        for name, value in vars(kind).items():
            method = getattr(value, "__wrapped__", value) if callable(value) else value
            if isinstance(method, FunctionType) and not name.startswith("__annotate"):
                is_generated = method.__code__.co_qualname.startswith("__create_fn__")  # dataclass
                if self._is_own(method.__globals__) and not is_generated:
                    members[name] = value
            elif not (_INTERNAL(name) or issubclass(kind, Enum)):
                members |= self._held(kind, {name: value})
        if issubclass(kind, Enum):
            members |= {name: member.value for name, member in kind.__members__.items()}
        tokens = {name: self._token(value) for name, value in sorted(members.items())}
        line = [f"{name}={token}" for name, token in tokens.items() if token != _OPAQUE]
        line += map(self._token, kind.__bases__)
        if "__subclasses__" in self._all.mentioned:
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
        text = None
        if id(value) not in self._within:
            self._within.add(id(value))
            with suppress(Exception):  # a proxy or a lazy object may raise anything
                text = self._describe(value, type(value))
            self._within.discard(id(value))
        if text is None:
            self._omissions += not str(type(value).__module__).startswith("swarm.")
            return _OPAQUE
        return text if len(text) <= 40 else short_hash(text)

    def _describe(self, value: Any, kind: type) -> str | None:
        if kind in PLAIN:
            return ascii(value)
        if self._is_definition(value):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._reached)
                self._reached.append(value)
            return f"#{self._numbers[id(value)]}"
        if not issubclass(kind, type) and (content := self._content(value, kind)) is not None:
            return f"{self._token(kind)}({content})"
        return str(value.__name__) if issubclass(kind, type) or inspect.isroutine(value) else None

    def _content(self, value: Any, kind: type) -> str | None:
        """What a value holds, or None if it is not plain data."""
        library = kind.__module__.partition(".")[0]
        name = f"{library}.{kind.__name__}"
        if name in _CACHES and (code := getattr(getattr(value, _CACHES[name]), "__code__", None)):
            self.keepers.add(code.co_qualname)
        if issubclass(kind, Enum):
            return str(value.name)
        if issubclass(kind, _SHOWN_BY_TEXT):
            return ascii(str(value))
        if _SHOWN_BY_REPR.fullmatch(name):
            return ascii(value)
        if name in _SHOWN_BY_ATTRIBUTES:
            return self._token([getattr(value, each) for each in _SHOWN_BY_ATTRIBUTES[name]])
        if issubclass(kind, set | frozenset):
            return ",".join(sorted(map(self._token, value)))
        if issubclass(kind, list | tuple | deque):
            is_flat = PLAIN.issuperset(map(type, value))
            return ascii(list(value)) if is_flat else ",".join(map(self._token, value))
        if issubclass(kind, dict) or (issubclass(kind, Mapping) and library in _MAPPING_MODULES):
            factory = value.default_factory if kind is defaultdict else None
            return self._token((list(value), list(value.values()), factory))
        if issubclass(kind, BuiltinMethodType) and type(value.__self__) not in _UNBOUND:
            return self._token((value.__name__, value.__self__))
        if kind is FunctionType and hasattr(value, "registry"):  # from singledispatch
            return self._token(value.registry)
        if library == "numpy" and hasattr(kind, "tobytes"):
            is_raw = not value.dtype.hasobject
            data = sha256(value.ravel().view("u1")).digest() if is_raw else value.tolist()
            return self._token((str(value.dtype), value.shape, data))
        if name in ("pandas.DataFrame", "pandas.Series"):
            rows = sys.modules["pandas"].util.hash_pandas_object(value).to_numpy()
            return self._token((list(getattr(value, "columns", ())), rows))
        if name in ("polars.DataFrame", "polars.Series"):
            table = sys.modules["polars"].DataFrame(value)
            return self._token((str(table.schema), [each.to_list() for each in table]))
        if self._is_own_class(kind) or name in _NAMESPACES:
            return self._token(self._held(kind, _attributes(value, kind)))
        wrapped = inspect.getattr_static(value, "__wrapped__", None)  # as by any decorator
        return None if wrapped is None else self._token(value.__wrapped__)

    def _note(self, module: str | None, name: str, text: str) -> None:
        name = name.rpartition("<locals>.")[2]
        self.parts[name if module == self._home else f"{module}.{name}"].add(
            re.sub(r"#\d+", "#", text)
        )

    def _is_definition(self, value: object) -> bool:
        if type(value) is FunctionType:
            return self._is_own(value.__globals__)
        return issubclass(type(value), type) and self._is_own_class(value)

    def _is_own_class(self, kind: Any) -> bool:
        module = sys.modules.get(kind.__module__)
        return self._is_own(vars(module) if module else {"__name__": kind.__module__})

    def _is_own(self, scope: Mapping[str, Any]) -> bool:
        """Whether a module is in the function's own package, or outside every library."""
        name = str(scope.get("__name__"))
        if name == "__main__" or name.partition(".")[0] == self._home.partition(".")[0]:
            return True
        path = scope.get("__file__") or next(iter(scope.get("__path__") or ()), None)
        return isinstance(path, str) and not is_library(path)


def _options_in(statements: str) -> Iterator[str]:
    """The words of the command line that they take, as `sys.argv[1]` or as `args.model`."""
    for place in map(int, re.findall(r"argv\[(\d+)]", statements)):
        yield from sys.argv[place : place + 1]
    words = [part for word in sys.argv[1:] for part in word.split("=", 1)]
    for option, value in pairwise([*words, "--"]) if "parse_" in statements else ():
        short = re.search(rf"'{re.escape(option)}', '(--[\w-]+)'", statements)
        name = (short[1] if short else option).replace("-", "_")
        if name[:2] == "__" and re.search(rf"\.{re.escape(name[2:])}\b(?!\()", statements):
            is_switch = re.search(rf"'{re.escape(option)}'.*action='(store_.|count)", statements)
            yield from (name, "" if is_switch else value)


def _attributes(value: Any, kind: type) -> dict[str, Any]:
    """An instance's, less those that are computed when first read."""
    if is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in fields(kind)}
    members = {name: type(each) for base in kind.__mro__ for name, each in vars(base).items()}
    slots = (name for name in members if members[name] is MemberDescriptorType and name[:2] != "__")
    held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return {name: each for name, each in held.items() if members.get(name) is not cached_property}


def _texts(values: Iterable[Any]) -> set[str]:
    return {str(each) for each in values if issubclass(type(each), str | PurePath)}


def _places(texts: set[str], root: str = "") -> tuple[frozenset[str], frozenset[str]]:
    """The files and the folders that these name, the files also inside those folders."""
    is_folder = {name: os.path.isdir(os.path.join(root, name)) for name in existing(texts, root)}
    folders = frozenset(filter(is_folder.get, is_folder))
    names = [*is_folder, *(os.path.join(*pair) for pair in product(folders, texts))]
    return frozenset(each for each in names if os.path.isfile(os.path.join(root, each))), folders


@lru_cache(maxsize=16)
def _files_of_others(covered: frozenset[str], count_of_modules: int) -> list[str]:
    others = filter(is_users_module, sys.modules.keys() - covered)
    return sorted(str(sys.modules[name].__file__) for name in others)
