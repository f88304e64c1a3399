import os
import subprocess
import sys
from collections import Counter

import pytest

from swarm.demo import census
from swarm.demo.__main__ import compare, main

SOURCE = "import os\nfrom a import b\n\nclass C:\n    async def f(self): ...\n\ndef g(): ...\n"


def test_the_demo_survives_its_accidents_and_the_totals_are_right(tmp_path):
    folder, scratch = tmp_path / "my [bold]code", tmp_path / "scratch"
    (folder / ".venv").mkdir(parents=True)
    scratch.mkdir()
    for name in "a.py", "b c.py", "é\x1b[2J.py", "D.PY", ".venv/skipped.py", "skipped.txt":
        (folder / name).write_text(SOURCE)
    (folder / "broken.py").write_text("def (\n")
    demo = subprocess.run(
        [sys.executable, "-m", "swarm.demo", folder],
        env={"PATH": os.defpath, "TMPDIR": str(scratch), "COLUMNS": "300", "PYTHONUTF8": "1"},
        capture_output=True,
        text=True,
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    shown = " ".join(demo.stdout.split())
    for words in "my [bold]code", "kill -9", "took over", "back from the journal", "are equal":
        assert words in shown
    for row in "modules 5 5", "lines 29 29", "classes 4 4", "functions 8 8", "unparsable 1 1":
        assert f"{row} same" in shown
    assert "\x1b" not in shown
    assert list(scratch.iterdir()) == []


def test_totals_that_differ_are_a_failure(capsys):
    assert compare(Counter(lines=1), Counter(lines=2)) == 1
    assert "DIFFERS" in capsys.readouterr().out


def test_a_folder_without_modules_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "typo")])
    assert "no Python modules" in capsys.readouterr().err


def test_a_module_counts_the_same_however_it_was_saved(tmp_path):
    plain, windows = tmp_path / "plain.py", tmp_path / "windows.py"
    plain.write_text(SOURCE)
    windows.write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    assert census.analyse(windows) == census.analyse(plain)
    assert census.analyse(plain)["imports"] == 2
