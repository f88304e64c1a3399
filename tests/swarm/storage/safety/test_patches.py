"""Journal entries cost what changed, and whole tasks still come back from them."""

import json
import pickle
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from random import Random

import pytest

from swarm import EventBus
from swarm._storage import Change
from swarm._storage.views.items import first_difference
from tests.swarm.storage.safety.machine import NOW, Machine
from tests.swarm.storage.safety.oracle import assert_sound, open_board, state_of
from tests.swarm.storage.safety.scenarios import GARBAGE, edit, task

LARGE = {"text": "x" * 50_000}
DOCS = Path(__file__).parents[4] / "docs"


@pytest.fixture
def machine():
    return Machine()


@pytest.fixture
def board(scratch, machine):
    with open_board(scratch, machine, "process") as board:
        yield board


def journal_size(board):
    return sum(file.stat().st_size for file in board.storage_path.glob(".board/journal/*"))


def documented_reader():
    page = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / "format.md").read_text(), re.DOTALL)[1], page)
    return page["read"]


def _beat(board, n):
    board.heartbeat(board.claim("a", "ada") or board.get("a"), progress=n / 1000, message=str(n))


def _retry(board, n):
    board.fail(board.claim("a", "ada"), f"failure {n}")
    board.retry("a")


REPEATS = {
    "notes": lambda board, n: board.add_note("a", f"note {n}"),
    "heartbeats": _beat,
    "releases": lambda board, n: board.release(board.claim("a", "ada")),
    "retries": _retry,
    "updates": lambda board, n: board.update("a", priority=n % 10),
    "holds": lambda board, n: (board.hold("a", "why?"), board.resume("a", "because")),
}


@pytest.mark.parametrize("repeat", REPEATS)
def test_a_change_to_a_large_task_journals_only_itself(repeat, board):
    board.post(task("a", payload=LARGE))
    posted = journal_size(board)
    for n in range(70):
        REPEATS[repeat](board, n)
    assert journal_size(board) - posted < 700 * board.get("a").revision


@pytest.mark.parametrize("repeat", ["notes", "releases"])
def test_the_journal_grows_in_step_with_a_growing_task(repeat, board):
    board.post(task("a"))
    sizes = []
    for n in range(300):
        REPEATS[repeat](board, n)
        sizes.append(journal_size(board))
    assert sizes[299] < 6 * sizes[59]


def test_a_heartbeat_rewrites_only_the_end_of_a_large_file(board, machine):
    board.post(task("a", payload=LARGE))
    claimed, steps = board.claim("a", "ada"), machine.record()
    board.heartbeat(claimed, progress=0.5)
    assert 0 < sum(step.size for step in steps if step.path.endswith("/a.json")) < 1000
    assert assert_sound(board)["a"]["progress"]["fraction"] == 0.5


@pytest.mark.parametrize("payload", [{}, LARGE], ids=["small", "large"])
def test_every_state_comes_back_whole(payload, board, scratch, monkeypatch):
    """Promise: The journal holds only what changed in a task, yet every state comes back whole."""
    monkeypatch.setattr("swarm._storage.commit.committer.SEGMENT_BYTES", 30_000)
    monkeypatch.setattr("swarm._rules.transitions.MAX_ATTEMPTS_KEPT", 25)
    random, files = Random(0), {}
    board.post(task("a", payload=payload))
    for n in range(150):
        if board.get("a").status == "CLAIMED":
            board.release(board.get("a"))
        REPEATS[random.choice(list(REPEATS))](board, n)
        files[board.get("a").revision] = (board.storage_path / "a.json").read_text()
    history = {change.task.revision: change.task for change in board.history("a")}
    assert list(history) == list(range(1, max(files) + 1))
    assert {revision: history[revision].to_json() for revision in files} == files
    assert documented_reader()(board.storage_path) == {"a": json.loads(files[max(files)])}
    events = EventBus(board).read("task:*", after=200, limit=5)
    assert [r.event["task"] for r in events] == [
        history[r.event["task"]["revision"]].model_dump(mode="json") for r in events
    ]
    assert len(events) == 5

    before = assert_sound(board)
    assert (
        assert_sound(open_board(board.backup(scratch / "copy/board").parent, Machine())) == before
    )
    (board.storage_path / "a.json").write_bytes(GARBAGE)
    assert state_of(board) == before
    (board.storage_path / "a.json").unlink()
    shutil.rmtree(board.storage_path / ".board/index")
    assert state_of(board) == before


def test_restoring_a_task_reads_a_short_chain(board, machine, monkeypatch):
    monkeypatch.setattr("swarm._storage.journal.patches._FAN_OUT", 4)
    board.post(task("a", payload={"text": "x" * 5000}))
    for n in range(254):  # revision 255 has the longest chain so far: 3 links for each power of 4
        board.add_note("a", str(n))
    (board.storage_path / "a.json").unlink()
    steps = machine.record()
    assert [note.text for note in board.get("a").notes] == list(map(str, range(254)))
    assert sum(step.name == "read" and step.path.endswith(".jsonl") for step in steps) < 50


def test_two_changes_in_one_commit_need_no_whole_entry(board, machine):
    board.post(task("a", payload=LARGE, max_lost_claims=99))
    board.add_note("a", "makes the revision of each claim odd, and so that of each loss even")
    board.add_note("a", "and back again")
    posted = journal_size(board)
    for _ in range(20):
        machine.now += 1000
        assert board.claim_next("ada")
    assert journal_size(board) - posted < len(LARGE["text"])
    assert board.history("a")[-1].task == board.get("a")


