"""The ids of subtasks. Each holds its parent's number, by which pruning knows to keep it."""

import re

from swarm.task import Task, new_id

_PARENT = re.compile(r"-[0-9a-f]{12}-by(\d{1,13})(?:-\d+|-chunk-\w+)?\Z")


def new_name(stem: str, parent: Task) -> str:
    """An id for a subtask, or a name for a job of them. Its tasks add `-` and their index."""
    return f"{stem}-{new_id()}-by{parent.sequence}"


def parent_number(task_id: str) -> int | None:
    found = _PARENT.search(task_id)
    return int(found[1]) if found else None
