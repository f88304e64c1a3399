"""Posting the tasks of a named map: those that the job lacks, and those that must run again."""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from swarm._operations import jobs, partials, steering
from swarm._queries.endings import rows_of
from swarm._queries.workers import CALLER
from swarm._rules import transitions
from swarm._storage import Presence, Transaction, View, side_files
from swarm.app.changes.code import Code
from swarm.app.changes.rules import ON_CHANGE, OnChange, Review, Verdict, check_policy
from swarm.app.changes.upstream import result_digest
from swarm.app.unnamed import Tie
from swarm.app.waiting import say
from swarm.task import ENDED, RUNNING, Task, TaskStatus, evolve, to_line
from swarm.task_board import TaskBoard, store_of

__all__ = ["ON_CHANGE", "Function", "Mapped", "digest", "dropped", "post", "stem", "steps"]

T = TypeVar("T")

_STEP = 1000
_RESULT_BYTES, _RESULTS_KEPT = 256, 200_000  # see `Mapped.results`
# The fields that say how a task runs, which a later call may change.
_UPDATABLE = frozenset(
    {
        "task_type",
        "priority",
        "resources",
        "assignee",
        "action",
        "timeout",
        "max_retries",
        "retry_delay",
        "max_lost_claims",
        "wait_for",
    }
)
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Function(NamedTuple):
    """What a map of a function knows beyond its tasks.

    `former` gives the id that format 2 had for a task, if that was another, with a test of whether
    the task stored there is the same call.
    """

    name: str
    code: Code
    former: Callable[[Task], tuple[str, Callable[[Task], bool]] | None]


@dataclass
class Mapped:
    """What `post` did. Retention leaves the job alone for as long as this object lives.

    Attributes:
        task_ids: An id for each input.
        new: How many tasks were added.
        reused: How many stored results stand.
        failed: The tasks that had failed, and were left so, each with the time of that.
        summary: A line for the user on what is reused, or empty.
        code: The digest that each result should have, unless any will do.
        results: Small results that the check has read: journal position, task type and JSON.
        tie: That of an unnamed map.
    """

    task_ids: list[str] = field(default_factory=list)
    new: int = 0
    reused: int = 0
    failed: dict[str, float | None] = field(default_factory=dict)
    summary: str = ""
    code: str | None = None
    results: dict[str, tuple[int, str, bytes]] = field(default_factory=dict)
    run: Presence | None = None
    tie: Tie | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"run": None, "results": {}}


def stem(name: str) -> str:
    """A readable beginning for ids, from any name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40] or "task"


def digest(*identity: object, size: int = 10) -> str:
    """A hash of JSON data, for task ids. Changing it would make every stored job run again."""
    return hashlib.blake2b(_canonical(identity).encode(), digest_size=size).hexdigest()


def steps(items: Iterable[T]) -> Iterator[list[T]]:
    """As many at a time as go into one commit."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _STEP)), [])


def post(
    board: TaskBoard,
    job: str,
    tasks: Iterable[Task],
    *,
    function: Function | None = None,
    on_change: OnChange = "stop",
    rerun: bool = False,
    retry_failed: bool = False,
    cancel_dropped: bool = False,
    quiet: bool = False,
) -> Mapped:
    """Post the tasks that the job lacks, and revive those whose outcomes do not stand.

    Each task's id is derived from its input, so an id that exists means the same work. Raises
    StaleResults before it changes any task. Unless `quiet`, it says what it reuses on stderr.
    """
    posting = _Posting(board, job, function, check_policy(on_change), rerun, retry_failed)
    for step in steps(tasks):
        posting.take(step)
    mapped = posting.finish()
    for task_id in dropped(board, job, mapped.task_ids) if cancel_dropped else ():
        board.cancel(task_id)
    if mapped.summary and not quiet:
        say(mapped.summary)
    return mapped


def dropped(board: TaskBoard, job: str, task_ids: Iterable[str]) -> list[str]:
    """The job's pending tasks that are not among these."""
    wanted, pending = set(task_ids), board.iter_tasks(status=TaskStatus.PENDING, parent_id=job)
    return [task.task_id for task in pending if task.task_id not in wanted]


