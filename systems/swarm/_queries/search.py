"""Searching tasks by their words, for the command line, the MCP server and the dashboard."""

import re
from collections.abc import Callable, Iterable

from pydantic_core import to_json

from swarm._rules.titles import inputs_of, label
from swarm._util.validation import storable
from swarm.task import Task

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
