"""Rows from a table, as any spreadsheet saves one."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from swarm.plans.model import Document, PlanError
from swarm.plans.readers.rows import TITLE_FIELDS, USE_ROWS, Cells, SourceRow, field_for, fold
from swarm.plans.readers.tools import tool_for

HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"

_Records = Iterator[tuple[int, list[str]]]


class NoHeader(PlanError):
    """No line names the columns of a task, so the text may be no table at all."""


def csv_rows(document: Document, warnings: list[str], *, as_data: bool) -> Iterator[SourceRow]:
    """The rows under the header. Those of a data set are neither trimmed nor skipped."""
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), len(document.text)))
    lines = io.StringIO(document.text).readlines()
    start, delimiter = _find_header(document, lines, as_data=as_data)
    for number, line in enumerate(lines[:start], 1):
        if (text := line.strip(f'{_DELIMITERS}" \n')) and not re.match(r"(?i)sep=", text):
            warnings.append(f"{document.at(number)}: skipped above the header: {text[:60]}")

    read = _data_records if as_data else _records
    records = read(document, lines, start, delimiter)
    line_number, header = next(records, (1, []))
    names = [name.strip() or f"column {number}" for number, name in enumerate(header, 1)]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    if not as_data and (ids := [name for name in repeated if field_for(name) == "task_id"]):
        raise document.at(line_number).error(f"two columns are called {ids[0]!r}; rename one")
    if as_data and any(re.fullmatch(r"-?\d*[.,]\d+|-?\d{1,3}", name) for name in names):
        reason = "this row has numbers, and is taken for the header; if it is data, add a header"
        warnings.append(f"{document.at(line_number)}: {reason}")
    elif as_data and not all(name.strip() for name in header[1:-1]):
        reason = "this row has gaps, and is taken for the header; if it is a title, remove it"
        warnings.append(f"{document.at(line_number)}: {reason}")
    for line_number, cells in records:
        location = document.at(line_number)
        if not as_data and (cells == header or _is_sum(cells)):
            reason = "it repeats the header" if cells == header else "it is a row of totals"
            warnings.append(f"{location}: skipped: {reason}")
            continue
        if any(cells[len(header) :]):
            raise location.error(
                f"this row has {len(cells)} cells but the header has {len(header)}; "
                f"put quotes around any cell that contains {delimiter!r}"
            )
        values: dict[str, Any] = {}
        cells += [""] * (len(header) - len(cells))
        for written, name, cell in zip(header, names, cells, strict=False):
            if name in repeated:
                values.setdefault(name, Cells()).extend([cell] if cell or as_data else [])
            elif cell or written:
                values[name] = cell
        yield SourceRow(location, values)


def _is_sum(cells: list[str]) -> bool:
    """Whether a row has the word Total, some figures and nothing else."""
    label, *figures = filter(None, cells)
    return bool(figures and re.fullmatch(r"(?i)(?:grand |sub)?totals?:?", label)) and not any(
        re.search(r"[^\d.,\s]", figure) for figure in figures
    )


def _find_header(document: Document, lines: list[str], *, as_data: bool) -> tuple[int, str]:
    """The index of the header's line, and the delimiter.

    The header is the first row that is as wide as most are. In a list of tasks, a row with more
    column names that we know outranks it, though below it one name alone is just a value.
    """
    best, found = (0, 0, 0), (0, ",")
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows, start = {}, 0
        for cells in islice(reader, HEADER_WITHIN_LINES):
            if any(cells):
                rows[start] = cells
            start = reader.line_num
        widths = Counter(len(cells) for cells in reversed(rows.values()) if len(cells) > 1)
        [(width, count)] = widths.most_common(1) or [(0, 0)]
        is_table = count > (len(rows) > 1) and 2 * count >= len(rows) - 2
        fitting = (n for n, cells in rows.items() if len(cells) >= width and any(cells[1:]))
        top = next(fitting, None) if is_table else None
        for start, cells in rows.items():
            fields = set() if as_data else _meanings(cells)
            names = 0 if TITLE_FIELDS.isdisjoint(fields) else len(fields)
            if names > 1 or top is None or start <= top:
                rank = (min(names, 2), count, width) if start == top else (min(names, 2), 0, 0)
                if rank > best:
                    best, found = rank, (start, delimiter)
            if names > 1:
                break
    if not (as_data or best[0]):
        raise NoHeader(
            f"{document.at(1)}: no header row in the first {HEADER_WITHIN_LINES} lines; name the "
            f"columns, with one of id, title, description or type among them; {USE_ROWS}",
            document.path,
            1,
        )
    return found


def _meanings(names: list[str]) -> set[str]:
    """What these would stand for as a header: our own, or that of a tool that they identify."""
    columns = set(map(fold, names))
    tool = tool_for(columns, "csv")
    known = tool.columns if tool else {}
    return set(filter(None, (known.get(name) or field_for(name) for name in columns)))


def _data_records(document: Document, lines: list[str], start: int, delimiter: str) -> _Records:
    """The records of a data set. Cells keep their spaces, unless the header is padded too."""
    padded = f"{delimiter} " in "".join(lines[start : start + 1])
    records = _records(document, lines, start, delimiter, trim=False, padded=padded)
    if delimiter != "\t":
        return records
    try:
        return iter(list(records))
    except PlanError:  # Plain TSV has no quoting: a quotation mark is part of the text.
        numbered = enumerate(lines[start:], start + 1)
        return ((n, line.rstrip("\n").split("\t")) for n, line in numbered if line.strip())


def _records(
    document: Document,
    lines: list[str],
    start: int,
    delimiter: str,
    *,
    trim: bool = True,
    padded: bool = True,
) -> _Records:
    """Each record that is not blank, with the line on which it starts."""
    reader = csv.reader(
        islice(lines, start, None), delimiter=delimiter, skipinitialspace=padded, strict=True
    )
    line_number = start + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line_number, cells if trim else record
            line_number = start + reader.line_num + 1
    except csv.Error as error:
        raise document.at(line_number).error(f"invalid CSV ({error}); check the quotes") from None
