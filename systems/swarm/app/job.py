"""The handles of one map, and ways to wait for them."""

from array import array
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Generic, TypeVar, overload

from pydantic_core import from_json

from swarm._execution import lending
from swarm._operations import jobs
from swarm._queries.chunks import count_inputs, endings_of
from swarm._queries.endings import rows_of
from swarm._rules import chunks
from swarm._storage import Row, View
from swarm._util.validation import Duration
from swarm._values.structure import Future
from swarm.app.chunking import packing
from swarm.app.errors import TaskFailed, failure_of
from swarm.app.handle import Handle, R_co
from swarm.app.host import Host, arguments_of, decoder
from swarm.app.mapped import Mapped
from swarm.app.mapping import steps
from swarm.app.waiting import Wait
from swarm.task import ENDED, Task, TaskStatus
from swarm.task_board import store_of

T = TypeVar("T")


class Job(Future, Generic[R_co]):
    """A handle for each input of a map, in order. `await job` is `job.results()` for asyncio.

    Given as an argument to `submit`, it makes the new task wait for all of these, and stands for
    the list of their results. `name` is the `parent_id` of its tasks.
    """

    def __init__(
        self, app: Host, name: str, task_ids: Sequence[str], mapped: Mapped | None = None
    ) -> None:
        self._app, self.name, self._task_ids = app, name, task_ids
        self._map = mapped or Mapped()
        packing.remember(app.board, self._map.carriers)

    def __repr__(self) -> str:
        return f"<Job {self.name}, of {len(self):,}>"

    def __len__(self) -> int:
        return len(self._task_ids)

    def __iter__(self) -> Iterator[Handle[R_co]]:
        return map(self._handle, self._task_ids)

    @overload
    def __getitem__(self, index: int) -> Handle[R_co]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Handle[R_co]]: ...
    def __getitem__(self, index: int | slice) -> Handle[R_co] | list[Handle[R_co]]:
        if isinstance(index, slice):  # not a Job, whose `cancel` would reach beyond the slice
            return list(map(self._handle, self._task_ids[index]))
        return self._handle(self._task_ids[index])

    def done(self) -> bool:
        """Whether every task has completed, failed or been cancelled."""
        endings = endings_of(store_of(self._app.board), self._task_ids, self._map.carriers)
        while endings.take(0):
            pass
        return not endings.unfinished

    def cancel(self) -> int:
        """Cancel every unfinished task under the job's name, and return how many there were."""
        cancelled = self._app.board.cancel_many(parent_id=self.name)
        return store_of(self._app.board).read(partial(count_inputs, task_ids=cancelled))

    def delete(self) -> int:
        """Cancel and remove every task under the job's name, and return how many there were.

        Their logs and side files go too. Raises InvalidState if another task still needs them.
        """
        return jobs.delete(store_of(self._app.board), self.name)

    def as_completed(
        self, timeout: Duration | None = None, *, progress: bool = False
    ) -> "Completions[R_co]":
        """Iterate over the inputs' handles as their tasks end, with `for` or `async for`.

        Those that have ended already come first. With `progress`, a bar is drawn on stderr.
        Raises TaskStuck once only stuck tasks remain, and WaitTimeout after `timeout` seconds.
        """
        return Completions(self, timeout, progress)

    def wait(self, timeout: Duration | None = None, *, progress: bool = False) -> None:
        """Block until every task has ended, in whatever way. Raises as `as_completed` does."""
        self.as_completed(timeout, progress=progress)._exhaust()

    def results(self, timeout: Duration | None = None, *, progress: bool = False) -> list[R_co]:
        """Wait for all the tasks, and return their results in the order of the inputs.

        Raises the TaskFailed of the first input that has no result, or as `as_completed` does.
        """
        self.wait(timeout, progress=progress)
        return self._results()

    def failures(self, timeout: Duration | None = None) -> list[TaskFailed]:
        """Wait for all the tasks, and return the errors of those that did not complete."""
        self.wait(timeout)
        others = [at for places, chunk in self._by_chunk() for at in places if not chunk]
        rows = self._read(sorted(others), lambda _, row: row.status)
        handles = (self[at] for at, status in rows if status is not TaskStatus.COMPLETED)
        return [error for handle in handles if (error := handle.exception())]

    def to_records(self, timeout: Duration | None = None) -> list[dict[str, Any]]:
        """Wait for all the tasks, and return a dict for each input, as `pandas.DataFrame` takes.

        It has the arguments by name, `result` and `error`. One of the last two is None. An argument
        that has one of those two names gets an underscore after it.
        """

        def taken(task_id: str) -> Any:
            handle = self._app.handle(task_id)
            return handle.exception() or handle.result()

        self.wait(timeout)
        records: list[Any] = [None] * len(self)
        for at, task in self._tasks():
            error = None if task.status is TaskStatus.COMPLETED else failure_of(task).error
            outcome = {"result": None if error else self[at]._result_of(task), "error": error}
            arguments = arguments_of(self._app, task, taken).items()
            records[at] = {f"{k}_" if k in outcome else k: v for k, v in arguments} | outcome
        return records

    def __await__(self) -> Generator[Any, None, list[R_co]]:
        return self._results_async().__await__()

    async def _results_async(self) -> list[R_co]:
        import asyncio

        async for _ in self.as_completed():
            pass
        return await asyncio.to_thread(self.results)

    def _handle(self, task_id: str) -> Handle[R_co]:
        return Handle(self._app, task_id, self._map)

    def _results(self) -> list[Any]:
        app, known, alone = self._app, self._map.results, list[int]()
        results: list[Any] = [None] * len(self)
        for places, chunk in self._by_chunk():
            if chunk is None:
                alone += places
                continue
            self._map.check_code(chunk)
            stored, decode = chunks.results_of(chunk), decoder(app, chunk.task_type)
            for at, place in places.items():
                results[at] = decode(stored[place])

        def read(view: View, row: Row) -> Task | tuple[int, str, bytes] | None:
            kept = known.get(row.task_id)
            return kept if kept and kept[0] == row.position else view.task_at(row)

        for at, found in self._read(sorted(alone), read):
            if isinstance(found, tuple):
                results[at] = decoder(app, found[1])(from_json(found[2]))
            else:
                results[at] = self[at]._result_of(self._ended(at, found))
        return results

    def _tasks(self) -> Iterator[tuple[int, Task]]:
        """Each input's index and its task, which has ended, in any order."""
        for places, chunk in self._by_chunk():
            if chunk:
                ids = {self._task_ids[at]: place for at, place in places.items()}
                views = {view.task_id: view for view in chunks.views(chunk, ids)}
                yield from ((at, views[self._task_ids[at]]) for at in places)
            else:
                yield from ((at, self._ended(at, t)) for at, t in self._read(places, View.task_at))

    def _ended(self, at: int, task: Task | None) -> Task:
        return task if task and task.status in ENDED else self[at]._wait(None)

    def _by_chunk(self) -> Iterator[tuple[dict[int, int], Task | None]]:
        """The inputs' indexes with their places in each completed chunk. The rest have no chunk."""
        store, carriers, ids = store_of(self._app.board), self._map.carriers, self._task_ids
        groups: dict[str | None, array[int]] = defaultdict(lambda: array("q"))
        for at, start in enumerate(map(carriers.posted_in.get, ids)):
            groups[start].append(at)
        for start, indexes in groups.items():
            found: dict[str, tuple[str, int]] = {}
            completed: dict[str | None, Task] = {}
            wanted = {ids[at] for at in indexes} if start else set()
            for chunk, places in carriers.holding(store, [start] if start else [], wanted):
                if chunk.task.status is TaskStatus.COMPLETED:
                    completed[key := chunk.task.task_id] = chunk.task
                    found |= {task_id: (key, place) for task_id, place in places.items()}
            parts: dict[str | None, dict[int, int]] = defaultdict(dict)
            for at in indexes:
                carrier, place = found.get(ids[at], (None, 0))
                parts[carrier][at] = place
            yield from ((places, completed.get(carrier)) for carrier, places in parts.items())

    def _read(
        self, indexes: Iterable[int], read: Callable[[View, Row], T]
    ) -> Iterator[tuple[int, T | None]]:
        """For these inputs, what `read` gives for their rows. None for one that has no row."""

        def step(view: View, task_ids: list[str]) -> dict[str, T]:
            return {row.task_id: read(view, row) for row in rows_of(view, task_ids)}

        for some in steps(indexes):
            task_ids = [self._task_ids[at] for at in some]
            found = store_of(self._app.board).read(partial(step, task_ids=task_ids))
            yield from zip(some, map(found.get, task_ids), strict=True)

    def _source(self) -> dict[str, Any]:
        return {"tasks": list(self._task_ids)}


