"""One batch of 100,000 tasks.

Today's code and the released commit take turns at one unsynced `post_many`. Another process keeps
taking the board's lock, and notes its longest wait. Memory is what the call adds at its peak to
that of the caller's own tasks.
"""

import fcntl
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from os import environ
from pathlib import Path
from statistics import median

from benchmarks.harness import batch_poster
from benchmarks.harness.versions import TODAY, Version, released
from benchmarks.harness.workers import PROJECT
from benchmarks.measurement import Figure, Run, at_most, in_turns, require, timed

_PAUSE_SECONDS = 0.005


def _wait_for_lock(board: Path) -> None:
    with open(board / ".board/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def _post(run: Run, version: Version, tasks: int) -> tuple[float, float]:
    """The seconds for which the lock was held, and the kilobytes for each task."""
    board, longest = run.directory(), 0.0
    with subprocess.Popen(
        [sys.executable, "-m", batch_poster.__name__, board, str(tasks)],
        cwd=PROJECT,
        env=environ | version.environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as poster:
        assert poster.stdout is not None
        require(poster.stdout.readline(), "the poster did not start")
        while poster.poll() is None or not longest:
            longest = max(longest, timed(partial(_wait_for_lock, board)))
            time.sleep(_PAUSE_SECONDS)
        require(poster.returncode == 0, "the batch was not posted")
        return longest, max(int(poster.stdout.readline()), 1) / tasks / 1000


def measure(run: Run) -> Iterator[Figure]:
    tasks = run.size(100_000, quick=500)
    trials = {version: partial(_post, run, version, tasks) for version in (TODAY, released(run))}
    today, before = in_turns(trials, run.size(3, quick=1)).values()
    for at, (name, unit) in enumerate((("Time under the lock", "s"), ("Memory", "KB a task"))):
        these, those = ([sample[at] for sample in own] for own in (today, before))
        note = f"{median(these):.1f} against {median(those):.1f} {unit}"
        yield Figure.ratio(name, these, those, at_most(1), note)
