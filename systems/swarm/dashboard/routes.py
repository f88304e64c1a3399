"""The routes. They translate between HTTP and the modules beside this one."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from mimetypes import guess_type
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute

from swarm._frontend.errors import as_swarm_error
from swarm._frontend.truncation import Data, visible
from swarm.dashboard import panels, table, task_page, tasks
from swarm.dashboard.actions import Action, Actions, Batch, Body, CauseRetry, PauseChange
from swarm.dashboard.live import Broadcast, Monitor, SharedAnswers, require_board
from swarm.errors import InvalidInput, InvalidState, NotFound, PermissionDenied, SwarmError
from swarm.task_board import TaskBoard

Q = TypeVar("Q", bound=BaseModel)

STATIC = "/static"  # needs no token: it is the page's code, with no data of the board
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FILES = Path(__file__).with_name("static")
# Every open page makes the same requests to these, so their answers are cached.
_SHARED = ("/api/tasks", "/api/count", "/api/jobs", "/api/graph")
_MAX_BODY = 1024 * 1024
_STATUSES = {InvalidInput: 400, PermissionDenied: 403, NotFound: 404, InvalidState: 409}


def application(board: TaskBoard, read_only: bool) -> Starlette:
    monitor, tables = Monitor(board, read_only), table.Tables(board)
    broadcast, answers = Broadcast(monitor), SharedAnswers(board)
    actions = Actions(board, monitor.failures)
    # So that the scripts are fetched at once, and not one level of imports after another.
    preloads = ", ".join(f"<{STATIC}/{js.name}>; rel=modulepreload" for js in _FILES.glob("*.js"))

    def reading(path: str, query: type[Q], answer: Callable[[Q], Data]) -> Route:
        def endpoint(request: Request) -> Response:
            require_board(board)
            asked = _asked(request, query)
            if path in _SHARED:
                return _json(answers.get((path, asked), lambda: answer(asked)))
            return _json(to_json(answer(asked)))

        return Route(path, endpoint)

    def changing(path: str, body: type[Q], change: Callable[[Q], Data | None]) -> Route:
        def checked(asked: Q) -> Data | None:
            try:
                require_board(board)
                return change(asked)
            finally:  # a refusal too means that the page is out of date
                answers.forget()
                monitor.hurry()

        async def endpoint(request: Request) -> Response:
            if read_only:
                raise PermissionDenied("this dashboard is read-only; start it without --read-only")
            asked = body.model_validate_json(await _body(request))
            outcome = await asyncio.to_thread(checked, asked)
            return Response(status_code=204) if outcome is None else _json(to_json(outcome))

        return Route(path, endpoint, methods=["POST"])

    def prometheus(request: Request) -> Response:
        require_board(board)
        return Response(panels.metrics(board), media_type=_METRICS_TYPE)

    def download(request: Request) -> Response:
        require_board(board)
        text = table.as_csv(board, _asked(request, table.TableQuery))
        return StreamingResponse(text, media_type="text/csv")

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        running = asyncio.create_task(broadcast.run())
        yield
        running.cancel()
        await asyncio.to_thread(actions.close)

    return Starlette(
        routes=[
            _file("/", _FILES / "index.html", {"Link": preloads}),
            Route("/metrics", prometheus),
            Route("/api/state", lambda request: _json(monitor.frame(monitor.refresh()))),
            reading("/api/tasks", tasks.Query, partial(tasks.page, board)),
            reading("/api/count", tasks.Query, partial(tasks.count, board)),
            reading("/api/jobs", panels.JobsQuery, partial(panels.jobs, monitor.ranking)),
            reading("/api/graph", tasks.GraphQuery, partial(tasks.graph, board)),
            reading("/api/table", table.TableQuery, tables.page),
            Route("/api/table.csv", download),
            reading("/api/task", task_page.TaskQuery, partial(task_page.detail, board)),
            reading("/api/diff", task_page.TaskQuery, partial(task_page.diff, board)),
            reading("/api/report", panels.ReportQuery, partial(panels.report, board)),
            reading("/api/posts", panels.FeedQuery, partial(panels.feed, board)),
            changing("/api/actions", Action, actions.perform),
            changing("/api/batch", Batch, actions.perform_batch),
            changing("/api/retry-cause", CauseRetry, actions.retry_cause),
            changing("/api/pause", PauseChange, actions.change_pause),
            changing("/api/land", Body, actions.run_queue),
            WebSocketRoute("/api/live", broadcast.serve),
            *(_file(f"{STATIC}/{file.name}", file) for file in _FILES.iterdir() if file.is_file()),
        ],
        exception_handlers=dict.fromkeys((SwarmError, ValidationError), _failure),
        lifespan=lifespan,
    )


def _file(path: str, file: Path, headers: dict[str, str] | None = None) -> Route:
    """Serve a file from memory, since StaticFiles switches threads four times for each request."""
    response = Response(file.read_bytes(), headers=headers, media_type=guess_type(file)[0])
    return Route(path, response, methods=["GET"])


def _asked(request: Request, query: type[Q]) -> Q:
    """The request's parameters. A bad one comes from the page's address, which people can edit."""
    try:
        return query.model_validate(dict(request.query_params))
    except ValidationError as error:
        fault = error.errors()[0]
        message = f"{fault['input']!r:.80} is not valid in the address; remove it"
        if fault["type"] == "missing":
            message = f"the address needs a {fault['loc'][0]}"
        raise InvalidInput(message) from None


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY:
            raise InvalidInput(f"the request is over {_MAX_BODY:,} bytes; shorten the note")
    return body


def _json(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")


def _failure(request: Request, raised: Exception) -> Response:
    assert isinstance(raised, SwarmError | ValidationError)
    error = as_swarm_error(raised)
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
    return _json(to_json({"error": {"code": error.code, "message": visible(str(error))}}), status)
