"""The supervisor's loop: it commits what is due, waits for events, and checks on running tasks.

It runs no handler, so no handler can starve it, and its heartbeats stop only when it does.
"""

import logging
import math
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from selectors import EVENT_READ

from swarm._operations import jobs
from swarm._queries import standstill
from swarm._queries.claims import Claimant
from swarm._storage import Presence, retention
from swarm.errors import StopWorker, SwarmError
from swarm.task_board import TaskBoard, store_of
from swarm.worker import channel, log_records, process_tree
from swarm.worker.console import Outlet
from swarm.worker.settings import Settings
from swarm.worker.supervisor.active_claim import ActiveClaim
from swarm.worker.supervisor.batch_size import BatchSize
from swarm.worker.supervisor.board_client import BoardClient
from swarm.worker.supervisor.brake import Brake
from swarm.worker.supervisor.choosing import Chooser
from swarm.worker.supervisor.dispatcher import Dispatcher
from swarm.worker.supervisor.events import log_unhandled
from swarm.worker.supervisor.handover import Handover
from swarm.worker.supervisor.lander import Lander
from swarm.worker.supervisor.limits import Limits
from swarm.worker.supervisor.pool import Pool

_TICK_SECONDS, _IDLE_TICK_SECONDS = 0.05, 0.5
# Each check reads the board. Both are short enough for NOTICE_SECONDS (handover.py).
_SLOW_CHECK_SECONDS, _SHARED_SLOW_CHECK_SECONDS = 0.2, 0.45
_START_SHOWN_AFTER, _LAST_COMMIT_SECONDS = 0.05, 5.0
_PATIENCE_SECONDS = 3.0
_DRAIN_CAUSES = ("delay", "limit", "pause")  # the worker logs its own rests and disk faults
_LOG_SWEEP_SECONDS = 3600.0
# On a shared mount, a larger batch saves under 2% of the round trips and keeps other hosts waiting.
# A transaction could also not keep all its files open, and would open some twice.
_SHARED_CLAIMS = 128
_log = logging.getLogger("swarm.worker")


class StopRequest:
    """How a signal handler or another thread stops the loop."""

    def __init__(self) -> None:
        self.is_made = self.is_urgent = self.was_signalled = False
        self.wakeup: socket.socket | None = None

    def make(self, *, urgent: bool) -> None:
        self.is_made, self.is_urgent = True, self.is_urgent or urgent
        if wakeup := self.wakeup:
            with suppress(OSError):
                wakeup.send(b"!")

    @contextmanager
    def made_by_signals(self) -> Iterator[None]:
        """In the main thread, SIGTERM or SIGINT makes the request; a second makes it urgent."""

        def on_signal(*_: object) -> None:
            self.was_signalled = True
            self.make(urgent=self.is_made)

        is_main = threading.current_thread() is threading.main_thread()
        numbers = channel.STOP_SIGNALS if is_main else ()
        before = {number: signal.signal(number, on_signal) for number in numbers}
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)  # see `channel.spawn`
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


def supervise(
    board: TaskBoard,
    settings: Settings,
    stop: StopRequest,
    outlet: Outlet,
    *,
    drain: bool = False,
    max_tasks: int | None = None,
    on_ready: Callable[[], object] = lambda: None,
) -> int:
    """One run of a worker, from starting its processes to ending them. Returns the tasks begun."""

    def acknowledge_stop() -> None:
        woken.recv(1024)
        what = "releasing" if stop.is_urgent else "finishing"
        _log.info("stopping after %s what is held", what, extra={"event": "stopping"})

    def work(presence: Presence) -> int:
        facts = {"event": "started", "run_id": presence.run_id}
        _log.info("%s is working %s", settings.agent_id, board.storage_path, extra=facts)
        with suppress(OSError):  # on a full disk
            presence.announce(starting=True)
        pool = Pool(board, settings, presence, outlet)
        try:
            pool.selector.register(woken, EVENT_READ, acknowledge_stop)
            if not pool.start(lambda: stop.is_made):
                return 0
            supervisor = Supervisor(board, settings, presence, stop, pool)
            on_ready()
            return supervisor.run(drain, max_tasks or math.inf)
        finally:
            pool.close(lambda: stop.is_urgent)

    with stop.made_by_signals(), log_records.diverting(outlet.put):
        try:
            stop.wakeup, woken = channel.pair()
            with stop.wakeup, woken, board.presence(settings.agent_id) as presence:
                ran = work(presence)
            plural = "" if ran == 1 else "s"
            _log.info("stopped after %d run%s", ran, plural, extra={"event": "stopped"})
            return ran
        except SwarmError:
            raise
        except OSError as error:
            raise SwarmError(
                f"the worker cannot go on: {error.strerror or error}; use fewer processes, or "
                "raise the limits that `ulimit -a` shows"
            ) from error
        finally:
            outlet.close(lambda: stop.is_urgent)


