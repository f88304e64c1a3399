import asyncio
import fcntl
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

import pytest
from pydantic import BaseModel

from swarm import (
    FinalError,
    InvalidInput,
    InvalidState,
    LockTimeout,
    RetryLater,
    SwarmAgent,
    Task,
    TaskBoard,
    TaskStatus,
    agent_task_registry,
    current_task,
)
from tests.support import until


class Size(BaseModel):
    width: int


def cycle(board, handler, **fields):
    board.post(Task(task_id="t", task_type="work", **fields))
    return SwarmAgent("ada", board, handlers={"work": handler}).work_cycle()


def raising(error):
    def handler(task):
        raise error

    return handler


def test_capabilities_default_to_the_handlers_types_or_to_all(board):
    board.post_many(Task(task_id=kind, task_type=kind) for kind in "abc")
    assert SwarmAgent("x", board, handlers={"c": repr}).claim_next_task().task_id == "c"
    assert SwarmAgent("x", board, capabilities=[]).claim_next_task() is None
    assert SwarmAgent("x", board, capabilities=["b"]).claim_next_task().task_id == "b"
    assert SwarmAgent("x", board).claim_next_task().task_id == "a"


def test_work_cycle_claims_only_what_it_has_a_handler_for(board):
    board.post(Task(task_id="t", task_type="a"))
    assert SwarmAgent("x", board, ["a", "b"], {"b": repr}).work_cycle() is None
    with pytest.raises(InvalidState, match="no handler"):
        SwarmAgent("x", board, ["a"]).work_cycle()
    assert board.get("t").revision == 1


def test_the_steps_can_be_taken_one_by_one(board):
    def handler(task):
        current_task().follow_up(Task(task_id="next", task_type="work"))
        return board.get(task.task_id).status.value

    board.post(Task(task_id="t", task_type="work"))
    agent = SwarmAgent("ada", board, handlers={"work": handler})
    task = agent.claim_next_task()
    assert agent.execute_task(task) == "IN_PROGRESS"
    assert board.get("next") is None
    assert agent.complete_task(task, {"done": True})
    assert agent.fail_task(agent.claim_next_task(), "too hard")
    assert [t.result for t in board.list_all()] == [{"done": True}, {"error": "too hard"}]


def test_a_displaced_agent_runs_and_stores_nothing(board, clock):
    board.post(Task(task_type="work"))
    ran = []
    agent = SwarmAgent("ada", board, handlers={"work": ran.append})
    task = agent.claim_next_task()
    clock.advance(1000)
    assert board.claim_next("ada")
    with pytest.raises(InvalidState, match="lost"):
        agent.execute_task(task)
    assert not agent.complete_task(task, 1)
    assert not ran


@pytest.mark.parametrize(
    ("handler", "status", "failures"),
    [
        (raising(ValueError("no")), TaskStatus.PENDING, 1),
        (raising(SystemExit(1)), TaskStatus.PENDING, 1),
        (raising(FinalError("never")), TaskStatus.FAILED, 1),
        (raising(RetryLater(60)), TaskStatus.PENDING, 0),
        (lambda task: {1}, TaskStatus.PENDING, 1),
    ],
)
def test_what_a_handler_raises_decides_the_outcome(board, handler, status, failures):
    task = cycle(board, handler, max_retries=1)
    assert (task.status, task.failures) == (status, failures)
    assert board.claim_next("ada") is None


def test_ctrl_c_releases_the_task(board):
    with pytest.raises(KeyboardInterrupt):
        cycle(board, raising(KeyboardInterrupt()))
    assert board.claim_next("ada").failures == 0


def payload_only(size: "Size"):
    return size.width


async def with_task(task: "Unresolvable", size: "Size", factor=1):  # noqa: F821
    return size.width * factor


@pytest.mark.parametrize(
    "handler", [payload_only, with_task, partial(with_task, factor=1), lambda t, width=3: width]
)
def test_handlers_come_in_several_shapes(board, handler):
    assert cycle(board, handler, payload={"width": "3"}).result == 3


def test_a_function_that_cannot_take_a_task_is_refused(board):
    with pytest.raises(InvalidInput, match="cannot be called with a task"):
        SwarmAgent("ada", board, handlers={"work": lambda: None})


