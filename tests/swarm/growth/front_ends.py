"""How to call the App, the MCP tools, the dashboard's routes and a worker.

Here `arguments` returns the call itself. Only `make test-growth` makes these calls.
"""

import asyncio
import json
from contextlib import closing
from functools import partial
from unittest.mock import patch
from urllib.parse import urlencode

from starlette.requests import Request

from swarm import App
from swarm._queries.attention import RecentFailures
from swarm.agents import Chunk, create_agent, execute_agent_chat_sync
from swarm.dashboard.routes import application
from swarm.mcp.connection import Connection
from swarm.task_board import store_of
from swarm.testing import run_inline
from swarm.worker import Worker
from tests.swarm.growth.cases import EVERYTHING, TASK, TASKS, case
from tests.swarm.growth.scene import AGENT, SUBJECT
from tests.swarm.operations.kit import jobs

# The App.


def _double(number):
    return number * 2


def _function(s):
    """A function with a type of its own, and its app."""
    app = App(s.board)
    return app.task(task_type=s.name())(_double), app


def _job(s, run=True):
    function, app = _function(s)
    job = function.map(range(s.batch_size), job=s.name())
    if run:
        run_inline(s.board, app.handlers())
    return job


def _handle(s, task_id):
    return App(s.board).handle(task_id)


def _resumed_map(s):
    call = partial(_function(s)[0].map, range(s.batch_size), job=s.name(), cancel_dropped=True)
    call()
    return call


def _run_inline(s):
    function, app = _function(s)
    job = function.map(range(s.batch_size))

    def call():
        run_inline(s.board, app.handlers())
        assert job.done()

    return call


def _gather(s):
    """A task that takes a whole job's results."""
    function, app = _function(s)
    job = _job(s)

    def call():
        handle = function.submit(job)
        run_inline(s.board, app.handlers())
        assert len(handle.result(0)) == 2 * len(job)

    return call


# The MCP tools.


def _tool(name, arguments, *dimensions):
    """One call, on a connection of its own, under a name that has no messages."""

    def prepare(s):
        from swarm.mcp.server import _answer  # the SDK is slow to import

        given = arguments(s)

        def call():
            with closing(Connection(str(s.board.storage_path), s.name())) as connection:
                reply = _answer(connection, name, given)
            assert "error" not in reply, reply

        return call

    return case(prepare, *dimensions)


def _proof(s):
    return {"task_id": SUBJECT, "claim_token": s.claimed().claim_token}


def _new_tasks(s):
    return {"tasks": [{"description": "More", "task_type": "other"}] * s.batch_size}


# The dashboard.


def routes(board):
    return {route.path: route for route in application(board, read_only=False).routes}


async def _in_this_thread(function, *arguments):
    return function(*arguments)


def _route(path, arguments, *dimensions):
    """A request to a dashboard that has cached nothing, in this thread, where calls are counted."""

    def prepare(s):
        given, route = arguments(s), routes(s.board)[path]

        async def receive():
            return {"type": "http.request", "body": json.dumps(given).encode()}

        def call():
            if "POST" in route.methods:
                with patch("asyncio.to_thread", _in_this_thread):
                    response = asyncio.run(route.endpoint(Request({"type": "http"}, receive)))
            else:
                query = urlencode(given).encode()
                response = route.endpoint(Request({"type": "http", "query_string": query}))
            body = getattr(response, "body", b"")  # a download has none
            reply = json.loads(body) if body.startswith(b"{") else {}
            assert not (reply.get("problem") or reply.get("refused")), reply
            assert reply.get("done") != 0

        return call

    return case(prepare, *dimensions)


def _selection(s):
    return {"verb": "cancel", "targets": [{"target": each} for each in s.ids_in(s.posted_batch())]}


def _cause(s):
    s.failed_batch()
    group = next(g for g in RecentFailures(store_of(s.board)).groups() if "503" in g.label)
    return {"cause": group.cause, "position": group.position}


# Workers, slots and chats.


def _worker(s):
    """The supervisor's share of the work. Its runner is another process, and opens no board."""
    worker = Worker(s.board, {(name := s.posted_batch()): lambda task: 1}, batch=1)

    def call():
        worker.run(drain=True)
        assert s.board.counts(name)["COMPLETED"] == s.batch_size

    return call


