"""Describe the Python interface of the swarm on the path.

The arguments are dotted names. With `--find PAGE...`, it describes those that the pages show.
"""

import dataclasses
import enum
import inspect
import json
import pkgutil
import re
import sys
import typing
from collections import ChainMap
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

import swarm

KEPT_WHOLE = ("SwarmAgent", "SwarmCoordinator", "AgentTaskRegistry")  # shown or not
# No user can obtain one of these, so a function that takes or returns one is internal.
INTERNAL_TYPES = re.compile(r"\.(Store|Transaction|View|Message|Entry|Directory)\b")
PROTOCOLS = "call enter exit aenter aexit iter next aiter anext len bool getitem contains"
SPECIAL = {f"__{name}__" for name in PROTOCOLS.split()}

classes = {}


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "swarm"


def is_internal(function):
    hints = [hint for name, hint in function.__annotations__.items() if not name.startswith("_")]
    return bool(INTERNAL_TYPES.search(str(hints)))


@cache
def modules():
    names = [found.name for found in pkgutil.walk_packages(swarm.__path__, "swarm.")]
    return ["swarm", *(name for name in names if not name.endswith("__main__"))]


@cache
def words_in(text):
    """The names in a manual's code, whether in blocks or within a sentence."""
    code = " ".join(found[2] for found in re.finditer(r"(`+)(.+?)\1", text, re.DOTALL))
    return set(re.findall(r"\w+", code))


def public_names(text):
    names = set()
    for name in modules():
        file = Path(swarm.__file__).parent.joinpath(*name.split(".")[1:], "__init__.py")
        if file.exists() and "._" not in name:
            exports = getattr(import_module(name), "__all__", ())
            names |= {f"{name}:{each}" for each in exports if each in words_in(text)}
    for module, imported in re.findall(r"from (swarm[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}:{name.split()[0]}" for name in imported.split(",")}
    for module, name in re.findall(r"`(swarm[\w.]*)\.(\w+)", text):
        is_name = module in modules() and f"{module}.{name}" not in modules()
        if is_name and hasattr(import_module(module), name):  # `swarm.land` is a setting of git
            names.add(f"{module}:{name}")
    return sorted(names)


class DefinedElsewhere(dict):
    """Finds the classes that a module imports only for type checkers."""

    def __missing__(self, name):
        for module in modules():
            file = Path(swarm.__file__).parent.joinpath(*module.split(".")[1:]).with_suffix(".py")
            if file.exists() and re.search(rf"^class {name}\b", file.read_text(), re.MULTILINE):
                return getattr(import_module(module), name)
        raise KeyError(name)


def classes_in(hint, module):
    """Describe each class of swarm's that an annotation mentions, and return their keys."""
    if isinstance(hint, typing.ForwardRef):
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        with suppress(NameError):
            scope = ChainMap(vars(sys.modules[module]), DefinedElsewhere())
            return classes_in(eval(hint, {}, scope), module)
    origin = typing.get_origin(hint)
    if origin is typing.Literal:
        return []
    parts = hint if isinstance(hint, list) else typing.get_args(hint)
    parts = parts[:1] if origin is typing.Annotated else parts
    outer = origin or hint
    found = [describe_class(outer)] if inspect.isclass(outer) and is_ours(outer) else []
    return found + [key for part in parts for key in classes_in(part, module)]


def plain(default):
    """A default as JSON. One that is an object of some other kind is not compared."""
    return default if isinstance(default, str | int | float | None) else "(an object)"


def parameters(function):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        {
            "name": stars.get(each.kind, each.name),
            "kind": each.kind.name,
            "required": each.default is each.empty and each.kind not in stars,
            "default": plain(each.default),
        }
        for each in inspect.signature(function).parameters.values()
        if each.kind in stars or not each.name.startswith("_")
    ]


def returned_by(function):
    function = inspect.unwrap(function)
    return classes_in(function.__annotations__.get("return"), function.__module__)


def describe_member(owner, name):
    """None for a member that is internal."""
    member = inspect.getattr_static(owner, name)
    if isinstance(member, property | cached_property):
        getter = member.fget if isinstance(member, property) else member.func
        return {"facts": {"kind": "attribute"}, "classes": returned_by(getter)}
    if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
        function = getattr(owner, name)
        if is_internal(function):
            return None
        return {"facts": {"kind": "method"}} if name in SPECIAL else describe(function)
    if isinstance(member, enum.Enum):
        return {"facts": {"kind": "attribute", "value": str(member.value)}}
    if name == "code" and isinstance(member, str):
        return {"facts": {"kind": "attribute", "value": member}}
    return {"facts": {"kind": "attribute"}}


def describe_class(cls):
    key = f"{cls.__module__}.{cls.__qualname__}"
    if key in classes:
        return key
    members = classes[key] = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        with suppress(OSError, TypeError):  # a generated class has no source
            for name in re.findall(r"\bself\.([a-z]\w*)(?=[^\n(]* = )", inspect.getsource(base)):
                members[name] = {"facts": {"kind": "attribute"}}
        for name in [*vars(base), *getattr(base, "__members__", ())]:
            is_public = name in SPECIAL or not name.startswith(("_", "model_"))
            if is_public and (member := describe_member(base, name)):
                members[name] = member
        for name, hint in inspect.get_annotations(base).items():
            if not name.startswith("_"):
                member = members.setdefault(name, {"facts": {"kind": "attribute"}})
                member["classes"] = classes_in(hint, base.__module__)
    if issubclass(cls, tuple):  # callers unpack it
        members["(as a tuple)"] = {"facts": {"fields": list(getattr(cls, "_fields", ()))}}
    return key


def constructor(cls):
    if issubclass(cls, BaseModel):
        return [
            {
                "name": name,
                "kind": "KEYWORD_ONLY",
                "required": field.is_required(),
                "default": plain(field.default),
            }
            for name, field in cls.model_fields.items()
        ]
    if dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        return parameters(cls)
    if is_ours(cls.__init__) and not is_internal(cls.__init__):
        return parameters(cls.__init__)[1:]
    return None


def describe(thing):
    if inspect.isclass(thing):
        described = {"facts": {"kind": "class"}, "classes": [describe_class(thing)]}
        if issubclass(thing, BaseException):  # what an `except` clause catches it as
            described["facts"]["bases"] = {base.__name__: True for base in thing.__mro__[1:]}
        if (accepted := constructor(thing)) is not None:
            described["parameters"] = accepted
        return described
    if inspect.isroutine(thing):
        kind = "coroutine" if inspect.iscoroutinefunction(thing) else "function"
        accepted = parameters(thing)
        return {"facts": {"kind": kind}, "parameters": accepted, "classes": returned_by(thing)}
    if is_ours(type(thing)):
        return {"classes": [describe_class(type(thing))]}
    if isinstance(thing, tuple | list | set | frozenset | dict):
        return {"facts": {"items": dict.fromkeys(map(str, thing), True)}}
    return {}


def main(arguments):
    found, pages = {}, arguments[1:] if arguments[0] == "--find" else ()
    text = "\n".join(Path(page).read_text(encoding="utf-8") for page in pages)
    for name in public_names(text) if pages else arguments:
        try:
            thing = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            if pages:
                raise
            print(name, error, file=sys.stderr)
        else:
            found[name] = describe(thing)
    for key, members in classes.items():
        if pages and not key.endswith(KEPT_WHOLE):
            shown = words_in(text) | SPECIAL | {"(as a tuple)"}
            classes[key] = {name: members[name] for name in members if name in shown}
    print(json.dumps({"names": found, "classes": classes}))


main(sys.argv[1:])
