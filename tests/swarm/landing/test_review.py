import pytest

from swarm import Governance, TaskChanged, landing
from tests.support import until
from tests.swarm.cli.driving import data, refusal, swarm
from tests.swarm.landing.project import git, write
from tests.swarm.mcp.calling import in_process


def test_verified_work_waits_is_sent_back_and_lands_on_approval(project, monkeypatch):
    data("init", "--review")
    project.add("a", resources=["src"]), project.add("b", resources=["src"])
    first = project.claim("a").write({"a.txt": "draft\n"})
    assert first.done().data["status"] == first.done().data["status"] == "HELD"
    assert project.board.claim("b", "bob") is None
    assert "review" in data("status")["attention"][0]["why"]
    seen = landing.diff(project.board, "a")
    assert "+draft" in seen.patch
    assert refusal("reject", "a") == (2, "invalid_input")
    data("reject", "a", "--reason", "Not a draft")

    second = project.claim("a")
    assert second.reply["branch"] == first.reply["branch"]
    assert "Not a draft" in second.reply["notes"][-1]["text"]
    second.write({"a.txt": (second.path / "a.txt").read_text() + "final\n"}).done()
    with pytest.raises(TaskChanged):
        landing.approve(project.board, "a", revision=seen.revision)
    assert refusal("approve", "a", "--revision", seen.revision)[1] == "task_changed"
    assert refusal("approve", "a", "--by", "ada") == (1, "permission_denied")
    monkeypatch.setenv("SWARM_AGENT", "ada")
    assert refusal("approve", "a", "--by", "grace") == (1, "permission_denied")
    assert project.landed() == []
    monkeypatch.setenv("SWARM_AGENT", "reviewer")
    revision = data("diff", "a")["revision"]
    assert data("approve", "a", "--revision", revision)["commit"] == project.main()
    assert git("log", "-1", "--format=%B").endswith("Swarm-Approved-By: reviewer")
    assert project.on_main("a.txt") == "draft\nfinal"
    entry = Governance(project.board).audit_log()[-1]
    assert (entry.event, entry.agent_id, entry.details["by"]) == ("approved", "ada", "reviewer")
    assert project.board.claim("b", "bob")
    project.assert_tidy()


def test_approved_work_that_no_longer_passes_goes_back(project):
    data("init", "--review")
    project.claim("a").write({"a.txt": "only one\n"}).done()
    project.commit({"b.txt": "only one\n"})
    assert "sent back" in swarm("approve", "a").err
    task = project.board.get("a")
    assert (task.status, project.landed()) == ("PENDING", [])
    assert "exited with 1" in task.notes[-1].text


@pytest.mark.anyio
async def test_over_mcp_a_check_outlasts_the_call_and_an_agent_reviews(project, tmp_path):
    go = tmp_path / "go"
    data(
        "init",
        "--review",
        "--verify",
        f"until test -e {go}; do sleep 0.02; done; test -e b.txt -o ! -e a.txt",
    )
    project.add("a")
    async with in_process(project.board.storage_path) as call:
        task = await call("claim")
        proof = {"task_id": "a", "claim_token": task["claim_token"]}
        write(task["worktree"], {"a.txt": "a\n"})
        assert "call done" in (await call("done", **proof, wait=0))["more"]
        go.touch()
        until(lambda: project.board.get("a").notes)
        assert await call.refusal("done", **proof) == "check_failed"
        write(task["worktree"], {"b.txt": "b\n"})
        assert (await call("done", **proof, wait=50))["status"] == "HELD"
        assert "+b" in (await call("show", task_id="a", field="diff"))["text"]
        verdict = {"task_id": "a", "text": "Good", "verdict": "approve"}
        assert await call.refusal("note", **verdict) == "permission_denied"
        assert await call.refusal("note", **verdict, agent="bob") == "permission_denied"
    async with in_process(project.board.storage_path, "bob") as call:
        assert (await call("note", **verdict))["commit"] == project.main()
    assert project.landed() == ["a"]


