"""A holder's verbs as the command line and MCP give them. Each calls the board's own verb.

Where the board answers None or False, these raise an error that says what happened. Any use of a
token renews its claim, and a caller that missed the reply may say again how the task ended.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from swarm._frontend import task_views
from swarm._frontend.errors import AlreadyClaimed, NothingLeft, NothingReady
from swarm._operations import waiting
from swarm._rules import releases
from swarm._storage import Stop, presence
from swarm.errors import ClaimLost, InvalidInput, InvalidState
from swarm.task import ENDED, RUNNING, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

CLAIM_TIMEOUT = 4 * 3600.0
_LOOK_AGAIN_SECONDS = 0.25


def live_run(board: TaskBoard, run_id: str | None) -> str | None:
    """Return `run_id` if that run is alive on this board. An inherited one may not be."""
    if not run_id:
        return None
    store = store_of(board)
    with store.faults():
        alive = {run.get("run_id") for run in presence.runs(store.directory)}
    return run_id if run_id in alive else None


def claim(
    board: TaskBoard,
    agent_id: str,
    *,
    task_id: str | None = None,
    types: Sequence[str] = (),
    labels: Sequence[str] = (),
    wait: float = 0.0,
    drain: bool = False,
    run_id: str | None = None,
) -> Task:
    """Claim the task named, or else the next. With `drain`, stop waiting once nothing is left."""
    if task_id is not None:
        if types or labels:
            raise InvalidInput("claim a task by its id, or by types and labels, not both")
        return _claim_named(board, task_id, agent_id, wait, run_id)
    kinds, labels = task_views.split_types(types), task_views.split_labels(board, labels)
    deadline = time.monotonic() + wait
    step = 0.0 if drain else wait
    while True:
        if task := board.claim_next(agent_id, kinds, step, labels=labels, run_id=run_id):
            if not (why := releases.why_hold(task)):
                return task
            board.hold(task.task_id, why, token=task.claim_token)
            continue
        if board.is_drained(agent_id, kinds, labels=labels):
            raise NothingLeft(f"nothing is left for {agent_id}{_leftovers(board)}")
        step = _next_step(deadline)
        if not step:
            raise NothingReady(
                f"nothing is ready for {agent_id} yet: what remains is claimed, delayed, paused, "
                "held back by a limit or waiting for other tasks"
            )


@contextmanager
def handing_over(board: TaskBoard, task: Task) -> Iterator[None]:
    """Release the task if the block fails, since its token has then reached nobody."""
    try:
        yield
    except BaseException:
        board.release(task)
        raise


def renew(board: TaskBoard, task_id: str, token: str, **report: Any) -> Task:
    """`report` is the `progress` and `message` of a heartbeat."""
    return _task_unless_lost(board, task_id, token, board.heartbeat(task_id, token=token, **report))


def complete(board: TaskBoard, task_id: str, token: str, result: object) -> Task:
    accepted = board.complete(task_id, result, token=token) or _has_ended_as(
        board.get(task_id), token, TaskStatus.COMPLETED, result
    )
    return _task_unless_lost(board, task_id, token, accepted)


def fail(board: TaskBoard, task_id: str, token: str, error: str, final: bool = False) -> Task:
    accepted = board.fail(task_id, error, token=token, final=final) or _has_ended_as(
        board.get(task_id), token, TaskStatus.FAILED, {"error": error}
    )
    return _task_unless_lost(board, task_id, token, accepted)


def release(
    board: TaskBoard,
    task_id: str,
    token: str,
    delay: float = 0.0,
    note: str | None = None,
    after: Sequence[str] = (),
) -> Task:
    """Give a task back. One that keeps coming back is held instead, since each run may be paid."""
    needs = task_views.split_unless(board.get, after)
    accepted = board.release(task_id, delay, token=token, after=needs, note=note, _bounded=True)
    return _task_unless_lost(board, task_id, token, accepted)


def hold(board: TaskBoard, task_id: str, token: str, reason: str) -> Task:
    return _task_unless_lost(board, task_id, token, board.hold(task_id, reason, token=token))


def note(board: TaskBoard, task_id: str, token: str | None, text: str, author: str) -> Task:
    """Add a note. With a token, it is signed by the holder and renews the claim."""
    if not text.strip():
        raise InvalidInput("the note is empty; give it some text")
    signer = author if token is None else renew(board, task_id, token).claimed_by
    board.add_note(task_id, text, signer)
    return task_views.require(board, task_id)


def _has_ended_as(task: Task | None, token: str, status: TaskStatus, result: object) -> bool:
    """Whether this very claim has already ended the task in this way."""
    if task is None or (task.claim_token, task.status) != (token, status):
        return False
    # Compared as JSON, since in Python 1 == True.
    return json.dumps(task.result, sort_keys=True) == json.dumps(result, sort_keys=True)


def _task_unless_lost(board: TaskBoard, task_id: str, token: str, accepted: bool) -> Task:
    task = task_views.require(board, task_id)
    if accepted:
        return task
    why = f"this token holds no claim on {task_id!r}, which is now {task.status}"
    if task.claim_token == token and task.status is TaskStatus.COMPLETED:
        why = f"this claim has already completed {task_id!r}; the first result stands"
    elif task.status in RUNNING:
        why = f"this token is not the claim on {task_id!r}; {task.claimed_by} holds it with another"
    raise ClaimLost(f"{why}, and nothing was changed")


def _claim_named(
    board: TaskBoard, task_id: str, agent_id: str, wait: float, run_id: str | None
) -> Task:
    deadline = time.monotonic() + wait
    watcher = store_of(board).watch(stop=waiting.abandoned.get())
    while True:
        if claimed := board.claim(task_id, agent_id, run_id=run_id):
            return claimed
        task = task_views.require(board, task_id)
        if task.status in ENDED or not (step := _next_step(deadline)):
            break
        watcher.wait(step)
    refusal = f"{task_id!r} cannot be claimed: {board.why(task_id)}"
    if task.status in ENDED:
        raise InvalidState(refusal)
    if task.status in RUNNING or task.assignee not in (None, agent_id):
        raise AlreadyClaimed(refusal)
    raise NothingReady(refusal)


def _next_step(deadline: float) -> float:
    """How long to wait before looking again, or 0 if the wait is over."""
    abandoned = waiting.abandoned.get()
    if abandoned and abandoned.is_set():
        return 0.0
    return max(0.0, min(deadline - time.monotonic(), _LOOK_AGAIN_SECONDS))


def _leftovers(board: TaskBoard) -> str:
    counts = board.counts()
    statuses = (TaskStatus.PENDING, TaskStatus.HELD, TaskStatus.FAILED)
    some = ", ".join(f"{counts[status]} {status}" for status in statuses if counts[status])
    return f" (the board has {some}, which are stuck or for others)" if some else ""


def abandonable() -> tuple[Context, Callable[[], None]]:
    """A context to run a call in, and a function that ends its waits from any thread."""
    context, stop = Context(), Stop()
    context.run(waiting.abandoned.set, stop)
    return context, stop.set
