"""Outages and budgets, with real programs."""

import json
import sys

import pytest

from swarm import Task, Worker
from swarm.agents import get_spending, set_budget
from swarm.worker.supervisor import brake
from tests.support import until
from tests.swarm.cli.driving import SWARM, data, swarm
from tests.swarm.landing.project import Project

# It prints its task, which differs each time, and fails for as long as the file `down` exists.
FLAKY = ["sh", "-c", 'cat; if test -e down; then echo "No quota until 4:$$"; exit 1; fi']


@pytest.fixture
def board(rig):
    return rig.board


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(brake, "FIRST_REST", 0.01)
    monkeypatch.setattr(brake, "LONGEST_REST", 0.04)


def post(board, ids, **fields):
    board.post_many(Task(task_id=name, task_type="t", **fields) for name in ids)


def rests(caplog):
    return [each.getMessage() for each in caplog.records if getattr(each, "event", "") == "resting"]


def test_an_outage_costs_no_task_an_attempt_and_status_says_why(rig, board):
    post(board, "abcdef")
    (rig.folder / "down").touch()
    (rig.folder / "agent.sh").write_text(FLAKY[2])
    rig.start("", "--exec", "sh agent.sh", "--batch", 1)
    (rest,) = until(lambda: data("status", "--board", board.storage_path)["resting"])
    assert rest["reason"].startswith("3 tasks in a row ended with")
    assert "No quota until" in swarm("status", "--board", board.storage_path).out
    until(lambda: not board.counts()["IN_PROGRESS"] and not board.counts()["FAILED"])
    assert [(task.status, task.failures) for task in board.list_all()] == [("PENDING", 0)] * 6
    assert list(map(rig.outcomes, "abcd")) == [["released"]] * 3 + [[]]


def test_rests_grow_and_work_goes_on_once_the_outage_ends(rig, board, quick, caplog):
    post(board, "abcdefgh")
    script = 'echo >> runs; test "$(wc -l < runs)" -gt 6 || { echo Usage limit; exit 1; }'
    Worker(board, program=["sh", "-c", script], batch=1).run(drain=True)
    assert {(task.status, task.failures) for task in board.list_all()} == {("COMPLETED", 0)}
    assert [text.split()[2] for text in rests(caplog)] == ["0.01", "0.02", "0.04", "0.04"]


@pytest.mark.parametrize(("ids", "most_rests"), [("abc", 1), ("abcde", 3)])
def test_a_few_tasks_that_really_fail_alike_soon_fail(rig, board, quick, caplog, ids, most_rests):
    post(board, ids)
    Worker(board, program="false", batch=1).run(drain=True)
    assert board.counts()["FAILED"] == len(ids)
    assert 1 <= len(rests(caplog)) <= most_rests
    assert rig.outcomes(ids[-1]) == ["released", "failed"]


@pytest.mark.slow
def test_a_usage_limit_is_waited_out_for_longer(rig, board, quick):
    post(board, "abc")
    Worker(board, program=["sh", "-c", "echo Usage limit; exit 1"], batch=1).run(drain=True)
    assert [rig.outcomes(name) for name in "abc"] == [["released"] * 10 + ["failed"]] * 3


@pytest.mark.slow
@pytest.mark.parametrize(("option", "outcome"), [("", "released"), ("--final", "failed")])
def test_a_programs_own_fail_counts_unless_it_is_final(rig, board, quick, option, outcome):
    post(board, "abc", max_retries=1, retry_delay=600)
    script = f"{SWARM} fail $SWARM_TASK_ID --token $SWARM_CLAIM_TOKEN --error Down {option}"
    Worker(board, program=["sh", "-c", script], batch=1).run(max_tasks=3)
    assert [rig.outcomes(name) for name in "abc"] == [[outcome]] * 3


@pytest.mark.slow
def test_tasks_that_all_change_nothing_alike_are_given_back_once(
    tmp_path, monkeypatch, quick, caplog
):
    project = Project(tmp_path, monkeypatch)
    with project.board as board:
        post(board, "abc")
        Worker(board, program="echo Writes are denied", worktree=True, batch=1).run(drain=True)
        outcomes = [[each.outcome for each in task.attempts] for task in board.list_all()]
    assert outcomes == [["released", "held"]] * 3
    assert "Writes are denied" in rests(caplog)[0]


@pytest.mark.parametrize("stop", ["outage", "budget"])
def test_handlers_and_commands_go_on_while_the_program_rests(rig, board, stop):
    post(board, "abcd", priority=0)
    board.post(Task(task_id="command", task_type="t", argv=["true"]))
    board.post(Task(task_id="handled", task_type="h", depends_on=["command"]))
    if stop == "budget":
        set_budget(board, tokens=0)
    options = {"program": "false", "prompt": True, "run_commands": True, "batch": 1}
    Worker(board, {"h": lambda task: 1}, **options).run(drain=True, max_tasks=5)
    assert (board.get("handled").status, rig.outcomes("d")) == ("COMPLETED", [])


