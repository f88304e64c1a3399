"""An app's function as a worker calls it: from a task, through its arguments, to a result."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from swarm._execution import stamps
from swarm._execution.context import Invocation, current_invocation
from swarm._storage import side_files
from swarm._values.structure import Future
from swarm.app.changes import code
from swarm.app.changes.upstream import Outcome, Upstream, joint_digest, result_digest
from swarm.app.errors import failure_of
from swarm.app.host import Host, result_of
from swarm.app.signature import RESULTS, Signature
from swarm.errors import FinalError, InvalidInput
from swarm.task import Task, TaskStatus
from swarm.task_board import store_of


class Server:
    """Calls one function for its tasks."""

    def __init__(self, host: Host, function: Callable[..., Any], signature: Signature) -> None:
        self._host, self._function, self._signature = host, function, signature
        self._upstream = Upstream()

    def handler(self) -> Callable[[Task], Any]:
        return self._run_async if inspect.iscoroutinefunction(self._function) else self._run

    def _run(self, task: Task) -> Any:
        invocation = current_invocation.get()
        is_needed = RESULTS in task.payload or task.stamp is not None
        store = store_of(invocation.board)
        taken = self._upstream.outcomes(store, task.depends_on) if is_needed else {}
        stamper = None if task.stamp is None else _Stamper(invocation, self._code, taken)
        try:
            if stamper and stamper.old_result_stands():
                return task.result
            result = self._call(invocation, taken)
            if inspect.isawaitable(result) and not isinstance(result, Future):
                pending, stamper = self._finish_async(invocation, result, stamper), None
                return pending
            return self._encode(invocation, result)
        finally:
            if stamper:
                stamper.end()

    async def _run_async(self, task: Task) -> Any:
        result = self._run(task)
        return await result if inspect.isawaitable(result) else result

    async def _finish_async(
        self, invocation: Invocation, pending: Any, stamper: "_Stamper | None"
    ) -> Any:
        try:
            return self._encode(invocation, await pending)
        finally:
            if stamper:
                stamper.end()

    def _call(self, invocation: Invocation, taken: dict[str, Outcome]) -> Any:
        def outcome_of(task_id: str) -> Any:
            """The result of a task that has ended, or else its failure as a value."""
            other = taken[task_id].task if task_id in taken else invocation.board.get(task_id)
            if other is None:
                raise InvalidInput(f"the result of {task_id!r} is needed, and the task is gone")
            if other.status is not TaskStatus.COMPLETED:
                return failure_of(other)
            return result_of(self._host, other, invocation)

        task, signature = invocation.task, self._signature
        try:
            args, kwargs = signature.arrange(signature.decode(task.payload, outcome_of, invocation))
        except InvalidInput as error:
            bears_failures = task.wait_for == "ended" and RESULTS in task.payload
            hint = "; if a result may be missing, annotate it `... | TaskFailed`"
            raise FinalError(f"{error}{hint if bears_failures else ''}") from None
        return self._function(*args, **kwargs)

    def _encode(self, invocation: Invocation, result: object) -> Any:
        try:
            return self._signature.result.encode(result, invocation)
        except InvalidInput as error:  # another attempt would only repeat the work
            raise FinalError(str(error)) from None

    @cached_property
    def _code(self) -> str:
        """Taken in the process that runs the function, before its first call of a named map."""
        return code.of(self._function, self._signature.hints).digest


class _Stamper:
    """Records what goes into one attempt at a task of a named map."""

    def __init__(self, invocation: Invocation, digest: str, taken: dict[str, Outcome]) -> None:
        self._invocation, self._stamp = invocation, {"code": digest}
        names = set[str]()
        if taken:
            self._stamp["took"] = joint_digest(taken.values())
            store = store_of(invocation.board)
            results = [side_files.whole(store, each.task.result) for each in taken.values()]
            names = stamps.names_in(results)
        self._watch = stamps.Watch(invocation.task, names)

    def old_result_stands(self) -> bool:
        """Whether it was revived only because an upstream task ran again, to the same effect."""
        task = self._invocation.task
        old = task.stamp or {}
        stands = (
            "stands" in old
            and old["stands"] == result_digest(task)
            and old.get("took") == self._stamp.get("took")
            and (old.get("keep") or old.get("code") == self._stamp["code"])
            and self._watch.is_as(stamps.states_of(task) or {})
        )
        if stands:
            self._stamp["code"] = old["code"]
        return bool(stands)

    def end(self) -> None:
        self._invocation.stamp = self._stamp | self._watch.end()
