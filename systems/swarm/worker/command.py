"""`python -m swarm.worker`: building a Worker from command-line flags, and running it."""

import argparse
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from swarm._execution.handlers import Handlers, bind
from swarm._rules.transitions import DEFAULT_CLAIM_TIMEOUT
from swarm._util.validation import parse_seconds
from swarm.errors import InvalidInput, NotFound, PermissionDenied, SwarmError
from swarm.task_board import TaskBoard
from swarm.worker.importing import Importer, default_start_method, import_handlers, import_object
from swarm.worker.output import log_to_stderr
from swarm.worker.runtime import DEFAULT_BATCH, DEFAULT_GRACE, Worker

if TYPE_CHECKING:
    from swarm.app import App

_EXAMPLES = """\
examples:
  %(prog)s {board}--handler resize=images:resize --processes 4
  %(prog)s {board}--app jobs:app
  %(prog)s {board}--exec './review.sh --strict' --types review --drain
  %(prog)s {board}--exec my-coding-agent --prompt --worktree --processes 4

A first SIGTERM or Ctrl-C finishes what is held; a second releases it and exits.
"""
_log = logging.getLogger("swarm.worker")


def main(
    argv: Sequence[str] | None = None,
    prog: str = "python -m swarm.worker",
    board: Callable[[], str] | None = None,
) -> int:
    """Run the command, and return its exit code.

    That is 0, or 1 if the worker failed, or 2 if the arguments cannot be used. A caller that finds
    the board itself passes `board`, which takes the place of that argument.
    """
    try:
        options = _parser(prog, takes_board=board is None).parse_args(argv)
    except SystemExit as request:
        return int(request.code or 0)
    if board:
        options.board = board()
    log_to_stderr(options.log_format, options.log_level)
    try:
        worker = _worker(options)
        with worker.board:
            worker.run(drain=options.drain, max_tasks=options.max_tasks)
    except SwarmError as error:
        logging.disable(logging.NOTSET)  # in case a handler's module has turned logging off
        _log.error("%s", error, extra={"event": "error"})
        return 2 if isinstance(error, InvalidInput | NotFound | PermissionDenied) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _worker(options: argparse.Namespace) -> Worker:
    has_functions = bool(options.handler or options.app or options.agent)
    if not (has_functions or options.run_commands or options.exec is not None):
        raise InvalidInput(
            "say what to run, with --handler, --app, --exec, --run-commands or --agent"
        )
    if options.agent and options.agent_id not in (None, options.agent):
        raise InvalidInput("--agent NAME works under that name; leave out --agent-id")
    names = _handler_names(options.handler)
    start_method = options.start_method or default_start_method(has_functions)
    if start_method == "fork":  # a mistake is refused before a board is made
        bind(import_handlers(names))
        if options.app:
            _find_app(options.app)
    board = TaskBoard(
        options.board, claim_timeout=options.claim_timeout, durability=options.durability
    )
    importers: list[Importer] = []
    if options.app:
        importers.append(partial(_import_app, options.app))
    if options.agent:
        importers.append(partial(_import_agent, options.agent))
    return Worker(
        board,
        names,
        agent_id=options.agent or options.agent_id,
        program=options.exec,
        run_commands=options.run_commands,
        worktree=options.worktree,
        review=options.review,
        prompt=options.prompt,
        later=options.later,
        types=options.types,
        labels=options.labels or (),
        processes=options.processes,
        concurrency=options.concurrency,
        batch=options.batch,
        timeout=options.timeout,
        grace=options.grace,
        max_memory=options.max_memory,
        max_tasks_per_process=options.max_tasks_per_process,
        start_method=start_method,
        _importers=importers,
        _owns_process=True,
    )


def _handler_names(specs: Sequence[str]) -> dict[str, str]:
    names = {}
    for spec in specs:
        task_type, _, name = spec.rpartition("=")
        module, _, function = name.partition(":")
        if not (task_type and module and function):
            raise InvalidInput(f"--handler {spec!r} is not of the form TYPE=MODULE:FUNCTION")
        if task_type in names:
            raise InvalidInput(f"--handler names the type {task_type!r} twice; keep one")
        names[task_type] = name
    return names


