"""Moving claims between the board and the runners: placing them, and recording how each ended."""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import count

from swarm._execution.outcomes import Deferral, Halt
from swarm._execution.programs import describe_exit
from swarm._operations.handover import may_have_to_wait
from swarm.errors import SwarmError
from swarm.worker import process_tree
from swarm.worker.settings import Settings
from swarm.worker.supervisor.active_claim import ActiveClaim, Ending, Loss, Unstarted
from swarm.worker.supervisor.batch_size import BatchSize
from swarm.worker.supervisor.board_client import BoardClient
from swarm.worker.supervisor.brake import Brake
from swarm.worker.supervisor.events import log_claimed
from swarm.worker.supervisor.handover import Handover
from swarm.worker.supervisor.pool import Pool
from swarm.worker.supervisor.runner_process import Finished, RunnerProcess

_RECHECK_SECONDS = 0.05
_IDLE_DEATHS, _IDLE_DEATH_SECONDS = 5, 10.0
_log = logging.getLogger("swarm.worker")


class Dispatcher:
    """Gives claimed tasks to runners, and passes each one's outcome to the board client."""

    def __init__(
        self,
        settings: Settings,
        run_id: str,
        pool: Pool,
        client: BoardClient,
        handover: Handover,
        batch: BatchSize,
        brake: Brake,
    ) -> None:
        # claimed, but an earlier handler may still use the task or its resources
        self.waiting: list[ActiveClaim] = []
        self.taken = 0  # tasks claimed, less those given back unstarted
        self.halt: Halt | None = None  # a handler's request to stop the worker
        self._settings, self._run_id, self._pool = settings, run_id, pool
        self._client, self._handover, self._batch = client, handover, batch
        self._brake = brake
        self._numbers = count(1)
        self._idle_deaths: list[float] = []
        self._to_run_afresh: set[str] = set()

    def claims(self) -> Iterator[ActiveClaim]:
        yield from self.waiting
        for runner in self._pool.runners:
            yield from runner.claims.values()

    def holds_nothing(self) -> bool:
        return not self._client.endings and next(self.claims(), None) is None

    def free_capacity(self, batch: int) -> int:
        if self._brake.is_resting():
            return 0
        return self._pool.free_capacity(batch, len(self.waiting))

    # Placing

    def accept(self, claims: list[ActiveClaim], batch: int) -> None:
        """Place newly claimed tasks, up to `batch` for each task that a runner can run at once."""
        self.taken += len(claims)
        for claim in claims:
            log_claimed(claim.task)
        if any(may_have_to_wait(claim.task) for claim in claims):
            self.waiting += claims
            self._handover.announce_using(self.claims())
            self.place_waiting(batch)
        else:
            self._place(claims, batch)

    def place_waiting(self, batch: int = 1) -> None:
        """Give runners the waiting tasks that may now begin."""
        now = time.monotonic()
        # One that has waited may have been cancelled meanwhile, and must not begin.
        waited = [claim for claim in self.waiting if now - claim.claimed_at >= _RECHECK_SECONDS]
        lost = set(self._client.lost(waited) if waited else ())
        clear = self._handover.clear_to_begin([c for c in self.waiting if c not in lost], now)
        leaving = lost.union(clear)
        self.waiting = [claim for claim in self.waiting if claim not in leaving]
        self.give_back(list(lost))
        self._place(clear, batch)

    def give_back(self, claims: list[ActiveClaim]) -> None:
        """Return claimed tasks to the board, with no attempt recorded."""
        for claim in claims:
            self.taken -= 1
            if claim.rated:
                self._client.starts.add(claim.task, None)
            self._end(claim, Unstarted())
            self._batch.reset()

    def recall_overdue(self, runner: RunnerProcess, now: float) -> None:
        """Give back the tasks that wait behind a slow one, since other workers may be idle."""
        last = next(reversed(runner.claims.values()), None)
        if runner.is_extra:
            if last is None:  # its one task was recalled
                runner.retire()
        elif last and last.began_at is None and now - last.claimed_at > 2 * self._batch.window:
            self.give_back(runner.recall())

    def run_afresh(self, claims: Iterable[ActiveClaim]) -> None:
        """If these tasks are claimed here again, start a process for each."""
        self._to_run_afresh.update(claim.task.task_id for claim in claims)

    def _place(self, claims: list[ActiveClaim], batch: int) -> None:
        routes, is_shared = self._pool.routes, self._settings.concurrency > 1
        for claim in claims:
            claim.number = next(self._numbers)
            # A task that may have killed a process must not take others with it next time, and a
            # program must be killable without harm to others.
            claim.needs_own_process = claim.task.lost_claims > 0 or (
                is_shared and routes.program_for(claim.task) is not None
            )
            if self._to_run_afresh and claim.task.task_id in self._to_run_afresh:
                claim.needs_own_process = claim.needs_new_process = True
        self.give_back(self._pool.place(claims, batch))

    # Collecting

    def collect(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for any event, and act on what runners have reported."""
        heard = self._pool.wait(timeout)
        for runner, finished in heard:
            self._record(runner, finished)
        for runner, finished in heard:
            if runner.error or not runner.has_run_a_task:
                self._check_fitness(runner)
            if runner.is_gone:
                self.remove_exited(runner)
            elif finished and self._may_have_left_processes(runner, finished):
                self.kill(runner, Deferral())
            elif runner.tasks_left <= 0 and not runner.claims:
                runner.retire()

    def _record(self, runner: RunnerProcess, finished: list[Finished]) -> None:
        while runner.starts:
            claim, started = runner.starts.pop()
            self._client.starts.add(claim.task, started)
        for claim, seconds, outcome in finished:
            self._batch.ran(seconds)
            self._end(claim, outcome)
            if type(outcome) is Halt:
                self.halt = self.halt or outcome
                self._give_back_unstarted()
                runner.retire()
            elif self._brake.is_resting():
                self._give_back_unstarted()

    def _end(self, claim: ActiveClaim, ending: Ending) -> None:
        """Queue the claim's ending.

        It is stored at the next exchange, once its processes are gone.
        """
        forced = claim.forced_ending
        for ticket, judged in self._brake.judge(claim, ending if forced is None else forced):
            self._client.end(ticket, judged)

    def _may_have_left_processes(self, runner: RunnerProcess, finished: list[Finished]) -> bool:
        """Whether a program or a stopped handler may have started something that must now end."""
        if runner.is_extra and self._pool.routes.program_for(finished[0][0].task):
            return True
        was_stopped = any(claim.forced_ending is not None for claim, _, _ in finished)
        return was_stopped and len(process_tree.members(self._run_id, [runner.pid])[runner.pid]) > 1

    def _check_fitness(self, runner: RunnerProcess) -> None:
        """Raise if a runner cannot go on, or found some handlers missing."""
        if runner.error and runner.is_ready:
            raise runner.error
        if runner.error:
            raise SwarmError(f"a new runner cannot load the handlers: {runner.error}")
        if runner.types and (
            missing := set(self._pool.routes.handled_types).difference(runner.types)
        ):
            raise SwarmError(
                f"a new runner found no handler for {min(missing)!r}, so the handlers have "
                "changed; start the worker again"
            )

    # Removing runners

    def remove_exited(self, runner: RunnerProcess) -> None:
        self.kill(runner, None)
        status = runner.exit_status()
        if runner.is_retiring and not (status or runner.claims):
            return
        how = describe_exit(status)
        _log.warning("process %d %s", runner.pid, how, extra={"event": "crashed"})
        if not (runner.claims or runner.has_run_a_task):
            now = time.monotonic()
            recent = [at for at in self._idle_deaths if now - at < _IDLE_DEATH_SECONDS]
            self._idle_deaths = [*recent, now]
            if len(self._idle_deaths) >= _IDLE_DEATHS * self._settings.processes:
                raise SwarmError(f"the worker's processes keep dying unused; the last {how}")

    def kill(self, runner: RunnerProcess, ending: Ending | None) -> None:
        """Kill a runner and its descendants.

        Its running tasks get `ending`, or lose their claims.
        """
        self.give_back(runner.recall())
        self._pool.kill([runner])
        self._remove(runner, ending)

    def release_all(self) -> None:
        """Kill what is running, and give back every claim."""
        self._give_back_unstarted()
        busy = [runner for runner in self._pool.runners if runner.claims]
        self._pool.kill(busy)
        for runner in busy:
            self._remove(runner, Deferral())

    def _give_back_unstarted(self) -> None:
        recalled = [claim for runner in self._pool.runners for claim in runner.recall()]
        self.give_back(self.waiting + recalled)
        self.waiting = []

    def _remove(self, runner: RunnerProcess, ending: Ending | None) -> None:
        self._record(runner, runner.receive(everything=True))
        if ending is None:
            ending = Loss(f"its process {describe_exit(runner.exit_status())}")
        has_suspects = len(runner.lent) < len(runner.claims)
        for number, claim in runner.claims.items():  # one that only waited is not to blame
            self._end(claim, Deferral() if has_suspects and number in runner.lent else ending)
        self._pool.remove(runner)
