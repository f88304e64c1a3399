"""The entry that each MCP client needs in its configuration, and how to start it unattended.

Clients start a server in a folder of their choice and pass it few variables, so the entry names
everything in its arguments.
"""

import json
import shlex
from typing import NamedTuple

from swarm._frontend import landings, location
from swarm._frontend.truncation import Data
from swarm._util.validation import check_name
from swarm.task_board import TaskBoard


class Client(NamedTuple):
    """What sets one client apart."""

    file: str  # where its entry goes
    # With nobody to ask, a client cancels a destructive call unless these fields approve it.
    settings: dict[str, object]
    options: tuple[str, ...] | None = None  # added to its preset's command; None if it has none
    add_folder: str = "--add-dir"  # the option that lets it edit in a further folder
    variables: tuple[str, ...] = ()


CLIENTS = {
    "claude": Client(".mcp.json", {}, ("--mcp-config=.mcp.json", "--allowedTools=mcp__swarm")),
    # Unless a server is required, Codex may begin before it has that server's tools.
    "codex": Client(
        "~/.codex/config.toml", {"default_tools_approval_mode": "approve", "required": True}, ()
    ),
    "cursor": Client(".cursor/mcp.json", {}),
    # It reads a project's settings only if it trusts the folder before it has read its options.
    "gemini": Client(
        ".gemini/settings.json",
        {"trust": True},
        (),
        "--include-directories",
        ("GEMINI_CLI_TRUST_WORKSPACE=true",),
    ),
    "vscode": Client(".vscode/mcp.json", {"type": "stdio"}),
}


class ConfigEntry(NamedTuple):
    """`text` goes in `file`. `command` starts the client unattended, with its prompt on stdin."""

    file: str
    text: str
    command: str | None


def config_entry(name: str, board: TaskBoard, agent_id: str | None) -> ConfigEntry:
    """A client's configuration for this server. The agent's name defaults to the caller's."""
    from swarm.landing.repository import repository_of
    from swarm.worker.presets import load
    from swarm.worker.programs.input import swarm_command, work_commands

    client, (program, *arguments) = CLIENTS[name], swarm_command()
    agent_id = check_name(location.default_agent() if agent_id is None else agent_id, "an agent id")
    arguments += ["mcp", "--board", str(board.storage_path), "--agent", agent_id]
    command = None
    if landings.lands(board):
        repository = repository_of(board)
        if board.storage_path.resolve().parent != repository.common_dir:
            arguments += ["--repository", str(repository.folder)]
        if client.options is not None:
            argv = [*load(name).argv(board.storage_path, work_commands(board)), *client.options]
            if not (folder := repository.settings.worktrees).is_relative_to(
                location.current_folder()
            ):
                folder.mkdir(parents=True, exist_ok=True)  # Gemini CLI refuses one that is missing
                argv.append(f"{client.add_folder}={folder}")
            command = shlex.join([*client.variables, *argv])
    server = {"command": program, "args": arguments} | client.settings
    if name == "codex":  # JSON's strings and arrays are also TOML's
        lines = (f"{key} = {json.dumps(server[key], ensure_ascii=False)}" for key in server)
        return ConfigEntry(client.file, "\n".join(["[mcp_servers.swarm]", *lines]), command)
    whole: Data = {"servers" if name == "vscode" else "mcpServers": {"swarm": server}}
    if name == "gemini" and command:  # git ignores the worktrees, so it would refuse to read them
        whole["context"] = {"fileFiltering": {"respectGitIgnore": False}}
    return ConfigEntry(client.file, json.dumps(whole, indent=2, ensure_ascii=False), command)
