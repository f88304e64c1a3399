"""The inputs of a map: from stdin, files and `:::`, combined into a row for each command."""

import codecs
import math
import os
import re
import string
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, product
from pathlib import Path
from typing import NamedTuple

from swarm._util.text_files import read_bytes
from swarm.errors import InvalidInput

Row = tuple[str, ...]

SEPARATORS = (":::", ":::+", "::::", "::::+")
MAX_ROWS = 5_000_000
_MAX_FILE_BYTES = 256 * 2**20


class Inputs(NamedTuple):
    rows: list[Row]  # the values of each command
    names: list[str] | None  # of the columns, if there was a header
    width: int  # the most values that a row can have


def separate(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The command, and the words from the first `:::` or `::::` on."""
    at = next((at for at, word in enumerate(words) if word in SEPARATORS), len(words))
    return words[:at], words[at:]


def read(
    words: Sequence[str],
    path: str | None = None,
    null: bool = False,
    colsep: str | None = None,
    header: str | None = None,
    max_args: int | None = None,
) -> Inputs:
    """Read the file at `path` and the sources in `words`, or else stdin, and combine them."""
    separator = _pattern(colsep) if colsep is not None else re.compile("\t") if header else None

    def columns(item: str) -> Row:
        values = separator.split(item) if separator else [item]
        return tuple(value.strip(string.whitespace) if colsep else value for value in values)

    if path is not None or not words:
        words = ["::::", "-" if path is None else path, *words]
    names: list[str] = []
    factors: list[list[Row]] = []
    for steps in _linked(words, null):
        rows = [tuple(chain.from_iterable(map(columns, step))) for step in steps]
        if header and rows:
            names += rows.pop(0)
        factors.append(rows)
    if (count := math.prod(map(len, factors))) > MAX_ROWS:
        raise InvalidInput(f"that makes {count:,} inputs; split them, as the limit is {MAX_ROWS:,}")
    rows = [sum(parts, ()) for parts in product(*factors)]
    width = max(len(names), *map(len, rows), 0)
    if max_args is not None:
        size = max_args or 1  # with 0, each input runs the command once and is left out
        batches = (rows[at : at + max_args] for at in range(0, len(rows), size))
        rows, width = [tuple(chain.from_iterable(batch)) for batch in batches], width * max_args
    return Inputs(rows, names if header else None, width)


def _linked(words: Sequence[str], null: bool) -> Iterator[list[Row]]:
    """For each group of sources that `+` links, their items in step."""
    groups: list[list[tuple[list[str], bool]]] = []  # each source's items, and whether it is a file
    starts = [at for at, word in enumerate(words) if word in SEPARATORS]
    for start, end in pairwise([*starts, len(words)]):
        separator, *given = words[start:end]
        if (is_file := separator.startswith("::::")) and not given:
            raise InvalidInput(f"{separator} needs the name of a file, or - for stdin")
        for items in [_items(path, null) for path in given] if is_file else [given]:
            if not (groups and separator.endswith("+")):
                groups.append([])
            groups[-1].append((items, is_file))
    for group in groups:
        steps = list(zip(*(items for items, _ in group), strict=False))
        # Blank lines go only after linking, so that each keeps the later ones in step.
        if all(is_file for _, is_file in group):
            steps = [step for step in steps if any(item if null else item.strip() for item in step)]
        yield steps


def _items(path: str, null: bool) -> list[str]:
    if path == "-" and sys.stdin and sys.stdin.isatty():
        raise InvalidInput("the inputs are missing; pipe in one to a line, or give them after :::")
    data = read_bytes(None if path == "-" else Path(path), limit=_MAX_FILE_BYTES)
    if null:
        return os.fsdecode(data).removesuffix("\0").split("\0")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    if b"\0" in data:
        raise InvalidInput(
            "the input has NUL characters; if they end its items, add -0, or else save it as UTF-8"
        )
    return list(map(os.fsdecode, data.removeprefix(codecs.BOM_UTF8).splitlines()))


def _pattern(colsep: str) -> re.Pattern[str]:
    if "[[:" in colsep:
        raise InvalidInput(r"--colsep has no classes like [[:space:]]; write \s")
    try:
        pattern = re.compile(colsep, re.ASCII)
    except re.error as error:
        problem = f"is not a regular expression ({error})"
    else:
        if not (pattern.fullmatch("") or pattern.groups):
            return pattern
        problem = "has a group; write (?:...)" if pattern.groups else "matches between characters"
    raise InvalidInput(f"--colsep {colsep!r} {problem}. As plain text it is '{re.escape(colsep)}'")
