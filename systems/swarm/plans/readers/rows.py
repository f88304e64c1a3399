"""Plain rows from a table, as any spreadsheet saves one, or from JSON and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

from swarm._util.text_files import unique_keys
from swarm.plans.model import Document, Location, Plan, PlanError, some_of
from swarm.plans.readers import tools
from swarm.plans.readers.tools import describes_a_task, field_for, fold

SYNTAXES = ("json", "jsonl", "yaml", "csv")
SUFFIXES = {f".{name}": name for name in SYNTAXES}
SUFFIXES |= {".ndjson": "jsonl", ".yml": "yaml", ".tsv": "csv"}
HEADER_WITHIN_LINES = 50
LIST_KEYS = frozenset(["tasks", "userstories", "stories"])  # whatever else their object has

USE_ROWS = "if this is a data set, import it with --rows, which makes each row a task's payload"
NOT_A_LIST = 'expected a list of tasks, or an object with such a list under "tasks"'
NOT_A_TASK = f'each task must be an object, such as {{"title": "Fix it"}}; {USE_ROWS}'

_DELIMITERS = ",;\t|"
_USUAL_KEYS = LIST_KEYS | {"issues", "todos", "features", "tickets"}


class Row(NamedTuple):
    location: Location
    values: dict[str, Any]
    tag: str | None = None  # which of a Task Master file's lists it is in


class Cells(list[str]):
    """A row's values in several columns that share one name."""


class NoHeader(PlanError):
    """No line names the columns of a task, so the text may be no table at all."""


class _Decimal(float):
    """A number whose text is as it was written: step 1.10 is not step 1.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def syntax_of(document: Document) -> str:
    if syntax := SUFFIXES.get(document.path.suffix.lower()):
        return syntax
    if opening := re.match(r"\s*([\[{])", document.text):
        return "json" if opening[1] == "[" else "jsonl"
    return "yaml" if re.search(r"(?im)^(?:tasks:|- +[\w{][\w ]*:)", document.text) else "csv"


def csv_rows(document: Document, plan: Plan) -> Iterator[Row]:
    """The rows under the header. Those of a data set are neither trimmed nor skipped."""
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), len(document.text)))
    lines, as_data = io.StringIO(document.text).readlines(), plan.is_data_set
    start, delimiter = _find_header(document, lines, as_data)
    for number, line in enumerate(lines[:start], 1):
        if (text := line.strip(f'{_DELIMITERS}" \n')) and not re.match(r"(?i)sep=", text):
            plan.warn(document.at(number), f"skipped above the header: {text[:60]}")

    records = _records(document, lines, start, delimiter, as_data)
    if as_data and delimiter == "\t":
        try:
            records = iter(list(records))
        except PlanError:  # Plain TSV has no quoting: a quotation mark is part of the text.
            records = _records(document, lines, start, delimiter, as_data, csv.QUOTE_NONE)
    location, header = next(records, (document.at(1), []))
    names = [name.strip() or f"column {number}" for number, name in enumerate(header, 1)]
    repeated = {name for name, times in Counter(names).items() if times > 1}
    if not as_data and (ids := [name for name in repeated if field_for(name) == "task_id"]):
        raise location.error(f"two columns are called {ids[0]!r}; rename one")
    taken = "and is taken for the header; if it is"
    if as_data and any(re.fullmatch(r"-?\d*[.,]\d+|-?\d{1,3}", name) for name in names):
        plan.warn(location, f"this row has numbers, {taken} data, add a header")
    elif as_data and not all(name.strip() for name in header[1:-1]):
        plan.warn(location, f"this row has gaps, {taken} a title, remove it")

    for location, cells in records:
        if not as_data and (cells == header or _is_sum(cells)):
            reason = "it repeats the header" if cells == header else "it is a row of totals"
            plan.warn(location, f"skipped: {reason}")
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
        yield Row(location, values)


def _is_sum(cells: list[str]) -> bool:
    """Whether a row has the word Total, some figures and nothing else."""
    label, *figures = filter(None, cells)
    is_total = figures and re.fullmatch(r"(?i)(?:grand |sub)?totals?:?", label)
    return bool(is_total and re.fullmatch(r"[\d.,\s]*", "".join(figures)))


def _find_header(document: Document, lines: list[str], as_data: bool) -> tuple[int, str]:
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
        [(width, times)] = widths.most_common(1) or [(0, 0)]
        is_table = times > (len(rows) > 1) and 2 * times >= len(rows) - 2
        fitting = (n for n, cells in rows.items() if len(cells) >= width and any(cells[1:]))
        top = next(fitting, None) if is_table else None
        for start, cells in rows.items():
            names = 0 if as_data else min(_known_names(cells), 2)
            rank = (names, times, width) if start == top else (names, 0, 0)
            if rank > best and (names > 1 or top is None or start <= top):
                best, found = rank, (start, delimiter)
            if names > 1:
                break
    if not (as_data or best[0]):
        reason = (
            f"no header row in the first {HEADER_WITHIN_LINES} lines; name the columns, with one "
            f"of id, title, description or type among them; {USE_ROWS}"
        )
        raise NoHeader(f"{document.at(1)}: {reason}", document.path, 1)
    return found


def _known_names(cells: list[str]) -> int:
    """How many fields these would name as a header, ours or a tool's. 0 if that gave no task."""
    columns = set(map(fold, cells))
    known = tools.TOOLS.get(tools.tool_for(columns, "csv"), tools.NO_TOOL).columns
    fields = {known.get(name) or field_for(name) for name in columns} - {None}
    return len(fields) if fields & tools.TITLE_FIELDS else 0


