"""How a task that runs again finds what it did before.

A step, a question, a sleep or a subtask is known by its name, its arguments and its count among
equal calls. Counts are kept for each *scope*: the task's function, or one call of a step. So a
step that is not run again takes nothing from the counts around it.
"""

import hashlib
import json
import logging
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from heapq import heappop, heappush
from typing import Any, NoReturn, TypeVar

from swarm._execution.context import Invocation, LeavesChunk, current_invocation, setting
from swarm._execution.outcomes import RetryLater, interrupt_in
from swarm._operations import holding, partials, steps
from swarm._operations.holding import Ticket
from swarm._operations.steps import Record
from swarm._storage import Store, Transaction, View
from swarm.errors import LockTimeout
from swarm.task import Task, evolve
from swarm.task_board import store_of

T = TypeVar("T")
Ending = Callable[[Transaction, Task], object]  # given the claimed task, it ends the claim

_POLL_SECONDS = 0.01
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_log = logging.getLogger("swarm")

# What a test gives in place of people and time. An answer of None leaves the question open.
scripted_answers = ContextVar[Callable[[str], str | None]]("swarm_answers", default=lambda _: None)
skipping_sleeps = ContextVar("swarm_skips_sleeps", default=False)


class Suspended(BaseException):
    """Unwinds a task that asks, sleeps or has lost its claim. `except Exception` lets it pass."""


class Memory:
    """One attempt's access to what its task remembers. Any of the task's threads may use it."""

    def __init__(self, invocation: Invocation) -> None:
        self.invocation, self.store = invocation, store_of(invocation.board)
        self.root, self.pid, self.lock = Scope(self, ""), os.getpid(), threading.RLock()
        self.answer, self.skips_sleeps = scripted_answers.get(), skipping_sleeps.get()
        self.running_steps: set[str] = set()
        self.posted: dict[str, tuple[str, str]] = {}  # by id: the call's kind, and the id or job
        self.awaited: set[tuple[str, str]] = set()  # those of `posted` that it has waited for
        self.waits: set[threading.Event] = set()  # set when the attempt is to stop
        self._ticket = Ticket.of(invocation.task)
        self._held_at: int | None = None  # the task's place in the journal when it was last ours
        # A task that began with no records has only those that this attempt has recalled first.
        self._began_empty: bool | None = None
        self._recalled: set[str] = set()
        self._suspension: tuple[str, Ending | None, float] | None = None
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

    def suspend(self, reason: str, ending: Ending | None = None, until: float = 0.0) -> NoReturn:
        """End this attempt, whatever the function does next. The first reason stands.

        Once it has unwound, `ending` ends the claim, or else the task is released `until` then.
        """
        with self.lock:
            self._suspension = self._suspension or (reason, ending, until)
        self._wake()
        raise Suspended(self._suspension[0])

    def check(self) -> None:
        if self._suspension or self.invocation.cancelled or self.invocation.has_ended:
            self.suspend("it was told to stop")

    async def await_steps(self) -> None:
        """Call it before `close` on the event loop, which the steps of an async task need."""
        import asyncio

        while self._must_wait_for_steps():
            await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        error = sys.exception()
        suspension = None if error and interrupt_in(error) else self._suspension
        while suspension and self._must_wait_for_steps():
            time.sleep(_POLL_SECONDS)
        self.invocation.has_ended = True
        self._wake()
        if suspension:
            reason, ending, until = suspension
            if ending:
                ticket = self._ticket
                self._commit(lambda txn: (task := holding.held(txn, ticket)) and ending(txn, task))
            raise RetryLater(max(until - self.now(), 0)) from Suspended(reason)

    def _must_wait_for_steps(self) -> bool:
        """Steps that run beside a question or a sleep may finish, so that they are not lost."""
        return bool(self._suspension and self.running_steps and not self.invocation.cancelled)

    def _require_claim(self, view: View) -> None:
        row = view.row_at(self._ticket.sequence)
        if not (row and (row.position == self._held_at or holding.held(view, self._ticket))):
            self.suspend("its claim was lost")
        self._held_at = row.position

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
        self._freed = defaultdict[str, list[int]](list)  # the counts of steps that raised

    def next_key(self, *call: object) -> str:
        """The key of this call, which is given as JSON data."""
        if self.memory.invocation.is_chunk:  # what is remembered belongs to one task
            raise LeavesChunk
        digest = hashlib.blake2b(_canonical(call).encode(), digest_size=12).hexdigest()
        stem = self._prefix + digest
        with self.memory.lock:
            if freed := self._freed.get(stem):
                return f"{stem}.{heappop(freed)}"
            self._counts[stem] += 1
            return f"{stem}.{self._counts[stem]}"

    @contextmanager
    def running(self, key: str) -> Iterator[None]:
        """Run a step. One that raises is not counted, so a loop that retries it replays once."""
        self.memory.running_steps.add(key)
        try:
            with setting(scope_here, Scope(self.memory, f"{key}/")):
                yield
        except BaseException:
            stem, _, count = key.rpartition(".")
            with self.memory.lock:
                self.memory.running_steps.discard(key)  # before another call can get its key
                heappush(self._freed[stem], int(count))
            raise
        self.memory.running_steps.discard(key)


