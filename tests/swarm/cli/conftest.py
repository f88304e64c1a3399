import pytest

from tests.swarm.cli.driving import isolate


@pytest.fixture(autouse=True)
def _surroundings(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture
def board(live_board, monkeypatch, _surroundings):
    """The board that commands find."""
    monkeypatch.setenv("SWARM_BOARD", str(live_board.storage_path))
    return live_board
