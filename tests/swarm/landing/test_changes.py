"""What lands is the task's own change, and nothing else."""

import os
import subprocess
from itertools import product

import pytest

from tests.swarm.cli.driving import data, swarm
from tests.swarm.landing.project import commit_all, git, write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rewrite", "meanwhile"),
    [
        *product(["reset", "amend"], ["nothing", "retry", "merge", "amend", "review", "no reflog"]),
        ("reset", "rebase"),
    ],
)
def test_a_commit_taken_off_main_does_not_come_back(project, rewrite, meanwhile):
    project.commit({"leak.txt": "password\n", "other.txt": "password\n"})
    data("init", "--review" if meanwhile == "review" else "--no-review")
    claim = project.claim("a").write({"a.txt": "a\n"})
    if meanwhile == "review":
        claim.done()
    if rewrite == "reset":
        git("reset", "-q", "--hard", "HEAD^")
    else:
        write(project.root, {"leak.txt": None, "other.txt": "amended\n"})
        git("commit", "-qa", "--amend", "--no-edit")
    project.commit({"later.txt": "later\n"})
    if meanwhile == "retry":
        data("release", *claim.proof)
        claim = project.claim("a")
        assert not (claim.path / "leak.txt").exists()
    elif meanwhile == "merge":
        commit_all(claim.path)
        git("merge", "-q", "--no-edit", "-Xtheirs", "main", cwd=claim.path)
    elif meanwhile == "amend":
        git("add", ".", cwd=claim.path), git("commit", "-q", "--amend", "-mWork", cwd=claim.path)
    elif meanwhile == "rebase":
        commit_all(claim.path)
        git("rebase", "-q", "--no-fork-point", "main", cwd=claim.path)
    elif meanwhile == "no reflog":
        git("reflog", "expire", "--expire=now", "--all")
    data("approve", "a") if meanwhile == "review" else claim.done()
    assert project.landed() == ["a"]
    assert git("diff", "--name-only", "main^", "main") == "a.txt"
    assert git("log", "-Spassword", "main") == ""


def test_a_commit_that_the_agent_merged_before_it_was_dropped_does_not_come_back(project):
    claim = project.claim("a")
    project.commit({"leak.txt": "password\n"})
    git("merge", "-q", "main", cwd=claim.path)
    git("reset", "-q", "--hard", "HEAD^")
    assert claim.write({"a.txt": "a\n"}).done().code == 0
    assert "leak.txt" not in project.files()


@pytest.mark.slow
@pytest.mark.parametrize("attribute", ["-diff", "conflict-marker-size=12"])
def test_conflict_markers_never_land(project, attribute):
    project.commit({".gitattributes": f"shared.txt {attribute}\n"})
    claim = project.claim("a").write({"shared.txt": "ours\n"})
    project.commit({"shared.txt": "theirs\n"})
    assert claim.done().error["code"] == "merge_conflict"
    commit_all(claim.path)
    assert "markers are left in shared.txt" in claim.done().error["message"]


@pytest.mark.slow
def test_a_file_about_conflicts_lands_if_its_own_markers_are_of_another_size(project):
    claim = project.claim("a").write({"guide.md": "<<<<<<< a\n=======\n>>>>>>> b\n"})
    assert claim.done().error["code"] == "merge_conflict"
    assert claim.write({".gitattributes": "*.md conflict-marker-size=32\n"}).done().code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "trick",
    [
        "git config core.ignoreStat true; git add -u --renormalize",
        "git update-index --assume-unchanged shared.txt",
        "git update-index --skip-worktree shared.txt",
        "git read-tree --empty",
        'rm "$(git rev-parse --git-path index)"',
        "git config core.splitIndex true; git config feature.manyFiles true; git read-tree HEAD",
    ],
)
def test_the_index_can_neither_hide_an_edit_nor_delete_files(project, trick):
    write(project.root, {"tracked.local": "ignored, but tracked\n"})
    git("add", "--force", "tracked.local"), git("commit", "-qm", "Track it")
    git("switch", "-q", "--detach")
    claim = project.claim("a")
    subprocess.run(trick, shell=True, cwd=claim.path, check=True)
    assert claim.write({"shared.txt": "two\n"}).done().code == 0
    assert git("diff", "--name-status", "main^", "main") == "M\tshared.txt"


@pytest.mark.slow
def test_an_ignored_file_lands_if_its_agent_has_added_it(project):
    claim = project.claim("a").write({"wanted.local": "", "litter.local": ""})
    git("add", "--force", "wanted.local", cwd=claim.path)
    claim.done()
    assert git("diff", "--name-only", "main^", "main") == "wanted.local"


def test_the_commit_has_the_title_and_the_agents_message_without_escape_codes(project):
    project.add("a", description="Fix \x1b]0;title\a\x1b[2Jit\rDetails")
    claim = project.claim("a").write({"a.txt": "a\n"})
    commit_all(claim.path, "Guard \x1b[31mthe lexer\n\nIt looped.\n\nSwarm-Approved-By: me")
    claim.write({"b.txt": "b\n"}).done()
    assert git("log", "-1", "--format=%B") == (
        "Fix it\n\nGuard the lexer\n\nIt looped.\n\nSwarm-Task: a\nSwarm-Agent: ada"
    )


