import csv
import io
import json
import os
import subprocess
from pathlib import Path

import pytest

from swarm import Task, TaskBoard
from swarm._frontend import truncation
from swarm._frontend.status import status as status_of
from swarm._operations import waiting
from swarm._storage import quarantine
from swarm.task_board import store_of
from swarm.testing import FakeClock
from tests.swarm.cli.driving import SWARM, claim, data, refusal, swarm

pytestmark = pytest.mark.usefixtures("board")


def ids(*arguments):
    return [task["task_id"] for task in data(*arguments)["tasks"]]


def test_add_sets_the_fields_and_may_be_repeated(board):
    options = "--id a -t code -p 0 -l x -l y --parent job --resource src/** --assignee ada "
    options += "--max-retries 2 --timeout 5m --run-at 2030-01-01T00:00Z"
    assert data("add", "Work", *options.split()) == data("add", "Work", *options.split())
    task = board.get("a")
    assert (task.priority, task.labels, task.parent_id) == (0, ["x", "y"], "job")
    assert (task.resources, task.assignee, task.max_retries) == (["src/**"], "ada", 2)
    assert (task.timeout, task.run_at) == (300, 1893456000)
    assert refusal("add", "Other work", "--id", "a") == (2, "duplicate_task")


def test_edit_cancel_and_retry():
    data("add", "One", "--id", "a"), data("add", "Two", "--id", "b")
    task = data("edit", "b", "-p", 0, "-d", "a", "--description", "New")
    assert (task["priority"], task["depends_on"], task["description"]) == (0, ["a"], "New")
    assert refusal("edit", "a", "-d", "b") == (2, "bad_dependency")
    assert data("edit", "b", "--no-dependencies")["depends_on"] == []
    held = claim("--agent", "ada")
    assert data("cancel", "--claimed-by", "ada")["task_ids"] == ["b"]
    assert refusal("done", *held) == (5, "claim_lost")
    assert data("cancel", "b")["status"] == "CANCELLED"
    assert data("retry", "b")["status"] == "PENDING"
    assert refusal("retry", "b") == refusal("resume", "b") == (1, "invalid_state")


def test_list_filters():
    data("add", "Lexer", "--id", "a", "-t", "code", "-l", "x")
    data("add", "Manual", "--id", "b", "-d", "a", "--parent", "job")
    data("add", "Parser", "--id", "c", "-t", "code", "-p", 1)
    assert ids("list", "--ready") == ["c", "a"]
    claim("--agent", "ada")
    assert ids("list", "-s", "held,Claimed") == ids("list", "--claimed-by", "ada") == ["c"]
    assert ids("list", "-t", "code", "--newest-first") == ["c", "a"]
    assert ids("list", "-l", "x") == ids("list", "--search", "LEX") == ids("list", "-n", 1) == ["a"]
    assert data("list", "--parent", "job", "--full")["tasks"][0]["depends_on"] == ["a"]


def test_the_tree_shows_a_shared_dependency_once():
    for name, *needs in ("a", "ba", "cb", "db", "ecd"):
        data("add", name.upper(), "--id", name, *(f"-d{need}" for need in needs))
    assert swarm("tree").out.replace("\tPENDING\t", " ").splitlines() == [
        "e E",
        "├─ c C",
        "│  └─ b B",
        "│     └─ a A",
        "└─ d D",
        "   └─ b (see above)",
    ]


def test_wait_tells_how_the_tasks_ended():
    data("add", "One", "--id", "a"), data("add", "Two", "--id", "b")
    assert refusal("wait", "--timeout", 0) == (3, "wait_timeout")
    data("done", *claim()), data("fail", *claim(), "-e", "No")
    assert data("wait", "a")["completed"] == 1
    reply = swarm("wait")
    assert (reply.code, reply.out) == (1, "1 of 2 tasks completed\nb\tFAILED\tTwo\n")
    assert refusal("wait", "--parent", "typo") == refusal("wait", "typo") == (6, "not_found")


