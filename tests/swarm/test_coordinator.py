import pytest

from swarm import DuplicateTask, InvalidInput, InvalidState, SwarmCoordinator, reduce_results
from tests.swarm.operations.kit import while_waiting

PAYLOADS = [{"n": number} for number in range(12)]


@pytest.fixture
def coordinator(board):
    return SwarmCoordinator(board)


def test_map_posts_a_child_for_each_payload(coordinator, board):
    parent = coordinator.map("square", "Square it", iter(PAYLOADS), priority=2, max_retries=1)
    children = board.list_all()
    assert coordinator.task_board is board
    assert [child.payload for child in children] == PAYLOADS
    shared = {
        (c.parent_id, c.task_type, c.description, c.priority, c.max_retries) for c in children
    }
    assert shared == {(parent, "square", "Square it", 2, 1)}
    assert coordinator.map("square", "Square it", PAYLOADS) != parent


def test_map_with_a_parent_id_is_safe_to_repeat(coordinator, board):
    coordinator.map("square", "", PAYLOADS, parent_id="p")
    board.complete(board.claim_next("ann"))
    before = board.list_all()
    assert coordinator.map("square", "", PAYLOADS, parent_id="p") == "p"
    with pytest.raises(DuplicateTask):
        coordinator.map("square", "", PAYLOADS[::-1], parent_id="p")
    assert board.list_all() == before


def test_progress_counts_each_status(coordinator, board):
    coordinator.map("work", "another job", PAYLOADS, priority=9)
    coordinator.map("work", "", PAYLOADS[:8], parent_id="p")
    tasks = board.claim_many("ann", 7)
    board.complete_many((task, None) for task in tasks[:2])
    board.fail(tasks[2], "broke")
    board.start(tasks[3])
    board.cancel("p-4")
    board.hold("p-5", "why")
    ones = dict.fromkeys(["pending", "claimed", "in_progress", "held", "failed", "cancelled"], 1)
    totals = {"total": 8, "completed": 2, "progress_pct": 25.0, "is_complete": False}
    assert coordinator.get_progress("p") == ones | totals
    board.cancel_many(parent_id="p")
    assert coordinator.get_progress("p")["is_complete"]


def test_an_empty_job_is_complete_and_reduces_to_none(coordinator):
    parent = coordinator.map("work", "", [])
    assert coordinator.wait(parent)["is_complete"]
    assert coordinator.reduce(parent) is None


def test_a_job_may_be_asked_about_before_it_is_posted(coordinator):
    assert coordinator.get_progress("later")["total"] == coordinator.wait("later")["total"] == 0
    assert coordinator.reduce("later") is None


def test_wait_returns_the_progress(live_board):
    parent = SwarmCoordinator(live_board).map("work", "", PAYLOADS[:1])
    progress = while_waiting(
        live_board.storage_path,
        lambda board: SwarmCoordinator(board).wait(parent, timeout=60),
        then=lambda: live_board.complete(live_board.claim_next("ann")),
    )
    assert progress["progress_pct"] == 100


def test_reduce_needs_every_child_unless_partial_and_keeps_posting_order(coordinator, board):
    parent = coordinator.map("work", "", PAYLOADS)
    *tasks, last = board.claim_many("ann", 12)
    board.complete_many((task, task.payload) for task in reversed(tasks))
    with pytest.raises(InvalidState, match="CLAIMED"):
        coordinator.reduce(parent)
    board.fail(last, "broke")
    with pytest.raises(InvalidState, match="FAILED"):
        coordinator.reduce(parent)
    assert coordinator.reduce(parent, partial=True) == {"n": list(range(11))}
    assert coordinator.reduce(parent, "best_score", partial=True, score_key="n") == {"n": 10}


RESULTS = [
    {"score": -2, "vote": ["a"], "cost": 9},
    {"score": 0, "vote": ["b", "c"]},
    {"score": 0, "vote": ["b", "c"], "cost": 1},
]


@pytest.mark.parametrize(
    ("strategy", "options", "expected"),
    [
        ("first", {}, RESULTS[0]),
        ("best_score", {}, RESULTS[1]),
        ("best_score", {"score_key": "cost"}, RESULTS[0]),
        ("majority_vote", {}, RESULTS[1]),
        ("majority_vote", {"vote_key": "cost"}, RESULTS[0]),
        ("merge_all", {}, {"score": [-2, 0, 0], "vote": list("abcbc"), "cost": [9, 1]}),
        (lambda results, key: sum(r[key] for r in results), {"key": "score"}, -2),
    ],
)
def test_strategies(coordinator, strategy, options, expected):
    assert reduce_results(RESULTS, strategy, **options) == expected
    assert coordinator.reduce_results(RESULTS, strategy, **options) == expected
    assert reduce_results([], strategy, **options) is None


@pytest.mark.parametrize(
    ("results", "strategy", "options", "words"),
    [
        ([], "average", {}, "not a strategy"),
        (RESULTS, "first", {"score_key": "score"}, "no option 'score_key'"),
        (RESULTS, "best_score", {"score_key": "typo"}, "no result has the key 'typo'"),
        ([{"score": "high"}], "best_score", {}, "not a number"),
        ([1, 2], "merge_all", {}, "pass a callable"),
    ],
)
def test_a_mistake_is_named(results, strategy, options, words):
    with pytest.raises(InvalidInput, match=words):
        reduce_results(results, strategy, **options)


def test_a_score_of_nan_does_not_win_by_coming_first():
    with pytest.raises(InvalidInput, match="nan is not a number"):
        reduce_results([{"score": float("nan")}, {"score": 1}], "best_score")
