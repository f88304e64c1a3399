import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from swarm import SocialLayer, Task, TaskBoard
from swarm.cli import call
from swarm.task_board import store_of
from tests.swarm.cli.driving import claim, data, refusal, swarm

pytestmark = pytest.mark.usefixtures("board")


def test_the_basic_loop_in_plain_text(board):
    task_id = swarm("add", "Fix the parser", "--type", "code").out.strip()
    shown = dict(line.split(": ") for line in swarm("claim", "--agent", "ada").out.splitlines())
    assert (shown["task_id"], shown["description"]) == (task_id, "Fix the parser")
    assert swarm("done", task_id, "--token", shown["claim_token"]).code == 0
    task = board.get(task_id)
    assert (task.status, task.task_type, task.claimed_by) == ("COMPLETED", "code", "ada")


def test_a_claim_lasts_four_hours_and_has_all_that_the_work_needs(board):
    data("add", "First", "--id", "a")
    data("add", "Second", "--id", "b", "-d", "a", "--max-retries", 1, "--payload", '{"n": 1}')
    data("done", *claim(), "--result", '{"schema": 2}')
    data("fail", *claim("--agent", "ada"), "--error", "No disk")
    data("note", "b", "Free some space", "--agent", "bob")
    task = data("claim", "b", "--wait", 30)
    stored = json.loads((board.storage_path / "b.json").read_text())
    assert task == stored | {"dependency_results": {"a": {"schema": 2}}}
    assert task["claim_timeout"] == 4 * 3600
    text = swarm("show", "b").out
    for line in ('- a: {"schema":2}', "- ada: failed: No disk", "- bob: Free some space"):
        assert line in text.splitlines()
    assert task["claim_token"] not in text


def test_nothing_ready_is_told_from_nothing_left():
    assert refusal("claim") == (4, "nothing_left")
    data("add", "First", "--id", "a")
    data("add", "Second", "--id", "b", "-d", "a")
    held = claim()
    assert refusal("claim", "--wait", "0.01") == (3, "nothing_ready")
    assert refusal("claim", "b") == (3, "nothing_ready")
    assert refusal("claim", "a") == (5, "already_claimed")
    assert refusal("claim", "--type", "other") == (4, "nothing_left")
    data("fail", *held, "-e", "Broken")
    assert refusal("claim", "--wait", "1h", "--drain") == (4, "nothing_left")
    assert refusal("claim", "a") == (1, "invalid_state")


@pytest.mark.parametrize("how", [[], ["--drain"], ["a"]])
def test_a_claim_waits(how):
    data("add", "Soon", "--id", "a", "--delay", "0.2")
    assert data("claim", "--wait", "1m", *how)["task_id"] == "a"


def test_agents_that_share_a_name_hold_separate_claims():
    data("add", "One"), data("add", "Two")
    (one, _, _), (two, _, token) = claim(), claim()
    assert one != two
    assert refusal("done", one, "--token", token) == (5, "claim_lost")


def test_done_may_be_repeated_only_with_the_same_result_and_token(board):
    data("add", "Work", "--id", "a")
    held = claim()
    first = data("done", *held, "-r", '{"ok": true, "n": 1}')
    task = board.get("a")
    assert data("done", *held, "-r", '{"n": 1, "ok": true}') == first
    assert refusal("done", *held, "-r", '{"ok": 1, "n": 1}') == (5, "claim_lost")
    assert refusal("done", "a", "--token", "x", "-r", '{"ok": true, "n": 1}')[0] == 5
    assert board.get("a") == task


@pytest.mark.parametrize(
    "verb",
    ["done", "fail -e Why", "release", "note Text", "heartbeat", "hold --reason Why", "show"],
)
def test_a_displaced_holder_is_refused(verb, board):
    data("add", "Work", "--id", "a")
    stale = claim("--claim-timeout", "0.001")
    claim("--wait", 30)
    task = board.get("a")
    name, *rest = verb.split()
    assert refusal(name, *stale, *rest) == (5, "claim_lost")
    assert board.get("a") == task


