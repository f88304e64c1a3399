"""Help for testing programs that use a board."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from swarm._execution.handlers import Handlers
from swarm.agent import SwarmAgent
from swarm.app import TaskFunction
from swarm.errors import InvalidState
from swarm.task import DEFAULT_TYPE, Task, evolve
from swarm.task_board import TaskBoard


class FakeClock:
    """A clock that moves only when told to. Pass it to a board as `clock`."""

    def __init__(self, now: float | None = None) -> None:
        self.now = time.time() if now is None else now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        """Move the clock forward."""
        self.now += seconds


@contextmanager
def temporary_board(
    *, claim_timeout: float = 900.0, clock: Callable[[], float] | None = None
) -> Iterator[TaskBoard]:
    """A board that never syncs, in a directory that is deleted afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="swarm-") as folder,
        TaskBoard(folder, claim_timeout=claim_timeout, durability="process", clock=clock) as board,
    ):
        yield board


def run_inline(board: TaskBoard, handlers: Handlers, *, agent_id: str = "inline") -> list[Task]:
    """Run handlers in this thread until nothing is ready, follow-ups and dependents included.

    Returns each task as it stood after each of its runs. Delays and backoff are not waited for:
    advance the board's FakeClock and call again.
    """
    with SwarmAgent(agent_id, board, handlers=handlers) as agent:
        return list(iter(agent.work_cycle, None))


def call_handler(
    handler: Callable[..., Any],
    task: Task | dict[str, Any] | None = None,
    *,
    dependency_results: Mapping[str, Any] | None = None,
    board: TaskBoard | None = None,
) -> Any:
    """Call one handler, or one function of an app, with a working `current_task()`.

    It returns or raises as the handler does. An async one is run to its end.

    Args:
        task: The task to call it with, or only its payload. For a function of an app, that is
            its arguments by name, with the values that `submit` takes.
        dependency_results: By id, the results of the tasks that it is to have waited for.
        board: Where to post the task, to see its notes and follow-ups afterwards. By default a
            temporary board.
    """
    with temporary_board() if board is None else nullcontext(board) as used:
        if not isinstance(handler, TaskFunction):
            if not isinstance(task, Task):
                task = Task(task_type=DEFAULT_TYPE, payload=task or {})
            return _call(used, handler, task, dependency_results or {})
        signature, at = handler._signature, SimpleNamespace(board=used)
        if not isinstance(task, Task):
            payload = signature.encode_named(task or {}, at).payload
            task = Task(task_type=handler.task_type, payload=payload)
        result = _call(used, handler._handler(), task, dependency_results or {})
        return signature.result.decode(result, at)


def _call(
    board: TaskBoard, handler: Callable[..., Any], task: Task, results: Mapping[str, Any]
) -> Any:
    agent = SwarmAgent(task.assignee or "inline", board, handlers={task.task_type: handler})
    for task_id, result in results.items():
        board.complete(_claimed(agent, Task(task_id=task_id, task_type=DEFAULT_TYPE)), result)
    depends_on = list(dict.fromkeys([*task.depends_on, *results]))
    claimed = _claimed(agent, evolve(task, depends_on=depends_on))
    try:
        result = agent.execute_task(claimed)
    except BaseException:
        board.release(claimed)
        raise
    agent.complete_task(claimed, result)
    return result


def _claimed(agent: SwarmAgent, task: Task) -> Task:
    """Post and claim a task, with no regard to its delay or to governance."""
    board = agent.task_board
    board.post(evolve(task, run_at=None, action=None))
    claimed = board.claim(task.task_id, agent.agent_id)
    if claimed is None:
        raise InvalidState(f"{task.task_id!r} cannot be claimed: {board.why(task.task_id)}")
    return evolve(claimed, run_at=task.run_at, action=task.action)
