"""One board through many misfortunes in a row: each recovery works on what the last one left."""

from contextlib import suppress
from random import Random

import pytest

from swarm import StorageError
from tests.swarm.storage.safety.machine import EXHAUSTIVE, FAULTS, NOW, Disk, Killed, write_image
from tests.swarm.storage.safety.oracle import assert_sound, open_board, promised, state_of
from tests.swarm.storage.safety.scenarios import task


def some_verb(board, random, name):
    """Fields are changed in place and padded at will, so that splices are often valid JSON."""
    tasks = board.list_all()
    running = [t for t in tasks if t.status in ("CLAIMED", "IN_PROGRESS")]
    waiting = [t.task_id for t in tasks if t.status == "PENDING"]
    filler, priority = "x" * random.randrange(900), random.randrange(10)
    text = filler * random.choice([1, 1, 1, 30])  # the patches of a large task span segments
    verbs = [lambda: board.post(task(name, description=text, max_lost_claims=99))]
    verbs += [lambda: board.prune(0)]
    if waiting:
        chosen = random.choice(waiting)
        verbs += [lambda: board.update(chosen, priority=priority)] * 3
        verbs += [lambda: board.add_note(chosen, filler[:50])]
        verbs += [lambda: board.claim(chosen, "ada")] * 2
    if running:
        held = random.choice(running)
        verbs += [lambda: board.heartbeat(held)] * 2
        verbs += [lambda: board.complete(held, filler), lambda: board.release(held)]
    return random.choice(verbs)


@pytest.mark.parametrize("seed", range(300) if EXHAUSTIVE else [39, 65, 74, 113, 200, 256])
def test_nothing_acknowledged_is_lost_through_crashes_faults_and_power_cuts(
    seed, scratch, monkeypatch
):
    """Promise: That holds through crashes, faults and power cuts in a row, during recovery too."""
    monkeypatch.setattr("swarm._storage.commit.committer.SEGMENT_BYTES", 20_000)
    monkeypatch.setattr("swarm._storage.journal.patches._FAN_OUT", 4)
    random = Random(seed)
    disk = Disk(scratch)
    board = open_board(scratch, disk)
    tokens = []
    for turn in range(80):
        disk.now = NOW + turn
        verb = some_verb(board, random, f"t{turn}")
        misfortune = random.choices(["none", "crash", "fault", "power"], [10, 2, 2, 2])[0]
        print(turn, misfortune, verb.__code__.co_names)
        if misfortune == "power":
            acknowledged = promised(state_of(board))
            write_image(scratch, disk.after_power_cut(random))
            disk = Disk(scratch, disk.boot + 1, disk.now)
            if random.random() < 0.5:  # the recovery itself dies, and another takes over
                disk.kill_at(random.randrange(12), random.random())
                with suppress(Killed):
                    open_board(scratch, disk)
                disk.hook = None
            board = open_board(scratch, disk)
            assert promised(assert_sound(board, holes=True)) == acknowledged
            continue
        if misfortune == "crash":
            disk.kill_at(random.randrange(8), random.random())
        elif misfortune == "fault":
            disk.fail_at(random.randrange(30), random.choice(list(FAULTS)), random.random() < 0.5)
        try:
            outcome = verb()
            if verb.__code__.co_names[0] == "claim" and outcome:
                tokens.append(outcome.claim_token)
        except Killed:
            disk.hook = None
            board = open_board(scratch, disk)
        except StorageError:
            assert misfortune == "fault"
        disk.hook = None
    assert len(set(tokens)) == len(tokens)
