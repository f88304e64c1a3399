"""Settings that a program makes by calling a library, and that change what its functions return."""

import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class _Setting(NamedTuple):
    module: str
    read: Callable[[Any], object]  # both are given the module
    write: Callable[[Any, Any], object]


def read() -> dict[int, object]:
    """Those of the libraries that are loaded."""
    return {number: setting.read(module) for number, setting, module in _loaded()}


def write(values: dict[int, object]) -> None:
    for number, setting, module in _loaded():
        if number in values:
            setting.write(module, values[number])


def _loaded() -> Iterator[tuple[int, _Setting, object]]:
    for number, setting in enumerate(_SETTINGS):
        if module := sys.modules.get(setting.module):
            yield number, setting, module


def _value(module: str, getter: str, setter: str) -> _Setting:
    return _Setting(module, lambda m: getattr(m, getter)(), lambda m, v: getattr(m, setter)(v))


def _keywords(module: str, getter: str, setter: str) -> _Setting:
    return _Setting(module, lambda m: getattr(m, getter)(), lambda m, v: getattr(m, setter)(**v))


def _read_filters(module: Any) -> list[tuple[Any, ...]]:
    """Categories go by name, so that a runner imports no library for their sake."""
    return [(*f[:2], (f[2].__module__, f[2].__name__), *f[3:]) for f in module.filters]


def _write_filters(module: Any, filters: list[tuple[Any, ...]]) -> None:
    module.filters[:0] = [
        (action, message, category, *place)
        for action, message, (home, name), *place in filters
        if (category := getattr(sys.modules.get(home), name, None))
    ]


def _read_options(pandas: Any) -> dict[str, object]:
    options, groups = {}, [("", pandas.options)]
    with warnings.catch_warnings(action="ignore"):  # of those that are deprecated
        for prefix, group in groups:
            for name in dir(group):
                if type(value := getattr(group, name)) is type(group):
                    groups.append((f"{prefix}{name}.", value))
                else:
                    options[prefix + name] = value
    return options


def _write_options(pandas: Any, options: dict[str, object]) -> None:
    for name, own in _read_options(pandas).items():
        if options.get(name, own) != own:
            pandas.set_option(name, options[name])


_SETTINGS = (
    _value("sys", "getrecursionlimit", "setrecursionlimit"),
    _value("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    _value("csv", "field_size_limit", "field_size_limit"),
    _value("decimal", "getcontext", "setcontext"),
    _value("socket", "getdefaulttimeout", "setdefaulttimeout"),
    _Setting("locale", lambda m: m.setlocale(m.LC_ALL), lambda m, v: m.setlocale(m.LC_ALL, v)),
    _keywords("numpy", "geterr", "seterr"),
    _keywords("sklearn", "get_config", "set_config"),
    _Setting("pandas", _read_options, _write_options),
    _Setting("warnings", _read_filters, _write_filters),
)
