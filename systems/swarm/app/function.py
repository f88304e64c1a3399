"""A function that an app has registered: called directly, submitted, or mapped over inputs."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy
from datetime import datetime
from functools import cached_property, partial, update_wrapper
from itertools import count
from typing import (
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from pydantic import ValidationError

from swarm._execution.context import call_directly
from swarm._util.validation import check_name, describe
from swarm.app import mapping, serving
from swarm.app.handle import Handle
from swarm.app.host import Host
from swarm.app.job import Job
from swarm.app.signature import Signature
from swarm.errors import InvalidInput
from swarm.task import Task, new_id

P = ParamSpec("P")
Returned = TypeVar("Returned")  # by a direct call: for an async function, a coroutine
R = TypeVar("R")
A = TypeVar("A")
A_contra = TypeVar("A_contra", contravariant=True)

# An argument that stands for other tasks' results.
Pending = Handle[Any] | Job[Any] | list[Handle[Any]] | list[Job[Any]] | dict[str, Handle[Any]]


class TaskOptions(TypedDict, total=False):
    """The fields of `Task` that `App.task` and `TaskFunction.options` can set."""

    task_id: str
    description: str
    priority: int
    parent_id: str | None
    depends_on: Sequence[str]
    after_children_of: str | None
    wait_for: Literal["completed", "ended"]
    run_at: float | datetime | None
    unique: str | None
    resources: Sequence[str]
    assignee: str | None
    labels: Sequence[str]
    action: str | None
    timeout: float | None
    max_retries: int
    retry_delay: float
    max_lost_claims: int


class _TakesOne(Protocol[A_contra]):
    def __call__(self, argument: A_contra, /) -> object: ...


class TaskFunction(Generic[P, Returned, R]):
    """A function registered with `@app.task`. Calling it directly runs it in this process."""

    def __init__(
        self, app: Host, function: Callable[P, Returned], task_type: str, options: TaskOptions
    ) -> None:
        update_wrapper(self, function, updated=())
        self._app, self._function, self.task_type = app, function, task_type
        self._options = _checked(task_type, options)

    def __repr__(self) -> str:
        return f"<TaskFunction {self.task_type}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        result: Returned = call_directly(self._function, args, kwargs)
        return result

    def options(self, **options: Unpack[TaskOptions]) -> Self:
        """The same function with other fields on its tasks, as in `f.options(...).submit(x)`."""
        signature, varied = self._signature, copy(self)
        varied._signature = signature
        varied._options = self._options | _checked(self.task_type, options)
        return varied

    # Types cannot say "any parameter, or a handle of it", so overloads cover the first three.
    @overload
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    @overload
    def submit(self, a: Pending, /, *args: Any, **kwargs: Any) -> Handle[R]: ...
    @overload
    def submit(self, a: Any, b: Pending, /, *args: Any, **kwargs: Any) -> Handle[R]: ...
    @overload
    def submit(self, a: Any, b: Any, c: Pending, /, *args: Any, **kwargs: Any) -> Handle[R]: ...
    def submit(self, /, *args: Any, **kwargs: Any) -> Handle[R]:
        """Post a task that calls the function with these arguments.

        A handle or a job among them becomes a dependency, and the function gets its result or
        results. Raises InvalidInput if the arguments do not fit the function's annotations.
        """
        return Handle(self._app, self._app.board.post(self._task(args, kwargs)))

    def as_task(self, /, *args: P.args, **kwargs: P.kwargs) -> Task:
        """The task that `submit` would post, for a follow-up, a schedule or a batch."""
        return self._task(args, kwargs)

    @overload
    def map(
        self: _TakesOne[A],
        inputs: Iterable[A] | Iterable[Handle[A]],
        /,
        *,
        job: str | None = None,
        retry_failed: bool = False,
        cancel_dropped: bool = False,
    ) -> Job[R]: ...
    @overload
    def map(
        self,
        first: Iterable[Any],
        second: Iterable[Any],
        /,
        *more: Iterable[Any],
        job: str | None = None,
        retry_failed: bool = False,
        cancel_dropped: bool = False,
    ) -> Job[R]: ...
    def map(
        self: Any,
        /,
        *iterables: Iterable[Any],
        job: str | None = None,
        retry_failed: bool = False,
        cancel_dropped: bool = False,
    ) -> Job[R]:
        """Post a task for each input, a thousand at a time. As with the built-in `map`, each
        further iterable gives a further argument.

        Args:
            job: A name under which the job resumes. An input that the job already has, from any
                earlier call, is not posted again, and equal inputs share one task.
            retry_failed: Run again those of these inputs that failed or were cancelled.
            cancel_dropped: Cancel the job's waiting tasks that are not among these inputs.
        """
        if taken := {"task_id", "parent_id", "unique"} & self._options.keys():
            raise InvalidInput(f"a map cannot use the option {min(taken)}; name it with job=")
        calls, board = _calls(iterables), self._app.board
        if job is None:
            if retry_failed or cancel_dropped:
                raise InvalidInput("only a named job resumes; give it a name with job=")
            return self._map_once(calls)  # type: ignore[no-any-return]
        name = check_name(job, "a job's name")
        resumes = any(board.iter_tasks(parent_id=name))
        tasks = _tasks(partial(self._item, name, mapping.stem(name), resumes), calls)
        posted = mapping.post(
            board, name, tasks, retry_failed=retry_failed, cancel_dropped=cancel_dropped
        )
        if not posted.task_ids:
            mapping.remember_empty(board, name)
        return Job(self._app, name, posted.task_ids)

    def _map_once(self, calls: Iterator[tuple[Any, ...]]) -> Job[R]:
        board, name = self._app.board, f"{mapping.stem(self.task_type)}-{new_id()}"
        places = count()

        def item(args: tuple[Any, ...]) -> Task:
            return self._task(args, {}, task_id=f"{name}-{next(places)}", parent_id=name)

        try:
            posted = mapping.post(board, name, _tasks(item, calls))
        # the caller gets no Job, so nobody could collect the tasks already posted
        except Exception:
            board.cancel_many(parent_id=name)
            raise
        return Job(self._app, name, posted.task_ids)

    def _item(self, job: str, stem: str, resumes: bool, args: tuple[Any, ...]) -> Task:
        payload, depends_on = self._signature.encode(args, {}, self._app)
        digest = mapping.digest(job, self.task_type, self._signature.identity(payload))
        if resumes and (former := self._signature.former(payload, self._app)):
            earlier = mapping.digest(job, self.task_type, former)
            stored = self._app.board.get(f"{stem}-{earlier}")
            if stored and self._signature.stands_for(stored.payload, former, self._app):
                digest = earlier
        return self._build(payload, depends_on, task_id=f"{stem}-{digest}", parent_id=job)

    def _task(self, args: Sequence[Any], kwargs: Mapping[str, Any], **fields: Any) -> Task:
        return self._build(*self._signature.encode(args, kwargs, self._app), **fields)

    def _build(self, payload: dict[str, Any], depends_on: list[str], **fields: Any) -> Task:
        fields = self._options | fields
        if depends_on:
            fields["depends_on"] = [*depends_on, *fields.get("depends_on", ())]
        return Task(task_type=self.task_type, payload=payload, **fields)

    @cached_property
    def _signature(self) -> Signature:
        """Built at first use, so that the module has had time to define the annotated types."""
        return Signature(self._function, self.task_type)

    def _handler(self) -> Callable[[Task], Any]:
        """The function as a worker calls it. Raises InvalidInput if it cannot be served."""
        return serving.handler(self._app, self._function, self._signature, self.task_type)


def _checked(task_type: str, options: TaskOptions) -> dict[str, Any]:
    if unknown := options.keys() - TaskOptions.__annotations__.keys():
        known = ", ".join(TaskOptions.__annotations__)
        raise InvalidInput(f"{min(unknown)!r} is not an option of a task; use one of {known}")
    try:
        sample = Task.model_validate({"task_type": task_type, **options})
    except ValidationError as error:
        raise InvalidInput(f"the options of {task_type}: {describe(error)}") from None
    return {name: getattr(sample, name) for name in options}


def _calls(iterables: Sequence[Iterable[Any]]) -> Iterator[tuple[Any, ...]]:
    if not iterables or not all(isinstance(each, Iterable) for each in iterables):
        raise InvalidInput("map takes a list or another iterable of inputs; for one, use submit")
    if any(isinstance(each, str | bytes) for each in iterables):
        raise InvalidInput("map would take each character of a string for an input; pass a list")
    if len(lengths := {len(each) for each in iterables if isinstance(each, Sized)}) > 1:
        raise InvalidInput(
            f"the lists have {min(lengths):,} and {max(lengths):,} items; make them equally long"
        )
    return zip(*iterables, strict=False)  # one may be endless, like itertools.repeat


def _tasks(
    make: Callable[[tuple[Any, ...]], Task], calls: Iterable[tuple[Any, ...]]
) -> Iterator[Task]:
    """A task for each call. An error says which of the inputs it concerns."""
    for index, args in enumerate(calls):
        try:
            task = make(args)
        except InvalidInput as error:
            shown = reprlib.repr(args[0] if len(args) == 1 else args)
            raise InvalidInput(f"the input at index {index}, {shown}: {error}") from None
        yield task