RELEASE = """
import os, swarm
board = swarm.TaskBoard(os.environ["SWARM_BOARD"])
board.release(os.environ["SWARM_TASK_ID"], token=os.environ["SWARM_CLAIM_TOKEN"])
"""


@pytest.mark.parametrize(
    "program",
    [
        ["sh", "-c", "exit 75"],
        pytest.param([sys.executable, "-c", RELEASE], marks=pytest.mark.slow),
    ],
    ids=["later", "python"],
)
def test_a_task_is_held_however_its_program_keeps_giving_it_back(rig, board, program):
    post(board, "a")
    Worker(board, program=program, later=0.001).run(drain=True, max_tasks=15)
    assert rig.outcomes("a") == ["released"] * 10 + ["held"]
    assert board.get("a").hold_reason.startswith("it was given back 10 times")


def test_errors_that_outlast_anothers_success_are_the_tasks_own(rig, board, caplog):
    post(board, ["bad1", "bad2", "bad3"], max_retries=1, retry_delay=0)
    for name in ("bad1", "bad2", "bad3"):
        board.fail(board.claim(name, "ada"), "ProgramFailed: sh exited with status 1")
    post(board, ["good"], priority=0)
    script = "case $SWARM_TASK_ID in bad*) exit 1;; esac"
    Worker(board, program=["sh", "-c", script], batch=1).run(drain=True)
    assert (board.counts()["FAILED"], rests(caplog)) == (3, [])


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"program": ["sh", "-c", "echo $SWARM_TASK_ID; exit 1"]}),
        ({}, {"program": "false", "outage_after": 0}),
        ({"argv": ["false"]}, {"run_commands": True}),
    ],
    ids=["different causes", "turned off", "the tasks' own commands"],
)
def test_other_failures_are_charged(board, fields, options):
    post(board, "abcd", **fields)
    Worker(board, **options).run(drain=True)
    assert board.counts()["FAILED"] == 4


def test_a_cap_is_not_shown_as_met_by_a_program_whose_cost_is_unknown(board, caplog):
    post(board, "ab")
    set_budget(board, cost=1)
    Worker(board, program="true").run(drain=True)
    assert caplog.text.count("cap on cost does not hold it") == 1
    assert str(get_spending(board)).endswith("2 runs is unknown, so the cap may be passed")


@pytest.mark.slow
def test_a_preset_that_reports_no_cost_runs_only_once_tokens_are_capped(tmp_path, monkeypatch):
    (preset := tmp_path / "agent.toml").write_text('extends = "codex"\ncommand = ["touch", "new"]')
    with Project(tmp_path, monkeypatch).board as board:
        post(board, "a")
        set_budget(board, cost=1)
        Worker(board, preset=preset).run(drain=True)
        assert (board.get("a").status, board.get("a").attempts) == ("PENDING", [])
        set_budget(board, tokens=1000)
        Worker(board, preset=preset).run(drain=True)
        assert board.get("a").status == "COMPLETED"


def test_a_spent_budget_stops_an_agent_until_it_is_raised(rig, board):
    post(board, "a")
    set_budget(board, tokens=0)
    worker = rig.start("", "--exec", "true", "--prompt")
    until(lambda: "the budget of the board is spent" in worker.log())
    assert (board.get("a").status, rig.outcomes("a")) == ("PENDING", [])
    set_budget(board, tokens=1)
    assert rig.await_end("a").status == "COMPLETED"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bad_runs", "replies", "outcomes"),
    [
        (4, 0, ["released"] * 4 + ["completed"]),
        (99, 0, ["released"] * 10 + ["failed"]),
        (99, 1, ["failed"]),
    ],
)
def test_a_single_task_waits_out_an_unknown_error_while_its_model_gives_no_reply(
    tmp_path, monkeypatch, quick, bad_runs, replies, outcomes
):
    reply = {"item": {"type": "agent_message", "text": "Looking"}}
    error = {"type": "turn.failed", "error": {"message": "The gateway is away"}}
    (tmp_path / "events").write_text("\n".join(map(json.dumps, [reply] * replies + [error])))
    script = f"touch new; cd {tmp_path}; echo >> runs; test $(wc -l < runs) -gt {bad_runs}"
    command = json.dumps(["sh", "-c", f"{script} || ! cat events"])
    (preset := tmp_path / "agent.toml").write_text(f'extends = "codex"\ncommand = {command}')
    with Project(tmp_path, monkeypatch).board as board:
        post(board, "a")
        Worker(board, preset=preset).run(drain=True)
        assert [attempt.outcome for attempt in board.get("a").attempts] == outcomes
