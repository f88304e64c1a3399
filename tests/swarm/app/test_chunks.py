"""In a chunk each input keeps its own handle, result, failure and retries."""

import asyncio
import csv
import io
import json
import os
import random
import threading
import time
from itertools import repeat
from pathlib import Path

import pytest

import swarm
from swarm import (
    App,
    InvalidInput,
    RetryLater,
    StaleResults,
    TaskCancelled,
    TaskFailed,
    TaskStatus,
    TaskStuck,
    current_task,
)
from swarm._execution.outcomes import Deferral
from swarm._frontend import task_views
from swarm._operations import chunks as moving
from swarm._operations.holding import Ticket
from swarm._queries import job_rows
from swarm._rules import chunks
from swarm._storage import View, side_files
from swarm.app import chunking, mapping
from swarm.app.waiting import Wait
from swarm.plans import export_csv, export_jsonl
from swarm.task_board import store_of
from swarm.worker.supervisor import events
from tests.swarm.cli import driving


@pytest.fixture
def invert(app, calls):
    @app.task
    def invert(n: int) -> float:
        calls.append(n)
        return 1 / n

    return invert


def sizes(app):
    return [chunks.size_in(task.labels) for task in app.board.list_all()]


@pytest.mark.parametrize("name", ["j", None])
def test_inputs_share_tasks_and_keep_their_handles(app, invert, work, name):
    job = invert.map([1, 2, 4, 8, 2, 16, 32], job=name, chunk=3)
    assert (sizes(app), job.done()) == ([3, 3] if name else [3, 3, None], False)
    assert (job[1].arguments, job[1].task.status, job[1].task.labels) == ({"n": 2}, "PENDING", [])
    work()
    expected = [1, 0.5, 0.25, 0.125, 0.5, 0.0625, 0.03125]
    assert job.results() == [handle.result() for handle in job] == expected
    assert sorted(handle.result() for handle in job.as_completed()) == sorted(expected)
    assert [row["result"] for row in job.to_records()] == expected
    other = App(app.board.storage_path)
    assert other.handle(job[2].task_id).result() == 0.25
    assert other.job(job.name).results()[:4] == expected[:4]
    assert job.delete() == (6 if name else 7)


def test_an_input_that_raises_fails_and_retries_alone(app, invert, work, calls):
    job = invert.options(max_retries=1, retry_delay=0).map([1, 0, 2], job="j", chunk=10)
    work()
    assert calls == [1, 0, 2, 0]
    (failure,) = job.failures()
    assert (failure.task_id, "1 / n" in failure.traceback) == (job[1].task_id, True)
    assert (job[0].result(), job[2].result(), job[1].task.failures) == (1, 0.5, 2)
    with pytest.raises(TaskFailed, match="ZeroDivisionError"):
        job.results()
    assert [group.count for group in app.board.failures()] == [1]
    assert [handle.task_id for handle in app.job("j")] == [handle.task_id for handle in job]
    export_csv(app.board.iter_tasks(), file := io.StringIO())
    rows = [(r["payload.n"], r["status"]) for r in csv.DictReader(io.StringIO(file.getvalue()))]
    assert rows == [("1", "COMPLETED"), ("2", "COMPLETED"), ("0", "FAILED")]
    store = store_of(app.board)
    assert [row.result for row in job_rows.rows(store, "j")] == [1, 0.5, None]
    counts = store.read(lambda view: job_rows.counts(view, "j"))
    assert (counts[TaskStatus.COMPLETED], counts[TaskStatus.FAILED]) == (2, 1)


def test_an_input_in_a_chunk_is_found_by_its_id(app, invert, work, monkeypatch):
    monkeypatch.setenv("SWARM_BOARD", str(app.board.storage_path))
    job = invert.map([1, 2, 4], chunk=10)
    later = invert.submit(job[1])
    work()
    shown = driving.data("show", job[1].task_id)
    assert (shown["payload"], shown["result"]) == ({"n": 2}, 0.5)
    assert f"in the chunk '{job.name}-chunk-" in driving.swarm("show", job[1].task_id).out
    assert driving.refusal("show", f"{job.name}-3")[1] == "not_found"
    assert later.arguments["n"].result() == 0.5


def test_the_progress_bar_counts_inputs(invert, work, capfd):
    job = invert.map([1, 0, 2, 4], chunk=2)
    work()
    job.wait(progress=True)
    said = capfd.readouterr().err
    assert ("(1 failed)" in said, "4/4" in said) == (True, True)


