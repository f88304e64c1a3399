"""What a value is made of, and where two values differ."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from enum import IntEnum
from functools import cached_property, lru_cache
from math import isfinite
from typing import Any

from pydantic import BaseModel

from swarm._util.validation import MAX_DEPTH

TAG = "@python"  # the key by which stored data names a type that JSON lacks
FILE = "$file"  # the key by which the board knows a side file
INLINE_BYTES = 4096  # of an array or of bytes; more goes to a side file
LIBRARIES = frozenset({"numpy", "pandas", "polars", "pyarrow"})
SCALARS = frozenset({type(None), bool, int, float, str})

_ALWAYS_JSON, _TEXT = SCALARS - {float}, frozenset({str})


class Refused(Exception):
    """Why a value cannot be stored, in words that follow its name."""


class Future:
    """A handle or a job: as an argument, it stands for results that are yet to come."""

    __slots__ = ()

    def _source(self) -> tuple[dict[str, Any], list[str]]:
        """Its entry under `@results` but for `into`, and the ids of the tasks to wait for."""
        raise NotImplementedError


class Needs(IntEnum):
    """What it takes to store a value. A container needs the most that any of its parts does."""

    NOTHING = 0  # it is JSON data
    TYPES = 1  # an annotation may be enough to restore it
    TAGS = 2
    RESULTS = 3  # it holds a Future


_NOTHING, _TYPES = Needs.NOTHING, Needs.TYPES  # quicker to look up


@lru_cache(1024)
def library_of(kind: Any) -> str | None:
    """Which of LIBRARIES a class is from, found without importing any."""
    library = str(kind.__module__).partition(".")[0]
    return library if library in LIBRARIES else None


def unsubscripted(kind: type) -> type:
    """`Page` for the generic model `Page[int]`, which pydantic takes for the same type."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def attributes_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields, and all else that was set on it except for cached properties."""
    kind: Any = type(value)
    own = {name: getattr(value, name, None) for name in _field_names(kind)}
    for name, item in getattr(value, "__dict__", own).items():
        if name in own or name.startswith("__"):
            continue
        if not isinstance(getattr(kind, name, None), cached_property):
            own[name] = item
    return own


def is_stored_apart(value: Any) -> bool:
    """Whether it is an array, a table, large bytes or a Future."""
    kind: Any = type(value)
    is_large = kind in (bytes, bytearray) and len(value) > INLINE_BYTES
    return bool(is_large or library_of(kind) or isinstance(value, Future))


def is_json_dict(value: dict[Any, Any]) -> bool:
    """Whether its keys can be stored as they are."""
    return _TEXT.issuperset(map(type, value)) and TAG not in value and FILE not in value


def needs(value: Any, depth: int = 1) -> Needs:
    """Look through a value. Raises Refused for one that has no end."""
    kind: Any = type(value)
    if kind is list:
        most, inner = _NOTHING, value
    elif kind is dict and is_json_dict(value):
        most, inner = _NOTHING, value.values()
    elif kind is tuple:
        most, inner = _TYPES, value
    elif kind in SCALARS:
        return _NOTHING if kind is not float or isfinite(value) else _TYPES
    elif is_stored_apart(value):
        return Needs.RESULTS if isinstance(value, Future) else Needs.TAGS
    elif hasattr(kind, "__next__"):
        raise Refused(f"holds a {kind.__name__}, which can be read only once; use a list")
    elif (parts_of := _parts_getter(kind)) is None:
        most, inner = _TYPES, value if isinstance(value, (set, frozenset)) else ()
    else:
        has_our_keys = parts_of is _mapping_parts and (TAG in value or FILE in value)
        most, inner = Needs.TAGS if has_our_keys else _TYPES, parts_of(value)
    if depth > MAX_DEPTH:
        raise Refused(f"contains itself, or is nested over {MAX_DEPTH} levels deep; flatten it")
    for part in inner:
        kind = type(part)
        if kind in _ALWAYS_JSON or (kind is float and isfinite(part)):
            continue
        most = max(most, needs(part, depth + 1))
    return most


