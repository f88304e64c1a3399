"""A program as users write it. It is type-checked and never run.

A line with `type: ignore` is a mistake that must be caught: both checkers report a needless one.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, assert_type

import swarm
from swarm import (
    RetryLater,
    Schedule,
    Task,
    TaskBoard,
    TaskStatus,
    TaskType,
    Worker,
    current_task,
)

assert_type(swarm.__version__, str)
board = TaskBoard(Path("board"), claim_timeout=60)


def post() -> None:
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    task = Task(task_type=TaskType.CODE_ANALYSIS, payload={"n": 1}, run_at=tomorrow)
    assert_type(task.run_at, float | None)
    assert_type(task.created_at, float)
    task.run_at = tomorrow
    board.post_many(Task(task_type="add", run_at=when) for when in (1.5, "2030-01-01T00:00Z", None))
    task_id, new = board.post_new(Task(task_type="add", unique="sum", wait_for="ended"))
    assert_type((task_id, new), tuple[str, bool])
    assert_type(board.schedule("often", task, every=timedelta(hours=1)), Schedule)

    Task(task_type="add", run_at=[1])  # type: ignore
    Task(task_type="add", wait_for="never")  # type: ignore
    Task(task_type="add", priorty=1)  # type: ignore
    swarm.TaskBaord("board")  # type: ignore


def work() -> None:
    while task := board.claim_next("ada", types=["add"], wait=5):
        try:
            board.complete(task, {"sum": sum(task.payload.values())})
        except swarm.SwarmError as error:
            board.fail(task, error)
    board.complete(board.claim_next("ada"))  # type: ignore


def handle(task: Task) -> dict[str, Any]:
    context = current_task()
    assert_type(context, swarm.TaskContext)
    if context.dependency_failures():
        raise RetryLater(30)
    context.progress(0.5, "half way")
    return context.dependency_results()


def supervise() -> None:
    Worker(board, {"add": handle}, processes=4).run(drain=True)
    assert_type(board.counts()[TaskStatus.FAILED], int)
    assert_type(board.failures()[0].cause, str)
    assert_type(board.history("a")[0].verb, str)
    assert_type(board.check().ok, bool)


async def from_asyncio() -> None:
    assert_type(await board.aio.claim_next("ada", wait=5), Task | None)
    assert_type(await board.aio.update("a", max_retries=2), Task)
    await board.aio.retry_many(parnet_id="job")  # type: ignore


app = swarm.App("board")


@app.task(max_retries=2)
def size(path: Path) -> int:
    return path.stat().st_size


@app.task
async def fetch(url: str, *, retries: int = 0) -> bytes:
    return url.encode() * retries


@app.task(cron="0 3 * * *", timezone="Europe/Paris")
def total(sizes: list[int] | None = None) -> float:
    return sum(sizes or [])


def call_functions() -> None:
    assert_type(size(Path("a")), int)
    assert_type(size.submit(Path("a")).result(timeout=60), int)
    assert_type(fetch.submit("a", retries=1), swarm.Handle[bytes])
    assert_type(size.options(run_at=datetime.now(UTC)).submit(path=Path("a")).result(), int)
    sizes = size.map(Path().glob("*"), job="sizes")
    assert_type(sizes.results(), list[int])
    assert_type([handle.result() for handle in sizes.as_completed()], list[int])
    assert_type(total.submit(sizes).result(), float)

    size("a")  # type: ignore
    size.submit("a")  # type: ignore
    size.submit()  # type: ignore
    size.submit(pth=Path("a"))  # type: ignore
    size.as_task(1)  # type: ignore
    size.map([1, 2])  # type: ignore
    size.options(priorty=1)  # type: ignore
    fetch.submit("a", retries="twice")  # type: ignore
    size.submit(Path("a")).result().upper()  # type: ignore


async def await_functions() -> None:
    assert_type(await fetch("a"), bytes)
    assert_type(await fetch.submit("a"), bytes)
    assert_type(await fetch.map(["a", "b"]), list[bytes])


@app.step
def draft(topic: str) -> str:
    return topic


@app.step(name="review")
async def check(text: str) -> bool:
    return bool(text)


async def long_task() -> None:
    assert_type(await check(draft("bees")), bool)
    assert_type(swarm.ask("Go on?", choices=["yes", "no"]), str)
    assert_type(swarm.ask("Go on?", timeout="1d"), str | None)
    swarm.sleep(timedelta(days=1))
    assert_type(board.steps("id"), list[swarm.Step])

    draft(1)  # type: ignore
    swarm.ask("Go on?", default="no")  # type: ignore
