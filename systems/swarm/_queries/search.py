"""Searching tasks by their words, for the command line, the MCP server and the dashboard."""

from collections.abc import Callable

from pydantic_core import to_json

from swarm._util.validation import storable
from swarm.task import Task


def matcher(query: str | None) -> Callable[[Task], bool]:
    """A test for tasks that contain every word of `query`, in any order and any letter case.

    It looks at names, labels, the description, notes, errors, the command, payload and result.
    """
    words = storable(query, len(query)).casefold().split() if query else []
    # In the JSON of a payload or a result, a word's quotes and backslashes are escaped.
    spellings = [(word, to_json(word)[1:-1].decode()) for word in words]

    def matches(task: Task) -> bool:
        text = _text(task) if spellings else ""
        return all(plain in text or escaped in text for plain, escaped in spellings)

    return matches


def _text(task: Task) -> str:
    names = (task.task_id, task.task_type, task.parent_id, task.claimed_by, task.assignee)
    parts = [*names, *task.labels, task.description, task.hold_reason]
    parts += [text for note in task.notes for text in (note.question, note.text)]
    parts += [attempt.error for attempt in task.attempts]
    parts += [to_json(data).decode() for data in (task.payload, task.argv, task.result) if data]
    return "\n".join(filter(None, parts)).casefold()
