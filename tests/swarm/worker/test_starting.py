"""Starting workers leaves the program as it was. tests/starting has real libraries."""

import decimal
import gzip
import json
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

from swarm import App, InvalidInput, InvalidState, Task, Worker
from swarm._queries import standstill
from swarm.app.changes import rebinding
from swarm.task_board import store_of
from swarm.worker.background import BackgroundWorker

# With a connection among its globals, a function cannot be pickled, and runners are forks.
CONNECTION = "sqlite3.connect(':memory:', check_same_thread=False)"
EITHER_WAY = pytest.mark.parametrize("client", ["threading.Lock()", CONNECTION])


def run_script(source, said=()):
    Path("script.py").write_text(dedent(source))
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, env={}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert [line.split(",")[0] for line in done.stderr.splitlines()] == list(said)
    return done.stdout


@EITHER_WAY
def test_a_script_without_a_guard_keeps_its_files_hooks_and_random_numbers(rig, client):
    output = run_script(f"""
        import atexit, contextlib, gzip, logging, os, pickle, random, sqlite3, threading, swarm

        print("begun")
        atexit.register(print, "hook")
        logging.basicConfig(filename="log", level="INFO", format="%(name)s %(message)s")
        app, client, numbers = swarm.App("board"), {client}, random.Random(1)

        class Model: ...

        @app.task
        def draw(n: int) -> float:
            with client:
                pickle.dumps(Model())
                logging.getLogger("mine").info("drawing %d", n)
                print("drawn")
                return numbers.random()

        with open("plain", "w") as plain, gzip.open("packed", "wt") as packed:
            for file in (plain, packed):
                file.write("header\\n")
            with app.workers(processes=2, max_tasks_per_process=1):
                drawn = [draw.submit(n) for n in range(4)]
                distinct = len({{numbers.random(), *(each.result() for each in drawn)}})
                for file in (plain, packed):
                    file.write(f"{{distinct}}\\n")
    """)
    assert output.split() == ["begun", *["drawn"] * 4, "hook"]
    assert Path("plain").read_bytes() == gzip.decompress(Path("packed").read_bytes())
    assert Path("plain").read_text() == "header\n5\n"
    logged = sorted(line for line in Path("log").read_text().splitlines() if "drawing" in line)
    assert logged == [f"mine drawing {n}" for n in range(4)]


@pytest.mark.slow
def test_an_imported_app_is_imported_again_and_keeps_the_board_that_it_was_given(rig):
    Path("jobs.py").write_text(
        dedent("""
        import os, threading, swarm
        app, client = swarm.App("first"), threading.Lock()
        os.environ["IMPORTER"] = str(os.getpid())

        @app.task
        def where() -> list:
            with client:
                return [os.environ["IMPORTER"] == str(os.getpid()), app.board.storage_path.name]
        """)
    )
    output = run_script("""
        import swarm, jobs
        jobs.app.board = swarm.TaskBoard("second")
        with jobs.app.workers(processes=1, start_method="spawn"):
            print(jobs.where.submit().result())
    """)
    assert output == "[True, 'second']\n"


@pytest.mark.slow
def test_a_module_that_starts_workers_as_it_is_imported_runs_once(rig):
    Path("jobs.py").write_text(
        dedent("""
        import swarm
        print("imported")
        app = swarm.App("board")

        @app.task
        def one() -> int: return 1

        with app.workers(processes=1):
            print(one.submit().result())
        """)
    )
    assert run_script("import jobs") == "imported\n1\n"


@pytest.mark.slow
def test_a_module_that_was_loaded_by_its_path_goes_on_working(rig):
    Path("elsewhere").mkdir()
    Path("elsewhere/plugin.py").write_text("def handle(task): return 1")
    rig.post("t")
    run_script(f"""
        import importlib.util, sys, swarm
        spec = importlib.util.spec_from_file_location("plugin", "elsewhere/plugin.py")
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        board = swarm.TaskBoard({str(rig.board.storage_path)!r})
        swarm.Worker(board, {{"t": plugin.handle}}).run(drain=True)
    """)
    assert rig.board.get("t").result == 1


def test_workers_do_not_keep_the_programs_pipes_open(live_board):
    app = App(live_board)
    app.task(task_type="one")(lambda: 1)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat, app.workers(processes=1):
        cat.stdin.close()
        assert cat.wait(30) == 0


def test_spawn_names_what_cannot_be_pickled_and_the_remedy(live_board):
    rows = (n for n in range(3))
    worker = Worker(live_board, {"t": lambda task: next(rows)}, start_method="spawn")
    with pytest.raises(InvalidInput, match=r"pickle 'generator'.*leave out start_method"):
        worker.run(drain=True)


