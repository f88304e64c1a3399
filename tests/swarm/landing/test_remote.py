import pytest

from swarm.landing import main_branch
from swarm.landing.errors import GitError
from swarm.landing.queue import run_queue
from swarm.landing.repository import repository_of
from tests.swarm.cli.driving import data, swarm
from tests.swarm.landing.project import VERIFY, commit_all, git, write

ORIGIN = "../origin.git"


def push(mate, files):
    git("pull", "-q", cwd=mate)
    write(mate, files)
    commit_all(mate)
    git("push", "-q", cwd=mate)


def test_work_starts_from_the_remote_and_is_complete_once_it_is_there(project):
    push(project.add_remote(), {"mate.txt": "mate\n"})
    claim = project.claim("a").write({"a.txt": "a\n"})
    assert (claim.path / "mate.txt").exists()
    assert claim.done().data["commit"] == git("rev-parse", "main", cwd=ORIGIN) == project.main()
    project.assert_tidy()


@pytest.mark.slow
def test_the_persons_commits_and_edits_are_neither_pushed_nor_in_the_way(project):
    project.add_remote()
    project.commit({"mine.txt": "not pushed\n"})
    write(project.root, {"shared.txt": "mine\n"})
    before = project.main()
    assert project.claim("a").write({"shared.txt": "agent\n"}).done().code == 0
    assert "mine.txt" not in git("ls-tree", "main", cwd=ORIGIN)
    assert (project.main(), (project.root / "shared.txt").read_text()) == (before, "mine\n")
    assert "behind origin/main by 1 commit" in swarm("status").out


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["check", "push"])
def test_it_checks_again_when_someone_else_pushed_first(project, moment):
    mate = project.add_remote()
    write(mate, {"mate.txt": "only one\n"})
    commit_all(mate)
    race = f"env -u GIT_DIR -u GIT_WORK_TREE git -C {mate} push -q --no-verify"
    project.count_checks(f"{race}; {VERIFY}") if moment == "check" else project.hook(
        "pre-push", race
    )
    assert project.claim("a").write({"a.txt": "only one\n"}).done().error["code"] == "check_failed"
    assert git("rev-parse", "main", cwd=ORIGIN) == git("rev-parse", "main", cwd=mate)


@pytest.mark.slow
def test_a_commit_taken_off_the_remote_during_the_check_is_not_pushed_back(project, tmp_path):
    push(project.add_remote(), {"leak.txt": "password\n"})
    drop = f"git -C {tmp_path}/origin.git update-ref refs/heads/main {project.main()}"
    data("init", "--verify", drop)
    assert project.claim("a").write({"a.txt": "a\n"}).done().code == 0
    assert git("log", "-Spassword", "main", cwd=ORIGIN) == ""


@pytest.mark.slow
@pytest.mark.parametrize("hook", [None, "pre-receive", "post-receive"])
def test_a_lost_connection_costs_no_attempt_and_lands_nothing_twice(project, tmp_path, hook):
    project.add_remote()
    project.hand_in("a", {"a.txt": "a\n"})
    server, gone = tmp_path / "origin.git", tmp_path / "gone"
    if hook:  # the server goes away before or after it takes the push, and does not answer
        project.hook(hook, f'rm "$0"; mv {server} {gone}; kill -9 $PPID', server / "hooks")
    else:
        server.rename(gone)
    assert run_queue(project.board)
    assert "for the remote origin" in project.why("a") and not project.board.is_drained("ada")
    gone.rename(server)
    assert run_queue(project.board) == []
    assert project.board.get("a").result["commit"] == git("rev-parse", "main", cwd=ORIGIN)
    assert (project.landed(), project.board.get("a").failures) == (["a"], 0)


@pytest.mark.slow
def test_a_push_that_the_server_refuses_waits_with_its_reason(project):
    project.add_remote()
    project.hook("pre-receive", "echo protected branch; exit 1", f"{ORIGIN}/hooks")
    project.hand_in("a", {"a.txt": "a\n"})
    assert run_queue(project.board) and "protected branch" in project.why("a")
    assert project.landed() == []


@pytest.mark.slow
def test_a_team_lands_on_a_branch_that_exists_only_on_the_remote(project):
    project.add_remote()
    assert "git push origin HEAD:refs/heads/agents" in swarm("init", "--land", "agents").err
    git("push", "-q", "origin", "HEAD:refs/heads/agents")
    data("init", "--land", "agents")
    commit = project.claim("a").write({"a.txt": "a\n"}).done().data["commit"]
    assert git("rev-parse", "agents", "main", cwd=ORIGIN).split() == [commit, project.main()]
    assert data("status")["landing_notes"] == []


@pytest.mark.slow
def test_without_a_remote_the_status_says_when_main_is_behind_its_upstream(project):
    mate = project.add_remote()
    data("init", "--remote", ""), git("branch", "-q", "--set-upstream-to=origin/main")
    assert data("status")["landing_notes"] == []
    push(mate, {"mate.txt": ""}), git("fetch", "-q")
    assert "main is behind origin/main" in swarm("status").out


@pytest.mark.slow
def test_a_commit_taken_off_the_remote_just_before_the_push_is_not_pushed_back(
    project, monkeypatch
):
    push(project.add_remote(), {"leak.txt": "password\n"})
    rewinds, begin = [project.main()], main_branch._begin

    def rewind_and_begin(*arguments):
        if rewinds:
            git("update-ref", "refs/heads/main", rewinds.pop(), cwd=ORIGIN)
        return begin(*arguments)

    monkeypatch.setattr(main_branch, "_begin", rewind_and_begin)
    commit = project.claim("a").write({"a.txt": "a\n"}).done().data["commit"]
    assert (rewinds, git("rev-parse", "main", cwd=ORIGIN)) == ([], commit)
    assert git("log", "-Spassword", "main", cwd=ORIGIN) == ""


def test_a_push_never_removes_a_commit_though_the_server_would_allow_it(project):
    first = project.main()
    project.commit({"kept.txt": ""}), project.add_remote()
    git("config", "receive.denyNonFastForwards", "false", cwd=ORIGIN)
    with pytest.raises(GitError, match="would remove commits"):
        main_branch._push(repository_of(project.board), project.main(), first)
    assert git("rev-parse", "main", cwd=ORIGIN) == project.main()
