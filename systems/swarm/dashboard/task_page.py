"""One task's page. It leaves out the claim's token."""

import json
from functools import partial

from pydantic import BaseModel

from swarm._frontend.truncation import Data, clip, headline
from swarm._queries import finding, readiness, revisions
from swarm._rules import causes, transitions
from swarm._rules.options import options
from swarm._rules.titles import title
from swarm._storage import View
from swarm.task import RUNNING, Note, Task
from swarm.task_board import TaskBoard, store_of
from swarm.worker.logs import read_log

_LISTED, _LONG_TEXT, _SHORT_TEXT = 100, 64_000, 8000
_PATCH_LENGTH = 300_000
_FACTS = {
    *("task_id", "task_type", "status", "priority", "parent_id", "after_children_of", "assignee"),
    *("labels", "action", "timeout", "max_retries", "failures", "claimed_by", "progress"),
    *("created_at", "run_at", "started_at", "claimed_at", "finished_at", "approval"),
    *("revision", "held_by", "unique", "branch", "cwd"),
}


class TaskQuery(BaseModel):
    """A request for a task. With `since`, an earlier revision, the reply says what has changed."""

    id: str = ""
    since: int | None = None


def detail(board: TaskBoard, query: TaskQuery) -> Data:
    """All that a task's page shows. Raises NotFound."""
    page = store_of(board).read(partial(_detail, query=query))
    return page | {"log": read_log(board, query.id)}


def diff(board: TaskBoard, query: TaskQuery) -> Data:
    """A task's git change. Raises NotFound, or InvalidState if it has no git work."""
    from swarm import landing

    change = landing.diff(board, query.id)
    return {
        "summary": clip(change.summary, _LONG_TEXT),
        "patch": change.patch[:_PATCH_LENGTH],
        "is_cut": len(change.patch) > _PATCH_LENGTH,
    }


def _detail(view: View, query: TaskQuery) -> Data:
    task = finding.require(view, query.id)
    is_only_an_error = task.result == {"error": causes.error_of(task)}  # `why` has it
    return task.model_dump(mode="json", include=_FACTS) | {
        "title": headline(title(task), 300),
        "description": clip(task.description, _LONG_TEXT),
        "why": clip(readiness.why(view, task), _LONG_TEXT),
        "question": clip(task.hold_reason, _LONG_TEXT),
        "actions": options(task),
        "lapses_at": transitions.due_at(task)
        if task.status in RUNNING and not task.review
        else None,
        "resources": [
            {"name": name, "slot": task.slots.get(name)} for name in task.resources[:_LISTED]
        ],
        "review": task.review and task.review.model_dump(include={"commit", "agent_id"}),
        "argv": _pretty(task.argv),
        "payload": _pretty(task.payload or None),
        "result": None if is_only_an_error else _pretty(task.result),
        "depends_on": [_dependency(view, other) for other in task.depends_on[:_LISTED]],
        "attempts": task.attempts[-_LISTED:],
        "notes": list(map(_note, task.notes[-_LISTED:])),
        "totals": {name: len(getattr(task, name)) for name in ("depends_on", "attempts", "notes")},
        "changes": None if query.since is None else _changes(view, task, query.since),
    }


def _changes(view: View, task: Task, since: int) -> Data | None:
    earlier = revisions.at_revision(view, task, since)
    if earlier is None:
        return None
    return {
        "status_before": earlier.status,
        "new_notes": len(task.notes) - len(earlier.notes),
        "edits": [
            {"field": name, "before": _pretty(before), "after": _pretty(after)}
            for name, (before, after) in revisions.edits(earlier, task).items()
        ],
    }


def _note(note: Note) -> Data:
    texts = {"text": clip(note.text, _SHORT_TEXT), "question": clip(note.question, _SHORT_TEXT)}
    return note.model_dump(include={"author", "at", "asked_by"}) | texts


def _dependency(view: View, task_id: str) -> Data:
    found = view.row(task_id)
    return {"task_id": task_id, "status": found and found.status}


def _pretty(value: object) -> str | None:
    """A value as text or indented JSON. A browser's own parser would round large integers."""
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return str(clip(text, _LONG_TEXT))
