"""`app.workers()` beside real libraries, in a script without a guard and in a Jupyter kernel."""

import gzip
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

SETUP = """
import atexit, contextlib, gzip, json, os, sqlite3, time
import numpy as np, scipy.stats, swarm
from pydantic import BaseModel
from sklearn.ensemble import HistGradientBoostingClassifier

@atexit.register
def hook():
    with open("hooks", "a") as file:
        file.write("ran\\n")

app, caller = swarm.App("board"), os.getpid()
client = {client}
generator, normal = np.random.default_rng(), scipy.stats.norm()
X = np.random.default_rng(0).random((2000, 5))

class Score(BaseModel):
    accuracy: float

@app.task
def fit(rate: float) -> Score:
    y = X[:, 0] > 0.5
    with client:
        model = HistGradientBoostingClassifier(learning_rate=rate, max_iter=5).fit(X, y)
    print("fitted", rate)
    return Score(accuracy=model.score(X, y))

@app.task
def draw(n: int) -> list[float]:
    return [float(normal.rvs()), generator.random(), np.random.rand()]

np.random.randn()  # which keeps a second number for the next call
expected = fit(0.1)  # OpenMP's threads start here
"""
WORK = """
with open("plain", "w") as plain, gzip.open("packed", "wt") as packed:
    for file in (plain, packed):
        file.write("header\\n")
    with app.workers(processes=2, max_tasks_per_process=1):
        same = fit.submit(0.1).result(timeout=90) == expected
        drawn = [draw.submit(n) for n in range(3)]
        numbers = [n for each in drawn for n in each.result(timeout=90)] + draw(0)
        for file in (plain, packed):
            file.write("row\\n")
print(json.dumps({"same": same, "distinct": len(set(numbers))}))
"""
POLARS = """
import polars as pl, sqlite3, swarm, threading
app, client = swarm.App("board"), CLIENT

@app.task
def total(n: int) -> int:
    frame = pl.DataFrame({"key": [i % 7 for i in range(n)], "value": range(n)})
    with client:
        return frame.group_by("key").sum()["value"].sum()

expected = total(100_000)  # Polars' threads start here
try:
    with app.workers(processes=1):
        print(total.submit(100_000).result(timeout=60) == expected)
except swarm.SwarmError as error:
    print(error)
"""
SETTINGS = """
import numpy as np, pandas as pd, sklearn, swarm, warnings
app = swarm.App("board")

@app.task
def settings() -> list:
    try:
        warnings.warn("careful")
    except UserWarning:
        output = sklearn.get_config()["transform_output"]
        return [np.geterr()["under"], pd.get_option("display.precision"), output]

np.seterr(all="raise")
pd.set_option("display.precision", 2)
sklearn.set_config(transform_output="pandas")
warnings.simplefilter("error", UserWarning)
with app.workers(processes=1, start_method="spawn"):
    print(*settings.submit().result(timeout=90))
"""
CALLS = [
    (
        "matplotlib",
        "matplotlib.use('svg'); matplotlib.rc('font', size=3)",
        "m.get_backend(), m.rcParams['font.size']",
        "svg 3.0",
    ),
    ("numpy", "numpy.set_printoptions(precision=1)", "m.ones(1) / 3", "[0.3]"),
    ("torch", "torch.set_default_dtype(torch.float64)", "m.ones(1).dtype", "torch.float64"),
    ("jax", "jax.config.update('jax_enable_x64', True)", "m.numpy.ones(1).dtype", "float64"),
]
LATE = """
import swarm
app = swarm.App("board")

@app.task
def show(library: str, expression: str) -> None:
    print(*eval(f"[{expression}]", {"m": __import__(library)}))

with app.workers(processes=1, start_method="spawn"):
    show.submit(%r, %r).result(timeout=90)
"""
OWN_CLIENT = """
import polars, sqlite3, swarm
app = swarm.App("board")

def connect():
    print("connected")
    return sqlite3.connect("db")

db = connect()
db.execute("pragma case_sensitive_like = 1")

@app.task
def is_like() -> int: return db.execute("select 'a' like 'A'").fetchone()[0]

with app.workers(processes=1):
    print(is_like.submit().result(timeout=60))
"""
CLIENT = """
import requests, swarm, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def log_message(self, *_): ...
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.path)))
        self.end_headers()
        self.wfile.write(self.path.encode())

server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
threading.Thread(target=server.serve_forever, daemon=True).start()
app, session, local = swarm.App("board"), requests.Session(), threading.local()
session.trust_env, url = False, f"http://127.0.0.1:{server.server_port}"

@app.task
def echo(n: int) -> int:
    local.n = n  # which cannot be pickled
    return int(session.get(f"{url}/{n}", timeout=10).text[1:])

echo(0)  # the session now keeps a connection
with app.workers(processes=4):
    print(echo.map(range(100)).results() == list(range(100)))
"""


