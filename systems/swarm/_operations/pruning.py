"""Pruning, on request and by the board's retention.

A pass over a large board takes many transactions, so the claim that finds one due only reserves it.
A thread of its process then prunes in short steps, and the claim returns at once.
"""

import atexit
import logging
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from swarm._operations import jobs
from swarm._storage import RETENTION, Directory, Pruned, Store, Transaction, View, retention
from swarm._util.validation import describe
from swarm.errors import SwarmError

_NAME = "tasks"  # of the one record
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 1.0, 86400.0
_TAKEOVER_SECONDS = 600.0  # until another claim takes over from a process that died in its pass
_REST = 20  # the pause after a pass, as a multiple of the time that it took
_GRACE_SECONDS = 2.0
_LOCK_TIMEOUT = 30.0
_log = logging.getLogger("swarm")
_passes: dict[str, threading.Thread] = {}  # the latest in this process, by the board's path


class Retention(BaseModel):
    """How long a board keeps what has ended.

    Attributes:
        keep: Seconds after its end for which a task stays.
        archive: Whether tasks are written to `archive/` before they go.
        next_at: From when, in epoch seconds, a claim begins the next pass.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    keep: float = Field(ge=0)
    archive: bool = False
    next_at: float = 0.0

    def _interval(self) -> float:
        """The time between passes: a tenth of `keep`, so each task is read about ten times."""
        return min(max(self.keep / 10, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def prune(store: Store, age: float, archive: bool) -> Pruned:
    return retention.prune(store, store.system.time() - age, archive, jobs.drop)


def retention_of(view: View) -> Retention | None:
    return _parse(view.record(RETENTION, _NAME))


def set_retention(txn: Transaction, keep: float | None, archive: bool) -> None:
    old = retention_of(txn)
    if keep is None:
        txn.delete_record(RETENTION, _NAME)
    elif old is None or (old.keep, old.archive) != (keep, archive):
        _save(txn, Retention(keep=keep, archive=archive), txn.now)
    txn.durable = True


def take_turn(txn: Transaction, name: str, data: dict[str, Any]) -> None:
    """Begin a pass. If this transaction is then undone, there is at worst one pass too many."""
    policy = _parse(data) if name == _NAME else None
    if policy is None:
        txn.put_record(RETENTION, name, data | {"next_at": None})
        return
    _save(txn, policy, txn.now + min(policy._interval(), _TAKEOVER_SECONDS))
    _begin_pass(txn.directory)


def _begin_pass(directory: Directory) -> None:
    last = _passes.get(directory.root)
    if last and last.is_alive():
        return
    thread = threading.Thread(target=_run_pass, args=[directory], name="swarm-prune", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:  # out of threads, or the interpreter is shutting down
        _log.warning("pruning has to wait: %s", error)
    else:
        _passes[directory.root] = thread


def _run_pass(directory: Directory) -> None:
    """Prune once, with a separate store, since the claimant may close its own at any time."""
    system = directory.system
    began = system.monotonic()

    def plan_next(txn: Transaction) -> None:
        if policy and retention_of(txn) == policy:
            rest = _REST * (system.monotonic() - began)
            _save(txn, policy, txn.now + max(policy._interval(), rest))

    try:
        store = Store(Path(directory.root), system, True, _LOCK_TIMEOUT, create=False)
        with closing(store):
            if policy := store.write(retention_of):  # under the lock: after the claim has committed
                pruned = prune(store, policy.keep, policy.archive)
                _log.debug("pruned %d tasks and %d messages", pruned.tasks, pruned.messages)
                store.write(plan_next)
    except SwarmError as error:
        _log.warning("pruning stopped, and will be tried again: %s", error)


def _save(txn: Transaction, policy: Retention, next_at: float) -> None:
    txn.put_record(RETENTION, _NAME, policy.model_dump() | {"next_at": next_at})


def _parse(data: dict[str, Any] | None) -> Retention | None:
    try:
        return None if data is None else Retention.model_validate(data)
    except ValidationError as error:
        _log.warning("nothing is pruned until the retention is set again: %s", describe(error))
        return None


@atexit.register
def _await_passes() -> None:
    """Give each pass a moment, or a board with only short-lived claimants would never shrink."""
    for thread in list(_passes.values()):
        thread.join(_GRACE_SECONDS)
