"""The holder's verbs. Each returns whether the claim was still good, and does nothing if not."""

import random
from collections.abc import Sequence
from traceback import format_exception, format_tb, walk_tb
from typing import Any, NamedTuple, Self

from swarm._operations import governing, limiting, posting
from swarm._queries import git_work
from swarm._rules import transitions
from swarm._storage import Transaction, View
from swarm._util.secrets import mask
from swarm._util.validation import check_text
from swarm.errors import FinalError, InvalidInput, SwarmError
from swarm.task import Progress, Task, TaskStatus, evolve, revalidated

_chance = random.SystemRandom().random  # forked workers must not share their jitter


class Ticket(NamedTuple):
    """Proof of one claim. `sequence` only saves looking the task up by its id."""

    task_id: str
    token: str | None
    sequence: int = 0

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task.task_id, task.claim_token, task.sequence)


class Success(NamedTuple):
    """`result` has passed `check_json`, and `follow_ups` come from `posting.prepare`."""

    result: object
    follow_ups: Sequence[Task] = ()
    stamp: dict[str, Any] | None = None


class Failure(NamedTuple):
    error: str
    traceback: str | None = None
    final: bool = False
    stamp: dict[str, Any] | None = None

    @classmethod
    def of(cls, error: str | BaseException, final: bool = False) -> Self:
        if not isinstance(error, BaseException):
            return cls(mask(str(error)), None, final)
        text = f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")
        return cls(text, _traceback_of(error), final or isinstance(error, FinalError))


def message_of(error: BaseException) -> str:
    """`str(error)` with secrets masked. That is the user's code, and may itself fail."""
    try:
        return mask(f"{error}")
    except Exception as other:
        return f"<its __str__ raised {type(other).__name__}>"


def _traceback_of(error: BaseException) -> str | None:
    """None where it would add nothing: for one of our errors that no code of the user's led to."""
    modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)]
    is_all_ours = all(str(name).startswith("swarm.") for name in modules)
    if not modules or (is_all_ours and isinstance(error, SwarmError)):
        return None
    frames = error.__traceback__
    while frames and not is_all_ours and str(modules.pop(0)).startswith("swarm."):
        frames = frames.tb_next  # begin at the user's own code
    try:
        return mask("".join(format_exception(type(error), error, frames)))
    except Exception:  # it reads attributes of the error
        return mask("".join(format_tb(frames)))


class OwnClaims:
    """One board object's unfinished claims, so that its caller can give an id without a token.

    It has no lock, which an interrupt could leave held: each change is one step on a dict or a set.
    """

    def __init__(self) -> None:
        self._tokens: dict[str, str | None] = {}
        self._repeats: set[tuple[str, str | None]] = set()  # further claims on the same task: rare

    def add(self, task: Task) -> None:
        if self._tokens.setdefault(task.task_id, task.claim_token) != task.claim_token:
            self._repeats.add((task.task_id, task.claim_token))

    def discard(self, ticket: Ticket) -> None:
        if self._tokens.get(ticket.task_id) == ticket.token:
            self._tokens.pop(ticket.task_id, None)
        else:
            self._repeats.discard((ticket.task_id, ticket.token))

    def ticket(self, task: Task | str, token: str | None) -> Ticket:
        check_text("token", token)
        if isinstance(task, Task):
            if token is None and task.claim_token is None:
                raise InvalidInput(
                    f"this copy of {task.task_id!r} carries no claim; pass the Task that the "
                    "claim returned"
                )
            return Ticket(task.task_id, task.claim_token if token is None else token, task.sequence)
        if not isinstance(task, str):
            raise InvalidInput(f"the claimed Task or its id is needed, not {task!r:.80}")
        if token is not None:
            return Ticket(task, token)
        tokens = [token for task_id, token in self._repeats.copy() if task_id == task]
        if first := self._tokens.get(task):
            tokens.append(first)
        if len(tokens) != 1:
            raise InvalidInput(
                f"this board object has {len(tokens)} unfinished claims on {task!r}, so the id "
                "alone is not enough; pass the claimed Task, or token="
            )
        return Ticket(task, tokens[0])


def held(view: View, ticket: Ticket) -> Task | None:
    """The task, if the ticket is its current claim."""
    task = view.task(ticket.task_id, ticket.sequence)
    return task if task and transitions.is_held_with(task, ticket.token) else None


