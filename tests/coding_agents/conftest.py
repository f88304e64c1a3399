"""`make test-agents` runs these where the agents have only loopback, dummy keys and a new HOME."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from swarm import TaskBoard
from tests.coding_agents.model import serving
from tests.coding_agents.shop import AGENTS, BEGIN
from tests.swarm.cli.driving import isolate


@pytest.fixture(params=AGENTS)
def agent(request):
    return request.param


@pytest.fixture
def model(tmp_path, monkeypatch):
    """The scripted model, and a HOME whose agents use it."""
    if os.environ.get("ANTHROPIC_API_KEY") != "dummy":
        pytest.fail("these tests start real agents; run them with `make test-agents`")
    home = tmp_path / "home"
    for settings in (".codex/config.toml", ".gemini/settings.json"):
        (home / settings).parent.mkdir(parents=True)
        shutil.copy(Path.home() / settings, home / settings)
    (home / ".gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.org\n")
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("HOME", str(home))
    with serving() as server:
        codex = home / ".codex/config.toml"
        codex.write_text(re.sub(r"http://[\d.:]+", server.url, codex.read_text()))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        yield server


@pytest.fixture
def board(model, tmp_path, monkeypatch):
    """The board of the small project in the manual, which is the current folder."""
    subprocess.run(["bash", "-ec", BEGIN], check=True)
    monkeypatch.chdir(tmp_path / "shop")
    with TaskBoard(tmp_path / "shop/.git/swarm") as board:
        yield board