def _records(
    document: Document,
    lines: list[str],
    start: int,
    delimiter: str,
    as_data: bool,
    quoting: Any = csv.QUOTE_MINIMAL,
) -> Iterator[tuple[Location, list[str]]]:
    """Each record that is not blank. Data keeps its spaces, unless the header is padded too."""
    padded = not as_data or f"{delimiter} " in "".join(lines[start : start + 1])
    reader = csv.reader(
        lines[start:], delimiter=delimiter, skipinitialspace=padded, quoting=quoting, strict=True
    )
    line = start + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield document.at(line), record if as_data else cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise document.at(line).error(f"invalid CSV ({error}); check the quotes") from None


def json_rows(document: Document, plan: Plan) -> Iterator[Row]:
    """The items of a list, of the lists that an object wraps, or values that follow one another."""
    as_data, numbers = plan.is_data_set, count(1)
    values = list(_json_values(document, float if as_data else _Decimal))
    is_lines, is_alone = SUFFIXES.get(document.path.suffix.lower()) == "jsonl", len(values) == 1

    def row(location: Location, value: Any, tag: str | None = None) -> Row:
        if not (as_data or isinstance(value, dict)):
            raise location.error(NOT_A_TASK)
        return Row(location, value if isinstance(value, dict) else {"value": value}, tag)

    def items(location: Location, listed: Any, tag: str | None = None) -> Iterator[Row]:
        if not isinstance(listed, list):
            raise location.error(NOT_A_LIST)
        return (row(location._replace(item=next(numbers)), each, tag) for each in listed)

    for location, value in values:
        # A line of a data set may be a list, unless the whole file is one list of objects.
        is_row = as_data and is_lines and not (is_alone and _has_objects(value))
        if isinstance(value, list) and not is_row:
            yield from items(location, value)
            continue
        whole = row(location, value)
        keys = _keys_of_lists(whole, as_data, is_whole_file=is_alone and not is_lines)
        if not keys:
            yield whole
        for key, inner in whole.values.items() if keys else ():
            if key not in keys:
                plan.warn(location, f"{key!r} is not read; only the list is")
            elif isinstance(inner, dict) and fold(key) not in LIST_KEYS:
                yield from items(location, inner["tasks"], tag=key)
            else:
                yield from items(location, inner)


def _json_values(document: Document, number: type[float]) -> Iterator[tuple[Location, Any]]:
    """Each value at the top of a file, which in plain JSON is just one."""
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, parse_float=number)
    text, visible, start, end, line = document.text, re.compile(r"\S"), 0, 0, 1
    while found := visible.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise document.at(error.lineno).error(f"invalid JSON: {error.msg}") from None
        except ValueError as error:
            raise document.at(line).error(f"invalid JSON: {error}") from None
        except RecursionError:
            raise document.at(line).error("the JSON is nested too deeply") from None
        yield document.at(line), value


def _keys_of_lists(row: Row, as_data: bool, is_whole_file: bool) -> list[str]:
    """The keys under which an object holds the rows. Empty if it is a row itself."""
    location, values, _ = row
    lists = [key for key, value in values.items() if _has_objects(value)] if is_whole_file else []
    if as_data and len(lists) > 1:
        raise location.error(f"the rows could be any of {some_of(lists)}; save one list alone")
    if as_data or "task_type" in values:
        return lists if as_data else []
    if (keys := [key for key in values if key.strip().lower() == "tasks"]) or not is_whole_file:
        return keys
    if {"cards", "lists"} <= values.keys():
        raise location.error("this is a Trello board, which is not read; export it as CSV")
    lists = [key for key in lists if describes_a_task(values[key][0])]
    if describes_a_task(values):  # A task's own data may include lists of named things.
        return [key for key in lists if fold(key) in _USUAL_KEYS]
    tags = [key for key, value in values.items() if isinstance(value, dict) and "tasks" in value]
    named = [key for key in values if fold(key) in LIST_KEYS]
    return tags or named or (lists if len(lists) == 1 else [])


def _has_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)
