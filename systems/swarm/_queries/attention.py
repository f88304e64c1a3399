"""What needs a person: questions, silent claims, failures and quarantined files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from swarm._queries import claims, finding, git_work
from swarm._rules import causes, transitions
from swarm._storage import SUFFIX, Filter, QuarantinedFile, Row, Store, View
from swarm._util.validation import check_text, names_or_none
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
    is_below: dict[str | None, bool] = {None: False, parent_id: True}

    def trace(view: View, name: str | None) -> dict[str | None, bool]:
        """Follow parents up to one that is known, and give its answer for each on the way."""
        path = set()
        while name is not None and name not in is_below and name not in path:
            path.add(name)
            name = parent.parent_id if (parent := view.task(name)) else None
        return dict.fromkeys(path, is_below.get(name, False))

    for task in finding.tasks(store, {TaskStatus.FAILED}, names_or_none(types)):
        if error is not None and not causes.matches(causes.error_of(task), error):
            continue
        if parent_id is not None and task.parent_id not in is_below:
            is_below.update(store.read(partial(trace, name=task.parent_id)))
        if parent_id is None or is_below[task.parent_id]:
            yield task


def by_cause(tasks: Iterable[Task]) -> list[FailureGroup]:
    """Group failed tasks by the cause of their errors, the largest group first."""
    examples: dict[str, Task] = {}  # of the others only the ids are kept, as they may be millions

    def summarise(task: Task) -> tuple[str, str]:
        examples.setdefault(causes.cause_of(error := causes.error_of(task)), task)
        return task.task_id, causes.summary_of(error)

    groups = causes.grouped(map(summarise, tasks))
    return [FailureGroup(label, examples[cause], task_ids) for cause, label, task_ids in groups]


class CauseGroup(NamedTuple):
    """Recent failures with one cause, newest first. Any later failure has a higher `position`."""

    cause: str
    label: str
    rows: list[Row]
    failed_at: float
    position: int


class RecentFailures:
    """The last posted FAILED tasks, by cause. Each file is read once. Thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # The summary and the time of each error. A task's row changes whenever the task does.
        self._errors: dict[Row, tuple[str, float]] = {}

    def groups(self) -> list[CauseGroup]:
        rows, files = self._store.read(_newest_failures)
        known, errors = self._errors, {}
        with self._store.faults():
            for row in rows:
                if row in known:
                    errors[row] = known[row]
                elif task := files.task_at(row):
                    errors[row] = causes.summary_of(causes.error_of(task)), task.finished_at or 0.0
        self._errors = errors
        found = []
        for cause, label, some in causes.grouped((row, errors[row][0]) for row in errors):
            at, position = max(errors[row][1] for row in some), max(row.position for row in some)
            found.append(CauseGroup(cause, label, some, at, position))
        return found

    def as_seen(self, cause: str, position: int) -> list[Task]:
        """The tasks of a group that have not changed since it had this `position`."""
        rows = [row for group in self.groups() if group.cause == cause for row in group.rows]

        def unchanged(view: View) -> list[Task]:
            current = filter(None, (view.row_at(row.sequence) for row in reversed(rows)))
            tasks = (view.task_at(row) for row in current if row.position <= position)
            return list(filter(None, tasks))

        return self._store.read(unchanged)


def _newest_failures(view: View) -> tuple[list[Row], View]:
    """With the view, whose files can still be read once its index is stale."""
    return list(islice(view.rows(Filter([TaskStatus.FAILED]), backwards=True), FAILURES_READ)), view
