import asyncio
import subprocess
import sys

import pytest

from swarm import (
    FinalError,
    Governance,
    InvalidState,
    PermissionDenied,
    RetryLater,
    SwarmCoordinator,
    Task,
)
from swarm.agents import BrokenStream, ModelError, agent_handlers
from swarm.agents.prompt import estimate_tokens
from swarm.agents.records import get_episode
from tests.swarm.agents.endpoint import CUT, Refusal, reply


def handle(handlers, description="Well?", **fields):
    task = Task(task_type="question", description=description, **fields)
    return asyncio.run(handlers["question"](task))


def test_a_worker_answers_through_a_rate_limit_and_the_votes_are_counted(
    live_board, hire, endpoint
):
    hire(live_board)
    endpoint.script = [
        Refusal(429, {}, {"Retry-After": "0"}),
        *map(reply, ["No.", "**Yes**", "yes!"]),
    ]
    coordinator = SwarmCoordinator(live_board)
    job = coordinator.map("question", "Is it safe?", [{"choices": ["yes", "no"]}] * 3)
    other = live_board.post(Task(task_type="other"))
    worker = ["-m", "swarm.worker", live_board.storage_path, "--agent", "ada", "--drain"]
    subprocess.run([sys.executable, *worker], check=True, timeout=100)
    assert coordinator.reduce(job, "majority_vote")["vote"] == "yes"
    attempts = [a.outcome for task in live_board.iter_tasks(parent_id=job) for a in task.attempts]
    assert sorted(attempts) == ["completed"] * 3 + ["released"]
    assert Governance(live_board).get("ada").successes == 3
    assert live_board.get(other).status == "PENDING"


def test_an_agent_that_cannot_work_fails_at_the_start(board, hire):
    hire(board, "pupil", maturity="student")
    hire(board, "idle", capabilities=[])
    with pytest.raises(PermissionDenied, match="no agent 'nobody'"):
        agent_handlers(board, "nobody")
    with pytest.raises(PermissionDenied, match=r"needs the level intern.*swarm agents level"):
        agent_handlers(board, "pupil")
    Governance(board).pause("pupil")
    with pytest.raises(PermissionDenied, match="swarm agents resume"):
        agent_handlers(board, "pupil")
    with pytest.raises(InvalidState, match="no task types"):
        agent_handlers(board, "idle")
    hire(board, "keyless", model={"api_key_env": "KEY_THAT_IS_NOT_SET"})
    with pytest.raises(ModelError, match="set KEY_THAT_IS_NOT_SET"):
        agent_handlers(board, "keyless")


def test_a_task_whose_input_does_not_fit_fails_and_no_model_is_called(
    board, hire, endpoint, work, outcomes
):
    hire(board)
    board.mark_done(board.post(Task(task_id="log", task_type="t")), "line 1\n" * 9000)
    task = work(depends_on=["log"], max_retries=2)
    assert task.status == "FAILED" and "accept_cut_input" in task.result["error"]
    assert (endpoint.requests, outcomes()) == ([], (0, 0))


def test_an_agent_may_ask_for_results_to_be_cut_to_fit(board, hire, endpoint):
    hire(board, model={"context_limit": 1500}, accept_cut_input=True)
    for name, result in {"small": {"answer": 42}, "large": f"begin {'x' * 50_000} end"}.items():
        board.post(Task(task_id=name, task_type="t"))
        board.complete(board.claim(name, "someone"), result)
    handlers = agent_handlers(board, "ada")
    result = handle(handlers, "Sum up.", depends_on=["small", "large"], payload={"tone": "dry"})
    for words in ('{"answer": 42}', "begin", "characters cut", "end", "Sum up.", "tone: dry"):
        assert words in endpoint.said()[1]
    assert sum(map(estimate_tokens, endpoint.said())) <= 1500 - 1024
    assert (result["text"], result["vote"]) == ("Hello there.", "hello there")
    assert get_episode(board, result["conversation_id"]).title == "Sum up."


def test_a_failure_counts_against_the_agent_but_an_oversized_task_does_not(
    board, hire, endpoint, outcomes
):
    hire(board)
    handlers = agent_handlers(board, "ada")
    endpoint.script = [[CUT]]
    with pytest.raises(BrokenStream):
        handle(handlers)
    with pytest.raises(FinalError, match="too long"):
        handle(handlers, "word " * 20_000)
    assert outcomes() == (0, 1)


def test_after_a_rate_limit_the_endpoint_is_left_in_peace(board, hire, endpoint, outcomes):
    hire(board)
    handlers = agent_handlers(board, "ada")
    endpoint.script = [Refusal(429, {}, {"Retry-After": "600"})]
    with pytest.raises(RetryLater) as caught:
        handle(handlers)
    assert caught.value.delay == 600
    with pytest.raises(RetryLater):
        handle(handlers)
    assert len(endpoint.requests) == 1
    assert outcomes() == (0, 0)


def test_an_agent_paused_at_work_gives_its_task_back(board, hire, endpoint):
    hire(board)
    handlers = agent_handlers(board, "ada")
    Governance(board).pause("ada")
    with pytest.raises(RetryLater):
        handle(handlers)
    assert endpoint.requests == []
    assert Governance(board).audit_log("ada")[-1].event == "refused"


def test_failed_dependencies_and_answered_questions_are_in_the_prompt(board, hire, endpoint, work):
    hire(board)
    board.fail(board.claim(board.post(Task(task_id="a", task_type="t")), "someone"), "disk full")
    note = {"text": "Blue", "question": "Which colour?"}
    assert work(depends_on=["a"], wait_for="ended", notes=[note]).status == "COMPLETED"
    assert "It failed: disk full" in endpoint.said()[1]
    assert "Question: Which colour?\nNote: Blue" in endpoint.said()[1]


def test_a_task_that_names_an_action_counts_once(board, hire, endpoint, work, outcomes):
    hire(board)
    endpoint.script = [reply("Yes"), reply("")]
    assert [work(action="draft").status for _ in range(2)] == ["COMPLETED", "FAILED"]
    assert outcomes() == (1, 1)
