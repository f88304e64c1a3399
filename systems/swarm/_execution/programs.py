"""Starting a program, reading its output, and ending all that it started. No shell is involved."""

import os
import select
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any, Self

from swarm._util.threads import in_background
from swarm.errors import SwarmError

STDOUT, STDERR = 1, 2
_CHUNK = 1 << 16
_POLL_SECONDS = 0.1
_LAST_READS = 64
# This process leads the program's group, and kills the group when its stdin closes. That also
# happens if we are killed.
_GUARD = ["sh", "-c", "trap '' TERM; read _; kill -s KILL 0"]


class ProgramFailed(SwarmError):
    """A program failed. `exit_code` is None if it could not be started."""

    code = "program_failed"

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Program:
    """A program in a process group of its own, which is killed when the `with` block ends.

    Args:
        stdin: All that it can read. The default is an empty input.
        joins_output: Send its stderr to its stdout, which keeps their order.
        guarded: Kill the group also if this process is killed. That costs a second process, and a
            runner has no need of it, since the worker's watchdog does the same.

    Raises:
        ProgramFailed: It cannot be started.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        joins_output: bool = False,
        guarded: bool = False,
    ) -> None:
        env = os.environ if env is None else env
        with ExitStack() as stack:
            group = 0
            if guarded:
                guard = start(_GUARD, stdin=subprocess.PIPE, cwd=cwd, process_group=0)
                group = stack.enter_context(guard).pid
            self._process = process = start(
                argv,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if joins_output else subprocess.PIPE,
                cwd=cwd,
                env={**env, "PWD": os.path.abspath(cwd)} if cwd else env,
                process_group=group,
            )
            stack.enter_context(process)
            self._group = group or process.pid
            stack.callback(self._kill)
            pipe, process.stdin = process.stdin, None  # the thread that writes it closes it
            if pipe:
                in_background(partial(_feed, pipe, stdin))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def status(self) -> int:
        """Its exit code, or minus the signal that killed it. This waits for its end."""
        return self._process.wait()

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Yield (STDOUT or STDERR, chunk) until the program exits.

        While it is silent, an empty chunk comes ten times a second, so that the caller can act.
        """
        process, poller = self._process, select.poll()
        pipes = {STDOUT: process.stdout, STDERR: process.stderr}
        streams = {pipe.fileno(): stream for stream, pipe in pipes.items() if pipe}
        for fd in streams:
            poller.register(fd, select.POLLIN)
        last_reads = _LAST_READS
        while streams and last_reads:
            has_exited = process.poll() is not None
            ready = poller.poll(0 if has_exited else _POLL_SECONDS * 1000)
            if has_exited:  # a process that it left behind may hold the pipes, and go on writing
                last_reads = last_reads - 1 if ready else 0
            elif not ready:
                yield STDOUT, b""
            for fd, _ in ready:
                if chunk := os.read(fd, _CHUNK):
                    yield streams[fd], chunk
                else:
                    poller.unregister(fd)
                    del streams[fd]
        while not self._exits_within(_POLL_SECONDS):  # it has closed its output
            yield STDOUT, b""

    def terminate(self) -> None:
        """Send SIGTERM to its group. Any thread may call it."""
        if self._process.returncode is None:
            self._signal(signal.SIGTERM)

    def _exits_within(self, seconds: float) -> bool:
        # `wait` with a timeout sleeps for half a millisecond at least, as long as `true` runs.
        with suppress(AttributeError, OSError):  # only Linux has pidfds
            if self._process.returncode is None:
                with open(os.pidfd_open(self._process.pid), "rb", buffering=0) as pidfd:
                    poller = select.poll()
                    poller.register(pidfd, select.POLLIN)
                    poller.poll(seconds * 1000)
                    return self._process.poll() is not None
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.kill()  # in case it has left its group

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._group, number)


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(data)


def start(argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """`Popen`, but a failure to start raises ProgramFailed, which names the cause."""
    try:
        return subprocess.Popen(argv, **options)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        place = f" in {str(cwd)!r:.200}" if (cwd := options.get("cwd")) else ""
        raise ProgramFailed(f"cannot run {argv[0]!r:.200}{place}: {reason}") from None


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