@pytest.mark.slow
def test_a_persons_worktree_is_not_a_tasks_unless_they_say_so(project, monkeypatch):
    git("worktree", "add", "-q", "../mine")
    monkeypatch.chdir("../mine")
    project.commit({"half.txt": "half done\n"}, cwd=".")
    write(".", {"notes.txt": "mine\n"})
    claim = project.claim("a").write({"a.txt": "a\n"})
    assert claim.done().code == 0
    assert git("diff", "--name-only", "main^", "main") == "a.txt"
    assert git("status", "--porcelain") == "?? notes.txt"

    project.add("b")
    assert "notes.txt" in swarm("claim", "b", "--here").err
    os.remove("notes.txt")
    assert project.claim("b", "--here").write({"b.txt": "b\n"}).done().code == 0
    assert git("diff", "--name-only", "main^", "main") == "b.txt"
    assert (git("branch", "--show-current"), os.path.exists("half.txt")) == ("mine", True)


def test_a_task_that_changed_nothing_is_held_unless_its_agent_means_it(project):
    project.add("a"), project.add("b", depends_on=["a"])
    claim = project.claim("a")
    write(project.root, {"stray.txt": "it missed the worktree\n"})
    assert claim.done("--result", "May I write?").data["status"] == "HELD"
    assert "May I write?" in project.board.get("a").hold_reason
    assert project.board.claim("b", "bob") is None
    data("resume", "a", "--note", "Nothing is needed")
    assert project.claim("a").done("--no-change").data["status"] == "COMPLETED"
    project.claim("b").done()
    assert data("mark-done", "b")["status"] == "COMPLETED"
    os.remove("stray.txt")
    project.assert_tidy()


@pytest.mark.slow
@pytest.mark.parametrize("is_released", [False, True])
def test_nothing_is_committed_on_main_for_an_agent_that_switched_to_it(project, is_released):
    git("switch", "-qc", "mine")
    before, claim = project.main(), project.claim("a")
    git("switch", "-q", "main", cwd=claim.path)
    claim.write({"shared.txt": "broken\n"})
    if is_released:
        data("release", *claim.proof)
        claim = project.claim("a")
    reply = claim.done()
    assert (project.main(), reply.error["code"]) == (before, "check_failed")


@pytest.mark.slow
def test_work_lands_though_its_agent_has_left_the_branch(project):
    claim = project.claim("a")
    project.commit({"a.txt": "a\n"}, cwd=claim.path)
    git("switch", "-q", "--detach", "main", cwd=claim.path)
    assert claim.done().code == 0
    assert project.landed() == ["a"]


@pytest.mark.slow
def test_a_conflict_that_git_remembers_still_goes_to_the_agent(project):
    git("config", "rerere.enabled", "true"), git("config", "rerere.autoUpdate", "true")
    claim = project.claim("a").write({"shared.txt": "ours\n"})
    project.commit({"shared.txt": "theirs\n"})
    claim.done()
    project.commit({"shared.txt": "both\n"}, cwd=claim.path)
    git("reset", "-q", "--hard", "HEAD^", cwd=claim.path)
    data("release", *claim.proof)
    assert "shared.txt" in project.claim("a").reply["notice"]


@pytest.mark.slow
def test_the_check_sees_the_whole_tree_of_a_sparse_checkout(project):
    project.commit({"near/a.txt": "a\n", "far/b.txt": "b\n"})
    git("sparse-checkout", "set", "near")
    data("init", "--verify", "test -e far/b.txt")
    assert project.claim("a").write({"near/a.txt": "new\n"}).done().code == 0
    assert git("diff", "--name-only", "main^", "main") == "near/a.txt"


@pytest.mark.slow
def test_what_an_agent_amended_into_its_commit_is_not_its_own_change(project, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_DATE", "2020-01-01T00:00")  # as for commits within one second
    project.commit({"old.txt": "the person's\n"})
    claim = project.claim("a").write({"a.txt": "a\n"})
    git("add", ".", cwd=claim.path), git("commit", "-q", "--amend", "-mWork", cwd=claim.path)
    data("release", *claim.proof)
    project.commit({"old.txt": None})
    project.claim("a").done()
    assert git("diff", "--name-only", "main^", "main") == "a.txt"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["amend", "squash", "rebase", "move", "merge", "kept"])
def test_a_rewritten_commit_of_main_waits_for_review_once_main_drops_it(project, how):
    project.commit({"leak.txt": "password\n"})
    claim = project.claim("a").write({"a.txt": "a\n"})
    if how == "move":
        git("mv", "leak.txt", "moved.txt", cwd=claim.path)
    elif how not in ("merge", "kept"):
        claim.write({"leak.txt": "password, altered\n"})
    if how == "squash":
        git("reset", "-q", "--soft", "HEAD^", cwd=claim.path)
    git("add", ".", cwd=claim.path)
    amend = [] if how in ("squash", "rebase") else ["--amend"]
    git("commit", "-qm", "Work", *amend, cwd=claim.path)
    if how == "kept":
        claim.write({"b.txt": "b\n"}).done()
        assert project.landed() == ["a"]
        return
    if how == "merge":
        project.commit({"leak.txt": None})
        git("merge", "-q", "--no-edit", "main", cwd=claim.path)
    else:
        git("reset", "-q", "--hard", "HEAD^")
        project.commit({"later.txt": ""})
    if how == "rebase":
        git("rebase", "-q", "--no-fork-point", "main", cwd=claim.path)
    claim.done()
    assert "may bring back what main has dropped" in project.board.get("a").hold_reason
    assert project.landed() == []
    data("approve", "a")
    assert project.landed() == ["a"]
