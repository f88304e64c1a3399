import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import until
from tests.swarm.cli.driving import SWARM, data, installed, swarm
from tests.swarm.landing.project import SlowCheck, git, write
from tests.swarm.worker.rig import is_gone

PROOF = '"$SWARM_TASK_ID" --token "$SWARM_CLAIM_TOKEN"'


def work(script, *flags):
    """Drain the board with a shell script as the agent, and return the worker's log."""
    reply = installed("worker", "--exec", shlex.join(["sh", "-c", script]), "--drain", *flags)
    assert reply.code == 0, reply
    return reply.err


def test_a_failed_check_fails_the_attempt_and_the_next_gets_the_work_and_the_output(project):
    project.add("a", max_retries=1, retry_delay=0)
    project.add("b", depends_on=["a"])
    script = """
        if test $SWARM_TASK_ID = b; then cp a.txt b.txt
        elif grep -q 'a.txt:broken'; then echo mended $(cut -c8- a.txt) > a.new; mv a.new a.txt
        else echo broken draft > a.txt; fi"""
    log = work(script, "--worktree", "--prompt")
    assert (project.on_main("b.txt"), project.landed()) == ("mended draft", ["a", "b"])
    assert f"task b landed as {project.main()[:12]}" in log
    assert "refused" not in log
    project.assert_tidy()


def test_done_from_inside_a_program_passes_the_workers_gate(project):
    project.add("a", description="Write it\n- Verify: `test -e proof.txt`")
    script = f"""
        echo a > a.txt
        swarm done {PROOF} && exit 9
        touch proof.txt
        swarm done {PROOF}"""
    assert "waits for review" in work(script, "--review", "--run-commands")
    assert (project.status("a"), project.landed()) == ("HELD", [])
    data("approve", "a", "--by", "grace")
    assert project.on_main("proof.txt") == ""


def test_a_plans_commands_do_not_run_unless_the_operator_says_so(project):
    project.add("a", description="Write it\n- Verify: `false`")
    write(project.root, {"agent.local": "#!/bin/sh\ngrep Verify > a.txt\n"})
    Path("agent.local").chmod(0o755)
    assert installed("worker", "--exec", "./agent.local", "--worktree", "--drain").code == 0
    assert "`false`" in project.on_main("a.txt")


def test_a_tasks_own_command_runs_in_the_same_folder_of_its_worktree(project):
    project.commit({"src/old.txt": "old\n"})
    data("add", "--id", "a", "--command", "cp old.txt new.txt", "--cwd", "src")
    assert installed("worker", "--run-commands", "--worktree", "--drain").code == 0
    assert project.on_main("src/new.txt") == "old"


def test_a_program_gets_a_worktree_unasked_and_a_failing_main_ends_the_drain(project):
    data("init", "--verify", "test -e mended")
    project.add("a"), project.add("b", depends_on=["a"])
    script = "touch $SWARM_TASK_ID; git add .; git commit -qm Work"
    assert "fails the check by itself" in work(script)
    assert ("a" in project.files(), project.board.get("a").failures) == (False, 0)
    project.commit({"mended": ""})
    work(script)
    assert project.landed() == ["a", "b"]


def test_no_agent_starts_on_top_of_work_that_was_reset_off_main(project):
    project.claim("a").write({"a.txt": "a\n"}).done()
    project.add("reset"), project.add("b", depends_on=["a", "reset"])
    script = f"git -C {project.root} reset -q --hard HEAD^; swarm done {PROOF} --no-change"
    work(script)
    assert (project.status("a"), project.status("b")) == ("HELD", "PENDING")
    assert project.board.get("b").worktree is None


def test_commands_do_not_land_unless_asked(project, monkeypatch):
    git("worktree", "add", "-q", "../mine")
    monkeypatch.chdir("../mine")
    project.commit({"half.txt": "half done\n"}, cwd=".")
    data("add", "--id", "a", "--command", "touch made.txt")
    assert installed("worker", "--run-commands", "--drain").code == 0
    assert (project.status("a"), project.landed()) == ("COMPLETED", [])
    assert git("status", "--porcelain") == "?? made.txt"


def test_a_program_that_changes_nothing_is_held_unless_it_says_so(project):
    project.add("asks"), project.add("means")
    work(f"echo May I write?; test $SWARM_TASK_ID = asks || swarm done {PROOF} --no-change -r 7")
    assert project.board.get("asks").hold_reason.endswith("May I write?")
    assert project.board.get("means").result == 7
    project.assert_tidy()


@contextmanager
def running(script, *flags):
    argv = [SWARM, "worker", "--exec", shlex.join(["sh", "-c", script]), *flags]
    with subprocess.Popen(argv) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def test_a_landing_that_waits_for_the_person_frees_its_runner_and_obeys_sigterm(project):
    project.add("waits"), project.add("other")
    write(project.root, {"waits.txt": "mine\n"})
    with running("echo work > $SWARM_TASK_ID.txt", "--drain") as worker:
        until(lambda: project.status("other") == "COMPLETED")
        assert "commit, stash or move waits.txt" in swarm("status").out
        worker.terminate()
        worker.wait(30)
    Path("waits.txt").unlink()
    work("exit 1")
    assert project.landed() == ["other", "waits"]


def test_after_a_kill_during_the_check_the_agent_does_not_run_again(project, tmp_path):
    check, script = SlowCheck(tmp_path), "echo run >> a.txt"
    project.add("a")
    with running(script):
        process = psutil.Process(check.began())
    until(lambda: is_gone(process))
    check.go.touch()
    work(script)
    assert project.on_main("a.txt") == "run"


def test_one_runner_fills_the_queue_while_a_check_runs(project, tmp_path):
    all_in = tmp_path / "all-in"
    checks = project.count_checks(f"until test -e {all_in}; do sleep 0.02; done")
    for number in range(20):
        project.add(f"t{number}")
    with running("touch $SWARM_TASK_ID", "--drain") as worker:
        until(lambda: data("status")["landing_count"] == 20, timeout=120)
        all_in.touch()
        assert worker.wait(120) == 0
    assert (len(project.landed()), checks()) == (20, 2)


def test_a_worker_that_stops_after_some_tasks_lands_them_first(project):
    project.add("a"), project.add("b")
    work("touch $SWARM_TASK_ID", "--max-tasks", "1")
    assert project.landed() == ["a"]


def test_the_timeout_is_the_programs_and_not_the_checks(project):
    data("init", "--verify", "sleep 5")
    project.add("a")
    work("echo a > a.txt", "--worktree", "--timeout", "4")
    assert project.landed() == ["a"]
