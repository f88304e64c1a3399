"""Maps of a function: in chunks, plain, and resumed.

Each figure is a whole script, start-up included, that maps a tiny function under a name on two
processes, with the default durability, and checks every result. Rates count inputs, not tasks: a
chunk is one task for 1,000 inputs. `ProcessPoolExecutor` stores nothing, joblib stores each result,
and Huey, unsynced as in the race, has a task for each input.

Those three get fewer inputs, since they take so long. Version 0.2.0 checked nothing for changes, so
it is the measure of what checking adds. Those inputs are texts, each of which might name a file.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from os import environ
from pathlib import Path
from typing import NamedTuple

from benchmarks import race
from benchmarks.harness import map_script
from benchmarks.harness.contenders import need
from benchmarks.harness.versions import TODAY, Version, released
from benchmarks.harness.workers import PROJECT
from benchmarks.measurement import Figure, Run, at_least, at_most, in_turns, require


class Lap(NamedTuple):
    seconds: float
    memory: int
    folder: Path


def _script(kind: str, folder: Path, inputs: int, version: Version = TODAY) -> Lap:
    command = [sys.executable, "-m", map_script.__name__, kind, str(folder), str(inputs)]
    began = time.monotonic()
    done = subprocess.run(
        command, cwd=PROJECT, env=environ | version.environment, capture_output=True, text=True
    )
    require(done.returncode == 0, f"the {kind} map failed:\n{done.stderr}")
    return Lap(time.monotonic() - began, int(done.stdout), folder)


def _fresh(run: Run, kind: str, inputs: int, version: Version = TODAY) -> Lap:
    return _script(kind, run.directory(), inputs, version)


def _chunks(run: Run) -> Iterator[Figure]:
    sizes = run.size(
        {"chunked": 1_000_000, "pool": 100_000, "joblib": 20_000},
        quick={"chunked": 3000, "pool": 200, "joblib": 200},
    )
    trials = {kind: partial(_fresh, run, kind, inputs) for kind, inputs in sizes.items()}
    laps = in_turns(trials, run.size(3, quick=1))
    rates = {kind: [sizes[kind] / lap.seconds for lap in laps[kind]] for kind in laps}
    name = "`chunk=1000`, over `ProcessPoolExecutor`"
    yield Figure.ratio(name, rates["chunked"], rates["pool"], at_least(5))
    for kind, who in [
        ("chunked", "swarm, `chunk=1000`"),
        ("pool", "`ProcessPoolExecutor`"),
        ("joblib", "joblib with `Memory`"),
    ]:
        yield Figure.median(who, rates[kind], "inputs/s", note=f"{sizes[kind]:,} inputs")
    huey = race.huey_lap(run, "process", sizes["joblib"])
    yield Figure("Huey on SQLite", huey.rate, "inputs/s", note=f"{huey.tasks:,} inputs")
    last, inputs = laps["chunked"][-1], sizes["chunked"]
    disk = sum(path.stat().st_blocks * 512 for path in last.folder.rglob("*"))
    yield Figure("`chunk=1000`: disk for each input", disk / inputs, "bytes", at_most(200))
    name = "`chunk=1000`: the caller's memory for each input"
    yield Figure(name, last.memory / inputs, "bytes", at_most(300))


def _plain(run: Run) -> Iterator[Figure]:
    versions = {"today": TODAY, "old": released(run)}
    inputs = run.size(20_000, quick=100)
    trials = {key: partial(_fresh, run, "plain", inputs, each) for key, each in versions.items()}
    laps = in_turns(trials, run.size(3, quick=1))
    today, old = ([lap.seconds for lap in laps[key]] for key in versions)
    yield Figure.ratio(f"A plain map of {inputs:,}, time over 0.2.0's", today, old, at_most(0.67))

    inputs = run.size(100_000, quick=100)
    first = {key: _fresh(run, "texts", inputs, each) for key, each in versions.items()}
    again = {key: _script("texts", first[key].folder, inputs, versions[key]) for key in versions}
    for what, pair in (("A first map", first), ("A resumed map", again)):
        yield Figure(
            f"{what} of {inputs:,} with checks for changes, time over 0.2.0's without",
            pair["today"].seconds / pair["old"].seconds,
            "x",
            at_most(1.1),
            f"{pair['today'].seconds:.1f} s",
        )


def _after_reduce(run: Run) -> Iterator[Figure]:
    widths = run.size((10_000, 100), quick=(20, 10))
    folders = {width: run.directory() / f"width-{width}" for width in widths}
    for folder in folders.values():
        _script("after-reduce", folder, 0)
    inputs = run.size(2000, quick=20)
    trials = {w: partial(_script, "after-reduce", folder, inputs) for w, folder in folders.items()}
    laps = in_turns(trials, run.size(3, quick=1))
    wide, narrow = ([lap.seconds for lap in laps[width]] for width in widths)
    name = f"A map that takes a reduce's result, at {widths[0]:,} inputs over {widths[1]:,}"
    yield Figure.ratio(name, wide, narrow, at_most(1.2))


def measure(run: Run) -> Iterator[Figure]:
    need("huey", "joblib")
    yield from _chunks(run)
    yield from _plain(run)
    yield from _after_reduce(run)
