"""Arrays and tables, with the real libraries. `make test-arrays` installs them."""

import itertools
import json
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from pydantic import BaseModel

from swarm import App, InvalidInput, StorageError
from swarm._storage import side_files
from swarm.testing import run_inline, temporary_board


@pytest.fixture
def app():
    with temporary_board() as board:
        yield App(board)


def identity(app, annotation=Any, name="same"):
    def same(value):
        return value

    same.__annotations__ = {"value": annotation, "return": annotation}
    return app.task(task_type=name)(same)


def through(app, value, annotation=Any, name="same"):
    handle = identity(app, annotation, name).submit(value)
    run_inline(app.board, app.handlers())
    return handle.result(0)


def files(app, suffix):
    return list(app.board.storage_path.rglob(f"*.{suffix}"))


def assert_same(sent, back):
    assert type(back) is type(sent)
    if isinstance(sent, np.ndarray | np.generic):
        np.testing.assert_array_equal(back, sent, strict=True)
    elif isinstance(sent, pd.DataFrame):
        pd.testing.assert_frame_equal(sent, back, check_exact=True, check_column_type=True)
        assert back.attrs == sent.attrs
    elif isinstance(sent, pd.Series):
        pd.testing.assert_series_equal(sent, back, check_exact=True)
    elif isinstance(sent, pd.Index):
        pd.testing.assert_index_equal(sent, back, exact=True)
    elif isinstance(sent, pl.DataFrame):
        assert_frame_equal(sent, back, check_exact=True)
    elif isinstance(sent, pl.Series):
        assert_series_equal(sent, back, check_exact=True)
    elif isinstance(sent, pa.Table):
        assert back.schema.equals(sent.schema, check_metadata=True)
        assert repr(back.to_pydict()) == repr(sent.to_pydict())
    else:
        assert repr(back) == repr(sent)


def with_attrs(frame):
    frame.attrs = {"source": ("a", 1)}
    return frame


DAYS = pd.date_range("2030-01-01", periods=3, tz="Europe/Paris", name="day")
VALUES = [
    np.arange(6, dtype="int8").reshape(2, 3),
    np.array([0.1, np.nan], "float32"),
    np.array([0.1], "float16"),
    np.array([2**64 - 1], ">u8"),
    np.asfortranarray(np.random.default_rng(0).random((100, 30))),
    np.arange(10_000)[::3],
    np.zeros((0, 3)),
    np.array(1.5),
    np.array(["a", "ßc"]),
    np.array(["a", "ßc"], "T" if hasattr(np, "strings") else "U9"),
    np.array([["a", None], [(1, 2), 2.5]], object),
    np.array(["2030-01-02", "NaT"], "datetime64[D]"),
    np.array([(1, 2.5)], [("n", "i4"), ("x", "f8")]),
    *(np.float32(0.1), np.float64("inf"), np.int64(3), np.bool_(True), np.str_("a")),
    *(np.complex64(1j), np.datetime64("2030-01-02")),
    pd.DataFrame(),
    pd.DataFrame(index=range(2)),
    pd.DataFrame(columns=["a", "b"]),
    pd.DataFrame(np.eye(3), index=range(10, 4, -2)),
    pd.DataFrame({"a": [1, 2, 3], "b": ["x", None, "z"], "c": [0.5, np.nan, np.inf]}, DAYS),
    pd.DataFrame([[1, 2, 3]], columns=["a", "a", "index"], index=["only"]),
    pd.DataFrame([[1, 2]], columns=[1, "1"]),
    with_attrs(pd.DataFrame({"a": [1]})),
    pd.DataFrame({"k": list("aab"), "n": [1, 2, 1], "v": [1.0, 2, 3]})
    .groupby(["k", "n"])
    .agg(["min", "max"]),
    pd.DataFrame(
        {
            "text": pd.Categorical(["b", None, "b"], ["z", "b"], ordered=True),
            "number": pd.Categorical([3, 1, 3], [3, 2, 1]),
            "bin": pd.cut([1, 5, 9], 2),
            "nullable": pd.array([1, None, 2**62], "Int64"),
            "flag": pd.array([True, None, False]),
            "string": pd.array(["a", None, "c"], "string[python]"),
            "arrow": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int8()))),
            "seconds": np.array([1, 2, "NaT"], "datetime64[s]"),
            "length": pd.to_timedelta([1, 2, None], "h"),
            "month": pd.period_range("2030-01", periods=3, freq="M"),
            "span": pd.interval_range(0, 3),
            "complex": [1j, 2, 3],
        }
    ),
    pd.DataFrame(
        {
            "text": pd.Series(["a", None], dtype=object),
            "gaps": pd.Series(["a", np.nan], dtype=object),
            "mixed": [1, "a"],
            "lists": [[1], [2, 3]],
            "dicts": [{"a": 1}, {}],
            "days": [date(2030, 1, 2), None],
            "money": [Decimal("1.10"), Decimal("2.50")],
            "vectors": list(np.eye(2, dtype="float32")),
            "images": list(np.zeros((2, 2, 2))),
        }
    ),
    pd.Series([1, 2], pd.CategoricalIndex(["a", "b"]), name=("x", 1)),
    pd.Series([1.5, 2.5, 3], pd.period_range("2030", periods=3, freq="Y")),
    pd.Series([], dtype=object),
    DAYS,
    pd.Categorical(["a"], ["b", "a"]),
    pd.array(["a", None]),
    *(DAYS[0], pd.Timestamp("2030-01-02 03:04:05.123456789"), pd.Timedelta("-1.5s")),
    *(pd.NaT, pd.NA),
    pl.DataFrame(),
    pl.DataFrame(
        {
            "n": pl.Series([1, None], dtype=pl.UInt8),
            "x": [float("nan"), 1.0],
            "kind": pl.Series(["b", "a"], dtype=pl.Categorical),
            "level": pl.Series(["low", "low"], dtype=pl.Enum(["high", "low"])),
            "vector": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Float32, 2)),
            "record": [{"a": [1]}, None],
        }
    ),
    pl.Series("days", [date(2030, 1, 2)]),
    pa.table(
        {
            "x": [float("nan"), None],
            "seconds": pa.array([1, 2], pa.timestamp("s", "UTC")),
            "text": pa.array(["b", "a"]).dictionary_encode(),
            "number": pa.array([7, 7]).dictionary_encode(),
            "lists": [[1], []],
        },
        metadata={"source": "a"},
    ),
]


