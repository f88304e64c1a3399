"""What the index knows of a task: enough to queue and filter it without opening its file."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from swarm.task import ENDED, RUNNING, WAITING, TaskStatus

# A row's status is one digit.
STATUSES = tuple(TaskStatus)
CODE = {status: str(place) for place, status in enumerate(STATUSES)}
PENDING, COMPLETED = CODE[TaskStatus.PENDING], CODE[TaskStatus.COMPLETED]
HELD = CODE[TaskStatus.HELD]
RUNNING_CODES = frozenset(CODE[status] for status in RUNNING)
WAITING_CODES = frozenset(CODE[status] for status in WAITING)
ENDED_CODES = frozenset(CODE[status] for status in ENDED)
_GIVEN_UP = ENDED_CODES - {COMPLETED}
ANY_END = "!"  # marks the `links` of a task with wait_for="ended"

# The places of tasks that are in no queue. See queues.py.
NOWHERE, BLOCKED, TIMER = "", "b", "w"
MAX_ROW_RESOURCES = 4

_STATUS = dict(zip(CODE.values(), CODE, strict=True))
_PLAIN = re.compile(r"[\w.:/-]{1,24}", re.ASCII).fullmatch


@lru_cache(maxsize=1024)
def term(name: str | None) -> str:
    """Any name as a short word that is safe in a key: itself, or a digest. None is empty."""
    if name is None:
        return ""
    if _PLAIN(name):
        return str.__str__(name)
    return "%" + hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=11).hexdigest()


def fold_id(task_id: str) -> str:
    """The same for ids that macOS or Windows would take for one file name."""
    return unicodedata.normalize("NFC", task_id.casefold())


def id_term(task_id: str) -> str:
    if _PLAIN(task_id):
        return task_id.lower()
    return term(fold_id(task_id))


def id_text(task_id: str) -> str:
    return task_id if _PLAIN(task_id) else quote(task_id)


def row_key(sequence: int) -> str:
    """A sequence number in a form that sorts."""
    return "%010x" % sequence  # noqa: UP031 (the quickest way)


class Row(NamedTuple):
    """A task's entry in the index. Outside storage, use only the properties.

    The fields are text, as it stands in the tree, and names among them are terms.
    """

    key: str  # `row_key` of its sequence number
    place: str  # which queue or timer it waits in
    unmet: str  # how many of the things that it waits for are still to come
    code: str  # of its status
    at: str  # the position of its latest journal entry
    crc: str  # of its file, as last seen under the lock
    due: str  # in milliseconds; empty if time is no obstacle
    priority: str
    type: str
    parent: str
    assignee: str
    argv: str  # "1" if it has a command line
    action: str
    resources: str  # the first few, joined by "+"
    labels: str  # joined by commas
    links: str  # a digest of what it waits for, after ANY_END if those may also fail
    unique: str
    name: str

    @property
    def task_id(self) -> str:
        return unquote(self.name) if "%" in self.name else self.name

    @property
    def sequence(self) -> int:
        return int(self.key, 16)

    @property
    def position(self) -> int:
        """Where its latest state is in the journal. It grows with every change to the task."""
        return int(self.at)

    @property
    def status(self) -> TaskStatus:
        return _STATUS[self.code]

    @property
    def due_at(self) -> float:
        """When its delay or hold ends or its claim lapses, or 0 if time is no obstacle."""
        return int(self.due or 0) / 1000

    @property
    def needs_someone(self) -> bool:
        """Whether it has failed, was cancelled, or is held with no deadline."""
        return not self.due if self.code == HELD else self.code in _GIVEN_UP

    @property
    def accepts_any_end(self) -> bool:
        """Whether what it waits for may also fail or be cancelled."""
        return self.links.startswith(ANY_END)

    @property
    def has_dependencies(self) -> bool:
        return bool(self.links)

    @property
    def has_unmet_dependencies(self) -> bool:
        return self.unmet != "0"

    @property
    def routing(self) -> tuple[str, str, str, str]:
        """The fields that decide its queue or group."""
        return self.assignee, self.argv, self.action, self.resources

    @property
    def is_ready(self) -> bool:
        """Whether it is in a queue or a group, where claims look."""
        return self.place not in (NOWHERE, BLOCKED, TIMER)

    @property
    def has_needs(self) -> bool:
        """Whether it has resources or an action, which can hold a ready task back."""
        return bool(self.resources or self.action)

    @property
    def is_blocked(self) -> bool:
        """Whether it is PENDING, and waits for other tasks."""
        return self.place == BLOCKED


class Filter:
    """Which tasks a walk is after. None means any, and a task must have all the labels."""

    def __init__(
        self,
        statuses: Collection[TaskStatus] | None = None,
        types: Collection[str] | None = None,
        labels: Collection[str] = (),
        parent_id: str | None = None,
        assignee: str | None = None,
    ) -> None:
        self._codes = None if statuses is None else {CODE[status] for status in statuses}
        self._types = None if types is None else set(map(term, types))
        self._labels = set(map(term, labels))
        self._assignee, self.parent = term(assignee), term(parent_id)
        # The status whose list in the index has all that can match, if there is one.
        is_one_list = statuses and (len(statuses) == 1 or RUNNING.issuperset(statuses))
        self.status = next(iter(statuses)) if statuses and is_one_list else None

    @classmethod
    def under(cls, parent: str) -> Self:
        """The children of a parent that is known only by its term."""
        wanted = cls()
        wanted.parent = parent
        return wanted

    def matches(self, row: Row) -> bool:
        return (
            (self._codes is None or row.code in self._codes)
            and (self._types is None or row.type in self._types)
            and self.parent in ("", row.parent)
            and self._assignee in ("", row.assignee)
            and (not self._labels or self._labels.issubset(row.labels.split(",")))
        )


# `Row._make`, without a call into Python.
make_row: Callable[[Iterable[str]], Row] = partial(tuple.__new__, Row)
