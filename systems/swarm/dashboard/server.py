"""Listening on loopback."""

import re
import secrets
import socket

import uvicorn

from swarm.dashboard.routes import application
from swarm.errors import InvalidInput, SwarmError
from swarm.task_board import TaskBoard

_HOST = "127.0.0.1"
_TOKEN = re.compile(r"[\w-]{16,200}", re.ASCII).fullmatch


class Dashboard:
    """The dashboard's server. Its port is bound at once, so `url` may be opened before `run`."""

    def __init__(
        self, board: TaskBoard, *, port: int = 0, read_only: bool = False, token: str | None = None
    ) -> None:
        token = secrets.token_urlsafe(24) if token is None else token
        if not _TOKEN(token):
            raise InvalidInput("the dashboard's token must be 16 to 200 letters, digits, _ or -")
        try:
            self._socket = socket.create_server((_HOST, port))
        except OSError as error:
            raise SwarmError(
                f"cannot listen on port {port}: {error.strerror}; choose another with --port"
            ) from error
        self.url = f"http://{_HOST}:{self._socket.getsockname()[1]}/?token={token}"
        config = uvicorn.Config(
            application(board, token, read_only),
            log_level="warning",
            access_log=False,  # it would hold the token
            proxy_headers=False,
            server_header=False,
            ws_max_size=4096,
            ws_per_message_deflate=False,  # it would compress the same frame for each page
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop`, SIGINT or SIGTERM."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""
        self._server.should_exit = True
