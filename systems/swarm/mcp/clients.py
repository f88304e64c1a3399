"""The entry that each MCP client needs in its configuration.

Clients start a server in a folder of their choice and pass it few variables, so the entry names
everything in its arguments.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from swarm._frontend import landings, location
from swarm._util.validation import check_name
from swarm.task_board import TaskBoard

FILES = {
    "claude": ".mcp.json",
    "codex": "~/.codex/config.toml",
    "cursor": ".cursor/mcp.json",
    "gemini": ".gemini/settings.json",
    "vscode": ".vscode/mcp.json",
}


class ConfigEntry(NamedTuple):
    file: str
    text: str


def config_entry(client: str, board: TaskBoard, agent_id: str | None) -> ConfigEntry:
    """A client's configuration for this server. The agent's name defaults to the caller's."""
    name = check_name(location.default_agent() if agent_id is None else agent_id, "an agent id")
    script = Path(sys.executable).with_name("swarm")
    command, *arguments = [str(script)] if script.is_file() else [sys.executable, "-m", "swarm"]
    arguments += ["mcp", "--board", str(board.storage_path), "--agent", name]
    if landings.lands(board):
        from swarm.landing.repository import repository_of

        repository = repository_of(board)
        if board.storage_path.resolve().parent != repository.common_dir:
            arguments += ["--repository", str(repository.git.checkout.folder)]
    server: dict[str, object] = {"command": command, "args": arguments}
    if client == "codex":  # JSON's strings and arrays are also TOML's
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in server.items()
        )
        return ConfigEntry(FILES[client], "\n".join(["[mcp_servers.swarm]", *lines]))
    whole = {"mcpServers": {"swarm": server}}
    if client == "vscode":
        whole = {"servers": {"swarm": {"type": "stdio", **server}}}
    return ConfigEntry(FILES[client], json.dumps(whole, indent=2, ensure_ascii=False))
