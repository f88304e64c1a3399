"""A runner's life: it is started, gets its handlers, serves until it is retired, and exits."""

import pickle
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

from swarm._execution.working_directory import working_directory
from swarm.errors import InvalidInput, SwarmError
from swarm.task_board import TaskBoard
from swarm.worker import channel, log_records
from swarm.worker.runner import heap
from swarm.worker.runner.concurrency import start_helper
from swarm.worker.runner.loop import Orders, Runner
from swarm.worker.settings import Routes


def launch(fds: list[int], orders: Orders, loads_handlers: bool) -> int:
    """In the supervisor: start a runner in the cheapest way that is right, and return its pid."""
    from swarm.worker.runner.forked import fork_program

    settings = orders.settings
    if not loads_handlers:
        return channel.fork(lambda: _run_programs(fds, orders))
    if settings.inherited:
        return fork_program(settings, lambda can_use_streams: _run(fds, orders, can_use_streams))
    # Apple's libraries are not safe after any fork.
    if settings.owns_process and sys.platform == "linux" and find_spec("_ctypes"):
        return channel.fork(lambda: _run_as_if_spawned(fds, orders))
    return channel.spawn(_run, fds, orders)


def _run_programs(fds: list[int], orders: Orders) -> None:
    """It calls no handler of the user's, and so has nothing to load or to clean up."""
    runner = Runner(fds, orders, can_use_streams=False)
    with log_records.diverting(runner.send_record, all_threads=True):
        runner.serve(orders.board, orders.settings.routes)


def _run_as_if_spawned(fds: list[int], orders: Orders) -> None:
    """A fork of a supervisor that has run none of the user's code is as good as a new interpreter.

    It ends with Python's real shutdown. `Py_Exit` does not unwind the supervisor's stack.
    """
    import ctypes

    _run(fds, orders, can_use_streams=False)
    ctypes.pythonapi.Py_Exit(0)


def _run(fds: list[int], orders: Orders, can_use_streams: bool = True) -> None:
    settings, inherited = orders.settings, orders.settings.inherited
    if inherited:
        inherited.take_over(settings)
    log_records.set_levels(settings.log_levels)
    runner = Runner(fds, orders, can_use_streams)
    if inherited and inherited.unsafe_libraries:
        start_helper(lambda: runner.send("broken", pickle.dumps(inherited.await_hang())))
    with log_records.diverting(runner.send_record, all_threads=True):
        try:
            board, routes = _load(runner, orders)
        except Exception as error:
            cause = f"a runner cannot load the handlers: {type(error).__name__}: {error}"
            reason = error if isinstance(error, SwarmError) else InvalidInput(cause)
            runner.send("broken", pickle.dumps(reason))
            return
        with suppress(ConnectionError):
            runner.send("ready", routes.handled_types)
        if orders.capacity > 1:
            working_directory.keep_tasks_apart()
        runner.serve(board, routes)
    if inherited:
        inherited.shut_down()


def _load(runner: Runner, orders: Orders) -> tuple[TaskBoard, Routes]:
    board, settings = orders.board, orders.settings
    routes, inherited = settings.routes, settings.inherited
    if settings.snapshot:
        from swarm.worker.snapshot.program import restoring

        with restoring(settings.snapshot) as (board, handlers, loggers):
            routes = replace(routes, handlers=handlers).imported(board)
        loggers.install(runner.send_record)
    elif inherited:
        inherited.logging.install(runner.send_record)
    else:
        routes = routes.imported(board)
    generators = inherited.generators if inherited else heap.generators()
    heap.reseed(generators, settings.ordinal, orders.ordinal)
    return board, routes
