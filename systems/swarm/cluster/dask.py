"""Board workers on a Dask cluster. Dask only places them: tasks and results stay on the board."""

import asyncio
import logging
import math
import os
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from types import MethodType
from typing import Any

from swarm._queries.readiness import demand
from swarm._storage import Wanted, presence
from swarm._util.validation import Duration, names, names_or_none, to_seconds
from swarm.app import App
from swarm.errors import InvalidInput, NotFound, SwarmError
from swarm.task_board import TaskBoard, store_of
from swarm.worker.background import BackgroundWorker
from swarm.worker.console import log_to_stderr
from swarm.worker.runtime import Worker, check_options

try:
    import distributed
    from distributed.protocol.pickle import dumps
    from distributed.scheduler import WorkerState
except ImportError as error:
    raise SwarmError("Dask is not installed; install swarm-board[dask]") from error

__all__ = ["start_workers", "stop_workers"]

_RESTART_SECONDS = 5.0
_LOOK_AHEAD = 64  # tasks; or as many as the cluster has room for, so that it can double each time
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
    plugin = _WorkerPlugin(name, path, plan, to_seconds(stop_timeout, "stop_timeout"))
    try:
        client.register_plugin(plugin, name=name)  # type: ignore[no-untyped-call,unused-ignore]
    except SwarmError:
        with suppress(Exception):  # or it would go on failing on each new worker
            stop_workers(client, name=name)
        raise
    handled = [*handlers, *(app._task_types().values() if app else ())]
    agent_id, types = options.get("agent_id") or name, names_or_none(options.get("types"))
    wanted = Wanted.of(agent_id, types, names(options.get("labels", ())))
    if not options.get("run_commands"):
        wanted = wanted.only(handled, argv=True)
    if not (options.get("program") or options.get("preset")):
        wanted = wanted.only(handled, argv=False)
    processes, concurrency = options.get("processes"), options.get("concurrency", 1)
    scaling = ScalingPlugin(name, path, agent_id, wanted, processes, concurrency)
    try:
        _stop_scaling(client, name)
        client.register_plugin(scaling, name=_metric_name(name))  # type: ignore[no-untyped-call,unused-ignore]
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


def _stop_scaling(client: distributed.Client, name: str) -> None:
    """Remove the scaling plugin. Dask's own call would log a traceback if there were none."""
    plugin = _metric_name(name)

    def remove(dask_scheduler: distributed.Scheduler) -> None:
        if plugin in dask_scheduler.plugins:
            dask_scheduler.remove_plugin(plugin)

    client.run_on_scheduler(remove)  # type: ignore[no-untyped-call]


def _require_blocking(client: distributed.Client) -> None:
    if client.asynchronous:  # its calls would return coroutines, and do nothing
        raise InvalidInput("pass a Client made without asynchronous=True")


def _metric_name(name: str) -> str:
    """The name of the metric in which a Dask worker reports its board worker's host and pid."""
    return f"swarm-{name}"


@dataclass(eq=False)
class _WorkerPlugin(distributed.WorkerPlugin):
    """Runs a board worker beside each Dask worker, and starts it again if it exits."""

    name: str
    path: str
    plan: bytes
    stop_timeout: float
    keepers: dict[str, tuple[asyncio.Event, asyncio.Task[None]]] = field(default_factory=dict)

    async def setup(self, worker: distributed.Worker) -> None:
        _require_mount(self.path)
        running, stopping = await asyncio.to_thread(self._launch, worker), asyncio.Event()
        self.keepers[worker.id] = (
            stopping,
            asyncio.create_task(self._keep(worker, running, stopping)),
        )

    async def teardown(self, worker: distributed.Worker) -> None:
        if worker.id in self.keepers:
            stopping, keeper = self.keepers.pop(worker.id)
            stopping.set()
            await keeper
        worker.metrics.pop(_metric_name(self.name), None)

    async def _keep(
        self, worker: distributed.Worker, running: BackgroundWorker, stopping: asyncio.Event
    ) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _RESTART_SECONDS)
                break
            try:
                await asyncio.to_thread(running.check)
            except SwarmError as error:
                _log.warning("the board worker is started again, since %s", error)
                try:
                    running = await asyncio.to_thread(self._launch, worker)
                except SwarmError as error:
                    _log.error("%s", error)
        await asyncio.to_thread(running.close, self.stop_timeout)

    def _launch(self, worker: distributed.Worker) -> BackgroundWorker:
        if not logging.getLogger("swarm").hasHandlers():
            log_to_stderr("text", "info")
        host = os.uname().nodename
        try:
            board, app, handlers, options = pickle.loads(self.plan)
            if app is not None:
                app.board = board
                handlers = app.handlers() | handlers
            # A Dask worker has threads and sockets, so it is never forked unasked.
            defaults = {"processes": worker.state.nthreads, "start_method": "spawn"}
            running = BackgroundWorker(Worker(board, handlers, **defaults | options))
            running.start()
            worker.metrics[_metric_name(self.name)] = lambda _: (host, running.pid)
            running.wait_until_ready()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise SwarmError(f"the board worker on {host} cannot start: {cause}") from None
        return running


