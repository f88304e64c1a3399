"""A runner is a normal Python process: its start, its state between tasks, and its exit."""

import atexit
import gzip
import os
import signal
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from swarm import Worker
from tests.support import until

BOTH = pytest.mark.parametrize("method", ["fork", "spawn"])


def start(rig, source, *flags):
    """A worker whose handler for the type `t` is the function `handle` in `source`."""
    Path("mine.py").write_text(dedent(source))
    return rig.start("", "--handler", "t=mine:handle", *flags)


def drain(rig, source, *flags, tasks=1):
    ids = [rig.post("t", f"t{n}") for n in range(tasks)]
    worker = start(rig, source, "--drain", *flags)
    assert worker.wait() == 0, worker.log()
    return [rig.board.get(task_id).result for task_id in ids]


@BOTH
def test_a_clean_stop_runs_the_interpreters_shutdown(rig, method):
    source = """
        import asyncio, atexit, gzip, os, tempfile, threading
        from pathlib import Path

        closed_at_exit, never_closed = open("closed", "a"), open("open", "a")
        atexit.register(closed_at_exit.close)
        never_closed.write("header\\n")
        seen, kept = [], []
        atexit.register(lambda: seen and Path("hook").write_text(" ".join(seen)))

        class Connection:
            def __del__(self, mkdir=os.mkdir):
                mkdir("destroyed")

        def outlast_the_main_thread():
            threading.main_thread().join()
            Path("joined").touch()

        async def background():
            try:
                await asyncio.Event().wait()
            finally:
                Path("cancelled").touch()

        async def handle(task):
            if not kept:
                kept.extend([gzip.open("zipped", "wt"), tempfile.TemporaryDirectory()])
                kept.extend([Connection(), asyncio.create_task(background())])
                threading.Thread(target=outlast_the_main_thread, daemon=False).start()
            for file in (closed_at_exit, never_closed, kept[0]):
                file.write("line\\n")
            seen.append(task.task_id)
            return kept[1].name
    """
    folder, _ = drain(rig, source, "--start-method", method, tasks=2)
    assert Path("closed").read_text() == "line\nline\n"
    assert Path("open").read_text() == "header\nline\nline\n"
    if method == "fork" or sys.version_info < (3, 12):  # later interpreters lose this themselves
        assert gzip.decompress(Path("zipped").read_bytes()) == b"line\nline\n"
    assert Path("hook").read_text() == "t0 t1"
    assert all(map(os.path.exists, ["destroyed", "joined", "cancelled"]))
    assert not os.path.exists(folder)


def test_an_embedded_workers_runners_leave_their_parents_clean_up_alone(rig):
    def handler(task):
        file.write("line\n")
        atexit.register(Path("runner's").touch)

    rig.post("t")
    parents_hook = atexit.register(Path("parent's").touch)
    try:
        with open("out", "w") as file, tempfile.TemporaryDirectory() as folder:
            file.write("header\n")
            Worker(rig.board, {"t": handler}, processes=2).run(drain=True)
            assert os.path.exists(folder)
    finally:
        atexit.unregister(parents_hook)
    assert Path("out").read_text() == "header\nline\n"
    assert (Path("runner's").exists(), Path("parent's").exists()) == (True, False)


def test_a_second_signal_cuts_a_stuck_shutdown_short(rig):
    source = """
        import atexit, pathlib, time

        def handle(task):
            atexit.register(time.sleep, 1000)
            atexit.register(pathlib.Path("exiting").touch)
    """
    rig.post("t")
    worker = start(rig, source, "--grace", 0)
    rig.await_end("t")
    worker.signal(signal.SIGTERM)
    until(Path("exiting").exists)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert "has not exited after 0 s" in worker.log()


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_process_is_replaced_cleanly_after_its_share_of_tasks(rig, concurrency):
    source = """
        import os
        file = open("out", "a")

        def handle(task):
            file.write("line\\n")
            return os.getpid()
    """
    pids = drain(rig, source, "--max-tasks-per-process", 5, "--concurrency", concurrency, tasks=12)
    assert sorted(map(pids.count, set(pids))) == [2, 5, 5]
    assert Path("out").read_text() == "line\n" * 12
    assert all(rig.outcomes(f"t{n}") == ["completed"] for n in range(12))


def test_by_default_runners_import_the_handlers_and_the_supervisor_does_not(rig):
    source = """
        import os, random, threading
        from tests.swarm.worker.sample_handlers import meet

        numbers = random.Random()
        thread = threading.Thread(target=threading.Event().wait, daemon=True)
        thread.start()
        with open("importers", "a") as file:
            print(os.getpid(), file=file)

        def handle(task):
            meet(task)
            return [os.getpid(), numbers.random(), thread.is_alive()]
    """
    ids = [rig.post("t", name, payload={"count": 2}) for name in "ab"]
    worker = start(rig, source, "--processes", 2, "--drain")
    assert worker.wait() == 0
    pids, numbers, threads = zip(*(rig.board.get(name).result for name in ids), strict=True)
    assert sorted(pids) == sorted(map(int, Path("importers").read_text().split()))
    assert len(set(numbers)) == 2
    assert all(threads)


