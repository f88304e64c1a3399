"""Changes land together, and one task's trouble does not hold up the others."""

import errno
import os
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from swarm import ClaimLost, InvalidInput, TaskBoard, landing
from swarm._frontend import landings
from swarm._operations.holding import Ticket
from swarm._operations.landing import let_go
from swarm._queries import git_work
from swarm._storage import View
from swarm.landing.handing_in import hand_in
from swarm.landing.queue import run_queue
from swarm.landing.repository import Repository
from swarm.task_board import store_of
from tests.support import until
from tests.swarm.cli.driving import data, refusal, swarm
from tests.swarm.landing.project import SlowCheck, git, write
from tests.swarm.worker.rig import is_gone


def test_work_lands_as_one_commit_and_its_dependent_starts_from_it(project):
    project.add("a", description="Add the lexer\n\nDetails")
    project.add("b", depends_on=["a"])
    first = project.claim("a")
    project.commit({"lexer.txt": "draft\n"}, cwd=first.path)
    reply = first.write({"lexer.txt": "lexer\n", "other.txt": None}).done("--result", "fine")
    result = project.board.get("a").result
    assert reply.data["commit"] == result["commit"] == project.main()
    assert (result["result"], "2 files changed" in result["diff"]) == ("fine", True)
    assert git("log", "--format=%s").splitlines() == ["Add the lexer", "By hand"]
    project.assert_tidy()
    assert first.done("--result", "fine").data == reply.data
    assert first.done("--result", "other").error["code"] == "claim_lost"
    assert "+lexer" in swarm("diff", "a").out
    assert data("status")["landed"][0]["commit"] == project.main()[:12]

    second = project.claim("b")
    assert (second.path / "lexer.txt").read_text() == "lexer\n"
    assert "nothing landed" in second.done("--no-change", "--result", "7").data["landing"]
    assert (project.board.get("b").result, project.landed()) == (7, ["a"])
    project.assert_tidy()


@pytest.mark.slow
def test_status_tells_what_landed_without_reading_completed_tasks(project, monkeypatch):
    project.add("job"), project.add("a"), project.add("b", parent_id="job", description="Bee")
    for name in "ba":
        project.claim(name).write({f"{name}.txt": ""}).done()
    monkeypatch.setattr(View, "task_at", None)
    whole, job = landings.landed(project.board, None), landings.landed(project.board, "job")
    assert (whole["landed_count"], [row["task_id"] for row in whole["landed"]]) == (2, ["a", "b"])
    assert (job["landed_count"], job["landed"][0]["description"]) == (1, "Bee")


def test_of_two_changes_that_pass_apart_and_fail_together_one_lands(project):
    first = project.claim("a").write({"a.txt": "only one\n"})
    second = project.claim("b").write({"b.txt": "only one\n"})
    assert first.done().code == 0
    assert second.done().error["code"] == "check_failed"
    assert (project.status("b"), project.landed()) == ("IN_PROGRESS", ["a"])
    assert (second.path / "a.txt").exists()  # so that its agent can see the failure too
    error = second.write({"b.txt": "broken by b\n"}).done().error
    assert "b.txt:broken by b" in error["message"]
    assert second.write({"b.txt": "fine\n"}).done().code == 0
    project.assert_tidy()


def test_a_conflict_goes_back_until_it_is_resolved(project):
    claim = project.claim("a").write({"shared.txt": "ours\n", "other.txt": "edited\n"})
    project.commit({"shared.txt": "theirs\n", "other.txt": None})
    assert "other.txt, shared.txt" in claim.done().error["message"]
    markers = (claim.path / "shared.txt").read_text()
    # The deleted file has no markers, and must not be taken for resolved.
    assert "other.txt" in claim.write({"shared.txt": markers + "more\n"}).done().error["message"]
    assert (
        "markers are left in shared.txt" in claim.write({"other.txt": None}).done().error["message"]
    )
    assert claim.write({"shared.txt": "both\n"}).done().code == 0
    assert project.on_main("shared.txt") == "both"


@pytest.mark.slow
def test_the_check_sees_only_what_would_land_and_not_the_claim(project, monkeypatch):
    data("init", "--verify", 'test -z "$SWARM_BOARD" && cat needed.* || test ! -e a.txt')
    monkeypatch.setenv("SWARM_BOARD", str(project.board.storage_path))
    claim = project.claim("a").write({"needed.local": "ignored\n", "a.txt": "a\n"})
    assert claim.done().error["code"] == "check_failed"
    assert claim.write({"needed.txt": "there\n"}).done().code == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shared.txt", "new.local"])
