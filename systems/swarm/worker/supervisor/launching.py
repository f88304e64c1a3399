"""Starting a runner: as a fork of the supervisor, or as a new interpreter ("spawn")."""

import io
import os
import pickle
import signal
import socket
import sys
from typing import Any, NoReturn

from swarm.errors import InvalidInput, SwarmError
from swarm.task_board import TaskBoard
from swarm.worker import channel, process_tree
from swarm.worker.reports import Imported, ImportFailed
from swarm.worker.runner import shutdown
from swarm.worker.runner.capture import Pipe
from swarm.worker.runner.loop import Links, Runner
from swarm.worker.settings import Routes, Settings

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from swarm.worker.supervisor.launching import run_spawned; run_spawned()"
)


class Launcher:
    """Starts runner processes."""

    def __init__(self, board: TaskBoard, settings: Settings, run_id: str) -> None:
        self._board, self._settings, self._run_id = board, settings, run_id
        self._open_files = shutdown.OpenFiles()
        self.routes = settings.routes

    def fork(self, links: Links, capacity: int, *, is_extra: bool) -> int:
        def live() -> None:
            # Under the command, the inherited exit hooks are those of the handlers' modules. An
            # extra runner leaves them alone, as it exits while the others still need their files.
            shutdown.disown_parent(keep_exit_hooks=self._settings.owns_process and not is_extra)
            Runner(links, self._run_id).serve(self._board, self.routes, capacity)
            shutdown.shut_down(self._open_files)

        self._open_files.flush()
        return channel.fork(live)

    def spawn(self, links: Links, lock: int) -> int:
        """Start a new interpreter, which keeps `lock` open. Send it `spawn_message` first."""
        import subprocess

        fds = [lock, *(end.fileno() for end in links[:3]), *(fd for p in links.pipes for fd in p)]
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        facts = ",".join([self._run_id, *map(str, fds)])
        argv = [sys.executable, *flags, "-c", _BOOTSTRAP, facts, *map(str, sys.path)]

        def execute() -> NoReturn:
            signal.pthread_sigmask(signal.SIG_BLOCK, process_tree.STOP_SIGNALS)
            for fd in fds:
                os.set_inheritable(fd, True)
            os.execv(sys.executable, argv)

        return channel.fork(execute)

    def spawn_message(self, capacity: int) -> bytes:
        return pickled_for_spawn((sys.argv, self._board, self.routes, capacity))


def run_spawned() -> None:
    """The main function of a spawned runner."""
    run_id, *numbers = sys.argv[1].split(",")
    fds = list(map(int, numbers))
    for fd in fds:
        os.set_inheritable(fd, False)
    work, permits, interrupts = (socket.socket(fileno=fd) for fd in fds[1:4])
    runner = Runner(Links(work, permits, interrupts, (Pipe(*fds[4:6]), Pipe(*fds[6:8]))), run_id)
    routes: Routes
    try:
        sys.argv[:], board, routes, capacity = pickle.loads(runner.receive())
        routes = routes.imported(board)
    except Exception as error:
        cause = f"a runner cannot import the handlers: {type(error).__name__}: {error}"
        reason = error if isinstance(error, SwarmError) else InvalidInput(cause)
        runner.announce(ImportFailed(pickle.dumps(reason)))
    else:
        runner.announce(Imported(routes.handled_types, routes.warnings))
        runner.serve(board, routes, capacity)


def pickled_for_spawn(value: object) -> bytes:
    """Pickle `value`. Raises InvalidInput if a new interpreter could not import what it needs."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidInput(
            f'with start_method="spawn", each runner imports the handlers itself, and could not: '
            f'{error}; define them at the top level of a module, or use start_method="fork"'
        ) from None
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError(f"{value!r} is defined in the main script")
        return NotImplemented
