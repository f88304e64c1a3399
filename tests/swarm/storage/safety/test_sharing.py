"""Who may use a board: the directory's group, and whoever the umask lets read."""

import os
import stat
import subprocess
import sys

import pytest

from swarm import TaskBoard
from tests.swarm.storage.safety.scenarios import seed

GROUP = 61000
# Imports come first, by a rehearsal: the other users may be unable to read the interpreter's files.
TAKING_TURNS = f"""
import os, sys, traceback
from swarm import StorageError, Task, TaskBoard

def first(path):
    TaskBoard(path).post_many(Task(task_id=name, task_type="work") for name in "abc")
    TaskBoard(path).presence("ada")
    with open(path + "/b.json", "w") as file:
        file.write("garbage")

def second(path):
    board = TaskBoard(path)
    with board.presence("bob") as run:
        for task in board.claim_many("bob", 2, run_id=run.run_id):
            assert board.complete(task)
    assert board.prune(0, archive=True).tasks == 2

def third(path):
    board = TaskBoard(path)
    assert board.complete(board.claim_next("ada"))
    assert board.check(repair=True).ok and len(board.quarantined()) == 1

def outsider(path):
    board = TaskBoard(path)
    assert [task.status for task in board.list_all()] == ["COMPLETED"] and board.check().ok
    try:
        board.add_note("c", "hello")
    except StorageError:
        return
    assert os.getuid() == 0

turns = [(first, 61001, [{GROUP}]), (second, 61002, [{GROUP}]), (third, 61001, [{GROUP}])]
turns.append((outsider, 61003, []))
for turn, _, _ in turns:
    turn(sys.argv[1] + "-rehearsal")
for turn, user, groups in turns:
    if not os.fork():
        os.setgroups(groups), os.setgid(user), os.setuid(user), os.umask(0o022)
        try:
            turn(sys.argv[1])
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.wait()[1] == 0, turn
"""


@pytest.mark.parametrize(
    ("directory", "umask", "files"),
    [(0o700, 0o077, 0o600), (0o755, 0o022, 0o644), (0o770, 0o077, 0o660), (0o775, 0o022, 0o664)],
)
def test_the_group_follows_the_directory_and_others_the_umask(directory, umask, files, scratch):
    """Promise: If the board's directory is writable by its group, so is all that the board makes in
    it.
    """
    (root := scratch / "board").mkdir()
    root.chmod(directory)
    previous = os.umask(umask)
    try:
        seed(board := TaskBoard(root))
        (root / "waiting.json").write_text("garbage")
        board.list_all()
        board.prune(0, archive=True)
    finally:
        os.umask(previous)
    inside = [path for path in root.rglob("*") if path.name != "waiting.json"]
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode) & 0o777) for path in inside}
    assert modes == {(True, directory), (False, files)}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_users_of_one_group_share_a_board_and_others_only_read(scratch):
    """Promise: Users of that group share the board, and others can at most read it."""
    scratch.chmod(0o755)
    (root := scratch / "board").mkdir()
    os.chown(root, 61001, GROUP)
    root.chmod(0o775)
    subprocess.run([sys.executable, "-c", TAKING_TURNS, root], check=True)