@pytest.mark.parametrize("value", VALUES, ids=itertools.count())
def test_it_comes_back_equal_annotated_or_not(app, value):
    assert_same(value, through(app, value))
    assert_same(value, through(app, value, type(value), "annotated"))


@dataclass
class Split:
    x: npt.NDArray[np.float64]
    labels: pd.Series


class Report(BaseModel, arbitrary_types_allowed=True):
    split: Split
    tables: dict[str, pl.DataFrame]
    score: float
    anything: Any


def test_they_nest_in_containers_and_models_and_beside_handles(app):
    split = Split(np.ones((50, 50)), pd.Series(["a"]))
    tables = {"t": pl.DataFrame({"n": [1]})}
    report = Report(split=split, tables=tables, score=0.5, anything=(np.int8(1),))
    earlier = identity(app, np.ndarray, "earlier").submit(split.x)
    back, array = through(app, (report, earlier), tuple[Report, np.ndarray])
    pairs = [(split.x, array), (split.x, back.split.x), (split.labels, back.split.labels)]
    for pair in [*pairs, (tables["t"], back.tables["t"]), (report.anything, back.anything)]:
        assert_same(*pair)


def test_a_numpy_scalar_fits_the_annotation_of_its_kind(app):
    assert_same(np.float64(0.5), through(app, np.float64(0.5), float))
    assert_same(np.int64(2), through(app, [np.int64(2)], list[int], "many")[0])


def test_what_arrives_can_be_changed_in_place(app):
    sent = [np.zeros(2), np.zeros(9999), pd.DataFrame({"a": [0.0], "b": pd.array([0])})]
    small, large, frame = through(app, sent)
    small[0] = large[0] = frame.iloc[0, 0] = frame.iloc[0, 1] = 1
    assert (small[0], large[0], frame.sum().sum()) == (1, 1, 2)


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        (Any, np.ma.masked_array([1], [True]), "MaskedArray"),
        (Any, np.array([object()]), "holds a object"),
        (Any, np.array([(1,)], [("a", object)]), "only pickle"),
        (Any, pl.LazyFrame({"a": [1]}), "polars.LazyFrame"),
        (Any, pl.Series([object()]), "cannot be stored"),
        (Any, pd.Series([object()]), "holds a object"),
        (Any, pd.Series(pd.arrays.SparseArray([0, 1])), "to_dense"),
        (Any, pd.DataFrame({"a": [1]}).dtypes, r"str\(dtype\)"),
        (list[float], np.ones(2), "would turn array"),
        (np.ndarray, [1.0], "instance of ndarray"),
    ],
    ids=itertools.count(),
)
def test_what_cannot_be_kept_is_refused_by_name(app, annotation, value, complaint):
    with pytest.raises(InvalidInput, match=f"the argument value of same .*{complaint}"):
        identity(app, annotation).submit(value)


