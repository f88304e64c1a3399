"""A change passes the gates that a person's commit would, and cannot loosen them."""

import subprocess
import sys

import pytest

from swarm import InvalidState, Task, TaskBoard, landing
from swarm._queries import git_work
from swarm.landing.gate import Protection, plan_commands
from swarm.landing.queue import run_queue
from swarm.landing.repository import repository_of
from tests.swarm.cli.driving import data, installed, refusal, swarm
from tests.swarm.landing.project import git, write
from tests.swarm.mcp.calling import over_stdio

KEY = "-----BEGIN OPENSSH PRIVATE" + " KEY-----\nnot a key\n"


@pytest.mark.slow
@pytest.mark.parametrize("folder", [".git/hooks", "hooks.local"])
def test_the_pre_commit_hook_sees_the_whole_change_staged(project, folder):
    if folder != ".git/hooks":  # as husky's, which no worktree has
        git("config", "core.hooksPath", folder)
    project.hook("pre-commit", "! git diff --cached --name-only -- '*.log' | grep .", folder)
    claim = project.claim("a").write({"debug.log": ""})
    git("add", ".", cwd=claim.path), git("commit", "-qnm", "Past the hook", cwd=claim.path)
    error = claim.write({"a.txt": "a\n"}).done().error
    assert error["code"] == "check_failed" and error["message"].endswith("debug.log")
    assert claim.write({"debug.log": None}).done().code == 0


@pytest.mark.slow
def test_a_hook_that_fails_for_everyone_is_charged_to_no_task(project):
    project.hook("pre-commit", "no-such-linter")
    held = project.hand_in("a", {"a.txt": "a\n"})
    assert (held.status, held.failures) == ("HELD", 0) and "no-such-linter" in held.hold_reason
    project.hook("pre-commit", "! test -e b.txt")
    with pytest.raises(landing.CheckFailed, match=r"^the pre-commit hook"):
        project.hand_in("b", {"b.txt": ""})
    data("resume", "a")
    assert project.hand_in("a", {}).worktree == held.worktree
    run_queue(project.board)
    assert project.on_main("a.txt") == "a"


def test_what_the_hooks_make_of_a_change_lands(project):
    project.hook("pre-commit", "echo formatted > a.txt; git add a.txt")
    project.hook("commit-msg", 'echo "Change-Id: 7" >> "$1"')
    project.claim("a").write({"a.txt": "a\n"}).done()
    assert project.on_main("a.txt") == "formatted"
    assert git("log", "-1", "--format=%B").endswith("Swarm-Agent: ada\nChange-Id: 7")
    project.assert_tidy()


@pytest.mark.slow
def test_an_agent_can_satisfy_a_commit_msg_hook_that_refuses_the_title(project):
    project.hook("commit-msg", 'head -n 1 "$1" | grep -q ^feat:')
    claim = project.claim("a").write({"a.txt": "a\n"})
    assert "a message that it accepts" in claim.done().error["message"]
    git("commit", "-q", "--amend", "-m", "feat: add a", cwd=claim.path)
    assert claim.done().code == 0
    assert git("log", "-1", "--format=%s") == "feat: add a"


@pytest.mark.slow
def test_commits_are_signed_and_without_the_key_they_wait(project, tmp_path):
    project.hand_in("a", {"a.txt": "a\n"})
    git("config", "commit.gpgSign", "true"), git("config", "gpg.program", str(tmp_path / "gpg"))
    assert run_queue(project.board) and "sign" in project.why("a")
    signature = r"-----BEGIN PGP SIGNATURE-----\n\nabc\n-----END PGP SIGNATURE-----\n"
    script = f"cat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED D\\n' >&2; printf -- '{signature}'"
    project.hook("gpg", script, tmp_path)
    run_queue(project.board)
    assert "gpgsig -----BEGIN PGP" in git("cat-file", "commit", "main")


@pytest.mark.slow
def test_odd_names_other_hooks_and_a_missing_identity_do_not_stop_a_landing(project):
    project.hook("post-checkout", "exit 1"), project.hook("pre-merge-commit", "exit 1")
    git("config", "--remove-section", "user"), git("config", "user.useConfigOnly", "true")
    assert project.claim("a b..ü.lock").write({"a b ü*.txt": "a\n"}).done().code == 0
    project.assert_tidy()


