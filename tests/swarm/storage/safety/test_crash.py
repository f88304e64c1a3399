"""A process dies at each file operation in turn, in the middle of a write too."""

from random import Random

import pytest

from tests.swarm.storage.safety.machine import CHANGES, EXHAUSTIVE, Killed, sample
from tests.swarm.storage.safety.oracle import assert_between, assert_works, state_of
from tests.swarm.storage.safety.scenarios import Stage, every_scenario

SHARES = (0.0, 0.001, 0.1, 0.5, 0.9, 0.999) if EXHAUSTIVE else (0.0, 0.5)


@every_scenario
@pytest.mark.parametrize("durability", ["power", "process"] if EXHAUSTIVE else ["power"])
def test_a_crash_at_any_step_leaves_the_change_whole_or_absent(
    scenario, durability, scratch, monkeypatch
):
    """Promise: Wherever a writer stops, even inside a write, its change is whole or absent."""
    stage = Stage(scenario, scratch, monkeypatch, durability)
    changes = [step for step in stage.steps if step.name in CHANGES]
    stops = [
        (number, share)
        for number, step in enumerate(changes)
        if EXHAUSTIVE or not step.path.endswith("/lock")
        for share in (SHARES if step.name == "write" else [0.0])
    ]
    assert stops
    for turn, (number, share) in enumerate(sample(stops, 12, Random(0))):
        # The next to come is a new process, or one that had the board open all along.
        for was_open in (False, True) if EXHAUSTIVE else [turn % 2]:
            print(f"killed at {changes[number]}, change {number}, {share=}, {was_open=}")
            machine, act = stage.ready()
            survivor = stage.open() if was_open and not scenario.cold else None
            machine.kill_at(number, share)
            with pytest.raises(Killed):
                act()
            machine.hook = None
            with survivor or stage.open() as board:
                board.counts()
                state = stage.inspect(board)
                assert_between(state, stage.before, stage.after, scenario.atomic)
                stage.assert_no_good_file_quarantined(board)
                if state != stage.after:
                    scenario.act(board)
                    assert state_of(board) == stage.after
                assert_works(board)
