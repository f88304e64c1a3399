"""The write lock's queue."""

import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarm import LockTimeout, Task, TaskBoard
from swarm._storage.locking.lock import Wait
from swarm.task_board import store_of
from tests.support import until
from tests.swarm.storage.safety.interrupting import Interrupter, interrupt


def test_a_caller_that_will_not_wait_leaves_the_turnstile_free(tmp_path, monkeypatch):
    def holder(wait):
        fcntl.flock(turnstile, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if the caller has it
        return "the test"

    monkeypatch.setattr(Wait, "_holder", holder)
    with TaskBoard(tmp_path, lock_timeout=0) as board:
        board.post(Task(task_type="t"))
        with (
            open(tmp_path / ".board/lock") as lock,
            open(tmp_path / ".board/turn", "a") as turnstile,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            with pytest.raises(LockTimeout, match="held by the test"):
                board.post(Task(task_type="t"))
        board.post(Task(task_type="t"))


def test_threads_are_served_in_the_order_in_which_they_ask(board):
    """Promise: Threads that share a board object get the lock in the order in which they ask for
    it.
    """

    def twice(name):
        for _ in range(2):
            store.write(lambda txn: serve(name))

    def serve(name):
        served.append(name)
        if 1 < len(served) <= 5:  # the one before has come back
            until(lambda: len(store._lock._line) == 4)

    def let_all_queue(txn):
        for name in range(5):
            pool.submit(twice, name)
            until(lambda: len(store._lock._line) == name + 1)  # noqa: B023

    store, served = store_of(board), []
    with ThreadPoolExecutor(5) as pool:
        store.write(let_all_queue)
    assert served[:9] == [0, 1, 2, 3, 4, 0, 1, 2, 3]


def test_a_thread_that_gives_up_or_is_interrupted_leaves_the_line(board):
    def act():
        with pytest.raises(LockTimeout):
            store.write(lambda txn: None, 0.002)

    store, has_it, done = store_of(board), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.write, lambda txn: (has_it.set(), done.wait(60)))
        has_it.wait(60)
        try:
            (interrupter := Interrupter()).run(act)
            for (place, visit), kind in interrupter.cases():
                if place[0].endswith("/lock.py"):
                    interrupt(act, (place, visit), kind)
                    assert not store._lock._line
        finally:
            done.set()
    assert board.post(Task(task_type="t"))
