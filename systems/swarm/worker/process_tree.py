"""Finding and ending all that a runner has started, also after the supervisor's death.

No single test finds every descendant, so three are used: the runner's session, a variable that it
puts in the environment, and descent from a process with either.
"""

import logging
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from swarm._storage import Presence
from swarm.worker import channel

_KILL_SECONDS = 10.0
_WATCH_MILLISECONDS = 500
_log = logging.getLogger("swarm.worker")


def variable(run_id: str) -> str:
    """That in which a runner puts its pid. Each run has one, as a handler may start a worker."""
    return f"SWARM_RUNNER_{run_id}"


def members(run_id: str, runners: Collection[int]) -> dict[int, list[psutil.Process]]:
    """For each runner, its living descendants and itself."""
    trees: dict[int, list[psutil.Process]] = {runner: [] for runner in runners}
    strangers: dict[int, list[psutil.Process]] = {}  # by parent
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            with process.oneshot():
                if not _has_exited(process):
                    tree = trees.get(_runner_of(process, run_id, runners))
                    group = strangers.setdefault(process.ppid(), []) if tree is None else tree
                    group.append(process)
    for tree in trees.values():
        for member in tree:
            tree += strangers.pop(member.pid, ())
    return trees


def end(run_id: str, runners: Collection[int]) -> None:
    """Kill the runners and their descendants, and return when they are gone.

    All are stopped before any is killed: an orphan can no longer be traced through its parent.
    """

    def living() -> set[psutil.Process]:
        trees = members(run_id, runners).values()
        return {member for tree in trees for member in tree if member.pid != os.getpid()}

    deadline = time.monotonic() + _KILL_SECONDS
    stopped: set[psutil.Process] = set()
    while runners and time.monotonic() < deadline and (new := living() - stopped):
        for member in new:
            _signal(member, signal.SIGSTOP)
        stopped |= new
    left = [member for member in stopped if _signal(member, signal.SIGKILL)]
    while left := list(filter(_is_alive, left)):
        if time.monotonic() > deadline:
            _log.warning("processes that would not die: %s", [member.pid for member in left])
            return
        time.sleep(0.002)


def memory_over(limit: int, tree: list[psutil.Process]) -> int | None:
    """The resident bytes of these processes, if that exceeds `limit`. Shared pages count once."""
    resident, shares = {}, 0
    for member in tree:
        with suppress(psutil.Error):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) <= limit:
        return None  # the exact figure is no higher, and costs a walk of the page tables
    for member in resident:
        with suppress(psutil.Error):
            details = member.memory_full_info()
            shares += getattr(details, "pss", details.uss)  # only Linux reports `pss`
    # The shares leave out part of what is shared with other processes, such as the supervisor.
    used: int = max(shares, *resident.values())
    return used if used > limit else None


def reap_orphans(own_children: Collection[int]) -> None:
    """For PID 1, which inherits every orphan: collect those that have exited.

    Runners have sessions of their own, so a child in our session is not one of their orphans.
    """
    with suppress(ChildProcessError):
        if sys.platform == "linux" and os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            for child in psutil.Process().children():
                with suppress(OSError):
                    if child.pid not in own_children and os.getsid(child.pid) != os.getsid(0):
                        os.waitpid(child.pid, os.WNOHANG)


def is_suspended(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def leave_signals_to_supervisor() -> None:
    """Ignore stop signals in this process, since a service manager sends them to all of ours.

    A handler that does nothing, unlike SIG_IGN, is not passed on to programs that are started.
    """

    def restore() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in channel.STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, channel.STOP_SIGNALS)  # see `channel.spawn`
    os.register_at_fork(after_in_child=restore)


class Watchdog:
    """The process that outlives a killed supervisor just long enough to end its runners.

    It shares the presence lock, so the worker's tasks cannot run elsewhere until the runners and
    all that they started are gone. `link` becomes readable only if it dies.
    """

    def __init__(self, presence: Presence) -> None:
        self.link, theirs = channel.pair()
        parent = os.getpid()
        with theirs, open(os.dup(presence.fileno()), "rb"):
            self.pid = channel.fork(lambda: _watch(theirs, presence.run_id, parent))

    def guard(self, runners: list[int]) -> None:
        """Tell the watchdog which runners to kill. List each one before it is given a task."""
        with suppress(ConnectionError):
            self.link.sendall(channel.pack(runners))

    def dismiss(self) -> None:
        with self.link, suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)
        channel.exit_status(self.pid, wait=True)


def _watch(link: socket.socket, run_id: str, parent: int) -> None:
    leave_signals_to_supervisor()
    reader, poller = channel.Reader(link), select.poll()
    poller.register(link, select.POLLIN)
    runners: list[int] = []
    with suppress(EOFError):
        while True:
            if poller.poll(_WATCH_MILLISECONDS):
                reader.fill()
                runners = [runners, *reader.messages()][-1]
            elif os.getppid() != parent:  # a fork made by C code can keep the link open
                break
    end(run_id, runners)


def _runner_of(process: psutil.Process, run_id: str, runners: Collection[int]) -> int:
    """The runner that it is, or whose session or variable it has, or else 0."""
    with suppress(psutil.Error, OSError, KeyError, ValueError):
        for candidate in (process.pid, os.getsid(process.pid)):
            if candidate in runners:
                return candidate
        return int(process.environ()[variable(run_id)])
    return 0


def _signal(process: psutil.Process, number: int) -> bool:
    try:
        process.send_signal(number)
    except psutil.Error as error:
        if isinstance(error, psutil.AccessDenied):
            _log.warning("process %d belongs to another user, and cannot be ended", process.pid)
        return False
    return True


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and not _has_exited(process)
    return False


def _has_exited(process: psutil.Process) -> bool:
    """Whether the process is a zombie with no threads left that could hold its files open."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() < 2
