import csv
import io
import os
import signal
import subprocess

import pytest

from swarm import Task, TaskStatus
from tests.swarm.cli.driving import SWARM, data, installed, refusal, swarm

AWKWARD = ["a b", "$(touch pwned); `x` *", "-n", "é {}", "'\""]


@pytest.fixture(autouse=True)
def _restore_the_log_level(caplog):
    """`map -j` quiets this logger for the rest of its process."""
    caplog.set_level("NOTSET", "swarm.worker")


def test_each_line_is_one_argument_and_a_second_run_does_only_what_is_new(board, tmp_path):
    command = ("map", "-j", "2", "--", "sh", "-c", 'printf "%s\\n" "$1" >> seen', "sh", "{}")
    board.post(Task(task_id="other", task_type="task", argv=["touch", "pwned"]))
    assert installed(*command, input="\n".join(AWKWARD[:3]) + "\n\n").code == 0
    again = installed(*command, input="\ufeff" + "\r\n".join(AWKWARD[::-1]))
    assert (again.code, "5 of 5 inputs completed" in again.out) == (0, True)
    assert sorted((tmp_path / "seen").read_text().splitlines()) == sorted(AWKWARD)
    assert not (tmp_path / "pwned").exists()


def test_lines_and_commands_that_were_dropped_do_not_run(board, tmp_path):
    swarm("map", "--job", "j", "--", "touch", "{}.wrong", stdin=b"a")
    swarm("map", "--job", "j", "--", "touch", "{}.txt", stdin=b"dropped\na")
    command = ("map", "-j", "1", "--job", "j", "--", "touch", "{}.txt")
    reply = swarm(*command, stdin=b"a\nb")
    assert (reply.code, "not running 2 waiting tasks" in reply.err) == (0, True)
    assert sorted(path.name for path in tmp_path.glob("*.[tw]*")) == ["a.txt", "b.txt"]
    assert swarm(*command, stdin=b"dropped").code == 0
    assert not (tmp_path / "a.wrong").exists()


def test_it_runs_tasks_for_an_assignee_and_waits_for_no_other_jobs_task(board):
    board.post(Task(task_id="twin", task_type="other", unique="key-a"))
    options = ("--assignee", "ada", "--unique", "key-{}")
    reply = swarm("map", "-j", "1", *options, "--", "true", stdin=b"a\nb")
    assert (reply.code, "1 of 2" in reply.out, "did not run. twin" in reply.out) == (1, True, True)


def test_failures_are_grouped_and_can_be_retried(board, tmp_path):
    command = ("-j", "2", "--job", "cat", "--", "cat")
    (tmp_path / "1.txt").touch()
    reply = swarm("map", "--json", *command, stdin=b"1.txt\n2.txt\n3.txt\n")
    assert (reply.code, reply.data["completed"]) == (1, 1)
    assert [group["count"] for group in reply.data["causes"]] == [2]
    (tmp_path / "2.txt").touch()
    assert "No such file" in swarm("map", *command, stdin=b"2.txt").out
    assert swarm("map", "--retry-failed", *command, stdin=b"2.txt").code == 0


def test_without_jobs_it_only_posts_with_the_options_of_add(board, tmp_path, monkeypatch):
    monkeypatch.setenv("SEED", "7")
    options = ("--resource", "host:{}", "--env", "SEED", "--max-retries", "2", "-l", "x")
    posted = data("map", "-0", *options, "--", "ping", "-c1", stdin=b"a\0b\r\nc\0a\0")
    assert (posted["total"], posted["new"]) == (3, 2)
    first, second = board.iter_tasks(parent_id=posted["job"], status=TaskStatus.PENDING, labels="x")
    assert (first.argv, first.resources) == (["ping", "-c1", "a"], ["host:a"])
    assert (first.cwd, first.env, first.max_retries) == (str(tmp_path), {"SEED": None}, 2)
    assert second.argv[-1] == "b\r\nc"
    assert "ping -c1 a" in swarm("list").out


@pytest.mark.parametrize(
    "arguments",
    [
        ("--", "sh", "-c", "gzip {}"),
        ("--", "nice", "/bin/bash", "-ec", "-x", "gzip '{}'"),
        ("--", "bash", "-c", "-o", "pipefail", "gzip {}"),
        ("--", "bash", "-ceo", "pipefail", "+x", "gzip {}"),
        ("--", "sh", "-c"),
        ("--unique", "one", "--", "true"),
        ("--payload", "[]", "--", "true"),
    ],
)
def test_what_would_misuse_the_lines_is_refused(board, arguments):
    assert refusal("map", *arguments, stdin=b"1\n2\n") == (2, "invalid_input")
    assert board.list_all() == []


def test_ctrl_c_is_no_success_and_gives_the_task_back(board, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "lines").write_text("fifo\n")
    process = subprocess.Popen([SWARM, "map", "-j1", "-i", "lines", "--", "cat"], process_group=0)
    with (tmp_path / "fifo").open("w"):
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
    assert [(task.status, task.failures) for task in board.list_all()] == [(TaskStatus.PENDING, 0)]


def test_output_is_followed_as_it_is_written(board, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    swarm("add", "--id", "a", "--command", "cat fifo")
    follower = subprocess.Popen([SWARM, "log", "a", "--output", "-f"], stdout=subprocess.PIPE)
    worker = subprocess.Popen([SWARM, "worker", "--run-commands", "--drain"])
    with follower, worker:
        with (tmp_path / "fifo").open("wb", buffering=0) as fifo:
            fifo.write("first\né".encode()[:-1])
            assert follower.stdout.readline() == b"first\n"
            fifo.write("é\x1b[2J\n".encode()[1:])
        assert follower.stdout.read().decode() == "é\\x1b[2J\n"
    assert follower.returncode == 0


def test_the_csv_export_has_lists_filters_and_keeps_text_as_text(board):
    board.post_many(
        [
            Task(task_id="a", task_type="t", payload={"x": "=1+1", "n": -1}),
            Task(task_id="b", task_type="t", payload={"deep": {"k": [1]}}, description=" @SUM(1)"),
            Task(task_id="c", task_type="t", argv=["echo", "a b"]),
            Task(task_id="d", task_type="other"),
        ]
    )
    board.complete(board.claim("a", "ada"), {"text": 'one,\n"two"'})
    board.complete(board.claim("b", "ada"), 2.5)
    board.fail(board.claim("c", "ada"), "-bad")
    a, b, c = csv.DictReader(io.StringIO(swarm("export", "--format", "csv", "-t", "t").out))
    assert (a["payload.x"], a["payload.n"], a["result.text"]) == ("'=1+1", "-1", 'one,\n"two"')
    assert (b["payload.deep"], b["description"], b["result"]) == ('{"k": [1]}', "' @SUM(1)", "2.5")
    assert (c["command"], c["error"], c["result"]) == ("echo 'a b'", "'-bad", "")
    assert data("export", "--format", "csv", "--status", "failed")["tasks"] == 1
    assert 'x="=1+1", n=-1' in swarm("list").out


def test_csv_on_a_terminal_spells_out_control_characters(board):
    board.post(Task(task_type="t", payload={"x": "\x1b[2J"}))
    assert ",\\x1b[2J," in swarm("export", "--format", "csv", terminal=True).out
    assert ",\x1b[2J," in swarm("export", "--format", "csv").out


def test_it_says_that_nothing_ran_only_when_nothing_did(board):
    assert "only posted" in swarm("map", "--", "true", stdin=b"a").out
    first, second = (swarm("map", "-j", "1", "--", "true", stdin=b"a").out for _ in range(2))
    assert ("afresh" in first, "afresh" in second) == (False, True)
