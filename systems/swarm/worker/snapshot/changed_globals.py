"""The globals of the user's modules that a fresh import would not bring back.

One rule finds them: the module's source sets the name once, to a literal, and it now has another
value. That covers `config.LIMIT = 5` in a script, and a `model = None` that a function has set.
"""

import ast
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

Changed = list[tuple[str, str, Any]]  # the module, the name and the value


def find(module_names: Iterable[str]) -> Changed:
    """In these modules, and in those that they use, unless they are installed libraries."""
    changed: Changed = []
    queue, seen = list(module_names), {"__main__"}
    for name in queue:
        if name not in seen and (path := _users_file(name)):
            scope = dict(vars(sys.modules[name]))
            queue += filter(None, map(_module_of, scope.values()))
            changed += [(name, key, scope[key]) for key in _changed_names(path, scope)]
        seen.add(name)
    return changed


def restore(changed: Changed) -> None:
    for module, name, value in changed:
        scope = vars(import_module(module))
        imported: Any = scope.get(name)
        if type(imported) is type(value) and type(value) in (dict, list, set):
            imported.clear()  # in place, since other modules may have imported it by name
            (imported.extend if type(value) is list else imported.update)(value)
        else:
            scope[name] = value


def _users_file(name: str) -> Path | None:
    file = vars(sys.modules[name]).get("__file__") if name in sys.modules else None
    if name.partition(".")[0] == "swarm" or not str(file).endswith(".py"):
        return None
    path = Path(str(file))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return None if is_installed or path.is_relative_to(sysconfig.get_path("stdlib")) else path


def _module_of(value: object) -> str | None:
    if issubclass(type(value), ModuleType):
        return vars(value).get("__name__")
    return value.__module__ if issubclass(type(value), type | FunctionType) else None


def _changed_names(path: Path, scope: dict[str, Any]) -> Iterator[str]:
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError):  # it has been edited since, which importing it will report
        return
    code = [s for s in body if not isinstance(s, ast.FunctionDef | ast.AsyncFunctionDef)]
    names = (node for each in code for node in ast.walk(each) if isinstance(node, ast.Name))
    stores = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
    for statement in code:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value and stores[name] == 1 and name in scope and _differs(scope[name], value):
                    yield name


def _differs(value: object, expression: ast.expr) -> bool:
    try:
        literal = ast.literal_eval(expression)
    except (ValueError, TypeError):
        return False
    with suppress(Exception):  # comparing with an array raises
        return not (type(value) is type(literal) and value == literal)
    return True
