import subprocess

import pytest

from swarm import Task, current_task, landing
from swarm.worker import Worker
from tests.swarm.cli.driving import data, refusal, swarm
from tests.swarm.landing.project import git, write


def test_settings_live_in_git_and_bad_ones_are_refused(project, tmp_path, monkeypatch):
    assert git("config", "swarm.land") == "main"
    assert "no branch 'trunk'" in swarm("init", "--land", "trunk").err
    assert "--verify true" in swarm("init", "--verify", " ").err
    data("init", "--board", "../plain")
    data("add", "Other", "--board", "../plain")
    assert refusal("claim", "--worktree", "--board", "../plain") == (1, "invalid_state")
    assert data("list", "--board", "../plain")["tasks"][0]["status"] == "PENDING"
    claim = project.claim("a").write({"a.txt": "broken\n"})
    data("init", "--no-land")
    assert claim.done().data == {"task_id": "a", "status": "COMPLETED"}
    assert "landing" not in data("init")


@pytest.mark.slow
def test_a_board_elsewhere_lands_only_from_inside_its_repository(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_BOARD", str(tmp_path / "board"))
    data("init", "--land", "main")
    data("add", "Work", "--id", "a")
    claim = project.claim("a").write({"a.txt": "a\n"})
    assert (
        f'"--repository",\n        "{project.root}"' in swarm("mcp", "--print-config", "claude").out
    )
    monkeypatch.chdir(tmp_path)
    assert str(project.root) in claim.done().error["message"]
    monkeypatch.chdir(claim.path)
    assert claim.done().data["commit"] == project.main()


@pytest.mark.slow
def test_a_bare_repository_with_no_identity_lands(project, tmp_path, monkeypatch):
    git("clone", "-q", "--bare", ".", "../bare.git")
    monkeypatch.chdir(tmp_path / "bare.git")
    git("config", "user.useConfigOnly", "true")
    data("init", "--land", "main", "--verify", "true")
    data("add", "Work", "--id", "a")
    assert project.claim("a").write({"a.txt": "a\n"}).done().code == 0
    assert subprocess.check_output(["git", "show", "main:a.txt"]) == b"a\n"


@pytest.mark.slow
def test_a_branch_that_is_in_the_way_of_all_tasks_branches_is_named_at_once(project):
    git("branch", "swarm")
    assert "git branch -m" in swarm("init", "--land", "main").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--copy", "missing.env"], "there is no"),
        (["--copy", "../outside"], "inside"),
        (["--copy", "shared.txt"], "git tracks"),
        (["--remote", "origin"], "no remote 'origin'"),
        (["--protect", "a", "--no-protect"], "not both"),
    ],
)
def test_a_bad_setting_changes_none(project, options, message):
    before = landing.settings(project.board)
    assert message in swarm("init", "--review", *options).err
    assert landing.settings(project.board) == before


@pytest.mark.slow
def test_settings_stay_until_they_are_emptied(project):
    write(project.root, {"a.local": ""})
    data("init", "--setup", "make", "--copy", "a.local", "--protect", "ci/")
    chosen = data("init", "--protect", "*.lock")["landing"]
    assert (chosen["setup"], chosen["copy"]) == ("make", ["a.local"])
    assert chosen["protect"] == ["ci/", "*.lock"]
    chosen = data("init", "--setup", "", "--copy", "", "--no-protect")["landing"]
    assert not any(chosen[name] for name in ("setup", "copy", "protect", "protect_check"))


def test_where_work_lands_coding_tasks_have_retries_unless_given_their_own(project, tmp_path):
    project.add("whole", max_retries=5, retry_delay=7)
    part = data("add", "Part", "--parent", "whole")
    assert (part["max_retries"], part["retry_delay"]) == (5, 7)
    assert data("add", "Alone")["max_retries"] == 3
    assert data("add", "Once", "--max-retries", 0)["max_retries"] == 0
    assert data("add", "--command", "true")["max_retries"] == 0
    write(tmp_path, {"a.csv": "id,title\na,A\n", "b.csv": "id,title\nb,B\n"})
    data("import", tmp_path / "a.csv"), data("import", tmp_path / "b.csv", "--retries", 0)
    write(tmp_path, {"b.csv": "id,title\nb,B\nc,C\n"})
    data("import", tmp_path / "b.csv")
    assert [project.board.get(name).max_retries for name in "abc"] == [3, 0, 0]
    data("init", "--no-land")
    assert data("add", "Plain", "--parent", "whole")["max_retries"] == 0


def test_tasks_from_python_or_from_before_landing_have_retries_too(project):
    def post(prefix):
        kinds = {
            "plain": {"description": "Fix it"},
            "two": {"description": "Fix it", "max_retries": 2},
            "command": {"description": "Run it", "argv": ["true"]},
            "call": {"payload": {"x": 1}},
        }
        tasks = [Task(task_id=prefix + name, task_type="t", **kinds[name]) for name in kinds]
        return [project.board.get(name).max_retries for name in project.board.post_many(tasks)]

    assert post("late-") == [3, 2, 0, 0]
    data("init", "--no-land")
    assert post("early-") == [0, 2, 0, 0]
    data("init", "--land", "main")
    assert post("early-") == [3, 2, 0, 0]  # posting them again is still a repeat
    project.add("once", description="Fix it", max_retries=0)
    data("init", "--review")
    assert project.board.get("once").max_retries == 0


def test_a_handlers_follow_ups_have_retries_too(project):
    def plan(task):
        current_task().follow_up(
            Task(task_id="plain", task_type="t", description="Fix it"),
            Task(task_id="once", task_type="t", description="Fix it", max_retries=0),
        )

    project.board.post(Task(task_type="plan"))
    Worker(project.board, {"plan": plan}, processes=1).run(drain=True)
    assert [project.board.get(name).max_retries for name in ("plain", "once")] == [3, 0]
