import os
import threading
import time

import pytest

from swarm import RetryLater, Task, WaitTimeout
from swarm._operations import waiting
from swarm._queries import standstill
from swarm.app.waiting import Wait
from swarm.task_board import store_of


def cause(board, *awaited):
    found = standstill.why(store_of(board), awaited or None)
    return found and (found.kind, found.task_id)


def test_the_cause_of_a_standstill_is_found_upstream(board, clock):
    assert cause(board) is None
    board.post(Task(task_id="a", task_type="t", resources=["api"], run_at=clock() + 5))
    board.post(Task(task_id="b", task_type="u", depends_on=["a"]))
    assert cause(board, "b") == cause(board) == ("delay", "a")
    clock.advance(6)
    assert cause(board, "b") == ("no_worker", "a")
    with board.presence("ada") as run:
        assert cause(board, "b") == ("not_taken", "a")
        run.announce(resting={"reason": "an outage", "until": None})
        assert cause(board, "b") == ("resting", "a")
    board.pause(types="t")
    assert cause(board, "b") == ("pause", "a")
    board.unpause(types="t")
    board.post(Task(task_id="other", task_type="v", resources=["api"]))
    other = board.claim("other", "bob")
    assert (cause(board, "b"), cause(board)) == (("limit", "a"), None)
    board.complete(other)
    claimed = board.claim("a", "bob")
    assert cause(board, "b") is None
    board.fail(claimed, "no")
    assert cause(board, "b") == cause(board) == ("stuck", "b")


def test_a_full_disk_is_a_cause(board, monkeypatch):
    full = os.statvfs_result((4096, 4096, 1000, 0, 0, 100, 50, 50, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: full)
    assert cause(board) == ("disk", None)


def test_a_wait_says_once_why_nothing_moves(app, monkeypatch, capsys):
    @app.task
    def work() -> None: ...

    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0)
    wait = Wait(app.board, [work.submit().task_id])
    assert wait.step(0) == wait.step(0) == []
    app.board.pause(reason="lunch")
    wait.step(0)
    first, second = capsys.readouterr().err.splitlines()
    assert "has no worker" in first
    assert "paused: lunch" in second
    with pytest.raises(WaitTimeout, match="paused: lunch"):
        work.submit().result(timeout=0)


def test_the_end_of_a_block_says_why_it_waits(app, monkeypatch):
    @app.task
    def work() -> None: ...

    said = []
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(waiting, "say", lambda line: (said.append(line), app.board.unpause()))
    app.board.pause()
    with app.workers(1):
        handle = work.submit()
    assert handle.done()
    assert "the board is paused" in said[0]


def test_a_block_does_not_wait_for_what_is_put_off_for_long(app):
    @app.task(max_retries=1, retry_delay=3600)
    def flaky() -> None:
        raise ValueError

    @app.task
    def snooze(resource: str | None) -> None:
        raise RetryLater(3600, resource=resource)

    @app.task
    def step(after: None = None) -> None: ...

    app.board.set_limit("slow", rate="1/h")
    with app.workers(1):
        rests = snooze.options(resources=["api"]).submit("api")
        put_off = [flaky.submit(), snooze.submit(None), step.submit(rests)]
        put_off.append(step.options(resources=["api"]).submit())
        first, second = step.options(resources=["slow"]).map([None, None])
    assert first.done()
    assert not any(handle.done() for handle in [*put_off, second])


def test_a_block_ends_though_ticks_and_what_they_post_never_run_out(app):
    @app.task
    def child() -> None:
        time.sleep(0.02)

    @app.task(every=0.001)
    def tick() -> None:
        for _ in range(3):
            child.submit()

    alarm = threading.Timer(60, lambda: app.board.unschedule("tick"))
    alarm.start()
    with app.workers(1):
        tick.submit().result()
    alarm.cancel()
    assert [each.name for each in app.board.schedules()] == ["tick"]
    assert app.board.pauses() == []
