"""Each real agent as a client of `swarm mcp`, set up as `--print-config` says."""

import json
import subprocess
from pathlib import Path

from tests.coding_agents.model import Mcp, Write
from tests.coding_agents.shop import git, write_total
from tests.swarm.cli.driving import data


def reply_in(text):
    """The server's JSON, within whatever the agent puts around it."""
    return json.JSONDecoder().raw_decode(text[text.index("{") :])[0]


def work_through_the_board(prompt):
    while "nothing_left" not in (reply := (yield Mcp("claim", {}))):
        task = reply_in(reply)
        done = {"task_id": task["task_id"], "claim_token": task["claim_token"]}
        if task["task_id"] == "total":
            done["result"] = yield from write_total(task["worktree"])
        elif task["task_id"] == "manual":
            yield Write(f"{task['worktree']}/manual.md", "Words\n")
        elif task["task_id"] == "already":
            done["no_change"] = True
        else:
            done["result"] = "How large is the discount?"
        yield Mcp("done", done)
    return "Stopped at nothing_left"


def test_a_whole_plan(agent, board, model):
    model.script = work_through_the_board
    for name in ("total", "already", "vague"):
        data("add", f"Do {name}", "--id", name)
    data("add", "Describe it", "--id", "manual", "--depends-on", "total")
    data("add", "Announce it", "--id", "news", "--depends-on", "vague")
    entry = data("mcp", "--print-config", agent, "--agent", agent)
    file = Path(entry["file"]).expanduser()
    file.parent.mkdir(exist_ok=True)
    with file.open("a") as settings:
        settings.write(entry["text"] + "\n")

    command = f"echo 'Work through the board' | {entry['command']}"
    ran = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert "Stopped at nothing_left" in ran.stdout, ran.stdout[-3000:] + ran.stderr
    assert {task.task_id: task.status for task in board.list_all()} == {
        **dict.fromkeys(("total", "already", "manual"), "COMPLETED"),
        "vague": "HELD",
        "news": "PENDING",
    }
    assert board.get("total").result["result"] == "I read the prices; OK"
    landed = set(git("diff", "--name-only", "HEAD~2", "HEAD").split())
    assert landed == {"basket.py", "test_basket.py", "manual.md"}
