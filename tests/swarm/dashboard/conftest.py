import pytest

from swarm import TaskBoard
from tests.swarm.dashboard.rig import serving


@pytest.fixture
def client(board):
    with serving(board) as client:
        yield client


@pytest.fixture(scope="module")
def idle_client(tmp_path_factory):
    """One server for the tests that change nothing."""
    with TaskBoard(tmp_path_factory.mktemp("idle")) as board, serving(board) as client:
        yield client
