"""The options that set a task's fields, for every command that makes or changes tasks."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from swarm._rules import commands
from swarm._util.validation import parse_seconds
from swarm.cli import inputs
from swarm.errors import InvalidInput
from swarm.task import AUTHOR_FIELDS, DEFAULT_TYPE, FIELD_KINDS, Task

F = TypeVar("F", bound=Callable[..., Any])

# Each of AUTHOR_FIELDS has an option, whose type follows from the field. Its name does too, unless
# it is given here.
_FLAGS = {
    "task_type": "--type -t",
    "priority": "--priority -p",
    "depends_on": "--depends-on -d",
    "parent_id": "--parent",
    "labels": "--label -l",
    "resources": "--resource",
    "argv": "--command",
}
_HELP: dict[str, tuple[str | None, str]] = {
    "task_type": (None, f"The kind of work. A new task has {DEFAULT_TYPE!r}."),
    "priority": (None, "Lowest first. A new task has 5."),
    "payload": ("JSON", "A JSON object; - is stdin."),
    "parent_id": ("ID", "The job that it belongs to."),
    "depends_on": ("ID", "Wait for this task. Repeat for more."),
    "after_children_of": ("ID", "Wait for all the children of this parent."),
    "wait_for": (None, "With ended, what it waits for may also fail or be cancelled."),
    "unique": ("KEY", "While a task with this key is waiting, no other is added."),
    "run_at": ("WHEN", "Not before then, like 2030-01-31T09:00+01:00."),
    "resources": (None, "A name or path pattern that it needs."),
    "assignee": ("NAME", "Reserve it for one agent."),
    "labels": (None, "Repeat for more."),
    "action": ("NAME", "What governance has to allow its holder."),
    "argv": ("LINE", "A program and its arguments, quoted as in a shell. For a shell, use sh -c."),
    "cwd": ("PATH", "Where the command runs. A new task has this folder."),
    "env": ("NAME[=VALUE]", "A variable for the command. Without a value, it is the worker's."),
    "timeout": (None, "A worker stops an attempt that takes longer."),
    "max_retries": (None, "Further attempts after a failure."),
    "retry_delay": (None, "The first backoff. It doubles each time."),
    "max_lost_claims": (None, "It fails on losing this many claims."),
}
_OTHER_WAYS: dict[str, Callable[[Any], Any]] = {
    "payload_file": click.option("--payload-file", metavar="PATH", help="The payload's file."),
    "delay": inputs.time_option("--delay", help="Not to be claimed for this long."),
}


def task_options(*without: str, short: bool = True) -> Callable[[F], F]:
    """Give a command these options. It takes them as `**options`, and hands them to `fields_of`.

    Each command has its own way to take an id and a description. `short` says whether options have
    their one-letter forms.
    """

    def decorate(function: F) -> F:
        for name in reversed([*AUTHOR_FIELDS, *_OTHER_WAYS]):
            if name not in ("task_id", "description", *without):
                function = (_OTHER_WAYS.get(name) or _option(name, short))(function)
        return function

    return decorate


def _option(name: str, short: bool) -> Callable[[Any], Any]:
    flags = _FLAGS.get(name, f"--{name.replace('_', '-')}").split()[: None if short else 1]
    metavar, text = _HELP.get(name, (None, None))
    metavar = "TIME" if FIELD_KINDS[name] == "duration" else metavar
    repeats = name == "env" or (FIELD_KINDS[name] == "list" and name != "argv")
    return click.option(
        *flags, name, type=_type_of(name), multiple=repeats, metavar=metavar, help=text
    )


def _type_of(name: str) -> Any:
    field = Task.model_fields[name]
    if get_origin(field.annotation) is Literal:
        return click.Choice(get_args(field.annotation), case_sensitive=False)
    if FIELD_KINDS[name] == "integer":
        bounds = {key: value for each in field.metadata for key, value in asdict(each).items()}
        return click.IntRange(bounds.get("ge"), bounds.get("le"))
    return {"duration": parse_seconds, "time": _moment}.get(FIELD_KINDS[name], str)


def _moment(text: str) -> str:
    if re.fullmatch(r"\d{4}-.*|[\d.]+", text):
        return text
    raise ValueError(
        f"{text!r:.80} is no point in time; write it like 2030-01-31T09:00+01:00. "
        "`add` and `edit` also take a length of time, as --delay 2h"
    )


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