def test_a_persons_changes_are_never_overwritten_and_the_landing_waits(project, name):
    claim = project.claim("a").write({name: "agent\n", ".gitignore": ""})
    write(project.root, {name: "person\n", "other.txt": "unrelated\n"})
    before, reply = project.main(), claim.done("--wait", "0")
    assert (reply.code, reply.error["code"], project.main()) == (3, "landing_waits", before)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(landing.land, project.board, project.board.get("a"), wait=60)
        (row,) = until(lambda: data("status")["attention"])
        assert name in row["why"]
        assert (project.root / name).read_text() == "person\n"
        (project.root / name).rename(project.root.parent / "moved")
        if name == "shared.txt":
            write(project.root, {name: "one\n"})
        assert waiting.result().status == "COMPLETED"
    assert (project.root / name).read_text() == "agent\n"
    assert git("status", "--porcelain") == "M other.txt"


@pytest.mark.slow
def test_a_cancelled_task_stops_its_check_and_keeps_its_work(project, tmp_path):
    check = SlowCheck(tmp_path)
    claim = project.claim("a").write({"a.txt": "a\n"})
    with ThreadPoolExecutor() as threads:
        pending = threads.submit(landing.land, project.board, project.board.get("a"))
        process = psutil.Process(check.began())
        project.board.cancel("a")
        with pytest.raises(ClaimLost):
            pending.result()
    until(lambda: is_gone(process))
    assert (project.landed(), (claim.path / "a.txt").exists()) == ([], True)


@pytest.mark.slow
def test_edits_made_during_the_check_are_kept(project):
    claim = project.claim("a").write({"a.txt": "a\n"})
    data("init", "--verify", f"echo late > {claim.path}/late.txt")
    assert claim.done().code == 0
    assert (claim.path / "late.txt").exists()
    assert str(claim.path) in project.board.get("a").notes[-1].text


@pytest.mark.slow
def test_a_result_that_the_task_cannot_hold_is_refused_before_main_moves(project):
    project.add("a", payload={"text": "x" * 2**20})
    project.claim("a").write({"a.txt": "a\n"})
    with pytest.raises(InvalidInput, match="16 MiB"):
        landing.land(project.board, project.board.get("a"), "y" * 15 * 2**20)
    assert (project.status("a"), project.landed()) == ("CLAIMED", [])


@pytest.mark.slow
def test_a_refusal_ends_with_the_end_of_a_long_output(project):
    data("init", "--verify", "seq 100000; echo 1 test failed; test ! -e a.txt")
    assert project.claim("a").write({"a.txt": ""}).done().error["message"].endswith("test failed")


@pytest.mark.slow
def test_a_check_that_hangs_fails_in_time(project):
    data("init", "--verify", "test ! -e a.txt || sleep 600", "--verify-timeout", "1")
    assert "was stopped" in project.claim("a").write({"a.txt": ""}).done().error["message"]


@pytest.mark.slow
def test_main_moving_during_a_check_means_another_check(project, tmp_path):
    check = SlowCheck(tmp_path)
    project.claim("a").write({"a.txt": "only one\n"})
    with ThreadPoolExecutor() as threads:
        pending = threads.submit(landing.land, project.board, project.board.get("a"))
        check.began()
        assert project.claim("b").done("--no-change").code == 0  # other tasks do not wait
        project.commit({"b.txt": "only one\n"})
        check.go.touch()
        with pytest.raises(landing.CheckFailed):
            pending.result()
    assert project.landed() == []


@pytest.mark.slow
@pytest.mark.parametrize("bad", [None, 0, 7, 19])
def test_twenty_changes_land_in_few_checks_and_only_a_bad_one_is_charged(project, bad):
    checks, names = project.count_checks(), [f"t{number}" for number in range(20)]
    for number, name in enumerate(names):
        project.hand_in(name, {f"{name}.txt": "broken" if number == bad else name})
    assert [task.task_id for task in store_of(project.board).read(git_work.queue)] == names
    assert run_queue(project.board) == []
    good = [name for number, name in enumerate(names) if number != bad]
    assert project.landed() == good
    assert checks() <= (1 if bad is None else 8)
    for name in good:
        task = project.board.get(name)
        assert git("show", "--format=", "--name-only", task.result["commit"]) == f"{name}.txt"
        assert [attempt.outcome for attempt in task.attempts] == ["completed"]
    if bad is not None:
        assert f"t{bad}.txt:broken" in project.board.get(names[bad]).result["error"]


