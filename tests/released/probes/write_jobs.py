"""Write a project whose board has unfinished work of each kind that format 2 added.

`../format_2/` is what commit e4eb6ec wrote, in a folder named `shop`.
"""

from pathlib import Path

from swarm import Task, TaskBoard
from swarm.plans import import_plan
from swarm.testing import FakeClock, run_inline

JOBS = """\
from datetime import date

import swarm

app = swarm.App("board")
calls = []
INPUTS = [1, "two", (3, 4), {"b": 5, "a": 6}, [7, (8,)], None, 9.5, {"@": "ten"}]
DAYS = [date(2030, 1, day) for day in range(1, 5)]


@app.task
def describe(value):
    calls.append(value)
    return {"@file": len(repr(value)), "pair": [1, 2]}


@app.task
def stamp(day: date, tags: set[str], mark: bytes) -> tuple[date, bytes]:
    calls.append(day)
    return day, mark


@app.task
def count(results: list) -> int:
    calls.append("count")
    return len(results)


def start(share):
    inputs, days = (each[: int(len(each) * share)] for each in (INPUTS, DAYS))
    tags, marks = [{"x", "y"}] * len(days), [b"\\xff"] * len(days)
    return describe.map(inputs, job="values"), stamp.map(days, tags, marks, job="days")
"""
PLAN = """\
# Shop

## Cart
- [x] Add a cart
- [ ] Show the total in `cart.py`
  - [ ] Round it
- [ ] Write tests

## Payment
- [ ] Take cards
- [ ] Write tests
"""

Path("jobs.py").write_text(JOBS)
Path("TODO.md").write_text(PLAN)
clock = FakeClock(1_800_000_000.0)
board = TaskBoard("board", clock=clock)


def claim(task_id, **fields):
    board.post(Task(task_id=task_id, task_type="build", **fields))
    return board.claim(task_id, "ada")


board.post(Task(task_id="pending", task_type="build", unique="one", env={"MODE": "fast"}))
claim("claimed")
board.start(running := claim("running"))
for step in range(40):  # more than one run of patches
    board.heartbeat(running, progress=step / 40, message=f"step {step}")
board.hold(claim("held").task_id, "Which colour?")
board.complete(claim("completed"), {"ok": True})
board.fail(claim("failed"), "broken")
board.cancel(claim("cancelled").task_id)

board.set_limit("gpu", concurrent=2)
board.set_limit("api", rate="1/h")
claim("training", resources=["gpu"])
board.complete(claim("fetched", resources=["api"]))
board.post(Task(task_id="fetch", task_type="build", resources=["api"]))
board.pause(types="email", reason="on hold")
board.set_retention("3650d")
board.schedule("nightly", Task(task_type="backup"), cron="0 3 * * *", timezone="Europe/Paris")
board.schedule("poll", Task(task_type="poll", payload={"deep": True}), every="5m")
import_plan(board, "TODO.md")

import jobs  # noqa: E402

jobs.app.board = board
jobs.start(0.5)
run_inline(board, jobs.app.handlers())
values, _ = jobs.start(1)
jobs.count.options(task_id="count").submit(values)
jobs.describe.map([], job="empty")
