"""What commands take: ids, lengths of time, and text from an argument, a file or stdin."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import click

from swarm._frontend import location
from swarm._util.text_files import read_text
from swarm._util.validation import MAX_DEPTH, parse_seconds
from swarm.cli.call import Call
from swarm.errors import InvalidInput, SwarmError

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_COMPLETIONS = 200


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


_path, _count = click.Path(readable=False), click.IntRange(1, 10**9)
_TOKEN = "The token that `swarm claim` gave."
_AGENT = "Who you are. Default: $SWARM_AGENT, else the worktree's name, else the user's."
_REVISION = "Refuse if the task has changed since you saw it at this revision."

# The parameters that several commands have. Each goes with the name that its declaration gives it.
Id = Annotated[str, id_argument()]
OptionalId = Annotated[str | None, id_argument(metavar="[ID]", required=False)]
Ids = Annotated[tuple[str, ...], id_argument("task_ids", "[ID]...", nargs=-1)]
Text = Annotated[str | None, click.argument("text", required=False)]
File = Annotated[
    str | None, click.option("--file", "-f", type=_path, help="A file with the text; - is stdin.")
]
Agent = Annotated[str | None, click.option("--agent", metavar="NAME", help=_AGENT)]
Token = Annotated[str, click.option("--token", required=True, help=_TOKEN)]
OptionalToken = Annotated[str | None, click.option("--token", help=_TOKEN)]
Revision = Annotated[
    int | None, click.option("--revision", type=click.IntRange(0), metavar="N", help=_REVISION)
]
Full = Annotated[bool, click.option("--full", is_flag=True, help="Cut nothing, however long.")]
All = Annotated[bool, click.option("--all", "everything", is_flag=True, help="Leave none out.")]
Limit = Annotated[
    int | None, click.option("--limit", "-n", type=_count, metavar="N", help="Show this many.")
]
After = Annotated[
    int,
    click.option(
        "--after", type=click.IntRange(0, 2**40 - 1), default=0, metavar="N", help="Go on from N."
    ),
]

parent_option = click.option("--parent", "parent_id", metavar="ID", help="Only its children.")
types_option = click.option("--type", "-t", "types", multiple=True, help="Only these types.")
labels_option = click.option("--label", "-l", "labels", multiple=True, help="Only with this label.")
Parent = Annotated[str | None, parent_option]
Types = Annotated[tuple[str, ...], types_option]
# For `**filters`, which go to `task_views.listing`.
ListFilters = Annotated[
    Any,
    click.option("--status", "-s", multiple=True, help="Only these statuses."),
    click.option("--ready", is_flag=True, help="Only what can be claimed now, most urgent first."),
    types_option,
    labels_option,
    parent_option,
    click.option("--assignee", metavar="NAME", help="Only those reserved for this agent."),
    click.option("--claimed-by", metavar="NAME", help="Only those that it holds or finished."),
    click.option("--search", metavar="TEXT", help="Only those with all these words anywhere."),
    click.option("--newest-first", is_flag=True, help="Reverse the order."),
]


def text_of(given: str | None, file: str | None, what: str) -> str | None:
    """The text of an argument or of a file, if either is given. "-" stands for stdin."""
    if given is not None and file is not None:
        raise InvalidInput(f"give {what} as text or in a file, not both")
    if file is None and given != "-":
        return given
    path = None if file in (None, "-") else Path(str(file))
    return read_text(path, remedy="store its path instead").rstrip("\n")


def required_text(given: str | None, file: str | None, what: str) -> str:
    text = text_of(given, file, what)
    if text is None or not text.strip():
        raise InvalidInput(f"{what} is missing; give it as text, as - for stdin, or with --file")
    return text


def reason_of(given: str | None, file: str | None, what: str) -> str:
    """The reason given, or a default. An empty one is refused: it may be an empty pipe."""
    return "no reason was given" if given is file is None else required_text(given, file, what)


def json_of(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise InvalidInput(f"{what} is nested over {MAX_DEPTH} levels deep; flatten it") from None


def result_of(given: str | None, file: str | None) -> Any:
    """Parse a result as JSON, or else keep it as text. An object must be valid JSON."""
    if (text := text_of(given, file, "the result")) is None:
        return None
    if re.match(r"""\s*(\[\s*)*\{\s*["']""", text):
        return json_of(text, "the result")
    with suppress(InvalidInput):
        value = json_of(text, "the result")
        # As numbers, the commit 1234e56 and the version 1.10 would not come back as they went in.
        if not isinstance(value, float) or (repr(value) == text.strip()):
            return value
    return text
