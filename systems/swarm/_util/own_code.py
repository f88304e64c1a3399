"""Telling the user's own code from that of libraries."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})  # types with no parts


def is_users_module(name: str) -> bool:
    """Whether it is the main script or a source file that is not an installed library's."""
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if issubclass(type(module), ModuleType) else None
    if not isinstance(file, str):
        return name == "__main__"
    return file.endswith(".py") and not is_library(file)


@cache
def is_library(path: str) -> bool:
    """Whether a module's origin is in Python itself, in swarm or in an installed package."""
    real, roots = Path(path).resolve(), (sysconfig.get_path("stdlib"), Path(__file__).parents[1])
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(real.parts)
    is_standard = path in ("built-in", "frozen")
    return is_installed or is_standard or any(real.is_relative_to(Path(r).resolve()) for r in roots)
