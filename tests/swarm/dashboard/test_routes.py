"""What the routes answer, and what they do to the board."""

import json
import os
import sys

import pytest

from swarm import Task, TaskBoard
from swarm._queries import finding, search
from swarm._queries.jobs import JobRanking
from swarm._storage import store
from swarm.dashboard import task_page
from swarm.dashboard.live import Monitor
from swarm.governance import Governance
from swarm.messaging import SocialLayer
from swarm.task_board import store_of
from swarm.testing import run_inline
from tests.support import until
from tests.swarm.dashboard.rig import post, serving


def found(client, **query):
    """Every page's ids, which must be as many as the count says."""
    ids, before = [], 0
    while before is not None:
        page = client.request("/api/tasks", before=before, **query).json
        ids, before = ids + [task["task_id"] for task in page["tasks"]], page["next"]
    count, before = 0, 0
    while before is not None:
        part = client.request("/api/count", before=before, **query).json
        count, before = count + part["count"], part["next"]
    assert count == len(ids)
    return ids


def test_all_that_needs_a_person_is_listed_and_can_be_settled(board, clock, client):
    Governance(board).register("sam", "supervised")
    post(board, "ask", action="update")
    board.claim_next("sam")
    for name in ("held", "failed", "silent", "busy"):
        post(board, name)
    board.fail(board.claim("failed", "ada"), "boom")
    board.claim("silent", "ada")
    clock.advance(board.claim_timeout / 2 + 1)
    board.claim("busy", "bo")
    board.hold("held", "which one?")
    (board.storage_path / "torn.json").write_text("{")
    board.list_all()

    attention = client.request("/api/state").json["attention"]
    assert [(t["kind"], t["task_id"], t["actions"][0]) for t in attention["tasks"]] == [
        ("approval", "ask", "approve"),
        ("held", "held", "resume"),
        ("silent", "silent", "hold"),
        ("failed", "failed", "retry"),
    ]
    assert attention["tasks"][1]["at"] == clock()
    assert (attention["total"], attention["files"][0]["name"]) == (5, "torn.json")
    metrics = client.request("/metrics").text.splitlines()
    assert {'swarm_tasks{status="HELD"} 2', "swarm_silent_claims 1"} < set(metrics)
    assert {"# TYPE swarm_tasks gauge", "swarm_quarantined_files 1"} < set(metrics)

    assert client.act("restore", "torn.json").status == 400  # it is still damaged
    board.quarantined()[0].path.write_text(Task(task_id="torn", task_type="t").to_json())
    verbs = {"ask": "approve", "silent": "cancel", "held": "resume", "failed": "retry"}
    for target, verb in (verbs | {"torn.json": "restore"}).items():
        read = client.read(target) if verb == "approve" else {}
        assert client.act(verb, target, note="the second", **read).status == 204
    assert client.request("/api/state").json["attention"]["total"] == 0
    assert {board.get(name).status for name in ("ask", "held", "failed", "torn")} == {"PENDING"}
    assert {board.get(name).notes[0].text for name in ("held", "silent")} == {"the second"}
    assert board.get("silent").status == "CANCELLED"


def test_an_action_on_a_task_that_has_moved_on_is_refused(board, client):
    post(board, "a")
    board.complete(board.claim("a", "ada"))
    answer = client.act("cancel", "a", note="too late")
    assert (answer.status, board.get("a").notes) == (409, [])
    assert answer.json["error"]["message"] == "cannot cancel 'a': it is COMPLETED"


@pytest.mark.parametrize(
    ("path", "body", "query", "status"),
    [
        ("/api/tasks", None, {"status": "asleep"}, 400),
        ("/api/tasks", None, {"before": -1}, 400),
        ("/api/posts", None, {"before": "x"}, 400),
        ("/api/posts", None, {"before": 2**70}, 400),
        ("/api/jobs", None, {"skip": -1}, 400),
        ("/api/graph", None, {}, 400),
        ("/api/table", None, {"parent": "a", "skip": "x"}, 400),
        ("/api/table.csv", None, {"parent": "a", "status": "asleep"}, 400),
        ("/api/task", None, {"id": "no/such"}, 404),
        ("/api/actions", "{", {}, 400),
        ("/api/actions", '{"verb": "prune", "target": "a"}', {}, 400),
        ("/api/actions", '{"verb": "retry", "target": "a"}', {}, 404),
        ("/api/actions", '{"verb": "restore", "target": "a.json"}', {}, 404),
    ],
)
def test_bad_requests_are_explained(idle_client, path, body, query, status):
    answer = idle_client.request(path, body, **query)
    assert (answer.status, set(answer.json["error"])) == (status, {"code", "message"})
    assert body or "Input should" not in answer.text


