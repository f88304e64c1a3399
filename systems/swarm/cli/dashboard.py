"""Serving the dashboard."""

import os
from importlib.util import find_spec

import click

from swarm.cli.call import Call, command
from swarm.errors import SwarmError

_TOKEN_VARIABLE = "SWARM_DASHBOARD_TOKEN"


@command("swarm dashboard", "swarm dashboard --port 8400 --read-only")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
def dashboard(call: Call, port: int, read_only: bool) -> None:
    """Serve a live view of the board to a browser, until Ctrl-C.

    It listens on loopback only, and prints its URL. The token in that URL is random, unless
    $SWARM_DASHBOARD_TOKEN sets it. Whoever has it can read and steer the board.
    """
    if not all(map(find_spec, ("starlette", "uvicorn", "websockets"))):
        raise SwarmError(
            "the dashboard needs the extra `dashboard`: pip install 'swarm-board[dashboard]'"
        )
    from swarm.dashboard.server import Dashboard

    token = os.environ.get(_TOKEN_VARIABLE) or None
    served = Dashboard(call.board, port=port, read_only=read_only, token=token)
    call.reply({"url": served.url}, served.url)
    served.run()