@pytest.mark.slow
def test_what_cannot_be_unpickled_goes_on_working_unless_spawn_was_asked_for(live_board):
    class Client:
        def __reduce__(self):
            return int, ("no number",)

    app, client = App(live_board), Client()
    use = app.task(task_type="use")(lambda: bool(client))
    with app.workers(1):
        assert use.submit().result(60) is True
    use.submit()
    assert Worker(live_board, app.handlers()).run(drain=True) == 1
    with (
        pytest.raises(InvalidInput, match=r"no number.*leave out start_method"),
        app.workers(1, start_method="spawn"),
    ):
        use.submit().result(60)


@pytest.mark.slow
def test_cached_functions_of_a_script_reach_a_fresh_process(rig):
    output = run_script("""
        import functools, swarm
        app = swarm.App("board")

        @functools.cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @app.task
        def calls(n: int) -> list: return [fibonacci(n), fibonacci.cache_info().misses]

        with app.workers(processes=1, start_method="spawn"):
            print(calls.submit(20).result())
    """)
    assert output == "[6765, 21]\n"


@pytest.mark.slow
def test_sentinels_keep_their_identity_in_a_fresh_process(rig):
    Path("helper.py").write_text("NOTHING = object()")
    output = run_script("""
        import dataclasses, helper, swarm
        from helper import NOTHING
        app = swarm.App("board")

        @dataclasses.dataclass
        class Point:
            x: int

        @app.task
        def same(point: Point) -> list:
            default = dataclasses.fields(point)[0].default
            return [default is dataclasses.MISSING, NOTHING is helper.NOTHING]

        with app.workers(processes=1, start_method="spawn"):
            print(same.submit(Point(1)).result())
    """)
    assert output == "[True, True]\n"


