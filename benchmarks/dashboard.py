"""The dashboard, on a board of 100,000 tasks.

The first screen is what a new page asks of a server that no page has visited: its files, its first
frame and its task list, without a browser's drawing. Then one process claims and completes tasks,
unsynced and as fast as it can, in turns with no page open and with five. Four of them read every
frame and refresh their list each second, as the page does; the fifth never reads its socket.

The table is that of a finished map of a million inputs, in chunks of 1,000, on a board of its own.
Its first screen is the page's, with the job's table, graph and tasks.
"""

import json
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlencode, urlsplit

from benchmarks.harness import boards
from benchmarks.harness.workers import Program, program
from benchmarks.measurement import Figure, Run, in_turns, require, timed, under
from swarm import App, TaskBoard

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

ROUNDS, READERS = 5, 4


@contextmanager
def prepare(run: Run) -> Iterator[Path]:
    folder = run.directory()
    with TaskBoard(folder, durability="process") as board:
        numbers = range(run.size(100_000, quick=10_000))
        boards.fill(board, (boards.task(n, parent_id=f"job-{n // 1000}") for n in numbers))
    yield folder


def measure(run: Run, folder: Path) -> Iterator[Figure]:
    command = ["swarm", "dashboard", "--board", str(folder)]
    with (
        program(command, run.directory()) as server,
        TaskBoard(folder, durability="process") as board,
    ):
        url = _address(server)
        yield Figure("First screen", 1000 * timed(lambda: _first_screen(url)), "ms", under(1000))
        loads = []

        def alone() -> float:
            began, cycles = time.perf_counter(), 0
            while (seconds := time.perf_counter() - began) < run.size(1.0, quick=0.05):
                boards.cycle_seconds(board, 50)
                cycles += 50
            return seconds / cycles

        def watched() -> float:
            with _five_pages(url):
                began, cpu = time.monotonic(), server.cpu_seconds()
                seconds = alone()
                loads.append(100 * (server.cpu_seconds() - cpu) / (time.monotonic() - began))
            return seconds

        seconds = in_turns({"alone": alone, "watched": watched}, ROUNDS)
        name = "Claim + complete with five pages open, against none"
        yield boards.cost_ratio(name, seconds["watched"], seconds["alone"], under(1.1))
        yield Figure.median("The dashboard's CPU meanwhile", loads, "% of a core")
        yield Figure("The dashboard's memory afterwards", server.megabytes(), "MB")
    yield from _table(run)


def square(n: int) -> int:
    return n * n


def _table(run: Run) -> Iterator[Figure]:
    folder, inputs = run.directory(), run.size(1_000_000, quick=3000)
    app = App(TaskBoard(folder, durability="process"))
    with app.board:
        function = app.task(square)
        with app.workers():
            function.map(range(inputs), job="squares", chunk=1000).wait()
    with program(["swarm", "dashboard", "--board", str(folder)], run.directory()) as server:
        url = _address(server)
        _get(url, "/static/main.js")  # the server has started

        def first_row(**query: str) -> list[str]:
            while (page := json.loads(_get(url, "/api/table", parent="squares", **query)))[
                "is_partial"
            ]:
                pass
            return [column["texts"][0] for column in page["columns"]]

        def first_screen() -> None:
            _first_screen(url, parent="squares")
            _get(url, "/api/graph", parent="squares")
            require(first_row() == ["0", "0"], "the table lacks its first row")

        def sort() -> None:
            last = [str(inputs - 1), str(square(inputs - 1))]
            require(first_row(sort="-result") == last, "the table is not sorted")

        def search() -> None:
            require(first_row(q="n=42") == ["42", "1764"], "the row is not found")

        def save() -> None:
            lines = _get(url, "/api/table.csv", parent="squares").count(b"\n")
            require(lines == 1 + inputs, "the CSV lacks rows")

        name = "A job of a million inputs: first screen, with its table"
        yield Figure(name, 1000 * timed(first_screen), "ms", under(500))
        for verb, work in {"sorted": sort, "searched": search, "saved as CSV": save}.items():
            yield Figure(f"The same table, {verb}", timed(work), "s")


def _address(server: Program) -> SplitResult:
    def printed() -> list[str]:
        return re.findall(r"(http://\S+)\n", server.log.read_text())

    server.wait_until(lambda: bool(printed()))
    return urlsplit(printed()[0])


def _get(url: SplitResult, path: str, **query: str) -> bytes:
    with closing(HTTPConnection(url.netloc)) as connection:
        connection.request("GET", f"{path}?{url.query}&{urlencode(query)}")
        response = connection.getresponse()
        require(response.status == 200, f"{path} answered {response.status}")
        return response.read()


@contextmanager
def _live(url: SplitResult) -> Iterator["ClientConnection"]:
    from websockets.sync.client import connect

    with connect(f"ws://{url.netloc}/api/live?{url.query}", proxy=None, max_size=None) as live:
        yield live


def _first_screen(url: SplitResult, **filters: str) -> None:
    _get(url, "/")
    for file in files("swarm.dashboard").joinpath("static").iterdir():
        _get(url, f"/static/{file.name}")
    with _live(url) as live:
        frame = json.loads(live.recv(60))
    require(frame["jobs"]["jobs"] and not frame["problem"], "the first frame is not whole")
    require(json.loads(_get(url, "/api/tasks", **filters))["tasks"], "the list is empty")


@contextmanager
def _five_pages(url: SplitResult) -> Iterator[None]:
    closed = threading.Event()

    def read(live: "ClientConnection") -> None:
        while not closed.is_set():
            _get(url, "/api/tasks")
            due = time.monotonic() + 1
            while not closed.is_set() and time.monotonic() < due:
                with suppress(TimeoutError):
                    live.recv(0.25)

    with ExitStack() as stack:
        stack.enter_context(_stalled(url))
        for live in [stack.enter_context(_live(url)) for _ in range(READERS)]:
            thread = threading.Thread(target=read, args=(live,))
            thread.start()
            stack.callback(thread.join)
        stack.callback(closed.set)
        yield


def _stalled(url: SplitResult) -> socket.socket:
    """A WebSocket that is opened, and never read again."""
    from websockets.client import ClientProtocol
    from websockets.uri import parse_uri

    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.connect((url.hostname, url.port))
    protocol = ClientProtocol(parse_uri(f"ws://{url.netloc}/api/live?{url.query}"))
    connection.sendall(protocol.connect().serialize())
    require(connection.recv(12) == b"HTTP/1.1 101", "the stalled page was refused")
    return connection
