"""The names that a function's bytecode reads, imports and changes."""

import dis
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from swarm.app.changes import source

_CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert"}
    | {"pop", "popitem", "popleft", "remove", "setdefault", "update"}
)
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_IMPORTERS = {"import_module", "__import__"}
_PADDING = ("EXTENDED_ARG", "PUSH_NULL")  # where these stand varies with the version of Python


class Uses(NamedTuple):
    """The last three have an attribute, of whatever object, as its name after a dot."""

    read: set[str]  # globals
    mentioned: set[str]  # globals and attributes
    imports: set[str]  # modules, and what is taken from them, with leading dots if relative
    assigned: set[str]  # what it binds again
    changed: set[str]  # what it changes in place, if that is a container
    keys: set[tuple[str, str]]  # likewise, but only at a key that it spells out

    @classmethod
    def none(cls) -> "Uses":
        return cls(set(), set(), set(), set(), set(), set())

    def add_changes(self, other: "Uses", with_attributes: bool) -> None:
        def counts(name: str) -> bool:
            return with_attributes or name[0] != "."

        self.assigned.update(filter(counts, other.assigned))
        self.changed.update(filter(counts, other.changed))
        self.keys.update(each for each in other.keys if counts(each[0]))


@lru_cache(maxsize=4096)
def uses_of(outer: CodeType) -> Uses:
    uses = Uses.none()
    for code in source.nested(outer):
        uses.mentioned.update(code.co_names)
        steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
        # By where an expression begins, the latest name in it and its place among the steps.
        # `CACHE[key] = value` is stored by an instruction that begins where `CACHE` does.
        latest: dict[tuple[int, int], tuple[str, int]] = {}
        for at, step in enumerate(steps):
            kind, name, begins = step.opname, step.argval, _begin(step)
            is_outer = kind.endswith("_GLOBAL") or (
                kind.endswith("_DEREF") and name in outer.co_freevars
            )
            if kind in ("LOAD_GLOBAL", "LOAD_NAME"):
                uses.read.add(name)
            if kind == "LOAD_CONST" and type(name) is str and _IMPORTERS & set(code.co_names):
                uses.imports.add(name)
            if kind == "IMPORT_NAME":
                module, taken = "." * steps[at - 2].argval + name, steps[at - 1].argval or ()
                inside = (f"{module}.{each}" if name else module + each for each in taken)
                uses.imports.update([module, *inside])
            elif is_outer and kind.startswith("LOAD"):
                latest[begins] = name, at
            elif is_outer:
                uses.assigned.add(name)
            elif kind == "STORE_ATTR":
                uses.assigned.add(f".{name}")
            elif kind in _ATTRIBUTE_LOADS and name not in _CHANGING_METHODS:
                latest[begins] = f".{name}", at
            elif begins in latest and kind in (*_ATTRIBUTE_LOADS, "STORE_SUBSCR", "DELETE_SUBSCR"):
                changed, place = latest[begins]
                if key := _spelled_key(steps[place + 1 :], begins):
                    uses.keys.add((changed, key))
                else:
                    uses.changed.add(changed)
    return uses


def _spelled_key(steps: Sequence[dis.Instruction], container: tuple[int, int]) -> str | None:
    """The text in `["key"]` or `.setdefault("key", ...)`, unless it is part of a longer key."""
    key, *rest = steps[1:] if steps[0].opname in _ATTRIBUTE_LOADS else steps
    is_text = key.opname == "LOAD_CONST" and type(key.argval) is str
    is_whole = is_text and not any(container < _begin(step) <= _begin(key) for step in rest)
    return key.argval if is_whole else None


def _begin(step: dis.Instruction) -> tuple[int, int]:
    line, _, column, _ = step.positions or (0, 0, 0, 0)
    return line or 0, column or 0