CONFIG = """
import dataclasses, os, sqlite3, ssl, threading

@dataclasses.dataclass
class Settings:
    rate: float = 1.0

class Flags:
    DEBUG = False

class Client:
    def __init__(self): self.tls, self.key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), None

LIMIT = int(os.environ.get("LIMIT", 1))
DEFAULTS = CURRENT = dict(a=1)
WORDS = set("abcdefgh")
settings, client, lock, model = Settings(), Client(), threading.Lock(), None
holder = [settings]
db = sqlite3.connect(":memory:", check_same_thread=False)

def fetch(): return "real"
def with_default(given=DEFAULTS): return given

def load():
    global model
    model = {"weights": [1], "lock": threading.Lock(), "client": client}

def counter():
    seen = []
    return lambda *more: seen.extend(more) or seen
count = counter()
"""
JOBS = """
import config, csv, decimal, os, swarm, tarfile
from config import settings
os.environ["IMPORTER"] = str(os.getpid())
app = swarm.App("board")

@app.task
def read(expression: str) -> list:
    import late
    return [eval(expression), os.environ["IMPORTER"] == str(os.getpid())]
"""
# What the script does, what a task then evaluates, and its value.
COPIED = [
    ("config.LIMIT = 5", "config.LIMIT", 5),
    ("config.NEW = 2", "config.NEW", 2),
    ("config.CURRENT = {'b': 2}", "[config.DEFAULTS, config.CURRENT]", [{"a": 1}, {"b": 2}]),
    ("config.WORDS.add('z')", "len(config.WORDS)", 9),
    ("config.settings.rate = 3", "[settings.rate, config.holder[0] is settings]", [3, True]),
    ("config.Flags.DEBUG = True", "config.Flags.DEBUG", True),
    ("config.fetch = lambda: 'fake'", "config.fetch()", "fake"),
    ("config.load()", "config.model['client'] is config.client", True),
    ("config.count(1)", "config.count()", [1]),
    ("late.TABLE['k'] = 1", "late.TABLE", {"k": 1}),
    ("tarfile.ENCODING = 'ascii'", "tarfile.ENCODING", "ascii"),
    ("decimal.getcontext().prec = 3", "str(decimal.Decimal(1) / 3)", "0.333"),
    ("csv.field_size_limit(7)", "csv.field_size_limit()", 7),
]
NOT_COPIED = [
    ("config.client.key = 'k'", "config.client.key", "k"),
    ("config.model = config.Client()", "config.model is not None", True),
    ("config.DEFAULTS['a'] = 2", "config.with_default()", {"a": 2}),
    (
        "config.db.execute('create table t(x)')",
        "len(list(config.db.execute('select * from t')))",
        0,
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("cases", [COPIED, *([case] for case in NOT_COPIED)])
def test_what_the_script_changed_in_modules_holds_in_runners(rig, cases):
    for name, source in {"config": CONFIG, "jobs": JOBS, "late": "TABLE = dict()"}.items():
        Path(f"{name}.py").write_text(source)
    changes, expressions, values = zip(*cases, strict=True)
    output = run_script(f"""
        import config, csv, decimal, jobs, json, late, tarfile
        {"; ".join(changes)}
        with jobs.app.workers(processes=1):
            print(json.dumps(jobs.read.map({expressions}).results()))
    """)
    assert json.loads(output) == [[value, cases is COPIED] for value in values]


@pytest.mark.slow
def test_a_handler_given_by_name_sees_what_the_script_changed(rig):
    Path("config.py").write_text("OPTIONS = dict()")
    Path("jobs.py").write_text("import config\ndef handle(task): return config.OPTIONS")
    rig.post("t")
    run_script(f"""
        import swarm
        from config import OPTIONS
        OPTIONS["fast"] = True
        board = swarm.TaskBoard({str(rig.board.storage_path)!r})
        swarm.Worker(board, {{"t": "jobs:handle"}}).run(drain=True)
    """)
    assert rig.board.get("t").result == {"fast": True}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_imported_module_keeps_its_file_its_hook_and_its_random_numbers(rig, mode):
    Path("jobs.py").write_text(
        dedent(f"""
        import atexit, random, swarm
        app, numbers, out = swarm.App("board"), random.Random(1), open("out", "{mode}")
        atexit.register(print, "hook")

        @app.task
        def draw(n: int) -> float:
            out.write("row ")
            return numbers.random()
        """)
    )
    output = run_script("""
        import jobs
        print("header", file=jobs.out, flush=True)
        with jobs.app.workers(processes=1, max_tasks_per_process=1):
            print(len(set(jobs.draw.map([1, 2]).results())))
    """)
    assert output.split() == ["2", "hook"]
    assert Path("out").read_text().split() == ["header", "row", "row"]


@pytest.mark.slow
@EITHER_WAY
def test_each_call_sees_the_globals_as_they_were_when_it_was_posted(rig, client):
    Path("config.py").write_text("OFFSET = 0")
    source = f"""
        import config, sqlite3, swarm, threading
        app, client, SCALE, rows = swarm.App("board"), {client}, 1, [1]

        @app.task
        def work(n: int) -> int:
            with client:
                return n * SCALE + config.OFFSET + sum(rows)

        @app.task
        def delegate() -> int:
            return work.submit(2).result()

        with app.workers(processes=2):
            calls = []
            for SCALE, config.OFFSET in [(1, 0), (10, 0), (20, 0), (20, 5)]:
                calls.append(work.submit(2))
            rows += work.map([0]).results()
            calls.append(delegate.submit())
            rows.clear()
        print(*(each.result() for each in calls))
    """
    said = [f"swarm: the variable {name} has changed" for name in ("SCALE", "OFFSET", "rows")]
    assert run_script(source, said) == "3 21 41 46 52\n"


READER = """
import dataclasses, collections, enum, functools, logging, os, random, sqlite3, threading, types

@dataclasses.dataclass
class Model:
    rate: float = 1.0
    calls: int = 0
    def predict(self):
        self.calls += 1
        return self.rate * self.bias()
    @staticmethod
    def bias(): return BIAS[0]
    def set_rate(self, rate): self.rate = rate

class Flags: DEBUG = False
class Mode(enum.Flag): READ, WRITE = 1, 2

class Client:
    def __init__(self):
        super().__init__()
        self.db, self.key = sqlite3.connect(":memory:"), None

OPTIONS, ROWS, BIAS, CACHE, results = {"a": {"b": 1}}, [1], [1], {}, []
args, model, client, numbers = types.SimpleNamespace(n=1), Model(), Client(), random.Random()
lock, log, closed = threading.Lock(), logging.getLogger("reader"), [1]
chain, STATE, SCALE, calls = collections.ChainMap(), {"k": 2, "calls": 0}, 1, 0

@functools.cache
def helper():
    numbers = decimal.Decimal(make.weight) / 3, getattr(reader, "LATER", 0)
    return len(ROWS), len(chain), os.getenv("READER_MODE"), numbers

def make(closed):
    def work(given=[0]):
        global SCALE, calls
        SCALE = SCALE or 1
        calls += STATE["k"]
        STATE["calls"] += 1
        Client().__init__()
        with lock:
            CACHE[numbers.random()] = log.isEnabledFor(10), Mode.READ | Mode.WRITE
        return [OPTIONS, helper(), args, model.predict(), Flags.DEBUG, client.key, closed]
    return work
work, make.weight = make(closed), 1
"""


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("OPTIONS['a']['b'] = 2", "OPTIONS"),
        ("ROWS.append(2)", "ROWS"),
        ("ROWS = [2]", "ROWS"),
        ("chain['a'] = 1", "chain"),
        ("os.environ['READER_MODE'] = 'b'", "READER_MODE"),
        ("args.n = 2", "args"),
        ("OPTIONS['calls'] = 1", "OPTIONS"),
        ("STATE['k'] = 3", "STATE"),
        ("SCALE = 5", "SCALE"),
        ("client.db.execute('insert into t values (1)')", "client"),
        ("model.set_rate(2)", "model"),
        ("BIAS[0] = 2", "BIAS"),
        ("Flags.DEBUG = True", "DEBUG"),
        ("client.key = 'k'", "client"),
        ("helper = lambda: 0", "helper"),
        ("closed.clear()", "closed"),
        ("work.__defaults__[0][0] = 1", "a default of work"),
        ("len = max", "len"),
        ("make.weight = 2", "weight"),
        ("reader.LATER = 1", "LATER"),
        ("decimal.getcontext().prec = 3", "a setting of decimal"),
        ("os.chdir('..')", "the working directory"),
    ],
)
def test_a_list_a_dict_or_an_object_that_changes_is_noticed(change, name, monkeypatch, request):
    monkeypatch.setitem(sys.modules, "reader", module := ModuleType("reader"))
    module.__file__ = "reader.py"
    monkeypatch.setenv("READER_MODE", "a")
    monkeypatch.chdir(os.curdir)
    request.addfinalizer(partial(decimal.setcontext, decimal.getcontext().copy()))
    vars(module).update(decimal=decimal, reader=module)
    exec(READER, script := vars(module))
    constants = rebinding.Constants(script["work"])
    exec("results.append(work()); ROWS[:] = [1]; client.db.execute('create table t(x)')", script)
    assert constants.changed(is_submit=True) is None
    exec(change, script)
    assert constants.changed(is_submit=True) == name


