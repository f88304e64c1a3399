"""The statements that set a global up, found in its module's source.

They are its assignments, the statements that then change it, such as `model.fit(rows)`, and the
same for each name and function in those. What follows the module's last named map is left out.
"""

import ast
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from typing import Any, NamedTuple

from swarm._util.own_code import is_library
from swarm.app.changes import source

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
# Any other method that is called as a statement is taken to change its object.
_ONLY_READS = re.compile(
    r"(predict|score|summary|head|tail|info|describe|show|plot|print|get|save|dump|write|close)"
    r"(_.*)?|to_.*"
)


class _Names(NamedTuple):
    """By name, what a module does outside its functions and classes."""

    assigned: dict[str, list[ast.AST]]
    changed: dict[str, list[ast.AST]]
    imported: dict[str, tuple[str, str | None]]  # a module, and the name that is taken from it


def statements(scope: Mapping[str, Any], name: str) -> list[ast.AST]:
    return list(_follow(scope.get("__file__"), scope.get("__package__"), name, set()))


def _follow(
    file: str | None, package: str | None, first: str, seen: set[tuple[str | None, str]]
) -> Iterator[ast.AST]:
    module, names = _Names({}, {}, {}), [first]
    for part in map(_names_in, source.texts_of(file)):  # a later cell replaces what it assigns
        module.assigned.update(part.assigned)
        module.imported.update(part.imported)
        for name in part.assigned.keys() | part.changed.keys():
            earlier = [] if name in part.assigned else module.changed.get(name, [])
            module.changed[name] = earlier + part.changed.get(name, [])
    for dotted in names:  # it grows along the way
        name, _, attribute = dotted.partition(".")
        origin, taken = module.imported.get(name, ("", ""))
        if (key := (file, dotted if origin else name)) in seen:
            continue
        seen.add(key)
        changes = [] if taken is None else module.changed.get(name, [])  # a module is not set up
        for node in [*module.assigned.get(name, ()), *changes]:
            yield node
            names += sorted(_read_by(node))
        for inner, member in ((origin, taken or attribute), (f"{origin}.{taken}", attribute)):
            if origin and member and (path := own_file(inner, package)):
                inside = resolve_name(inner, package)
                inside = inside if path.endswith("__init__.py") else inside.rpartition(".")[0]
                yield from _follow(path, inside, member, seen)


def own_file(module: str, package: str | None) -> str | None:
    """Where a module is, unless it is a library's. Only the packages above it are imported."""
    with suppress(Exception):  # it is no module, or the function will meet the same error
        name = resolve_name(module, package)
        for each in (name.partition(".")[0], name):
            spec: Any = find_spec(each)
            path = spec.origin or next(iter(spec.submodule_search_locations))
            if is_library(path) and each.partition(".")[0] != (package or "").partition(".")[0]:
                return None
        return str(path)
    return None


@lru_cache(maxsize=256)
def _names_in(text: str | bytes) -> _Names:
    found = _Names(defaultdict(list), defaultdict(list), {})
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        nodes = list(_outside_definitions(ast.parse(text), {}))
        maps = (n.lineno for n, _ in nodes if isinstance(n, ast.keyword) and n.arg == "job")
        last_map = max(maps, default=math.inf)
        for node, headers in nodes:
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                found.imported.update({a.asname or a.name: (module, a.name) for a in node.names})
            elif isinstance(node, ast.Import):
                found.imported.update({a.asname or a.name: (a.name, None) for a in node.names})
            elif isinstance(node, _DEFINITIONS):
                found.assigned[node.name].append(node)
            for target, value in _effects(node) if isinstance(node, ast.stmt) else ():
                around = [headers[name] for name in sorted(_read_by(value) & headers.keys())]
                for name in _stored_in(target):
                    found.assigned[name] += [value, *around]
                if (owner := _owner_of(target)) and getattr(node, "lineno", 0) < last_map:
                    found.changed[owner] += [target, value, *around]
    return found


def _outside_definitions(
    node: ast.AST, headers: dict[str, ast.expr]
) -> Iterator[tuple[ast.AST, dict[str, ast.expr]]]:
    """Each node, with what the `for` and `with` statements around it bind their names to."""
    yield node, headers
    if isinstance(node, ast.For):
        headers = headers | dict.fromkeys(_stored_in(node.target), node.iter)
    for item in node.items if isinstance(node, ast.With) else ():
        headers = headers | dict.fromkeys(_stored_in(item), item.context_expr)
    for child in ast.iter_child_nodes(node) if not isinstance(node, _DEFINITIONS) else ():
        if not isinstance(child, ast.BinOp):  # a long sum nests deeply, and has no statement
            yield from _outside_definitions(child, headers)


def _effects(node: ast.stmt) -> list[tuple[ast.expr, ast.expr]]:
    """What it assigns to or calls a method of, each with the value or the call."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            return list(zip(targets, values, strict=False))
        case ast.Assign(targets, value):
            return [(target, value) for target in targets]
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.AugAssign(target, _, value):
            return [(target, value)]
        case ast.Expr(ast.Call(ast.Attribute(_, method) as target) as call):
            return [] if _ONLY_READS.fullmatch(method) else [(target, call)]
    return []


def _owner_of(target: ast.expr) -> str | None:
    """The `a` of `a.b`, `a[0]` or `a.b().c`."""
    node = target
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) and node is not target else None


def _stored_in(node: ast.AST) -> list[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def _read_by(node: ast.AST) -> set[str]:
    """The names that are not its own, each also as `name.attribute` if it is used so."""
    parts = list(ast.walk(node))
    own = {*_stored_in(node), *(part.arg for part in parts if isinstance(part, ast.arg))}
    own.difference_update(*(part.names for part in parts if isinstance(part, ast.Global)))
    names = {part.id for part in parts if isinstance(part, ast.Name)} - own
    return names | {
        f"{part.value.id}.{part.attr}"
        for part in parts
        if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name)
        if part.value.id in names
    }
