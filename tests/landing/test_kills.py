"""A process is killed at each of its steps in turn: git commands, and commits to the board."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from swarm import landing
from swarm._storage import Store
from swarm.landing.git import Git
from swarm.landing.queue import run_queue
from tests.swarm.cli.driving import data
from tests.swarm.landing.project import Project, git, write

WORK = {"shared.txt": "two\n", "other.txt": None, "new/file.txt": "new\n"}
IGNORED = {"results.local": "ignored\n"}


def is_killed(action, when):
    """Run `action` in a fork that is killed before the first step for which `when` is true."""
    if (pid := os.fork()) == 0:
        try:
            for owner, name in ((Git, "run"), (Store, "write")):
                setattr(owner, name, _deadly(getattr(owner, name), when))
            action()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def _deadly(step, when):
    def call(self, *arguments, **options):
        if when(arguments):
            os.kill(os.getpid(), signal.SIGKILL)
        return step(self, *arguments, **options)

    return call


def nth(number):
    counter = itertools.count()
    return lambda _: next(counter) == number


def after_write(number, folder):
    """Counts only the steps that follow a write. A kill at any other leaves nothing new."""
    is_nth, last = nth(number), None

    def when(arguments):
        nonlocal last
        # Git's objects do nothing until something names them.
        files = (path for path in folder.rglob("*") if "objects" not in path.parts)
        stats = {path: path.lstat() for path in files}
        before, last = (
            last,
            {path: (each.st_size, each.st_mtime_ns) for path, each in stats.items()},
        )
        return last != before and is_nth(arguments)

    return when


def at(*words):
    return lambda arguments: arguments[: len(words)] == words


def finish(project):
    """What the next worker does, and what must then hold."""
    data("status")
    assert (project.status("a") == "COMPLETED") == (project.landed() == ["a"])
    assert git("status", "--porcelain") == ""
    was_handed_in = project.board.get("a").review
    data("land")
    if project.status("a") == "CLAIMED":
        project.board.hold("a", "its holder is dead"), project.board.resume("a")
    if project.status("a") == "PENDING":
        assert not was_handed_in
        claim = project.claim("a")
        assert (claim.path / "results.local").exists()
        assert claim.done().code == 0
    if project.status("a") == "HELD":
        data("approve", "a")
    assert project.landed() == ["a"]
    assert project.board.get("a").result["commit"] == project.main()
    assert git("diff", "--name-only", "main^", "main").split() == sorted(WORK)
    assert (project.root / "shared.txt").read_text() == "two\n"
    project.assert_tidy()


def landing_it(project):
    project.claim("a").write(WORK | IGNORED)
    project.commit({"newer.txt": "newer\n"})
    return lambda: landing.land(project.board, project.board.get("a"))


def taking_over(project):
    project.claim("a").write(WORK | IGNORED)
    project.board.hold("a", "displace it"), project.board.resume("a")
    project.commit({"newer.txt": "newer\n"})
    return lambda: landing.open_worktree(project.board, project.board.claim("a", "bob"))


def approving(project):
    data("init", "--review")
    landing_it(project)()
    project.commit({"newest.txt": "newest\n"})
    return lambda: landing.approve(project.board, "a", "grace")


def pushing(project):
    project.add_remote()
    project.hand_in("a", WORK)
    return lambda: run_queue(project.board)


@pytest.mark.parametrize("scene", [landing_it, taking_over, approving, pushing])
@pytest.mark.timeout(1800)
def test_killed_at_any_step_a_task_lands_once(scene, tmp_path, monkeypatch):
    for number in itertools.count():
        project = Project(folder := tmp_path / str(number), monkeypatch)
        with project.board:
            was_killed = is_killed(scene(project), after_write(number, folder))
            finish(project)
            if scene is pushing:
                assert git("rev-parse", "main", cwd="../origin.git") == project.main()
        if not was_killed:
            break
    assert number > 8


def test_a_kill_inside_the_move_of_main_leaves_no_lock(project):
    assert is_killed(landing_it(project), at("update-ref", "--create-reflog"))
    Path(".git/refs/heads/main.lock").touch()
    finish(project)


def test_a_checkout_cut_short_catches_up_and_spares_later_edits(project):
    assert is_killed(landing_it(project), at("read-tree", "-m"))
    write(project.root, {"new/file.txt": "n", "shared.txt": "edited since\n"})
    project.board.cancel("a")  # too late: it has landed
    assert data("status")["landed_count"] == 1
    assert git("status", "--porcelain") == "M shared.txt"
    assert Path("shared.txt").read_text() == "edited since\n"
    assert Path("new/file.txt").read_text() == "new\n"
