"""What the board remembers of imports. No task is read that the plan does not concern.

The import log lists each plan's steps, and remains after their tasks are pruned. It is kept in
numbered pages, since a record has a size limit. A page is written once, in the commit that posts
its tasks, so a number that is taken shows that another import came first. Tasks are read only once
a plan is found to be theirs, or if the log lacks them, as it does those copied from another board.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

from swarm._queries import git_work
from swarm._queries.finding import notice_unindexed
from swarm._storage import ORIGIN_FIELD, Store, Transaction, View
from swarm.errors import DuplicateTask, InvalidInput
from swarm.task import Task, TaskStatus

T = TypeVar("T")

IMPORTS = "imports"
STEPS_PER_PAGE = 1000
_IDS_PER_READ = 500

Pages = dict[str, dict[str, Any]]


class Origin(NamedTuple):
    """Where a task came from, and what the plan said of it then."""

    plan: str
    home: str
    file: str
    step: str
    title_digest: str
    digest: str


# The plan and its home are stored once, for the whole page.
_STEP_FIELDS = ("task_id", *Origin._fields[2:])


class ImportLog:
    """The import log as it was at one moment."""

    def __init__(self, view: View) -> None:
        pages = view.records(IMPORTS)
        self._names = set(pages)
        self.entries = {
            (origin.plan, task_id): origin
            for name in sorted(pages)
            for task_id, origin in _entries(name, pages[name])
        }
        """The origin of each step, by plan and task id. An update's page outranks earlier ones."""

    def pages_for(self, tasks: Iterable[Task]) -> Pages:
        """The pages to add when these tasks are posted or updated."""
        plans: dict[tuple[str, str], list[dict[str, str]]] = defaultdict(list)
        for task in tasks:
            if (origin := origin_of(task)) and self.entries.get(
                (origin.plan, task.task_id)
            ) != origin:
                step = dict(zip(_STEP_FIELDS, (task.task_id, *origin[2:]), strict=True))
                plans[origin.plan, origin.home].append(step)
        pages: Pages = {}
        for (plan, home), steps in plans.items():
            names = (f"{plan}-{number:06}" for number in count(1))
            free = (name for name in names if name not in self._names and name not in pages)
            for start in range(0, len(steps), STEPS_PER_PAGE):
                part = steps[start : start + STEPS_PER_PAGE]
                pages[next(free)] = {"plan": plan, "home": home, "steps": part}
        return pages


def add_pages(txn: Transaction, pages: Pages) -> None:
    """Store new pages. Raises DuplicateTask if another import has taken one of their names."""
    for name, page in pages.items():
        if txn.record(IMPORTS, name) is not None:
            raise DuplicateTask(f"others keep importing a plan called {page['plan']!r}; try again")
        txn.put_record(IMPORTS, name, page)


def origin_of(task: Task) -> Origin | None:
    return _origin(getattr(task, ORIGIN_FIELD, None))


def _origin(fields: object) -> Origin | None:
    values = [fields.get(name) for name in Origin._fields] if isinstance(fields, dict) else [None]
    return Origin._make(values) if all(isinstance(value, str) for value in values) else None


def _entries(name: str, page: dict[str, Any]) -> Iterable[tuple[str, Origin]]:
    steps = page.get("steps")
    for step in steps if isinstance(steps, list) else [None]:
        fields = page | step if isinstance(step, dict) else {}
        origin, task_id = _origin(fields), fields.get("task_id")
        if origin is None or not isinstance(task_id, str):
            raise InvalidInput(
                f"the record {name!r} of imported steps cannot be read; mend its file in "
                f'records/{IMPORTS}/, or set its "steps" to [] to forget them'
            )
        yield task_id, origin


class KnownTask(NamedTuple):
    """What is remembered of a task that is on the board, or was until it was pruned."""

    task_id: str
    origin: Origin | None
    status: TaskStatus = TaskStatus.CANCELLED
    """For a pruned task this is unknown, and the default only means that it has ended."""
    pruned: bool = False
    sequence: int = 0
    parent_id: str | None = None
    depends_on: tuple[str, ...] = ()
    content_hash: int = 0
    in_order: bool = False
    default_type: str | None = None
    default_retries: int | None = None
    """This and the two above are the options that the task was imported with."""


