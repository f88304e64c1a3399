"""The statements that set a global up, found in its module's source.

They are its assignments, the statements that change it, such as `model.fit(rows)`, the conditions
and loops around those, and in turn what set up each name and function in them.
"""

import ast
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from itertools import count
from typing import Any, NamedTuple

from swarm._util.own_code import is_library
from swarm.app.changes import source

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Scope = dict[str, str]  # what local names stand for: a global's name, or a key of their own
_DEEPEST_CALL = 3
# A method whose result is dropped is taken to change its object, unless it only reads. One whose
# result is kept is taken to leave it alone, unless it fits or loads it.
_ONLY_READS = re.compile(
    r"(predict|transform|score|evaluate|summary|head|tail|info|describe|show|plot|print|get"
    r"|save|dump|write|close)(_.*)?|to_.*"
)
_FITS = re.compile(r"(fit|partial_fit|train|load)(_.*)?")
_OUTPUTS = re.compile(
    r"(save|dump|write)(_.*)?|to_(csv|json|parquet|pickle|excel)|print|exists|is_?file"
    r"|basicConfig|.*FileHandler|.*[lL]ogg(er|ing).*|debug|info|warning|error|exception|critical"
)


class _Part(NamedTuple):
    node: ast.AST
    reads: list[tuple[str, str]]  # a name or a key, and an attribute of it or ""


class _Step(NamedTuple):
    cell: int
    at: int  # its place in the order in which the module runs
    assigns: bool
    parts: list[_Part]


def statements(scope: Mapping[str, Any], name: str) -> list[ast.AST]:
    return list(_follow(scope.get("__file__"), scope.get("__package__"), name, set()))


def texts_in(nodes: Sequence[ast.AST]) -> set[str]:
    """Those that may name a file which the statements load."""
    used = {each.attr for n in nodes for each in ast.walk(n) if isinstance(each, ast.Attribute)}
    parts = (part for node in nodes for part in _inputs(node, used))
    return {p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)}


def _follow(
    file: str | None, package: str | None, first: str, seen: set[object]
) -> Iterator[ast.AST]:
    module, wanted = _module_of(tuple(source.texts_of(file))), [(first, "", math.inf)]
    for name, attribute, before in wanted:  # it grows along the way
        for step in module.steps_of(name, before):
            if (key := (file, name, step.at)) not in seen:
                seen.add(key)
                for node, reads in step.parts:
                    yield node
                    is_late = any(isinstance(p, _Function | ast.Lambda) for p in ast.walk(node))
                    wanted += [(*read, math.inf if is_late else step.at) for read in reads]
        origin, taken = module.imported.get(name, ("", ""))
        for inner, member in ((origin, taken or attribute), (f"{origin}.{taken}", attribute)):
            if origin and member and (inner, member) not in seen:
                seen.add((inner, member))
                if path := own_file(inner, package):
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


