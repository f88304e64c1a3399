"""A model that names a limit."""

import asyncio

import pytest

from swarm import StopWorker, Task
from swarm.agents import (
    BudgetExhausted,
    RateLimited,
    agent_handlers,
    execute_agent_chat,
    running_executions,
    set_budget,
)
from swarm.agents import execute_agent_chat_sync as chat
from tests.swarm.agents.endpoint import Refusal, reply

LIMITED = {"limit": "api", "timeout": 30}


@pytest.fixture
def pair(board, hire):
    hire(board, model=LIMITED)
    hire(board, "bob", model=LIMITED)


def test_all_its_agents_share_one_rate(board, pair, endpoint, work, clock, outcomes):
    board.set_limit("api", rate="2/h")
    assert work().status == "COMPLETED"
    chat(board, "bob", "Hi")
    with pytest.raises(RateLimited, match="the limit 'api'") as caught:
        chat(board, "bob", "Hi")
    task = work()
    assert (task.status, task.failures, outcomes()) == ("PENDING", 0, (1, 0))
    assert len(endpoint.requests) == 2
    clock.advance(caught.value.retry_after + 0.001)
    assert chat(board, "bob", "Hi").text


def test_a_short_wait_is_waited_out(live_board, hire):
    hire(live_board, model=LIMITED)
    live_board.set_limit("api", rate="1/s")
    first, second = (chat(live_board, "ada", "Hi") for _ in range(2))
    assert second.started_at - first.started_at >= 1


def test_a_request_that_is_sent_again_counts_again(board, pair, endpoint):
    board.set_limit("api", rate="1/h")
    endpoint.script = [Refusal(400, {"message": "temperature is not supported"})]
    with pytest.raises(RateLimited):
        chat(board, "ada", "Hi")
    assert len(endpoint.requests) == 1


def test_a_task_that_needs_the_same_resource_counts_once(board, pair, work):
    board.set_limit("api", rate="1/h")
    assert [work(resources=["api"]).status for _ in range(2)] == ["COMPLETED", "PENDING"]


def test_one_agents_429_rests_them_all(board, pair, endpoint):
    endpoint.script = [Refusal(429, {}, {"Retry-After": "600"})]
    for name in ("ada", "bob"):
        with pytest.raises(RateLimited) as caught:
            chat(board, name, "Hi")
        assert caught.value.retry_after == pytest.approx(600, abs=1)
    assert len(endpoint.requests) == 1


def test_concurrent_caps_the_open_calls(board, pair, endpoint):
    def count(_):
        open_calls.append(len(running_executions(board)))

    async def together():
        calls = [execute_agent_chat(board, name, "Hi", on_text=count) for name in ("ada", "bob")]
        await asyncio.gather(*calls)

    open_calls = []
    board.set_limit("api", concurrent=1)
    endpoint.script = [[0.3, *reply("Slow")]] * 2
    asyncio.run(together())
    assert set(open_calls) == {1}


@pytest.mark.parametrize(
    ("owner", "prices", "lack"),
    [
        (None, {}, "has no input_cost or output_cost"),
        ("ada", {"input_cost": 3}, "has no output_cost"),
        (None, {"output_cost": 3}, "has no input_cost,"),
    ],
)
def test_a_cap_on_cost_needs_both_prices(board, hire, endpoint, owner, prices, lack):
    hire(board, model=prices)
    handler = agent_handlers(board, "ada")["question"]
    set_budget(board, owner, cost=5, tokens=10**6)
    with pytest.raises(StopWorker, match=lack):
        asyncio.run(handler(Task(task_type="question")))
    with pytest.raises(BudgetExhausted, match=lack):
        agent_handlers(board, "ada")
    with pytest.raises(BudgetExhausted, match=lack):
        chat(board, "ada", "Hi")
    assert endpoint.requests == []
    hire(board, "local", model={"free": True})
    assert chat(board, "local", "Hi").cost == 0
