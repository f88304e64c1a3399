"""The public board: a short method per verb, each one transaction."""

import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from swarm import _storage
from swarm._operations import (
    claiming,
    handover,
    holding,
    limiting,
    posting,
    pruning,
    scheduling,
    steering,
    steps,
    waiting,
)
from swarm._operations.holding import OwnClaims, Ticket
from swarm._operations.posting import Posted
from swarm._operations.pruning import Retention
from swarm._operations.steering import Remark
from swarm._operations.steps import Step
from swarm._queries import attention, finding, limits, readiness, standstill, workers
from swarm._queries.attention import FailureGroup
from swarm._queries.authorization import Decision
from swarm._queries.claims import Claimant
from swarm._queries.limits import Pause
from swarm._queries.workers import WorkerInfo
from swarm._rules import schedules
from swarm._rules.causes import error_of
from swarm._rules.limits import Limit
from swarm._rules.schedules import Schedule
from swarm._rules.transitions import DEFAULT_CLAIM_TIMEOUT, MAX_ERROR_LENGTH
from swarm._storage import (
    Change,
    Filter,
    Presence,
    Pruned,
    QuarantinedFile,
    Store,
    System,
    Transaction,
    View,
    listing,
    quarantine,
    side_files,
)
from swarm._util.validation import (
    Duration,
    check_count,
    check_json,
    check_name,
    check_parent,
    check_text,
    listed,
    names,
    names_or_none,
    storable,
    to_seconds,
)
from swarm.errors import InvalidInput, PermissionDenied, StorageError
from swarm.task import Progress, Task, TaskStatus

if TYPE_CHECKING:
    from swarm._storage import CheckReport
    from swarm.aio import AsyncTaskBoard

Durability = Literal["power", "process"]
Names = str | Iterable[str]

_boards: "weakref.WeakSet[TaskBoard]" = weakref.WeakSet()
# The board of the handler that is running. Its runtime still needs it, so `close` leaves it open.
lent_board: "ContextVar[TaskBoard | None]" = ContextVar("swarm_board", default=None)


