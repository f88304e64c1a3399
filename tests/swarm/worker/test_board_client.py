"""How often the supervisor touches the board when it has nothing to write."""

import math
import time

from swarm import Task, TaskBoard, Worker
from swarm._queries.claims import Claimant
from swarm._storage import System
from swarm.task_board import store_of
from swarm.worker.supervisor import board_client
from swarm.worker.supervisor.batch_size import BatchSize
from swarm.worker.supervisor.board_client import BoardClient
from swarm.worker.supervisor.choosing import Chooser
from swarm.worker.supervisor.pool import Pool


class Recording(System):
    def __init__(self):
        super().__init__()
        self.tasks_opened = []

    def open(self, path, flags):
        if path.endswith("/a.json"):
            self.tasks_opened.append(path)
        return super().open(path, flags)


def test_a_running_tasks_file_is_read_again_only_when_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(board_client, "_REREAD_SECONDS", math.inf)
    system = Recording()
    with TaskBoard(tmp_path, durability="process", _system=system) as board:
        board.post(Task(task_id="a", task_type="t"))
        claimant = Claimant.of("me", None, (), board.claim_timeout, None)
        chooser = Chooser(claimant, lambda: claimant.wanted)
        client = BoardClient(store_of(board), chooser, BatchSize(1))
        claims = client.exchange(lambda _: [], 1, start=True)
        system.tasks_opened.clear()
        assert [client.lost(claims) for _ in range(5)] == [[]] * 5
        assert not system.tasks_opened
        board.add_note("a", "a change that leaves the claim ours")
        system.tasks_opened.clear()
        assert [client.lost(claims) for _ in range(5)] == [[]] * 5
        assert len(system.tasks_opened) == 1
        board.cancel("a")
        assert client.lost(claims) == client.lost(claims) == claims


def test_an_idle_worker_sleeps_and_writes_nothing(live_board, monkeypatch):
    worker, wait, wakings = Worker(live_board, {"t": repr}, start_method="fork"), Pool.wait, []

    def counted_wait(pool, timeout):
        wakings.append((time.monotonic(), store_of(live_board).version()))
        if len(wakings) == 25:
            worker.stop()
        return wait(pool, timeout)

    monkeypatch.setattr(Pool, "wait", counted_wait)
    worker.run()
    (began, before), (ended, after) = wakings[10], wakings[24]
    assert ended - began > 0.7  # under 20 a second
    assert after == before
