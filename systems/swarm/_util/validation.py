"""Text and JSON as they arrive from people and programs."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from typing import Self, TypeVar

from pydantic import ValidationError

from swarm.errors import InvalidInput

T = TypeVar("T")
Duration = float | timedelta | str  # seconds, or text like "30m"

MAX_BYTES = 16 * 1024 * 1024
MAX_INLINE_RESULT = MAX_BYTES // 2  # a larger one goes in a side file
MAX_DEPTH = 100
_SCALARS = frozenset({type(None), str, bool, int, float})
_UNITS = {
    0.001: ("ms", "millisecond", "milliseconds"),
    1.0: ("s", "sec", "secs", "second", "seconds"),
    60.0: ("m", "min", "mins", "minute", "minutes"),
    3600.0: ("h", "hr", "hrs", "hour", "hours"),
    86400.0: ("d", "day", "days"),
    7 * 86400.0: ("w", "week", "weeks"),
}
SECONDS_IN = {unit: seconds for seconds, units in _UNITS.items() for unit in units}
_AMOUNT = re.compile(r"([0-9.]{1,30}) *([a-z]+) *")
_MAX_INTEGER_BITS = 14_000  # JSON parsers, Python's among them, stop at 4,300 digits


class Choice(StrEnum):
    """An enum whose names are read in any letter case. Any other name raises InvalidInput."""

    @classmethod
    def _missing_(cls, name: object) -> Self:
        if member := cls.__members__.get(str(name).strip().upper()):
            return member
        raise InvalidInput(f"{name!r:.80} is unknown; use one of {', '.join(cls)}")


def decode_text(data: bytes) -> str:
    """Decode UTF-8, -16 or -32, with or without a byte order mark. Raises UnicodeDecodeError."""
    return data.decode(json.detect_encoding(data))


def as_text(value: object) -> str:
    """A string as it is, and any other JSON data as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def storable(text: str, limit: int) -> str:
    """Make any text fit to store: no lone surrogates, and the middle cut beyond `limit`."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()


def check_json(value: T, what: str) -> T:
    """Raise InvalidInput unless `value` would come back from JSON as it went in.

    Returns what to store: `value`, or a copy in which members of enums are plain values. pydantic
    would call into Python for those, and turn an interrupt that arrived there into a text.
    """
    if _check_json(value, what, 1):
        value = json.loads(json.dumps(value))
    return value


def _check_json(value: object, what: str, depth: int) -> bool:
    """Returns whether it holds a subclass of a string or a number, as an enum is."""
    if value is None or isinstance(value, str):
        return type(value) not in _SCALARS
    has_subclass = False
    if isinstance(value, int):
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise InvalidInput(f"{what} holds an integer too long for JSON; pass it as a string")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput(f"{what} holds {value}, which is not JSON; use None or a string")
    elif not isinstance(value, (dict, list, tuple)):
        raise InvalidInput(
            f"{what} holds a {type(value).__name__}, which is not JSON; "
            "use dicts, lists, strings, numbers, booleans and None"
        )
    elif depth > MAX_DEPTH:
        raise InvalidInput(
            f"{what} contains itself, or is nested over {MAX_DEPTH} levels deep; flatten it"
        )
    elif isinstance(value, dict):
        for key, item in value.items():
            if type(key) is not str:
                if not isinstance(key, str):
                    raise InvalidInput(f"{what} has the key {key!r}; JSON keys must be strings")
                has_subclass = True
            if type(item) is not str:
                has_subclass |= _check_json(item, what, depth + 1)
        return has_subclass
    else:
        for item in value:
            has_subclass |= _check_json(item, what, depth + 1)
        return has_subclass
    return type(value) not in _SCALARS


def check_size(data: bytes, what: str) -> None:
    if len(data) > MAX_BYTES:
        raise InvalidInput(
            f"{what} takes {len(data):,} bytes, over the limit of 16 MiB; "
            "keep large data in a file of its own and store the path"
        )


def parse_seconds(text: str | float) -> float:
    """A length of time as people write it: 90, 250ms, 1.5s, 30 min, 1h30m, 7d or 2 weeks."""
    if re.search(r"[0-9] *M\b", str(text)):
        raise InvalidInput(f"{text!r:.80} may mean months or minutes; write it like 180d or 6m")
    spelled = str(text).strip().lower()
    with suppress(ValueError, KeyError):
        if spelled and not _AMOUNT.sub("", spelled):
            amounts = _AMOUNT.findall(spelled)
            seconds = sum(float(number) * SECONDS_IN[unit] for number, unit in amounts)
        else:
            seconds = float(spelled)
        if 0 <= seconds < math.inf:
            return seconds
    raise InvalidInput(f"{text!r:.80} is not a length of time; write it like 90, 30m, 4h or 7d")


def to_seconds(length: Duration, what: str, *, zero: bool = True) -> float:
    """Any length of time that a caller gives, in seconds. Raises InvalidInput."""
    seconds = parse_seconds(length) if isinstance(length, str) else length
    if isinstance(seconds, timedelta):
        seconds = seconds.total_seconds()
    is_finite = isinstance(seconds, (int, float)) and seconds <= sys.float_info.max
    if is_finite and seconds is not True and (seconds > 0 or (zero and not seconds)):
        return float(seconds)
    least = "0 or more" if zero else "above 0"
    raise InvalidInput(f"{what} must be a finite number of seconds, {least}, not {length!r:.80}")


def as_seconds(value: object) -> object:
    """For pydantic's BeforeValidator, on a field that holds seconds."""
    return to_seconds(value, "it") if isinstance(value, (str, timedelta)) else value


