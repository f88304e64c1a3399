"""The handle through which a caller waits for one submitted call."""

from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from swarm._execution.replay import current_scope
from swarm._util.validation import Duration
from swarm._values.structure import Future
from swarm.app import lending
from swarm.app.errors import TaskFailed, failure_of
from swarm.app.host import Host, arguments_of, result_of
from swarm.app.mapping import Mapped
from swarm.app.waiting import STEP_SECONDS, Wait, say
from swarm.errors import NotFound, WaitTimeout
from swarm.task import ENDED, Task, TaskStatus

R_co = TypeVar("R_co", covariant=True)


class Handle(Future, Generic[R_co]):
    """The future result of a task. `await handle` is `handle.result()` for asyncio.

    It holds only the task's id, so `App.handle` can make one in any process. Given as an argument
    to `submit`, it makes the new task wait for this one, and stands for its result.
    """

    __slots__ = ("_app", "_map", "task_id")

    def __init__(self, app: Host, task_id: str, mapped: Mapped | None = None) -> None:
        self._app, self.task_id, self._map = app, task_id, mapped

    def __repr__(self) -> str:
        return f"<Handle {self.task_id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and (other._app, other.task_id) == (
            self._app,
            self.task_id,
        )

    def __hash__(self) -> int:
        return hash(self.task_id)

    @property
    def task(self) -> Task:
        """The task as it stands now. Raises NotFound once it has been pruned."""
        task = self._app.board.get(self.task_id)
        if task is None:
            raise NotFound(
                f"no task has the id {self.task_id!r:.220}; it was pruned, or is on another board"
            )
        return task

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of the call, by name. One that is another task's result is its handle."""
        return arguments_of(self._app, self.task, partial(Handle, self._app))

    def done(self) -> bool:
        """Whether the task has completed, failed or been cancelled."""
        return self.task.status in ENDED

    def cancel(self) -> bool:
        """End the task, stopping it if it runs. False if it had ended already."""
        return self._app.board.cancel(self.task_id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the task, and return what its function returned.

        Raises TaskFailed, TaskCancelled, TaskStuck, or WaitTimeout after `timeout` seconds.
        """
        result: R_co = self._result_of(self._wait(timeout))
        return result

    def exception(self, timeout: Duration | None = None) -> TaskFailed | None:
        """Wait like `result`, and return the task's failure, or None if it completed."""
        task = self._wait(timeout)
        return None if task.status is TaskStatus.COMPLETED else self._failure(task)

    def __await__(self) -> Generator[Any, None, R_co]:
        return self._result_async().__await__()

    async def _result_async(self) -> R_co:
        import asyncio

        if current_scope():
            return await lending.in_thread(self.result)
        wait = await asyncio.to_thread(self._begin_wait, None)
        while wait.unfinished:
            with suppress(WaitTimeout):  # `step` would block a thread of the loop's small pool
                await self._app.board.aio.wait(self.task_id, STEP_SECONDS)
            await asyncio.to_thread(wait.step, 0)
        return await asyncio.to_thread(self.result)

    def _wait(self, timeout: Duration | None) -> Task:
        wait = None
        while (task := self.task).status not in ENDED:
            if wait is None or not wait.unfinished:  # it may have ended and been revived
                wait = self._begin_wait(timeout)
            wait.advance()
        return task

    def _begin_wait(self, timeout: Duration | None) -> Wait:
        app, tie = self._app, self._map.tie if self._map else None
        return Wait(app.board, [self.task_id], timeout, app._check_workers, tie=tie)

    def _result_of(self, task: Task) -> Any:
        if task.status is not TaskStatus.COMPLETED:
            raise self._failure(task)
        mapped, stamp = self._map, task.stamp or {}
        if mapped and mapped.code and "files" in stamp and stamp.get("code") != mapped.code:
            mapped.code = None  # once is enough
            say(
                f"{task.claimed_by} ran {task.task_id!r} with other code than this program's; "
                "restart that worker, and the next map will offer to compute its results again"
            )
        return result_of(self._app, task)

    def _failure(self, task: Task) -> TaskFailed:
        failure = failure_of(task)
        if self._map and self._map.failed.get(task.task_id, 0) == task.finished_at:
            failure.is_old = True
        return failure

    def _source(self) -> dict[str, Any]:
        return {"task": self.task_id}
