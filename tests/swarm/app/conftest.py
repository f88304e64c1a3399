import pytest

from swarm import App
from swarm.testing import run_inline


@pytest.fixture
def app(live_board):
    return App(live_board)


@pytest.fixture
def calls():
    return []


@pytest.fixture
def work(app):
    """Runs what is ready in this process, and returns the tasks that it ran."""
    return lambda: run_inline(app.board, app.handlers())
