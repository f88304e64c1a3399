"""Steps and subtasks in real worker processes."""

import itertools
from collections import Counter

import pytest

from swarm import TaskStatus
from tests.support import until
from tests.swarm.steps import long_tasks as tasks


@pytest.fixture
def app(live_board):
    with tasks.app._moved_to(live_board):
        yield tasks.app


@pytest.fixture
def runs(tmp_path):
    return lambda: Counter((tmp_path / "log").read_text().splitlines())


def workers(app, processes=1, **options):
    return app.workers(processes, start_method="fork", **options)


def test_a_kill_at_any_boundary_repeats_only_the_step_that_was_not_stored(app, runs):
    steps = {1: "a", 2: "b", 6: "a"}  # by commit; the others are two subtasks and a sleep
    kills = list(itertools.product(range(1, 7), ("before", "after")))
    with workers(app):
        handles = [tasks.doomed.submit(*kill) for kill in kills]
    for (commit, when), handle in zip(kills, handles, strict=True):
        name, lost = f"{commit} {when}", steps.get(commit) if when == "before" else None
        assert handle.result(0)[:3] == [f"{name} {what}".upper() for what in "aba"]
        assert handle.task.lost_claims == 1
        assert (runs()[f"{name} a"], runs()[f"{name} b"]) == (2 + (lost == "a"), 1 + (lost == "b"))
        assert runs()[f"leaf {commit}"] == 4  # two for each of the two tasks


@pytest.mark.parametrize("options", [{}, {"max_tasks_per_process": 2}])
def test_recursion_finishes_on_one_process_and_nothing_runs_twice(app, runs, options):
    with workers(app, **options):
        assert tasks.fibonacci.submit(5).result(60) == 5
    assert runs().total() == 15


def test_the_boards_own_waits_lend_their_place(app):
    with workers(app):
        assert tasks.board_depth.submit(4).result(60) == 4


@pytest.mark.parametrize("concurrency", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_async_recursion_finishes(app, runs, concurrency):
    with workers(app, concurrency=concurrency):
        assert tasks.async_depth.submit(33).result(60) == 33  # more than a default pool has
        assert tasks.blocking_depth.submit(2).result(60) == 2
    assert runs().total() == 34


@pytest.mark.parametrize(
    ("count", "width"), [(10, 10), pytest.param(1000, 2, marks=pytest.mark.slow)]
)
def test_waiting_parents_share_a_process(app, runs, count, width):
    job = tasks.parent.map(range(count), itertools.repeat(width), job="parents")
    with workers(app):
        results = job.results(110)
    assert len({tuple(result) for result in results}) == 1
    assert runs().total() == count * (1 + width)


def test_parents_beyond_the_limit_leave_their_process_and_come_back(app, runs, monkeypatch):
    monkeypatch.setattr("swarm.worker.runner.loop.MOST_LENDERS", 2)
    job = tasks.parent.map(range(6), itertools.repeat(2), job="parents")
    with workers(app, batch=1):
        assert [total for _, total in job.results(60)] == [1] * 6
    assert [runs()[f"parent {n}"] for n in range(6)] == [1, 1, 2, 2, 2, 2]
    assert (runs()["leaf 0"], runs()["leaf 1"]) == (6, 6)


def test_cancelling_a_running_parent_stops_its_subtask(app, tmp_path):
    with workers(app):
        handle = tasks.waiter.submit(tmp_path / "gate")
        until(lambda: app.board.counts()[TaskStatus.IN_PROGRESS] == 2)
        assert "waits for its subtasks 'gated-" in app.board.why(handle.task_id)
        handle.cancel()
        assert app.board.counts()[TaskStatus.CANCELLED] == 2
        assert tasks.leaf.submit(1).result(60) == 1


def test_the_main_thread_runs_tasks_again_once_it_is_free(app, tmp_path):
    with workers(app):
        assert tasks.waiter.submit(tmp_path).result(60) is False
        assert tasks.gated.submit(tmp_path).result(60) is True


def test_a_worker_that_stops_gives_back_the_parents_that_wait(app, runs, tmp_path):
    with workers(app, drain=False, types=["waiter"]):
        handle = tasks.waiter.submit(tmp_path)
        until(lambda: "subtasks" in app.board.why(handle.task_id))
    assert (handle.task.status, handle.task.failures) == (TaskStatus.PENDING, 0)
    with workers(app):
        handle.result(60)
    assert len(app.board.list_all()) == 2


@pytest.mark.slow
def test_a_parent_pays_for_neither_the_time_nor_the_crashes_of_its_subtasks(app):
    with workers(app):
        assert tasks.hasty.submit().exception(60) is None
        assert "lost its claim 3 times" in tasks.survivor.submit().result(60)
