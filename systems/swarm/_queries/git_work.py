"""What the board knows of landing. None of these questions runs git."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from swarm import _checkouts
from swarm._rules import transitions
from swarm._storage import Filter, View, presence
from swarm.errors import NotFound, PermissionDenied
from swarm.task import Task, TaskStatus

COLLECTION, ENABLED, IN_FLIGHT = "landing", "repository", "in-flight"
WAITS = "the landing waits"  # begins the progress message of a landing that needs a person
DEFAULT_RETRIES = 3


def enabled(view: View) -> dict[str, Any] | None:
    """While the board lands: the repository's `path`, and a digest of its `settings`."""
    return view.record(COLLECTION, ENABLED)


def lands(view: View) -> bool:
    return enabled(view) is not None


def in_flight(view: View) -> dict[str, Any] | None:
    """The record that exists from just before main moves until the tasks complete."""
    return view.record(COLLECTION, IN_FLIGHT)


def default_retries(view: View) -> int:
    """For a coding task that is given none. Where work lands, conflicts are normal."""
    return DEFAULT_RETRIES if view.indexed_record(COLLECTION, ENABLED) else 0


def lacks_retries(task: Task) -> bool:
    """Whether it has none, and is for a coding agent: not a command, or a call of a function."""
    return bool(task.description) and not (task.argv or task.max_retries)


def queue(view: View) -> list[Task]:
    """The tasks whose work waits to land, in order. Each one's progress says how far it is."""
    tasks = [task for task in view.running() if task.review] if lands(view) else []
    return sorted(tasks, key=lambda task: (task.review and task.review.at) or 0.0)


def stuck(view: View) -> list[Task]:
    """The tasks in the queue that cannot land until someone mends a cause, such as main."""
    return [task for task in queue(view) if task.review and task.review.is_stuck]


def submission(task: Task) -> object:
    """It differs for each time that work is put in the queue."""
    return task.review and (task.review.commit, task.review.at)


def is_same_landing(now: Task, earlier: Task) -> bool:
    """Whether the task is still in the queue with the work that it had then."""
    return transitions.is_landing(now) and submission(now) == submission(earlier)


def are_queued(view: View, tasks: Iterable[Task]) -> bool:
    return all((now := view.task(task.task_id)) and is_same_landing(now, task) for task in tasks)


def has_unlanded_work(view: View, task: Task) -> bool:
    """Whether completing the task would leave git work behind that never passed the checks."""
    return task.branch is not None and task.status is not TaskStatus.COMPLETED and lands(view)


def is_inside_claim_on(task: Task) -> bool:
    """Whether this process has the token of the task's latest claim, or runs in its worktree."""
    token = os.environ.get("SWARM_CLAIM_TOKEN")
    claim = task.review.claim if task.review else claim_digest(task.claim_token)
    if token and claim_digest(token) == claim:
        return True
    with suppress(FileNotFoundError):  # the current folder was deleted
        return task.worktree is not None and Path.cwd().is_relative_to(task.worktree)
    return False


def claimed_by_caller(view: View) -> set[str]:
    """The tasks that were claimed over MCP by a client from which this process descends.

    Such an agent's shell has no token, and may be in any folder.
    """
    here = os.uname().nodename, presence.pid_space()
    runs = presence.runs(view.directory)
    servers = [run for run in runs if "claimed" in run and (run["host"], run["pid_space"]) == here]
    if not servers:
        return set()
    import psutil

    ancestors = {process.pid for process in psutil.Process().parents()}
    return {name for run in servers if run["client_pid"] in ancestors for name in run["claimed"]}


