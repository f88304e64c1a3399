"""Deciding how a worker's runners start, and taking what they need from the program."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard
from swarm.worker import channel
from swarm.worker.console import Console, consoles_paused
from swarm.worker.log_records import LoggingCopy, our_levels
from swarm.worker.runner.files import OpenFiles
from swarm.worker.settings import Settings

# Once these have started their threads, they wait for them for ever in a fork.
_UNSAFE_IN_FORKS = ("grpc", "jax", "polars", "tensorflow")
_ordinals = count()
_log = logging.getLogger("swarm.worker")


def prepare(board: TaskBoard, settings: Settings, obstacle: str = "") -> tuple[Settings, Console]:
    """The settings for one run, and the console that shows its output in this process.

    `obstacle` is the text of a NotTransferred that ended an earlier try before it began any task.
    """
    settings = replace(settings, log_levels=our_levels(), ordinal=next(_ordinals))
    routes, method = settings.routes, settings.start_method
    channel.flush_output()  # what the program has printed comes before what handlers print
    if not routes.has_handlers:
        return replace(settings, start_method=method or "fork"), Console()
    if settings.owns_process and method != "fork" and not routes.handlers:
        return replace(settings, start_method="spawn"), Console()
    from swarm.worker.snapshot import Snapshot

    copy = LoggingCopy(is_empty=settings.owns_process)
    snapshot, console = Snapshot(board, routes.handlers, copy), Console(copy.handlers)
    if obstacle:
        _excuse_forking(obstacle, method)
    elif method != "fork":
        try:
            settings = replace(settings, snapshot=snapshot.pickled(), start_method="spawn")
            return replace(settings, routes=replace(routes, handlers={})), console
        except Exception as error:
            _excuse_forking(str(error), method)
    routes = routes.imported(board)
    snapshot.handlers = routes.handlers
    snapshot.find_generators()
    settings = replace(settings, routes=routes, snapshot=snapshot, open_files=OpenFiles())
    return replace(settings, start_method="fork"), console


def fork_program(settings: Settings, main: Callable[[bool], object]) -> int:
    """Fork with a user's files open. `main` is told whether it can use stdout and stderr."""
    with consoles_paused() as can_use_streams:
        if settings.open_files:
            settings.open_files.flush()  # or each child would write the buffered data again
        if can_use_streams:
            channel.flush_output()
        return channel.fork(partial(main, can_use_streams))


def _excuse_forking(obstacle: str, method: str | None) -> None:
    cause = f"the handlers cannot go to a fresh process: {obstacle}"
    if method == "spawn":
        raise InvalidInput(f"{cause}; leave out start_method, and they are forked") from None
    level, text = logging.INFO, f"runners are forks, since {cause}"
    if loaded := [name for name in _UNSAFE_IN_FORKS if name in sys.modules]:
        level = logging.WARNING
        text += (
            f". A task that uses {loaded[0]} may hang there; if yours do, make that object inside "
            "the function, or in a module that it imports"
        )
    _log.log(level, "%s", text, extra={"event": "forking"})