def in_a_script(*cells):
    Path("script.py").write_text("".join(cells))
    command = [sys.executable, "-W", "error::DeprecationWarning", "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=110)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def in_a_notebook(*cells):
    """What the cells show."""
    shown = []

    def keep(message):
        assert message["msg_type"] != "error", "\n".join(message["content"]["traceback"])
        if message["msg_type"] == "stream":
            shown.append(message["content"]["text"])

    kernel, client = start_new_kernel()
    try:
        for cell in cells:
            client.execute_interactive(cell, output_hook=keep, timeout=110)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()
    return "".join(shown)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # so that there is a pool, whatever the machine
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.mark.parametrize("run", [in_a_script, in_a_notebook])
@pytest.mark.parametrize("client", ["contextlib.nullcontext()", "sqlite3.connect(':memory:')"])
def test_numpy_and_scikit_learn_with_and_without_a_client_that_cannot_be_pickled(run, client):
    *printed, last = run(SETUP.format(client=client), WORK).splitlines()
    assert printed == ["fitted 0.1"] * 2
    assert json.loads(last) == {"same": True, "distinct": 12}
    assert Path("plain").read_text() == "header\nrow\n"
    assert gzip.decompress(Path("packed").read_bytes()) == b"header\nrow\n"
    assert Path("hooks").read_text() == "ran\n"
    stored = (path.read_bytes() for path in Path("board").rglob("*") if path.is_file())
    assert not any(b"cloudpickle" in data for data in stored)


@pytest.mark.parametrize("run", [in_a_script, in_a_notebook])
def test_polars_works_in_a_task_after_it_has_worked_in_the_program(run):
    assert run(POLARS.replace("CLIENT", "threading.Lock()")) == "True\n"


@pytest.mark.parametrize("run", [in_a_script, in_a_notebook])
def test_a_scripts_own_client_is_made_once_and_keeps_its_state_beside_polars(run):
    assert run(OWN_CLIENT) == "connected\n0\n"


def test_a_modules_client_works_with_polars():
    Path("clients.py").write_text("import sqlite3; db = sqlite3.connect('db')")
    assert in_a_script("from clients import db", POLARS.replace("CLIENT", "db")) == "True\n"


def test_a_fork_that_hangs_in_polars_stops_the_workers_and_says_why():
    said = in_a_script(
        POLARS.replace("CLIENT", "open('out', 'w')").replace("with client", "if client")
    )
    assert "hangs in polars" in said
    assert "cannot go to a fresh process" in said


@pytest.mark.parametrize(("library", "setup", "expression", "expected"), CALLS)
def test_a_setting_holds_in_a_library_that_is_imported_late(library, setup, expression, expected):
    if not find_spec(library):
        pytest.skip(f"{library} is too large to install for this")
    assert (
        in_a_script(f"import {library}; {setup}", LATE % (library, expression)) == f"{expected}\n"
    )


def test_the_settings_of_libraries_reach_a_fresh_process():
    assert in_a_script(SETTINGS) == "raise 2 pandas\n"


def test_forks_do_not_get_each_others_http_replies():
    assert in_a_script(CLIENT) == "True\n"
