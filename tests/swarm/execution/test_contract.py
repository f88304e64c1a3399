"""The same handlers, under every runtime, have the same outcomes."""

import asyncio
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, Protocol, TypedDict

import pytest
from pydantic import BaseModel, Field, field_serializer

from swarm import (
    FinalError,
    InvalidInput,
    LockTimeout,
    RetryLater,
    StopWorker,
    SwarmAgent,
    Task,
    Worker,
    current_task,
)
from swarm._execution.working_directory import _unshare_directory
from swarm.testing import run_inline


def under_a_worker(board, handlers, concurrency=1):
    Worker(board, handlers, start_method="fork", concurrency=concurrency).run(drain=True)


def under_an_agent(board, handlers):
    with SwarmAgent("ada", board, handlers=handlers) as agent:
        while agent.work_cycle():
            pass


@pytest.fixture(
    params=[under_a_worker, partial(under_a_worker, concurrency=2), under_an_agent, run_inline],
    ids=["worker", "concurrent worker", "agent", "inline"],
)
def run(request, live_board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(request.param, live_board)


class Invoice(BaseModel):
    total_cents: int = Field(0, alias="totalCents")


class Unserializable(BaseModel):
    number: int = 0

    @field_serializer("number")
    def _refuse(self, _):
        raise ValueError("not today")


class Unprintable(Exception):
    def __str__(self):
        return self.missing


class Unreadable(Exception):
    def __getattr__(self, name):
        raise KeyError(name)

    def __len__(self):
        return 0


def raising(error):
    def handler(task):
        raise error

    return handler


def raising_once(error):
    def handler(task):
        if not task.attempts:
            raise error

    return handler


def awaited(handler):
    async def coroutine(task):
        await asyncio.sleep(0)
        return handler(task)

    return coroutine


def typed(invoice: Invoice):
    return invoice


def following_up(task):
    current_task().follow_up(Task(task_type="none", depends_on=["nowhere"]))


DONE, FAILED_TWICE, PUT_OFF = ["completed"], ["failed", "failed"], ["released", "completed"]
# For each handler, given one retry: its attempts, and its result or the start of its error.
CASES = {
    "returns": (lambda task: {"a": (1, None)}, DONE, {"a": [1, None]}),
    "returns a model": (lambda task: Invoice(totalCents=5), DONE, {"totalCents": 5}),
    "raises": (raising(ValueError("no")), FAILED_TWICE, "ValueError: no"),
    "raises once": (raising_once(ValueError()), ["failed", "completed"], None),
    "is final": (raising(FinalError("never")), ["failed"], "FinalError: never"),
    "asks for later": (raising_once(RetryLater()), PUT_OFF, None),
    "meets a busy board": (raising_once(LockTimeout("busy")), PUT_OFF, None),
    "meets one in a group": (raising_once(ExceptionGroup("", [LockTimeout()])), PUT_OFF, None),
    "raises a mixed group": (
        raising(ExceptionGroup("two", [LockTimeout(), ValueError()])),
        FAILED_TWICE,
        "ExceptionGroup: two",
    ),
    "exits": (lambda task: sys.exit(3), FAILED_TWICE, "SystemExit: 3"),
    "cancels itself": (raising(asyncio.CancelledError()), FAILED_TWICE, "CancelledError"),
    "cannot be printed": (raising(Unprintable()), FAILED_TWICE, "Unprintable: <its __str__"),
    "cannot be inspected": (raising(Unreadable("odd")), FAILED_TWICE, "Unreadable: odd"),
    "returns a set": (lambda task: {1}, FAILED_TWICE, "InvalidInput: the result holds a set"),
    "cannot be dumped": (lambda task: Unserializable(), FAILED_TWICE, "PydanticSerializationError"),
    "follows up badly": (following_up, FAILED_TWICE, "DependencyError"),
}


@pytest.mark.parametrize("wrap", [lambda handler: handler, awaited], ids=["plain", "async"])
def test_outcomes(run, live_board, wrap):
    live_board.post_many(
        Task(task_id=name, task_type=name, max_retries=1, retry_delay=0) for name in CASES
    )
    run({name: wrap(handler) for name, (handler, _, _) in CASES.items()})
    for name, (_, attempts, expected) in CASES.items():
        task = live_board.get(name)
        assert [attempt.outcome for attempt in task.attempts] == attempts, name
        if task.status == "FAILED":
            assert task.result["error"].startswith(expected), name
        else:
            assert task.result == expected, name


def test_a_bad_payload_and_a_timeout(run, live_board):
    live_board.post(Task(task_id="bad", task_type="a", payload={"totalCents": "x"}, max_retries=1))
    live_board.post(Task(task_id="late", task_type="b", timeout=0.01))
    run({"a": typed, "b": lambda task: current_task().wait_cancelled(60)})
    [attempt] = live_board.get("bad").attempts
    assert attempt.error.startswith("FinalError: the payload is no valid Invoice: totalCents")
    assert attempt.traceback is None
    assert live_board.get("late").result == {"error": "TimeoutError: timed out after 0.01 s"}


class HasId(Protocol):
    task_id: str


class Fields(TypedDict):
    width: int


def annotated(kind):
    def handler(item: kind):
        return item.task_id

    return handler


def yielding(task):
    yield task


@pytest.mark.parametrize("handler", [lambda: 1, lambda a, b: 1, yielding])
def test_a_handler_that_cannot_be_served_is_refused_before_any_claim(run, live_board, handler):
    live_board.post(Task(task_id="t", task_type="t"))
    with pytest.raises(InvalidInput, match="the handler for 't'"):
        run({"t": handler})
    assert live_board.get("t").revision == 1


def test_an_agents_caller_can_iterate_over_a_generator(live_board):
    live_board.post(Task(task_id="t", task_type="t"))
    agent = SwarmAgent("ada", live_board, handlers={"t": yielding})
    assert [task.task_id for task in agent.execute_task(agent.claim_next_task())] == ["t"]


@pytest.mark.parametrize("kind", [dict, Path, "int", dict[str, int], Fields])
def test_a_wrong_annotation_is_refused(run, kind):
    with pytest.raises(
        InvalidInput, match="'t' gets a Task, but its parameter 'item' is annotated"
    ):
        run({"t": annotated(kind)})


def test_any_annotation_that_a_task_may_fit_is_served(run, live_board, caplog):
    kinds = [Task, Task | None, Any, object, HasId, "NotImportedAtRunTime"]
    adapted = wraps(annotated(Path))(lambda item: item.task_id)
    served = [adapted, *map(annotated, kinds)]
    handlers = {f"t{n}": handler for n, handler in enumerate(served)}
    live_board.post_many(Task(task_id=name, task_type=name) for name in handlers)
    run(handlers)
    assert [task.result for task in live_board.list_all()] == list(handlers)
    assert not caplog.messages


def one_after_another(board, *types):
    for n, kind in enumerate(types):
        board.post(Task(task_id=f"t{n}", task_type=kind, depends_on=[f"t{n - 1}"] if n else []))


def test_a_handler_can_stop_its_runtime_and_keep_its_task_whole(run, live_board):
    one_after_another(live_board, "fine", "stop")
    later = [Task(task_type="stop", depends_on=["t0"]) for _ in range(20)]
    live_board.post_many(later)
    with pytest.raises(StopWorker, match=r"^the quota has run out$"):
        run({"fine": repr, "stop": raising(StopWorker("the quota has run out"))})
    done, *others = live_board.list_all()
    assert done.status == "COMPLETED"
    assert {(task.status, task.failures, task.lost_claims) for task in others} == {
        ("PENDING", 0, 0)
    }
    assert 1 <= sum(len(task.attempts) for task in others) <= 3


def can_unshare():
    """Only Linux can give a thread its own directory, and containers often forbid it."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_unshare_directory).result()


def test_one_task_leaves_the_next_its_directory_and_its_board(run, live_board):
    def untidy(task):
        with suppress(FinalError):  # where threads must share a directory
            os.chdir("/")
        with current_task().board as board:
            board.counts()

    def next_one(task):
        current_task().note("still open")
        return os.getcwd()

    here = os.getcwd()
    one_after_another(live_board, "untidy", "next")
    run({"untidy": untidy, "next": next_one})
    assert live_board.get("t1").result == here


def test_a_task_cannot_move_those_that_share_its_process(live_board, tmp_path):
    def moves(task):
        os.chdir(tmp_path)
        current_task().board.post(Task(task_id="quick", task_type="quick"))
        current_task().board.wait(["quick"], timeout=60)
        return os.getcwd()

    async def moves_async(task):
        os.chdir(tmp_path)

    handlers = {"moves": moves, "async": moves_async, "quick": lambda task: os.getcwd()}
    live_board.post_many(Task(task_id=name, task_type=name) for name in ("moves", "async"))
    under_a_worker(live_board, handlers, concurrency=3)
    assert "cannot change the working directory" in live_board.get("async").result["error"]
    if can_unshare():
        assert live_board.get("moves").result == str(tmp_path)
        assert live_board.get("quick").result == os.getcwd()
    else:
        assert "cannot change the working directory" in live_board.get("moves").result["error"]


def test_a_connection_can_be_kept_between_async_tasks(run, live_board):
    kept = []

    async def handler(task):
        if not kept:
            kept.extend([await asyncio.open_connection(sock=end) for end in socket.socketpair()])
        (_, writer), (reader, _) = kept
        writer.write(f"{task.task_id}\n".encode())
        line = await reader.readline()
        for _, writer in kept if task.task_id == "t2" else ():
            writer.close()
        return line.decode()

    one_after_another(live_board, "talk", "exit", "talk")
    live_board.update("t2", wait_for="ended")
    run({"talk": handler, "exit": awaited(lambda task: sys.exit(1))})
    assert live_board.get("t2").result == "t2\n"


def test_progress_in_a_tight_loop_is_stored_twice_a_second_and_the_last_is_not_lost(
    run, live_board
):
    def handler(task):
        context, began = current_task(), time.monotonic()
        while time.monotonic() < began + 0.4:
            context.progress(0.5)
        context.progress(1, "last")
        while (progress := context.board.get("t0").progress) is None or progress.message != "last":
            context.wait_cancelled(0.02)

    one_after_another(live_board, "t")
    run({"t": handler})
    task = live_board.get("t0")
    writes = [change for change in live_board.history("t0") if change.verb == "heartbeat"]
    assert 1 <= len(writes) <= 1 + 2 * (task.finished_at - task.started_at)
