"""The state rules. Each takes a task and returns the next; time and chance are passed in.

A rule returns None where the task's status does not allow it. Nothing here does I/O, and nothing
elsewhere decides a task's next state.
"""

from functools import lru_cache
from typing import Any

from swarm._util.validation import storable
from swarm.task import (
    ENDED,
    RUNNING,
    WAITING,
    Approval,
    Attempt,
    Note,
    Progress,
    Review,
    Task,
    TaskStatus,
    evolve,
)

DEFAULT_CLAIM_TIMEOUT = 900.0
MAX_BACKOFF = 3600.0
MAX_ATTEMPTS_KEPT = 200
MAX_ERROR_LENGTH = 8000
_NEVER = 2.5e11  # a time that JSON and datetime can both hold

_CLAIM_FIELDS = dict.fromkeys(
    ("claimed_by", "run_id", "claim_token", "claim_timeout", "started_at", "claimed_at")
) | {"progress": None, "usage": None}
_NOT_HELD = dict.fromkeys(("hold_reason", "held_by", "held_until", "choices"))


def due_at(task: Task) -> float:
    """When an unfinished task's delay or hold ends or its claim lapses, or else 0."""
    if task.status in RUNNING:
        if task.review:
            return _NEVER
        return (task.claimed_at or 0.0) + (task.claim_timeout or DEFAULT_CLAIM_TIMEOUT)
    if task.status is TaskStatus.HELD:
        return task.held_until or 0.0
    return max(task.run_at or 0.0, task.not_before or 0.0)


def has_lapsed(task: Task, now: float) -> bool:
    return task.status in RUNNING and due_at(task) <= now


def next_loss_fails(task: Task) -> bool:
    """Whether one more lost claim would fail the task."""
    return task.lost_claims + 1 >= task.max_lost_claims


def holds_resources(task: Task) -> bool:
    """Whether it keeps others from its resources. A lapsed claim does until it is displaced."""
    return task.status in RUNNING or awaits_review(task)


def is_held_with(task: Task, token: str | None) -> bool:
    """Whether `token` is the current claim. A lapsed claim counts until it is taken over."""
    return task.status in RUNNING and token is not None and task.claim_token == token


def attempt_of(task: Task, claimed: Task) -> Attempt | None:
    """How a claim ended, if it has. `claimed` is the task as that claim received it."""
    claim = claimed.claimed_by, claimed.started_at
    return next((a for a in reversed(task.attempts) if (a.agent_id, a.started_at) == claim), None)


def backoff(task: Task, chance: float) -> float:
    """The wait after one more failure: doubling, capped, and cut by up to half for jitter."""
    cap = max(MAX_BACKOFF, task.retry_delay)
    return min(task.retry_delay * 2.0 ** min(task.failures, 64), cap) * (1 - chance / 2)


def claim(
    task: Task,
    now: float,
    agent_id: str,
    token: str,
    timeout: float,
    run_id: str | None,
    slots: dict[str, int],
) -> Task | None:
    if task.status is not TaskStatus.PENDING or due_at(task) > now:
        return None
    return evolve(
        task,
        status=TaskStatus.CLAIMED,
        claimed_by=agent_id,
        run_id=run_id,
        claim_token=token,
        claim_timeout=timeout,
        slots=task.slots if slots == task.slots else slots,
        started_at=now,
        claimed_at=now,
    )


# The holder's rules. The caller has checked `is_held_with`.


def start(task: Task, now: float) -> Task:
    return evolve(task, status=TaskStatus.IN_PROGRESS, claimed_at=now)


def heartbeat(task: Task, now: float, progress: Progress | None = None) -> Task:
    return evolve(task, claimed_at=now, progress=progress or task.progress)


def complete(task: Task, now: float, result: Any) -> Task:
    attempts = _attempts(task, now, "completed")
    return evolve(
        task, status=TaskStatus.COMPLETED, result=result, finished_at=now, attempts=attempts
    )


def fail(
    task: Task, now: float, error: str, traceback: str | None, final: bool, chance: float
) -> Task:
    error = storable(error, MAX_ERROR_LENGTH)
    traceback = traceback and storable(traceback, MAX_ERROR_LENGTH)
    failed = evolve(
        task, failures=task.failures + 1, attempts=_attempts(task, now, "failed", error, traceback)
    )
    if final or task.failures >= task.max_retries:
        return _failed(failed, now, error)
    return _pending(failed, not_before=now + backoff(task, chance))


