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
    tags, marks = [{"x", "y"}] * len(days), [b"\xff"] * len(days)
    return describe.map(inputs, job="values"), stamp.map(days, tags, marks, job="days")
