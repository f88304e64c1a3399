import asyncio
import itertools
import json
import pickle
import subprocess
import sys
import threading

import pytest

from swarm import (
    EventBus,
    Governance,
    InvalidInput,
    NotFound,
    PermissionDenied,
    agent_task_registry,
)
from swarm.agents import (
    AccessRefused,
    BrokenStream,
    Chunk,
    EndpointDown,
    ExecutionCancelled,
    ModelError,
    ModelService,
    ModelTimeout,
    PromptTooLong,
    QuotaExhausted,
    RateLimited,
    Usage,
    cancel_executions,
    delete_agent,
    execute_agent_chat,
    get_conversation,
    get_execution,
    list_episodes,
    prune_episodes,
    running_executions,
    search_episodes,
)
from swarm.agents import execute_agent_chat_sync as chat
from swarm.agents.client import ChatMessage
from swarm.agents.errors import ModelUnavailable
from swarm.agents.records import get_episode
from tests.support import until
from tests.swarm.agents.endpoint import CUT, HANG, STOP, Refusal, reply, says


def events(board, topic="streaming:*"):
    return EventBus(board).read(topic)


def assert_closed(board, execution, status, text):
    """The record, the bus and the episode all tell the same story."""
    assert (execution.status, execution.text) == (status, text)
    assert get_execution(board, execution.execution_id) == execution
    start, *updates, end = events(board)
    assert start.topic == "streaming:start"
    assert end.topic == ("streaming:complete" if status == "completed" else "streaming:error")
    assert {update.topic for update in updates} <= {"streaming:update"}
    assert "".join(update.event["delta"] for update in updates) == end.event["text"] == text
    assert all(text.startswith(u.event["delta"], u.event["offset"]) for u in updates)
    assert get_episode(board, execution.conversation_id).outcome == status
    assert running_executions(board) == []
    assert agent_task_registry.get_agent_tasks("ada") == []


def test_a_chat_is_streamed_saved_and_counted(board, hire, endpoint):
    personality = {"openness": 90, "traits": {"wit": 50}, "instructions": "Rhyme."}
    costs = {"input_cost": 1, "output_cost": 2}
    hire(board, role="reviewer", personality=personality, model=costs, temperature=0, max_tokens=9)
    pieces = []
    run = chat(board, "ada", "Hi", on_text=pieces.append, user_id="sam")
    assert_closed(board, run, "completed", "Hello there.")
    assert "".join(pieces) == run.text
    assert (run.model, run.usage, run.cost, run.user_id) == ("tiny-1", Usage(31, 7), 45e-6, "sam")
    assert run.duration > 0
    assert get_conversation(board, run.conversation_id) == [
        ChatMessage("user", "Hi"),
        ChatMessage("assistant", "Hello there."),
    ]
    [request] = endpoint.requests
    assert (request["model"], request["temperature"], request["max_tokens"]) == ("tiny", 0, 9)
    for words in ("You are ada", "You review", "Name each fault", "openness 90, wit 50", "Rhyme."):
        assert words in endpoint.said()[0]
    assert Governance(board).get("ada").successes == 0


def test_a_secret_reaches_neither_the_model_nor_the_record(board, hire, endpoint, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "tok-0123456789")
    hire(board)
    run = chat(board, "ada", "Why is tok-0123456789 refused?")
    assert endpoint.said()[-1] == run.message == "Why is *** refused?"


def test_an_update_is_published_while_the_reply_is_still_coming(board, hire, endpoint):
    hire(board)
    endpoint.script = [[says("One"), gate := threading.Event(), *reply(" two")]]

    async def watch():
        run = asyncio.create_task(execute_agent_chat(board, "ada", "Count"))
        [first] = await asyncio.to_thread(EventBus(board).read, "streaming:update", wait=60)
        assert first.event["delta"] == "One"
        assert [run.message for run in running_executions(board, "ada")] == ["Count"]
        gate.set()
        return await run

    assert_closed(board, asyncio.run(watch()), "completed", "One two")


def test_updates_are_coalesced(board, hire, endpoint):
    hire(board)
    endpoint.script = [reply(*"ab" * 200)]
    run = chat(board, "ada", "Go")
    assert_closed(board, run, "completed", "ab" * 200)
    assert len(events(board, "streaming:update")) <= 1 + run.duration / 0.1