def test_work_that_waits_for_review_is_named_and_cannot_be_resumed(project):
    data("init", "--review")
    project.add("a", description="Write the lexer")
    project.claim("a").write({"a.txt": "draft\n"}).done()
    assert "waits for review\tWrite the lexer" in swarm("status").out
    assert "approve it to land" in swarm("resume", "a").err
    assert data("approve", "a")["commit"] == project.main()


def test_a_reverted_task_is_not_done_and_can_be_done_again(project):
    project.add("a", description="Add a"), project.add("b", depends_on=["a"])
    before = project.main()
    commit = project.claim("a").write({"tests/a.txt": "a\n"}).done().data["commit"]
    data("init", "--review")
    assert data("revert", "a", "--reason", "It is slow")["status"] == "HELD"
    assert git("diff", before, "main") == ""
    message = git("log", "-1", "--format=%B")
    assert message.startswith(f'Revert "Add a"\n\nThis reverts commit {commit}.\n\nIt is slow')
    assert "reverted" in project.board.get("a").hold_reason
    assert project.board.claim_next("bob") is None
    assert (data("status")["landed_count"], data("status")["landed"]) == (0, [])
    assert refusal("revert", "a") == (1, "invalid_state")
    project.assert_tidy()
    data("init", "--no-review"), data("resume", "a")
    project.claim("a").write({"tests/a.txt": "a\n"}).done()
    assert project.on_main("tests/a.txt") == "a"
    assert [row["task_id"] for row in data("status")["landed"]] == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize("code", ["check_failed", "merge_conflict"])
def test_a_task_that_main_cannot_do_without_is_not_reverted(project, code):
    data("init", "--verify", "test -e a.txt -o ! -e b.txt", "--no-protect")
    project.claim("a").write({"a.txt": "a\n"}).done()
    project.commit({"b.txt" if code == "check_failed" else "a.txt": "later\n"})
    before = project.main()
    assert refusal("revert", "a") == (1, code)
    assert (project.status("a"), project.main()) == ("COMPLETED", before)
    assert project.board.claim_next("bob") is None
    project.assert_tidy()
    git("reset", "-q", "--hard", "HEAD^")
    assert data("revert", "a")["status"] == "HELD"


@pytest.mark.slow
def test_work_that_was_sent_back_returns_for_review_unasked(project):
    data("init", "--review")
    project.claim("a").write({"a.txt": "a\n"}).done()
    data("reject", "a", "--note", "Again"), data("init", "--no-review")
    assert project.claim("a").done().data["status"] == "HELD"


@pytest.mark.slow
def test_the_status_names_a_task_whose_commit_was_taken_off_main(project):
    project.claim("a").write({"a.txt": "a\n"}).done()
    git("commit", "-q", "--amend", "--no-edit", "--date=2001-01-01T00:00")
    assert data("status")["landing_notes"] == []
    git("commit", "-q", "--amend", "-m", "Squashed")
    assert "no longer has the commit of a" in swarm("status").out
    assert project.status("a") == "COMPLETED"
    data("reopen", "a")
    assert data("status")["landing_notes"] == []


@pytest.mark.slow
@pytest.mark.parametrize("noticed_by", ["status", "claim", "landing"])
def test_a_task_that_is_reset_off_main_is_held_and_its_dependents_wait(project, noticed_by):
    for name in ("kept", "a", "b"):
        project.claim(name).write({"shared.txt": name}).done()
    project.add("next", depends_on=["a"])
    other = project.claim("other").write({"c.txt": ""})
    git("reset", "-q", "--hard", "HEAD~2"), project.commit({"other.txt": "later\n"})
    other.done() if noticed_by == "landing" else swarm(noticed_by)
    assert [project.status(name) for name in ("kept", "a", "b")] == ["COMPLETED", "HELD", "HELD"]
    assert project.status("next") == "PENDING" and project.board.claim_next("bob") is None
    data("resume", "a")
    assert project.claim("a").write({"a.txt": "again\n"}).done().data["status"] == "COMPLETED"
    assert project.board.claim_next("bob").task_id == "next"


@pytest.mark.slow
def test_landing_on_another_branch_leaves_completed_tasks_alone(project):
    git("branch", "older")
    project.claim("a").write({"a.txt": "a\n"}).done()
    data("init", "--land", "older"), data("status")
    assert project.status("a") == "COMPLETED"
