"""The supervisor's reads and writes of the board. All that is due goes into one transaction."""

import errno
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from swarm._execution.context import PROGRESS_SECONDS
from swarm._execution.outcomes import settle
from swarm._operations import holding, waiting
from swarm._operations.holding import Failure, Success, Ticket
from swarm._queries import finding, readiness
from swarm._queries.limits import LimitLookup
from swarm._rules import transitions
from swarm._storage import Store, Transaction, View, is_own_task_file, presence
from swarm.errors import InvalidInput, LockTimeout, StorageError
from swarm.task import Task, TaskStatus
from swarm.worker.settings import Routes
from swarm.worker.supervisor.active_claim import ActiveClaim, Ending, Loss, Refund, Unstarted
from swarm.worker.supervisor.batch_size import BatchSize
from swarm.worker.supervisor.choosing import Chooser, unhandled_types
from swarm.worker.supervisor.events import Recorded, log_endings
from swarm.worker.supervisor.starts import PendingStarts

# The longest that a stalled writer keeps the supervisor from enforcing its limits.
_LOCK_SECONDS = 0.2
_RETRY_LOCK_SECONDS, _RETRY_FAULT_SECONDS = 0.01, 0.25
_FIRST_WARNING_SECONDS, _NEXT_WARNING_SECONDS = 1.0, 30.0
_REREAD_SECONDS, _SHARED_REREAD_SECONDS = 0.5, 10.0
_TAKEN_AWAY = (TaskStatus.CANCELLED, TaskStatus.PENDING, TaskStatus.HELD)
_TRANSIENT = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE}
_ACCEPTED = Recorded(True)
_log = logging.getLogger("swarm.worker")

# Given the board's time, the claims to renew.
Renewals = Callable[[float], Sequence[ActiveClaim]]


@dataclass
class _Receipt:
    """What one transaction did."""

    now: float = 0.0
    stored: list[Recorded] = field(default_factory=list)  # for each ending
    renewed: Sequence[ActiveClaim] = ()
    claimed: list[Task] = field(default_factory=list)
    files: list[bytes] = field(default_factory=list)  # of the claimed tasks
    rated: dict[str, list[str]] = field(default_factory=dict)  # by task id; see ActiveClaim
    suspects_unindexed: bool = False
    # seconds until it is worth claiming again, even if the board does not change
    pause: float = 0.0