class Completions(Generic[R_co]):
    """What `Job.as_completed` returns. It is an iterator, and an asynchronous iterable."""

    def __init__(self, job: Job[R_co], timeout: Duration | None, progress: bool) -> None:
        self._job, self._app, self._progress = job, job._app, progress
        self._tie = tie = job._map.tie
        if tie:
            tie.revive()
        self._wait = Wait(
            job._app.board,
            job._task_ids,
            timeout,
            job._app._check_workers,
            tie=tie,
            carriers=job._map.carriers,
        )
        is_distinct = len(set(job._task_ids)) == len(job)
        self._copies = {} if is_distinct else Counter(job._task_ids)
        self._ended = self._failed = 0
        self._ready: deque[Handle[R_co]] = deque()  # kept here, as a loop may be left and resumed
        self._iterator: Iterator[Handle[R_co]] | None = None

    def __iter__(self) -> Iterator[Handle[R_co]]:
        self._iterator = None  # closes the bar that `next` has opened
        with self._bar() as draw:
            while self._ready or self._wait.unfinished:
                if self._ready:
                    yield self._ready.popleft()
                else:
                    self._step(draw)

    def __next__(self) -> Handle[R_co]:
        # A generator that has raised would seem finished, so it is kept only after a success.
        iterator, self._iterator = self._iterator or iter(self), None
        handle = next(iterator)
        self._iterator = iterator
        return handle

    async def __aiter__(self) -> AsyncIterator[Handle[R_co]]:

        with self._bar() as draw:
            while self._ready or self._wait.unfinished:
                if self._ready:
                    yield self._ready.popleft()
                else:
                    await lending.in_thread(partial(self._step, draw))

    def _exhaust(self) -> None:
        with self._bar() as draw:
            while self._wait.unfinished:
                self._advance(draw)

    def _step(self, draw: Callable[[str, int, int], None]) -> None:
        """Wait a short while, and add the handles of what has ended to those that are ready."""
        for task_id, _ in self._advance(draw):
            self._ready += [self._job._handle(task_id)] * self._copies.get(task_id, 1)

    def _advance(self, draw: Callable[[str, int, int], None]) -> list[tuple[str, TaskStatus]]:
        ended = self._wait.advance()
        for task_id, status in ended:
            copies = self._copies.get(task_id, 1)
            self._ended += copies
            self._failed += 0 if status is TaskStatus.COMPLETED else copies
        failed = f" ({self._failed:,} failed)" if self._failed else ""
        draw(self._job.name + failed, self._ended, len(self._job))
        if not self._wait.unfinished:
            if self._tie:
                self._tie.release()
            self._job._map.suggest_chunks()
        return ended

    def _bar(self) -> AbstractContextManager[Callable[[str, int, int], None]]:
        if not self._progress:
            return nullcontext(lambda *_: None)
        from swarm._util.terminal import progress_bar

        return progress_bar(keep=True)
