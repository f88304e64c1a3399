"""Whether a change weakens tests. Running them cannot show that, since it passes with both."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, starmap
from pathlib import PurePosixPath
from typing import NamedTuple

from swarm.landing.git import Git

TESTS = (
    *("test", "tests", "__tests__", "spec", "testdata", "__snapshots__"),
    *("test_*", "test.*", "tests.*", "*_test.*", "*_spec.*", "*.test.*", "*.spec.*"),
    *("*Test.*", "*Tests.*"),
)
_SKIP = re.compile(
    r"[.@](?:[sS]kip\w*|xfail|expectedFailure|only|Disabled|Ignore)\b"
    r"|\bx(?:it|test|describe)\b|#\[ignore|SkipTest|importorskip|^\s*(?:return|exit(?: 0)?);?$"
)
_TESTS_NOTHING = re.compile(r"\s*(?:$|(?:#|//)(?:\s|$)|(?:import|from|use|using|#include) )")
_IMPORT = re.compile(rb"^\s*(?:import|from|use|using|#include) .*", re.MULTILINE)
_FUNCTION = re.compile(rb"^(?:(?:async )?function |def |(?=\w+ ?\(\)\s*\{))(\w+)", re.MULTILINE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_Scope = ast.Module | _Definition
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class _Line(NamedTuple):
    """A line of a test, with what in its file's name decides whether a test runner finds it."""

    text: str
    suffix: str
    is_named_as_test: bool


def weakened(git: Git, main: str, tree: str, tests: list[str], edited: list[str]) -> list[str]:
    """The `edited` tests that lose a line, gain a skip or rebind a name.

    A line may move among `tests`, which are all the test files that differ.
    """
    diffs = {path: list(_changed_lines(git, main, tree, path)) for path in tests}
    growth: Counter[_Line] = Counter()
    for line, count in chain(*diffs.values()):
        growth[line] += count

    def weakens(line: _Line, count: int) -> bool:
        if _SKIP.search(line.text):
            return count > 0 and growth[line] > 0
        return count < 0 and growth[line] < 0 and not _TESTS_NOTHING.match(line.text)

    def is_weakened(path: str) -> bool:
        # One with no changed line has a new mode, or was empty, as an `__init__.py` is.
        if not diffs[path] or any(starmap(weakens, diffs[path])):
            return True
        return rebinds(path, git.content(main, path), git.content(tree, path))

    return list(filter(is_weakened, edited))


def _changed_lines(git: Git, main: str, tree: str, path: str) -> Iterator[tuple[_Line, int]]:
    """Each line that a file gains, with 1, or loses, with -1."""
    options = ("--text", "-U0", "--output-indicator-new=>", "--output-indicator-old=<")
    file = PurePosixPath(path)
    kind = file.suffix, any(map(file.match, TESTS))
    for row in git("diff-tree", "-r", *options, main, tree, "--", path).split("\n"):
        if count := {">": 1, "<": -1}.get(row[:1]):
            yield _Line(row[1:].rstrip().removesuffix(","), *kind), count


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
