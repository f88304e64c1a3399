import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.harness.gluster import two_hosts


def _mounted(coherent):
    folder = Path(tempfile.mkdtemp(prefix="swarm-"))  # short: it holds a Unix socket
    with two_hosts(folder, coherent=coherent) as hosts:
        yield hosts
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def coherent_mounts():
    yield from _mounted(True)


@pytest.fixture(scope="session")
def default_mounts():
    yield from _mounted(False)


@pytest.fixture
def hosts(coherent_mounts):
    """One new board's path, as each of two hosts sees it."""
    name = os.urandom(4).hex()
    return [mount / name for mount in coherent_mounts]


@pytest.fixture
def spawn(tmp_path):
    """Start a worker for the handlers beside this file. All are ended after the test."""
    started = []

    def spawn(path, *flags):
        handlers = [
            f"--handler={name}=tests.cluster.handlers:{name}" for name in ("step", "linger")
        ]
        command = [sys.executable, "-m", "swarm.worker", path, "--log-level=warning", *handlers]
        started.append(subprocess.Popen([*command, *flags], cwd=Path(__file__).parents[2]))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.wait()
