import pytest

from swarm.agents import create_agent
from tests.swarm.agents.endpoint import Endpoint


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = Endpoint()
    yield server
    server.stop()


@pytest.fixture
def hire(endpoint):
    """Create an intern whose model is the test's endpoint."""

    def hire(board, name="ada", model=(), **fields):
        model = {"endpoint": endpoint.url, "model_name": "tiny", **dict(model)}
        request = {"name": name, "role": "assistant", "maturity": "intern", "model": model}
        return create_agent(board, request | fields)

    return hire
