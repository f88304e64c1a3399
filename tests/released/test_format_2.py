"""Unfinished work that 0.2.0 stored is finished by today's code, with nothing done twice.

`format_2/` is frozen: never write it again. Git's worktrees and commands hold absolute paths, so
the release writes those afresh.
"""

import importlib.util
import json
import shutil
import subprocess
import sys
from datetime import date

import pytest

from swarm import TaskBoard, TaskStatus, landing
from swarm.plans import import_plan
from swarm.testing import FakeClock, run_inline
from tests.released.compare import lost_data
from tests.released.releases import FORMATS, HERE

FROZEN = HERE / "format_2"


@pytest.fixture
def clock():
    return FakeClock(1_800_000_000.0)


@pytest.fixture(params=["with its index", "without"])
def board(request, tmp_path, monkeypatch, clock):
    project = shutil.copytree(FROZEN, tmp_path / "shop")
    if request.param == "without":
        shutil.rmtree(project / "board/.board/index")
    monkeypatch.chdir(project)
    with TaskBoard("board", clock=clock, durability="process") as board:
        yield board
        assert board.check().ok and not board.quarantined()


@pytest.fixture
def jobs(board, monkeypatch):
    spec = importlib.util.spec_from_file_location("jobs", "jobs.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "jobs", module)
    spec.loader.exec_module(module)
    module.app.board = board
    return module


def test_every_task_opens_whole(board):
    stored = {file.stem: json.loads(file.read_text()) for file in FROZEN.glob("board/*.json")}
    assert {fields["status"] for fields in stored.values()} == set(TaskStatus)
    for _ in ("before the first write", "after it"):
        found = {task.task_id: task.model_dump(mode="json") for task in board.list_all()}
        assert not list(lost_data(stored, found)) and len(found) == len(stored)
        board.set_limit("disk", concurrent=3)
    assert len(board.history("running")) == 43
    assert board.complete("running", "done", token=stored["running"]["claim_token"])


def test_limits_pauses_and_schedules_still_hold(board, clock):
    assert [(each.concurrent, each.rate) for each in board.limits()] == [(None, "1/h"), (2, None)]
    assert [(each.task_type, each.reason) for each in board.pauses()] == [("email", "on hold")]
    assert board.retention().keep == 3650 * 86400
    assert board.get("training").slots == {"gpu": 0}
    assert board.claim("fetch", "bob") is None and board.claim_next("bob", "poll") is None
    clock.advance(86400)
    assert board.claim("fetch", "bob") and board.claim_next("bob", "backup")
    assert board.claim_next("bob", "poll").payload == {"deep": True}


def test_its_maps_resume_with_nothing_run_again(board, jobs):
    before = len(board.list_all())
    values, days = jobs.start(1)
    run_inline(board, jobs.app.handlers())
    assert len(board.list_all()) == before
    assert len(jobs.calls) == 7
    assert {str(each) for each in jobs.calls} == {
        *("[7, (8,)]", "None", "9.5", "{'@': 'ten'}", "2030-01-03", "2030-01-04", "count")
    }
    assert values.results(0)[0] == {"@file": 1, "pair": [1, 2]}
    assert days.results(0) == [(date(2030, 1, day), b"\xff") for day in range(1, 5)]
    assert jobs.app.handle("count").result(0) == 8
    assert len(jobs.app.job("empty")) == 0


def test_its_plan_imports_again_with_no_duplicates(board):
    before = [task.task_id for task in board.list_all()]
    assert import_plan(board, "TODO.md").added == 0
    assert [task.task_id for task in board.list_all()] == before


@pytest.fixture
def repository(checked_out, tmp_path, monkeypatch):
    (project := tmp_path / "shop").mkdir()
    checked_out(FORMATS[2]).probe("write_git_work", folder=project)
    monkeypatch.chdir(project)
    return project


def test_its_unlanded_work_lands(repository):
    with TaskBoard("board") as board:
        landing.approve(board, "reviewed", by="pat")
        place = landing.open_worktree(board, board.claim("released", "bob"))
        assert (place.path / "notes.log").read_text() == "ignored"
        landing.land(board, place.task)
        assert {board.get(name).status for name in ("reviewed", "released")} == {"COMPLETED"}
    files = subprocess.check_output(["git", "ls-tree", "--name-only", "main"], text=True).split()
    assert files[1:-1] == ["released.draft", "released.txt", "reviewed.draft", "reviewed.txt"]


def test_its_map_of_commands_resumes(repository):
    (repository / "ready").touch()
    options = ["--board", "board", "--job", "steps", "--retry-failed", "-j", "1"]
    command = [sys.executable, "-m", "swarm", "map", *options, "--", "sh", "step.sh"]
    subprocess.run(command, input=b"a\nb\nc\n", check=True)
    assert (repository / "calls.log").read_text().split() == ["a", "b", "c", "c"]
