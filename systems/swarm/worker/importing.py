"""Importing handlers that are given by name, in each runner or, under "fork", once."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from typing import Any

from swarm._execution.handlers import Handlers
from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard
from swarm.worker.log_records import all_loggers, is_ours

Importer = Callable[[TaskBoard], Handlers]


def import_handlers(names: Mapping[str, str], _: TaskBoard | None = None) -> Handlers:
    """Import each type's `MODULE:FUNCTION`. With `names` bound, this is an Importer."""
    return {
        task_type: import_object(name, f"the handler {task_type}={name}")
        for task_type, name in names.items()
    }


def import_app(name: str, board: TaskBoard) -> Handlers:
    """Import an App, and move it to `board`. It is known by its methods: `App` is a layer above."""
    app = import_object(name, f"--app {name}")
    if not hasattr(type(app), "handlers"):
        raise InvalidInput(
            f"--app {name} is a {type(app).__name__}; name the variable that holds a swarm.App"
        )
    app.board = board
    handlers: Handlers = app.handlers()
    return handlers


def import_agent(name: str, board: TaskBoard) -> Handlers:
    from swarm.agents import agent_handlers

    return agent_handlers(board, name)


def import_object(name: str, what: str) -> Any:
    """Import `MODULE:NAME`, looking in the current directory too. Raises InvalidInput."""
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise InvalidInput(f"{what} is not of the form MODULE:NAME")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with preserving_our_loggers():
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
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        where = getattr(module, "__file__", None) or module_name
        raise InvalidInput(f"{what}: {where} has no {attribute!r}") from None


@contextmanager
def preserving_our_loggers() -> Iterator[None]:
    """`logging.config` disables every logger that it is not told about. Undo that for swarm's."""
    enabled = [logger for logger in all_loggers() if is_ours(logger) and not logger.disabled]
    try:
        yield
    finally:
        for logger in enabled:
            logger.disabled = False
