import psutil
import pytest

from swarm import TaskStatus
from tests.support import until
from tests.swarm.worker.rig import is_gone


@pytest.mark.parametrize(
    ("handler", "cancel"),
    [
        ("polite", lambda board, task: board.cancel(task.task_id)),
        ("polite", lambda board, task: board.cancel_many(agent_id=task.claimed_by)),
        ("sleep_async", lambda board, task: board.cancel_many(run_id=task.run_id)),
        ("sleep_async", lambda board, task: board.cancel_many(parent_id="job")),
    ],
    ids=["task", "agent", "run", "parent"],
)
def test_cancellation_reaches_the_handler_and_spares_its_process(rig, handler, cancel):
    rig.post(handler, parent_id="job")
    rig.start(f"{handler} quick", "--grace", 60)
    runner = rig.await_run(handler)
    assert cancel(rig.board, rig.board.get(handler))
    rig.await_run(handler, "stopped")
    assert rig.await_end(rig.post("quick")).result["pid"] == runner
    assert rig.board.get(handler).status is TaskStatus.CANCELLED


def test_cancelling_one_coroutine_leaves_the_others_running(rig):
    rig.post("sleep_async")
    rig.post("meet_async", payload={"count": 3})
    rig.start("sleep_async meet_async quick", "--concurrency", 2)
    rig.await_run("sleep_async")
    rig.board.cancel("sleep_async")
    rig.post("quick")
    rig.await_end("meet_async")
    assert rig.outcomes("meet_async") == ["completed"]
    assert rig.runs("sleep_async", "stopped")


def test_a_handler_that_ignores_cancellation_is_killed_after_the_grace_period(rig):
    rig.post("gated")
    rig.start("gated quick", "--grace", 0.1)
    runner = rig.await_run("gated")
    rig.board.cancel("gated")
    until(lambda: not psutil.pid_exists(runner))
    assert rig.await_end(rig.post("quick")).status is TaskStatus.COMPLETED


def test_a_task_revived_at_once_waits_until_its_last_run_is_gone(rig):
    rig.post("spawn")
    rig.start("spawn", "--grace", 1.2, "--max-tasks", 1)
    rig.await_run("spawn")
    rig.start("spawn")
    rig.board.cancel("spawn")
    rig.board.retry("spawn")
    assert rig.await_end("spawn").result == []


@pytest.mark.parametrize("processes", [1, 2], ids=["another worker", "the same worker"])
def test_resources_pass_on_only_once_the_cancelled_handler_is_gone(rig, processes):
    rig.post("gated", resources=["src/**"])
    rig.start(
        "gated" if processes == 1 else "gated outlived", "--grace", 0.2, "--processes", processes
    )
    runner = rig.await_run("gated")
    rig.post("outlived", resources=["src/a.py"], payload={"pid": runner})
    if processes == 1:
        rig.start("outlived")
    rig.board.cancel("gated")
    assert rig.await_end("outlived").result is True


@pytest.mark.parametrize("claimed", ["the same task", "one with its resource"])
def test_a_claim_returns_only_once_the_cancelled_handler_is_gone(rig, claimed):
    rig.post("gated", resources=["src/**"] if claimed != "the same task" else [])
    rig.start("gated", "--grace", 0.2, "--max-tasks", 1)
    runner = psutil.Process(rig.await_run("gated"))
    rig.board.cancel("gated")
    if claimed == "the same task":
        rig.board.retry("gated")
        assert rig.board.claim("gated", "ada")
    else:
        rig.post("other", resources=["src/a.py"])
        assert rig.board.claim_next("ada")
    assert is_gone(runner)
