"""Handing out tasks: the first that suits the claimant, or the one that it names."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice

from swarm._operations import governing, holding, limiting, pruning, scheduling
from swarm._queries import authorization
from swarm._queries.authorization import Decision, Verdict
from swarm._queries.claims import Claimant, has_died, is_abandoned
from swarm._queries.limits import Availability, Grant, Taken, TooSoon
from swarm._rules import resources, transitions
from swarm._rules.limits import rate_of
from swarm._storage import RETENTION, SCHEDULES, USAGE, Row, Search, Transaction, Wanted, presence
from swarm.task import RUNNING, Task, TaskStatus

# How often claims check that the workers holding the running tasks are alive.
LIVENESS_SECONDS = 0.25
# With many running tasks the check is spaced out, so that it takes about a twentieth of the time.
_LIVENESS_SECONDS_PER_CLAIM = 0.0005
_SHARED_LIVENESS_SECONDS_PER_WORKER = 0.06  # on a shared mount: three calls of a millisecond each
_FEW_CLAIMS = 8  # with up to this many running, a claim that finds nothing checks at once
_STEP = 64  # how many tasks are read, or stored, together
_log = logging.getLogger("swarm")


def claim_next(
    txn: Transaction, claimant: Claimant, limit: int = 1, eager: bool = True
) -> list[Task]:
    """Claim up to `limit` tasks. If `eager`, look for dead workers' claims before giving up."""
    _run_due(txn)
    if is_checked := txn.is_due("liveness"):
        _check_workers(txn)
    wanted = txn.unless_paused(claimant.wanted)
    if wanted is None:
        return []
    claimed = _Claims(txn, claimant).take(wanted, limit)
    if not claimed and eager and not is_checked and 0 < txn.count_running() <= _FEW_CLAIMS:
        if txn.directory.is_shared:
            _check_workers(txn)
        else:
            _end_dead_claims(txn)
        claimed = _Claims(txn, claimant).take(wanted, limit)
    return claimed


def claim(txn: Transaction, task_id: str, claimant: Claimant) -> Task | Decision | None:
    """Returns the Decision if governance refuses, so that the refusal is committed to the audit."""
    _run_due(txn)
    task = txn.task(task_id)
    if task is None:
        return None
    task = _end_if_dead(txn, _resume_if_due(txn, task))
    row, wanted = txn.row_at(task.sequence), claimant.wanted
    is_open = task.status is TaskStatus.PENDING or task.status in RUNNING
    if not (is_open and row and wanted.matches(row)) or row.has_unmet_dependencies:
        return None
    claims = _Claims(txn, claimant, checks_workers=True)
    if task.action and (decision := claims.decision(task.action)).verdict is Verdict.BLOCKED:
        facts = {"action": task.action, "task_id": task_id, "reason": decision.reason}
        governing.audit(txn, "refused", claimant.agent_id, **facts)
        return decision
    if not ((unpaused := txn.unless_paused(wanted)) and unpaused.matches(row)):
        return None
    won = claims.attempt(task)
    claims.save_usage()
    return won and txn.put(won, "claim")


