"""Starting a worker's own processes, and the messages between them: plain values, over sockets."""

import io
import marshal
import os
import pickle
import signal
import socket
import struct
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# A claim's number. It has a fixed size, so that a reader takes a whole number or none.
NUMBER = struct.Struct("Q")
_CHUNK = 1 << 16
_BOOTSTRAP = """\
import pickle, sys
with open(int(sys.argv[1]), "rb") as file:
    sys.path[:], sys.argv[:] = pickle.load(file)
    from swarm.worker.channel import _begin_spawned
    _begin_spawned(file)
"""

_private: "weakref.WeakSet[socket.socket | io.FileIO]" = weakref.WeakSet()


def pair() -> tuple[socket.socket, socket.socket]:
    """A socket pair: our end and the child's. Forks close ours, so the child sees EOF if we die."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    theirs.setblocking(True)  # whatever socket.setdefaulttimeout() says
    _private.add(ours)
    return ours, theirs


def close_in_forks(*ends: socket.socket) -> None:
    _private.update(ends)


def reading_end(fd: int) -> io.FileIO:
    """Our own copy of a pipe's reading end, which forks close."""
    file = io.FileIO(os.dup(fd))
    os.set_blocking(file.fileno(), False)
    _private.add(file)
    return file


def pack(message: Any) -> bytes:
    data = marshal.dumps(message)
    return NUMBER.pack(len(data)) + data


class Reader:
    def __init__(self, source: socket.socket) -> None:
        self._source, self._buffer = source, bytearray()

    def fill(self) -> bool:
        """Receive once. False if nothing is there now. Raises EOFError if nothing ever will be."""
        try:
            data = self._source.recv(_CHUNK)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._buffer += data
        return True

    def messages(self) -> list[Any]:
        """The complete messages among those received."""
        buffer, messages, start = self._buffer, [], 0
        while (body := start + NUMBER.size) <= len(buffer):
            end = body + NUMBER.unpack_from(buffer, start)[0]
            if end > len(buffer):
                break
            messages.append(marshal.loads(buffer[body:end]))
            start = end
        del buffer[:start]
        return messages


def flush(stream: Any) -> bool:
    """Flush a stream. Returns False if that failed, or the stream is closed or None."""
    try:
        stream.flush()
    except (AttributeError, OSError, ValueError):
        return False
    return True


def flush_output() -> None:
    flush(sys.stdout)
    flush(sys.stderr)


def fork(main: Callable[[], object]) -> int:
    """Run `main` in a new process and session, out of reach of the terminal and of group kills.

    The child must not flush `sys.stdout` or `sys.stderr`, unless the caller has just done so.
    """
    with warnings.catch_warnings():  # of threads: ours hold no lock that the child needs
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        if pid := os.fork():
            return pid
    status = 1
    try:
        os.setsid()
        main()
        status = 0
    except BaseException:
        with suppress(OSError):
            os.write(2, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        os._exit(status)


def spawn(main: Callable[..., object], fds: list[int], *arguments: object) -> int:
    """Run `main(fds, *arguments)` in a new interpreter and session, which keeps `fds` open.

    The stop signals are blocked there until it is ready for them. It does not import `__main__`.
    """
    import subprocess

    import cloudpickle

    with _nameless_file() as file:
        pickle.dump((sys.path, sys.argv), file)
        cloudpickle.dump((main, fds, arguments), file)
        file.seek(0)
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            process = subprocess.Popen(
                [sys.executable, *flags, "-P", "-c", _BOOTSTRAP, str(file.fileno())],
                pass_fds=[file.fileno(), *fds],
                start_new_session=True,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    process.returncode = 0  # or `subprocess` would reap it, which `exit_status` is to do
    return process.pid


def exit_status(pid: int, *, wait: bool = False) -> int | None:
    """Reap a child, and return its exit code, or minus a signal. None if it is still running."""
    try:
        reaped, status = os.waitpid(pid, 0 if wait else os.WNOHANG)
    except ChildProcessError:  # the embedding program reaps its children itself
        return 0
    return os.waitstatus_to_exitcode(status) if reaped else None


def _begin_spawned(file: IO[bytes]) -> None:
    main, fds, arguments = pickle.load(file)
    file.close()
    for fd in fds:
        os.set_inheritable(fd, False)
    main(fds, *arguments)


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # in memory, so that a full disk does not matter
        return open(os.memfd_create("swarm"), "w+b")
    from tempfile import TemporaryFile

    return TemporaryFile()


def _after_fork() -> None:
    for end in list(_private):
        end.close()


os.register_at_fork(after_in_child=_after_fork)
