"""The handle through which a caller waits for one submitted call."""

from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from swarm._execution import lending
from swarm._execution.replay import current_scope
from swarm._operations import chunks
from swarm._util.validation import Duration
from swarm._values.structure import Future
from swarm.app.errors import TaskFailed, failure_of
from swarm.app.host import Host, arguments_of, decoder
from swarm.app.mapped import Mapped
from swarm.app.waiting import STEP_SECONDS, Wait
from swarm.errors import NotFound, WaitTimeout
from swarm.task import ENDED, Task, TaskStatus
from swarm.task_board import store_of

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
        return self._locate()[1]

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of the call, by name. One that is another task's result is its handle."""
        return arguments_of(self._app, self.task, partial(Handle, self._app))

    def done(self) -> bool:
        """Whether the task has completed, failed or been cancelled."""
        return self.task.status in ENDED

    def cancel(self) -> bool:
        """End the task, stopping it if it runs. False if it had ended already."""
        board, (carrier, _) = self._app.board, self._locate()
        cancel = partial(chunks.cancel, start=carrier, task_ids={self.task_id})
        if carrier != self.task_id and store_of(board).write(cancel):
            return True
        return self._locate()[0] == self.task_id and board.cancel(self.task_id)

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
        wait = None
        while (found := await asyncio.to_thread(self._locate))[1].status not in ENDED:
            if wait is None or found[0] not in wait.unfinished:
                wait = await asyncio.to_thread(self._begin_wait, found[0], None)
            with suppress(WaitTimeout):  # `step` would block a thread of the loop's small pool
                await self._app.board.aio.wait(found[0], STEP_SECONDS)
            await asyncio.to_thread(wait.step, 0)
        result: R_co = await asyncio.to_thread(self._result_of, found[1])
        return result

    def _locate(self) -> tuple[str, Task]:
        """The id of the task that carries this call, which may be a chunk, and the call's task."""
        board, task_id = self._app.board, self.task_id
        if found := self._map and self._map.carriers.find(store_of(board), task_id):
            return found
        if (task := board.get(task_id)) is None:
            raise NotFound(
                f"no task has the id {task_id!r:.220}; it was pruned or deleted, or is elsewhere"
            )
        return task_id, task

    def _wait(self, timeout: Duration | None) -> Task:
        wait = None
        while (found := self._locate())[1].status not in ENDED:
            if wait is None or found[0] not in wait.unfinished:  # it may have moved or been revived
                wait = self._begin_wait(found[0], timeout)
            wait.advance()
        return found[1]

    def _begin_wait(self, carrier: str, timeout: Duration | None) -> Wait:
        app, tie = self._app, self._map.tie if self._map else None
        return Wait(app.board, [carrier], timeout, app._check_workers, tie=tie)

    def _result_of(self, task: Task) -> Any:
        if task.status is not TaskStatus.COMPLETED:
            raise self._failure(task)
        if self._map:
            self._map.check_code(task)
        return decoder(self._app, task.task_type)(task.result)

    def _failure(self, task: Task) -> TaskFailed:
        failure = failure_of(task)
        if self._map and self._map.failed.get(task.task_id, 0) == task.finished_at:
            failure.is_old = True
        return failure

    def _source(self) -> dict[str, Any]:
        return {"task": self.task_id}