class _Claims:
    """The claims of one claimant in one transaction.

    With `checks_workers`, it reads each holder in its way, and looks whether its worker is alive.
    """

    def __init__(self, txn: Transaction, claimant: Claimant, checks_workers: bool = False) -> None:
        self._txn, self._claimant, self._checks_workers = txn, claimant, checks_workers
        self._decisions: dict[str, Decision] = {}
        self._counted: set[str] = set()  # the resources whose rates have new claims to record
        self._unreadable: OSError | None = None

    def take(self, wanted: Wanted, limit: int) -> list[Task]:
        claimed: list[Task] = []
        while len(claimed) < limit and not self._search(wanted, limit, claimed):
            pass
        if self._counted:
            self.save_usage()
        if self._unreadable and not claimed:
            raise self._unreadable
        return claimed

    def _search(self, wanted: Wanted, limit: int, claimed: list[Task]) -> bool:
        """Add to `claimed`. False if the queues changed on the way, so that it must be repeated."""
        txn, accepts = self._txn, self._claimant.accepts
        search = txn.search(wanted)
        won: list[Task] = []  # stored together, which is cheaper
        is_current = True
        rows = filter(accepts, search) if accepts else iter(search)
        if limit > 1:
            rows = self._reading_ahead(rows, lambda: min(limit - len(claimed) - len(won), _STEP))
        for row in rows:
            task = self._read(row)
            if task and txn.has_changed(row):  # a hand edit: it may belong elsewhere now
                is_current = False
                break
            if task and (task := self.attempt(task, search)):
                won.append(task)
                if len(claimed) + len(won) >= limit:
                    break
                if task.resources or len(won) >= _STEP:  # the next task must see them taken
                    claimed += txn.advance(won, "claim")
                    won = []
            if search.is_outdated:
                is_current = False
                break
        if won:
            claimed += txn.advance(won, "claim")
        return is_current

    def _reading_ahead(self, rows: Iterator[Row], room: Callable[[], int]) -> Iterator[Row]:
        """Reading files in one go is cheaper.

        It stops at a task that may be held back, since a search can park only its latest row.
        """
        while True:
            step = []
            for row in islice(rows, room()):
                step.append(row)
                if row.has_needs:
                    break
            if not step:
                return
            self._txn.preload(step[:-1] if step[-1].has_needs else step)
            yield from step

    def attempt(self, task: Task, search: Search | None = None) -> Task | None:
        """Try to claim a task whose dependencies are met. The caller stores what is returned."""
        txn, claimant = self._txn, self._claimant
        if task.held_until and (resumed := _resume_if_due(txn, task)) is not task:
            task, row = resumed, txn.row_at(task.sequence)
            if row and row.is_blocked:
                return None
        if transitions.due_at(task) > txn.now:
            txn.put_on_timer(task)
            return None
        verdict = self.decision(task.action).verdict if task.action else Verdict.ALLOWED
        if verdict is Verdict.BLOCKED:
            if search and task.action:
                search.refuse(authorization.least_level(txn, task.action) or "unknown")
            return None
        grant = None
        if task.resources:
            answer = self._availability.check(task)
            if not isinstance(answer, Grant):
                if search:
                    _park(search, answer)
                    txn.forget(task.task_id)
                return None
            grant = answer
        if task.status in RUNNING:
            task = holding.end_lost(txn, task, "its claim lapsed")
            row = txn.row_at(task.sequence)
            if task.status is not TaskStatus.PENDING or (row and row.is_blocked):
                return None
        if verdict is Verdict.NEEDS_APPROVAL and not transitions.is_approved(task):
            txn.put(transitions.ask_approval(task, claimant.agent_id), "hold")
            facts = {"action": task.action, "task_id": task.task_id}
            governing.audit(txn, "approval_requested", claimant.agent_id, **facts)
            return None
        token, slots = os.urandom(16).hex(), grant.slots if grant else {}
        won = transitions.claim(
            task, txn.now, claimant.agent_id, token, claimant.timeout, claimant.run_id, slots
        )
        if won and grant:
            self._take_resources(won, grant)
        return won

    def decision(self, action: str) -> Decision:
        if action not in self._decisions:
            agent_id = self._claimant.agent_id
            self._decisions[action] = authorization.decide(self._txn, agent_id, action)
        return self._decisions[action]

    def save_usage(self) -> None:
        for name in sorted(self._counted):
            limit, usage = self._availability.limits.of(name), self._availability.usage(name)
            limiting.save(self._txn, name, limit, usage)

    @cached_property
    def _availability(self) -> Availability:
        txn = self._txn
        return Availability(txn, partial(_stands, txn, self._checks_workers))

    def _take_resources(self, task: Task, grant: Grant) -> None:
        txn, availability = self._txn, self._availability
        for sequence in grant.displaced:
            holder = txn.task_numbered(sequence)
            if holder and (holder := _end_if_dead(txn, holder)).status in RUNNING:
                cause = f"its claim lapsed, and {task.task_id!r} needed its resources"
                holding.end_lost(txn, holder, cause)
        for name in set(map(resources.normalized, task.resources)):
            if rate := rate_of(availability.limits.of(name)):
                usage = availability.usage(name)
                if usage.unstarted.pop(task.task_id, None):  # its lost claim may have begun
                    usage.add_start(rate, txn.now, txn.now)
                if self._claimant.reports_starts:
                    usage.unstarted[task.task_id] = txn.now
                else:
                    usage.add_start(rate, txn.now + rate.margin, txn.now)
                self._counted.add(name)

    def _read(self, row: Row) -> Task | None:
        """One file that cannot be read does not stop the claims of the others."""
        try:
            return self._txn.task_at(row)
        except OSError as error:
            if not self._txn.concerns_only(row, error):
                raise
            _log.warning("passing over %r, which cannot be read: %s", row.task_id, error.strerror)
            self._unreadable = error
            return None


