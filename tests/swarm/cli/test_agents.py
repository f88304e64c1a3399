from pathlib import Path

import pytest

from swarm import Task
from swarm.agents import create_agent
from tests.swarm.agents.endpoint import Endpoint, reply
from tests.swarm.cli.driving import data, refusal, swarm


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield (server := Endpoint())
    server.stop()


def test_an_agent_is_created_asked_and_deleted(board, endpoint):
    Path("ada.toml").write_text(
        'name = "ada"\nrole = "assistant"\nmaturity = "intern"\n'
        f'[model]\nendpoint = "{endpoint.url}"\nmodel_name = "tiny"\n'
    )
    assert swarm("agents", "create", "ada.toml").out == "ada\n"
    assert swarm("agents", "list").out.startswith("ada\tintern\tassistant")
    assert data("agents", "show", "ada")["model"]["model_name"] == "tiny"
    endpoint.script += [reply("Hel", "lo\x1b[2J"), reply("Again")]
    assert swarm("agents", "chat", "ada", "Hi", "--conversation", "c").out == "Hello\\x1b[2J\n"
    assert data("agents", "chat", "ada", "More", "--conversation", "c")["text"] == "Again"
    assert data("agents", "cancel", "ada") == {"execution_ids": []}
    data("agents", "delete", "ada")
    for command in ("show", "delete", "cancel"):
        assert refusal("agents", command, "ada") == (6, "not_found")


def test_an_action_is_defined_and_its_outcome_counts(board):
    data("agents", "action", "merge", "Intern")
    assert {"action": "merge", "maturity": "intern"} in data("agents", "actions")["actions"]
    data("agents", "register", "sam", "--maturity", "intern")
    board.post(Task(task_id="m", task_type="git", action="merge"))
    token = board.claim("m", "sam").claim_token
    data("done", "m", "--token", token)
    assert data("agents", "show", "sam")["standing"]["successes"] == 1


def test_spending_is_shown_and_capped(board, endpoint):
    model = {"endpoint": endpoint.url, "model_name": "tiny", "output_cost": 1000}
    create_agent(board, {"name": "ada", "role": "assistant", "maturity": "intern", "model": model})
    assert data("agents", "budget") == {"spending": []}
    assert data("status")["spending"] is None
    data("agents", "chat", "ada", "Hi")
    spending = data("agents", "show", "ada")["spending"]
    assert (spending["tokens"], spending["cost"]) == (38, 0.007)
    assert "Spent: 38 tokens, cost 0.007" in swarm("status").out

    capped = swarm("agents", "budget", "ada", "--tokens", "30").out
    assert capped == "ada\t1\t38 of 30 tokens, cost 0.007 (spent)\n"
    assert [row["agent_id"] for row in data("agents", "budget")["spending"]] == [None, "ada"]
    board.post(Task(task_id="q", task_type="question"))
    assert "the budget of 'ada' is spent" in swarm("show", "q").out
    assert "the budget of 'ada' is spent" in swarm("status").out
    assert swarm("agents", "resume", "ada").err.count("swarm agents budget ada --tokens") == 1
    assert refusal("agents", "chat", "ada", "Hi")[1] == "budget_exhausted"
    assert refusal("agents", "budget", "--remove", "--cost", "1")[1] == "invalid_input"
    assert refusal("agents", "budget", "bob", "--cost", "1") == (6, "not_found")
    data("agents", "budget", "ada", "--remove")
    assert "budget" not in swarm("show", "q").out
    data("pause", "--agent", "ada")
    assert "swarm unpause --agent ada" in swarm("agents", "resume", "ada").err


def test_a_cap_on_cost_warns_of_models_without_prices(board, endpoint):
    for name, costs in {"free": (0, 0), "half": (1, 0), "paid": (1, 2)}.items():
        model = {"endpoint": endpoint.url, "model_name": "tiny"}
        model["input_cost"], model["output_cost"] = costs
        create_agent(board, {"name": name, "role": "assistant", "model": model})
    warning = swarm("agents", "budget", "--cost", "5").err
    assert "'free' has no input" in warning and "'half'" in warning and "paid" not in warning
    assert swarm("agents", "budget", "paid", "--cost", "5").err == ""


def test_a_cap_is_never_dropped_in_silence(board):
    model = {"endpoint": "http://localhost:1/v1", "model_name": "tiny", "input_cost": 1}
    create_agent(board, {"name": "ada", "role": "assistant", "model": model})
    for owner in ([], ["ada"]):
        assert swarm("agents", "budget", *owner, "--tokens", "30").err == ""
        assert "0 of 30 tokens" in swarm("agents", "budget", *owner, "--cost", "5").out
        assert "cost 0 of 5.00" in swarm("agents", "budget", *owner, "--tokens", "40").out
        assert swarm("agents", "budget", *owner, "--tokens", "50").err == ""
    assert "budget (--cost 5.0 --tokens 50) is gone" in swarm("agents", "delete", "ada").err
