"""Only a whole answer completes a task, and reasoning is not the answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm._queries.attention import by_cause
from swarm.agents import Chunk, IncompleteReply
from swarm.agents import execute_agent_chat_sync as chat
from swarm.agents.client import Reply, split_reasoning
from tests.swarm.agents.endpoint import STOP, USAGE, delta, finish, reply, says

TOOL_CALL = delta(tool_calls=[{"index": 0, "function": {"name": "ls", "arguments": "{}"}}])


@pytest.mark.parametrize(
    ("steps", "cause", "kept"),
    [
        ([delta(reasoning_content="Hmm"), finish("length")], "went on reasoning", "Hmm"),
        ([says("<think>Hmm"), finish("length")], "went on reasoning", "Hmm"),
        ([says("<think>Hmm</think>\n"), STOP], "empty, but for reasoning", "Hmm"),
        ([says(" \n"), STOP], "is empty", ""),
        ([says("Yes, and"), finish("content_filter")], "content filter", "Yes, and"),
        ([says("Yes, and"), finish("abort")], "'abort'", "Yes, and"),
        ([says("Yes"), finish("insufficient_system_resource")], "ended the reply early", "Yes"),
        ([delta(refusal="I will not."), STOP], "refused", "I will not."),
        ([says("Let me see"), TOOL_CALL, finish("tool_calls")], "tool call", "Let me see"),
        ([says("Let me see"), TOOL_CALL, STOP], "tool call", "Let me see"),
        ([says("Yes, if"), finish("length")], "cut short", "Yes, if"),
        ([says("Yes, if"), finish("length"), STOP], "cut short", "Yes, if"),
        ([says("Yes, and"), finish("content_filter"), STOP], "content filter", "Yes, and"),
        ([says("Yes, and"), finish("abort"), STOP], "'abort'", "Yes, and"),
    ],
)
def test_anything_less_is_a_failed_attempt(
    board, hire, endpoint, work, outcomes, steps, cause, kept
):
    hire(board)
    endpoint.script = [[*steps, USAGE]]
    task = work({"choices": ["yes", "no"]}, max_retries=1)
    [attempt] = task.attempts
    assert (task.status, attempt.outcome) == ("PENDING", "failed")
    assert cause in attempt.error and kept in attempt.error
    assert outcomes() == (0, 1)


def test_an_agent_may_accept_cut_replies_but_no_others(board, hire, endpoint, work):
    hire(board, accept_cut_replies=True)
    endpoint.script = [
        [says("Yes, if"), finish("length")],
        [finish("length")],
        [says("Yes"), finish("content_filter")],
    ]
    cut, empty, filtered = work(), work(), work()
    assert (cut.result["text"], cut.result["finish_reason"]) == ("Yes, if", "length")
    assert (empty.status, filtered.status) == ("FAILED", "FAILED")


def test_a_chat_returns_a_cut_reply_and_raises_for_a_refusal(board, hire, endpoint):
    hire(board)
    endpoint.script = [[says("Once"), finish("length")], [delta(refusal="No."), STOP]]
    assert chat(board, "ada", "A story").finish_reason == "length"
    with pytest.raises(IncompleteReply, match="refused") as caught:
        chat(board, "ada", "A crime")
    assert (caught.value.execution.status, caught.value.execution.text) == ("failed", "No.")


def test_reasoning_is_kept_apart_and_is_neither_streamed_nor_sent_back(board, hire, endpoint):
    hire(board)
    endpoint.script = [reply("<thi", "nk>Is it yes?</th", "ink>\n\nno")]
    shown = []
    execution = chat(board, "ada", "Safe?", conversation_id="c", on_text=shown.append)
    assert (execution.reasoning, execution.text, "".join(shown)) == ("Is it yes?", "no", "no")
    chat(board, "ada", "Why?", conversation_id="c")
    assert endpoint.said()[1:] == ["Safe?", "no", "Why?"]


def test_content_may_come_in_parts_as_from_mistral(board, hire, endpoint):
    hire(board)
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Is it yes?"}]}
    endpoint.script = [reply([thinking], [{"type": "text", "text": "n"}], "o")]
    execution = chat(board, "ada", "Safe?")
    assert (execution.reasoning, execution.text) == ("Is it yes?", "no")


@pytest.mark.parametrize(
    "text",
    [
        "Close the </think> tag.",
        "Use `<think>` here.",
        '{"a": "x</think>"}',
        "Strip it: re.sub('<think>.*</think>', '', text)",
        "A sample:\n```\n<think>Hmm</think>\nYes\n```",
        "<reasoning>As the prompt asked</reasoning> Yes",
        *("<", "[", " a"),
    ],
)
def test_a_reply_that_only_mentions_a_tag_stays_whole(text):
    assert split_reasoning(text) == ("", text)


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", " ", "a", "\n"])).map("".join))
def test_streamed_text_is_never_taken_back(text):
    arriving, shown = Reply(), []
    for character in text:
        arriving._add(Chunk(character))
        shown.append(arriving.streamed)
    assert all(map(str.startswith, shown[1:], shown))


@pytest.mark.parametrize(
    ("ending", "payload"), [("length", {}), ("stop", {"output_schema": {"type": "object"}})]
)
def test_failures_are_grouped_by_their_cause_and_not_by_the_reply(
    board, hire, endpoint, work, ending, payload
):
    hire(board)
    failed = []
    for text in ("Paris is", "Well,\nit depends on"):
        endpoint.script = [[says(text), finish(ending), USAGE]] * 2
        failed.append(work(payload))
        assert text in failed[-1].result["error"]
    assert len(by_cause(failed)) == 1


def test_a_template_may_have_opened_the_reasoning():
    assert split_reasoning("Is it yes?\n</think>\n\nno") == ("Is it yes?", "no")
