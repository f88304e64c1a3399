"""Each scripted reply has 31 + 7 tokens."""

import asyncio
import subprocess
import sys

import pytest

from swarm import InvalidInput, NotFound, RetryLater, Task
from swarm.agents import (
    BudgetExhausted,
    IncompleteReply,
    agent_handlers,
    delete_agent,
    execute_agent_chat,
    get_spending,
    set_budget,
)
from swarm.agents import execute_agent_chat_sync as chat
from tests.support import until
from tests.swarm.agents.endpoint import CUT, HANG, STOP, Refusal, reply, says

PRICED = {"input_cost": 1000, "output_cost": 2000}  # 0.045 a call


def test_results_and_totals_have_tokens_and_cost(board, hire, endpoint, work):
    hire(board, model=PRICED)
    hire(board, "bob", model=PRICED)
    result = work().result
    assert result["usage"] == {"prompt_tokens": 31, "completion_tokens": 7}
    assert result["cost"] == 0.045
    endpoint.script = [reply("")]
    with pytest.raises(IncompleteReply):  # it is paid for all the same
        chat(board, "bob", "Hi")
    assert str(get_spending(board, "ada")) == "38 tokens, cost 0.045"
    assert str(get_spending(board)) == "76 tokens, cost 0.09"


@pytest.mark.parametrize("count", [[], [{"usage": {"prompt_tokens": 0, "completion_tokens": 0}}]])
def test_a_call_that_the_endpoint_did_not_count_is_estimated(board, hire, endpoint, count):
    hire(board, model=PRICED)
    endpoint.script = [[says("Hello"), STOP, *count]]
    assert chat(board, "ada", "Hi").cost is None
    spending = get_spending(board)
    assert spending.estimated_calls == 1 and spending.cost > 0


@pytest.mark.parametrize(("script", "calls"), [([HANG], 1), ([CUT], 1), (Refusal(503, {}), 0)])
def test_a_call_with_no_text_counts_unless_it_was_refused(
    board, hire, endpoint, work, script, calls
):
    hire(board, model={"timeout": 1 if script == [HANG] else 60})
    endpoint.script = [script]
    work()
    assert get_spending(board).estimated_calls == calls


@pytest.mark.parametrize(
    ("owner", "cap", "whose"),
    [("ada", {"tokens": 76}, "'ada'"), (None, {"cost": 0.09}, "the board")],
)
def test_at_the_cap_tasks_wait_until_it_is_raised(board, hire, endpoint, work, owner, cap, whose):
    hire(board, model=PRICED)
    set_budget(board, owner, **cap)
    *done, waiting = [work() for _ in range(3)]
    assert [task.status for task in done] == ["COMPLETED"] * 2
    assert (waiting.status, len(waiting.attempts)) == ("PENDING", 0)
    assert f"the budget of {whose} is spent" in board.why(waiting.task_id)
    with pytest.raises(BudgetExhausted, match="swarm agents budget"):
        chat(board, "ada", "Hi")
    assert len(endpoint.requests) == 2

    set_budget(board, owner, **dict.fromkeys(cap, 1000))
    assert "budget" not in board.why(waiting.task_id)
    assert board.claim_next("ada").task_id == waiting.task_id


def test_a_budget_holds_back_only_the_agents_that_it_covers(board, hire):
    hire(board)
    hire(board, "bob")
    board.pause(agent_id="eve")
    other = board.post(Task(task_type="other"))
    set_budget(board, "ada", tokens=0)
    assert "budget" not in board.why(other)
    assert chat(board, "bob", "Hi").text

    set_budget(board, tokens=1)
    hire(board, "late")
    question = board.post(Task(task_type="question"))
    assert [board.claim(question, name) for name in ("ada", "bob", "late")] == [None] * 3
    assert board.claim(question, "a-person")

    set_budget(board)
    assert {pause.agent_id for pause in board.pauses()} == {"eve", "ada"}
    delete_agent(board, "ada")
    assert [pause.agent_id for pause in board.pauses()] == ["eve"]


def test_a_task_claimed_before_the_cap_goes_back_at_no_cost(board, hire, endpoint, outcomes):
    hire(board)
    handler = agent_handlers(board, "ada")["question"]
    set_budget(board, cost=0)
    with pytest.raises(RetryLater):
        asyncio.run(handler(Task(task_type="question")))
    assert (endpoint.requests, outcomes()) == ([], (0, 0))


def test_calls_that_start_together_pass_the_cap_by_one_at_most(live_board, hire, endpoint):
    async def together():
        calls = [execute_agent_chat(live_board, "ada", "Hi") for _ in range(6)]
        return await asyncio.gather(*calls, return_exceptions=True)

    hire(live_board)
    set_budget(live_board, tokens=50)
    refused = [each for each in asyncio.run(together()) if isinstance(each, BudgetExhausted)]
    assert (len(refused), len(endpoint.requests)) == (4, 2)


def test_the_cap_holds_across_processes_and_work_resumes_when_it_goes(live_board, hire, endpoint):
    hire(live_board)
    set_budget(live_board, tokens=100)
    ids = live_board.post_many(Task(task_type="question") for _ in range(6))
    command = ["-m", "swarm.worker", live_board.storage_path, "--agent", "ada", "--drain"]
    with subprocess.Popen([sys.executable, *command, "--processes", "3"]) as worker:
        try:
            waiting = {"COMPLETED": 3, "PENDING": 3}.items()
            until(lambda: waiting <= live_board.counts().items(), timeout=100)
            assert len(endpoint.requests) == 3
            set_budget(live_board)
            assert worker.wait(100) == 0
        finally:
            worker.kill()
    assert {(task.status, task.failures) for task in map(live_board.get, ids)} == {("COMPLETED", 0)}


@pytest.mark.parametrize("cap", [{"cost": -1}, {"cost": float("nan")}, {"tokens": 1.5}])
def test_a_bad_budget_is_refused(board, cap):
    with pytest.raises(InvalidInput):
        set_budget(board, **cap)
    with pytest.raises(NotFound):
        set_budget(board, "nobody", tokens=1)


@pytest.mark.parametrize(
    ("owner", "caps", "words"),
    [
        ("ada", {"tokens": 0}, "ada --tokens N"),
        (None, {"cost": 0, "tokens": 9}, "--cost AMOUNT --tokens N"),
    ],
)
def test_a_spent_budget_names_the_command_that_raises_it(board, hire, owner, caps, words):
    hire(board)
    set_budget(board, owner, **caps)
    assert f"`swarm agents budget {words}`" in board.why(board.post(Task(task_type="question")))
