"""Following the board: its changes, and a task's output."""

from codecs import getincrementaldecoder
from collections.abc import Iterator

from swarm._frontend import task_views, truncation
from swarm._frontend.truncation import PAGE, Data
from swarm._queries import history
from swarm._storage import Change, logs
from swarm.task import ENDED
from swarm.task_board import TaskBoard, store_of

_POLL_SECONDS = 0.1  # writing output commits nothing, so it has to be polled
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