class Supervisor:
    """Claims tasks for the pool's runners, renews the claims, and stores the outcomes."""

    def __init__(
        self,
        board: TaskBoard,
        settings: Settings,
        presence: Presence,
        stop: StopRequest,
        pool: Pool,
    ) -> None:
        self._store, self._presence, self._stop, self._pool = store_of(board), presence, stop, pool
        routes, run_id = pool.routes, presence.run_id
        types = routes.types_to_claim(settings.types)
        claimant = Claimant.of(
            settings.agent_id, types, settings.labels, board.claim_timeout, run_id
        )
        wanted = routes.runnable(claimant.wanted)
        self._brake = brake = Brake(settings, self._store, presence, routes, wanted)
        chooser = Chooser(claimant._replace(reports_starts=True), brake.wanted)
        limit, self._slow_check_seconds = settings.batch, _SLOW_CHECK_SECONDS
        if self._store.directory.is_shared:
            self._slow_check_seconds = _SHARED_SLOW_CHECK_SECONDS
            at_once = settings.processes * settings.concurrency
            limit = min(limit, max(_SHARED_CLAIMS // at_once, 1))
        self._batch = batch = BatchSize(limit)
        self._client = client = BoardClient(self._store, chooser, batch)
        self._handover = handover = Handover(self._store, client, presence, settings.grace)
        dispatcher = Dispatcher(settings, run_id, pool, client, handover, batch, brake)
        self._dispatcher = dispatcher
        self._limits = Limits(settings, run_id, pool, dispatcher, client)
        self._lander = Lander(board, client.handed_in, is_on=routes.may_land)
        self._renewal_seconds, self._checked_at = board.claim_timeout / 3, 0.0
        self._due: list[ActiveClaim] = []  # those to renew, or to show a start or progress for
        self._tick_seconds = min(_TICK_SECONDS, self._renewal_seconds / 2)
        self._explain_at, self._explained = time.monotonic() + _PATIENCE_SECONDS, set[str]()
        self._next_tick = self._next_slow_check = 0.0
        self._next_presence_check = self._next_log_sweep = 0.0
        if (fd := client.watcher.fileno()) is not None:
            pool.selector.register(fd, EVENT_READ, client.notice_commits)

    def run(self, drain: bool, max_tasks: float) -> int:
        self._max_tasks = max_tasks
        try:
            with closing(self._lander):
                self._loop(drain)
                self._lander.finish(lambda: self._stop.is_urgent)
        except BaseException:
            with suppress(SwarmError):
                self._release_all()
            raise
        self._release_all()
        if halt := self._dispatcher.halt:
            raise StopWorker(halt.reason)
        if not self._stop.is_urgent:
            log_unhandled(self._client.unhandled_types(self._pool.routes))
        return self._dispatcher.taken

    def _loop(self, drain: bool) -> None:
        client, dispatcher, stop = self._client, self._dispatcher, self._stop
        while not stop.is_urgent:
            now = time.monotonic()
            if now >= self._next_tick:
                self._tick(now)
                if drain:
                    self._explain_waiting(now)
            is_stopping = stop.is_made or dispatcher.halt is not None
            is_claiming = not is_stopping and dispatcher.taken < self._max_tasks
            if not is_claiming and dispatcher.holds_nothing():
                return
            if not is_claiming:
                self._limits.release_waiting(now)
            if is_claiming or dispatcher.waiting:
                self._pool.fill()
            has_room = dispatcher.free_capacity(1) > 0
            wants_tasks = has_room and is_claiming
            due = max(self._next_exchange(now, has_room, wants_tasks), client.resume_at)
            if due <= now:
                self._exchange(wants_tasks)
                may_end = drain and dispatcher.holds_nothing() and not self._brake.is_waiting()
                if may_end and client.is_drained():
                    return
            wake_at = min(due, self._next_tick)
            if wants_tasks and due > now >= client.resume_at:
                wake_at = min(wake_at, now + client.watcher.arm())
            dispatcher.collect(wake_at - time.monotonic())

    def _next_exchange(self, now: float, has_room: bool, wants_tasks: bool) -> float:
        """When there will be reason to write to the board, unless something happens first."""
        client = self._client
        if self._due or (client.endings and has_room):
            return now
        due = client.oldest_ending + self._batch.window if client.endings else math.inf
        due = min(due, client.starts.due_at)
        return min(due, client.next_claim_at()) if wants_tasks else due

    def _exchange(self, wants_tasks: bool) -> None:
        dispatcher, wanted = self._dispatcher, 0
        if wants_tasks:
            self._batch.resize()
            self._client.try_to(self._brake.check_budget)
            free = dispatcher.free_capacity(self._batch.size)
            wanted = int(min(free, self._max_tasks - dispatcher.taken))
        batch = self._batch.size
        if self._handover.using:  # before the board frees them, so that the next holder never waits
            self._handover.announce_using(dispatcher.claims())
        claims = self._client.exchange(self._due_at, wanted, start=batch == 1)
        if claims is None:
            return
        self._due = []
        if claims:
            self._next_tick = min(self._next_tick, claims[0].claimed_at + self._tick_seconds)
            dispatcher.accept(claims, batch)

    def _tick(self, now: float) -> None:
        dispatcher, pool = self._dispatcher, self._pool
        dispatcher.collect(0)  # if we were held up, results come before deadlines
        for runner in list(pool.runners):
            if runner.has_exited():
                dispatcher.remove_exited(runner)
            else:
                runner.save_output()
                dispatcher.recall_overdue(runner, now)
                self._limits.enforce_times(runner, now)
        if dispatcher.waiting:
            dispatcher.place_waiting()
        if now >= self._next_slow_check:
            self._next_slow_check = now + self._slow_check_seconds
            self._run_slow_checks(now)
        self._handover.announce_stopping({c.task.task_id for c in dispatcher.claims() if c.is_lost})
        self._find_due(self._store.system.time())
        is_idle = dispatcher.holds_nothing() and not any(r.is_retiring for r in pool.runners)
        if is_idle:
            self._client.sweep_now_and_then()
        self._next_tick = time.monotonic() + (_IDLE_TICK_SECONDS if is_idle else self._tick_seconds)

    def _find_due(self, board_time: float) -> None:
        """A lease runs on the board's clock, which can leap, so either clock makes a claim due."""
        now, self._checked_at = time.monotonic(), board_time

        def is_stale(claim: ActiveClaim) -> bool:
            age = max(now - claim.renewed_at, board_time - claim.lease_began)
            return age >= self._renewal_seconds

        def has_news(claim: ActiveClaim) -> bool:
            if claim.progress and now >= claim.next_progress_at:
                return True
            return not claim.is_in_progress and now - (claim.began_at or now) >= _START_SHOWN_AFTER

        self._due = list(filter(is_stale, self._dispatcher.waiting))
        for runner in self._pool.runners:
            claims = [claim for claim in runner.claims.values() if not claim.is_lost]
            if stale := list(filter(is_stale, claims)):
                self._due += [] if process_tree.is_suspended(runner.pid) else stale
            else:
                self._due += filter(has_news, claims)

    def _due_at(self, board_time: float) -> list[ActiveClaim]:
        """After a leap or a long wait, a transaction renews our claims, or would take them over."""
        if board_time - self._checked_at >= self._renewal_seconds:
            self._find_due(board_time)
        return self._due

    def _run_slow_checks(self, now: float) -> None:
        """The checks that cost too much for every tick."""
        client = self._client
        self._limits.stop_lost_claims(now)
        self._limits.enforce_memory()
        client.try_to(self._brake.announce)
        is_starting = any(each.is_retiring or not each.is_ready for each in self._pool.runners)
        client.try_to(lambda: self._presence.announce(starting=is_starting))
        client.try_to(self._lander.tick)
        self._pool.reap_orphans()
        if self._pool.routes.has_programs and now >= self._next_log_sweep:
            self._next_log_sweep = now + _LOG_SWEEP_SECONDS
            client.try_to(lambda: retention.sweep_logs(self._store))
        if now >= self._next_presence_check or not self._dispatcher.holds_nothing():
            self._next_presence_check = now + client.watcher.backoff(0)
            client.try_to(self._check_presence)
            client.try_to(lambda: jobs.cancel_unattended(self._store))

    def _explain_waiting(self, now: float) -> None:
        """Say why a drain that runs nothing goes on, once for each kind of cause."""

        def explain() -> None:
            cause = standstill.why(self._store)
            if cause and cause.kind in _DRAIN_CAUSES and cause.kind not in self._explained:
                self._explained.add(cause.kind)
                _log.warning("still waiting: %s", cause.text, extra={"event": "waiting"})

        if not self._dispatcher.holds_nothing():
            self._explain_at = now + _PATIENCE_SECONDS
        elif now >= self._explain_at:
            self._explain_at = now + self._client.watcher.backoff(0) + _PATIENCE_SECONDS
            self._client.try_to(explain)

    def _check_presence(self) -> None:
        if not self._presence.is_intact():
            raise SwarmError(
                "this worker's file in .board/workers was deleted, or its host was cut off from "
                "the file server, so others take it for dead; start the worker again"
            )

    def _release_all(self) -> None:
        """Kill and release the running tasks. If that is not stored, the run's end frees them."""
        client = self._client
        self._dispatcher.release_all()
        deadline = time.monotonic() + _LAST_COMMIT_SECONDS
        while client.endings and client.exchange(lambda _: [], 0, start=False) is None:
            if time.monotonic() > deadline:
                raise SwarmError(
                    f"the board was unavailable, so {len(client.endings)} outcomes were not "
                    "stored; those tasks will run again"
                )
            time.sleep(max(client.resume_at - time.monotonic(), 0))
