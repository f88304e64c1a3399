"""A job's table and its CSV."""

import csv
import json
import random
import sys
from decimal import Decimal
from io import StringIO

import pytest

from swarm import App, Task
from swarm._storage import View, side_files
from swarm.dashboard import table, task_page, tasks
from swarm.dashboard.table import TableQuery, Tables
from swarm.dashboard.tasks import told_apart
from swarm.task_board import store_of
from swarm.testing import run_inline


def run(board, outcomes, **fields):
    """A job of one task for each pair of a payload and a result or an exception."""
    outcomes = list(outcomes)
    board.post_many(Task(task_type="t", parent_id="job", payload=p, **fields) for p, _ in outcomes)
    for task, (_, outcome) in zip(board.claim_many("ada", len(outcomes)), outcomes, strict=True):
        (board.fail if isinstance(outcome, Exception) else board.complete)(task, outcome)


def columns(board, **query):
    tables = Tables(board)
    while (page := tables.page(TableQuery(parent="job", **query)))["is_partial"]:
        assert page["share_read"] <= 1
    return {column["name"]: column["texts"] for column in page["columns"]} | page


def saved(board, **query):
    text = "".join(table.as_csv(board, TableQuery(parent="job", **query)))
    assert text.startswith("\ufeff")
    return list(csv.reader(StringIO(text[1:], newline="")))


@pytest.fixture
def squares(board, monkeypatch):
    monkeypatch.setattr(table, "_ROWS_A_STEP", 7)
    monkeypatch.setattr(table, "_SECONDS_A_CALL", -1)
    run(board, (({"n": n}, ValueError("unlucky") if n == 13 else (n - 30) ** 2) for n in range(60)))


def test_rows_are_paged_sorted_and_filtered(board, squares):
    def numbers(**query):
        return list(map(int, columns(board, **query)["arguments.n"]))

    assert (numbers(), numbers(skip=50)) == (list(range(25)), list(range(50, 60)))
    assert numbers(sort="-arguments.n", skip=25)[:2] == [34, 33]
    assert numbers(sort="result")[:3] == [30, 29, 31]
    assert numbers(sort="result", skip=50)[-1] == numbers(sort="-result", skip=50)[-1] == 13
    assert numbers(status="FAILED") == numbers(q="unlucky") == numbers(sort="error")[:1] == [13]
    assert (numbers(q="n=4"), numbers(q="4")) == ([4], [4, 28, 32])
    assert [columns(board, **query)["matches"] for query in ({}, {"q": "4"})] == [60, 3]


def test_the_csv_has_every_matching_row_in_the_tables_order(board, squares):
    header, *rows = saved(board, sort="-arguments.n")
    assert header == ["n", "result", "status", "seconds", "error", "id"]
    assert [row[0] for row in rows] == [str(n) for n in reversed(range(60))]
    assert rows[46][:5] == ["13", "", "FAILED", "0.0", "ValueError: unlucky"]
    assert len(saved(board, q="4")) == 1 + 3
    assert saved(board, q="nowhere") == [["status", "seconds", "error", "id"]]


def test_a_chunked_map_has_a_row_for_each_input_and_its_first_page_reads_one_chunk(
    board, monkeypatch
):
    app = App(board)

    @app.task
    def invert(n: int) -> float:
        return 1 / (n - 70)

    invert.map(range(200), job="job", chunk=50)
    run_inline(board, app.handlers())
    page = columns(board, sort="-result")
    assert (page["arguments.n"][0], page["result"][0], page["matches"]) == ("71", "1.0", 200)
    assert columns(board, status="FAILED")["arguments.n"] == ["70"]
    assert columns(board, q="n=42")["arguments.n"] == ["42"]
    assert len(saved(board)) == 1 + 200
    (row,) = tasks.page(board, tasks.Query(q="n=42"))["tasks"]
    assert row["title"] == "50 inputs: n=0 to n=49"
    (row,) = tasks.page(board, tasks.Query(q="n=71"))["tasks"]
    lines = task_page.detail(board, task_page.TaskQuery(id=row["task_id"]))["result"]["text"]
    assert "n=71 → 1.0" in lines.splitlines()

    opened, task_at = [], View.task_at
    monkeypatch.setattr(View, "task_at", lambda *given: opened.append(given) or task_at(*given))
    assert (len(columns(board)["rows"]), len(opened)) == (25, 1)


@pytest.fixture
def long_cells():
    before = csv.field_size_limit(sys.maxsize)
    yield
    csv.field_size_limit(before)


