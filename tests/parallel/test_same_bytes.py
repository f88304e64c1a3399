"""`swarm map` beside the real GNU parallel."""

import os
import random
import re
import subprocess

import pytest

from tests.pages import ROOT
from tests.swarm.cli.driving import SWARM, isolate, swarm
from tests.swarm.cli.one_liners import CASES, write_files

PROGRAMS = {"parallel": ["parallel", "--will-cite", "--plain"], "swarm": [SWARM, "map"]}


@pytest.fixture(autouse=True)
def _surroundings(monkeypatch, tmp_path):
    (folder := tmp_path / "work").mkdir()
    isolate(monkeypatch, folder)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.setenv("PARALLEL_HOME", str(tmp_path))
    monkeypatch.setenv("PARALLEL_SHELL", "/bin/sh")
    write_files(folder)


def run(program, words, stdin=b""):
    command = [*PROGRAMS[program], "-j", "2", *words]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def both(words, stdin=b""):
    """What they both print, once they are seen to agree on that and on success."""
    theirs, ours = (run(program, words, stdin) for program in PROGRAMS)
    assert (ours.stdout, bool(ours.returncode)) == (theirs.stdout, bool(theirs.returncode)), ours
    return ours.stdout


@pytest.mark.parametrize("case", CASES, ids=lambda case: ascii(case.line))
def test_the_one_liners(case):
    assert both(["-k", *case.words], case.stdin) == case.stdout


@pytest.mark.parametrize("seed", range(8))
def test_any_bytes_in_any_replacement_string(seed):
    chance = random.Random(seed)
    pieces = [*(bytes([byte]) for byte in b"ab../// '\"$*\\\n\t-;\xe9\xff"), "é".encode(), b"{}"]
    names = [b"".join(chance.choices(pieces, k=chance.randint(1, 7))) for _ in range(30)]
    names = [re.sub(rb"\n(?=.*/)", b"", name, flags=re.DOTALL) for name in names]  # see the manual
    words = ["{}", "x{.}", "{/}", "{//}y", "{/.}", "{#}", "{1.}", "{1//}"]
    options = [["--tag"], ["-n", "3"], ["--dry-run"], []][seed % 4]
    assert both(["-k", "-0", "-q", *options, "printf", "[%s]\\n", *words], b"\0".join(names))


@pytest.mark.parametrize("options", [[], ["--tag"], ["--line-buffer"]], ids=str)
def test_large_binary_output(options):
    for seed in range(3):
        with open(f"noise{seed}", "wb") as file:
            file.write(random.Random(seed).randbytes(3_000_000))
    assert len(both(["-k", *options, "cat", ":::", "noise0", "noise1", "noise2"])) >= 9_000_000


def test_stderr_is_the_same_before_the_summary():
    words = ["-k", "--tag", "-q", "sh", "-c", 'echo "$1" >&2; exit "$1"', "sh", ":::", "0", "3"]
    theirs, ours = (run(program, words) for program in PROGRAMS)
    assert ours.stderr.partition(b"swarm: ")[0] == theirs.stderr == b"0\t0\n3\t3\n"


def test_each_option_of_parallel_is_refused_by_name_or_is_in_the_manual():
    script = run("parallel", ["--shell-completion", "bash"]).stdout.decode()
    options = script.partition('-W "')[2].partition('"')[0].split()
    manual = (ROOT / "docs/commands.md").read_text().partition("## Differences")[0]
    assert len(options) > 200
    for option in set(options) - {"-h", "--help"}:
        if f"`{option}`" not in manual and f"`{option} " not in manual:
            reply = swarm("map", "-j1", option, "touch", ":::", "made")
            assert (reply.code, f"no option {option};" in reply.err) == (2, True), reply
    assert not os.path.exists("made")
