"""Posting a map. With a name, that is the tasks which its job lacks, or which must run again."""

import hashlib
import json
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from swarm._execution import stamps
from swarm._operations import chunks as moving
from swarm._operations import jobs, partials, steering
from swarm._operations.waiting import say
from swarm._queries.chunks import JOBS, Carriers
from swarm._queries.endings import rows_of
from swarm._queries.workers import CALLER
from swarm._rules import chunks, transitions
from swarm._storage import Presence, Transaction, View, side_files
from swarm.app.changes.code import Code
from swarm.app.changes.rules import Policy, Review, Verdict
from swarm.app.changes.upstream import result_digest
from swarm.app.chunking import Call, Packer
from swarm.app.errors import StaleResults
from swarm.app.unnamed import Tie
from swarm.task import AUTHOR_FIELDS, ENDED, RUNNING, Task, TaskStatus, evolve, to_line
from swarm.task_board import TaskBoard, store_of

T = TypeVar("T")

_STEP = 1000
_RESULT_BYTES, _RESULTS_KEPT = 256, 200_000  # see `Mapped.results`
_SLOW_SECONDS, _TINY_CALLS_A_SECOND = 5.0, 1000
# A later call may change how a task runs, but not what it is or where it stands among the others.
_UPDATABLE = frozenset(AUTHOR_FIELDS) - {
    *("task_id", "description", "payload", "argv", "cwd", "env", "labels", "unique"),
    *("parent_id", "depends_on", "after_children_of", "run_at"),
}
# In ASCII, pydantic writes these as `json` does, in a tenth of the time.
_SIMPLE = frozenset({int, str, bool, type(None)})
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
# By board, job and function: the code that this process last mapped, unless any will do.
_expected: dict[tuple[Path, str | None, str], str | None] = {}


class Function(NamedTuple):
    """What a map of a function knows beyond its tasks. A map of commands has the defaults.

    `former` gives the id that format 2 had for a payload, if that was another, with a test of
    whether the task stored there is the same call.
    """

    name: str = ""
    code: Code | None = None
    chunk: int = 1
    former: Callable[[dict[str, Any]], tuple[str, Callable[[Task], bool]] | None] | None = None


@dataclass(eq=False)
class Mapped:
    """What one call of a map has posted and found. Retention leaves its job while this lives."""

    task_ids: list[str] = field(default_factory=list)  # one for each input
    new: int = 0  # how many inputs were added
    failed: dict[str, float | None] = field(default_factory=dict)  # old failures, with their times
    code: str | None = None  # the digest that each result should have, unless any will do
    # Small results that have been read: journal position, task type and JSON.
    results: dict[str, tuple[int, str, bytes]] = field(default_factory=dict)
    run: Presence | None = None
    tie: Tie | None = None  # of an unnamed map
    carriers: Carriers = field(default_factory=Carriers)
    could_chunk: bool = False
    began: float = field(default_factory=time.monotonic)

    def keep(self, task: Task, position: int) -> bool:
        """Remember a result that stands. False if it is large, or too many are kept."""
        result = to_line(task.result)
        if fits := len(result) <= _RESULT_BYTES and len(self.results) < _RESULTS_KEPT:
            self.results[task.task_id] = position, sys.intern(task.task_type), result
        return fits

    def suggest_chunks(self) -> None:
        """Call it when the map has ended. At such a rate, the time went to the board."""
        seconds = time.monotonic() - self.began
        if self.could_chunk and _SLOW_SECONDS <= seconds <= self.new / _TINY_CALLS_A_SECOND:
            _suggest_chunks()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"run": None, "results": {}}


@cache
def _suggest_chunks() -> None:
    say("this map's calls are so quick that map(..., chunk=1000) would be many times faster")


def check_code(board: TaskBoard, task: Task, mapped: Mapped | None) -> None:
    """Raise StaleResults if other code than the caller's made this result, or one that it took."""
    if not task.stamp:
        return
    checks = [(task, mapped.code if mapped else None)]
    for code, task_id in task.stamp.get("after", {}).items():
        if code not in _expected.values() and (earlier := board.get(task_id)):
            key = board.storage_path, earlier.parent_id, earlier.task_type.split("@")[0]
            checks.append((earlier, _expected.get(key)))
    for each, code in checks:
        if code and each.stamp and "files" in each.stamp and each.stamp.get("code", code) != code:
            change = (
                f"{each.claimed_by} ran other code or constants than this program has now, so "
                "restart that worker, or reload any edited module and begin a new `app.workers()`"
            )
            raise StaleResults(each.parent_id or "", [change], [each.task_id], 0, False)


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