def check_name(name: str, what: str) -> str:
    """Return the name of an agent, a type or the like as a plain string, or raise InvalidInput."""
    if isinstance(name, str) and 0 < len(name) <= 1000 and name.isprintable():
        return str.__str__(name)
    raise InvalidInput(f"{what} must be 1 to 1,000 printable characters, not {name!r:.80}")


def check_count(value: int, what: str, least: int) -> int:
    if isinstance(value, int) and value >= least:
        return value
    raise InvalidInput(f"{what} must be a whole number, {least} or more, not {value!r:.80}")


def check_text(what: str, *values: str | None) -> None:
    """Raise InvalidInput unless each value is a string, or None for one that was left out."""
    for value in values:
        if not (value is None or isinstance(value, str)):
            raise InvalidInput(f"{what} must be a string, not {value!r:.80}")


def check_parent(parent_id: str) -> str:
    """None is refused, since a listing would take it for the whole board."""
    if isinstance(parent_id, str) and parent_id:
        return parent_id
    raise InvalidInput(f"a parent's id is needed, such as map() returns, not {parent_id!r:.80}")


def tried_twice(parse: Callable[[], T]) -> T:
    """For stored data: a signal handler's ValueError looks like damage, but does not come again."""
    try:
        return parse()
    except (ValidationError, InvalidInput):
        return parse()


def listed(given: Iterable[T], what: str) -> list[T]:
    try:
        each = iter(given)
    except TypeError:
        raise InvalidInput(f"a list of {what} is needed, not {given!r:.80}") from None
    return list(each)


def names(given: str | Iterable[str]) -> list[str]:
    """Validate one name or several, and return them as a list."""
    found = [given] if isinstance(given, str) else listed(given, "names or ids")
    for name in found:
        if not isinstance(name, str):
            raise InvalidInput(f"a name or an id must be a string, not {name!r:.80}")
    return found


def names_or_none(given: str | Iterable[str] | None) -> list[str] | None:
    return None if given is None else names(given)


def describe(error: ValidationError, skip: int = 0) -> str:
    """A validation error on one line, without the offending input, which may be huge.

    `skip` leaves out that many of the first steps of each location.
    """
    problems = (
        f"{'.'.join(map(str, problem['loc'][skip:]))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_url=False, include_input=False)[:5]
    )
    return "; ".join(problems).replace("Value error, ", "")
