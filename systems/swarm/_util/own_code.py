"""The user's own code: telling it from that of libraries, and names that its bytecode hides."""

import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})  # types with no parts
_BEFORE_A_NAME = {"query": "@", "eval": "@", "sql": r"\b(?:from|join)\s+"}  # by method


def is_users_module(name: str) -> bool:
    """Whether it is the main script or a source file that is not an installed library's."""
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if issubclass(type(module), ModuleType) else None
    if not isinstance(file, str):
        return name == "__main__"
    return file.endswith(".py") and not is_library(file)


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and all that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def names_in_queries(outer: CodeType) -> set[str]:
    """The variables that it names only in texts, as in pandas' `query("a > @limit")` or in SQL."""
    names = set[str]()
    for code in nested(outer):
        for method in _BEFORE_A_NAME.keys() & code.co_names:
            for text in (each for each in code.co_consts if type(each) is str):
                names.update(re.findall(rf"(?i){_BEFORE_A_NAME[method]}([a-z_]\w*)", text))
    return names


@cache
def is_library(path: str) -> bool:
    """Whether a module's origin is in Python itself, in swarm or in an installed package."""
    real, roots = Path(path).resolve(), (sysconfig.get_path("stdlib"), Path(__file__).parents[1])
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(real.parts)
    is_standard = path in ("built-in", "frozen")
    return is_installed or is_standard or any(real.is_relative_to(Path(r).resolve()) for r in roots)
