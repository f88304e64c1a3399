"""Time spent waiting for the board does not count against a task's timeout."""

import fcntl
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from swarm import SwarmAgent, Task, TaskBoard, Worker, current_task
from swarm._util.lock_waits import WaitClock
from tests.support import until

TIMEOUT = 1.5


@contextmanager
def locking_the_board_once_begun(board):
    """Holds the board's lock for longer than the timeout, from when a handler has begun."""

    def hold():
        until(Path("begun").exists)
        with open(board.storage_path / ".board/lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            Path("locked").touch()
            time.sleep(TIMEOUT + 0.5)

    holder = threading.Thread(target=hold)
    holder.start()
    try:
        yield
    finally:
        holder.join()


def note(task):
    Path("begun").touch()
    until(Path("locked").exists)
    current_task().note("half way")


def note_from_a_thread(task):
    Path("begun").touch()
    until(Path("locked").exists)
    board = TaskBoard(current_task().board.storage_path)
    thread = threading.Thread(target=board.add_note, args=["t", "half way"])
    thread.start()
    thread.join()


def with_a_worker(board, handler):
    Worker(board, {"t": handler}, start_method="fork").run(drain=True)


def with_an_agent(board, handler):
    SwarmAgent("ada", board, handlers={"t": handler}).work_cycle()


@pytest.mark.parametrize(
    ("run", "handler"),
    [
        (with_a_worker, note),
        pytest.param(with_a_worker, note_from_a_thread, marks=pytest.mark.slow),
        pytest.param(with_an_agent, note, marks=pytest.mark.slow),
    ],
)
def test_a_handlers_wait_is_not_counted(rig, run, handler):
    rig.post("t", timeout=TIMEOUT)
    with locking_the_board_once_begun(rig.board):
        run(rig.board, handler)
    assert rig.outcomes("t") == ["completed"]


@pytest.mark.slow
def test_a_programs_wait_is_not_counted(rig):
    script = 'touch begun; until [ -e locked ]; do sleep 0.01; done; "$0" -m swarm note t half'
    rig.post("t", timeout=TIMEOUT, argv=["sh", "-c", script, sys.executable])
    with locking_the_board_once_begun(rig.board):
        Worker(rig.board, run_commands=True).run(drain=True)
    assert rig.outcomes("t") == ["completed"]


@pytest.mark.slow
def test_the_time_after_a_wait_counts(rig):
    rig.board.post(Task(task_id="t", task_type="t", timeout=TIMEOUT))
    with locking_the_board_once_begun(rig.board):
        with_a_worker(rig.board, lambda task: note(task) or current_task().wait_cancelled(60))
    assert "timed out" in rig.board.get("t").attempts[0].error
    assert rig.board.get("t").notes


def test_waits_that_overlap_count_once_and_a_silent_waiter_only_for_a_while():
    clock = WaitClock()
    clock.add(10, 11, 12)
    assert (clock.seconds(11.5), clock.seconds(99)) == (1.5, 2)
    clock.add(10.5, 13, 13)
    clock.add(20, 21, 21)
    assert clock.seconds(99) == 4