def _slots(s, at_once):
    s.board.set_limit(name := s.name(), concurrent=s.batch_size)
    s.board.post_many(jobs(s.batch_size, f"{name}-", task_type=name, resources=[name]))

    def call():
        count = s.batch_size if at_once else 1
        won = [s.board.claim_many(AGENT, count, name) for _ in range(s.batch_size // count)]
        s.board.complete_many((task, 1) for tasks in won for task in tasks)
        assert all(len(tasks) == count for tasks in won)

    return call


class _Model:
    async def stream(self, request):
        yield Chunk(text="Yes", finish_reason="stop")


def _chat(s):
    """One more turn, in a conversation a tenth as long as a batch."""
    model = {"endpoint": "http://localhost/v1", "model_name": "scripted"}  # nothing is sent there
    name = s.name()
    create_agent(s.board, {"name": name, "maturity": "intern", "role": "assistant", "model": model})
    say = partial(execute_agent_chat_sync, s.board, name, "Go on", client=_Model())
    again = partial(say, conversation_id=say().conversation_id)
    for _ in range(s.batch_size // 10):
        assert again().text == "Yes"

    def call():
        with patch("swarm.agents.execution._on_thread", _in_this_thread):
            again()

    return call


FRONT_ENDS = {
    "App.handle": case(lambda s: partial(App(s.board).handle, SUBJECT), TASK),
    "App.job": case(lambda s: partial(App(s.board).job, s.posted_batch()), "batch"),
    "App.handlers": case(_run_inline, "batch", "pauses", "schedules"),
    "TaskFunction.submit": case(lambda s: partial(_function(s)[0].submit, 1)),
    "TaskFunction.submit, of a job": case(_gather, "batch", "pauses", "schedules"),
    "TaskFunction.map": case(lambda s: partial(_function(s)[0].map, range(s.batch_size)), "batch"),
    "TaskFunction.map, resumed": case(_resumed_map, "batch"),
    "Handle.done": case(lambda s: _handle(s, SUBJECT).done, TASK),
    "Handle.cancel": case(lambda s: _handle(s, s.pending()).cancel, TASK),
    "Handle.result": case(lambda s: _handle(s, s.completed()).result, TASK),
    "Handle.exception": case(lambda s: _handle(s, s.cancelled()).exception, TASK),
    "Job.done": case(lambda s: _job(s, run=False).done, "batch"),
    "Job.cancel": case(lambda s: _job(s, run=False).cancel, "batch"),
    "Job.as_completed": case(
        lambda s: partial(lambda job: [*job.as_completed()], _job(s)), "batch"
    ),
    "Job.wait": case(lambda s: _job(s).wait, "batch"),
    "Job.results": case(lambda s: _job(s).results, "batch"),
    "Job.to_records": case(lambda s: _job(s).to_records, "batch"),
    "Job.delete": case(lambda s: _job(s).delete, EVERYTHING),
    "Job.failures": case(lambda s: App(s.board).job(s.failed_batch()).failures, "batch"),
    "tool add": _tool("add", _new_tasks, "batch"),
    "tool claim": _tool(
        "claim", lambda s: {"types": [s.pending()]}, TASK, "pauses", "running", "batch"
    ),
    "tool done": _tool("done", _proof, TASK, "posts"),
    "tool fail": _tool("fail", lambda s: _proof(s) | {"error": "No"}, TASK, "posts"),
    "tool release": _tool("release", _proof, TASK, "posts"),
    "tool note": _tool("note", lambda s: {"task_id": SUBJECT, "text": "More"}, TASK),
    "tool list": _tool("list", lambda s: {"parent_id": s.posted_batch()}, "batch"),
    "tool list, a search": _tool("list", lambda s: {"search": "nowhere"}, TASKS),
    "tool show": _tool("show", lambda s: {"task_id": s.pending()}, TASK, "pauses", "running"),
    "tool context": _tool("context", lambda s: {}, "running", "batch"),
    "tool message": _tool("message", lambda s: {"text": "Hello", "to": "bob"}),
    "/metrics": _route("/metrics", lambda s: {}, "running", "batch", "quarantine"),
    "/api/state": _route("/api/state", lambda s: {}, EVERYTHING),
    "/api/tasks": _route("/api/tasks", lambda s: {"parent": s.posted_batch()}, "batch"),
    "/api/count": _route("/api/count", lambda s: {"q": "nowhere"}, TASKS),
    "/api/jobs": _route("/api/jobs", lambda s: {}, "variety"),
    "/api/graph": _route("/api/graph", lambda s: {"parent": s.posted_batch()}, "batch"),
    "/api/table": _route("/api/table", lambda s: {"parent": s.posted_batch()}, "batch"),
    "/api/table.csv": _route("/api/table.csv", lambda s: {"parent": s.posted_batch()}, "batch"),
    "/api/task": _route("/api/task", lambda s: {"id": s.pending()}, TASK, "pauses", "running"),
    "/api/report": _route("/api/report", lambda s: {}, EVERYTHING),
    "/api/posts": _route("/api/posts", lambda s: {}),
    "/api/actions": _route("/api/actions", lambda s: {"verb": "hold", "target": s.pending()}, TASK),
    "/api/batch": _route("/api/batch", _selection, "batch"),
    "/api/retry-cause": _route("/api/retry-cause", _cause, "batch", "failed"),
    "/api/pause": _route("/api/pause", lambda s: {"paused": True, "task_type": s.name()}, "pauses"),
    "worker": case(_worker, "batch", "pauses"),
    "slots, claimed at once": case(partial(_slots, at_once=True), "batch", "pauses"),
    "slots, claimed in turn": case(partial(_slots, at_once=False), "batch", "pauses"),
    "agents chat": case(_chat, "batch"),
}
