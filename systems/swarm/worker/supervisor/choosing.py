"""Which tasks a worker claims, and which it leaves because it cannot run them."""

import time
from collections.abc import Callable, Iterable
from itertools import islice

from swarm._operations import claiming, holding
from swarm._operations.holding import Ticket
from swarm._queries.claims import Claimant
from swarm._rules import transitions
from swarm._storage import Filter, Transaction, View, Wanted
from swarm.task import Task, TaskStatus
from swarm.worker.settings import Routes

_TRIAL_SECONDS = 1.0
_MOST_ROWS, _MOST_FILES, _MOST_TYPES = 100_000, 1000, 20  # so that a worker's exit stays quick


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


def unhandled_types(view: View, routes: Routes) -> list[str]:
    """The types of the pending tasks that `routes` cannot run, in posting order."""
    if routes.program and routes.commands:
        return []
    found: list[str] = []
    known, files_read = Filter(types=routes.handled_types), 0
    for row in islice(view.rows(Filter([TaskStatus.PENDING])), _MOST_ROWS):
        if row.status is not TaskStatus.PENDING or known.matches(row):
            continue
        files_read += 1
        if (task := view.task_at(row)) and not routes.can_run(task):
            found.append(task.task_type)
            known = Filter(types=[*routes.handled_types, *found])
        if files_read == _MOST_FILES or len(found) == _MOST_TYPES:
            break
    return found
