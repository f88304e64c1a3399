import shutil

import pytest

from tests.swarm.cli.driving import data
from tests.swarm.landing.project import commit_all, git, write

LOCAL = "-c", "protocol.file.allow=always"


def make_repository(folder):
    write(folder, {"code.txt": "old\n"})
    git("init", "-q", "--template=", cwd=folder)
    commit_all(folder)


@pytest.fixture
def claim(project, tmp_path):
    """A claim in a repository with the submodule `lib`, which has the submodule `deep`."""
    make_repository(tmp_path / "deep"), make_repository(tmp_path / "lib")
    git(*LOCAL, "submodule", "add", "-q", str(tmp_path / "deep"), "deep", cwd=tmp_path / "lib")
    commit_all(tmp_path / "lib")
    git(*LOCAL, "submodule", "add", "-q", str(tmp_path / "lib"), "lib")
    git(*LOCAL, "submodule", "update", "-q", "--init", "--recursive")
    commit_all(project.root)
    return project.claim("a")


def test_submodules_are_there_for_the_agent_and_the_check_without_their_servers(project, claim):
    assert (claim.path / "lib/deep/code.txt").exists()
    shutil.rmtree("../lib")
    data("init", "--verify", "cat lib/code.txt lib/deep/code.txt")
    assert claim.write({"a.txt": "a\n"}).done().code == 0
    project.assert_tidy()


@pytest.mark.slow
def test_a_submodule_that_the_person_lacks_comes_from_its_server(project, claim, monkeypatch):
    git("submodule", "deinit", "-q", "--all", "--force")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    second = project.claim("b")
    write(second.path, {"lib/new.txt": "new\n"})
    project.board.hold("b", "displace it"), project.board.resume("b")
    third = project.claim("b")
    assert (third.path / "lib/deep/code.txt").exists()
    assert git("status", "--porcelain", cwd=third.path / "lib") == "?? new.txt"


@pytest.mark.slow
def test_work_in_a_submodule_is_kept_and_lands_only_once_it_is_pushed(project, claim):
    assert "lib has uncommitted" in claim.write({"lib/code.txt": "new\n"}).done().error["message"]
    commit_all(claim.path / "lib")
    assert "not pushed" in claim.done().error["message"]
    claim.write({"lib/loose.txt": "loose\n"})
    project.board.hold("a", "displace it"), project.board.resume("a")

    second = project.claim("a")
    assert git("show", "HEAD:code.txt", cwd=second.path / "lib") == "new"
    (second.path / "lib/loose.txt").unlink()
    git("push", "-q", "origin", "HEAD:refs/heads/work", cwd=second.path / "lib")
    assert second.done().code == 0
    assert git("rev-parse", "main:lib") == git("rev-parse", "work", cwd="../lib")
    assert not second.path.exists()


@pytest.mark.slow
def test_files_in_a_submodule_that_is_not_checked_out_are_not_dropped(project, claim):
    shutil.rmtree(claim.path / "lib")
    assert "not checked out" in claim.write({"lib/new.txt": "new\n"}).done().error["message"]


@pytest.mark.slow
def test_a_submodule_follows_main_and_does_not_undo_its_update(project, claim):
    write("../lib", {"code.txt": "new\n"})
    commit_all("../lib")
    git("pull", "-q", "--no-recurse-submodules", cwd="lib")
    commit_all(project.root)
    newest, former = git("rev-parse", "main:lib", "main^:lib").split()
    data("release", *claim.write({"a.txt": "a\n"}).proof)
    second = project.claim("a")
    assert (second.path / "lib/code.txt").read_text() == "new\n"
    git("checkout", "-q", former, cwd=second.path / "lib")
    assert newest in second.done().error["message"]


@pytest.mark.slow
def test_a_repository_made_in_the_worktree_does_not_land_as_an_empty_folder(project):
    claim = project.claim("a")
    make_repository(claim.path / "app")
    assert "remove app/.git" in claim.done().error["message"]
    shutil.rmtree(claim.path / "app/.git")
    assert claim.done().code == 0
    assert project.on_main("app/code.txt") == "old"
