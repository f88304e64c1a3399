"""What a value is made of, and where two values differ."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any

from pydantic import BaseModel

from swarm._util.validation import MAX_DEPTH

TAG = "@python"  # the key by which stored data names a type that JSON lacks
FILE = "$file"  # the key by which the board knows a side file
INLINE_BYTES = 4096  # of an array or of bytes; more goes to a side file
LIBRARIES = frozenset({"numpy", "pandas", "polars", "pyarrow"})
SCALARS = frozenset({type(None), bool, int, float, str})

_ALWAYS_JSON = SCALARS - {float}


class Refused(Exception):
    """Why a value cannot be stored, in words that follow its name."""


class Future:
    """A handle or a job: as an argument, it stands for results that are yet to come."""

    __slots__ = ()

    def _source(self) -> dict[str, Any]:
        """Its entry under `@results`, without `into`."""
        raise NotImplementedError


class Needs(IntEnum):
    """What it takes to store a value. A container needs the most that any of its parts does."""

    NOTHING = 0  # it is JSON data
    TYPES = 1  # an annotation may be enough to restore it
    TAGS = 2
    RESULTS = 3  # it holds a Future


def library_of(kind: type) -> str | None:
    """Which of LIBRARIES a class is from, found without importing any."""
    library = str(kind.__module__).partition(".")[0]
    return library if library in LIBRARIES else None


def is_json_dict(value: dict[Any, Any]) -> bool:
    """Whether its keys can be stored as they are."""
    return set(map(type, value)) <= {str} and TAG not in value and FILE not in value


def needs(value: Any, depth: int = 1) -> Needs:
    """Look through a value. Raises Refused for one that has no end."""
    kind = type(value)
    if kind in SCALARS:
        return Needs.NOTHING if kind is not float or math.isfinite(value) else Needs.TYPES
    if kind is list:
        most, inner = Needs.NOTHING, value
    elif kind is dict and is_json_dict(value):
        most, inner = Needs.NOTHING, value.values()
    elif isinstance(value, Future):
        return Needs.RESULTS
    elif library_of(kind) or (isinstance(value, bytes | bytearray) and len(value) > INLINE_BYTES):
        return Needs.TAGS
    elif isinstance(value, Iterator):
        raise Refused(f"holds a {kind.__name__}, which can be read only once; use a list")
    else:
        has_our_keys = isinstance(value, Mapping) and (TAG in value or FILE in value)
        most = Needs.TAGS if has_our_keys else Needs.TYPES
        inner = value if isinstance(value, set | frozenset) else _parts(value) or ()
    if depth > MAX_DEPTH:
        raise Refused(f"contains itself, or is nested over {MAX_DEPTH} levels deep; flatten it")
    for part in inner:
        if type(part) not in _ALWAYS_JSON and (its := needs(part, depth + 1)) > most:
            most = its
    return most


def difference(sent: Any, received: Any, types: bool = True) -> tuple[object, object] | None:
    """The first part of `sent` that differs in `received`, and what it became.

    With `types`, the type of each part and the order of each dict count too.
    """
    if sent is received:
        return None
    kind = type(sent)
    if kind is not type(received) and (types or not _are_alike(sent, received)):
        return sent, received
    if kind in SCALARS:
        return None if sent == received or _are_nan(sent, received) else (sent, received)
    if isinstance(sent, set | frozenset) and sent == received:
        if not types:
            return None
        twins = {member: member for member in received}
        ours, theirs = list(sent), [twins[member] for member in sent]
    elif not types and isinstance(sent, Mapping):
        if sent.keys() != received.keys():
            return sent, received
        ours, theirs = list(sent.values()), [received[key] for key in sent]
    elif (parts := _parts(sent)) is None:
        return None if _are_equal(sent, received) else (sent, received)
    else:
        ours, theirs = parts, _parts(received) or []
    if len(ours) != len(theirs):
        return sent, received
    for our, their in zip(ours, theirs, strict=True):
        if type(our) is type(their) and type(our) in SCALARS and our == their:
            continue
        if found := difference(our, their, types):
            return (sent, received) if isinstance(sent, datetime) else found
    return None


def _parts(value: Any) -> list[Any] | None:
    """All that makes a value what it is, in order. None for a value that has no parts."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        factory = getattr(value, "default_factory", None)
        return [*value, *value.values(), factory]
    if isinstance(value, BaseModel):
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        own = [vars(value).get(name) for name in type(value).__pydantic_fields__]
        return [*own, extra or None, private or None]
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in fields(value)]
    if isinstance(value, deque):
        return [*value, value.maxlen]
    if isinstance(value, datetime):  # `==` ignores the zone, and is false in a repeated hour
        return [value.isoformat(), getattr(value.tzinfo, "key", None)]
    return None


def _are_alike(sent: Any, received: Any) -> bool:
    """Whether values of two types may still be equal, as 1 and 1.0 are."""
    if isinstance(sent, list | tuple):
        return type(received) in (list, tuple)
    if isinstance(sent, Mapping):
        return isinstance(received, Mapping)
    return _parts(sent) is None and _parts(received) is None


def _are_equal(sent: Any, received: Any) -> bool:
    if not any("__eq__" in vars(base) for base in type(sent).__mro__[:-1]):  # it equals no copy
        return type(sent) is type(received)
    try:
        return bool(sent == received) or _are_nan(sent, received)
    except (ValueError, TypeError):  # the comparison of an array is neither true nor false
        return False


def _are_nan(sent: Any, received: Any) -> bool:
    return bool(sent != sent and received != received)
