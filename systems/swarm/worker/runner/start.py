"""A runner's life: it gets its handlers, serves until it is retired, and exits."""

import os
import pickle
import socket
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from swarm._execution.working_directory import working_directory
from swarm._util import lock_waits
from swarm.errors import InvalidInput, SwarmError
from swarm.task_board import TaskBoard
from swarm.worker import log_records
from swarm.worker.reports import Broken, Imported
from swarm.worker.runner import generators
from swarm.worker.runner.capture import Pipe
from swarm.worker.runner.loop import Links, Runner
from swarm.worker.settings import Routes, Settings


class Orders(NamedTuple):
    """What a runner is told when it starts."""

    board: TaskBoard
    settings: Settings
    run_id: str
    capacity: int
    number: int  # from 1; no other runner of its kind has it while this one lives
    ordinal: int  # how many runners the worker started before it
    waits_address: str  # see lock_waits.py

    def runner(self, links: Links, can_use_streams: bool = False) -> Runner:
        os.environ[lock_waits.VARIABLE] = self.waits_address
        return Runner(links, self.run_id, self.number, can_use_streams)


def run_programs(links: Links, orders: Orders, routes: Routes) -> None:
    """In a fork that calls no handler of the user's, and so has nothing to load or to clean up."""
    runner = orders.runner(links)
    with log_records.diverting(runner.send_record, all_threads=True):
        runner.serve(orders.board, routes, orders.capacity)


def run_inherited(links: Links, orders: Orders, can_use_streams: bool) -> None:
    """In a fork of a process that has the handlers."""
    inherited = orders.settings.inherited
    assert inherited
    inherited.take_over(is_shared=orders.settings.processes > 1)
    runner = orders.runner(links, can_use_streams)
    runner.kept_files.inherited = inherited.files
    inherited.watch_for_hangs(lambda error: runner.announce(Broken(pickle.dumps(error))))
    _serve(runner, orders)
    inherited.shut_down()


def run_fresh(links: Links, orders: Orders) -> None:
    """In a fork of a supervisor that has run none of the user's code: as good as a new interpreter.

    It ends with Python's real shutdown. `Py_Exit` does not unwind the stack, which is the
    supervisor's.
    """
    import ctypes

    _serve(orders.runner(links), orders)
    ctypes.pythonapi.Py_Exit(0)


def run_spawned(fds: list[int], orders: Orders) -> None:
    """In a new interpreter. The first descriptor is the presence lock, which only stays open."""
    work, permits, interrupts = (socket.socket(fileno=fd) for fd in fds[1:4])
    links = Links(work, permits, interrupts, (Pipe(*fds[4:6]), Pipe(*fds[6:8])))
    log_records.set_levels(orders.settings.log_levels)
    _serve(orders.runner(links, can_use_streams=True), orders)


def _serve(runner: Runner, orders: Orders) -> None:
    with log_records.diverting(runner.send_record, all_threads=True):
        try:
            board, routes = _load(runner, orders)
        except Exception as error:
            cause = f"a runner cannot load the handlers: {type(error).__name__}: {error}"
            reason = error if isinstance(error, SwarmError) else InvalidInput(cause)
            runner.announce(Broken(pickle.dumps(reason)))
            return
        with suppress(ConnectionError):
            runner.announce(Imported(routes.handled_types))
        if orders.capacity > 1:
            working_directory.keep_tasks_apart()
        runner.serve(board, routes, orders.capacity)


def _load(runner: Runner, orders: Orders) -> tuple[TaskBoard, Routes]:
    settings = orders.settings
    board, routes, inherited = orders.board, settings.routes, settings.inherited
    if settings.snapshot:
        from swarm.worker.snapshot import restoring

        with restoring(settings.snapshot) as snapshot:
            board = snapshot.board
            routes = replace(routes, handlers=snapshot.handlers).imported(board)
        snapshot.logging.install(runner.send_record)
    elif inherited:
        inherited.logging.install(runner.send_record)
    else:
        routes = routes.imported(board)
    found = inherited.generators if inherited else generators.find()
    generators.reseed(found, settings.ordinal, orders.ordinal)
    return board, routes