def difference(sent: Any, received: Any, types: bool = True) -> tuple[object, object] | None:
    """The first part of `sent` that differs in `received`, and what it became.

    With `types`, the type of each part and the order of each dict count too.
    """
    if sent is received:
        return None
    if type(sent) is range and type(received) is list and not types:  # for a Sequence
        sent = list(sent)
    kind: Any = type(sent)
    is_same_type = kind is type(received) or unsubscripted(kind) is unsubscripted(type(received))
    if not is_same_type and (types or not _are_alike(sent, received)):
        return sent, received
    if kind in SCALARS:
        is_widened = kind is int and type(received) is float and float(sent) == received
        return None if is_widened or _are_equal(sent, received) else (sent, received)
    parts_of = _parts_getter(kind)
    if parts_of is _mapping_parts and not types:
        if sent.keys() != received.keys():
            return sent, received
        ours, theirs = list(sent.values()), [received[key] for key in sent]
    elif parts_of is _dataclass_parts and not types:
        # Checking makes a new instance, on which `__post_init__` has its effect a second time.
        names = [] if hasattr(kind, "__post_init__") else [f.name for f in fields(kind) if f.init]
        ours, theirs = ([getattr(each, name, None) for name in names] for each in (sent, received))
    elif parts_of:
        ours, theirs = parts_of(sent), parts_of(received)
    elif types and isinstance(sent, (set, frozenset)) and sent == received:
        twins = {member: member for member in received}
        ours, theirs = list(sent), [twins[member] for member in sent]
    else:
        return None if _are_equal(sent, received) else (sent, received)
    if len(ours) != len(theirs):
        return sent, received
    for our, their in zip(ours, theirs, strict=True):
        if type(our) is type(their) and type(our) in SCALARS and our == their:
            continue
        if found := difference(our, their, types):
            return (sent, received) if isinstance(sent, datetime) else found
    return None


@lru_cache(1024)
def _parts_getter(kind: Any) -> Callable[[Any], list[Any]] | None:
    """How to list all that makes a value of this class what it is. None if it has no parts."""
    if issubclass(kind, list | tuple):
        return list
    if issubclass(kind, Mapping):
        return _mapping_parts
    if issubclass(kind, BaseModel):
        return _model_parts
    if is_dataclass(kind):
        return _dataclass_parts
    if issubclass(kind, deque):
        return lambda value: [*value, value.maxlen]
    if issubclass(kind, datetime):
        # `==` ignores the zone, and is false across zones in an hour that the clocks repeat.
        return lambda at: [at.isoformat(), getattr(at.tzinfo, "key", "") if at.tzinfo else at.fold]
    return None


@lru_cache(1024)
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _dataclass_parts(value: Any) -> list[Any]:
    return list(attributes_of(value).values())


def _mapping_parts(value: Any) -> list[Any]:
    return [*value, *value.values(), getattr(value, "default_factory", None)]


def _model_parts(value: BaseModel) -> list[Any]:
    own = map(vars(value).get, type(value).__pydantic_fields__)
    return [*own, value.__pydantic_extra__ or None, value.__pydantic_private__ or None]


def _are_alike(sent: Any, received: Any) -> bool:
    """Whether values of two types may still be equal, as 1 and 1.0 are."""
    if isinstance(sent, list | tuple):
        return type(received) in (list, tuple)
    if isinstance(sent, Mapping):
        return isinstance(received, Mapping)
    return not any(map(_parts_getter, map(type, (sent, received))))


def _are_equal(sent: Any, received: Any) -> bool:
    try:
        if sent == received or (sent != sent and received != received):  # NaN equals nothing
            return True
    except (ValueError, TypeError):  # the comparison of an array is neither true nor false
        return False
    has_equality = any("__eq__" in vars(base) for base in type(sent).__mro__[:-1])
    return not has_equality and type(sent) is type(received)  # such an object equals no copy
