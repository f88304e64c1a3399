"""Listening on loopback, and access control.

Every request passes the guard first, so a new route is closed by default. The token is never a
cookie: a browser would hand that to every other port of this host.
"""

import re
import secrets
import socket

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from swarm.dashboard.routes import STATIC, application
from swarm.errors import InvalidInput, SwarmError
from swarm.task_board import TaskBoard

_HOST = "127.0.0.1"
_TOKEN = re.compile(r"[\w-]{16,200}", re.ASCII).fullmatch
# Any port will do, since a tunnel may change it. Any other name may be DNS rebinding.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?").fullmatch
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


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
            _guarded(application(board, read_only), token),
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


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = app
        if scope["type"] != "lifespan" and (refusal := _refusal(HTTPConnection(scope), token)):
            answer = refusal if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send_with_headers)

    return guard


def _refusal(request: HTTPConnection, token: str) -> Response | None:
    host = request.headers.get("host", "").lower()
    if not _LOOPBACK(host):
        return PlainTextResponse("The dashboard answers to localhost and 127.0.0.1.\n", 403)
    if request.headers.get("origin") not in (None, f"http://{host}"):
        return PlainTextResponse("The dashboard answers to its own page only.\n", 403)
    if request.scope["path"].startswith(STATIC + "/"):
        return None
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    given = bearer if scheme.lower() == "bearer" else request.query_params.get("token", "")
    if secrets.compare_digest(given.encode(), token.encode()):
        return None
    advice = "The token is missing or wrong. Open the whole URL that `swarm dashboard` printed.\n"
    return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
