"""The verbs that take time: a claim that waits for work, and waiting for tasks to end."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import islice

from swarm._operations import claiming, handover
from swarm._operations.claiming import LIVENESS_SECONDS
from swarm._queries.claims import Claimant
from swarm._queries.endings import Endings, statuses
from swarm._storage import Filter, Row, Stop, Store, Transaction, View, Watcher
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
_STEP = 500
# With claims on the board, an idle claimant must still notice a dead holder within a second.
_LONGEST_PAUSE_BESIDE_CLAIMS = 0.75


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
        if not claimed and (
            store.sweep() if suspect else bool(wait) and store.sweep_now_and_then()
        ):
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
    pause = watcher.backoff(LIVENESS_SECONDS)
    if pause > _LONGEST_PAUSE_BESIDE_CLAIMS and view.count_running():
        pause = _LONGEST_PAUSE_BESIDE_CLAIMS
    due = view.next_due()
    return pause if due is None else min(pause, max(due - view.now, 0.001))


def for_tasks(store: Store, task_ids: Sequence[str], timeout: float | None) -> None:
    def unfinished() -> Iterator[str]:
        for at in range(0, len(task_ids), _STEP):
            found = store.read(partial(statuses, task_ids=task_ids[at : at + _STEP]))
            yield from (task_id for task_id, status in found.items() if status not in ENDED)

    _until_settled(store, unfinished, timeout)


def for_children(store: Store, parent_id: str | None, timeout: float | None) -> None:
    """Without `parent_id`, for the whole board."""

    def step(view: View, after: int) -> list[Row]:
        return list(islice(view.rows(Filter(parent_id=parent_id), after), _STEP))

    def unfinished() -> Iterator[str]:
        after = 0
        while rows := store.read(partial(step, after=after)):
            yield from (row.task_id for row in rows if row.status not in ENDED)
            after = rows[-1].sequence

    _until_settled(store, unfinished, timeout)


def _until_settled(
    store: Store, unfinished: Callable[[], Iterable[str]], timeout: float | None
) -> None:
    """Wait for the unfinished tasks, and then for any that were posted or revived meanwhile."""
    clock = store.system.monotonic
    deadline = math.inf if timeout is None else clock() + timeout

    def look(seconds: float) -> Ended:
        if not (ended := endings.take(seconds)) and endings.unfinished:
            if endings.is_stuck or _is_abandoned():
                raise _Halted
            if endings.awaited and clock() >= deadline:
                raise WaitTimeout(f"{endings.awaited!r} was still under way after {timeout:g} s")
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


def _is_abandoned() -> bool:
    event = abandoned.get()
    return event is not None and event.is_set()
