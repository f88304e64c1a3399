"""Values as people write them: statuses, priorities, numbers, and lists of names or of files.

A value that cannot be read raises ValueError, which says what it must be.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from swarm.plans.readers.tools import TITLE_FIELDS, fold
from swarm.task import FIELD_KINDS, TaskStatus

TICKS = "✓✔☑✅√"
DIVIDER = re.compile(r"[,;|\n]")

TEXT_FIELDS = TITLE_FIELDS | {"parent_id", "after_children_of", "assignee"}
LIST_FIELDS = {name for name, kind in FIELD_KINDS.items() if kind == "list"} - {"argv"}
NUMBER_FIELDS = {name for name, kind in FIELD_KINDS.items() if kind in ("integer", "duration")}

_STATUS_WORDS = {
    # Work in progress elsewhere has no holder on this board, so it waits for one.
    TaskStatus.PENDING: "pending open opened reopened todo new backlog ready planned triage "
    "notstarted unstarted started inprogress doing wip claimed hooked unresolved incomplete "
    "notdone selectedfordevelopment no n false 0 ☐",
    TaskStatus.HELD: "held hold onhold blocked deferred waiting paused review inreview draft "
    "pinned",
    TaskStatus.COMPLETED: "completed complete done closed finished resolved fixed merged "
    "shipped released yes y true x 1 " + " ".join(TICKS),
    TaskStatus.FAILED: "failed",
    TaskStatus.CANCELLED: "cancelled canceled wontdo wontfix notplanned duplicate declined "
    "rejected invalid obsolete abandoned dropped cannotreproduce deleted skipped notabug "
    "worksforme",
}
_PRIORITY_WORDS = {
    0: "critical urgent blocker",
    1: "highest",
    2: "high",
    4: "major",
    5: "medium normal",
    8: "low minor",
    9: "lowest trivial",
}
_STATUSES = {word: status for status, words in _STATUS_WORDS.items() for word in words.split()}
_PRIORITIES = {word: number for number, words in _PRIORITY_WORDS.items() for word in words.split()}

_NO_VALUE = frozenset(["", "-", "\u2013", "\u2014", "none", "n/a", "null", "no priority"])
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)(?:\w*day)?"
_DATES = (
    r"\d{4}(?:[-/.] ?\w+[-/.]|[年년])",  # 2026-03-03
    r"\d\d?[-/.] ?\w+[-/.]+ ?\d\d",  # 3/3/26, 03-Mar-26
    r"(?:\d\d?\.? [^\W\d]{3,}\.?|[^\W\d]{3,}\.? \d\d?),? \d{4}",  # 3. März 2026, in any language
    rf"\d\d?[- ]{_MONTH}\b|{_MONTH}\.? \d\d?\b",  # Mar 3
)
_DATE = re.compile(rf"(?i)(?:{_WEEKDAY},? )?(?:{'|'.join(_DATES)})")
# Unix time, in seconds or milliseconds; a spreadsheet's count of days; and 100%.
_FINISHED_NUMBER = re.compile(r"(?:\d{10,13}|[3-6]\d{4})(?:[.,]\d+)?|100(?:[.,]0+)? ?%?")

_ASIDE = re.compile(r"(?<![\w/.-])\([^()\n]*\)(?![\w/.])")
_QUOTED_PATH = re.compile(r"`(?!@)((?:[\w.*@()\[\]-]+/)+[\w.*@\[\]-]*)`")
_NO_FILE = frozenset(["none", "n/a", "na", "tbd", "no", "and/or"])
_BARE_NAMES = frozenset(["dockerfile", "makefile", "license", "changelog", "readme", "gemfile"])


def is_blank(field: str | None, value: Any) -> bool:
    """Whether a cell has no value. A dash or "n/a" counts only where it cannot be meant as text."""
    if isinstance(value, str) and (field in NUMBER_FIELDS or field in ("status", "done")):
        return value.strip().lower() in _NO_VALUE
    return value is None or value == ""


def convert(field: str, value: Any) -> Any:
    """A cell as the field's type."""
    if field in TEXT_FIELDS:
        return value if field == "description" and isinstance(value, str) else text_of(value)
    if field in LIST_FIELDS:
        return names_in(value, labels=field == "labels")
    if field in NUMBER_FIELDS and isinstance(value, bool):
        raise ValueError("it must be a number")
    if isinstance(value, str):
        value = value.strip()
        if field in NUMBER_FIELDS:
            return re.sub(r"^(\d+),(\d{1,2})$", r"\1.\2", value)  # A decimal comma.
        if field == "notes":
            return [{"text": value}]
        if field in ("payload", "argv"):
            value = _from_json(value)
    if field == "payload" and not isinstance(value, dict):
        raise ValueError('it must be an object, such as {"path": "a.py"}')
    return value


