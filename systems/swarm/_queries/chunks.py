"""Finding the inputs of a map that are carried in chunks, and following them until they end."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from swarm._queries import finding
from swarm._queries.endings import Endings, rows_of
from swarm._rules import chunks
from swarm._storage import Row, Store, View, side_files
from swarm.task import RUNNING, Task, TaskStatus

JOBS = "jobs"  # a record for each map that has a name or chunks

_REMEMBERED = 8


class Chunk(NamedTuple):
    """A chunk with its whole result, and by id the place of each input that it carries."""

    task: Task
    places: dict[str, int]


def size_of(row: Row) -> int | None:
    """How many inputs a chunk carries. None for any other task."""
    return chunks.size_in(row.labels.split(",")) if chunks.LABEL in row.labels else None


def has_chunks(view: View, job: str) -> bool:
    return "chunks" in (view.indexed_record(JOBS, job) or ())


def count_inputs(view: View, task_ids: Sequence[str]) -> int:
    sizes = map(size_of, rows_of(view, task_ids))
    return sum(1 if size is None else size for size in sizes)


class Carriers:
    """Where a job's inputs are. `posted_in` has, by input, a chunk that carries it or once did."""

    def __init__(self) -> None:
        self.posted_in: dict[str, str] = {}
        self._load = lru_cache(_REMEMBERED)(_load)

    def chunk(self, store: Store, task_id: str) -> Chunk | None:
        """None if that task is gone, or is no chunk. The latest few are not parsed again."""
        return self._chunk_at(store, store.read(lambda view: view.row(task_id)))

    def holding(
        self, store: Store, starts: Sequence[str], task_ids: Collection[str]
    ) -> Iterator[tuple[Chunk, dict[str, int]]]:
        """The chunks that now carry some of these inputs, with their places.

        The search begins at the chunks `starts`. An input that is not found is a task of its own.
        """
        missing, queue = len(task_ids), list(starts)
        seen = set(queue)
        while missing and queue:
            if chunk := self.chunk(store, queue.pop()):
                few, many = sorted((task_ids, chunk.places), key=len)
                if places := {each: chunk.places[each] for each in few if each in many}:
                    missing -= len(places)
                    yield chunk, places
                queue += (moved := set(chunks.moved_to(chunk.task)) - seen)
                seen |= moved

    def find(self, store: Store, task_id: str) -> tuple[str, Task] | None:
        """The id of the chunk that carries an input, and the input as a task. None if none does."""
        if (start := self.posted_in.get(task_id)) is None:
            return None
        own_row, row = store.read(lambda view: (view.row(task_id), view.row(start)))
        chunk = None if own_row else self._chunk_at(store, row)
        if chunk and task_id not in chunk.places:
            chunk = next((each for each, _ in self.holding(store, [start], {task_id})), None)
            if chunk:  # spare its neighbours the same search
                neighbours = chunk.places.keys() & self.posted_in.keys()
                self.posted_in |= dict.fromkeys(neighbours, chunk.task.task_id)
        if chunk is None:
            return None
        return chunk.task.task_id, next(chunks.views(chunk.task, {task_id: chunk.places[task_id]}))

    def search(self, store: Store, task_id: str) -> None:
        """If the id is unknown, learn the inputs of each job that may have it, from its chunks."""
        if task_id in self.posted_in or store.read(lambda view: view.row(task_id)):
            return
        prefix = task_id.rpartition("-")[0]
        for job, record in store.read(lambda view: view.records(JOBS)).items():
            if record.get("chunks") == prefix:
                self.learn(store, job)

    def learn(self, store: Store, job: str) -> dict[str, None]:
        """Learn where a job's inputs are, and return the ids of all of them, oldest first."""
        task_ids: dict[str, None] = {}
        for task in finding.tasks(store, None, parent_id=job):
            if chunks.is_chunk(task):
                task_ids |= dict.fromkeys(inputs := chunks.ids_of(task))
                self.posted_in |= dict.fromkeys(inputs, task.task_id)
            else:
                task_ids[task.task_id] = None
        return task_ids

    def _chunk_at(self, store: Store, row: Row | None) -> Chunk | None:
        if row is None or size_of(row) is None:
            return None
        return self._load(store, row.task_id, row.position, row.crc)

    def __reduce__(self) -> tuple[Any, ...]:
        return Carriers, (), {"posted_in": self.posted_in}


def _load(store: Store, task_id: str, *version: object) -> Chunk | None:
    task = store.read(lambda view: view.task(task_id))
    if task is None or not chunks.is_chunk(task):
        return None
    return Chunk(side_files.with_whole_result(store, task), chunks.places_of(task))


def endings_of(
    store: Store, task_ids: Collection[str], carriers: Carriers | None, may_go: bool = False
) -> Endings:
    if carriers and carriers.posted_in:
        return InputEndings(store, task_ids, carriers)
    return Endings(store, task_ids, may_go=may_go)


class InputEndings(Endings):
    """Reports each input of a job once. `unfinished` has their carriers, and grows as they move."""

    _step = 4

    def __init__(self, store: Store, task_ids: Collection[str], carriers: Carriers) -> None:
        self._carriers, self._posted_in = carriers, carriers.posted_in
        super().__init__(store, map(self._posted_in.get, task_ids, task_ids))
        self._own_tasks = {each for each in task_ids if each not in self._posted_in}
        self._followed = set(self.unfinished)
        self._unreported = len(self._posted_in) + len(self._own_tasks)

    def take(self, timeout: float) -> list[tuple[str, TaskStatus]]:
        while (ended := super().take(timeout)) or self._follow_unfinished():
            inputs = [each for task_id, status in ended for each in self._inputs(task_id, status)]
            self._unreported -= len(inputs)
            if self._unreported <= 0:  # what is left carries the inputs of other calls
                self.unfinished.clear()
            if inputs:
                return inputs
            timeout = 0
        return []

    def _inputs(self, task_id: str, status: TaskStatus) -> list[tuple[str, TaskStatus]]:
        if task_id in self._own_tasks or task_id in self._posted_in:
            return [(task_id, status)]
        chunk = self._carriers.chunk(self._store, task_id)
        if chunk is None:
            return []
        self._follow(chunk)
        return [(each, status) for each in chunk.places if each in self._posted_in]

    def _follow_unfinished(self) -> bool:
        """A chunk whose call takes long hands its other inputs on before it ends."""
        rows = self._store.read(lambda view: list(rows_of(view, self.unfinished)))
        count = len(self._followed)
        for row in rows:
            is_due = size_of(row) and (self.is_stuck or row.status in RUNNING)
            if is_due and (chunk := self._carriers.chunk(self._store, row.task_id)):
                self._follow(chunk)
        return len(self._followed) > count

    def _follow(self, chunk: Chunk) -> None:
        new = [each for each in chunks.moved_to(chunk.task) if each not in self._followed]
        self._followed.update(new)
        self.unfinished.update(dict.fromkeys(new))
        self._unchecked += new
