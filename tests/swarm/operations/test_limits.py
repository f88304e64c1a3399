"""Counted resources, rates and rests, on a clock that the tests move."""

import pickle
from random import Random

import pytest

from swarm import InvalidInput, Limit, RetryLater, TaskBoard
from swarm._operations import claiming, waiting
from swarm._queries.claims import Claimant
from swarm._rules import transitions
from swarm.task import Review
from swarm.task_board import store_of
from swarm.testing import run_inline
from tests.swarm.operations.kit import claimed, edit, ids, job, jobs, race


def test_each_holder_gets_the_lowest_free_slot(board):
    board.set_limit("gpu", concurrent=2)
    board.post_many(jobs(4, resources=["gpu"]))
    slow, quick = board.claim_many("ann", 4)
    assert (slow.slots, quick.slots) == ({"gpu": 0}, {"gpu": 1})
    assert "limit of 2 at once leaves no slot (held by 't0', 't1')" in board.why("t2")
    for task_id in ("t2", "t3"):
        assert board.get_pending() == []
        board.complete(quick)
        quick = board.claim_next("bob")
        assert (quick.task_id, quick.slots) == (task_id, {"gpu": 1})


def test_slots_stay_right_as_holders_come_and_go_through_two_boards(board, clock):
    def give_up(txn):
        claiming.claim_next(txn, Claimant.of("ann", None, None, 60, None), 3)
        raise RuntimeError

    board.set_limit("gpu", concurrent=8)
    board.post_many(jobs(120, resources=["gpu"]))
    chance, held = Random(1), {}
    with TaskBoard(board.storage_path, durability="process", clock=clock) as other:
        for _ in range(30):
            one, count = chance.choice([board, board, board, other]), chance.randint(1, 4)
            free = [slot for slot in range(8) if slot not in held][:count]
            won = one.claim_many("ann", count)
            assert [task.slots["gpu"] for task in won] == free
            held |= zip(free, won, strict=True)
            for slot in chance.sample(sorted(held), min(len(held), chance.randint(0, 4))):
                assert one.complete(held.pop(slot))
            if chance.random() < 0.2:
                with pytest.raises(RuntimeError):
                    store_of(one).write(give_up)


def test_racing_claimants_never_share_a_slot(board):
    board.set_limit("gpu", concurrent=3)
    board.post_many(jobs(8, resources=["gpu"]))
    won = filter(None, race(8, lambda number: board.claim_next(f"agent{number}")))
    assert sorted(task.slots["gpu"] for task in won) == [0, 1, 2]


def test_a_limit_changes_under_running_tasks(board):
    board.post_many(jobs(6, resources=["gpu"]))
    (first,) = board.claim_many("ann", 6)
    board.set_limit("gpu", concurrent=3)
    second, third = board.claim_many("ann", 6)
    assert (first.slots, second.slots, third.slots) == ({}, {"gpu": 1}, {"gpu": 2})
    board.set_limit("gpu", concurrent=2)
    board.complete(first)
    assert board.claim_next("ann") is None
    board.complete(second)
    fourth = board.claim_next("ann")
    assert fourth.slots == {"gpu": 0}
    assert board.remove_limit("gpu") and not board.remove_limit("gpu")
    board.complete(third)
    assert board.claim_next("ann") is None
    board.complete(fourth)
    assert ids(board.claim_many("ann", 6)) == ["t4"]


def test_a_pattern_counts_each_name_apart_and_yields_to_a_closer_limit(board):
    board.set_limit("host:*", concurrent=2)
    board.set_limit("host:big*", concurrent=3)
    board.set_limit("host:bigot", concurrent=1)
    hosts = ["a", "b", "big", "bigot"]
    board.post_many(task for host in hosts for task in jobs(4, host, resources=[f"host:{host}"]))
    assert ids(board.claim_many("ann", 99)) == [
        "a0",
        "a1",
        "b0",
        "b1",
        "big0",
        "big1",
        "big2",
        "bigot0",
    ]


def test_limits_are_stored_on_the_board(board):
    board.set_limit("gpu", concurrent=2, rate="1/s")
    assert board.set_limit("gpu", rate="5/min") == Limit("gpu", 2, "5/min")
    board.set_limit("api", concurrent=1)
    with TaskBoard(board.storage_path) as other:
        assert other.limits() == [Limit("api", concurrent=1), Limit("gpu", 2, "5/min")]


