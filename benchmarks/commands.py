"""Short commands.

`swarm map`, GNU `parallel --joblog` and `xargs -P` take turns at running `echo` 2,000 times, one at
a time for each CPU, with the output going to a file. Each is timed from its start to its end, and
swarm has a new board and the default durability. `make gnu-parallel` installs the peer.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.measurement import Figure, Run, Skipped, at_least, in_turns, require, timed

_SWARM, _PARALLEL, _XARGS = "swarm map", "parallel --joblog", "xargs -P"


def measure(run: Run) -> Iterator[Figure]:
    if not shutil.which("parallel"):
        raise Skipped("GNU parallel is not installed")
    count, processes = run.size(2000, quick=10), str(os.cpu_count() or 1)
    swarm = str(Path(sys.executable).with_name("swarm"))
    commands = {
        _SWARM: [swarm, "map", "--board", "board", "-j", processes],
        _PARALLEL: ["parallel", "--will-cite", "--plain", "--joblog", "log", "-j", processes],
        _XARGS: ["xargs", "-n", "1", "-P", processes],
    }
    trials = {name: partial(_seconds, run, command, count) for name, command in commands.items()}
    seconds = in_turns(trials, run.size(3, quick=1))
    for name, target in ((_SWARM, at_least(2)), (_XARGS, None)):
        ours, theirs = seconds[name], seconds[_PARALLEL]
        note = f"{median(ours):.1f} against {median(theirs):.1f} s"
        yield Figure.ratio(f"`{name}`, speed over `{_PARALLEL}`", theirs, ours, target, note)


def _seconds(run: Run, command: list[str], count: int) -> float:
    folder, lines = run.directory(), [f"{number}\n".encode() for number in range(count)]
    with (folder / "out").open("w+b") as output:
        seconds = timed(
            lambda: subprocess.run(
                [*command, "echo"],
                input=b"".join(lines),
                stdout=output,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                check=True,
            )
        )
        output.seek(0)
        require(sorted(output) == sorted(lines), f"{command[0]} printed other lines")
    return seconds
