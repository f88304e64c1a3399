"""Declaring schedules, and firing them. A tick's task and the next tick are one commit."""

import logging
from itertools import islice
from typing import Any

from pydantic import ValidationError

from swarm._operations import posting
from swarm._rules import schedules
from swarm._rules.schedules import Schedule
from swarm._storage import SCHEDULES, Transaction, View
from swarm._util.validation import check_name, describe, tried_twice
from swarm.errors import InvalidInput
from swarm.task import evolve

_log = logging.getLogger("swarm")


def declare(txn: Transaction, declared: Schedule) -> Schedule:
    stored = txn.record(SCHEDULES, declared.name)
    schedule = schedules.started(declared, _parse(declared.name, stored), txn.now)
    if schedules.to_record(schedule) != stored:
        _save(txn, schedule)
    txn.durable = True  # as for a repeated post: the first caller may have died before its sync
    return schedule


def remove(txn: Transaction, name: str) -> bool:
    return txn.delete_record(SCHEDULES, check_name(name, "a schedule's name"))


def declared(view: View) -> list[Schedule]:
    """The schedules, by name. An invalid record is logged and left out."""
    records = sorted(view.records(SCHEDULES).items())
    return [schedule for name, data in records if (schedule := _parse(name, data))]


def soonest(view: View, count: int) -> list[Schedule]:
    """The schedules that tick next. No other is read."""
    parsed = (_parse(name, data) for name, data in view.upcoming_records(SCHEDULES))
    return list(islice(filter(None, parsed), count))


def fire(txn: Transaction, name: str, data: dict[str, Any]) -> None:
    """Post one task, however many ticks have passed. A bad record must not fail the claim."""
    try:
        schedule = tried_twice(lambda: schedules.from_record(name, data))
        next_at = tried_twice(lambda: schedules.tick_after(schedule, txn.now))
    except (ValidationError, InvalidInput) as error:
        _warn(name, error)
        txn.put_record(SCHEDULES, name, data | {"next_at": None})
        return
    changes: dict[str, Any] = {"skipped": schedule.skipped + 1}
    last = txn.task(schedule.last_task_id) if schedule.last_task_id else None
    if not schedules.is_skipped(schedule, last, txn.now):
        task_id = schedules.tick_id(name, txn.now)
        if txn.row(task_id) or txn.task(task_id):
            task_id = schedules.unused_id(task_id)
        task = evolve(schedule.task, task_id=task_id, created_at=txn.now)
        if posting.post(txn, posting.prepare([task]))[0].new:
            changes = {"skipped": 0, "last_at": txn.now, "last_task_id": task_id}
    _save(txn, schedule.model_copy(update=changes | {"next_at": next_at}))


def _save(txn: Transaction, schedule: Schedule) -> None:
    txn.put_record(SCHEDULES, schedule.name, schedules.to_record(schedule))


def _parse(name: str, data: dict[str, Any] | None) -> Schedule | None:
    try:
        return None if data is None else schedules.from_record(name, data)
    except ValidationError as error:
        _warn(name, error)
        return None


def _warn(name: str, error: Exception) -> None:
    reason = describe(error) if isinstance(error, ValidationError) else error
    _log.warning("the schedule %r is stopped until it is declared again: %s", name, reason)
