"""Calling a user's function with the arguments that its signature asks for."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import Token
from types import GenericAlias
from typing import Any, Protocol

from pydantic import BaseModel, ValidationError

from swarm._execution import lending, replay
from swarm._execution.context import Invocation, current_invocation
from swarm._execution.working_directory import working_directory
from swarm._operations import waiting
from swarm._util.validation import check_name, describe
from swarm.errors import FinalError, InvalidInput
from swarm.task import Task, to_line
from swarm.task_board import lent_board

Handlers = Mapping[str, Callable[..., Any]]

waiting.blocker = lending.block  # so that `board.wait` in a handler lends its place


class Handler:
    """A user's function: `f(task)`, `f(payload: Model)` or `f(task, payload: Model)`.

    Raises InvalidInput if it cannot be called in one of those ways.
    """

    def __init__(self, function: Callable[..., Any], task_type: str) -> None:
        self._what = what = f"the handler for {task_type!r}"
        if not callable(function):
            raise InvalidInput(f"{what} is a {type(function).__name__}, which cannot be called")
        self._function = function
        self._models = _read_signature(function, what)
        owner = getattr(function, "__self__", function)
        self.package = str(getattr(owner, "__module__", "")).partition(".")[0]
        self.is_async = inspect.iscoroutinefunction(function)

    def refuse_generator(self) -> None:
        """Raise InvalidInput for a generator function, whose result could not be stored.

        A caller of `execute_task` can iterate over the result, so that path skips this check.
        """
        function, what = self._function, self._what
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"{what} is a generator; have it return its result, and not yield")

    def call(self, invocation: Invocation, run_async: Callable[[Awaitable[Any]], Any]) -> Any:
        """Call the function in this thread. If it returns an awaitable, `run_async` runs that."""
        tokens: list[Token[Any]] = []

        def restore() -> None:
            for token in tokens:
                with suppress(RuntimeError):  # it was reset already
                    token.var.reset(token)
            working_directory.leave(invocation)

        try:
            try:
                tokens.append(current_invocation.set(invocation))
                tokens.append(lent_board.set(invocation.board))
                tokens.append(replay.scope_here.set(None))
                working_directory.enter(invocation)
                result = self._begin(invocation)
                if type(result) is not dict and isinstance(result, Awaitable):
                    return run_async(_cancellable(result, invocation))
                return result
            finally:
                restore()
                replay.end(invocation)
        except BaseException:
            restore()  # an interrupt may have cut the first one short
            raise

    async def call_async(self, invocation: Invocation) -> Any:
        """Await a handler that `is_async`. Run this in an asyncio task of its own."""
        current_invocation.set(invocation)
        lent_board.set(invocation.board)
        replay.scope_here.set(None)
        try:
            working_directory.enter(invocation, shares_thread=True)
            return await _cancellable(self._begin(invocation), invocation)
        finally:
            working_directory.leave(invocation)
            replay.end(invocation)

    def _begin(self, invocation: Invocation) -> Any:
        replay.pass_scopes_to_threads()
        if invocation.task.attempts:
            replay.begin(invocation)
        task = invocation.task
        return self._function(*[_payload(task, model) if model else task for model in self._models])


def bind(handlers: Handlers | None) -> dict[str, Handler]:
    """Wrap each function in a Handler, by task type. Raises InvalidInput."""
    if not isinstance(handlers, Mapping | None):
        raise InvalidInput("handlers must be a dict from task type to function")
    return {
        check_name(kind, "a task type"): Handler(function, str(kind))
        for kind, function in (handlers or {}).items()
    }


async def _cancellable(work: Awaitable[Any], invocation: Invocation) -> Any:
    """Await `work` as an entry of the registry, which is how cancellation reaches it."""
    import asyncio

    from swarm._execution.registry import agent_task_registry as registry

    task = invocation.task
    registry.unregister_task(task.task_id)  # a displaced attempt may still be winding down
    record = registry.register_task(
        task.task_id, task.claimed_by or "", task.run_id or "", asyncio.ensure_future(work)
    )
    assert record.task
    invocation.on_cancel(record.cancel)
    try:
        return await record.task
    finally:
        if registry.get_task(task.task_id) is record:
            registry.unregister_task(task.task_id)
        if invocation.memory:
            await invocation.memory.await_steps()


def _payload(task: Task, model: type[BaseModel]) -> BaseModel:
    try:
        return model.model_validate_json(to_line(task.payload))
    except ValidationError as error:
        raise FinalError(f"the payload is no valid {model.__name__}: {describe(error)}") from None


def _read_signature(function: Callable[..., Any], what: str) -> list[type[BaseModel] | None]:
    """For each argument to pass, the payload's model, or None for the Task."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return [None]
    positional = [p for p in signature.parameters.values() if p.kind < p.KEYWORD_ONLY][:2]
    kinds = [_class_named(function, parameter.annotation) for parameter in positional]
    models = list(map(_model, kinds))
    if len(models) < 2 or models[1] is None:
        models = models[:1] or [None]
    try:
        signature.bind(*models)
    except TypeError as error:
        raise InvalidInput(
            f"{what} cannot be called with a task ({error}); it must take (task), "
            "(payload: Model) or (task, payload: Model), where Model is a pydantic model "
            "defined at the top level of its module. For other arguments, use swarm.App"
        ) from None
    kind = kinds[0]
    # A decorator may be what turns the task into the arguments that the signature shows.
    is_wrapped = hasattr(getattr(function, "func", function), "__wrapped__")
    if models[0] or is_wrapped or kind is None or kind in Task.__mro__ or issubclass(kind, Task):
        return models
    raise InvalidInput(
        f"{what} gets a Task, but its parameter {positional[0].name!r} is annotated as "
        f"{kind.__name__}; annotate it as Task, or as a pydantic model to get the payload. For "
        "other arguments, use swarm.App"
    )


def _model(kind: type | None) -> type[BaseModel] | None:
    return kind if kind and issubclass(kind, BaseModel) and not issubclass(kind, Task) else None


def _class_named(function: Callable[..., Any], annotation: object) -> type | None:
    """The one class that an annotation asks for, if there is one.

    Each annotation is resolved alone: the others may name what only type checkers import.
    """
    if isinstance(annotation, str):
        # A partial has its function in `func`.
        function = inspect.unwrap(getattr(function, "func", function))
        module = inspect.getmodule(function)
        scope = getattr(function, "__globals__", vars(module) if module else {})
        with suppress(Exception):
            annotation = eval(annotation, scope)
    if isinstance(annotation, GenericAlias):
        annotation = annotation.__origin__
    if not isinstance(annotation, type) or annotation in (Any, inspect.Parameter.empty):
        return None
    return None if Protocol in annotation.__bases__ else annotation
