"""Backups, and boards copied with ordinary tools."""

import errno
import shutil
import subprocess
import threading
from random import Random

import pytest

from swarm import InvalidInput, StorageError, Task, TaskBoard
from tests.support import until
from tests.swarm.storage.safety.machine import CHANGES, Disk, Killed, Machine, sample, write_image
from tests.swarm.storage.safety.oracle import assert_sound, assert_works, open_board, state_of
from tests.swarm.storage.safety.scenarios import GARBAGE, edit, task


def test_a_backup_has_everything(seeded, scratch):
    edit(seeded.storage_path / "held.json", description="not read yet")
    (seeded.storage_path / "new.json").write_text(task("new").to_json())
    (seeded.storage_path / "done.json").write_bytes(GARBAGE)
    seeded.storage_path.chmod(0o700)
    copy = TaskBoard(seeded.backup(scratch / "deep/down/copy"))
    assert assert_sound(copy) == state_of(seeded)
    assert (copy.get("held").description, bool(copy.get("new"))) == ("not read yet", True)
    assert [change.verb for change in copy.history("failed")] == ["post", "claim", "fail"]
    assert [file.path.read_bytes() for file in copy.quarantined()] == [GARBAGE]
    assert copy.storage_path.stat().st_mode & 0o777 == 0o700
    assert_works(copy)
    assert seeded.get("probe") is None


def test_backups_and_checks_are_consistent_while_workers_run(scratch):
    """Promise: A backup taken while workers run shows the board at one commit.

    Each commit finishes one link of a chain and posts the next: one is always unfinished.
    """
    board, stop = TaskBoard(scratch / "board", durability="process"), threading.Event()

    def link(chain):
        return Task(task_type=chain)

    def work(chain):
        with TaskBoard(board.storage_path, durability="process") as own:
            while not stop.wait(0.002):
                own.complete(own.claim_next(chain, chain), follow_ups=[link(chain)])

    board.post_many([link("a"), link("b")])
    workers = [threading.Thread(target=work, args=[chain]) for chain in "ab"]
    for worker in workers:
        worker.start()
    try:
        for turn in range(3):
            until(lambda: board.counts()["COMPLETED"] > 5)
            assert board.check().problems == []
            board.backup(scratch / f"copy-{turn}")
            board.prune(0)
    finally:
        stop.set()
        for worker in workers:
            worker.join()
    for turn in range(3):
        copy = TaskBoard(scratch / f"copy-{turn}")
        assert_sound(copy)
        assert sorted(t.task_type for t in copy.list_all() if t.status != "COMPLETED") == ["a", "b"]
        assert copy.quarantined() == []


def test_a_backup_that_meets_a_prune_starts_again(seeded, scratch):
    def prune_once(step):
        if step.name == "open" and step.path.endswith("/board/done.json"):
            machine.hook = None
            seeded.prune(0)

    board = open_board(scratch, machine := Machine())
    machine.hook = prune_once
    copy = TaskBoard(board.backup(scratch / "copy"))
    assert seeded.get("done") is None
    assert assert_sound(copy) == state_of(seeded)


def test_a_backup_survives_a_power_cut(seeded, scratch):
    """Promise: It is whole or absent, is on the disk when the call returns, and overwrites
    nothing.
    """
    before, disk = state_of(seeded), Disk(scratch)
    copy = open_board(scratch, disk).backup(scratch / "copy")
    for weather in ("all lost", "half lost"):
        write_image(scratch, disk.after_power_cut(Random(0), weather))
        assert assert_sound(TaskBoard(copy, _system=Machine(boot=1))) == before


def test_a_backup_that_is_stopped_is_whole_or_absent(seeded, scratch):
    """Promise: It is whole or absent, is on the disk when the call returns, and overwrites
    nothing.
    """
    before, target = state_of(seeded), scratch / "copy"
    board = open_board(scratch, machine := Machine())
    steps = machine.record()
    board.backup(target)
    for number in sample(range(sum(step.name in CHANGES for step in steps) - 1), 8, Random(0)):
        shutil.rmtree(target, ignore_errors=True)
        board = open_board(scratch, machine := Machine())
        machine.kill_at(number, 0.5)
        with pytest.raises(Killed):
            board.backup(target)
        assert not target.exists() or assert_sound(TaskBoard(target)) == before


def test_a_backup_to_a_full_disk_says_so_and_leaves_nothing(seeded, scratch):
    def full(step):
        if step.name == "write" and not step.path.startswith(str(seeded.storage_path)):
            return OSError(errno.ENOSPC, "No space left on device"), 0
        return None

    board = open_board(scratch, machine := Machine())
    machine.hook = full
    with pytest.raises(StorageError, match="No space left"):
        board.backup(scratch / "copy")
    assert [path.name for path in scratch.iterdir()] == ["board"]


@pytest.mark.parametrize("place", ["board", "board/inner", "taken", "taken/file"])
def test_a_backup_overwrites_nothing(place, seeded, scratch):
    """Promise: It is whole or absent, is on the disk when the call returns, and overwrites
    nothing.
    """
    write_image(scratch / "taken", {"file": b"precious"})
    with pytest.raises(InvalidInput):
        seeded.backup(scratch / place)
    assert (scratch / "taken/file").read_bytes() == b"precious"


@pytest.mark.parametrize("host", [0, 1], ids=["on this host", "on another"])
def test_a_board_copied_with_cp_works(host, seeded, scratch):
    """Promise: A board at rest can be copied with `cp -r`."""
    before = state_of(seeded)
    subprocess.run(["cp", "-r", seeded.storage_path, scratch / "copy"], check=True)
    copy = TaskBoard(scratch / "copy", _system=Machine(boot=host))
    assert assert_sound(copy) == before
    assert copy.complete(seeded.get("running"), "in the copy")
    assert state_of(seeded) == before
