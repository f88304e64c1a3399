"""Holds that end by themselves, and holds that take only some answers."""

import pytest

from swarm import InvalidInput, TaskStatus
from swarm._rules import transitions
from swarm.task_board import store_of
from tests.swarm.operations.kit import job


def hold(board, task_id, **terms):
    store_of(board).write(
        lambda txn: txn.put(transitions.hold(txn.task(task_id), txn.now, "?", **terms), "hold")
    )


@pytest.mark.parametrize("by_id", [False, True])
def test_a_claim_resumes_a_task_whose_hold_has_run_out(by_id, board, clock):
    def claim():
        return board.claim("a", "ada") if by_id else board.claim_next("ada")

    board.post_many([job("a"), job("b", depends_on=["a"])])
    hold(board, "a", until=clock() + 60, choices=["yes"])
    assert claim() is None and not board.is_drained("ada") and "stuck" not in board.why("b")
    assert board.check().ok
    clock.advance(60)
    task = claim()
    assert (task.task_id, task.held_until, task.choices, task.notes) == ("a", None, None, [])
    assert board.check().ok


def test_a_hold_that_has_run_out_does_not_lift_a_dependency_or_a_delay(board, clock):
    board.post_many([job("a", "x"), job("b", depends_on=["a"]), job("c", run_at=clock() + 99)])
    for task_id in "bc":
        hold(board, task_id, until=clock() + 1)
    clock.advance(2)
    assert board.claim_next("ada", "work") is None
    assert board.counts()[TaskStatus.PENDING] == 3 and board.check().ok


def test_only_one_of_the_choices_resumes_a_task(board):
    board.post(job("a"))
    hold(board, "a", choices=["yes", "no"])
    for answer in (None, "maybe"):
        with pytest.raises(InvalidInput, match="'yes', 'no'"):
            board.resume("a", answer)
    assert board.resume("a", "no")
    assert (board.get("a").choices, board.get("a").notes[0].text) == (None, "no")
