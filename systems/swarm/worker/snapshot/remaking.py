"""Sending a script's client that cannot be pickled, where a fork could hang.

The runner evaluates again the expression that the script assigned to that global, if that only
constructs a library's client. The attributes that can be pickled are then copied onto the new
object, and the rest must be as in the program.
"""

import ast
import inspect
import io
import pickle
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from types import GeneratorType
from typing import Any

from swarm._util.own_code import is_users_module
from swarm.worker.snapshot.digests import Digest, file_of_database, is_database

_Parts = dict[tuple[str, ...], Any]  # by a path of attributes


def recipe(name: str, client: object) -> tuple[Any, ...] | None:
    """As `__reduce__`, for a global of the script. None if it needs none, or none is safe."""
    unpicklable = Digest(client).unpicklable
    # A file could be emptied, and a generator would start again.
    if not unpicklable or any(isinstance(each, io.IOBase | GeneratorType) for each in unpicklable):
        return None
    main = sys.modules["__main__"]
    cells = getattr(main, "_ih", None) or [inspect.getsource(main)]  # the former are IPython's
    expressions = {ast.unparse(each): each for cell in cells for each in _assigned(name, cell)}
    if len(expressions) != 1:  # there is no telling which of several made it
        return None
    [(text, expression)] = expressions.items()
    if not all(_is_harmless(node, vars(main)) for node in ast.walk(expression)):
        return None
    make = eval(f"lambda: ({text})", vars(main))
    return _remake, (name, make, *_parts(client))


def _is_harmless(node: ast.AST, scope: dict[str, Any]) -> bool:
    """Any other call could do something twice, as `fresh_database()` or `input()` would."""
    if not isinstance(node, ast.Call):
        return True
    if any(isinstance(each, ast.Call) for each in ast.walk(node.func)):
        return False
    called = eval(ast.unparse(node.func), scope)
    is_maker = isinstance(called, type) or called.__name__ in ("connect", "get", "getenv")
    return is_maker and not is_users_module(called.__module__ or "builtins")


def _parts(client: object) -> tuple[_Parts, _Parts, _Parts]:
    """The attributes to copy, the contents of databases in memory, and digests of the rest."""
    copies, databases, digests = _Parts(), _Parts(), _Parts()
    queue: list[tuple[tuple[str, ...], Any]] = [((), client)]
    seen = set()
    for path, part in queue:
        if not (digest := Digest(part)).unpicklable:
            copies[path] = part
        elif is_database(part):
            copies[*path, "row_factory"] = part.row_factory
            if not file_of_database(part) and part.execute("PRAGMA page_count").fetchone()[0]:
                databases[path] = part.serialize()
            else:
                digests[path] = digest.value
        elif attributes := getattr(part, "__dict__", None):
            if id(part) not in seen:
                seen.add(id(part))
                queue += (((*path, key), each) for key, each in attributes.items())
        elif not any(isinstance(each, socket.socket) for each in digest.unpicklable):
            digests[path] = digest.value  # but a new client makes connections of its own
    return copies, databases, digests


def _remake(
    name: str, make: Callable[[], Any], copies: _Parts, databases: _Parts, digests: _Parts
) -> object:
    client = make()
    for (*owner, attribute), value in copies.items():
        if (new := reduce(lambda each, key: getattr(each, key, None), owner, client)) is not None:
            setattr(new, attribute, value)
    for path, data in databases.items():
        reduce(getattr, path, client).deserialize(data)
    for path, digest in digests.items():
        if Digest(reduce(getattr, path, client)).value != digest:
            raise pickle.PicklingError(f"{name} is not as its assignment makes it")
    return client


def _assigned(name: str, source: str) -> Iterator[ast.expr]:
    """What the source assigns to a global, in order."""

    def search(node: ast.AST, value: ast.expr | None = None) -> Iterator[ast.expr]:
        match node, value:
            case ast.Name(id=found), ast.expr() as value if found == name:
                yield value
            case ast.Tuple(elts=targets), ast.Tuple(elts=values):
                for pair in zip(targets, values, strict=False):
                    yield from search(*pair)
            case ast.Assign(targets=[*_, target], value=value), None:
                yield from search(target, value)
            case ast.AnnAssign(target=target, value=value), None:
                yield from search(target, value)
            case ast.withitem(optional_vars=ast.Name() as target, context_expr=value), None:
                yield from search(target, value)
            case ast.Module() | ast.If() | ast.Try() | ast.With(), None:
                for child in ast.iter_child_nodes(node):
                    yield from search(child)

    with suppress(SyntaxError):  # a notebook's cell that never ran
        yield from search(ast.parse(source))