def refuse_inside_claim(view: View, action: str) -> None:
    """Raises PermissionDenied if this process works for a task of a board that lands."""
    if not lands(view):
        return
    claimed, inside = claimed_by_caller(view), set()
    if claimed or _may_be_inside_claim():
        # An agent may go on after its claim has ended, as when its work waits for review.
        held = filter(None, map(view.task_at, view.rows(Filter([TaskStatus.HELD]))))
        tasks = chain(view.running(), held)
        inside = {t.task_id for t in tasks if t.task_id in claimed or is_inside_claim_on(t)}
    board, task_id = os.environ.get("SWARM_BOARD"), os.environ.get("SWARM_TASK_ID")
    if board and task_id and os.path.realpath(board) == view.directory.root:
        inside.add(task_id)
    if inside:
        raise PermissionDenied(
            f"this runs for the task {min(inside)!r}, and an agent may not {action}; ask a person "
            "with `swarm hold`. If you are one, use your own terminal, outside the task's worktree"
        )


def _may_be_inside_claim() -> bool:
    """It saves reading every running and held task."""
    with suppress(OSError, NotFound):
        if (checkout := _checkouts.nearest(Path.cwd())) and checkout.is_linked:
            return True
    return "SWARM_CLAIM_TOKEN" in os.environ


def landed_stream(parent_id: str | None = None) -> str:
    """The name of the stream that lists the landings of the board, or of one job."""
    return "landed" if parent_id is None else f"landed:{parent_id}"


def reverted_stream(parent_id: str | None) -> str:
    """The stream with those of the landings that revert another."""
    return f"reverted:{parent_id or ''}"


def count_landed(view: View, parent_id: str | None) -> int:
    """A revert cancels out with the landing that it undoes."""
    count = view.streams.count
    return max(count(landed_stream(parent_id)) - 2 * count(reverted_stream(parent_id)), 0)


def latest_landed(view: View, parent_id: str | None) -> Iterator[tuple[str, str, str]]:
    """The task id, commit and title of each landing that stands, newest first."""
    for each in landed_since(view, 0.0, parent_id):
        if not each.get("reverts"):
            yield each["task_id"], each["commit"], each["title"]


def landed_since(
    view: View, since: float, parent_id: str | None = None
) -> Iterator[dict[str, Any]]:
    """The landings from that time on, newest first, less those that were reverted.

    docs/format.md lists their fields.
    """
    messages = view.messages(landed_stream(parent_id), backwards=True)
    undone: set[str | None] = set()
    for message in takewhile(lambda each: each.at >= since, messages):
        if message.body["task_id"] in undone:
            undone.remove(message.body["task_id"])
        else:
            undone.add(message.body.get("reverts"))
            yield message.body | {"at": message.at}


def landed_commit(task: Task) -> str | None:
    """The commit on main that holds the task's change, if it has one."""
    if task.status is TaskStatus.COMPLETED and task.branch and isinstance(task.result, dict):
        commit = task.result.get("commit")
        return commit if isinstance(commit, str) else None
    return None


def with_commit(result: Any, commit: str, summary: str) -> dict[str, Any]:
    """A landed task's result: the commit and a summary of its diff, with the agent's own result."""
    facts = {"commit": commit, "diff": summary}
    if isinstance(result, dict) and facts.keys().isdisjoint(result):
        return facts | result
    return facts if result is None else facts | {"result": result}


def claim_digest(token: str | None) -> str:
    """Identifies a claim without revealing its token."""
    return hashlib.blake2b((token or "").encode(errors="replace"), digest_size=8).hexdigest()


def was_submitted_with(task: Task, token: str | None) -> bool:
    """Whether this claim ended with its work in the queue, under review or landed."""
    if task.review and task.status not in (TaskStatus.FAILED, TaskStatus.CANCELLED):
        has_ended = not transitions.is_held_with(task, token)
        return has_ended and task.review.claim == claim_digest(token)
    return token is not None and task.claim_token == token and landed_commit(task) is not None


def has_result(submitted: Task, result: Any) -> bool:
    """Whether work that was handed in came with this result."""
    if commit := landed_commit(submitted):
        return bool(submitted.result == with_commit(result, commit, submitted.result.get("diff")))
    is_open = submitted.review and submitted.status is not TaskStatus.COMPLETED
    return bool(result == (submitted.review if is_open and submitted.review else submitted).result)


def waiting_reason(task: Task) -> str | None:
    """What a running task's landing needs of a person, if anything."""
    message = task.progress.message if task.progress else ""
    return message if message.startswith(WAITS) else None
