"""Shortening the texts of a list, so that each keeps the parts in which it differs."""

import re
from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix

_HEAD, _BEFORE, _AFTER = 10, 12, 14  # characters kept at the start, and around each difference
_LEAST_GAP = 4
_WORD_START = re.compile(r"[^\s/,]*\Z").search


def told_apart(texts: Sequence[str], width: int) -> list[str]:
    """The texts, less what they share where that would push a difference beyond `width`.

    The page cuts off whatever is still too long at its end.
    """
    distinct = sorted(set(texts))
    shared = [len(commonprefix(pair)) for pair in pairwise(distinct)]  # noqa: RUF071
    short = {
        text: _around(text, _falling(shared[:at][::-1]) | _falling(shared[at:]), width)
        for at, text in enumerate(distinct)
        if len(text) > width
    }
    return [short.get(text, text) for text in texts]


def _falling(shared: list[int]) -> set[int]:
    """Where a text first differs from each of those on one side of it in sorted order."""
    found: list[int] = []
    for length in shared:
        if not found or length < found[-1]:
            found.append(length)
    return set(found)


def _around(text: str, differences: set[int], width: int) -> str:
    if max(differences, default=0) < width - _AFTER:
        return text
    kept, end = text[:_HEAD], _HEAD
    for at in sorted(differences):
        word = _WORD_START(text, max(at - _BEFORE, 0), at)
        start = word.start() if word else at
        if start - end > _LEAST_GAP:
            kept, end = kept + "…", start
        kept, end = kept + text[end : at + _AFTER], max(end, at + _AFTER)
    return kept + text[end:]
