"""The top-level fields of a Markdown file's front matter, as text.

Real headers often have a line that is not valid YAML, such as `assignee: @ada`. So each field is
parsed by itself, and only when asked for. PyYAML's BaseLoader leaves plan `010` as text.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection
from typing import Any

from swarm.plans.model import Document, Location

_OPENING = re.compile(r"\s*^---[ \t]*$", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?(\w[\w-]*)["']?[ \t]*:(?=\s|$)""", re.MULTILINE)


def split_header(document: Document) -> tuple[str, str]:
    """The front matter and the body. If the front matter never ends, both are the whole text."""
    if not (opening := _OPENING.match(document.text)):
        return "", document.text
    if not (closing := _CLOSING.search(document.text, opening.end())):
        return document.text, document.text
    return document.text[: closing.start()], document.text[closing.end() + 1 :]


class FrontMatter:
    """A document split into its header fields and its `body`. Keys are matched in any case."""

    def __init__(self, document: Document) -> None:
        header, self.body = split_header(document)
        if header and header == document.text:
            raise document.at(1).error("the front matter never ends; close it with a --- line")
        self.body_line = header.count("\n") + 2 if header else 1
        self._document = document
        self._fields: dict[str, tuple[int, str]] = {}
        preamble, *pairs = _KEY.split(header)
        line = preamble.count("\n") + 1
        for key, source in zip(pairs[::2], pairs[1::2], strict=True):
            if key.lower() in self._fields:
                raise document.at(line).error(f"{key} is given twice; remove one")
            self._fields[key.lower()] = (line, source)
            line += source.count("\n")

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def location(self, key: str) -> Location:
        return self._document.at(self._fields.get(key, (1, ""))[0])

    def text(self, key: str) -> str:
        """A field's value on one line; empty if it is missing or null.

        What YAML does not read as text, such as `title: Fix: it`, is taken as written.
        """
        try:
            value = self._value(key)
        except ValueError:
            value = None
        return _one_line(value if isinstance(value, str) else self._source(key))

    def items(self, key: str) -> list[str]:
        """A list, the keys of a mapping, or names divided by commas."""
        try:
            value = self._value(key)
        except ValueError as error:
            reason = f"{key} is not a list such as [a, b] ({error}); check its brackets and quotes"
            raise self.location(key).error(reason) from None
        found = value.split(",") if isinstance(value, str) else value
        if not all(isinstance(item, str) for item in found):
            raise self.location(key).error(f"each of {key} must be text; put it in quotes")
        return list(filter(None, map(_one_line, found)))

    def others(self, used: Collection[str]) -> dict[str, str]:
        """The unparsed source of every other field that has a value."""
        sources = {key: self._source(key) for key in self._fields if key not in used}
        return {key: text for key, text in sources.items() if text not in ("", "[]", "{}", "null")}

    def _source(self, key: str) -> str:
        lines = self._fields.get(key, (1, ""))[1].split("\n")
        kept = (line for line in lines if not line.lstrip().startswith("#"))
        return textwrap.dedent("\n".join(kept)).strip()

    def _value(self, key: str) -> Any:
        """Text, a list or a mapping. Raises ValueError if the field is not valid YAML."""
        import yaml

        source = self._fields.get(key, (1, ""))[1].expandtabs(2)
        try:
            return yaml.load(f"value:{source}", yaml.BaseLoader)["value"]
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(getattr(error, "problem", error)) from None


def _one_line(text: str) -> str:
    return "" if text.lower() in ("null", "~") else " ".join(text.split())
