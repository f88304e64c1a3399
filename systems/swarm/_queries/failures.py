"""The failed tasks: which they are, and how few causes they come down to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from swarm._queries import finding
from swarm._rules import causes
from swarm._storage import Store, View
from swarm._util.validation import check_text, names
from swarm.task import Task, TaskStatus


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
