import asyncio
import pickle
from traceback import format_exception

import pytest

from swarm import (
    App,
    InvalidInput,
    NotFound,
    SwarmAgent,
    TaskCancelled,
    TaskFailed,
    TaskStuck,
    WaitTimeout,
)


@pytest.fixture
def invert(app):
    @app.task
    def invert(n: float) -> float:
        return 1 / n

    return invert


def test_a_failure_carries_the_remote_traceback(invert, work):
    handle = invert.submit(0)
    work()
    with pytest.raises(TaskFailed, match="ZeroDivisionError") as caught:
        handle.result()
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert "".join(format_exception(error)).count("return 1 / n") == 1
    assert handle.done()


def test_a_cancelled_task_says_so(invert):
    handle = invert.submit(1)
    assert (handle.done(), handle.cancel(), handle.cancel()) == (False, True, False)
    with pytest.raises(TaskCancelled):
        handle.result()


def test_a_stuck_task_raises_and_says_why(app, invert, work):
    first = invert.submit(0)
    second, held = invert.submit(first), invert.submit(1)
    app.board.hold(held.task_id, "Which currency?")
    work()
    with pytest.raises(
        TaskStuck, match=f"finish: it is stuck behind '{first.task_id}'[^;]*FAILED$"
    ):
        second.result()
    with pytest.raises(TaskStuck, match="Which currency"):
        asyncio.run(asyncio.wait_for(held, 60))


def test_a_timeout_says_what_keeps_the_task(invert):
    with pytest.raises(WaitTimeout, match="ready to be claimed"):
        invert.submit(1).result(timeout=0)


def test_a_bad_timeout_is_refused_although_the_task_has_ended(invert, work):
    handle = invert.submit(1)
    work()
    with pytest.raises(InvalidInput, match="not a length of time"):
        handle.result(timeout="soon")


def test_another_app_finds_a_task_by_its_id(app, invert, work):
    task_id = invert.submit(4).task_id
    work()
    other = App(app.board.storage_path)
    assert other.handle(task_id).result() == 0.25
    with pytest.raises(NotFound):
        other.handle("nothing")


def test_handles_and_jobs_can_be_awaited(app, invert):
    async def main():
        job = invert.map([1, 2])
        streamed = [await handle async for handle in job.as_completed()]
        return await asyncio.gather(invert.submit(4), job), sorted(streamed)

    with app.workers(1):
        assert asyncio.run(main()) == ([0.25, [1, 0.5]], [0.5, 1])


def test_a_timeout_says_so_if_no_worker_is_there(app, invert):
    handle = invert.submit(1)
    with pytest.raises(WaitTimeout, match="has no worker"):
        handle.result(timeout=0)
    for start in (
        lambda: app.workers(1, labels="x"),
        lambda: SwarmAgent("ada", app.board, presence=True),
    ):
        with start(), pytest.raises(WaitTimeout) as caught:
            handle.result(timeout=0)
        assert "has no worker" not in str(caught.value)


def test_the_name_of_a_job_is_not_taken_for_a_mistyped_id(app, invert):
    invert.map([1], job="sweep")
    with pytest.raises(NotFound, match="'sweep' is a job"):
        app.board.why("sweep")
    with pytest.raises(NotFound, match="no task has the id"):
        app.board.why("swep")