def test_the_log_passes_over_heartbeats():
    data("add", "One", "--id", "a"), data("add", "Two")
    held = claim("--agent", "ada")
    for _ in range(8):
        data("heartbeat", *held, "--progress", 0.5)
    data("done", *held)
    steps = [(change["verb"], change["agent_id"]) for change in data("log", "a")["changes"]]
    assert steps == [("post", None), ("claim", "ada"), ("complete", "ada")]
    assert [c["verb"] for c in data("log", "-n", 3)["changes"]] == ["post", "claim", "complete"]


def test_rate_and_time_left_follow_the_recent_work(tmp_path):
    clock = FakeClock(1_800_000_000.0)
    with TaskBoard(tmp_path / "timed", durability="process", clock=clock) as board:
        board.post_many(Task(task_type="t") for _ in range(10))
        clock.advance(5000)
        assert status_of(board)["seconds_left"] is None
        for _ in range(4):
            task = board.claim_next("ada")
            clock.advance(30)
            board.complete(task)
        status = status_of(board)
    assert (status["tasks_per_minute"], status["seconds_left"]) == (2, 180)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_watch_can_end_with_the_work(terminal):
    data("add", "One")
    data("done", *claim())
    reply = swarm("status", "--watch", "--drain", terminal=terminal)
    assert reply.code == 0
    assert "1 of 1 task ended (100%)" in reply.out


def test_a_damaged_file_is_reported_set_aside_and_restored(board):
    (board.storage_path / "a.json").write_text('{"task_id": "a", "task_type"')
    found = swarm("check", "--json")
    assert (found.code, found.data["ok"]) == (1, False)
    assert data("check", "--repair")["ok"]
    (file,) = data("quarantine", "list")["files"]
    assert refusal("quarantine", "restore", file["name"])[0] == 2
    Path(file["path"]).write_text('{"task_id": "a", "task_type": "t"}')
    assert data("quarantine", "restore", file["name"])["status"] == "PENDING"


def test_a_dismissed_file_is_listed_but_no_longer_counted(board):
    (board.storage_path / "a.json").write_text("{")
    data("add", "One")
    data("check", "--repair")
    assert "1 file set aside" in swarm("status", terminal=True).out
    quarantine.dismiss(store_of(board).directory, "a.json")
    assert "set aside" not in swarm("status", terminal=True).out
    assert "(dismissed)" in swarm("quarantine", "list", terminal=True).out


def test_backup_and_prune():
    data("add", "One", "--id", "a")
    data("done", *claim()), data("backup", "copy")
    assert data("prune", "--older-than", "7d")["tasks"] == 0
    assert Path(data("prune", "--older-than", 0, "--archive")["archive"]).exists()
    assert (ids("list"), ids("list", "--board", "copy")) == ([], ["a"])


def test_import_and_export(board):
    Path("plan.csv").write_text("id,description,depends_on\na,One,\nb,Two,a\n")
    assert data("import", "plan.csv", "--dry-run")["added"] == 2
    assert not board.list_all()
    assert "Added 2 tasks" in swarm("import", "plan.csv", terminal=True).out
    report = data("import", "plan.csv")
    assert [report[key] for key in ("tasks", "done", "added", "warnings")] == [2, 0, 0, []]
    lines = swarm("export").out
    assert [json.loads(line)["description"] for line in lines.splitlines()] == ["One", "Two"]
    data("export", "-o", "all.jsonl")
    assert Path("all.jsonl").read_text() == data("export")["text"] == lines
    assert "t0 --> t1" in swarm("export", "--format", "mermaid").out


