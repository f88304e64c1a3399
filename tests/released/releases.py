"""The releases, and how to run a program on one of them or on today's code."""

import compileall
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import run_script

RELEASE = "e4eb6ec"  # programs that follow its manual keep working
FORMATS = {1: "7f6b50d", 2: "e4eb6ec"}  # what each of these stored opens whole

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@dataclass(frozen=True)
class Code:
    """A tree with swarm's source in `systems/`. It only ever runs in other processes."""

    root: Path

    def edited(self, folder, *edits):
        """A copy in which each edit, (file under swarm/, old text, new text), has been made."""
        shutil.copytree(self.root / "systems", folder / "systems")
        for name, old, new in edits:
            file = folder / "systems/swarm" / name
            text = file.read_text(encoding="utf-8")
            assert old in text, f"{name} has no {old!r}"
            file.write_text(text.replace(old, new), encoding="utf-8")
        return Code(folder)

    def run(self, script, *arguments, folder):
        """The exit code and all the output. Whatever the script leaves running is ended."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SWARM_", "GIT_"))}
        path = os.pathsep.join([str(self.root / "systems"), str(folder)])
        return run_script(script, *arguments, folder=folder, env=inherited | {"PYTHONPATH": path})

    def probe(self, name, *arguments, folder=None):
        """Run a script from `probes/`, and return the JSON that it prints last."""
        with tempfile.TemporaryDirectory() as empty:
            script = HERE / "probes" / f"{name}.py"
            code, output = self.run(script, *arguments, folder=folder or empty)
        assert code == 0, f"{name}.py failed on {self.root}:\n{output}"
        return json.loads(output.splitlines()[-1])


TODAY = Code(ROOT)


def check_out(commit, folder):
    command = ["git", "-C", ROOT, "archive", commit, "systems", "docs", "README.md"]
    git = subprocess.run(command, capture_output=True)
    assert git.returncode == 0, (
        f"cannot read {commit}; a shallow clone needs `git fetch --unshallow`: {git.stderr!r}"
    )
    with tarfile.open(fileobj=io.BytesIO(git.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(folder)
    compileall.compile_dir(folder / "systems", quiet=1)  # once, for the many processes to come
    return Code(folder)
