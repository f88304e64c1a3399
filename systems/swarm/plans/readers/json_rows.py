"""Rows from JSON and JSON Lines, each with the line on which it starts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from swarm.plans.form import Document, Place
from swarm.plans.readers.rows import VERBATIM_FIELDS, Row, field_for, not_a_list, not_a_task

_SPACE = re.compile(r"\s*")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is given twice")
            seen.add(key)
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)
_VERBATIM = json.JSONDecoder(parse_float=str)


def json_rows(document: Document, warnings: list[str]) -> Iterator[Row]:
    """The tasks of a list, of an object's "tasks", or of objects that follow one another."""
    reader = _Reader(document)
    while token := reader.peek():
        if token == "[":
            yield from reader.rows()
            continue
        start = reader.mark()
        row = reader.row()
        if _wraps_tasks(row.values):
            reader.position, reader.line = start
            yield from reader.wrapped_rows(warnings)
        else:
            yield row


def _wraps_tasks(values: dict[str, Any]) -> bool:
    wraps = any(key.strip().lower() == "tasks" for key in values)
    return wraps and "task_type" not in values


class _Reader:
    """Steps through the outer brackets by hand, since `json` reports no positions."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.position = 0
        self.line = 1

    def mark(self) -> tuple[int, int]:
        return self.position, self.line

    def place(self) -> Place:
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
            raise self.place().error(f"invalid JSON: {error}") from None
        except RecursionError:
            raise self.place().error("the JSON is nested too deeply") from None
        self.advance(end)
        return value

    def row(self) -> Row:
        self.peek()
        place, start = self.place(), self.position
        values = self.value()
        if not isinstance(values, dict):
            raise not_a_task(place)
        for key, value in values.items():
            parts = value if isinstance(value, list) else [value]
            if field_for(key) in VERBATIM_FIELDS and any(type(part) is float for part in parts):
                values[key] = _VERBATIM.raw_decode(self.document.text, start)[0][key]
        return Row(place, values)

    def rows(self) -> Iterator[Row]:
        if not self.take("["):
            raise not_a_list(self.place())
        while not self.take("]"):
            yield self.row()
            if not self.take(",") and self.peek() != "]":
                raise self.place().error("invalid JSON: expected ',' or ']'")

    def wrapped_rows(self, warnings: list[str]) -> Iterator[Row]:
        """Read again an object that is known to be valid."""
        self.take("{")
        while not self.take("}"):
            key = self.value()
            self.take(":")
            if key.strip().lower() == "tasks":
                yield from self.rows()
            else:
                warnings.append(f"{self.place()}: {key!r} is not read; only the tasks are")
                self.value()
            self.take(",")
