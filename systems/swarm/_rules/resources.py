"""Whether two resources, each a name or a path pattern, can mean the same thing.

`*` and `?` match within one path segment and `**` matches any number of segments. A plain path
also covers what lies below it. `[...]` and `{...}` count as `*`: that may keep apart two tasks
that could have run together, and never the reverse.
"""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import takewhile

_ALTERNATIVES = re.compile(r"\[[^/]*\]|\{[^/]*\}")
_ALTERNATIVE_PATHS = re.compile(r"(?<![^/])[^/{]*\{[^}]*/.*")
_WILDCARD = re.compile(r"[*?[{]")


def is_pattern(resource: str) -> bool:
    return _WILDCARD.search(resource) is not None


def overlap(first: str, second: str) -> bool:
    a, b = _segments(first), _segments(second)
    return _lies_in(a, b) or _lies_in(b, a) or _meet(a, b, "**", _segments_meet)


@lru_cache(maxsize=4096)
def normalized(resource: str) -> str:
    """One spelling for all that name the same thing."""
    return "/".join(_segments(resource)) or "."


def matches(pattern: str, name: str) -> bool:
    """Whether a plain name is one of those that the pattern stands for."""
    return _meet(_segments(pattern), _segments(name), "**", _segments_meet)


def generality(pattern: str) -> tuple[int, int, str]:
    """Sorts the most specific pattern first: the one with the most literal characters."""
    stars = pattern.count("*")
    return stars + pattern.count("?") - len(pattern), stars, pattern


def is_broader(first: str, second: str) -> bool:
    """For two resources that overlap, a guess at whether the first covers more than the second."""
    if is_pattern(first) != is_pattern(second):
        return is_pattern(first)
    return len(first) < len(second)


# The next three let an index find what may overlap a resource, without comparing it with all.


def stem(resource: str) -> str:
    """The text up to the first wildcard. If two overlap, one's stem begins with the other's."""
    return _WILDCARD.split("".join(segment + "/" for segment in _segments(resource)), 1)[0]


def tail(resource: str) -> str:
    """The last segment after its last wildcard, backwards.

    If two resources overlap, one tail begins with the other, unless one resource is in `folders_of`
    the other.
    """
    *folders, last = _segments(resource) or ("",)
    if any(map(is_pattern, takewhile("**".__ne__, folders))):
        return ""  # it may lie in a plain folder of any name
    return _WILDCARD.split(last)[-1][::-1]


def folders_of(resource: str) -> list[str]:
    """The plain paths that it lies in."""
    plain = list(takewhile(lambda segment: not is_pattern(segment), _segments(resource)))
    return ["/".join(plain[:length]) for length in range(1, len(plain) + 1) if any(plain[:length])]


def _lies_in(inner: tuple[str, ...], folder: tuple[str, ...]) -> bool:
    if len(inner) < len(folder) or any(map(is_pattern, folder)):
        return False
    return all(a != "**" and _segments_meet(a, b) for a, b in zip(inner, folder, strict=False))


@lru_cache(maxsize=4096)
def _segments(resource: str) -> tuple[str, ...]:
    path = posixpath.normpath(unicodedata.normalize("NFC", resource).replace("\\", "/"))
    path = _ALTERNATIVES.sub("*", _ALTERNATIVE_PATHS.sub("**", path))
    segments = () if path == "." else tuple(path.split("/"))
    return (*segments, "**") if resource.endswith(("/", "\\")) else segments


def _segments_meet(first: str, second: str) -> bool:
    if not is_pattern(first + second):
        return first == second
    return _meet(first, second, "*", lambda a, b: a == b or "?" in (a, b))


def _meet(a: Sequence[str], b: Sequence[str], star: str, same: Callable[[str, str], bool]) -> bool:
    """Whether one sequence matches both patterns, where `star` stands for any number of items."""
    seen = set()
    places = [(0, 0)]
    while places:
        i, j = place = places.pop()
        if place in seen or i > len(a) or j > len(b):
            continue
        seen.add(place)
        if i == len(a) and j == len(b):
            return True
        if (i < len(a) and a[i] == star) or (j < len(b) and b[j] == star):
            places += (i + 1, j), (i, j + 1)
        elif i < len(a) and j < len(b) and same(a[i], b[j]):
            places.append((i + 1, j + 1))
    return False