def test_a_function_with_options_gets_the_change_too(tmp_path):
    app, scale = App(tmp_path / "board"), 1
    scaled = app.task(lambda: scale, task_type="scaled")
    with app.workers(1):
        scale = 2
        assert scaled.options(priority=1).submit().result() == 2


def test_a_callable_that_cannot_be_hashed_can_be_a_task(tmp_path):
    @dataclass
    class Scaler:
        by: int

        def __call__(self, n):
            return n * self.by

    app = App(tmp_path / "board")
    scaled = app.task(Scaler(2), task_type="scaled")
    with app.workers(1):
        assert scaled.submit(1).result() == 2


def test_a_change_is_refused_while_a_task_that_reads_it_is_put_off(tmp_path):
    app, model = App(tmp_path / "board"), "small"
    ask = app.task(lambda _: model, task_type="ask", resources=["api"])
    app.board.set_limit("api", rate="1/h")
    with app.workers(1):
        job = ask.map(range(2))
        model = "large"
        with pytest.raises(InvalidState, match=r"model has changed while task .* is put off"):
            ask.submit(0)
        app.board.remove_limit("api")
        assert job.results() == ["small", "small"]
        assert ask.submit(0).result() == "large"


@pytest.fixture
def all_data_is_large(monkeypatch):
    monkeypatch.setattr(rebinding, "_LARGE_SECONDS", 0)
    monkeypatch.setattr(rebinding, "_FREE_SECONDS", -1)


def test_a_run_of_submits_compares_large_data_only_at_its_ends(all_data_is_large):
    rows = [1]
    constants = rebinding.Constants(lambda: sum(rows))
    assert constants.changed(is_submit=True) is None
    rows.append(2)
    assert constants.changed(is_submit=True) is None
    assert constants.end_run() == "rows"
    assert constants.changed(is_submit=True) == "rows"
    rows = [3]
    assert constants.changed(is_submit=True) == "rows"


