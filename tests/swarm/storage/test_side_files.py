"""Side files: stored once, read back sound or not at all, and kept as long as they are named."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from swarm import App, InvalidInput, StorageError, TaskBoard
from swarm._storage import side_files
from swarm._storage.maintenance import side_references
from swarm.task_board import store_of
from tests.swarm.operations.kit import claimed, job


def add(board, source=b"data"):
    return side_files.add(store_of(board), source, "bin")


def path(board, reference):
    return side_files.path(store_of(board), reference)


def stored(board, folder="files"):
    return sorted(file.read_bytes() for file in board.storage_path.glob(f"{folder}/*"))


def test_equal_bytes_are_one_file_however_they_are_written(board):
    def in_pieces(file):
        for piece in (b"a", b"", b"b" * 2**20, bytearray(b"c" * (2**20 - 1)), b"dd", b"e"):
            file.write(piece)

    data = b"a" + b"b" * 2**20 + b"c" * (2**20 - 1) + b"dde"
    assert add(board, in_pieces) == add(board, data)
    assert add(board, data)["bytes"] == len(data)
    assert (stored(board), stored(board, ".board/drafts")) == ([data], [])


def test_nothing_is_held_in_memory_or_written_under_the_lock(board):
    def write(file):
        for _ in range(16):
            file.write(piece)
        board.post(job("meanwhile"))

    piece = bytes(2**20)
    tracemalloc.start()
    try:
        path(board, add(board, write))
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


def test_a_writer_that_fails_leaves_nothing(board):
    with pytest.raises(ZeroDivisionError):
        add(board, lambda file: file.write(bytes(2**20)) / 0)
    assert stored(board) == stored(board, ".board/drafts") == []


@pytest.mark.parametrize(
    ("spoil", "word"),
    [(lambda file: file.write_bytes(b"dat"), "damaged"), (lambda file: file.unlink(), "missing")],
)
def test_damage_is_found_and_never_read_and_adding_again_mends_it(board, spoil, word):
    """Promise: A [side file](format.md#side-files) that is missing or altered is reported, and
    never read as a value.
    """
    reference = add(board)
    board.post(job("a", payload={"deep": [reference | {"shape": [4]}]}))
    spoil(path(board, reference))
    with pytest.raises(StorageError, match=word):
        path(board, reference)
    (problem,) = board.check(repair=True).problems
    assert problem.kind == "side_file" and f"{word}, and 'a' names it" in str(problem)
    board.add_note("a", "the task can still be changed")
    add(board)
    assert board.check().ok


def test_a_file_goes_with_the_last_task_that_names_it(board):
    board.post_many(job(name, payload=add(board)) for name in "ab")
    board.post(job("a", payload=add(board)))  # a repeat
    board.post(job("quotes it", description=json.dumps(board.get("a").payload)))
    board.mark_done("a")
    assert (board.prune(0).files, stored(board)) == (0, [b"data"])
    board.mark_done("b")
    assert (board.prune(0).files, stored(board)) == (1, [])


def test_a_map_that_was_resumed_frees_its_files_when_it_is_deleted(board):
    @App(board).task
    def size(data: bytes) -> int:
        return len(data)

    for _ in range(2):
        sizes = size.map([bytes(2**20)], job="sizes")
    assert len(stored(board)) == 1
    sizes.delete()
    assert stored(board) == []


def test_a_schedule_and_the_history_of_a_task_keep_a_file(board, clock):
    board.schedule("s", job("t", payload=add(board, b"template")), every="1w")
    board.complete(claimed(board), add(board, b"old result"))
    board.reopen("t")
    board.prune("1h")
    assert stored(board) == [b"old result", b"template"]
    board.unschedule("s")
    clock.advance(7200)
    board.prune("1h")
    assert stored(board) == []


def test_a_file_waits_a_day_for_its_commit(board, clock):
    board.complete(claimed(board), add(board))
    reference, orphan = add(board), add(board, b"orphan")
    board.prune(0)
    board.post(job("late", payload=reference))
    clock.advance(86500)
    board.prune(0)
    assert stored(board) == [b"data"]
    with pytest.raises(InvalidInput, match="not on this board"):
        board.post(job("too late", payload=orphan))


def test_a_post_that_overtakes_pruning_keeps_its_file(board, monkeypatch):
    def then_post(*arguments):
        found = needed(*arguments)
        monkeypatch.undo()
        board.post(job("new", payload=add(board)))
        return found

    board.complete(claimed(board), add(board))
    needed = side_references._read_journal
    monkeypatch.setattr(side_references, "_read_journal", then_post)
    board.prune(0)
    assert board.get("new") and stored(board) == [b"data"]


def test_a_damaged_journal_costs_no_side_file(board):
    board.post(job("a", "lost", payload=add(board)))
    board.post(job("b"))
    (segment,) = board.storage_path.glob(".board/journal/*")
    segment.write_bytes(segment.read_bytes().replace(b'"lost"', b'"LOST"'))
    board.prune("1d")
    assert stored(board) == [b"data"]


def test_a_task_copied_in_with_its_file_keeps_it_though_it_is_not_read_yet(board, tmp_path_factory):
    with TaskBoard(tmp_path_factory.mktemp("other")) as other:
        other.post(job("a", payload=add(other)))
    shutil.copytree(other.storage_path / "files", board.storage_path / "files")
    shutil.copy(other.storage_path / "a.json", board.storage_path)
    board.prune(0)
    assert path(board, board.get("a").payload).read_bytes() == b"data"


def test_only_a_dead_writer_s_draft_is_cleared_away(board):
    def write(file):
        file.write(bytes(2**20))
        (board.storage_path / ".board/drafts/dead").write_bytes(b"half")
        board.prune(0)
        assert stored(board, ".board/drafts") == [bytes(2**20)]

    assert path(board, add(board, write)).stat().st_size == 2**20


def test_backups_and_archives_have_their_files(board, tmp_path_factory):
    board.complete(claimed(board, "old"), add(board, b"archived"))
    board.prune(0, archive=True)
    board.post(job("a", payload=add(board)))
    assert (stored(board), stored(board, "archive/files")) == ([b"data"], [b"archived"])
    with TaskBoard(board.backup(tmp_path_factory.mktemp("copy"))) as copy:
        assert (stored(copy), stored(copy, "archive/files")) == ([b"data"], [b"archived"])
        assert copy.check().ok


@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_bytes(b"other")])
def test_a_backup_is_made_past_a_lost_file_and_names_it(board, tmp_path_factory, lose):
    """Promise: If a side file is missing or damaged, the rest is copied"""
    board.post(job("sound", payload=add(board)))
    board.post(job("lost", payload=(reference := add(board, b"lost"))))
    lose(file := path(board, reference))
    target = tmp_path_factory.mktemp("copy")
    with pytest.raises(StorageError, match=f"was made, but 1 .*{file.name}") as caught:
        board.backup(target)
    assert caught.value.took_effect
    with TaskBoard(target) as copy:
        assert path(copy, copy.get("sound").payload).read_bytes() == b"data"
        assert [problem.kind for problem in copy.check().problems] == ["side_file"]


def test_a_board_that_lost_its_private_folder_keeps_its_files(board):
    board.post(job("a", payload=add(board)))
    shutil.rmtree(board.storage_path / ".board")
    with TaskBoard(board.storage_path) as again:
        again.prune(0)
        assert stored(again) == [b"data"]


def test_a_result_of_any_size_is_stored_and_read_back(board):
    result = {"text": "x" * 17 * 2**20, "inner": add(board)}
    board.complete(claimed(board, "a"), result)
    board.post(after := job("b", depends_on=["a"]))
    board.prune(0)
    assert (board.storage_path / "a.json").stat().st_size < 4096
    assert board.get("a").result == board.dependency_results(after)["a"] == result
    assert board.wait("a")[0].result == next(board.iter_tasks()).result == result
    assert board.history("a")[-1].task.result == result
    assert path(board, result["inner"]).read_bytes() == b"data"
