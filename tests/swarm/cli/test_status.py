"""What `swarm status` says about the time left, and about what the clock will bring."""

import pytest

from swarm import TaskBoard
from swarm._frontend.status import status
from tests.swarm.cli.driving import data, swarm
from tests.swarm.operations.kit import claimed, job, jobs

DAY = 86400


@pytest.fixture
def timed(tmp_path, clock):
    """A board whose job has just completed ten tasks, at one a second."""
    with TaskBoard(tmp_path / "timed", durability="process", clock=clock) as board:
        for number in range(10):
            task = claimed(board, f"done-{number}", parent_id="job")
            clock.advance(1)
            board.complete(task)
        yield board


@pytest.fixture(params=[None, "job"], ids=["board", "job"])
def state(request, timed):
    return lambda: status(timed, request.param)


def test_stuck_tasks_take_no_time(timed, state):
    timed.post_many([job("gate"), *jobs(50, parent_id="job", depends_on=["gate"])])
    timed.hold("gate", "Which one?")
    assert (state()["seconds_left"], state()["has_stuck"]) == (None, True)
    timed.post_many(jobs(5, "ready", parent_id="job"))
    assert (state()["seconds_left"], state()["has_stuck"]) == (5, True)


def test_tomorrows_task_is_not_about_to_end(timed, clock, state):
    timed.post(job("tomorrow", run_at=clock() + DAY))
    timed.post(job("after", parent_id="job", depends_on=["tomorrow"]))
    assert (state()["seconds_left"], state()["has_stuck"]) == (None, False)
    timed.post(job("later", parent_id="job", run_at=clock() + DAY))
    assert (state()["seconds_left"], state()["delayed_until"]) == (None, clock() + DAY)
    claimed(timed, parent_id="job")
    assert state()["seconds_left"] == DAY


@pytest.mark.parametrize("is_running", [False, True])
def test_an_estimate_that_has_passed_is_withdrawn(timed, clock, state, is_running):
    timed.post(job("slow", parent_id="job"))
    if is_running:
        timed.claim_next("ann")
    assert state()["seconds_left"] == 1
    clock.advance(5)
    assert state()["seconds_left"] is None


def test_a_paused_board_has_no_time_left(timed, state):
    timed.post_many(jobs(5, parent_id="job"))
    timed.pause()
    assert state()["seconds_left"] is None


def test_no_time_is_given_if_the_stuck_are_too_many_to_count(timed, monkeypatch):
    monkeypatch.setattr("swarm._queries.forecast._MOST_EXAMINED", 3)
    timed.post_many([job("gate"), *jobs(9, depends_on=["gate"])])
    claimed(timed)
    assert status(timed)["seconds_left"] == 11
    timed.hold("gate", "Which one?")
    assert (status(timed)["seconds_left"], status(timed)["has_stuck"]) == (None, True)


@pytest.mark.parametrize("terminal", [False, True])
def test_it_says_what_the_board_waits_for(board, terminal):
    for name in "abc":
        board.complete(claimed(board, name))
    board.fail(claimed(board, "broken"), "no")
    board.post_many([job("stuck", depends_on=["broken"]), job("later", run_at=4e9)])
    board.set_retention("30d")
    board.set_limit("gpu", concurrent=2)
    board.pause(types="email")
    for hours in (5, 4, 3, 2):
        board.schedule(f"every-{hours}h", job("tick"), every=f"{hours}h")
    out = swarm("status", terminal=terminal).out
    assert "left" not in out
    for words in ("are stuck", "next delay ends at 2096-", "removed after 30 d", "every-2h"):
        assert words in out
    assert "gpu" in out and "'email' is paused" in out
    names = [row["name"] for row in data("status")["schedules"]]
    assert names == ["every-2h", "every-3h", "every-4h"]


@pytest.mark.parametrize("terminal", [False, True])
def test_a_dead_workers_tasks_are_not_passed_off_as_running(board, terminal):
    claimed(board, "healthy")
    board.post_many([job("a"), job("b")])
    with board.presence("bob") as run:
        board.claim_many("bob", 2, run_id=run.run_id)
        assert "abandoned" not in swarm("status", terminal=terminal).out
    out = " ".join(swarm("status", terminal=terminal).out.split())
    assert "a is abandoned: its worker bob died" in out and "for 1 more" in out
    reasons = [row.get("abandoned") for row in data("status")["running"]]
    assert reasons == [None, "its worker bob died", "its worker bob died"]


def test_a_lapsed_claim_is_marked(timed, clock, state):
    claimed(timed, parent_id="job")
    assert "abandoned" not in state()["running"][0]
    clock.advance(DAY)
    assert state()["running"][0]["abandoned"] == "the claim of ann has lapsed"


@pytest.mark.parametrize("dies_holding_a_task", [False, True])
def test_no_time_is_given_once_the_only_worker_is_gone(timed, state, dies_holding_a_task):
    timed.post_many(jobs(5, parent_id="job"))
    with timed.presence("bob") as run:
        task = timed.claim_next("bob", run_id=run.run_id)
        if not dies_holding_a_task:
            timed.complete(task)
        assert state()["seconds_left"]
    assert state()["seconds_left"] is None
    with timed.presence("cat"):
        assert state()["seconds_left"]


def test_a_failure_is_shown_by_its_last_line_and_a_question_whole(board):
    error = "ProgramFailed: codex exited with status 1:\n# Task a\nDo it\nERROR: usage limit"
    board.fail(claimed(board, "a"), error)
    board.hold(claimed(board, "b").task_id, "I looked at both.\n\nWhich one?")
    assert [(row["kind"], row["why"]) for row in data("status")["attention"]] == [
        ("held", "I looked at both. Which one?"),
        ("failed", "ProgramFailed: codex exited with status 1: ... ERROR: usage limit"),
    ]


def test_it_says_when_ready_tasks_have_no_worker(board):
    board.post(job("a"))
    assert "the board has no worker" in swarm("status").out
    board.claim("a", "ann")
    assert data("status")["standstill"] is None
