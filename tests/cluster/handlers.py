"""Handlers that leave their traces on a local disk, apart from the file system under test."""

import fcntl
import sys
import time
from pathlib import Path

import swarm
from swarm.cli import worker


def run_worker(arguments):
    sys.exit(worker.main(arguments))


def step(task):
    """Holds a local lock while it works, so that a second holder would be seen."""
    traces = Path(task.payload["traces"])
    with open(traces / f"{task.task_id}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            (traces / f"{task.task_id}.twice").touch()
        time.sleep(0.05)  # the work
    return {"token": task.claim_token}


def linger(task):
    """Runs until it is cancelled or killed, the first time."""
    if task.attempts:
        return "again"
    traces = Path(task.payload["traces"])
    (traces / "started").touch()
    while not swarm.current_task().cancelled:
        time.sleep(0.1)
    (traces / "cancelled").touch()
    return "late"
