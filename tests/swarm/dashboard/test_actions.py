"""Actions on what was seen, singly and in bulk."""

import pytest

from swarm import TaskBoard
from swarm._queries import attention
from tests.support import until
from tests.swarm.dashboard.rig import (
    ask_approval,
    fail,
    hold,
    post,
    repository,
    serving,
    submit_for_review,
)


def test_every_verb_is_refused_once_its_task_has_changed(board, client):
    ask_approval(board, "ask")
    hold(board, "held")
    fail(board, "failed", "boom")
    post(board, "pending")
    verbs = {"ask": "approve reject", "held": "resume cancel", "failed": "retry", "pending": "hold"}
    for target, names in verbs.items():
        seen, read = board.get(target), client.read(target)
        board.add_note(target, "wait")
        for verb in names.split():
            answer = client.act(verb, target, **read)
            assert (answer.status, answer.json["error"]["code"]) == (409, "task_changed")
        assert board.get(target).status == seen.status


@pytest.mark.parametrize(
    "edit",
    [
        {"payload": {"amount": 10.0}},
        {"argv": ["pay", "more"]},
        {"env": {"API_KEY": "another"}},
        {"cwd": "/"},
        {"description": "Pay"},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_an_approval_holds_only_for_the_content_that_was_read(board, client, edit):
    ask_approval(board, "a", payload={"amount": 10}, argv=["pay"], env={"API_KEY": "first"})
    read = client.read("a")
    latest = board.update("a", **edit).revision
    for given, code in (({}, "invalid_input"), ({"digest": read["digest"]}, "task_changed")):
        assert client.act("approve", "a", revision=latest, **given).json["error"]["code"] == code
        batch = client.post("batch", verb="approve", targets=[{"target": "a", **given}]).json
        assert [each["code"] for each in batch["refused"]] == [code]
    changes = client.request("/api/task", id="a", since=read["revision"])
    assert [each["field"] for each in changes.json["changes"]["edits"]] == list(edit)
    assert "first" not in changes.text and "another" not in changes.text
    assert client.act("approve", "a", **client.read("a")).status == 204


def test_a_task_under_a_reused_id_is_not_the_one_that_was_read(board, clock, client):
    ask_approval(board, "a", created_at=1)
    read = client.read("a")
    board.cancel("a")
    clock.advance(10)
    board.prune(1)
    assert "pruned" in client.request("/api/task", id="a").text
    ask_approval(board, "a", created_at=2)
    assert client.act("approve", "a", **read).status == 409
    assert client.act("cancel", "a", revision=read["revision"], created_at=1).status == 409
    page = client.request("/api/task", id="a", since=read["revision"], created_at=1).json
    assert page["changes"] == {"is_replaced": True}


def test_content_that_is_cut_cannot_be_approved_until_all_is_shown(board, client):
    ask_approval(board, "a", payload={"text": "x" * 70_000, "amount": 99_999})
    assert client.act("approve", "a", **client.read("a")).status == 400
    assert "99999" in client.request("/api/task", id="a", whole=True).json["payload"]
    assert client.act("approve", "a", **client.read("a", whole=True)).status == 204


@pytest.mark.parametrize("verb", ["hold", "cancel"])
def test_the_attempt_of_a_dead_worker_is_lost_whatever_is_done_next(board, client, verb):
    post(board, "a")
    with board.presence("ada") as run:
        board.claim("a", "ada", run_id=run.run_id)
    assert client.act(verb, "a").status == 204
    (attempt,) = board.get("a").attempts
    assert (attempt.outcome, attempt.error) == ("lost", "its worker ada died")


def test_a_hold_is_signed_by_the_user_and_keeps_its_released_reason(board, client, monkeypatch):
    monkeypatch.setenv("LOGNAME", "Jo Doe")
    post(board, "a")
    assert client.act("hold", "a").status == 204
    held = board.get("a")
    assert (held.held_by, held.hold_reason) == ("Jo Doe", "held from the dashboard")


def test_a_tasks_page_says_what_has_changed_since_a_revision(board, client):
    post(board, "a", description="old")
    seen = board.get("a").revision
    board.update("a", description="new", payload={"n": 1})
    board.hold("a", "why?")
    board.add_note("a", "hello")
    assert client.request("/api/task", id="a", since=seen).json["changes"] == {
        "status_before": "PENDING",
        "new_notes": 1,
        "edits": [
            {"field": "description", "before": "old", "after": "new"},
            {"field": "payload", "before": "{}", "after": '{\n  "n": 1\n}'},
        ],
    }
    for unknown in (-5, seen + 100):
        assert client.request("/api/task", id="a", since=unknown).json["changes"] == {
            "is_unknown": True
        }


def test_retry_all_leaves_out_what_failed_after_the_group_was_seen(board, client):
    for number in range(3):
        fail(board, f"n{number}", f"no row {number}")
    fail(board, "other", "boom")
    panel = client.panel("attention")
    (group,) = panel["causes"]
    assert (group["label"], group["count"], panel["total"]) == ("no row …", 3, 4)
    assert [task["task_id"] for task in panel["tasks"]] == ["other"]
    fail(board, "later", "no row 9")
    board.retry("n0")
    board.fail(board.claim("n0", "ada"), "no row 0")
    answer = client.post("retry-cause", cause=group["cause"], position=group["position"])
    assert answer.json == {"done": 2}
    assert [task.task_id for task in board.iter_tasks(status="PENDING")] == ["n1", "n2"]


@pytest.mark.parametrize(
    "errors",
    [
        [RuntimeError('"database is locked"'), RuntimeError('"invalid API key"')],
        [ModuleNotFoundError(f"No module named {name!r}") for name in ("lxml", "scipy")],
    ],
)
def test_different_errors_are_not_retried_together(board, client, errors):
    for number in range(4):
        fail(board, f"n{number}", errors[number % 2])
    assert [group["count"] for group in client.panel("attention")["causes"]] == [2, 2]


def test_only_so_many_failures_are_grouped_but_all_are_counted(board, client, monkeypatch):
    monkeypatch.setattr(attention, "FAILURES_READ", 3)
    for number in range(5):
        fail(board, f"n{number}", "boom")
    panel = client.panel("attention")
    assert (panel["causes"][0]["count"], panel["total"]) == (3, 5)


def test_a_batch_goes_on_past_a_refusal(board, client):
    for name in "ab":
        hold(board, name)
    targets = [{"target": "a", "revision": 0}, {"target": "gone"}, {"target": "b"}]
    answer = client.post("batch", verb="resume", targets=targets).json
    assert (answer["done"], [each["target"] for each in answer["refused"]]) == (1, ["a", "gone"])
    assert [each["code"] for each in answer["refused"]] == ["task_changed", "not_found"]
    assert [board.get(name).status for name in "ab"] == ["HELD", "PENDING"]


def test_a_dismissed_file_is_kept_and_new_damage_is_shown_again(board, client):
    post(board, "a")
    for damage in ("{", "["):
        (board.storage_path / "a.json").write_text(damage)
        board.list_all()
        client.post("pause", paused=False)  # any action has the panels read afresh
        (file,) = client.panel("attention")["files"]
        assert file["source"] == "restored"
        assert client.act("dismiss", file["name"]).status == 204
        assert client.panel("attention")["total"] == 0
    assert "swarm_quarantined_files 0" in client.request("/metrics").text
    assert [file.path.read_text() for file in board.quarantined()].count("{") == 1
    assert [file.dismissed for file in board.quarantined()] == [True, True]
    assert client.act("dismiss", "../a.json").status == 404


def test_a_review_is_landed_only_as_it_was_seen(tmp_path):
    with TaskBoard(repository(tmp_path / "shop", {"a": ""})) as board, serving(board) as client:
        submit_for_review(board, "a", {"a": "new\n"})
        (task,) = client.panel("attention")["tasks"]
        assert (task["kind"], task["actions"]) == ("review", ["land", "send_back", "cancel"])
        assert client.request("/api/diff", id="a").json["patch"].endswith("+new\n")
        read = client.read("a")
        for wrong, status in (
            ({"revision": task["revision"] - 1}, 409),
            ({"commit": "0" * 40}, 409),
            ({"commit": None}, 400),
            ({}, 204),
        ):
            assert client.act("land", "a", note="Good", **read | wrong).status == status
        for _ in range(2):  # while it lands, and afterwards
            assert client.act("land", "a", note="Good", **read).status == 204
            until(lambda: board.get("a").status == "COMPLETED")
        assert [note.text for note in board.get("a").notes] == ["approved: Good"]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("batch", {"verb": "land", "targets": []}),
        ("batch", {"verb": "retry", "targets": [{"target": "a"}] * 1001}),
        ("pause", {"paused": True, "task_type": ""}),
        ("retry-cause", {"cause": "boom"}),
    ],
)
def test_bad_changes_are_refused(idle_client, route, fields):
    assert idle_client.post(route, **fields).status == 400