def test_search_and_filters_page_through_every_match(board, client, monkeypatch):
    monkeypatch.setattr(finding, "STEP", 7)
    monkeypatch.setattr(search, "_STEPS_A_CALL", 6)
    job = "a parent whose name is too long for the index"
    board.post_many(Task(task_id=f"n{n}", task_type="t", parent_id=job) for n in range(70))
    post(board, "odd", task_type="other kind", labels=["x y"], payload={"street": "Große Allee"})
    board.start(board.claim("n3", "ada"))
    board.claim("n1", "bo")
    board.add_note("n0", "A needle", "ada")
    post(board, "again", payload={"path": r"C:\temp"}, max_retries=1)
    board.fail(board.claim("again", "ada"), "ConnectionResetError")

    assert found(client, parent=job) == [f"n{n}" for n in reversed(range(70))]
    assert found(client, status="RUNNING") == ["n3", "n1"]
    assert found(client, type="other kind") == found(client, label="x y") == ["odd"]
    assert found(client, q="allee GROSSE") == ["odd"]
    assert found(client, q="needle") == ["n0"]
    assert found(client, q=r"c:\temp connectionreset") == ["again"]
    assert found(client, q="needle", status="FAILED") == []
    (shown,) = client.request("/api/state").json["jobs"]["jobs"]
    assert (shown["parent_id"], shown["counts"]["PENDING"]) == (job, 68)


def test_a_tasks_page_is_bounded_and_keeps_the_claim_secret(board, client):
    post(board, "first", payload={"n": 2**63 - 1, "text": "x" * 500_000})
    post(board, "second", depends_on=["first"])
    claimed = board.claim("first", "ada")
    first = client.request("/api/task", id="first").text
    assert str(2**63 - 1) in json.loads(first)["payload"]
    assert len(first) < 100_000
    assert claimed.claim_token not in first + client.request("/api/state").text
    second = client.request("/api/task", id="second").json
    assert [(t["task_id"], t["state"]) for t in second["depends_on"]["shown"]] == [
        ("first", "CLAIMED")
    ]
    assert "waits for 'first'" in second["why"]


def test_the_feed_pages_back_and_holds_nothing_directed(board, client):
    social = SocialLayer(board)
    public = [social.post("ada", f"p{n}", channel="c" if n % 2 else None) for n in range(40)]
    secret = social.post("bo", "secret", to="ada")
    social.post("ada", "secret answer", reply_to=secret)
    state = client.request("/api/state")
    newest = state.json["feed"]
    rest = client.request("/api/posts", before=newest["posts"][-1]["seq"]).json
    assert [p["seq"] for p in newest["posts"] + rest["posts"]] == [p.seq for p in public[::-1]]
    assert (newest["older"], rest["older"]) == (rest["posts"][0]["seq"], None)
    assert "secret" not in state.text


def test_jobs_under_way_come_first(board, client):
    for job in ("a-finished", "b-untouched", "c-begun"):
        post(board, f"{job}-1", parent_id=job)
    post(board, "c-begun-2", parent_id="c-begun")
    for name in ("a-finished-1", "c-begun-1"):
        board.complete(board.claim(name, "ada"))
    jobs = client.request("/api/state").json["jobs"]["jobs"]
    assert [job["parent_id"] for job in jobs] == ["c-begun", "b-untouched", "a-finished"]


def test_a_job_that_ends_keeps_its_place_for_a_while(board, clock):
    for number in range(9):
        post(board, f"n{number}", parent_id=f"job-{number}")
    claimed = board.claim_many("ada", 9)
    ranking = JobRanking(store_of(board))

    def names():
        return [job.parent_id for job in ranking.page(0, 8)[0]]

    before = names()
    board.complete(claimed[2])
    assert names() == before
    clock.advance(61)
    assert names() == [*before[:2], *before[3:], "job-8"]


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("first\rsecond", r'"first\rsecond"'),
        (None, "null"),
        ("", '""'),
        ("1", '"1"'),
        ({"error": ""}, '{\n  "error": ""\n}'),
        ("two\nlines", "two\nlines"),
        ({"@python": "numpy.ndarray", "dtype": "int8", "shape": [2, 3]}, "<ndarray int8 2x3>"),
    ],
)
def test_a_result_is_shown_as_it_is(board, result, text):
    post(board, "a")
    board.complete(board.claim("a", "ada"), result)
    assert task_page.detail(board, task_page.TaskQuery(id="a"))["result"]["text"] == text


def test_a_traceback_begins_in_the_users_code(board):
    post(board, "a")
    run_inline(board, {"t": lambda task: 1 / 0})
    lines = board.get("a").attempts[0].traceback.splitlines()
    assert __file__ in lines[1]


def test_a_file_that_another_program_spoils_is_noticed_without_a_command(board, monkeypatch):
    monkeypatch.setattr(store, "_SWEEP_PAUSE", 0)
    post(board, "a")
    (board.storage_path / "torn.json").write_text("{")
    monitor = Monitor(board, read_only=True)
    until(lambda: b"torn.json" in monitor.refresh()["attention"])


def test_a_board_that_was_moved_is_reported_and_not_made_anew(tmp_path):
    name = os.fsdecode(b"caf\xe9") if sys.platform == "linux" else "café"  # not even Unicode
    with TaskBoard(tmp_path / name, durability="process") as board, serving(board) as client:
        assert board.list_all() == []
        board.storage_path.rename(tmp_path / "moved")
        assert "is gone" in client.request("/api/state").json["problem"]
        for path in ("/api/tasks", "/api/task", "/api/posts", "/metrics"):
            assert client.request(path).json["error"]["code"] == "no_board"
        assert client.act("retry", "a").status == 404
    assert not board.storage_path.exists()
