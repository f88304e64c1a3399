"""`swarm worker`, and `python -m swarm.worker BOARD`, which has the same options.

An option that is named like a keyword of `Worker` is passed on to it, if it is given.
"""

import logging
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from swarm._frontend import location
from swarm._rules.transitions import DEFAULT_CLAIM_TIMEOUT
from swarm.cli.call import Call, command
from swarm.cli.inputs import time_option
from swarm.errors import InvalidInput, NotFound, PermissionDenied, SwarmError
from swarm.task_board import TaskBoard

_log = logging.getLogger("swarm.worker")


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])i?B?)?", text.strip(), re.IGNORECASE)
    if not found:
        raise ValueError(f"{text!r} is not a size; write it like 500M or 2G")
    return int(float(found[1]) * 1024 ** " KMGT".index((found[2] or "M").upper()))


def _names(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> list[str] | None:
    names = [name.strip() for text in texts for name in text.split(",")]
    if not all(names):
        raise click.BadParameter("a name is empty; write them like a,b")
    return names or None


def _handlers(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    handlers = {}
    for text in texts:
        task_type, _equals, name = text.rpartition("=")
        module, _colon, function = name.partition(":")
        if not (task_type and module and function):
            raise click.BadParameter(f"{text!r} is not of the form TYPE=MODULE:FUNCTION")
        if task_type in handlers:
            raise click.BadParameter(f"the type {task_type!r} is named twice; keep one")
        handlers[task_type] = name
    return handlers


_flag = partial(click.option, is_flag=True)
_count = partial(click.option, type=int, metavar="N")
_list = partial(click.option, multiple=True, callback=_names, metavar="A,B")


@command(
    "swarm worker --handler resize=images:resize --processes 4",
    "swarm worker --app jobs:app",
    "swarm worker --exec './review.sh --strict' --types review --drain",
    "swarm worker --preset claude --processes 4 -- --model opus",
)
@click.argument("arguments", nargs=-1, metavar="[-- AGENT_ARGUMENTS]")
@click.option(
    "--handler",
    "handlers",
    multiple=True,
    callback=_handlers,
    metavar="TYPE=MODULE:FUNCTION",
    help="Run this function for that type. Repeat for several.",
)
@click.option("--app", metavar="MODULE:NAME", help="Run the functions of this swarm.App.")
@click.option(
    "--exec", "program", metavar="COMMAND", help="Run this for each task, with its JSON on stdin."
)
@click.option(
    "--preset", metavar="NAME", help="Run a coding agent: claude, codex, gemini or a TOML file."
)
@_flag("--run-commands", help="Run the argv that a task carries, whoever posted it.")
@click.option("--agent", metavar="NAME", help="Work as this model-backed agent.")
@_flag("--prompt", help="Give a program its task as text for a coding agent, not as JSON.")
@_flag("--worktree", help="Land the work of tasks' own commands too, as that of --exec.")
@_flag("--review", help="Have verified work wait for approval. Implies --worktree.")
@time_option("--later", help="On exit code 75, release the task at no cost and rest this long.")
@_count("--outage-after", help="Rest once so many tasks in a row fail alike. Default: 3; 0: never.")
@click.option("--agent-id", metavar="ID", help="The name on its claims. Default: HOST-PID.")
@_list("--types", help="Claim only these task types.")
@_list("--labels", help="Claim only tasks with all these labels.")
@_count("--max-tasks", help="Exit after this many tasks.")
@_flag("--drain", help="Exit once nothing that it could run is left or held by another.")
@_count("--processes", help="Processes that run handlers, up to 1,024. Default: 1.")
@_count("--concurrency", help="Tasks at once in each process, up to 10,000. Default: 1.")
@_count("--batch", help="The most quick tasks claimed at once. Default: 128.")
@click.option(
    "--start-method",
    type=click.Choice(["fork", "spawn"]),
    help="With fork, the handlers are imported once and processes share that. Default: spawn.",
)
@time_option("--timeout", help="For tasks with no timeout of their own. For agents: 1h.")
@time_option("--grace", help="From asking a task to stop until killing it. Default: 2s.")
@click.option("--max-memory", type=_size, metavar="SIZE", help="For each process: 2G, or MiB.")
@_count("--max-tasks-per-process", help="Replace each process after this many tasks.")
@time_option("--claim-timeout", help="A claim lapses this long after its renewal. Default: 15m.")
@click.option(
    "--durability",
    type=click.Choice(["power", "process"]),
    default="power",
    help="What a stored result survives: a power cut (the default), or only a crash.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Of the log on stderr.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="Default: info.",
)
def worker(call: Call, **options: Any) -> int:
    """Work on tasks with handlers, a program or a model.

    A first SIGTERM or Ctrl-C finishes what is held; a second releases it and exits.
    """
    return _run(str(location.find(call.board_option).path), **options)


def main(arguments: Sequence[str] | None = None) -> int:
    """`python -m swarm.worker`, which takes the board's directory, and creates it if need be."""
    options = [each for each in worker.params if each.expose_value]  # not --board and --json
    standalone = click.Command(
        "worker",
        params=[click.Argument(["board"]), *options],
        callback=_run,
        help=worker.help,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    try:
        return int(standalone.main(arguments, "python -m swarm.worker", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        return error.exit_code


def _run(
    board: str,
    claim_timeout: float | None,
    durability: Any,
    log_format: str,
    log_level: str,
    drain: bool,
    max_tasks: int | None,
    **options: Any,
) -> int:
    """Returns the exit code: 0, or 1 if the worker failed, or 2 if it was given bad arguments."""
    from swarm.worker.console import log_to_stderr
    from swarm.worker.runtime import Worker

    log_to_stderr(log_format, log_level)
    try:
        keywords = _keywords(**options)
        lease = DEFAULT_CLAIM_TIMEOUT if claim_timeout is None else claim_timeout
        with TaskBoard(board, claim_timeout=lease, durability=durability) as opened:
            Worker(opened, **keywords, _owns_process=True).run(drain=drain, max_tasks=max_tasks)
    except SwarmError as error:
        logging.disable(logging.NOTSET)  # in case a handler's module has turned logging off
        _log.error("%s", error, extra={"event": "error"})
        return 2 if isinstance(error, InvalidInput | NotFound | PermissionDenied) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _keywords(app: str | None, agent: str | None, **options: Any) -> dict[str, Any]:
    """The arguments of `Worker`."""
    from swarm.worker.settings import Importer, import_app

    given = {name: value for name, value in options.items() if value is not None}
    has_program = given["run_commands"] or "program" in given or "preset" in given
    if not (app or agent or given["handlers"] or has_program):
        raise InvalidInput(
            "say what to run, with --handler, --app, --exec, --preset, --run-commands or --agent"
        )
    importers: list[Importer] = [partial(import_app, app)] if app else []
    if agent:
        from swarm.agents import agent_handlers

        if given.setdefault("agent_id", agent) != agent:
            raise InvalidInput("--agent NAME works under that name; leave out --agent-id")
        importers.append(partial(agent_handlers, name=agent))
    return given | {"_importers": importers}
