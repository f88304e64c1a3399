"""Searching tasks by their words, for the command line, the MCP server and the dashboard."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from pydantic_core import to_json

from swarm._queries import claims, readiness
from swarm._rules import causes, transitions
from swarm._rules.titles import inputs_of, label
from swarm._storage import Filter, Row, Store, View
from swarm._util.validation import storable
from swarm.task import Task, TaskStatus

_NUMBER = re.compile(r"([\w.]+=)?-?\d+(\.\d+)?").fullmatch
_ID_PREFIX = 4  # so many digits may be the part of an id that someone has copied


class Words:
    """A search. Every word must occur, in any order and any letter case.

    A number is matched whole, so `42` and `n=42` find neither 420 nor a hash with 42 in it.
    """

    def __init__(self, query: str | None) -> None:
        words = storable(query, len(query)).casefold().split() if query else []
        self._patterns = [(_in_text(word).search, _in_names(word).search) for word in words]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def are_in(self, texts: Iterable[str | None], names: Iterable[str | None]) -> bool:
        """`names` are ids and the like, which may be hashes."""
        text, name = ("\n".join(filter(None, each)).casefold() for each in (texts, names))
        return all(in_text(text) or in_names(name) for in_text, in_names in self._patterns)


def matcher(query: str | None) -> Callable[[Task], bool]:
    """A test for the tasks that have the words of `query`.

    It looks at names, labels, the description, notes, errors, the command, payload and result.
    """
    words = Words(query)
    has_label = "=" in (query or "")

    def matches(task: Task) -> bool:
        texts = [
            task.description,
            task.hold_reason,
            *map(label, inputs_of(task) if has_label else ()),
        ]
        texts += [text for note in task.notes for text in (note.question, note.text)]
        texts += [attempt.error for attempt in task.attempts]
        stored = task.payload or None, task.argv, task.result
        texts += [to_json(data).decode() for data in stored if data is not None]
        names = task.task_id, task.task_type, task.parent_id, task.claimed_by, task.assignee
        return words.are_in(texts, (*names, *task.labels))

    return matches if words else lambda task: True


def _in_text(word: str) -> re.Pattern[str]:
    if _NUMBER(word):
        before = r"(?<![\w.])" if "=" in word else r"(?<!\d)(?<!\d\.)"
        return re.compile(rf"{before}{re.escape(word)}(?!\.?\d)")
    # In the JSON of a payload or a result, a word's quotes and backslashes are escaped.
    return re.compile("|".join(map(re.escape, {word, to_json(word)[1:-1].decode()})))


def _in_names(word: str) -> re.Pattern[str]:
    is_short_number = word.isdecimal() and len(word) < _ID_PREFIX
    return re.compile(rf"(?<![^\W_]){word}(?![^\W_])" if is_short_number else re.escape(word))


_ROWS_A_STEP, _ROWS_A_CALL, _FILES_A_CALL = 500, 20_000, 2000


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """What to filter tasks by. All that are given must match. `cause` is that of a task's error."""

    statuses: Collection[TaskStatus] = ()
    task_type: str | None = None
    parent_id: str | None = None
    label: str | None = None
    words: str | None = None
    cause: str | None = None


class Scan:
    """A bounded part of a walk from the task before the sequence number `before` to the oldest.

    Once `tasks` is exhausted or `count` has returned, `next` is the `before` with which to go on,
    or None at the end.
    """

    def __init__(self, store: Store, criteria: Criteria, before: int = 0) -> None:
        self._store, self._criteria = store, criteria
        self._filter = Filter(
            criteria.statuses or None,
            [criteria.task_type] if criteria.task_type else None,
            [criteria.label] if criteria.label else (),
            criteria.parent_id or None,
        )
        self.next: int | None = before

    def tasks(self) -> Iterator[Task]:
        has_words, cause, opened = matcher(self._criteria.words), self._criteria.cause, 0
        for rows, files in self._steps():
            with self._store.faults():
                for task in filter(None, map(files.task_at, rows)):
                    if has_words(task) and (not cause or _cause_of(task) == cause):
                        yield task
            opened += len(rows)
            if opened >= _FILES_A_CALL:
                return

    def count(self) -> int:
        if self._criteria.words or self._criteria.cause:
            return sum(1 for _ in self.tasks())
        return sum(len(rows) for rows, _ in self._steps())

    def _steps(self) -> Iterator[tuple[list[Row], View]]:
        """The rows that pass the filter, with a view from which to read their files."""
        for _ in range(_ROWS_A_CALL // _ROWS_A_STEP):
            if self.next is None:
                return
            rows, files = self._store.read(partial(self._step, before=self.next))
            self.next = rows[-1].sequence if len(rows) == _ROWS_A_STEP else None
            yield list(filter(self._filter.matches, rows)), files

    def _step(self, view: View, before: int) -> tuple[list[Row], View]:
        return list(islice(view.rows(self._filter, before, backwards=True), _ROWS_A_STEP)), view


def states(view: View, tasks: Iterable[Task]) -> list[str]:
    """Each task's status, or a more exact word for it.

    That is "DIED" if its worker has, "LANDING" in the queue, and "STUCK" until a person steps in.
    """
    graph = readiness.graph_of(view)

    def state(task: Task) -> str:
        row = view.row_at(task.sequence) if task.status is TaskStatus.PENDING else None
        if row and graph.obstacle(row):
            return "STUCK"
        if transitions.is_landing(task):
            return "LANDING"
        return "DIED" if claims.has_died(view, task) else task.status

    return list(map(state, tasks))


def _cause_of(task: Task) -> str | None:
    return causes.cause_of(causes.error_of(task)) if task.status is TaskStatus.FAILED else None