@pytest.mark.slow
def test_of_changes_that_conflict_with_each_other_the_later_is_charged_only_if_the_first_lands(
    project,
):
    project.hand_in("bad", {"shared.txt": "broken\n"})
    project.hand_in("first", {"shared.txt": "first\n"})
    project.hand_in("second", {"shared.txt": "second\n"})
    run_queue(project.board)
    assert (project.landed(), project.on_main("shared.txt")) == (["first"], "first")
    assert "conflicts" in project.board.get("second").result["error"]


@pytest.mark.slow
def test_a_change_that_main_has_already_completes_without_a_commit(project):
    project.hand_in("a", {"a.txt": "same\n"}), project.hand_in("b", {"a.txt": "same\n"})
    run_queue(project.board)
    assert (project.landed(), project.status("b")) == (["a"], "COMPLETED")
    assert git_work.landed_commit(project.board.get("b")) is None
    project.assert_tidy()


def test_nobody_is_charged_for_a_failing_main_and_a_change_that_mends_it_lands(project):
    checks = project.count_checks()
    project.commit({"other.txt": "broken\n"})
    project.hand_in("a", {"a.txt": "a\n"}), project.hand_in("b", {"b.txt": "b\n"})
    project.add("next", depends_on=["a"])
    assert len(run_queue(project.board)) == 2
    assert "fails the check by itself" in project.why("a")
    assert "other.txt:broken" in project.why("b")
    assert project.board.is_drained("ada")
    before = checks()
    assert refusal("land") == (3, "landing_waits")
    assert checks() == before + 1  # only main is tried again

    project.hand_in("mend", {"other.txt": "mended\n"})
    assert run_queue(project.board) == []
    assert project.landed() == ["mend", "a", "b"]
    assert [task.failures for task in project.board.list_all()] == [0] * 4


@pytest.mark.slow
def test_nobody_is_charged_while_something_that_the_check_needs_is_down(project, tmp_path):
    data("init", "--verify", f"test ! -e {tmp_path}/down")
    assert project.claim("a").write({"a.txt": ""}).done().code == 0  # so main is known to pass
    (tmp_path / "down").touch()
    project.hand_in("b", {"b.txt": ""})
    assert run_queue(project.board)
    (tmp_path / "down").unlink()
    assert run_queue(project.board) == []
    assert project.landed() == ["a", "b"]


@pytest.mark.slow
def test_an_agent_whose_mend_of_main_falls_short_can_hand_in_a_better_one(project):
    project.commit({"other.txt": "broken\n"})
    claim = project.claim("a").write({"other.txt": "still broken\n"})
    assert claim.done("--wait", "0").error["code"] == "landing_waits"
    assert claim.write({"other.txt": "mended\n"}).done().code == 0


@pytest.mark.slow
def test_changes_pass_one_that_waits_for_the_persons_checkout(project):
    project.hand_in("a", {"shared.txt": "agent\n"}), project.hand_in("b", {"b.txt": "b\n"})
    write(project.root, {"shared.txt": "person\n"})
    assert [task.task_id for task in run_queue(project.board)] == ["a"]
    assert (project.landed(), project.board.is_drained("ada")) == (["b"], False)
    git("checkout", "shared.txt")
    assert data("land") == {"landing_count": 0}


@pytest.mark.slow
def test_work_in_the_queue_outlasts_its_claim_and_its_run_and_keeps_its_resources(project):
    project.add("a", resources=["src"]), project.add("b", resources=["src"])
    with (board := project.board).presence("ada") as run:
        place = landing.open_worktree(board, board.claim("a", "ada", run_id=run.run_id))
        write(place.path, {"a.txt": "a\n"})
        hand_in(board, place.task)
    with TaskBoard(project.board.storage_path, clock=lambda: 1e10) as later:
        assert later.claim_next("bob") is None
    run_queue(project.board)
    assert project.board.claim_next("bob").task_id == "b"


@pytest.mark.slow
def test_a_stopped_landing_is_taken_up_at_its_check(project, tmp_path):
    check, claim = SlowCheck(tmp_path), project.claim("a").write({"a.txt": "a\n"})
    with pytest.raises(ClaimLost, match="stays in the queue"):
        landing.land(project.board, project.board.get("a"), stopped=check.pid_file.exists)
    assert project.board.claim("a", "bob") is None
    check.go.touch()
    data("land")
    assert claim.done().data["commit"] == project.main()


