"""`@app.step`: a function whose result, inside a task, is stored and never made twice."""

import inspect
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

from swarm._execution.context import call_directly
from swarm._execution.replay import Scope, current_scope
from swarm._operations.steps import Record
from swarm.app.signature import Signature
from swarm.errors import FinalError, InvalidInput


def step(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    definition = _Definition(function, name)

    @wraps(function)
    def plain_step(*args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope()) is None:
            return call_directly(function, args, kwargs)
        call = _Call(scope, definition, args, kwargs)
        if call.stored:
            return call.stored_result(call.stored)
        with scope.running(call.key):
            result = function(*args, **kwargs)
            call.store(result)
        return result

    @wraps(function)
    async def async_step(*args: Any, **kwargs: Any) -> Any:
        import asyncio

        if (scope := current_scope()) is None:
            return await call_directly(function, args, kwargs)
        call = _Call(scope, definition, args, kwargs)
        if call.stored:
            return call.stored_result(call.stored)
        with scope.running(call.key):
            result = await function(*args, **kwargs)
            await asyncio.to_thread(call.store, result)
        return result

    return async_step if inspect.iscoroutinefunction(function) else plain_step


class _Definition:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self.name = function, name

    @cached_property
    def signature(self) -> Signature:
        """Built at first use, so that the module has had time to define the annotated types."""
        return Signature(self._function, self.name)

    def __getstate__(self) -> dict[str, Any]:
        """The names that its annotations refer to are not sent to a worker with it."""
        return {"signature": self.signature, "name": self.name}


class _Call:
    """One call of a step. `stored` is its record, if an earlier attempt has made this call.

    A value that is refused raises FinalError, since another attempt would end in the same way.
    """

    def __init__(self, scope: Scope, definition: _Definition, args: Any, kwargs: Any) -> None:
        try:
            signature = definition.signature
            payload = signature.encode(args, kwargs, scope.memory.invocation).payload
        except InvalidInput as error:
            raise FinalError(str(error)) from None
        self._memory, self._codec, self._name = scope.memory, signature.result, definition.name
        self.key = scope.next_key("step", self._name, signature.identity(payload))
        self.stored, self._started_at = self._memory.recall(self.key), self._memory.now()

    def stored_result(self, stored: Record) -> Any:
        try:
            return self._codec.decode(stored["result"], self._memory.invocation)
        except InvalidInput as error:
            raise FinalError(
                f"{error}. An earlier version stored it; to run the step again, use `swarm retry "
                f"{self._memory.invocation.task.task_id} --from-step {self._name}`"
            ) from None

    def store(self, result: object) -> None:
        try:
            data = self._codec.encode(result, self._memory.invocation)
        except InvalidInput as error:
            raise FinalError(str(error)) from None
        record = {"kind": "step", "name": self._name, "started_at": self._started_at}
        self._memory.remember(self.key, record | {"result": data})
