"""Deleting a job leaves gaps in the journal, and side files that another writer may be adding."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarm import EventBus, FellBehind, TaskBoard
from swarm._operations.jobs import delete
from swarm._storage import side_files
from swarm._storage.maintenance import compaction
from swarm.task_board import store_of
from tests.swarm.operations.kit import Meter, claimed, ids, job, jobs


def segments(board):
    return sorted((board.storage_path / ".board/journal").iterdir())


def next_segment(board):
    compaction.seal(store_of(board))


def run(board, parent="j", count=3, size=5000):
    tasks = jobs(count, parent, parent_id=parent, description="x" * size)
    for task_id in board.post_many(tasks):
        board.complete(board.claim(task_id, "ann"), task_id)


def assert_survives_a_rebuild(board):
    tasks = board.list_all()
    assert board.check().ok
    shutil.rmtree(board.storage_path / ".board/index")
    with TaskBoard(board.storage_path) as rebuilt:
        assert (rebuilt.list_all(), rebuilt.check().ok) == (tasks, True)


def test_a_subscriber_is_told_of_the_gap_and_misses_nothing_else(board, tmp_path):
    bus = EventBus(board)
    behind = bus.subscribe("task:*", timeout=0)
    board.post(job("before"))
    next_segment(board)
    run(board)
    up_to_date = bus.subscribe("task:*", timeout=0)
    assert delete(store_of(board), "j") == 3
    board.cancel("before")
    assert [file.stem[-1] for file in segments(board)] == ["1", "3"]
    with pytest.raises(FellBehind):
        next(behind)
    assert [record.topic for record in behind] == ["task:post", "task:cancel"]
    assert [record.topic for record in up_to_date] == ["task:cancel"]
    with TaskBoard(board.backup(tmp_path / "copy")) as copy:
        assert (copy.list_all(), copy.check().ok) == (board.list_all(), True)
    assert_survives_a_rebuild(board)


def test_nothing_comes_back_whose_first_lines_have_to_stay(board):
    store = store_of(board)
    store.write(lambda txn: [txn.put_record("things", name, {}) for name in "ab"])
    board.post_many([job("other"), job("early", parent_id="j", description="x" * 5000)])
    next_segment(board)
    board.complete(board.claim("early", "ann"))  # patches, on a line that stays
    store.write(lambda txn: txn.put_record("things", "a", {"n": 2}))
    next_segment(board)
    store.write(lambda txn: txn.delete_record("things", "b"))
    next_segment(board)
    delete(store, "j")
    assert [file.stem[-1] for file in segments(board)] == ["1", "3", "4", "5"]
    assert_survives_a_rebuild(board)
    assert ids(board.list_all()) == ["other"]
    assert store.read(lambda view: view.records("things")) == {"a": {"n": 2}}


def test_a_job_that_is_posted_again_meanwhile_stays_and_holds_no_old_segment(board, monkeypatch):
    def post_first(store):
        next_segment(board)
        run(board, size=1)
        drop(store)

    drop = compaction.drop_dead_segments
    monkeypatch.setattr(compaction, "drop_dead_segments", post_first)
    run(board)
    delete(store_of(board), "j")
    assert segments(board)[0].stem[-1] == "2"
    assert [change.verb for change in board.history("j0")] == ["post", "claim", "complete"]
    assert_survives_a_rebuild(board)


def test_a_segment_that_is_really_lost_is_reported(board):
    for name in "abc":
        board.post(job(name))
        next_segment(board)
        run(board)
        delete(store_of(board), "j")
    assert board.check().ok
    segments(board)[1].unlink()
    assert "journal" in {problem.kind for problem in board.check().problems}


def test_small_jobs_cost_little_on_a_large_board_and_are_freed_together(tmp_path):
    meter = Meter()
    with meter.board(tmp_path / "board") as board:
        board.post_many(jobs(50, description="x" * 200_000))
        next_segment(board)
        run(board, size=1)
        assert meter.during(lambda: delete(store_of(board), "j"))["reads"] < 50
        for _ in range(4):
            run(board, count=1, size=100_000)
            delete(store_of(board), "j")
        assert sum(file.stat().st_size for file in segments(board)[1:]) < 200_000


def test_a_small_job_with_large_side_files_frees_them_on_a_large_board(board):
    board.post_many(jobs(50, description="x" * 200_000))
    board.complete(
        claimed(board, parent_id="j"), side_files.add(store_of(board), bytes(2**20), "bin")
    )
    delete(store_of(board), "j")
    assert list(board.storage_path.glob("files/*")) == []


def test_a_side_file_waits_for_each_writer_that_has_added_it(board):
    def add():
        return side_files.add(store_of(board), b"x" * 5000, "bin")

    def files():
        return len(list(board.storage_path.glob("files/*")))

    with ThreadPoolExecutor(1) as other:
        theirs = other.submit(add).result()
        board.complete(claimed(board, "first", parent_id="j", payload=add()))
        delete(store_of(board), "j")
        other.submit(board.post, job("second", payload=theirs)).result()
        assert side_files.path(store_of(board), theirs).exists()
        board.complete(board.claim("second", "ann"), other.submit(add).result())  # as a worker does
        board.prune(0)
    assert files() == 0