def test_an_async_handler_is_in_the_registry_even_under_a_running_loop(board):
    async def handler(task):
        return [current_task().task.task_id, agent_task_registry.get_all_running_agents()]

    async def main():
        return cycle(board, handler)

    assert asyncio.run(main()).result == ["t", {"ada": ["t"]}]
    assert agent_task_registry.get_task("t") is None


def test_the_claim_is_renewed_and_progress_stored_while_a_handler_runs(tmp_path):
    def handler(task):
        current_task().progress(0.1)
        current_task().progress(0.9, "nearly")
        until(lambda: board.get("t").progress.message == "nearly")
        until(lambda: board.get("t").claimed_at > task.claimed_at + 0.3)
        with pytest.raises(InvalidInput, match="0 to 1"):
            current_task().progress(90)

    with TaskBoard(tmp_path, claim_timeout=0.3, durability="process") as board:
        assert cycle(board, handler).status is TaskStatus.COMPLETED


def test_cancellation_reaches_plain_and_async_handlers(board):
    seen = []

    def plain(task):
        board.cancel(task.task_id)
        seen.append(current_task().wait_cancelled(60) and current_task().cancelled)

    async def coroutine(task):
        board.cancel(task.task_id)
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            seen.append(True)
            raise

    for handler in (plain, coroutine):
        assert cycle(board, handler).status is TaskStatus.CANCELLED
        board.retry("t")
    assert seen == [True, True]


def test_a_handler_that_overruns_its_timeout_fails(board):
    task = cycle(board, lambda task: current_task().wait_cancelled(60), timeout=0.01)
    assert task.result == {"error": "TimeoutError: timed out after 0.01 s"}


def test_with_presence_the_claims_end_with_the_process(live_board):
    live_board.post(Task(task_id="t", task_type="work"))
    if not (pid := os.fork()):
        try:
            agent = SwarmAgent("ada", live_board, presence=True)
            agent.claim_next_task()
            time.sleep(60)
        finally:
            os._exit(0)
    try:
        until(lambda: [worker.task_ids for worker in live_board.workers()] == [["t"]])
        assert live_board.claim_next("bob") is None
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    assert live_board.claim_next("bob", wait=60).lost_claims == 1


def test_there_is_no_current_task_outside_a_handler(board):
    cycle(board, lambda task: None)
    with pytest.raises(InvalidState, match="inside a handler"):
        current_task()


def test_a_closed_agent_makes_no_claim_that_would_be_lost_at_once(board):
    task_id = board.post(Task(task_type="t"))
    agent = SwarmAgent("ada", board, presence=True)
    agent.close()
    with pytest.raises(InvalidState, match="make a new agent"):
        agent.claim_next_task()
    assert board.get(task_id).claimed_by is None


def test_a_busy_board_costs_the_task_no_attempt(board):
    def handler(task):
        raise LockTimeout("the board stayed locked")

    board.post(Task(task_id="a", task_type="t"))
    task = SwarmAgent("ada", board, handlers={"t": handler}).work_cycle()
    assert (task.status, task.failures) == (TaskStatus.PENDING, 0)


def test_an_outcome_waits_for_a_busy_board(tmp_path, caplog):
    def hold_the_lock_until_the_agent_has_waited():
        until(lambda: "keeping an outcome" in caplog.text)
        lock.close()

    def handler(task):
        fcntl.flock(lock, fcntl.LOCK_EX)
        threading.Thread(target=hold_the_lock_until_the_agent_has_waited).start()
        return 1

    with TaskBoard(tmp_path, lock_timeout=0.01) as board, open(tmp_path / ".board/lock") as lock:
        assert cycle(board, handler).result == 1


class Shutdown(Exception):
    pass


def exit_and_uninstall(*arguments):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.exit(0)


def raise_shutdown(number, frame):
    del number, frame
    raise Shutdown


def signals_itself(task):
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        if task.payload.get("clean-up fails"):
            raise OSError("raised in the interrupt's place")


async def is_signalled_while_it_waits(task):
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGTERM)
    try:
        await asyncio.sleep(60)
    finally:
        current_task().note("cleaned up")


