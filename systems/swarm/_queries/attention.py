"""What needs a person: questions, silent claims, recent failures and quarantined files."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from swarm._queries import claims, finding, git_work
from swarm._rules import causes, transitions
from swarm._storage import SUFFIX, Filter, QuarantinedFile, Row, Store, View
from swarm._util.validation import check_text, names
from swarm.task import RUNNING, Task, TaskStatus

CLAIMS_READ = FAILURES_READ = 2000


class Need(NamedTuple):
    """What a task waits for a person to do, and why."""

    kind: Literal["approval", "review", "held", "failed", "landing"]
    why: str


def need_of(task: Task) -> Need | None:
    if task.status is TaskStatus.FAILED:
        return Need("failed", causes.summary_of(causes.error_of(task)))
    if task.status in RUNNING:
        reason = git_work.waiting_reason(task)
        return Need("landing", reason) if reason else None
    if task.status is not TaskStatus.HELD:
        return None
    reason = task.hold_reason or "no reason was given"
    if transitions.awaits_approval(task):
        return Need("approval", reason)
    return Need("review" if transitions.awaits_review(task) else "held", reason)


def silent_claims(view: View) -> list[Task]:
    """Running tasks whose holder has died or let half its timeout pass, longest silence first."""

    def is_silent(task: Task) -> bool:
        halfway = ((task.claimed_at or 0.0) + transitions.due_at(task)) / 2
        return view.now > halfway or claims.is_abandoned(view, task)

    silent = filter(is_silent, islice(view.running(), CLAIMS_READ))
    return sorted(silent, key=lambda task: task.claimed_at or 0.0)


def waiting_landings(view: View) -> list[Task]:
    """Running tasks whose work cannot land until a person has dealt with main's checkout."""
    running = islice(view.running(), CLAIMS_READ) if git_work.lands(view) else ()
    return list(filter(git_work.waiting_reason, running))


def undismissed(files: Iterable[QuarantinedFile]) -> list[QuarantinedFile]:
    """The quarantined files that still need a person."""
    return [file for file in files if not file.dismissed]


def state_of_source(view: View, file: QuarantinedFile) -> Literal["restored", "missing", "journal"]:
    """Whether the board has a good copy of the task or record that the file held."""
    if not file.source.lower().endswith(SUFFIX):
        return "journal"
    return "restored" if view.locate(file.source[: -len(SUFFIX)]) else "missing"


class CauseGroup(NamedTuple):
    """FAILED tasks with one cause. `label` describes the cause, and `rows` are newest first."""

    cause: str
    label: str
    rows: list[Row]
    failed_at: float

    @property
    def position(self) -> int:
        """Where the latest of them is in the journal. Any later failure has a higher position."""
        return max(row.position for row in self.rows)


class _Error(NamedTuple):
    cause: str
    summary: str
    at: float


class RecentFailures:
    """The last posted FAILED tasks, by cause. Each file is read once. Thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._errors: dict[Row, _Error] = {}  # a task's row changes whenever the task does

    def groups(self) -> list[CauseGroup]:
        """The failed tasks grouped by cause, the largest group first."""
        with self._lock:
            errors = self._errors = dict(self._read())
        by_cause: dict[str, list[Row]] = defaultdict(list)
        for row, error in errors.items():
            by_cause[error.cause].append(row)
        found = [
            CauseGroup(
                cause,
                causes.label(cause, {errors[row].summary for row in rows}),
                rows,
                max(errors[row].at for row in rows),
            )
            for cause, rows in by_cause.items()
        ]
        return sorted(found, key=lambda group: -len(group.rows))

    def as_seen(self, cause: str, position: int) -> list[Task]:
        """The tasks of a group that have not changed since it had this `position`."""
        rows = [row for group in self.groups() if group.cause == cause for row in group.rows]

        def unchanged(view: View) -> list[Task]:
            current = filter(None, (view.row_at(row.sequence) for row in reversed(rows)))
            tasks = (view.task_at(row) for row in current if row.position <= position)
            return list(filter(None, tasks))

        return self._store.read(unchanged)

    def _read(self) -> Iterator[tuple[Row, _Error]]:
        def newest(view: View) -> tuple[list[Row], View]:
            failed = view.rows(Filter([TaskStatus.FAILED]), backwards=True)
            return list(islice(failed, FAILURES_READ)), view

        rows, files = self._store.read(
            newest
        )  # a view's files can be read after its index is stale
        with self._store.faults():
            for row in rows:
                if known := self._errors.get(row):
                    yield row, known
                elif task := files.task_at(row):
                    error, at = causes.error_of(task), task.finished_at or 0.0
                    yield row, _Error(causes.cause_of(error), causes.summary_of(error), at)


@dataclass(frozen=True)
class FailureGroup:
    """FAILED tasks whose errors differ only in names, paths and numbers.

    `cause` is one line, with `…` for what differs. `retry_many` takes it as `error`.
    `example` is the first of the tasks, and `task_ids` has them all, in posting order.
    """

    cause: str
    example: Task
    task_ids: list[str]

    @property
    def count(self) -> int:
        """How many tasks the group has."""
        return len(self.task_ids)


def failed_tasks(
    store: Store, parent_id: str | None, types: str | Iterable[str] | None, error: str | None
) -> Iterator[Task]:
    """The FAILED tasks that match, in posting order. `parent_id` covers all its descendants."""
    check_text("parent_id or error", parent_id, error)
    finding.notice_unindexed(store)
    below: dict[str | None, bool] = {None: False, parent_id: True}
    for task in finding.tasks(store, {TaskStatus.FAILED}, None if types is None else names(types)):
        if error is not None and not causes.matches(causes.error_of(task), error):
            continue
        if parent_id is not None and task.parent_id not in below:
            below.update(store.read(partial(_trace_parents, name=task.parent_id, known=below)))
        if parent_id is None or below[task.parent_id]:
            yield task


def by_cause(tasks: Iterable[Task]) -> list[FailureGroup]:
    """Group failed tasks by the cause of their errors, the largest group first."""
    groups: dict[str, FailureGroup] = {}
    summaries: dict[str, set[str]] = {}
    for task in tasks:
        error = causes.error_of(task)
        cause = causes.cause_of(error)
        groups.setdefault(cause, FailureGroup(cause, task, [])).task_ids.append(task.task_id)
        summaries.setdefault(cause, set()).add(causes.summary_of(error))
    found = [
        FailureGroup(causes.label(cause, summaries[cause]), group.example, group.task_ids)
        for cause, group in groups.items()
    ]
    return sorted(found, key=lambda group: -group.count)


def errors_among(tasks: Iterable[Task]) -> dict[str, str]:
    return {
        task.task_id: "cancelled" if task.status is TaskStatus.CANCELLED else causes.error_of(task)
        for task in tasks
        if task.status in (TaskStatus.FAILED, TaskStatus.CANCELLED)
    }


def _trace_parents(
    view: View, name: str | None, known: dict[str | None, bool]
) -> dict[str | None, bool]:
    """Follow parents up to one that is known, and give its answer for each on the way."""
    path: set[str | None] = set()
    while name is not None and name not in known and name not in path:
        path.add(name)
        parent = view.task(name)
        name = parent.parent_id if parent else None
    return dict.fromkeys(path, known.get(name, False))
