"""Delaying a claimed task while a worker's handler may still be using it or its resources.

Cancelling or holding a task frees it and its resources on the board at once, but its handler has
the grace period. So each worker says in its presence file what it is using and what it is stopping.
Every wait here has a limit, so that a suspended worker holds up no one for long.
"""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from swarm._queries.limits import LimitLookup
from swarm._rules.resources import normalized, overlap
from swarm._storage import Store, System, presence
from swarm.errors import StorageError
from swarm.task import Task

# Long enough for a task's last holder to notice that its claim was ended, and announce that.
NOTICE_SECONDS = 0.75
_POLL_SECONDS = 0.05


class Leftovers:
    """What live workers say that they use and are stopping, apart from the tasks in `claimed`."""

    def __init__(
        self, system: System, runs: list[dict[str, Any]], claimed: Collection[str]
    ) -> None:
        self._now, true_time = system.time(), system.true_time()
        self._workers = [run.get("agent_id") for run in runs if "stopping" in run]
        limits = _announced(runs, "stopping", float)
        self._stopping = {task_id for task_id, until in limits if until > true_time}
        self.in_use = [
            (task_id, resource, slot)
            for task_id, slots in _announced(runs, "using", dict)
            if task_id not in claimed
            for resource, slot in slots.items()
        ]

    def delay(self, task: Task, rated: Sequence[str], waited: float) -> bool:
        """Whether a task must go on waiting. `rated` are those of its resources with a rate."""
        if _was_stopped(task):
            last = task.attempts[-1]
            is_recent = max(waited, self._now - last.ended_at) <= NOTICE_SECONDS
            if task.task_id in self._stopping or (is_recent and last.agent_id in self._workers):
                return True
        return any(
            _conflicts(task, wanted, wanted in rated, held, slot)
            for holder, held, slot in self.in_use
            if waited <= NOTICE_SECONDS or holder in self._stopping
            for wanted in task.resources
        )


def may_have_to_wait(task: Task) -> bool:
    return bool(task.resources) or _was_stopped(task)


def wait(store: Store, claimed: list[Task], gives_up: Callable[[], bool] = lambda: False) -> None:
    """Block until these tasks may begin."""

    def rated(task: Task) -> list[str]:
        return store.read(lambda view: LimitLookup(view).with_rates(task.resources))

    if not (waiting := list(filter(may_have_to_wait, claimed))):
        return
    began, ids = time.monotonic(), {task.task_id for task in claimed}
    while waiting and not gives_up():
        waited = time.monotonic() - began
        try:
            with store.faults():
                left = Leftovers(store.system, presence.runs(store.directory), ids)
            waiting = [t for t in waiting if left.delay(t, rated(t) if left.in_use else (), waited)]
        except StorageError:  # the claims are committed, so their holder must get them
            if waited > NOTICE_SECONDS:
                return
        if waiting:
            time.sleep(_POLL_SECONDS)


def _announced(runs: list[dict[str, Any]], topic: str, kind: type) -> list[tuple[str, Any]]:
    """What the runs say of each task under a topic. Anything of another kind is passed over."""
    tables = (run[topic] for run in runs if isinstance(run.get(topic), dict))
    return [fact for table in tables for fact in table.items() if isinstance(fact[1], kind)]


def _conflicts(task: Task, wanted: str, has_rate: bool, held: str, held_slot: object) -> bool:
    """Whether a resource that the task needs conflicts with one that is still in use.

    A resource with a limit is shared, so only the task's own slot must be free.
    """
    slot = task.slots.get(wanted)
    if (slot is not None or has_rate) and normalized(wanted) == normalized(held):
        return slot == (held_slot or 0)  # a holder from before the limit is taken to use slot 0
    return overlap(wanted, held)


def _was_stopped(task: Task) -> bool:
    """Whether its last claim was ended from outside, so that a handler may still be running."""
    return bool(task.attempts) and task.attempts[-1].outcome in ("cancelled", "held")
