"""Searching tasks by their words, and filtering and counting them in calls of bounded cost."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from pydantic_core import to_json

from swarm._queries import claims, finding, readiness
from swarm._rules import causes, transitions
from swarm._rules.titles import inputs_of, label
from swarm._storage import Filter, Row, Store, View, side_files
from swarm._util.validation import storable
from swarm.task import Task, TaskStatus

_NUMBER = re.compile(r"([\w.]+=)?-?\d+(\.\d+)?").fullmatch
_ID_PREFIX = 4  # so many digits may be the part of an id that someone has copied
_STEPS_A_CALL, _FILES_A_CALL = 40, 2000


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
        texts = [task.description, task.hold_reason]
        texts += map(label, inputs_of(task) if has_label else ())
        texts += [text for note in task.notes for text in (note.question, note.text)]
        texts += [attempt.error for attempt in task.attempts]
        result = None if isinstance(task.result, side_files.LostResult) else task.result
        stored = task.payload or None, task.argv, result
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


@dataclass
class Scan:
    """A bounded part of a walk over the tasks that match, from the newest to the oldest.

    It begins below the sequence number `next`, unless that is 0. Once `tasks` is exhausted or
    `count` has returned, `next` is where to go on, or None at the end.
    """

    store: Store
    statuses: Collection[TaskStatus] = ()
    task_type: str | None = None
    parent_id: str | None = None
    label: str | None = None
    words: str | None = None
    cause: str | None = None
    next: int | None = 0

    def tasks(self) -> Iterator[Task]:
        has_words, opened = matcher(self.words), 0
        for rows, files in self._steps():
            with self.store.faults():
                for task in filter(None, map(files.task_at, rows)):
                    if has_words(task) and (not self.cause or _cause_of(task) == self.cause):
                        yield task
            opened += len(rows)
            if opened >= _FILES_A_CALL:
                return

    def count(self) -> int:
        if self.words or self.cause:
            return sum(1 for _ in self.tasks())
        return sum(len(rows) for rows, _ in self._steps())

    def _steps(self) -> Iterator[tuple[list[Row], View]]:
        types = [self.task_type] if self.task_type else None
        labels = [self.label] if self.label else ()
        wanted = Filter(self.statuses or None, types, labels, self.parent_id or None)
        steps = finding.row_steps(self.store, wanted, self.next or 0, backwards=True)
        for rows, files in islice(steps, _STEPS_A_CALL):
            self.next = rows[-1].sequence if len(rows) == finding.STEP else None
            yield list(filter(wanted.matches, rows)), files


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