def _from_json(text: str, parse_float: type = float) -> Any:
    try:
        return json.loads(text, parse_float=parse_float)
    except json.JSONDecodeError as error:
        raise ValueError(f"it must be JSON ({error.msg})") from None


def priority_of(value: Any) -> int | None:
    """The priority for a number, `P1`, `high` or `2 - High`. None if it is unknown."""
    text = str(value).strip().lower()
    if numbered := re.fullmatch(r"p?0*([0-9]{1,3})(?:[.,]0{1,2}| ?[-\u2013:(] ?[a-z )]+)?", text):
        return int(numbered[1])
    return _PRIORITIES.get(fold(text).removesuffix("priority"))


def status_of(value: Any) -> TaskStatus | None:
    """The status for a word such as `done` or `wontfix`. None if it is unknown."""
    text = str(value.get("name") if isinstance(value, dict) else value).strip()
    return None if "?" in text else _STATUSES.get(fold(text) or text[:1])


def flag_of(value: Any) -> TaskStatus | None:
    """What a column such as `complete` or `closed_at` says. None if it is no flag and no date.

    A date counts only at the start: "due 3 March" says nothing of completion.
    """
    text = str(value).strip()[:80]
    if text.startswith(("0001-01-01", "0000-00-00")):  # How Go and MySQL write "never".
        return TaskStatus.PENDING
    if _DATE.match(text) or _FINISHED_NUMBER.fullmatch(text):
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
        value = _from_json(value, parse_float=str)
    if isinstance(value, dict) and "nodes" in value:  # A list, as GraphQL wraps one.
        value = value["nodes"]
    if isinstance(value, list):
        texts = (text_of(item, ("name", "title")) if labels else text_of(item) for item in value)
        return list(filter(None, texts))
    names = (name.strip() for name in DIVIDER.split(text_of(value)))
    return [name for name in names if name.lower() not in _NO_VALUE]


def listed_files(text: str) -> list[str]:
    """The paths in a field that exists to list them, without remarks such as `(new)`."""
    names = []
    for quoted, bare in re.findall(r"`([^`\n]+)`|([^\s,;`]+)", _ASIDE.sub(" ", text)):
        name = quoted.strip() or bare.strip("\"'").rstrip(".:")
        is_path = quoted or re.search(r"\w[/\\]|\.\w", name) or name.lower() in _BARE_NAMES
        if is_path and name.lower() not in _NO_FILE:
            names.append(name)
    return as_resources(names)


def quoted_files(text: str) -> list[str]:
    """The relative paths that a text has in backticks, each with a slash: `src/user.py`."""
    return as_resources(_QUOTED_PATH.findall(text))


def as_resources(paths: Iterable[str]) -> list[str]:
    """One spelling for each path, and a pattern for each folder."""
    tidy = (path.replace("\\", "/").removeprefix("./") for path in paths)
    return list(dict.fromkeys(p + "**" if p.endswith("/") else p for p in tidy if p.strip("./")))
