"""Passing faults wait and lasting ones stop. The errors are worded as providers word them."""

import asyncio
import os
import subprocess
import sys
import urllib.request

import httpx2
import pytest

from swarm import RetryLater, StopWorker, Task
from swarm._frontend.status import status
from swarm.agents import (
    AccessRefused,
    EndpointDown,
    ModelError,
    ModelTimeout,
    PromptTooLong,
    QuotaExhausted,
    RateLimited,
    RoleService,
    agent_handlers,
)
from swarm.agents import execute_agent_chat_sync as chat
from tests.swarm.agents.endpoint import HANG, KEEP_ALIVE, Refusal, reply

LOADING = Refusal(503, {"code": 503, "message": "Loading model", "type": "unavailable_error"})
NO_QUOTA = Refusal(429, {"message": "You exceeded your quota", "type": "insufficient_quota"})
TOO_LARGE = Refusal(
    429,
    {"message": "Request too large for m on tokens per min (TPM)", "code": "rate_limit_exceeded"},
)
GEMINI = "The input token count (9) exceeds the maximum number of tokens allowed (8)."


def bad_request(message):
    return Refusal(400, {"message": message, "type": "invalid_request_error"})


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        (Refusal(529, {"type": "overloaded_error"}), EndpointDown),
        (Refusal(408, {}), EndpointDown),
        ([{"error": {"code": 502, "message": "Provider disconnected"}}], EndpointDown),
        ([{"error": {"type": "overloaded_error", "message": "Overloaded"}}], EndpointDown),
        ([{"error": {"code": "insufficient_quota", "message": "Spent"}}], QuotaExhausted),
        (Refusal(402, {"message": "Insufficient credits"}), QuotaExhausted),
        (Refusal(402, {"message": "In flight"}, {"Retry-After": "1"}), RateLimited),
        (bad_request("Your credit balance is too low to access the API."), QuotaExhausted),
        (bad_request("You have reached your specified workspace API usage limits"), QuotaExhausted),
        (Refusal(429, {"details": {"error_code": "enforced_spend_limit_reached"}}), QuotaExhausted),
        (Refusal(429, {"code": "project_spend_limit_exceeded"}), QuotaExhausted),
        (bad_request("prompt is too long: 9 tokens > 8 maximum"), PromptTooLong),
        (bad_request("input length and `max_tokens` exceed context limit: 9 > 8"), PromptTooLong),
        (Refusal(400, [{"error": {"code": 400, "message": GEMINI}}]), PromptTooLong),
        (Refusal(413, {}), PromptTooLong),
        (Refusal(400, [{"error": {"code": 400, "message": "API key not valid."}}]), AccessRefused),
        (Refusal(404, {"code": "model_not_found"}), AccessRefused),
        (Refusal(403, {"message": "Your input was flagged"}), ModelError),
    ],
)
def test_what_an_error_means(board, hire, endpoint, script, kind):
    hire(board)
    endpoint.script = [script]
    with pytest.raises(ModelError) as caught:
        chat(board, "ada", "Hi")
    assert type(caught.value) is kind
    assert len(endpoint.requests) == 1


@pytest.fixture
def attempt(board, clock):
    """Run ada's handler. If it gives the task back, return the delay and let that time pass."""
    handlers = {}

    def attempt(task_id="t"):
        handlers.update(handlers or agent_handlers(board, "ada"))
        try:
            return asyncio.run(handlers["question"](Task(task_id=task_id, task_type="question")))
        except RetryLater as deferral:
            clock.advance(deferral.delay + 0.001)
            return deferral.delay

    return attempt


def test_an_outage_is_waited_out_with_backoff(board, hire, endpoint, attempt, outcomes):
    hire(board)
    endpoint.script = [*[LOADING] * 6, Refusal(503, {}, {"Retry-After": "70"})]
    delays = [attempt() for _ in range(7)]
    assert delays == sorted(delays) and delays[0] < 1 < delays[5] and delays[6] == 70
    assert outcomes() == (0, 0)
    assert attempt()["text"] == "Hello there."
    endpoint.script = [LOADING]
    assert attempt() < 1


def test_a_refused_connection_costs_no_attempt(board, hire, endpoint, work, outcomes):
    hire(board)
    endpoint.stop()
    task = work()
    assert (task.status, task.failures, task.attempts[0].outcome) == ("PENDING", 0, "released")
    assert outcomes() == (0, 0)
    assert "EndpointDown" in task.attempts[0].error
    assert "after EndpointDown" in board.why(task.task_id)
    assert status(board)["delayed_because"].startswith("EndpointDown")


