"""The common form that every reader produces. It knows nothing of files or boards."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from swarm.errors import InvalidInput
from swarm.task import TaskStatus

Progress = Callable[[str, int, int], None]
"""Told the name of a stage, how many of its items are done, and how many it has."""

MADE_UP = "*"
"""Begins the key of a step to which the plan gives no id. No task id can contain it."""

TICKS = "✓✔☑✅√"
"""What people write for "done", in a checkbox or a table's cell."""

PRIORITY_WORDS = {
    "critical": 0,
    "urgent": 0,
    "highest": 1,
    "high": 2,
    "medium": 5,
    "normal": 5,
    "low": 8,
    "lowest": 9,
}


class PlanError(InvalidInput):
    """A plan cannot be imported, because of what stands at `path` and `line`.

    `line` counts from 1, and is None if the fault lies in no one line. The board is unchanged.
    """

    code = "bad_plan"

    def __init__(self, message: str, path: Path | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class Place(NamedTuple):
    """Where something is written."""

    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    def error(self, reason: str) -> PlanError:
        return PlanError(f"{self}: {reason}", self.path, self.line)


class Document(NamedTuple):
    """A file's text, decoded, with a plain line feed for each line end."""

    path: Path
    text: str

    def at(self, line: int) -> Place:
        return Place(self.path, line)


@dataclass(slots=True)
class Step:
    """One task, named and linked in the plan's own terms."""

    key: str
    place: Place
    description: str
    status: TaskStatus = TaskStatus.PENDING
    parent: str | None = None
    """The key of a step, or the name of a group (a phase, say) that is no task itself."""
    needs: list[str] = field(default_factory=list)
    """Prerequisites as written, whether or not the plan has them."""
    fields: dict[str, Any] = field(default_factory=dict)
    """Any other fields of the Task."""
    exported: bool = False
    """Whether this is a whole task from a board, to be restored just as it is."""

    @property
    def named(self) -> bool:
        return not self.key.startswith(MADE_UP)

    @property
    def title(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def is_finished(self) -> bool:
        return self.status in (TaskStatus.COMPLETED, TaskStatus.CANCELLED)


@dataclass(slots=True)
class Plan:
    """Steps with unique keys, in the order of writing."""

    format: str
    steps: list[Step] = field(default_factory=list)
    stages: list[list[str]] = field(default_factory=list)
    """The order that the format implies: one stage after another, each one's steps side by side."""
    runs: list[list[str]] = field(default_factory=list)
    """Steps that share a stage and still follow one another."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Further names that a prerequisite may use, each with the key that it stands for."""
    warnings: list[str] = field(default_factory=list)
    native: bool = False
    """Whether this is a list of our own tasks, whose ids and links mean just what they say."""

    def warn(self, place: Place, message: str) -> None:
        self.warnings.append(f"{place}: {message}")


def file_error(path: Path, reason: str) -> PlanError:
    return PlanError(f"{path}: {reason}", path)


def describe(title: str, *paragraphs: str) -> str:
    """A task's description: the title as its first line, then the body."""
    parts = (" ".join(title.split()), *(text.strip("\n").rstrip() for text in paragraphs))
    return "\n\n".join(part for part in parts if part)


def some_of(names: Iterable[str], count: int, limit: int = 8) -> str:
    """The first few of `count` names, for a message."""
    shown = ", ".join(islice(names, limit))
    return shown if count <= limit else f"{shown} and {count - limit} more"
