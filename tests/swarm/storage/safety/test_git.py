"""A board inside a git work tree."""

import subprocess

import pytest

from swarm import EventBus, TaskBoard
from tests.swarm.storage.safety.oracle import assert_sound, assert_works
from tests.swarm.storage.safety.scenarios import task


@pytest.fixture
def git(scratch, monkeypatch):
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"):
        monkeypatch.setenv(name, "/dev/null")

    def run(line, check=True):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *line.split()]
        return subprocess.run(command, cwd=scratch, capture_output=True, check=check).stdout

    run("init -b main")
    return run


@pytest.mark.parametrize("age", ["new", "made without the file"])
def test_the_private_files_stay_out_of_git(age, git, scratch):
    """Promise: The board keeps `.board/` out of git by itself."""
    TaskBoard(scratch / "board").post(task("a"))
    if age != "new":
        (scratch / "board/.board/.gitignore").unlink()
        TaskBoard(scratch / "board").add_note("a", "any write")
    git("add -A")
    assert git("ls-files") == b"board/a.json\n"


@pytest.mark.parametrize("busier", ["ours", "theirs"])
@pytest.mark.parametrize("how", ["ignored", "conflict", "union"])
def test_a_merge_loses_no_task(how, busier, git, scratch):
    """Promise: After a merge, `check(repair=True)` has the tasks of both sides, even if `.board/`
    was committed.
    """

    def work(side):
        with TaskBoard(scratch / "board", durability="process") as board:
            board.post(task(side))
            EventBus(board).publish("news", f"from {side}")
            if side != "base":
                board.complete(board.claim(side, "ada"), side)
                for n in range(5 if side == busier else 1):
                    board.post(task(f"{side}-{n}", depends_on=[side]))
        git("add -A" if how == "ignored" else "add -A --force")
        git("commit -m work")

    if how == "union":
        (scratch / ".gitattributes").write_text("*.jsonl merge=union\n")
    work("base")
    git("checkout -b side")
    work("theirs")
    git("checkout main")
    work("ours")
    git("merge side", check=False)
    names = {file.stem for file in scratch.glob("board/*.json")}
    assert len(names) == 9

    board = TaskBoard(scratch / "board")
    assert {each.task_id for each in board.list_all()} == names
    assert board.check(repair=True).ok
    assert {name for name in assert_sound(board) if not name.startswith("message")} == names
    assert [board.get(side).result for side in ("ours", "theirs")] == ["ours", "theirs"]
    assert len(board.claim_many("bob", 10)) == 7
    kept = b"".join(file.path.read_bytes() for file in board.quarantined())
    events = [record.event for record in EventBus(board).read("news")]
    assert all(f"from {s}" in events or f"from {s}".encode() in kept for s in ("ours", "theirs"))
    assert_works(board)


def test_a_conflict_is_named_as_the_reason_for_quarantine(scratch):
    with TaskBoard(scratch / "board") as board:
        board.post(task("a"))
        (scratch / "board/a.json").write_text('{\n<<<<<<< HEAD\n"x": 1\n=======\n>>>>>>> side\n}')
        assert board.get("a").task_id == "a"
        assert "conflict markers" in board.quarantined()[0].reason
