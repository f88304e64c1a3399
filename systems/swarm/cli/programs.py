"""The long-running commands: `run` and `mcp`."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec

import click

from swarm._execution.programs import ProgramFailed, start
from swarm._execution.renewal import RunRenewer
from swarm._frontend import location
from swarm.cli import inputs
from swarm.cli.call import Call, command, plural
from swarm.errors import InvalidInput, SwarmError
from swarm.mcp import clients

_STOPS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PR_SET_PDEATHSIG = 1


@command(
    "swarm run --agent ada -- my-coding-agent",
    "swarm run -- ./drain.sh",
    allow_interspersed_args=False,
)
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def run(call: Call, agent: inputs.Agent, program: tuple[str, ...]) -> int:
    """Run a program, and keep its claims for as long as it lives.

    They are renewed while it runs and freed when it ends. The output and the exit code are the
    program's own.
    """
    name = call.agent(agent)
    renewer = RunRenewer(call.board, name)
    environment = os.environ | {
        location.BOARD_VARIABLE: str(call.board.storage_path),
        location.AGENT_VARIABLE: name,
        location.RUN_VARIABLE: renewer.run_id,
    }
    crash = None
    try:
        status, was_stopped = _supervise(program, environment, renewer.start)
        if status and not was_stopped:
            how = f"exited with {status}" if status > 0 else f"died of signal {-status}"
            crash = f"the program of {name} {how}"
    finally:
        if freed := renewer.close(crash):
            call.warn(f"freed {plural(len(freed), 'unfinished task')}: {' '.join(freed[:10])}")
    return status if status >= 0 else 128 - status


def _supervise(
    program: tuple[str, ...], environment: dict[str, str], started: Callable[[], None]
) -> tuple[int, bool]:
    """Run the program. Returns its return code, and whether a signal asked it to stop."""
    child: subprocess.Popen[bytes] | None = None
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        # A terminal sends its signals to the program too, and a second one may make it abort.
        if child and not (number in _FROM_THE_KEYBOARD and _is_in_the_foreground()):
            child.send_signal(number)

    heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, forward) for number in heeded}
    try:
        try:
            child = start(program, env=environment, preexec_fn=_stop_with_parent())
        except ProgramFailed as error:
            raise InvalidInput(str(error)) from None
        for number in received[:1]:
            child.send_signal(number)
        started()  # Threads begin after the fork, which they would make unsafe.
        return child.wait(), bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _stop_with_parent() -> Callable[[], object] | None:
    """On Linux, a `preexec_fn` that stops the program if we die and its claims go to others."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _is_in_the_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@command("swarm mcp --print-config claude --agent ada", "swarm mcp --board ~/boards/website")
@click.option(
    "--print-config",
    "client",
    type=click.Choice(list(clients.CLIENTS), case_sensitive=False),
    help="Print this client's entry for the server, and exit.",
)
@click.option(
    "--repository",
    type=click.Path(exists=True, file_okay=False),
    help="Where work lands, if the board is not in its git directory.",
)
def mcp(call: Call, agent: inputs.Agent, client: str | None, repository: str | None) -> None:
    """Serve the board to a coding agent over MCP, on stdin and stdout."""
    if repository:
        call.board_option = str(location.choose(call.board_option).path)
        os.chdir(repository)
    if client:
        entry = clients.config_entry(client, call.board, agent)
        call.reply(entry._asdict(), entry.text)
        if not call.json:
            call.warn(f"put this in {entry.file}")
            if entry.command:
                call.warn(f"to run it unattended in its worktrees: echo PROMPT | {entry.command}")
        return
    if find_spec("mcp") is None:
        raise SwarmError("the MCP server needs the extra `mcp`: pip install 'swarm-board[mcp]'")
    from swarm.mcp.server import serve

    serve(call.board_option, call.agent(agent))