@pytest.mark.slow
def test_turning_landing_off_holds_what_is_in_the_queue(project):
    project.hand_in("a", {"a.txt": "a\n"})
    data("init", "--no-land")
    assert "turned off" in project.board.get("a").hold_reason


@pytest.mark.slow
def test_changes_that_are_handed_in_at_the_same_moment_share_a_check(project, tmp_path):
    checks, late, go = project.count_checks(), tmp_path / "late", tmp_path / "go"
    project.hook("pre-commit", f"test -e b.txt || exit 0; touch {late}; cat {go}")
    os.mkfifo(go)
    project.claim("b").write({"b.txt": ""})
    with ThreadPoolExecutor() as threads:
        second = threads.submit(landing.land, project.board, project.board.get("b"))
        until(late.exists)
        project.hand_in("a", {"a.txt": ""})
        first = threads.submit(run_queue, project.board)
        until((project.root / ".git/swarm-landing/turn.lock").exists)
        go.write_text("")
        assert (first.result(), second.result().status) == ([], "COMPLETED")
    assert (project.landed(), checks()) == (["a", "b"], 1)


@pytest.mark.slow
@pytest.mark.parametrize("has_moved", [False, True])
def test_a_landing_that_was_killed_under_version_0_2_is_finished_or_dropped(project, has_moved):
    claim, old = project.claim("a"), project.main()
    project.commit({"a.txt": "a\n"}, cwd=claim.path)
    tip = git("rev-parse", "HEAD", cwd=claim.path)
    new = git("commit-tree", f"{tip}^{{tree}}", "-p", old, "-m", "Landed")
    name = claim.reply["branch"].removeprefix("swarm/")
    record = {"task_id": "a", "name": name, "old": old, "new": new, "tip": tip}
    record |= {"result": {"commit": new, "diff": "", "tests": 7}, "approved_by": None}
    store_of(project.board).write(lambda txn: txn.put_record("landing", "in-flight", record))
    if has_moved:
        git("update-ref", "refs/heads/main", new)
    landing.recover(project.board)
    if has_moved:
        assert project.board.get("a").result == record["result"]
    else:
        assert claim.done().code == 0
    project.assert_tidy()


@pytest.mark.slow
def test_a_program_that_may_not_write_to_git_leaves_done_to_its_worker(project, monkeypatch):
    def read_only(repository, name):
        raise OSError(errno.EROFS, "Read-only file system", name)

    project.add("a")
    with (board := project.board).presence("ada") as run:
        task = landing.open_worktree(board, board.claim("a", "ada", run_id=run.run_id)).task
        monkeypatch.setenv("SWARM_TASK_ID", "a")
        monkeypatch.setenv("SWARM_CLAIM_TOKEN", task.claim_token)
        monkeypatch.setattr(Repository, "open_lock", read_only)
        assert "the worker" in data("done", "a", "--token", task.claim_token, "-r", "7")["landing"]
        assert let_go(store_of(board), Ticket.of(task)) == {"result": 7, "no_change": False}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["PYTHONPATH", "editable install"])
def test_the_check_imports_the_change_and_not_the_persons_checkout(project, monkeypatch, way):
    project.commit({"src/shop.py": "PRICE = 1\n"})
    python = sys.executable
    if way == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(project.root / "src"))
    else:
        venv.create(home := project.root.parent / "venv")
        write(next(home.glob("lib/*/site-packages")), {"shop.pth": f"{project.root}/src\n"})
        monkeypatch.setenv("VIRTUAL_ENV", str(home))
        python = home / "bin/python"
    data("init", "--verify", f"{python} -B -c 'import shop; assert shop.PRICE'")
    claim = project.claim("a").write({"src/shop.py": "PRICE = 0\n"})
    assert claim.done().error["code"] == "check_failed"
    assert claim.write({"src/shop.py": "PRICE = 2\n"}).done().code == 0


def test_a_claim_with_its_landing_runs_git_no_more_often_than_in_version_0_2(project, monkeypatch):
    project.add("a")
    commands, popen = [], subprocess.Popen.__init__

    def counting(self, argv, **options):
        commands.append(argv[0])
        popen(self, argv, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", counting)
    place = landing.open_worktree(project.board, project.board.claim("a", "ada"))
    write(place.path, {"a.txt": "a\n"})
    assert landing.land(project.board, place.task).status == "COMPLETED"
    assert 0 < commands.count("git") <= 41
