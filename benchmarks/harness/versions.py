"""Today's swarm and the released one, each run in processes of its own."""

import compileall
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from os import environ
from pathlib import Path
from typing import Any

from benchmarks.harness import client
from benchmarks.harness.boards import Durability
from benchmarks.harness.workers import PROJECT, Program, swarm_worker
from benchmarks.measurement import Run, Skipped, require

RELEASED_COMMIT = "e4eb6ec"  # version 0.2.0


@dataclass(frozen=True)
class Client:
    """A process that has a board open."""

    process: "subprocess.Popen[str]"

    def call(self, function: Callable[..., object], *arguments: object) -> Any:
        """Run a function of `client` there."""
        assert self.process.stdout is not None
        print(json.dumps([function.__name__, *arguments]), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        require(reply, f"{function.__name__} failed, with the traceback above")
        return json.loads(reply)


@dataclass(frozen=True)
class Version:
    """`source` is the folder that holds the package."""

    source: Path

    @property
    def environment(self) -> dict[str, str]:
        return {"PYTHONPATH": str(self.source)}

    @contextmanager
    def client(self, board: Path, durability: Durability) -> Iterator[Client]:
        with subprocess.Popen(
            [sys.executable, "-m", client.__name__, board, json.dumps(durability)],
            cwd=PROJECT,
            env=environ | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            opened = Client(process)
            opened.call(client.completed)  # Once it answers, it has started and made the board.
            yield opened

    def worker(
        self, board: Path, folder: Path, durability: Durability, *flags: str
    ) -> AbstractContextManager[Program]:
        return swarm_worker(board, folder, durability, *flags, environment=self.environment)


TODAY = Version(PROJECT / "systems")


@cache
def released(run: Run) -> Version:
    """Take the released commit from git. Skips the measurement if the history lacks it."""
    folder = run.directory()
    command = ["git", "archive", RELEASED_COMMIT, "systems"]
    archive = subprocess.run(command, cwd=PROJECT, capture_output=True)
    if archive.returncode:
        raise Skipped(f"git has no commit {RELEASED_COMMIT}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    return Version(folder / "systems")
