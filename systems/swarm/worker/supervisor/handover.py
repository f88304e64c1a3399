"""Delaying a task while an earlier handler may still be using it or its resources.

Cancelling or holding a task frees it and its resources on the board at once, but its handler has
the grace period. So each worker says in its presence file what it is using and what it is stopping.
"""

import time
from collections.abc import Iterable

from swarm._rules.resources import normalized, overlap
from swarm._storage import Presence, Store, presence
from swarm.task import Task
from swarm.worker.supervisor.active_claim import ActiveClaim
from swarm.worker.supervisor.board_client import BoardClient

# Long enough for a task's last holder to notice that its claim was ended, and announce that.
NOTICE_SECONDS = 0.75
_KILL_SECONDS = 5.0


class Handover:
    """Announces what this worker is using, and checks what other workers have announced.

    Every wait has a limit, so that a suspended worker holds up no one for long.
    """

    def __init__(self, store: Store, client: BoardClient, own: Presence, grace: float) -> None:
        self._store, self._client, self._presence, self._grace = store, client, own, grace
        self._stopping: dict[str, float] = {}
        self.using: dict[str, dict[str, int | None]] = {}  # by task: each resource, and its slot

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
        system = self._store.system
        stopping = presence.being_stopped(runs, system.true_time())
        in_use = presence.in_use(runs)
        claimed_together = {claim.task.task_id for claim in claims}
        in_use = [use for use in in_use if use[0] not in claimed_together]

        def is_clear(claim: ActiveClaim) -> bool:
            task, waited = claim.task, now - claim.claimed_at
            if _was_stopped(task) and (
                task.task_id in stopping
                or max(waited, system.time() - task.attempts[-1].ended_at) <= NOTICE_SECONDS
            ):
                return False
            return not any(
                _conflicts(claim, wanted, held, slot)
                for holder, held, slot in in_use
                if waited <= NOTICE_SECONDS or holder in stopping
                for wanted in task.resources
            )

        return list(filter(is_clear, claims))


def may_have_to_wait(task: Task) -> bool:
    return bool(task.resources) or _was_stopped(task)


def _conflicts(claim: ActiveClaim, wanted: str, held: str, held_slot: object) -> bool:
    """Whether a resource that the claim needs conflicts with one that is still in use.

    A resource with a limit is shared, so only the claim's own slot must be free.
    """
    slot = claim.task.slots.get(wanted)
    if (slot is not None or wanted in claim.rated) and normalized(wanted) == normalized(held):
        return slot == (held_slot or 0)  # a holder from before the limit is taken to use slot 0
    return overlap(wanted, held)


def _was_stopped(task: Task) -> bool:
    """Whether its last claim was ended from outside, so that a handler may still be running."""
    return bool(task.attempts) and task.attempts[-1].outcome in ("cancelled", "held")