@pytest.mark.parametrize("first", [None, 2, 100])
@pytest.mark.parametrize("second", [None, 3])
def test_resuming_is_by_input_whatever_the_chunks(invert, work, calls, first, second):
    invert.map([1, 2, 4, 8], job="j", chunk=first)
    work()
    job = invert.map([8, 1, 16, 2, 32], job="j", chunk=second)
    work()
    assert (calls, job.results()) == ([1, 2, 4, 8, 16, 32], [1 / 8, 1, 1 / 16, 1 / 2, 1 / 32])
    job = invert.map([8, 1], job="j", chunk=second, rerun=True)
    work()
    assert (sorted(calls[6:]), job.results()) == ([1, 8], [1 / 8, 1])


def test_only_the_input_whose_file_changed_runs_again(app, work, calls, tmp_path):
    @app.task
    def copy(path: Path, out: Path) -> str:
        calls.append(path.name)
        out.write_text(text := path.read_text())
        return text

    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_text("old")
    inputs = paths, [path.with_suffix(".out") for path in paths]
    copy.map(*inputs, job="j", chunk=10)
    work()
    paths[1].write_text("newer")
    with pytest.raises(StaleResults, match=r"1 of 3 .* the file '[^']*b' has changed\."):
        copy.map(*inputs, job="j", chunk=10)
    job = copy.map(*inputs, job="j", chunk=10, on_change="rerun")
    work()
    assert (job.results(), calls) == (["old", "newer", "old"], ["a", "b", "c", "b"])
    assert copy.map(*inputs, job="j", chunk=10).done()


def test_cancelling_and_dropping_take_single_inputs(invert, work, calls):
    job = invert.map([1, 2, 4, 8], job="j", chunk=10)
    assert (job[1].cancel(), job[1].cancel()) == (True, False)
    invert.options(priority=1).map([1, 2, 4], job="j", chunk=10, cancel_dropped=True)
    work()
    assert (calls, job[0].task.priority, job[0].cancel()) == ([1, 4], 1, False)
    assert [type(error) for error in job.failures()] == [TaskCancelled] * 2
    again = invert.map([1, 2, 4, 8], job="j", chunk=10, retry_failed=True)
    work()
    assert again.results() == job.results() == [1, 0.5, 0.25, 0.125]
    assert invert.map([1, 2, 3], chunk=2).cancel() == 3


def test_other_tasks_take_the_results_of_inputs_wherever_they_end(app, invert, work):
    @app.task
    def total(shares: list[float]) -> float:
        return sum(shares)

    @app.task
    def scale(n: float, by: float) -> float:
        return n * by

    job = invert.map([1, 0, 2], job="j", chunk=10)
    whole, stuck = total.submit([job[0], job[2]]), total.submit(job)
    each = scale.map(job, repeat(2), job="each", chunk=10)
    shared = scale.map([1, 2, 3], repeat(whole), job="shared", chunk=10)
    work()
    assert (each[2].result(), shared.results(), sizes(app).count(3)) == (1, [1.5, 3, 4.5], 1)
    with pytest.raises(TaskStuck, match=job[1].task_id):
        stuck.result()
    app.board.retry(job[1].task_id)
    app.board.mark_done(job[1].task_id, 4.0)
    work()
    assert (stuck.result(), each.results()) == (5.5, [2, 8, 1])
    assert scale.map(job, repeat(2), job="each", chunk=10).done()


