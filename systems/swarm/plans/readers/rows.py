"""What the syntaxes of a task list have in common: rows, and the names of their columns."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

from swarm.plans.form import Place
from swarm.task import Task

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
LIST_FIELDS = frozenset(["depends_on", "resources", "labels"])
VERBATIM_FIELDS = TEXT_FIELDS | LIST_FIELDS
"""These keep the spelling of the file: step 1.10 is not the number 1.1."""


class Row(NamedTuple):
    """One task as written."""

    place: Place
    values: dict[str, Any]


@lru_cache(maxsize=1024)
def field_for(name: str) -> str | None:
    """The field that a column stands for, however it is cased, spaced or punctuated."""
    return _FIELDS.get(re.sub(r"[\W_]+", "", name).casefold())


def not_a_list(place: Place) -> Exception:
    return place.error('expected a list of tasks, or an object with such a list under "tasks"')


def not_a_task(place: Place) -> Exception:
    return place.error('each task must be an object, such as {"title": "Fix the parser"}')
