"""The files are real: people and other programs may edit them and add to them."""

import copy
import io
import json

import pytest

from swarm import StorageError, TaskBoard
from swarm._queries.search import matcher
from swarm.plans.exporter import export_csv, export_jsonl
from tests.swarm.operations.kit import (
    claimed,
    drop_in,
    edit,
    file_of,
    ids,
    job,
    jobs,
    while_waiting,
)


def test_a_hand_edit_counts_and_enters_the_history(board):
    board.post(job("t"))
    edit(board, "t", description="by hand")
    assert board.claim_next("ann").description == "by hand"
    assert [change.verb for change in board.history("t")] == ["post", "edit", "claim"]
    assert board.quarantined() == []


def test_an_edited_priority_reorders_the_line(board):
    board.post_many(jobs(3))
    edit(board, "t0", priority=9)
    edit(board, "t2", priority=0)
    assert ids(board.get_pending()) == ids(board.claim_many("ann", 3)) == ["t2", "t1", "t0"]


def test_completing_a_task_by_hand_frees_its_dependents(board):
    board.post_many([job("a"), job("b", depends_on=["a"])])
    edit(board, "a", status="completed")
    assert board.claim_next("ann").task_id == "b"
    assert board.counts()["COMPLETED"] == 1


@pytest.mark.parametrize("others", [0, 20])
def test_a_claim_aged_in_its_file_is_listed_at_once_and_taken_within_a_second(live_board, others):
    live_board.post_many(jobs(others + 1))
    old = live_board.claim_many("ann", others + 1)[0]
    edit(live_board, "t0", claimed_at=old.claimed_at - 901)
    assert ids(live_board.get_pending()) == ["t0"]
    new = live_board.claim_next("bob")
    edit(live_board, "t0", claimed_at=new.claimed_at - 901)
    assert live_board.claim_next("cy", wait=1).task_id == "t0"


def test_a_stale_editor_buffer_loses_and_is_kept(board):
    board.post(job("t"))
    buffer = file_of(board, "t").read_text().replace('"priority": 5', '"priority": 1')
    board.complete(board.claim_next("ann"), "done")
    file_of(board, "t").write_text(buffer)
    assert board.get("t").result == json.loads(file_of(board, "t").read_text())["result"] == "done"
    assert board.claim_next("bob") is None
    [kept] = board.quarantined()
    assert kept.path.read_text() == buffer
    assert "revision" in kept.reason


def test_a_deleted_file_comes_back(board):
    board.post(job("t"))
    file_of(board, "t").unlink()
    assert ids(board.list_all()) == ["t"]
    assert file_of(board, "t").exists()


def test_a_file_saved_in_another_encoding_is_not_damage(board):
    board.post(job("t", description="naïve"))
    path = file_of(board, "t")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert board.claim_next("ann").description == "naïve"
    assert json.loads(path.read_text())["status"] == "CLAIMED"
    assert board.quarantined() == []


@pytest.mark.parametrize(
    "find",
    [
        TaskBoard.list_all,
        TaskBoard.get_pending,
        TaskBoard.iter_tasks,
        lambda board: board.get_by_type("work"),
        lambda board: [board.claim_next("ann", wait=60)],
    ],
)
def test_a_file_with_only_id_and_type_is_picked_up(board, find):
    drop_in(board, "new")
    assert ids(find(board)) == ["new"]
    assert sum(board.counts().values()) == 1


def test_an_idle_worker_picks_up_a_file_that_is_moved_in(live_board):
    task = while_waiting(
        live_board.storage_path,
        lambda board: board.claim_next("ann", wait=60),
        then=lambda: drop_in(live_board, "new"),
    )
    assert task.task_id == "new"


def test_unknown_fields_outlive_every_change(board):
    task = claimed(board, max_retries=1, retry_delay=0)
    edit(board, "t", ticket={"number": 7})
    board.fail(task, "broke")
    board.update("t", priority=1)
    board.complete(board.claim_next("ann"))
    assert json.loads(file_of(board, "t").read_text())["ticket"] == {"number": 7}


def test_files_that_are_not_tasks_are_left_alone(board):
    names = ["README.md", "t.json~", ".t.json.swp", ".hidden.json"]
    for name in names:
        (board.storage_path / name).write_text("{")
    assert board.list_all() == board.quarantined() == []
    assert all((board.storage_path / name).exists() for name in names)


def test_a_listing_has_every_task_and_no_value_for_a_lost_result(board):
    board.complete(claimed(board, "large"), "x" * 9_000_000)
    board.complete(claimed(board, "small"), "needle")
    next((board.storage_path / "files").iterdir()).unlink()
    large, small = board.list_all()
    assert small.result == "needle" and "'large' is lost" in repr(large.result)
    assert list(filter(matcher("needle"), [large, small])) == [small]
    uses = bool, str, len, list, "{}".format, lambda r: r == 1, lambda r: r["a"], lambda r: r.get
    for use in (*uses, lambda _: large.model_dump(mode="json")):
        with pytest.raises(StorageError, match=r"'large' is lost: .* is missing"):
            use(copy.deepcopy(large.result))
    for export in (export_csv, export_jsonl):
        with pytest.raises(StorageError, match="'large' is lost"):
            export([large], io.StringIO())


def test_a_large_result_that_is_lost_is_named_and_its_task_can_run_again(board):
    board.complete(claimed(board, "large"), "x" * 9_000_000)
    next((board.storage_path / "files").iterdir()).unlink()
    with pytest.raises(StorageError, match=r"the result of 'large' is lost: .* is missing"):
        board.get("large")
    assert board.reopen("large")
    assert board.get("large").status == "PENDING"
