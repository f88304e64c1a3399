"""The common form that every reader produces. It knows nothing of files or boards."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from swarm.errors import InvalidInput
from swarm.task import TaskStatus

OnProgress = Callable[[str, int, int], None]
"""Called with a stage's name, how many of its items are done, and how many it has."""

GENERATED = "*"
"""The prefix of the key of a step that has no id in the plan. No task id can contain it."""

GROUP = "#"
"""The prefix of a group that is named after a heading, so that it is never a step's key."""

TICKS = "✓✔☑✅√"
"""What people write for "done", in a checkbox or a table's cell."""


class PlanError(InvalidInput):
    """A plan cannot be imported, because of what stands at `path` and `line`.

    `line` counts from 1, and is None if the fault lies in no one line. The board is unchanged.
    """

    code = "bad_plan"

    def __init__(self, message: str, path: Path | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class Location(NamedTuple):
    """Where something is written: at a line, or as an item of the JSON list that begins there."""

    path: Path
    line: int
    item: int = 0

    def __str__(self) -> str:
        return f"{self.path}, {self.place}" if self.item else f"{self.path}:{self.line}"

    @property
    def place(self) -> str:
        return f"item {self.item}" if self.item else f"line {self.line}"

    def error(self, reason: str) -> PlanError:
        return PlanError(f"{self}: {reason}", self.path, None if self.item else self.line)


class Document(NamedTuple):
    """A file's text, decoded, with a plain line feed for each line end."""

    path: Path
    text: str

    def at(self, line: int) -> Location:
        return Location(self.path, line)


@dataclass(slots=True)
class Step:
    """One task, named and linked in the plan's own terms."""

    key: str
    location: Location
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
    identity: tuple[str, dict[str, Any]] | None = None
    """The description and fields by which imports know the step, if not the ones above.

    Generated ids are digests of them, so they leave out what a reader infers. That way, reading a
    format better changes no id.
    """
    box_lines: list[int] = field(default_factory=list)
    """The lines of the checkboxes that say whether the step is done."""

    @property
    def named(self) -> bool:
        return not self.key.startswith(GENERATED)

    @property
    def title(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def name(self) -> str:
        """What a message calls it."""
        return self.key if self.named else self.title[:60]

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
    stages_in_order: list[list[str]] | None = None
    """The stages if the user asks for the order of writing. None means one step after another."""
    chains: list[list[str]] = field(default_factory=list)
    """Steps that share a stage and still follow one another."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Further names that a prerequisite may use, each with the key that it stands for."""
    warnings: list[str] = field(default_factory=list)
    home: Path = Path()
    """The file or folder that stands for the whole plan, whichever part of it was read."""
    keeps_ids: bool = False
    """Whether the keys become task ids as they are, without the plan's name before them."""
    stable_ids: bool = False
    """Whether a key always names the same work. In most plans, steps get renumbered."""
    is_data_set: bool = False
    """Whether the steps are rows of data. Their generated keys are stable too."""
    parents_wait: bool = True
    """Whether a parent waits for its children, and they for the parent's prerequisites."""
    from_tool: bool = False
    """Whether these are another tool's rows, in which links may form cycles."""

    @property
    def is_plain_list(self) -> bool:
        """Whether these are rows in our own terms, whose links mean just what they say."""
        return self.keeps_ids and not self.from_tool

    def warn(self, location: Location, message: str) -> None:
        self.warnings.append(f"{location}: {message}")


def file_error(path: Path, reason: str) -> PlanError:
    return PlanError(f"{path}: {reason}", path)


def describe(title: str, *paragraphs: str) -> str:
    """A task's description: the title as its first line, then the body."""
    parts = (" ".join(title.split()), *(text.strip("\n").rstrip() for text in paragraphs))
    return "\n\n".join(part for part in parts if part)


def digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=6).hexdigest()


def some_of(names: Collection[str], limit: int = 8) -> str:
    """The first few names, for a message."""
    shown = ", ".join(islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
