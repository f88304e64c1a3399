"""Cutting JSON data down to a number of bytes. Every cut leaves a mark, or is reported."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
Data = dict[str, Any]
Cutter = Callable[[Any, int], Any]

# Whole replies stay under 8,000 and 2,000 bytes. The rest is for the envelope and the hints.
REPLY_BYTES, CONTEXT_BYTES = 7000, 1650
PAGE = 50  # rows at most, however short
MARK = "…[cut]"
_LEAST_SHARE = 60
# What could steer a terminal, reorder a line or not be encoded. Tabs and line feeds are harmless.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)


def encode(value: object) -> str:
    """Compact JSON that is safe to print."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def visible(text: str) -> str:
    """Text that is safe to print: control characters are spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def cells(row: Sequence[object]) -> list[str]:
    """A table's row as texts, each on one line and safe to print."""
    texts = ("" if cell is None else visible(str(cell)) for cell in row)
    return [text.replace("\t", " ").replace("\n", " ") for text in texts]


def cost(value: object) -> int:
    """Bytes as JSON, and one more for each line, which is indented when it is shown as text."""
    text = encode(value)
    return len(text.encode()) + text.count("\\n")


def clip(value: Any, budget: int) -> Any:
    """`value` if it fits. Otherwise a string: its beginning, or that of its JSON, and a mark."""
    text = value if isinstance(value, str) else encode(value)
    if len(text) <= budget and cost(value) <= budget:
        return value
    text = text[:budget]
    while text and (size := cost(text + MARK)) > budget:
        text = text[: min(len(text) - 1, len(text) * budget // size)]
    return text + MARK


def tail(text: str, budget: int) -> str:
    """The end of `text`, after a mark if that is not all of it."""
    backwards = text[: -budget - 1 : -1]
    kept = clip(backwards, budget)
    return text if kept is backwards and len(text) <= budget else MARK + kept[-len(MARK) - 1 :: -1]


def part(value: Any, offset: int, budget: int) -> tuple[str, int | None]:
    """A piece of a text, or of other data's JSON, and the offset of the next if there is one."""
    whole = value if isinstance(value, str) else encode(value)
    rest = whole[offset : offset + budget]
    piece = clip(rest, budget)
    piece = piece if piece is rest else piece.removesuffix(MARK)
    return piece, offset + len(piece) if offset + len(piece) < len(whole) else None


def headline(text: str, budget: int = 100) -> str:
    """The first line, with a mark if there is more."""
    first, _, rest = text.strip().partition("\n")
    line: str = clip(first.rstrip() + (MARK if rest else ""), budget)
    return line


def first(items: Iterable[T], budget: int) -> list[T]:
    """As many of the first items as fit."""
    taken = []
    budget -= 1
    for item in items:
        budget -= cost(item) + 1
        if budget < 0:
            break
        taken.append(item)
    return taken


def latest(records: list[Data], budget: int) -> list[Data]:
    """As many of the last records as fit, in their order. One that is too long alone is cut."""
    kept = first(reversed(records), budget)[::-1]
    return kept or [fields(record, budget - 2) for record in records[-1:]]


def evenly(items: Sequence[Any], budget: int, least: int, cut: Cutter) -> list[Data]:
    """The first items, each `cut` to an equal share of the budget, and to no less than `least`."""
    share = max(budget // max(len(items), 1), least)
    return first((cut(item, share - 2) for item in items), budget)


def fields(
    record: Data,
    budget: int,
    cutters: Mapping[str, Cutter] | None = None,
    weights: Mapping[str, int] | None = None,
) -> Data:
    """Share the budget among the values: small ones stay whole, and large ones split the rest.

    Keys for which there is no room at all are dropped, the last first.
    """
    if cost(record) <= budget:
        return record
    cutters, weights = cutters or {}, weights or {}
    sizes: dict[str, int] = {}
    room = budget - 1
    for key, value in islice(record.items(), budget):
        size = cost(value)
        least = cost(key) + 2 + min(size, _LEAST_SHARE)
        if least <= room:
            room -= least
            sizes[key] = size
    fitted = {key: record[key] for key in sizes}
    large = [key for key in sizes if sizes[key] > _LEAST_SHARE]
    weight_left = sum(weights.get(key, 1) for key in large)
    for key in sorted(large, key=lambda key: sizes[key] / weights.get(key, 1)):
        weight = weights.get(key, 1)
        share = _LEAST_SHARE + max(room, 0) * weight // weight_left
        if sizes[key] > share:
            fitted[key] = cutters.get(key, clip)(record[key], share)
        room -= cost(fitted[key]) - _LEAST_SHARE
        weight_left -= weight
    return fitted
