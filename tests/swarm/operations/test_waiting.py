"""A wait on the board says why nothing moves."""

import pytest

from swarm import SwarmCoordinator, WaitTimeout
from swarm._operations import waiting
from tests.swarm.operations.kit import claimed, job


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0.001)


@pytest.mark.parametrize(
    "wait",
    [
        lambda board: board.wait("t", 0.05),
        lambda board: board.wait(timeout=0.05),
        lambda board: SwarmCoordinator(board).wait("job", 0.05),
    ],
)
def test_it_says_each_cause_once_and_again_in_its_timeout(board, capsys, wait):
    board.post(job("t", parent_id="job"))
    with pytest.raises(WaitTimeout, match="the board has no worker"):
        wait(board)
    board.pause(reason="lunch")
    with pytest.raises(WaitTimeout, match="paused: lunch"):
        wait(board)
    first, second = capsys.readouterr().err.splitlines()
    assert "has no worker" in first and "paused: lunch" in second


def test_it_is_silent_while_its_task_runs(board, capsys):
    claimed(board, "t")
    with pytest.raises(WaitTimeout, match=r"still under way after 0.05 s$"):
        board.wait("t", 0.05)
    assert capsys.readouterr().err == ""


def test_it_spells_out_control_characters(board, capsys):
    board.post(job("t"))
    board.pause(reason="a\x1b[2J\rb")
    with pytest.raises(WaitTimeout):
        board.wait(timeout=0.05)
    assert r"paused: a\x1b[2J\rb;" in capsys.readouterr().err
