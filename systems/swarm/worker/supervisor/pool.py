"""A worker's runners: starting them, sharing tasks out among them, and ending them."""

import gc
import io
import logging
import os
import resource
import selectors
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

from swarm._execution.programs import describe_exit
from swarm._storage import Presence
from swarm._util.lock_waits import Listener
from swarm.errors import SwarmError
from swarm.task_board import TaskBoard
from swarm.worker import process_tree
from swarm.worker.console import Outlet
from swarm.worker.runner.loop import Orders
from swarm.worker.settings import Settings
from swarm.worker.supervisor.active_claim import ActiveClaim
from swarm.worker.supervisor.runner_process import Finished, RunnerProcess

_SHUTDOWN_SECONDS = 10.0
_FLUSH_SECONDS, _POLL_SECONDS = 0.001, 0.02
_DESCRIPTORS_PER_RUNNER, _OTHER_DESCRIPTORS = 6, 256
_log = logging.getLogger("swarm.worker")


class Pool:
    """`processes` runners, and an extra one for each task that must not share theirs."""

    def __init__(
        self, board: TaskBoard, settings: Settings, presence: Presence, outlet: Outlet
    ) -> None:
        self.runners: list[RunnerProcess] = []
        self.routes = settings.routes  # it gains the types that the first runner reports
        self._board, self._settings, self._presence = board, settings, presence
        self._outlet, self._ordinals = outlet, count()
        if settings.owns_process:
            _collect_garbage_less()
        self._needs_runners = True
        self.shutdown_seconds = max(settings.grace, _SHUTDOWN_SECONDS)
        programs = settings.concurrency if settings.routes.has_programs else 0
        _allow_descriptors(settings.processes * (1 + programs))
        # Each registration's data is a runner, or a function to call when it is readable.
        self.selector = selectors.DefaultSelector()
        self._watchdog = process_tree.Watchdog(presence)
        self.selector.register(self._watchdog.link, selectors.EVENT_READ, _watchdog_died)
        self._waits = Listener()
        self.selector.register(self._waits.socket, selectors.EVENT_READ, self._waits.receive)

    def start(self, should_stop: Callable[[], bool]) -> bool:
        """Start the runners, and wait for one to import the handlers. False if stopped first."""
        self.fill()
        while not (ready := [runner for runner in self.runners if runner.is_ready]):
            for runner in self.runners:
                if runner.error or runner.has_exited():
                    runner.receive(everything=True)  # it may have said why
                    how = describe_exit(runner.exit_status())
                    cause = f"a runner {how} while it was importing the handlers"
                    raise runner.error or SwarmError(cause)
            if should_stop():
                return False
            self.wait(_POLL_SECONDS)
        self.routes = replace(self.routes, handled_types=ready[0].types)
        return True

    def fill(self) -> None:
        """Replace the runners that were removed."""
        if self._needs_runners:
            for _ in range(self._settings.processes - sum(not r.is_extra for r in self.runners)):
                self._start(self._settings.concurrency)
            self._needs_runners = False

    def _start(self, capacity: int, only: ActiveClaim | None = None) -> RunnerProcess:
        taken = {runner.number for runner in self.runners if runner.is_extra == bool(only)}
        number = next(n for n in count(1) if n not in taken)
        waits, address = self._waits.new_clock()
        settings, run_id = replace(self._settings, routes=self.routes), self._presence.run_id
        ordinal = next(self._ordinals)
        orders = Orders(self._board, settings, run_id, capacity, number, ordinal, address)
        runner = RunnerProcess(orders, self._outlet, waits, self._presence.fileno(), only)
        self.runners.append(runner)
        self._watchdog.guard([other.pid for other in self.runners])
        for source in runner.sources:
            self.selector.register(source, selectors.EVENT_READ, runner)
        return runner

    def free_capacity(self, batch: int, reserved: int) -> int:
        """How many tasks to claim, when `reserved` are claimed and not yet placed."""
        reserved += sum([len(r.claims) - len(r.lent) for r in self.runners if r.is_extra])
        free = sum([r.free_capacity(1 if reserved else batch) for r in self.runners])
        return max(free - reserved, 0)

    def place(self, claims: list[ActiveClaim], batch: int) -> list[ActiveClaim]:
        """Give the tasks to runners in turn, and return those for which there was no room."""
        left = [c for c in claims if c.needs_own_process and not self._place_alone(c)]
        spare = {runner: n for runner in self.runners if (n := runner.free_capacity(batch))}
        free = sorted(spare, key=lambda runner: len(runner.claims))
        turns = (r for n in range(max(spare.values(), default=0)) for r in free if n < spare[r])
        shares: dict[RunnerProcess, list[ActiveClaim]] = {}
        for claim in claims:
            if not claim.needs_own_process:
                (shares.setdefault(r, []) if (r := next(turns, None)) else left).append(claim)
        for runner, share in shares.items():
            runner.give(share)
            self.runners.remove(runner)  # to the back, so that light work is spread too
            self.runners.append(runner)
        return left

    def _place_alone(self, claim: ActiveClaim) -> bool:
        if not self.free_capacity(1, 0):
            return False
        if self._settings.concurrency > 1 or claim.needs_new_process:
            runner = self._start(1, only=claim)
        else:
            runner = next(runner for runner in self.runners if runner.free_capacity(1))
        runner.give([claim])
        return True

    def wait(self, timeout: float) -> list[tuple[RunnerProcess, list[Finished]]]:
        """Wait for any event. Returns each runner that was heard from, with what it finished."""
        for runner in self.runners:
            if not runner.is_flushed:
                runner.flush()
                timeout = min(timeout, _FLUSH_SECONDS)
        heard: dict[RunnerProcess, list[Finished]] = {}
        events = self.selector.select(timeout)
        for key, _ in events:  # these may raise, so they come before any result is taken in
            if not isinstance(key.data, RunnerProcess):
                key.data()
        for key, _ in events:
            runner, source = key.data, key.fileobj
            if isinstance(runner, RunnerProcess):
                is_pipe = type(source) is io.FileIO
                heard.setdefault(runner, []).extend(runner.receive(everything=is_pipe))
                if type(source) is io.FileIO and not runner.read_pipe(source):
                    self.selector.unregister(source)
        return list(heard.items())

    def kill(self, runners: list[RunnerProcess]) -> None:
        """Kill these with all that they started. Their last reports can still be read."""
        process_tree.end(self._presence.run_id, [runner.pid for runner in runners])

    def remove(self, runner: RunnerProcess) -> None:
        self.runners.remove(runner)
        self._needs_runners = True
        self._watchdog.guard([other.pid for other in self.runners])
        for source in runner.sources:
            with suppress(KeyError):
                self.selector.unregister(source)
        runner.has_exited()
        runner.close()

    def reap_orphans(self) -> None:
        if self._settings.owns_process or os.getpid() == 1:
            process_tree.reap_orphans({self._watchdog.pid, *(r.pid for r in self.runners)})

    def close(self, is_urgent: Callable[[], bool]) -> None:
        """End every process. Idle runners get time to exit: at most the grace period if urgent."""
        try:
            for key in list(self.selector.get_map().values()):
                if not isinstance(key.data, RunnerProcess):
                    self.selector.unregister(key.fileobj)
            self._await_exits([r for r in self.runners if r.is_ready and not r.claims], is_urgent)
        finally:
            self.kill(self.runners)
            for runner in list(self.runners):
                self.remove(runner)
            self.selector.close()
            self._waits.close()
            self._watchdog.dismiss()
            self.reap_orphans()

    def _await_exits(self, runners: list[RunnerProcess], is_urgent: Callable[[], bool]) -> None:
        self.kill([runner for runner in self.runners if runner not in runners])
        for runner in runners:
            runner.retire()
        began = time.monotonic()
        while runners := [r for r in runners if not (r.is_gone or r.has_exited())]:
            limit = self._settings.grace if is_urgent() else self.shutdown_seconds
            if time.monotonic() - began > limit:
                for runner in runners:
                    log_slow_shutdown(runner, limit)
                return
            for runner, _ in self.wait(_POLL_SECONDS):
                if runner.is_gone:
                    with suppress(KeyError):
                        self.selector.unregister(runner.link)


def log_slow_shutdown(runner: RunnerProcess, seconds: float) -> None:
    _log.warning(
        "process %d has not exited after %g s: killing it. A thread or an exit hook that a "
        "handler left may be stuck",
        *(runner.pid, seconds),
        extra={"event": "killed"},
    )


def _collect_garbage_less() -> None:
    """A commit makes thousands of objects that die with it. Runners get Python's default back."""
    gc.freeze()  # collections then skip all that was imported
    os.register_at_fork(after_in_child=partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(20_000)


def _watchdog_died() -> None:
    raise SwarmError("the worker's watchdog process died; start the worker again")


def _allow_descriptors(runners: int) -> None:
    """Raise the soft limit on open files if that many runners could reach it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = runners * _DESCRIPTORS_PER_RUNNER + _OTHER_DESCRIPTORS
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