@pytest.fixture
def on_sigterm():
    before = signal.getsignal(signal.SIGTERM)
    yield partial(signal.signal, signal.SIGTERM)
    signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("payload", [{}, {"clean-up fails": True}])
@pytest.mark.parametrize(
    ("react", "raised"),
    [
        (lambda *_: sys.exit(0), SystemExit),
        (exit_and_uninstall, SystemExit),
        (raise_shutdown, Shutdown),
        (signal.default_int_handler, KeyboardInterrupt),
    ],
)
def test_what_a_signal_handler_raises_ends_the_agent(board, on_sigterm, react, raised, payload):
    on_sigterm(react)
    with pytest.raises(raised):
        cycle(board, signals_itself, payload=payload)
    assert [attempt.outcome for attempt in board.get("t").attempts] == ["released"]


def test_an_interrupted_async_handler_cleans_up_before_its_task_is_released(board, on_sigterm):
    on_sigterm(lambda *_: sys.exit(0))
    with pytest.raises(SystemExit):
        cycle(board, is_signalled_while_it_waits)
    task = board.get("t")
    assert (task.status, task.failures, task.notes[0].text) == ("PENDING", 0, "cleaned up")


def test_ctrl_c_is_raised_even_if_an_async_handler_swallows_its_cancellation(board):
    async def handler(task):
        signal.raise_signal(signal.SIGINT)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)

    with pytest.raises(KeyboardInterrupt):
        cycle(board, handler)
    assert board.get("t").status is TaskStatus.PENDING


def test_a_handlers_own_alarm_is_its_own_failure(board):
    def handler(task):
        before = signal.signal(signal.SIGALRM, lambda *_: raising(TimeoutError("slow"))(task))
        try:
            signal.raise_signal(signal.SIGALRM)
        finally:
            signal.signal(signal.SIGALRM, before)

    assert cycle(board, handler).result == {"error": "TimeoutError: slow"}


def test_ctrl_c_at_any_line_of_a_cycle_leaves_its_task_done_or_free(board):
    """The lines inside a board's verbs have a test of their own."""
    agent = SwarmAgent("ada", board, handlers={"work": lambda task: Size(width=1)})
    files = ("agent.py", "_execution", "task_board.py", "waiting.py")

    def trace(frame, event, _):
        nonlocal lines_left
        if not any(name in frame.f_code.co_filename for name in files):
            return None
        lines_left -= event == "line"
        if lines_left == 0:
            raise KeyboardInterrupt
        return trace

    threads = set(sys._current_frames())
    for line in count(1):
        task_id, lines_left = board.post(Task(task_type="work")), line
        previous = sys.gettrace()
        try:
            sys.settrace(trace)
            agent.work_cycle()
        except KeyboardInterrupt:
            assert board.get(task_id).status in ("PENDING", "COMPLETED"), line
            assert board.get(task_id).failures == 0
            board.cancel(task_id)
        else:
            assert lines_left > 0, f"swallowed at line {line}"
            break
        finally:
            sys.settrace(previous)
        with pytest.raises(InvalidState, match="inside a handler"):
            current_task()
    assert line > 100
    until(lambda: threads.issuperset(sys._current_frames()))  # nothing goes on renewing


def test_async_handlers_share_a_loop_whichever_thread_calls_until_the_agent_closes(board):
    loops = []

    async def handler(task):
        loops.append(asyncio.get_running_loop())

    async def under_a_running_loop():
        agent.work_cycle()

    board.post_many(Task(task_type="work") for _ in range(3))
    with (
        SwarmAgent("ada", board, handlers={"work": handler}) as agent,
        ThreadPoolExecutor() as pool,
    ):
        agent.work_cycle()
        pool.submit(agent.work_cycle).result()
        asyncio.run(under_a_running_loop())
        assert loops == [loops[0]] * 3
    assert loops[0].is_closed()


def test_an_agent_that_has_a_loop_can_be_pickled(board):
    agent = SwarmAgent("ada", board, handlers={"work": with_task})
    board.post_many(Task(task_type="work", payload={"width": n}) for n in (1, 2))
    assert agent.work_cycle().result == 1
    assert pickle.loads(pickle.dumps(agent)).work_cycle().result == 2
