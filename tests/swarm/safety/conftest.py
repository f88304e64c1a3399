import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.swarm.safety.oracle", "tests.swarm.safety.scenarios")


@pytest.fixture
def scratch():
    """A folder in memory, where there is one: these tests make thousands of boards."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="swarm-test-", dir=memory) as folder:
        yield Path(folder).resolve()


@pytest.fixture
def seeded(scratch):
    """The small board that the scenarios begin with."""
    from tests.swarm.safety.machine import Machine
    from tests.swarm.safety.oracle import open_board
    from tests.swarm.safety.scenarios import seed

    with open_board(scratch, Machine(), "process") as board:
        seed(board)
        yield board
