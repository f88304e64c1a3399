"""What the worker's log says about tasks."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from swarm._execution.outcomes import Deferral
from swarm._operations.holding import Failure, Success, Ticket
from swarm._queries import git_work
from swarm._rules import transitions
from swarm.task import Task, TaskStatus
from swarm.worker.supervisor.active_claim import Ending, Loss, Unstarted

_LOGGED_SINGLY = 8
_log = logging.getLogger("swarm.worker")


class Recorded(NamedTuple):
    """Whether the board accepted an ending, and the task's new state unless it was completed."""

    is_accepted: bool
    task: Task | None = None


def log_task(level: int, event: str, task_id: str, what: str, **facts: object) -> None:
    _log.log(
        level, "task %s %s", task_id, what, extra={"event": event, "task_ids": [task_id], **facts}
    )


def log_claimed(task: Task) -> None:
    """Log that a task runs again after a lost claim, since a killed worker could not log that."""
    if task.attempts and (last := task.attempts[-1]).outcome == "lost":
        what = f"runs again after a lost claim: {last.error or '':.2000}"
        log_task(logging.INFO, "reclaimed", task.task_id, what)


def log_endings(
    endings: Sequence[tuple[Ticket, Ending]],
    stored: Sequence[Recorded],
    claimed: Mapping[str, tuple[bytes, Task]],
    now: float,
) -> None:
    """`claimed` has each task's file and record as they were when this worker claimed it."""
    completed = []
    for (ticket, ending), (is_accepted, task) in zip(endings, stored, strict=True):
        if is_accepted and type(ending) is Success:
            completed.append(ticket.task_id)
        elif isinstance(ending, Unstarted):
            pass
        elif is_accepted and task:
            _log_unfinished(task, ending, now)
        elif task and git_work.was_submitted_with(task, ticket.token):
            log_landing(task, now)
        elif task and task.status is TaskStatus.COMPLETED and task.claim_token == ticket.token:
            completed.append(ticket.task_id)  # by its own program, or as work that changed nothing
        elif task and task.status is TaskStatus.HELD:  # as when a handler asks a question
            what = f"is held: {task.hold_reason or '':.2000}"
            log_task(logging.INFO, "refused", ticket.task_id, what)
        elif task and (own_ending := _ended_by_holder(task, ticket, claimed)):
            _log_unfinished(task, own_ending, now)
        else:
            what = "was no longer ours: its outcome is refused"
            level = logging.INFO if isinstance(ending, Deferral) else logging.WARNING
            log_task(level, "refused", ticket.task_id, what)
    if len(completed) > _LOGGED_SINGLY:
        facts = {"event": "completed", "task_ids": completed}
        _log.info("%d tasks completed", len(completed), extra=facts)
    else:
        for task_id in completed:
            log_task(logging.INFO, "completed", task_id, "completed")


def log_unhandled(types: Sequence[str]) -> None:
    if types:
        _log.warning(
            "tasks are left that this worker has no handler for, of the %s %s",
            *("type" if len(types) == 1 else "types", ", ".join(map(repr, types))),
            extra={"event": "unhandled", "types": list(types)},
        )


def log_landing(task: Task, now: float) -> None:
    """Log what has become of work that was handed in."""
    last = task.attempts[-1] if task.attempts else None
    if commit := git_work.landed_commit(task):
        log_task(logging.INFO, "landed", task.task_id, f"landed as {commit[:12]}", commit=commit)
    elif transitions.is_landing(task):
        log_task(logging.INFO, "queued", task.task_id, "is in the queue to land")
    elif task.status is TaskStatus.HELD:
        log_task(logging.INFO, "submitted", task.task_id, f"is held: {task.hold_reason:.2000}")
    elif task.status is TaskStatus.COMPLETED:
        log_task(logging.INFO, "completed", task.task_id, "completed")
    elif last and last.outcome == "failed":
        _log_unfinished(task, Failure(last.error or ""), now)


def _ended_by_holder(
    task: Task, ticket: Ticket, claimed: Mapping[str, tuple[bytes, Task]]
) -> Failure | Deferral | None:
    """How the handler or program ended the claim itself, as with `swarm release`, if it did."""
    _, ours = claimed.get(ticket.task_id, (b"", None))
    if ours is None or ours.claim_token != ticket.token:
        return None
    for attempt in task.attempts:
        if (attempt.agent_id, attempt.started_at) == (ours.claimed_by, ours.started_at):
            if attempt.outcome == "failed":
                return Failure(attempt.error or "")
            return Deferral() if attempt.outcome == "released" else None
    return None


def _log_unfinished(task: Task, ending: Ending, now: float) -> None:
    will_retry = task.status is not TaskStatus.FAILED
    retry_at = max(task.not_before or now, now) if will_retry else None
    when = _in_words((retry_at or now) - now)
    if isinstance(ending, Failure):
        level, event, what = logging.WARNING, "failed", f"failed: {ending.error:.2000}"
        next_step = f"retry {task.failures} of {task.max_retries} follows {when}"
    elif isinstance(ending, Loss):
        level, event, what = logging.WARNING, "lost", f"lost its claim: {ending.cause}"
        next_step = f"a retry follows {when}"
    else:
        level, event, what = logging.INFO, "released", "was released"
        next_step = f"it can run again {when}"
        if task.depends_on:
            next_step += ", if its dependencies are done"
    next_step = next_step if will_retry else "no retry follows"
    log_task(level, event, task.task_id, f"{what}; {next_step}", retry_at=retry_at)


def _in_words(seconds: float) -> str:
    if seconds <= 0:
        return "at once"
    return f"in {seconds:.2g} s" if seconds < 10 else f"in {seconds:,.0f} s"
