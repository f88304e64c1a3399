"""Retention: pruning that claims begin by themselves."""

import errno
import json
import os
import subprocess
import sys

import pytest

from swarm import InvalidInput, StorageError, TaskBoard, Worker
from tests.swarm.operations.kit import claim_and_prune, claimed, ids, job, jobs
from tests.swarm.storage.safety.machine import Machine
from tests.swarm.storage.safety.oracle import open_board

DAY = 86400


def test_by_default_everything_is_kept(board, clock):
    board.complete(claimed(board))
    clock.advance(1000 * DAY)
    claim_and_prune(board)
    assert (board.retention(), ids(board.list_all())) == (None, ["t"])


def test_claims_prune_what_has_been_kept_long_enough_again_and_again(board, clock):
    board.set_retention("7d", archive=True)
    board.post(job("waiting"))
    for day in range(10):
        board.complete(claimed(board, f"day-{day}"))
        claim_and_prune(board)
        clock.advance(DAY)
    assert ids(board.list_all()) == ["waiting", *(f"day-{day}" for day in range(3, 10))]
    archived = [json.loads(path.read_text()) for path in board.storage_path.glob("archive/*")]
    assert sorted(task["task_id"] for task in archived) == ["day-0", "day-1", "day-2"]
    assert board.check().ok


def test_a_pass_waits_its_turn_and_setting_the_same_again_does_not_hasten_it(board, clock):
    board.set_retention(10 * DAY)
    claim_and_prune(board)
    board.set_retention(10 * DAY)
    assert board.retention().next_at == clock() + DAY
    board.set_retention(DAY)
    assert board.retention().next_at == clock()
    board.set_retention(None)
    assert board.retention() is None


@pytest.mark.parametrize("keep", [-1, "soon", float("inf"), [7]])
def test_a_bad_length_is_refused(board, keep):
    with pytest.raises(InvalidInput):
        board.set_retention(keep)


def test_a_record_spoilt_by_hand_prunes_nothing_and_stops_no_claim(board, clock, caplog):
    board.complete(claimed(board))
    board.set_retention(DAY)
    path = board.storage_path / "records/retention/tasks.json"
    path.write_text(path.read_text().replace("86400.0", '"a day"'))
    clock.advance(2 * DAY)
    claim_and_prune(board)
    assert ids(board.list_all()) == ["t"]
    assert "retention is set again" in caplog.text


def test_a_worker_prunes(live_board):
    live_board.post_many(jobs(3))
    for name in ("t0", "t1"):
        live_board.mark_done(name)
    live_board.set_retention(0)
    Worker(live_board, {"other": lambda task: None}, processes=1).run(drain=True)
    claim_and_prune(live_board)
    assert ids(live_board.list_all()) == ["t2"]


def test_a_process_that_claims_once_and_exits_still_prunes(tmp_path):
    with TaskBoard(tmp_path) as board:
        board.complete(claimed(board))
        board.set_retention(0)
        program = (
            "import sys, swarm\n"
            "swarm._operations.pruning._GRACE_SECONDS = 60\n"
            "swarm.TaskBoard(sys.argv[1]).claim_next('ann')"
        )
        subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
        assert board.list_all() == []


def test_old_ticks_go_though_their_parent_has_new_ones(board, clock):
    board.schedule("poll", job("t", parent_id="polls"), every="1h")
    for _ in range(10):
        clock.advance(3600)
        board.complete(board.claim_next("ann"))
    board.post_many(job(name, parent_id="mail") for name in ("a@b.example", "c@d.example"))
    board.mark_done("a@b.example")
    clock.advance(3600)
    board.claim_next("ann", labels="none")  # posts a tick, which stays pending
    assert board.prune("150m").tasks == 8
    assert board.prune(0).tasks == 2 and board.get("a@b.example")


class SmallDisk(Machine):
    """Once it is filled, a file gets only the blocks that others have given up."""

    free = None

    def write(self, fd, data, offset):
        growth = -(-(offset + len(data)) // 4096) - -(-os.fstat(fd).st_size // 4096)
        if self.free is not None and growth > 0:
            if growth > self.free:
                raise OSError(errno.ENOSPC, "No space left on device")
            self.free -= growth
        super().write(fd, data, offset)

    def unlink(self, path):
        if self.free is not None and os.path.exists(path):
            self.free += -(-os.stat(path).st_size // 4096)
        super().unlink(path)


@pytest.mark.parametrize("archive", [False, True])
@pytest.mark.parametrize("half_posted", [False, True])
def test_pruning_frees_space_on_a_full_disk(archive, half_posted, tmp_path):
    with open_board(tmp_path, disk := SmallDisk(), "process") as board:
        board.post_many(job(f"t{n}", parent_id="old") for n in range(150))
        board.complete_many((task, None) for task in board.claim_many("ann", 150))
        disk.free = 20 if half_posted else 0
        with pytest.raises(StorageError) as raised:
            board.post_many(job(f"new{n}") for n in range(40))
        assert raised.value.took_effect is half_posted
        assert board.prune(0, archive=archive).tasks == 150
        assert len(board.list_all()) == 40 * half_posted and board.check().ok
        board.post_many(jobs(20))


def test_pruning_that_is_stopped_says_how_far_it_came(tmp_path):
    def no_new_segment(step):
        is_new = step.name == "create" and step.path.endswith(".jsonl")
        return (OSError(errno.ENOSPC, "full"), 0) if is_new else None

    with open_board(tmp_path, machine := Machine()) as board:
        board.complete(claimed(board))
        machine.hook = no_new_segment
        with pytest.raises(StorageError, match=r"tasks removed is 1.*other space") as raised:
            board.prune(0)
        assert raised.value.took_effect and board.get("t") is None