class BoardClient:
    """Reads and writes the board for the supervisor.

    An *ending* is how a claim ended. Each is kept until it is stored, however long the board is
    locked or the disk is full.
    """

    def __init__(self, store: Store, chooser: Chooser, batch: BatchSize) -> None:
        self.endings: list[tuple[Ticket, Ending]] = []
        self.handed_in: list[Task] = []  # those that ended in the queue of landings
        self.oldest_ending = 0.0
        self.starts = PendingStarts(store.system)
        self.resume_at = 0.0  # after a fault, the board is left alone until then
        self.watcher = store.watch(b"")
        self._store, self._chooser, self._batch = store, chooser, batch
        self._claim_at = self._sweep_at = 0.0
        self._unavailable_since: float | None = None
        self._met_disk_fault = False
        self._warn_at = 0.0
        self._held: dict[str, tuple[bytes, Task]] = {}  # saves parsing each task a second time

    def end(self, ticket: Ticket, ending: Ending) -> None:
        if not self.endings:
            self.oldest_ending = time.monotonic()
        self.endings.append((ticket, ending))

    def notice_commits(self) -> None:
        try:
            if self.watcher.changed():
                self._claim_at = 0.0
        except StorageError:
            self._claim_at = 0.0  # the exchange will report it

    def next_claim_at(self) -> float:
        """When a claim may next find something. It is in the past if the board has changed."""
        if self._claim_at:
            self.notice_commits()
        return self._claim_at

    def exchange(self, renewals: Renewals, wanted: int, start: bool) -> list[ActiveClaim] | None:
        """Store the endings, renew, and claim up to `wanted`. None if the board is unavailable.

        With `start`, the tasks are marked IN_PROGRESS at once.
        """
        with self._tolerating_faults():
            # After a disk fault, commit the endings alone first, since only the claiming may be
            # failing. Not so after a busy lock, where two commits in a row might never both
            # succeed.
            if self._met_disk_fault and wanted:
                self._commit(renewals, 0, start)
            self._met_disk_fault = False
            receipt = self._commit(renewals, wanted, start)
            if self._unavailable_since is not None and self._warn_at:
                _log.info("the board is available again", extra={"event": "board_available"})
            self._unavailable_since, self._warn_at, self._claim_at = None, 0.0, 0.0
            now = time.monotonic()
            if len(receipt.claimed) < wanted:
                self._batch.reset()
                self._claim_at = now + receipt.pause
            if receipt.claimed:
                self.watcher.reset()
            elif receipt.suspects_unindexed and self._store.sweep():
                self._claim_at = 0.0
            rated = receipt.rated.get
            return [
                ActiveClaim(
                    task,
                    file,
                    Ticket.of(task),
                    now,
                    now,
                    receipt.now,
                    start,
                    rated(task.task_id, ()),
                )
                for task, file in zip(receipt.claimed, receipt.files, strict=True)
            ]
        return None

    def sweep_now_and_then(self) -> None:
        """Look for task files that the index does not know. On a large board that takes a while."""
        if (now := time.monotonic()) >= self._sweep_at:
            self._sweep_at = now + self.watcher.backoff(0)
            with self._tolerating_faults():
                if self._store.sweep_now_and_then():
                    self._claim_at = 0.0

    def lost(self, claims: Iterable[ActiveClaim]) -> list[ActiveClaim]:
        """Return the claims that someone else has ended.

        A task's file is read when the index shows a change, and now and then to find a hand edit.
        """
        now, is_shared = time.monotonic(), self._store.directory.is_shared
        reread_seconds = _SHARED_REREAD_SECONDS if is_shared else _REREAD_SECONDS

        def is_lost(view: View, claim: ActiveClaim) -> bool:
            ticket, row = claim.ticket, view.row_at(claim.ticket.sequence)
            is_unchanged = row and (
                row.position == claim.read_position or is_own_task_file(claim.file, row)
            )
            if is_unchanged and now < (claim.read_at or claim.claimed_at) + reread_seconds:
                return False
            task = view.task(ticket.task_id, ticket.sequence)
            # A handler or program that finished its own task still shows its token there.
            if not task or task.claim_token != ticket.token or task.status in _TAKEN_AWAY:
                return True
            claim.read_position, claim.read_at = row.position if row else None, now
            return False

        claims = list(claims)
        with self._tolerating_faults():
            return self._store.read(lambda view: [c for c in claims if is_lost(view, c)])
        return []

    def is_drained(self) -> bool:
        def ask(view: View) -> bool:
            return readiness.is_drained(view, self._chooser.claimant())

        with self._tolerating_faults():
            if not self._chooser.is_postponing and self._store.read(ask):
                finding.notice_unindexed(self._store)
                return self._store.read(ask)
        return False

    def unhandled_types(self, routes: Routes) -> list[str]:
        with self._tolerating_faults():
            return self._store.read(lambda view: unhandled_types(view, routes))
        return []

    def runs(self) -> list[dict[str, Any]] | None:
        """What each live run has announced in its presence file.

        None if the board is unavailable.
        """
        with self._tolerating_faults(), self._store.faults():
            return presence.runs(self._store.directory)
        return None

    def try_to(self, action: Callable[[], object]) -> None:
        """Run an action on the board's files, and ignore a temporary fault."""
        with self._tolerating_faults(), self._store.faults():
            action()

    def _commit(self, renewals: Renewals, wanted: int, start: bool) -> _Receipt:
        # Successes go first, and together, which is cheaper.
        self.endings.sort(key=lambda pair: type(pair[1]) is not Success)
        results = [(ticket, end) for ticket, end in self.endings if type(end) is Success]
        receipt = _Receipt()

        def change(txn: Transaction) -> None:
            nonlocal receipt
            receipt = _Receipt(txn.now)
            txn.remembered = self._held
            self.starts.write(txn)
            if results:
                accepted = zip(results, holding.complete(txn, results), strict=True)
                receipt.stored = [
                    _ACCEPTED if ok else Recorded(False, txn.task(ticket.task_id, ticket.sequence))
                    for (ticket, _), ok in accepted
                ]
            for ticket, ending in self.endings[len(results) :]:
                receipt.stored.append(_end(txn, ticket, ending))
            receipt.renewed = renewals(txn.now)
            for claim in receipt.renewed:
                _renew(txn, claim)
            if wanted:
                self._claim(txn, wanted, start, receipt)

        began = time.monotonic()
        while True:
            try:
                self._store.write(change, _LOCK_SECONDS)
                break
            except InvalidInput as error:
                if len(receipt.stored) < len(results):
                    results = []  # store them one by one, to find the result that was refused
                else:
                    self._fail_instead(len(receipt.stored), error)
            except StorageError as error:
                # the claims may have been stored, so give them back
                if error.took_effect is not False:
                    self.endings += [(Ticket.of(task), Unstarted()) for task in receipt.claimed]
                raise
        self._after_commit(receipt, began)
        return receipt

    def _claim(self, txn: Transaction, wanted: int, start: bool, receipt: _Receipt) -> None:
        claimed = self._chooser.claim(txn, wanted, eager=bool(self.endings))
        if start and claimed:
            claimed = txn.advance([transitions.start(task, txn.now) for task in claimed], "start")
        receipt.claimed, receipt.files = claimed, list(map(txn.file_of, claimed))
        if needy := [task for task in claimed if task.resources]:
            limits = LimitLookup(txn)
            receipt.rated = {task.task_id: limits.with_rates(task.resources) for task in needy}
        if len(claimed) < wanted:
            receipt.pause = waiting.claim_pause(txn, self.watcher)
            receipt.suspects_unindexed = self._store.suspects_unindexed(txn)

    def _after_commit(self, receipt: _Receipt, began: float) -> None:
        if count := len(self.endings) + len(receipt.claimed):
            self._batch.committed(time.monotonic() - began, count)
        log_endings(self.endings, receipt.stored, self._held, receipt.now)
        self.handed_in += (t for _, t in receipt.stored if t and transitions.is_landing(t))
        for ticket, _ in self.endings:
            self._held.pop(ticket.task_id, None)
        for data, task in zip(receipt.files, receipt.claimed, strict=True):
            self._held[task.task_id] = data, task
        self.endings = []
        self.starts.clear()
        for claim in receipt.renewed:
            claim.renewed_at, claim.lease_began = began, receipt.now
            claim.is_in_progress |= claim.began_at is not None
            if claim.progress:
                claim.progress, claim.next_progress_at = None, began + PROGRESS_SECONDS

    def _fail_instead(self, place: int, error: InvalidInput) -> None:
        """Turn a success into a failure, because the board refused its result or a follow-up."""
        if place >= len(self.endings) or not isinstance(self.endings[place][1], Success):
            raise error
        self.endings[place] = self.endings[place][0], Failure.of(error)

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        """Swallow a fault that may pass, such as a full disk, and log it now and then."""
        began = time.monotonic()
        try:
            yield
        except (LockTimeout, StorageError) as error:
            is_locked = isinstance(error, LockTimeout)
            if not is_locked and error.errno not in _TRANSIENT:
                raise
            self._met_disk_fault |= not is_locked
            now = time.monotonic()
            self.resume_at = now + (_RETRY_LOCK_SECONDS if is_locked else _RETRY_FAULT_SECONDS)
            since = self._unavailable_since = self._unavailable_since or began
            # Where commits are slow, waiting behind a few of them is normal.
            patience = _FIRST_WARNING_SECONDS + 4 * self._batch.window if is_locked else 0.0
            if now >= self._warn_at and now - since >= patience:
                self._warn_at = now + _NEXT_WARNING_SECONDS
                _log.warning(
                    "the board has been unavailable for %.0f s; keeping %d results and trying "
                    "again: %s",
                    *(now - since, len(self.endings), error),
                    extra={"event": "board_unavailable"},
                )


def _end(txn: Transaction, ticket: Ticket, ending: Ending) -> Recorded:
    if isinstance(ending, Unstarted):
        return Recorded(holding.unclaim(txn, ticket))
    if isinstance(ending, Loss):
        is_accepted = holding.lose(txn, ticket, ending.cause)
    elif isinstance(ending, Refund):
        is_accepted = holding.refund(txn, *ending)
    else:
        is_accepted = settle(txn, ticket, ending)
    return Recorded(is_accepted, txn.task(ticket.task_id, ticket.sequence))


def _renew(txn: Transaction, claim: ActiveClaim) -> None:
    is_starting = claim.began_at is not None and not claim.is_in_progress
    if is_starting:
        holding.start(txn, claim.ticket)
    if claim.progress or not is_starting:
        holding.heartbeat(txn, claim.ticket, claim.progress)
