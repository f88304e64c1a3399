"""A digest of one function's own text, which comments, layout and Python's version do not change.

It is taken from the syntax tree. A file can be edited after it was imported, so the source counts
only if it compiles to the code that is loaded. Otherwise, as in a REPL, the bytecode is digested.
"""

import __future__

import ast
import dis
import hashlib
import linecache
import os
import sys
import warnings
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from swarm._util.own_code import nested

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_DOCUMENTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IGNORED_FIELDS = frozenset({"ctx", "kind", "type_comment", "annotation", "returns"})
_PADDING = frozenset({"NOP", "EXTENDED_ARG"})
_SCRIPT = "<main script>"
_JUMPS = frozenset(dis.hasjrel)


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def digest(function: FunctionType) -> str:
    """Of the parameters and the body. The name, decorators, defaults and docstring are left out."""
    code = function.__code__
    return _digest(code, code.co_filename, str(function.__globals__.get("__file__")))


def texts_of(file: str | None) -> list[str | bytes]:
    """The source of a module. A notebook has no file, and gets its cells."""
    if file and os.path.isfile(file):
        return [Path(file).read_bytes()]
    entries = _in_order(linecache.cache)
    script = entries.pop(_SCRIPT, (0, None, []))[2]
    return script if file else ["".join(each[2]) for each in entries.values()]


def cells() -> dict[str, Any]:
    """The sources that another process cannot read, as entries of `linecache.cache`.

    They are those in no file, such as a notebook's, and the main script, which may be on one host.
    """
    entries: dict[str, Any] = dict(linecache.cache)
    with suppress(OSError, ValueError, SyntaxError):
        script = Path(getattr(sys.modules["__main__"], "__file__", "")).read_bytes()
        entries.setdefault(_SCRIPT, (0, None, [decode_source(script)], _SCRIPT))
    return _in_order(entries)


def _in_order(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The cells, as they last ran. Jupyter keeps a cell that runs again in its first place."""
    history = getattr(sys.modules["__main__"], "_ih", ())
    ran = {text.strip(): at for at, text in enumerate(history)}
    found = [pair for pair in dict(entries).items() if _is_cell(pair[1])]
    return dict(sorted(found, key=lambda pair: ran.get("".join(pair[1][2]).strip(), 0)))


def _is_cell(entry: Any) -> bool:
    return len(entry) == 4 and entry[1] is None


@lru_cache(maxsize=4096)
def _digest(code: CodeType, filename: str, module_file: str) -> str:
    loaded, flags = _bytecode(code), code.co_flags & __future__.annotations.compiler_flag
    is_lost = filename == "<dynamic-code>"  # as cloudpickle leaves it
    entries: dict[str, Any] = dict(linecache.cache)
    texts: list[str | bytes] = [
        text
        for name, entry in entries.items()
        if _is_cell(entry) and (is_lost or name == filename)
        if code.co_name.strip("<>") in (text := "".join(entry[2]))
    ]
    with suppress(OSError, ValueError):
        texts.append(Path(module_file if is_lost else filename).read_bytes())
    for each in texts:
        with suppress(SyntaxError, ValueError):
            for tree, compiled in _units(each, flags):
                for other in nested(compiled):
                    if other.co_name == code.co_name and _bytecode(other) == loaded:
                        return short_hash(" ".join(words(_definition_of(other, tree))))
    return short_hash(loaded)


@lru_cache(maxsize=16)
def _units(text: str | bytes, flags: int) -> list[tuple[ast.Module, CodeType]]:
    """The text, parsed and compiled. IPython compiles a cell's statements apart, to other code."""
    with warnings.catch_warnings(action="ignore"):  # the user has seen them once
        whole = ast.parse(text)
        trees = [whole, *(ast.Module([each], []) for each in whole.body if type(text) is str)]
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return [(tree, compile(tree, "", "exec", flags, dont_inherit=True)) for tree in trees]


def _definition_of(code: CodeType, tree: ast.Module) -> list[Any]:
    """The parameters and body of the innermost definition that begins and ends with the code."""
    places = [(line, column) for line, _, column, end in code.co_positions() if line and end]
    found = None
    for node in ast.walk(tree):
        if isinstance(node, _Definition) and getattr(node, "name", "<lambda>") == code.co_name:
            first = getattr(node, "decorator_list", None) or [node]
            span = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            holds = not isinstance(node, ast.Lambda) or all(
                span[0] < place < span[1] for place in places
            )
            if first[0].lineno == code.co_firstlineno and holds:
                found = node
    if found is None:
        raise ValueError("no definition fits")
    given = found.args
    parameters = [given.posonlyargs, given.args, given.vararg, given.kwonlyargs, given.kwarg]
    return [parameters, _field(found, "body")]


def words(nodes: list[Any]) -> Iterator[str]:
    """The trees as text. `ast.dump` shows empty fields, and each version of Python has others."""
    stack: list[Any] = [nodes]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            yield f"[{len(node)}"
            stack += node
        elif isinstance(node, ast.AST) and not isinstance(node, ast.Constant):
            fields = {key: _field(node, key) for key in node._fields if key not in _IGNORED_FIELDS}
            present = sorted(key for key, value in fields.items() if value not in (None, []))
            yield f"{type(node).__name__}({','.join(present)})"
            stack += (fields[key] for key in present)
        else:
            yield ascii(getattr(node, "value", node))


def _field(node: ast.AST, name: str) -> Any:
    value = getattr(node, name, None)
    if name == "body" and isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
        return node.body[1:]
    if isinstance(node, ast.JoinedStr):  # some versions pad an f-string with empty text
        return [each for each in node.values if getattr(each, "value", None) != ""]
    return value


def _bytecode(code: CodeType) -> str:
    """What the code does, without its line numbers."""
    steps = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    offsets = [step.offset for step in steps]

    def argument(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect_left(offsets, step.argval)
        if step.opname == "KW_NAMES":  # `dis` does not resolve it in Python 3.11
            return code.co_consts[step.arg or 0]
        if isinstance(step.argval, CodeType):
            return _bytecode(step.argval)
        return sorted(map(repr, step.argval)) if type(step.argval) is frozenset else step.argval

    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return ascii((counts, code.co_varnames, [(step.opname, argument(step)) for step in steps]))
