"""Supervision goes on while nobody reads the worker's output."""

import json
import logging
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from swarm.worker import console
from swarm.worker.console import Lines, Outlet
from swarm.worker.logs import read_log
from tests.support import until

_TALK = """
import pathlib, time
def talk(task):
    for n in range(3000):
        print(n, "x" * 100)
    pathlib.Path(task.task_id).touch()
    time.sleep(task.payload.get("sleep", 0))
"""
_PROGRAM = """
import logging, sys, swarm, mine
logging.basicConfig(level="INFO", stream=sys.stdout)
swarm.Worker(swarm.TaskBoard(sys.argv[1]), {"t": mine.talk}, grace=0, start_method="fork").run()
"""


def command(rig, *flags):
    Path("mine.py").write_text(_TALK)
    board = rig.board.storage_path
    return [sys.executable, "-m", "swarm.worker", board, "--handler=t=mine:talk", *flags]


def test_with_an_unread_pipe_timeouts_and_signals_still_work(rig):
    rig.post("t", "slow", payload={"sleep": 100}, timeout=1, priority=0)
    rig.post("t", "next", payload={"sleep": 100})
    unread = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command(rig, "--grace=0"), env={}, **unread) as worker:
        try:
            assert "timed out" in rig.await_end("slow").attempts[0].error
            until(Path("next").exists)
            worker.send_signal(signal.SIGINT)
            worker.terminate()
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert rig.outcomes("next") == ["released"]
    assert len(read_log(rig.board, "next", 10**6).splitlines()) == 3000


@pytest.mark.slow
def test_a_programs_own_logging_to_an_unread_pipe_stops_no_task(rig):
    command(rig)
    rig.post("t", "slow", payload={"sleep": 100}, timeout=1, priority=0)
    rig.post("t", "next")
    program = [sys.executable, "-c", _PROGRAM, rig.board.storage_path]
    with subprocess.Popen(program, env={}, stdout=subprocess.PIPE) as worker:
        try:
            assert rig.await_end("next").status == "COMPLETED"  # in a runner that was forked anew
        finally:
            worker.kill()


@pytest.mark.slow
def test_the_log_goes_on_and_counts_the_lines_that_stdout_did_not_take(rig):
    rig.post("t")
    arguments = command(rig, "--drain", "--log-format=json")
    with (
        open("log", "w") as log,
        subprocess.Popen(arguments, env={}, stdout=subprocess.PIPE, stderr=log) as worker,
    ):
        assert worker.wait(60) == 0
        shown = len(worker.stdout.read().splitlines())
    events = list(map(json.loads, Path("log").read_text().splitlines()))
    assert sum(each["event"] == "output" for each in events) == 3000
    assert (events[-1]["event"], events[-1]["lines"]) == ("dropped", 3000 - shown)


def test_a_full_queue_drops_lines_and_says_how_many_once_it_is_read_again(monkeypatch):
    monkeypatch.setattr(console, "_MOST_QUEUED_BYTES", 1000)
    is_read, shown = threading.Event(), []
    outlet = Outlet(lambda message: is_read.wait() and shown.append(message))
    for n in range(100):
        outlet.put(Lines(1, b"%d\n-\n" % n, logging.INFO, None))
    is_read.set()
    outlet.close(lambda: False)
    *lines, note = shown
    assert [each.data for each in lines] == [b"%d\n-\n" % n for n in range(5)]
    assert note.getMessage().startswith("190 lines were not shown")


@pytest.mark.slow
def test_a_block_ends_and_counts_the_lines_that_stdout_did_not_take(rig):
    source = """if True:
        import swarm
        app = swarm.App("board")
        talk = app.task(task_type="talk")(lambda: print(("x" * 100 + "\\n") * 3000, end=""))
        with app.workers(processes=1):
            talk.submit()
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], env={}, **pipes) as script:
        assert script.wait(60) == 0
        shown, said = script.communicate()
    assert b"lines were not shown" in said
    assert 3000 - len(shown.splitlines()) <= int(said.split()[0]) <= 3000
