"""What the syntaxes of a list have in common: rows, our names for columns, and cells' values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from swarm.plans.model import Location
from swarm.plans.readers.tools import PRIORITY_WORDS, STATUS_WORDS
from swarm.task import FIELD_KINDS, Task, TaskStatus

_SYNONYMS = {
    "task_id": ("id", "key"),
    "task_type": ("type",),
    "title": ("name", "summary", "task", "task_name", "task_title"),
    "description": ("body", "details"),
    "parent_id": ("parent",),
    "depends_on": (
        "depends",
        "dependency",
        "dependencies",
        "deps",
        "blocked_by",
        "prerequisite",
        "prerequisites",
        "predecessor",
        "predecessors",
        "needs",
        "requires",
        "after",
    ),
    "resources": ("files",),
    "labels": ("tags",),
    "assignee": ("assigned_to",),
    "status": ("state",),
    "done": ("completed",),
}
_FIELDS = {
    name.replace("_", ""): field
    for field in (*Task.model_fields, *_SYNONYMS)
    for name in (field, *_SYNONYMS.get(field, ()))
}

TEXT_FIELDS = frozenset(
    ["task_id", "task_type", "title", "description", "parent_id", "after_children_of", "assignee"]
)
LIST_FIELDS = frozenset(name for name, kind in FIELD_KINDS.items() if kind == "list") - {"argv"}
VERBATIM_FIELDS = TEXT_FIELDS | LIST_FIELDS
"""Fields that are read as they are written: step 1.10 is not the number 1.1."""
TITLE_FIELDS = frozenset(["task_id", "task_type", "title", "description"])
"""A task needs one of these fields, so they identify a header or a row of tasks."""
LIST_KEYS = frozenset(["tasks", "userstories", "stories"])
"""The keys under which an object holds its list of tasks, whatever else it has."""

USE_ROWS = "if this is a data set, import it with --rows, which makes each row a task's payload"

NUMBER_FIELDS = frozenset(
    name for name, kind in FIELD_KINDS.items() if kind in ("integer", "duration")
)
DIVIDER = re.compile(r"[,;|\n]")
_NO_VALUE = frozenset(["", "-", "\u2013", "\u2014", "none", "n/a", "null", "no priority"])
_DATE = re.compile(r"\d+[-/. ]\w+[-/. ]\d+|[^\W\d]{3,}\.? \d{1,2}\b|\d{4}[年년]")
# Unix time, in seconds or milliseconds, and a spreadsheet's count of days.
_NUMERIC_DATE = re.compile(r"(?:\d{10,13}|[3-6]\d{4})(?:[.,]\d+)?")
_WHOLE = re.compile(r"100(?:[.,]0+)? ?%?")


class Cells(list[str]):
    """A row's values in several columns that share one name."""


class SourceRow(NamedTuple):
    """One task, or one item of a data set, as written."""

    location: Location
    values: dict[str, Any]
    tag: str | None = None
    """Which of a Task Master file's lists it is in."""


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """One spelling for a name, however it is cased, spaced or punctuated."""
    return re.sub(r"[\W_]+", "", name).casefold()


def field_for(name: str) -> str | None:
    return _FIELDS.get(fold(name))


def describes_a_task(names: Iterable[str]) -> bool:
    return not TITLE_FIELDS.isdisjoint(map(field_for, names))


def not_a_list(location: Location) -> Exception:
    return location.error('expected a list of tasks, or an object with such a list under "tasks"')


def not_a_task(location: Location) -> Exception:
    return location.error(f'each task must be an object, such as {{"title": "Fix it"}}; {USE_ROWS}')


def is_blank(field: str | None, value: Any) -> bool:
    """Whether a cell has no value. A dash or "n/a" counts only where it cannot be meant as text."""
    if isinstance(value, str) and (field in NUMBER_FIELDS or field in ("status", "done")):
        return value.strip().lower() in _NO_VALUE
    return value is None or value == ""


def convert(field: str, value: Any) -> Any:
    """Convert a cell to the field's type. Raises ValueError, saying what the value must be."""
    if field == "description" and isinstance(value, str):
        return value
    if field in TEXT_FIELDS:
        return text_of(value)
    if field in LIST_FIELDS:
        return names_in(value, labels=field == "labels")
    if field in NUMBER_FIELDS and isinstance(value, bool):
        raise ValueError("it must be a number")
    if isinstance(value, str):
        value = _from_text(field, value.strip())
    if field == "payload" and not isinstance(value, dict):
        raise ValueError('it must be an object, such as {"path": "a.py"}')
    return value


def _from_text(field: str, text: str) -> Any:
    if field in NUMBER_FIELDS:
        return re.sub(r"^(\d+),(\d{1,2})$", r"\1.\2", text)  # A decimal comma.
    if field == "notes":
        return [{"text": text}]
    if field in ("payload", "argv"):
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise ValueError(f"it must be JSON ({error.msg})") from None
    return text


def priority_of(value: Any) -> int | None:
    """The priority for a number, `P1`, `high` or `2 - High`. None if it is unknown."""
    text = str(value).strip().lower()
    if numbered := re.fullmatch(r"p?0*([0-9]{1,3})(?:[.,]0{1,2}| ?[-\u2013:(] ?[a-z )]+)?", text):
        return int(numbered[1])
    return PRIORITY_WORDS.get(fold(text).removesuffix("priority"))


def status_of(value: Any) -> TaskStatus | None:
    """The status for a word such as `done` or `wontfix`. None if it is unknown."""
    text = str(value.get("name") if isinstance(value, dict) else value).strip()
    return STATUS_WORDS.get(fold(text) or text[:1])


def flag_of(value: Any) -> TaskStatus | None:
    """What a column such as `complete` or `closed_at` says. None if it is no flag and no date."""
    text = str(value).strip()[:80]
    if text.startswith(("0001-01-01", "0000-00-00")):  # How Go and MySQL write "never".
        return TaskStatus.PENDING
    if _DATE.search(text) or _NUMERIC_DATE.fullmatch(text) or _WHOLE.fullmatch(text):
        return TaskStatus.COMPLETED
    return TaskStatus.PENDING if re.fullmatch(r"[\d.,]+ ?%", text) else status_of(value)


def text_of(value: Any, keys: tuple[str, ...] = ("number", "key", "id", "login", "name")) -> str:
    """Text, or the name of an object that stands for an issue, a label or a person."""
    if isinstance(value, dict):
        value = next((value[key] for key in keys if key in value), None)
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        raise ValueError("it must be text")
    return str(value).strip()


def names_in(value: Any, *, labels: bool = False) -> list[str]:
    if isinstance(value, str) and re.fullmatch(r'\s*\[\s*(?:["\d].*)?\]\s*', value, re.DOTALL):
        try:
            value = json.loads(value, parse_float=str)
        except json.JSONDecodeError as error:
            raise ValueError(f"it is no valid JSON list ({error.msg})") from None
    if isinstance(value, dict) and "nodes" in value:  # A list, as GraphQL wraps one.
        value = value["nodes"]
    if isinstance(value, list):
        texts = (text_of(item, ("name", "title")) if labels else text_of(item) for item in value)
        return list(filter(None, texts))
    names = (name.strip() for name in DIVIDER.split(text_of(value)))
    return [name for name in names if name.lower() not in _NO_VALUE]


def paragraph(name: str, value: Any) -> str:
    """A column that continues the description, under its name unless that says nothing."""
    text = "\n".join(f"- {item}" for item in value) if isinstance(value, list) else str(value)
    if not text or fold(name) in ("notes", "details", "description"):
        return text
    heading = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).capitalize()
    return f"{heading}:\n{text}"