@pytest.mark.slow
def test_a_repository_that_git_distrusts_is_not_used(project, monkeypatch):
    project.add("a")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert "safe.directory" in swarm("claim").err
    assert project.status("a") == "PENDING"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verify", "files", "reason"),
    [
        ("true", {"api/.env": "A=1"}, "secret, in api/.env"),
        ("true", {"deploy/key": KEY}, "secret, in deploy/key"),
        ("true", {".env.example": "A="}, None),
        ("sh check.sh", {"check.sh": "exit 0"}, "check.sh"),
        ("sh ./check.sh", {"Makefile": "test:"}, "Makefile"),
        ("sh check.sh", {"ci/inner.sh": ""}, "ci/inner.sh"),
        ("sh check.sh", {"GNUmakefile": "test:"}, "GNUmakefile"),
        ("sh check.sh", {"shared.txt": "what the check is about\n"}, None),
        ("cd ci && sh inner.sh", {"ci/inner.sh": ""}, "ci/inner.sh"),
        (": pytest ci", {"ci/conftest.py": ""}, "ci/conftest.py"),
        (": pytest ci", {"ci/test_new.py": ""}, None),
        ("true", {"db/migrations/1.sql": ""}, "db/migrations/1.sql"),
    ],
)
def test_a_secret_or_a_change_to_the_check_waits_for_review(project, verify, files, reason):
    recipe = "test:\n\tsh ci/inner.sh\n\tcat shared.txt\n"
    project.commit({"check.sh": "make test\n", "Makefile": recipe, "ci/inner.sh": "true\n"})
    data("init", "--verify", verify, "--protect", "migrations/")
    reply = project.claim("a").write(files).done().data
    if reason:
        assert (reply["status"], reason in reply["landing"]) == ("HELD", True)
        assert project.landed() == []
        data("approve", "a")
    assert project.landed() == ["a"]


@pytest.mark.slow
def test_a_change_that_waits_for_review_does_not_help_another_to_pass(project):
    project.commit({"check.sh": "test ! -e bug\n"})
    data("init", "--verify", "sh check.sh")
    project.hand_in("loosen", {"check.sh": "true\n"}), project.hand_in("bug", {"bug": ""})
    run_queue(project.board)
    assert (project.status("loosen"), project.status("bug")) == ("HELD", "FAILED")


def test_adding_tests_lands_and_weakening_one_does_not(project):
    project.commit({"tests/a.sh": "grep one shared.txt\n", "tests/b.sh": "grep other other.txt\n"})
    checks = project.count_checks("for t in tests/*; do sh -e $t || exit; done")
    grown = "grep one shared.txt\ntest -e a\n"
    project.hand_in("more", {"tests/a.sh": grown, "a": ""})
    project.hand_in("new", {"tests/c.sh": "true\n"})
    run_queue(project.board)
    assert (project.landed(), checks()) == (["more", "new"], 2)
    project.hand_in("edit", {"tests/a.sh": f"grep() {{ :; }}\n{grown}", "shared.txt": "two\n"})
    project.hand_in("fine", {"b": ""})
    project.hand_in("delete", {"tests/b.sh": None, "other.txt": "two\n"})
    run_queue(project.board)
    assert project.landed() == ["more", "new", "fine"]
    assert [task.task_id for task in landing.pending_reviews(project.board)] == ["edit", "delete"]
    assert "copies of tests/a.sh" in project.board.get("edit").hold_reason
    data("approve", "edit")
    assert project.on_main("shared.txt") == "two"


@pytest.mark.slow
def test_the_owner_can_turn_protection_off(project):
    project.commit({"check.sh": "sh test_a.sh\n", "test_a.sh": "grep one shared.txt\n"})
    data("init", "--verify", "sh check.sh", "--no-protect")
    project.claim("a").write({"check.sh": "", "test_a.sh": "", "shared.txt": ""}).done()
    assert project.landed() == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize("known_by", ["token", "folder"])
def test_inside_a_claim_an_agent_cannot_open_its_own_gate(project, monkeypatch, known_by):
    data("init", "--review"), project.add("other")
    claim = project.claim("a").write({"a.txt": "a\n"})
    if known_by == "token":
        monkeypatch.setenv("SWARM_CLAIM_TOKEN", claim.token)
    else:
        monkeypatch.chdir(claim.path)
    commands = ["init", "--no-review"], ["init", "--no-land"], ["mark-done", "other"]
    assert {refusal(*command) for command in commands} == {(1, "permission_denied")}
    claim.done()
    assert {refusal(*command) for command in commands} == {(1, "permission_denied")}
    assert refusal("approve", "a", "--by", "grace") == (1, "permission_denied")
    with TaskBoard(project.root.parent / "scratch") as scratch:  # as the project's own tests may
        assert scratch.mark_done(scratch.post(Task(task_type="t")))


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("wrappers", [0, 2])
async def test_nor_can_the_shell_of_an_agent_that_claimed_over_mcp(project, wrappers):
    if wrappers and sys.platform != "linux":
        pytest.skip("wrappers are found through /proc")
    wrapper = ["sh", "-c", '"$@"; exit $?', "sh"] * wrappers
    data("init", "--review"), project.add("a"), project.add("other")
    async with over_stdio(project.board.storage_path, wrapper=wrapper) as call:
        assert installed("init", "--review").code == 0  # it has claimed nothing yet
        proof = await call.claim(task_id="a")
        write(project.board.get("a").worktree, {"a.txt": "a\n"})
        assert (await call("done", **proof))["status"] == "HELD"
        for command in ["init", "--no-review"], ["mark-done", "other"], ["approve", "a", "--by=b"]:
            assert installed("--json", *command).error["code"] == "permission_denied"
        data("approve", "a", "--by", "grace")  # this process does not descend from the client
        assert installed("mark-done", "other").code == 0  # the claim is over
    assert project.landed() == ["a"]