def test_the_task_names_a_file_that_other_programs_can_read(app):
    array, frame = np.ones((100, 384), "float32"), pd.DataFrame({"k": pd.Categorical(["a"])})
    handle = identity(app).submit([array, frame])
    stored = json.loads((app.board.storage_path / f"{handle.task_id}.json").read_text())
    nodes = stored["payload"]["value"]
    paths = [next(app.board.storage_path.rglob(node["$file"])) for node in nodes]
    assert [node["shape"] for node in nodes] == [[100, 384], [1, 1]]
    assert_same(array, np.load(paths[0], allow_pickle=False))
    assert pq.read_table(paths[1]).to_pydict() == {"k": ["a"]}


def test_a_small_array_is_stored_as_its_rows(app):
    node = identity(app).as_task(np.eye(2, dtype="int8")).payload["value"]
    assert node["value"] == [[1, 0], [0, 1]]


def test_one_array_for_many_tasks_is_stored_once_and_resumes_by_content(app):
    @app.task
    def pick(row: int, matrix, frame) -> float:
        return float(matrix[row, 0] + frame.a[0])

    def run(matrix):
        shared = map(itertools.repeat, (matrix, pd.DataFrame({"a": [1]})))
        job = pick.map(range(20), *shared, job="j")
        return len(run_inline(app.board, app.handlers())), sum(job.results(0))

    matrix = np.ones((100, 100))
    assert (run(matrix), run(matrix.copy())) == ((20, 40), (0, 40))
    assert (len(files(app, "npy")), len(files(app, "parquet"))) == (1, 1)
    matrix[0, 0] = 2
    assert run(matrix) == (20, 41)


def test_a_map_writes_a_shared_array_once_unless_it_may_have_changed(app, monkeypatch):
    writes, add, array = [], side_files.add, np.zeros(1000)
    monkeypatch.setattr(side_files, "add", lambda *given: writes.append(None) or add(*given))

    def refilled():
        for n in range(3):
            array[:] = n
            yield array

    first = app.task(task_type="first")(lambda array: float(array[0]))
    same = first.map([array] * 50)
    assert len(writes) == 1
    changed = first.map(refilled(), chunk=2)
    run_inline(app.board, app.handlers())
    assert (same.results(0), changed.results(0)) == ([0] * 50, [0, 1, 2])


def test_the_files_go_with_their_last_task(app):
    frame = pd.DataFrame({"k": pd.Categorical(["a"])})  # its categories have a file of their own
    same = identity(app)
    jobs = [same.map([[np.ones(9999), frame]], job=name) for name in "ab"]
    run_inline(app.board, app.handlers())
    jobs[0].delete()
    assert_same(frame, jobs[1].results(0)[0][1])
    jobs[1].delete()
    app.board.prune(0)
    assert files(app, "npy") == files(app, "parquet") == []


def test_damage_is_found(app):
    handle = identity(app).submit(np.ones(9999))
    run_inline(app.board, app.handlers())
    assert app.board.check().ok
    (file,) = files(app, "npy")
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    assert not app.board.check().ok
    with pytest.raises(StorageError, match=file.name):
        handle.result(0)


def test_a_large_array_passes_without_copies(app):
    @app.task
    def total(array: np.ndarray) -> float:
        return float(array.sum())

    array = np.ones(25_000_000)
    tracemalloc.start()
    try:
        handle = total.submit(array)
        posting = tracemalloc.get_traced_memory()[1]
        run_inline(app.board, app.handlers())
        running = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert handle.result(0) == len(array)
    assert (posting < array.nbytes / 4, running < array.nbytes * 1.25) == (True, True)


SCRIPT = """
import sys, swarm
app = swarm.App("board")

@app.task
def count(values): return len(values)

@app.task
def months(n: int):
    import pandas as pd
    return pd.Series(pd.period_range("2030-01", periods=n, freq="M"))

with app.workers(processes=1):
    assert count.submit((b"a" * 9999, 2)).result() == 2
    assert not {"numpy", "pandas", "polars", "pyarrow"} & sys.modules.keys()
    print(months.submit(2).result().iloc[1])
"""


def test_a_library_is_imported_only_when_one_of_its_values_is_met(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    ran = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "2030-02\n"), ran.stderr


def test_embeddings_get_no_file_each(app):
    rows = np.random.default_rng(0).random((8, 3072))

    @app.task(batch=4)
    def embed(numbers: list[int]):
        return rows[numbers]

    job = embed.map(range(8))
    run_inline(app.board, app.handlers())
    assert np.array_equal(job.results(), rows)
    assert not files(app, "npy")


def test_records_share_an_array_that_all_inputs_took(app):
    @app.task
    def pick(at: int, table) -> int:
        return int(table[at])

    job = pick.map(range(3), itertools.repeat(np.arange(10_000)))
    run_inline(app.board, app.handlers())
    first, *others = (row["table"] for row in job.to_records())
    assert np.array_equal(first, np.arange(10_000))
    assert [each is first for each in others] == [True, True]
