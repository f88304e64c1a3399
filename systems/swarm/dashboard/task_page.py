"""One task's page. It leaves out the claim's token, and masks secret variables."""

import json
import shlex
from functools import partial
from typing import Any

from pydantic import BaseModel

from swarm._frontend import location, task_views
from swarm._frontend.truncation import Data, clip, headline
from swarm._queries import dependencies, history
from swarm._rules import chunks, decisions, titles, transitions
from swarm._util.secrets import mask_variables
from swarm.dashboard import tasks
from swarm.task import RUNNING, Note, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of
from swarm.worker.logs import read_log

_LISTED, _LONG_TEXT, _SHORT_TEXT = 100, 64_000, 8000
_LINKS_LISTED = 25
_PATCH_LENGTH = 300_000
_FACTS = {
    *("task_id", "task_type", "status", "priority", "parent_id", "after_children_of", "assignee"),
    *("labels", "action", "timeout", "max_retries", "failures", "claimed_by", "progress"),
    *("created_at", "run_at", "started_at", "claimed_at", "finished_at", "approval"),
    *("revision", "held_by", "held_until", "choices", "unique", "branch"),
}


class TaskQuery(BaseModel):
    """A request for a task. With `whole`, nothing that an approval is about is cut.

    `since` and `created_at` are those of the version that the person knows, if there is one.
    """

    id: str = ""
    whole: bool = False
    since: int | None = None
    created_at: float | None = None


def detail(board: TaskBoard, query: TaskQuery) -> Data:
    """All that a task's page shows. Raises NotFound."""
    task = task_views.require(board, query.id)
    is_claimed = task.status in RUNNING and not transitions.is_landing(task)
    return (
        task.model_dump(mode="json", include=_FACTS)
        | tasks.mentions(board, [task])[0]
        | _content(task, query.whole)
        | _links(board, task)
        | _log(board, task)
        | {
            "title": headline(titles.title(task), 300),
            "why": clip(board.why(task.task_id), _LONG_TEXT),
            "question": clip(task.hold_reason, _LONG_TEXT),
            "actions": decisions.options(task),
            "default_name": location.default_agent(),
            "lapses_at": transitions.due_at(task) if is_claimed else None,
            "resources": [
                {"name": name, "slot": task.slots.get(name)} for name in task.resources[:_LISTED]
            ],
            "review": task.review and task.review.model_dump(include={"commit", "agent_id"}),
            "result": _result(task),
            "steps": _steps(board, task),
            "attempts": {"shown": task.attempts[-_LISTED:], "total": len(task.attempts)},
            "notes": {"shown": list(map(_note, task.notes[-_LISTED:])), "total": len(task.notes)},
            "changes": _changes(board, task, query),
        }
    )


def diff(board: TaskBoard, query: TaskQuery) -> Data:
    """A task's git change. It names its `commit`, which an approval needs, only if it is whole.

    Raises NotFound, or InvalidState if the task has no git work.
    """
    from swarm import landing

    change = landing.diff(board, query.id)
    is_whole = query.whole or len(change.patch) <= _PATCH_LENGTH
    return {
        "summary": clip(change.summary, _LONG_TEXT),
        "patch": change.patch if is_whole else change.patch[:_PATCH_LENGTH],
        "commit": change.commit if is_whole else None,
    }


def _content(task: Task, whole: bool) -> Data:
    """What the task will run. It comes with the `digest` that an approval needs only if whole."""
    texts = {
        "description": task.description,
        "command": titles.command_of(task),
        "cwd": task.cwd,
        "env": _text("env", task.env or None),
        "payload": _text("payload", task.payload or None),
    }
    shown = texts if whole else {name: clip(text, _LONG_TEXT) for name, text in texts.items()}
    return shown | {"digest": decisions.digest(task) if shown == texts else None}


def _links(board: TaskBoard, task: Task) -> Data:
    links = store_of(board).read(partial(dependencies.links, task=task, limit=_LINKS_LISTED))

    def listed(some: dependencies.Some) -> Data:
        missing = [{"task_id": each, "state": "MISSING"} for each in some.missing]
        return {"shown": missing + tasks.mentions(board, some.tasks), "total": some.total}

    children = sum(board.counts(task.task_id).values())
    return {name: listed(some) for name, some in links._asdict().items()} | {"children": children}


def _steps(board: TaskBoard, task: Task) -> Data:
    """The latest steps. A subtask's id and a job's name stay as they are, for links."""
    steps = board.steps(task.task_id)
    shown = [
        vars(step)
        | {"question": clip(step.question, _SHORT_TEXT)}
        | ({} if step.kind in ("submit", "map") else {"result": titles.spell(step.result, 1000)})
        for step in steps[-_LISTED:]
    ]
    return {"shown": shown, "total": len(steps)}


def _log(board: TaskBoard, task: Task) -> Data:
    """The end of the output. If that is not all, it begins with a whole line."""
    text = read_log(board, task.task_id, _LONG_TEXT + 1)
    is_cut = len(text.encode()) > _LONG_TEXT
    return {"log": (is_cut and text.partition("\n")[2]) or text, "is_log_cut": is_cut}


def _result(task: Task) -> Data | None:
    """Lines of text as they are, and all else so that its type shows. A failure's is in `why`."""
    value = task.result
    is_only_an_error = isinstance(value, dict) and value.keys() == {"error"}
    if task.status is not TaskStatus.COMPLETED and (value is None or is_only_an_error):
        return None
    if chunks.is_chunk(task) and isinstance(value, list):
        pairs = (
            (titles.label(one.payload), titles.spell(one.result)) for one in chunks.views(task)
        )
        return {"text": clip("\n".join(map(" → ".join, pairs)), _LONG_TEXT)}
    is_prose = isinstance(value, str) and "\n" in value.strip()
    if is_prose and value.replace("\n", "").replace("\t", "").isprintable():
        return {"text": clip(value, _LONG_TEXT), "is_prose": True}
    text = _json(value)
    is_tagged = f'"{titles.TAG}":' in text
    return {"text": clip(titles.spell(value, _LONG_TEXT) if is_tagged else text, _LONG_TEXT)}


def _changes(board: TaskBoard, task: Task, query: TaskQuery) -> Data | None:
    """How the task differs from the version that the person knows, if it does."""
    if query.created_at not in (None, task.created_at):
        return {"is_replaced": True}
    if query.since is None or query.since == task.revision:
        return None
    earlier = store_of(board).read(partial(history.at_revision, task=task, revision=query.since))
    if earlier is None:
        return {"is_unknown": True}

    def text(name: str, value: object) -> str | None:
        return _text(name, value) if query.whole else clip(_text(name, value), _LONG_TEXT)

    return {
        "status_before": earlier.status,
        "new_notes": len(task.notes) - len(earlier.notes),
        "edits": [
            {"field": name, "before": text(name, before), "after": text(name, after)}
            for name, (before, after) in history.edits(earlier, task).items()
        ],
    }


def _note(note: Note) -> Data:
    texts = {"text": clip(note.text, _SHORT_TEXT), "question": clip(note.question, _SHORT_TEXT)}
    return note.model_dump(include={"author", "at", "asked_by"}) | texts


def _text(field: str, value: Any) -> str | None:
    """A field of a task for people to read."""
    if field == "env" and value:
        return "\n".join(
            f"{name} (from the worker)" if text is None else f"{name}={shlex.quote(text)}"
            for name, text in mask_variables(value).items()
        )
    return value if value is None or isinstance(value, str) else _json(value)


def _json(value: object) -> str:
    """Written here, since a browser's own parser would round large integers."""
    return json.dumps(value, indent=2, ensure_ascii=False)