def test_split_characters_are_joined_and_usage_is_never_invented(board, hire, endpoint):
    hire(board)
    endpoint.script = [[says("\ud83d"), says("\ude00 \udc00"), STOP]]
    run = chat(board, "ada", "Smile")
    assert (run.text, run.usage, run.cost) == ("😀 �", None, None)


def test_a_total_alone_is_counted(board, hire, endpoint):
    hire(board)
    endpoint.script = [[says("Hi"), STOP, {"choices": [], "usage": {"total_tokens": 2000}}]]
    assert chat(board, "ada", "Hello").usage.total_tokens == 2000


@pytest.mark.parametrize(
    ("script", "kind", "words", "partial"),
    [
        (Refusal(429, {"message": "slow down"}), RateLimited, "slow down", ""),
        (Refusal(429, {"code": "insufficient_quota"}), QuotaExhausted, "insufficient_quota", ""),
        (Refusal(500, {"message": "on fire"}), EndpointDown, "on fire", ""),
        (Refusal(401, {}), AccessRefused, "api_key_env", ""),
        (Refusal(400, {"code": "context_length_exceeded"}), PromptTooLong, "too long", ""),
        ([says("Par"), says("t"), CUT], BrokenStream, "broke", "Part"),
        ([says("Part")], BrokenStream, "ended before", "Part"),
        ([says("Part"), b"{not json"], BrokenStream, "unreadable", "Part"),
        ([says("Part"), b"[1]"], BrokenStream, "unreadable", "Part"),
        ([says("Part"), {"error": {"message": "overloaded"}}], BrokenStream, "overloaded", "Part"),
        ([says("Part"), {"error": {"message": "slow", "code": 429}}], RateLimited, "slow", "Part"),
        ([says("Part"), HANG], ModelTimeout, "silent for 2 s", "Part"),
    ],
)
def test_a_fault_closes_the_record_and_keeps_the_text(
    board, hire, endpoint, script, kind, words, partial
):
    hire(board, model={"timeout": 2 if kind is ModelTimeout else 60})
    endpoint.script = [script]
    with pytest.raises(ModelError, match=words) as caught:
        chat(board, "ada", "Hi")
    error = pickle.loads(pickle.dumps(caught.value))
    assert type(error) is kind
    assert_closed(board, error.execution, "failed", partial)
    assert (error.execution.error, error.execution.error_code) == (str(error), kind.code)
    assert len(endpoint.requests) == 1


def test_on_text_may_be_async(board, hire):
    heard = []

    async def hear(text):
        heard.append(text)

    hire(board)
    assert chat(board, "ada", "Hi", on_text=hear).text == "".join(heard)


def test_a_server_that_has_stopped(board, hire, endpoint):
    hire(board)
    endpoint.stop()
    with pytest.raises(ModelError, match="cannot reach") as caught:
        chat(board, "ada", "Hi")
    assert_closed(board, caught.value.execution, "failed", "")


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Mon, 01 Jan 2001 00:00:00 GMT", 0), ("soon", None)]
)
def test_a_rate_limit_says_how_long(board, hire, endpoint, header, seconds):
    hire(board)
    endpoint.script = [Refusal(429, {}, {"Retry-After": header})]
    with pytest.raises(RateLimited) as caught:
        chat(board, "ada", "Hi")
    assert caught.value.retry_after == seconds


