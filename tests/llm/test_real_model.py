"""Agents against a real llama-server. The model may be any that can name the capital of France."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from swarm import EventBus, Governance, SwarmCoordinator
from swarm.agents import (
    ExecutionCancelled,
    PromptTooLong,
    cancel_executions,
    create_agent,
    execute_agent_chat_sync,
    get_conversation,
    search_episodes,
)

pytestmark = pytest.mark.timeout(900)


def hire(board, model, name="ada", **fields):
    request = {"name": name, "role": "assistant", "model": model, "maturity": "intern"}
    return create_agent(board, request | {"temperature": 0, "max_tokens": 24} | fields)


def test_three_agents_in_three_processes_answer_and_vote(live_board, model):
    manners = {"ada": "Be brief.", "bob": "Be exact.", "eve": "Be polite."}
    for name, manner in manners.items():
        hire(live_board, model, name, personality={"instructions": manner})
    coordinator, ballot = SwarmCoordinator(live_board), {"choices": ["Rome", "Paris", "Oslo"]}
    job = coordinator.map("question", "What is the capital of France?", [ballot] * 3)
    with ExitStack() as stack:
        command = [sys.executable, "-m", "swarm.worker", live_board.storage_path]
        command += ["--max-tasks", "1"]
        workers = [stack.enter_context(subprocess.Popen([*command, "--agent", n])) for n in manners]
        for worker in workers:
            stack.callback(worker.kill)
        assert [worker.wait(800) for worker in workers] == [0, 0, 0]

    results = coordinator.reduce(job, list)
    assert sorted(result["agent_id"] for result in results) == list(manners)
    assert coordinator.reduce(job, "majority_vote")["vote"] == "Paris", results
    assert all(0 < result["usage"]["completion_tokens"] <= 24 for result in results)
    assert [standing.successes for standing in Governance(live_board).agents()] == [1, 1, 1]
    assert len(search_episodes(live_board, "capital france")) == 3


def test_a_conversation_is_streamed_and_remembered(live_board, model):
    hire(live_board, model)
    first = execute_agent_chat_sync(live_board, "ada", "Name a colour.", conversation_id="c")
    updates = EventBus(live_board).read("streaming:update")
    assert "".join(update.event["delta"] for update in updates) == first.text != ""
    second = execute_agent_chat_sync(live_board, "ada", "Name another.", conversation_id="c")
    assert second.usage.prompt_tokens > first.usage.total_tokens
    assert len(get_conversation(live_board, "c")) == 4


def test_a_reply_is_cancelled_half_way(live_board, model):
    hire(live_board, model, max_tokens=512)
    with pytest.raises(ExecutionCancelled) as caught:
        execute_agent_chat_sync(
            live_board,
            "ada",
            "Write a long story about a lighthouse.",
            on_text=lambda _: cancel_executions(live_board, agent_id="ada"),
        )
    assert caught.value.execution.status == "cancelled"
    assert caught.value.execution.text


def test_the_servers_own_context_limit_is_recognised(live_board, model):
    hire(live_board, model | {"context_limit": 100_000})
    with pytest.raises(PromptTooLong) as caught:
        execute_agent_chat_sync(live_board, "ada", "word " * 3000)
    assert caught.value.execution.error_code == "prompt_too_long"
