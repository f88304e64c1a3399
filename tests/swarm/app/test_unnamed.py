"""An unnamed map runs every input once, and not at all once nobody can collect it."""

import pytest

from swarm import TaskStatus, WaitTimeout
from swarm._queries.endings import Endings


@pytest.fixture
def same(app):
    @app.task
    def same(n: int) -> int:
        return n

    return same


def statuses(job):
    return {handle.task.status for handle in job}


def test_a_block_that_raises_cancels_the_unnamed_maps_that_it_would_wait_for(app, same, work):
    app.board.pause()
    earlier = same.map([1])
    with pytest.raises(KeyboardInterrupt), app.workers(1):
        jobs = same.map([2]), same.map([3], job="named")
        raise KeyboardInterrupt
    assert statuses([*earlier, *jobs[0]]) == {TaskStatus.CANCELLED}
    app.board.unpause()
    assert [task.result for task in work()] == [3]


def test_an_interrupted_wait_cancels_the_map_and_another_takes_it_up(same, work, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    job = same.map([1, 2])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Endings, "take", interrupt)
        job.results()
    assert work() == []
    stream = job.as_completed()
    work()
    assert [handle.result() for handle in stream] == [1, 2]


def test_a_map_whose_waiting_caller_has_gone_does_not_run(app, same, work):
    job = same.map([1, 2])
    app.board.mark_done(job[0].task_id, 1)
    assert next(job.as_completed()).result() == 1
    assert app.board.workers() == []
    job._map.tie._run.close()  # as the death of its process does
    assert (work(), job[1].task.status) == ([], TaskStatus.CANCELLED)


def test_a_map_that_is_left_to_other_workers_runs(app, same, work):
    same.map([1])
    with pytest.raises(WaitTimeout):
        same.map([2]).wait(timeout=0)
    with app.workers(1, drain=False, labels="other"):
        same.map([3])
    assert [task.result for task in work()] == [1, 2, 3]
