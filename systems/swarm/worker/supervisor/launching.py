"""Starting a runner, in the cheapest way that is right for it. runner/start.py is the other end."""

import os
import sys
from functools import partial
from importlib.util import find_spec
from itertools import count

from swarm._storage import Presence
from swarm.task_board import TaskBoard
from swarm.worker import channel
from swarm.worker.runner import start
from swarm.worker.runner.loop import Links
from swarm.worker.settings import Settings
from swarm.worker.starting import fork_program


class Launcher:
    """Starts runner processes. `routes` gains the types that the first of them reports."""

    def __init__(self, board: TaskBoard, settings: Settings, presence: Presence) -> None:
        self._board, self._settings, self._presence = board, settings, presence
        self._ordinals = count()
        self.routes = settings.routes
        # Apple's libraries are not safe after any fork.
        self._forks_are_fresh = settings.owns_process and sys.platform == "linux"

    def start(
        self, capacity: int, number: int, waits_address: str, loads_handlers: bool, links: Links
    ) -> int:
        settings, run_id = self._settings, self._presence.run_id
        orders = start.Orders(
            self._board, settings, run_id, capacity, number, next(self._ordinals), waits_address
        )
        # Runners share the presence lock, in case the watchdog is killed with the supervisor.
        lock = os.dup(self._presence.fileno())
        try:
            if not loads_handlers:
                return channel.fork(partial(start.run_programs, links, orders, self.routes))
            if settings.inherited:
                return fork_program(settings, partial(start.run_inherited, links, orders))
            if self._forks_are_fresh and find_spec("_ctypes"):
                return channel.fork(partial(start.run_fresh, links, orders))
            fds = [lock, *(end.fileno() for end in links[:3]), *links.pipes[0], *links.pipes[1]]
            return channel.spawn(start.run_spawned, fds, orders)
        finally:
            os.close(lock)
