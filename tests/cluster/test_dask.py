"""Board workers on a real Dask cluster, on loopback."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from swarm import InvalidInput, NotFound, SwarmError, Task, TaskStatus
from swarm._storage import Wanted
from swarm.cluster.dask import ScalingPlugin, start_workers, stop_workers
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


def gated(folder):
    """A handler that runs until there is a file with its task's id."""

    def wait(task):
        while not (folder / task.task_id).exists():
            time.sleep(0.05)
        return "done"

    return wait


def target(client):
    return client.sync(client.scheduler.adaptive_target)


def running(board):
    return sum(len(worker.task_ids) for worker in board.workers())


def test_an_adaptive_cluster_follows_the_backlog(client, live_board, tmp_path):
    start_workers(client, live_board, {"wait": gated(tmp_path)}, stop_timeout=0)
    client.cluster.adapt(minimum=0, maximum=3, interval="200ms")
    until(lambda: not client.nthreads() and not live_board.workers(), timeout=60)

    ids = live_board.post_many(Task(task_type="wait") for _ in range(5))
    until(lambda: running(live_board) == 3, timeout=100)
    for task_id in ids[1:]:
        (tmp_path / task_id).touch()
    until(lambda: len(client.nthreads()) == 1 and running(live_board) == 1, timeout=60)
    assert target(client) == 1

    (tmp_path / ids[0]).touch()
    until(lambda: not client.nthreads(), timeout=60)
    assert [attempt.outcome for attempt in live_board.get(ids[0]).attempts] == ["completed"]
    assert {task.result for task in live_board.iter_tasks()} == {"done"}


def test_the_target_counts_only_what_these_workers_could_run(client, live_board, tmp_path):
    start_workers(client, live_board, {"wait": gated(tmp_path)}, stop_timeout=0, concurrency=2)
    other = live_board.post(Task(task_type="other"))
    live_board.post(Task(task_type="wait", depends_on=[other]))
    live_board.post(Task(task_type="wait", run_at=time.time() + 3600))
    live_board.post(Task(task_type="wait", assignee="someone"))
    live_board.post(Task(task_type="wait", action="deploy"))
    assert target(client) == 0

    live_board.post_many(Task(task_type="wait") for _ in range(9))
    until(lambda: running(live_board) == 4 and target(client) == 5)
    live_board.pause()
    assert target(client) == 2
    live_board.unpause()
    stop_workers(client)
    assert target(client) == 0


def test_a_scheduler_without_the_mount_warns_and_makes_no_board(tmp_path, caplog):
    plugin = ScalingPlugin("swarm", str(tmp_path), "swarm", Wanted.of("swarm", None, []), 1, 1)
    assert asyncio.run(plugin.target([])) == 0
    assert "mount the board there" in caplog.text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("stop_timeout", "outcome"), [(60, "completed"), (6, "released")])
def test_scaling_down_leaves_a_task_its_stop_timeout(
    client, live_board, tmp_path, stop_timeout, outcome
):
    start_workers(client, live_board, {"wait": gated(tmp_path)}, stop_timeout=stop_timeout)
    task_id = live_board.post(Task(task_type="wait"))
    until(lambda: running(live_board))
    client.cluster.scale(0)
    until(lambda: not client.cluster.workers, timeout=60)  # Dask has killed its own process
    if outcome == "completed":
        (tmp_path / task_id).touch()
    until(lambda: not live_board.workers(), timeout=60)
    assert [attempt.outcome for attempt in live_board.get(task_id).attempts] == [outcome]


def test_a_scripts_app_is_sent_whole(client, live_board):
    script = """
from __future__ import annotations
import sys, distributed, pydantic, swarm
from swarm.cluster.dask import start_workers

app = swarm.App(sys.argv[1])

class Point(pydantic.BaseModel):
    x: int

@app.task
def double(n: int) -> int:
    return 2 * n

@app.task
def shift(point: Point) -> int:
    return double(point.x) + 1

with distributed.Client(sys.argv[2]) as client:
    start_workers(client, app)
    assert shift.submit(Point(x=3)).result(timeout=60) == 7
"""
    command = [sys.executable, "-c", script, live_board.storage_path, client.scheduler.address]
    subprocess.run(command, check=True)
    stop_workers(client)


def test_an_app_in_a_module_is_imported_there(client, live_board, tmp_path, monkeypatch):
    source = """
import threading, swarm

app, unpicklable = swarm.App("elsewhere"), threading.Lock()

@app.task
def double(n: int) -> int:
    with unpicklable:
        return 2 * n
"""
    (module := tmp_path / "dask_jobs.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    client.upload_file(str(module))
    jobs = import_module("dask_jobs")
    start_workers(client, live_board, jobs.app)
    assert not Path("elsewhere").exists()
    jobs.app.board = live_board
    assert jobs.double.submit(4).result(timeout=60) == 8
    stop_workers(client)
