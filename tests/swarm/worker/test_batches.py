import signal
import time
from itertools import count

import pytest

from swarm import LockTimeout, TaskStatus
from swarm._storage import Store
from swarm.worker.supervisor.batch_size import BatchSize
from tests.support import until


def commits(rig, ids, verb):
    """The changes of one commit have one time."""
    return {c.at for task_id in ids for c in rig.board.history(task_id) if c.verb == verb}


def test_quick_tasks_share_commits_unless_told_not_to(rig):
    ids = rig.post_quick(300)
    rig.drain("quick", "--processes", 2)
    assert len(commits(rig, ids, "complete")) < 150
    assert all(len(rig.runs(task_id)) == 1 for task_id in ids)
    ids = rig.post_quick(20, "single")
    rig.drain("quick", "--batch", 1)
    assert len(commits(rig, ids, "claim")) == 20


def test_a_slow_task_keeps_neither_results_nor_tasks_waiting(rig):
    before = rig.post_quick(40, "before")
    rig.post("gated")
    after = rig.post_quick(40, "after")
    rig.start("quick gated")
    rig.board.wait(before, timeout=60)
    until(lambda: rig.board.counts()[TaskStatus.PENDING] == len(after))
    assert not any(rig.outcomes(task_id) or rig.runs(task_id) for task_id in after)
    rig.open_gate()
    rig.board.wait(after, timeout=60)
    assert all(len(rig.runs(task_id)) == 1 for task_id in after)


@pytest.mark.parametrize("flags", [[], ["--concurrency", 4]])
def test_a_task_that_kills_its_process_fails_alone(rig, flags):
    neighbours = rig.post_quick(40, "before")
    rig.post("crash")
    neighbours += rig.post_quick(40, "after")
    rig.drain("quick crash", *flags)
    assert "3 times" in rig.board.get("crash").result["error"]
    assert "SIGKILL" in rig.board.get("crash").result["error"]
    assert len(rig.runs("crash")) == 3
    for task in map(rig.board.get, neighbours):
        assert task.status is TaskStatus.COMPLETED
        assert task.lost_claims <= bool(flags)


def test_a_task_that_kills_whole_workers_does_not_take_its_neighbours_with_it(rig):
    rig.post("kill_worker")
    rig.post("meet", payload={"count": 5})  # cannot end while the killer lives
    neighbours = ["meet", *rig.post_quick(3)]
    for _ in range(2):
        with rig.board.presence("dead") as run:
            assert len(rig.board.claim_many("dead", 5, run_id=run.run_id)) == 5
    assert rig.start("kill_worker meet quick", "--processes", 3).wait() == -signal.SIGKILL
    rig.post("quick", priority=0)
    rig.drain("kill_worker meet quick", "--processes", 3)
    assert rig.board.get("kill_worker").status is TaskStatus.FAILED
    assert all(rig.outcomes(neighbour) == ["lost", "lost", "completed"] for neighbour in neighbours)


def test_a_task_that_has_lost_a_claim_gets_a_process_to_itself(rig):
    rig.post("meet", "suspect", payload={"count": 3})
    with rig.board.presence("dead") as run:
        rig.board.claim_next("dead", run_id=run.run_id)
    rig.post("meet", "a", payload={"count": 3})
    rig.post("meet", "b", payload={"count": 3})
    rig.drain("meet", "--concurrency", 3)
    assert rig.runs("a") == rig.runs("b") != rig.runs("suspect")


def sizes(batch, seconds, rounds):
    for _ in range(rounds):
        batch.ran(seconds)
        batch.resize()
        yield batch.size


def test_the_batch_doubles_for_quick_tasks_and_collapses_for_slow_ones():
    batch = BatchSize(limit=10)
    assert list(sizes(batch, 0.0001, 5)) == [2, 4, 8, 10, 10]
    assert list(sizes(batch, 0.1, 2)) == [1, 1]


def test_slow_commits_make_for_larger_batches():
    near, far = BatchSize(limit=100), BatchSize(limit=100)
    near.committed(0.0005, tasks=1)
    far.committed(0.05, tasks=1)
    assert (max(sizes(near, 0.05, 6)), max(sizes(far, 0.05, 6))) == (1, 10)


def test_a_worker_that_never_makes_a_small_commit_still_learns_that_commits_are_slow():
    batch = BatchSize(limit=100)
    for _ in sizes(batch, 0.05, 6):
        batch.committed(0.4, tasks=16)
    assert batch.size == 10


def test_many_processes_batch_quick_tasks_however_slow_commits_are(rig, monkeypatch):
    write = Store.write

    def slow_write(*arguments):
        time.sleep(0.06)
        return write(*arguments)

    ids = rig.post_quick(400)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", slow_write)
        rig.drain("quick", "--processes", 8)
    assert len(commits(rig, ids, "complete")) < 25


@pytest.mark.parametrize("round_trip", [0.05, 2.0])
def test_a_batch_stops_growing_once_its_commit_holds_the_lock_for_long(round_trip):
    batch, seconds = BatchSize(limit=10_000), []
    for size in sizes(batch, 1e-6, 30):
        seconds.append(round_trip + size * 0.01)
        batch.committed(seconds[-1], tasks=2 * size)
    assert 2 * round_trip < seconds[-1] <= max(seconds) < 1 + 6 * round_trip


def test_a_worker_claims_though_it_gets_the_lock_only_every_other_time(rig, monkeypatch):
    write, turns = Store.write, count()

    def contended_write(*arguments):
        if next(turns) % 2 == 0:
            raise LockTimeout("busy")
        return write(*arguments)

    rig.post("quick")
    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", contended_write)
        rig.drain("quick")
    assert rig.outcomes("quick") == ["completed"]