def _find_app(name: str) -> "App":
    """Import an App. It is recognised by its methods, since this package cannot import `App`."""
    app: App = import_object(name, f"--app {name}")
    if not hasattr(type(app), "handlers"):
        raise InvalidInput(
            f"--app {name} is a {type(app).__name__}; name the variable that holds a swarm.App"
        )
    return app


def _import_app(name: str, board: TaskBoard) -> Handlers:
    app = _find_app(name)
    app.board = board
    return app.handlers()


def _import_agent(name: str, board: TaskBoard) -> Handlers:
    from swarm.agents import agent_handlers

    return agent_handlers(board, name)


def _seconds(text: str) -> float:
    try:
        return parse_seconds(text)
    except InvalidInput as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])i?B?)?", text.strip(), re.IGNORECASE)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size; write it like 500M or 2G")
    return int(float(found[1]) * 1024 ** " KMGT".index((found[2] or "M").upper()))


def _words(text: str) -> list[str]:
    words = [word.strip() for word in text.split(",")]
    if not all(words):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name; write it like a,b")
    return words


def _parser(prog: str, takes_board: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=prog,
        description="Run a board's tasks in supervised processes.",
        epilog=_EXAMPLES.format(board="BOARD " if takes_board else ""),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if takes_board:
        parser.add_argument("board", metavar="BOARD", help="the board's directory")

    def group(title: str) -> Callable[..., object]:
        add = parser.add_argument_group(title).add_argument

        def flag(name: str, value: str | None, text: str, **more: Any) -> None:
            text += " (default: %(default)s)" if more.get("default") else ""
            more |= {"metavar": value} if value else {"action": "store_true"}
            add(name, help=text, **more)

        return flag

    many: dict[str, Any] = {"action": "extend", "type": _words}
    flag = group("what to run")
    flag("--handler", "TYPE=MODULE:FUNCTION", "may be repeated", action="append", default=[])
    flag("--app", "MODULE:NAME", "run the functions of this swarm.App")
    flag("--exec", "'PROGRAM ARGS'", "run this for each task, with the task as JSON on stdin")
    flag("--run-commands", None, "run the argv that a task carries")
    flag("--agent", "NAME", "work as this model-backed agent")
    flag = group("programs")
    flag("--prompt", None, "give the task on stdin as text for a coding agent, not as JSON")
    flag("--worktree", None, "give each task its own git branch and worktree")
    flag("--review", None, "have verified work wait for approval; implies --worktree")
    later = "on exit code 75, release the task at no cost and rest this long"
    flag("--later", "TIME", later, type=_seconds)
    flag = group("what to claim")
    flag("--agent-id", "ID", "the name on its claims (default: HOST-PID)")
    flag("--types", "A,B", "only these task types", **many)
    flag("--labels", "A,B", "only tasks with all these labels", **many)
    flag("--max-tasks", "N", "exit after this many tasks", type=int)
    flag("--drain", None, "exit once nothing that it could run is left or held by another")
    flag = group("how much at once")
    flag("--processes", "N", "processes that run handlers", type=int, default=1)
    flag("--concurrency", "N", "coroutines or threads in each process", type=int, default=1)
    flag("--batch", "N", "most quick tasks claimed at once", type=int, default=DEFAULT_BATCH)
    methods = "fork, or spawn: each process imports the handlers itself (default: spawn on macOS)"
    flag("--start-method", "METHOD", methods, choices=("fork", "spawn"))
    flag = group("limits")
    flag("--timeout", "TIME", "for tasks with no timeout of their own", type=_seconds)
    flag(
        "--grace", "TIME", "from asking to stop until killing", type=_seconds, default=DEFAULT_GRACE
    )
    flag("--max-memory", "SIZE", "for each process, such as 500M or 2G", type=_size)
    flag("--max-tasks-per-process", "N", "replace each process after this many tasks", type=int)
    flag = group("the board")
    lapse = "a claim lapses this long after its last heartbeat"
    flag("--claim-timeout", "TIME", lapse, type=_seconds, default=DEFAULT_CLAIM_TIMEOUT)
    flag("--durability", "MODE", "%(choices)s", choices=("power", "process"), default="power")
    flag = group("the log, on stderr")
    flag("--log-format", "FORMAT", "%(choices)s", choices=("text", "json"), default="text")
    levels = ("debug", "info", "warning", "error")
    flag("--log-level", "LEVEL", "%(choices)s", choices=levels, default="info", type=str.lower)
    return parser
