"""Each operation fails in turn, once and lastingly, with each error that it can give."""

import errno
import fcntl
import os
from pathlib import Path
from random import Random

import pytest

from swarm import StorageError
from swarm.agents import CreationError
from tests.swarm.storage.safety.machine import CHANGES, FAULTS, Machine, sample
from tests.swarm.storage.safety.oracle import (
    assert_between,
    assert_works,
    is_task,
    open_board,
    state_of,
)
from tests.swarm.storage.safety.scenarios import Stage, every_scenario, task

WORDS = {False: "did not take effect", True: "took effect", None: "may or may not"}


@every_scenario
def test_a_fault_at_any_step_is_reported_truly_and_work_resumes(
    scenario, scratch, monkeypatch, caplog
):
    """Promise: ENOSPC, EIO, EMFILE, ESTALE, ENOLCK and a failed sync, once or lasting, raise
    `StorageError` with the cause and the remedy.
    """
    stage = Stage(scenario, scratch, monkeypatch)
    random = Random(scenario.name)
    cases = [
        (number, code, lasting)
        for number, step in enumerate(stage.steps)
        for code, sources in FAULTS.items()
        if step.name in sources
        for lasting in (False, True)
    ]
    writing = [case for case in cases if stage.steps[case[0]].name in CHANGES]
    looking = [case for case in cases if stage.steps[case[0]].name not in CHANGES]
    for number, code, lasting in sample(writing, 5, random) + sample(looking, 3, random):
        print(f"{errno.errorcode[code]} at {stage.steps[number]}, step {number}, {lasting=}")
        machine, act = stage.ready()
        machine.fail_at(number, code, lasting)
        caplog.clear()
        try:
            returned = act()
            took_effect = True
        except (StorageError, CreationError) as raised:
            error = raised.__cause__ if isinstance(raised, CreationError) else raised
            returned, took_effect = None, error.took_effect
            assert error.errno == code
            assert os.strerror(code) in str(error)
            assert WORDS[took_effect] in str(error)
        machine.hook = None
        with stage.board or stage.open() as board:  # the same object carries on
            board.counts()
            if code == errno.ENOSPC and scenario.name.startswith("prune"):
                board.list_all()  # restores the files that were deleted to make room
            state = stage.inspect(board)
            if isinstance(returned, list) and "passing over" in caplog.text:
                assert_claimed_others(stage, state, returned, stage.steps[number].path)
            else:
                assert_between(state, stage.before, stage.after, scenario.atomic)
                if scenario.atomic and took_effect is not None:
                    assert state == (stage.after if took_effect else stage.before)
            stage.assert_no_good_file_quarantined(board)
            if not scenario.atomic:
                scenario.act(board)
                assert state_of(board) == stage.after
            assert_works(board)


def assert_claimed_others(stage, state, claimed, unreadable):
    """A claim passes over a file that it cannot read. It may take other tasks, or fewer."""

    def changed(tasks):
        return {key for key in filter(is_task, tasks) if tasks[key] != stage.before[key]}

    assert changed(state) == {each.task_id for each in claimed}
    assert all(state[key]["status"] == "CLAIMED" for key in changed(state))
    assert 0 < len(claimed) <= len(changed(stage.after))
    assert Path(unreadable).stem not in changed(state)


def test_a_fault_after_its_commit_does_not_take_a_claim_from_its_holder(scratch):
    def stale(step):
        if "CLAIMED" in (board.storage_path / "a.json").read_text():
            faults.append(step)
            return OSError(errno.ESTALE, os.strerror(errno.ESTALE), step.path), 0
        return None

    machine, faults = Machine(), []
    board = open_board(scratch, machine)
    board.post(task("a", resources=["gpu"]))
    machine.hook = stale
    assert board.claim_next("ada").task_id == "a" and faults


@pytest.mark.parametrize("code", [errno.EMFILE, errno.ENFILE, errno.ENOMEM])
@pytest.mark.parametrize("limit", [1, 100])
def test_a_claim_without_descriptors_stops_at_the_first_task(code, limit, scratch, caplog):
    def exhausted(step):
        if step.name == "open" and step.path.endswith(".json"):
            tried.add(step.path)
            return OSError(code, os.strerror(code), step.path), 0
        return None

    machine, tried = Machine(), set()
    board = open_board(scratch, machine)
    board.post_many(task(f"t{n}") for n in range(50))
    machine.hook = exhausted
    with pytest.raises(StorageError) as raised:
        board.claim_many("ada", limit)
    assert (raised.value.errno, len(tried), caplog.records) == (code, 1, [])
    machine.hook = None
    assert board.claim_next("ada").task_id == "t0"


def test_a_lock_that_fails_while_it_is_awaited_is_reported(seeded, scratch):
    class Lockless(Machine):
        def wait_lock(self, fd):
            raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    board = open_board(scratch, Lockless())
    with open(board.storage_path / ".board/lock") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(StorageError, match=r"did not take effect.*supports locks"):
            board.cancel("waiting")
    assert board.cancel("waiting")
