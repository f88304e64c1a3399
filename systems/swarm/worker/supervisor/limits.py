"""Stopping running tasks that time out, use too much memory or lose their claims."""

import logging
import math
import time
from dataclasses import dataclass

from swarm._execution.outcomes import Deferral, timed_out
from swarm._operations.handover import NOTICE_SECONDS
from swarm._operations.holding import Failure
from swarm.worker import process_tree
from swarm.worker.settings import Settings
from swarm.worker.supervisor.active_claim import ActiveClaim, Ending, Loss
from swarm.worker.supervisor.board_client import BoardClient
from swarm.worker.supervisor.dispatcher import Dispatcher
from swarm.worker.supervisor.events import log_task
from swarm.worker.supervisor.pool import Pool, log_slow_shutdown
from swarm.worker.supervisor.runner_process import RunnerProcess

_LASTING_SECONDS = 0.15
_WAKING_SECONDS = 0.5  # for a parent whose last subtask has just ended


@dataclass
class Limits:
    _settings: Settings
    _run_id: str
    _pool: Pool
    _dispatcher: Dispatcher
    _client: BoardClient
    _all_wait_since: float = math.inf

    def enforce_times(self, runner: RunnerProcess, now: float) -> None:
        """Stop a task that has timed out, and kill a runner that has had long enough to stop."""
        if runner.is_retiring and not runner.claims:
            runner.exit_by = min(runner.exit_by, now + self._pool.shutdown_seconds)
            if now >= runner.exit_by:
                log_slow_shutdown(runner, self._pool.shutdown_seconds)
                self._dispatcher.kill(runner, Deferral())
        for claim in list(runner.claims.values()):
            limit = claim.task.timeout or self._settings.timeout or math.inf
            if claim.forced_ending is not None:
                if now >= claim.kill_at:
                    task_id = claim.task.task_id
                    log_task(logging.WARNING, "killed", task_id, "did not stop: killing it")
                    self._dispatcher.kill(runner, Deferral())
                    return
            elif claim.number in runner.lent:
                continue
            elif claim.is_timed and runner.time_used(claim, now) >= limit:
                self._stop(runner, claim, Failure.of(timed_out(limit)))

    def release_waiting(self, now: float) -> None:
        """For a worker that claims no more: give back the tasks that only wait for subtasks."""
        runners = self._pool.runners
        if any(len(runner.lent) < len(runner.claims) for runner in runners):
            self._all_wait_since = math.inf
            return
        self._all_wait_since = min(self._all_wait_since, now)
        if now - self._all_wait_since >= _WAKING_SECONDS:
            for runner in runners:
                for claim in list(runner.claims.values()):
                    if claim.forced_ending is None:
                        self._stop(runner, claim, Deferral())

    def stop_lost_claims(self, now: float) -> None:
        """Stop the tasks that someone else has cancelled, held or taken over."""
        # Quick tasks end too soon to be worth a read of the board.
        lasting = {
            claim: runner
            for runner in self._pool.runners
            for claim in runner.claims.values()
            if not claim.is_lost
            and (
                now - (claim.began_at or now) >= _LASTING_SECONDS
                or now - claim.claimed_at >= NOTICE_SECONDS
            )
        }
        for claim in self._client.lost(lasting) if lasting else ():
            task_id = claim.task.task_id
            log_task(logging.INFO, "interrupted", task_id, "is no longer ours: stopping it")
            claim.is_lost = True
            self._stop(lasting[claim], claim, Deferral())

    def enforce_memory(self) -> None:
        limit = self._settings.max_memory
        busy = [runner for runner in self._pool.runners if runner.claims]
        if not (limit and busy):
            return
        trees = process_tree.members(self._run_id, [runner.pid for runner in busy])
        for runner in busy:
            if used := process_tree.memory_over(limit, trees[runner.pid]):
                cause = f"used {used >> 20:,} MiB, over the memory limit of {limit >> 20:,} MiB"
                self._dispatcher.give_back(runner.recall())
                # With several tasks running, the cause is unknown until each has run alone.
                is_alone = len(runner.claims) - len(runner.lent) == 1 or runner.capacity == 1
                ending: Ending = Loss(f"its process {cause}")
                if is_alone and runner.has_run_a_task:  # an earlier task may have leaked it
                    ending = Deferral(reason=f"its process {cause}; it will get a new one")
                    self._dispatcher.run_afresh(runner.claims.values())
                elif is_alone:
                    ending = Failure(f"MemoryError: {cause}")
                self._dispatcher.kill(runner, ending)

    def _stop(self, runner: RunnerProcess, claim: ActiveClaim, ending: Ending) -> None:
        # Nothing new should begin in a process that may be killed.
        self._dispatcher.give_back(runner.recall())
        if claim.number not in runner.claims:
            return
        if claim.forced_ending is None:
            claim.kill_at = time.monotonic() + self._settings.grace
        claim.forced_ending = ending
        runner.interrupt(claim)