@pytest.mark.parametrize("slice_seconds", [60, 0])
@pytest.mark.parametrize("name", [None, "j"])
def test_a_map_over_a_chunked_map_is_chunked(app, invert, work, monkeypatch, name, slice_seconds):
    monkeypatch.setattr(chunking, "_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(chunks, "SLICE_SECONDS", slice_seconds)
    batches = []

    @app.task(batch=4)
    def double(shares: list[float]) -> list[float]:
        batches.append(len(shares))
        return [2 * each for each in shares]

    numbers = [1, 2, 0, 4, 8, 16, 32, 64]
    first = invert.map(numbers, job=name, chunk=4)
    halve = app.task(task_type="halve")(lambda share: share / 2)
    last = halve.map(double.map(first, job=name and "doubled"), job=name and "last", chunk=4)
    assert sizes(app) == [4] * 6
    work()
    assert [handle.result() for handle in last if handle.done()] == [1 / n for n in numbers if n]
    assert not slice_seconds or sorted(batches) == [3, 4]
    with pytest.raises(TaskStuck, match=first[2].task_id):
        last.results()
    app.board.retry(first[2].task_id)
    app.board.mark_done(first[2].task_id, 5.0)
    work()
    assert last.results() == [1 / n if n else 5 for n in numbers]


def test_in_a_chunk_only_the_input_whose_upstream_changed_runs_again(app, work, calls, tmp_path):
    @app.task
    def shout(path: Path) -> Path:
        (made := path.with_suffix(".out")).write_text(path.read_text().upper())
        return made

    @app.task
    def read(path: Path) -> str:
        calls.append(path.stem)
        return path.read_text()

    @app.task
    def size(text: str) -> int:
        calls.append(text)
        return len(text)

    def run(is_at_once):
        first = shout.map(paths, job="first", chunk=10, on_change="rerun")
        is_at_once or work()
        texts = read.map(first, job="texts", chunk=10, on_change="rerun")
        is_at_once or work()
        job = size.map(texts, job="sizes", chunk=10)
        work()
        return job.results()

    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_text(path.name)
    assert run(True) == [1, 1, 1] == run(True)
    for path, text, is_at_once in [(paths[1], "bb", True), (paths[2], "ccc", False)]:
        calls.clear()
        path.write_text(text)
        sizes = run(is_at_once)
        assert calls == [path.name, text.upper()]
    assert (sizes, run(True), len(calls)) == ([1, 2, 3], [1, 2, 3], 2)


@pytest.mark.parametrize("slice_seconds", [60, 0])
def test_an_input_whose_upstream_runs_again_to_the_same_effect_stands(
    app, work, calls, tmp_path, monkeypatch, slice_seconds
):
    monkeypatch.setattr(chunking, "_SAMPLE_SECONDS", 0)
    values = iter([1, 2, 3, 4, 1, 20, 3, 4])
    draw = app.task(task_type="draw")(lambda _: next(values))

    @app.task
    def scale(n: int, path: Path) -> int:
        calls.append(n)
        path.with_suffix(".out").write_text("done")
        return n * int(path.read_text())

    def run(rerun, **options):
        drawn = draw.map(range(4), job="drawn", chunk=4, rerun=rerun)
        job = scale.map(drawn, paths, job="scaled", chunk=4, **options)
        work()
        return job.results()

    paths = [tmp_path / name for name in "abcd"]
    for path in paths:
        path.write_text("1")
    assert run(False) == [1, 2, 3, 4]
    monkeypatch.setattr(chunks, "SLICE_SECONDS", slice_seconds)
    assert (run(True), run(False), calls[4:]) == ([1, 20, 3, 4], [1, 20, 3, 4], [20])
    paths[2].write_text("10")
    with pytest.raises(StaleResults, match="1 of 4"):
        run(False)
    assert (run(False, on_change="rerun"), calls[5:]) == ([1, 20, 30, 4], [3])


def test_an_input_that_needs_its_task_or_is_put_off_leaves(app, work):
    @app.task
    def who(n: int) -> str:
        current_task().progress(0.5)
        if n == 2:
            raise RetryLater(3600)
        return current_task().task.task_id if n and not current_task().cancelled else "inside"

    job = who.map([0, 1, 2], chunk=10)
    work()
    assert (job[0].result(), job[1].result()) == ("inside", job[1].task_id)
    assert (job[2].task.failures, job[2].task.not_before > time.time() + 3000) == (0, True)


def test_an_input_with_a_step_or_a_question_leaves_and_keeps_its_own(app, work, calls):
    @app.step
    def draw() -> int:
        calls.append("draw")
        return len(calls)

    @app.task
    def play(n: int) -> str:
        return f"{draw()} {swarm.ask('Go on?')}" if n else "pass"

    job = play.map([1, 0, 2], chunk=10)
    work()
    assert (job[1].result(), job[0].task.hold_reason) == ("pass", "Go on?")
    for handle, answer in zip(job[::2], "ab", strict=True):
        app.board.resume(handle.task_id, answer)
    work()
    assert job.results() == ["1 a", "pass", "2 b"]


@pytest.mark.parametrize("name", ["j", None])
def test_a_task_maps_in_chunks_and_posts_them_once(app, invert, work, calls, name):
    @app.task(max_retries=1, retry_delay=0)
    def parent() -> float:
        total = sum(invert.map([1, 2, 4], job=name, chunk=2).results())
        assert current_task().task.failures
        return total

    handle = parent.submit()
    work()
    assert (handle.result(0), calls, sizes(app)) == (1.75, [1, 2, 4], [None, 2, None])


def test_a_slow_chunk_hands_on_the_rest(app, invert, work, calls, monkeypatch):
    monkeypatch.setattr(chunking, "_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(chunks, "SLICE_SECONDS", 0)
    job = invert.map([1, 2, 4], job="j", chunk=10)
    work()
    assert (sizes(app), calls, job.results()) == ([1, None, None], [1, 2, 4], [1, 0.5, 0.25])


def test_neighbours_end_while_an_input_hangs(app, work, monkeypatch):
    monkeypatch.setattr(chunking, "_LONG_CALL_SECONDS", 0.01)
    monkeypatch.setattr(Wait.step, "__defaults__", (0.01,))
    hanging, free, calls = threading.Event(), threading.Event(), []

    @app.task
    def step(n: int) -> int:
        calls.append(n)
        if n == 2:
            hanging.set()
            assert free.wait(60)
        return n

    job = step.map(range(5), job="j", chunk=10)
    (thread := threading.Thread(target=work)).start()
    assert hanging.wait(60)
    stream = job.as_completed(60)
    assert job[1].result(60) == 1
    work()
    assert {next(stream).result() for _ in range(4)} == {0, 1, 3, 4}
    free.set()
    thread.join()
    assert (next(stream), job.results(), sorted(calls)) == (job[2], *[list(range(5))] * 2)
    assert step.map(range(5), job="j").done()


@pytest.mark.slow
def test_an_input_that_kills_its_process_or_times_out_fails_alone(app):
    @app.task(timeout=0.5, max_lost_claims=1)
    def step(n: int) -> int:
        if n == 3:
            os._exit(1)
        if n == 13:
            threading.Event().wait()
        return n

    with app.workers(2, grace=0.1):
        job = step.map(range(20), chunk=10)
        errors = {row["n"]: row["error"] for row in job.to_records(60) if row["result"] != row["n"]}
    assert errors.keys() == {3, 13}
    assert ("lost its claim" in errors[3], errors[13]) == (
        True,
        "TimeoutError: timed out after 0.5 s",
    )


def test_a_chunk_that_was_cut_short_lets_every_input_leave(app, invert, work, calls):
    job = invert.map([1, 2], chunk=10)
    app.board.fail(app.board.claim_next("ada"), "MemoryError")
    work()
    assert (sizes(app), job.results(), job[0].task.failures) == ([0, None, None], [1, 0.5], 0)


def test_an_async_function_is_chunked_and_awaited(app, work):
    @app.task
    async def invert(n: int) -> float:
        return 1 / n

    async def main():
        return await job[2], await asyncio.gather(job[1], return_exceptions=True)

    job = invert.map([1, 0, 2], chunk=10)
    work()
    result, (error,) = asyncio.run(main())
    assert (result, type(error)) == (0.5, TaskFailed)


def test_large_inputs_make_smaller_chunks(app, invert, monkeypatch):
    monkeypatch.setattr(chunking, "_MAX_BYTES", 120)
    invert.map(range(4), job="j", chunk=4)
    assert sizes(app) == [2, 2]


def test_what_cannot_hold_for_a_chunk_is_refused(app, invert):
    with pytest.raises(InvalidInput, match="option resources"):
        invert.options(resources=["api"]).map([1], chunk=2)
    for chunk in (0, 1.5, 10**6):
        with pytest.raises(InvalidInput, match="chunk"):
            invert.map([1], chunk=chunk)
    assert app.board.list_all() == []


def test_a_slow_map_of_tiny_calls_suggests_chunks_once(invert, work, capsys, monkeypatch):
    monkeypatch.setattr(mapping, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(mapping, "_TINY_CALLS_A_SECOND", 1e-9)
    mapping._suggest_chunks.cache_clear()
    for chunk, expected in [(2, 0), (None, 1), (None, 0)]:
        job = invert.map([1, 2], chunk=chunk)
        work()
        job.wait()
        assert capsys.readouterr().err.count("chunk=1000") == expected


def test_a_batch_function_is_mapped_over_single_inputs(app, work, calls):
    @app.task(batch=2)
    def lengths(paths: list[Path], extras: list[int]) -> list[int]:
        calls.append([path.name for path in paths])
        return [len(path.name) // extra for path, extra in zip(paths, extras, strict=True)]

    paths = [Path(name) for name in ("a", "bb", "ccc", "dddd", "e")]
    job = lengths.map(paths, [1, 1, 0, 1, 1], job="j")
    one = lengths.submit(Path("ff"), 1)
    work()
    assert [row["result"] for row in job.to_records()] == [1, 2, None, 4, 1]
    assert calls == [["a", "bb"], ["ccc", "dddd"], ["e"], ["ff"], ["ccc"], ["dddd"]]
    assert (one.result(), lengths([Path("g")], [1])) == (2, [1])


def test_a_batch_may_return_an_array_and_must_return_one_for_each(app, work):
    numpy = pytest.importorskip("numpy")

    @app.task(batch=4)
    def embed(texts):
        return numpy.array([[len(text), 0] for text in texts if text], "float32")

    job = embed.map(["a", "bb", "ccc", ""], chunk=numpy.int64(2))
    work()
    assert (job[1].result().tolist(), job[2].result().dtype) == ([2, 0], "float32")
    assert "a batch of 1 gave 0 results" in job[3].exception().error

    @app.task(batch=4)
    def single(text: str): ...

    with pytest.raises(InvalidInput, match=r"annotate it as list\["):
        single.map(["a"])


@pytest.mark.parametrize("seed", range(5))
def test_any_history_of_maps_gives_each_input_its_own_result(app, work, seed, monkeypatch):
    chance, failing = random.Random(seed), set()
    monkeypatch.setattr(chunking, "_SAMPLE_SECONDS", 0)

    @app.task
    def triple(n: int) -> int:
        if n in failing:
            failing.discard(n)
            raise ValueError
        return 3 * n

    for _ in range(6):
        monkeypatch.setattr(chunks, "SLICE_SECONDS", chance.choice([0, 60]))
        numbers, size = chance.choices(range(20), k=12), chance.choice([None, 2, 5])
        job = triple.map(numbers, job="j", chunk=size, rerun=chance.random() < 0.3)
        failing.update(chance.sample(numbers, 2))
        chance.choice(job).cancel()
        if chance.random() < 0.7:
            work()
        failing.clear()
        job = triple.map(numbers, job="j", chunk=size, retry_failed=True)
        work()
        assert job.results(0) == [3 * n for n in numbers]
        assert len(list(job.as_completed(0))) == len(numbers)
        carried = [task.task_id for task in chunks.expanded(app.board.list_all())]
        assert len(carried) == len(set(carried))


def test_columns_are_not_taken_for_the_rows_of_a_batch(app, work):
    @app.task(batch=2)
    def rank(numbers):
        return [10 * n for n in numbers], [100 * n for n in numbers]

    job = rank.map([1, 2])
    work()
    assert ["gave a tuple" in each.error for each in job.failures()] == [True, True]


@pytest.mark.parametrize("chunk", [None, 2])
def test_an_export_has_the_results_that_lie_in_side_files(app, work, chunk, monkeypatch):
    monkeypatch.setattr(side_files, "_SURELY_SMALL", 10)
    monkeypatch.setattr(side_files, "MAX_INLINE_RESULT", 10)

    @app.task
    def repeated(letter: str) -> str:
        return letter * 20

    repeated.map(["a", "b"], chunk=chunk)
    work()
    assert list(app.board.storage_path.rglob("files/**/*.json"))
    export_csv(app.board.iter_tasks(), file := io.StringIO())
    rows = csv.DictReader(file.getvalue().splitlines())
    assert [row["result"] for row in rows] == ["a" * 20, "b" * 20]


@pytest.fixture
def parsed(monkeypatch):
    """The ids of the tasks that are read from the board."""
    ids, task = [], View.task

    def counting(view, task_id, *hint):
        ids.append(task_id)
        return task(view, task_id, *hint)

    monkeypatch.setattr(View, "task", counting)
    return ids


@pytest.mark.parametrize("chunk", [None, 10])
def test_records_read_a_result_that_all_inputs_took_once(app, work, parsed, chunk):
    @app.task
    def add(a: int, b: int) -> int:
        return a + b

    shared = add.submit(50, 50)
    job = add.map(range(20), repeat(shared), chunk=chunk)
    work()
    parsed.clear()
    assert job.to_records() == [
        {"a": a, "b": 100, "result": a + 100, "error": None} for a in range(20)
    ]
    assert parsed.count(shared.task_id) == 1


def test_handles_search_for_a_piece_of_a_split_chunk_once(app, invert, work, parsed):
    job = invert.map(range(1, 241), chunk=240)
    (chunk,) = app.board.list_all()
    ids = {handle.task_id for handle in job}
    store_of(app.board).write(lambda txn: moving.move_out(txn, chunk.task_id, ids, 20))
    work()
    parsed.clear()
    assert [handle.result() for handle in job] == [1 / n for n in range(1, 241)]
    assert len(parsed) < len(job)


@pytest.fixture
def negate(app, calls):
    @app.task
    def negate(x: float) -> float:
        calls.append(("negate", x))
        return -x

    return negate


@pytest.mark.parametrize("name", [None, "negated"])
def test_shuffled_handles_stay_in_chunks(app, invert, negate, work, name):
    pairs = list(enumerate(invert.map(range(1, 1201), chunk=300), 1))
    random.Random(0).shuffle(pairs)
    job = negate.map([handle for _, handle in pairs], job=name, chunk=300)
    assert sizes(app) == [300] * 8
    work()
    assert job.results() == [-1 / n for n, _ in pairs]


@pytest.mark.parametrize("most", [10_000, 2])
def test_a_stage_with_smaller_chunks_is_posted_in_order(app, invert, negate, monkeypatch, most):
    monkeypatch.setattr(chunking, "_MAX_GROUPS", most)
    job = negate.map(invert.map(range(2500), chunk=700), job="negated", chunk=300)
    assert list(app.job("negated")) == list(job)


def test_a_task_that_runs_again_does_not_repeat_a_map_whose_upstream_has_split(
    app, invert, negate, calls, work
):
    attempts = []

    @app.task(max_retries=1, retry_delay=0)
    def parent() -> list[float]:
        first = invert.map([1, 0, 2, 4, 5], job="inverses", chunk=5)
        if attempts:  # by now the input that fails is a task of its own
            first.wait()
        second = negate.map(first, chunk=5)
        if not attempts:
            attempts.append(first.wait())
            raise OSError
        return [handle.result() for handle in second[2:]]

    handle = parent.submit()
    work()
    assert handle.result(0) == [-0.5, -0.25, -0.2]
    assert calls.count(("negate", 0.5)) == 1


@pytest.mark.parametrize("chunk", [None, 3])
def test_records_say_what_keeps_a_stuck_input(invert, negate, work, chunk):
    first = invert.map([2, 0, 4], chunk=chunk)
    second = negate.map(first, chunk=chunk)
    third = negate.map(second, chunk=chunk)
    work()
    good, stuck, other = second.to_records()
    assert (good, other["result"]) == ({"x": 0.5, "result": -0.5, "error": None}, -0.25)
    assert isinstance(stuck["x"], TaskFailed)
    assert stuck["result"] is None
    assert first[1].task_id in stuck["error"]
    assert [row["x"] for row in third.to_records()] == [-0.5, second[1], -0.25]


def test_an_exported_input_has_the_stamp_of_its_own_file_only(app, work, tmp_path):
    @app.task
    def size(path: Path) -> int:
        return len(path.read_text())

    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_text("text")
    size.map(paths, job="sizes", chunk=3)
    work()
    export_jsonl(app.board.iter_tasks(), file := io.StringIO())
    stamps = [json.loads(line)["stamp"] for line in file.getvalue().splitlines()]
    assert [list(stamp["files"]) for stamp in stamps] == [[str(path)] for path in paths]


def test_a_list_reads_a_large_result_only_to_search_it(app, work, monkeypatch):
    @app.task
    def text(n: int) -> str:
        return "needle" + " " * n

    text.submit(9 * 2**20)
    work()
    read, whole = [], side_files.whole
    monkeypatch.setattr(side_files, "whole", lambda *args: read.append(1) or whole(*args))
    for search, reads in ((None, 0), ("needle", 1)):
        assert len(list(task_views.listing(app.board, search=search, whole=False))) == 1
        assert len(read) == reads


def test_a_chunk_that_gave_itself_back_is_no_cause_for_a_warning(app, invert, caplog):
    invert.map([1, 2], chunk=2)
    chunk = app.board.claim_next("worker")
    events.log_endings([(Ticket.of(chunk), Deferral())], [(False, chunk)], {}, 0)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