def _stands(txn: Transaction, thorough: bool, sequence: int) -> bool:
    """Whether a holder's claim is still valid.

    Unless `thorough`, it counts as valid until its timer has run out, and no file is read.
    """
    if not (thorough or txn.is_off_timer(sequence)):
        return True
    holder = txn.task_numbered(sequence)
    if holder is None or not transitions.holds_resources(holder) or is_abandoned(txn, holder):
        return False
    if holder.status in RUNNING:
        txn.put_on_timer(holder)  # a timer may be a little early; it must go off again
    return True


def _park(search: Search, refusal: Taken | TooSoon) -> None:
    if isinstance(refusal, TooSoon):
        search.park_until(refusal.resource, refusal.until)
    else:
        is_broader = resources.is_broader(refusal.held, refusal.resource)
        search.park_behind(refusal.resource, refusal.held, held_is_broader=is_broader)


def _check_workers(txn: Transaction) -> None:
    """End the claims of dead workers, and set the time of the next check.

    On a shared mount each file costs round trips, so it reads the workers' files, and the running
    tasks' only when a worker has come or gone.
    """
    running = txn.count_running()
    seconds, may_have_died = running * _LIVENESS_SECONDS_PER_CLAIM, True
    if running and txn.directory.is_shared:
        alive, may_have_died = txn.poll_workers()
        seconds = max(2 * LIVENESS_SECONDS, alive * _SHARED_LIVENESS_SECONDS_PER_WORKER)
    txn.postpone("liveness", max(LIVENESS_SECONDS, seconds), must_be_shared=running > 0)
    if may_have_died:
        _end_dead_claims(txn)


def _end_dead_claims(txn: Transaction) -> None:
    """Reading each running task also takes in a hand edit of it."""
    alive = set()
    for task in txn.running(skip_unreadable=True):
        if task.run_id not in alive and _end_if_dead(txn, task) is task:
            alive.add(task.run_id)


def _resume_if_due(txn: Transaction, task: Task) -> Task:
    is_due = task.held_until is not None and task.held_until <= txn.now
    resumed = transitions.resume(task) if is_due else None
    return txn.put(resumed, "resume") if resumed else task


def _end_if_dead(txn: Transaction, task: Task) -> Task:
    if not has_died(txn, task):
        return task
    presence.clear(txn.directory, task.run_id or "")
    return holding.end_lost(txn, task, f"its worker {task.claimed_by} died")


def _run_due(txn: Transaction) -> None:
    """The board has no process of its own, so claims do what the clock has made due."""
    for collection, name, data in txn.due_records():
        if collection == SCHEDULES:
            scheduling.fire(txn, name, data)
        elif collection == RETENTION:
            pruning.take_turn(txn, name, data)
        elif collection == USAGE:
            limiting.expire(txn, name)