def post(
    board: TaskBoard, job: str, calls: Iterable[Call], policy: Policy, function: Function
) -> Mapped:
    """Post the tasks that the job lacks, and revive those whose outcomes do not stand.

    Each task's id is derived from its input, so an id that exists means the same work. Raises
    StaleResults before it changes any task. It says what it reuses on stderr.
    """
    posting = _Posting(board, job, policy, function)
    for step in steps(calls):
        posting.take(step)
    mapped = posting.finish()
    _expected[board.storage_path, job, function.name] = mapped.code
    if policy.cancel_dropped:
        wanted = set(mapped.task_ids)
        for task in board.iter_tasks(status=TaskStatus.PENDING, parent_id=job):
            if not chunks.is_chunk(task):
                if task.task_id not in wanted:
                    board.cancel(task.task_id)
            elif others := chunks.places_of(task).keys() - wanted:
                store_of(board).write(partial(moving.cancel, start=task.task_id, task_ids=others))
    return mapped


def post_unnamed(
    board: TaskBoard, job: str, calls: Iterable[Call], size: int, mapped: Mapped
) -> None:
    """Post the calls that the job lacks, `size` to a task, with ids by their order."""
    task_ids, post_tasks = mapped.task_ids, partial(board.post_many, skip_existing=True)
    packer = Packer(size, mapped.carriers, post_tasks, parent_id=job)
    # A task that runs again repeats its map, whose inputs need not fall into the same chunks.
    posted = mapped.carriers.learn(store_of(board), job)
    if size > 1:
        store_of(board).write(lambda txn: jobs.note_chunks(txn, job, job))
    for step in steps(calls):
        numbered = [(f"{job}-{at}", c[1], c[2]) for at, c in enumerate(step, len(task_ids))]
        task_ids += [task_id for task_id, _, _ in numbered]
        packer.add([call for call in numbered if call[0] not in posted])
    packer.flush()
    mapped.new = len(task_ids)


