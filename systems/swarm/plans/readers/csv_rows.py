"""Rows from a table, as any spreadsheet saves one."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from swarm.plans.form import Document
from swarm.plans.readers.rows import Row, field_for

HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_ESSENTIAL = frozenset(["task_id", "task_type", "title", "description"])


def csv_rows(document: Document, warnings: list[str]) -> Iterator[Row]:
    lines = io.StringIO(document.text).readlines()
    start, delimiter = _find_header(document, lines)
    for number, line in enumerate(lines[:start], 1):
        if (text := line.strip(f'{_DELIMITERS}" \n')) and not re.match(r"(?i)sep=", text):
            warnings.append(f"{document.at(number)}: skipped above the header: {text[:60]}")

    records = _records(document, lines, start, delimiter)
    line_number, header = next(records)
    names = [name for name in header if name]
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise document.at(line_number).error(f"two columns are called {twice!r}; rename one")
    for line_number, cells in records:
        place = document.at(line_number)
        if cells == header:
            warnings.append(f"{place}: skipped: it repeats the header")
            continue
        if _is_sum(cells):
            warnings.append(f"{place}: skipped: it is a row of totals")
            continue
        if any(cells[len(header) :]):
            raise place.error(
                f"this row has {len(cells)} cells but the header has {len(header)}; "
                f"put quotes around any cell that contains {delimiter!r}"
            )
        pairs = enumerate(zip(header, cells, strict=False), 1)
        yield Row(place, {name or f"column {n}": cell for n, (name, cell) in pairs if cell})


def _is_sum(cells: list[str]) -> bool:
    """Whether a row has the word Total, some figures and nothing else."""
    label, *figures = filter(None, cells)
    return bool(figures and re.fullmatch(r"(?i)(?:grand |sub)?totals?:?", label)) and not any(
        re.search(r"[^\d.,\s]", figure) for figure in figures
    )


def _find_header(document: Document, lines: list[str]) -> tuple[int, str]:
    """The line, and the delimiter, that yield the most column names that we know."""
    best, found = 0, None
    for index, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            fields = {field_for(cell) for cell in line.split(delimiter)} - {None}
            if len(fields) > best and not _ESSENTIAL.isdisjoint(fields):
                best, found = len(fields), (index, delimiter)
        if best > 1:  # One known word may be a title; two are a header.
            break
    if found is None:
        raise document.at(1).error(
            f"no header row in the first {HEADER_WITHIN_LINES} lines; "
            "name the columns, with one of id, title, description or type among them"
        )
    return found


def _records(
    document: Document, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), len(document.text)))
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = start + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line_number, cells
            line_number = start + reader.line_num + 1
    except csv.Error as error:
        raise document.at(line_number).error(f"invalid CSV ({error}); check the quotes") from None
