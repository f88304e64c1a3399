"""One call of the command: its board, its agent, and the form of its reply.

A command is a function of a `Call`, under the decorator `command`. It answers with `call.reply`,
fails by raising a SwarmError, and may return an exit code.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any

import click

from swarm._frontend import claims, location, mail, truncation
from swarm._frontend.truncation import Data
from swarm._util.validation import SECONDS_IN
from swarm.errors import InvalidInput, SwarmError
from swarm.task_board import TaskBoard

JSON_VERSION = 1
_LIST_ITEM = re.compile(r"-+\s")
_ESCAPE = "\0"  # hides a leading dash from the parser; no real argument can contain it


class Call:
    """The state of one command: its board, its agent, and whether it replies in JSON."""

    def __init__(self, json: bool = False) -> None:
        self.json = json
        self.board_option: str | None = None
        self.claim_timeout = claims.CLAIM_TIMEOUT
        self.reader: str | None = None  # the agent whose unread messages the reply mentions
        self._board: TaskBoard | None = None

    @property
    def board(self) -> TaskBoard:
        """Opened at first use. Raises NoBoard: it is never created here."""
        if self._board is None:
            path = location.find(self.board_option).path
            self._board = TaskBoard(path, claim_timeout=self.claim_timeout)
        return self._board

    def ensure_board(self) -> TaskBoard:
        """The board, which is created if there is none."""
        path = location.find_or_choose(self.board_option)
        self._board = TaskBoard(path, claim_timeout=self.claim_timeout)
        return self._board

    @property
    def for_a_person(self) -> bool:
        return not self.json and sys.stdout.isatty()

    def agent(self, given: str | None) -> str:
        """The name to act under. The reply mentions its unread messages."""
        self.reader = location.default_agent() if given is None else given
        return self.reader

    def run_id(self) -> str | None:
        """The id of the `swarm run` that this call is inside, or None."""
        return claims.live_run(self.board, os.environ.get(location.RUN_VARIABLE))

    def reply(self, data: Data, text: str) -> None:
        """Print `data` under --json, and otherwise `text`, with its control characters escaped."""
        if self.json:
            unread = self._unread()
            self.envelope("data", data | {"unread": unread} if unread else data)
            return
        if text:
            print(truncation.visible(text), flush=True)
        if notice := self.unread_notice():
            self.warn(notice)  # on stderr, since a script may be capturing stdout

    def envelope(self, kind: str, body: object) -> None:
        print(truncation.encode({"version": JSON_VERSION, kind: body}), flush=True)

    def warn(self, message: str) -> None:
        print(f"swarm: {truncation.visible(message)}", file=sys.stderr, flush=True)

    def warn_of_more(self, data: Data) -> None:
        """Say how to get what a reply left out. Under --json the reply itself says so."""
        if data.get("more") and not self.json:
            self.warn(data["more"])

    def unread_notice(self) -> str | None:
        if not (count := self._unread()):
            return None
        command = shell("swarm", "messages", "inbox", "--agent", self.reader or "")
        return f"{plural(count, 'unread message')}: {truncation.clip(command, 120)}"

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _unread(self) -> int:
        if self.reader and self._board is not None:
            with suppress(SwarmError):  # The reply matters more: it may carry a claim's token.
                return mail.unread(self._board, self.reader)
        return 0


class _Command(click.Command):
    """A command whose epilog lists examples, and which takes text like "- done" as an argument."""

    no_such_option: Callable[[str], str] | None = None  # words the refusal of an unknown option

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, click.Option)]
        _refuse_loose_unit(args, {n for o in options if o.metavar == "TIME" for n in o.opts})
        taking_a_value = {name for option in options if not option.is_flag for name in option.opts}
        escaped = [
            _ESCAPE + word if _LIST_ITEM.match(word) and before not in taking_a_value else word
            for before, word in pairwise(["", *args])
        ]
        try:
            rest = super().parse_args(ctx, escaped)
        except click.UsageError as error:
            message = error.format_message().replace(_ESCAPE, "")
            takes_text = any(isinstance(param, click.Argument) for param in self.params)
            if isinstance(error, click.NoSuchOption) and self.no_such_option:
                message = self.no_such_option(error.option_name)
            elif takes_text and isinstance(error, click.NoSuchOption) and not error.possibilities:
                message += " If it is text, put it last, after `--`."
            raise click.UsageError(message, ctx) from None
        ctx.params = {name: _unescaped(value) for name, value in ctx.params.items()}
        return rest

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.epilog:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}\n" for line in self.epilog.splitlines()))


def _refuse_loose_unit(args: list[str], time_options: set[str]) -> None:
    """In `--timeout 30 min`, the parser would take 30 for seconds and "min" for an argument."""
    words = list(takewhile("--".__ne__, args))
    for option, number, unit in zip(words, words[1:], words[2:], strict=False):
        if (
            option in time_options
            and number[-1:].isdigit()
            and len(unit) > 1
            and unit in SECONDS_IN
        ):
            raise InvalidInput(f"write {option} {number}{unit}, without the space")


def _unescaped(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_unescaped, value))
    is_escaped = isinstance(value, str) and value.startswith(f"{_ESCAPE}-")
    return str(value)[1:] if is_escaped else value


def command(
    *examples: str,
    group: click.Group | None = None,
    no_such_option: Callable[[str], str] | None = None,
    **settings: Any,
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Make a command that takes --board and --json. `settings` are those of click's Context.

    A parameter is declared by a click decorator, on the function or else inside `Annotated`, as in
    `inputs.Agent`. Those of annotations come last, in the order of the signature.
    """

    def decorate(function: Callable[..., int | None]) -> click.Command:
        name, epilog = function.__name__.rstrip("_").replace("_", "-"), "\n".join(examples)
        callback = click.pass_obj(function)
        made = click.command(name, _Command, epilog=epilog, context_settings=settings)(callback)
        for annotation in function.__annotations__.values():
            for declare in getattr(annotation, "__metadata__", ()):
                declare(made)
        made.params += COMMON_OPTIONS
        made.no_such_option = no_such_option
        if group is not None:
            group.add_command(made)
        return made

    return decorate


def command_group(name: str, help: str) -> click.Group:
    return click.Group(name, help=help, params=[*COMMON_OPTIONS])


def _set_board(ctx: click.Context, _: click.Parameter, path: str | None) -> None:
    if path == "":
        raise click.BadParameter("the path is empty")
    if path is not None:
        ctx.ensure_object(Call).board_option = path


def _set_json(ctx: click.Context, _: click.Parameter, given: bool) -> None:
    ctx.meta["swarm.json"] = given or ctx.meta.get("swarm.json", False)
    # This corrects the guess made before parsing, if "--json" was another option's value.
    if given or not isinstance(ctx.command, click.Group):
        ctx.ensure_object(Call).json = ctx.meta["swarm.json"]


# These may come before a command's name or after it.
COMMON_OPTIONS = (
    click.Option(
        ["--board"],
        type=click.Path(readable=False),
        callback=_set_board,
        expose_value=False,
        help="The board. Default: $SWARM_BOARD, else found from this folder.",
    ),
    click.Option(
        ["--json"], is_flag=True, callback=_set_json, expose_value=False, help="Reply in JSON only."
    ),
)


def shell(*words: str) -> str:
    """A command line to copy."""
    return shlex.join(words)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
