"""An app's function as a worker calls it: from a task, through its arguments, to a result."""

import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any

from swarm._execution.context import Invocation, LeavesChunk, current_invocation
from swarm._execution.outcomes import RetryLater
from swarm._operations.chunks import wait_apart
from swarm._operations.holding import Ticket
from swarm._rules import chunks
from swarm._values.structure import Future
from swarm.app.changes import code, stamping
from swarm.app.changes.stamping import Stamper, Taken
from swarm.app.changes.upstream import Upstream, by_input
from swarm.app.chunking import ChunkRun
from swarm.app.host import Host, decoder
from swarm.app.signature import RESULTS, Signature, parted
from swarm.errors import FinalError, InvalidInput
from swarm.task import Task
from swarm.task_board import store_of


class Server:
    """Calls one function for its tasks. With `batch`, it takes and returns lists of that length."""

    def __init__(
        self, host: Host, function: Callable[..., Any], signature: Signature, batch: int | None
    ) -> None:
        self._host, self._function, self._signature, self._batch = host, function, signature, batch
        self._is_async = inspect.iscoroutinefunction(function)
        self._upstream, self._loaded_by = Upstream(), time.time()

    def handler(self) -> Callable[[Task], Any]:
        return self._run_async if self._is_async else self._run

    def _run(self, task: Task) -> Any:
        invocation = current_invocation.get()
        taken = self._taken(invocation) if task.depends_on or RESULTS in task.payload else {}
        stamper = stamping.begin(invocation, lambda: self._code, taken)
        standing = dict(stamper.results_that_stand(taken)) if stamper and taken else {}
        if chunks.is_chunk(task):
            run = ChunkRun(invocation, self._batch or 1, stamper, standing)
            return (self._run_chunk_async if self._is_async else self._run_chunk)(
                invocation, run, taken
            )
        try:
            if stamper:
                stamper.begin_call([task.payload])
                if standing or stamper.old_result_stands():
                    return standing.get(task.task_id, task.result)
            returned = self._call(invocation, [task.payload], taken)
            if _must_await(returned):
                pending, stamper = self._finish_async(invocation, returned, stamper), None
                return pending
            return self._result(invocation, returned, stamper)
        finally:
            if stamper:
                stamper.end()

    async def _run_async(self, task: Task) -> Any:
        result = self._run(task)
        return await result if inspect.isawaitable(result) else result

    async def _finish_async(
        self, invocation: Invocation, pending: Awaitable[Any], stamper: Stamper | None
    ) -> Any:
        try:
            return self._result(invocation, await pending, stamper)
        finally:
            if stamper:
                stamper.end()

    def _run_chunk(self, invocation: Invocation, run: ChunkRun, taken: Taken) -> list[Any]:
        with run:
            for payloads in run.batches():
                try:
                    returned = self._call(invocation, payloads, taken)
                    if inspect.iscoroutine(returned):  # from an async function under a decorator
                        returned.close()
                        raise LeavesChunk
                    run.done(self._encoded(invocation, returned, len(payloads)))
                except BaseException as error:
                    run.raised(error)
            return run.finish()

    async def _run_chunk_async(
        self, invocation: Invocation, run: ChunkRun, taken: Taken
    ) -> list[Any]:
        import asyncio

        with run:
            for payloads in run.batches():
                try:
                    returned = await self._call(invocation, payloads, taken)
                    run.done(self._encoded(invocation, returned, len(payloads)))
                except BaseException as error:
                    run.raised(error)
            return await asyncio.to_thread(run.finish)

    def _taken(self, invocation: Invocation) -> Taken:
        """The outcomes that the task waited for. It waits again if one has moved or was revived."""
        task, board = invocation.task, invocation.board
        taken = self._upstream.outcomes(store_of(board), task)

        def unmet(outcomes: Taken) -> list[str]:
            known, is_strict = filter(None, outcomes.values()), task.wait_for == "completed"
            return sorted({e.carrier for e in known if not e.digest or (e.failure and is_strict)})

        if not (awaited := unmet(taken)):
            return taken
        if chunks.take_different_results(task):
            waits = {e.task_id: ids for e, own in by_input(task, taken) if (ids := unmet(own))}
            store_of(board).write(lambda txn: wait_apart(txn, Ticket.of(task), waits))
        else:
            board.release(task, after=awaited, reason="a result that it takes is yet to come")
        raise RetryLater

    def _call(self, invocation: Invocation, payloads: Sequence[Any], taken: Taken) -> Any:
        def outcome_of(task_id: str) -> Any:
            """The result of a task that has ended, or else its failure as a value."""
            if (other := taken.get(task_id)) is None:
                raise InvalidInput(f"the result of {task_id!r} is needed, and the task is gone")
            return other.failure or decoder(self._host, other.task_type, invocation)(other.result)

        decode = self._signature.decode
        try:
            if self._batch is None:
                arguments = decode(payloads[0], outcome_of, invocation)
            else:
                calls = [decode(payload, outcome_of, invocation) for payload in payloads]
                arguments = {key: [call[key] for call in calls] for key in calls[0]}
            args, kwargs = self._signature.arrange(arguments)
        except InvalidInput as error:
            bears_failures = invocation.task.wait_for == "ended" and RESULTS in payloads[0]
            hint = "; if a result may be missing, annotate it `... | TaskFailed`"
            raise FinalError(f"{error}{hint if bears_failures else ''}") from None
        return self._function(*args, **kwargs)

    def _result(self, invocation: Invocation, returned: object, stamper: Stamper | None) -> Any:
        (result,) = self._encoded(invocation, returned, 1)
        if stamper:
            stamper.note_results([result])
        return result

    def _encoded(self, invocation: Invocation, returned: object, count: int) -> list[Any]:
        encode = self._signature.result.encode
        try:
            if self._batch is None:
                return [encode(returned, invocation)]
            return [encode(each, invocation) for each in parted(returned, count)]
        except InvalidInput as error:  # another attempt would only repeat the work
            raise FinalError(str(error)) from None

    @cached_property
    def _code(self) -> code.Code:
        """Taken in the process that runs the function, before its first call of a named map."""
        return code.of(self._function, self._signature.hints, self._loaded_by)


def _must_await(returned: object) -> bool:
    return inspect.isawaitable(returned) and not isinstance(returned, Future)
