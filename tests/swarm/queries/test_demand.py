import pytest

from swarm import Task
from swarm._queries.readiness import demand
from swarm._storage import Wanted
from swarm.task_board import store_of


def ready(board, most=10):
    wanted = Wanted.of("ada", ["mine", "paused"], [])
    return store_of(board).read(lambda view: demand(view, "ada", wanted, most))[0]


def test_only_what_could_be_claimed_now_counts(board, clock):
    other = board.post(Task(task_type="other"))
    board.post_many(Task(task_type="paused") for _ in range(20))
    board.pause(types=["paused"])
    for fields in ({"depends_on": [other]}, {"assignee": "bob"}, {"action": "deploy"}):
        board.post(Task(task_type="mine", **fields))
    board.post(Task(task_type="mine", run_at=clock() + 10))
    assert ready(board) == 0
    clock.advance(11)
    assert ready(board) == 1


def test_a_lapsed_claim_counts_again(board, clock):
    board.claim(board.post(Task(task_type="mine")), "bob")
    assert ready(board) == 0
    clock.advance(board.claim_timeout + 1)
    assert ready(board) == 1


def test_a_long_backlog_is_not_read_whole(board):
    board.post_many(Task(task_type="mine") for _ in range(30))
    assert ready(board, most=10) == 10


@pytest.mark.parametrize("was_searched", [False, True])
@pytest.mark.parametrize("need", [{"resources": ["gpu"]}, {"action": "deploy"}])
def test_work_behind_a_backlog_that_cannot_start_counts(need, was_searched, board, monkeypatch):
    monkeypatch.setattr("swarm._queries.readiness._MOST_PASSED_OVER", 3)
    board.claim(board.post(Task(task_type="other", resources=["gpu"])), "bob")
    board.post_many(Task(task_type="mine", **need) for _ in range(30))
    if was_searched:
        assert board.claim_next("ada", "mine") is None
    board.post_many(Task(task_type="mine") for _ in range(3))
    assert ready(board) == 3


def test_tasks_that_share_a_resource_count_as_its_free_slots(board):
    board.post_many(Task(task_type="mine", resources=[f"file{n}", "gpu"]) for n in range(30))
    assert ready(board) == 1
    board.set_limit("gpu", concurrent=4)
    assert ready(board) == 4
    board.claim_next("bob")
    assert ready(board) == 3
