"""An app's function as a worker calls it: from a task, through its arguments, to a result."""

import inspect
from collections.abc import Callable
from typing import Any

from swarm._execution.context import current_task
from swarm._values.structure import Future
from swarm.app.errors import failure_of
from swarm.app.host import Host, result_of
from swarm.app.signature import RESULTS, Signature
from swarm.errors import FinalError, InvalidInput
from swarm.task import Task, TaskStatus


def handler(
    host: Host, function: Callable[..., Any], signature: Signature, name: str
) -> Callable[[Task], Any]:
    def outcome_of(task_id: str) -> Any:
        """The result of a task that has ended, or else its failure as a value."""
        task = current_task().board.get(task_id)
        if task is None:
            raise InvalidInput(f"the result of {task_id!r} is needed, and the task is gone")
        if task.status is not TaskStatus.COMPLETED:
            return failure_of(task)
        return result_of(host, task, current_task())

    def begin(task: Task) -> Any:
        try:
            arguments = signature.decode(task.payload, outcome_of, current_task())
            args, kwargs = signature.arrange(arguments)
        except InvalidInput as error:
            bears_failures = task.wait_for == "ended" and RESULTS in task.payload
            hint = "; if a result may be missing, annotate it `... | TaskFailed`"
            raise FinalError(f"{error}{hint if bears_failures else ''}") from None
        return function(*args, **kwargs)

    def finish(result: object) -> Any:
        try:
            return signature.result.encode(result, current_task())
        except InvalidInput as error:  # another attempt would only repeat the work
            raise FinalError(str(error)) from None

    async def finish_async(pending: Any) -> Any:
        return finish(await pending)

    def plain_handler(task: Task) -> Any:
        result = begin(task)
        must_await = inspect.isawaitable(result) and not isinstance(result, Future)
        return finish_async(result) if must_await else finish(result)

    async def async_handler(task: Task) -> Any:
        return await finish_async(begin(task))

    return async_handler if inspect.iscoroutinefunction(function) else plain_handler