def release(task: Task, now: float, delay: float, reason: str | None = None) -> Task:
    attempts = _attempts(task, now, "released", reason and storable(reason, MAX_ERROR_LENGTH))
    return _pending(task, attempts=attempts, not_before=now + delay if delay else None)


def refund(task: Task, now: float, failed: Attempt, reason: str, delay: float) -> Task | None:
    """Turn a failed or held attempt into a release, unless someone has since dealt with it."""
    error = storable(reason, MAX_ERROR_LENGTH)
    released = failed.model_copy(update={"outcome": "released", "error": error})
    attempts = [released if each is failed else each for each in task.attempts]
    if failed.outcome == "held" and failed is task.attempts[-1] and (resumed := resume(task)):
        return _pending(resumed, attempts=attempts, not_before=now + delay)
    is_final = task.status is TaskStatus.FAILED
    if failed.outcome != "failed" or not task.failures or (task.status in ENDED and not is_final):
        return None
    refunded = evolve(task, attempts=attempts, failures=task.failures - 1)
    if is_final or task.status is TaskStatus.PENDING:
        return _pending(refunded, result=None, finished_at=None, not_before=now + delay)
    return refunded


def unclaim(task: Task) -> Task:
    """Give back a task that was claimed ahead and never begun. It leaves no attempt."""
    return _pending(task)


def lose(task: Task, now: float, cause: str) -> Task:
    """End a claim that lapsed, or whose holder died. It costs no retry, but has its own limit."""
    cause = storable(cause, MAX_ERROR_LENGTH)
    count = task.lost_claims + 1
    lost = evolve(task, lost_claims=count, attempts=_attempts(task, now, "lost", cause))
    if next_loss_fails(task):
        return _failed(lost, now, f"lost its claim {count} times, the last because {cause}")
    return _pending(lost)


def disown(task: Task, now: float, cause: str) -> Task:
    """End a dead holder's claim because a person steps in. It counts against no limit."""
    return _pending(task, attempts=_attempts(task, now, "lost", cause))


# Anyone's rules.


def hold(
    task: Task,
    now: float,
    reason: str,
    author: str | None = None,
    *,
    choices: list[str] | None = None,
    until: float | None = None,
) -> Task | None:
    """Put an unfinished task on hold. Without an author, the question is its holder's.

    `choices` are the only answers that resume it. From the time `until`, a claim resumes it.
    """
    if task.status in ENDED or task.status is TaskStatus.HELD:
        return None
    return _unclaimed(
        task,
        status=TaskStatus.HELD,
        hold_reason=reason,
        held_by=author or task.claimed_by,
        held_until=until,
        choices=choices,
        attempts=_attempts(task, now, "held"),
    )


def resume(task: Task) -> Task | None:
    if task.status is not TaskStatus.HELD or awaits_approval(task):
        return None
    return _pending(task, **_NOT_HELD)


def cancel(task: Task, now: float) -> Task | None:
    if task.status in ENDED:
        return None
    attempts = _attempts(task, now, "cancelled")
    return evolve(
        task, **_NOT_HELD, status=TaskStatus.CANCELLED, finished_at=now, attempts=attempts
    )


def mark_done(task: Task, now: float, result: Any) -> Task | None:
    return evolve(complete(task, now, result), **_NOT_HELD) if task.status in WAITING else None


def retry(task: Task) -> Task | None:
    return _revived(task) if task.status in (TaskStatus.FAILED, TaskStatus.CANCELLED) else None


def reopen(task: Task) -> Task | None:
    return _revived(evolve(task, branch=None)) if task.status is TaskStatus.COMPLETED else None


def add_note(
    task: Task, now: float, text: str, author: str | None, answering: Task | None = None
) -> Task:
    """Add a note. If `answering`, an earlier state, was HELD, the note keeps its question."""
    note = Note(text=text, author=author, at=now)
    if answering and answering.status is TaskStatus.HELD:
        note.question, note.asked_by = answering.hold_reason, answering.held_by
    return evolve(task, notes=[*task.notes, note])


def update(task: Task, changes: dict[str, Any]) -> Task | None:
    """Change a waiting task's fields, which withdraws any approval. Raises ValidationError."""
    if task.status not in WAITING:
        return None
    updated = task.model_copy()
    for name, value in changes.items():
        setattr(updated, name, value)
    if not awaits_approval(task):
        return evolve(updated, approval=None)
    # The request names an action. For another one, the next claim asks again if it has to.
    return (
        updated if updated.action == task.action else _pending(updated, **_NOT_HELD, approval=None)
    )


