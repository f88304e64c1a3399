"""Claiming and finishing tasks, for a caller that holds its claim by a token alone.

Each refusal is an error that says what happened. Any use of a token renews its claim, and a
caller that missed the reply may say again how the task ended.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from swarm._frontend import filters, task_views
from swarm._frontend.errors import AlreadyClaimed, NothingLeft, NothingReady
from swarm._operations import holding, steering, waiting
from swarm._operations.holding import Failure, Ticket
from swarm._queries import lookup, readiness
from swarm._rules import transitions
from swarm._storage import Transaction, presence
from swarm._util.validation import check_json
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
    kinds, labels = filters.types(types), filters.labels(board, labels)
    deadline = time.monotonic() + wait
    step = 0.0 if drain else wait
    while not (task := board.claim_next(agent_id, kinds, step, labels=labels, run_id=run_id)):
        if board.is_drained(agent_id, kinds, labels=labels):
            raise NothingLeft(f"nothing is left for {agent_id}{_leftovers(board)}")
        step = _next_step(deadline)
        if not step:
            raise NothingReady(
                f"nothing is ready for {agent_id} yet: what remains is claimed, delayed, paused, "
                "held back by a limit or waiting for other tasks"
            )
    return task


@contextmanager
def handing_over(board: TaskBoard, task: Task) -> Iterator[None]:
    """Release the task if the block fails, since its token has then reached nobody."""
    try:
        yield
    except BaseException:
        board.release(task)
        raise


def renew(board: TaskBoard, task_id: str, token: str) -> Task:
    return _as_holder(board, task_id, token, holding.heartbeat)


def report(
    board: TaskBoard, task_id: str, token: str, progress: float | None, message: str | None
) -> Task:
    """Renew the claim, and say how the work is going."""
    if board.heartbeat(task_id, token=token, progress=progress, message=message):
        return task_views.require(board, task_id)
    return renew(board, task_id, token)  # this raises, with the reason


def complete(board: TaskBoard, task_id: str, token: str, result: object) -> Task:
    def is_repeat(task: Task) -> bool:
        return task.status is TaskStatus.COMPLETED and _canonical(task.result) == _canonical(result)

    check_json(result, "the result")
    return _as_holder(
        board, task_id, token, lambda txn, ticket: holding.complete(txn, ticket, result), is_repeat
    )


def fail(board: TaskBoard, task_id: str, token: str, error: str, final: bool = False) -> Task:
    def is_repeat(task: Task) -> bool:
        return task.status is TaskStatus.FAILED and task.result == {"error": error}

    failure = Failure.of(error, final)
    return _as_holder(
        board, task_id, token, lambda txn, ticket: holding.fail(txn, ticket, failure), is_repeat
    )


def release(
    board: TaskBoard,
    task_id: str,
    token: str,
    delay: float = 0.0,
    note: str | None = None,
    after: Sequence[str] = (),
) -> Task:
    """Give a task back. The note is stored in the same commit, so the next holder sees it."""
    prerequisites = filters.task_ids(board, after)

    def verb(txn: Transaction, ticket: Ticket) -> None:
        if note:
            steering.add_note(txn, task_id, note, lookup.require(txn, task_id).claimed_by)
        holding.release(txn, ticket, delay, after=prerequisites)

    return _as_holder(board, task_id, token, verb)


def hold(board: TaskBoard, task_id: str, token: str, reason: str) -> Task:
    return _as_holder(board, task_id, token, lambda txn, _: steering.hold(txn, task_id, reason))


def note(board: TaskBoard, task_id: str, token: str | None, text: str, author: str) -> Task:
    """Add a note. With a token, it is signed by the holder and renews the claim."""

    def verb(txn: Transaction, ticket: Ticket) -> None:
        steering.add_note(txn, task_id, text, lookup.require(txn, task_id).claimed_by)
        holding.heartbeat(txn, ticket)

    if not text.strip():
        raise InvalidInput("the note is empty; give it some text")
    if token is not None:
        return _as_holder(board, task_id, token, verb)
    board.add_note(task_id, text, author)
    return task_views.require(board, task_id)


def _as_holder(
    board: TaskBoard,
    task_id: str,
    token: str,
    verb: Callable[[Transaction, Ticket], object],
    is_repeat: Callable[[Task], bool] = lambda task: False,
) -> Task:
    """Apply `verb` if the token is the task's claim, and return the task as it then is."""

    def change(txn: Transaction) -> Task | ClaimLost:
        task = lookup.require(txn, task_id)
        if transitions.is_held_with(task, token):
            verb(txn, Ticket.of(task))
            return lookup.require(txn, task_id)
        if task.claim_token == token and is_repeat(task):
            txn.durable = True  # the first caller may have died before its sync
            return task
        return ClaimLost(f"{_explain_loss(task, token)}, and nothing was changed")

    outcome = store_of(board).write(change)
    if isinstance(outcome, ClaimLost):
        raise outcome
    return outcome


def _explain_loss(task: Task, token: str) -> str:
    name = repr(task.task_id)
    if task.claim_token == token and task.status is TaskStatus.COMPLETED:
        return f"this claim has already completed {name}; the first result stands"
    if task.status in RUNNING:
        return f"this token is not the claim on {name}; {task.claimed_by} holds it with another"
    return f"this token holds no claim on {name}, which is now {task.status}"


def _claim_named(
    board: TaskBoard, task_id: str, agent_id: str, wait: float, run_id: str | None
) -> Task:
    store, deadline = store_of(board), time.monotonic() + wait
    watcher = store.watch(stop=waiting.abandoned.get())
    while True:
        if claimed := board.claim(task_id, agent_id, run_id=run_id):
            return claimed
        task = task_views.require(board, task_id)
        if task.status in ENDED or not (step := _next_step(deadline)):
            break
        watcher.wait(step)
    refusal = f"{task_id!r} cannot be claimed: {store.read(lambda view: readiness.why(view, task))}"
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


def _canonical(value: object) -> str:
    """JSON text for comparing results, since in Python 1 == True."""
    return json.dumps(value, sort_keys=True)
