"""Claiming tasks for a worker, with extra care for those that have lost claims before."""

import time
from collections.abc import Callable, Iterable

from swarm._operations import claiming, holding
from swarm._operations.holding import Ticket
from swarm._queries.claims import Claimant
from swarm._rules import transitions
from swarm._storage import Transaction, Wanted
from swarm.task import Task

_TRIAL_SECONDS = 1.0


class Chooser:
    """Claims tasks. Of those that one more lost claim would fail, it takes one at a time.

    They may have shared a batch with a task that kills whole workers, and must not do so again.
    Each is *on trial* until it ends or a second passes, so that slow ones do not queue for long.
    """

    def __init__(self, claimant: Claimant, wanted: Callable[[], Wanted]) -> None:
        self._claimant, self._wanted = claimant, wanted
        self._on_trial: Ticket | None = None
        self._trial_ends = 0.0
        self._postponed: set[str] = set()

    @property
    def is_postponing(self) -> bool:
        return bool(self._postponed)

    def claim(self, txn: Transaction, limit: int, eager: bool) -> list[Task]:
        trial = self._on_trial
        if trial and (time.monotonic() > self._trial_ends or not holding.held(txn, trial)):
            self._on_trial, self._postponed = None, set()
        claimed = claiming.claim_next(txn, self.claimant(), limit, eager)
        return list(self._one_trial(txn, claimed))

    def claimant(self) -> Claimant:
        claimant = self._claimant._replace(wanted=self._wanted())
        if not self._postponed:
            return claimant
        return claimant._replace(accepts=lambda row: row.task_id not in self._postponed)

    def _one_trial(self, txn: Transaction, claimed: list[Task]) -> Iterable[Task]:
        for task in claimed:
            if task.lost_claims and transitions.next_loss_fails(task):
                if self._on_trial:
                    holding.unclaim(txn, Ticket.of(task))
                    self._postponed.add(task.task_id)
                    continue
                self._on_trial = Ticket.of(task)
                self._trial_ends = time.monotonic() + _TRIAL_SECONDS
            yield task
