"""Making a board, and finding it."""

from dataclasses import asdict
from typing import Any

import click

from swarm._frontend import landings, location
from swarm.cli.call import Call, command
from swarm.cli.inputs import time_option
from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard


@command(
    "swarm init",
    "swarm init --board /mnt/shared/board",
    "swarm init --land main --verify 'make test'",
    "swarm init --remote origin --setup 'uv sync' --copy .env",
)
@click.option("--land", "branch", metavar="BRANCH", help="Complete tasks by landing them here.")
@click.option("--verify", metavar="COMMAND", help="What work must pass in order to land.")
@time_option("--verify-timeout", help="A check that takes longer fails. Default: 2h.")
@click.option("--review/--no-review", default=None, help="Have verified work wait for approval.")
@click.option("--remote", metavar="NAME", help="Start work from this remote, and push it there.")
@click.option("--setup", metavar="COMMAND", help="Prepares each worktree, as in 'uv sync'.")
@click.option("--copy", metavar="PATH", multiple=True, help="Copied to each worktree; never lands.")
@click.option("--protect", metavar="PATTERN", multiple=True, help="Changes to it wait for review.")
@click.option("--no-protect", is_flag=True, help="Let changes to the check and to tests land.")
@click.option("--no-land", is_flag=True, help="Let tasks complete without landing again.")
def init(call: Call, no_land: bool, no_protect: bool, **changes: Any) -> None:
    """Create the board.

    In a git repository it goes into the git directory, where every worktree finds it and `git
    clean` leaves it alone. Elsewhere it is .swarm in this folder. Repeating this is harmless, and
    changes only the settings that are given. Those are kept in the repository's git configuration.
    """
    if no_protect and changes["protect"]:
        raise InvalidInput("give --protect or --no-protect, not both")
    changes |= {name: changes[name] or None for name in ("copy", "protect")}
    changes["protect_check"] = False if no_protect else None
    has_changes = any(value is not None for value in changes.values())
    if no_land and has_changes:
        raise InvalidInput("--no-land turns landing off; give no other landing option with it")
    path, source = location.choose(call.board_option)
    created = not location.is_board(path)
    data: dict[str, Any] = {"path": str(path), "source": source, "created": created}
    lines = [f"Created the board {path}" if created else f"The board {path} already exists"]
    if created and source == "folder" and location.is_board(earlier := location.map_board()):
        lines.append(f"This folder's earlier maps stay on {earlier}; name that with --board")
    with TaskBoard(path) as board:
        location.check_writable(board)
        if has_changes or no_land or created or landings.lands(board):
            from swarm.landing import configuring

            if no_land:
                configuring.turn_off(board)
            elif has_changes or configuring.is_configured_for(board):
                settings = configuring.set_up(board, **changes)
                data["landing"] = asdict(settings) | {"worktrees": str(settings.worktrees)}
                review = " and is approved" if settings.review else ""
                where = "/".join(filter(None, (settings.remote, settings.branch)))
                lines.append(f"Work lands on {where} once it passes `{settings.verify}`{review}")
    call.reply(data, "\n".join(lines))


@command("swarm where", 'cat "$(swarm where)/TASK_ID.json"')
def where(call: Call) -> None:
    """Print the path of the board."""
    path, source = location.find(call.board_option)
    call.reply({"path": str(path), "source": source}, str(path))


@command(
    'eval "$(swarm completion bash)"    # in ~/.bashrc',
    "swarm completion fish > ~/.config/fish/completions/swarm.fish",
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(call: Call, shell: str) -> None:
    """Print the script that completes commands and ids in a shell."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    root = click.get_current_context().find_root().command
    script = completer(root, {}, "swarm", "_SWARM_COMPLETE").source()
    call.reply({"script": script}, script)
