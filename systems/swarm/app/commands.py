"""A command mapped over lines of text: a task for each line, in a job that resumes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from swarm._queries.endings import statuses
from swarm._storage import Transaction
from swarm.app import mapping
from swarm.errors import InvalidInput
from swarm.task import ENDED, Task, evolve
from swarm.task_board import TaskBoard, store_of

PLACEHOLDER = "{}"

_CALL_LABEL = "map-lines:"
_CALLS_KEPT = 8
_STEP = 500
_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish"})
_SCRIPT_FLAG = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command")
_NAMING_FLAG = re.compile(r"[-+][a-zA-Z]*[oO][a-zA-Z]*")  # as in -o pipefail


def template(command: Sequence[str]) -> list[str]:
    """The command with a placeholder for the line, which is appended if it has none."""
    words = list(command)
    if not any(PLACEHOLDER in word for word in words):
        words.append(PLACEHOLDER)
    if PLACEHOLDER in _shell_script(words):
        raise InvalidInput(
            "the shell would run each line as code; pass the line as an argument, as in "
            """sh -c 'gzip < "$1" > "$1.gz"' sh {}"""
        )
    return words


def check(words: Sequence[str], lines: Sequence[str], fields: dict[str, Any]) -> None:
    """Refuse, before anything is posted, what would make every task fail or go missing."""
    if PLACEHOLDER not in fields.get("unique", PLACEHOLDER) and len(lines) > 1:
        raise InvalidInput("with one --unique key, only one line would be posted; put {} in it")
    if not isinstance(fields.get("payload", {}), dict):
        raise InvalidInput("the payload must be a JSON object")


def default_job(words: Sequence[str], fields: dict[str, Any]) -> str:
    """A job name derived from the command, folder and variables, so that a rerun resumes."""
    digest = mapping.digest(*_identity(words, fields), size=4)
    return f"{mapping.stem(os.path.basename(words[0]))}-{digest}"


def label(job: str) -> str:
    """The label on all of a job's tasks, by which a worker claims only that job."""
    return f"map:{job}"[:1000]


def label_only(board: TaskBoard, job: str, task_ids: Sequence[str]) -> str:
    """Give the unfinished among these tasks a label that the job's others lack, and return it.

    Another call may be running some of the same tasks, so the latest such labels are kept.
    """
    own = f"{_CALL_LABEL}{mapping.digest(job, sorted(set(task_ids)))}"

    def step(txn: Transaction, some: Sequence[str]) -> None:
        for task_id, status in statuses(txn, some).items():
            if status not in ENDED and (task := txn.task(task_id)) and own not in task.labels:
                calls = [each for each in task.labels if each.startswith(_CALL_LABEL)]
                kept = [each for each in task.labels if each not in calls[:-_CALLS_KEPT]]
                txn.put(evolve(task, labels=[*kept, own]), "update")

    for at in range(0, len(task_ids), _STEP):
        store_of(board).write(partial(step, some=task_ids[at : at + _STEP]))
    return own


def tasks(
    job: str, words: Sequence[str], lines: Iterable[str], fields: dict[str, Any]
) -> Iterator[Task]:
    """Make a task for each line.

    The line replaces the placeholder in the command, description, resources and unique key.
    """
    stem, labels = mapping.stem(job), [*fields.get("labels", ()), label(job)]
    for line in lines:
        argv = [word.replace(PLACEHOLDER, line) for word in words]
        own: dict[str, Any] = {
            "task_id": f"{stem}-{mapping.digest(job, *_identity(argv, fields))}",
            "parent_id": job,
            "argv": argv,
            "labels": labels,
            "payload": fields.get("payload", {}) | {"line": line},
            "description": fields.get("description", "").replace(PLACEHOLDER, line),
        }
        if "resources" in fields:
            own["resources"] = [name.replace(PLACEHOLDER, line) for name in fields["resources"]]
        if "unique" in fields:
            own["unique"] = fields["unique"].replace(PLACEHOLDER, line)
        yield Task(**fields | own)


def _identity(words: Sequence[str], fields: dict[str, Any]) -> tuple[object, ...]:
    return (
        words,
        fields.get("cwd"),
        {
            name: os.environ.get(name) if value is None else value
            for name, value in fields.get("env", {}).items()
        },
    )


def _shell_script(words: list[str]) -> str:
    """The script in a command like `nice sh -e -c SCRIPT`, or an empty string."""
    is_shell = has_flag = False
    for previous, word in pairwise(["", *words]):
        if has_flag and not word.startswith(("-", "+")) and not _NAMING_FLAG.fullmatch(previous):
            return word
        has_flag |= is_shell and bool(_SCRIPT_FLAG.fullmatch(word))
        is_shell |= os.path.basename(word) in _SHELLS
    return ""
