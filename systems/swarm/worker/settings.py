"""What a worker was asked to do, and which handler gets which task."""

import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, Self

from swarm._execution.handlers import Handler, Handlers, bind
from swarm._storage import Wanted
from swarm.errors import InvalidInput
from swarm.task import Task
from swarm.task_board import TaskBoard
from swarm.worker.log_records import all_loggers, is_ours

if TYPE_CHECKING:
    from swarm.worker.programs.handler import ExecProgram
    from swarm.worker.runner.forked import Inheritance

StartMethod = Literal["fork", "spawn"]
Importer = Callable[[TaskBoard], Handlers]


class NotTransferred(InvalidInput):
    """The handlers were pickled, and a fresh process could not unpickle them."""


@dataclass(frozen=True, kw_only=True)
class Routes:
    """A task goes to its own argv, else to its type's handler, else to the operator's program.

    Under "spawn" only runners call `imported`. The supervisor learns `handled_types` from them.
    """

    handlers: dict[str, Handler]
    importers: tuple[Importer, ...] = ()  # of more handlers; a later one overrides an earlier
    handled_types: tuple[str, ...] = ()
    program: Handler | None = None
    commands_land: bool = False
    commands: Handler | None = None

    @classmethod
    def of(cls, handlers: Mapping[str, Any] | None, importers: Sequence[Importer]) -> Self:
        if not isinstance(handlers, Mapping | None):
            raise InvalidInput("handlers must be a dict from task type to function")
        functions, importers = {}, list(importers)
        for kind, handler in (handlers or {}).items():
            if not isinstance(handler, str):
                functions[kind] = handler
            elif handler.startswith("__main__:"):  # which a fresh process never imports
                functions |= _import_handler(kind, handler)
            else:
                importers.append(partial(_import_handler, kind, handler))
        return cls(handlers=bind(functions), importers=tuple(importers))

    def imported(self, board: TaskBoard) -> Self:
        """A copy with the importers' handlers added."""
        handlers: dict[str, Handler] = {}
        for importer in self.importers:
            handlers |= bind(importer(board))
        handlers |= self.handlers
        for handler in handlers.values():
            handler.refuse_generator()
        return replace(self, handlers=handlers, importers=(), handled_types=tuple(handlers))

    def handler_for(self, task: Task) -> Handler:
        handler = self.program_for(task) or self.handlers.get(task.task_type)
        assert handler, "only tasks with a route are claimed"
        return handler

    def program_for(self, task: Task) -> Handler | None:
        if task.argv:  # never the worker's own program, which would not run the argv
            return self.commands
        return self.program if self.program and task.task_type not in self.handled_types else None

    def can_run(self, task: Task) -> bool:
        return task.task_type in self.handled_types or self.program_for(task) is not None

    @property
    def has_handlers(self) -> bool:
        return bool(self.handled_types or self.importers)

    @property
    def has_programs(self) -> bool:
        return bool(self.program or self.commands)

    @property
    def may_land(self) -> bool:
        """Whether it runs programs whose work lands, on a board that lands work."""
        return bool(self.program) or (bool(self.commands) and self.commands_land)

    def runnable(self, wanted: Wanted) -> Wanted:
        """Narrow a search to the tasks that `can_run` accepts."""
        if not self.commands:
            wanted = wanted.only(self.handled_types, argv=True)
        return wanted if self.program else wanted.only(self.handled_types, argv=False)

    def types_to_claim(self, asked: list[str] | None) -> list[str] | None:
        """The task types to claim, or None for all. Raises InvalidInput for one with no handler."""
        if self.has_programs:
            return asked
        if not self.handled_types:
            raise InvalidInput("a worker needs handlers, a program, or run_commands=True")
        if missing := [name for name in asked or () if name not in self.handled_types]:
            raise InvalidInput(f"there is no handler for the type {missing[0]!r}; add one")
        return asked or list(self.handled_types)


@dataclass(frozen=True, kw_only=True)
class Settings:
    agent_id: str
    routes: Routes
    types: list[str] | None  # as asked for
    labels: list[str]
    program: "ExecProgram | None"
    outage_after: int
    processes: int
    concurrency: int
    batch: int
    timeout: float | None
    grace: float
    max_memory: int | None
    max_tasks_per_process: int | None
    start_method: StartMethod | None  # `prepare` settles it, and sets the fields with defaults
    owns_process: bool  # the process exists to be this worker, and is not a user's own program
    log_levels: dict[str, int] = field(default_factory=dict)  # of swarm's loggers
    ordinal: int = 0  # how many workers the program started before this one
    snapshot: bytes | None = None  # for fresh runners, unless they only import their handlers
    needs_trial: bool = False  # whether they may well find that they cannot use it
    inherited: "Inheritance | None" = None  # for runners that are forks of the program


def _import_handler(kind: str, name: str, _: TaskBoard | None = None) -> Handlers:
    return {kind: _import_object(name, f"the handler {kind}={name}")}


def import_app(name: str, board: TaskBoard) -> Handlers:
    """Import an App, and move it to `board`. It is known by its methods: `App` is a layer above."""
    app = _import_object(name, f"--app {name}")
    if not hasattr(type(app), "handlers"):
        raise InvalidInput(
            f"--app {name} is a {type(app).__name__}; name the variable that holds a swarm.App"
        )
    app.board = board
    handlers: Handlers = app.handlers()
    return handlers


def _import_object(name: str, what: str) -> Any:
    """Import `MODULE:NAME`, looking in the current directory too. Raises InvalidInput."""
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise InvalidInput(f"{what} is not of the form MODULE:NAME")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    enabled = [logger for logger in all_loggers() if is_ours(logger) and not logger.disabled]
    try:
        module = import_module(module_name)
    except (Exception, SystemExit) as error:
        advice = ""
        if isinstance(error, ModuleNotFoundError) and module_name.startswith(error.name or "?"):
            advice = f"; name a module (no path, no .py) that is installed or in {os.getcwd()}"
        elif not isinstance(error, SyntaxError):
            place = traceback.extract_tb(error.__traceback__)[-1]
            advice = f" ({place.filename}, line {place.lineno})"
        raise InvalidInput(
            f"{what}: cannot import {module_name!r}: {type(error).__name__}: {error}{advice}"
        ) from None
    finally:
        for logger in enabled:  # `logging.config` disables those that it is not told about
            logger.disabled = False
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        where = getattr(module, "__file__", None) or module_name
        raise InvalidInput(f"{what}: {where} has no {attribute!r}") from None