def test_the_time_that_a_spawned_runner_takes_to_start_is_not_a_tasks(rig):
    source = """
        import os, time
        time.sleep(1.2 if os.path.exists("again") else 0)

        def handle(task):
            if not task.attempts:
                open("again", "w").close()
                os._exit(1)
    """
    drain(rig, source, "--start-method", "spawn", "--timeout", 1, "--concurrency", 2)
    assert rig.outcomes("t0") == ["lost", "completed"]


@pytest.mark.parametrize(
    ("source", "status", "reason"),
    [
        ("def other(task): ...", 2, "has no 'handle'"),
        ("import os; os._exit(3)", 1, "exited with status 3 while it was importing"),
    ],
)
def test_a_spawned_runner_that_cannot_import_ends_the_worker(rig, source, status, reason):
    rig.post("t")
    worker = start(rig, source, "--start-method", "spawn")
    assert worker.wait() == status
    assert reason in worker.log()
    assert rig.board.get("t").revision == 1


@pytest.mark.parametrize(
    ("name", "status", "said"), [("handle", 0, "t completed"), ("x", 2, "'x'")]
)
def test_a_module_that_configures_logging_does_not_silence_the_worker(rig, name, status, said):
    Path("mine.py").write_text(
        "import logging.config\nlogging.config.dictConfig({'version': 1})\nhandle = repr\n"
    )
    rig.post("t")
    worker = rig.start("", "--handler", f"t=mine:{name}", "--drain")
    assert worker.wait() == status
    assert said in worker.log()


def test_a_program_is_found_after_a_handler_has_changed_directory(rig):
    Path("check.sh").write_text("#!/bin/sh\n")
    Path("check.sh").chmod(0o755)
    rig.post("t", priority=0)
    rig.post("check")
    source = "import os\ndef handle(task): os.chdir('/')"
    assert start(rig, source, "--exec", "./check.sh", "--drain").wait() == 0
    assert rig.outcomes("t") == rig.outcomes("check") == ["completed"]


def test_what_earlier_tasks_leaked_does_not_fail_a_later_one(rig):
    source = """
        import swarm
        leaked = []

        def handle(task):
            leaked.append(b"x" * (100 << 20))
            if len(leaked) > 1:
                swarm.current_task().wait_cancelled(60)
    """
    limit = (psutil.Process().memory_info().rss >> 20) + 150
    drain(rig, source, "--max-memory", f"{limit}M", tasks=2)
    assert (rig.outcomes("t0"), rig.outcomes("t1")) == (["completed"], ["released", "completed"])


@BOTH
def test_killing_a_runner_loses_nothing_that_completed_tasks_wrote(rig, method):
    source = """
        import os
        early, late = open("early", "a"), []

        def handle(task):
            if task.task_id == "t2" and not task.attempts:
                os._exit(1)
            late.append(open("late", "a"))
            for file in (early, late[0]):
                file.write(task.task_id)
    """
    drain(rig, source, "--start-method", method, tasks=3)
    assert Path("early").read_text() == Path("late").read_text() == "t0t1t2"


def test_memory_that_forks_share_counts_once(rig):
    source = """
        import multiprocessing, time

        def handle(task):
            shared = b"x" * (60 << 20)
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(time.sleep, [0.6] * 3)
            return len(shared)
    """
    limit = (psutil.Process().memory_info().rss >> 20) + 150
    assert drain(rig, source, "--max-memory", f"{limit}M") == [60 << 20]


@pytest.mark.skipif(sys.platform != "linux", reason="needs PR_SET_CHILD_SUBREAPER")
def test_a_worker_that_inherits_orphans_as_pid_1_does_reaps_them(rig):
    source = """
        import ctypes, subprocess
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # the supervisor now gets the orphans

        def handle(task):
            return int(subprocess.check_output("sleep 0.1 >/dev/null & echo $!", shell=True))
    """
    rig.post("t")
    start(rig, source, "--start-method", "fork")
    orphan = rig.await_end("t").result
    until(lambda: not psutil.pid_exists(orphan))


def test_a_worker_can_tell_that_it_was_interrupted(rig):
    worker = Worker(rig.board, {"t": lambda task: os.kill(os.getppid(), signal.SIGINT)})
    rig.post("t")
    assert (worker.run(), worker.interrupted) == (1, True)
    assert (worker.run(drain=True), worker.interrupted) == (0, False)
