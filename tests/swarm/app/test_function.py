import asyncio
import json
from datetime import date
from pathlib import Path

import pytest

from swarm import App, InvalidInput, Task, TaskFailed, TaskStatus, current_task


def identity(app, annotation):
    def same(value):
        return value

    same.__annotations__ = {"value": annotation, "return": annotation}
    return app.task(same)


def test_the_file_is_readable_and_names_no_code(app):
    @app.task(max_retries=2, resources=["api"])
    def scan(path: Path, depth: int = 1): ...

    handle = scan.options(priority=1).submit(Path("a.py"))
    stored = json.loads((app.board.storage_path / f"{handle.task_id}.json").read_text())
    wanted = {"task_type": "scan", "payload": {"path": "a.py"}, "priority": 1, "max_retries": 2}
    assert stored.items() >= wanted.items()
    assert scan.submit(Path("b.py")).task.priority == 5


def test_every_kind_of_parameter_is_served(app, work):
    @app.task
    def call(
        a: int, /, b: date = date(2000, 1, 1), *rest: Path, self: int = 3, **more: date
    ) -> str:
        return repr((a, b, rest, self, more))

    day = date(2030, 1, 2)
    calls = [((1,), {}), ((1, day, Path("p")), {"self": 4, "z": day}), ((1,), {"self": 5})]
    handles = [call.submit(*args, **kwargs) for args, kwargs in calls]
    work()
    assert [h.result() for h in handles] == [call(*args, **kwargs) for args, kwargs in calls]
    with pytest.raises(InvalidInput, match="missing a required argument: 'a'"):
        call.submit()


def test_an_async_function_runs_as_a_task_and_directly(app, work):
    @app.task
    async def double(n: int) -> int:
        """Twice n."""
        return 2 * n

    handle = double.submit(2)
    work()
    assert (handle.result(), asyncio.run(double(3)), double.__doc__) == (4, 6, "Twice n.")


def test_a_wrong_result_or_payload_fails_without_retries(app, work):
    @app.task(max_retries=5)
    def count(n: int) -> int:
        return "none"

    handles = [count.submit(1)]
    for payload in ({"n": "x"}, {}, {"n": 1, "m": 2}):
        handles.append(app.handle(app.board.post(Task(task_type="count", payload=payload))))
    work()
    complaints = ("the result of count", "argument n of", "needs the argument", "no parameter 'm'")
    for handle, complaint in zip(handles, complaints, strict=True):
        assert complaint in handle.exception(0).error


def test_results_reach_the_functions_that_wait_for_them(app, work):
    @app.task
    def day(n: int) -> date:
        return date(2030, 1, n)

    @app.task
    def gather(one, job: list[date], mixed: dict[str, list[date]]) -> str:
        return repr((one.day, [d.day for d in job], [d.day for d in mixed["k"]]))

    first = day.submit(1)
    handle = gather.submit(first, day.map([3, 2, 3], job="j"), {"k": [date(2030, 1, 9), first]})
    assert len(handle.task.depends_on) == 3
    assert handle.arguments["one"] == first
    work()
    assert handle.result() == "(1, [3, 2, 3], [9, 1])"


def test_a_reduce_that_waits_for_endings_is_given_the_failures(app, work):
    @app.task
    def invert(n: int) -> float:
        return 1 / n

    @app.task(wait_for="ended")
    def bearing(shares: list[float | TaskFailed]) -> list[str]:
        return [share.error if isinstance(share, TaskFailed) else str(share) for share in shares]

    @app.task(wait_for="ended")
    def unprepared(shares: list[float]): ...

    job = invert.map([2, 0])
    handles = bearing.submit(job), unprepared.submit(job)
    work()
    assert handles[0].result() == ["0.5", "ZeroDivisionError: division by zero"]
    assert "| TaskFailed" in handles[1].exception().error


def test_a_unique_call_gives_the_waiting_tasks_handle(app):
    @app.task
    def reindex(): ...

    once = reindex.options(unique="all")
    assert once.submit() == once.submit() != reindex.submit()


def test_a_call_can_be_a_follow_up(app, work):
    @app.task
    def countdown(n: int):
        if n:
            current_task().follow_up(countdown.as_task(n - 1))

    countdown.submit(2)
    assert [(task.payload["n"], task.status) for task in work()] == [
        (n, TaskStatus.COMPLETED) for n in (2, 1, 0)
    ]


def test_a_schedule_is_declared_when_the_functions_are_served(board, clock):
    from swarm.testing import run_inline

    app = App(board)

    @app.task(every=60)
    def tick() -> str:
        return "tock"

    handlers = app.handlers()
    clock.advance(61)
    assert [task.result for task in run_inline(board, handlers)] == ["tock"]


def generator():
    yield 1


def opaque(connection: asyncio.Lock): ...


def unknown(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "complaint"),
    [(generator, "is a generator"), (opaque, "argument connection"), (unknown, "'Missing'")],
)
def test_a_function_that_cannot_be_served_is_refused_at_start(app, function, complaint):
    app.task(function)
    with pytest.raises(InvalidInput, match=complaint), app.workers(1):
        pytest.fail("the block must not begin")


def test_slips_in_registering_are_named(app):
    with pytest.raises(InvalidInput, match="'retries' is not an option"):
        app.task(retries=2)(opaque)
    with pytest.raises(InvalidInput, match="priority"):
        app.task(priority=-1)(opaque)
    with pytest.raises(InvalidInput, match="by keyword"):
        app.task("name")
    with pytest.raises(InvalidInput, match="has no name"):
        app.task(lambda: 1)
    app.task(opaque)
    app.task(opaque)  # again, as a notebook's cell does
    with pytest.raises(InvalidInput, match="belongs to"):
        app.task(task_type="opaque")(generator)


def test_making_an_app_makes_no_board(tmp_path):
    App(tmp_path / "board").task(opaque)
    assert not (tmp_path / "board").exists()


def test_returning_a_handle_fails_in_place_of_waiting_for_it(app, work):
    same = identity(app, int)

    @app.task
    def outer():
        return same.submit(1)

    handle = outer.submit()
    work()
    assert "return a handle's task_id" in handle.exception(0).error


def test_bytes_beside_a_handle_arrive_unchanged(app, work):
    same = identity(app, list[bytes])

    @app.task
    def first() -> bytes:
        return b"\xff"

    handle = same.submit([b"abcd", first.submit()])
    work()
    assert handle.result(0) == [b"abcd", b"\xff"]


def test_two_closures_of_one_definition_cannot_share_a_type(app):
    identity(app, int)
    with pytest.raises(InvalidInput, match="give one of the two another"):
        identity(app, str)
