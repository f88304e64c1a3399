"""Make the current folder a repository whose board has unlanded work, and a map of commands."""

import subprocess
from pathlib import Path

from swarm import Task, TaskBoard, landing


def run(*command, cwd=None, **options):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def begin(task_id):
    board.post(Task(task_id=task_id, task_type="code"))
    place = landing.open_worktree(board, board.claim(task_id, "ada"))
    (place.path / f"{task_id}.txt").write_text("committed")
    run("git", "add", ".", cwd=place.path, check=True)
    run("git", "commit", "-m", "Begin", cwd=place.path, check=True)
    (place.path / f"{task_id}.draft").write_text("not committed")
    return place


Path(".gitignore").write_text("board\n*.log\nready\n")
Path("step.sh").write_text('echo "$1" >> calls.log; [ "$1" != c ] || [ -e ready ]\n')
for arguments in (
    "init -b main",
    "config user.name Test",
    "config user.email test@example.com",
    "add .",
    "commit -m Start",
):
    run("git", *arguments.split(), check=True)

board = TaskBoard("board")
command = ["swarm", "map", "--board", "board", "--job", "steps", "-j", "1", "--", "sh", "step.sh"]
assert run(*command, input="a\nb\nc\n").returncode == 1

landing.set_up(board, "main", "test -e .gitignore", review=True)
landing.land(board, begin("reviewed").task)
landing.set_up(board, review=False)
place = begin("released")
(place.path / "notes.log").write_text("ignored")
board.release(place.task)
print("null")
