"""Ways to call the command: in this process, which is quick, or as it is installed."""

import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from swarm.cli import main

SWARM = str(Path(sys.executable).with_name("swarm"))


class Reply(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def size(self):
        return len((self.out + self.err).encode())

    @property
    def data(self):
        return self._body("data")

    @property
    def error(self):
        return self._body("error")

    def _body(self, kind):
        envelope = json.loads(self.out)
        assert envelope.keys() == {"version", kind}, self
        assert envelope["version"] == 1
        return envelope[kind]


class Output(TextIOWrapper):
    """A stream that keeps what is written to it, as text or as bytes."""

    def __init__(self, terminal=False):
        super().__init__(BytesIO(), "utf-8", "surrogateescape", newline="", write_through=True)
        self.isatty = lambda: terminal

    def getvalue(self):
        return os.fsdecode(self.buffer.getvalue())


def swarm(*arguments, stdin=b"", terminal=False):
    out, err = Output(terminal), Output(terminal)
    source = TextIOWrapper(BytesIO(stdin))
    with redirect_stdout(out), redirect_stderr(err), patch("sys.stdin", source):
        code = main([str(argument) for argument in arguments])
    return Reply(code, out.getvalue(), err.getvalue())


def data(*arguments, **options):
    """The data of a call that must succeed."""
    reply = swarm("--json", *arguments, **options)
    assert reply.code == 0, reply
    return reply.data


def refusal(*arguments, **options):
    """The exit code and the error code of a call."""
    reply = swarm("--json", *arguments, **options)
    assert reply.error.keys() == {"code", "message"}
    return reply.code, reply.error["code"]


def claim(*arguments):
    """The arguments with which the holder names its claim."""
    task = data("claim", *arguments)
    return task["task_id"], "--token", task["claim_token"]


def installed(*arguments, env=(), **options):
    done = subprocess.run(
        [SWARM, *arguments], capture_output=True, text=True, env=os.environ | dict(env), **options
    )
    return Reply(done.returncode, done.stdout, done.stderr)


def isolate(monkeypatch, folder):
    """Make the surroundings the same on every machine."""
    names = ("SWARM_", "GIT_", "NO_COLOR", "FORCE_COLOR", "TTY_")
    for name in [name for name in os.environ if name.startswith(names)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{Path(SWARM).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", f"{folder}-state")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.chdir(folder)