def _damage_the_post(board):
    (segment,) = board.storage_path.glob(".board/journal/*")
    segment.write_bytes(segment.read_bytes().replace(b'"first"', b'"FIRST"', 1))


@pytest.mark.parametrize("then", ["a repair", "a restart", "a lost index"])
def test_a_damaged_base_loses_no_task(then, board, scratch):
    """Promise: The journal holds only what changed in a task, yet every state comes back whole."""
    board.post_many([task("a", description="first"), task("b")])
    board.complete_many((claimed, "done") for claimed in board.claim_many("ada", 2))
    _damage_the_post(board)
    assert not board.check().ok
    if then == "a lost index":
        shutil.rmtree(board.storage_path / ".board/index")
    board = open_board(scratch, Machine(boot=int(then == "a restart")))
    assert board.check(repair=True).ok
    for file in board.storage_path.glob("*.json"):
        file.unlink()
    assert [(t.description, t.result) for t in map(board.get, "ab")] == [
        ("first", "done"),
        ("", "done"),
    ]


def test_pruning_keeps_what_young_history_rests_on(board, machine):
    def segments():
        return len(list(board.storage_path.glob(".board/journal/*")))

    board.post(task("a", payload=LARGE))
    board.prune(100)  # ends the segment
    machine.now += 1000
    board.add_note("a", "young")
    board.prune(100)
    assert [len(c.task.notes) for c in board.history("a") if c.verb == "note"] == [1]
    machine.now += 1000
    board.add_note("a", "younger")
    assert board.prune(100).segments == 2
    assert [(c.verb, len(c.task.notes)) for c in board.history("a")] == [("keep", 1), ("note", 2)]
    assert board.history("a")[-1].task.payload == LARGE
    machine.now += 1000
    board.prune(100)
    assert segments() == 1
    before = assert_sound(board)
    (board.storage_path / "a.json").unlink()
    assert state_of(board) == before


@pytest.mark.parametrize("misdated", ["post", "claim", "complete", "message"])
def test_a_commit_dated_in_the_future_does_not_stop_pruning(misdated, board, machine):
    """Promise: A commit made while the clock was ahead does not stop pruning."""
    steps = {
        "post": lambda: board.post(task("a", parent_id="job")),
        "claim": lambda: board.claim("a", "ada"),
        "complete": lambda: board.complete("a"),
        "message": lambda: EventBus(board).publish("news", 1),
    }
    for name, step in steps.items():
        machine.now = NOW + (10**8 if name == misdated else 0)
        step()
    machine.now = NOW
    board.post(task("b"))
    assert board.prune(100).tasks == 0
    machine.now += 1000
    pruned = board.prune(100)
    assert (pruned.tasks, pruned.messages) == (1, 1)
    assert journal_size(board) < 2000


def test_a_clock_that_is_behind_prunes_nothing(board, machine):
    board.post(task("a"))
    board.complete(board.claim("a", "ada"))
    machine.now -= 10**8
    for _ in range(2):
        pruned = board.prune(100)
        assert (pruned.tasks, pruned.segments) == (0, 0)


def test_recovery_compares_an_edited_large_file_only_once(board, scratch, monkeypatch):
    board.post(task("a", payload=LARGE))
    path = board.storage_path / "a.json"
    path.write_text(path.read_text().replace('"priority": 5', '"priority": 1'))
    shutil.rmtree(board.storage_path / ".board/index")
    starts = []

    def counted(a, b, start):
        starts.append(start)
        return first_difference(a, b, start)

    monkeypatch.setattr("swarm._storage.views.items.first_difference", counted)
    assert open_board(scratch, Machine()).get("a").priority == 1
    assert 0 < len(starts) < 10


def test_a_change_after_a_hand_edit_keeps_the_edit(board):
    board.post(task("a", payload=LARGE))
    edit(board.storage_path / "a.json", description="edited", ticket=7)
    board.release(board.claim("a", "ada"))
    (board.storage_path / "a.json").unlink()
    assert (board.get("a").description, board.get("a").ticket) == ("edited", 7)


def test_the_first_difference_is_found():
    random = Random(0)
    for _ in range(300):
        a = random.randbytes(random.choice([0, 1, 700, 5000]))
        at = random.randint(0, len(a))
        b = a[:at] + random.choice([b"", bytes(byte ^ 1 for byte in a[at : at + 1]) + a[at + 1 :]])
        start = random.randint(0, at)
        assert first_difference(a, b, start) == first_difference(b, a, start) == at


def test_a_change_is_a_plain_value_after_its_board_is_gone(board):
    board.post(task("a", payload=LARGE))
    board.add_note("a", "First")
    board.hold("a", "Why?")
    last, history = board.get("a"), board.history("a")
    board.close()
    shutil.rmtree(board.storage_path)
    assert [change.status for change in history] == ["PENDING", "PENDING", "HELD"]
    change = history[-1]
    assert pickle.loads(pickle.dumps(change)) == Change(change.seq, change.at, "hold", "a", last)
    assert [len(asdict(change)["task"].notes) for change in history[:2]] == [0, 1]
