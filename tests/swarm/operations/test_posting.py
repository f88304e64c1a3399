"""Opening a board, posting to it, and reading it."""

import json

import pytest
from pydantic import ValidationError

from swarm import (
    DuplicateTask,
    InvalidInput,
    InvalidState,
    NotABoard,
    SwarmError,
    Task,
    TaskBoard,
    TaskType,
)
from tests.swarm.operations.kit import Meter, claimed, file_of, ids, job, jobs, nested


def test_the_defaults(tmp_path):
    with TaskBoard(str(tmp_path)) as board:
        assert board.storage_path == tmp_path
        assert (board.claim_timeout, board.durability, board.lock_timeout) == (900, "power", 30)
        assert (board.list_all(), board.get("t"), board.claim_next("ann")) == ([], None, None)


@pytest.mark.parametrize(
    "options", [{"durability": "none"}, {"claim_timeout": 0}, {"lock_timeout": -1}], ids=str
)
def test_a_bad_setting_is_refused_before_anything_is_made(tmp_path, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        TaskBoard(tmp_path / "board", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_closed_board_refuses_and_another_object_goes_on(board):
    task = claimed(board)
    board.close()
    board.close()
    for call in board.counts, lambda: board.complete(task):
        with pytest.raises(InvalidState, match="closed"):
            call()
    with TaskBoard(board.storage_path) as again:
        assert again.complete(task)


def test_a_project_root_is_refused_and_left_alone(tmp_path):
    (tmp_path / "package.json").write_text('{"name": "app"}')
    with pytest.raises(NotABoard, match=r"package\.json"):
        TaskBoard(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["package.json"]


def test_a_newer_format_is_refused(board):
    (board.storage_path / ".board" / "format").write_text("999\n")
    with pytest.raises(NotABoard, match="Upgrade"):
        TaskBoard(board.storage_path)


def test_a_file_in_place_of_the_directory_is_refused(tmp_path):
    (tmp_path / "board").write_text("mine")
    with pytest.raises(SwarmError):
        TaskBoard(tmp_path / "board")
    assert (tmp_path / "board").read_text() == "mine"


@pytest.mark.parametrize(
    "task_id", ["t", "With Spaces.v2", "日本語", "100%25", "x" * 200, "a.json"]
)
def test_each_task_is_a_file_that_shows_its_state(board, task_id):
    assert board.post(job(task_id, payload={"n": 1})) == task_id
    board.complete(board.claim_next("ann"), {"answer": 42})
    fields = json.loads(file_of(board, task_id).read_text())
    assert (fields["status"], fields["result"]) == ("COMPLETED", {"answer": 42})
    assert board.list_all() == [board.get(task_id)]


def test_an_id_cannot_reach_outside_the_board(board):
    (board.storage_path.parent / "outside.json").write_text(job("outside").to_json())
    assert board.get("../outside") is board.claim("../outside", "ann") is None


def test_a_task_is_a_copy(board):
    posted = job("t", payload={"items": [1]})
    board.post(posted)
    posted.payload["items"].append(2)
    board.get("t").payload["items"].append(3)
    task = board.claim_next("ann")
    task.payload["items"].append(4)
    task.labels.append("mine")
    result = {"items": [1]}
    board.complete(task, result)
    result["items"].append(5)
    board.add_note("t", "rewrites the file")
    stored = board.get("t")
    assert (stored.payload, stored.result, stored.labels) == ({"items": [1]}, {"items": [1]}, [])


def test_posting_again_changes_nothing_even_after_the_task_has_moved_on(board):
    board.post(job("t", payload={"a": 1, "b": 2}))
    board.update("t", priority=1)
    board.complete(board.claim_next("ann"), "done")
    before = board.get("t")
    assert board.post(job("t", payload={"b": 2, "a": 1})) == "t"
    assert board.get("t") == before


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (job("old", description="another"), DuplicateTask),
        (job("OLD"), DuplicateTask),
        (job("new", priority=1), DuplicateTask),
        (job("x", payload={"n": float("nan")}), InvalidInput),
        (job("x", payload={"n": {1, 2}}), InvalidInput),
        (job("x", payload={"n": {1: 2}}), InvalidInput),
        (job("x", payload={"n": "\ud800"}), InvalidInput),
        (job("x", payload=nested(101)), InvalidInput),
        (job("x").model_copy(update={"task_id": "../x"}), ValidationError),
        ({"task_type": "work"}, InvalidInput),
    ],
)
def test_one_bad_task_keeps_the_whole_batch_off_the_board(board, bad, error):
    board.post(job("old"))
    with pytest.raises(error):
        board.post_many([job("new"), bad])
    assert ids(board.list_all()) == ["old"]
    assert not file_of(board, "new").exists()


def test_the_limits_of_depth_and_size(board):
    board.post(job("deep", payload=nested(100)))
    assert board.get("deep").payload == nested(100)
    with pytest.raises(InvalidInput, match="16 MiB"):
        board.post(job("big", description="x" * 2**24))
    assert board.get("big") is None


def test_skip_existing_passes_over_used_ids(board):
    board.post(job("a", description="first"))
    board.post_many([job("a", description="second"), job("b")], skip_existing=True)
    assert [task.description for task in board.list_all()] == ["first", ""]


def test_listings_are_in_posting_order(board):
    board.post(job("z", TaskType.CODE_ANALYSIS, priority=9, parent_id="p"))
    board.post_many([job("m"), job("a", "CODE_ANALYSIS", priority=0, parent_id="p")])
    assert ids(board.get_pending()) == ["a", "m", "z"]
    for task in board.claim_many("ann", 3):
        board.complete(task, task.task_id)
    assert ids(board.list_all()) == ["z", "m", "a"]
    assert ids(board.get_by_type(TaskType.CODE_ANALYSIS)) == ["z", "a"]
    assert board.get_results_by_parent("p") == ["z", "a"]


def test_the_iterator_filters_and_goes_on_from_a_task(board):
    board.post_many([job("a", labels=["x", "y"]), job("b", "other", labels=["x"]), job("c")])
    board.hold("c", "wait")
    assert ids(board.iter_tasks(labels=["x", "y"])) == ["a"]
    assert ids(board.iter_tasks(status="pending", types="other")) == ["b"]
    middle = board.get("b").sequence
    assert ids(board.iter_tasks(after=middle)) == ["c"]
    assert ids(board.iter_tasks(after=middle, newest_first=True)) == ["a"]
    with pytest.raises(InvalidInput, match="PENDING"):
        board.iter_tasks(status="done")


def test_the_iterator_streams_the_board_as_it_was_at_the_start(tmp_path):
    meter = Meter()
    with meter.board(tmp_path) as board:
        board.post_many(jobs(600))
        stream = board.iter_tasks()
        assert meter.during(lambda: next(stream))["task files"] < 600
        board.cancel("t1")
        board.cancel("t599")
        board.post(job("late"))
        assert [task.status for task in stream] == ["PENDING"] * 599


def test_history_has_each_change_with_its_time_and_a_rising_revision(board, clock):
    task, began = claimed(board), clock()
    board.start(task)
    clock.advance(5)
    board.complete(task, 1)
    history = board.history("t")
    steps = [(change.verb, change.at - began) for change in history]
    assert steps == [("post", 0), ("claim", 0), ("start", 0), ("complete", 5)]
    assert [change.task.revision for change in history] == [1, 2, 3, 4]
    assert board.history("unknown") == []


@pytest.mark.parametrize("durability", ["power", "process"])
def test_what_each_durability_syncs(tmp_path, durability):
    meter = Meter()
    with meter.board(tmp_path, durability=durability) as board:
        steps = {
            "post": lambda: board.post(job("t")),
            "claim": lambda: board.claim_next("ann"),
            "start": lambda: board.start("t"),
            "heartbeat": lambda: board.heartbeat("t"),
            "fail": lambda: board.fail("t", "broke"),
            "retry": lambda: board.retry("t"),
            "note": lambda: board.add_note("t", "words"),
            "hold": lambda: board.hold("t", "why"),
            "update": lambda: board.update("t", priority=1),
            "resume": lambda: board.resume("t"),
            "release": lambda: board.release(board.claim_next("ann")),
            "complete": lambda: board.complete(board.claim_next("ann")),
        }
        unsynced = [name for name, step in steps.items() if not meter.during(step)["syncs"]]
    assert unsynced == (["claim", "start", "heartbeat"] if durability == "power" else list(steps))


def test_data_that_contains_itself_is_refused(board):
    loop = []
    loop += [loop, {"again": loop}]
    with pytest.raises(InvalidInput, match="contains itself"):
        board.post(job("a", payload={"loop": loop}))
    board.post(job("a"))
    with pytest.raises(InvalidInput, match="contains itself"):
        board.update("a", payload={"loop": loop})
    with pytest.raises(InvalidInput, match="contains itself"):
        board.complete(board.claim("a", "ada"), loop)


def test_a_generator_may_reuse_what_it_has_put_in_a_payload(board):
    def sweep():
        settings = {}
        for rate in (1, 2, 3):
            settings["rate"] = rate
            yield Task(task_type="train", payload={"settings": settings})

    rates = [board.get(each).payload["settings"]["rate"] for each in board.post_many(sweep())]
    assert rates == [1, 2, 3]
