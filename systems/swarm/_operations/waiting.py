"""The verbs that take time: a claim that waits for work, and waiting for tasks to end."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

from swarm._operations import claiming, handover
from swarm._queries import finding, standstill
from swarm._queries.claims import Claimant
from swarm._queries.endings import Endings, rows_of
from swarm._storage import Filter, Stop, Store, Transaction, View, Watcher
from swarm.errors import SwarmError, WaitTimeout
from swarm.task import ENDED, Task, TaskStatus

Ended = list[tuple[str, TaskStatus]]
Blocker = Callable[[Store, Mapping[str, None], Callable[[float], Ended], float], Ended]

# Set by a caller that may be cancelled. A wait then ends, and returns nothing.
abandoned: ContextVar[Stop | None] = ContextVar("abandoned", default=None)
# Set by a caller that must give back its claims if it is interrupted. A claim is added to the list
# before it is committed, since an interrupt can come between the commit and the return.
granted: ContextVar[list[Task] | None] = ContextVar("granted", default=None)
# Set where handlers run, so that a task lends its place while it waits for others.
blocker: Blocker | None = None

PATIENCE_SECONDS = 3.0  # without an ending, before a wait looks for the cause
_REPEAT_SECONDS = 600.0  # before the same kind of cause is given again, for one board
# With claims on the board, an idle claimant must still notice a dead holder within a second.
_LONGEST_PAUSE_BESIDE_CLAIMS = 0.75
_said_at: dict[tuple[str, str], float] = {}


class _Halted(SwarmError):
    """The remaining tasks are stuck, or the wait was abandoned."""


def claim(store: Store, claimant: Claimant, limit: int, wait: float) -> list[Task]:
    def attempt(txn: Transaction, eager: bool) -> tuple[list[Task], bool, float]:
        if claimed := claiming.claim_next(txn, claimant, limit, eager):
            if (receiver := granted.get()) is not None:
                receiver += claimed
            return claimed, False, 0.0
        return [], store.suspects_unindexed(txn), claim_pause(txn, watcher) if watcher else 0.0

    deadline = store.system.monotonic() + wait
    watcher = store.watch(stop=abandoned.get()) if wait else None
    eager = True
    while True:
        claimed, suspect, pause = store.write(partial(attempt, eager=eager))
        if not claimed and (store.sweep() if suspect else wait and store.sweep_now_and_then()):
            claimed = store.write(partial(attempt, eager=False))[0]
        left = deadline - store.system.monotonic()
        if claimed or watcher is None or left <= 0:
            handover.wait(store, claimed, _is_abandoned)
            return claimed
        watcher.wait(min(left, pause))
        if _is_abandoned():
            return []
        eager = False


def claim_pause(view: View, watcher: Watcher) -> float:
    """After a claim that found nothing: the seconds until the next try, if nothing is committed.

    Time alone brings work when a timer runs out, a holder dies, or a file is moved in.
    """
    pause = watcher.backoff(claiming.LIVENESS_SECONDS)
    if pause > _LONGEST_PAUSE_BESIDE_CLAIMS and view.count_running():
        pause = _LONGEST_PAUSE_BESIDE_CLAIMS
    due = view.next_due()
    return pause if due is None else min(pause, max(due - view.now, 0.001))


def until_settled(store: Store, tasks: list[str] | Filter, timeout: float) -> None:
    """Wait for the unfinished tasks, and then for any that were posted or revived meanwhile."""
    clock = store.system.monotonic
    deadline = clock() + timeout

    def unfinished() -> Iterator[str]:
        if isinstance(tasks, list):
            rows = finding.in_steps(store, rows_of, tasks)
        else:
            rows = (row for step, _ in finding.row_steps(store, tasks) for row in step)
        return (row.task_id for row in rows if row.status not in ENDED)

    def look(seconds: float) -> Ended:
        if not (ended := endings.take(min(seconds, PATIENCE_SECONDS))) and endings.unfinished:
            if endings.is_stuck or _is_abandoned():
                raise _Halted
            if endings.awaited and clock() >= deadline:
                late = f"{endings.awaited!r} was still under way after {timeout:g} s"
                cause = standstill.why(store, endings.unfinished)
                raise WaitTimeout(f"{late}: {cause.text}" if cause else late)
            if seconds >= PATIENCE_SECONDS:
                say_why(store, standstill.why(store, endings.unfinished))
        return ended

    while not _is_abandoned():
        endings = Endings(store, unfinished(), may_go=True, stop=abandoned.get())
        if not endings.unfinished or (not endings.take(0) and endings.is_stuck):
            return
        with suppress(_Halted):
            while endings.unfinished and not _is_abandoned():
                left = max(deadline - clock(), 0.0)
                if blocker:
                    blocker(store, endings.unfinished, look, left)
                else:
                    look(left)


def say_why(store: Store, cause: standstill.Standstill | None) -> None:
    """Tell the user why a wait goes on, unless this process has said that lately."""
    if cause:
        key, now = (store.directory.root, cause.kind), time.monotonic()
        if now >= _said_at.get(key, -math.inf) + _REPEAT_SECONDS:
            _said_at[key] = now
            say(f"still waiting: {cause.text}")


def say(line: str) -> None:
    """Tell the user on stderr. A stream that is missing or broken must not fail their program."""
    # It may quote a task's text, whose control characters the terminal must not obey.
    line = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in line)
    with suppress(OSError, ValueError):
        if sys.stderr:
            print(f"swarm: {line}", file=sys.stderr, flush=True)


def _is_abandoned() -> bool:
    event = abandoned.get()
    return event is not None and event.is_set()
