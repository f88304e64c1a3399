"""Putting tasks on the board, and keeping their graph sound."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import chain
from typing import NamedTuple

from swarm._queries import git_work
from swarm._storage import Transaction
from swarm._util.validation import check_json, listed
from swarm.errors import DependencyError, DuplicateTask, InvalidInput
from swarm.task import WAITING, Task, evolve, fingerprint, revalidated_run, runs_of

_NAMED_IN_A_CYCLE = 20
_STEP = 256


class Posted(NamedTuple):
    """What came of a post. If it is not `new`, `task_id` is that of a task that was there."""

    task_id: str
    new: bool


def prepare(tasks: Iterable[Task]) -> list[Task]:
    """Do the checking that needs no lock."""
    if isinstance(tasks, Task):
        raise InvalidInput("a list of tasks is needed here; for one task, pass [task]")
    copies = listed(map(_detached, tasks) if isinstance(tasks, Iterator) else tasks, "tasks")
    for task in copies:
        if not isinstance(task, Task):
            raise InvalidInput(f"only a Task can be posted, not a {type(task).__name__}")
    # In place, so that a generator's tasks are freed in turn.
    for at, copy in enumerate(chain.from_iterable(map(revalidated_run, runs_of(copies)))):
        copy.__dict__.update(fingerprint=fingerprint(copy), revision=0)
        copies[at] = copy
    return copies


def _detached(task: Task) -> Task:
    """A generator may go on to change a list or a dict that it has put in a payload."""
    payload = task.payload if isinstance(task, Task) else None
    if type(payload) is dict and any(isinstance(e, dict | list | tuple) for e in payload.values()):
        return evolve(task, payload=deepcopy(check_json(payload, "the payload")))
    return task


def post(txn: Transaction, tasks: Sequence[Task], skip_existing: bool = False) -> list[Posted]:
    """Add those of the prepared tasks that are new, and say what came of each."""
    unused = txn.unused([task.task_id for task in tasks])
    duplicates = _duplicates(txn, tasks, skip_existing)
    redirected = {tasks[at].task_id: to for at, to in duplicates.items()} if duplicates else None
    outcomes = []
    waiting: list[Task] = []
    plain: list[Task] = []  # new tasks that wait for nothing, to be added together
    for at, task in enumerate(tasks):
        if at in duplicates:
            outcomes.append(Posted(duplicates[at], False))
            continue
        if redirected and task.depends_on:
            awaited = (redirected.get(name, name) for name in task.depends_on)
            task = evolve(task, depends_on=list(dict.fromkeys(awaited)))
        if git_work.lacks_retries(task) and "max_retries" not in task.model_fields_set:
            task = evolve(task, max_retries=git_work.default_retries(txn))
        task_id = task.task_id
        is_plain = task_id in unused and not (task.depends_on or task.after_children_of)
        if plain and (not is_plain or len(plain) >= _STEP):
            txn.add_all(plain)
            plain = []
        is_new = task_id in unused or _is_new(txn, task, skip_existing)
        outcomes.append(Posted(task_id, is_new))
        if is_plain:
            plain.append(task)
        elif is_new:
            waiting.append(txn.add(task))
    if plain:
        txn.add_all(plain)
    # A repeat syncs too: the first poster may have died before its sync, or not have asked for one.
    txn.durable |= bool(tasks)
    if waiting:
        check_graph(txn, waiting)
    return outcomes


def _duplicates(txn: Transaction, tasks: Sequence[Task], skip_existing: bool) -> dict[int, str]:
    """Map the index of each duplicate in `tasks` to the id of the task that has its unique key.

    That task is waiting on the board, or comes earlier in `tasks`. This is worked out before
    anything is added, so that the duplicate's dependents in the batch can wait for it instead.
    """
    duplicates: dict[int, str] = {}
    first: dict[str, str] = {}
    for at, task in enumerate(tasks):
        if task.unique is None or task.status not in WAITING:
            continue
        existing = txn.task(task.task_id)
        if existing and (skip_existing or _is_repeat(task, existing)):
            continue
        if task.unique not in first and (waiting := txn.waiting_with(task.unique)):
            first[task.unique] = waiting.task_id
        if task.unique in first:
            duplicates[at] = first[task.unique]
        else:
            first[task.unique] = task.task_id
    return duplicates


def _is_repeat(task: Task, existing: Task) -> bool:
    return task.fingerprint in (existing.fingerprint, fingerprint(existing))


def _is_new(txn: Transaction, task: Task, skip_existing: bool) -> bool:
    row = txn.row(task.task_id)
    if row and row.task_id != task.task_id:
        raise DuplicateTask(
            f"the id {task.task_id!r} and the used id {row.task_id!r} would be one file on "
            "macOS and Windows; choose another"
        )
    existing = txn.load(task.task_id, row)
    if not isinstance(existing, Task):
        return True
    if not skip_existing and not _is_repeat(task, existing):
        raise DuplicateTask(
            f"a different task already has the id {task.task_id!r}; choose another id, or "
            "edit that task"
        )
    txn.unpin_files_of(task.task_id)
    return False


def check_graph(txn: Transaction, tasks: Sequence[Task]) -> None:
    """Refuse, among tasks just staged, a dependency that is unknown or that closes a cycle."""
    waiting = [task for task in tasks if task.depends_on or task.after_children_of]
    for task in waiting:
        for other in task.depends_on:
            if not txn.locate(other) and not txn.task(other):
                raise DependencyError(
                    f"{task.task_id!r} depends on {other!r}, which is not on the board; post that "
                    "first, or in the same batch",
                    [task.task_id, other],
                )
        parent = task.after_children_of
        if parent and not any(txn.counts(parent).values()) and not txn.task(parent):
            raise DependencyError(
                f"{task.task_id!r} waits for the children of {parent!r}, which has none and is "
                "not a task; post them first, or in the same batch",
                [task.task_id, parent],
            )
    if waiting and (ids := txn.graph().cycle_through(waiting)):
        shown = ids[:_NAMED_IN_A_CYCLE] + (["..."] if len(ids) > _NAMED_IN_A_CYCLE else [])
        raise DependencyError(
            f"these tasks wait for each other in a cycle: {' -> '.join([*shown, ids[0]])}; "
            "remove one of the dependencies",
            ids,
        )
