"""Posting a map. With a name, that is the tasks which its job lacks, or which must run again."""

import hashlib
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from swarm._execution import stamps
from swarm._operations import chunks as moving
from swarm._operations import jobs, partials, steering
from swarm._queries.endings import rows_of
from swarm._queries.workers import CALLER
from swarm._rules import chunks, transitions
from swarm._rules.commands import to_stored
from swarm._storage import Transaction, View, side_files
from swarm.app.changes.code import Code
from swarm.app.changes.rules import ON_CHANGE, OnChange, Review, Verdict, check_policy
from swarm.app.changes.upstream import result_digest
from swarm.app.chunking.packing import Call, Packer
from swarm.app.chunking.stamping import narrowing
from swarm.app.mapped import Mapped
from swarm.app.waiting import say
from swarm.task import ENDED, RUNNING, Task, TaskStatus, evolve, to_line
from swarm.task_board import TaskBoard, store_of

__all__ = ["ON_CHANGE", "Mapped", "digest", "dropped", "post", "stem"]  # for maps of commands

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
# In ASCII, pydantic writes these as `json` does, in a tenth of the time.
_SIMPLE = frozenset({int, str, bool, type(None)})
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Function(NamedTuple):
    """What a map of a function knows beyond its tasks.

    `former` gives the id that format 2 had for a payload, if that was another, with a test of
    whether the task stored there is the same call.
    """

    name: str
    code: Code
    chunk: int
    former: Callable[[dict[str, Any]], tuple[str, Callable[[Task], bool]] | None]


def stem(name: str) -> str:
    """A readable beginning for ids, from any name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40] or "task"


def digest(*identity: object, size: int = 10) -> str:
    """A hash of JSON data, for task ids. Changing it would make every stored job run again."""
    return hashlib.blake2b(_canonical(identity).encode(), digest_size=size).hexdigest()


def ids_in(job: str, function: str) -> Callable[[dict[str, Any]], str]:
    """From a call's identity to its id, which ends in `digest(job, function, identity)`."""
    start = hashlib.blake2b(_canonical([job, function])[:-1].encode() + b",", digest_size=10)
    prefix = stem(job) + "-"

    def id_of(identity: dict[str, Any]) -> str:
        is_simple = _SIMPLE.issuperset(map(type, identity.values()))
        in_order = dict(sorted(identity.items())) if is_simple and len(identity) > 1 else identity
        text = to_json(in_order) if is_simple else b""
        if not (text and text.isascii()) or b"\x7f" in text:
            text = _canonical(identity).encode()
        hashed = start.copy()
        hashed.update(text + b"]")
        return prefix + hashed.hexdigest()

    return id_of


def steps(items: Iterable[T]) -> Iterator[list[T]]:
    """As many at a time as go into one commit."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _STEP)), [])


def post(board: TaskBoard, job: str, tasks: Iterable[Task], **options: Any) -> Mapped:
    """`post_calls` for tasks that differ in more than their payloads, as commands do."""
    return post_calls(board, job, ((t.task_id, t.payload, t) for t in tasks), **options)


def post_calls(
    board: TaskBoard,
    job: str,
    calls: Iterable[Call],
    *,
    function: Function | None = None,
    on_change: OnChange = "stop",
    rerun: bool = False,
    retry_failed: bool = False,
    cancel_dropped: bool = False,
    needs_outputs: bool = False,
) -> Mapped:
    """Post the tasks that the job lacks, and revive those whose outcomes do not stand.

    Each task's id is derived from its input, so an id that exists means the same work. Raises
    StaleResults before it changes any task. It says what it reuses on stderr.
    With `needs_outputs`, a file that one task wrote and that has gone is a change.
    """
    posting = _Posting(
        board, job, function, check_policy(on_change), rerun, retry_failed, needs_outputs
    )
    for step in steps(calls):
        posting.take(step)
    mapped = posting.finish()
    if cancel_dropped:
        _cancel_dropped(board, job, set(mapped.task_ids))
    return mapped


def post_unnamed(
    board: TaskBoard, job: str, calls: Iterable[Call], size: int, mapped: Mapped
) -> None:
    """Post every call, `size` to a task, with ids by their order. It is safe to repeat."""
    packer, task_ids = Packer(size, mapped.carriers, parent_id=job), mapped.task_ids
    if size > 1:
        store_of(board).write(lambda txn: jobs.note_chunks(txn, job, job))
    for step in steps(calls):
        numbered = [(f"{job}-{at}", c[1], c[2]) for at, c in enumerate(step, len(task_ids))]
        task_ids += [task_id for task_id, _, _ in numbered]
        if full := packer.add(numbered):
            board.post_many(full, skip_existing=True)
    if rest := packer.flush():
        board.post_many(rest, skip_existing=True)
    mapped.new = len(task_ids)


def dropped(board: TaskBoard, job: str, task_ids: Iterable[str]) -> list[str]:
    """The job's pending tasks that are not among these."""
    wanted, pending = set(task_ids), board.iter_tasks(status=TaskStatus.PENDING, parent_id=job)
    return [task.task_id for task in pending if task.task_id not in wanted]


