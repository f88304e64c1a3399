import pytest

from swarm import EventBus, SocialLayer


@pytest.fixture
def bus(board):
    return EventBus(board)


@pytest.fixture
def social(board):
    social = SocialLayer(board)
    for name in ("ada", "bob", "eve"):
        social.join(name)
    return social