class _Posting:
    def __init__(self, board: TaskBoard, job: str, policy: Policy, function: Function) -> None:
        self._board, self._store, self._job, self._function = board, store_of(board), job, function
        self._keeps, (name, code, size, _) = policy.on_change == "keep", function
        self._stamp: dict[str, Any] = {"code": code.digest} if code else {}
        run = board.presence(CALLER) if board.retention() else None
        self._mapped = Mapped(code=None if self._keeps else self._stamp.get("code"), run=run)
        if "taken_at" not in self._store.read(lambda view: view.record(JOBS, job) or {}):
            self._stamp_format_2(code.files if code else frozenset())
        record = self._store.write(
            lambda txn: jobs.take_up(txn, job, name, code and code[:2], run.run_id if run else None)
        )
        self._last_unstamped = record.get("unstamped", {}).get("through", 0)
        self._review = Review(board, job, policy, name, code, record)
        counts = board.counts(job)
        self._count = sum(counts.values())
        stops = policy.on_change == "stop" and not policy.rerun
        self._may_stop = stops and counts[TaskStatus.COMPLETED] > 0
        self._replaced: dict[str, str] = {}
        # No method: a reference cycle would keep `mapped`, and so hold off retention.
        carriers, add = self._mapped.carriers, partial(_add, board, self._mapped, self._replaced)
        self._packer = Packer(size, carriers, add, self._count, parent_id=job, stamp=self._stamp)
        if size > 1 and "chunks" not in record:
            self._store.write(lambda txn: jobs.note_chunks(txn, job, stem(job)))
        self._in_chunks: dict[str, str] = {}  # the stored inputs that chunks carry
        for chunk in self._chunks() if "chunks" in record else ():
            self._in_chunks |= dict.fromkeys(chunks.places_of(chunk), chunk.task_id)
        self._carried: dict[str, str] = {}  # those among this call's inputs
        self._sample: Task | None = None  # one of them as this call has it, for its options
        self._others: set[str] = set()  # the rest of its inputs
        self._held_back: list[Call] = []
        self._options: dict[str, dict[str, Any]] = {}  # of the stored tasks that may yet run
        self._stored_results = 0
        self._doubted: set[str] = set()  # among those results

    def _stamp_format_2(self, constants: frozenset[str]) -> None:
        """What its tasks read is unknown, so changes to their files count from now."""

        def stamp(txn: Transaction, new: dict[str, dict[str, Any]]) -> None:
            for task in filter(None, map(txn.task, new)):
                if task.stamp is None:
                    txn.put(evolve(task, stamp=new[task.task_id]), "update")

        for tasks in steps(self._board.iter_tasks(parent_id=self._job)):
            ended = {
                t.task_id: stamps.of_unwatched(t, constants) for t in tasks if t.status in ENDED
            }
            self._store.write(partial(stamp, new={task.task_id: {} for task in tasks} | ended))

    def take(self, calls: list[Call]) -> None:
        task_ids, others = self._mapped.task_ids, self._others
        in_chunks, carried = self._in_chunks, self._carried
        stored: dict[str, tuple[Task, int]] = {}
        if self._count:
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
            if task_id in in_chunks and not found:
                carried[task_id], self._sample = in_chunks.pop(task_id), template
            elif task_id not in others and task_id not in carried:
                others.add(task_id)
                if found:
                    self._consider(template, *found, is_former=task_id != call[0])
                else:
                    new.append(call)
        if self._may_stop:
            self._held_back += new
        else:
            self._packer.add(new)

    def finish(self) -> Mapped:
        mapped, carried = self._mapped, self._carried
        self._in_chunks.clear()
        total = len(self._others) + len(carried)
        if self._sample:
            self._consider_chunks(self._sample)
        verdicts = self._review.verdicts(
            self._stored_results, lambda task_id: task_id in self._others or task_id in carried
        )
        own, moves = list[str](), defaultdict[tuple[str, bool], list[str]](list)
        for task_id in [*verdicts, *(self._options.keys() - verdicts.keys())]:
            may_stand = verdicts.get(task_id) is Verdict.RECHECK
            (moves[carried[task_id], may_stand] if task_id in carried else own).append(task_id)
        for (chunk_id, may_stand), task_ids in moves.items():
            stamp = self._stamp | ({"was_in": chunk_id} if may_stand else {})
            changes = self._options.get(min(task_ids), {}) | {"stamp": stamp}
            move = partial(moving.move_out, start=chunk_id, task_ids=set(task_ids))
            self._store.write(partial(move, size=self._function.chunk, changes=changes))
        for some in steps(own):
            self._store.write(partial(self._resume, task_ids=some, verdicts=verdicts))
        for calls in steps(self._held_back):
            self._packer.add(calls)
        self._packer.flush()
        if carried:
            carried.update(mapped.carriers.posted_in)
            mapped.carriers.posted_in = carried
        if self._replaced:
            mapped.task_ids = [self._replaced.get(each, each) for each in mapped.task_ids]
        mapped.failed = {key: at for key, at in mapped.failed.items() if key not in verdicts}
        reused = self._stored_results - len(self._doubted & verdicts.keys())
        line = f"{self._job}: reusing {reused:,} of {total:,} result{'s' if total != 1 else ''}"
        if rechecked := sum(each is Verdict.RECHECK for each in verdicts.values()):
            line += f"; {rechecked:,} more will run again only if an earlier stage's result changes"
        if reused or rechecked:
            say(line)
        return mapped

    def _chunks(self) -> Iterator[Task]:
        return filter(chunks.is_chunk, self._board.iter_tasks(parent_id=self._job))

    def _consider_chunks(self, sample: Task) -> None:
        for chunk in self._chunks():
            places = {k: at for k, at in chunks.places_of(chunk).items() if k in self._carried}
            if self._review.stands_whole(chunk):
                self._stored_results += len(places)
                continue
            for view in stamps.inputs_in(chunk, places):
                self._consider(sample, view)

    def _stored_by_format_2(self, payload: dict[str, Any]) -> tuple[Task, int] | None:
        if not (former := self._function.former and self._function.former(payload)):
            return None
        task_id, is_same_call = former
        found = self._store.read(partial(_stored, task_ids=[task_id])).get(task_id)
        is_ours = found and found[0].sequence <= self._last_unstamped and is_same_call(found[0])
        return found if is_ours else None

    def _consider(
        self, template: Task, stored: Task, position: int | None = None, is_former: bool = False
    ) -> None:
        """An input in a chunk has no `position` in the journal."""
        task_id, status, mapped = stored.task_id, stored.status, self._mapped
        stands = self._review.consider(stored)
        if status is TaskStatus.FAILED:
            mapped.failed[task_id] = stored.finished_at
        elif status is TaskStatus.COMPLETED:
            self._stored_results += 1
            if not stands:
                self._doubted.add(task_id)
            elif position and self._function.code:
                mapped.keep(stored, position)
        if not stands or status is TaskStatus.PENDING:
            names = _UPDATABLE & template.model_fields_set
            if is_former:  # format 2 may have stored a tuple as a list
                names |= {"payload"}
            given = {name: getattr(template, name) for name in names}
            changes = {name: new for name, new in given.items() if getattr(stored, name) != new}
            if changes:
                self._options[task_id] = changes

    def _resume(self, txn: Transaction, task_ids: list[str], verdicts: dict[str, Verdict]) -> None:
        """Revive tasks and set their options in one commit, so that none runs with the old ones."""
        for task in filter(None, map(txn.task, task_ids)):
            if verdict := verdicts.get(task.task_id):
                task = self._revive(txn, task, verdict)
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
            kept = {"stands": result_digest(old), "keep": self._keeps}
            stamp, result = (old.stamp or {}) | kept, old.result
        elif outputs := stamps.outputs_of(old):
            stamp = stamp | {"wrote": stamps.stored(outputs)}
        return txn.put(evolve(txn.task(old.task_id) or old, stamp=stamp, result=result), "update")


def _add(board: TaskBoard, mapped: Mapped, replaced: dict[str, str], tasks: list[Task]) -> None:
    for task, task_id in zip(tasks, board.post_many(tasks, skip_existing=True), strict=True):
        if task_id == task.task_id:
            mapped.new += chunks.size_in(task.labels) or 1
        else:  # a waiting task has the same unique key
            replaced[task.task_id] = task_id


def _stored(view: View, task_ids: list[str]) -> dict[str, tuple[Task, int]]:
    """Those of the tasks that are on the board, each with its position in the journal."""
    found = ((view.task_at(row), row.position) for row in rows_of(view, task_ids))
    return {task.task_id: (task, position) for task, position in found if task}
