"""Noticing a global that is given another value after workers have taken their copy of it."""

import dis
from collections.abc import Callable
from inspect import unwrap
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from swarm._util.own_code import PLAIN, is_users_module
from swarm.errors import InvalidInput


class Constants:
    """The numbers and strings that a function and its helpers read from the user's modules.

    It is checked at every call, so it holds only what is quick to compare.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._read: dict[tuple[int, str], tuple[dict[str, Any], object]] = {}
        self._assigned: set[str] = set()  # by that code itself, as when it loads a model once
        self._seen: set[CodeType] = set()
        self._follow(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a runner has no workers of its own

    def check(self) -> None:
        for (_, name), (scope, old) in self._read.items():
            new = scope.get(name, old)
            is_same = new is old or (type(new) is type(old) and new == old)
            if not (is_same or name in self._assigned):
                raise InvalidInput(
                    f"the global {name} has changed since the workers started, and they still have "
                    "its old value; pass it as an argument, or set it before `app.workers()`"
                )

    def _follow(self, value: Any) -> None:
        function = unwrap(value) if type(value) is FunctionType else None
        if type(function) is FunctionType and is_users_module(function.__module__):
            self._scan(function.__code__, function.__globals__)

    def _scan(self, code: CodeType, scope: dict[str, Any]) -> None:
        if code in self._seen:
            return
        self._seen.add(code)
        for this, following in pairwise(dis.get_instructions(code)):
            if this.opname in ("STORE_GLOBAL", "STORE_ATTR"):
                self._assigned.add(this.argval)
            elif this.opname == "LOAD_GLOBAL":
                self._note(scope, this.argval)
                module = scope.get(this.argval)
                is_users = type(module) is ModuleType and is_users_module(module.__name__)
                if is_users and following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    self._note(vars(module), following.argval)
        for constant in code.co_consts:
            if type(constant) is CodeType:
                self._scan(constant, scope)

    def _note(self, scope: dict[str, Any], name: str) -> None:
        if name in scope and type(scope[name]) in PLAIN:
            self._read[id(scope), name] = scope, scope[name]
        self._follow(scope.get(name))
