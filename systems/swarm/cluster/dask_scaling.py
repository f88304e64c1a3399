"""Showing the board's work to Dask's scheduler, so that an adaptive cluster follows it."""

import asyncio
import logging
import math
import os
from dataclasses import dataclass
from functools import cached_property
from types import MethodType
from typing import Any

import distributed
from distributed.scheduler import WorkerState

from swarm._queries.readiness import demand
from swarm._storage import Wanted, presence
from swarm.errors import NotFound, SwarmError
from swarm.task_board import TaskBoard, store_of

_LOOK_AHEAD = 64  # tasks; or as many as the cluster has room for, so that it can double each time
_log = logging.getLogger("swarm.cluster")


def metric_name(name: str) -> str:
    """The name of the metric in which a Dask worker reports its board worker's host and pid."""
    return f"swarm-{name}"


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
        return self._held.get(tuple(worker.metrics.get(metric_name(self.name), ())), 0)

    def _read(self, most: int) -> tuple[int, dict[tuple[Any, ...], int]]:
        store = store_of(self._board)
        ready, held = store.read(lambda view: demand(view, self.agent_id, self.wanted, most))
        with store.faults():
            runs = [run for run in presence.runs(store.directory) if run.get("run_id") in held]
        return ready, {(run.get("host"), run.get("pid")): held[run["run_id"]] for run in runs}

    @cached_property
    def _board(self) -> TaskBoard:
        require_mount(self.path)
        return TaskBoard(self.path)


def require_mount(path: str) -> None:
    """Raise NotFound if there is no board at `path`. Opening it would make a second board there."""
    if not os.path.isdir(f"{path}/.board"):
        raise NotFound(f"{os.uname().nodename} has no board at {path}; mount the board there")


async def _adaptive_target(scheduler: distributed.Scheduler, target_duration: Any = None) -> int:
    plugins = [each for each in scheduler.plugins.values() if isinstance(each, ScalingPlugin)]
    ours = [await plugin.target(list(scheduler.workers.values())) for plugin in plugins]
    return max([scheduler.adaptive_target(target_duration), *ours])
