"""Results that a running task keeps on its way, such as those of its steps.

Each is a record of its own, so saving one costs the same however many the task has. They outlive
every claim. They go when the task is reopened or pruned.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from swarm._operations.holding import Ticket, held
from swarm._storage import Transaction, View
from swarm.task import Task

PARTIALS = "partials"


class Partial(NamedTuple):
    """`seq` rises in the order of saving."""

    key: str
    data: Any
    at: float
    seq: int


def save(txn: Transaction, ticket: Ticket, key: str, data: object) -> bool:
    """Keep JSON data under `key`, in place of any that was there. False if the claim was lost."""
    if task := held(txn, ticket):
        put(txn, task, key, data)
    return task is not None


def put(txn: Transaction, task: Task, key: str, data: object) -> None:
    """`save`, for a caller that has checked the claim in this transaction."""
    partial = Partial(key, data, txn.now, txn.commit.seq + 1)
    txn.put_record(PARTIALS, _name(task, key), {"task_id": task.task_id} | partial._asdict())


def count(view: View, task: Task) -> int:
    return view.count_records(PARTIALS, _prefix(task))


def get(view: View, task: Task, key: str) -> Partial | None:
    return _parse(view.indexed_record(PARTIALS, _name(task, key)))


def of(view: View, task: Task) -> list[Partial]:
    """All that the task has kept, oldest first."""
    found = map(_parse, view.records(PARTIALS, _prefix(task)).values())
    return sorted(filter(None, found), key=lambda partial: partial.seq)


def forget(txn: Transaction, task: Task, keys: Iterable[str] | None = None) -> None:
    """Delete those with these keys, or else all."""
    if txn.has_records(PARTIALS):
        named = None if keys is None else [_name(task, key) for key in keys]
        for name in txn.records(PARTIALS, _prefix(task)) if named is None else named:
            txn.delete_record(PARTIALS, name)


def _prefix(task: Task) -> str:
    """With the time, so that a later task under the same id never gets this one's."""
    return _digest(f"{task.task_id} {task.created_at!r}") + "-"


def _name(task: Task, key: str) -> str:
    return _prefix(task) + _digest(key)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def _parse(data: dict[str, Any] | None) -> Partial | None:
    """None also for a record that a hand edit has spoilt."""
    if data and data.keys() >= set(Partial._fields) and isinstance(data["seq"], int):
        return Partial(*map(data.__getitem__, Partial._fields))
    return None