class BoardLookup:
    """Answers from the board, each read when it is first asked for.

    The log is read first, or a step that another import posts meanwhile would seem pruned.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tasks: dict[str, KnownTask | None] = {}
        self._is_used: dict[str, bool] = {}  # by id, in folded case
        notice_unindexed(store)
        self.default_retries = store.read(git_work.default_retries)
        self.log, unlogged = store.read(_log_and_unlogged)
        self.plans: dict[str, dict[str, Origin]] = defaultdict(dict)
        """The origins of the steps that were ever imported, by plan name and task id."""
        for (name, task_id), origin in self.log.entries.items():
            self.plans[name][task_id] = origin
        for known in self.tasks(unlogged).values():
            if known.origin:
                self.plans[known.origin.plan][known.task_id] = known.origin

    def tasks(self, task_ids: Iterable[str]) -> dict[str, KnownTask]:
        """Those of these tasks that are on the board."""
        wanted = list(task_ids)
        self._tasks.update(self._read(_task, [each for each in wanted if each not in self._tasks]))
        return {task_id: known for task_id in wanted if (known := self._tasks[task_id])}

    def tasks_of(self, plan: str) -> list[tuple[Origin, KnownTask]]:
        """A plan's tasks in posting order, and then those that were pruned."""
        origins = self.plans.get(plan, {})
        found = {
            known.task_id: (known.origin, known)
            for known in sorted(self.tasks(origins).values(), key=lambda known: known.sequence)
            if known.origin and known.origin.plan == plan
        }
        return [*found.values()] + [
            (origin, KnownTask(task_id, origin, pruned=True))
            for task_id, origin in origins.items()
            if task_id not in found
        ]

    def has_children(self, parent_id: str) -> bool:
        return any(self._store.read(lambda view: view.counts(parent_id)).values())

    def is_used(self, task_id: str) -> bool:
        """Whether a task has this id in any letter case, or it is reserved."""
        if task_id.casefold() not in self._is_used:
            self.look_up_ids([task_id])
        return self._is_used[task_id.casefold()]

    def look_up_ids(self, task_ids: Iterable[str]) -> None:
        """Prepare `is_used` for many ids at once, which is cheaper."""
        unknown = [name for name in map(str.casefold, task_ids) if name not in self._is_used]
        self._is_used.update(self._read(lambda view, name: view.row(name) is not None, unknown))

    def reserve(self, task_id: str) -> None:
        self._is_used[task_id.casefold()] = True

    def _read(self, ask: Callable[[View, str], T], ids: list[str]) -> Iterator[tuple[str, T]]:
        """In steps, since writers may outrun a long read."""

        def step(view: View, part: list[str]) -> list[tuple[str, T]]:
            return [(task_id, ask(view, task_id)) for task_id in part]

        for start in range(0, len(ids), _IDS_PER_READ):
            yield from self._store.read(partial(step, part=ids[start : start + _IDS_PER_READ]))


def _log_and_unlogged(view: View) -> tuple[ImportLog, list[str]]:
    log = ImportLog(view)
    return log, view.imported_except(log.entries)


def _task(view: View, task_id: str) -> KnownTask | None:
    row = view.row(task_id)
    task = view.task_at(row) if row and row.task_id == task_id else None
    return _known(task) if task else None


def _known(task: Task) -> KnownTask:
    origin = origin_of(task)
    details = getattr(task, ORIGIN_FIELD) if origin else {}
    return KnownTask(
        task.task_id,
        origin,
        task.status,
        sequence=task.sequence,
        parent_id=task.parent_id,
        depends_on=tuple(task.depends_on) if origin else (),
        content_hash=hash((task.task_type, task.description)),
        in_order=bool(details.get("in_order")),
        default_type=details.get("default_type"),
        default_retries=details.get("default_retries"),
    )
