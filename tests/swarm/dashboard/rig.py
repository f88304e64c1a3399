"""A real dashboard on loopback, and the two ways to talk to it."""

import asyncio
import json
import socket
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

from websockets.sync.client import connect

from swarm import Task, landing
from swarm._operations.spending import record_run
from swarm.agents import Chunk, create_agent, execute_agent_chat_sync
from swarm.dashboard.server import Dashboard
from swarm.governance import Governance
from swarm.task import RunUsage
from swarm.task_board import store_of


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
        return self.post("actions", verb=verb, target=target, **fields)

    def read(self, task_id, **query):
        """What an approval must bring back from the task's page."""
        page = self.request("/api/task", id=task_id, **query).json
        evidence = {"revision": page["revision"], "digest": page["digest"]}
        if "land" in page["actions"]:
            evidence["commit"] = self.request("/api/diff", id=task_id, **query).json["commit"]
        return evidence

    def post(self, route, **fields):
        return self.request(f"/api/{route}", json.dumps(fields))

    def panel(self, name):
        return self.request("/api/state").json[name]

    def live(self, token=None, **options):
        url = f"ws://{self.host}/api/live?token={token or self.token}"
        # With a socket of our own, no version of the client asks a proxy.
        direct = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port))
        return connect(url, sock=direct, **options)


def post(board, task_id, **fields):
    board.post(Task(**{"task_id": task_id, "task_type": "t", **fields}))


def fail(board, task_id, error, **fields):
    post(board, task_id, **fields)
    board.fail(board.claim(task_id, "ada"), error)


def hold(board, task_id, reason="why?", **fields):
    post(board, task_id, **fields)
    board.hold(task_id, reason, author="ada")


def ask_approval(board, task_id, **fields):
    Governance(board).register("sam", "supervised")
    post(board, task_id, action="update", **fields)
    board.claim(task_id, "sam")


def git(folder, *arguments):
    command = ["git", "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def repository(folder, files):
    """Make a repository with `files` on main, and return the path for its board."""
    folder.mkdir(parents=True)
    git(folder, "init", "--initial-branch=main")
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.invalid")
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "--message=Begin")
    return folder / ".git/swarm"


def submit_for_review(board, task_id, files, verify="true", agent="ada", **fields):
    landing.set_up(board, "main", verify, review=True)
    if not board.get(task_id):
        post(board, task_id, **fields)
    task = landing.open_worktree(board, board.claim(task_id, agent)).task
    for name, text in files.items():
        Path(task.worktree, name).write_text(text)
    landing.land(board, task)


def land_after_a_run(board, task_id, files, summary, description="", **usage):
    """Land a change as a coding agent's worker does, which records what the run used."""
    landing.set_up(board, "main", "true", review=False)
    post(board, task_id, description=description)
    task = landing.open_worktree(board, board.claim(task_id, "ada")).task
    for name, text in files.items():
        Path(task.worktree, name).write_text(text)
    store_of(board).write(lambda txn: record_run(txn, task, RunUsage(**usage), 0))
    landing.land(board, task, {"output": summary})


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
    model["free"] = True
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
