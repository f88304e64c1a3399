"""The options that set a task's fields, for every command that makes or changes tasks."""

import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import click

from swarm._rules import commands
from swarm.cli import inputs
from swarm.cli.inputs import time_option
from swarm.errors import InvalidInput
from swarm.task import DEFAULT_TYPE

F = TypeVar("F", bound=Callable[..., Any])

# By the name under which click passes each. Most are the names of fields.
_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "task_type": click.option(
        "--type", "-t", "task_type", help=f"The kind of work. A new task has {DEFAULT_TYPE!r}."
    ),
    "priority": click.option(
        "--priority", "-p", type=click.IntRange(0, 999), help="Lowest first. A new task has 5."
    ),
    "depends_on": click.option(
        "--depends-on",
        "-d",
        multiple=True,
        metavar="ID",
        help="Wait for this task. Repeat for more.",
    ),
    "parent_id": click.option(
        "--parent", "parent_id", metavar="ID", help="The job that it belongs to."
    ),
    "after_children_of": click.option(
        "--after-children-of", metavar="ID", help="Wait for all the children of this parent."
    ),
    "wait_for": click.option(
        "--wait-for",
        type=click.Choice(["completed", "ended"], case_sensitive=False),
        help="With ended, what it waits for may also fail or be cancelled.",
    ),
    "unique": click.option(
        "--unique", metavar="KEY", help="While a task with this key is waiting, no other is added."
    ),
    "labels": click.option("--label", "-l", "labels", multiple=True, help="Repeat for more."),
    "resources": click.option(
        "--resource", "resources", multiple=True, help="A name or path pattern that it needs."
    ),
    "assignee": click.option("--assignee", metavar="NAME", help="Reserve it for one agent."),
    "action": click.option(
        "--action", metavar="NAME", help="What governance has to allow its holder."
    ),
    "payload": click.option("--payload", metavar="JSON", help="A JSON object; - is stdin."),
    "payload_file": click.option("--payload-file", metavar="PATH", help="The payload's file."),
    "argv": click.option(
        "--command",
        "argv",
        metavar="LINE",
        help="A program and its arguments, quoted as in a shell. For a shell, use sh -c.",
    ),
    "cwd": click.option(
        "--cwd", metavar="PATH", help="Where the command runs. A new task has this folder."
    ),
    "env": click.option(
        "--env",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="A variable for the command. A value is stored; without one, it is the worker's.",
    ),
    "max_retries": click.option(
        "--max-retries", type=click.IntRange(0), help="Further attempts after a failure."
    ),
    "retry_delay": time_option("--retry-delay", help="The first backoff. It doubles each time."),
    "max_lost_claims": click.option(
        "--max-lost-claims", type=click.IntRange(1), help="It fails on losing this many claims."
    ),
    "timeout": time_option("--timeout", help="A worker stops an attempt that takes longer."),
    "delay": time_option("--delay", help="Not to be claimed for this long."),
    "run_at": click.option(
        "--run-at", metavar="WHEN", help="Not before then, like 2030-01-31T09:00+01:00."
    ),
}


def task_options(*without: str, short: bool = True) -> Callable[[F], F]:
    """Give a command these options. It takes them as `**options`, and hands them to `fields_of`.

    `short` says whether they have their one-letter forms.
    """

    def decorate(function: F) -> F:
        for name, option in reversed(_OPTIONS.items()):
            if name not in without:
                function = option(function)
                added = vars(function)["__click_params__"][-1]
                added.opts = [each for each in added.opts if short or each.startswith("--")]
        return function

    return decorate


def fields_of(options: dict[str, Any]) -> dict[str, Any]:
    """The fields that were given, as `Task` and `update` take them."""
    fields = {name: value for name, value in options.items() if value not in (None, ())}
    payload = inputs.text_of(fields.get("payload"), fields.pop("payload_file", None), "the payload")
    if payload is not None:
        fields["payload"] = inputs.json_of(payload, "the payload")
    if "delay" in fields:
        if "run_at" in fields:
            raise InvalidInput("give --delay or --run-at, not both")
        fields["run_at"] = time.time() + fields.pop("delay")
    if isinstance(fields.get("argv"), str):
        fields["argv"] = _split_command(fields["argv"])
    if "cwd" in fields:
        fields["cwd"] = os.path.abspath(fields["cwd"])
    if "env" in fields:
        fields["env"] = dict(map(_variable, fields["env"]))
    return fields


def new_task_fields(options: dict[str, Any]) -> dict[str, Any]:
    """`fields_of`, with the defaults of a new task. A command runs where it was added."""
    fields = {"task_type": DEFAULT_TYPE} | fields_of(options)
    if "argv" in fields:
        if commands.to_stored(folder := fields.setdefault("cwd", os.getcwd())) != folder:
            raise InvalidInput(
                f"a task cannot keep the folder {commands.readable(folder)}, as its name is not "
                "UTF-8; rename it, or give --cwd with a link to it"
            )
    elif "cwd" in fields or "env" in fields:
        raise InvalidInput("--cwd and --env are for a task's command; give that with --command")
    return fields


def _split_command(line: str) -> list[str]:
    words = commands.split(line, "--command")
    if not words or words[0].startswith("-"):
        raise InvalidInput("give the whole command in quotes, like --command './train.sh 3'")
    return list(map(commands.to_stored, words))


def _variable(text: str) -> tuple[str, str | None]:
    name, has_value, value = text.partition("=")
    return name, value if has_value else None