class _Posting:
    def __init__(
        self,
        board: TaskBoard,
        job: str,
        function: Function | None,
        on_change: OnChange,
        rerun: bool,
        retry_failed: bool,
    ) -> None:
        self._board, self._store, self._job, self._function = board, store_of(board), job, function
        self._on_change, self._rerun, self._retry_failed = on_change, rerun, retry_failed
        name, code = (function.name, function.code) if function else ("", None)
        self._stamp: dict[str, Any] = {"code": code.digest} if code else {}
        self._mapped = Mapped(code=code.digest if code and on_change != "keep" else None)
        run = self._mapped.run = board.presence(CALLER) if board.retention() else None
        record = self._store.write(
            lambda txn: jobs.take_up(txn, job, name, code, run.run_id if run else None)
        )
        unstamped = record.get("unstamped", {})
        self._last_unstamped = unstamped.get("through", 0)
        assumed = unstamped.get("code", {}).get(name)
        self._review = Review(board, job, on_change, code, assumed, record.get("code", {}))
        self._may_stop = (
            on_change == "stop" and not rerun and board.counts(job)[TaskStatus.COMPLETED] > 0
        )
        self._seen: set[str] = set()
        self._held_back: list[dict[str, Any]] = []  # new tasks, by the few fields that are set
        self._verdicts: dict[str, Verdict] = {}
        self._options: dict[str, dict[str, Any]] = {}  # of the stored tasks that may yet run
        self._completed: set[str] = set()
        self._replaced: dict[str, str] = {}

    def take(self, tasks: list[Task]) -> None:
        stored = self._store.read(partial(_stored, task_ids=[task.task_id for task in tasks]))
        side_files.release(self._store, [task.payload for task, _ in stored.values()])
        new = []
        for task in tasks:
            found = stored.get(task.task_id) or self._stored_by_format_2(task)
            self._mapped.task_ids.append(task_id := found[0].task_id if found else task.task_id)
            if task_id not in self._seen:
                self._seen.add(task_id)
                if found:
                    self._consider(task, *found)
                else:
                    new.append(task)
        if self._may_stop:
            self._held_back += ({k: getattr(t, k) for k in t.model_fields_set} for t in new)
        else:
            self._add(new)

    def finish(self) -> Mapped:
        mapped = self._mapped
        verdicts = self._verdicts | self._review.verdicts(len(self._completed))
        for some in steps(self._options.keys() | verdicts.keys()):
            self._store.write(partial(self._resume, task_ids=some, verdicts=verdicts))
        for fields in steps(self._held_back):
            self._add([Task(**each) for each in fields])
        if self._replaced:
            mapped.task_ids = [self._replaced.get(each, each) for each in mapped.task_ids]
        mapped.failed = {key: at for key, at in mapped.failed.items() if key not in verdicts}
        mapped.reused = len(self._completed - verdicts.keys())
        mapped.summary = self._summary(sum(each is Verdict.RECHECK for each in verdicts.values()))
        return mapped

    def _stored_by_format_2(self, task: Task) -> tuple[Task, int] | None:
        former = self._function.former(task) if self._function and self._last_unstamped else None
        if former is None:
            return None
        task_id, is_same_call = former
        found = self._store.read(partial(_stored, task_ids=[task_id])).get(task_id)
        is_ours = found and found[0].sequence <= self._last_unstamped and is_same_call(found[0])
        return found if is_ours else None

    def _consider(self, task: Task, stored: Task, position: int) -> None:
        task_id, status, mapped = stored.task_id, stored.status, self._mapped
        if status is TaskStatus.COMPLETED:
            self._completed.add(task_id)
        elif status is TaskStatus.FAILED:
            mapped.failed[task_id] = stored.finished_at
        if self._rerun:
            self._verdicts[task_id] = Verdict.RERUN
        elif self._retry_failed and status in ENDED and status is not TaskStatus.COMPLETED:
            self._verdicts[task_id] = Verdict.RETRY
        stands = not self._rerun and self._review.consider(stored)
        if stands and status is TaskStatus.COMPLETED:
            if self._function and len(mapped.results) < _RESULTS_KEPT:
                result = to_line(stored.result)
                if len(result) <= _RESULT_BYTES:
                    mapped.results[task_id] = position, sys.intern(stored.task_type), result
        elif not stands or task_id in self._verdicts or status is TaskStatus.PENDING:
            names = _UPDATABLE & task.model_fields_set
            if task.task_id != task_id:  # format 2 may have stored a tuple as a list
                names |= {"payload"}
            given = {name: getattr(task, name) for name in names}
            changes = {name: new for name, new in given.items() if getattr(stored, name) != new}
            if changes or stored.stamp is None:
                self._options[task_id] = changes

    def _add(self, tasks: list[Task]) -> None:
        stamped = [evolve(task, stamp=self._stamp) for task in tasks]
        posted = self._board.post_many(stamped, skip_existing=True) if tasks else []
        for task, task_id in zip(tasks, posted, strict=True):
            if task_id == task.task_id:
                self._mapped.new += 1
            else:  # a waiting task has the same unique key
                self._replaced[task.task_id] = task_id

    def _resume(self, txn: Transaction, task_ids: list[str], verdicts: dict[str, Verdict]) -> None:
        """Revive tasks and set their options in one commit, so that none runs with the old ones."""
        for task in filter(None, map(txn.task, task_ids)):
            verdict = verdicts.get(task.task_id)
            if verdict:
                task = self._revive(txn, task, verdict)
            elif task.status is TaskStatus.PENDING and task.stamp is None:
                task = txn.put(evolve(task, stamp=self._stamp), "update")
            if task.status is TaskStatus.PENDING:
                steering.update(txn, task.task_id, self._options.get(task.task_id, {}))

    def _revive(self, txn: Transaction, old: Task, verdict: Verdict) -> Task:
        if old.status is TaskStatus.COMPLETED:
            steering.reopen(txn, old.task_id)
        elif old.status in RUNNING:
            txn.put(transitions.release(old, txn.now, 0, "its map runs it again"), "release")
        else:
            steering.retry(txn, old.task_id)
        if verdict is not Verdict.RETRY:
            partials.forget(txn, old)
        stamp, result = self._stamp, None
        if verdict is Verdict.RECHECK and old.status is TaskStatus.COMPLETED:
            kept = {"stands": result_digest(old), "keep": self._on_change == "keep"}
            stamp, result = (old.stamp or {}) | kept, old.result
        elif wrote := (old.stamp or {}).get("wrote"):
            stamp = stamp | {"wrote": wrote}
        return txn.put(evolve(txn.task(old.task_id) or old, stamp=stamp, result=result), "update")

    def _summary(self, rechecked: int) -> str:
        mapped, total = self._mapped, len(self._seen)
        if not (mapped.reused or rechecked):
            return ""
        line = f"{self._job}: reusing {mapped.reused:,} of {total:,} result{'s' * (total != 1)}"
        if rechecked:
            line += f", and {rechecked:,} more unless the results that they take change"
        return line


def _stored(view: View, task_ids: list[str]) -> dict[str, tuple[Task, int]]:
    """Those of the tasks that are on the board, each with its position in the journal."""
    found = ((view.task_at(row), row.position) for row in rows_of(view, task_ids))
    return {task.task_id: (task, position) for task, position in found if task}
