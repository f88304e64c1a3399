"""A named map reuses a result only while what made it stands."""

import functools
import importlib
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from swarm import App, InvalidInput, NotFound, StaleResults, Task, TaskFailed, current_task
from swarm._execution import file_states, stamps
from swarm.app import mapping
from swarm.app.changes.rules import Policy
from swarm.testing import run_inline

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts written bytes")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(stamps.Watch, "_left_alone", None)  # as in a new process


@pytest.fixture
def version(live_board, calls):
    """The function `scale` of a program that has been edited to use this factor."""

    def version(factor, **options):
        @App(live_board).task(**options)
        def scale(n: int) -> float:
            calls.append(n)
            return factor / n

        return scale

    return version


@pytest.fixture
def read(app, calls):
    @app.task
    def read(name) -> str:
        calls.append(name)
        return Path(name["in"][0] if isinstance(name, dict) else name).read_text().strip()

    return read


def run(job):
    run_inline(job._app.board, job._app.handlers())
    return job.results(0)


def write(**files):
    for name, text in files.items():
        Path(name).write_text(text)


def test_changed_code_stops_the_map_before_anything_is_posted(version, live_board, monkeypatch):
    monkeypatch.setattr(mapping, "_STEP", 1)
    run(version(8).map([1, 2], job="j"))
    with pytest.raises(StaleResults, match=r"2 of 2 .*factor has changed.*rerun.*keep") as caught:
        version(4).map([4, 1, 2], job="j")
    assert caught.value.task_ids == [task.task_id for task in live_board.list_all()]


def test_the_ways_on(version, calls, capsys):
    run(version(8).map([1, 2], job="j"))
    assert capsys.readouterr().err == ""
    assert run(version(4).map([1, 2, 4], job="j", on_change="keep")) == [8, 4, 1]
    assert capsys.readouterr().err == "swarm: j: reusing 2 of 3 results\n"
    assert run(version(4, on_change="rerun").map([1, 2, 4], job="j")) == [4, 2, 1]
    assert run(version(4).map([1, 2, 4, 8], job="j")) == [4, 2, 1, 0.5]
    assert sorted(calls) == [1, 1, 2, 2, 4, 8]
    run(version(4).map([1, 8], job="j", rerun=True))
    assert calls[6:] == [1, 8]
    with pytest.raises(InvalidInput, match="on_change must be"):
        version(4).map([1], job="j", on_change="ask")


def test_what_counts_is_the_code_that_ran(version, live_board):
    job = version(4).map([1], job="j")
    run_inline(live_board, version(8)._app.handlers())
    for read in (job.results, job[0].result, job.to_records):
        with pytest.raises(StaleResults, match="restart that worker"):
            read()
    assert version(4).map([1], job="j", on_change="keep").results(0) == [8]
    with pytest.raises(StaleResults, match="worker"):
        version(4).map([1], job="j")
    assert version(8).map([1], job="j").results(0) == [8]


def test_an_old_failure_says_so_and_runs_again_once_the_code_has_changed(version, calls):
    with pytest.raises(TaskFailed) as new:
        run(version(1).map([0], job="j"))
    with pytest.raises(TaskFailed, match=r"earlier run.*retry_failed=True") as old:
        run(version(1).map([0], job="j"))
    with pytest.raises(TaskFailed) as again:
        run(version(2).map([0], job="j"))
    assert [each.value.is_old for each in (new, old, again)] == [False, True, False]
    assert calls == [0, 0]


def test_a_failure_runs_again_once_its_file_is_there(read):
    with pytest.raises(TaskFailed, match="FileNotFoundError"):
        run(read.map(["a"], job="j"))
    write(a="1")
    assert run(read.map(["a"], job="j")) == ["1"]


