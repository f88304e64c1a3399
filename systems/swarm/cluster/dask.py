"""Board workers on a Dask cluster. Dask only places them: tasks and results stay on the board."""

import asyncio
import logging
import os
import pickle
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from swarm._storage import Wanted
from swarm._util.validation import Duration, names, to_seconds
from swarm.app import App
from swarm.errors import InvalidInput, NotFound, SwarmError
from swarm.task_board import TaskBoard
from swarm.worker.background import BackgroundWorker
from swarm.worker.console import log_to_stderr
from swarm.worker.runtime import Worker, check_options

try:
    import distributed
    from distributed.protocol.pickle import dumps
except ImportError as error:
    raise SwarmError("Dask is not installed; install swarm-board[dask]") from error

from swarm.cluster.dask_scaling import ScalingPlugin, metric_name, require_mount

__all__ = ["start_workers", "stop_workers"]

_RESTART_SECONDS = 5.0
_log = logging.getLogger("swarm.cluster")


def start_workers(
    client: distributed.Client,
    board: App | TaskBoard | str | os.PathLike[str],
    handlers: App | Mapping[str, Callable[..., Any] | str] | None = None,
    *,
    name: str = "swarm",
    stop_timeout: Duration = 30.0,
    **options: Any,
) -> None:
    """Run a `swarm.Worker` beside every worker of the cluster, present and future.

    The board must have the same path on every host. A handler is a function, or "module:function".
    An app can take the place of the handlers, or of the board too. An adaptive cluster then follows
    the board's work as well as Dask's own.

    `options` are those of `swarm.Worker`; `processes` defaults to the Dask worker's threads. A
    second call with the same `name` replaces the first. Raises if a present worker cannot start.
    """
    _require_blocking(client)
    check_options(options)
    app = None
    if isinstance(board, App):
        app, board = board, board.board
    if isinstance(handlers, App):
        app, handlers = handlers, None
    opened = board if isinstance(board, TaskBoard) else TaskBoard(board)
    path, handlers = str(opened.storage_path), dict(handlers or {})
    # Opaque to the scheduler, which need not have the handlers' modules.
    plan = dumps((opened, app, handlers, options))  # type: ignore[no-untyped-call]
    plugin = _Plugin(name, path, plan, to_seconds(stop_timeout, "stop_timeout"))
    try:
        client.register_plugin(plugin, name=name)  # type: ignore[no-untyped-call,unused-ignore]
    except SwarmError:
        with suppress(Exception):  # or it would go on failing on each new worker
            stop_workers(client, name=name)
        raise
    scaling = _scaling(
        name, path, [*handlers, *(app._task_types().values() if app else ())], options
    )
    try:
        _stop_scaling(client, name)
        client.register_plugin(scaling, name=metric_name(name))  # type: ignore[no-untyped-call,unused-ignore]
    except ImportError as error:
        _log.warning("adaptive scaling will not see the board: the scheduler says %s", error)


def stop_workers(client: distributed.Client, *, name: str = "swarm") -> None:
    """Stop them, and wait for that. Tasks still running after `stop_timeout` are released."""
    _require_blocking(client)
    _stop_scaling(client, name)
    try:
        client.unregister_worker_plugin(name)  # type: ignore[no-untyped-call]
    except ValueError:
        raise NotFound(f"no board workers named {name!r} are running on this cluster") from None


def _scaling(name: str, path: str, handled: list[str], options: dict[str, Any]) -> ScalingPlugin:
    agent_id, types = options.get("agent_id") or name, options.get("types")
    wanted = Wanted.of(agent_id, types and names(types), names(options.get("labels", ())))
    if not options.get("run_commands"):
        wanted = wanted.only(handled, argv=True)
    if not options.get("program"):
        wanted = wanted.only(handled, argv=False)
    processes, concurrency = options.get("processes"), options.get("concurrency", 1)
    return ScalingPlugin(name, path, agent_id, wanted, processes, concurrency)


def _stop_scaling(client: distributed.Client, name: str) -> None:
    """Remove the scaling plugin. Dask's own call would log a traceback if there were none."""
    plugin = metric_name(name)

    def remove(dask_scheduler: distributed.Scheduler) -> None:
        if plugin in dask_scheduler.plugins:
            dask_scheduler.remove_plugin(plugin)

    client.run_on_scheduler(remove)  # type: ignore[no-untyped-call]


def _require_blocking(client: distributed.Client) -> None:
    if client.asynchronous:  # its calls would return coroutines, and do nothing
        raise InvalidInput("pass a Client made without asynchronous=True")


class _Plugin(distributed.WorkerPlugin):
    """Runs a board worker beside each Dask worker."""

    def __init__(self, name: str, path: str, plan: bytes, stop_timeout: float) -> None:
        self._metric = metric_name(name)
        self._path, self._plan, self._stop_timeout = path, plan, stop_timeout
        self._children: dict[str, tuple[_Child, asyncio.Task[None]]] = {}

    async def setup(self, worker: distributed.Worker) -> None:
        require_mount(self._path)
        child = _Child(self._plan, worker.state.nthreads, self._stop_timeout)
        worker.metrics[self._metric] = lambda _: (os.uname().nodename, child.pid)
        await asyncio.to_thread(child.start)
        self._children[worker.id] = child, asyncio.create_task(child.keep_alive())

    async def teardown(self, worker: distributed.Worker) -> None:
        worker.metrics.pop(self._metric, None)
        if worker.id in self._children:
            child, restarter = self._children.pop(worker.id)
            restarter.cancel()
            await asyncio.to_thread(child.stop)


class _Child:
    """A Dask worker's board worker, which is started again if it exits."""

    def __init__(self, plan: bytes, threads: int, stop_timeout: float) -> None:
        self._plan, self._threads, self._stop_timeout = plan, threads, stop_timeout
        self._lock, self._stopped = threading.Lock(), False  # a restart can race with `stop`
        self._running: BackgroundWorker | None = None
        self.pid = 0

    def start(self) -> None:
        with self._lock:
            self._end()
            try:
                if not self._stopped:
                    self._launch()
            except Exception as error:
                self._end()
                cause = f"{type(error).__name__}: {error}"
                raise SwarmError(
                    f"the board worker on {os.uname().nodename} cannot start: {cause}"
                ) from None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._end()

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_RESTART_SECONDS)
            try:
                await asyncio.to_thread(self._check)
            except SwarmError as error:
                _log.warning("the board worker is started again, since %s", error)
                try:
                    await asyncio.to_thread(self.start)
                except SwarmError as error:
                    _log.error("%s", error)

    def _check(self) -> None:
        with self._lock:
            if self._running is None:
                raise SwarmError("it did not start")
            self._running.check()

    def _launch(self) -> None:
        if not logging.getLogger("swarm").hasHandlers():
            log_to_stderr("text", "info")
        board, app, handlers, options = pickle.loads(self._plan)
        if app is not None:
            app.board = board
            handlers = app.handlers() | handlers
        # A Dask worker has threads and sockets, so it is never forked unasked.
        defaults = {"processes": self._threads, "start_method": "spawn"}
        background = BackgroundWorker(Worker(board, handlers, **defaults | options))
        background.start()
        self._running, self.pid = background, background.pid
        background.wait_until_ready()

    def _end(self) -> None:
        if self._running:
            running, self._running = self._running, None
            running.close(self._stop_timeout)
