"""A task that waits for others to end, in any way."""

import pytest

from swarm import WaitTimeout
from tests.swarm.operations.kit import Meter, claimed, ids, job, jobs

LINKS = [{"depends_on": ["t0", "t1", "t2"]}, {"after_children_of": "p"}]


@pytest.mark.parametrize("links", LINKS)
def test_a_reduce_reads_the_failures_beside_the_results(board, links):
    board.post_many(jobs(3, parent_id="p"))
    board.post_many([job("strict", **links), job("total", wait_for="ended", **links)])
    board.fail(board.claim("t0", "ann"), "no such file")
    board.cancel("t1")
    assert board.why("total").endswith("to end, in any way")
    with pytest.raises(WaitTimeout):
        board.wait("total", timeout=0)
    board.complete(board.claim("t2", "ann"), 42)
    [total] = board.claim_many("ann", 5)
    assert board.dependency_results(total) == {"t2": 42}
    assert board.dependency_failures(total) == {"t0": "no such file", "t1": "cancelled"}
    assert "stuck behind 't0'" in board.why("strict")
    assert board.check().ok


@pytest.mark.parametrize("links", LINKS)
def test_a_retry_blocks_it_again_and_a_hold_leaves_it_stuck(board, links):
    board.post_many([*jobs(3, parent_id="p"), job("total", "add", wait_for="ended", **links)])
    board.cancel_many(parent_id="p")
    assert ids(board.get_pending()) == ["total"]
    board.retry("t1")
    assert board.claim_next("ann", "add") is None
    assert not board.is_drained("ann", "add")
    board.hold("t1", "why?")
    assert "stuck behind 't1', which is HELD" in board.why("total")
    assert board.is_drained("ann", "add")


def test_it_is_stuck_behind_a_task_that_will_never_end(board):
    board.fail(claimed(board, "fetch"), "404")
    board.post(job("parse", depends_on=["fetch"]))
    board.post(job("total", depends_on=["fetch", "parse"], wait_for="ended"))
    assert "stuck behind 'fetch', which is FAILED" in board.why("total")
    board.cancel("parse")
    assert board.claim_next("ann").task_id == "total"


def test_an_update_frees_a_reduce_that_is_stuck(board):
    board.fail(claimed(board), "404")
    board.post(job("total", depends_on=["t"]))
    board.update("total", wait_for="ended")
    assert board.claim_next("ann").task_id == "total"


def test_waiting_behind_a_stuck_chain_follows_each_link_once(tmp_path, monkeypatch):
    from swarm._queries import endings
    from swarm._storage.index.tasks import Index

    followed, upstream = [], Index.upstream
    monkeypatch.setattr(endings, "_STEP", 10)
    with Meter().board(tmp_path) as board:
        board.fail(claimed(board, "t0"), "no")
        board.post_many(job(f"t{n}", depends_on=[f"t{n - 1}"]) for n in range(1, 200))
        monkeypatch.setattr(Index, "upstream", lambda *args: followed.append(1) or upstream(*args))
        assert len(board.wait(timeout=0)) == 200
    assert len(followed) == 199