def start(txn: Transaction, ticket: Ticket) -> bool:
    if task := held(txn, ticket):
        txn.advance([transitions.start(task, txn.now)], "start")
    return task is not None


def heartbeat(txn: Transaction, ticket: Ticket, progress: Progress | None = None) -> bool:
    if task := held(txn, ticket):
        txn.advance([transitions.heartbeat(task, txn.now, progress)], "heartbeat")
    return task is not None


def complete(txn: Transaction, successes: Sequence[tuple[Ticket, Success]]) -> list[bool]:
    """Completing many together is cheaper. Returns whether each claim was still good."""
    if len(successes) > 1:
        txn.preload([row for ticket, _ in successes if (row := txn.row_at(ticket.sequence))])
    done: dict[str, Task] = {}
    accepted, follow_ups = [], []
    for ticket, success in successes:
        task = None if ticket.task_id in done else _completable(txn, ticket)
        if task:
            stamped = _stamped(task, success)
            done[ticket.task_id] = transitions.complete(stamped, txn.now, success.result)
            follow_ups.append(success.follow_ups)
        accepted.append(task is not None)
    for task in txn.advance(list(done.values()), "complete"):
        governing.record_task_outcome(txn, task, True)
    for tasks in filter(None, follow_ups):
        posting.post(txn, tasks)
    return accepted


def _stamped(task: Task, outcome: Success | Failure) -> Task:
    return evolve(task, stamp=outcome.stamp) if outcome.stamp else task


def _completable(txn: Transaction, ticket: Ticket) -> Task | None:
    """As `held`, but only landing completes a task with git work. One not in the queue is held."""
    task = held(txn, ticket)
    if not (task and task.branch and git_work.has_unlanded_work(txn, task)):
        return task
    reason = f"it was completed without landing its work, which is on the branch {task.branch}"
    if not task.review and (on_hold := transitions.hold(task, txn.now, reason)):
        txn.put(on_hold, "hold")
    return None


def fail(txn: Transaction, ticket: Ticket, failure: Failure) -> bool:
    if task := held(txn, ticket):
        end_failed(txn, task, failure)
    return task is not None


def end_failed(txn: Transaction, task: Task, failure: Failure) -> None:
    error, traceback, final, _ = failure
    failed = transitions.fail(_stamped(task, failure), txn.now, error, traceback, final, _chance())
    txn.put(failed, "fail")
    governing.record_task_outcome(txn, task, False)


def release(
    txn: Transaction,
    ticket: Ticket,
    delay: float = 0.0,
    resource: str | None = None,
    after: Sequence[str] = (),
    reason: str | None = None,
    note: str | None = None,
) -> bool:
    """With `resource`, no task that needs it is claimed during the `delay` either.

    `after` adds to the task's dependencies, and `reason` is kept with the attempt.
    """
    if task := held(txn, ticket):
        if resource is not None:
            limiting.rest(txn, resource, delay)
        if note:
            task = transitions.add_note(task, txn.now, note, task.claimed_by)
        released = transitions.release(task, txn.now, delay, reason)
        if after:
            needs = list(dict.fromkeys([*task.depends_on, *after]))
            released = revalidated(evolve(released, depends_on=needs))
        released = txn.put(released, "release")
        if after:
            posting.check_graph(txn, [released])
    return task is not None


def refund(txn: Transaction, claimed: Task, reason: str, delay: float) -> bool:
    """Give back the attempt that a claim has failed. `claimed` is the task as that claim got it."""
    task = txn.task(claimed.task_id, claimed.sequence)
    failed = transitions.attempt_of(task, claimed) if task else None
    refunded = transitions.refund(task, txn.now, failed, reason, delay) if task and failed else None
    if refunded:
        txn.put(refunded, "retry")
    return refunded is not None


def unclaim(txn: Transaction, ticket: Ticket) -> bool:
    if task := held(txn, ticket):
        txn.put(transitions.unclaim(task), "release")
    return task is not None


def lose(txn: Transaction, ticket: Ticket, cause: str) -> bool:
    """For a supervisor whose handler's process has died."""
    if task := held(txn, ticket):
        end_lost(txn, task, cause)
    return task is not None


def end_lost(txn: Transaction, task: Task, cause: str) -> Task:
    lost = transitions.lose(task, txn.now, cause)
    if lost.status is not TaskStatus.FAILED:
        return txn.put(lost, "lose")
    governing.record_task_outcome(txn, task, False)
    return txn.put(lost, "fail")
