"""A function that an app has registered: called directly, submitted, or mapped over inputs."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from copy import copy
from functools import cached_property, partial, update_wrapper
from itertools import repeat
from pathlib import Path
from typing import Any, Generic, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import ValidationError

from swarm._execution.context import call_directly
from swarm._execution.replay import current_scope
from swarm._operations import jobs
from swarm._util.validation import check_name, describe
from swarm._values.codec import HasBoard, Sharing
from swarm.app import mapping, programs, steps
from swarm.app.changes import code
from swarm.app.changes.rules import OnChange, Policy, check_policy
from swarm.app.chunking import Call, check_size, option_against
from swarm.app.handles import Handle, Job
from swarm.app.host import Host
from swarm.app.mapping import Mapped
from swarm.app.programs import Program
from swarm.app.serving import Server
from swarm.app.signature import Signature
from swarm.app.unnamed import Tie
from swarm.errors import InvalidInput
from swarm.task import Task, TaskOptions, new_id
from swarm.task_board import store_of

P = ParamSpec("P")
Returned = TypeVar("Returned")  # by a direct call: for an async function, a coroutine
R = TypeVar("R")
A = TypeVar("A")
A_contra = TypeVar("A_contra", contravariant=True)

_Inputs = Iterable[Any]
# An argument that stands for other tasks' results.
Pending = Handle[Any] | Job[Any] | list[Handle[Any]] | list[Job[Any]] | dict[str, Handle[Any]]


class _MapOptions(TypedDict, total=False):
    job: str | None
    chunk: int | None
    on_change: OnChange | None
    rerun: bool
    retry_failed: bool
    cancel_dropped: bool


class _TakesOne(Protocol[A_contra]):
    def __call__(self, argument: A_contra, /) -> object: ...


class TaskFunction(Generic[P, Returned, R]):
    """A function registered with `@app.task`. Calling it directly runs it in this process."""

    def __init__(
        self,
        app: Host,
        function: Callable[P, Returned],
        task_type: str,
        options: TaskOptions,
        is_shared: bool,
        on_change: OnChange,
        batch: int | None,
    ) -> None:
        """With `is_shared`, the type was given by the user, and any program may run its tasks."""
        update_wrapper(self, function, updated=())
        self._app, self._function, self.task_type = app, function, task_type
        self._options, self._on_change = _checked(task_type, options), check_policy(on_change)
        self._batch = None if batch is None else check_size(batch, "batch", self._options)
        self._program, self._is_shared = Program.of(function), is_shared
        self._types: dict[Path, str] = {}  # by board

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
        for watch in self._app._watches:
            watch.before_post(self._function, is_map=False)
        board, task = self._app.board, self.as_task(*args, **kwargs)
        if scope := current_scope():
            return Handle(self._app, steps.submit(scope, board, task, self._signature))
        return Handle(self._app, board.post(task))

    def as_task(self, /, *args: P.args, **kwargs: P.kwargs) -> Task:
        """The task that `submit` would post, for a follow-up, a schedule or a batch."""
        arguments = self._signature.bind(args, kwargs)
        return self._build(*self._signature.encode(arguments, self._app))

    @overload
    def map(
        self: _TakesOne[A],
        inputs: Iterable[A] | Iterable[Handle[A]],
        /,
        **options: Unpack[_MapOptions],
    ) -> Job[R]: ...
    @overload
    def map(
        self, a: _Inputs, b: _Inputs, /, *more: _Inputs, **options: Unpack[_MapOptions]
    ) -> Job[R]: ...
    def map(
        self: Any,
        /,
        *iterables: Iterable[Any],
        job: str | None = None,
        chunk: int | None = None,
        on_change: OnChange | None = None,
        rerun: bool = False,
        retry_failed: bool = False,
        cancel_dropped: bool = False,
    ) -> Job[R]:
        """Post a task for each input, a thousand at a time. As with the built-in `map`, each
        further iterable gives a further argument.

        Args:
            job: A name under which the job resumes. An input that the job already has, from any
                earlier call, is not posted again, and equal inputs share one task.
            chunk: How many inputs go into one task, which is much faster for quick calls. Each
                input keeps its own handle, result, failure and retries.
            on_change: What to do if the code or a file behind a stored result has changed: "stop"
                raises StaleResults, "rerun" computes those again, and "keep" reuses them. By
                default as in `App.task`.
            rerun: Run all these inputs again.
            retry_failed: Run again those of these inputs that failed or were cancelled.
            cancel_dropped: Cancel the job's waiting tasks that are not among these inputs.
        """
        if taken := {"task_id", "parent_id", "unique"} & self._options.keys():
            raise InvalidInput(f"a map cannot use the option {min(taken)}; name it with job=")
        calls, policy = _calls(iterables), check_policy(on_change or self._on_change)
        # Reading these runs none of the user's code, which could change an array between calls.
        are_inert = all(type(each) in (list, tuple, range, repeat) for each in iterables)
        encoded = partial(self._encoded, calls, Sharing(self._app) if are_inert else self._app)
        for watch in self._app._watches:
            watch.before_post(self._function, is_map=True)
        option, size = ("batch", self._batch or 1) if chunk is None else ("chunk", chunk)
        size = check_size(size, option, self._options)
        if job is None:
            if retry_failed or cancel_dropped:
                raise InvalidInput("only a named job resumes; give it a name with job=")
            return self._map_once(encoded(lambda _: ""), size)  # type: ignore[no-any-return]
        name = check_name(job, "a job's name")
        programs.claim_job(
            self._app.board, name, self.task_type, self._type_on_board(), self._program
        )
        if steps.is_repeat(self._app.board, self.task_type, name):
            rerun = retry_failed = False
        signature, app, id_of = self._signature, self._app, mapping.ids_in(name, self.task_type)

        def former(payload: dict[str, Any]) -> tuple[str, Callable[[Task], bool]] | None:
            old = signature.former(payload, app)
            return old and (id_of(old), lambda task: signature.stands_for(task.payload, old, app))

        posted = encoded(lambda payload: id_of(signature.identity(payload)))
        options = Policy(policy, rerun, retry_failed, cancel_dropped)
        digest = code.of(self._function, signature.hints)
        function = mapping.Function(self.task_type, digest, size, former)
        mapped = mapping.post(app.board, name, posted, options, function)
        steps.adopt(name, mapped)
        return self._job(name, mapped, size)  # type: ignore[no-any-return]

    def _map_once(self, encoded: Iterator[Call], size: int) -> Job[R]:
        board = self._app.board
        if scope := current_scope():  # such a map outlives the process that ran it
            return self._job(*steps.map_once(scope, board, encoded, self._signature, size), size)
        name = f"{mapping.stem(self.task_type)}-{new_id()}"
        mapped = Mapped(tie=(tie := Tie(board, name)))
        jobs.cancel_unattended(store_of(board))
        self._app._ties.add(tie)
        try:
            mapping.post_unnamed(board, name, encoded, size, mapped)
        except BaseException:  # the caller gets no Job, so nobody could collect what was posted
            tie.abandon(by_block=True)
            raise
        return self._job(name, mapped, size)

    def _job(self, name: str, mapped: Mapped, size: int) -> Job[R]:
        mapped.could_chunk = size == 1 and not option_against(self._options)
        return Job(self._app, name, mapped)

    def _encoded(
        self, calls: Iterable[tuple[Any, ...]], at: HasBoard, id_of: Callable[[dict[str, Any]], str]
    ) -> Iterator[Call]:
        """Neighbours that wait for the same tasks have one template. An error names its input."""
        bind, encode, last_taken = self._signature.bind, self._signature.encode, list[str]()
        template = self._build({}, [])
        for index, args in enumerate(calls):
            try:
                payload, depends_on = encode(bind(args, {}), at)
            except InvalidInput as error:
                shown = reprlib.repr(args[0] if len(args) == 1 else args).replace("\n", " ")
                raise InvalidInput(f"the input at index {index}, {shown}: {error}") from None
            if depends_on != last_taken:
                template, last_taken = self._build({}, depends_on), depends_on
            yield id_of(payload), payload, template

    def _build(self, payload: dict[str, Any], depends_on: list[str]) -> Task:
        fields = dict(self._options)
        if depends_on:
            fields["depends_on"] = [*dict.fromkeys(depends_on), *fields.get("depends_on", ())]
        return Task(task_type=self._type_on_board(), payload=payload, **fields)

    def _type_on_board(self) -> str:
        """`task_type`, unless another program on the app's board has a function of that name."""
        if self._is_shared or not self._app._has_board():
            return self.task_type
        board = self._app.board
        if board.storage_path not in self._types:
            self._types[board.storage_path] = programs.task_type(
                board, self.task_type, self._program
            )
        return self._types[board.storage_path]

    @cached_property
    def _signature(self) -> Signature:
        """Built at first use, so that the module has had time to define the annotated types."""
        return Signature(self._function, self.task_type, is_batch=bool(self._batch))

    def _handler(self) -> Callable[[Task], Any]:
        """The function as a worker calls it. Raises InvalidInput if it cannot be served."""
        return Server(self._app, self._function, self._signature, self._batch).handler()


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
