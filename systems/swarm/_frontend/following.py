"""Following the board: its changes, a task's output, and tasks until they end."""

import math
import time
from codecs import getincrementaldecoder
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from swarm._frontend import task_views, truncation
from swarm._frontend.truncation import PAGE, Data
from swarm._queries import history, standstill
from swarm._storage import Change, logs
from swarm.errors import WaitTimeout
from swarm.task import ENDED, Task, TaskStatus
from swarm.task_board import TaskBoard, store_of

_POLL_SECONDS = 0.1  # writing output commits nothing, so it has to be polled
_PATIENCE_SECONDS = 3.0
_CHILDREN_EXPLAINED = 200
_HOLDERS_VERBS = ("claim", "start", "complete", "fail", "release", "lose")


def changes(
    board: TaskBoard, task_id: str | None, count: int
) -> tuple[list[Data], Iterator[list[Data]]]:
    """At least the last `count` changes, oldest first, and an endless iterator of later pages."""
    store = store_of(board)
    start = store.read(lambda view: view.seq)
    if task_id is None:
        latest = history.changes(store, count)
    else:
        latest = [change for change in board.history(task_id) if change.verb != "heartbeat"]
    start = max(start, latest[-1].seq) if latest else start
    later = (list(map(_row, page)) for page in history.follow(store, start, task_id, PAGE))
    return list(map(_row, latest[-count:])), later


def output(board: TaskBoard, task_id: str, earlier_bytes: int) -> Iterator[str]:
    """The task's output as it is written, until the task has ended, through any retries."""
    store, decoder = store_of(board), getincrementaldecoder("utf-8")("replace")
    watcher, reader = store.watch(), logs.LogReader(store.directory, task_id, earlier_bytes)
    task = task_views.require(board, task_id)
    while True:
        has_ended = task.status in ENDED
        # Before the first claim, any log is that of a pruned task with the same id.
        if task.attempts or task.claim_token:
            with store.faults():
                data = reader.read()
            if text := decoder.decode(data, final=has_ended):
                yield text
        if has_ended:
            return
        if watcher.wait(_POLL_SECONDS):
            task = task_views.require(board, task_id)


def wait(
    board: TaskBoard,
    task_ids: Sequence[str] | None,
    parent_id: str | None,
    timeout: float | None,
    say: Callable[[str], None],
) -> list[Task]:
    """`TaskBoard.wait`, which also says why nothing moves, once for each kind of cause."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    step, said = _PATIENCE_SECONDS, set[str]()
    while True:
        left = max(deadline - time.monotonic(), 0)
        with suppress(WaitTimeout):
            return board.wait(task_ids, min(step, left), parent_id=parent_id)
        awaited = task_ids
        if parent_id is not None:
            children = board.iter_tasks(status=set(TaskStatus) - ENDED, parent_id=parent_id)
            awaited = [task.task_id for task in islice(children, _CHILDREN_EXPLAINED)]
        cause = standstill.why(store_of(board), awaited)
        if left <= step:
            reason = cause.text if cause else "work is still under way"
            raise WaitTimeout(f"not all had ended after {timeout:g} s: {reason}")
        if cause and cause.kind not in said:
            said.add(cause.kind)
            say(f"still waiting: {cause.text}")
        step *= 2  # each new wait looks at every task


def _row(change: Change) -> Data:
    task = change.task if change.verb in _HOLDERS_VERBS else None
    return {
        "seq": change.seq,
        "at": round(change.at, 3),
        "verb": change.verb,
        "task_id": change.task_id,
        "status": change.status,
        "agent_id": truncation.clip(task_views.last_holder(task), 80) if task else None,
    }
