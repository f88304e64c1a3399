"""Board workers on a real Dask cluster, on loopback."""

import asyncio
import os
import signal
import time

import pytest
from distributed import Client, LocalCluster

from swarm import InvalidInput, NotFound, SwarmError, Task, TaskStatus
from swarm.cluster.dask import start_workers, stop_workers
from tests.support import until


@pytest.fixture
def client(tmp_path):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as c,
    ):
        yield c


def test_workers_start_on_present_and_future_workers_and_stop(client, live_board):
    factor = 3
    start_workers(client, live_board, {"triple": lambda task: task.payload["n"] * factor})
    until(lambda: len(live_board.workers()) == 2)
    client.cluster.scale(3)
    until(lambda: len(live_board.workers()) == 3)
    ids = live_board.post_many(Task(task_type="triple", payload={"n": n}) for n in range(50))
    assert [task.result for task in live_board.wait(ids, 60)] == list(range(0, 150, 3))

    stop_workers(client)
    assert live_board.workers() == []
    with pytest.raises(NotFound):
        stop_workers(client)


def test_the_tasks_of_a_killed_dask_worker_run_again(client, live_board):
    def stall_once(task):
        while not task.attempts:
            time.sleep(0.05)
        return "again"

    start_workers(client, live_board.storage_path, {"stall": stall_once}, stop_timeout=0)
    ids = live_board.post_many(Task(task_type="stall") for _ in range(2))
    until(lambda: len({task.run_id for task in live_board.list_all()} - {None}) == 2)
    runs = {worker.run_id for worker in live_board.workers()}

    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
    until(lambda: live_board.counts()[TaskStatus.COMPLETED] == 1)  # by the one that Dask restarts
    assert len(runs & {worker.run_id for worker in live_board.workers()}) == 1

    stop_workers(client)  # releases the other at once
    outcomes = {(task.status, task.result) for task in map(live_board.get, ids)}
    assert outcomes == {(TaskStatus.COMPLETED, "again"), (TaskStatus.PENDING, None)}


def test_an_asynchronous_client_is_refused_and_not_ignored(client, live_board):
    async def start():
        async with Client(client.scheduler.address, asynchronous=True) as other:
            start_workers(other, live_board, {"a": "builtins:id"})

    with pytest.raises(InvalidInput, match="asynchronous"):
        asyncio.run(start())


def test_a_bad_handler_fails_the_call_and_leaves_nothing(client, live_board):
    with pytest.raises(SwarmError, match="no_such_module"):
        start_workers(client, live_board, {"a": "no_such_module:run"})
    assert live_board.workers() == []
    with pytest.raises(NotFound):
        stop_workers(client)
