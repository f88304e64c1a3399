"""Worktrees work, and nothing that an agent wrote is deleted unless it is on main."""

import os
import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from swarm import Task, landing
from swarm.landing import worktrees
from swarm.landing.repository import name_of, ref_of
from swarm.task import is_safe_id
from tests.swarm.cli.driving import data, refusal, swarm
from tests.swarm.landing.project import commit_all, git, write


@settings(max_examples=10)
@given(st.text(min_size=1, max_size=40).filter(is_safe_id))
@example("a..b.lock")
@example("-@{x} ~^[")
@example("日本語")
@example("x" * 200)
def test_any_id_gives_a_valid_branch_of_its_own(task_id):
    task = Task(task_id=task_id, task_type="code")
    subprocess.run(["git", "check-ref-format", ref_of(name_of(task))], check=True)
    assert name_of(task) != name_of(task.model_copy(update={"task_id": task_id + "_"}))


def displace(project, task_id):
    project.board.hold(task_id, "displace it"), project.board.resume(task_id)


def test_the_next_holder_gets_the_same_work_and_the_displaced_one_cannot_touch_it(project):
    first = project.claim("a")
    assert first.path.is_relative_to(project.root)  # where a coding agent may write
    project.commit({"committed.txt": "1\n"}, cwd=first.path)
    first.write({"loose.txt": "2\n", "other.txt": None, "cache/x.local": "3\n"})
    assert "+2" in swarm("diff", "a").out
    displace(project, "a")
    project.commit({"newer.txt": "4\n"})

    second = project.claim("a", agent="bob")
    names = ("committed.txt", "loose.txt", "cache/x.local", "newer.txt")
    assert [(second.path / name).read_text() for name in names] == ["1\n", "2\n", "3\n", "4\n"]
    assert not (second.path / "other.txt").exists()
    commit_all(first.write({"loose.txt": "displaced\n"}).path)
    assert first.done().code == 5
    assert second.done().code == 0
    assert project.on_main("loose.txt") == "2"
    assert (first.path / "loose.txt").read_text() == "displaced\n"
    assert str(first.path) in project.board.get("a").notes[-1].text


@pytest.mark.slow
def test_an_environment_works_after_a_retry_and_is_made_anew_after_a_move(project):
    data("init", "--setup", "mkdir env.local && pwd > env.local/pyvenv.cfg; true")
    first = project.claim("a").write({"a.txt": "a\n"})
    data("release", *first.proof)
    assert project.claim("a").path == first.path
    displace(project, "a")
    moved = project.claim("a")
    assert (moved.path / "env.local/pyvenv.cfg").read_text() == f"{moved.path}\n"
    moved.done()
    project.assert_tidy()


def test_what_is_copied_or_set_up_is_there_for_the_agent_and_the_check_and_never_lands(project):
    write(project.root, {".env": "KEY=1\n"})
    setup = "echo built > built.out; echo built > lock.out; echo built > other.txt"
    data("init", "--copy", ".env", "--setup", setup, "--verify", "cat .env built.out")
    assert project.claim("idle").done().data["status"] == "HELD"
    claim = project.claim("a")
    assert (claim.path / ".env").read_text() == "KEY=1\n"
    commit_all(claim.write({"a.txt": "a\n", ".env": "KEY=2\n"}).path)
    data("release", *claim.proof)
    project.commit({"other.txt": "newer\n"})
    claim = project.claim("a")
    assert "notice" not in claim.reply
    assert claim.write({"lock.out": "the agent's\n"}).done().code == 0
    assert git("diff", "--name-only", "main^", "main").split() == ["a.txt", "lock.out"]
    assert not list(project.root.glob(".swarm-worktrees/*"))


