"""How a caller waits for results: a handle for one call, and a job for the calls of a map."""

from array import array
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain, filterfalse
from typing import Any, Generic, TypeVar, overload

from pydantic_core import from_json

from swarm._execution.lending import in_thread
from swarm._operations import chunks as moving
from swarm._operations import jobs
from swarm._queries.chunks import count_inputs, endings_of
from swarm._queries.endings import rows_of
from swarm._rules import chunks
from swarm._storage import View
from swarm._util.validation import Duration, to_seconds
from swarm._values.codec import Sharing
from swarm._values.structure import Future
from swarm.app.errors import TaskFailed, TaskStuck, failure_of
from swarm.app.host import Host, arguments_of, decoder
from swarm.app.mapping import Mapped, check_code, steps
from swarm.app.waiting import Wait
from swarm.errors import NotFound
from swarm.task import ENDED, Task, TaskStatus
from swarm.task_board import store_of

R_co = TypeVar("R_co", covariant=True)


class Handle(Future, Generic[R_co]):
    """The future result of a task. `await handle` is `handle.result()` for asyncio.

    It holds only the task's id, so `App.handle` can make one in any process. Given as an argument
    to `submit`, it makes the new task wait for this one, and stands for its result.
    """

    __slots__ = ("_app", "_map", "task_id")

    def __init__(self, app: Host, task_id: str, mapped: Mapped | None = None) -> None:
        self._app, self.task_id, self._map = app, task_id, mapped

    def __repr__(self) -> str:
        return f"<Handle {self.task_id}>"

    def __eq__(self, other: object) -> bool:
        app, task_id = self._app, self.task_id
        return isinstance(other, Handle) and (other._app, other.task_id) == (app, task_id)

    def __hash__(self) -> int:
        return hash(self.task_id)

    @property
    def task(self) -> Task:
        """The task as it stands now. Raises NotFound once it has been pruned."""
        return self._locate()[1]

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of the call, by name. One that is another task's result is its handle."""
        app = self._app
        return arguments_of(app, self.task, partial(found_by_id, app, Mapped()), app)

    def done(self) -> bool:
        """Whether the task has completed, failed or been cancelled."""
        return self.task.status in ENDED

    def cancel(self) -> bool:
        """End the task, stopping it if it runs. False if it had ended already."""
        board, (carrier, _) = self._app.board, self._locate()
        cancel = partial(moving.cancel, start=carrier, task_ids={self.task_id})
        if carrier != self.task_id and store_of(board).write(cancel):
            return True
        return self._locate()[0] == self.task_id and board.cancel(self.task_id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the task, and return what its function returned.

        Raises TaskFailed, TaskCancelled, TaskStuck, or WaitTimeout after `timeout` seconds.
        """
        result: R_co = self._result_of(self._wait(timeout))
        return result

    def exception(self, timeout: Duration | None = None) -> TaskFailed | None:
        """Wait like `result`, and return the task's failure, or None if it completed."""
        task = self._wait(timeout)
        return None if task.status is TaskStatus.COMPLETED else self._failure(task)

    def __await__(self) -> Generator[Any, None, R_co]:
        return self._result_async().__await__()

    async def _result_async(self) -> R_co:
        looks = self._looks(None)
        while (task := await in_thread(partial(next, looks))) is None:
            pass
        result: R_co = await in_thread(partial(self._result_of, task))
        return result

    def _locate(self) -> tuple[str, Task]:
        """The id of the task that carries this call, which may be a chunk, and the call's task."""
        board, task_id = self._app.board, self.task_id
        if found := self._map and self._map.carriers.find(store_of(board), task_id):
            return found
        if (task := board.get(task_id)) is None:
            raise NotFound(
                f"no task has the id {task_id!r:.220}; it was pruned or deleted, or is elsewhere"
            )
        return task_id, task

    def _wait(self, timeout: Duration | None) -> Task:
        seconds = None if timeout is None else to_seconds(timeout, "timeout")
        return next(filter(None, self._looks(seconds)))

    def _looks(self, timeout: float | None) -> Iterator[Task | None]:
        """None after each short wait, and then the task once it has ended."""
        app, tie, wait = self._app, self._map.tie if self._map else None, None
        for watch in app._watches:
            watch.end_run()
        while (found := self._locate())[1].status not in ENDED:
            if wait is None or found[0] not in wait.unfinished:  # it may have moved or been revived
                wait = Wait(app.board, [found[0]], timeout, app._check_workers, tie=tie)
            wait.advance()
            yield None
        yield found[1]

    def _result_of(self, task: Task) -> Any:
        if task.status is not TaskStatus.COMPLETED:
            raise self._failure(task)
        check_code(self._app.board, task, self._map)
        return decoder(self._app, task.task_type)(task.result)

    def _failure(self, task: Task) -> TaskFailed:
        failure = failure_of(task)
        if self._map and self._map.failed.get(task.task_id, 0) == task.finished_at:
            failure.is_old = True
        return failure

    def _source(self) -> tuple[dict[str, Any], list[str]]:
        chunk = self._map and self._map.carriers.posted_in.get(self.task_id)
        return {"task": self.task_id}, [chunk or self.task_id]


class Job(Future, Generic[R_co]):
    """A handle for each input of a map, in order. `await job` is `job.results()` for asyncio.

    Given as an argument to `submit`, it makes the new task wait for all of these, and stands for
    the list of their results. `name` is the `parent_id` of its tasks.
    """

    def __init__(self, app: Host, name: str, mapped: Mapped) -> None:
        self._app, self.name, self._map, self._task_ids = app, name, mapped, mapped.task_ids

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
        self.as_completed(timeout, progress=progress)._exhaust(self._read_ahead)
        results: list[Any] = [None] * len(self)
        for chunk, places in self._by_chunk():
            if chunk:
                check_code(self._app.board, chunk, self._map)
                stored, decode = chunks.results_of(chunk), decoder(self._app, chunk.task_type)
                for at, place in places.items():
                    results[at] = decode(stored[place])
            else:
                for at, result in zip(places, self._own_results(places), strict=True):
                    results[at] = result
        return results

    def failures(self, timeout: Duration | None = None) -> list[TaskFailed]:
        """Wait for all the tasks, and return the errors of those that did not complete."""
        failed = self.as_completed(timeout)._exhaust()
        handles = (self._handle(each) for each in self._task_ids if each in failed)
        return [error for handle in handles if (error := handle.exception())]

    def to_records(self, timeout: Duration | None = None) -> list[dict[str, Any]]:
        """Wait for all the tasks, and return a dict for each input, as `pandas.DataFrame` takes.

        It has the arguments by name, `result` and `error`. One of the last two is None, and the
        error of a stuck input says what keeps it. An argument that has one of those two names gets
        an underscore after it. Rows share one copy of a large array or of another task's result.
        """
        with suppress(TaskStuck):
            self.wait(timeout)
        records: list[Any] = [None] * len(self)
        app, upstream, sharing = self._app, Mapped(), Sharing(self._app)
        why = cache(app.board.why)

        @cache
        def taken(task_id: str) -> Any:
            handle = found_by_id(app, upstream, task_id)
            if (task := handle.task).status is TaskStatus.COMPLETED:
                return handle._result_of(task)
            return failure_of(task) if task.status in ENDED else handle

        for chunk, places in self._by_chunk():
            views = chunk and {v.task_id: (chunk.task_id, v) for v in chunks.views(chunk)}
            for at in places:
                handle, outcome = self[at], dict.fromkeys(("result", "error"))
                carrier, task = views[handle.task_id] if views else handle._locate()
                if task.status is TaskStatus.COMPLETED:
                    outcome["result"] = handle._result_of(task)
                else:
                    has_ended = task.status in ENDED
                    outcome["error"] = failure_of(task).error if has_ended else why(carrier)
                arguments = arguments_of(app, task, taken, sharing).items()
                records[at] = {f"{k}_" if k in outcome else k: v for k, v in arguments} | outcome
        return records

    def __await__(self) -> Generator[Any, None, list[R_co]]:
        return self._results_async().__await__()

    async def _results_async(self) -> list[R_co]:
        async for _ in self.as_completed():
            pass
        return await in_thread(self.results)

    def _handle(self, task_id: str) -> Handle[R_co]:
        return Handle(self._app, task_id, self._map)

    def _by_chunk(self) -> Iterator[tuple[Task | None, dict[int, int]]]:
        """Each completed chunk, with its inputs' places by index. Last, None with the others."""
        store, carriers, ids = store_of(self._app.board), self._map.carriers, self._task_ids
        groups: dict[str, array[int]] = defaultdict(lambda: array("q"))
        for at, task_id in enumerate(ids):
            groups[carriers.posted_in.get(task_id, "")].append(at)
        others = list(groups.pop("", ()))
        for start, indexes in groups.items():
            wanted = defaultdict(list)  # equal inputs have one id
            for at in indexes:
                wanted[ids[at]].append(at)
            for chunk, places in carriers.holding(store, [start], wanted):
                if chunk.task.status is TaskStatus.COMPLETED:
                    yield chunk.task, {at: places[key] for key in places for at in wanted.pop(key)}
            others += chain.from_iterable(wanted.values())
        yield None, dict.fromkeys(sorted(others), 0)

    def _read_ahead(self, task_ids: Iterable[str]) -> bool:
        """Read small results while the other tasks still run. False once that does not pay."""
        mapped = self._map
        unread = filterfalse(mapped.carriers.posted_in.__contains__, task_ids)
        wanted = [task_id for task_id in unread if task_id not in mapped.results]

        def read(view: View) -> bool:
            for row in rows_of(view, wanted):
                if (task := view.task_at(row)) and task.status is TaskStatus.COMPLETED:
                    stamp = task.stamp or {}
                    needs_check = "after" in stamp or mapped.code not in (None, stamp.get("code"))
                    if needs_check or not mapped.keep(task, row.position):
                        return False
            return True

        return not wanted or store_of(self._app.board).read(read)

    def _own_results(self, indexes: Iterable[int]) -> Iterator[Any]:
        """Those of inputs that are tasks of their own. The map may have read some already."""

        def read(view: View, task_ids: list[str]) -> dict[str, Any]:
            found: dict[str, Any] = {}
            for row in rows_of(view, task_ids):
                kept = self._map.results.get(row.task_id)
                found[row.task_id] = kept if kept and kept[0] == row.position else view.task_at(row)
            return found

        for task_ids in steps(map(self._task_ids.__getitem__, indexes)):
            found = store_of(self._app.board).read(partial(read, task_ids=task_ids))
            for task_id in task_ids:
                if isinstance(task := found.get(task_id), tuple):
                    yield decoder(self._app, task[1])(from_json(task[2]))
                elif task and task.status in ENDED:
                    yield self._handle(task_id)._result_of(task)
                else:  # it was revived or removed meanwhile
                    yield self._handle(task_id).result()

    def _source(self) -> tuple[dict[str, Any], list[str]]:
        ids = list(self._task_ids)
        return {"tasks": ids}, list(map(self._map.carriers.posted_in.get, ids, ids))


class Completions(Generic[R_co]):
    """What `Job.as_completed` returns. It is an iterator, and an asynchronous iterable."""

    def __init__(self, job: Job[R_co], timeout: Duration | None, progress: bool) -> None:
        self._job, self._progress = job, progress
        app, task_ids, tie, carriers = job._app, job._task_ids, job._map.tie, job._map.carriers
        if tie:
            tie.revive()
        self._wait = Wait(
            app.board, task_ids, timeout, app._check_workers, tie=tie, carriers=carriers
        )
        self._copies = {} if len(set(task_ids)) == len(job) else Counter(task_ids)
        self._ended, self._failed = 0, list[str]()
        self._ready: deque[str] = deque()  # kept here, as a loop may be left and resumed
        self._draw: Callable[[str, int, int], None] | None = None

    def __iter__(self) -> Iterator[Handle[R_co]]:
        with self._bar():
            yield from iter(self.__next__, None)

    def __next__(self) -> Handle[R_co]:
        while not self._ready:
            if not self._wait.unfinished:
                raise StopIteration
            self._step()
        return self._job._handle(self._ready.popleft())

    async def __aiter__(self) -> AsyncIterator[Handle[R_co]]:
        with self._bar():
            while self._ready or self._wait.unfinished:
                if self._ready:
                    yield next(self)
                else:
                    await in_thread(self._step)

    def _exhaust(self, on_ended: Callable[[Iterable[str]], bool] | None = None) -> set[str]:
        """Wait for all, and return the ids of those that did not complete.

        `on_ended` gets the ids as they end, until it returns False.
        """
        with self._bar():
            while self._wait.unfinished:
                self._step()
                if on_ended and not on_ended(self._ready):
                    on_ended = None
                self._ready.clear()
        return set(self._failed)

    def _step(self) -> None:
        """Wait a short while, and add what has ended to those that are ready."""
        job, ended = self._job, self._wait.advance()
        if self._copies:
            ended = [each for each in ended for _ in range(self._copies[each[0]])]
        self._ready += [task_id for task_id, _ in ended]
        self._failed += [task_id for task_id, status in ended if status is not TaskStatus.COMPLETED]
        self._ended += len(ended)
        if self._draw:
            failed = f" ({len(self._failed):,} failed)" if self._failed else ""
            self._draw(job.name + failed, self._ended, len(job))
        if not self._wait.unfinished:
            if job._map.tie:
                job._map.tie.release()
            job._map.suggest_chunks()

    @contextmanager
    def _bar(self) -> Iterator[None]:
        if not self._progress:
            yield
            return
        from swarm._util.terminal import progress_bar

        with progress_bar(keep=True) as self._draw:
            yield


def found_by_id(app: Host, mapped: Mapped, task_id: str) -> Handle[Any]:
    """The handle of a task, or of an input in a chunk. `mapped` learns where such inputs are."""
    mapped.carriers.search(store_of(app.board), task_id)
    return Handle(app, task_id, mapped)
