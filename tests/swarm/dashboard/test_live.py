"""Frames, and the digests behind them."""

import asyncio
import json
import math
from types import SimpleNamespace

import pytest

from swarm import Task
from swarm._queries import activity
from swarm._queries.activity import Activity
from swarm._storage import listing
from swarm.agents.live_replies import LiveReplies
from swarm.dashboard import live, panels
from swarm.dashboard.live import Broadcast, Monitor
from swarm.errors import StorageError
from swarm.messaging import EventBus
from swarm.task_board import store_of
from tests.support import until
from tests.swarm.dashboard.rig import replying


def frame_with(socket, name):
    return until(lambda: name in (frame := json.loads(socket.recv(60))) and frame)


def charts(digest):
    digest.advance()
    while digest.is_behind:
        digest.advance()
    return digest.charts()["spans"]


def total(span, name):
    return sum(bucket[name] for bucket in span["buckets"])


def test_a_page_gets_everything_and_then_what_changes(board, client):
    with client.live() as socket:
        whole = set(frame_with(socket, "summary"))
        board.post(Task(task_type="t"))
        update = frame_with(socket, "summary")
    assert update["summary"]["counts"]["PENDING"] == 1
    assert "feed" in whole - set(update)
    board.post(Task(task_type="t"))
    with client.live() as socket:
        frame = frame_with(socket, "summary")
        assert set(frame) == whole
        while frame["summary"]["counts"]["PENDING"] != 2:
            frame = frame_with(socket, "summary")


def test_a_stalled_page_delays_no_other_and_skips_ahead(board):
    class Page:
        def __init__(self):
            self.frames, self.reading = asyncio.Queue(), asyncio.Event()

        async def accept(self):
            pass

        async def receive(self):
            await asyncio.Future()

        async def send_text(self, text):
            await self.reading.wait()
            if summary := json.loads(text).get("summary"):
                self.frames.put_nowait(summary["counts"]["PENDING"])

    async def scenario():
        monitor, quick, stalled = Monitor(board, False), Page(), Page()
        broadcast = Broadcast(monitor)
        quick.reading.set()
        running = asyncio.gather(broadcast.run(), *map(broadcast.serve, (quick, stalled)))
        for count in range(3):
            assert await quick.frames.get() == count
            if count < 2:
                board.post(Task(task_type="t"))
                monitor.hurry()
        stalled.reading.set()
        assert [await stalled.frames.get(), await stalled.frames.get()] == [0, 2]
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)

    asyncio.run(scenario())


@pytest.mark.parametrize(("seconds", "second_frame"), [(0, "{}"), (math.inf, "{'a': 2}")])
def test_a_frame_without_news_is_sent_only_after_a_silence(monkeypatch, seconds, second_frame):
    monkeypatch.setattr(live, "_FRAME_SECONDS", 0)
    monkeypatch.setattr(live, "_EMPTY_FRAME_SECONDS", seconds)
    values = iter([1, 1, 1])

    async def at_once():
        pass

    async def scenario():
        frames = asyncio.Queue()
        monitor = SimpleNamespace(
            refresh=lambda: {"a": next(values, 2)},
            frame=lambda changed: str(changed).encode(),
            wait_for_change=at_once,
        )
        page = SimpleNamespace(accept=at_once, receive=asyncio.Future, send_text=frames.put)
        broadcast = Broadcast(monitor)
        running = asyncio.gather(broadcast.run(), broadcast.serve(page))
        assert [await frames.get(), await frames.get()] == ["{'a': 1}", second_frame]
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)

    asyncio.run(scenario())


def test_a_panel_that_fails_is_reported_and_recovers(board, monkeypatch):
    faults = [StorageError("the disk is gone")]

    def limits(store):
        if faults:
            raise faults.pop()

    monkeypatch.setattr(panels, "limits", limits)
    monitor = Monitor(board, False)
    shown = monitor.refresh()
    assert (shown["problem"], "feed" in shown) == (b'"the disk is gone"', True)
    monitor.hurry()
    assert monitor.refresh()["problem"] == b"null"


def test_activity_counts_each_change_once_however_it_is_read(board, clock, monkeypatch):
    def work(count):
        board.post_many(Task(task_type="t") for _ in range(count))
        board.complete_many((task, None) for task in board.claim_many("ada", count))

    monkeypatch.setattr(activity, "_STEP", 16)
    for count, pause in ((3, 90_000), (5, 3600), (40, 1)):
        work(count)
        clock.advance(pause)
    digest = Activity(store_of(board))
    digest.advance()
    work(50)
    done = {name: total(span, "completed") for name, span in charts(digest).items()}
    assert done == {"15m": 90, "2h": 95, "24h": 95}
    clock.advance(90_000)
    assert not any(span["buckets"] or span["lanes"] for span in charts(digest).values())


def test_activity_has_waits_and_who_ran_what(board, clock):
    began = clock()
    board.post(Task(task_id="a", task_type="t", created_at=began - 50, run_at=began + 10))
    clock.advance(17)
    task = board.claim_next("ada")
    clock.advance(30)
    board.fail(task, "boom")
    clock.advance(30)
    board.retry("a")
    board.cancel("a")  # it ends no claim, and so draws nothing
    span = charts(Activity(store_of(board)))["15m"]
    assert span["lanes"] == {"ada": [(began + 17, began + 47, "a", "failed", False)]}
    assert (span["buckets"][0]["median"], total(span, "failed")) == (7, 1)


def test_a_reply_shows_while_it_is_written(live_board):
    replies = LiveReplies(store_of(live_board))
    EventBus(live_board).publish("streaming:update", ["not", "an", "event"])
    with replying(live_board, "ada", "Hello", " there."):
        (reply,) = until(lambda: [each for each in replies.latest() if each["text"]])
        assert (reply["agent_id"], reply["text"], reply["status"]) == ("ada", "Hello", "writing")
    (reply,) = replies.latest()
    assert (reply["text"], reply["status"]) == ("Hello there.", "completed")


def test_a_reply_whose_run_has_ended_is_interrupted(live_board):
    replies = LiveReplies(store_of(live_board))
    with replying(live_board, "ada", "Hello"):
        until(replies.latest)
        (lock,) = (live_board.storage_path / ".board/workers").iterdir()
        lock.unlink()
        assert replies.latest()[0]["status"] == "interrupted"


def test_the_first_frame_parses_few_of_many_large_tasks_and_counts_all(board, monkeypatch):
    board.post_many(Task(task_type="t", description="x" * 70_000) for _ in range(20))
    board.complete_many((task, None) for task in board.claim_many("ada", 20))
    parsed, load = [], listing.load
    monkeypatch.setattr(listing, "load", lambda data: parsed.append(data) or load(data))
    span = json.loads(Monitor(board, False).refresh()["activity"])["spans"]["15m"]
    assert (len(parsed), sum(each["completed"] for each in span["buckets"])) == (4, 20)
    assert list(span["lanes"]) == ["ada"]
