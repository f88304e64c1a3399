"""Calls that a task does not make twice when it runs again: steps, and `submit` and `map`."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import Any

from swarm._execution.context import call_directly
from swarm._execution.replay import Memory, Scope, current_scope
from swarm._operations import jobs, partials, posting
from swarm._operations.steps import Record
from swarm._rules.subtasks import new_name
from swarm._storage import Transaction
from swarm.app import mapping
from swarm.app.chunking import Call
from swarm.app.mapping import Mapped
from swarm.app.signature import Signature
from swarm.errors import FinalError, InvalidInput
from swarm.task import Task, evolve
from swarm.task_board import TaskBoard, store_of


def step(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    own = _Step(function, name)

    @wraps(function)
    def plain_step(*args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope()) is None:
            return call_directly(function, args, kwargs)
        key, record = own.look_up(scope, args, kwargs)
        if "result" in record:
            return record["result"]
        with scope.running(key):
            result = function(*args, **kwargs)
            own.store(scope.memory, key, record, result)
        return result

    @wraps(function)
    async def async_step(*args: Any, **kwargs: Any) -> Any:
        import asyncio

        if (scope := current_scope()) is None:
            return await call_directly(function, args, kwargs)
        key, record = own.look_up(scope, args, kwargs)
        if "result" in record:
            return record["result"]
        with scope.running(key):
            result = await function(*args, **kwargs)
            await asyncio.to_thread(own.store, scope.memory, key, record, result)
        return result

    return async_step if inspect.iscoroutinefunction(function) else plain_step


class _Step:
    """A value that is refused raises FinalError, since another attempt would end the same way."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name

    @cached_property
    def _signature(self) -> Signature:
        """Built at first use, so that the module has had time to define the annotated types."""
        return Signature(self._function, self._name)

    def __getstate__(self) -> dict[str, Any]:
        """The names that its annotations refer to are not sent to a worker with it."""
        return {"_signature": self._signature, "_name": self._name}

    def look_up(self, scope: Scope, args: Any, kwargs: Any) -> tuple[str, Record]:
        """A call's key and record. That has a `result` if an earlier attempt has made the call."""
        memory, at = scope.memory, scope.memory.invocation
        try:
            payload, _ = self._signature.encode(self._signature.bind(args, kwargs), at)
        except InvalidInput as error:
            raise FinalError(str(error)) from None
        key = scope.next_key("step", self._name, self._signature.identity(payload))
        if not (stored := memory.recall(key)):
            return key, {"kind": "step", "name": self._name, "started_at": memory.now()}
        try:
            return key, {"result": self._signature.result.decode(stored["result"], at)}
        except InvalidInput as error:
            raise FinalError(
                f"{error}. An earlier version stored it; to run the step again, use `swarm retry "
                f"{at.task.task_id} --from-step {self._name}`"
            ) from None

    def store(self, memory: Memory, key: str, record: Record, result: object) -> None:
        try:
            data = self._signature.result.encode(result, memory.invocation)
        except InvalidInput as error:
            raise FinalError(str(error)) from None
        memory.remember(key, record | {"result": data})


def submit(scope: Scope, board: TaskBoard, task: Task, signature: Signature) -> str:
    """Post the task unless an earlier attempt did, and return its id."""
    memory, own_id = scope.memory, task.task_id if "task_id" in task.model_fields_set else None
    key = scope.next_key("submit", task.task_type, signature.identity(task.payload), own_id)
    stored = memory.recall(key)
    task_id = stored["result"] if stored else own_id or _new_name(memory, task.task_type)
    task = evolve(task, task_id=task_id)

    def post(txn: Transaction) -> str:
        posted = posting.post(txn, prepared)[0].task_id  # another, if it has a unique key
        record = _record(memory, "submit", task.task_type, posted)
        partials.put(txn, memory.invocation.task, key, record)
        return posted

    if not stored and memory.is_on(store_of(board)):
        prepared = posting.prepare([task])
        task_id = memory.write(post)
    elif not stored or board.get(task_id) is None:
        if not stored:
            memory.remember(key, _record(memory, "submit", task.task_type, task_id))
        task_id = board.post(task)
    if task.unique is None:  # or others may be waiting for it too
        memory.posted[task_id] = "submit", task_id
    return str(task_id)


def map_once(
    scope: Scope, board: TaskBoard, calls: Iterable[Call], signature: Signature, size: int
) -> tuple[str, Mapped]:
    """Post those of a map's tasks that no earlier attempt did, `size` inputs to each."""
    memory, given, mapped = scope.memory, list(calls), Mapped()
    kind = given[0][2].task_type if given else ""
    key = scope.next_key("map", [(kind, signature.identity(payload)) for _, payload, _ in given])
    stored = memory.recall(key)
    name = stored["result"] if stored else _new_name(memory, kind)
    if given and not stored:
        memory.remember(key, _record(memory, "map", kind, name))
    mapping.post_unnamed(board, name, given, size, mapped)
    adopt(name, mapped)
    return name, mapped


def is_repeat(board: TaskBoard, task_type: str, job: str) -> bool:
    """Whether this call of a named map was made by an earlier attempt of the running task."""
    if (scope := current_scope()) is None:
        return False
    memory, key = scope.memory, scope.next_key("named map", task_type, job)
    if memory.recall(key):
        return True
    if memory.is_on(store_of(board)):
        memory.write(lambda txn: jobs.keep_for(txn, job, memory.invocation.task))
    memory.remember(key, _record(memory, "map", task_type, job))
    return False


def adopt(job: str, mapped: Mapped) -> None:
    """Take a job's tasks for subtasks of the running task, if there is one."""
    if scope := current_scope():
        task_ids = [*mapped.task_ids, *mapped.carriers.posted_in.values()]
        scope.memory.posted.update(dict.fromkeys(task_ids, ("map", job)))


def _new_name(memory: Memory, task_type: str) -> str:
    return new_name(mapping.stem(task_type), memory.invocation.task)


def _record(memory: Memory, kind: str, name: str, result: str) -> Record:
    return {"kind": kind, "name": name, "started_at": memory.now(), "result": result}
