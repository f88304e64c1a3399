"""The `swarm` command. It translates, and its rules live in `swarm.desk` and the board."""

from swarm.cli.root import main

__all__ = ["main"]
