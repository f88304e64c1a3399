"""The app: a board, and the functions that its workers may run."""

import inspect
import linecache
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from swarm._operations import jobs
from swarm._operations.waiting import say
from swarm._rules.transitions import DEFAULT_CLAIM_TIMEOUT
from swarm._util.validation import Duration, check_name, names
from swarm.app import programs, steps
from swarm.app.changes import source
from swarm.app.changes.rebinding import Watch
from swarm.app.changes.rules import OnChange
from swarm.app.function import TaskFunction
from swarm.app.handles import Handle, Job, found_by_id
from swarm.app.mapping import Mapped
from swarm.app.programs import Declarer
from swarm.app.signature import Signature
from swarm.app.unnamed import Ties
from swarm.app.waiting import refuse_put_off, until_drained
from swarm.errors import InvalidInput, InvalidState, NotFound
from swarm.task import Task, TaskOptions
from swarm.task_board import TaskBoard, store_of

if TYPE_CHECKING:
    from swarm.worker import Worker
    from swarm.worker.background import BackgroundWorker

P = ParamSpec("P")
R = TypeVar("R")


class _Options(TaskOptions, total=False):
    task_type: str | None
    on_change: OnChange


class _TimedOptions(_Options, total=False):
    cron: str | None
    every: Duration | None
    timezone: str | None


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> TaskFunction[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> TaskFunction[P, R, R]: ...


class App:
    """Functions that run as tasks of one board.

    The board stores only a function's name and its arguments, as JSON. A worker runs nothing but
    what its own app has registered.

    Args:
        board: A board, or its directory, which is opened or created at first use.
        durability: As for `TaskBoard`, if `board` is a directory.
        claim_timeout: Likewise.
    """

    def __init__(
        self,
        board: str | os.PathLike[str] | TaskBoard,
        *,
        durability: Literal["power", "process"] = "power",
        claim_timeout: Duration = DEFAULT_CLAIM_TIMEOUT,
    ) -> None:
        if not isinstance(board, str | os.PathLike | TaskBoard) or board == "":
            raise InvalidInput(f"an App needs a board or its directory, not {board!r:.80}")
        self._board = board if isinstance(board, TaskBoard) else Path(board).expanduser().absolute()
        self._settings: dict[str, Any] = {"durability": durability, "claim_timeout": claim_timeout}
        self._left: list[TaskBoard | Path] = []  # the boards that it was moved from
        self._steps: dict[str, tuple[str, str]] = {}  # where each is defined
        self._opening = threading.Lock()
        self._functions: dict[str, TaskFunction[..., Any, Any]] = {}
        self._workers: list[BackgroundWorker] = []
        self._watches: list[Watch] = []
        self._declarer = Declarer(programs.Program.of_scope(sys._getframe(1).f_globals))
        self._ties = Ties()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle an app by name if it is in an importable module, as a function is.

        Any other app is pickled with its functions, which requires cloudpickle.
        """
        origins = [_origin(each._function) for each in self._functions.values()]
        modules = sorted({module for module, _ in origins})
        if all(m != "__main__" and m in sys.modules and "<" not in name for m, name in origins):
            for module in modules:
                for name, value in vars(sys.modules[module]).items():
                    if value is self:
                        return _import_app, (modules, module, name, self._board)
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        for function in self._functions.values():
            # Resolve the annotations now, since the names that they refer to are not pickled.
            function._handler()
        local: dict[str, Any] = {"_opening": None, "_workers": [], "_watches": []}
        return vars(self) | local | {"_cells": source.cells()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A notebook's sources are in no file, and the digest of its code needs them.
        linecache.cache.update(state.pop("_cells"))
        vars(self).update(state, _opening=threading.Lock())

    @property
    def board(self) -> TaskBoard:
        """The board. Assign another, as a test might, to move the app there until it is closed."""
        while self._left and isinstance(self._board, TaskBoard) and store_of(self._board).closed:
            self._board = self._left.pop()
        if isinstance(board := self._board, TaskBoard):
            return board
        with self._opening:
            if not isinstance(self._board, TaskBoard):
                self._board = TaskBoard(self._board, **self._settings)
            return self._board

    @board.setter
    def board(self, board: TaskBoard) -> None:
        self._left.append(self._board)
        self._board = board

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> TaskFunction[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> TaskFunction[P, R, R]: ...
    @overload
    def task(
        self, /, *, batch: int, **options: Unpack[_Options]
    ) -> Callable[[Callable[..., Any]], TaskFunction[..., Any, Any]]: ...
    @overload
    def task(self, /, **options: Unpack[_TimedOptions]) -> _Decorator: ...
    def task(
        self,
        function: Any = None,
        /,
        *,
        task_type: str | None = None,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | None = None,
        on_change: OnChange = "stop",
        batch: int | None = None,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Register a plain or async function, as `@app.task` or `@app.task(max_retries=2)`.

        Args:
            task_type: The type of its tasks; by default the function's name. Only this program
                runs its calls, unless you give the type.
            cron: With `every` and `timezone`, as for `TaskBoard.schedule`. The schedule has the
                name of the task type, and is declared whenever the app's workers start.
            on_change: The default for its named maps. See `TaskFunction.map`.
            batch: For a function that takes a list and returns a list or an array. It is mapped
                over single inputs, and called with up to this many at once.
            options: Fields for each of its tasks.
        """
        timing = {"cron": cron, "every": every, "timezone": timezone}
        timing = {name: value for name, value in timing.items() if value is not None}

        def register(function: Callable[..., Any]) -> TaskFunction[..., Any, Any]:
            name, is_shared = self._check_task_type(function, task_type), task_type is not None
            self._functions[name] = TaskFunction(
                self, function, name, options, is_shared, on_change, batch
            )
            self._declarer.timings[name] = timing
            return self._functions[name]

        return register if function is None else register(function)

    @overload
    def step(self, function: Callable[P, R], /) -> Callable[P, R]: ...
    @overload
    def step(self, /, *, name: str) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
    def step(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Make a plain or async function a step, as `@app.step` or `@app.step(name="draft")`.

        Inside a task its result is stored, and is returned without a call when the task runs
        again. Outside a task it is an ordinary function.
        """
        if function is None:
            return partial(self.step, name=name)
        if not callable(function) or (name is None and not hasattr(function, "__name__")):
            raise InvalidInput(f"@app.step takes a function with a name, not {function!r:.80}")
        name = check_name(function.__name__ if name is None else name, "a step's name")
        if self._steps.setdefault(name, _origin(function)) != _origin(function):
            raise InvalidInput(
                f"the step {name!r} is {'.'.join(self._steps[name])}; give one of the two "
                "another name, with name="
            )
        return steps.step(function, name)

    def handle(self, task_id: str) -> Handle[Any]:
        """The handle of a task that any process has submitted. Raises NotFound."""
        mapped = Mapped()
        return Handle(self, found_by_id(self, mapped, task_id).task.task_id, mapped)

    def job(self, name: str) -> Job[Any]:
        """All the tasks that any call has posted under this name, oldest first.

        Raises NotFound.
        """
        mapped, store = Mapped(), store_of(self.board)
        mapped.task_ids = list(mapped.carriers.learn(store, check_name(name, "a job's name")))
        if not mapped.task_ids and not store.read(lambda view: jobs.is_known(view, name)):
            raise NotFound(f"no job is named {name!r:.220}; names are exact, and case matters")
        return Job(self, name, mapped)

    def handlers(self) -> dict[str, Callable[[Task], Any]]:
        """The functions as handlers for a `Worker`, a `SwarmAgent` or `run_inline`.

        It also declares their schedules, and ends those that the code no longer has. Raises
        InvalidInput for a function that cannot be served.
        """
        if not self._functions:
            raise InvalidInput("the app has no functions; register one with @app.task")
        handlers = {name: function._handler() for name, function in self._functions.items()}
        board, types = self.board, self._task_types()
        self._declarer.declare(board, {types[name]: each for name, each in self._functions.items()})
        jobs.cancel_unattended(store_of(board))
        for line in programs.passed_over(board, types):
            say(line)
        return {types[name]: handler for name, handler in handlers.items()}

    @contextmanager
    def workers(
        self, processes: int | None = None, *, drain: bool = True, **options: Any
    ) -> Iterator[None]:
        """Run the functions in supervised processes for the length of a `with` block.

        If the block raises, as on Ctrl-C, running tasks are stopped and go back to the board. What
        is left of an unnamed map is cancelled.

        Args:
            processes: How many processes run functions; by default one for each CPU.
            drain: At the block's end, wait for all the app's tasks that are due. Otherwise wait
                only for those that are running.
            options: Those of `Worker`, such as `concurrency`, `timeout` and `max_memory`.
        """
        from swarm.worker.runtime import Worker, check_options

        check_options(options)
        count = (os.cpu_count() or 1) if processes is None else processes
        handlers = self.handlers()
        if options.get("types"):
            own = self._task_types()
            options["types"] = [own.get(name, name) for name in names(options["types"])]
        worker = Worker(self.board, handlers, processes=count, **options)

        def finish() -> None:
            if drain:
                types, labels = options.get("types") or handlers, options.get("labels")
                until_drained(worker.board, worker.agent_id, types, labels, self._check_workers)

        with (
            self._ties.block(self.board) if drain else nullcontext(),
            self._serving(worker, finish),
        ):
            yield
            finish()

    @contextmanager
    def _moved_to(self, board: TaskBoard) -> Iterator[None]:
        own, self._board = self._board, board
        try:
            yield
        finally:
            self._board = own

    @contextmanager
    def _serving(self, worker: "Worker", finish: Callable[[], None]) -> Iterator[None]:
        """Run a worker for the block. Waiting on this app's handles raises if it dies."""
        from swarm.worker.background import BackgroundWorker

        def restart(changed: str, readers: list[Callable[..., Any]]) -> None:
            finish()
            types = [each._type_on_board() for each in functions if each._function in readers]
            refuse_put_off(worker.board, types, began, changed)
            background.restart()

        functions, began = self._functions.values(), time.time()
        with BackgroundWorker(worker) as background:
            self._watches.append(watch := Watch((each._function for each in functions), restart))
            self._workers.append(background)
            try:
                yield
                watch.end_run()
            finally:
                self._watches.remove(watch)
                self._workers.remove(background)

    def _has_board(self) -> bool:
        return isinstance(self._board, TaskBoard) or self._board.is_dir()

    def _task_types(self) -> dict[str, str]:
        """By name, the type of each function's tasks on this board."""
        return {name: function._type_on_board() for name, function in self._functions.items()}

    def _check_workers(self) -> bool:
        for background in list(self._workers):
            background.check()
        return bool(self._workers)

    def _signature_of(self, task_type: str) -> Signature | None:
        function = self._functions.get(task_type) or self._functions.get(task_type.split("@")[0])
        return function._signature if function else None

    def _check_task_type(self, function: object, task_type: str | None) -> str:
        """Return the function's task type, after checking that no other function has it.

        A function may be defined again, as in a notebook.
        """
        if not callable(function) or isinstance(function, type):
            raise InvalidInput(
                f"@app.task takes a function, not {function!r:.80}; give options by keyword, "
                'as in @app.task(task_type="name")'
            )
        name = getattr(function, "__name__", "<lambda>") if task_type is None else task_type
        if name == "<lambda>":
            raise InvalidInput('this function has no name; give it one with task_type="name"')
        if self._workers:
            raise InvalidState(f"the workers are running without {name}; define it before them")
        known = self._functions.get(check_name(name, "a task type"))
        if known and not _redefines(function, known._function):
            raise InvalidInput(
                f"the task type {name!r} belongs to {'.'.join(_origin(known._function))}; "
                "give one of the two another, with task_type="
            )
        return name


def _import_app(modules: list[str], module: str, name: str, board: TaskBoard | Path) -> App:
    for each in modules:  # importing each module registers its functions
        import_module(each)
    app: App = getattr(sys.modules[module], name)
    app._board = board  # it may have been moved since it was imported
    return app


def _redefines(new: Any, old: Any) -> bool:
    """Whether `new` is a new definition of `old`, and not a different function.

    Two closures from one `def`, or the methods of two objects, are different functions.
    """
    code, old_code = (getattr(inspect.unwrap(each), "__code__", None) for each in (new, old))
    return _origin(new) == _origin(old) and (code is None or code is not old_code or new == old)


def _origin(function: object) -> tuple[str, str]:
    return getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
