"""Who is let in, and the command that starts the server."""

import sys

import pytest
from websockets.exceptions import InvalidStatus

from swarm import Task
from swarm.cli import main
from swarm.dashboard.routes import application
from tests.swarm.dashboard.rig import serving


def test_every_route_needs_the_token(idle_client, board):
    routes = application(board, False).routes
    paths = {route.path for route in routes if not route.path.startswith("/static/")}
    assert {"/", "/metrics", "/api/actions"} < paths
    for path in paths:
        for token in (None, "", "wrong", "é", idle_client.token[:-1]):
            assert idle_client.request(path, token=token).status == 401
    assert idle_client.request("/api/actions", "{}", token=None).status == 401
    assert idle_client.request("/static/main.js", token=None).status == 200


def test_the_token_may_be_a_bearer_header(idle_client):
    headers = {"Authorization": f"Bearer {idle_client.token}"}
    answer = idle_client.request("/", headers=headers, token=None)
    assert answer.status == 200
    assert "default-src 'self'" in answer.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "elsewhere.invalid"}, 403),
        ({"Host": "localhost.elsewhere.invalid"}, 403),
        ({"Origin": "http://elsewhere.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # a tunnel
    ],
)
def test_host_and_origin_are_checked(idle_client, headers, status):
    assert idle_client.request("/api/posts", headers=headers).status == status


@pytest.mark.parametrize("options", [{"token": "wrong"}, {"origin": "http://elsewhere.invalid"}])
def test_the_websocket_is_guarded_too(idle_client, options):
    with pytest.raises(InvalidStatus, match="403"), idle_client.live(**options):
        pass


def test_read_only_refuses_changes(board):
    board.post(Task(task_id="a", task_type="t"))
    with serving(board, read_only=True) as client:
        answer = client.act("cancel", "a")
        routes = application(board, True).routes
        changing = [route.path for route in routes if "POST" in getattr(route, "methods", ())]
        assert {client.request(path, "{}").status for path in changing} == {403}
        assert client.request("/api/state").json["board"]["read_only"]
    assert (answer.status, board.get("a").status) == (403, "PENDING")
    assert "--read-only" in answer.json["error"]["message"]


def test_the_command_says_why_it_cannot_start(idle_client, board, capsys, monkeypatch):
    command = ["dashboard", "--board", str(board.storage_path)]
    assert main([*command, "--port", str(idle_client.port)]) == 1
    assert "choose another with --port" in capsys.readouterr().err
    monkeypatch.setenv("SWARM_DASHBOARD_TOKEN", "short")
    assert main(command) == 2
    assert "16 to 200" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(command) == 1
    assert "swarm-board[dashboard]" in capsys.readouterr().err