# The innermost step, or in a thread the scope that started it. Handlers begin with None.
scope_here: ContextVar[Scope | None] = ContextVar("swarm_scope", default=None)
_is_submitting = ContextVar("swarm_submitting", default=False)


def begin(invocation: Invocation) -> None:
    """Before a later attempt: undo a parking, and after a failure retry the subtasks too."""
    task, store = invocation.task, store_of(invocation.board)
    has_failed = task.attempts[-1].outcome == "failed"

    def change(txn: Transaction) -> Task:
        if (stored := holding.held(txn, Ticket.of(task))) is None:
            return task
        if has_failed:
            steps.retry_subtasks(txn, stored)
        return evolve(steps.unpark(txn, stored))

    if store.read(lambda v: steps.is_parked(v, task) or (has_failed and partials.count(v, task))):
        invocation.task = store.write(change)


def end(invocation: Invocation) -> None:
    """Call it as the handler returns or raises. Raises RetryLater if it was suspended."""
    if invocation.memory:
        invocation.memory.close()
    invocation.has_ended = True


def current_scope() -> Scope | None:
    """The scope of the calling code. None outside a running task, and in a fork of one."""
    scope = scope_here.get()
    if scope is None and (invocation := current_invocation.get(None)):
        memory: Any = invocation.memory or vars(invocation).setdefault("memory", Memory(invocation))
        scope = memory.root
    if scope is None or scope.memory.invocation.has_ended or scope.memory.pid != os.getpid():
        return None
    return scope


@cache
def pass_scopes_to_threads() -> None:
    """Wrap the two standard ways to start work in a thread, as tracing libraries do.

    Python gives such work an empty context, and has no hook for this. A step there would be taken
    for an ordinary call, and run again after every crash. Outside a task nothing changes.
    """
    start: Callable[..., Any] = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    def call_in(scope: Scope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with setting(scope_here, scope):
            return function(*args, **kwargs)

    @wraps(start)
    def start_in_scope(self: threading.Thread) -> None:
        # A pool's own thread belongs to no task, since it serves whoever calls next.
        if not _is_submitting.get() and (scope := current_scope()):
            self.run = partial(call_in, scope, self.run)  # type: ignore[method-assign]
        start(self)

    @wraps(submit)
    def submit_in_scope(self: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope()) is None:
            return submit(self, fn, *args, **kwargs)
        with setting(_is_submitting, True):
            return submit(self, partial(call_in, scope, fn), *args, **kwargs)

    threading.Thread.start = start_in_scope  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[method-assign,assignment]