def test_only_the_named_key_is_sent_and_none_is_stored(board, hire, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-other")
    monkeypatch.setenv("OPENAI_ORG_ID", "sk-other")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: sk-other\nauthorization: sk-other")
    hire(board, "keyless")
    hire(board, model={"api_key_env": "TINY_KEY"})
    chat(board, "keyless", "Hi")
    assert "sk-other" not in str(endpoint.headers[0])
    with pytest.raises(ModelError, match="set TINY_KEY"):
        chat(board, "ada", "Hi")
    monkeypatch.setenv("TINY_KEY", "sk-secret")
    endpoint.script = [Refusal(401, {"message": "sk-secret is wrong"})]
    with pytest.raises(ModelError, match="TINY_KEY is wrong"):
        chat(board, "ada", "Hi")
    assert endpoint.headers[1]["Authorization"] == "Bearer sk-secret"
    stored = [path.read_bytes() for path in board.storage_path.rglob("*") if path.is_file()]
    assert not any(b"sk-secret" in data for data in stored)


@pytest.mark.parametrize(
    ("name", "why"),
    [("pupil", "not student"), ("idle", "paused"), ("idlee", "did you mean 'idle'")],
)
def test_governance_comes_first(board, hire, endpoint, name, why):
    hire(board, "pupil", maturity="student")
    hire(board, "idle")
    Governance(board).pause("idle")
    with pytest.raises(PermissionDenied, match=why):
        chat(board, name, "Hi")
    entry = Governance(board).audit_log(name)[-1]
    assert (entry.event, entry.details["action"]) == ("refused", "chat")
    assert endpoint.requests == events(board) == list_episodes(board) == []


def test_what_cannot_be_sent_is_refused_before_any_call(board, hire, endpoint):
    hire(board, model={"context_limit": 2000})
    with pytest.raises(InvalidInput, match="not empty"):
        chat(board, "ada", " ")
    with pytest.raises(PromptTooLong, match="shorten it"):
        chat(board, "ada", "word " * 2000)
    ModelService(board).set_available("ada", False)
    with pytest.raises(ModelUnavailable):
        chat(board, "ada", "Hi")
    assert endpoint.requests == events(board) == []


def test_the_prompt_has_the_newest_whole_exchanges_that_fit(board, hire, endpoint):
    hire(board, model={"context_limit": 430, "output_limit": 100})
    asked = [letter * 400 for letter in "abcd"]
    endpoint.script = [reply("A"), reply("B"), [says("lost"), CUT]]
    chat(board, "ada", asked[0], conversation_id="c")
    chat(board, "ada", asked[1], conversation_id="c")
    assert endpoint.said()[1:] == [asked[0], "A", asked[1]]
    with pytest.raises(BrokenStream):
        chat(board, "ada", asked[2], conversation_id="c")
    chat(board, "ada", asked[3], conversation_id="c")
    assert endpoint.said()[1:] == [asked[1], "B", asked[3]]
    assert len(get_conversation(board, "c")) == 8


def test_history_is_shed_when_the_endpoint_counts_more_tokens_than_we_did(board, hire, endpoint):
    hire(board)
    for message in "12":
        chat(board, "ada", message, conversation_id="c")
    endpoint.script = [Refusal(400, {"type": "exceed_context_size_error"})]
    assert chat(board, "ada", "3", conversation_id="c").status == "completed"
    assert endpoint.said()[1:] == ["2", "Hello there.", "3"]


def test_episodes_are_listed_searched_and_pruned(board, clock, hire, endpoint):
    hire(board)
    hire(board, "bob")
    endpoint.script = [reply("In Paris."), reply("1889.")]
    runs = [chat(board, "ada", text, conversation_id="tower") for text in ("Where?", "When?")]
    with pytest.raises(InvalidInput, match="is with 'ada'"):
        chat(board, "bob", "Hi", conversation_id="tower")
    clock.advance(100)
    chat(board, "bob", "long " * 100, conversation_id="other")
    other, tower = list_episodes(board)
    assert (tower.title, tower.executions) == ("Where?", [run.execution_id for run in runs])
    assert tower.summary == "2 exchanges. Last asked: When?\nAnswered: 1889."
    assert len(other.title) <= 80
    assert list_episodes(board, "ada") == search_episodes(board, "PARIS when") == [tower]
    assert search_episodes(board, "paris", "bob") == search_episodes(board, "paris rome") == []
    assert prune_episodes(board, 50) == 1
    assert list_episodes(board) == [other]
    with pytest.raises(NotFound):
        get_execution(board, runs[0].execution_id)


@pytest.mark.parametrize("way", ["caller", "registry", "board", "deletion"])
def test_cancellation(board, hire, endpoint, way):
    hire(board)
    endpoint.script = [[says("Part"), HANG]]

    async def cancel():
        run = asyncio.create_task(execute_agent_chat(board, "ada", "Hi"))
        [update] = await asyncio.to_thread(EventBus(board).read, "streaming:update", wait=60)
        execution_id = update.event["execution_id"]
        assert cancel_executions(board, agent_id="bob") == []
        if way == "caller":
            run.cancel()
        elif way == "registry":
            assert await agent_task_registry.cancel_agent_run(execution_id)
        elif way == "board":
            assert cancel_executions(board, execution_id=execution_id) == [execution_id]
        else:
            delete_agent(board, "ada")
        with pytest.raises(asyncio.CancelledError if way == "caller" else ExecutionCancelled):
            await run
        return get_execution(board, execution_id)

    assert_closed(board, asyncio.run(cancel()), "cancelled", "Part")


def test_a_cancellation_at_any_turn_of_the_loop_leaves_no_execution_open(board, hire):
    class Brief:
        async def stream(self, request):
            yield Chunk("Hi")

    async def cancel_after(turns):
        run = asyncio.create_task(execute_agent_chat(board, "ada", "Hi", client=Brief()))
        for _ in range(turns):
            await asyncio.sleep(0)
        while not run.done():
            run.cancel()
            await asyncio.wait([run], timeout=0.001)
        return run.cancelled()

    hire(board)
    assert sum(asyncio.run(cancel_after(2**power)) for power in range(10)) > 0
    ends = events(board, ["streaming:complete", "streaming:error"])
    assert len(ends) == len(events(board, "streaming:start")) > 0


STALLS = """
import asyncio, sys
from swarm import TaskBoard
from swarm.agents import Chunk, execute_agent_chat_sync

class Stalls:
    async def stream(self, request):
        yield Chunk("Part")
        await asyncio.Event().wait()

execute_agent_chat_sync(TaskBoard(sys.argv[1], durability="process"), "ada", "Hi", client=Stalls())
"""


@pytest.mark.parametrize(("status", "code"), [("cancelled", "cancelled"), ("failed", "abandoned")])
def test_an_execution_in_another_process_is_cancelled_or_killed(live_board, hire, status, code):
    hire(live_board)
    program = [sys.executable, "-c", STALLS, live_board.storage_path]
    with subprocess.Popen(program, stderr=subprocess.DEVNULL) as process:
        try:
            [update] = until(lambda: events(live_board, "streaming:update"))
            if status == "cancelled":
                cancel_executions(live_board, agent_id="ada")
                process.wait(60)
        finally:
            process.kill()
    execution = get_execution(live_board, update.event["execution_id"])
    assert_closed(live_board, execution, status, "Part")
    assert execution.error_code == code


def test_a_users_client_that_fails_or_never_ends(board, hire):
    class Fails:
        async def stream(self, request):
            yield Chunk("Part")
            raise KeyError("oops")

    class Endless:
        async def stream(self, request):
            for _ in itertools.count():
                yield Chunk("x" * 300_000)

    hire(board)
    with pytest.raises(ModelError, match="oops") as caught:
        chat(board, "ada", "Hi", client=Fails())
    assert isinstance(caught.value.__cause__, KeyError)
    assert_closed(board, caught.value.execution, "failed", "Part")
    with pytest.raises(BrokenStream, match="1,000,000 characters"):
        chat(board, "ada", "Hi", client=Endless())


def test_the_sync_form_works_inside_a_loop_and_chats_run_side_by_side(board, hire):
    async def notebook():
        chat(board, "ada", "0", conversation_id="c")
        await asyncio.gather(
            *(execute_agent_chat(board, "ada", text, conversation_id="c") for text in "123")
        )

    hire(board)
    asyncio.run(notebook())
    episode = json.loads((board.storage_path / "records/episodes/c.json").read_text())["data"]
    assert (len(episode["executions"]), episode["outcome"]) == (4, "completed")


def test_the_openai_package_is_needed_only_to_call_a_model(board, hire):
    hire(board)
    program = (
        "import sys; sys.modules['openai'] = None; import swarm.agents as agents\n"
        "from swarm import TaskBoard\n"
        "agents.execute_agent_chat_sync(TaskBoard(sys.argv[1]), 'ada', 'Hi')"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, board.storage_path], capture_output=True, text=True
    )
    assert "extra `llm`" in done.stderr.splitlines()[-1]
