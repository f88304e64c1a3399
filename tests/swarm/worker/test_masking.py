"""The values of a worker's secret variables reach no file of the board, and not its log."""

import base64
import os

import pytest

from swarm import App, RetryLater, SwarmAgent, Worker, ask, current_task
from swarm._util.secrets import mask
from swarm.testing import run_inline
from swarm.worker.logs import read_log
from swarm.worker.programs.input import as_prompt
from tests.swarm.worker.test_processes import start

SECRET = "sk-0123456789"


def stored(board):
    return b"".join(path.read_bytes() for path in board.storage_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("set_by", ["the worker", "the module", "the handler"])
def test_a_handlers_output_errors_notes_and_progress_are_masked(rig, monkeypatch, set_by):
    if set_by == "the worker":
        monkeypatch.setenv("API_KEY", SECRET)
    source = f"""
        import logging, os, swarm
        def load(by):
            if by == {set_by!r}:
                os.environ["API_KEY"] = "sk-" + "0123456789"
        load("the module")

        def handle(task):
            print("begun")
            load("the handler")
            key = os.environ["API_KEY"]
            print("print", key[:5], end="")
            print(key[5:])
            os.system("echo child $API_KEY")
            logging.warning("log %s", key)
            swarm.current_task().note(key)
            swarm.current_task().progress(0.5, key)
            raise RuntimeError("refused") from ValueError(key)
    """
    rig.post("t")
    worker = start(rig, source, "--drain")
    assert worker.wait() == 0
    lines = read_log(rig.board, "t").splitlines()
    assert [line.split()[-2:] for line in lines[1:]] == [
        [by, "***"] for by in ("print", "child", "log")
    ]
    assert "ValueError: ***" in rig.board.get("t").attempts[0].traceback
    assert SECRET.encode() not in stored(rig.board) + worker.log().encode()


def test_a_child_process_alone_cannot_print_a_secret_that_its_handler_loaded(rig):
    source = """
        import os
        def handle(task):
            os.environ["API_KEY"] = "sk-" + "0123456789"
            os.system("echo $API_KEY")
    """
    rig.post("t")
    assert start(rig, source, "--drain").wait() == 0
    assert read_log(rig.board, "t") == "***\n"


@pytest.mark.parametrize("error", [ValueError, RetryLater])
def test_an_agents_errors_and_progress_are_masked(rig, monkeypatch, error):
    def handler(task):
        current_task().progress(0.5, os.environ["API_KEY"])
        raise error(9) from OSError(os.environ["API_KEY"])

    monkeypatch.setenv("API_KEY", SECRET)
    rig.post("t")
    SwarmAgent("ada", rig.board, handlers={"t": handler}).work_cycle()
    assert b"OSError: ***" in stored(rig.board)
    assert SECRET.encode() not in stored(rig.board)


@pytest.mark.parametrize("padding", [0, 2_000_000])
@pytest.mark.parametrize("runtime", ["worker", "agent", "app"])
def test_a_result_that_holds_a_secret_is_refused_by_name(rig, monkeypatch, runtime, padding):
    def leak(task=None):
        return {"url": f"https://example.org/?key={os.environ['API_KEY']}" + " " * padding}

    monkeypatch.setenv("API_KEY", SECRET)
    if runtime == "app":
        app = App(rig.board)
        task_id = app.task(task_type="t")(leak).submit().task_id
        run_inline(rig.board, app.handlers())
    elif runtime == "agent":
        task_id = rig.post("t")
        run_inline(rig.board, {"t": leak})
    else:
        task_id = rig.post("t")
        Worker(rig.board, {"t": leak}, start_method="fork").run(drain=True)
    assert rig.outcomes(task_id) == ["failed"]
    assert "secret variable API_KEY" in rig.board.get(task_id).attempts[0].error
    assert SECRET.encode() not in stored(rig.board)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PGPASSWORD", "postgres"),
        ("DB_PASSWORD", "test123"),
        ("SORT_KEY", "created-at-2"),
        ("S3_KEY", "data/2024/input.csv"),
        ("TOKEN_URL", "https://example.org/token"),
        ("AWS_ACCESS_KEY_ID", "in-every-presigned-url"),
        ("PAD_TOKEN", "<|endoftext|>"),
        ("MY_SECRET", __file__),
    ],
)
def test_a_result_may_hold_what_is_not_surely_a_secret(rig, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    rig.post("t")
    assert run_inline(rig.board, {"t": lambda task: value})[0].result == value


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_a_secret_is_masked_in_base64(monkeypatch, user):
    monkeypatch.setenv("API_KEY", SECRET)
    before, after = mask(base64.b64encode(f"{user}{SECRET}".encode()).decode()).split("***")
    assert len(before) <= 2 * len(user)
    assert len(after.rstrip("=")) <= 1


def test_a_question_is_masked(rig, monkeypatch):
    monkeypatch.setenv("API_KEY", SECRET)
    rig.post("t")
    run_inline(rig.board, {rig.board.get("t").task_type: lambda task: ask(f"use {SECRET}?")})
    assert rig.board.get("t").hold_reason == "use ***?"
    assert SECRET.encode() not in stored(rig.board)


def test_a_coding_agents_prompt_is_masked(rig, monkeypatch):
    monkeypatch.setenv("API_KEY", SECRET)
    rig.board.mark_done(rig.post("t", "before"), f"found {SECRET}")
    rig.post("t", description=f"use {SECRET}", depends_on=["before"])
    prompt = as_prompt(rig.board, rig.board.claim_next("ada"))
    assert ("use ***" in prompt, "found ***" in prompt, SECRET in prompt) == (True, True, False)
