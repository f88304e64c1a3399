"""When a worker with a program claims nothing: in an outage, and once the budget is spent.

An *outage* is a fault that is no task's own, such as a usage limit. A preset recognises some by
their words. Any other shows as several tasks in a row that fail for one cause. That is a guess, so
it is bounded: a task is given back only a few times, and never for an error that it also had before
another task succeeded.
"""

import logging
import time
from functools import partial

from swarm._execution.outcomes import Deferral, Success
from swarm._operations.holding import Failure, Ticket
from swarm._queries.spending import Spending, spending_of, why_spent
from swarm._rules import causes
from swarm._storage import Presence, Store
from swarm.task import Task
from swarm.worker.settings import Routes, Settings
from swarm.worker.supervisor.active_claim import ActiveClaim, Ending, Refund

FIRST_REST, LONGEST_REST = 30.0, 1800.0
_MOST_REFUNDS = 5  # for each task
_BUDGET_SECONDS = 1.0
_OUTAGE = "outage: "  # begins the error of an attempt that was given back on a guess
_log = logging.getLogger("swarm.worker")


class Brake:
    """Decides when the worker rests, and says why in its log and its presence file."""

    def __init__(
        self, settings: Settings, store: Store, presence: Presence, routes: Routes
    ) -> None:
        self._routes = routes
        self.over_budget: str | None = None  # why the budget allows no new run
        self._program, self._outage_after = settings.program, settings.outage_after
        self._store, self._presence = store, presence
        self._rests_until = 0.0
        self._rest: dict[str, object] | None = None  # as the presence file has it
        self._announced: dict[str, object] | None = None
        self._has_warned = False
        self._outage_seconds = 0.0  # the length of the latest rest, while an outage lasts
        self._outage_seen_at = 0.0
        self._cause = ""  # of the latest failures in a row
        self._suspects: set[str] = set()  # their tasks
        self._charged: list[tuple[ActiveClaim, str]] = []  # those not given back, with the errors
        self._worked_at = 0.0  # when the latest run that succeeded began, on the board's clock

    def is_resting(self) -> bool:
        return bool(self._rests_until) and time.monotonic() < self._rests_until

    def judge(self, claim: ActiveClaim, ending: Ending) -> list[tuple[Ticket, Ending]]:
        """What to store for a claim that has ended so, and for the failures before it."""
        if not self._routes.has_programs:
            return [(claim.ticket, ending)]
        is_programs = not claim.task.argv and self._routes.program_for(claim.task) is not None
        if isinstance(ending, Deferral) and ending.rests_worker:
            reason = causes.summary_of(ending.reason or "it was asked to")
            if ending.delay:
                self._begin_rest(reason, ending.delay)
            else:
                self._rest_for_outage(claim, reason)
        elif is_programs and isinstance(ending, Success):
            self._note_success(claim)
        elif is_programs and isinstance(ending, Failure) and self._outage_after:
            return self._count_failure(claim, ending)
        return [(claim.ticket, ending)]

    def check_budget(self) -> None:
        """Rest if the board's budget allows no new run. Call it before each claim."""
        if self._program is None or self.is_resting():
            return
        reason = self._why_no_runs(self._store.read(partial(spending_of, agent_id=None)))
        if reason and reason != self.over_budget:
            _log.warning("resting: %s", reason, extra={"event": "resting"})
        self.over_budget = reason
        if reason:
            self._rests_until = time.monotonic() + _BUDGET_SECONDS
            self._rest = {"reason": reason, "until": None}

    def announce(self) -> None:
        """Tell the board's readers of a rest that has begun or ended since the last call."""
        rest = self._rest if self.over_budget or self.is_resting() else None
        if rest != self._announced:
            self._presence.announce(resting=rest)
            self._announced = rest

    def _why_no_runs(self, spending: Spending) -> str | None:
        assert self._program
        preset = self._program.preset
        if self._program.is_agent and spending.exhausted:
            return why_spent(spending)
        if spending.max_cost is None or (preset and preset.knows_cost):
            return None
        if preset and spending.max_tokens is None:
            return (
                f"the board's budget caps cost, which {preset.name} does not report; cap its "
                "tokens with `swarm agents budget --tokens N`, or give its prices in a preset"
            )
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "this program's cost is unknown, so the budget's cap on cost does not hold it",
                extra={"event": "unpriced"},
            )
        return None

    def _note_success(self, claim: ActiveClaim) -> None:
        self._worked_at = max(self._worked_at, claim.task.started_at or 0.0)
        self._cause = ""
        if claim.claimed_at > self._outage_seen_at:
            self._outage_seconds = 0.0

    def _count_failure(self, claim: ActiveClaim, failure: Failure) -> list[tuple[Ticket, Ending]]:
        cause = causes.cause_of(failure.error)
        if cause != self._cause:
            self._cause, self._suspects, self._charged = cause, set(), []
        if self._is_tasks_own(claim.task, cause):
            return [(claim.ticket, failure)]
        self._suspects.add(claim.task.task_id)
        if len(self._suspects) < self._outage_after:
            self._charged.append((claim, failure.error))
            return [(claim.ticket, failure)]
        summary = causes.summary_of(failure.error)
        self._rest_for_outage(claim, f"{len(self._suspects)} tasks in a row ended with {summary}")
        # These wait longer than the worker does, so that it tries another task first.
        delay = 2 * self._outage_seconds
        charged, self._charged = self._charged, []
        return [
            *((each.ticket, Refund(each.task, _OUTAGE + error, delay)) for each, error in charged),
            (claim.ticket, Deferral(delay, reason=_OUTAGE + failure.error)),
        ]

    def _is_tasks_own(self, task: Task, cause: str) -> bool:
        errors = [(each.ended_at, each.error) for each in task.attempts if each.error]
        return sum(error.startswith(_OUTAGE) for _, error in errors) >= _MOST_REFUNDS or any(
            ended_at <= self._worked_at and causes.cause_of(error.removeprefix(_OUTAGE)) == cause
            for ended_at, error in errors
        )

    def _rest_for_outage(self, claim: ActiveClaim, reason: str) -> None:
        # Runs that were under way when the latest rest began say nothing new.
        if claim.claimed_at > self._outage_seen_at or not self._outage_seconds:
            self._outage_seconds = min(2 * self._outage_seconds or FIRST_REST, LONGEST_REST)
            self._outage_seen_at = time.monotonic()
            self._begin_rest(reason, self._outage_seconds)

    def _begin_rest(self, reason: str, seconds: float) -> None:
        self._rests_until = time.monotonic() + seconds
        self._rest = {"reason": reason, "until": self._store.system.time() + seconds}
        _log.warning("resting for %g s: %s", seconds, reason, extra={"event": "resting"})
