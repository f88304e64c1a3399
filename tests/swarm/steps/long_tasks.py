"""The app that test_workers.py serves. Each run of a step or a task adds a line to a file."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import swarm
from swarm._execution.replay import Memory

app = swarm.App("board", durability="process")
running = []


def log(text):
    with open(swarm.current_task().board.storage_path.with_name("log"), "a") as file:
        file.write(f"{text}\n")


@app.step
def pay(what: str) -> str:
    log(what)
    return what.upper()


@app.task
def leaf(n: int) -> int:
    log(f"leaf {n}")
    return n


@app.task(max_lost_claims=2)
def doomed(commit: int, when: str) -> list:
    """Is killed just before or after the given one of the commits that it makes."""
    write = Memory._commit

    def killing(memory, change):
        commits.append(None)
        if len(commits) == commit and when == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        result = write(memory, change)
        if len(commits) == commit:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    commits, name = [], f"{commit} {when}"
    if not swarm.current_task().task.attempts:
        Memory._commit = killing
    try:
        results = [pay(f"{name} a"), pay(f"{name} b")]
        handle, job = leaf.submit(commit), leaf.map([commit])
        swarm.sleep(0)
        return [*results, pay(f"{name} a"), handle.task_id, job.name]
    finally:
        Memory._commit = write


@app.task
def fibonacci(n: int) -> int:
    """Also checks that a process with one place runs one task at a time."""
    log(f"fibonacci {n}")
    running.append(n)
    job = fibonacci.map([n - 1, n - 2]) if n > 1 else None
    assert running == [n]
    running.clear()
    return sum(job.results()) if job else n


@app.task
async def async_depth(n: int) -> int:
    log(f"depth {n}")
    return await async_depth.submit(n - 1) + 1 if n else 0


@app.task
async def blocking_depth(n: int) -> int:
    await asyncio.sleep(0)
    return blocking_depth.submit(n - 1).result() + 1 if n else 0


@app.task
def board_depth(n: int) -> int:
    board = swarm.current_task().board
    if not n:
        return 0
    task_id = board.post(async_board_depth.as_task(n - 1))
    if n > 2:
        return board.wait(task_id)[0].result + 1
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(board.wait, task_id).result()[0].result + 1


@app.task
async def async_board_depth(n: int) -> int:
    board = swarm.current_task().board
    return (await board.aio.wait(board.post(board_depth.as_task(n - 1))))[0].result + 1


@app.task
def parent(n: int, width: int) -> list[int]:
    log(f"parent {n}")
    return [os.getpid(), sum(leaf.map(range(width)).results())]


@app.task
def gated(gate: Path) -> bool:
    while not gate.exists() and not swarm.current_task().wait_cancelled(0.01):
        pass
    return threading.current_thread() is threading.main_thread()


@app.task
def waiter(gate: Path) -> bool:
    log("waiter")
    return gated.submit(gate).result()


@app.task(timeout=0.5)
def hasty() -> None:
    slow.submit().result()


@app.task
def slow() -> None:
    time.sleep(1)


@app.task
def crash() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(max_lost_claims=1)
def survivor() -> str:
    return crash.submit().exception().error
