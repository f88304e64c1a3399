"""Rows from JSON and JSON Lines."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from swarm._util.text_files import unique_keys
from swarm.plans.model import Document, Location, some_of
from swarm.plans.readers.rows import (
    LIST_KEYS,
    VERBATIM_FIELDS,
    SourceRow,
    describes_a_task,
    field_for,
    fold,
    not_a_list,
    not_a_task,
)

_VISIBLE = re.compile(r"\S")
_USUAL_KEYS = frozenset(["issues", "todos", "features", "tickets"])


def json_rows(
    document: Document, warnings: list[str], *, as_data: bool, one_per_line: bool
) -> Iterator[SourceRow]:
    """The items of a list, of the lists that an object wraps, or values that follow one another."""

    def rows(parse_float: Callable[[str], Any], warnings: list[str]) -> Iterator[SourceRow]:
        decoder = json.JSONDecoder(object_pairs_hook=unique_keys, parse_float=parse_float)
        return _rows(list(_values(document, decoder)), warnings, as_data, one_per_line)

    verbatim: list[SourceRow] = []  # read only if needed: step 1.10 is not the number 1.1
    for number, row in enumerate(rows(float, warnings)):
        for key, value in () if as_data else row.values.items():
            parts = value if isinstance(value, list) else [value]
            if field_for(key) in VERBATIM_FIELDS and any(type(part) is float for part in parts):
                verbatim = verbatim or list(rows(str, []))
                row.values[key] = verbatim[number].values[key]
        yield row


def _values(document: Document, decoder: json.JSONDecoder) -> Iterator[tuple[Location, Any]]:
    """Each value at the top of a file, which in plain JSON is just one."""
    text, start, end, line = document.text, 0, 0, 1
    while found := _VISIBLE.search(text, end):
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


def _rows(
    values: list[tuple[Location, Any]], warnings: list[str], as_data: bool, one_per_line: bool
) -> Iterator[SourceRow]:
    alone, numbers = len(values) == 1, count(1)

    def row(location: Location, value: Any, tag: str | None = None) -> SourceRow:
        if not (as_data or isinstance(value, dict)):
            raise not_a_task(location)
        return SourceRow(location, value if isinstance(value, dict) else {"value": value}, tag)

    def items(location: Location, listed: Any, tag: str | None = None) -> Iterator[SourceRow]:
        if not isinstance(listed, list):
            raise not_a_list(location)
        return (row(location._replace(item=next(numbers)), each, tag) for each in listed)

    for location, value in values:
        # A line of a data set may be a list, unless the whole file is one list of objects.
        is_row = as_data and one_per_line and not (alone and _is_list_of_objects(value))
        if isinstance(value, list) and not is_row:
            yield from items(location, value)
            continue
        whole = row(location, value)
        keys = (_data_keys if as_data else _task_keys)(whole, alone and not one_per_line)
        if not keys:
            yield whole
        for key, inner in whole.values.items() if keys else ():
            if key not in keys:
                warnings.append(f"{location}: {key!r} is not read; only the list is")
            elif isinstance(inner, dict) and fold(key) not in LIST_KEYS:
                yield from items(location, inner["tasks"], tag=key)
            else:
                yield from items(location, inner)


def _task_keys(row: SourceRow, alone: bool) -> list[str]:
    """The keys under which an object has lists of tasks. Empty if it is a task itself."""
    values = row.values
    if "task_type" in values:
        return []
    if keys := [key for key in values if key.strip().lower() == "tasks"]:
        return keys
    if not alone:
        return []
    if {"cards", "lists"} <= values.keys():
        raise row.location.error("this is a Trello board, which is not read; export it as CSV")
    lists = [key for key in _lists_of_objects(values) if describes_a_task(values[key][0])]
    if describes_a_task(values):  # A task's own data may include lists of named things.
        return [key for key in lists if fold(key) in LIST_KEYS | _USUAL_KEYS]
    tags = [key for key, value in values.items() if isinstance(value, dict) and "tasks" in value]
    named = [key for key in values if fold(key) in LIST_KEYS]
    return tags or named or (lists if len(lists) == 1 else [])


def _data_keys(row: SourceRow, alone: bool) -> list[str]:
    keys = _lists_of_objects(row.values) if alone else []
    if len(keys) > 1:
        raise row.location.error(f"the rows could be any of {some_of(keys)}; save one list alone")
    return keys


def _lists_of_objects(values: dict[str, Any]) -> list[str]:
    return [key for key, value in values.items() if _is_list_of_objects(value)]


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)
