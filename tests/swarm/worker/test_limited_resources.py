"""Slots and rates as real workers' handlers and programs meet them."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from swarm._operations import handover
from tests.support import until
from tests.swarm.operations.kit import jobs
from tests.swarm.worker.test_programs import script


@pytest.fixture
def api():
    """A server that refuses a request if it has allowed 5 in the last second. Not yet serving."""
    allowed = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            now = time.monotonic()
            is_allowed = len(allowed) < 5 or now - allowed[-5] >= 1
            if is_allowed:
                allowed.append(now)
            self.send_response_only(200 if is_allowed else 429)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        yield server


def test_forty_requests_through_two_workers_draw_no_refusal(rig, api):
    rig.board.set_limit("api", rate="5/s")
    payload = {"port": api.server_port}
    posted = rig.board.post_many(jobs(40, task_type="fetch", resources=["api"], payload=payload))
    for _ in range(2):
        rig.start("fetch", "--processes", 2)
    threading.Thread(target=api.serve_forever, args=(0.01,)).start()
    try:
        assert [task.result for task in rig.board.wait(posted, timeout=60)] == [200] * 40
    finally:
        api.shutdown()


def test_batches_and_retries_count_as_starts(rig):
    rig.board.set_limit("api", rate="40/s")
    fields = {"task_type": "stamp", "resources": ["api"], "max_retries": 1, "retry_delay": 0}
    rig.board.post_many(jobs(50, **fields))
    rig.drain("stamp", "--processes", 2)
    starts = sorted(map(float, Path("starts").read_text().split()))
    assert len(starts) == 100
    # A busy machine can delay a handler's first line. An uncounted start would leave no gap at all.
    assert min(later - first for first, later in zip(starts, starts[40:], strict=False)) >= 0.75


def test_a_long_handler_counts_against_a_rate_only_when_it_begins(rig):
    rig.board.set_limit("api", rate="1/s")
    posted = rig.board.post_many(jobs(2, task_type="meet", resources=["api"], payload={"count": 2}))
    rig.start("meet", "--processes", 2)
    assert {task.status for task in rig.board.wait(posted, timeout=60)} == {"COMPLETED"}


@pytest.mark.parametrize("caps", [{"concurrent": 2}, {"rate": "100/s"}])
def test_a_shared_resource_is_not_waited_for_as_if_it_were_handed_over(rig, monkeypatch, caps):
    monkeypatch.setattr(handover, "NOTICE_SECONDS", 600)
    rig.board.set_limit("gpu", **caps)
    rig.post("gated", resources=["gpu"])
    rig.start("gated quick", "--processes", 2)
    rig.await_run("gated")
    assert rig.await_end(rig.post("quick", resources=["gpu"])).status == "COMPLETED"


def test_programs_pass_a_slow_one_on_the_free_slot(rig, monkeypatch):
    monkeypatch.setenv("SWARM_SLOT", "inherited")
    rig.board.set_limit("gpu", concurrent=2)
    rig.post("any", "slow", resources=["own.txt", "gpu"])
    others = [*rig.board.post_many(jobs(3, resources=["gpu"])), rig.post("any", "plain")]
    wait = "while [ $SWARM_TASK_ID = slow ] && [ ! -e go ]; do sleep 0.02; done"
    rig.start("", "--processes", 3, *script(f'printf %s "$SWARM_SLOT"; {wait}'))
    assert [task.result["output"] for task in rig.board.wait(others, 60)] == ["1", "1", "1", ""]
    rig.open_gate()
    assert rig.await_end("slow").result["output"] == "0"


def test_retry_later_in_a_worker_rests_the_resource(rig):
    rig.post("overloaded", resources=["api"])
    rig.post("quick", resources=["api"])
    rig.start("overloaded quick")
    until(lambda: rig.outcomes("overloaded"))
    assert "'api', which is resting until" in rig.board.why("quick")
