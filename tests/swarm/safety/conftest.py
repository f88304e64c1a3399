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
