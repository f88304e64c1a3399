"""Each real agent under `swarm worker --preset`."""

import re
import subprocess

import pytest

from swarm.agents import get_spending
from tests.coding_agents.model import TOKENS_IN, TOKENS_OUT, Read, Refusal, Shell, Write
from tests.coding_agents.shop import HOW_TO, folder_in, git, write_total
from tests.pages import ROOT, blocks
from tests.support import until
from tests.swarm.cli.driving import SWARM, data, installed


def told(prompt, verb):
    """The command that the prompt gives for this."""
    return re.search(rf"`([^`]*swarm {verb} [^`]*)`", prompt)[1]


def night(prompt):
    task, folder = re.search(r"# Task (\S+)", prompt)[1], folder_in(prompt)
    if task == "total":
        return (yield from write_total(folder))
    if task == "wrong":  # it is right only once it has seen the check fail
        if "AssertionError" in prompt:
            yield Read(f"{folder}/test_sale.py")
        yield Write(f"{folder}/test_sale.py", f"assert {'AssertionError' in prompt}\n")
    elif task == "question":
        yield Shell(told(prompt, "hold").replace("QUESTION", "'Which currency?'"))
    elif task == "already":
        yield Shell(told(prompt, "done").replace("WHY", "'Tea has a price'"))
    elif task == "split" and "Results of the tasks" not in prompt:
        yield Shell(told(prompt, "add").replace("TEXT", "'A part' --id part"))
        yield Shell(told(prompt, "release").replace("--after ID", "--after part"))
    elif task == "vague":
        return "How large is the discount?"
    else:
        yield Write(f"{folder}/{task}.md", "Words\n")
    return f"Finished {task}"


def test_a_whole_plan(agent, board, model):
    model.script = night
    for name in ("total", "wrong", "question", "already", "split", "vague"):
        data("add", f"Do {name}", "--id", name)
    data("add", "Describe it", "--id", "manual", "--depends-on", "total")
    data("add", "Announce it", "--id", "news", "--depends-on", "vague")

    worker = installed("worker", "--preset", agent, "--processes", "2", "--drain")
    assert worker.code == 0, worker.err
    tasks = {task.task_id: task for task in board.list_all()}
    assert {name: task.status for name, task in tasks.items() if task.status != "COMPLETED"} == {
        "question": "HELD",
        "vague": "HELD",
        "news": "PENDING",
    }, worker.err
    new = {"basket.py", "test_basket.py", "test_sale.py", "manual.md", "split.md", "part.md"}
    assert set(git("diff", "--name-only", "HEAD~5").split()) == new
    assert git("status", "--short") == ""
    assert [each.outcome for each in tasks["wrong"].attempts] == ["failed", "completed"]
    assert tasks["already"].result == "Tea has a price"

    used = [attempt.usage for task in tasks.values() for attempt in task.attempts]
    assert len({usage.session_id for usage in used} - {None}) == len(used) == 10
    assert tasks["total"].attempts[0].usage.tokens == 5 * (TOKENS_IN + TOKENS_OUT)
    assert {bool(usage.cost) for usage in used} == {agent == "claude"}
    report = data("report")
    assert report["spent"]["tokens"] == get_spending(board).tokens == sum(u.tokens for u in used)
    summaries = {row["task_id"]: row["summary"] for row in report["landed"]}
    assert summaries["total"] == "I read the prices; OK"
    questions = {row["task_id"]: row["why"] for row in report["waiting"]}
    assert questions["question"] == "Which currency?"
    assert questions["vague"].endswith("How large is the discount?")


def test_its_own_tools_cannot_write_outside_the_worktree(agent, board, model, tmp_path):
    def stray(prompt):
        yield Write(f"{tmp_path}/shop/edited.txt", "x\n")
        yield Shell(f"touch {tmp_path}/shop/touched.txt")
        yield Write(f"{folder_in(prompt)}/inside.txt", "x\n")
        return "Done"

    model.script = stray
    data("add", "Work", "--id", "a")
    assert installed("worker", "--preset", agent, "--drain").code == 0
    assert [path.name for path in (tmp_path / "shop").glob("*.txt")] == ["inside.txt"]


@pytest.mark.parametrize("fault", [429, 401, "no key"])
def test_a_quota_or_login_error_rests_the_worker_at_no_cost(
    agent, fault, board, model, monkeypatch
):
    def refuse(prompt):
        raise Refusal(fault)

    model.script = refuse
    for provider in ("ANTHROPIC", "OPENAI", "GEMINI") if fault == "no key" else ():
        monkeypatch.delenv(f"{provider}_API_KEY")
    data("add", "Work", "--id", "a"), data("add", "More", "--id", "b")
    with subprocess.Popen([SWARM, "worker", "--preset", agent]) as worker:
        try:
            (attempt,) = until(lambda: board.get("a").attempts)
            assert attempt.outcome == "released", attempt.error
            (rest,) = until(lambda: data("status")["resting"])
        finally:
            worker.terminate()
    assert re.search("(?i)limit|quota|429|key|login", rest["reason"])
    assert (board.get("a").failures, board.get("b").attempts) == (0, [])


def test_more_arguments_reach_the_agent(agent, board, model):
    model.script = night
    data("add", "Work", "--id", "a")
    assert installed("worker", "--preset", agent, "--drain", "--", "--model", "mine").code == 0
    assert any("mine" in name for name in model.models)


def test_the_how_to_works_when_pasted_in_order(model):
    def answered(prompt):
        if "Ten percent" not in prompt:
            return (yield from night(prompt.replace("# Task discount", "# Task vague")))
        yield Write(f"{folder_in(prompt)}/discount.py", "DISCOUNT = 0.1\n")
        return "Added the discount"

    model.script = answered
    pasted = subprocess.run(["bash", "-ec", "".join(HOW_TO)], capture_output=True, text=True)
    assert pasted.returncode == 0, pasted.stderr
    assert "$ swarm resume discount --note ANSWER" in pasted.stdout
    assert len(git("-C", "shop", "log", "--oneline").splitlines()) == 4


def test_the_readmes_example(model, tmp_path):
    model.script = night
    (example,) = [each.code for each in blocks(ROOT / "README.md") if "--preset" in each.code]
    (tmp_path / "p").mkdir()
    (tmp_path / "p/Makefile").write_text("test:\n\ttrue\n")
    (tmp_path / "p/TODO.md").write_text("- [ ] Write the manual\n- [ ] Announce it\n")
    script = f"cd p; git init -qb main; git add .; git commit -qm Begin\n{example}"
    pasted = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert "Landed: 2" in pasted.stdout, pasted.stderr
