"""Subtasks in one thread. test_workers.py has them in processes."""

import asyncio
from collections import Counter

import pytest

import swarm
from swarm import TaskFailed, TaskStatus


@pytest.fixture
def leaf(app, calls):
    @app.task
    def leaf(n: int) -> int:
        calls.append(n)
        return n

    return leaf


def statuses(app):
    return Counter((task.task_type, task.status.value) for task in app.board.list_all())


def test_they_are_posted_once_however_often_their_parent_starts(app, work, leaf, calls, clock):
    @app.task
    def parent():
        leaf.submit(0)  # nobody waits for this one
        posted = [leaf.submit(1), leaf.submit(1), *leaf.map([2, 2]), *leaf.map(iter([3]))]
        for _ in range(2):
            swarm.sleep("1d")
        return [handle.result() for handle in posted]

    handle = parent.submit()
    for _ in range(3):
        work()
        clock.advance(86_400)
        if not handle.done():
            app.board.prune(0)
    assert (handle.result(0), sorted(calls)) == ([1, 1, 2, 2, 3], [0, 1, 1, 2, 2, 3])
    app.board.prune(0)
    assert app.board.list_all() == []


def test_a_named_map_is_rerun_once_by_a_task_that_starts_twice(app, work, clock):
    now = app.task(task_type="now")(lambda _: swarm.current_task().task.started_at)

    @app.task
    def parent():
        results = now.map([0], job="named", rerun=True).results()
        swarm.sleep(5)
        return results

    began, handle = clock(), parent.submit()
    work()
    clock.advance(5)
    work()
    assert handle.result(0) == [began]


@pytest.mark.parametrize("options", [{"job": "n"}, {"job": "n", "chunk": 2}, {"chunk": 2}])
def test_a_map_is_kept_until_its_parent_has_completed(app, work, leaf, calls, clock, options):
    @app.task
    def parent():
        results = leaf.map([1, 2, 3], **options).results()
        swarm.sleep("1d")
        return results

    handle = parent.submit()
    work()
    clock.advance("1d")
    assert app.board.prune(0).tasks == 0
    work()
    assert (handle.result(0), sorted(calls)) == ([1, 2, 3], [1, 2, 3])
    app.board.prune(0)
    assert app.board.list_all() == []


def test_the_boards_own_waits_run_the_tasks_and_end_for_stuck_ones(app, work, leaf):
    asking = app.task(task_type="asking")(lambda: swarm.ask("Well?"))

    @app.task
    def parent():
        board = swarm.current_task().board
        tasks = board.wait(board.post_many([leaf.as_task(1), asking.as_task()]))
        with pytest.raises(swarm.InvalidState, match="would wait for itself"):
            board.wait()
        with pytest.raises(swarm.WaitTimeout):
            board.wait(board.post(swarm.Task(task_type="unserved")), 0.01)
        return [task.status.value for task in tasks]

    handle = parent.submit()
    work()
    assert handle.result(0) == ["COMPLETED", "HELD"]


def test_a_parent_runs_its_subtasks_and_is_not_run_again(app, work, calls):
    @app.task
    def fibonacci(n: int) -> int:
        calls.append(n)
        return n if n < 2 else sum(fibonacci.map([n - 1, n - 2]).results())

    handle = fibonacci.submit(5)
    assert len(work()) == 15
    assert (handle.result(0), len(calls)) == (5, 15)


def test_recursion_deeper_than_the_stack_finishes(app, work):
    @app.task
    def depth(n: int) -> int:
        return depth.submit(n - 1).result() + 1 if n else 0

    handle = depth.submit(50)
    work()
    assert handle.result(0) == 50


def test_an_async_parent_awaits_them(app, work, leaf):
    @app.task
    async def parent():
        return await asyncio.gather(leaf.submit(1), leaf.map([2, 3]))

    handle = parent.submit()
    assert len(work()) == 4
    assert handle.result(0) == [1, [2, 3]]


def test_a_retry_runs_only_the_subtasks_that_have_no_result(app, work, calls):
    @app.task
    def flaky(n):
        calls.append(n)
        return 1 // (n or calls.count(0) > 2)

    @app.task(max_retries=1, retry_delay=0)
    def parent():
        return flaky.map([1, 0]).results()

    handle = parent.submit()
    work()
    assert ("ZeroDivisionError" in handle.exception(0).error, calls) == (True, [1, 0, 0])
    app.board.retry(handle.task_id)
    work()
    assert (handle.result(0), calls) == ([1, 1], [1, 0, 0, 0])


@pytest.fixture
def family(app):
    """A grandparent and a parent, over a task that asks and then fails if the answer is no."""

    @app.task
    def child():
        assert swarm.ask("Go on?") == "yes"

    @app.task
    def parent():
        child.options(run_at=4e9).submit()  # nobody waits for this one
        try:
            return child.submit().result()
        except TaskFailed:
            return "caught"

    return app.task(task_type="top")(lambda: parent.submit().result())


def test_parents_leave_while_a_subtask_waits_for_a_person(app, work, family):
    handle = family.submit()
    work()
    (held,) = app.board.iter_tasks(status=TaskStatus.HELD)
    assert f"stuck behind {held.task_id!r}" in app.board.why(handle.task_id)
    app.board.resume(held.task_id, "no")
    work()
    assert handle.result(0) == "caught"
    assert (handle.task.depends_on, handle.task.wait_for) == ([], "completed")


def test_cancelling_reaches_the_awaited_subtasks_and_retrying_revives_them(app, work, family):
    handle = family.submit()
    work()
    handle.cancel()
    cancelled = {(name, "CANCELLED"): 1 for name in ("top", "parent", "child")}
    assert statuses(app) == {**cancelled, ("child", "PENDING"): 1}
    app.board.retry(handle.task_id)
    work(answers={"Go on?": "yes"})
    assert handle.result(0) is None


def test_a_parent_gives_up_a_resource_that_its_subtask_needs(app, work):
    @app.task(resources=["gpu"])
    def count(n: int) -> int:
        return count.submit(n - 1).result() + 1 if n else 0

    handle = count.submit(2)
    work()
    assert handle.result(0) == 2


def test_a_parent_leaves_while_its_subtask_sleeps(app, work, clock):
    child = app.task(task_type="child")(lambda: swarm.sleep(5))
    handle = app.task(task_type="parent")(lambda: [child.submit().result()]).submit()
    work()
    assert statuses(app) == {("parent", "PENDING"): 1, ("child", "PENDING"): 1}
    clock.advance(5)
    work()
    assert handle.result(0) == [None]
