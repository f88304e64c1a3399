"""Backlog.md: a Markdown file for each task, whose front matter is read as a row."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from swarm.plans.model import Document, Plan
from swarm.plans.readers.front_matter import FrontMatter, split_header
from swarm.plans.readers.rows import SourceRow, status_of
from swarm.plans.readers.task_list import read_task_list
from swarm.plans.readers.tools import TOOLS
from swarm.task import TaskStatus

TASK_FOLDERS = ("tasks", "completed", "drafts")

_TEXTS = ("id", "title", "status", "priority", "parent_task_id")
_LISTS = ("dependencies", "labels")
_SECTION_MARK = re.compile(r"(?m)^<!-- [A-Z:_]+:(?:BEGIN|END) -->\n?")


def is_backlog_task(document: Document) -> bool:
    keys = set(re.findall(r"(?m)^(\w+):", split_header(document)[0].lower()))
    return {"id", "title", "status"} <= keys and document.path.resolve().parent.name in TASK_FOLDERS


def read_backlog(documents: Iterable[Document], config: Document | None) -> Plan:
    plan = Plan("backlog-md")
    settings = config and FrontMatter(config._replace(text=f"---\n{config.text.strip('-')}\n---\n"))
    statuses = [status.casefold() for status in settings.items("statuses")] if settings else []
    rows = []
    # Archived ids are used again, and the live task is to have them.
    for document in sorted(documents, key=_is_archived):
        header = FrontMatter(document)
        if header.text("id"):
            rows.append(SourceRow(header.location("id"), _values(document, header, statuses)))
        else:
            plan.warn(document.at(1), "skipped: it has no front matter with an id")
    # BACK-345 is also called task-345, or just 345.
    tasks = (row for row in reversed(rows) if not row.values["id"].lower().startswith("draft"))
    ids = {_number(row.values["id"]): row.values["id"] for row in tasks}
    for _, values, _ in rows:
        values["dependencies"] = [ids.get(_number(name), name) for name in values["dependencies"]]
        if parent := values["parent_task_id"]:
            values["parent_task_id"] = ids.get(_number(parent), parent)
    return read_task_list(rows, plan, TOOLS["backlog-md"])


def _values(document: Document, header: FrontMatter, statuses: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {key: header.text(key) for key in _TEXTS}
    values |= {key: header.items(key) for key in _LISTS}
    values["description"] = _SECTION_MARK.sub("", header.body)
    if others := header.others((*_TEXTS, *_LISTS)):
        values["front_matter"] = others
    status, written = status_of(values["status"]), values["status"].casefold()
    if status is None and written in statuses:  # The last of a project's statuses means finished.
        status = TaskStatus.COMPLETED if written == statuses[-1] else TaskStatus.PENDING
    if status not in (TaskStatus.COMPLETED, TaskStatus.CANCELLED):
        by_folder = {"completed": TaskStatus.COMPLETED, "drafts": TaskStatus.HELD}
        status = by_folder.get(document.path.parent.name, status)
        status = TaskStatus.CANCELLED if _is_archived(document) else status
    return values | {"status": status or values["status"]}


def _is_archived(document: Document) -> bool:
    return document.path.resolve().parent.parent.name == "archive"


def _number(name: str) -> str:
    """An id without its prefix or padding. A draft's keeps them, as drafts are numbered apart."""
    if name.lower().startswith("draft"):
        return name
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"^\D+", "", name)) or name
