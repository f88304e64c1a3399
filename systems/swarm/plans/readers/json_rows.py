"""Rows from JSON and JSON Lines, each with the line on which it starts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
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

_SPACE = re.compile(r"\s*")
_USUAL_KEYS = frozenset(["issues", "todos", "features", "tickets"])
_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)
_VERBATIM = json.JSONDecoder(parse_float=str)


def json_rows(
    document: Document, warnings: list[str], *, as_data: bool, one_per_line: bool
) -> Iterator[SourceRow]:
    """The items of a list, of the lists that an object wraps, or values that follow one another."""
    reader = _JsonReader(document, as_data)
    first = True
    while token := reader.peek():
        if token == "[" and not (as_data and one_per_line):
            yield from reader.rows()
            continue
        start = reader.position, reader.line
        row = reader.row()
        only = first and not reader.peek()
        alone, first = only and not one_per_line, False
        if only and token == "[" and _lists_of_objects(row.values):  # JSON, saved as `.jsonl`.
            reader.position, reader.line = start
            yield from reader.rows()
        elif keys := _data_keys(row, alone) if as_data else _task_keys(row, alone):
            reader.position, reader.line = start
            yield from reader.wrapped_rows(keys, warnings)
        else:
            yield row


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
    lists = {key: value for key, value in values.items() if value and isinstance(value, list)}
    return [key for key, items in lists.items() if all(isinstance(item, dict) for item in items)]


class _JsonReader:
    """Reads JSON with line numbers. It walks the outer brackets, as `json` gives no positions."""

    def __init__(self, document: Document, as_data: bool) -> None:
        self.document = document
        self.as_data = as_data
        self.position = 0
        self.line = 1

    def location(self) -> Location:
        return self.document.at(self.line)

    def advance(self, position: int) -> None:
        self.line += self.document.text.count("\n", self.position, position)
        self.position = position

    def peek(self) -> str:
        if space := _SPACE.match(self.document.text, self.position):
            self.advance(space.end())
        return self.document.text[self.position : self.position + 1]

    def take(self, token: str) -> bool:
        if found := self.peek() == token:
            self.position += 1
        return found

    def value(self) -> Any:
        self.peek()
        try:
            value, end = _DECODER.raw_decode(self.document.text, self.position)
        except json.JSONDecodeError as error:
            raise self.document.at(error.lineno).error(f"invalid JSON: {error.msg}") from None
        except ValueError as error:
            raise self.location().error(f"invalid JSON: {error}") from None
        except RecursionError:
            raise self.location().error("the JSON is nested too deeply") from None
        self.advance(end)
        return value

    def row(self) -> SourceRow:
        self.peek()
        location, start = self.location(), self.position
        values = self.value()
        if self.as_data:
            return SourceRow(location, values if isinstance(values, dict) else {"value": values})
        if not isinstance(values, dict):
            raise not_a_task(location)
        for key, value in values.items():
            parts = value if isinstance(value, list) else [value]
            if field_for(key) in VERBATIM_FIELDS and any(type(part) is float for part in parts):
                values[key] = _VERBATIM.raw_decode(self.document.text, start)[0][key]
        return SourceRow(location, values)

    def rows(self) -> Iterator[SourceRow]:
        if not self.take("["):
            raise not_a_list(self.location())
        while not self.take("]"):
            yield self.row()
            if not self.take(",") and self.peek() != "]":
                raise self.location().error("invalid JSON: expected ',' or ']'")

    def wrapped_rows(
        self, keys: list[str], warnings: list[str], tag: str | None = None
    ) -> Iterator[SourceRow]:
        """Read again an object that is known to be valid, for the lists under `keys`."""
        self.take("{")
        while not self.take("}"):
            key = self.value()
            self.take(":")
            if key not in keys:
                if not tag:
                    warnings.append(f"{self.location()}: {key!r} is not read; only the list is")
                self.value()
            elif self.peek() == "{" and fold(key) not in LIST_KEYS:
                yield from self.wrapped_rows(["tasks"], warnings, tag=key)
            else:
                yield from (row._replace(tag=tag) for row in self.rows())
            self.take(",")
