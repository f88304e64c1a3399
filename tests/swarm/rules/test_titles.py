"""What a list shows for a task and for a value."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest

import swarm
from swarm._rules.titles import label, spell, title


@dataclass
class Span:
    first: int
    days: set[date]


@pytest.fixture
def app(board):
    return swarm.App(board)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("1", '"1"'),
        ("a\rb", r'"a\rb"'),
        (None, "null"),
        (2**70, str(2**70)),
        ({"a": [1, "é"]}, '{"a": [1, "é"]}'),
        ((1, (2.5, "x")), '(1, (2.5, "x"))'),
        (Counter({(1, 2): 3}), "{(1, 2): 3}"),
        (Path("a b.txt"), "a b.txt"),
        (float("nan"), "nan"),
        (b"ab", "<2 bytes>"),
        (b"x" * 5000, "<5,000 bytes>"),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_an_argument_reads_as_it_was_given(app, value, words):
    assert title(app.task(lambda x: x, task_type="f").as_task(value)) == f"x={words}"


def test_a_class_and_the_results_of_other_tasks_are_named(app):
    @app.task
    def f(xs, span: Span | tuple = ()):
        pass

    inputs = f.map(range(3))
    assert title(f.as_task(inputs)) == "xs=<3 results>"
    assert title(f.as_task({"a": inputs[0]})) == "xs=<1 result>"
    assert title(f.as_task(1, Span(1, {date(2030, 1, 2)}))).startswith("xs=1, span=")
    assert spell({"@python": "Span", "first": 1}) == "Span(first=1)"


@pytest.mark.parametrize(
    "data", [None, 5, [None], [{"into": []}], [{"into": ["x"], "task": "a", "tasks": 5}]]
)
def test_tags_that_another_program_has_spoilt_do_no_harm(data):
    assert label({"@results": data}) == f"@results={spell(data)}"
    for name in ("dict", "tuple", "numpy.ndarray", "json", 7):
        assert spell({"@python": name, "value": data, "shape": data})


def test_a_large_value_is_cut():
    assert spell(list(range(10**5)), 10) == "[0, 1, 2, …"
    assert spell("x" * 50, 4) == '"xxx…'
