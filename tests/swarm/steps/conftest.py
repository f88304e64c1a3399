import pytest

from swarm import App
from swarm.testing import run_inline


@pytest.fixture
def app(board):
    return App(board)


@pytest.fixture
def work(app):
    """Runs what is ready in this process, and returns the tasks that it ran."""
    return lambda **options: run_inline(app.board, app.handlers(), **options)


@pytest.fixture
def calls():
    return []


@pytest.fixture
def paid(app, calls):
    """A step that gives another result each time it runs."""

    @app.step
    def paid(what):
        calls.append(what)
        return what, len(calls)

    return paid
