"""Four workers land a plan of 20 tasks through conflicts, failed checks and kills.

The workers' `git` is a wrapper. The first time that each kind of writing command is about to run,
and the first time that it has run, the wrapper kills its caller and that caller's worker with
SIGKILL. So do the agent and the check, once each. This needs Linux.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import until
from tests.swarm.cli.driving import SWARM, data, swarm
from tests.swarm.landing.project import Project, git, write

TESTS = f"{shlex.quote(sys.executable)} -B -m unittest -q"
START = {
    "calc/__init__.py": "",
    "ODD": "",
    "test_opcodes.py": """\
import importlib, pathlib, unittest
class Test(unittest.TestCase):
    def test_opcodes_differ(self):
        names = [path.stem for path in pathlib.Path("calc").glob("op*.py")]
        codes = {importlib.import_module(f"calc.{name}").OPCODE for name in names}
        self.assertEqual(len(codes), len(names))
""",
}
MAYBE_KILL = """#!/bin/sh
mkdir "$KILLS/$1" 2>/dev/null || exit 0
for pid in "$WORKER_PID" $2 "$PPID"; do
    # An orphan's parent is not one of ours.
    grep -qszxF "KILLS=$KILLS" "/proc/$pid/environ" && kill -9 "$pid"
done
exit 0
"""
GIT = """#!/bin/sh
step= skip=
for word; do
    if [ -n "$skip" ]; then skip=
    elif [ "$word" = -c ]; then skip=1
    elif [ -z "$step" ]; then case $word in --*) ;; *) step=$word;; esac
    else case $word in */*|*" "*|*=*) ;; -*|add) step="$step $word";; esac; break
    fi
done
case $step in
    rev-*|config*|log*|ls-*|diff-*|merge-base*|cat-file*|status*|var|for-each-ref)
        exec "$REAL_GIT" "$@"
esac
[ -d "$KILLS/before $step" ] || maybe-kill "before $step" $PPID
"$REAL_GIT" "$@"
code=$?
[ -d "$KILLS/after $step" ] || maybe-kill "after $step" $PPID
exit $code
"""


def plan():
    rows = ["id,description,depends_on"]
    for number in range(1, 21):
        base = number - 8 if number > 8 else None
        on_top = f" on top of operation {base},op{base}" if base else ","
        rows.append(f"op{number},Add operation {number}{on_top}")
    return "\n".join(rows)


def work_through_the_night(folder):
    """Keep four workers going, each until it ends by itself. Returns the steps that were killed."""
    tools, kills = folder / "bin", folder / "kills"
    write(tools, {"git": GIT, "maybe-kill": MAYBE_KILL})
    for tool in tools.iterdir():
        tool.chmod(0o755)
    kills.mkdir()
    variables = {"KILLS": str(kills), "REAL_GIT": shutil.which("git")}
    variables["PATH"] = f"{tools}{os.pathsep}{os.environ['PATH']}"
    agent = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("agent.py"))])
    command = [SWARM, "worker", "--exec", agent, "--worktree", "--prompt", "--drain"]

    def start():
        with (folder / "workers.log").open("ab") as log:
            launcher = ["sh", "-c", 'WORKER_PID=$$ exec "$@"', "sh"]
            return subprocess.Popen(launcher + command, env=os.environ | variables, stderr=log)

    def have_ended():
        workers[:] = [start() if worker.poll() == -9 else worker for worker in workers]
        return all(worker.returncode is not None for worker in workers)

    workers = [start() for _ in range(4)]
    try:
        until(have_ended, timeout=1500)
        assert [worker.returncode for worker in workers] == [0] * 4
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    return {path.name for path in kills.iterdir()}


@pytest.mark.timeout(1800)
def test_in_the_morning_the_plan_is_on_main(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch, verify=f"maybe-kill check; {TESTS}")
    project.commit(START)
    first, ids = project.main(), [f"op{number}" for number in range(1, 21)]
    write(tmp_path, {"plan.csv": plan()})
    data("import", tmp_path / "plan.csv", "--retries", 50)
    for task_id in ids:
        project.board.update(task_id, retry_delay=0, max_lost_claims=1000)
    project.add("hopeless", priority=9, max_lost_claims=1000)
    write(project.root, {"other.txt": "a person's unsaved thoughts\n"})

    killed = work_through_the_night(tmp_path)

    steps = ("worktree add", "add --all", "merge-tree --write-tree", "update-ref --create-reflog")
    assert killed >= {f"{when} {step}" for when in ("before", "after") for step in steps}
    assert killed >= {"agent", "check"}
    tasks = {task.task_id: task for task in project.board.list_all()}
    errors = [attempt.error or "" for name in ids for attempt in tasks[name].attempts]
    for trouble in ("conflicts with the newest main", "test_apply", "test_opcodes_differ"):
        assert any(trouble in error for error in errors), trouble

    assert sorted(project.landed()) == sorted(ids)
    pointed_to = git("log", "--walk-reflogs", "--format=%H", "main").split()[:-2]
    commits = git("rev-list", f"{first}..main").split()
    assert pointed_to == [commit for commit in commits if commit in pointed_to]
    assert set(commits) == {tasks[name].result["commit"] for name in ids}
    git("clone", "-q", ".", copy := tmp_path / "copy")
    for commit in pointed_to:
        git("checkout", "-q", commit, cwd=copy)
        assert subprocess.run(TESTS, shell=True, cwd=copy, capture_output=True).returncode == 0
    assert sorted(project.on_main("ODD").split()) == ids[:8:2]

    assert git("status", "--porcelain") == "M other.txt"
    left = [path.name for path in tmp_path.glob("*/.swarm-worktrees/*")]
    assert left == [Path(tasks["hopeless"].worktree).name]
    assert "test_hopeless.py" in swarm("diff", "hopeless").out
    assert project.board.check().ok
    status = data("status")
    assert (status["landed_count"], len(status["landed"])) == (20, 20)
    assert [row["task_id"] for row in status["attention"]] == ["hopeless"]
    project.board.close()
