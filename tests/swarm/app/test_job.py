import itertools
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from swarm import (
    InvalidInput,
    InvalidState,
    NotFound,
    StorageError,
    SwarmCoordinator,
    TaskBoard,
    TaskFailed,
    TaskStatus,
    TaskStuck,
    WaitTimeout,
)
from swarm._storage import View, side_files
from swarm.app import mapping


@pytest.fixture
def invert(app, calls):
    @app.task
    def invert(n: float) -> float:
        calls.append(n)
        return 1 / n

    return invert


def test_a_named_job_runs_only_what_is_new(app, invert, work, calls):
    invert.map([1, 2, 4], job="j")
    work()
    job = invert.map([8, 4, 4, 1], job="j")
    work()
    assert calls == [1, 2, 4, 8]
    assert job.results() == [0.125, 0.25, 0.25, 1]
    assert sorted(h.arguments["n"] for h in job.as_completed()) == [1, 4, 4, 8]
    assert app.job("j").results() == [1, 0.5, 0.25, 0.125]


def test_jobs_do_not_share_tasks(invert, work, calls):
    for name in ("a b", "a/b", "A b", None, None):
        invert.map([1], job=name)
    invert.map([2, 2])
    work()
    assert calls == [1] * 5 + [2, 2]


def test_an_input_is_known_in_any_process_whatever_the_order_of_its_sets(tmp_path):
    script = (
        "import dataclasses, swarm; app = swarm.App('board')\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Word: name: str; letters: frozenset[str]\n"
        "@app.task\n"
        "def f(words: dict[str, set[Word]]): ...\n"
        "words = {Word(name, frozenset('abcdefgh')) for name in 'klmnop'}\n"
        "print(f.map([dict.fromkeys('wxyz', words)], job='j')[0].task_id)"
    )

    def task_id(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment
        )

    assert task_id("1") == task_id("2")


def test_the_id_of_an_input_never_changes(invert):
    assert invert.map([1.0], job="j")[0].task_id == "j-7432db0f100b38fb7545"


@pytest.mark.parametrize(
    "value", [7, -(2**70), 1e16, None, True, 'a"\\/\n\x00\x1f', "\x7f", "é", [1]]
)
def test_the_quick_way_to_an_id_gives_the_same(value):
    for identity in ({"n": value}, {"z": value, "é": 1}, {"z": value, "a": ""}, {}):
        assert mapping.ids_in("j é", "f")(identity) == "j-" + mapping.digest("j é", "f", identity)


def test_failures_are_run_again_only_on_request(invert, work, calls):
    job = invert.map([1, 0], job="j")
    work()
    with pytest.raises(TaskFailed, match="division"):
        job.results()
    assert [error.task_id for error in job.failures()] == [job[1].task_id]
    assert invert.map([1, 0], job="j").done()
    assert not invert.map([1, 0], job="j", retry_failed=True).done()
    work()
    assert calls == [1, 0, 0]


def test_what_is_yet_to_run_takes_the_options_of_the_latest_call(app, invert, work):
    first = invert.options(timeout=1, priority=3)
    first.map([1, 0], job="j")
    work()
    first.map([2, 4], job="j")
    invert.options(timeout=60, resources=["gpu"]).map([1, 0, 2], job="j", retry_failed=True)
    options = [(task.timeout, task.resources, task.priority) for task in app.board.list_all()]
    assert options == [(1, [], 3), (60, ["gpu"], 3), (60, ["gpu"], 3), (1, [], 3)]


def test_dropped_inputs_are_cancelled_on_request(invert, work, calls):
    invert.map([1, 2], job="j")
    invert.map([2, 4], job="j", cancel_dropped=True)
    work()
    assert calls == [2, 4]


def test_an_empty_map_is_a_finished_job(app, invert, work):
    @app.task
    def total(shares: list[float]) -> float:
        return sum(shares)

    for job in (invert.map([]), invert.map([], job="j"), app.job("j")):
        assert (job.done(), job.results(), list(job.as_completed())) == (True, [], [])
    handle = total.submit(job)
    work()
    assert handle.result() == 0
    with pytest.raises(NotFound):
        app.job("J")


def test_several_iterables_give_several_arguments(app, work):
    @app.task
    def power(base: int, exponent: int) -> int:
        return base**exponent

    job = power.map([2, 3], itertools.repeat(2))
    work()
    assert job.results() == [4, 9]
    for inputs in (([1, 2], [1]), ("12", "34"), (1, 2)):
        with pytest.raises(InvalidInput):
            power.map(*inputs)


def test_a_bad_input_leaves_no_nameless_work_behind(app, invert, monkeypatch):
    monkeypatch.setattr("swarm.app.mapping._STEP", 2)
    with pytest.raises(InvalidInput):
        invert.map([1, 2, 3, "x"])
    assert [task.status for task in app.board.list_all()] == [TaskStatus.CANCELLED] * 2


def test_what_has_ended_comes_first_and_stuck_tasks_last(app, invert):
    board, job = app.board, invert.map([1, 2, 3, 4])
    board.complete(board.claim(job[2].task_id, "ada"), 0.3)
    board.hold(job[0].task_id, "Why?")
    stream = job.as_completed()
    assert next(stream) == job[2]
    board.complete(board.claim(job[3].task_id, "ada"), 0.25)
    assert next(stream) == job[3]
    job[1].cancel()
    assert next(stream) == job[1]
    with pytest.raises(TaskStuck, match="Why"):
        next(stream)


def test_a_job_times_out_and_can_be_cancelled(invert):
    job = invert.map([1, 2])
    with pytest.raises(WaitTimeout):
        job.results(timeout=0)
    assert (job.cancel(), job.done()) == (2, True)