@pytest.mark.parametrize("given", [str, Path, os.path.abspath, lambda name: {"in": [Path(name)]}])
def test_only_the_result_of_an_edited_file_is_stale(read, calls, given):
    write(a="1", b="2")
    inputs = [given("a"), given("b")]
    run(read.map(inputs, job="j"))
    times = os.stat("a")
    write(a="3", b="2")
    os.utime("a", ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(StaleResults, match=r"1 of 2 .* the file '.*a' has changed"):
        read.map(inputs, job="j")
    assert run(read.map(inputs, job="j", on_change="rerun")) == ["3", "2"]
    assert len(calls) == 3
    os.remove("b")
    with pytest.raises(StaleResults, match="b' has gone"):
        read.map(inputs, job="j")


def test_a_large_file_is_known_by_its_size_and_time(read, monkeypatch):
    monkeypatch.setattr(file_states, "MAX_HASHED_BYTES", 0)
    write(a="1")
    run(read.map(["a"], job="j"))
    os.chmod("a", 0o600)
    assert read.map(["a"], job="j").done()
    os.utime("a", (1, 1))
    with pytest.raises(StaleResults):
        read.map(["a"], job="j")


def test_what_the_job_writes_is_no_change(app, calls, capsys):
    @app.task
    def convert(n: int, out: Path, log: str, database: str) -> None:
        calls.append(n)
        out.write_text(str(n))
        if n == 2:
            with open(log, "a") as file:
                file.write("two\n")
            with closing(sqlite3.connect(database)) as connection:
                connection.execute("create table t (n)")

    def post(*numbers):
        outs, count = [Path(f"{n}.out") for n in numbers], len(numbers)
        return convert.map(numbers, outs, ["log"] * count, ["db"] * count, job="j")

    write(log="")
    run(post(1, 2, 3))
    write(log="rotated")
    os.remove("1.out")
    run(post(1, 3))
    assert calls == [1, 2, 3]
    assert "made again only with rerun=True: '1.out'\n" in capsys.readouterr().err


@pytest.mark.parametrize("chunk", [None, 5])
@pytest.mark.parametrize("consumes", [False, True])
def test_an_input_that_its_task_rewrote_or_removed_counts_as_it_was_left(app, chunk, consumes):
    @app.task
    def shout(path: Path) -> str:
        text = path.read_text().upper()
        path.unlink() if consumes else path.write_text(text + "!")
        return text

    def post(**options):
        return shout.map([Path("a"), Path("b")], job="j", chunk=chunk, **options)

    write(a="one", b="one")
    run(post())
    for text in ("two", "three"):
        assert post().done()
        write(b=text)
        with pytest.raises(StaleResults, match=r"1 of 2 .* 'b' has"):
            post()
        assert run(post(on_change="rerun")) == ["ONE", text.upper()]


def test_a_file_edited_while_a_task_reads_it_is_a_change(app, editor):
    write(a="old")
    edit = editor("a", "newer")

    @app.task
    def slow(path: Path) -> str:
        text = path.read_text()
        edit()
        return text

    assert run(slow.map([Path("a")], job="j")) == ["old"]
    with pytest.raises(StaleResults, match="'a' has changed"):
        slow.map([Path("a")], job="j")


@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize("text", ["start, more", "other"])
def test_a_shared_file_that_changed_under_an_interrupted_task(app, work, capsys, text, is_read):
    @app.task
    def step(n: int, log: str) -> None:
        if is_read:
            Path(log).read_text()

    write(log="start")
    job = step.map([1, 2], ["log"] * 2, job="j")
    killed = app.board.claim(job[1].task_id, "ada")
    work()
    write(log=text)
    app.board.release(killed)
    if is_read and text == "other":
        with pytest.raises(StaleResults):
            step.map([1, 2], ["log"] * 2, job="j")
    else:
        assert run(step.map([1, 2], ["log"] * 2, job="j")) == [None, None]
        assert ("'log' changed as it ran" in capsys.readouterr().err) is (text == "other")


@pytest.fixture
def pipeline(app, read, calls):
    @app.task
    def size(text: str) -> int:
        calls.append("size")
        return len(text)

    @app.task
    def double(n: int) -> int:
        calls.append("double")
        return 2 * n

    def pipeline(between=lambda: None):
        texts = read.map(["a", "b"], job="read", on_change="rerun")
        between()
        sizes = size.map(texts, job="size")
        between()
        calls_before = len(calls)
        return run(double.map(sizes, job="double")), calls_before

    return lambda *between: pipeline(*between)[0]


@pytest.mark.parametrize("stage_by_stage", [False, True])
def test_a_changed_result_runs_the_chain_again_as_far_as_it_matters(
    pipeline, work, calls, stage_by_stage
):
    between = [work] if stage_by_stage else []
    write(a="1", b="22")
    assert pipeline(*between) == [2, 4]
    for text, expected, ran in [
        ("333", [6, 4], ["a", "size", "double"]),
        ("444", [6, 4], ["a", "size"]),
        ("444\n", [6, 4], ["a"]),
        ("444\n", [6, 4], []),
    ]:
        calls.clear()
        write(a=text)
        assert (pipeline(*between), calls) == (expected, ran)


def test_a_task_that_is_running_on_an_old_result_is_taken_back(app, read, work):
    @app.task
    def shout(text: str) -> str:
        return text.upper()

    write(a="old")
    texts = read.map(["a"], job="read")
    work()
    running = app.board.claim(shout.map(texts, job="shout")[0].task_id, "ada")
    write(a="newer")
    job = shout.map(read.map(["a"], job="read", on_change="rerun"), job="shout")
    assert not app.board.complete(running, "OLD")
    assert run(job) == ["NEWER"]


@pytest.mark.parametrize("stage_by_stage", [False, True])
def test_a_file_that_a_result_names_is_part_of_that_result(app, read, work, stage_by_stage):
    @app.task
    def copy(path: Path) -> Path:
        Path("copy").write_text(path.read_text())
        return Path("copy")

    for text in ("old", "newer"):
        write(a=text)
        copies = copy.map([Path("a")], job="copy", on_change="rerun")
        if stage_by_stage:
            work()
        assert run(read.map(copies, job="read")) == [text]


def test_a_job_without_stamps_resumes_and_is_checked_from_then_on(version, live_board, calls):
    old = version(8).map([1], job="j")[0].task
    version(8)._app.job("j").delete()
    live_board.post(Task(task_id=old.task_id, task_type="scale", payload={"n": 1}, parent_id="j"))
    live_board.mark_done(old.task_id, 5.0)
    assert (run(version(8).map([1], job="j")), calls) == ([5], [])
    with pytest.raises(StaleResults):
        version(4).map([1], job="j")


def test_the_files_of_a_job_without_stamps_count_from_its_first_resume(app):
    @app.task
    def copy(name: str, out: str, log: str) -> str:
        text = Path(name).read_text()
        write(**{out: text, log: name})
        return text

    def post(names, **options):
        outs = [f"{name}.out" for name in names]
        return copy.map(names, outs, ["log"] * len(names), job="j", **options)

    write(a="1", b="2", c="3")
    for name in "abc":
        os.utime(name, (1, 1))
    tasks = [handle.task for handle in post(["a", "b", "c"])]
    app.job("j").delete()
    old = [Task(**task.model_dump(include={"task_id", "task_type", "payload"})) for task in tasks]
    app.board.post_many(task.model_copy(update={"parent_id": "j"}) for task in old[:2])
    run_inline(app.board, app.handlers())
    for name, task in [("a.out", old[0]), ("log", old[1])]:  # a file's clock is coarse
        os.utime(name, (app.board.get(task.task_id).finished_at - 1e-5,) * 2)
    app.board.post(old[2].model_copy(update={"parent_id": "j"}))
    assert run(post(["a"])) == ["1"]
    write(log="rotated")
    os.remove("a.out")
    assert post(["a", "b", "c"]).done()
    write(b="22", c="33")
    with pytest.raises(StaleResults, match=r"2 of 3 .* 'b', 'c' have changed"):
        post(["a", "b", "c"])
    assert run(post(["a", "b", "c"], on_change="rerun")) == ["1", "22", "33"]


def test_a_result_that_is_replaced_after_the_check_is_read_again(app, read):
    write(a="1")
    run(read.map(["a"], job="j"))
    job = read.map(["a"], job="j")
    app.board.reopen(job[0].task_id)
    app.board.mark_done(job[0].task_id, "by hand")
    assert job.results() == ["by hand"]


def test_pruning_leaves_a_job_that_a_map_has_taken_up(board, clock):
    @(app := App(board)).task
    def same(n: int) -> int:
        return n

    run(same.map([1, 2], job="j"))
    clock.advance(100)
    same.map([1, 2], job="j")
    assert board.prune(50).tasks == 0
    board.set_retention(50)
    handle = same.map([1, 2], job="j")[0]
    clock.advance(100)
    assert (board.prune(50).tasks, handle.result(), board.workers()) == (0, 1, [])
    del handle
    assert board.prune(50).tasks == 2
    with pytest.raises(NotFound):
        app.job("j")


def test_the_words_of_a_command_name_files(live_board):
    def run_command(argv, effect=lambda: None, **options):
        task = Task(task_id="t", task_type="task", argv=argv, parent_id="j", cwd=os.getcwd())
        mapping.post(live_board, "j", [("t", {}, task)], Policy(**options), mapping.Function())

        def handler(task):
            with stamps.stamping(current_task(), task.cwd):
                effect()

        return len(run_inline(live_board, {"task": handler}))

    write(script="1", data="1", other="1")
    argv = [sys.executable, "-u", "script", "--in=data", "cat 'other' >out"]
    assert run_command(argv, lambda: write(out="made")) == 1
    os.remove("out")
    with pytest.raises(StaleResults, match="'out' has gone"):
        run_command(argv, needs_outputs=True)
    for name in ("script", "data", "other"):
        write(**{name: "edited"}, out=name)
        with pytest.raises(StaleResults, match=f"the file '{name}' has changed.*--on-change rerun"):
            run_command(argv)
        assert (run_command(argv, on_change="rerun"), run_command(argv)) == (1, 0)
    run_command(argv, lambda: write(script="edited while it ran"), rerun=True)
    with pytest.raises(StaleResults, match="'script'"):
        run_command(argv)


def test_a_reduce_is_read_once_by_all_that_take_its_result(app, work, monkeypatch):
    from swarm._storage import View

    @app.task
    def total(values: list[int]) -> int:
        return sum(values)

    @app.task
    def share(n: int, whole: int) -> float:
        return n / whole

    whole = total.submit([1, 3])
    work()
    job, reads, load = share.map(range(10), [whole] * 10), [], View.task_at
    monkeypatch.setattr(
        View, "task_at", lambda view, row: reads.append(row.task_id) or load(view, row)
    )
    monkeypatch.setattr(
        app.board, "get", lambda key, get=app.board.get: reads.append(key) or get(key)
    )
    assert run(job)[2] == 0.5
    assert reads.count(whole.task_id) == 1


def test_a_fresh_process_has_the_same_code_as_its_caller(version, capsys):
    scale = version(8)
    with scale._app.workers(1):
        assert scale.map([1], job="j").results() == [8]
    assert scale.map([1], job="j").done()
    assert capsys.readouterr().err == "swarm: j: reusing 1 of 1 result\n"


@pytest.mark.parametrize("chunk", [None, 5])
def test_a_result_whose_file_was_overwritten_or_deleted_is_made_again(app, read, chunk):
    @app.task(on_change="rerun")
    def save(n: int, out: str) -> Path:
        Path(out).write_text(str(n))
        return Path(out)

    def pipeline(n):
        return run(read.map(save.map([n, 0], ["a", "b"], job="save", chunk=chunk), job="read"))

    assert [pipeline(n)[0] for n in (1, 2, 1, 2)] == ["1", "2", "1", "2"]
    os.remove("b")
    assert pipeline(2) == ["2", "0"]


def test_the_next_stage_may_consume_what_a_result_names(app):
    @app.task
    def save(n: int) -> str:
        Path(f"{n}.out").write_text(str(n))
        return f"{n}.out"

    @app.task
    def consume(name: str) -> None:
        os.remove(name)

    run(consume.map(save.map([1], job="save"), job="consume"))
    assert consume.map(save.map([1], job="save"), job="consume").done()


@pytest.mark.parametrize("through", ["database", "folder"])
def test_a_stage_that_ran_again_reaches_the_next_through_a_database_or_a_folder(
    app, calls, through
):
    @app.task(on_change="rerun")
    def load(source: Path, target: Path) -> Path | None:
        if target.is_dir():
            (target / "part").write_text(source.read_text())
            return target
        with closing(sqlite3.connect(target, isolation_level=None)) as database:
            database.execute("create table if not exists t (v)")
            database.execute("insert into t values (?)", [source.read_text()])
        return None

    @app.task
    def report(loaded: Path | None, target: Path, n: int) -> str:
        calls.append(n)
        if loaded:
            return (loaded / "part").read_text()
        with closing(sqlite3.connect(target, isolation_level=None)) as database:
            database.execute("insert into t values ('')")
            return database.execute("select max(v) from t").fetchone()[0]

    os.mkdir("folder")
    for text in ("1", "2", "2"):
        write(a=text)
        (loaded,) = load.map([Path("a")], [target := Path(through)], job="load")
        assert run(report.map([loaded] * 2, [target] * 2, [0, 1], job="report")) == [text] * 2
    assert len(calls) == 4


def test_a_default_and_a_databases_log_name_files(app):
    @app.task
    def count(database: str, rates: Path = Path("rates")) -> int:
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("select count(*) from t").fetchone()[0]

    write(rates="1")
    with closing(sqlite3.connect("db", isolation_level=None)) as writer:
        writer.executescript("pragma journal_mode=wal; create table t (v)")
        run(count.map(["db"], job="j"))
        assert count.map(["db"], job="j").done()
        writer.execute("insert into t values (1)")
        write(rates="2")
        with pytest.raises(StaleResults, match=r"(?=.*'db').*'rates'"):
            count.map(["db"], job="j")


def test_a_constant_names_a_file(app):
    rates = Path("rates")

    @app.task
    def price(n: int) -> int:
        return n * int(rates.read_text())

    write(rates="1")
    run(price.map([2], job="j"))
    write(rates="3")
    assert run(price.map([2], job="j", on_change="rerun")) == [6]


@pytest.mark.parametrize("chunk", [None, 5])
def test_a_folder_counts_by_its_files_unless_the_job_fills_it(app, chunk):
    @app.task
    def total(folder: Path, out: Path) -> int:
        (out / folder.name).write_text("done")
        return sum(int(path.read_text()) for path in folder.rglob("*.n"))

    def post(**options):
        return total.map([Path("a"), Path("b")], [Path("out")] * 2, job="j", chunk=chunk, **options)

    for folder in ("a/deep", "b", "out"):
        os.makedirs(folder)
    write(**{"a/deep/x.n": "1", "b/x.n": "2", "out/old": ""})
    assert run(post()) == [1, 2]
    write(**{"a/.hidden": "", "out/summary": ""})
    for edit, expected in [
        (lambda: write(**{"a/deep/x.n": "10"}), 10),
        (lambda: write(**{"a/y.n": "5"}), 15),
        (lambda: os.remove("a/deep/x.n"), 5),
    ]:
        assert post().done()
        edit()
        with pytest.raises(StaleResults, match=r"1 of 2 .* the folder 'a' has changed"):
            post()
        assert run(post(on_change="rerun")) == [expected, 2]


def test_a_folder_that_the_stage_before_goes_on_filling_is_no_change(app, read):
    @app.task
    def save(n: int, folder: Path) -> str:
        (folder / str(n)).write_text(str(n))
        return str(n)

    @app.task
    def load(name: str, folder: Path) -> str:
        return (folder / name).read_text()

    os.mkdir("out")
    for numbers in ([1], [1, 2], [1, 2, 3]):
        outs = [Path("out")] * len(numbers)
        names = save.map(numbers, outs, job="save")
        assert run(load.map(names, outs, job="load")) == list(map(str, numbers))


def test_a_large_folder_is_not_listed_for_every_task(app, monkeypatch):
    @app.task
    def look(n: int, folder: str) -> None: ...

    os.mkdir("d")
    write(**{"d/x": ""})
    listings, clock = [], iter(range(1, 10**6))
    monkeypatch.setattr(file_states, "_LARGE_FOLDER", 0)
    monkeypatch.setattr(file_states, "_files_in", lambda *_: listings.append(1) or [("x", 0, 0)])
    monkeypatch.setattr(file_states, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    run(look.map(range(40), ["d"] * 40, job="j"))
    assert look.map(range(40), ["d"] * 40, job="j").done()
    assert 0 < len(listings) < 20


@pytest.fixture
def editor():
    """Makes a function that has another process write a file, unseen by the task that calls it."""

    def editor(name, text):
        command = ["sh", "-c", 'read _; printf %s "$1" > "$0"', name, text]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        return lambda: (process.stdin.close(), process.stdout.read())

    with ExitStack() as stack:
        yield editor


@pytest.mark.parametrize("is_named", [False, True])
def test_an_older_worker_of_an_earlier_stage_is_noticed_by_the_last(live_board, is_named):
    def program(factor):
        app = App(live_board)

        @app.task
        def scale(n: int) -> int:
            return factor * n

        @app.task
        def size(n: int) -> int:
            return len(str(n))

        return app, scale, size

    def post(**options):
        sizes = size.map(scale.map([5], job="scale", **options), job="size")
        return size.map(sizes, job="last")[0] if is_named else size.submit(sizes[0])

    (app, scale, size), old = program(3), program(2)[0]
    last = post()
    run_inline(live_board, old.handlers())
    with pytest.raises(StaleResults, match=r"'scale' .* restart that worker"):
        last.result(0)
    last = post(on_change="rerun")
    run_inline(live_board, app.handlers())
    assert last.result(0) == 1


@pytest.mark.parametrize("chunk", [None, 5])
@pytest.mark.parametrize("way", ["bytes", "computed", "thread", "library"])
def test_a_file_counts_however_the_function_comes_by_it(app, calls, chunk, way):
    data, unseen = Path("data"), {}

    def text_of(name):
        if way == "library":
            return os.pread(unseen.setdefault(name, None), 9, 0).decode()
        with open(name if way == "bytes" else data / f"{name}.txt") as file:
            return file.read()

    @app.task
    def load(name) -> str:
        calls.append(name)
        if way != "thread":
            return text_of(name)
        with ThreadPoolExecutor() as pool:
            return pool.submit(text_of, name).result()

    def post(**options):
        return load.map(names, job="j", chunk=chunk, **options)

    names = {"bytes": [b"data/a.txt", b"data/b.txt"], "library": ["a.txt", "b.txt"]}.get(way, "ab")
    names = list(names)
    data.mkdir()
    write(**{"data/a.txt": "1", "data/b.txt": "2"})
    with open("data/a.txt") as a, open("data/b.txt") as b:
        unseen |= {"a.txt": a.fileno(), "b.txt": b.fileno()}
        assert run(post()) == ["1", "2"]
        write(**{"data/new.txt": ""})
        assert post().done()
        write(**{"data/b.txt": "22"})
        with pytest.raises(StaleResults, match=r"1 of 2 .* the file 'data/b.txt' has changed\."):
            post()
        assert (run(post(on_change="rerun")), len(calls)) == (["1", "22"], 3)


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_constants_folder_counts_whole_if_it_is_listed_or_read_unseen(app, is_listed):
    shelf = Path(f"shelf-{is_listed}")

    @app.task
    def count(n: int) -> int:
        return len(os.listdir(shelf)) if is_listed else os.path.getsize(shelf / (str(n) + ".bin"))

    shelf.mkdir()
    (shelf / "1.bin").write_text("x")
    assert run(count.map([1], job="j")) == [1]
    assert count.map([1], job="j").done()
    (shelf / "2.bin").touch()
    with pytest.raises(StaleResults, match=f"the folder '{shelf}' has changed"):
        count.map([1], job="j")


def test_scratch_files_and_caches_of_the_job_are_no_change(app):
    @app.task
    def work(n: int) -> None:
        subprocess.run(["sh", "-c", f"echo {n} > scratch.tmp; echo > {n}.part"], check=True)
        Path("scratch" + ".tmp").read_text()
        Path(f"{n}.part").read_text()
        cache = Path(f"cache{n % 2}")
        cache.write_text(cache.read_text() + "+" if cache.exists() else "")

    run(work.map(range(4), job="j"))
    os.remove("1.part")
    assert work.map(range(4), job="j").done()


def test_a_module_that_is_imported_by_a_computed_name_counts(app, monkeypatch):
    @app.task
    def apply(kind: str) -> int:
        return importlib.import_module(f"rule_of_{kind}").RATE

    monkeypatch.syspath_prepend(os.getcwd())
    write(**{"rule_of_tax.py": "RATE = 1"})
    assert run(apply.map(["tax"], job="j")) == [1]
    del sys.modules["rule_of_tax"]
    assert apply.map(["tax"], job="j").done()
    write(**{"rule_of_tax.py": "RATE = 20"})
    with pytest.raises(StaleResults, match=r"rule_of_tax\.py' has changed"):
        apply.map(["tax"], job="j")


@on_linux
@pytest.mark.parametrize(("text", "is_edit"), [("other", True), ("longer", True), ("start", False)])
def test_a_shared_file_that_changed_while_a_task_wrote_nothing_was_edited(
    app, editor, text, is_edit
):
    write(rates="start")
    edit = {2: editor("rates", text)}

    @app.task
    def price(n: int, rates: str) -> None:
        edit.pop(n, list)()

    job = price.map([1, 2, 3], ["rates"] * 3, job="j")
    run(job)
    with pytest.raises(StaleResults) if is_edit else nullcontext() as caught:
        price.map([1, 2, 3], ["rates"] * 3, job="j")
    assert not is_edit or caught.value.task_ids == [job[0].task_id, job[1].task_id]


@pytest.mark.parametrize("reads_first", [False, True])
@pytest.mark.parametrize("text", [b"other", b"longer"])
@on_linux
def test_a_shared_file_that_one_compiled_call_overwrote_is_no_change(app, text, reads_first):
    write(best="start")

    @app.task
    def trial(n: int, best: Path) -> None:
        if reads_first:
            best.read_text()
        if n == 2:
            os.pwrite(unseen, text, 0)

    unseen = os.open("best", os.O_WRONLY)
    run(trial.map([1, 2, 3], [Path("best")] * 3, job="j"))
    os.close(unseen)
    assert trial.map([1, 2, 3], [Path("best")] * 3, job="j").done()


@pytest.mark.parametrize("depth", [1, 2])
def test_a_later_stage_may_write_into_the_folder_that_an_earlier_one_read(app, depth):
    @app.task
    def find(folder: str) -> str:
        return min(os.listdir(folder))

    @app.task
    def same(name: str) -> str:
        return name

    @app.task
    def convert(name: str) -> None:
        Path(f"inbox/{name}.out").write_text("done")

    def post():
        names = find.map(["inbox"], job="find")
        return convert.map(same.map(names, job="same") if depth > 1 else names, job="convert")

    os.mkdir("inbox")
    write(**{"inbox/a": "1"})
    run(post())
    assert post().done()
    os.utime("inbox/a", (time.time() + 9,) * 2)
    with pytest.raises(StaleResults, match="the folder 'inbox' has changed"):
        post()


def test_a_killed_task_may_have_been_alone_in_overwriting_a_shared_file(app, work):
    interrupts = [KeyboardInterrupt]

    @app.task
    def trial(n: int, best: Path) -> None:
        if n == 2 and interrupts:
            best.write_text("2")
            raise interrupts.pop()

    write(best="none")
    trial.map([1, 2], [Path("best")] * 2, job="j")
    with pytest.raises(KeyboardInterrupt):
        work()
    assert run(trial.map([1, 2], [Path("best")] * 2, job="j")) == [None, None]


def test_a_worker_that_keeps_what_it_has_read_does_not_vouch_for_the_new_file(app):
    @functools.cache
    def rate():
        return int(Path("rate").read_text())

    @app.task
    def price(n: int) -> int:
        return n * rate()

    write(rate="1")
    run(price.map([1, 2], job="j"))
    write(rate="30")
    assert run(price.map([1, 2], job="j", on_change="rerun")) == [1, 2]
    with pytest.raises(StaleResults, match=r"2 of 2 .* 'rate' has changed"):
        price.map([1, 2], job="j")
    rate.cache_clear()
    assert run(price.map([1, 2], job="j", on_change="rerun")) == [30, 60]
    assert price.map([1, 2], job="j").done()


@pytest.mark.parametrize("chunk", [None, 5])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_cached_file_counts_for_the_calls_that_did_not_open_it(app, chunk, by_hand):
    known = {}

    @functools.cache
    def rate(region):
        return int(Path(region + ".rate").read_text())

    @app.task
    def price(n: int) -> int:
        if by_hand and "eu" not in known:
            known["eu"] = rate.__wrapped__("eu")
        return int(Path("own" + str(n)).read_text()) * (known["eu"] if by_hand else rate("eu"))

    def post(**options):
        return price.map([1, 2, 3], job="j", chunk=chunk, **options)

    write(own1="1", own2="2", own3="3", **{"eu.rate": "1"})
    run(post())
    write(own1="10")
    with pytest.raises(StaleResults, match=r"1 of 3 .* 'own1' has changed"):
        post()
    write(**{"eu.rate": "20"})
    run(post(on_change="rerun"))
    with pytest.raises(StaleResults, match=r"3 of 3 .* 'eu.rate' has changed"):
        post()
    known.clear(), rate.cache_clear()
    assert run(post(on_change="rerun")) == [200, 40, 60]
    assert post().done()


@pytest.mark.parametrize("chunk", [None, 5])
@pytest.mark.parametrize("way", ["testing", "trying", "constant"])
def test_an_optional_file_that_appears_is_a_change(app, chunk, way):
    def by_testing(n) -> bool:
        return os.path.exists(f"extra{n}.json")

    def by_trying(n) -> bool:
        try:
            return bool(Path("extra" + str(n)).with_suffix(".json").read_text())
        except Exception:
            return False

    def by_constant(n) -> bool:
        return Path("extra2.json").is_file() and n == 2

    has_extra, inputs = app.task(locals()[f"by_{way}"]), [1, 2, "long" * 99]
    assert run(has_extra.map(inputs, job="j", chunk=chunk)) == [False] * 3
    assert has_extra.map(inputs, job="j", chunk=chunk).done()
    write(**{"extra2.json": "1"})
    with pytest.raises(StaleResults, match="3 of 3" if way == "constant" else "1 of 3"):
        has_extra.map(inputs, job="j", chunk=chunk)
    assert run(has_extra.map(inputs, job="j", chunk=chunk, on_change="rerun"))[:2] == [False, True]


@pytest.mark.parametrize("chunk", [None, 5])
def test_an_output_that_a_task_first_tests_for_is_no_change(app, chunk):
    @app.task
    def make(n) -> None:
        for name in (f"out{n}.txt", "shared.txt"):
            if not os.path.exists(name):
                Path(f"part{n}.tmp").write_text("text")
                os.rename(f"part{n}.tmp", name)

    run(make.map([1, 2], job="j", chunk=chunk))
    assert make.map([1, 2], job="j", chunk=chunk).done()


@pytest.mark.parametrize("chunk", [None, 5])
@pytest.mark.parametrize("way", ["text", "path", "pattern", "argument"])
def test_a_file_that_is_read_unseen_counts_by_an_f_string_or_a_pattern(app, chunk, way):
    def by_text(n) -> int:
        return os.path.getsize(f"days/d{n}.csv")

    def by_path(n) -> int:
        return os.path.getsize(Path("days") / f"d{n}.csv")

    def by_pattern(n) -> int:
        return os.path.getsize("days/d*.csv".replace("*", str(n)))

    def by_argument(n) -> int:
        return os.path.getsize(n.replace("*", ""))

    size = app.task(locals()[f"by_{way}"])
    inputs = ["days/d1*.csv", "days/d2*.csv"] if way == "argument" else [1, 2]
    os.mkdir("days")
    write(**{"days/d1.csv": "1", "days/d2.csv": "2"})
    for name in ("days", "days/d1.csv", "days/d2.csv"):
        os.utime(name, (1, 1))
    assert run(size.map(inputs, job="j", chunk=chunk)) == [1, 1]
    write(**{"days/d2.csv": "22"})
    with pytest.raises(StaleResults, match="1 of 2" if way in ("text", "path") else "2 of 2"):
        size.map(inputs, job="j", chunk=chunk)
    assert run(size.map(inputs, job="j", chunk=chunk, on_change="rerun")) == [1, 2]


def test_an_edited_file_of_a_batch_runs_only_its_own_input_again(app):
    @app.task(batch=4)
    def sizes(paths: list[Path]) -> list[int]:
        return [len(path.read_text()) for path in paths]

    write(a="1", b="1", c="1")
    paths = list(map(Path, "abc"))
    run(sizes.map(paths, job="j"))
    write(b="22")
    with pytest.raises(StaleResults, match="1 of 3"):
        sizes.map(paths, job="j")


def test_another_file_of_the_same_size_and_times_is_a_change(monkeypatch):
    write(first="1", second="2")
    status = file_states.status_of("first")._replace(changed=1)
    state = file_states.state_of("first", status)
    monkeypatch.setattr(file_states, "status_of", lambda _: status._replace(node=status.node + 1))
    assert file_states.has_changed("second", state)
