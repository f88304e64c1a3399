"""How a task that runs again finds what it did before.

A step, a question, a sleep or a subtask is known by its name, its arguments and its count among
equal calls. Counts are kept for each *scope*: the task's function, or one call of a step. So a
step that is not run again takes nothing from the counts around it.
"""

import hashlib
import heapq
import json
import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeVar

from swarm._execution.context import Invocation, LeavesChunk, current_invocation
from swarm._execution.interrupts import interrupt_in
from swarm._execution.outcomes import RetryLater
from swarm._operations import holding, partials, steps
from swarm._operations.holding import Ticket
from swarm._operations.steps import Record
from swarm._storage import Store, Transaction, View
from swarm.errors import LockTimeout
from swarm.task import Task, evolve
from swarm.task_board import store_of

T = TypeVar("T")

_POLL_SECONDS = 0.01
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_log = logging.getLogger("swarm")


class Suspended(BaseException):
    """Unwinds a task that asks, sleeps or has lost its claim. `except Exception` lets it pass."""


class Rehearsal(NamedTuple):
    """What a test does in place of people and time. `answer` gives None to leave a question."""

    answer: Callable[[str], str | None]
    skips_sleeps: bool


_IN_EARNEST = Rehearsal(lambda _: None, skips_sleeps=False)
rehearsal = ContextVar("swarm_rehearsal", default=_IN_EARNEST)


class Memory:
    """One attempt's access to what its task remembers. Any of the task's threads may use it."""

    def __init__(self, invocation: Invocation) -> None:
        self.invocation, self.store = invocation, store_of(invocation.board)
        self.root, self.pid = Scope(self, ""), os.getpid()
        self.lock, self.rehearsal = threading.RLock(), rehearsal.get()
        self.steps_running = 0
        self.posted: dict[str, tuple[str, str]] = {}  # by id: the call's kind, and the id or job
        self.awaited: set[tuple[str, str]] = set()
        self.waits: set[threading.Event] = set()  # set when the attempt is to stop
        self._ticket = Ticket.of(invocation.task)
        self._held_at: int | None = None  # the task's place in the journal when it was last ours
        # A task that began with no records has only those that this attempt has recalled first.
        self._began_empty: bool | None = None
        self._recalled: set[str] = set()
        self._suspension: tuple[str, Callable[[Transaction], object] | None, float] | None = None
        invocation.on_cancel(self._wake)

    def now(self) -> float:
        return self.store.system.time()

    def is_on(self, store: Store) -> bool:
        return store.directory.root == self.store.directory.root

    def recall(self, key: str) -> Record | None:
        """What was stored under this key. Raises Suspended if the task must not go on."""
        task, is_new = self.invocation.task, key not in self._recalled
        self._recalled.add(key)

        def read(view: View) -> Record | None:
            self._require_claim(view)
            if self._began_empty is None:
                self._began_empty = not partials.count(view, task)
            found = None if is_new and self._began_empty else partials.get(view, task, key)
            return found and found.data

        self.check()
        return self.store.read(read)

    def remember(self, key: str, record: Record) -> None:
        self.write(lambda txn: partials.put(txn, self.invocation.task, key, record))

    def write(self, change: Callable[[Transaction], T]) -> T:
        """Commit a change if the claim is held, however long the board is busy."""

        def fenced(txn: Transaction) -> T:
            self._require_claim(txn)
            return change(txn)

        return self._commit(fenced)

    def _require_claim(self, view: View) -> None:
        row = view.row_at(self._ticket.sequence)
        if not (row and (row.position == self._held_at or holding.held(view, self._ticket))):
            self.suspend("its claim was lost")
        self._held_at = row.position

    def suspend(
        self,
        reason: str,
        change: Callable[[Transaction, Ticket], object] | None = None,
        until: float = 0.0,
    ) -> NoReturn:
        """End this attempt, whatever the function does next. The first reason stands.

        Once it has unwound, `change` ends the claim, or else the task is released `until` then.
        """
        with self.lock:
            if self._suspension is None:
                ending = (lambda txn: change(txn, self._ticket)) if change else None
                self._suspension = reason, ending, until
        self._wake()
        raise Suspended(self._suspension[0])

    def check(self) -> None:
        if self._suspension or self.invocation.cancelled or self.invocation.has_ended:
            self.suspend("it was told to stop")

    @property
    def must_wait_for_steps(self) -> bool:
        """Steps that run beside a question or a sleep may finish, so that they are not lost."""
        return bool(self._suspension and self.steps_running and not self.invocation.cancelled)

    def close(self) -> None:
        error = sys.exception()
        suspension = None if error and interrupt_in(error) else self._suspension
        while suspension and self.must_wait_for_steps:
            time.sleep(_POLL_SECONDS)
        self.invocation.has_ended = True
        self._wake()
        if suspension:
            reason, ending, until = suspension
            if ending:
                self._commit(ending)
            raise RetryLater(max(until - self.now(), 0)) from Suspended(reason)

    def _commit(self, change: Callable[[Transaction], T]) -> T:
        while True:
            try:
                return self.store.write(change)
            except LockTimeout as error:  # giving up would have the work done again
                _log.warning("keeping a step's result and trying again: %s", error)

    def _wake(self) -> None:
        for event in self.waits.copy():
            event.set()