@pytest.mark.parametrize("verb", ["note Text", "heartbeat", "show"])
def test_any_use_of_the_token_renews_the_claim(verb, board):
    data("add", "Work", "--id", "a")
    held = claim()
    before = board.get("a").claimed_at
    name, *rest = verb.split()
    data(name, *held, *rest)
    assert board.get("a").claimed_at > before


@pytest.mark.parametrize("verb", ["claim", "done --token t", "cancel", "note Text", "edit -p 1"])
@pytest.mark.parametrize("near", ["parse", "PARSER", "../parser"])
def test_writes_need_the_exact_id(verb, near, board):
    data("add", "Work", "--id", "parser")
    name, *rest = verb.split()
    assert refusal(name, near, *rest) == (6, "not_found")
    assert board.get("parser").revision == 1


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("Fixed it", "Fixed it"),
        ("[x] done", "[x] done"),
        ("[1, 2]", [1, 2]),
        ("12", 12),
        ("0.5", 0.5),
        ("1234e56", "1234e56"),
        ("1.10", "1.10"),
        ("NaN", "NaN"),
        ("--json", "--json"),
    ],
)
def test_a_result_is_json_or_else_text(given, stored, board):
    data("add", "Work", "--id", "a")
    assert swarm("done", *claim(), "--result", given).out == "a is COMPLETED\n"
    assert board.get("a").result == stored


@pytest.mark.parametrize("given", ['{"a": ', "{'a': 1}", '{"a": NaN}', '{"a":' * 5000, "\udcff"])
def test_a_bad_result_keeps_the_claim(given, board):
    data("add", "Work", "--id", "a")
    assert refusal("done", *claim(), "--result", given) == (2, "invalid_input")
    assert board.get("a").status == "CLAIMED"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_long_text_comes_from_a_file_or_stdin(encoding, tmp_path):
    saved = "Café\r\nsecond line\r\n".encode(encoding)
    (tmp_path / "brief.md").write_bytes(saved)
    assert data("add", "--file", "brief.md")["description"] == "Café\nsecond line"
    assert data("add", "-", stdin=saved)["description"] == "Café\nsecond line"


def test_release_and_hold_leave_word_for_the_next_holder(board):
    data("add", "Work", "--id", "a")
    assert data("release", *claim("--agent", "ada"), "--note", "Half done")["status"] == "PENDING"
    assert data("hold", *claim(), "--reason", "Which API?")["status"] == "HELD"
    assert "Which API?" in swarm("status").out
    data("resume", "a", "--note", "Version 2", "--agent", "kim")
    notes = [(note["author"], note["text"]) for note in data("claim")["notes"]]
    assert notes == [("ada", "Half done"), ("kim", "Version 2")]


def test_context_restores_claims_notes_and_messages(board):
    data("add", "Mine", "--id", "a"), data("add", "Theirs")
    held, _ = claim("--agent", "ada"), claim("--agent", "bob")
    for number in range(5):
        data("note", *held, f"Step {number}")
    seq = SocialLayer(board).post("bob", "Rebase first", to="ada").seq
    context = data("context", "--agent", "ada")
    notes = [{"text": f"Step {number}", "author": "ada"} for number in (2, 3, 4)]
    assert context["tasks"] == [
        {"task_id": "a", "claim_token": held[2], "description": "Mine", "notes": notes}
    ]
    assert context["messages"] == [{"seq": seq, "sender": "bob", "content": "Rebase first"}]
    text = swarm("context", "--agent", "ada").out
    assert all(part in text for part in (" ".join(held), "Step 4", "Rebase first"))


def test_replies_mention_unread_messages_until_they_are_read(board):
    data("add", "Work")
    held = claim("--agent", "ada")
    data("messages", "send", "Stop early", "--to", "ada", "--agent", "bob")
    assert data("note", *held, "Going on")["unread"] == 1
    assert "1 unread message" in swarm("done", *held).err
    assert "1 unread message" in swarm("claim", "--agent", "ada").err
    assert "Stop early" in swarm("messages", "inbox", "--agent", "ada").out
    assert "unread" not in data("done", *held)


