"""Which of the supervisor's claims need a write: to renew them, or to show a start or progress."""

import time

from swarm.worker import process_tree
from swarm.worker.supervisor.active_claim import ActiveClaim
from swarm.worker.supervisor.dispatcher import Dispatcher
from swarm.worker.supervisor.pool import Pool

_START_SHOWN_AFTER = 0.05


class Heartbeats:
    """Keeps the list of claims that are due for a write.

    A lease runs on the board's clock, which can leap, as when a laptop wakes. So a claim is renewed
    when either that clock or the monotonic one says that `interval` has passed.
    """

    def __init__(self, claim_timeout: float, pool: Pool, dispatcher: Dispatcher) -> None:
        self.interval = claim_timeout / 3
        self.due: list[ActiveClaim] = []
        self._pool, self._dispatcher = pool, dispatcher
        self._checked_at = 0.0  # on the board's clock

    def check(self, board_time: float) -> None:
        """Recompute `due`."""
        now, self._checked_at = time.monotonic(), board_time

        def is_stale(claim: ActiveClaim) -> bool:
            return max(now - claim.renewed_at, board_time - claim.lease_began) >= self.interval

        def has_news(claim: ActiveClaim) -> bool:
            if claim.progress and now >= claim.next_progress_at:
                return True
            return not claim.is_in_progress and now - (claim.began_at or now) >= _START_SHOWN_AFTER

        self.due = list(filter(is_stale, self._dispatcher.waiting))
        for runner in self._pool.runners:
            claims = [claim for claim in runner.claims.values() if not claim.is_lost]
            if stale := list(filter(is_stale, claims)):
                self.due += [] if process_tree.is_suspended(runner.pid) else stale
            else:
                self.due += filter(has_news, claims)

    def due_at(self, board_time: float) -> list[ActiveClaim]:
        """The claims to renew in a transaction at `board_time`.

        After a clock leap or a long wait for the lock, the transaction must renew our claims before
        it makes new ones, or it would take them over itself.
        """
        if board_time - self._checked_at >= self.interval:
            self.check(board_time)
        return self.due
