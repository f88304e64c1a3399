"""`board.aio`: the board's verbs for asyncio. Each runs the blocking verb on a thread."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar

from swarm._operations import waiting
from swarm._storage import Stop
from swarm._util.threads import in_background
from swarm.errors import SwarmError
from swarm.task import Task
from swarm.task_board import TaskBoard

P = ParamSpec("P")
T = TypeVar("T")

_STEP = 200
_log = logging.getLogger("swarm")


def _threaded(
    verb: Callable[Concatenate[TaskBoard, P], T], *, waits: bool = False, claims: bool = False
) -> Callable[Concatenate["AsyncTaskBoard", P], Coroutine[Any, Any, T]]:
    @wraps(verb)
    async def coroutine(self: "AsyncTaskBoard", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = partial(verb, self._board, *args, **kwargs)
        if claims:
            return await _abandonable(call, partial(_release, self._board))
        return await (_abandonable(call, None) if waits else asyncio.to_thread(call))

    return coroutine


async def _abandonable(call: Callable[[], T], undo: Callable[[T], None] | None) -> T:
    """Run `call` on a thread of its own, so that long waits cannot use up asyncio's pool.

    If the caller is cancelled, what the call returned, or goes on to return, is undone first.
    """
    abandoned, context = Stop(), contextvars.copy_context()
    context.run(waiting.abandoned.set, abandoned)

    def clean_up() -> None:
        if undo and outcome.exception() is None:
            undo(outcome.result())

    outcome = in_background(lambda: context.run(call))
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        abandoned.set()
        if undo:
            with suppress(asyncio.CancelledError):  # cancelled again: the thread still finishes
                await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, clean_up))
        raise


def _release(board: TaskBoard, claimed: object) -> None:
    for task in claimed if isinstance(claimed, list) else [claimed]:
        if isinstance(task, Task):
            try:
                board.release(task)
            except SwarmError as error:
                _log.warning("the cancelled claim on %r is left to lapse: %s", task.task_id, error)


class AsyncTaskBoard:
    """The board's methods as coroutines, reached as `board.aio`.

    A cancelled claim holds nothing. Any other cancelled call may still take effect.
    """

    def __init__(self, board: TaskBoard) -> None:
        self._board = board

    claim = _threaded(TaskBoard.claim, claims=True)
    claim_next = _threaded(TaskBoard.claim_next, claims=True)
    claim_many = _threaded(TaskBoard.claim_many, claims=True)
    wait = _threaded(TaskBoard.wait, waits=True)

    post = _threaded(TaskBoard.post)
    post_many = _threaded(TaskBoard.post_many)
    post_new = _threaded(TaskBoard.post_new)
    schedule = _threaded(TaskBoard.schedule)
    unschedule = _threaded(TaskBoard.unschedule)
    schedules = _threaded(TaskBoard.schedules)
    set_limit = _threaded(TaskBoard.set_limit)
    remove_limit = _threaded(TaskBoard.remove_limit)
    limits = _threaded(TaskBoard.limits)
    pause = _threaded(TaskBoard.pause)
    unpause = _threaded(TaskBoard.unpause)
    pauses = _threaded(TaskBoard.pauses)
    start = _threaded(TaskBoard.start)
    heartbeat = _threaded(TaskBoard.heartbeat)
    complete = _threaded(TaskBoard.complete)
    complete_many = _threaded(TaskBoard.complete_many)
    fail = _threaded(TaskBoard.fail)
    release = _threaded(TaskBoard.release)
    hold = _threaded(TaskBoard.hold)
    resume = _threaded(TaskBoard.resume)
    cancel = _threaded(TaskBoard.cancel)
    cancel_many = _threaded(TaskBoard.cancel_many)
    retry = _threaded(TaskBoard.retry)
    retry_many = _threaded(TaskBoard.retry_many)
    reopen = _threaded(TaskBoard.reopen)
    mark_done = _threaded(TaskBoard.mark_done)
    add_note = _threaded(TaskBoard.add_note)
    update = _threaded(TaskBoard.update)  # type: ignore[arg-type]  # `self` could be in **fields
    get = _threaded(TaskBoard.get)
    dependency_results = _threaded(TaskBoard.dependency_results)
    dependency_failures = _threaded(TaskBoard.dependency_failures)
    failures = _threaded(TaskBoard.failures)
    get_pending = _threaded(TaskBoard.get_pending)
    get_by_type = _threaded(TaskBoard.get_by_type)
    get_results_by_parent = _threaded(TaskBoard.get_results_by_parent)
    list_all = _threaded(TaskBoard.list_all)
    counts = _threaded(TaskBoard.counts)
    history = _threaded(TaskBoard.history)
    why = _threaded(TaskBoard.why)
    steps = _threaded(TaskBoard.steps)
    workers = _threaded(TaskBoard.workers)
    is_drained = _threaded(TaskBoard.is_drained)
    prune = _threaded(TaskBoard.prune)
    set_retention = _threaded(TaskBoard.set_retention)
    retention = _threaded(TaskBoard.retention)
    check = _threaded(TaskBoard.check)
    restore = _threaded(TaskBoard.restore)
    dismiss = _threaded(TaskBoard.dismiss)
    backup = _threaded(TaskBoard.backup)
    quarantined = _threaded(TaskBoard.quarantined)

    async def iter_tasks(self, **filters: Any) -> AsyncIterator[Task]:
        """`TaskBoard.iter_tasks`, for `async for`. It takes the same filters."""
        tasks = await asyncio.to_thread(self._board.iter_tasks, **filters)
        while some := await asyncio.to_thread(lambda: list(islice(tasks, _STEP))):
            for task in some:
                yield task
