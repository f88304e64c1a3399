"""The names that a function's bytecode reads, imports and changes."""

import dis
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from swarm._util.own_code import names_in_queries, nested

_CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert"}
    | {"pop", "popitem", "popleft", "remove", "setdefault", "update"}
)
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_PADDING = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL")  # these vary with the version of Python
_ONE_TEXT = ["LOAD_CONST", "CALL"]
_FILE_ENDING = re.compile(r"\S*\.[a-z]\w*")
COMPUTED = "?"  # among imports, a name that is only known when the code runs


class Uses(NamedTuple):
    """In the last three an attribute is ".name" if reached from a global, or else "Class.name"."""

    read: set[str]  # globals
    mentioned: set[str]  # globals and attributes
    imports: set[str]  # modules, and what is taken from them, with leading dots if relative
    assigned: set[str]  # what it binds again
    changed: set[str]  # what it changes in place, if that is a container
    keys: set[tuple[str, str]]  # likewise, but only at a key that it spells out


@lru_cache(maxsize=4096)
def uses_of(outer: CodeType) -> Uses:
    uses = Uses(names_in_queries(outer), set(), set(), set(), set(), set())
    # What a constructor assigns is no state. Outside a class, the owner matches none.
    *_, owner, method = f"<module>.{outer.co_qualname}".split(".")
    owner = method if method in ("__init__", "__post_init__") else owner
    for code in nested(outer):
        uses.mentioned.update(code.co_names)
        steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
        # By where an expression begins, the latest name in it and its place among the steps.
        # `CACHE[key] = value` is stored by an instruction that begins where `CACHE` does.
        latest, from_globals = dict[tuple[int, int], tuple[str, int]](), set[tuple[int, int]]()
        for at, step in enumerate(steps):
            kind, name, begins = step.opname, step.argval, _begin(step)
            attribute = f"{'' if begins in from_globals else owner}.{name}"
            is_outer = "_GLOBAL" in kind or ("_DEREF" in kind and name in outer.co_freevars)
            if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
                uses.read.add(name)
            if kind != "LOAD_CONST" and name in ("import_module", "__import__"):
                is_spelled = [each.opname for each in steps[at + 1 : at + 3]] == _ONE_TEXT
                uses.imports.add(str(steps[at + 1].argval) if is_spelled else COMPUTED)
            if kind == "IMPORT_NAME":
                module, taken = "." * steps[at - 2].argval + name, steps[at - 1].argval or ()
                inside = (f"{module}.{each}" if name else module + each for each in taken)
                uses.imports.update([module, *inside])
            elif is_outer and kind.startswith("LOAD"):
                latest[begins] = name, at
                from_globals.add(begins)
            elif is_outer or kind == "STORE_ATTR":
                uses.assigned.add(name if is_outer else attribute)
            elif kind in _ATTRIBUTE_LOADS and name not in _CHANGING_METHODS:
                latest[begins] = attribute, at
            elif begins in latest and kind in (*_ATTRIBUTE_LOADS, "STORE_SUBSCR", "DELETE_SUBSCR"):
                changed, place = latest[begins]
                if key := _spelled_key(steps[place + 1 :], begins):
                    uses.keys.add((changed, key))
                else:
                    uses.changed.add(changed)
    return uses


def templates_in(outer: CodeType) -> Iterator[tuple[str, str]]:
    """The texts before and after the variable in each f-string such as `f"data/{day}.csv"`."""
    for code in nested(outer):
        steps = list(dis.get_instructions(code))
        for before, field, after in zip(steps, steps[2:], steps[3:], strict=False):
            if field.opname.startswith("FORMAT_") and _FILE_ENDING.fullmatch(_text(after)):
                yield _text(before), _text(after)


def _text(step: dis.Instruction) -> str:
    return step.argval if step.opname == "LOAD_CONST" and type(step.argval) is str else ""


def _spelled_key(steps: Sequence[dis.Instruction], container: tuple[int, int]) -> str:
    """The text in `["key"]` or `.setdefault("key", ...)`, unless it is part of a longer key."""
    key, *rest = steps[1:] if steps[0].opname in _ATTRIBUTE_LOADS else steps
    is_part = any(container < _begin(step) <= _begin(key) for step in rest)
    return "" if is_part else _text(key)


def _begin(step: dis.Instruction) -> tuple[int, int]:
    line, _, column, _ = step.positions or (0, 0, 0, 0)
    return line or 0, column or 0