def test_an_outage_that_lasts_stops_the_worker(board, hire, endpoint, attempt, outcomes):
    hire(board, model={"outage_timeout": 5})
    endpoint.script = [LOADING] * 20
    waited = 0
    with pytest.raises(StopWorker, match=r"no answer for \d+ s.*Loading model"):
        for number in range(20):
            waited += attempt(f"t{number}")
    assert 4.9 < waited < 10
    assert outcomes() == (0, 0)


def test_a_task_that_alone_gets_a_5xx_fails_in_the_end(board, hire, endpoint, attempt):
    hire(board, model={"outage_timeout": 2})
    endpoint.script = [Refusal(500, {"message": "on fire"}), reply("Fine")] * 10
    with pytest.raises(EndpointDown, match=r"this task got no answer.*on fire"):
        for number in range(10):
            attempt("poison")
            assert attempt(f"t{number}")["text"] == "Fine"


def test_a_request_that_is_too_large_fails_its_task(board, hire, endpoint, work, outcomes):
    hire(board)
    endpoint.script = [TOO_LARGE]
    task = work(max_retries=5)
    assert task.status == "FAILED" and "Request too large" in task.result["error"]
    assert outcomes() == (0, 0)


def test_a_worker_outlasts_a_loading_server_and_stops_at_a_spent_quota(live_board, hire, endpoint):
    hire(live_board)
    endpoint.script = [LOADING, reply("One"), NO_QUOTA]
    live_board.post_many(Task(task_type="question") for _ in range(3))
    worker = ["-m", "swarm.worker", live_board.storage_path, "--agent", "ada", "--drain"]
    done = subprocess.run([sys.executable, *worker], capture_output=True, text=True, timeout=100)
    assert done.returncode == 1 and "You exceeded your quota" in done.stderr
    states = sorted((task.status, task.failures) for task in live_board.iter_tasks())
    assert states == [("COMPLETED", 0), ("PENDING", 0), ("PENDING", 0)]
    assert len(endpoint.requests) == 3


def test_keep_alive_comments_are_not_silence(board, hire, endpoint):
    hire(board, model={"timeout": 1.5})
    endpoint.script = [[*[KEEP_ALIVE, 0.1] * 18, *reply("Done")], [KEEP_ALIVE, HANG]]
    assert chat(board, "ada", "Think").text == "Done"
    with pytest.raises(ModelTimeout):
        chat(board, "ada", "Think")


def test_the_temperature_can_be_left_out_under_every_role(board, hire, endpoint):
    for role in RoleService(board).list_all():
        hire(board, role.name, role=role.name, model={"supports_temperature": False})
        chat(board, role.name, "Hi")
        assert "temperature" not in endpoint.requests[-1]


def test_a_parameter_that_is_refused_is_not_sent_again(board, hire, endpoint, attempt):
    hire(board)
    endpoint.script = [
        bad_request("'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        bad_request("invalid temperature: only 1 is allowed for this model"),
    ]
    assert attempt()["text"] == attempt()["text"] == "Hello there."
    assert len(endpoint.requests) == 4
    assert not {"temperature", "max_tokens"} & endpoint.requests[-1].keys()
    assert endpoint.requests[-1]["max_completion_tokens"] == 1024
    endpoint.script = [bad_request("temperature again")]
    with pytest.raises(ModelError, match="temperature again"):
        attempt()


def test_proxies_come_from_the_environment_and_the_system_is_never_asked(
    board, hire, endpoint, monkeypatch
):
    def crash():
        raise AssertionError("on macOS this crashes a forked process")

    monkeypatch.setattr(httpx2._utils, "getproxies", crash)
    monkeypatch.setattr(urllib.request, "getproxies", crash)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    hire(board)
    chat(board, "ada", "Hi")
    monkeypatch.setenv("http_proxy", endpoint.url.removesuffix("/v1"))
    for no_proxy in ("", "localhost, 127.0.0.1", "127.0.0.0/8"):
        monkeypatch.setenv("no_proxy", no_proxy)
        chat(board, "ada", "Hi")
    # A request to a proxy names the whole URL.
    assert [path.startswith("http:") for path in endpoint.paths] == [False, True, False, False]


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(400, {"message": "Unrecognized request argument supplied: stream_options"}),
        Refusal(422, {"message": {"detail": [{"loc": ["body", "stream_options"]}]}}),
    ],
)
def test_an_endpoint_that_refuses_to_count_is_asked_without(board, hire, endpoint, work, refusal):
    hire(board)
    endpoint.script = [refusal]
    assert work().status == "COMPLETED"
    assert ["stream_options" in sent for sent in endpoint.requests] == [True, False]
