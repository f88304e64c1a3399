"""A plan and its steps. A reader makes them, `identity` finds their tasks, `graph` links them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from swarm.errors import InvalidInput
from swarm.task import WAITING, TaskStatus

OnProgress = Callable[[str, int, int], None]

GENERATED = "*"  # begins the key of a step that has no id in the plan; no task id can contain it
DEEPEST_NESTING = 100
CHOICES = ("in_order", "default_type", "default_retries")  # options that later imports keep

_encode = json.JSONEncoder(sort_keys=True).encode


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
    """A whole file, a line of it, or an item of the JSON list that begins at that line."""

    path: Path
    line: int = 0
    item: int = 0

    def __str__(self) -> str:
        if self.item:
            return f"{self.path}, {self.place}"
        return f"{self.path}:{self.line}" if self.line else str(self.path)

    @property
    def place(self) -> str:
        return f"item {self.item}" if self.item else f"line {self.line}"

    def error(self, reason: str) -> PlanError:
        return PlanError(f"{self}: {reason}", self.path, None if self.item else self.line or None)


class Document(NamedTuple):
    path: Path
    text: str

    def at(self, line: int) -> Location:
        return Location(self.path, line)


class Origin(NamedTuple):
    """Where a task came from, and digests of what the plan said of it then."""

    plan: str
    home: str
    file: str
    step: str
    title_digest: str
    digest: str


class Imported(NamedTuple):
    """A step of an earlier import. Keeping its whole task would make large plans slow."""

    task_id: str
    origin: Origin
    status: TaskStatus | None = None  # None if the task has ended and been pruned
    parent_id: str | None = None
    depends_on: tuple[str, ...] = ()
    choices: tuple[Any, ...] = (None, None, None)  # the values of CHOICES


@dataclass(slots=True, eq=False)
class Step:
    key: str
    location: Location
    description: str
    status: TaskStatus = TaskStatus.PENDING
    parent: str | None = None  # a step's key, or a group (a phase, say) that is no task itself
    needs: list[str] = field(default_factory=list)  # as written, whether or not the plan has them
    fields: dict[str, Any] = field(default_factory=dict)  # any other fields of the Task
    follows: str | None = None  # a step of the same stage that still comes first
    exported: bool = False  # a whole task from a board, to be restored just as it is
    box_lines: Collection[int] = ()  # of the checkboxes that say whether it is done
    identity: tuple[str, dict[str, Any]] | None = None
    """The description and fields to digest, if not the ones above. Generated ids are such digests,
    so they leave out what a reader infers: reading a format better must change no id."""

    # Set by `identity`.
    task_id: str = ""
    origin: Origin = field(init=False)
    imported_as: Origin | None = None
    task_status: TaskStatus | None = None  # None if it has no task on the board
    displaces: str = ""  # an ended task that had its id, and another title

    # Set by `graph`.
    waits_for: "list[Step]" = field(init=False)
    outside: list[str] = field(init=False)  # the prerequisites that the plan does not have

    @property
    def named(self) -> bool:
        return not self.key.startswith(GENERATED)

    @property
    def title(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def name(self) -> str:
        return self.key if self.named else self.title[:60]

    @property
    def is_done(self) -> bool:
        return self.status == TaskStatus.COMPLETED

    @property
    def is_finished(self) -> bool:
        return self.status in (TaskStatus.COMPLETED, TaskStatus.CANCELLED)

    @property
    def is_new(self) -> bool:
        return self.task_status is None and self.imported_as is None

    @property
    def awaits_update(self) -> bool:
        """Whether an import posted its task, and that has not started."""
        return self.imported_as is not None and self.task_status in WAITING

    @property
    def is_pruned(self) -> bool:
        return self.task_status is None and self.imported_as is not None


@dataclass(slots=True)
class Plan:
    """Steps with unique keys, in the order of writing."""

    format: str
    home: Path  # the file or folder that stands for the whole plan, whichever part was read
    steps: list[Step] = field(default_factory=list)
    stages: list[list[str]] = field(default_factory=list)  # the order that the format implies
    stages_in_order: list[list[str]] | None = None  # the order of writing, if not step by step
    aliases: dict[str, str] = field(default_factory=dict)  # further names for steps' keys
    keeps_ids: bool = False  # keys become task ids without the plan's name before them
    stable_ids: bool = False  # a key always names the same work: steps are never renumbered
    is_data_set: bool = False  # then generated keys are stable too
    parents_wait: bool = True  # for their children, and these for the parent's prerequisites
    from_tool: bool = False  # another tool's rows, whose links may form cycles
    remarks: list[tuple[Location, str]] = field(default_factory=list)
    listings: dict[tuple[str, str], Location] = field(default_factory=dict)

    # Set by `identity`.
    name: str = ""
    earlier: list[Imported] = field(default_factory=list)

    @property
    def is_plain_list(self) -> bool:
        """Whether these are rows in our own terms, whose links mean just what they say."""
        return self.keeps_ids and not self.from_tool

    def warn(self, location: Location, message: str) -> None:
        self.remarks.append((location, message))

    def warn_of(self, name: str, location: Location, message: str) -> None:
        """Add a name to the one warning that has this message, which lists them at its `{}`."""
        self.listings.setdefault((message, name), location)

    def warnings(self) -> list[str]:
        names: dict[str, dict[str, Location]] = defaultdict(dict)
        for (message, name), location in self.listings.items():
            names[message][name] = location
        lists = [(min(each.values()), text.format(some_of(each))) for text, each in names.items()]
        in_order = sorted(self.remarks + lists, key=lambda warning: warning[0])
        return [f"{location}: {message}" for location, message in in_order]


def describe(title: str, *paragraphs: str) -> str:
    """A task's description: the title as its first line, then the body."""
    parts = (" ".join(title.split()), *(text.strip("\n").rstrip() for text in paragraphs))
    return "\n\n".join(part for part in parts if part)


def digest(value: object) -> str:
    return hashlib.blake2b(_encode(value).encode(), digest_size=6).hexdigest()


def some_of(names: Collection[str], limit: int = 8) -> str:
    shown = ", ".join(islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
