"""The settings that a program has made in libraries.

Most are in a library's globals, and travel like those of the user's modules. For the rest, each
well-known library has an entry that reads and writes them.
"""

import dis
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from swarm._util.own_code import PLAIN, is_users_module

_SETTER = re.compile(r"(set|use|configure|enable|disable)(_|$)")

_Values = dict[str, Any]


class _Library(NamedTuple):
    read: Callable[[Any], _Values]  # both are given the module
    write: Callable[[Any, str, Any], object]


def options(library: str, homes: set[str]) -> Iterator[tuple[str, Any]]:
    """The module's globals that a program may have set, directly or through one of its setters.

    The modules that define those setters are added to `homes`.
    """
    module, package = sys.modules[library], library.partition(".")[0]
    if package in ("sys", "builtins", "swarm") or not issubclass(type(module), ModuleType):
        return
    scope, is_standard = dict(vars(module)), package in sys.stdlib_module_names
    steps: list[dis.Instruction] = []
    for name, setter in scope.items():
        if not is_standard and type(setter) is FunctionType and _SETTER.match(name):
            homes.add(setter.__globals__.get("__name__", ""))
            steps += dis.get_instructions(setter) if setter.__globals__ is vars(module) else ()
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    for name, value in scope.items():
        kind, is_hidden = type(value), name.startswith("_") and name not in loaded
        if name in assigned:
            yield name, value
        elif is_hidden or name.startswith("__"):
            continue
        elif kind in PLAIN or (kind is FunctionType and is_users_module(value.__module__)):
            yield name, value
        elif not (is_standard or callable(value)):
            if kind is dict and _are_plain(value):
                yield name, value
            with suppress(AttributeError):
                if _are_plain(attributes := object.__getattribute__(value, "__dict__")):
                    yield from ((f"{name}.{key}", each) for key, each in attributes.items())


def _are_plain(values: _Values) -> bool:
    return PLAIN.issuperset(map(type, values.values()))


def read() -> dict[str, bytes]:
    """Those of the loaded libraries, each in a pickle that a runner loads only with the library."""
    loaded = [name for name in _LIBRARIES if sys.modules.get(name)]
    return {name: cloudpickle.dumps(_LIBRARIES[name].read(sys.modules[name])) for name in loaded}


def reader(library: str) -> Callable[[], _Values] | None:
    """Reads a loaded library's settings. Not those of `warnings`, since imports add to them."""
    is_known = library in _LIBRARIES and library != "warnings" and sys.modules.get(library)
    return partial(_LIBRARIES[library].read, sys.modules[library]) if is_known else None


class Settings:
    """In a runner: gives a library the program's settings, at once or when it is imported."""

    def __init__(self, pickles: dict[str, bytes]) -> None:
        self._pickles = pickles
        self._changes: list[tuple[str, str, Any]] = []
        for name in [name for name in pickles if name in sys.modules]:
            self._write(name, pickles.pop(name))
        sys.meta_path.insert(0, self)

    def write_again(self) -> None:
        """A module that was imported meanwhile may have set what the program went on to change."""
        for name, key, value in self._changes:
            _LIBRARIES[name].write(sys.modules[name], key, value)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not (pickled := self._pickles.pop(name, None)):
            return None
        spec: Any = find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_write(module: Any) -> None:
            execute(module)
            self._write(name, pickled)

        spec.loader.exec_module = execute_and_write
        return spec  # type: ignore[no-any-return]

    def _write(self, name: str, pickled: bytes) -> None:
        module, library = sys.modules[name], _LIBRARIES[name]
        own = library.read(module)
        for key, value in pickle.loads(pickled).items():
            if key not in own or own[key] != value:
                library.write(module, key, value)
                self._changes.append((name, key, value))


def _accessors(**setters: str) -> _Library:
    """Each keyword is a getter. If that returns a dict, its setter takes keywords."""

    def write(module: Any, getter: str, value: Any) -> None:
        setter = getattr(module, setters[getter])
        setter(**value) if type(value) is dict else setter(value)

    return _Library(lambda m: {name: getattr(m, name)() for name in setters.keys() & dir(m)}, write)


def _read_filters(module: Any) -> _Values:
    """Categories go by name, so that a runner imports no library for their sake."""
    return {"": [(*f[:2], (f[2].__module__, f[2].__name__), *f[3:]) for f in module.filters]}


def _write_filters(module: Any, _: str, filters: list[tuple[Any, ...]]) -> None:
    module.filters[:0] = [
        (action, message, category, *place)
        for action, message, (home, name), *place in filters
        if (category := getattr(sys.modules.get(home), name, None))
    ]


def _read_decimal(decimal: Any) -> _Values:
    """Without the context's flags, which arithmetic sets."""
    context, names = decimal.getcontext(), ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
    return {name: getattr(context, name) for name in names} | {"traps": dict(context.traps)}


def _read_pandas(pandas: Any) -> _Values:
    options, groups = {}, [("", pandas.options)]
    with warnings.catch_warnings(action="ignore"):  # of those that are deprecated
        for prefix, group in groups:
            for name in dir(group):
                if type(value := getattr(group, name)) is type(group):
                    groups.append((f"{prefix}{name}.", value))
                else:
                    options[prefix + name] = value
    return options


_LIBRARIES = {
    "sys": _accessors(
        getrecursionlimit="setrecursionlimit", get_int_max_str_digits="set_int_max_str_digits"
    ),
    "csv": _accessors(field_size_limit="field_size_limit"),
    "decimal": _Library(_read_decimal, lambda m, key, value: setattr(m.getcontext(), key, value)),
    "socket": _accessors(getdefaulttimeout="setdefaulttimeout"),
    "locale": _Library(
        lambda m: {"": m.setlocale(m.LC_ALL)}, lambda m, _, v: m.setlocale(m.LC_ALL, v)
    ),
    "warnings": _Library(_read_filters, _write_filters),
    "numpy": _accessors(geterr="seterr", get_printoptions="set_printoptions"),
    "pandas": _Library(_read_pandas, lambda m, key, value: m.set_option(key, value)),
    "sklearn": _accessors(get_config="set_config"),
    "mpmath": _Library(
        lambda m: {"prec": m.mp.prec}, lambda m, key, value: setattr(m.mp, key, value)
    ),
    "jax": _Library(
        lambda m: dict(m.config.values), lambda m, key, value: m.config.update(key, value)
    ),
    # A backend that has yet to be chosen is a bare object, and looking it up would choose one.
    "matplotlib": _Library(
        lambda m: {
            key: value for key, value in dict.items(m.rcParams) if type(value) is not object
        },
        lambda m, key, value: m.use(value) if key == "backend" else m.rcParams.update({key: value}),
    ),
    "torch": _accessors(
        get_default_dtype="set_default_dtype",
        get_default_device="set_default_device",
        get_float32_matmul_precision="set_float32_matmul_precision",
        get_deterministic_debug_mode="set_deterministic_debug_mode",
        get_num_threads="set_num_threads",
        is_grad_enabled="set_grad_enabled",
    ),
}