def awaits_approval(task: Task) -> bool:
    return task.status is TaskStatus.HELD and task.approval is not None and not is_approved(task)


def is_approved(task: Task) -> bool:
    return task.approval is not None and task.approval.approved_by is not None


def ask_approval(task: Task, agent_id: str) -> Task:
    """Park a pending task that `agent_id` may take only once a person agrees."""
    return evolve(
        task,
        status=TaskStatus.HELD,
        hold_reason=f"{agent_id} needs approval for the action {task.action!r}",
        approval=Approval(agent_id=agent_id),
    )


def approve(task: Task, person: str) -> Task | None:
    if task.approval is None or not awaits_approval(task):
        return None
    approval = Approval(agent_id=task.approval.agent_id, approved_by=person)
    return _pending(task, hold_reason=None, approval=approval)


def hand_in(task: Task, review: Review, keeps_claim: bool) -> Task:
    """Queue a claimed task's work for landing. It then neither lapses nor dies with its run."""
    token = task.claim_token if keeps_claim else None
    return evolve(
        task, status=TaskStatus.IN_PROGRESS, review=review, run_id=None, claim_token=token
    )


def is_landing(task: Task) -> bool:
    return task.review is not None and task.status in RUNNING


def give_back(task: Task, now: float) -> Task:
    """Return work that did not land to the holder that kept its claim."""
    run_id = task.review and task.review.run_id
    return evolve(task, review=None, progress=None, run_id=run_id, claimed_at=now)


def approve_review(task: Task, now: float, review: Review) -> Task:
    """Queue reviewed work for landing again, in its author's name."""
    holder = {"claimed_by": review.agent_id, "started_at": now, "claimed_at": now}
    return evolve(task, **_NOT_HELD, **holder, status=TaskStatus.IN_PROGRESS, review=review)


def ask_review(task: Task, now: float, review: Review, reason: str) -> Task:
    """Park a claimed task whose work has passed its checks. It keeps its resources and slots."""
    held = _unclaimed(
        task, status=TaskStatus.HELD, hold_reason=reason, attempts=_attempts(task, now, "held")
    )
    return evolve(held, review=review, slots=task.slots)


def awaits_review(task: Task) -> bool:
    return task.status is TaskStatus.HELD and task.review is not None


def land(task: Task, now: float, result: Any) -> Task:
    """Complete a task whose work is on the main branch. Any status allows this."""
    return evolve(complete(task, now, result), **_NOT_HELD, worktree=None, progress=None)


def _unclaimed(task: Task, **changes: object) -> Task:
    return evolve(task, **_CLAIM_FIELDS, slots={}, review=None, **changes)


def _pending(task: Task, **changes: object) -> Task:
    return _unclaimed(task, **changes, status=TaskStatus.PENDING)


def _revived(task: Task) -> Task:
    cleared = dict.fromkeys(("result", "finished_at", "not_before", "approval"))
    return _pending(task, **cleared, failures=0, lost_claims=0)


def _failed(task: Task, now: float, error: str) -> Task:
    return evolve(task, status=TaskStatus.FAILED, result={"error": error}, finished_at=now)


def _attempts(
    task: Task, now: float, outcome: Any, error: str | None = None, traceback: str | None = None
) -> list[Attempt]:
    """The task's attempts, with the current claim, if there is one, closed."""
    # Approved work had its attempt closed when it was held for review.
    if task.status not in RUNNING or (task.review and task.review.approved_by):
        return task.attempts
    if outcome == "completed" and not (task.attempts or task.usage):
        return _only_attempt(task.claimed_by, task.started_at, now)
    attempt = Attempt(
        agent_id=task.claimed_by,
        started_at=task.started_at,
        ended_at=now,
        outcome=outcome,
        error=error,
        traceback=traceback,
        usage=task.usage,
    )
    return [*task.attempts[1 - MAX_ATTEMPTS_KEPT :], attempt]


@lru_cache(maxsize=4)
def _only_attempt(agent_id: str | None, started_at: float | None, now: float) -> list[Attempt]:
    """Tasks that are claimed and completed together share this list, which is serialized once."""
    return [Attempt(agent_id=agent_id, started_at=started_at, ended_at=now, outcome="completed")]
