"""A signal handler raises at each line in turn, inside pydantic's callbacks too."""

import enum
import fcntl
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest

from swarm import EventBus, InvalidInput, LockTimeout, Task, TaskBoard, WaitTimeout
from swarm._storage import System
from swarm._storage.views.items import parse
from swarm.task_board import store_of
from tests.support import until
from tests.swarm.storage.safety.interrupting import Interrupter, interrupt
from tests.swarm.storage.safety.machine import sample
from tests.swarm.storage.safety.oracle import assert_between, assert_works, state_of
from tests.swarm.storage.safety.scenarios import Stage, edit, every_scenario


def is_unlocked(path):
    """Both the lock and its turnstile."""
    for name in ("lock", "turn"):
        if (file := path / ".board" / name).exists():
            with open(file) as opened:
                try:
                    fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
    return True


def cases_of(act, limit, seed):
    interrupter = Interrupter()
    interrupter.run(act)
    assert interrupter.visits
    return sample(interrupter.cases(), limit, Random(seed))


@pytest.fixture
def other_thread():
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@every_scenario
def test_an_interrupt_at_any_line_leaves_the_change_whole_or_absent(
    scenario, scratch, monkeypatch, other_thread
):
    """Promise: Ctrl-C, or `sys.exit()` in a signal handler, at any line of a call, reaches the
    caller as itself.
    """
    stage = Stage(scenario, scratch, monkeypatch)
    for stop_at, kind in cases_of(stage.ready()[1], 3, scenario.name):
        print(f"{kind.__name__} at {stop_at}")
        interrupt(stage.ready()[1], stop_at, kind)
        assert is_unlocked(scratch / "board")
        with stage.board or stage.open() as board:  # the same object carries on
            board.counts()
            state = stage.inspect(board)
            assert_between(state, stage.before, stage.after, scenario.atomic)
            stage.assert_no_good_file_quarantined(board)
            if state != stage.after:
                scenario.act(board)
                assert state_of(board) == stage.after
            other_thread(assert_works, board)


def wait_in_vain(board):
    with pytest.raises(WaitTimeout):
        board.wait("pending", timeout=0.002)


def come_and_go(board):
    with board.presence("ada"):
        pass


def read_an_edit(board):
    path = board.storage_path / "pending.json"
    path.write_text(path.read_text().replace("PENDING", "pending"))
    assert board.get("pending")


class Colour(enum.StrEnum):
    RED = "red"


OTHER_CALLS = {
    "open": lambda board: TaskBoard(board.storage_path).close(),
    "get": lambda board: board.get("pending"),
    "get_missing": lambda board: board.get("missing"),
    "read_an_edit": read_an_edit,
    "list_all": TaskBoard.list_all,
    "get_pending": TaskBoard.get_pending,
    "history": lambda board: board.history("pending"),
    "why": lambda board: board.why("pending"),
    "is_drained": lambda board: board.is_drained("ada"),
    "check": TaskBoard.check,
    "backup": lambda board: board.backup(board.storage_path.parent / os.urandom(8).hex()),
    "presence": come_and_go,
    "wait": wait_in_vain,
    "claim_wait": lambda board: board.claim_next("ada", "other", wait=0.002),
    "subscribe": lambda board: EventBus(board).subscribe("*", after=0).get(timeout=0),
    "post_an_enum": lambda board: board.post(ENUM_TASK),
}
ENUM_TASK = Task(task_id="enum", task_type="t", payload={"colours": [Colour.RED]})


@pytest.mark.parametrize("name", OTHER_CALLS)
def test_so_does_one_in_a_call_that_reads_or_waits(name, scratch, other_thread):
    """Promise: Ctrl-C, or `sys.exit()` in a signal handler, at any line of a call, reaches the
    caller as itself.
    """

    def act():
        OTHER_CALLS[name](board)

    with TaskBoard(scratch / "board", durability="process", lock_timeout=5) as board:
        board.post(Task(task_id="pending", task_type="t"))
        act()  # imports what it needs
        for stop_at, kind in cases_of(act, 10, name):
            interrupt(act, stop_at, kind)
            assert is_unlocked(board.storage_path)
            other_thread(act)
        assert board.check(repair=True).ok and not board.quarantined()


def test_a_handler_s_value_error_is_not_taken_for_damage(seeded, monkeypatch):
    def interrupted(name):
        monkeypatch.undo()
        raise ValueError("from a signal handler")

    def parse_in_bad_luck(*arguments):
        monkeypatch.setattr("swarm.task.is_safe_id", interrupted)
        return parse(*arguments)

    edit(seeded.storage_path / "waiting.json", description="edited")
    monkeypatch.setattr("swarm._storage.views.items.parse", parse_in_bad_luck)
    with pytest.raises(InvalidInput, match="from a signal handler"):
        seeded.add_note("waiting", "seen")
    assert seeded.get("waiting").description == "edited" and not seeded.quarantined()


@pytest.mark.parametrize("busy", ["lock", "turn"])
@pytest.mark.parametrize("gets_it", [True, False])
def test_an_interrupted_wait_for_the_lock_holds_nothing(busy, gets_it, scratch, other_thread):
    class Yielding(System):
        def wait_lock(self, fd):
            if gets_it:
                release()
            super().wait_lock(fd)

    def release():
        for holder in holders.values():
            with suppress(ValueError):  # a helper thread can outlive the test and its files
                fcntl.flock(holder, fcntl.LOCK_UN)

    def act():
        for name in ("lock", busy):
            fcntl.flock(holders[name], fcntl.LOCK_EX)
        store._lock._turn_ends = 0.0
        try:
            store.write(lambda txn: None, None if gets_it else 0.02)
        except LockTimeout:
            assert not gets_it

    with TaskBoard(scratch, _system=Yielding()) as board:
        store = store_of(board)
        with open(scratch / ".board/lock") as lock, open(scratch / ".board/turn") as turn:
            holders = {"lock": lock, "turn": turn}
            interrupter = Interrupter()
            interrupter.run(act)
            in_the_lock = [c for c in interrupter.cases() if "lock" in c[0][0][0].split("/")[-1]]
            for stop_at, kind in sample(in_the_lock, 15, Random(0)):
                release()
                other_thread(board.post, Task(task_type="t"))
                interrupt(act, stop_at, kind)
                release()
                until(lambda: is_unlocked(scratch))


@pytest.mark.parametrize("kind", [TimeoutError, ValueError, SystemExit])
def test_a_real_signal_s_exception_is_known_however_its_handler_is_written(kind, tmp_path):
    def named(number, frame):
        raise kind

    def starred(*_):
        raise kind

    def tidy(number, frame):
        del number, frame
        raise kind

    class Signalled(System):
        is_armed = False

        def read(self, fd, size, offset):
            if self.is_armed:
                self.is_armed = False
                signal.raise_signal(signal.SIGUSR1)
            return super().read(fd, size, offset)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread runs signal handlers")
    system = Signalled()
    board, before = TaskBoard(tmp_path, _system=system), signal.getsignal(signal.SIGUSR1)
    try:
        for handler in (named, starred, tidy):
            signal.signal(signal.SIGUSR1, handler)
            system.is_armed = True
            with pytest.raises(kind) as raised:
                board.post(Task(task_type="t"))
            assert type(raised.value) is kind
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_signal_handler_that_uses_the_board_mid_call_is_refused_at_once(board):
    """Promise: A signal handler that uses the board in the middle of a call gets `LockTimeout` at
    once.
    """
    with pytest.raises(LockTimeout, match="signal handler"):
        store_of(board).write(lambda txn: board.post(Task(task_type="t")))
    assert board.post(Task(task_type="t"))
