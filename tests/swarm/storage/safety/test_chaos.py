"""A short `make chaos`, and evidence that its checker can fail."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from swarm import Task, TaskBoard
from tests.chaos import actors, checker

WRONGS = ("lost", "unexpected", "completed twice", "came back to life")


def chaos(folder, *flags):
    command = [sys.executable, "-m", "tests.chaos.run", "--folder", str(folder), "--seed", "1"]
    command += ["--workers", "4", "--commands", "0", *flags]
    run = subprocess.run(command, cwd=Path(__file__).parents[4], capture_output=True, text=True)
    print(run.stdout, run.stderr)
    return run.returncode, json.loads(run.stdout)


def test_nothing_goes_wrong_under_kills_stops_and_damage(scratch):
    """Promise: No task is lost, made up or completed twice, and no finished task comes back to
    life.
    """
    status, report = chaos(scratch, "--kills", "30")
    assert [report[way] for way in WRONGS] == [0, 0, 0, 0]
    assert status == 0
    assert report["finished"] >= report["posted"] > 0


@pytest.mark.slow
def test_the_checker_fails_with_locking_switched_off(scratch):
    """Promise: That checker can fail."""
    status, report = chaos(scratch, "--kills", "20", "--no-locking")
    assert sum(report[way] for way in WRONGS) > 0
    assert status == 1


@pytest.mark.parametrize("way", WRONGS)
def test_the_checker_sees_each_way_of_going_wrong(way, tmp_path, monkeypatch):
    """Promise: That checker can fail."""
    (ledgers := tmp_path / "ledgers").mkdir()
    monkeypatch.setenv("CHAOS_LEDGERS", str(ledgers))
    board = TaskBoard(tmp_path / "board", durability="process")
    if way != "unexpected":
        actors.note("posting", ids=["a"])
    board.post(Task(task_id="a", task_type="chaos", payload={"name": "a"}))
    actors.note("posted", ids=["a"])
    if way == "came back to life":
        board.cancel("a")
        board.retry("a")
    task = board.claim_next("ada")
    actors.finish(board, task, actors.handle(task))
    if way == "lost":
        (board.storage_path / "a.json").unlink()
    if way == "completed twice":
        actors.note("completed", id="a", token=task.claim_token)
    _, wrong = checker.judge(board.storage_path, ledgers)
    assert {name: ids for name, ids in wrong.items() if ids} == {way: ["a"]}