def test_a_busy_board_exits_with_7(board, monkeypatch):
    monkeypatch.setattr(call, "TaskBoard", partial(TaskBoard, lock_timeout=0.05))
    board.post(Task(task_type="t"))
    locked, answered = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(store_of(board).write, lambda txn: (locked.set(), answered.wait(60)))
        locked.wait()
        outcome = refusal("claim")
        answered.set()
    assert outcome == (7, "board_busy")


def test_text_that_begins_with_a_dash_is_taken_or_the_remedy_is_named(board):
    data("add", "- [ ] Fix it", "--id", "a")
    data("note", "a", "- done\n- more")
    data("release", *claim(), "--note", "- half")
    assert "after `--`" in swarm("note", "a", "-v is broken").err
    data("note", "a", "--", "-v is broken")
    task = board.get("a")
    assert task.description == "- [ ] Fix it"
    assert [note.text for note in task.notes] == ["- done\n- more", "- half", "-v is broken"]


def test_types_and_labels_may_be_joined_by_commas_or_contain_them(board):
    board.post(Task(task_id="a", task_type="code", labels=["x", "y"]))
    board.post(Task(task_id="b", task_type="docs", labels=["x"]))
    board.post(Task(task_id="c", task_type="p,q", labels=["r,s"]))
    assert [row["task_id"] for row in data("list", "-t", "code, docs")["tasks"]] == ["a", "b"]
    assert claim("-l", "x,y")[0] == "a"
    assert claim("-t", "code,docs")[0] == "b"
    assert claim("-t", "p,q", "-l", "r,s")[0] == "c"


def test_release_after_makes_the_task_wait_for_its_subtasks_or_changes_nothing(board):
    data("add", "Big", "--id", "big")
    held = claim("big")
    for name in "xyz":
        data("add", "Part", "--id", name, "--parent", "big")
    data("add", "Later", "--id", "later", "-d", "big")
    for ids in (["x", "missing"], ["later"], ["big"]):
        assert refusal("release", *held, "--note", "No", "--after", *ids) == (2, "bad_dependency")
    assert refusal("release", *held, "x") == (2, "invalid_input")
    assert (board.get("big").status, board.get("big").notes) == ("CLAIMED", [])
    data("release", *held, "--after", "x", "y,z")
    for name in "xyz":
        assert board.claim("big", "ada") is None
        data("done", *claim(name), "--result", name)
    assert data("claim", "big")["dependency_results"] == {"x": "x", "y": "y", "z": "z"}
    assert board.check().ok


def test_a_claim_holds_a_task_whose_agents_keep_leaving_it_and_takes_the_next(board):
    for name in "ab":
        data("add", "Work", "--id", name)
    for _ in range(10):
        assert data("claim", "--agent", "ada")["task_id"] == "a"
        board.release(board.get("a"))
    assert data("claim", "--agent", "ada")["task_id"] == "b"
    assert board.get("a").hold_reason == "it was given back 10 times"


def test_a_task_that_keeps_coming_back_is_held_until_a_person_resumes_it(board):
    data("add", "Work", "--id", "a")
    board.release(board.claim("a", "worker"), reason="an outage")
    for _ in range(2):
        statuses = [data("release", *claim(), "--note", "I cannot")["status"] for _ in range(5)]
        assert statuses == ["PENDING"] * 4 + ["HELD"]
        assert board.get("a").hold_reason == "it was given back 5 times: I cannot"
        data("resume", "a")


def test_a_release_that_becomes_a_hold_still_waits_for_the_tasks_that_it_names(board):
    data("add", "Work", "--id", "a")
    for _ in range(4):
        data("release", *claim())
    proof = claim()
    data("add", "First", "--id", "first")
    assert data("release", *proof, "--after", "first")["status"] == "HELD"
    data("resume", "a")
    assert "waits for 'first'" in board.why("a")


@pytest.mark.parametrize("prerequisite", ["mistyped", "later"])
def test_a_refused_release_keeps_the_claim_though_it_would_have_held_the_task(board, prerequisite):
    data("add", "Work", "--id", "a")
    data("add", "Would close a cycle", "--id", "later", "--depends-on", "a")
    for _ in range(4):
        data("release", *claim())
    proof = claim()
    refusal("release", *proof, "--after", prerequisite)
    assert data("done", *proof)["status"] == "COMPLETED"
