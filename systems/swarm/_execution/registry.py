"""Which asyncio tasks run for which agent in this process, and their cancellation.

An asyncio task may only be touched on its own loop, so every request is passed to that loop. Any
thread and any loop may therefore call anything here.
"""

import asyncio
import os
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal

from swarm.errors import DuplicateTask, InvalidInput

_WAIT = 5.0


@dataclass(eq=False)
class TaskRecord:
    """A registered task. Without an asyncio `task`, it runs until cancelled or unregistered."""

    task_id: str
    agent_id: str
    agent_run_id: str
    task: "asyncio.Future[Any] | None"
    user_id: str | None
    _cancelled: bool = field(default=False, init=False, repr=False)

    @property
    def status(self) -> Literal["running", "completed", "failed", "cancelled"]:
        """The asyncio task's current state. One whose loop was closed counts as cancelled."""
        if self._cancelled:
            return "cancelled"
        if self.task is None or not self._has_ended():
            return "running"
        if not self.task.done() or self.task.cancelled():
            return "cancelled"
        return "completed" if self.task.exception() is None else "failed"

    def cancel(self) -> bool:
        """Mark the record cancelled at once, and ask the task to stop. False if it was not running.

        A task is asked only once, so that a second caller does not cut its clean-up short.
        """
        with agent_task_registry._lock:
            if not self._is_running():
                return False
            self._cancelled = True

        def interrupt(task: "asyncio.Future[Any]") -> None:
            self._cancelled = task.cancel()  # False if it ended while the request was on its way

        self._on_its_loop(interrupt)
        return True

    def _is_running(self) -> bool:
        # Not by way of `status`: reading an exception stops asyncio from logging it.
        return not self._cancelled and not self._has_ended()

    def _has_ended(self) -> bool:
        if self.task is None:
            return self._cancelled
        return self.task.done() or self.task.get_loop().is_closed()

    def _on_its_loop(self, action: Callable[["asyncio.Future[Any]"], object]) -> bool:
        """Pass the task to `action`, at once if its loop is the caller's. False if it has none."""
        if self.task is None:
            return False
        loop = self.task.get_loop()
        if loop is asyncio._get_running_loop():
            action(self.task)
            return True
        try:
            loop.call_soon_threadsafe(action, self.task)
        except RuntimeError:  # it is closed
            return False
        return True


class AgentTaskRegistry:
    """The one registry of this process. A forked child starts with it empty.

    A finished record stays until `cleanup_completed_tasks`. One that is cancelled through the
    registry goes when its task has really ended. The `cancel_*` methods wait for that, for up to
    `timeout` seconds (None for no limit), and then return all the same.
    """

    def __new__(cls) -> "AgentTaskRegistry":
        return agent_task_registry

    def _reset(self) -> None:
        """Forget everything, without cancelling. For tests, and for the child of a fork."""
        self._lock = threading.RLock()
        self._records: dict[str, TaskRecord] = {}

    def register_task(
        self,
        task_id: str,
        agent_id: str,
        agent_run_id: str,
        task: "asyncio.Future[Any] | None",
        user_id: str | None = None,
    ) -> TaskRecord:
        """Add a record. Raises DuplicateTask if the id is in use, even by a finished record."""
        if task is not None and not asyncio.isfuture(task):
            raise InvalidInput(
                f"task must be an asyncio task or None, not {type(task).__name__}; "
                "wrap a coroutine in asyncio.create_task()"
            )
        record = TaskRecord(task_id, agent_id, agent_run_id, task, user_id)
        with self._lock:
            if self._records.setdefault(task_id, record) is not record:
                raise DuplicateTask(
                    f"task {task_id!r} is already registered; unregister it or use another id"
                )
        return record

    def unregister_task(self, task_id: str) -> bool:
        """Forget a record, leaving its task alone. False if there was none."""
        with self._lock:
            return self._records.pop(task_id, None) is not None

    def get_task(self, task_id: str) -> TaskRecord | None:
        """The record with this id, or None."""
        return self._records.get(task_id)

    def get_agent_tasks(self, agent_id: str) -> list[TaskRecord]:
        """The agent's records of any status, oldest first."""
        return [record for record in self._all() if record.agent_id == agent_id]

    def is_agent_running(self, agent_id: str) -> bool:
        """Whether the agent has a running task."""
        return any(record._is_running() for record in self.get_agent_tasks(agent_id))

    def get_task_id_by_run(self, agent_run_id: str) -> str | None:
        """The run's oldest running task, or else its oldest of any status."""
        records = self._of_run(agent_run_id)
        chosen = [record for record in records if record._is_running()] or records
        return chosen[0].task_id if chosen else None

    def get_all_running_agents(self) -> dict[str, list[str]]:
        """For each agent that has running tasks, their ids."""
        agents: dict[str, list[str]] = {}
        for record in self._all():
            if record._is_running():
                agents.setdefault(record.agent_id, []).append(record.task_id)
        return agents

    async def cancel_task(self, task_id: str, *, timeout: float | None = _WAIT) -> bool:
        """Cancel one task. False if it is unknown or had already ended."""
        record = self.get_task(task_id)
        return record is not None and await self._cancel([record], timeout) > 0

    async def cancel_agent_run(self, agent_run_id: str, *, timeout: float | None = _WAIT) -> bool:
        """Cancel all of a run's tasks at once. False if none was left to cancel."""
        return await self._cancel(self._of_run(agent_run_id), timeout) > 0

    async def cancel_agent_tasks(self, agent_id: str, *, timeout: float | None = _WAIT) -> int:
        """Cancel all of an agent's tasks at once, and return how many."""
        return await self._cancel(self.get_agent_tasks(agent_id), timeout)

    async def cleanup_completed_tasks(self) -> int:
        """Forget the records whose tasks have ended in any way, and return how many."""
        return sum(self._forget(record) for record in self._all() if record._has_ended())

    async def _cancel(self, records: list[TaskRecord], timeout: float | None) -> int:
        # Every task is told before any is awaited: the caller may be one of them.
        endings = [self._retire(record) for record in records if not record._has_ended()]
        if waits := [asyncio.wrap_future(ending) for ending in endings if not ending.done()]:
            await asyncio.wait(waits, timeout=timeout)
        return len(endings)

    def _retire(self, record: TaskRecord) -> Future[None]:
        """Cancel a record, and forget it when its task ends, whether or not anyone still waits."""
        gone: Future[None] = Future()

        def forget(_: object = None) -> None:
            self._forget(record)
            gone.set_result(None)

        record.cancel()
        if record._has_ended() or not record._on_its_loop(lambda t: t.add_done_callback(forget)):
            forget()
        return gone

    def _forget(self, record: TaskRecord) -> bool:
        with self._lock:  # The id may have passed to a new record.
            return self.get_task(record.task_id) is record and self.unregister_task(record.task_id)

    def _of_run(self, agent_run_id: str) -> list[TaskRecord]:
        return [record for record in self._all() if record.agent_run_id == agent_run_id]

    def _all(self) -> list[TaskRecord]:
        with self._lock:
            return list(self._records.values())


agent_task_registry: AgentTaskRegistry = object.__new__(AgentTaskRegistry)
agent_task_registry._reset()
os.register_at_fork(after_in_child=agent_task_registry._reset)


def register_agent_task(
    agent_id: str, agent_run_id: str, task: "asyncio.Future[Any] | None", user_id: str | None = None
) -> str:
    """Register a task under a new id, and return the id."""
    task_id = str(uuid.uuid4())
    agent_task_registry.register_task(task_id, agent_id, agent_run_id, task, user_id)
    return task_id
