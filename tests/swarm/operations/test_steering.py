"""Routing, people in the loop, and retention."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from swarm import InvalidInput, InvalidState, NotFound
from swarm._storage.maintenance import retention
from tests.swarm.operations.kit import Child, claimed, file_of, ids, job, jobs, race


def test_an_assignee_has_the_task_to_itself_even_when_its_claim_lapses(board, clock):
    board.post_many([job("hers", assignee="ann", priority=0), job("anyones")])
    assert board.claim("hers", "bob") is None
    assert ids(board.claim_many("bob", 2)) == ["anyones"]
    assert board.claim_next("ann").task_id == "hers"
    clock.advance(900)
    assert ids(board.claim_many("bob", 2)) == ["anyones"]


def test_labels_filter_listings_and_claims(board):
    board.post_many([job("a"), job("b", labels=["gpu"]), job("c", labels=["gpu", "one, two"])])
    assert ids(board.get_pending(labels="gpu")) == ["b", "c"]
    assert board.claim_next("ann", labels="one") is None
    assert ids(board.claim_many("ann", 3, labels=["one, two", "gpu"])) == ["c"]


def test_a_hold_parks_a_task_and_resume_returns_it_with_a_note(board):
    task = claimed(board)
    assert [board.hold("t", "which database?"), board.hold("t", "again")] == [True, False]
    assert board.why("t") == "it is HELD: which database?"
    assert not board.complete(task)
    assert board.claim_next("bob") is None
    assert [board.resume("t", "Postgres", author="pat"), board.resume("t", "no")] == [True, False]
    task = board.claim_next("bob")
    assert [(note.text, note.author) for note in task.notes] == [("Postgres", "pat")]
    assert (task.hold_reason, task.failures, task.lost_claims) == (None, 0, 0)


def test_20_processes_adding_25_notes_each_leave_500(live_board):
    def add_notes(author):
        for number in range(25):
            live_board.add_note("t", str(number), author)

    task = claimed(live_board)
    authors = [f"writer-{number}" for number in range(20)]
    for child in [Child(add_notes, author) for author in authors]:
        child.result()
    assert live_board.complete(task)
    notes = live_board.get("t").notes
    assert len(notes) == 500
    for author in authors:
        assert [int(note.text) for note in notes if note.author == author] == list(range(25))


def test_update_changes_a_waiting_task_only(board):
    board.post_many(jobs(3))
    assert board.update("t2", priority=0, description="urgent").description == "urgent"
    board.update("t0", depends_on="t1")
    with pytest.raises(ValidationError):
        board.update("t1", priority=1000)
    assert ids(board.claim_many("ann", 3)) == ["t2", "t1"]
    with pytest.raises(InvalidState, match="hold it first"):
        board.update("t2", priority=1)


def test_cancel_ends_a_running_task_and_its_result_is_refused(board):
    task = claimed(board)
    assert [board.cancel("t"), board.cancel("t")] == [True, False]
    assert not board.complete(task, "too late")
    board.retry("t")
    assert not board.complete(task, "still too late")
    assert board.get("t").result is None


def test_cancel_many_reaches_grandchildren_and_needs_a_target(board):
    board.post_many([job("a", parent_id="p"), job("b", parent_id="a"), job("c")])
    with pytest.raises(InvalidInput):
        board.cancel_many()
    assert board.cancel_many(parent_id="p") == ["a", "b"]
    assert ids(board.get_pending()) == ["c"]


@pytest.mark.parametrize("verb", ["hold", "resume", "add_note", "cancel", "retry", "update"])
def test_an_unknown_id_raises(board, verb):
    with pytest.raises(NotFound, match="'typo'"):
        getattr(board, verb)("typo", *["words"] * (verb in ("hold", "add_note")))


def test_pruning_keeps_the_young_the_unfinished_and_what_those_need(board, clock):
    for task_id, parent_id in ("old", None), ("needed", None), ("sibling", "p"):
        board.complete(claimed(board, task_id, parent_id=parent_id), task_id)
    running = claimed(board, "running", depends_on=["needed"], parent_id="p")
    clock.advance(7200)
    board.complete(claimed(board, "young"))
    assert board.prune(timedelta(hours=1)).tasks == 1
    assert ids(board.list_all()) == ["needed", "sibling", "running", "young"]
    assert board.dependency_results(running) == {"needed": "needed"}
    assert board.complete(running)


def test_a_job_is_as_young_as_its_last_task_to_end(board, clock):
    board.post_many(jobs(2, parent_id="p"))
    for result in 1, 2:
        clock.advance(7200)
        board.complete(board.claim_next("ann"), result)
    board.prune(3600)
    assert board.get_results_by_parent("p") == [1, 2]
    clock.advance(3600)
    assert board.prune(3600).tasks == 2


def test_pruning_can_archive(board):
    board.complete(claimed(board), {"n": 1})
    [line] = Path(board.prune(0, archive=True).archive).read_text().splitlines()
    assert json.loads(line)["result"] == {"n": 1}
    assert board.list_all() == []


def test_an_unfinished_task_can_be_restored_after_its_journal_segment_has_gone(board):
    board.post(job("t", description="precious"))
    assert board.prune(0).segments == 1
    file_of(board, "t").write_text("{")
    assert board.claim_next("ann").description == "precious"


def test_disk_use_follows_the_tasks_kept(board):
    def size():
        return sum(path.stat().st_size for path in board.storage_path.rglob("*") if path.is_file())

    board.post_many(jobs(500, description="x" * 1000))
    board.complete_many((task, 1) for task in board.claim_many("ann", 495))
    before = size()
    board.prune(0)
    assert len(board.list_all()) == 5
    assert size() < before / 20


def test_pruning_while_workers_run_loses_nothing(live_board):
    live_board.post_many(jobs(150))

    def work(number):
        counted = 0
        while number == 0 and not live_board.is_drained("ann"):
            counted += live_board.prune(0).tasks
        while number and (task := live_board.claim_next("ann")):
            counted += live_board.complete(task)
        return counted

    pruned, *completed = race(3, work)
    assert pruned + live_board.prune(0).tasks == sum(completed) == 150
    assert live_board.quarantined() == []


def test_prune_keeps_a_whole_job_while_one_of_its_tasks_is_needed(board):
    board.post_many([*jobs(2, parent_id="job"), job("later", depends_on=["t0"])])
    board.complete_many([(board.claim(name, "ann"), name) for name in ("t0", "t1")])
    assert board.prune(0).tasks == 0
    assert board.get_results_by_parent("job") == ["t0", "t1"]


def test_prune_keeps_a_whole_job_while_a_failed_task_waits_for_part_of_it(board, clock):
    board.post_many([*jobs(2, parent_id="job"), job("waiter", depends_on=["t0"])])
    for task_id in ("t0", "t1"):
        board.complete(board.claim(task_id, "ann"), task_id)
    clock.advance(100)
    board.fail(board.claim("waiter", "ann"), "it may be retried")
    assert (board.prune(50).tasks, board.get_results_by_parent("job")) == (0, ["t0", "t1"])
    assert board.prune(0).tasks == 3


def test_prune_keeps_a_whole_job_whose_last_task_ends_meanwhile(board, clock, monkeypatch):
    board.post_many([*jobs(2, parent_id="job"), job("other")])
    board.complete(board.claim("t0", "ann"), "first")
    board.cancel("other")
    last = board.claim("t1", "ann")
    clock.advance(100)
    walk = retention.walk

    def walk_then_finish(*args, **options):
        seen = list(walk(*args, **options))
        assert board.complete(last, "last")
        return seen

    monkeypatch.setattr(retention, "walk", walk_then_finish)
    assert board.prune(50).tasks == 1
    assert board.get_results_by_parent("job") == ["first", "last"]
