"""Telling the user's own code from that of libraries."""

import os
import sys
import sysconfig
from functools import cache
from types import ModuleType

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})  # types with no parts


def is_users_module(name: str) -> bool:
    """Whether it is the main script or a source file that is not an installed library's."""
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if issubclass(type(module), ModuleType) else None
    if not isinstance(file, str) or name.partition(".")[0] == "swarm":
        return name == "__main__"
    is_installed = file.startswith(_standard_library()) or "-packages/" in file
    return file.endswith(".py") and not is_installed


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib") + os.sep
