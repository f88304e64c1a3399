"""Seeded runs that mix what people and agents do to a repository, against the four rules.

Every file that anyone writes is new and has a name that tells who wrote it, so the model need only
remember names. Any call of swarm may be interrupted before one of its git commands.
"""

import contextlib
import itertools
import os
import random
import shutil
from pathlib import Path

import pytest

from swarm import TaskBoard, landing
from swarm.landing.git import Git
from swarm.landing.handing_in import hand_in
from swarm.landing.queue import run_queue
from tests.swarm.landing.project import git, write

SEEDS = range(int(os.environ.get("LANDING_SEEDS", "4")))
STEPS, TASKS = 60, ("a", "b", "c", "d")


class World:
    def __init__(self, project, monkeypatch, seed):
        self.project, self.patch, self.random = project, monkeypatch, random.Random(seed)
        self.numbers = itertools.count()
        self.claims, self.amending, self.has_detached = {}, set(), False
        self.written = {name: set() for name in TASKS}
        self.guilty, self.dropped, self.strays = set(), set(), set()
        landing.set_up(self.board, verify="! ls | grep broken")
        for name in TASKS:
            project.add(name, max_retries=99, retry_delay=0)

    @property
    def board(self):
        return self.project.board

    def new_file(self, owner, suffix=".txt"):
        return f"{owner}-{next(self.numbers)}{suffix}"

    @contextlib.contextmanager
    def maybe_interrupted(self):
        calls, run = itertools.count(), Git.run
        fatal = self.random.randrange(70) if self.random.random() < 0.4 else None

        def interruptible(*arguments, **options):
            if next(calls) == fatal:
                raise KeyboardInterrupt
            return run(*arguments, **options)

        with self.patch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Git, "run", interruptible)
            yield

    # What the person does

    def commit(self, owner="person"):
        self.project.commit({(name := self.new_file(owner)): name})

    def break_main(self):
        self.commit("broken")

    def mend_main(self):
        if broken := [name for name in self.project.files() if "broken" in name]:
            git("rm", "-q", *broken), git("commit", "-qm", "Mend")

    def rewrite_main(self):
        if git("log", "-1", "--min-parents=1", "--format=%s") == "By hand":
            name = git("diff", "--name-only", "main^", "main")
            self.dropped.add(name)
            if self.random.random() < 0.5:
                git("reset", "-q", "--keep", "HEAD^")
            else:
                git("mv", name, self.new_file("person")), git("commit", "-q", "--amend", "-mAmend")

    def stray_edit(self):
        """Perhaps on the very path of a task's new file."""
        wanted = sorted(set().union(*self.written.values()) - self.project.files())
        self.strays.add(name := self.random.choice([self.new_file("stray"), *wanted]))
        write(".", {name: "stray\n"})

    def tidy(self):
        while self.strays:
            os.remove(self.strays.pop())

    def rename_project(self):
        self.board.close()
        root = self.project.root.rename(self.project.root.with_name(self.new_file("project", "")))
        self.patch.chdir(root)
        self.project.root, self.project.board = root, TaskBoard(root / ".git/swarm")
        # Pruning deletes a worktree's HEAD, so nobody could tell where a detached one stood.
        if self.random.random() < 0.5 and not self.has_detached:
            git("worktree", "prune")
        for name in self.claims:
            self.board.hold(name, "its folder has moved"), self.board.resume(name)
        self.claims.clear()

    def work_in_a_copy(self):
        copy = shutil.copytree(".", f"../{self.new_file('copy', '')}", symlinks=True)
        with contextlib.chdir(copy), TaskBoard(".git/swarm") as board:
            name = self.random.choice(TASKS)
            board.hold(name, "take it") and board.resume(name)
            if task := board.claim(name, "twin"):
                write(landing.open_worktree(board, task).path, {self.new_file("twin"): ""})
                hand_in(board, task)
            run_queue(board)
        shutil.rmtree(copy)

    # What agents do

    def claim(self):
        if task := self.board.claim(self.random.choice(TASKS), "ada"):
            with self.maybe_interrupted():
                self.claims[task.task_id] = landing.open_worktree(self.board, task)
                self.amending.discard(task.task_id)
            if task.task_id not in self.claims:
                self.board.release(task)

    def work(self, name, place):
        suffix = self.random.choice([".txt", ".txt", ".txt", ".local", "-broken.txt"])
        self.written[name].add(file := self.new_file(name, suffix))
        write(place.path, {file: file})
        if "broken" in file:
            self.guilty.add(name)

    def use_git(self, name, place):
        git("add", "--all", cwd=place.path)
        amend = ["--amend"] if self.random.random() < 0.3 else []
        git("commit", "-qm", "Work", "--allow-empty", *amend, cwd=place.path)
        if amend:  # To git, what it took from main's commit is its own if it now merged main.
            self.amending.add(name)
        if self.random.random() < 0.4 and name not in self.amending:
            git("merge", "-q", "--no-edit", "main", cwd=place.path)
        if self.random.random() < 0.3:
            git("switch", "-q", "--detach", cwd=place.path)
            self.has_detached = True

    def release(self, name, place):
        self.board.release(self.claims.pop(name).task)

    def displace(self, name, place):
        self.board.hold(name, "displace it"), self.board.resume(name)
        del self.claims[name]

    def hand_in(self, name, place):
        with self.maybe_interrupted():
            if hand_in(self.board, place.task).status == "HELD":
                self.board.resume(name)
        self.board.release(self.claims.pop(name).task)  # unless it was handed in

    def run_queue(self):
        with self.maybe_interrupted():
            run_queue(self.board)
        landing.recover(self.board)

    def step(self):
        anyone = {
            **dict.fromkeys([self.claim, self.run_queue], 5),
            **dict.fromkeys([self.commit, self.rewrite_main], 3),
            **dict.fromkeys([self.break_main, self.mend_main, self.stray_edit, self.tidy], 1),
            **dict.fromkeys([self.rename_project, self.work_in_a_copy], 0.5),
        }
        holder = {self.work: 5, self.use_git: 2, self.hand_in: 3, self.release: 1, self.displace: 1}
        moves = holder if self.claims and self.random.random() < 0.55 else anyone
        (move,) = self.random.choices(list(moves), list(moves.values()))
        arguments = self.random.choice(sorted(self.claims.items())) if moves is holder else ()
        print(move.__name__, *arguments[:1])
        move(*arguments)

    def finish(self):
        self.tidy(), self.mend_main()
        for name in list(self.claims):
            self.release(name, None)
        assert run_queue(self.board) == []
        while task := self.board.claim_next("ada"):
            name, path = task.task_id, landing.open_worktree(self.board, task).path
            assert self.written[name] <= set(os.listdir(path))
            for broken in [file for file in self.written[name] if "broken" in file]:
                self.written[name].remove(broken), os.remove(path / broken)
            self.written[name].add(last := self.new_file(name))
            write(path, {last: last})
            landing.land(self.board, task)
        assert sorted(self.project.landed()) == sorted(TASKS)

    def check(self):
        on_main, landed = self.project.files(), self.project.landed()
        assert on_main.isdisjoint(self.dropped)
        assert all(Path(name).read_text() == "stray\n" for name in self.strays)
        for task in self.board.list_all():
            name, files = task.task_id, self.written[task.task_id]
            assert landed.count(name) == (task.status == "COMPLETED")
            assert task.failures == 0 or name in self.guilty
            if name in landed:
                shown = git("show", "--format=", "--name-only", task.result["commit"]).split()
                assert set(shown) == {file for file in files if not file.endswith(".local")}
                assert not any("broken" in file for file in shown)
            else:
                assert files <= {path.name for path in Path().glob(f".swarm-worktrees/{name}-*/*")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_four_rules_hold(project, monkeypatch, seed):
    world = World(project, monkeypatch, seed)
    try:
        for _ in range(STEPS):
            world.step()
            world.check()
        world.finish()
        world.check()
    finally:
        world.board.close()
