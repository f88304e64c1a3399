"""JSON that names the types which JSON lacks, as in `{"@python": "tuple", "value": [1, 2]}`.

A name is looked up among a few standard types and those of the annotation. Nothing is imported
or called because stored data names it.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from math import isfinite
from pathlib import PosixPath, PurePosixPath
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, RootModel, TypeAdapter
from pydantic_core import to_json

from swarm._values.structure import (
    SCALARS,
    TAG,
    Refused,
    attributes_of,
    difference,
    is_json_dict,
    is_stored_apart,
    unsubscripted,
)

Node = dict[str, Any]  # tagged data for what is stored apart. Its type has a dot: `numpy.ndarray`

JSON_CONFIG = ConfigDict(
    ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings"
)

_COLLECTIONS = (tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
_LEAVES = (bytearray, range, float, complex, bytes, Decimal, UUID, PosixPath, PurePosixPath)
_TIMES = (datetime, date, time, timedelta)
_STANDARD = {kind.__name__: kind for kind in (*_COLLECTIONS, *_MAPPINGS, *_LEAVES, *_TIMES)}
_BESIDE_VALUE = {TAG, "value", "zone", "fold", "maxlen"}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, str)}


class Tags:
    """Turns values into tagged data and back. It knows the classes of one annotation."""

    def __init__(self, annotation: Any) -> None:
        self.classes = _classes_in(annotation, set())
        self._by_name = _STANDARD | {kind.__name__: kind for kind in self.classes}

    def write(self, value: Any, store: Callable[[Any], Node]) -> Any:
        """`store` takes what is stored apart. Raises Refused unless the rest reads back equal."""
        apart: dict[int, Any] = {}  # by the id of its node

        def write(part: Any) -> Any:
            kind = type(part)
            if kind in SCALARS and (kind is not float or isfinite(part)):
                return part
            if kind is list:
                return list(map(write, part))
            if kind is dict and is_json_dict(part):
                return {key: write(item) for key, item in part.items()}
            if is_stored_apart(part):
                apart[id(node := store(part))] = part
                return node
            kind = self._named(kind)
            return {TAG: kind.__name__, **_content(kind, part, write)}

        tree = write(value)
        if change := difference(value, self.read(tree, lambda node: apart[id(node)])):
            raise Refused(
                f"would not survive JSON: {change[0]!r:.80} would come back as {change[1]!r:.80}"
            )
        return tree

    def read(self, tree: Any, load: Callable[[Node], Any]) -> Any:
        """The value that `write` was given. `load` reads what was stored apart."""
        if type(tree) is list:
            return [each if type(each) in SCALARS else self.read(each, load) for each in tree]
        if type(tree) is not dict:
            return tree
        name = tree.get(TAG)
        if name is not None and "." in name:
            return load(tree)
        content = {key: self.read(item, load) for key, item in tree.items() if key != TAG}
        if name is None:
            return content
        if name == "json":
            return content["value"]
        if name not in self._by_name:
            raise Refused(f"was stored as a {name!s:.80}, which its annotation does not name")
        return _build(self._by_name[name], content)

    def _named(self, kind: type) -> type:
        """The class as the annotation names it, which for a `Page` may be `Page[int]`."""
        if self._by_name.get(kind.__name__) is kind:
            return kind
        for twin in self._by_name.values():
            if unsubscripted(twin) is unsubscripted(kind):
                return twin
        raise Refused(
            f"holds a {kind.__name__}, which its annotation does not name. Annotate it with its "
            "exact type if pydantic supports that, or else pass a path or a name instead"
        )


def untagged(data: Any) -> Any:
    """Stored data without its types, for a table. An array that has a file keeps its node."""
    match data:
        case list():
            return list(map(untagged, data))
        case {"@python": str(name), "value": list(items)} if _STANDARD.get(name) in _MAPPINGS:
            pairs = (each for each in items if isinstance(each, list) and len(each) == 2)
            return {str(untagged(key)): untagged(item) for key, item in pairs}
        case {"@python": str(), "value": value} if data.keys() <= _BESIDE_VALUE:
            return untagged(value)
        case {"@python": str(name)} if "." in name:
            return untagged(data["value"]) if "value" in data else data
        case dict():
            return {key: untagged(item) for key, item in data.items() if key != TAG}
    return data


def _content(kind: type, value: Any, write: Callable[[Any], Any]) -> dict[str, Any]:
    if isinstance(value, BaseModel):  # an excluded field may be a secret, and is never stored
        hidden = {name for name, field in type(value).__pydantic_fields__.items() if field.exclude}
        return {name: write(item) for name, item in BaseModel.__iter__(value) if name not in hidden}
    if is_dataclass(value):
        return {name: write(item) for name, item in attributes_of(value).items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, map(write, value), strict=True))
    if isinstance(value, Enum):
        return {"value": write(value.value)}
    if kind is deque:
        return {"value": list(map(write, value)), "maxlen": value.maxlen}
    if kind in _COLLECTIONS:
        items = list(map(write, value))
        return {"value": items if kind is tuple else sorted(items, key=repr)}
    content: dict[str, Any]
    if kind in _MAPPINGS:
        content = {"value": [[write(key), write(item)] for key, item in value.items()]}
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            content["default"] = value.default_factory.__name__
        return content
    if kind is range:
        return {"value": [value.start, value.stop, value.step]}
    if kind in (bytearray, float):
        return {"value": repr(value) if kind is float else write(bytes(value))}
    content = {"value": _leaf(kind).dump_python((value,), mode="json")[0]}
    if kind is datetime and isinstance(value.tzinfo, ZoneInfo):
        content["zone"] = value.tzinfo.key
    elif kind is datetime and value.fold:
        content["fold"] = 1
    return content


def _build(kind: Any, content: dict[str, Any]) -> Any:
    if issubclass(kind, BaseModel):
        given = content["root"] if issubclass(kind, RootModel) else content
        return kind.model_validate(given, by_name=True, by_alias=False)
    if is_dataclass(kind):  # as `copy` does: `__post_init__` has had its effect on the fields
        made = object.__new__(kind)  # type: ignore[arg-type]
        if not content.keys() >= {field.name for field in fields(made)}:
            raise Refused(f"was stored when {type(made).__name__} had other fields")
        for name, item in content.items():
            object.__setattr__(made, name, item)
        return made
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return kind(**content)
    value = content["value"]
    if kind is range:
        return range(*value)
    if kind is deque:
        return deque(value, content["maxlen"])
    if kind is defaultdict:
        return defaultdict(_FACTORIES.get(content.get("default", "")), value)
    if kind in _MAPPINGS:
        return kind(dict(value))
    if kind in (*_COLLECTIONS, bytearray, float) or issubclass(kind, Enum):
        return kind(value)
    (leaf,) = _leaf(kind).validate_json(to_json([value]))
    if "fold" in content:
        return leaf.replace(fold=1)
    return leaf.astimezone(ZoneInfo(content["zone"])) if "zone" in content else leaf


@lru_cache(256)
def _leaf(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(tuple[kind], config=JSON_CONFIG)


def _classes_in(annotation: Any, found: set[Any]) -> set[Any]:
    """Add each class that an annotation names, at any depth and in the fields of others."""
    inner = list(get_args(annotation))
    kind = get_origin(annotation) or annotation
    if isinstance(kind, Enum):  # in a Literal
        kind = type(kind)
    is_alias = type(kind).__name__ == "TypeAliasType"
    if (is_alias or isinstance(kind, type)) and kind not in found:
        found.add(kind)
        if is_alias:
            inner.append(kind.__value__)
        elif issubclass(kind, BaseModel):
            inner += [field.annotation for field in kind.__pydantic_fields__.values()]
        elif is_dataclass(kind) or is_typeddict(kind) or issubclass(kind, tuple | dict):
            with suppress(NameError):  # a value that needs such a class is refused by name
                inner += get_type_hints(kind).values()
    for each in inner:
        _classes_in(each, found)
    return found
