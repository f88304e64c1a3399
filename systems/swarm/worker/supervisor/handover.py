"""A worker's part in `_operations/handover.py`: it announces its own tasks, and never blocks."""

import time
from collections.abc import Iterable

from swarm._operations.handover import Leftovers
from swarm._storage import Presence, Store
from swarm.worker.supervisor.active_claim import ActiveClaim
from swarm.worker.supervisor.board_client import BoardClient

_KILL_SECONDS = 5.0


class Handover:
    """Announces what this worker is using, and checks what other workers have announced."""

    def __init__(self, store: Store, client: BoardClient, own: Presence, grace: float) -> None:
        self._store, self._client, self._presence, self._grace = store, client, own, grace
        self._stopping: dict[str, float] = {}
        self.using: dict[str, dict[str, int | None]] = {}  # by task: each resource, and its slot
        client.try_to(lambda: own.announce(stopping={}))  # which marks the run as a worker's

    def announce_stopping(self, task_ids: set[str]) -> None:
        if task_ids != self._stopping.keys():
            until = time.time() + self._grace + _KILL_SECONDS
            self._stopping = {task_id: self._stopping.get(task_id, until) for task_id in task_ids}
            self._client.try_to(lambda: self._presence.announce(stopping=self._stopping))

    def announce_using(self, claims: Iterable[ActiveClaim]) -> None:
        using = {
            claim.task.task_id: {name: claim.task.slots.get(name) for name in claim.task.resources}
            for claim in claims
            if claim.task.resources
        }
        if using != self.using:
            self.using = using
            self._client.try_to(lambda: self._presence.announce(using=using))

    def clear_to_begin(self, claims: list[ActiveClaim], now: float) -> list[ActiveClaim]:
        """Return the claims whose task and resources no earlier handler is still using."""
        runs = self._client.runs()
        if runs is None:
            return []
        left = Leftovers(self._store.system, runs, {claim.task.task_id for claim in claims})
        return [c for c in claims if not left.delay(c.task, c.rated, now - c.claimed_at)]