@dataclass(eq=False)
class ScalingPlugin(distributed.SchedulerPlugin):
    """Adds the board's work to Dask's adaptive target. On a fixed cluster it reads nothing."""

    name: str
    path: str
    agent_id: str
    wanted: Wanted
    processes: int | None  # None is one for each of the Dask worker's threads
    concurrency: int

    def __post_init__(self) -> None:
        self._held: dict[tuple[Any, ...], int] = {}  # running tasks, by host and pid
        self._fault = ""

    async def start(self, scheduler: distributed.Scheduler) -> None:
        # Plugins have no hook for the target. Once the last is removed, this gives Dask's own.
        scheduler.handlers["adaptive_target"] = MethodType(_adaptive_target, scheduler)

    def valid_workers_downscaling(
        self, scheduler: distributed.Scheduler, workers: list[WorkerState]
    ) -> list[WorkerState]:
        return [worker for worker in workers if not self._held_by(worker)]

    async def target(self, workers: list[WorkerState]) -> int:
        """How many Dask workers the running and the ready tasks would fill."""
        threads = sum(worker.nthreads for worker in workers) / len(workers) if workers else 1
        room = (self.processes or threads) * self.concurrency
        try:
            most = max(_LOOK_AHEAD, math.ceil(room * len(workers)))
            ready, self._held = await asyncio.to_thread(self._read, most)
        except SwarmError as error:
            if str(error) != self._fault:
                _log.warning("adaptive scaling cannot see the board: %s", error)
            self._fault = str(error)
            return 0 if isinstance(error, NotFound) else len(workers)  # other faults may pass
        self._fault = ""
        if not workers:  # start one, to learn how many threads each has
            return min(ready, 1)
        return math.ceil((ready + sum(map(self._held_by, workers))) / room)

    def _held_by(self, worker: WorkerState) -> int:
        return self._held.get(tuple(worker.metrics.get(_metric_name(self.name), ())), 0)

    def _read(self, most: int) -> tuple[int, dict[tuple[Any, ...], int]]:
        store = store_of(self._board)
        ready, held = store.read(lambda view: demand(view, self.agent_id, self.wanted, most))
        with store.faults():
            runs = [run for run in presence.runs(store.directory) if run.get("run_id") in held]
        return ready, {(run.get("host"), run.get("pid")): held[run["run_id"]] for run in runs}

    @cached_property
    def _board(self) -> TaskBoard:
        _require_mount(self.path)
        return TaskBoard(self.path)


def _require_mount(path: str) -> None:
    """Raise NotFound if there is no board at `path`. Opening it would make a second board there."""
    if not os.path.isdir(f"{path}/.board"):
        raise NotFound(f"{os.uname().nodename} has no board at {path}; mount the board there")


async def _adaptive_target(scheduler: distributed.Scheduler, target_duration: Any = None) -> int:
    plugins = [each for each in scheduler.plugins.values() if isinstance(each, ScalingPlugin)]
    ours = [await plugin.target(list(scheduler.workers.values())) for plugin in plugins]
    return max([scheduler.adaptive_target(target_duration), *ours])