@pytest.mark.parametrize("then", ["result", "map", "end"])
def test_a_change_that_submits_passed_over_is_never_silent(all_data_is_large, tmp_path, then):
    app, rows = App(tmp_path / "board"), [1]

    @app.task
    def total(more: int) -> int:
        return sum(rows) + more

    with pytest.raises(InvalidState, match="rows was changed in place"), app.workers(1):
        assert [each.result() for each in [total.submit(0), total.submit(1)]] == [1, 2]
        rows.append(2)
        assert total.submit(0).result() == 3
        total.submit(0)
        rows.append(4)
        stale = total.submit(0)
        if then != "end":
            stale.result() if then == "result" else total.map([0])
            pytest.fail("nothing was raised")
    assert rows == [1, 2, 4]


@pytest.mark.slow
def test_a_modules_hook_flushes_what_tasks_have_buffered_in_a_runner(rig):
    Path("jobs.py").write_text(
        dedent("""
        import atexit, sqlite3, swarm
        app, rows, db = swarm.App("board"), [], sqlite3.connect("db")
        db.execute("create table if not exists t(x)")
        atexit.register(db.commit)
        other = sqlite3.connect("other")
        atexit.register(lambda: print("ended", *other.execute("select 1").fetchone()))

        def write():
            with open("out", "a") as file:
                file.writelines(rows)

        atexit.register(lambda: write())

        @app.task
        def keep(row: str):
            rows.append(row)
            db.execute("insert into t values (?)", [row])
        """)
    )
    output = run_script("""
        import jobs
        jobs.rows.append("p")
        with jobs.app.workers(processes=1):
            jobs.keep.map(list("abc")).results()
        print(*jobs.db.execute("select count(*) from t").fetchone())
    """)
    assert output == "3\nended 1\n"
    assert sorted(Path("out").read_text()) == list("abcp")


LIBRARY = """
import types
_mode, _options, _state = None, {"depth": 1}, types.SimpleNamespace(is_on=False)
def set_mode(mode):
    global _mode
    _mode = mode
def configure(**options): _options.update(options)
def enable(): _state.is_on = True
"""


@pytest.mark.slow
def test_what_a_librarys_setters_have_stored_holds_in_runners(rig):
    (library := Path("site-packages/library")).mkdir(parents=True)
    (library / "core.py").write_text(LIBRARY)
    (library / "__init__.py").write_text("from .core import *\nfrom .core import _options")
    output = run_script("""
        import sys
        sys.path.append("site-packages")
        import library, swarm
        app = swarm.App("board")

        @app.task
        def read(): return [library.core._mode, library._options, library.core._state.is_on]

        library.set_mode(["fancy"]), library.configure(depth=2), library.enable()
        with app.workers(processes=1, start_method="spawn"):
            print(read.submit().result())
    """)
    assert output == "[['fancy'], {'depth': 2}, True]\n"


def test_a_worker_that_is_importing_is_not_taken_for_a_missing_one(live_board, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")

    class Slow:
        def __reduce__(self):
            return Path.read_bytes, (gate,)

    slow = Slow()
    live_board.post(Task(task_type="t"))
    with BackgroundWorker(Worker(live_board, {"t": lambda task: bool(slow)})), open(gate, "w"):
        assert standstill.why(store_of(live_board)).kind == "starting"


def test_a_fork_does_not_wait_for_the_programs_threads(live_board):
    def handler(task):
        with lock, reentrant:
            return pool.submit(int, "7").result()

    lock, reentrant = threading.Lock(), threading.RLock()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: lock.acquire() and reentrant.acquire()).result()
        task_id = live_board.post(Task(task_type="t", timeout=20, max_retries=0))
        Worker(live_board, {"t": handler}).run(drain=True)
    assert live_board.get(task_id).result == 7


def test_a_wait_names_the_pause_of_the_only_worker(live_board):
    live_board.pause(agent_id="bob", reason="lunch")
    live_board.post(Task(task_type="t"))
    with BackgroundWorker(Worker(live_board, {"t": lambda task: 1}, agent_id="bob")) as worker:
        worker.wait_until_ready()
        cause = standstill.why(store_of(live_board))
    assert (cause.kind, "lunch" in cause.text) == ("pause", True)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_record_keeps_its_extras_and_its_traceback(live_board, caplog, method):
    def handler(task):
        try:
            json.loads("")
        except ValueError:
            logging.getLogger("mine").exception("of %s", "x", extra={"path": Path("a"), "n": [1]})
        return os.getpid()

    task_id = live_board.post(Task(task_type="t"))
    Worker(live_board, {"t": handler}, start_method=method).run(drain=True)
    [record] = caplog.records
    assert (record.getMessage(), record.path, record.n) == ("of x", "a", [1])
    assert record.process == live_board.get(task_id).result
    assert 'json.loads("")' in record.exc_text
