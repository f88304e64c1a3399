"""Finding tasks: by id or by filters."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from swarm._storage import Filter, Row, Store, View, listing
from swarm.errors import InvalidInput, NotFound
from swarm.task import Task, TaskStatus, is_safe_id

T = TypeVar("T")
U = TypeVar("U")

_SMALL_BOARD = 1000
STEP = 500  # how many tasks one snapshot looks at, so that writers do not outrun it


def status_of(name: str) -> TaskStatus:
    try:
        return TaskStatus(name)
    except ValueError:
        known = ", ".join(TaskStatus)
        raise InvalidInput(f"{name!r} is not a status; use one of {known}") from None


def notice_unindexed(store: Store) -> None:
    """Look for files that the index lacks, if that is cheap or the directory has changed."""
    if store.read(
        lambda view: store.suspects_unindexed(view) or sum(view.counts().values()) <= _SMALL_BOARD
    ):
        store.sweep()


def tasks(
    store: Store,
    statuses: Collection[TaskStatus] | None = None,
    types: Collection[str] | None = None,
    labels: Collection[str] = (),
    parent_id: str | None = None,
    assignee: str | None = None,
    after: int = 0,
    newest_first: bool = False,
) -> Iterator[Task]:
    wanted = Filter(statuses, types, labels, parent_id, assignee)
    for _, task in listing.walk(store, wanted, after, newest_first):
        if (
            (statuses is None or task.status in statuses)
            and (types is None or task.task_type in types)
            and parent_id in (None, task.parent_id)
            and assignee in (None, task.assignee)
            and all(label in task.labels for label in labels)
        ):
            yield task


def row_steps(
    store: Store, among: Filter, after: int = 0, backwards: bool = False
) -> Iterator[tuple[list[Row], View]]:
    """`View.rows`, a step at a time. Each step has a view that is good for reading its files."""

    def step(view: View) -> tuple[list[Row], View]:
        return list(islice(view.rows(among, after, backwards), STEP)), view

    while True:
        rows, files = store.read(step)
        yield rows, files
        if len(rows) < STEP:
            return
        after = rows[-1].sequence


def in_steps(
    store: Store, query: Callable[[View, list[T]], Iterable[U]], items: list[T]
) -> Iterator[U]:
    """Ask a question about many items, a step at a time."""

    def step(view: View, at: int) -> list[U]:
        return list(query(view, items[at : at + STEP]))

    for at in range(0, len(items), STEP):
        yield from store.read(partial(step, at=at))


def each(store: Store, task_ids: list[str]) -> list[Task]:
    """The tasks with these ids. Raises NotFound."""
    return [store.read(partial(require, task_id=task_id)) for task_id in task_ids]


def awaited_by(store: Store, task: Task) -> Iterator[Task]:
    """The tasks in its `depends_on` that are on the board, and then the children it waits for."""
    if not isinstance(task, Task):
        raise InvalidInput(f"a Task is needed, not {task!r:.80}; get() finds one by its id")
    for other in task.depends_on:
        if found := store.read(partial(View.task, task_id=other)):
            yield found
    if task.after_children_of:
        yield from tasks(store, parent_id=task.after_children_of)


def require(view: View, task_id: str) -> Task:
    if task := view.task(task_id):
        return task
    if task_id and isinstance(task_id, str) and any(view.counts(task_id).values()):
        raise NotFound(f"{task_id!r:.220} is a job, not a task; list the tasks of that parent")
    if is_safe_id(task_id) and (row := view.row(task_id)) and row.task_id != task_id:
        raise NotFound(f"no task has the id {task_id!r}; case matters, so try {row.task_id!r}")
    raise NotFound(f"no task has the id {task_id!r:.220}; it is mistyped, or was pruned")


def plan_file(task: Task) -> str | None:
    """The path of the plan from which the task was imported, if it was."""
    origin = getattr(task, "imported_from", None)
    path = origin.get("path", origin.get("home")) if isinstance(origin, dict) else None
    return str(path) if path else None
