"""The demo: a census of Python modules on several workers, checked against one process's count."""

import logging
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote_from_bytes

import click
from rich import box
from rich.progress import Progress, track
from rich.table import Table
from rich.text import Text

from swarm import SwarmCoordinator, SwarmError, TaskBoard, TaskStatus
from swarm._frontend.truncation import visible
from swarm._util import terminal
from swarm.demo import census

T = TypeVar("T")

_WORKERS = ("ada", "brian", "carol")
_TICK_SECONDS = 0.05
_console, _began = terminal.console(), time.monotonic()


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=sysconfig.get_path("stdlib"))
def main(folder: Path) -> None:
    """Analyse FOLDER's Python modules on several workers, through a kill and a damaged file."""
    if not (modules := census.find_modules(folder := folder.expanduser().absolute())):
        raise click.UsageError(f"there are no Python modules in {str(folder)!r}; name another")
    logging.getLogger("swarm").setLevel(logging.ERROR)  # the demo reports the damage itself
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended too
    _say("map", f"{folder}: a task for each module, {len(modules):,} in all")
    try:
        with tempfile.TemporaryDirectory(prefix="swarm-demo-") as place, TaskBoard(place) as board:
            _say("board", f"a JSON file for each task in {place}")
            together = _on_workers(board, modules)
    except SwarmError as error:
        raise click.ClickException(str(error)) from None
    _say("check", "counting again in one process, without a board")
    alone = track(modules, "alone", console=_console, transient=True)
    sys.exit(compare(together, census.add_up(map(census.analyse, alone))))


def _on_workers(board: TaskBoard, modules: list[Path]) -> Counter[str]:
    """One task stalls and a later one waits for it, so that both faults hit unfinished work."""
    coordinator, stall_at, wait_at = (
        SwarmCoordinator(board),
        len(modules) // 3,
        2 * len(modules) // 3,
    )
    paths = (quote_from_bytes(bytes(path)) for path in modules)
    payloads = ({"path": path, "stall": at == stall_at} for at, path in enumerate(paths))
    job = coordinator.map("census", "Count a module", payloads, parent_id="module")
    stalls, waits = f"{job}-{stall_at}", f"{job}-{wait_at}"
    if waits != stalls:
        board.update(waits, depends_on=stalls)

    def until(look: Callable[[], T | None]) -> T:
        while True:
            are_gone = all(worker.poll() is not None for worker in workers.values())
            if found := look():
                return found
            if are_gone:
                raise SwarmError(f"the workers left too early: {coordinator.get_progress(job)}")
            bar.update(row, completed=board.counts()[TaskStatus.COMPLETED])
            time.sleep(_TICK_SECONDS)

    def holder() -> str | None:
        return task.claimed_by if (task := board.get(stalls)) else None

    with ExitStack() as stack, Progress(console=_console, transient=True) as bar:
        row = bar.add_task("workers", total=len(modules))
        workers = {name: _start_worker(stack, board, name) for name in _WORKERS}
        _say("start", f"{len(workers)} x python -m swarm.worker: {', '.join(workers)}")
        victim, file = until(holder), board.storage_path / f"{waits}.json"
        os.truncate(file, file.stat().st_size // 2)
        _say("damage", f"cut {file.name} in half", "red")
        workers[victim].kill()
        killed = time.monotonic()
        _say("kill -9", f"{victim} (process {workers[victim].pid}), holding {stalls}", "red")
        rescuer = until(lambda: name if (name := holder()) != victim else None)
        _say("rescue", f"{rescuer} took over after {time.monotonic() - killed:.2f} s", "green")
        source = until(board.quarantined)[0].source
        _say("restore", f"{source} is back from the journal; its half is kept", "green")
        until(lambda: board.counts()[TaskStatus.COMPLETED] == len(modules))
        for worker in workers.values():
            worker.wait()
    shares = Counter(task.claimed_by for task in board.iter_tasks())
    _say("reduce", ", ".join(f"{name} did {shares[name]:,}" for name in _WORKERS))
    return census.add_up(board.get_results_by_parent(job))


def _start_worker(stack: ExitStack, board: TaskBoard, name: str) -> subprocess.Popen[bytes]:
    """An ordinary worker, which is told the directory and the handler. `stack` ends it."""
    command = [sys.executable, "-m", "swarm.worker", str(board.storage_path), "--agent-id", name]
    command += ["--handler", f"census={census.__name__}:handle"]
    command += ["--drain", "--batch", "1", "--log-level", "error"]
    worker = subprocess.Popen(command, cwd=board.storage_path, start_new_session=True)
    stack.enter_context(worker)
    stack.callback(worker.kill)
    return worker


def compare(together: Counter[str], alone: Counter[str]) -> int:
    """Show both totals, and return the exit code."""
    table = Table("", f"{len(_WORKERS)} workers", "one process", "", box=box.SIMPLE_HEAD)
    table.columns[1].justify = table.columns[2].justify = "right"
    for name in census.MEASURES:
        mark = Text("same", "green") if together[name] == alone[name] else Text("DIFFERS", "red")
        table.add_row(name, f"{together[name]:,}", f"{alone[name]:,}", mark)
    _console.print(table)
    if together != alone:
        _console.print("The totals differ.", style="bold red")
        return 1
    _console.print("The totals are equal: nothing was lost or counted twice.", style="bold green")
    return 0


def _say(word: str, news: str, colour: str = "cyan") -> None:
    clock = f"{time.monotonic() - _began:5.1f} s  "
    _console.print(Text.assemble((clock, "dim"), (f"{word:10}", f"bold {colour}"), visible(news)))


if __name__ == "__main__":
    main()