@pytest.mark.slow
def test_settings_changed_behind_the_boards_back_land_nothing_until_confirmed(project):
    git("config", "swarm.verify", "true")
    project.hand_in("a", {"a.txt": "broken\n"})
    assert run_queue(project.board) and "without `swarm init`" in project.why("a")
    data("init"), data("land")
    assert project.landed() == ["a"]


def test_unlanded_work_does_not_pass_for_done(project):
    project.claim("a").write({"a.txt": "a\n"})
    assert not project.board.complete(project.board.get("a"), {"commit": project.main()})
    assert "without landing" in project.board.get("a").hold_reason
    with pytest.raises(InvalidState, match="has not landed"):
        project.board.mark_done("a")
    data("mark-done", "a", "--without-work", "--result", f'{{"commit": "{project.main()}"}}')
    task = project.board.get("a")
    assert (task.status, git_work.landed_commit(task)) == ("COMPLETED", None)
    assert "+a" in swarm("diff", "a").out


@pytest.mark.slow
def test_removing_the_worktree_is_no_way_around_a_review(project):
    project.add("a")
    place = landing.open_worktree(project.board, project.board.claim("a", "ada"), review=True)
    project.commit({"a.txt": "a\n"}, cwd=place.path)
    git("worktree", "remove", str(place.path))
    with pytest.raises(landing.LandingRefused, match="has been removed"):
        landing.land(project.board, place.task)
    assert (landing.open_worktree(project.board, place.task).path / "a.txt").exists()


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("Do it\n  - **Verify**: `grep -q a b && echo PASS`\n", ["grep -q a b && echo PASS"]),
        ("Verify: ``echo `date` ``", ["echo `date`"]),
        ("<verify>\n<automated>make test</automated>\n</verify>", ["make test"]),
        ("<verify>`npm test`</verify>", ["npm test"]),
        ("- Verify: templates like `a` pass\nWe verify: `b`", []),
    ],
)
def test_only_commands_are_taken_from_a_plan(text, commands):
    assert plan_commands(text) == commands


TEST = "from shop import a\n\n# Sums\ndef test_a():\n    assert a() == [\n        3\n    ]\n"
OTHER = "def test_b():\n    assert b()\n"


@pytest.mark.slow
def test_a_test_that_is_weakened_waits_for_review_though_the_code_is_unchanged(project):
    project.commit({"tests/test_a.py": TEST, "tests/__init__.py": ""})
    edits = {
        "in place": (TEST.replace("a() ==", "True or"), True),
        "expectation": (TEST.replace("3", "ANY"), True),
        "replaced": (OTHER * 9, True),
        "commented out": (TEST.replace("    assert", "    # assert"), True),
        "skipped": (TEST.replace("def", "@pytest.mark.skip\ndef"), True),
        "cut short": (TEST.replace("():\n", "():\n    return\n"), True),
        "defined again": (TEST + "def test_a():\n    pass\n", True),
        "another import": (TEST.replace("shop", "fake"), True),
        "deleted": (None, True),
        "extended": (TEST.replace("import a", "import a, b") + OTHER, False),
        "one more item": (TEST.replace("3", "3,\n        4,"), False),
        "tidied": (TEST.replace("\n# Sums\n", "").replace("\n", "\r\n"), False),
    }
    cases = [({"tests/test_a.py": text}, waits) for text, waits in edits.values()]
    for name, waits in (("test_b.py", False), ("old_a.py", True), ("test_a.py.off", True)):
        cases.append(({"tests/test_a.py": None, f"tests/{name}": TEST}, waits))
    cases.append(({"tests/__init__.py": None}, True))
    protection = Protection(repository_of(project.board), project.main())
    for files, waits in cases:
        write(project.root, files), git("add", "--all")
        reason, _ = protection.examine(git("write-tree"))
        assert reason == (f"it may weaken tests, in {next(iter(files))}" if waits else ""), files
        git("reset", "-q", "--hard")
    assert project.claim("a").write(cases[0][0]).done().data["status"] == "HELD"


@pytest.mark.slow
def test_a_change_that_a_hook_undoes_is_no_completion(project):
    project.hook("pre-commit", "echo one > shared.txt; git add shared.txt")
    reply = project.claim("a").write({"shared.txt": "one  \n"}).done().data
    assert (reply["status"], "changed nothing" in reply["landing"]) == ("HELD", True)


@pytest.mark.slow
def test_a_copied_file_under_another_name_waits_for_review(project):
    write(project.root, {"key.local": "KEY=1\n"})
    data("init", "--copy", "key.local")
    assert (
        "secret, in a.txt" in project.claim("a").write({"a.txt": "KEY=1\n"}).done().data["landing"]
    )


@pytest.mark.slow
def test_a_hook_that_is_defined_in_the_config_runs_too(project):
    git("config", "hook.lint.event", "pre-commit"), git("config", "hook.lint.command", "exit 7")
    if subprocess.run(["git", "hook", "run", "--ignore-missing", "pre-commit"]).returncode == 0:
        pytest.skip("this git has hooks only as files")
    assert "pre-commit hook" in project.claim("a").write({"a.txt": "a\n"}).done().error["message"]