def test_streaming_looks_each_task_up_a_few_times(app, invert, monkeypatch):
    board, job, looked_up, row = app.board, invert.map(range(1, 201)), [], View.row
    stream = job.as_completed()
    monkeypatch.setattr(View, "row", lambda view, key: looked_up.append(key) or row(view, key))
    for handle in reversed(list(job)):
        board.cancel(handle.task_id)
        assert next(stream) == handle
    assert len(looked_up) <= 4 * len(job)


@pytest.mark.parametrize("shell", ["TerminalInteractiveShell", "ZMQInteractiveShell"])
def test_the_progress_bar_counts_on_stderr_in_a_notebook_too(
    invert, work, capfd, monkeypatch, shell
):
    monkeypatch.setattr("builtins.get_ipython", type(shell, (), {}), raising=False)
    job = invert.map([1, 0, 2], job="[red]j")
    work()
    job.wait(progress=True)
    out, err = capfd.readouterr()
    assert (out, "[red]j (1 failed)" in err, "3/3" in err) == ("", True, True)


def test_a_slice_of_a_job_is_a_list_of_its_handles(invert, work):
    job = invert.map([1, 2, 4, 8])
    work()
    assert [handle.result() for handle in job[1:3]] == [0.5, 0.25]
    assert (job[::-1], job[9:]) == (list(job)[::-1], [])


@pytest.mark.parametrize("name", ["j", None])
def test_a_map_says_which_input_is_bad(invert, name):
    with pytest.raises(InvalidInput, match="index 2, 'x': the argument n of invert"):
        invert.map([1, 2, "x", 4], job=name)


def test_a_stream_that_is_left_and_resumed_loses_nothing(invert, work):
    job = invert.map(range(1, 8))
    work()
    stream = job.as_completed()
    assert [next(stream), *itertools.islice(stream, 2), next(stream), *stream] == list(job)


def test_a_stream_that_has_raised_does_not_pass_for_finished(invert, work):
    job = invert.map([1])
    stream = job.as_completed(timeout=0)
    with pytest.raises(WaitTimeout):
        next(stream)
    work()
    assert next(stream) == job[0]


def test_records_have_arguments_results_and_errors(app, invert, work):
    @app.task
    def label(result: float, path: Path) -> str:
        return f"{path}: {result}"

    job = invert.map([2.0, 0.0])
    labels = label.map(job[:1], [Path("a")])
    work()
    assert job.to_records() == [
        {"n": 2, "result": 0.5, "error": None},
        {"n": 0, "result": None, "error": job.failures()[0].error},
    ]
    assert labels.to_records() == [
        {"result_": 0.5, "path": Path("a"), "result": "a: 0.5", "error": None}
    ]


def test_deleting_a_job_frees_its_files_unless_a_task_needs_them(app, work):
    @app.task
    def blob(size: int) -> bytes:
        return b"x" * size

    @app.task
    def count(blobs: list[bytes]) -> int:
        return len(blobs)

    def space():
        return sum(path.stat().st_size for path in app.board.storage_path.rglob("*"))

    job = blob.map([1, 2_000_000], job="j")
    total = count.submit(job)
    with pytest.raises(InvalidState, match=f"'{total.task_id}' still needs"):
        job.delete()
    work()
    blob.map([3], job="j")
    before = space()
    assert (job.delete(), [task.result for task in app.board.list_all()]) == (3, [2])
    assert (before - space() > 1_900_000, app.board.check().ok) == (True, True)
    with pytest.raises(NotFound):
        app.job("j")


def journal_of(board):
    return sorted((board.storage_path / ".board/journal").iterdir())


@pytest.mark.parametrize("name", ["j", None])
def test_deleting_a_job_frees_its_journal_and_keeps_the_history_of_others(
    app, work, name, monkeypatch
):
    monkeypatch.setattr("swarm._storage.commit.committer.SEGMENT_BYTES", 300_000)
    size = app.task(task_type="size")(lambda text: len(text))
    board = app.board

    def space():
        return sum(path.stat().st_size for path in journal_of(board))

    other = size.submit("kept")
    work()
    history, after = board.history(other.task_id), []
    for _ in range(3):
        job = size.map((f"{n:010000}" for n in range(400)), job=name, chunk=20)
        work()
        assert (space() > 4_000_000, job.delete()) == (True, 400)
        after.append(space())
    assert after[2] < after[0] + 20_000  # the first job shares a segment with the other task
    assert job.delete() == 0
    shutil.rmtree(board.storage_path / ".board/index")
    with TaskBoard(board.storage_path) as rebuilt:
        assert [task.result for task in rebuilt.list_all()] == [4]
        assert (rebuilt.history(other.task_id), rebuilt.check().ok) == (history, True)


def test_a_damaged_large_result_hides_no_other_task(app, work, monkeypatch):
    monkeypatch.setattr(side_files, "_SURELY_SMALL", 1000)
    monkeypatch.setattr(side_files, "MAX_INLINE_RESULT", 1000)
    job = app.task(task_type="letters")(lambda count: "a" * count).map([1, 100_000], job="j")
    work()
    (file,) = app.board.storage_path.rglob("files/**/*.json")
    file.unlink()
    sound, damaged = app.board.list_all()
    assert sound.result == "a" and f"the result of {job[1].task_id!r} is lost" in repr(damaged)
    reduce = partial(SwarmCoordinator(app.board).reduce, "j", "first")
    for read in (job.results, job[1].result, partial(app.board.get_results_by_parent, "j"), reduce):
        with pytest.raises(StorageError, match="is missing"):
            read()
