"""When a worker does not start its program: in an outage, and once the budget is spent.

An *outage* is a fault that is no task's own, such as a usage limit. A preset recognises some by
their words. Any other shows as an agent that gets no reply from its model, or as several tasks in a
row that fail, or change nothing, for one cause. Those are guesses, which `_is_tasks_own` bounds.
"""

import logging
import re
import time
from contextlib import suppress
from functools import partial

from swarm._execution.outcomes import Deferral
from swarm._operations.holding import Failure, Success, Ticket
from swarm._operations.landing import UNCHANGED
from swarm._queries import readiness
from swarm._queries.spending import Spending, spending_of, why_spent
from swarm._rules import causes, transitions
from swarm._rules.releases import NO_REPLY, OUTAGE
from swarm._storage import Presence, Store, View, Wanted
from swarm.errors import SwarmError
from swarm.task import Task, TaskStatus
from swarm.worker.settings import Routes, Settings
from swarm.worker.supervisor.active_claim import ActiveClaim, Ending, Refund

FIRST_REST, LONGEST_REST = 30.0, 1800.0
_MOST_REFUNDS = 10  # for each task
_BUDGET_SECONDS = 1.0
_LIMIT = re.compile("(usage|rate)[ _-]limit|quota exceeded|too many requests", re.IGNORECASE)
_log = logging.getLogger("swarm.worker")


