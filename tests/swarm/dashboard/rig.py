"""A real dashboard on loopback, and the two ways to talk to it."""

import asyncio
import json
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

from websockets.sync.client import connect

from swarm.agents import Chunk, create_agent, execute_agent_chat_sync
from swarm.dashboard.server import Dashboard


class Answer(NamedTuple):
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client:
    def __init__(self, url):
        self.url, parts = url, urlsplit(url)
        self.host, self.port = parts.netloc, parts.port
        (self.token,) = parse_qs(parts.query)["token"]

    def request(self, path, body=None, headers=(), **query):
        query = {k: v for k, v in {"token": self.token, **query}.items() if v is not None}
        with closing(HTTPConnection(self.host, timeout=60)) as connection:
            method = "GET" if body is None else "POST"
            connection.request(method, f"{path}?{urlencode(query)}", body, dict(headers))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def act(self, verb, target, **fields):
        return self.request("/api/actions", json.dumps({"verb": verb, "target": target, **fields}))

    def live(self, token=None, **options):
        return connect(
            f"ws://{self.host}/api/live?token={token or self.token}", proxy=None, **options
        )


@contextmanager
def serving(board, **options):
    dashboard = Dashboard(board, **options)
    thread = threading.Thread(target=dashboard.run)
    thread.start()
    try:
        client = Client(dashboard.url)
        client.request("/static/main.js")  # the server has started, and imports nothing more
        yield client
    finally:
        dashboard.stop()
        thread.join()


@contextmanager
def replying(board, agent, beginning, ending=""):
    """An agent's reply stands at `beginning` during the block, and is finished after it."""
    finish = threading.Event()

    class Model:
        async def stream(self, request):
            yield Chunk(text=beginning)
            await asyncio.to_thread(finish.wait, 60)
            yield Chunk(text=ending, finish_reason="stop")

    model = {"name": "scripted", "endpoint": "http://localhost/v1", "model_name": "scripted"}
    create_agent(board, {"name": agent, "maturity": "intern", "role": "assistant", "model": model})
    chat = threading.Thread(
        target=execute_agent_chat_sync, args=(board, agent, "Go on."), kwargs={"client": Model()}
    )
    chat.start()
    try:
        yield
    finally:
        finish.set()
        chat.join()
