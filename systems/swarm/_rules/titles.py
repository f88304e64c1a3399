"""What a list shows for a task."""

import json
import shlex
from itertools import islice

from swarm._rules.commands import readable
from swarm.task import Task

_ARGUMENTS_SHOWN = 20


def title(task: Task) -> str:
    """The description, or else the command, or else the payload as arguments. It may be long."""
    if task.description.strip():
        return task.description
    if task.argv:
        return shlex.join(map(readable, task.argv))
    arguments = islice(task.payload.items(), _ARGUMENTS_SHOWN)
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments)
