"""A task that waits for subtasks lends its place, or leaves it if they cannot go on."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cached_property, partial
from typing import TypeVar

from swarm._execution.replay import Memory, current_scope
from swarm._operations import steps
from swarm._operations.waiting import Ended
from swarm._queries import readiness
from swarm._storage import Store, View, Watcher, listing
from swarm._util.threads import in_background
from swarm.errors import InvalidState, SwarmError
from swarm.task import ENDED, RUNNING, TaskStatus

T = TypeVar("T")

LONG_SECONDS = 60.0  # no parent and no block stays for a task that is put off for longer

# Endings are gathered for this long, since taking its place back for each would be slow.
_GATHER_SECONDS = 0.25
_POLL_SECONDS = 5.0  # for a change that is not in a subtask itself
_IDLE_SECONDS = 0.5  # after which a thread that follows the journal for no waiters ends
_STEP = 500

_lock = threading.Lock()
_waiters: dict[Store, dict[threading.Event, Mapping[str, None]]] = {}


async def in_thread(call: Callable[[], T]) -> T:
    """Await a blocking wait. It gets a thread of its own, since asyncio's pool is small."""
    import asyncio

    return await asyncio.wrap_future(in_background(partial(copy_context().run, call)))


def block(
    store: Store, unfinished: Mapping[str, None], look: Callable[[float], Ended], seconds: float
) -> Ended:
    """How `board.wait` blocks in the context of a task, which may have ended."""
    if scope := current_scope():
        return SubtaskWait(scope.memory, store, unfinished, partial(look, 0), seconds).step()
    return look(seconds)


class SubtaskWait:
    """A task's wait for other tasks, during which it lends its place.

    If its subtasks cannot go on while it stays, it is *parked*: released until they have ended.

    Args:
        unfinished: The tasks that `look` has yet to report.
        look: Returns at once with those that have ended. Raises a SwarmError to end the wait.
        seconds: After how long `look` will raise.
    """

    def __init__(
        self,
        memory: Memory,
        store: Store,
        unfinished: Mapping[str, None],
        look: Callable[[], Ended],
        seconds: float,
    ) -> None:
        self._memory, self._invocation, self._store = memory, memory.invocation, store
        self._unfinished, self._look, self._deadline = unfinished, look, time.monotonic() + seconds
        self._is_local = memory.is_on(store)

    def step(self) -> Ended:
        """Block until some have ended."""
        if ended := self._look():
            return ended
        own_id = self._invocation.task.task_id
        if self._is_local and own_id in self._unfinished and self._deadline == math.inf:
            raise InvalidState(f"{own_id!r} would wait for itself; wait for other tasks, by id")
        self._record()
        asyncio = sys.modules.get("asyncio")
        if asyncio and asyncio._get_running_loop() and not self._invocation.run_inline:
            self.park_if_possible("it would block the event loop that its subtasks need")
        event = threading.Event()
        self._memory.waits.add(event)
        try:
            with _set_on_change(event, self._store, self._unfinished), self._invocation.lending():
                return self._gather(event)
        finally:
            self._memory.waits.discard(event)

    def _gather(self, event: threading.Event) -> Ended:
        ended: Ended = []
        until, is_quiet = self._deadline, False
        while self._unfinished:
            event.clear()
            self._memory.check()
            if ended:
                with suppress(SwarmError):  # the next step raises it
                    ended += self._look()
            elif ended := self._look():
                until = min(until, time.monotonic() + _GATHER_SECONDS)
            if ended and (not self._unfinished or time.monotonic() >= until):
                break
            run_inline = self._invocation.run_inline
            if run_inline and run_inline(self._unfinished):
                continue
            if ended and run_inline:
                break
            if not ended and (is_quiet or run_inline or not self._invocation.can_lend):
                self._park_if_idle(0 if run_inline else LONG_SECONDS)
            pause = min(_POLL_SECONDS if is_quiet else _GATHER_SECONDS, until - time.monotonic())
            is_quiet = not event.wait(max(pause, 0))
        return ended

    def _record(self) -> None:
        """Store what it waits for, so that cancelling it cancels that too."""
        for kind, name in filter(None, self._calls - self._memory.awaited):
            if self._memory.recall(key := steps.AWAITED + name) is None:
                self._memory.remember(key, {"of": kind, "result": name})
            self._memory.awaited.add((kind, name))

    @cached_property
    def _calls(self) -> set[tuple[str, str] | None]:
        """The calls that posted the tasks. None stands for those that are no subtasks."""
        return set(map(self._memory.posted.get, self._unfinished)) if self._is_local else {None}

    @property
    def _can_park(self) -> bool:
        return None not in self._calls and self._deadline == math.inf

    def _park_if_idle(self, patience: float) -> None:
        own = self._invocation.task

        def is_idle(view: View, task_id: str) -> bool:
            task, row = view.task(task_id), view.row(task_id)
            if task is None or row is None or task.status in ENDED or task.status in RUNNING:
                return False
            return (
                (task.status is TaskStatus.HELD and not task.held_until)
                or readiness.put_off_until(view, task) > view.now + patience
                or (row.has_unmet_dependencies and steps.is_parked(view, task))
                or bool(own.resources and task.resources and not readiness.claimable(view, [task]))
                or not self._invocation.can_lend
            )

        if self._can_park and self._store.read(
            lambda view: all(is_idle(view, task_id) for task_id in self._unfinished)
        ):
            self.park_if_possible("it waits for subtasks that cannot run yet")

    def park_if_possible(self, reason: str) -> None:
        if self._can_park:
            self._record()
            park = partial(steps.park, subtasks=list(self._unfinished), reason=reason)
            self._memory.suspend(reason, park)


@contextmanager
def _set_on_change(
    event: threading.Event, store: Store, task_ids: Mapping[str, None]
) -> Iterator[None]:
    """One thread follows the journal for all waiters, or each commit would wake them all."""
    with _lock:
        if store not in _waiters:
            in_background(partial(_follow, store, store.watch(), store.read(lambda view: view.seq)))
        waiters = _waiters.setdefault(store, {})
        waiters[event] = task_ids
    try:
        yield
    finally:
        del waiters[event]


def _follow(store: Store, watcher: Watcher, seq: int) -> None:
    is_broken = False
    while True:
        with _lock:
            waiters = _waiters[store]
            if is_broken or not waiters:
                del _waiters[store]
                return
        try:
            changed, seq = store.read(partial(listing.changed_ids, after=seq, limit=_STEP))
            if not changed:
                watcher.wait(_IDLE_SECONDS)
        except SwarmError:  # the waiters also poll, and meet the error themselves
            changed, is_broken = [], True
        named = set(changed)
        for event, task_ids in waiters.copy().items():
            if not task_ids.keys().isdisjoint(named):
                event.set()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _waiters.clear()


os.register_at_fork(after_in_child=_after_fork)
