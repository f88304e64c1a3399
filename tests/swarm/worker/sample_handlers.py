"""Handlers for real worker processes. They signal through files in the current directory."""

import asyncio
import ctypes
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from pydantic import BaseModel

from swarm import FinalError, RetryLater, Task, current_task


def record(task, name="ran"):
    with open(f"{task.task_id}.{name}", "a") as file:
        file.write(f"{os.getpid()}\n")


def _await_file(name):
    while not Path(name).exists():
        time.sleep(0.01)


def quick(task):
    record(task)
    return {"pid": os.getpid(), "by": task.claimed_by}


def gated(task):
    """Ignores cancellation. Its first run ends only when the file `go` exists."""
    result = quick(task)
    if not task.attempts:
        _await_file("go")
    return result


def meet(task):
    """Ends only once that many tasks have begun."""
    record(task)
    while len(list(Path().glob("*.ran"))) < task.payload["count"]:
        time.sleep(0.01)
    return [os.getpid(), threading.get_ident(), current_task().task.task_id]


async def meet_async(task):
    record(task)
    while len(list(Path().glob("*.ran"))) < task.payload["count"]:
        await asyncio.sleep(0.01)
    return [os.getpid(), threading.get_ident(), current_task().task.task_id]


@functools.cache
def _warm_up():
    time.sleep(0.15)


def fetch(task):
    """Makes one request to the test's server. A process's first is slow, as imports make it."""
    _warm_up()
    with socket.create_connection(("127.0.0.1", task.payload["port"])) as server:
        server.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return int(server.makefile().readline().split()[1])


def stamp(task):
    began = time.monotonic()
    with open("starts", "a") as file:
        file.write(f"{began}\n")
    if not task.attempts and task.max_retries:
        raise RuntimeError("the first attempt fails")


def overloaded(task):
    raise RetryLater(600, resource="api")


def hold_gil(task):
    record(task)
    ctypes.PyDLL(None).usleep(int(task.payload["seconds"] * 1e6))


def _is_alive(pid):
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def outlived(task):
    return not _is_alive(task.payload["pid"])


def spawn(task):
    """First, start descendants of every kind and get stuck. Next time, say which still live."""
    listing = Path(f"{task.task_id}.pids")
    if task.attempts:
        return [pid for pid in map(int, listing.read_text().split()) if _is_alive(pid)]
    orphan = ["/bin/sh", "-c", "sleep 100 >/dev/null & echo $!"]
    pids = [
        os.getpid(),
        subprocess.Popen(["sleep", "100"]).pid,
        subprocess.Popen(["/bin/sleep", "100"], start_new_session=True, env={}).pid,
        int(subprocess.check_output(orphan, env={})),
        int(subprocess.check_output(orphan, start_new_session=True)),
    ]
    listing.write_text(" ".join(map(str, pids)))
    record(task)
    if task.payload.get("polite"):
        return current_task().wait_cancelled()
    return ctypes.PyDLL(None).sleep(100)


def polite(task):
    record(task)
    current_task().wait_cancelled()
    record(task, "stopped")


async def sleep_async(task):
    record(task)
    try:
        await asyncio.sleep(100)
    except asyncio.CancelledError:
        record(task, "stopped")
        raise


def hog(task):
    hoard = b"x" * (250 << 20)
    ctypes.PyDLL(None).sleep(100)
    return len(hoard)


def report(task):
    context = current_task()
    context.progress(0.5, "half way")
    context.note("a remark")
    context.follow_up(Task(task_id="next", task_type="quick"))
    _await_file("go")
    return context.dependency_results()


class Size(BaseModel):
    width: int


def typed(task: Task, payload: Size):
    return Size(width=2 * payload.width)


def crash(task):
    record(task)
    os.kill(os.getpid(), signal.SIGKILL)


def misbehave(task):
    record(task)
    match task.payload["how"]:
        case "raise":
            raise ValueError("no\x1b[2J good")
        case "final":
            raise FinalError("never")
        case "later" if not task.attempts:
            raise RetryLater(0.05)
        case "exit":
            sys.exit(3)
        case "set":
            return {1, 2}
        case "nan":
            return float("nan")
        case "surrogate":
            return "\ud800"
        case "huge":
            return "x" * (17 << 20)
        case "follow-up":
            current_task().follow_up(Task(task_type="quick", depends_on=["nowhere"]))
    return None


async def exit_async(task):
    sys.exit(3)


def needs_two(task, other):
    pass


def kill_worker(task):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(100)
