"""The kept board of format 1, and the two pages that describe the format and the guarantees.

`format_1/` must never be made again or edited: it stands for the boards that users already have.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from swarm import EventBus, Governance, SocialLayer, Task, TaskBoard, TaskStatus
from swarm.agents import get_agent
from swarm.testing import FakeClock
from tests.released.compare import lost_data
from tests.swarm.storage.safety.machine import NOW, read_image

HERE = Path(__file__).parent
DOCS = HERE.parents[3] / "docs"
KEPT = HERE / "format_1"


def kept_tasks():
    return {file.stem: json.loads(file.read_bytes()) for file in KEPT.glob("*.json")}


@pytest.mark.parametrize("without", ["nothing", "its task files"])
def test_a_board_of_format_1_opens_and_works(without, scratch):
    """Promise: Every later version opens a board of [an older format](format.md#older-formats)
    whole, with its history and messages.
    """
    root = shutil.copytree(KEPT, scratch / "board")
    for file in root.glob("*.json") if without != "nothing" else ():
        file.unlink()
    board = TaskBoard(root, clock=FakeClock(NOW + 200))
    tasks = {task.task_id: task.model_dump(mode="json") for task in board.list_all()}
    assert tasks.keys() == kept_tasks().keys()
    for name, fields in kept_tasks().items():
        assert not list(lost_data(fields, tasks[name]))
    assert {task["status"] for task in tasks.values()} == set(TaskStatus)
    assert board.check().ok
    assert read_image(root / "quarantine") == read_image(KEPT / "quarantine")
    assert [file.source for file in board.quarantined()] == ["broken.json"]

    assert [change.verb for change in board.history("completed")] == ["post", "claim", "complete"]
    assert [record.event for record in EventBus(board).read("builds")] == [{"n": 1}, {"n": 2}]
    assert EventBus(board).subscribe("builds", name="reader").get(timeout=0).event == {"n": 2}
    assert [post.content for post in SocialLayer(board).inbox("ada", unread=True)] == ["Ça va ?"]
    assert Governance(board).get("ada").maturity == "supervised"
    assert Governance(board).audit_log("ada")
    assert get_agent(board, "eve").name == "eve"

    board.post(Task(task_id="pending", task_type="build", payload={"n": 1}))  # a repeat
    assert board.claim("blocked", "bob") is None
    assert board.complete("claimed", token=tasks["claimed"]["claim_token"])
    assert board.claim("blocked", "bob")


def test_the_reader_in_the_docs_reads_the_kept_board():
    page = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / "format.md").read_text(), re.DOTALL)[1], page)
    assert page["read"](KEPT) == kept_tasks()
    records = {str(f.relative_to(KEPT))[:-5]: f for f in KEPT.glob("records/*/*.json")}
    assert page["read"](KEPT, "record") == {
        k: json.loads(f.read_bytes()) for k, f in records.items()
    }


def test_the_docs_list_the_fields_of_a_task_in_their_order():
    table = (DOCS / "format.md").read_text().split("## Tasks")[1].split("##")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(Task.model_fields)


def test_each_promise_has_a_test_that_quotes_it():
    page = (DOCS / "guarantees.md").read_text().replace("\n  ", " ").replace('"', "'")
    promises = re.findall(r"^- (.*)", page, re.MULTILINE)
    source = "".join(file.read_text() for file in HERE.parent.rglob("test_*.py"))
    found = re.findall(r'^    """Promise: (.*?)(?:"""|\n\n)', source, re.MULTILINE | re.DOTALL)
    quotes = {" ".join(each.split()) for each in found}
    assert promises
    assert [each for each in promises if not each.startswith(tuple(quotes))] == []
    assert [each for each in quotes if not any(p.startswith(each) for p in promises)] == []