def test_a_lapsed_holder_gives_up_its_slot(board, clock):
    board.set_limit("gpu", concurrent=2)
    board.post_many(jobs(2, resources=["gpu"]))
    kept, lapsed = board.claim_many("ann", 2)
    clock.advance(board.claim_timeout)
    board.heartbeat(kept)
    assert claimed(board, "new", resources=["gpu"]).slots == {"gpu": 1}
    assert not board.complete(lapsed)


@pytest.mark.parametrize(
    ("rate", "starts", "window"),
    [("5/s", 5, 1), ("3/min", 3, 60), ("2 per hour", 2, 3600), ("1/Day", 1, 86400)],
)
def test_a_backlog_stays_within_its_rate_and_near_it(board, clock, rate, starts, window):
    board.set_limit("api", rate=rate)
    board.post_many(jobs(3 * starts, resources=["api"], max_retries=1, retry_delay=0))
    times = []
    while len(times) < 6 * starts:
        for task in board.claim_many("ann", 4):
            times.append(clock())
            board.fail(task, "every task is tried twice")
        clock.advance(window / 50)
    gaps = [later - earlier for earlier, later in zip(times, times[starts:], strict=False)]
    assert window <= min(gaps) and max(gaps) <= window / 0.9


def test_a_rate_holds_back_only_its_own_tasks_and_says_so(board, clock):
    board.set_limit("api", concurrent=1, rate="2/min")
    board.post_many([*jobs(3, resources=["api"]), job("other")])
    for _ in range(2):
        (task,) = board.claim_many("ann", 1)
        assert board.claim("t2", "ann") is None
        board.complete(task)
    assert ids(board.claim_many("ann", 9)) == ["other"]
    assert "rate limit of 2/min allows no start until" in board.why("t2")
    assert not board.is_drained("ann")
    board.set_limit("api", rate="3/min")
    assert ids(board.claim_many("ann", 9)) == ["t2"]


def test_the_record_of_starts_goes_once_it_has_ceased_to_matter(board, clock):
    board.set_limit("host:*", rate="1/s")
    board.complete(claimed(board, resources=["host:a"]))
    assert list(board.storage_path.glob("records/usage/*"))
    clock.advance(200)
    board.claim_next("ann")
    assert not list(board.storage_path.glob("records/usage/*"))


@pytest.mark.parametrize(
    ("limit", "rested"), [(None, "host:a"), ("host:a", "host:a"), ("host:*", "host:*")]
)
def test_retry_later_rests_a_resource_for_everyone(board, clock, limit, rested):
    def refused(task):
        raise RetryLater(30, resource=rested)

    if limit:
        board.set_limit(limit, concurrent=5)
    board.post_many(jobs(2, resources=["host:a"]))
    assert ids(run_inline(board, {"work": refused})) == ["t0"]
    assert "is resting until" in board.why("t1")
    clock.advance(29)
    assert board.claim_next("bob") is None
    clock.advance(1)
    assert board.claim_next("bob").failures == 0


def test_removing_a_limit_ends_its_rest_and_setting_it_again_does_not(board):
    board.set_limit("api", concurrent=1)
    board.release(claimed(board, resources=["api"]), 10**6, resource="api")
    board.post(job("next", resources=["api"]))
    board.set_limit("api", concurrent=2)
    assert board.claim_next("ann") is None
    board.remove_limit("api")
    assert board.claim_next("ann").task_id == "next"


@pytest.mark.parametrize(
    ("record", "data", "is_claimable"),
    [
        ("limits/api", {"concurrent": "many"}, False),
        ("usage/api", {"starts": "none"}, True),
        ("usage/api", {"resting_until": "nan"}, True),
    ],
)
def test_a_record_spoilt_by_hand_counts_as_absent(board, record, data, is_claimable):
    board.set_limit("api", rate="5/s")
    claimed(board, resources=["api"])
    board.post(job("next", resources=["api"]))
    edit(board, f"records/{record}", data=data)
    assert bool(board.claim_next("ann")) is is_claimable


