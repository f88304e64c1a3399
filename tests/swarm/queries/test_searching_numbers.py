"""A search finds a row by its label, and a number whole."""

import pytest

from swarm import Task
from swarm._queries.search import matcher

TASKS = [
    Task(task_id="a42f", task_type="t", payload={"n": 420}, result=0.42),
    Task(task_id="b", task_type="t", payload={"n": 42}),
    Task(task_id="c", task_type="t", payload={"min": 42.5, "n": 7}, result=0),
    Task(task_id="row-42", task_type="t", payload={"path": "a.txt"}),
    Task(task_id="9314be", task_type="t", description="It took 42ms."),
]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("n=42", ["b"]),
        ("42", ["b", "row-42", "9314be"]),
        ("42.5", ["c"]),
        ("0", ["c"]),
        ('path="a.txt"', ["row-42"]),
        ("9314", ["9314be"]),
        ("a42", ["a42f"]),
    ],
)
def test_labels_and_numbers(query, found):
    assert [task.task_id for task in filter(matcher(query), TASKS)] == found
