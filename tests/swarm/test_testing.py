import asyncio
from datetime import date, timedelta

import pytest

from swarm import (
    App,
    FinalError,
    InvalidInput,
    InvalidState,
    RetryLater,
    Task,
    TaskStatus,
    current_task,
)
from swarm.testing import FakeClock, call_handler, run_inline, temporary_board


def test_a_temporary_board_follows_its_clock_and_is_deleted():
    clock = FakeClock(1000.0)
    with temporary_board(claim_timeout=10, clock=clock) as board:
        board.post(Task(task_type="work"))
        assert board.claim_next("ada").claimed_at == 1000.0
        assert board.claim_next("bob") is None
        clock.advance(10)
        assert board.claim_next("bob")
    assert not board.storage_path.exists()


def test_run_inline_follows_the_graph_in_this_process(board):
    seen = []

    def split(task):
        current_task().follow_up(Task(task_id="sum", task_type="sum", depends_on=["split"]))
        return 21

    def add(task):
        seen.append(current_task().dependency_results())

    board.post_many([Task(task_id="split", task_type="split"), Task(task_type="other")])
    ran = run_inline(board, {"split": split, "sum": add})
    assert [task.task_id for task in ran] == ["split", "sum"]
    assert seen == [{"split": 21}]


def test_run_inline_leaves_backoff_to_the_clock(board, clock):
    handlers = {"work": lambda task: 1 / len(task.attempts)}
    board.post(Task(task_type="work", max_retries=1, retry_delay=60))
    assert [task.status for task in run_inline(board, handlers)] == [TaskStatus.PENDING]
    clock.advance(60)
    assert [task.result for task in run_inline(board, handlers)] == [1.0]


def test_one_handler_is_called_with_a_working_context(board):
    async def handler(task):
        context = current_task()
        context.progress(0.5)
        context.note("halfway")
        context.follow_up(Task(task_id="next", task_type="work"))
        return task.payload["n"] + context.dependency_results()["before"]

    task = Task(task_id="a", task_type="work", payload={"n": 1}, run_at=4e9, action="deploy")
    assert call_handler(handler, task, dependency_results={"before": 2}, board=board) == 3
    assert board.get("a").notes[0].text == "halfway"
    assert board.get("next")


@pytest.mark.parametrize("error", [KeyError("n"), RetryLater(5), FinalError("no")])
def test_a_called_handler_raises_as_itself(error):
    def handler(task):
        raise error

    with pytest.raises(type(error)) as caught:
        call_handler(handler)
    assert caught.value is error


def test_a_function_of_an_app_is_called_with_its_types(tmp_path):
    @App(tmp_path / "unused").task
    def tomorrow(day: date) -> date:
        current_task().progress(1)
        return day + timedelta(1)

    assert call_handler(tomorrow, {"day": date(2030, 1, 1)}) == date(2030, 1, 2)
    with pytest.raises(InvalidInput, match="no parameter 'dya'"):
        call_handler(tomorrow, {"dya": date(2030, 1, 1)})
    assert call_handler(tomorrow, tomorrow.as_task(date(2030, 1, 2))) == date(2030, 1, 3)
    assert not (tmp_path / "unused").exists()


def test_a_function_that_is_called_directly_can_report_to_no_task(tmp_path):
    app = App(tmp_path / "unused")

    @app.task
    def plain(use):
        current_task().progress(0.5)
        current_task().note("halfway")
        return use(current_task())

    @app.task
    async def awaited():
        await asyncio.sleep(0)
        return current_task().wait_cancelled(0)

    assert (plain(lambda context: context.cancelled), asyncio.run(awaited())) == (False, False)
    for use in (lambda it: it.task, lambda it: it.dependency_results(), lambda it: it.follow_up()):
        with pytest.raises(InvalidState, match=r"called directly.*call_handler"):
            plain(use)
    with pytest.raises(InvalidState, match="only inside a handler"):
        current_task()


def test_an_app_goes_back_to_its_own_board_after_a_temporary_one(tmp_path):
    app = App(tmp_path / "own")
    double = app.task(task_type="double")(lambda n: 2 * n)
    for n in range(2):
        with temporary_board() as app.board:
            handle = double.submit(n)
            run_inline(app.board, app.handlers())
            assert handle.result() == 2 * n
    assert not (tmp_path / "own").exists()
    double.submit(3)
    assert (app.board.storage_path, len(app.board.list_all())) == (tmp_path / "own", 1)
