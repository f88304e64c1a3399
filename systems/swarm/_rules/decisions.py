"""What a person can do with a task, and the rule that an approval applies to what they have read.

Whoever shows a task's whole content hands out its `digest` with it, and whoever shows its whole
diff names the commit. An approval must bring them back, and holds only while they are current.
"""

import hashlib
from typing import Any, Literal

from pydantic_core import to_json

from swarm._rules import transitions
from swarm.errors import InvalidInput, TaskChanged
from swarm.task import AUTHOR_FIELDS, ENDED, Task, TaskStatus

Option = Literal["approve", "reject", "land", "send_back", "resume", "retry", "hold", "cancel"]


def options(task: Task) -> list[Option]:
    """The actions that the task's state allows, the likeliest first."""
    if transitions.awaits_approval(task):
        return ["approve", "reject"]
    if transitions.awaits_review(task):
        return ["land", "send_back", "cancel"]
    if task.status is TaskStatus.HELD:
        return ["resume", "cancel"]
    if task.status in ENDED:
        return ["retry"] if transitions.retry(task) else []
    return ["hold", "cancel"]


def content(task: Task) -> dict[str, Any]:
    """What a decision is about: all that the author set, and the commit that is to land."""
    fields = {name: getattr(task, name) for name in AUTHOR_FIELDS}
    return fields | {"commit": task.review and task.review.commit}


def digest(task: Task) -> str:
    """Identifies the content. A later task under the same id has another digest."""
    return hashlib.blake2b(to_json([task.created_at, content(task)]), digest_size=16).hexdigest()


def require_read(task: Task, read: str | None, commit: str | None) -> None:
    """Raise unless `read` is the task's digest, and `commit` is that of any change to be landed.

    Raises InvalidInput for what was never shown, and TaskChanged for what has changed since.
    """
    current = task.review and task.review.commit
    if read is None or (current and commit is None):
        unread = "what it will run" if read is None else "its diff"
        raise InvalidInput(f"{task.task_id!r} was not approved: read all of {unread} first")
    if read != digest(task) or commit != current:
        message = f"{task.task_id!r} has changed since it was read; read it again"
        raise TaskChanged(message, task.task_id, task.revision)