def test_a_pause_spoilt_by_hand_counts_as_absent_once_it_is_read(board):
    board.pause()
    board.post(job("t"))
    edit(board, "records/pauses/board", data={"agent_id": 3})
    assert board.pauses() == []
    assert board.claim_next("ann")


@pytest.mark.parametrize("pattern", ["host:*", "other:*"])
def test_a_rest_can_be_ended_on_a_resource_with_no_limit_of_its_own(board, pattern):
    board.set_limit(pattern, concurrent=2)
    board.release(claimed(board, resources=["host:a"]), 10**6, resource="host:a")
    board.post(job("next", resources=["host:a"]))
    assert board.claim_next("ann") is None
    assert board.remove_limit("host:a") and not board.remove_limit("host:a")
    assert board.claim_next("ann").task_id == "next"


def test_retry_later_keeps_its_resource_through_a_pickle():
    error = pickle.loads(pickle.dumps(RetryLater(3, resource="api")))
    assert (error.delay, error.resource) == (3, "api")


@pytest.mark.parametrize(
    ("resource", "caps", "fault"),
    [
        ("api", {}, "needs concurrent, rate or both"),
        ("api", {"rate": "5"}, "a slash and a unit"),
        ("api", {"rate": 5}, "a slash and a unit"),
        ("api", {"rate": "0.5/s"}, "whole number"),
        ("api", {"rate": "0/s"}, "from 1 to"),
        ("api", {"rate": "5/fortnight"}, "'fortnight' is not a unit"),
        ("api", {"rate": "5/0s"}, "no length"),
        ("api", {"concurrent": 0}, "from 1 to 1,000"),
        ("api", {"concurrent": 1001}, "from 1 to 1,000"),
        ("api", {"concurrent": True}, "whole number"),
        ("api", {"concurrent": "2"}, "whole number"),
        ("", {"concurrent": 1}, "a limit's name"),
        (None, {"concurrent": 1}, "a limit's name"),
        ("gpu[01]", {"concurrent": 1}, "can use only"),
    ],
)
def test_a_bad_limit_is_refused_with_its_fault(board, resource, caps, fault):
    with pytest.raises(InvalidInput, match=fault):
        board.set_limit(resource, **caps)
    assert board.limits() == []


def test_a_bad_resource_to_rest_or_remove_changes_nothing(board):
    task = claimed(board)
    for call in (
        lambda: board.release(task, 5, resource=""),
        lambda: board.remove_limit(5),
        lambda: RetryLater(5, resource=["api"]),
    ):
        with pytest.raises(InvalidInput):
            call()
    assert board.complete("t")


def test_work_that_awaits_review_keeps_its_slot(board, clock):
    board.set_limit("gpu", concurrent=1)
    task = claimed(board, resources=["gpu"])
    review = Review(commit="a" * 40, agent_id="ann")
    held = transitions.ask_review(task, clock(), review, "it awaits review")
    store_of(board).write(lambda txn: txn.task("t") and txn.put(held, "hold"))
    board.post(job("next", resources=["gpu"]))
    clock.advance(10 * board.claim_timeout)
    assert board.claim_next("bob") is None and board.is_drained("bob")
    assert "keeps its resources while it awaits review" in board.why("next")
    board.cancel("t")
    assert board.claim_next("bob").slots == {"gpu": 0}


def test_a_start_that_is_never_reported_counts_until_its_claim_lapses(board, clock):
    board.set_limit("api", rate="1/s")
    board.post_many(jobs(2, resources=["api"]))
    stalled = Claimant.of("ann", None, None, timeout=60)._replace(reports_starts=True)
    assert ids(waiting.claim(store_of(board), stalled, 2, wait=0)) == ["t0"]
    for seconds in (59, 1.5):
        clock.advance(seconds)
        assert board.claim_next("bob") is None
    clock.advance(0.6)
    assert ids(board.claim_many("bob", 2)) == ["t0"]


@pytest.mark.parametrize("name", ["gpu", "host:*"])
def test_setting_one_cap_leaves_the_other(board, name):
    board.set_limit(name, concurrent=2)
    assert board.set_limit(name, rate="5/s") == Limit(name, 2, "5/s")
    assert [board.set_limit(name, concurrent=3)] == board.limits() == [Limit(name, 3, "5/s")]