@pytest.mark.slow
def test_an_agent_is_told_that_the_setup_failed(project):
    data("init", "--setup", "echo no network; false")
    assert "no network" in project.claim("a").reply["notice"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--no-change"]])
def test_work_that_is_all_in_ignored_files_is_kept(project, options):
    claim = project.claim("a").write({"util.local": "work\n"})
    claim.done(*options)
    task = project.board.get("a")
    assert (claim.path / "util.local").exists() and task.worktree == str(claim.path)
    assert options or "ignored files (util.local)" in task.hold_reason


@pytest.mark.slow
def test_commits_that_add_up_to_nothing_are_kept(project):
    claim = project.claim("a")
    project.commit({"try.txt": "an idea\n"}, cwd=claim.path)
    project.commit({"try.txt": None}, cwd=claim.path)
    claim.done("--no-change")
    assert git("show", f"{claim.reply['branch']}^:try.txt") == "an idea"


@pytest.mark.slow
def test_an_interrupted_takeover_loses_nothing(project, monkeypatch):
    project.claim("a").write({"a.txt": "a\n", "results.local": "ignored\n"})
    displace(project, "a")
    task = project.board.claim("a", "bob")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(worktrees.Worktree, "hand_over", interrupt)
        landing.open_worktree(project.board, task)
    place = landing.open_worktree(project.board, task)
    assert {"a.txt", "results.local"} <= set(os.listdir(place.path))


@pytest.mark.slow
@pytest.mark.parametrize("place", [None, "../trees"])
def test_a_copy_of_the_repository_leaves_the_originals_worktree_alone(project, monkeypatch, place):
    if place:
        git("config", "swarm.worktrees", place)
    first = project.claim("a").write({"a.txt": "a\n", "x.local": "x\n"})
    data("release", *first.proof)
    shutil.copytree(project.root, "../copy", symlinks=True)
    monkeypatch.chdir("../copy")
    assert project.claim("a").write({"b.txt": "b\n"}).done().code == 0
    monkeypatch.chdir(project.root)
    assert (first.path / "x.local").exists()
    assert project.claim("a").done().code == 0
    assert git("diff", "--name-only", "main^", "main") == "a.txt"


@pytest.mark.slow
@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("place", [None, "../trees"])
def test_work_goes_on_after_the_project_is_renamed(project, monkeypatch, place, is_pruned):
    if place:
        git("config", "swarm.worktrees", place)
    data("release", *project.claim("a").write({"a.txt": "a\n", "x.local": "x\n"}).proof)
    monkeypatch.chdir(project.root.rename(project.root.with_name("renamed")))
    if is_pruned:
        git("worktree", "prune")
    reply = data("claim", "a")
    assert os.path.exists(f"{reply['worktree']}/x.local")
    data("done", "a", "--token", reply["claim_token"])
    assert git("diff", "--name-only", "main^", "main") == "a.txt"
    assert len(git("worktree", "list").splitlines()) == 1


@pytest.mark.slow
def test_a_claim_in_an_agents_own_worktree_deletes_nothing_of_the_earlier_holders(
    project, monkeypatch
):
    first = project.claim("a").write({"a.txt": "a\n", "results.local": "ignored\n"})
    data("release", *first.proof)
    git("worktree", "add", "-q", "../own")
    monkeypatch.chdir("../own")
    assert (project.claim("a", "--here").path / "a.txt").exists()
    assert (first.path / "results.local").exists()


@pytest.mark.slow
def test_a_conflict_waits_for_each_next_holder_until_one_resolves_it(project):
    data("release", *project.claim("a").write({"shared.txt": "ours\n"}).proof)
    project.commit({"shared.txt": "theirs\n"})
    for _ in range(2):
        claim = project.claim("a")
        assert "shared.txt" in claim.reply["notice"]
        assert (claim.path / "shared.txt").read_text().count("<<<<<<<") == 1
        assert claim.done().error["code"] == "merge_conflict"
        data("release", *claim.proof)
    assert project.claim("a").write({"shared.txt": "both\n"}).done().code == 0


@pytest.mark.slow
def test_a_shell_in_the_worktree_has_the_holders_name_and_outlives_it(project, monkeypatch):
    claim = project.claim("a").write({"a.txt": "a\n"})
    monkeypatch.chdir(claim.path)
    monkeypatch.setenv("PWD", str(claim.path))
    assert data("context")["tasks"][0]["worktree"] == str(claim.path)
    assert claim.done().code == claim.done().code == 0
    assert project.claim("b").path.is_dir()


@pytest.mark.slow
def test_an_agent_works_through_tasks_in_a_worktree_of_its_own(project, monkeypatch):
    git("worktree", "add", "-q", "../own")
    monkeypatch.chdir(own := project.root.parent / "own")
    claim = project.claim("a", "--here")
    assert claim.path == own
    project.add("b")
    assert refusal("claim", "b", "--here") == (1, "invalid_state")
    assert claim.write({"shared.txt": "broken\n"}).done().code == 1
    assert claim.write({"shared.txt": "two\n"}).done().code == 0
    project.commit({"shared.txt": "three\n"})

    claim = project.claim("b", "--here")
    assert (own / "shared.txt").read_text() == "three\n"
    data("release", *claim.write({"b.txt": "unfinished\n"}).proof)
    assert project.claim("c", "--here").write({"c.txt": "c\n"}).done().code == 0
    assert "b.txt" not in git("ls-tree", "main")
    assert project.claim("b", "--here").done().code == 0
    assert (project.on_main("b.txt"), project.landed()) == ("unfinished", ["a", "c", "b"])


@pytest.mark.slow
def test_context_inside_a_program_shows_only_its_own_task(project, monkeypatch):
    own, sibling = (project.claim(name, "--here") for name in "ab")
    monkeypatch.setenv("SWARM_CLAIM_TOKEN", own.token)
    shown = swarm("context", "--agent", "ada").out
    assert (own.token in shown, sibling.token in shown) == (True, False)


@pytest.mark.slow
def test_a_claim_from_inside_another_tasks_worktree_gets_one_of_its_own(project, monkeypatch):
    parent = project.claim("parent").write({"outline.txt": "outline\n"})
    monkeypatch.chdir(parent.path)
    project.claim("part", "--here").write({"part.txt": "part\n"}).done()
    assert git("diff", "--name-only", "main^", "main") == "part.txt"
