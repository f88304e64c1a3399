import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from swarm import TaskStatus
from tests.support import until
from tests.swarm.worker import sample_handlers

MODULE = sample_handlers.__name__


@pytest.mark.slow
def test_three_workers_share_a_board_with_nothing_but_its_directory(rig):
    ids = [rig.post("meet", f"m{n}", payload={"count": 3}) for n in range(9)]
    shutil.copy(sample_handlers.__file__, "mine.py")
    # -P keeps the current directory off the path, as under an installed command.
    command = [sys.executable, "-P", "-m", "swarm.worker", str(rig.board.storage_path)]
    command += ["--handler", "meet=mine:meet", "--drain"]
    workers = [subprocess.Popen([*command, "--agent-id", name], env={}) for name in "abc"]
    assert [worker.wait(60) for worker in workers] == [0, 0, 0]
    assert {rig.board.get(task_id).claimed_by for task_id in ids} == set("abc")
    assert all(len(rig.runs(task_id)) == 1 for task_id in ids)


def test_max_tasks_counts_across_processes_and_batches(rig):
    rig.post_quick(60)
    assert rig.start("quick", "--processes", 2, "--max-tasks", 25).wait() == 0
    counts = rig.board.counts()
    assert (counts[TaskStatus.COMPLETED], counts[TaskStatus.PENDING]) == (25, 35)


def test_only_tasks_of_its_types_and_labels_are_claimed(rig):
    rig.post("quick", "both", labels=["gpu", "eu"])
    rig.post("quick", "one", labels=["gpu"])
    rig.post("other", labels=["gpu", "eu"])
    rig.drain("quick", "--labels", "gpu,eu")
    assert [task.task_id for task in rig.board.get_pending()] == ["one", "other"]


def test_drain_waits_for_what_another_holds_but_not_for_what_is_stuck(rig):
    rig.post("quick", "theirs")
    theirs = rig.board.claim_next("another")
    rig.post("quick", "parked")
    rig.post("quick", "stuck", depends_on=["parked"])
    rig.board.hold("parked", "a question")
    rig.post("quick", "mine")
    worker = rig.start("quick", "--drain")
    rig.await_end("mine")
    rig.board.release(theirs, delay=0.1)
    assert worker.wait() == 0
    assert rig.outcomes("theirs") == ["released", "completed"]
    assert rig.board.get("stuck").status is TaskStatus.PENDING


def test_an_idle_worker_takes_a_file_that_is_moved_in(rig):
    rig.start("quick")
    rig.await_end(rig.post("quick"))
    Path("new.json").write_text('{"task_id": "new", "task_type": "quick"}')
    Path("new.json").rename(rig.board.storage_path / "new.json")
    assert rig.await_run("new")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "say what to run"),
        (["--handler", "quick"], "TYPE=MODULE:FUNCTION"),
        (["--handler", "t=no_such_module:f"], "No module named 'no_such_module'"),
        (["--handler", "t=broken:f"], "ZeroDivisionError"),
        (["--handler", f"t={MODULE}:absent"], "has no 'absent'"),
        (["--handler", "t=os:sep"], "cannot be called"),
        (["--handler", f"t={MODULE}:needs_two"], "'other'"),
        (["--handler", f"t={MODULE}:quick"] * 2, "twice"),
        (["--handler", f"t={MODULE}:quick", "--types", "u"], "no handler for the type 'u'"),
        (["--app", "jobs"], "MODULE:NAME"),
        (["--app", "broken:app"], "ZeroDivisionError"),
        (["--app", "os:sep"], "holds a swarm.App"),
        (["--exec", "no-such-program"], "not on the PATH"),
        (["--exec", "sh 'open"], "No closing quotation"),
        (["--run-commands", "--processes", "0"], "processes must be"),
        (["--run-commands", "--claim-timeout", "0"], "claim_timeout must be"),
        (["--run-commands", "--timeout", "nan"], "not a length of time"),
        (["--run-commands", "--max-memory", "lots"], "not a size"),
    ],
)
def test_bad_arguments_fail_at_start_and_say_why(rig, flags, reason):
    Path("broken.py").write_text("1 / 0\n")
    rig.post("t")
    worker = rig.start("", *flags)
    assert worker.wait() == 2
    assert reason in worker.log()
    assert "Traceback" not in worker.log()
    assert rig.board.get("t").revision == 1


def test_the_text_log_shows_escape_codes_as_text(rig):
    rig.post("misbehave", payload={"how": "raise"})
    assert "task misbehave failed: ValueError: no\\x1b[2J good" in rig.drain("misbehave").log()


def test_the_json_log_has_an_event_a_line(rig):
    rig.post("quick")
    lines = map(json.loads, rig.drain("quick", "--log-format", "json").log().splitlines())
    assert [(line["event"], line.get("task_ids")) for line in lines] == [
        ("started", None),
        ("completed", ["quick"]),
        ("stopped", None),
    ]


def test_the_board_lists_a_worker_while_it_lives(rig):
    rig.post("gated")
    worker = rig.start("gated", "--agent-id", "ada")
    rig.await_run("gated")
    [info] = rig.board.workers()
    assert (info.agent_id, info.pid, info.task_ids) == ("ada", worker.pid, ["gated"])
    assert info.run_id == rig.board.get("gated").run_id
    assert info.memory_bytes > worker.process.memory_info().rss
    assert info.cpu_percent >= 0
    worker.close()
    until(lambda: not rig.board.workers())


def test_an_unknown_agent_is_an_argument_that_cannot_be_used(rig):
    worker = rig.start("", "--agent", "nobody")
    assert worker.wait() == 2
    assert "no agent 'nobody'" in worker.log()


def test_lengths_of_time_take_units(rig):
    rig.post("quick")
    rig.drain("quick", "--claim-timeout", "4h", "--timeout", "1.5m", "--grace", "1e1")
    assert rig.board.get("quick").claim_timeout == 4 * 3600


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_app_is_run_on_the_workers_board(rig, method):
    Path("jobs.py").write_text(
        "import swarm\napp = swarm.App('own')\n@app.task\ndef double(n: int): return 2 * n\n"
    )
    rig.post("double", payload={"n": 4})
    rig.drain("", "--app", "jobs:app", "--start-method", method)
    assert rig.board.get("double").result == 8
    assert not Path("own").exists()


@pytest.mark.slow
def test_a_drain_says_why_it_goes_on(rig):
    rig.post("quick", run_at=time.time() + 86400)
    worker = rig.start("quick", "--drain", "--log-level", "warning")
    until(lambda: "still waiting: 'quick' waits" in worker.log())