class Brake:
    """Decides when the worker rests, and says why in its log and its presence file."""

    def __init__(
        self, settings: Settings, store: Store, presence: Presence, routes: Routes, wanted: Wanted
    ) -> None:
        self._routes, self._wanted = routes, wanted
        self._besides_program = wanted.only(routes.handled_types, argv=False)
        self._rests_all = False  # whether handlers and tasks' own commands rest too
        self._over_budget: str | None = None  # why the budget allows no new run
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
        """Whether the worker claims nothing at all."""
        has_other_work = self._routes.handled_types or self._routes.commands
        return self._is_program_resting() and (self._rests_all or not has_other_work)

    def is_waiting(self) -> bool:
        """Whether tasks are left out until a rest ends, so that a drain is not over."""
        return self._is_program_resting() and not self._over_budget

    def wanted(self) -> Wanted:
        """The tasks to claim now."""
        is_stopped = self._over_budget or self._is_program_resting()
        return self._besides_program if is_stopped else self._wanted

    def judge(self, claim: ActiveClaim, ending: Ending) -> list[tuple[Ticket, Ending]]:
        """What to store for a claim that has ended so, and for the failures before it."""
        if isinstance(ending, Deferral) and ending.rests_worker:
            reason = ending.reason or "it was asked to"
            if ending.delay:
                self._begin_rest(causes.summary_of(reason), ending.delay, rests_all=True)
            else:
                self._rest_for_outage(claim, causes.summary_of(reason))
                ending = ending._replace(reason=OUTAGE + reason)
        elif self._program and not claim.task.argv and self._routes.program_for(claim.task):
            with suppress(SwarmError):  # if the board cannot be read, the ending stands
                return self._judge_run(claim, ending) or [(claim.ticket, ending)]
        return [(claim.ticket, ending)]

    def check_budget(self) -> None:
        """Rest if the board's budget allows no new run. Call it before each claim."""
        if self._program is None or self._is_program_resting():
            return
        reason = self._why_no_runs(self._store.read(partial(spending_of, agent_id=None)))
        if reason and reason != self._over_budget:
            _log.warning("resting: %s", reason, extra={"event": "resting"})
        self._over_budget = reason
        if reason:
            self._rests_until, self._rests_all = time.monotonic() + _BUDGET_SECONDS, False
            self._rest = {"reason": reason, "until": None}

    def announce(self) -> None:
        """Tell the board's readers of a rest that has begun or ended since the last call."""
        rest = self._rest if self._over_budget or self._is_program_resting() else None
        if rest != self._announced:
            self._presence.announce(resting=rest)
            self._announced = rest

    def _is_program_resting(self) -> bool:
        return bool(self._rests_until) and time.monotonic() < self._rests_until

    def _why_no_runs(self, spending: Spending) -> str | None:
        assert self._program
        preset = self._program.preset
        if self._program.is_agent and spending.exhausted:
            return why_spent(spending)
        if spending.max_cost is None or (preset and "cost" in preset.read):
            return None
        if preset and spending.max_tokens is None:
            return (
                f"the board's budget caps cost, which {preset.name} does not report; cap its "
                "tokens with `swarm agents budget --tokens N`"
            )
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "this program's cost is unknown, so the budget's cap on cost does not hold it",
                extra={"event": "unpriced"},
            )
        return None

    def _judge_run(self, claim: ActiveClaim, ending: Ending) -> list[tuple[Ticket, Ending]]:
        """The endings that replace this one, if any. The program may have ended its own claim."""
        task = self._store.read(lambda view: view.task(claim.task.task_id, claim.task.sequence))
        attempt = transitions.attempt_of(task, claim.task) if task else None
        if task is None or attempt is None or attempt.outcome == "completed":
            if isinstance(ending, Failure) and not attempt:
                return self._count(claim, ending.error, is_stored=False)
            if isinstance(ending, Success):
                self._note_success(claim)
        elif attempt.outcome == "failed":
            is_final = task.status is TaskStatus.FAILED and task.failures <= task.max_retries
            return [] if is_final else self._count(claim, attempt.error or "", is_stored=True)
        elif task.hold_reason and task.hold_reason.startswith(UNCHANGED):
            return self._count(claim, task.hold_reason, is_stored=True)
        return []

    def _note_success(self, claim: ActiveClaim) -> None:
        self._worked_at = max(self._worked_at, claim.task.started_at or 0.0)
        self._cause = ""
        if claim.claimed_at > self._outage_seen_at:
            self._outage_seconds = 0.0

    def _count(
        self, claim: ActiveClaim, error: str, *, is_stored: bool
    ) -> list[tuple[Ticket, Ending]]:
        cause = causes.cause_of(error)
        if cause != self._cause:
            self._cause, self._suspects, self._charged = cause, set(), []
        has_no_reply = NO_REPLY in error
        is_likely = has_no_reply or bool(_LIMIT.search(cause))
        if not self._outage_after or self._is_tasks_own(claim.task, cause, is_likely):
            return []
        is_news = claim.task.task_id not in self._suspects or is_likely
        self._suspects.add(claim.task.task_id)
        self._charged.append((claim, error))
        if len(self._suspects) < self._outage_after and not has_no_reply:
            return []
        if is_news:
            summary = causes.summary_of(error)
            reason = f"{len(self._suspects)} tasks in a row ended with {summary}"
            self._rest_for_outage(claim, summary if has_no_reply else reason)
        # These wait longer than the worker does, so that it tries another task first.
        delay = 2 * self._outage_seconds
        charged, self._charged = self._charged, []
        endings: list[tuple[Ticket, Ending]] = [
            (each.ticket, Refund(each.task, OUTAGE + text, delay)) for each, text in charged
        ]
        if not is_stored:
            endings[-1] = claim.ticket, Deferral(delay, reason=OUTAGE + error)
        return endings

    def _is_tasks_own(self, task: Task, cause: str, is_likely: bool) -> bool:
        """Whether to stop guessing that this task's error is an outage, which it `is_likely`."""
        errors = [(each.ended_at, each.error) for each in task.attempts if each.error]
        refunds = sum(error.startswith(OUTAGE) for _, error in errors)
        has_outlasted_a_success = any(
            ended_at <= self._worked_at and causes.cause_of(error.removeprefix(OUTAGE)) == cause
            for ended_at, error in errors
        )
        if has_outlasted_a_success or refunds >= _MOST_REFUNDS:
            return True
        # With no other task to spare, more rests would only put off the news of a failure.
        return refunds > 0 and not is_likely and not self._store.read(self._has_untried)

    def _has_untried(self, view: View) -> bool:
        """Whether a task is ready for the program that has not yet ended in this way."""
        tasks = (
            view.task_at(row)
            for row in view.search(self._wanted).unfinished()
            if not (row.task_id in self._suspects or row.has_unmet_dependencies)
            and not self._besides_program.matches(row)
        )
        return any(readiness.claimable(view, [task]) for task in tasks if task)

    def _rest_for_outage(self, claim: ActiveClaim, reason: str) -> None:
        # Runs that were under way when the latest rest began say nothing new.
        if claim.claimed_at > self._outage_seen_at or not self._outage_seconds:
            self._outage_seconds = min(2 * self._outage_seconds or FIRST_REST, LONGEST_REST)
            self._outage_seen_at = time.monotonic()
            self._begin_rest(reason, self._outage_seconds)

    def _begin_rest(self, reason: str, seconds: float, rests_all: bool = False) -> None:
        self._rests_until, self._rests_all = time.monotonic() + seconds, rests_all
        self._rest = {"reason": reason, "until": self._store.system.time() + seconds}
        _log.warning("resting for %g s: %s", seconds, reason, extra={"event": "resting"})
