"""Deciding how a worker's runners start, and taking what they need from the program."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard
from swarm.worker import channel
from swarm.worker.console import Console, consoles_paused
from swarm.worker.log_records import LoggingCopy, our_levels
from swarm.worker.runner.forked import Inheritance
from swarm.worker.settings import Settings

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
    console = Console(copy.handlers)
    if method != "fork" and not obstacle:
        try:
            data, needs_trial = Snapshot(board, routes.handlers, copy).pickled(method == "spawn")
        except Exception as error:
            obstacle = str(error) or type(error).__name__
        else:
            settings = replace(settings, routes=replace(routes, handlers={}), start_method="spawn")
            return replace(settings, snapshot=data, needs_trial=needs_trial), console
    if method == "spawn":
        raise InvalidInput(
            f"the handlers cannot go to a fresh process: {obstacle}; leave out start_method, and "
            "they are forked"
        )
    cause = f"the handlers cannot go to a fresh process: {obstacle}" if obstacle else "you asked"
    _log.info("runners are forks, since %s", cause, extra={"event": "forking"})
    settings = replace(settings, routes=routes.imported(board), start_method="fork")
    return replace(settings, inherited=Inheritance(copy, cause)), console


def fork_program(settings: Settings, main: Callable[[bool], object]) -> int:
    """Fork with a user's files open. `main` is told whether it can use stdout and stderr."""
    with consoles_paused() as can_use_streams:
        if settings.inherited:
            settings.inherited.files.flush()  # or each child would write the buffered data again
        if can_use_streams:
            channel.flush_output()
        return channel.fork(partial(main, can_use_streams))