@pytest.mark.slow
@pytest.mark.parametrize("chunk", [None, 2])
def test_the_csv_has_arguments_and_results_from_side_files(board, long_cells, chunk):
    app, long = App(board), "x" * 9_000_000

    @app.task
    def wrap(text: str) -> list[str]:
        return [text, "end"]

    wrap.map([long, "y"], job="job", chunk=chunk)
    run_inline(board, app.handlers())
    assert columns(board)["result"][0].endswith(" bytes>")
    found = [(text, json.loads(result)) for text, result, *_ in saved(board)[1:]]
    assert found == [(long, [long, "end"]), ("y", ["y", "end"])]


def test_the_csv_has_all_of_a_commands_output_and_names_the_file_of_an_array(board):
    out, err = (side_files.add(store_of(board), text, "bin") for text in (b"all of it", b"a\xff"))
    array = {"@python": "numpy.ndarray", "shape": [2], **out}
    run(board, [({"a": array}, {"output": "it", "stdout": out, "stderr": err})], argv=["make"])
    header, row = saved(board)
    assert header[:4] == ["a", "result.output", "result.stderr", "status"]
    assert (json.loads(row[0]), row[1:3]) == (array, ["all of it", r"a\xff"])


def test_the_filter_reads_long_values_to_their_end(board):
    given = {f"a{n}": n for n in range(30)} | {"text": "x" * 5000 + " pin"}
    run(board, [(given, None), ({}, ["x"] * 5000 + ["needle"])])
    assert [columns(board, q=q)["matches"] for q in ("a29=29", "pin", "needle")] == [1, 1, 1]


def test_the_filter_takes_the_label_of_any_column(board):
    results = [{"n": 1, "score": -1.5}, {"n": 10, "score": -1.55}, ValueError("no")]
    run(board, (({"n": n}, result) for n, result in enumerate(results)))
    wanted = {"result.n=1": "0", "n=1": "1", "score=-1.5": "0", "status=failed": "2", "failed": "2"}
    assert {q: "".join(columns(board, q=q)["arguments.n"]) for q in wanted} == wanted


def test_arrays_sort_by_their_size(board):
    run(board, (({"n": n}, {"@python": "numpy.ndarray", "shape": [n, 8]}) for n in (101, 10, 9)))
    assert columns(board, sort="result")["arguments.n"] == ["9", "10", "101"]


def test_decimals_and_infinities_sort_as_numbers(board):
    app, values = App(board), [Decimal(10), float("inf"), Decimal("9.5"), float("-inf"), 11]

    @app.task
    def pick(n: int):
        return values[n]

    pick.map(range(5), job="job")
    run_inline(board, app.handlers())
    assert columns(board, sort="result")["arguments.n"] == list("32041")


def test_no_cell_or_heading_of_the_csv_is_a_formula(board):
    texts = ["=1+1", " +1", "-1", "@A1", "\t=1", 'a,"b"\r\nc']
    run(board, (({"=x": text, "status": -1}, {"-y": text}) for text in texts), description="=A1")
    header, *rows = saved(board)
    assert header[:5] == ["task", "'=x", "arguments.status", "result.-y", "status"]
    assert [row[1] for row in rows] == [*(f"'{text}" for text in texts[:-1]), texts[-1]]
    assert {(row[0], row[2], row[1] == row[3]) for row in rows} == {("'=A1", "-1", True)}


def test_values_of_any_kind_are_told_apart_and_sorted(board):
    array = {"@python": "numpy.ndarray", "dtype": "float32", "shape": [9, 384]}
    scalar = {"@python": "numpy.float32", "dtype": "float32", "value": 1.5}
    run(board, (({"n": 0}, result) for result in (None, "1", array, 2**70, scalar, "", 1)))
    assert columns(board, sort="result")["result"] == [
        *("1", "1.5", "<ndarray float32 9x384>", str(2**70), '"1"', "null", '""')
    ]


def test_long_values_keep_the_parts_that_differ():
    chance = random.Random(3)
    folder = "/data/projects/shared/experiments/2031/raw"
    paths = [f"{folder}/{chance.choice('xy')}{folder}/part-{n % 10}.csv" for n in range(20)]
    short = told_apart(paths, 30)
    assert len({text[:60] for text in short}) == len(set(paths))
    assert all(text.endswith(path[-10:]) for text, path in zip(short, paths, strict=True))
    assert told_apart(["Fix it", folder, folder], 30) == ["Fix it", folder, folder]
