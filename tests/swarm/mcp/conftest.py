import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def board(live_board):
    return live_board
