"""The power fails at each step, and what was not synced is dropped, zeroed, torn or reordered."""

import errno
from random import Random

import pytest

from swarm import StorageError
from swarm.task import AUTHOR_FIELDS
from tests.swarm.storage.safety.machine import (
    CHANGES,
    EXHAUSTIVE,
    WEATHERS,
    Disk,
    Machine,
    sample,
    write_image,
)
from tests.swarm.storage.safety.oracle import (
    assert_between,
    assert_works,
    is_task,
    open_board,
    promised,
    state_of,
)
from tests.swarm.storage.safety.scenarios import SCENARIOS, Stage, every_scenario, task


def power_cuts(scenario, root, monkeypatch, durability, limit, **options):
    """For each cut: the stage, the board as it opens afterwards, and whether the act returned."""
    disk = Disk(root, **options)
    stage = Stage(scenario, root, monkeypatch, durability, disk)
    write_image(root, stage.image)
    if scenario.spoil:
        disk = Disk(root, **options)
    disk.boot, disk.now = stage.machine().boot, stage.machine().now
    random = Random(scenario.name)
    changes = sum(step.name in CHANGES for step in stage.steps)
    repeats = 8 if EXHAUSTIVE else 1
    numbers = sample(range(changes), limit, random) * repeats
    images, count = [], 0

    def cut(step):
        nonlocal count
        if step.name in CHANGES:
            images.extend((step, disk.after_power_cut(random)) for n in numbers if n == count)
            count += 1

    _, act = stage.ready_here(disk)
    disk.hook = cut
    act()
    disk.hook = None
    for weather in [*WEATHERS] * repeats if limit > 2 else [None] * repeats:
        images.append((None, disk.after_power_cut(random, weather)))
    for step, image in images:
        print("power cut at", step or "the end")
        write_image(root, image)
        with stage.open(Machine(boot=7, now=disk.now)) as board:
            yield stage, board, step is None


def assert_nothing_acknowledged_is_lost(scenario, root, monkeypatch, **options):
    tokens = []
    for stage, board, returned in power_cuts(scenario, root, monkeypatch, "power", 3, **options):
        state = stage.inspect(board, holes=True)
        before, after = stage.before, stage.after
        if not scenario.synced:
            state, before, after = map(promised, (state, before, after))
        assert_between(state, after if returned else before, after, scenario.atomic)
        tokens.append(assert_works(board))
    assert len(set(tokens)) == len(tokens) > 0  # though all these boards went on from one past


@every_scenario
def test_under_power_all_that_was_acknowledged_survives(scenario, scratch, monkeypatch):
    """Promise: Under `durability='power'`, every acknowledged change survives. Claims, starts and
    heartbeats are not synced, and may be undone.
    """
    assert_nothing_acknowledged_is_lost(scenario, scratch, monkeypatch)


@every_scenario
def test_under_process_the_board_opens_and_works(scenario, scratch, monkeypatch):
    """Promise: Under `'process'`, the board opens and works. Recent changes, or parts of them, may
    be missing.
    """
    for stage, board, _ in power_cuts(scenario, scratch, monkeypatch, "process", 2):
        known = stage.before | stage.after
        for key, fields in state_of(board).items():
            if is_task(key):
                fixed = set(AUTHOR_FIELDS) - {"priority", "description"}
                assert {n: fields[n] for n in fixed} == {n: known[key][n] for n in fixed}
        assert_works(board)
        assert board.check(repair=True).ok


@pytest.mark.parametrize(
    ("name", "operation", "ending"),
    [
        ("complete", "sync", ".jsonl"),
        ("post_rotating_the_journal", "sync_directory", "/journal"),
        ("create", "sync_directory", "/.board"),
        ("create", "sync_directory", "/board"),
        ("prune", "sync", "archive"),
        ("post_a_side_file", "sync", "drafts"),
        ("post_a_side_file", "sync_directory", "/files"),
        ("prune_a_side_file", "sync_directory", "archive/files"),
    ],
)
def test_the_matrix_fails_without_a_needed_sync(name, operation, ending, scratch, monkeypatch):
    """Promise: The tests notice a missing sync."""

    def ignores(step, path):
        return step == operation and (path.endswith(ending) or f"/{ending}/" in path)

    scenario = next(scenario for scenario in SCENARIOS if scenario.name == name)
    with pytest.raises(AssertionError):
        assert_nothing_acknowledged_is_lost(scenario, scratch, monkeypatch, ignores=ignores)


def after_losing_all_unsynced(disk, root):
    write_image(root, disk.after_power_cut(Random(0), "all lost"))
    return open_board(root, Machine(boot=1))


def test_a_result_survives_though_a_failed_sync_dropped_its_claim(scratch):
    def fail_sync(step):
        return (OSError(errno.EIO, "failed"), 0) if step.name == "sync" else None

    board = open_board(scratch, disk := Disk(scratch))
    board.post(task("a"))
    claimed = board.claim("a", "ada")
    disk.hook = fail_sync
    with pytest.raises(StorageError):
        board.post(task("b"))
    disk.hook = None
    assert board.complete(claimed, "acknowledged")
    assert after_losing_all_unsynced(disk, scratch).get("a").result == "acknowledged"


def test_a_result_survives_though_its_task_was_posted_without_a_sync(scratch, monkeypatch):
    monkeypatch.setattr("swarm._storage.commit.committer.SEGMENT_BYTES", 10_000)
    careless = open_board(scratch, disk := Disk(scratch), "process")
    careful = open_board(scratch, disk)
    careless.post(task("a", description="x" * 20_000))
    assert careful.complete(careless.claim("a", "ada"), "acknowledged")
    assert after_losing_all_unsynced(disk, scratch).get("a").result == "acknowledged"


@pytest.mark.parametrize("syncs", [True, False])
def test_a_boot_id_that_changes_with_no_restart_takes_no_file_for_synced(scratch, syncs):
    disk = Disk(scratch, ignores=lambda step, _: step == "sync_file_system" and not syncs)
    board = open_board(scratch, disk)
    board.post(task("a"))
    board.complete(board.claim("a", "ada"), "acknowledged")
    disk.boot = 5  # as in a new container
    open_board(scratch, disk).close()
    image = disk.after_power_cut(Random(0), "all lost")
    assert (b"acknowledged" in image["board"].get("a.json", b"")) == syncs
