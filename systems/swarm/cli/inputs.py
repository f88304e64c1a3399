"""What commands take: ids, lengths of time, and text from an argument, a file or stdin."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import click

from swarm._frontend import location
from swarm._util.text_files import read_text
from swarm._util.validation import MAX_DEPTH, parse_seconds
from swarm.cli.call import Call
from swarm.errors import InvalidInput, SwarmError

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_COMPLETIONS = 200
_NO_REASON = "no reason was given"


def _complete_id(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    with suppress(SwarmError, OSError):
        names = os.listdir(location.find(ctx.ensure_object(Call).board_option).path)
        files = (name for name in names if name.startswith(start) and name.endswith(".json"))
        ids = (name.removesuffix(".json") for name in files if not name.startswith("."))
        return sorted(islice(filter(str.isprintable, ids), _COMPLETIONS))
    return []


def id_argument(name: str = "task_id", metavar: str = "ID", **settings: Any) -> _Decorator:
    return click.argument(name, metavar=metavar, shell_complete=_complete_id, **settings)


def time_option(*names: str, **settings: Any) -> _Decorator:
    return click.option(*names, type=parse_seconds, metavar="TIME", **settings)


agent_option = click.option(
    "--agent",
    metavar="NAME",
    help="Who you are. Default: $SWARM_AGENT, else the worktree's name, else the user's.",
)
file_option = click.option(
    "--file", "-f", type=click.Path(readable=False), help="Read the text from a file; - is stdin."
)
revision_option = click.option(
    "--revision",
    type=click.IntRange(0),
    metavar="N",
    help="Refuse if the task has changed since you saw it at this revision.",
)
full_option = click.option("--full", is_flag=True, help="Cut nothing, however long.")
all_option = click.option("--all", "everything", is_flag=True, help="Show all, however many.")
parent_option = click.option("--parent", "parent_id", metavar="ID", help="Only its children.")
limit_option = click.option(
    "--limit", "-n", type=click.IntRange(1, 10**9), metavar="N", help="Show this many."
)
after_option = click.option(
    "--after",
    type=click.IntRange(0, 2**40 - 1),
    default=0,
    metavar="N",
    help="Go on from an earlier page.",
)


def list_filters(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the filters of `task_views.listing`."""
    options = (
        click.option("--status", "-s", multiple=True, help="Only this status. Repeat for several."),
        click.option(
            "--ready", is_flag=True, help="Only what can be claimed now, most urgent first."
        ),
        click.option(
            "--type", "-t", "types", multiple=True, help="Only this type. Repeat for several."
        ),
        click.option("--label", "-l", "labels", multiple=True, help="Only tasks with this label."),
        parent_option,
        click.option("--assignee", metavar="NAME", help="Only those reserved for this agent."),
        click.option("--claimed-by", metavar="NAME", help="Only those that it holds or finished."),
        click.option("--search", metavar="TEXT", help="Only those with all these words anywhere."),
        click.option("--newest-first", is_flag=True, help="Reverse the order."),
    )
    for option in reversed(options):
        function = option(function)
    return function


def token_option(required: bool = True) -> _Decorator:
    return click.option("--token", required=required, help="The token that `swarm claim` gave.")


def text_of(given: str | None, file: str | None, what: str) -> str | None:
    """The text of an argument or of a file, if either is given. "-" stands for stdin."""
    if given is not None and file is not None:
        raise InvalidInput(f"give {what} as text or in a file, not both")
    if file is None and given != "-":
        return given
    return read_file(file if file is not None else "-")


def required_text(given: str | None, file: str | None, what: str) -> str:
    text = text_of(given, file, what)
    if text is None or not text.strip():
        raise InvalidInput(f"{what} is missing; give it as text, as - for stdin, or with --file")
    return text


def reason_of(given: str | None, file: str | None, what: str) -> str:
    """The reason given, or a default. An empty one is refused: it may be an empty pipe."""
    return _NO_REASON if given is file is None else required_text(given, file, what)


def read_file(path: str) -> str:
    """A file's text, or stdin's for "-", without the line ends at its end."""
    text = read_text(None if path == "-" else Path(path), remedy="store its path instead")
    return text.rstrip("\n")


def json_of(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise InvalidInput(f"{what} is nested over {MAX_DEPTH} levels deep; flatten it") from None


def result_of(text: str) -> Any:
    """Parse a result as JSON, or else keep it as text. An object must be valid JSON."""
    if re.match(r"""\s*(\[\s*)*\{\s*["']""", text):
        return json_of(text, "the result")
    with suppress(InvalidInput):
        value = json_of(text, "the result")
        # As numbers, the commit 1234e56 and the version 1.10 would not come back as they went in.
        if not isinstance(value, float) or (repr(value) == text.strip()):
            return value
    return text
