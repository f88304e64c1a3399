"""Reading presets, and output like the real agents'. tests/coding_agents runs those."""

import json
from pathlib import Path

import pytest

from swarm import InvalidInput
from swarm._execution.programs import STDERR, STDOUT
from swarm.worker.presets import Transcript, load

MODELS = {
    "large": {"inputTokens": 900, "cacheReadInputTokens": 50, "outputTokens": 90},
    "small": {"inputTokens": 40, "cacheCreationInputTokens": 10, "outputTokens": 10},
}
SUCCESSES = {
    "claude": [
        {"type": "system", "session_id": "s1"},
        {"type": "result", "is_error": False, "result": "All done", "total_cost_usd": 0.25}
        | {"modelUsage": MODELS},
    ],
    "codex": [
        {"type": "thread.started", "thread_id": "s1"},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "Looking"}},
        {"type": "error", "message": "Reconnecting... 1/5"},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "All done"}},
        {"type": "turn.completed", "usage": {"input_tokens": 1000, "output_tokens": 100}},
    ],
    "gemini": [
        {"type": "init", "session_id": "s1"},
        {"type": "message", "role": "user", "content": "Do it"},
        {"type": "message", "role": "assistant", "content": "Looking"},
        {"type": "tool_result", "status": "error", "error": {"message": "Over the quota"}},
        {"type": "message", "role": "assistant", "content": "All "},
        {"type": "message", "role": "assistant", "content": "done"},
        {"type": "result", "stats": {"input_tokens": 1000, "output_tokens": 100}},
    ],
}


def read(preset, events, piece=10_000):
    transcript, data = Transcript(load(preset)), "\n".join(map(json.dumps, events)).encode()
    for start in range(0, len(data), piece):
        transcript.feed(STDOUT, data[start : start + piece])
    transcript.end_line()
    return transcript


@pytest.mark.parametrize("piece", [1, 10_000])
@pytest.mark.parametrize("name", SUCCESSES)
def test_the_last_message_and_the_usage_are_read(name, piece):
    transcript = read(name, SUCCESSES[name], piece)
    assert (transcript.text("message"), transcript.text("error")) == ("All done", "")
    cost = 0.25 if name == "claude" else None
    assert transcript.usage().model_dump() == {"cost": cost, "tokens": 1100, "session_id": "s1"}


@pytest.mark.parametrize("cost", [-1, "5", True, None, float("nan"), float("inf"), 10**400])
def test_output_of_another_shape_gives_no_usage(cost):
    transcript = read("claude", [[1], "text", {"type": "result", "total_cost_usd": cost}])
    transcript.feed(STDOUT, b"\xff not JSON\n" + b"[" * 100_000 + b"\n")
    assert transcript.usage().model_dump() == {"cost": None, "tokens": None, "session_id": None}


def test_only_the_agents_own_error_can_be_an_outage():
    transcript = read("gemini", SUCCESSES["gemini"])
    transcript.feed(STDERR, b"Out of memory\n")
    assert transcript.why_it_failed() == "Out of memory"
    assert not load("gemini").outage_in("Out of memory")
    failed = read("codex", [{"type": "turn.failed", "error": {"message": "Hit your Usage Limit"}}])
    assert load("codex").outage_in(failed.why_it_failed())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_preset_extends_another_with_commands(tmp_path, encoding):
    file = tmp_path / "mine.toml"
    lines = ['extends = "gemini"', 'allow = ["uv run"]']
    file.write_text("\r\n".join(lines), encoding=encoding)
    assert read(file, SUCCESSES["gemini"]).usage().tokens == 1100
    assert load(file).argv(Path("/b"), ["cat {board}"])[-2:] == [
        "--allowed-tools=run_shell_command(cat {board})",
        "--allowed-tools=run_shell_command(uv run)",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "one of claude, codex, gemini"),
        ("command = [", "not valid TOML"),
        ("command = []", "command"),
        ('extends = "mine"', "can extend claude"),
        ('extends = "codex"\ncomand = ["x"]', "comand"),
    ],
)
def test_a_bad_preset_is_refused_with_the_cause(tmp_path, text, words):
    if text:
        (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InvalidInput, match=words):
        load(tmp_path / "mine.toml")
