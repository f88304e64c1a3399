"""The table of commands, and the one place where a failure becomes a message and an exit code."""

import errno
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile

import click
from pydantic import ValidationError

from swarm import errors
from swarm._frontend import truncation
from swarm._frontend.errors import AlreadyClaimed, NothingLeft, NothingReady, as_swarm_error
from swarm.cli.call import COMMON_OPTIONS, Call
from swarm.errors import InvalidInput, StorageError, SwarmError

# By section of the help, each module's commands. A module is imported only when it is used. Its
# attribute is the command's name, with an underscore after it where Python has taken the name.
_SECTIONS = {
    "Set up": {"setup": "init where completion"},
    "Plan": {"editing": "add edit", "controls": "schedule", "plans": "import sync export"},
    "Work by hand": {"claims": "claim done fail release note heartbeat context"},
    "Run programs": {"mapping": "map", "worker": "worker", "programs": "run mcp"},
    "Steer": {"steering": "hold resume cancel failures retry reopen mark-done"},
    "Review": {"review": "diff approve reject revert land"},
    "Hold back": {"controls": "limit pause unpause"},
    "Watch": {
        "reading": "list show tree wait log",
        "status": "status workers dashboard",
        "report": "report",
    },
    "Talk": {"messages": "messages", "agents": "agents"},
    "Upkeep": {"upkeep": "check prune retention backup quarantine doctor"},
}
_MOST_USED = ("map", "init", "add", "worker", "claim", "done", "status", "list", "dashboard")
_MODULES = {
    name: module
    for modules in _SECTIONS.values()
    for module, names in modules.items()
    for name in names.split()
}
_EXIT_CODES = {
    2: (InvalidInput, errors.NotABoard),
    3: (NothingReady, errors.WaitTimeout),
    4: (NothingLeft,),
    5: (errors.ClaimLost, AlreadyClaimed),
    6: (errors.NotFound,),
    7: (errors.LockTimeout, StorageError),
}
_NEXT_STEPS = {
    "nothing_ready": "Try again later, or add --wait 10m",
    "claim_lost": "Stop work on it; `swarm context` shows what you hold, `swarm claim` gets more",
    "already_claimed": "`swarm claim` without an id takes the next free task",
    "board_busy": "Try again",
    "landing_waits": "It stays in the queue: `swarm land` or a worker goes on with it",
}
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)
_IN_A_SANDBOX = (
    "In a sandbox, allow writes to that path, or set SWARM_BOARD to one that allows them"
)
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_MESSAGE_BYTES = 6000  # room for the output of a failed check

_EPILOG = """`swarm COMMAND --help` has each command's options and examples.

Exit codes: 0 done, 1 other failure, 2 bad input, 3 nothing ready yet, 4 nothing left, 5 claim lost
or held by another, 6 not found, 7 board busy or unwritable.
"""


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = vars(import_module(f"swarm.cli.{_MODULES[cmd_name]}"))
        command: click.Command = module.get(f"{cmd_name}_") or module[cmd_name.replace("-", "_")]
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = " or ".join(get_close_matches(args[0].lower(), _MODULES, 2))
            suggestion = f" Did you mean {near}?" if near else ""
            ctx.fail(f"No such command {args[0]!r}.{suggestion}")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands before the options, and describe only the most used."""
        with formatter.section("Most used"):
            formatter.write_dl(
                (name, command.get_short_help_str(formatter.width - 14))
                for name in _MOST_USED
                if (command := self.get_command(ctx, name))
            )
        with formatter.section("All commands"):
            formatter.write_dl((title, " ".join(own.values())) for title, own in _SECTIONS.items())
        click.Command.format_options(self, ctx, formatter)


root = _Root(
    "swarm",
    params=[*COMMON_OPTIONS],
    help="A task board in a directory: many workers, one backlog, no server.",
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="swarm-board", message="swarm %(version)s")(root)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, by default this process's own, and return its exit code."""
    if arguments is None:
        arguments = sys.argv[1:]
        _prepare_process()
    # Known before parsing, so that a failure to parse is reported in the right form too.
    call = Call(json="--json" in takewhile("--".__ne__, arguments))
    try:
        return _run(call, arguments)
    except BrokenPipeError:
        return _PIPE_CLOSED
    finally:
        call.close()
        try:
            sys.stdout.flush()
        except OSError:  # it has been reported, and Python would try again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _prepare_process() -> None:
    # Skip garbage collection of the imported modules, which at exit takes a tenth of a short
    # command's time.
    gc.freeze()
    # A stream that the caller has closed is None.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _run(call: Call, arguments: Sequence[str]) -> int:
    try:
        if "_SWARM_COMPLETE" in os.environ:
            root.main(arguments, "swarm", obj=call)
        with root.make_context("swarm", list(arguments), obj=call) as context:
            code = root.invoke(context)
        sys.stdout.flush()
        return code if isinstance(code, int) else 0
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        if isinstance(error, click.exceptions.NoArgsIsHelpError) and not call.json:
            error.show()
            return error.exit_code
        usage = error.ctx if isinstance(error, click.UsageError) else None
        hint = f"See `{usage.command_path} --help`" if usage else None
        code = InvalidInput.code if error.exit_code == 2 else SwarmError.code
        return _report(call, code, error.format_message(), hint, error.exit_code)
    except (SwarmError, ValidationError, UnicodeError) as error:
        return _report_error(call, as_swarm_error(error))
    except (KeyboardInterrupt, click.Abort):
        return _report(call, "interrupted", "interrupted", None, _INTERRUPTED)
    except BrokenPipeError:
        raise
    except OSError as error:
        return _report(call, SwarmError.code, str(error), None, 1)


def _report_error(call: Call, error: SwarmError) -> int:
    codes = (code for code, kinds in _EXIT_CODES.items() if isinstance(error, kinds))
    hint = _NEXT_STEPS.get(error.code)
    if isinstance(error, StorageError) and error.errno in _UNWRITABLE:
        hint = _IN_A_SANDBOX
    return _report(call, error.code, str(error), hint, next(codes, 1))


def _report(call: Call, code: str, message: str, hint: str | None, exit_code: int) -> int:
    message = truncation.clip(message, _MESSAGE_BYTES)
    if hint:
        message = f"{message if message.endswith('?') else message.rstrip('.') + '.'} {hint}."
    if unread := call.unread_notice():
        message = f"{message}\n{unread}"
    if call.json:
        call.envelope("error", {"code": code, "message": message})
    else:
        call.warn(message)
    return exit_code
