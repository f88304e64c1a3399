"""Files, pipes and connections that runners inherit from the program."""

import gzip
import lzma
import shelve
import socket
import tarfile
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import PIPE, Popen
from zipfile import ZipFile

import pytest

from swarm import Task, Worker


def outcome(board, handler, processes=1):
    task_id = board.post(Task(task_type="t"))
    Worker(board, {"t": handler}, processes=processes).run(drain=True)
    task = board.get(task_id)
    return task.attempts[0].error or task.result


@pytest.mark.parametrize("mode", ["rb", "r+b"])
def test_forks_do_not_share_their_place_in_a_file(live_board, tmp_path, mode):
    (path := tmp_path / "digits").write_bytes(b"0123456789")
    with path.open(mode, buffering=0) as file:
        file.seek(2)
        ids = [live_board.post(Task(task_type="t")) for _ in range(2)]
        handlers = {"t": lambda task: int(file.read(3))}
        Worker(live_board, handlers, max_tasks_per_process=1, start_method="fork").run(drain=True)
        assert [live_board.get(each).result for each in ids] == [234, 234]
        assert file.read(1) == b"2"


@pytest.mark.parametrize(("module", "mode", "row"), [(gzip, "wt", "row"), (lzma, "wb", b"row")])
def test_a_fork_cannot_write_to_the_programs_compressed_file(
    live_board, tmp_path, module, mode, row
):
    task_id = live_board.post(Task(task_type="t"))
    with module.open(tmp_path / "packed", mode) as file:
        write = file.write if mode == "wt" else lambda row: file.write(row)
        write(row)
        Worker(live_board, {"t": lambda task: write(row)}).run(drain=True)
    assert "compressed file" in live_board.get(task_id).attempts[0].error
    assert module.decompress((tmp_path / "packed").read_bytes()) == b"row"


def test_forks_do_not_share_a_tcp_connection(live_board):
    def has_peer(task):
        try:
            return connection.recv(1, socket.MSG_DONTWAIT) != b""
        except BlockingIOError:
            return True

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as connection,
    ):
        for processes in (1, 2):
            task_id = live_board.post(Task(task_type="t"))
            Worker(live_board, {"t": has_peer}, processes=processes).run(drain=True)
            assert live_board.get(task_id).result is (processes == 1)
        assert has_peer(None)


def test_a_fork_cannot_add_to_the_programs_archive(live_board, tmp_path):
    with ZipFile(tmp_path / "zip", "w") as zipped, tarfile.open(tmp_path / "tar", "w") as tar:
        zipped.writestr("first", "text")
        assert "an archive" in outcome(live_board, lambda task: zipped.writestr("second", ""))
        assert "an archive" in outcome(live_board, lambda task: tar.add(__file__))
    with ZipFile(tmp_path / "zip", "a") as zipped:
        assert zipped.namelist() == ["first"]
        assert outcome(live_board, lambda task: zipped.read("first").decode()) == "text"


def test_a_task_can_read_the_programs_shelf_but_not_change_it(live_board, tmp_path):
    with shelve.open(str(tmp_path / "shelf")) as shelf:
        shelf["a"] = 1
        shelf.sync()
        assert outcome(live_board, lambda task: shelf["a"]) == 1
        assert "a shelf" in outcome(live_board, lambda task: shelf.update(b=2))
        assert dict(shelf) == {"a": 1}


def test_only_a_single_runner_may_read_from_the_programs_helper(live_board):
    def echo(task):
        print("hello", file=helper.stdin, flush=True)
        return helper.stdout.readline()

    with Popen(["cat"], stdin=PIPE, stdout=PIPE, text=True) as helper:
        assert outcome(live_board, echo) == "hello\n"
        assert "each other's answers" in outcome(live_board, echo, processes=2)


def test_an_open_http_connection_works_in_forks_and_in_the_program(live_board):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    def get(task):
        connection.request("GET", "/")
        with connection.getresponse() as response:
            return response.status

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        connection = HTTPConnection(*server.server_address)
        assert [get(None), outcome(live_board, get, processes=2), get(None)] == [204] * 3
        connection.close()
        server.shutdown()
