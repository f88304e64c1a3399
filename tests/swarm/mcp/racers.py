"""Thirty processes drain the board named, and the ids that each was handed are printed.

Each holds a first task until all do, so that the quick to start cannot finish before the slow.
"""

import asyncio
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from swarm import TaskBoard
from tests.swarm.cli.driving import installed, swarm
from tests.swarm.mcp.calling import over_stdio

PATH = sys.argv[1]
FORK = multiprocessing.get_context("fork")
ALL_HOLD_ONE = FORK.Barrier(30, timeout=100)


def record(won, task_id):
    won.append(task_id)
    if len(won) == 1:
        ALL_HOLD_ONE.wait()


def library(name, won):
    with TaskBoard(PATH) as board:
        while task := board.claim_next(name):
            record(won, task.task_id)
            assert board.complete(task, name)


def command_line(run, name, won):
    while (reply := run("claim", "--board", PATH, "--agent", name, "--json")).code == 0:
        task_id, token = reply.data["task_id"], reply.data["claim_token"]
        record(won, task_id)
        assert run("done", task_id, "--board", PATH, "--token", token, "-r", name).code == 0
    assert reply.code in (3, 4), reply


def mcp(name, won):
    async def drain():
        async with over_stdio(PATH, name) as call:
            while "error" not in (task := await call("claim")):
                record(won, task["task_id"])
                proof = {"task_id": task["task_id"], "claim_token": task["claim_token"]}
                assert "error" not in await call("done", **proof, result=name)
            assert task["error"]["code"] in ("nothing_ready", "nothing_left"), task

    asyncio.run(drain())


RACERS = [
    *[library] * 14,
    *[partial(command_line, swarm)] * 12,
    *[partial(command_line, installed)] * 2,
    *[mcp] * 2,
]


def race(number):
    name, won = f"racer-{number}", []
    RACERS[number](name, won)
    return name, won


if __name__ == "__main__":
    with ProcessPoolExecutor(len(RACERS), FORK) as pool:
        print(json.dumps(dict(pool.map(race, range(len(RACERS))))))
