"""What handlers can be and do under a worker."""

import os
import signal
import threading

import pytest

from swarm import InvalidInput, InvalidState, Task, TaskStatus, Worker, current_task
from tests.support import until


@pytest.mark.parametrize(
    ("handler", "flag", "processes", "threads"),
    [
        ("meet", "--processes", 4, 4),
        ("meet", "--concurrency", 1, 4),
        ("meet_async", "--concurrency", 1, 1),
        ("meet_async", "--processes", 4, 4),
    ],
)
def test_tasks_run_at_once_each_with_its_own_context(rig, handler, flag, processes, threads):
    ids = [rig.post(handler, f"m{n}", payload={"count": 4}) for n in range(4)]
    rig.drain(handler, flag, 4)
    results = [rig.board.get(task_id).result for task_id in ids]
    assert [task_id for _, _, task_id in results] == ids
    assert len({pid for pid, _, _ in results}) == processes
    assert len({(pid, thread) for pid, thread, _ in results}) == threads


def test_a_handler_reports_reads_and_follows_up(rig):
    rig.post("quick")
    rig.post("report", depends_on=["quick"])
    worker = rig.start("quick report", "--drain", "--agent-id", "ada")
    until(lambda: (task := rig.board.get("report")).progress and task.notes)
    task = rig.board.get("report")
    assert task.status is TaskStatus.IN_PROGRESS
    assert (task.progress.fraction, task.progress.message) == (0.5, "half way")
    assert [(note.text, note.author) for note in task.notes] == [("a remark", "ada")]
    assert rig.board.get("next") is None
    rig.open_gate()
    assert worker.wait() == 0
    assert rig.board.get("report").result == {"quick": rig.board.get("quick").result}
    assert rig.board.get("next").status is TaskStatus.COMPLETED


def test_a_payload_is_checked_against_the_declared_model(rig):
    rig.post("typed", "good", payload={"width": 2})
    rig.post("typed", "bad", payload={"width": "wide"}, max_retries=5)
    rig.drain("typed")
    assert rig.board.get("good").result == {"width": 4}
    assert "no valid Size: width" in rig.board.get("bad").result["error"]
    assert rig.outcomes("bad") == ["failed"]


def test_exceptions_are_retried_final_or_free(rig):
    for how in ("raise", "final", "later"):
        rig.post("misbehave", how, payload={"how": how}, max_retries=1, retry_delay=0)
    rig.drain("misbehave")
    assert rig.outcomes("raise") == ["failed", "failed"]
    assert "in misbehave" in rig.board.get("raise").attempts[0].traceback
    assert rig.outcomes("final") == ["failed"]
    assert rig.outcomes("later") == ["released", "completed"]
    assert rig.board.get("later").failures == 0


def test_a_result_too_large_for_its_task_is_kept_in_a_side_file(rig):
    rig.post("misbehave", "huge", payload={"how": "huge"})
    rig.drain("misbehave")
    assert len(rig.board.get("huge").result) == 17 << 20


def test_an_outcome_that_cannot_be_stored_fails_that_task_alone(rig):
    reasons = {
        "set": "not JSON",
        "nan": "not JSON",
        "surrogate": "UTF-8",
        "follow-up": "nowhere",
        "exit": "SystemExit: 3",
    }
    neighbours = []
    for how in reasons:
        neighbours += rig.post_quick(10, how)
        rig.post("misbehave", how, payload={"how": how})
    rig.drain("quick misbehave")
    for how, reason in reasons.items():
        assert reason in rig.board.get(how).result["error"]
    assert all(
        rig.outcomes(other) == ["completed"] and len(rig.runs(other)) == 1 for other in neighbours
    )


@pytest.mark.parametrize("concurrency", [1, 2])
def test_an_async_handler_that_exits_fails_its_task_and_spares_the_loop(rig, concurrency):
    rig.post("exit_async")
    rig.post("meet_async", payload={"count": 1}, priority=9)
    rig.drain("exit_async meet_async", "--concurrency", concurrency)
    assert rig.board.get("exit_async").result == {"error": "SystemExit: 3"}
    assert rig.outcomes("meet_async") == ["completed"]


def test_an_embedded_worker_runs_closures_and_puts_signals_back(live_board):
    text, before = "x" * 2_000_000, signal.getsignal(signal.SIGINT)
    live_board.post(Task(task_id="big", task_type="echo", payload={"text": text}))
    handlers = {"echo": lambda task: [task.payload["text"] + text, os.getpid()]}
    assert Worker(live_board, handlers).run(drain=True) == 1
    echo, pid = live_board.get("big").result
    assert echo == text * 2
    assert pid != os.getpid()
    assert signal.getsignal(signal.SIGINT) is before


def test_an_embedded_worker_in_a_thread_stops_when_told(rig):
    worker = Worker(rig.board, {"wait": lambda task: current_task().wait_cancelled()})
    rig.post("wait")
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        until(lambda: rig.board.get("wait").status is TaskStatus.IN_PROGRESS)
        with pytest.raises(InvalidState, match="already running"):
            worker.run()
    finally:
        worker.stop(now=True)
        thread.join()
    assert rig.board.get("wait").status is TaskStatus.PENDING


def test_a_worker_with_nothing_to_run_is_refused(board):
    with pytest.raises(InvalidInput, match="needs handlers"):
        Worker(board)
