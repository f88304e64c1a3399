import pytest

from swarm import Governance, InvalidInput
from tests.swarm.operations.kit import claimed, ids, job, while_waiting


def test_a_paused_board_lets_running_work_finish(board):
    running = claimed(board)
    assert board.pause(reason="deploying") and not board.pause()
    board.post(job("next"))
    assert board.claim_next("ann") is board.claim("next", "ann") is None
    assert board.get_pending() == [] and not board.is_drained("ann")
    assert board.why("next") == "the board is paused: deploying"
    assert board.heartbeat(running) and board.complete(running)
    assert board.unpause() and not board.unpause()
    assert board.claim_next("ann").task_id == "next"


def test_a_pause_covers_only_its_types_or_its_agent(board):
    board.post_many([job("mail", "email"), job("a"), job("b")])
    board.pause(types="email")
    board.pause(agent_id="bob")
    assert board.claim_next("bob") is None
    assert "the agent bob is paused" in board.why("a")
    assert ids(board.claim_many("ann", 3)) == ["a", "b"]
    assert not board.unpause()
    assert board.unpause(types=["email"])
    assert [(each.agent_id, each.task_type) for each in board.pauses()] == [("bob", None)]
    assert ids(board.claim_many("ann", 3)) == ["mail"]


def test_unpausing_wakes_a_waiting_claim(live_board):
    live_board.pause()
    live_board.post(job("t"))
    path = live_board.storage_path
    assert while_waiting(path, lambda b: b.claim_next("ann", wait=60), live_board.unpause)


@pytest.mark.parametrize(
    "scope",
    [
        {"types": []},
        {"types": [""]},
        {"types": 5},
        {"agent_id": ""},
        {"reason": 5},
        {"types": map(str, range(1001))},
    ],
)
def test_a_bad_pause_is_refused(board, scope):
    with pytest.raises(InvalidInput):
        board.pause(**scope)
    assert board.pauses() == []


def test_the_board_can_be_paused_when_there_is_room_for_no_other_pause(board, monkeypatch):
    monkeypatch.setattr("swarm._operations.limiting.MAX_PAUSES", 2)
    board.pause(types=["a", "b"])
    with pytest.raises(InvalidInput, match="or pause the board"):
        board.pause(types="c")
    assert board.pause()


def test_pauses_of_unusual_names_are_kept_apart_and_survive_a_rebuild(board):
    names = ["Mail", "mail", "a b&type=c", "é" * 60]
    board.post_many(job(f"t{at}", name) for at, name in enumerate(names))
    board.pause(types=names, agent_id="Ann Lee")
    (board.storage_path / ".board/index/tree").write_bytes(b"")
    for at, name in enumerate(names):
        assert board.claim_next("Ann Lee") is None
        assert board.unpause(types=name, agent_id="Ann Lee")
        assert ids(board.claim_many("Ann Lee", 4)) == [f"t{at}"]
    assert board.pauses() == []


@pytest.mark.parametrize("name", ["ada", "Åda Lovelace, who has a long name"])
def test_an_agent_that_governance_has_paused_claims_nothing(board, name):
    board.post_many([job("a"), job("b")])
    governance = Governance(board)
    governance.register(name, "autonomous")
    governance.pause(name, "under review")
    assert board.claim_next(name) is board.claim("a", name) is None
    assert not board.unpause(agent_id=name) and "is paused: under review" in board.why("a")
    assert [(each.agent_id, each.owner) for each in board.pauses()] == [(name, "governance")]
    assert board.claim("a", "bob") and board.check().ok
    governance.resume(name)
    assert board.claim_next(name) and board.pauses() == []
