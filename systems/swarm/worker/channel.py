"""Messages between the supervisor and its own processes: tuples of plain values, over sockets."""

import marshal
import os
import socket
import struct
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

# A job's number. It has one size, so that a reader takes a whole number or none.
NUMBER = struct.Struct("Q")
_CHUNK = 1 << 16

_private: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def pair() -> tuple[socket.socket, socket.socket]:
    """Our end, which no forked child keeps, and the other's. Our death then reads as its end."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    theirs.setblocking(True)  # whatever socket.setdefaulttimeout() says
    _private.add(ours)
    return ours, theirs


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

    def messages(self) -> Iterator[Any]:
        """The whole ones among those received."""
        buffer = self._buffer
        while len(buffer) >= NUMBER.size:
            end = NUMBER.size + NUMBER.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            message = marshal.loads(buffer[NUMBER.size : end])
            del buffer[:end]
            yield message


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (this runs after every task)
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass


def fork(life: Callable[[], object]) -> int:
    """Run `life` in a new process and session, out of reach of the terminal and of group kills."""
    flush_output()  # or the child would write it again
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setsid()
        life()
        status = 0
    except BaseException:
        with suppress(OSError):
            traceback.print_exc()
    finally:
        flush_output()
        os._exit(status)


def _after_fork() -> None:
    for end in list(_private):
        end.close()


os.register_at_fork(after_in_child=_after_fork)
