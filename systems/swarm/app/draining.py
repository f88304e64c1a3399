"""What the end of an `App.workers` block waits for: the work that is due.

`--drain` also waits for tasks that are put off. A script must not hang until tomorrow.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from swarm._execution.lending import LONG_SECONDS
from swarm._queries import readiness
from swarm._rules import schedules
from swarm.app.errors import TaskStuck
from swarm.app.host import Host
from swarm.app.waiting import Wait
from swarm.task import RUNNING, Task, TaskStatus
from swarm.task_board import store_of

_UNDER_WAY = frozenset({TaskStatus.PENDING, *RUNNING})
_STEP_SECONDS = 0.25
_REST_PER_SEARCH = 10  # keeps listing the due tasks to a tenth of the time


def wait(host: Host, agent_id: str, types: Iterable[str], labels: Iterable[str] | None) -> None:
    """Block until each task that is due has ended or is stuck, including any posted meanwhile."""
    drain = _Drain(host, agent_id, types, labels)
    try:
        drain.run()
    finally:
        drain.pause_ticks(set())


class _Drain:
    def __init__(
        self, host: Host, agent_id: str, types: Iterable[str], labels: Iterable[str] | None
    ) -> None:
        self._host, self._board, self._store = host, host.board, store_of(host.board)
        self._agent_id, self._types, self._labels = agent_id, types, labels
        self._began = self._store.system.time()
        self._schedules = {each.name for each in self._board.schedules()}
        self._paused: set[str] = set()

    def run(self) -> None:
        board, wait, is_stuck = self._board, None, False
        while not board.is_drained(self._agent_id, self._types, labels=self._labels):
            started = time.monotonic()
            due = self._due()
            if wait is None or wait.unfinished.keys() != due.keys():
                wait = Wait(board, due, None, self._host._check_workers, may_go=True)
            elif is_stuck:
                return
            if not due:
                return
            ticking = (each for each in board.schedules() if (each.last_at or 0) > self._began)
            self.pause_ticks({each.task.task_type for each in ticking}.difference(due.values()))
            search_at = started + (time.monotonic() - started) * _REST_PER_SEARCH
            is_stuck = True
            with suppress(TaskStuck):
                while wait.unfinished and (
                    wait.step(_STEP_SECONDS) or time.monotonic() < search_at
                ):
                    pass
                is_stuck = False

    def pause_ticks(self, types: set[str]) -> None:
        """Keep the block's worker from these types. What their ticks post would never run out."""
        before, self._paused = self._paused, self._paused | types
        if added := types - before:
            self._board.pause(types=added, agent_id=self._agent_id, reason="its block is ending")
        if lifted := before - types:
            self._board.unpause(types=lifted, agent_id=self._agent_id)
        self._paused = types

    def _due(self) -> dict[str, str]:
        """By id, the type of each unfinished task that this agent may run, and run soon."""
        due, has_links = dict[str, str](), False
        tasks = self._board.iter_tasks(status=_UNDER_WAY, types=self._types, labels=self._labels)
        for task in tasks:
            if not self._is_for_later(task):
                due[task.task_id] = task.task_type
                has_links |= bool(task.depends_on or task.after_children_of)
        behind = self._not_yet_due() if has_links else set()
        return {task_id: kind for task_id, kind in due.items() if task_id not in behind}

    def _is_for_later(self, task: Task) -> bool:
        if task.created_at > self._began and schedules.name_in(task.task_id) in self._schedules:
            return True
        now = self._store.system.time()
        if (task.run_at or 0.0) > now or task.assignee not in (None, self._agent_id):
            return True
        if task.status in RUNNING or not (task.not_before or task.resources):
            return False
        return self._store.read(partial(readiness.put_off_until, task=task)) > now + LONG_SECONDS

    def _not_yet_due(self) -> set[str]:
        """The tasks of any type that are not yet due, and all that wait for them, at any depth."""
        found: list[str] = []
        parents: dict[str, str] = {}
        dependents: dict[str, list[str]] = defaultdict(list)
        after_children: dict[str, list[str]] = defaultdict(list)
        for task in self._board.iter_tasks(status=_UNDER_WAY):
            if self._is_for_later(task):
                found.append(task.task_id)
            if task.parent_id:
                parents[task.task_id] = task.parent_id
            if task.after_children_of:
                after_children[task.after_children_of].append(task.task_id)
            for task_id in task.depends_on:
                dependents[task_id].append(task.task_id)
        later = set[str]()
        while found:
            later.add(task_id := found.pop())
            found += dependents.pop(task_id, ())
            found += after_children.pop(parents.get(task_id, ""), ())
        return later