def _cancel_dropped(board: TaskBoard, job: str, wanted: set[str]) -> None:
    for task in board.iter_tasks(status=TaskStatus.PENDING, parent_id=job):
        if not chunks.is_chunk(task):
            if task.task_id not in wanted:
                board.cancel(task.task_id)
        elif others := chunks.places_of(task).keys() - wanted:
            store_of(board).write(partial(moving.cancel, start=task.task_id, task_ids=others))


class _Posting:
    def __init__(
        self,
        board: TaskBoard,
        job: str,
        function: Function | None,
        on_change: OnChange,
        rerun: bool,
        retry_failed: bool,
        needs_outputs: bool,
    ) -> None:
        self._board, self._store, self._job, self._function = board, store_of(board), job, function
        self._on_change, self._rerun, self._retry_failed = on_change, rerun, retry_failed
        name, code = (function.name, function.code) if function else ("", None)
        self._stamp: dict[str, Any] = {"code": code.digest} if code else {}
        self._mapped = Mapped(code=code.digest if code and on_change != "keep" else None)
        run = self._mapped.run = board.presence(CALLER) if board.retention() else None
        record = self._store.write(
            lambda txn: jobs.take_up(txn, job, name, code and code[:2], run.run_id if run else None)
        )
        unstamped = record.get("unstamped", {})
        self._last_unstamped = unstamped.get("through", 0)
        assumed = unstamped.get("code", {}).get(name)
        self._review = Review(
            board, job, on_change, code, assumed, record.get("code", {}), needs_outputs
        )
        counts = board.counts(job)
        self._is_first = not any(counts.values())
        self._may_stop = on_change == "stop" and not rerun and counts[TaskStatus.COMPLETED] > 0
        self._size = function.chunk if function else 1
        self._packer = Packer(
            self._size,
            self._mapped.carriers,
            sum(counts.values()),
            parent_id=job,
            stamp=self._stamp,
        )
        if self._size > 1 and "chunks" not in record:
            self._store.write(lambda txn: jobs.note_chunks(txn, job, stem(job)))
        self._in_chunks: dict[str, str] = {}  # the stored inputs that chunks carry
        for chunk in self._chunks() if "chunks" in record else ():
            self._in_chunks |= dict.fromkeys(chunks.places_of(chunk), chunk.task_id)
        self._carried: dict[str, str] = {}  # those among this call's inputs
        self._sample: Task | None = None  # one of them as this call has it, for its options
        self._seen: set[str] = set()
        self._held_back: list[Call] = []
        self._verdicts: dict[str, Verdict] = {}
        self._options: dict[str, dict[str, Any]] = {}  # of the stored tasks that may yet run
        self._standing = 0
        self._doubted: set[str] = set()  # the other stored results
        self._replaced: dict[str, str] = {}

    def take(self, calls: list[Call]) -> None:
        task_ids, seen, in_chunks = self._mapped.task_ids, self._seen, self._in_chunks
        stored: dict[str, tuple[Task, int]] = {}
        if not self._is_first:
            alone = [task_id for task_id, _, _ in calls if task_id not in in_chunks]
            stored = self._store.read(partial(_stored, task_ids=alone))
            known = [payload for key, payload, _ in calls if key in stored or key in in_chunks]
            side_files.release(self._store, known)
        new = []
        for call in calls:
            task_id, payload, template = call
            found = stored.get(task_id)
            if self._last_unstamped and not found and (found := self._stored_by_format_2(payload)):
                task_id, template = found[0].task_id, evolve(template, payload=payload)
            task_ids.append(task_id)
            if task_id in seen:
                continue
            seen.add(task_id)
            if found:
                self._consider(template, *found, is_former=task_id != call[0])
            elif task_id in in_chunks:
                self._carried[task_id], self._sample = in_chunks.pop(task_id), template
            else:
                new.append(call)
        if self._may_stop:
            self._held_back += new
        else:
            self._add(self._packer.add(new))

    def finish(self) -> Mapped:
        mapped = self._mapped
        self._in_chunks.clear()
        doubtful = self._consider_chunks(self._sample) if self._sample else set()
        verdicts = self._verdicts | self._review.verdicts(
            self._standing + len(self._doubted), self._seen
        )
        moves: dict[str, set[str]] = defaultdict(set)
        for task_id in (touched := [*verdicts, *(self._options.keys() - verdicts.keys())]):
            if task_id in doubtful:
                moves[self._carried[task_id]].add(task_id)
        for chunk_id, task_ids in moves.items():
            changes = self._options.get(min(task_ids), {}) | {"stamp": self._stamp}
            move = partial(moving.move_out, start=chunk_id, task_ids=task_ids, size=self._size)
            self._store.write(partial(move, changes=changes))
        for some in steps(task_id for task_id in touched if task_id not in doubtful):
            self._store.write(partial(self._resume, task_ids=some, verdicts=verdicts))
        for calls in steps(self._held_back):
            self._add(self._packer.add(calls))
        self._add(self._packer.flush())
        if self._carried:
            self._carried.update(mapped.carriers.posted_in)
            mapped.carriers.posted_in = self._carried
        if self._replaced:
            mapped.task_ids = [self._replaced.get(each, each) for each in mapped.task_ids]
        mapped.failed = {key: at for key, at in mapped.failed.items() if key not in verdicts}
        mapped.reused = self._standing + len(self._doubted - verdicts.keys())
        self._say_reused(sum(each is Verdict.RECHECK for each in verdicts.values()))
        return mapped

    def _chunks(self) -> Iterator[Task]:
        return filter(chunks.is_chunk, self._board.iter_tasks(parent_id=self._job))

    def _consider_chunks(self, sample: Task) -> set[str]:
        """Consider this call's inputs that chunks carry. Returns those that may have to move."""
        carried, doubtful = self._carried, set[str]()
        for chunk in self._chunks():
            places = {key: at for key, at in chunks.places_of(chunk).items() if key in carried}
            if not self._rerun and self._review.stands_whole(chunk):
                self._standing += len(places)
                continue
            narrowed = narrowing(chunk.stamp or {})
            for view in chunks.views(chunk, places):
                if not self._consider(sample, evolve(view, stamp=narrowed(view))):
                    doubtful.add(view.task_id)
        return doubtful

    def _stored_by_format_2(self, payload: dict[str, Any]) -> tuple[Task, int] | None:
        former = self._function.former(payload) if self._function else None
        if former is None:
            return None
        task_id, is_same_call = former
        found = self._store.read(partial(_stored, task_ids=[task_id])).get(task_id)
        is_ours = found and found[0].sequence <= self._last_unstamped and is_same_call(found[0])
        return found if is_ours else None

    def _consider(
        self, template: Task, stored: Task, position: int | None = None, is_former: bool = False
    ) -> bool:
        """Whether it is a result that stands. An input in a chunk has no `position`."""
        task_id, status, mapped = stored.task_id, stored.status, self._mapped
        if status is TaskStatus.FAILED:
            mapped.failed[task_id] = stored.finished_at
        if self._rerun:
            self._verdicts[task_id] = Verdict.RERUN
        elif self._retry_failed and status in ENDED and status is not TaskStatus.COMPLETED:
            self._verdicts[task_id] = Verdict.RETRY
        stands = not self._rerun and self._review.consider(stored)
        if stands and status is TaskStatus.COMPLETED:
            if position and self._function and len(mapped.results) < _RESULTS_KEPT:
                result = to_line(stored.result)
                if len(result) <= _RESULT_BYTES:
                    mapped.results[task_id] = position, sys.intern(stored.task_type), result
            self._standing += 1
            return True
        if status is TaskStatus.COMPLETED:
            self._doubted.add(task_id)
        if not stands or task_id in self._verdicts or status is TaskStatus.PENDING:
            names = _UPDATABLE & template.model_fields_set
            if is_former:  # format 2 may have stored a tuple as a list
                names |= {"payload"}
            given = {name: getattr(template, name) for name in names}
            changes = {name: new for name, new in given.items() if getattr(stored, name) != new}
            if changes or stored.stamp is None:
                self._options[task_id] = changes
        return False

    def _add(self, tasks: list[Task]) -> None:
        posted = self._board.post_many(tasks, skip_existing=True) if tasks else []
        for task, task_id in zip(tasks, posted, strict=True):
            if task_id == task.task_id:
                self._mapped.new += chunks.size_in(task.labels) or 1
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
        elif outputs := stamps.outputs_of(old):
            stamp = stamp | {"wrote": sorted(map(to_stored, outputs))}
        return txn.put(evolve(txn.task(old.task_id) or old, stamp=stamp, result=result), "update")

    def _say_reused(self, rechecked: int) -> None:
        reused, total = self._mapped.reused, len(self._seen)
        line = f"{self._job}: reusing {reused:,} of {total:,} result{'s' * (total != 1)}"
        if rechecked:
            line += f", and {rechecked:,} more unless the results that they take change"
        if reused or rechecked:
            say(line)


def _stored(view: View, task_ids: list[str]) -> dict[str, tuple[Task, int]]:
    """Those of the tasks that are on the board, each with its position in the journal."""
    found = ((view.task_at(row), row.position) for row in rows_of(view, task_ids))
    return {task.task_id: (task, position) for task, position in found if task}
