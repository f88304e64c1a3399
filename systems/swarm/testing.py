"""Help for testing programs that use a board."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, cast

from swarm._execution.context import setting
from swarm._execution.handlers import Handlers
from swarm._execution.outcomes import RetryLater
from swarm._execution.replay import Suspended, scripted_answers, skipping_sleeps
from swarm._operations.steps import SLEEPS
from swarm._util.validation import Duration, to_seconds
from swarm.agent import SwarmAgent
from swarm.app import App, TaskFunction
from swarm.errors import InvalidState
from swarm.task import DEFAULT_TYPE, Task, evolve
from swarm.task_board import TaskBoard

Answers = Mapping[str, str] | Callable[[str], str | None]


class FakeClock:
    """A clock that moves only when told to. Pass it to a board as `clock`."""

    def __init__(self, now: float | None = None) -> None:
        self.now = time.time() if now is None else now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: Duration) -> None:
        """Move the clock forward, by seconds or by a time such as "1d"."""
        self.now += seconds if isinstance(seconds, int | float) else to_seconds(seconds, "seconds")


@contextmanager
def temporary_board(
    *, claim_timeout: Duration = 900.0, clock: Callable[[], float] | None = None
) -> Iterator[TaskBoard]:
    """A board that never syncs, in a directory that is deleted afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="swarm-") as folder,
        TaskBoard(folder, claim_timeout=claim_timeout, durability="process", clock=clock) as board,
    ):
        yield board


def run_inline(
    board: TaskBoard,
    handlers: Handlers,
    *,
    agent_id: str = "inline",
    answers: Answers | None = None,
    skip_sleeps: bool = False,
) -> list[Task]:
    """Run handlers in this thread until nothing is ready, follow-ups and subtasks included.

    Returns each task as it stood after each of its runs. Delays and backoff are not waited for:
    advance the board's FakeClock and call again.

    Args:
        answers: For `swarm.ask`: a dict from each question to its answer, or a function of the
            question. A question with no answer, or with None, holds its task as usual.
        skip_sleeps: `swarm.sleep` returns at once, and a question with no answer times out.
    """
    with _Recorder(agent_id, board, handlers=handlers) as agent, _rehearsing(answers, skip_sleeps):
        while agent.work_cycle():
            pass
    return agent.ran


def call_handler(
    handler: Callable[..., Any],
    task: Task | dict[str, Any] | None = None,
    *,
    dependency_results: Mapping[str, Any] | None = None,
    board: TaskBoard | None = None,
    answers: Answers | None = None,
    skip_sleeps: bool = False,
) -> Any:
    """Call one handler, or one function of an app, with a working `current_task()`.

    It returns or raises as the handler does. An async one is run to its end, and so are the
    subtasks that it waits for. Raises InvalidState if it stops for a question or a sleep.

    Args:
        task: The task to call it with, or only its payload. For a function of an app, that is
            its arguments by name, with the values that `submit` takes.
        dependency_results: By id, the results of the tasks that it is to have waited for.
        board: Where to post the task, to see its notes and follow-ups afterwards. By default a
            temporary board.
        answers: As for `run_inline`.
        skip_sleeps: Likewise.
    """
    results = dependency_results or {}
    with (
        temporary_board() if board is None else nullcontext(board) as used,
        _rehearsing(answers, skip_sleeps),
    ):
        if not isinstance(handler, TaskFunction):
            if not isinstance(task, Task):
                task = Task(task_type=DEFAULT_TYPE, payload=task or {})
            return _call(used, {task.task_type: handler}, task, results)
        signature, app = handler._signature, cast("App", handler._app)
        with app._moved_to(used):
            if not isinstance(task, Task):
                payload = signature.encode(task or {}, app)[0]
                task = Task(task_type=handler.task_type, payload=payload)
            handlers = {name: each._handler() for name, each in app._functions.items()}
            handlers[task.task_type] = handler._handler()
            return signature.result.decode(_call(used, handlers, task, results), app)


class _Recorder(SwarmAgent):
    """Lists the tasks that it has run, with those that it ran while their parents waited."""

    @cached_property
    def ran(self) -> list[Task]:
        return []

    def _work_on(self, task: Task) -> None:
        super()._work_on(task)
        self.ran.append(self.task_board.get(task.task_id) or task)


@contextmanager
def _rehearsing(answers: Answers | None, skip_sleeps: bool) -> Iterator[None]:
    answer = answers if callable(answers) else (answers or {}).get
    with setting(scripted_answers, answer), setting(skipping_sleeps, skip_sleeps):
        yield


def _call(board: TaskBoard, handlers: Handlers, task: Task, results: Mapping[str, Any]) -> Any:
    agent = SwarmAgent(task.assignee or "inline", board, handlers=handlers)
    for task_id, result in results.items():
        board.complete(_claimed(agent, Task(task_id=task_id, task_type=DEFAULT_TYPE)), result)
    depends_on = list(dict.fromkeys([*task.depends_on, *results]))
    claimed = _claimed(agent, evolve(task, depends_on=depends_on))
    try:
        result = agent.execute_task(claimed)
    except BaseException as error:
        board.release(claimed)
        if isinstance(error, RetryLater) and isinstance(error.__cause__, Suspended):
            reason = str(error.__cause__)
            remedy = "pass skip_sleeps=True" if reason == SLEEPS else "answer that with answers="
            raise InvalidState(f"the task stopped, since {reason}; {remedy}") from None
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