class _Module:
    """What a file, or a notebook's cells, do to each name, also in the functions that they call."""

    def __init__(self, texts: Sequence[str | bytes]) -> None:
        self.imported: dict[str, tuple[str, str]] = {}  # a module, and the name taken from it
        self._steps: dict[str, list[_Step]] = defaultdict(list)
        self._functions: dict[str, _Function] = {}
        self._places, self._cell = count(), 0
        for text in texts:
            self._cell, self._last_map = self._cell + 1, math.inf
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                self._run(ast.parse(text), {}, [], 0)

    def steps_of(self, name: str, before: float) -> list[_Step]:
        """From the last cell that assigns it. Changes after the last named map affect none."""
        if self.imported.get(name, ("", "?"))[1] == "":
            return []  # a module, whose calls are not its set-up
        steps = [step for step in self._steps.get(name, ()) if step.at < before]
        first = max((step.cell for step in steps if step.assigns), default=0)
        return [s for s in steps if s.cell >= first and (s.assigns or s.at < self._last_map)]

    def _run(self, node: ast.AST, scope: _Scope, around: list[_Part], depth: int) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._note(scope.get(node.name, node.name), True, [_part(node, scope)])
                if not (depth or isinstance(node, ast.ClassDef)):
                    self._functions[node.name] = node
                return
            case ast.ImportFrom(module, names, level):
                origin = "." * level + (module or "")
                self.imported |= {each.asname or each.name: (origin, each.name) for each in names}
            case ast.Import(names):
                self.imported |= {each.asname or each.name: (each.name, "") for each in names}
            case ast.If(test) | ast.While(test):
                around = [*around, _part(test, scope)]
            case ast.For(target, items):
                around = [*around, _part(items, scope)]
                scope = scope | dict.fromkeys(_stored_in(target), "")
            case ast.With(opened):
                for each in (each for each in opened if each.optional_vars):
                    around = [*around, _part(each.context_expr, scope)]
                    scope = scope | dict.fromkeys(_stored_in(each), "")
            case ast.keyword("job"):
                self._last_map = next(self._places)
            case ast.Call(ast.Name(name)) if name in self._functions and depth < _DEEPEST_CALL:
                self._call(self._functions[name], node, scope, around, depth)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.BinOp):  # a long sum nests deeply
                self._run(child, scope, around, depth)
        for target, value in _effects(node):
            for name in _stored_in(target):
                self._note(scope.get(name, name), True, [_part(value, scope), *around])
            if owner := _owner_of(target):
                parts = [_Part(target, []), _part(value, scope), *around]
                self._note(scope.get(owner, owner), False, parts)

    def _call(
        self, function: _Function, call: ast.Call, outer: _Scope, around: list[_Part], depth: int
    ) -> None:
        at = next(self._places)
        scope = {name: f"{name}@{at}" for name in _locals_of(function)}
        given = dict(zip((each.arg for each in function.args.args), call.args, strict=False))
        for name, value in (given | {k.arg: k.value for k in call.keywords if k.arg}).items():
            if isinstance(value, ast.Name):
                scope[name] = outer.get(value.id, value.id)
            else:
                self._note(f"{name}@{at}", True, [_part(value, outer)])
        for statement in function.body:
            self._run(statement, scope, around, depth + 1)

    def _note(self, name: str, assigns: bool, parts: list[_Part]) -> None:
        if name:
            self._steps[name].append(_Step(self._cell, next(self._places), assigns, parts))


_module_of = lru_cache(maxsize=64)(_Module)


def _effects(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    """What it assigns to or changes by a method, each with the value or the call."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            return list(zip(targets, values, strict=False))
        case ast.Assign(targets, value):
            return [(target, value) for target in targets]
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.AugAssign(target, _, value):
            return [(target, value)]
        case ast.Call(ast.Attribute(_, method) as target) if _FITS.fullmatch(method):
            return [(target, node)]
        case ast.Expr(ast.Call(ast.Attribute(_, method) as target) as call):
            is_noted = _FITS.fullmatch(method)
            return [] if is_noted or _ONLY_READS.fullmatch(method) else [(target, call)]
    return []


def _owner_of(target: ast.expr) -> str | None:
    """The `a` of `a.b`, `a[0]` or `a.b().c`."""
    node = target
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) and node is not target else None


def _part(node: ast.AST, scope: _Scope) -> _Part:
    own, reads = _locals_of(node), set[tuple[str, str]]()
    for each in _inputs(node):
        match each:
            case ast.Name(name) if name not in own:
                reads.add((scope.get(name, name), ""))
            case ast.Attribute(ast.Name(name), attribute) if name not in own:
                reads.add((scope.get(name, name), attribute))
    return _Part(node, sorted(reads, key=lambda read: (read[0].partition("@")[0], read[1])))


def _inputs(node: ast.AST, used: Container[str] = ()) -> Iterator[ast.AST]:
    """Its nodes, but for logging, writing, tests for files, and options or fields not `used`."""
    nodes = [node]
    for each in nodes:
        if isinstance(each, ast.Call):
            name = getattr(each.func, "attr", None) or getattr(each.func, "id", "")
            texts = (
                getattr(a, "value", a) for a in [*each.args, *(k.value for k in each.keywords)]
            )
            writes = name == "open" and any(re.fullmatch("[wax][bt+]*", str(t)) for t in texts)
            if writes or _OUTPUTS.fullmatch(name):
                continue
            options = (str(getattr(a, "value", "")).lstrip("-") for a in each.args)
            if name == "add_argument" and not any(o.replace("-", "_") in used for o in options):
                continue
        yield each
        for child in ast.iter_child_nodes(each):
            is_field = isinstance(each, ast.ClassDef) and isinstance(child, ast.AnnAssign)
            if not is_field or any(name in used for name in _stored_in(child)):
                nodes.append(child)


def _stored_in(node: ast.AST) -> list[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def _locals_of(node: ast.AST) -> set[str]:
    parts = list(ast.walk(node))
    own = {*_stored_in(node), *(part.arg for part in parts if isinstance(part, ast.arg))}
    return own.difference(*(part.names for part in parts if isinstance(part, ast.Global)))