def test_messages_are_read_once_and_a_long_one_can_be_had_whole():
    def contents(*arguments):
        return [post["content"] for post in data("messages", *arguments)["messages"]]

    assert refusal("messages", "send", "Hello", "--to", "ada") == (6, "not_found")
    assert contents("inbox", "--agent", "ada") == []
    long = data("messages", "send", "x" * 9000, "--to", "ada", "--agent", "bob")["seq"]
    data("messages", "send", "Private", "--to", "ada"), data("messages", "send", "Public")
    assert contents("inbox", "--agent", "ada")[0].endswith(truncation.MARK)
    assert contents("inbox", "--agent", "ada") == ["Private"]
    assert contents("inbox", "--agent", "ada") == []
    assert contents("inbox", "--agent", "ada", "--all", "-n", 1) == ["Private"]
    assert data("messages", "show", long)["content"] == "x" * 9000
    data("messages", "send", "Too long", "--reply-to", long, "--agent", "ada")
    assert contents("thread", long, "--full") == ["x" * 9000, "Too long"]
    assert contents("feed") == ["Public"]


def test_a_supervised_agent_waits_for_approval():
    data("add", "One", "--id", "a", "--action", "update")
    data("add", "Two", "--id", "b", "--action", "update")
    assert refusal("claim", "a", "--agent", "ada") == (1, "permission_denied")
    data("agents", "register", "ada", "--maturity", "Supervised")
    assert refusal("claim", "--agent", "ada") == (4, "nothing_left")
    assert data("approve", "a", "--by", "kim")["status"] == "PENDING"
    assert data("reject", "b", "--by", "kim")["status"] == "CANCELLED"
    assert data("agents", "pause", "ada")["paused"]
    assert refusal("claim", "a", "--agent", "ada") == (1, "permission_denied")
    data("agents", "resume", "ada")
    assert claim("--agent", "ada")[0] == "a"
    assert data("agents", "level", "ada", "intern")["maturity"] == "intern"
    assert {"approved", "rejected"} < {e["event"] for e in data("agents", "audit")["entries"]}


def test_fail_and_hold_need_no_reason(board):
    data("add", "Work", "--id", "a")
    assert data("hold", "a")["status"] == "HELD"
    data("resume", "a")
    token = data("claim")["claim_token"]
    assert swarm("fail", "a", "--token", token, "--error", "-").code == 2
    assert data("fail", "a", "--token", token, "--final")["status"] == "FAILED"


def test_export_of_an_unknown_parent_leaves_the_file_alone():
    Path("kept.jsonl").write_text("an earlier export")
    assert swarm("export", "--parent", "typo", "-o", "kept.jsonl").code == 6
    assert Path("kept.jsonl").read_text() == "an earlier export"


def test_a_narrow_terminal_crops_nothing(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    data("add", "Lexer", "--id", "x" * 60)
    words = swarm("list", terminal=True).out.split()
    assert words == ["x" * 60, "PENDING", "5", "task", "Lexer"]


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


@pytest.mark.parametrize("which", [(), ("a",), ("--parent", "job")])
def test_wait_says_why_nothing_moves(board, monkeypatch, which):
    board.post(Task(task_id="a", task_type="t", parent_id="job"))
    board.pause(reason="deploying")
    assert "paused: deploying" in swarm("wait", *which, "--timeout", "0").err
    said = []
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0.001)
    monkeypatch.setattr(waiting, "say", lambda line: (said.append(line), board.mark_done("a")))
    assert swarm("wait", *which).code == 0
    assert ["paused: deploying" in line for line in said] == [True]


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("retention --keep 6M", "180d or 6m"),
        ("add --timeout 30 min --command true", "--timeout 30min"),
        ("map --timeout 30 min -- echo ::: a", "--timeout 30min"),
        ("add Work --run-at 2h", "--delay 2h"),
        ("add Work --run-at tomorrow", "2030-01-31T09:00+01:00"),
    ],
)
def test_a_time_that_could_be_misread_is_refused(board, line, remedy):
    reply = swarm(*line.split())
    assert (reply.code, remedy in reply.err) == (2, True)
    assert (board.list_all(), board.retention()) == ([], None)
