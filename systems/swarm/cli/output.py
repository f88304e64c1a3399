"""Printing what a task's handler or program wrote."""

from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import suppress

from swarm._frontend import task_views, truncation
from swarm._frontend.truncation import REPLY_BYTES, Data
from swarm._storage import logs
from swarm._util.validation import MAX_BYTES
from swarm.cli.call import Call
from swarm.task import ENDED
from swarm.task_board import TaskBoard, store_of
from swarm.worker.logs import read_log

_POLL_SECONDS = 0.1  # writing output commits nothing, so it has to be polled


def show(call: Call, task_id: str, full: bool) -> None:
    whole = read_log(call.board, task_id, MAX_BYTES if full else 2 * REPLY_BYTES)
    text = whole if full else truncation.tail(whole, REPLY_BYTES)
    data: Data = {"task_id": task_id, "output": text}
    if text != whole:
        data["more"] = "this is only its end: add --full"
    call.reply(data, text.removesuffix("\n"))
    if text != whole and not call.json:
        call.warn(data["more"])


def follow(call: Call, task_id: str, full: bool) -> None:
    """Print the task's output as it is written, until the task has ended, through any retries."""
    with suppress(KeyboardInterrupt):
        for text in _pieces(call.board, task_id, MAX_BYTES if full else REPLY_BYTES):
            if call.json:
                call.reply({"task_id": task_id, "output": text}, "")
            else:  # a progress bar's carriage returns would otherwise be spelled out
                lines = text.replace("\r\n", "\n").replace("\r", "\n")
                print(truncation.visible(lines), end="", flush=True)


def _pieces(board: TaskBoard, task_id: str, earlier_bytes: int) -> Iterator[str]:
    store, decoder = store_of(board), getincrementaldecoder("utf-8")("replace")
    watcher, reader = store.watch(), logs.LogReader(store.directory, task_id, earlier_bytes)
    task = task_views.require(board, task_id)
    while True:
        has_ended = task.status in ENDED
        # Until then, any log is that of a pruned task with the same id.
        if task.attempts or task.claim_token:
            with store.faults():
                data = reader.read()
            if text := decoder.decode(data, final=has_ended):
                yield text
        if has_ended:
            return
        if watcher.wait(_POLL_SECONDS):
            task = task_views.require(board, task_id)
