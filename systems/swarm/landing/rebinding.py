"""Whether an edit gives a name in a test file another meaning, which needs no line to be lost."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

_IMPORT = re.compile(rb"^\s*(?:import|from|use|using|#include) .*", re.MULTILINE)
_FUNCTION = re.compile(rb"^(?:(?:async )?function |def |(?=\w+ ?\(\)\s*\{))(\w+)", re.MULTILINE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_Scope = ast.Module | _Definition
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def rebinds(path: str, old: bytes, new: bytes) -> bool:
    """Whether `new` defines a name of `old` again, or imports it from elsewhere."""
    if path.endswith(".py"):
        with suppress(SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
            return _rebinds_in(ast.parse(old), ast.parse(new))
    before, after = (Counter(_FUNCTION.findall(text)) for text in (old, new))
    if any(name in before for name in after - before):
        return True
    had, has = _imports(old), _imports(new)
    return bool(has - had) and not all(any(words <= each for each in has) for words in had)


def _imports(text: bytes) -> set[frozenset[bytes]]:
    """The words of each line that imports."""
    return {frozenset(re.findall(rb"[\w./@-]+", line)) for line in _IMPORT.findall(text)}


def _rebinds_in(old: _Scope, new: _Scope) -> bool:
    before, after = Counter(_bindings(old)), Counter(_bindings(new))
    names = [node for node in ast.walk(old) if isinstance(node, ast.Name)]
    variables = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    taken = {node.id for node in names} - variables
    if isinstance(old, _Function):  # a test that grows may use its variables again
        taken -= {argument.arg for argument in old.args.args}
    else:
        taken |= {name for name, _ in before}
    for name, source in after - before:
        is_repeated_import = source and (name, source) in before
        if (name in taken or name == "*") and not is_repeated_import:
            return True
    inner = {node.name: node for node in _nodes(old) if isinstance(node, _Definition)}
    now = {node.name: node for node in _nodes(new) if isinstance(node, _Definition)}
    return any(_rebinds_in(inner[name], now[name]) for name in inner.keys() & now.keys())


def _bindings(scope: _Scope) -> Iterator[tuple[str, str]]:
    """Each name that the scope binds or deletes, with what it imports, if it does."""
    for node in _nodes(scope):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, ""
            case ast.Name(ctx=ast.Store() | ast.Del()):
                yield node.id, ""
            case ast.Import():
                for each in node.names:
                    package = each.name.partition(".")[0]
                    yield (each.asname, each.name) if each.asname else (package, package)
            case ast.ImportFrom():
                for each in node.names:
                    yield each.asname or each.name, f"{'.' * node.level}{node.module}:{each.name}"


def _nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope, without what is inside the scopes within it."""
    for node in ast.iter_child_nodes(parent):
        yield node
        if not isinstance(node, _Definition | _Comprehension):
            yield from _nodes(node)
