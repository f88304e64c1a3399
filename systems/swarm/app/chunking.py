"""Many inputs in one task: packing them as a map posts, and running them.

No input can harm its neighbours. One that raises, or needs a task of its own, leaves the chunk to
become one. A chunk that would take long ends early, and hands the rest on in smaller chunks, so a
kill loses little and idle processes share the work. If one call takes long, a thread hands on all
but that call. A chunk whose last attempt crashed or timed out runs nothing: every input leaves.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from numbers import Integral
from operator import itemgetter
from typing import Any, Self

from swarm._execution.context import Invocation, LeavesChunk
from swarm._execution.outcomes import (
    Halt,
    Outcome,
    interrupt_in,
    outcome_of,
    settle,
    timed_out,
)
from swarm._execution.stamps import narrowing
from swarm._operations import chunks as moving
from swarm._operations import holding
from swarm._operations.holding import Failure, Success, Ticket
from swarm._queries.chunks import Carriers
from swarm._rules import chunks, transitions
from swarm._storage import Transaction, side_files
from swarm._util.validation import check_count
from swarm.app.changes.stamping import Stamper
from swarm.errors import InvalidInput, LockTimeout, SwarmError
from swarm.task import Task, evolve, new_id, to_line
from swarm.task_board import store_of

# An input's id and payload, and a task with the other fields. A Task for each would be slow.
Call = tuple[str, dict[str, Any], Task]
_Piece = tuple[Task, Outcome | None]

_INPUTS_A_COMMIT = 1000
_MAX_INPUTS, _MAX_GROUPS = 100_000, 10_000  # that wait to be packed. The first also bounds a chunk
_MAX_BYTES = 1024 * 1024  # of a chunk's arguments, before they are indented
_SAMPLE_SECONDS = 0.1  # enough to tell how long the rest will take
_LONG_CALL_SECONDS = 0.25  # the thread looks this often, and acts if it sees the same call twice
_PIECES_BESIDE_A_LONG_CALL = 8


def check_size(size: int, name: str, options: Mapping[str, Any]) -> int:
    """Raise InvalidInput unless so many inputs with these options can share a task."""
    size = int(size) if isinstance(size, Integral) else size  # NumPy's are
    if check_count(size, name, 1) > _MAX_INPUTS:
        raise InvalidInput(f"{name} can be {_MAX_INPUTS:,} at most, not {size:,}")
    if size > 1 and (option := option_against(options)):
        raise InvalidInput(
            f"the option {option} applies to each task, and cannot hold for each input of "
            f"{name}={size}; leave out one of the two"
        )
    return size


def option_against(options: Mapping[str, Any]) -> str | None:
    """One of these that a chunk cannot have."""
    return next(filter(options.get, ("resources", "action")), None)


class Packer:
    """Turns calls into chunks of up to `size`, or with 1 into a task each, and has them posted.

    Calls share a chunk only if they wait for the same tasks. They need not be neighbours, since a
    job's handles may be shuffled. The same calls and `salt` give the same chunks, so two equal maps
    at once post them once. Each task gets `fields`.
    """

    def __init__(
        self,
        size: int,
        carriers: Carriers,
        post: Callable[[list[Task]], object],
        salt: int = 0,
        **fields: Any,
    ) -> None:
        self._size, self._carriers, self._post = size, carriers, post
        self._salt, self._fields = salt, fields
        self._groups: dict[tuple[str, ...], tuple[Task, list[chunks.Input]]] = {}

    def add(self, calls: Iterable[Call]) -> None:
        groups, fields = self._groups, self._fields
        if self._size == 1:
            if tasks := [evolve(t, task_id=key, payload=data, **fields) for key, data, t in calls]:
                self._post(tasks)
            return
        for template, neighbours in groupby(calls, key=itemgetter(2)):
            _, inputs = groups.setdefault(tuple(template.depends_on), (template, []))
            inputs += [(task_id, payload) for task_id, payload, _ in neighbours]
        held = sum(len(inputs) for _, inputs in groups.values())
        if held >= _MAX_INPUTS or len(groups) >= _MAX_GROUPS:
            self.flush()
        elif len(groups) == 1:  # with more, posting the full chunks first would upset the order
            self.flush(keep=held % self._size)

    def flush(self, keep: int = 0) -> None:
        """Post all but the last `keep` inputs of each group."""
        tasks, count = list[Task](), 0
        for template, inputs in self._groups.values():
            ready, like = len(inputs) - keep, evolve(template, **self._fields)
            for at in range(0, ready, self._size):
                tasks += self._carriers_of(like, some := inputs[at : at + self._size])
                if (count := count + len(some)) >= _INPUTS_A_COMMIT:
                    self._post(tasks)
                    tasks, count = [], 0
            del inputs[:ready]
        if tasks:
            self._post(tasks)
        if not keep:
            self._groups.clear()

    def _carriers_of(self, template: Task, inputs: list[chunks.Input]) -> list[Task]:
        text = to_line(inputs)
        if len(text) > _MAX_BYTES and (half := len(inputs) // 2):
            halves = inputs[:half], inputs[half:]
            return [each for some in halves for each in self._carriers_of(template, some)]
        key = hashlib.blake2b(text + str(self._salt).encode(), digest_size=8).hexdigest()
        carrier = chunks.carrier(template, inputs, key)
        if len(inputs) > 1:
            self._carriers.posted_in |= {task_id: carrier.task_id for task_id, _ in inputs}
        return [carrier]


class ChunkRun:
    """In a `with` block, call each of its `batches`, and report it `done` or `raised`.

    Args:
        batch: How many inputs go into one call.
        stamper: If the map has a name.
        standing: By id, the earlier results of the inputs that need not run again.
    """

    def __init__(
        self, invocation: Invocation, batch: int, stamper: Stamper | None, standing: dict[str, Any]
    ) -> None:
        self._invocation, self._chunk = invocation, invocation.task
        self._store, self._batch = store_of(invocation.board), batch
        self._calls = chunks.calls_of(self._chunk)
        self._timeout = chunks.template_of(self._chunk).timeout
        self._stamper = stamper
        self._lock, self._has_ended = threading.Lock(), threading.Event()  # the lock is for these:
        places, is_cut_short = chunks.places_of(self._chunk), self._was_cut_short()
        self._results = {} if is_cut_short else {places.pop(k): v for k, v in standing.items()}
        self._rest, self._running = list(places.values())[::-1], list[int]()
        self._left: dict[int, Outcome | None] = {}
        self._piece_size, self._call_began = batch, 0.0
        if is_cut_short:
            if stamper:  # nothing runs, so nothing is known of the files
                stamper.end()
            self._left = dict.fromkeys(places.values(), self._charge())
            self._rest, self._stamper = [], None

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, name="swarm-chunk", daemon=True).start()
        self._invocation.is_chunk = True
        return self

    def __exit__(self, *_: object) -> None:
        self._invocation.is_chunk = False
        self._has_ended.set()
        if self._stamper:
            self._stamper.end()

    def batches(self) -> Iterator[list[Any]]:
        """The payloads of the inputs of each call."""
        began, count = time.monotonic(), 0
        while not self._invocation.cancelled:
            self._call_began = time.monotonic()
            if (spent := self._call_began - began) > _SAMPLE_SECONDS and count:
                each = spent / count
                if spent + each * len(self._rest) > chunks.SLICE_SECONDS:
                    self._piece_size = int(chunks.SLICE_SECONDS / 2 / each)
                    return
            with self._lock:
                self._running = places = self._rest[: -self._batch - 1 : -1]
                del self._rest[-self._batch :]
            if not places:
                return
            count += len(places)
            payloads = [self._calls[place] for place in places]
            if self._stamper:
                self._stamper.begin_call(payloads)
            yield payloads

    def done(self, results: Sequence[Any]) -> None:
        if self._timeout and time.monotonic() - self._call_began > self._timeout:
            raise timed_out(self._timeout)
        if self._stamper:
            self._stamper.note_results(results)
        with self._lock:
            self._results.update(zip(self._running, results, strict=True))
            self._running = []

    def raised(self, error: BaseException) -> None:
        """Charge the error to its input. The inputs of a batch each run again alone."""
        outcome = outcome_of(error)
        if self._invocation.cancelled or interrupt_in(error) or isinstance(outcome, Halt):
            raise error
        wants_a_task = isinstance(error, LeavesChunk) or (
            isinstance(error, BaseExceptionGroup) and error.subgroup(LeavesChunk)
        )
        with self._lock:
            is_charged = len(self._running) == 1 and not wants_a_task
            self._left |= dict.fromkeys(self._running, outcome if is_charged else None)
            self._running = []

    def finish(self) -> list[Any]:
        """Hand on the inputs that have no result, and return the chunk's own result."""
        with self._lock:
            while self._left or self._rest:
                with suppress(LockTimeout):  # giving up would have the work done again
                    self._hand_on([], self._piece_size)
        return list(map(self._results.get, range(len(self._calls))))

    def _watch(self) -> None:
        seen = None
        while not self._has_ended.wait(_LONG_CALL_SECONDS):
            with self._lock, suppress(SwarmError):  # the next look, or `finish`, tries again
                if self._running and self._running is seen:
                    size = len(self._rest) // _PIECES_BESIDE_A_LONG_CALL
                    self._hand_on(self._finished_piece(), size)
                    self._results = {}
                seen = self._running

    def _finished_piece(self) -> list[_Piece]:
        if not self._results:
            return []
        (piece,) = moving.pieces(self._chunk, list(self._results), len(self._results))
        results = list(self._results.values())
        result = side_files.fit(self._store, results if chunks.is_chunk(piece) else results[0])
        return [(piece, Success(result))]

    def _hand_on(self, finished: list[_Piece], size: int) -> None:
        size = max(size // self._batch, 1) * self._batch
        singles = moving.pieces(self._chunk, list(self._left), 1)
        pieces = [
            *finished,
            *zip(singles, self._left.values(), strict=True),
            *((each, None) for each in moving.pieces(self._chunk, self._rest[::-1], size)),
        ]
        if pieces and self._stamper:
            whole = self._stamper.stamp()
            narrowed = narrowing(whole)
            for at, (piece, outcome) in enumerate(pieces):
                if isinstance(outcome, Success | Failure):
                    ended = evolve(piece, result=getattr(outcome, "result", None))
                    stamp = whole if chunks.is_chunk(piece) else narrowed(ended)
                    pieces[at] = piece, outcome._replace(stamp=stamp)
        if pieces:
            self._store.write(lambda txn: _split(txn, Ticket.of(self._chunk), pieces))
        self._left, self._rest = {}, []

    def _was_cut_short(self) -> bool:
        """The death of a whole worker is seldom an input's doing, so once is forgiven."""
        chunk = self._chunk
        losses = (a.error or "" for a in chunk.attempts if a.outcome == "lost")
        is_suspect = chunk.lost_claims > 1 or not all(e.startswith("its worker") for e in losses)
        return bool(chunk.failures or (chunk.lost_claims and is_suspect))

    def _charge(self) -> Failure | None:
        """The failure of the last attempt, if it had only one input to blame."""
        last = self._chunk.attempts[-1]
        if len(self._rest) > 1 or last.outcome != "failed":
            return None
        if self._timeout and (last.error or "").startswith("TimeoutError"):
            return Failure.of(timed_out(self._timeout))
        return Failure(last.error or "", last.traceback)


def _split(txn: Transaction, ticket: Ticket, pieces: list[_Piece]) -> None:
    """Post the pieces. One with an outcome is claimed and settled, as if it had run by itself."""
    chunk = holding.held(txn, ticket)
    if chunk is None:
        return
    carried, outcomes = chunks.places_of(chunk), {each.task_id: end for each, end in pieces}
    # A commit that reported an error may have taken effect, and its inputs have then moved.
    fresh = [each for each, _ in pieces if next(chunks.expanded([each])).task_id in carried]
    for task in moving.split(txn, chunk, fresh):
        holder = chunk.claimed_by or "", new_id(), chunk.claim_timeout or 0.0, chunk.run_id
        outcome = outcomes[task.task_id]
        if outcome and (claimed := transitions.claim(task, txn.now, *holder, {})):
            settle(txn, Ticket.of(txn.put(claimed, "claim")), outcome)