class Scope:
    def __init__(self, memory: Memory, prefix: str) -> None:
        self.memory, self._prefix = memory, prefix
        self._counts = Counter[str]()
        self._freed: dict[str, list[int]] = {}

    def next_key(self, *call: object) -> str:
        """The key of this call, which is given as JSON data."""
        if self.memory.invocation.is_chunk:  # what is remembered belongs to one task
            raise LeavesChunk
        digest = hashlib.blake2b(_canonical(call).encode(), digest_size=12).hexdigest()
        with self.memory.lock:
            if freed := self._freed.get(digest):
                return f"{self._prefix}{digest}.{heapq.heappop(freed)}"
            self._counts[digest] += 1
            return f"{self._prefix}{digest}.{self._counts[digest]}"

    @contextmanager
    def running(self, key: str) -> Iterator[None]:
        """Run a step. One that raises is not counted, so a loop that retries it replays once."""
        memory, token = self.memory, scope_here.set(Scope(self.memory, f"{key}/"))
        with memory.lock:
            memory.steps_running += 1
        try:
            yield
        except BaseException:
            digest, _, count = key.removeprefix(self._prefix).partition(".")
            with memory.lock:
                heapq.heappush(self._freed.setdefault(digest, []), int(count))
            raise
        finally:
            with memory.lock:
                memory.steps_running -= 1
            scope_here.reset(token)


# The innermost step, or in a thread the scope that started it. Handlers begin with None.
scope_here: ContextVar[Scope | None] = ContextVar("swarm_scope", default=None)


def begin(invocation: Invocation) -> None:
    """Before a later attempt: undo a parking, and after a failure retry the subtasks too."""
    task, store = invocation.task, store_of(invocation.board)
    has_failed = task.attempts[-1].outcome == "failed"

    def is_needed(view: View) -> bool:
        return steps.is_parked(view, task) or (has_failed and steps.has_subtasks(view, task))

    def change(txn: Transaction) -> Task:
        if (stored := holding.held(txn, Ticket.of(task))) is None:
            return task
        if has_failed:
            steps.retry_subtasks(txn, stored)
        return evolve(steps.unpark(txn, stored))

    if store.read(is_needed):
        invocation.task = store.write(change)


def end(invocation: Invocation) -> None:
    """Call it as the handler returns or raises. Raises RetryLater if it was suspended."""
    if invocation.memory:
        invocation.memory.close()
    invocation.has_ended = True


async def await_steps(invocation: Invocation) -> None:
    """Call it before `end` on the event loop, which the steps of an async task need."""
    import asyncio

    while invocation.memory and invocation.memory.must_wait_for_steps:
        await asyncio.sleep(_POLL_SECONDS)


def current_scope() -> Scope | None:
    """The scope of the calling code. None outside a running task, and in a fork of one."""
    scope = scope_here.get()
    if scope is None and (invocation := current_invocation.get(None)):
        memory: Any = invocation.memory or vars(invocation).setdefault("memory", Memory(invocation))
        scope = memory.root
    if scope is None or scope.memory.invocation.has_ended or scope.memory.pid != os.getpid():
        return None
    return scope
