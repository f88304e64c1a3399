"""The tools over the protocol: their schemas, their threads, and their errors."""

import asyncio
import logging
import os
import signal
import stat
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from typing import Any

import psutil
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from swarm._frontend import claims, mail, truncation
from swarm._frontend.errors import as_swarm_error
from swarm._frontend.truncation import Data
from swarm.errors import InvalidInput, SwarmError
from swarm.mcp.connection import Connection
from swarm.mcp.tools import DESTRUCTIVE, OPEN_WORLD, READ_ONLY, TOOLS

_INSTRUCTIONS = (
    "A task board shared with other agents. Call claim, do the work, then done, fail or release "
    "with the claim_token. If it names a worktree, work only there. Your claim needs no renewing. "
    "If you have lost track, call context."
)
_NEXT_STEPS = {
    "nothing_ready": "Call claim again with wait.",
    "nothing_left": "Stop claiming, or call add.",
    "claim_lost": "Stop work on it. Call context to see what you hold, or claim for more.",
    "already_claimed": "Call claim without task_id.",
    "not_found": "Check the name; call list for the ids of tasks.",
    "no_board": "Run `swarm init` in the project or ask the user to, then call again.",
    "merge_conflict": "Resolve it in the worktree, then call done again.",
    "check_failed": "Mend it in the worktree, then call done again.",
    "landing_refused": "Mend that, then call done again.",
    "permission_denied": "Leave it to someone else.",
    "bad_dependency": "Call add for a missing task, or list for the ids.",
    "board_busy": "Call again.",
    "invalid_state": "Call show to see where the task stands, or claim another.",
}
_THREADS = 128  # A claim that waits takes one, and must not hold up other callers.
_MESSAGE_BYTES = 6000  # room for the output of a failed check
_log = logging.getLogger("swarm")


def serve(board_option: str | None, agent_id: str) -> None:
    """Answer on stdin and stdout until the client hangs up, then give back what is held."""

    async def run(server: Server[Any]) -> None:
        # Clients also stop a server by a signal, which is no fault of the tasks that it holds.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    def stop(number: int) -> None:
        connection.close()
        os._exit(128 + number)  # The thread that reads stdin cannot be interrupted.

    with closing(Connection(board_option, agent_id, _client_pid())) as connection:
        try:
            _log.debug("serving %s as run %s", connection.board, connection.run_id)
        except SwarmError as error:
            _log.warning("%s", error)
        with open_server(connection) as server:
            asyncio.run(run(server))


def _client_pid() -> int:
    """The nearest ancestor that is no wrapper, such as `uv run`. A wrapper shares our stdin.

    Without /proc, as on macOS, it is the parent.
    """
    pid = os.getppid()
    with suppress(OSError, psutil.Error):
        ours = os.fstat(0)
        if stat.S_ISFIFO(ours.st_mode) or stat.S_ISSOCK(ours.st_mode):
            while os.path.samestat(ours, os.stat(f"/proc/{pid}/fd/0")):
                pid = psutil.Process(pid).ppid()
    return pid


@contextmanager
def open_server(connection: Connection) -> Iterator[Server[Any]]:
    """The MCP server, for a `with` block that ends once the calls under way have ended."""
    threads = ThreadPoolExecutor(_THREADS, "swarm-tool")

    async def list_tools(_: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_declaration, TOOLS)))

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        context, abandon = claims.abandonable()
        job = threads.submit(context.run, _answer, connection, params.name, params.arguments or {})
        try:
            data = await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            abandon()
            if params.name == "claim":
                job.add_done_callback(lambda job: _give_back(connection, job))
            raise
        text = types.TextContent(type="text", text=truncation.encode(data))
        return types.CallToolResult(content=[text], is_error="error" in data)

    with threads:
        yield Server(
            "swarm",
            version=version("swarm-board"),
            instructions=_INSTRUCTIONS,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )


def _answer(connection: Connection, name: str, arguments: Data) -> Data:
    given: Data = {}
    try:
        if name not in TOOLS:
            raise InvalidInput(f"there is no tool {name!r:.80}; there are {', '.join(TOOLS)}")
        given = dict(TOOLS[name].arguments.model_validate(arguments))
        data = TOOLS[name].run(connection, **given)
    except (SwarmError, ValidationError, UnicodeError) as cause:
        error = as_swarm_error(cause)
        usual = (
            "Correct it and call again." if isinstance(error, InvalidInput) else "Tell the user."
        )
        message, step = (
            truncation.clip(str(error), _MESSAGE_BYTES),
            _NEXT_STEPS.get(error.code, usual),
        )
        data = {"error": {"code": error.code, "message": message, "next": step}}
    with suppress(SwarmError):  # The reply matters more: it may carry a claim's token.
        reader = connection.caller(*map(given.get, ("agent", "task_id", "claim_token")))
        if given and (unread := mail.unread(connection.board, reader)):
            data |= {"unread": unread, "next": "call message to read them"}
    return data


def _give_back(connection: Connection, job: Future[Data]) -> None:
    """Release the claim of a cancelled call. Nobody has its token, and it would never lapse."""
    if not job.cancelled() and not job.exception() and "claim_token" in (task := job.result()):
        connection.board.release(task["task_id"], token=task["claim_token"])


def _declaration(name: str) -> types.Tool:
    schema = TOOLS[name].arguments.model_json_schema()
    return types.Tool(
        name=name,
        description=TOOLS[name].run.__doc__,
        input_schema=_simplified(schema, schema.get("$defs", {})),
        annotations=types.ToolAnnotations(
            read_only_hint=name in READ_ONLY or None,
            destructive_hint=name in DESTRUCTIVE,
            open_world_hint=name in OPEN_WORLD,
        ),
    )


def _simplified(schema: Data, definitions: Data) -> Data:
    """Drop titles, references and nullable unions, which cost tokens and trip some clients."""
    if "$ref" in schema:
        return _simplified(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        schema = schema["anyOf"][0] | schema
    simple = {
        key: schema[key] for key in ("type", "description", "required", "enum") if key in schema
    }
    if "items" in schema:
        simple["items"] = _simplified(schema["items"], definitions)
    if "properties" in schema:
        properties = schema["properties"].items()
        simple["properties"] = {name: _simplified(each, definitions) for name, each in properties}
    return simple
