from swarm import Limit
from tests.swarm.cli.driving import data, refusal, swarm
from tests.swarm.operations.kit import jobs


def test_limits_are_set_listed_and_removed(board):
    assert swarm("limit", "gpu", "--concurrent", 1).out == "gpu is limited to 1 at once\n"
    data("limit", "host:*", "--rate", "1/h")
    assert board.limits() == [Limit("gpu", 1), Limit("host:*", rate="1/h")]
    board.post_many(jobs(2, resources=["gpu", "host:a"]))
    assert data("claim")["slots"] == {"gpu": 0}
    host, gpu, pattern = swarm("limit").out.splitlines()
    assert host.startswith("host:a\t1/h\t1 running, at its rate until 2")
    assert (gpu, pattern) == ("gpu\t1 at once\t1 running, no free slot", "host:*\t1/h\tidle")
    data("limit", "gpu", "--remove")
    assert refusal("limit", "gpu", "--remove") == (6, "not_found")


def test_setting_one_cap_leaves_the_other(board):
    swarm("limit", "api", "--rate", "5/s")
    assert swarm("limit", "api", "--concurrent", 2).out == "api is limited to 2 at once, 5/s\n"


def test_a_bad_limit_is_bad_input(board):
    for words in ("gpu", "--rate 1/s", "gpu --rate fast", "gpu --concurrent 0", "--remove"):
        assert refusal("limit", *words.split()) == (2, "invalid_input")
    assert board.limits() == []


def test_unpause_says_what_is_still_paused(board):
    board.post_many(jobs(1))
    data("pause", "--type", "work,other", "--reason", "deploying")
    assert refusal("claim") == (3, "nothing_ready")
    data("unpause", "--type", "other")
    assert swarm("unpause").out.splitlines() == [
        "There was no such pause",
        "The type 'work' is paused: deploying (swarm unpause --type work)",
    ]
    assert data("unpause", "--type", "work") == {"changed": True, "pauses": []}
    assert data("claim")["task_id"] == "t0"


def test_status_explains_what_holds_tasks_back(board):
    board.set_limit("gpu", concurrent=1)
    board.post_many(jobs(2, resources=["gpu"]))
    board.claim_next("ann")
    board.pause(agent_id="bob", reason="it is misbehaving")
    shown = swarm("status").out
    assert "gpu\t1 at once\t1 running, no free slot" in shown
    assert "The agent bob is paused: it is misbehaving (swarm unpause --agent bob)" in shown


def test_a_claim_that_finds_nothing_names_pauses_and_limits(board):
    data("add", "Later")
    data("pause")
    assert "paused, held back by a limit" in swarm("claim").err
