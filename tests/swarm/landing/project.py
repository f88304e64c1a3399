"""A scratch repository whose board lands work, and the moves of an agent in it."""

import os
import subprocess
from pathlib import Path

from swarm import Task, TaskBoard, landing
from swarm.landing.handing_in import hand_in
from tests.support import until
from tests.swarm.cli.driving import data, isolate, swarm

# Passes unless some file says "broken", or two files say "only one".
VERIFY = '! grep -rs --exclude=.git broken . && test "$(cat *.txt | grep -c "only one")" -lt 2'


def git(*arguments, cwd=None):
    done = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done
    return done.stdout.strip()


def commit_all(folder, message="Work"):
    git("add", "--all", cwd=folder)
    git("-c", "user.name=T", "-c", "user.email=t@example.org", "commit", "-qm", message, cwd=folder)


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


class Claim:
    def __init__(self, reply):
        self.reply, self.task_id, self.token = reply, reply["task_id"], reply["claim_token"]
        self.path = reply["worktree"] and Path(reply["worktree"])
        self.proof = self.task_id, "--token", self.token

    def write(self, files):
        write(self.path, files)
        return self

    def done(self, *options):
        return swarm("--json", "done", *self.proof, *options)


class SlowCheck:
    """A check that lasts until it is let go."""

    def __init__(self, folder):
        self.pid_file, self.go = folder / "pid", folder / "go"
        wait = f"until test -e {self.go}; do sleep 0.02; done"
        data("init", "--verify", f"echo $$ > {self.pid_file}; {wait}; {VERIFY}")

    def began(self):
        return int(until(lambda: self.pid_file.exists() and self.pid_file.read_text()))


class Project:
    def __init__(self, folder, monkeypatch, verify=VERIFY):
        self.root = folder / "project"
        self.root.mkdir(parents=True)
        isolate(monkeypatch, self.root)
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        git("init", "-q", "-b", "main", "--template=")
        with (self.root / ".git/config").open("a") as config:
            config.write("[user]\nname = Test\nemail = test@example.org\n")
        self.commit({"shared.txt": "one\n", "other.txt": "other\n", ".gitignore": "*.local\n"})
        data("init", "--land", "main", "--verify", verify)
        self.board = TaskBoard(self.root / ".git/swarm", durability="process")

    def commit(self, files, cwd=None):
        write(cwd or self.root, files)
        git("add", "--", *files, cwd=cwd or self.root)
        git("commit", "-qm", "By hand", cwd=cwd or self.root)

    def add_remote(self):
        """Land on a bare `origin`, and return a teammate's clone of it."""
        git("clone", "-q", "--bare", ".", "../origin.git", cwd=self.root)
        git("config", "receive.denyNonFastForwards", "true", cwd=self.root.parent / "origin.git")
        git("remote", "add", "origin", str(self.root.parent / "origin.git"), cwd=self.root)
        git("clone", "-q", "origin.git", "mate", cwd=self.root.parent)
        data("init", "--remote", "origin")
        return self.root.parent / "mate"

    def add(self, task_id, **fields):
        self.board.post(Task(task_id=task_id, task_type="code", **fields))

    def claim(self, task_id, *options, agent="ada"):
        if self.board.get(task_id) is None:
            self.add(task_id)
        return Claim(data("claim", "--agent", agent, *options, "--", task_id))

    def hand_in(self, task_id, files):
        """Do a task as a worker's program would, and leave it in the queue."""
        if self.board.get(task_id) is None:
            self.add(task_id)
        place = landing.open_worktree(self.board, self.board.claim(task_id, "ada"))
        write(place.path, files)
        return hand_in(self.board, place.task)

    def count_checks(self, command=VERIFY):
        """Returns a function that gives the number of runs of the check."""
        (log := self.root.parent / "checks").write_text("")
        data("init", "--verify", f"echo >> {log}; {command}")
        return lambda: len(log.read_text())

    def hook(self, name, script, folder=".git/hooks"):
        write(self.root / folder, {name: f"#!/bin/sh\n{script}\n"})
        (self.root / folder / name).chmod(0o755)

    def files(self, revision="main"):
        return set(git("ls-tree", "-r", "--name-only", revision, cwd=self.root).splitlines())

    def why(self, task_id):
        return self.board.get(task_id).progress.message

    def status(self, task_id):
        return self.board.get(task_id).status

    def main(self):
        return git("rev-parse", "main", cwd=self.root)

    def on_main(self, name):
        return git("show", f"main:{name}", cwd=self.root)

    def landed(self):
        """The ids in main's commits, oldest first."""
        trailers = "--format=%(trailers:key=Swarm-Task,valueonly)"
        lines = git("log", "--reverse", trailers, "main", cwd=self.root).splitlines()
        return list(filter(None, lines))

    def assert_tidy(self):
        """The checkout has followed, and no worktree, branch or lock is left."""
        assert git("status", "--porcelain", cwd=self.root) == ""
        refs = git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/swarm", cwd=self.root)
        assert refs == "refs/heads/main"
        assert not list(self.root.glob(".git/worktrees/*"))
        assert not list(self.root.parent.glob("project.swarm-worktrees/[!.]*"))
        assert not list(self.root.glob(".swarm-worktrees/*"))
        assert not os.path.lexists(self.root / ".git/index.lock")