class TaskBoard:
    """A backlog in a directory, shared with every process that opens the same one.

    One object serves many threads, and survives a fork or a pickle, though its claims do not.
    Any call may raise LockTimeout or StorageError. A length of time is seconds, a timedelta, or
    text like "30m".

    Args:
        storage_path: The directory, which is created if it is missing.
        claim_timeout: Seconds without a heartbeat after which this object's claims lapse.
        durability: "power" syncs each change before it returns, except claims, starts and
            heartbeats. "process" survives the crash of any process, and does not sync.
        lock_timeout: The longest wait, in seconds, for another writer.
        clock: Stands in for `time.time`, in tests.
    """

    def __init__(
        self,
        storage_path: str | os.PathLike[str],
        *,
        claim_timeout: Duration = DEFAULT_CLAIM_TIMEOUT,
        durability: Durability = "power",
        lock_timeout: Duration = 30.0,
        clock: Callable[[], float] | None = None,
        _system: System | None = None,
    ) -> None:
        if durability not in ("power", "process"):
            raise InvalidInput(f'durability must be "power" or "process", not {durability!r}')
        path = os.fspath(storage_path) if isinstance(storage_path, os.PathLike) else storage_path
        if not (isinstance(path, str) and path and "\0" not in path):
            raise InvalidInput(f"the board's path is {path or 'empty'!r:.80}; name a directory")
        if not (clock is None or callable(clock)):
            raise InvalidInput(f"clock must be a function like time.time, not {clock!r:.80}")
        self.storage_path = Path(storage_path).expanduser().absolute()
        self.claim_timeout = to_seconds(claim_timeout, "claim_timeout", zero=False)
        self.durability = durability
        self.lock_timeout = to_seconds(lock_timeout, "lock_timeout")
        self._own_claims = OwnClaims()
        system = _system or System(clock)
        self._store = Store(self.storage_path, system, durability == "power", self.lock_timeout)
        _boards.add(self)

    def close(self) -> None:
        """Let go of the files. Claims stay as they are, and further calls raise InvalidState."""
        if lent_board.get() is not self:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        settings = ("storage_path", "claim_timeout", "durability", "lock_timeout")
        return {"clock": self._store.system.clock, **{n: getattr(self, n) for n in settings}}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        if not os.path.isdir(path := settings["storage_path"]):  # opening would make an empty one
            raise StorageError(
                f"the board {path} is gone: it was moved or deleted, or is not mounted on this host"
            )
        TaskBoard.__init__(self, **settings)

    def __repr__(self) -> str:
        return f"TaskBoard({str(self.storage_path)!r})"

    @property
    def aio(self) -> "AsyncTaskBoard":
        """The same verbs as coroutines."""
        from swarm.aio import AsyncTaskBoard

        return AsyncTaskBoard(self)

    # Posting

    def post(self, task: Task) -> str:
        """Add a task and return its id. Posting the same task again changes nothing.

        If a task with its `unique` key is waiting, this adds nothing and returns that task's id.

        Raises DuplicateTask, DependencyError, or InvalidInput for data that is not JSON.
        """
        return self.post_many([task])[0]

    def post_many(self, tasks: Iterable[Task], *, skip_existing: bool = False) -> list[str]:
        """Add all the tasks or none, and return their ids. They may depend on each other.

        With `skip_existing`, a task whose id is in use is passed over, however it differs.
        """
        prepared = posting.prepare(tasks)
        outcomes = self._store.write(lambda txn: posting.post(txn, prepared, skip_existing))
        return [posted.task_id for posted in outcomes]

    def post_new(self, task: Task) -> Posted:
        """Like `post`, and also says whether the task was added: `task_id, new = post_new(...)`."""
        prepared = posting.prepare([task])
        return self._store.write(lambda txn: posting.post(txn, prepared))[0]

    # Schedules

    def schedule(
        self,
        name: str,
        task: Task,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | tzinfo = "UTC",
        overlap: bool = False,
    ) -> Schedule:
        """Have `task` posted at each tick of a `cron` line, or `every` so many seconds from now.

        The first claim after a tick posts it, once however many ticks have passed. A tick is
        skipped while the last one's task is unfinished, unless `overlap`. Declaring a name again
        replaces its schedule, and keeps the next tick if the timing is the same.

        Raises InvalidInput for a cron line or a time zone that cannot be used.
        """
        seconds = None if every is None else to_seconds(every, "every", zero=False)
        declared = schedules.declare(name, task, cron, seconds, timezone, overlap)
        return self._store.write(lambda txn: scheduling.declare(txn, declared))

    def unschedule(self, name: str) -> bool:
        """Remove a schedule, and leave the tasks that it has posted. False if there was none."""
        return self._store.write(lambda txn: scheduling.remove(txn, name))

    def schedules(self) -> list[Schedule]:
        """The board's schedules, by name."""
        return self._store.read(scheduling.declared)

    # Limits and pauses

    def set_limit(
        self, resource: str, *, concurrent: int | None = None, rate: str | None = None
    ) -> Limit:
        """Let `concurrent` tasks hold a resource at once, and start at a `rate` such as "5/s".

        A cap that is left out stays as it was; `remove_limit` lifts both. A pattern, such as
        "host:*", limits each matching name apart. Running tasks are never stopped.
        """
        limit = Limit(resource, concurrent, rate)
        return self._store.write(lambda txn: limiting.set_limit(txn, limit))

    def remove_limit(self, resource: str) -> bool:
        """Remove the limit of that name, and end its rest. False if it had neither."""
        return self._store.write(lambda txn: limiting.remove_limit(txn, resource))

    def limits(self) -> list[Limit]:
        """The board's limits, by name."""
        return self._store.read(limits.stored)

    def pause(
        self, *, types: Names | None = None, agent_id: str | None = None, reason: str | None = None
    ) -> bool:
        """Allow no new claims: on the board, of some `types`, or by one agent. Running work goes
        on. False if all of that was paused already."""
        kinds = names_or_none(types)
        return self._store.write(lambda txn: limiting.pause(txn, kinds, agent_id, reason))

    def unpause(self, *, types: Names | None = None, agent_id: str | None = None) -> bool:
        """Lift the pause that was made with these arguments, and no other. False if none was."""
        kinds = names_or_none(types)
        return self._store.write(lambda txn: limiting.unpause(txn, kinds, agent_id))

    def pauses(self) -> list[Pause]:
        """What is paused, oldest first."""
        return self._store.read(limits.pauses)

    # Claiming

    def claim_next(
        self,
        agent_id: str,
        types: Names | None = None,
        wait: Duration = 0,
        *,
        labels: Names | None = None,
        run_id: str | None = None,
    ) -> Task | None:
        """Claim the most urgent task that this agent can take, waiting up to `wait` seconds.

        The task has one of `types`, and all of `labels`. With the `run_id` of a `presence`, the
        claim ends when that run does.
        """
        claimed = self.claim_many(agent_id, 1, types, wait, labels=labels, run_id=run_id)
        return claimed[0] if claimed else None

    def claim_many(
        self,
        agent_id: str,
        limit: int,
        types: Names | None = None,
        wait: Duration = 0,
        *,
        labels: Names | None = None,
        run_id: str | None = None,
    ) -> list[Task]:
        """Like `claim_next`, for up to `limit` tasks in one transaction."""
        check_count(limit, "limit", 1)
        seconds = math.inf if wait == math.inf else to_seconds(wait, "wait")
        claimant = Claimant.of(agent_id, types, labels, self.claim_timeout, run_id)
        claimed = waiting.claim(self._store, claimant, limit, seconds)
        for task in claimed:
            self._own_claims.add(task)
        return claimed

    def claim(self, task_id: str, agent_id: str, *, run_id: str | None = None) -> Task | None:
        """Claim this very task, or return None if it cannot be claimed now (see `why`).

        Raises PermissionDenied if governance does not allow the agent the task's action.
        """
        claimant = Claimant.of(agent_id, None, None, self.claim_timeout, run_id)
        outcome = self._store.write(lambda txn: claiming.claim(txn, task_id, claimant))
        if isinstance(outcome, Decision):
            raise PermissionDenied(f"{agent_id} may not claim {task_id!r}: {outcome.reason}")
        if outcome:
            self._own_claims.add(outcome)
            handover.wait(self._store, [outcome])
        return outcome

    def presence(self, agent_id: str) -> Presence:
        """Begin a run, which lasts until it is closed or this process dies. Pass its `run_id` to
        claims, and they are freed within a second of that. It does not replace heartbeats."""
        with self._store.faults():
            return Presence(self._store.directory, check_name(agent_id, "an agent id"))

    # The holder's verbs. Each takes the claimed Task, or its id with `token`. The id alone works
    # while this object has exactly one unfinished claim on it. False means the claim was lost.

    def start(self, task: Task | str, *, token: str | None = None) -> bool:
        """Mark a claimed task IN_PROGRESS, and renew the claim."""
        ticket = self._own_claims.ticket(task, token)
        return self._store.write(lambda txn: holding.start(txn, ticket))

    def heartbeat(
        self,
        task: Task | str,
        *,
        token: str | None = None,
        progress: float | None = None,
        message: str | None = None,
    ) -> bool:
        """Renew the claim. `progress`, from 0 to 1, and `message` say how the work is going."""
        ticket = self._own_claims.ticket(task, token)
        report = None
        if progress is not None or message is not None:
            check_text("message", message)
            report = Progress(fraction=progress, message=storable(message or "", MAX_ERROR_LENGTH))
        return self._store.write(lambda txn: holding.heartbeat(txn, ticket, report))

    def complete(
        self,
        task: Task | str,
        result: Any = None,
        *,
        token: str | None = None,
        follow_ups: Iterable[Task] = (),
        _stamp: dict[str, Any] | None = None,
    ) -> bool:
        """Store the result, which must be JSON data, and post `follow_ups` in the same commit."""
        ticket = self._own_claims.ticket(task, token)
        new = posting.prepare(follow_ups) if follow_ups else ()
        success = holding.Success(self._storable(result), new, _stamp)
        return self._finish(ticket, lambda txn: holding.complete(txn, [(ticket, success)])[0])

    def complete_many(self, results: Iterable[tuple[Task, Any]]) -> list[bool]:
        """Like `complete`, for pairs of claimed task and result, in one transaction."""
        given = listed(results, "pairs")
        if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in given):
            raise InvalidInput("complete_many takes pairs: [(claimed task, result), ...]")
        pairs = [
            (self._own_claims.ticket(task, None), holding.Success(self._storable(result)))
            for task, result in given
        ]
        accepted = self._store.write(lambda txn: holding.complete(txn, pairs))
        for ticket, _ in pairs:
            self._own_claims.discard(ticket)
        return accepted

    def fail(
        self,
        task: Task | str,
        error: str | BaseException,
        *,
        token: str | None = None,
        final: bool = False,
        _stamp: dict[str, Any] | None = None,
    ) -> bool:
        """Record a failed attempt. The task is tried again if it has retries left, unless `final`.

        Otherwise it is FAILED, with the text in `result["error"]`. An exception's traceback is
        kept with the attempt, and a FinalError is final.
        """
        ticket = self._own_claims.ticket(task, token)
        failure = holding.Failure.of(error, final)._replace(stamp=_stamp)
        return self._finish(ticket, lambda txn: holding.fail(txn, ticket, failure))

    def release(
        self,
        task: Task | str,
        delay: Duration = 0,
        *,
        token: str | None = None,
        resource: str | None = None,
        after: Names = (),
        reason: str | None = None,
        note: str | None = None,
        _bounded: bool = False,
    ) -> bool:
        """Give the task back, to be claimed after `delay` seconds. It costs no attempt.

        With `resource`, every other task that needs it waits as long. The ids in `after` join its
        `depends_on` in the same commit. A DependencyError leaves the claim as it was. `reason` is
        kept as the attempt's `error`, and status shows it as the cause of the delay. `note` is
        added in the same commit, so the next holder sees it.
        """
        ticket = self._own_claims.ticket(task, token)
        seconds = to_seconds(delay, "delay")
        check_text("reason or note", reason, note)
        needs = names(after)

        def give_back(txn: Transaction) -> bool:
            if _bounded and steering.hold_if_often_released(txn, ticket, needs, note):
                return True
            return holding.release(txn, ticket, seconds, resource, needs, reason, note)

        return self._finish(ticket, give_back)

    def _storable(self, result: Any) -> Any:
        return side_files.fit(self._store, check_json(result, "the result"))

    def _finish(self, ticket: Ticket, verb: Callable[[Transaction], bool]) -> bool:
        def change(txn: Transaction) -> bool:
            accepted = verb(txn)
            # A refused call may repeat one whose caller died before its sync.
            txn.durable |= not accepted
            return accepted

        accepted = self._store.write(change)
        self._own_claims.discard(ticket)
        return accepted

    # Anyone's verbs. An unknown id raises NotFound. False means that the status did not allow it.
    # Given the `revision` of the task as it was seen, each raises TaskChanged if it has changed.

    def hold(
        self,
        task_id: str,
        reason: str,
        *,
        author: str | None = None,
        revision: int | None = None,
        token: str | None = None,
    ) -> bool:
        """Park an unfinished task as HELD. A claim on it ends, at no cost in attempts.

        `author`, by default the task's holder, is sent the answer that `resume` gives. With
        `token`, the task is held only while that is its claim.
        """
        return self._store.write(
            lambda txn: steering.hold(txn, task_id, reason, author, revision, token)
        )

    def resume(
        self,
        task_id: str,
        note: str | None = None,
        *,
        author: str | None = None,
        revision: int | None = None,
    ) -> bool:
        """Return a HELD task to the backlog. The note answers the hold's reason, and keeps it."""
        remark = Remark(note, author, revision)
        return self._store.write(lambda txn: steering.resume(txn, task_id, remark))

    def cancel(
        self,
        task_id: str,
        note: str | None = None,
        *,
        author: str | None = None,
        revision: int | None = None,
    ) -> bool:
        """End an unfinished task as CANCELLED. Its holder's result will be refused."""
        remark = Remark(note, author, revision)
        return self._store.write(lambda txn: steering.cancel(txn, task_id, remark))

    def cancel_many(
        self,
        *,
        parent_id: str | None = None,
        agent_id: str | None = None,
        run_id: str | None = None,
    ) -> list[str]:
        """Cancel the tasks below a parent, or held by an agent or a run. Returns their ids."""
        if parent_id is agent_id is run_id is None:
            raise InvalidInput("say what to cancel, with parent_id, agent_id or run_id")
        check_text("an id", parent_id, agent_id, run_id)
        return self._store.write(lambda txn: steering.cancel_many(txn, parent_id, agent_id, run_id))

    def retry(
        self,
        task_id: str,
        note: str | None = None,
        *,
        author: str | None = None,
        revision: int | None = None,
        from_step: str | None = None,
    ) -> bool:
        """Revive a FAILED or CANCELLED task, with all its retries and its finished steps.

        With `from_step`, it forgets the first step of that name and all later ones, and may also
        be waiting or COMPLETED. Raises NotFound if it has no such step.
        """
        remark = Remark(note, author, revision)
        return self._store.write(lambda txn: steering.retry(txn, task_id, remark, from_step))

    def retry_many(
        self,
        task_ids: Names | None = None,
        *,
        parent_id: str | None = None,
        types: Names | None = None,
        error: str | None = None,
        note: str | None = None,
        author: str | None = None,
    ) -> list[str]:
        """Retry the named tasks, or else every task that `failures` finds with these filters.

        Returns the ids of those revived. It commits 500 at a time, so that workers go on.
        """
        if task_ids is None:
            tasks = attention.failed_tasks(self._store, parent_id, types, error)
        elif parent_id is types is error is None:
            tasks = iter(finding.each(self._store, names(task_ids)))
        else:
            raise InvalidInput("retry task_ids, or the failures that pass filters, not both")
        return steering.retry_many(self._store, tasks, Remark(note, author))

    def reopen(
        self,
        task_id: str,
        note: str | None = None,
        *,
        author: str | None = None,
        revision: int | None = None,
    ) -> bool:
        """Send a COMPLETED task back to the backlog. Its old result stays in `history`.

        Dependents that have not been claimed wait for it again.
        """
        remark = Remark(note, author, revision)
        return self._store.write(lambda txn: steering.reopen(txn, task_id, remark))

    def mark_done(
        self,
        task_id: str,
        result: Any = None,
        *,
        note: str | None = None,
        author: str | None = None,
        revision: int | None = None,
    ) -> bool:
        """Complete a PENDING or HELD task without running it, whatever it waits for."""
        remark, result = Remark(note, author, revision), self._storable(result)
        return self._store.write(lambda txn: steering.mark_done(txn, task_id, result, remark))

    def add_note(self, task_id: str, text: str, author: str | None = None) -> None:
        """Append a note to a task of any status."""
        self._store.write(lambda txn: steering.add_note(txn, task_id, text, author))

    def update(
        self,
        task_id: str,
        *,
        priority: int | None = None,
        description: str | None = None,
        depends_on: Names | None = None,
        revision: int | None = None,
        **fields: Any,
    ) -> Task:
        """Change any field that an author sets, but the id, and return the task.

        None leaves `priority`, `description` and `depends_on` alone, and clears another field.
        Raises InvalidState unless the task is PENDING or HELD.
        """
        needs = names_or_none(depends_on)
        given = {"priority": priority, "description": description, "depends_on": needs}
        changes = {name: value for name, value in given.items() if value is not None} | fields
        return self._store.write(lambda txn: steering.update(txn, task_id, changes, revision))

    # Reading

    def get(self, task_id: str) -> Task | None:
        """The task as it is now, or None if no task has that id."""
        task = self._store.read(lambda view: view.task(task_id))
        return task and self._whole(task)

    def dependency_results(self, task: Task) -> dict[str, Any]:
        """By id, the results of the COMPLETED tasks that `task` waits for, children included."""
        awaited = finding.awaited_by(self._store, task)
        return {
            t.task_id: self._whole(t).result for t in awaited if t.status is TaskStatus.COMPLETED
        }

    def dependency_failures(self, task: Task) -> dict[str, str]:
        """By id, the errors of the FAILED tasks that `task` waits for, and "cancelled" for the
        CANCELLED. With `wait_for="ended"`, these and the results cover all that it waited for."""
        return {
            each.task_id: error_of(each) if each.status is TaskStatus.FAILED else "cancelled"
            for each in finding.awaited_by(self._store, task)
            if each.status in (TaskStatus.FAILED, TaskStatus.CANCELLED)
        }

    def failures(
        self, *, parent_id: str | None = None, types: Names | None = None, error: str | None = None
    ) -> list[FailureGroup]:
        """The FAILED tasks, grouped by cause, the largest group first.

        `parent_id` takes in all below that parent. `error` is part of the error's text, in any
        letter case, or the `cause` of a group.
        """
        return attention.by_cause(attention.failed_tasks(self._store, parent_id, types, error))

    def get_pending(self, types: Names | None = None, *, labels: Names | None = None) -> list[Task]:
        """What can be claimed now, lapsed claims included, most urgent first."""
        self._store.sweep()
        return readiness.pending(self._store, names_or_none(types), names(labels or ()))

    def get_by_type(self, task_type: str) -> list[Task]:
        """The tasks of one type, in posting order."""
        self._store.sweep()
        return list(map(self._listed, finding.tasks(self._store, types=names([task_type]))))

    def get_results_by_parent(self, parent_id: str) -> list[Any]:
        """The results of the parent's COMPLETED children, in posting order."""
        check_text("an id", check_parent(parent_id))
        finding.notice_unindexed(self._store)
        children = finding.tasks(self._store, {TaskStatus.COMPLETED}, parent_id=parent_id)
        return [self._whole(child).result for child in children]

    def list_all(self) -> list[Task]:
        """Every task, in posting order."""
        self._store.sweep()
        return list(map(self._listed, finding.tasks(self._store)))

    def iter_tasks(
        self,
        *,
        status: Names | None = None,
        types: Names | None = None,
        labels: Names | None = None,
        parent_id: str | None = None,
        assignee: str | None = None,
        after: int = 0,
        newest_first: bool = False,
    ) -> Iterator[Task]:
        """Stream the tasks that pass all filters, in posting order, as they were at the start.

        One that is pruned meanwhile, or leaves the `status` asked for, may be left out.
        To go on from a task, in either direction, pass its `sequence` as `after`.
        """
        statuses = None if status is None else set(map(finding.status_of, names(status)))
        kinds, wanted = names_or_none(types), names(labels or ())
        check_text("an id", parent_id, assignee)
        check_count(after, "after", 0)
        finding.notice_unindexed(self._store)
        tasks = finding.tasks(
            self._store, statuses, kinds, wanted, parent_id, assignee, after, newest_first
        )
        return (self._listed(task) for task in tasks)

    def _whole(self, task: Task) -> Task:
        return side_files.with_whole_result(self._store, task)

    def _listed(self, task: Task) -> Task:
        return side_files.as_listed(self._store, task)

    def counts(self, parent_id: str | None = None) -> dict[TaskStatus, int]:
        """How many tasks have each status, on the board or among a parent's children."""
        check_text("parent_id", parent_id)
        return self._store.read(lambda view: view.counts(parent_id))

    def history(self, task_id: str) -> list[Change]:
        """Each change to the task that the journal still has, oldest first."""
        return self._store.read(lambda view: listing.history(view, task_id, self._whole))

    def why(self, task_id: str) -> str:
        """What keeps the task from running, in words. Raises NotFound."""

        def explain(view: View) -> str:
            task = finding.require(view, task_id)
            return steps.why(view, task) or standstill.explain(view, task)

        return self._store.read(explain)

    def steps(self, task_id: str) -> list[Step]:
        """The task's steps, questions, sleeps and subtasks, oldest first. Raises NotFound."""
        return self._store.read(lambda view: steps.steps_of(view, finding.require(view, task_id)))

    def workers(self) -> list[WorkerInfo]:
        """Who is alive, where, holding what, with CPU and memory. Takes a tenth of a second."""
        return workers.workers(self._store)

    def is_drained(
        self, agent_id: str, types: Names | None = None, *, labels: Names | None = None
    ) -> bool:
        """Whether nothing is left for this agent: every unfinished task it could take is stuck."""
        claimant = Claimant.of(agent_id, types, labels, self.claim_timeout)
        if not self._store.read(lambda view: readiness.is_drained(view, claimant)):
            return False
        finding.notice_unindexed(self._store)
        return self._store.read(lambda view: readiness.is_drained(view, claimant))

    def wait(
        self,
        task_ids: Names | None = None,
        timeout: Duration | None = None,
        *,
        parent_id: str | None = None,
    ) -> list[Task]:
        """Block until each task has ended or is stuck, and return them.

        Without `task_ids`, that is the children of `parent_id`, or else the whole board.
        If nothing moves for some seconds, it says why on stderr. Raises WaitTimeout after
        `timeout` seconds, and NotFound for an unknown id.
        """
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        check_text("parent_id", parent_id)
        if task_ids is None:
            finding.notice_unindexed(self._store)
            waiting.until_settled(self._store, Filter(parent_id=parent_id), seconds)
            return list(map(self._whole, finding.tasks(self._store, parent_id=parent_id)))
        if parent_id is not None:
            raise InvalidInput("wait for task_ids or for a parent_id, not both")
        ids = names(task_ids)
        finding.each(self._store, ids)
        waiting.until_settled(self._store, ids, seconds)
        return list(map(self._whole, finding.each(self._store, ids)))

    # Upkeep

    def prune(self, older_than: Duration, *, archive: bool = False) -> Pruned:
        """Remove tasks that ended more than `older_than` seconds ago, and messages and history
        as old, in short steps. What an unfinished task or job still needs is kept.

        With `archive`, the tasks are first written to a JSON Lines file in `archive/`.
        """
        return pruning.prune(self._store, to_seconds(older_than, "older_than"), archive)

    def set_retention(self, keep: Duration | None, *, archive: bool = False) -> None:
        """Have the board's workers `prune` what is older than `keep`, from now on.

        It is stored on the board. None, the default of a new board, keeps everything.
        """
        seconds = None if keep is None else to_seconds(keep, "keep")
        self._store.write(lambda txn: pruning.set_retention(txn, seconds, archive))

    def retention(self) -> Retention | None:
        """What `set_retention` has set, or None if the board keeps everything."""
        return self._store.read(pruning.retention_of)

    def check(self, repair: bool = False) -> "CheckReport":
        """Compare the journal, the index and every file, while workers go on.

        With `repair`, also take in hand edits, restore files and rebuild the index. Nothing is
        deleted: what cannot stay goes to quarantine.
        """
        return _storage.check(self._store, repair)

    def restore(self, name: str) -> Task | None:
        """Put a mended file back from quarantine, and return its task, or None for a record.

        Raises NotFound, InvalidInput if it is still damaged, DuplicateTask, or InvalidState if
        the board has a later revision.
        """
        return _storage.restore(self._store, name)

    def dismiss(self, name: str) -> None:
        """Mark a file in quarantine as seen. It stays there. Raises NotFound."""
        with self._store.faults():
            quarantine.dismiss(self._store.directory, name)

    def backup(self, destination: str | os.PathLike[str]) -> Path:
        """Copy the board, as it is at one commit, to a new or empty directory. Workers go on.

        If a side file is missing or damaged, the rest is copied and then StorageError is raised.
        """
        return _storage.backup(self._store, destination)

    def quarantined(self) -> list[QuarantinedFile]:
        """The files in `quarantine/`, each with its reason, oldest first."""
        with self._store.faults():
            return quarantine.contents(self._store.directory)


def store_of(board: TaskBoard) -> Store:
    """The board's store, for the rest of this package. It is not part of the public interface."""
    if not isinstance(board, TaskBoard):
        raise InvalidInput(f"a TaskBoard is needed, not {board!r:.80}; use TaskBoard(path)")
    return board._store


def _after_fork() -> None:
    for board in list(_boards):
        board._own_claims = OwnClaims()


os.register_at_fork(after_in_child=_after_fork)
