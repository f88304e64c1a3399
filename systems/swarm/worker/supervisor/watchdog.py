"""The process that outlives a killed supervisor just long enough to clear up after it.

It shares the presence lock, so the worker's tasks cannot run elsewhere until the runners and all
that they started are gone.
"""

import os
import select
import socket
from contextlib import suppress

from swarm._storage import Presence
from swarm.worker import channel, process_tree

_CHECK_SECONDS = 0.5


class Watchdog:
    """Starts the watchdog process. `link` becomes readable only if that process dies."""

    def __init__(self, presence: Presence) -> None:
        self.link, theirs = channel.pair()
        lock, parent = os.dup(presence.fileno()), os.getpid()
        try:
            self.pid = channel.fork(lambda: _watch(theirs, presence.run_id, parent))
        finally:
            os.close(lock)
            theirs.close()

    def guard(self, runners: list[int]) -> None:
        """Tell the watchdog which runners to kill. List each one before it is given a task."""
        # if the watchdog has died, the supervisor sees that on `link`
        with suppress(ConnectionError):
            self.link.sendall(channel.pack(runners))

    def dismiss(self) -> None:
        with suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)
        self.link.close()
        channel.exit_status(self.pid, wait=True)


def _watch(link: socket.socket, run_id: str, parent: int) -> None:
    process_tree.leave_signals_to_supervisor()
    reader, poller = channel.Reader(link), select.poll()
    poller.register(link, select.POLLIN)
    runners: list[int] = []
    with suppress(EOFError):
        while True:
            if poller.poll(_CHECK_SECONDS * 1000):
                reader.fill()
                runners = [runners, *reader.messages()][-1]
            elif os.getppid() != parent:  # a fork made by C code can keep the link open
                break
    if runners:
        process_tree.end(run_id, runners)
