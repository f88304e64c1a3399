"""`check` finds each problem and changes nothing; a repair leaves none, and loses nothing."""

import json

import pytest

from swarm import DuplicateTask, InvalidInput, InvalidState, NotFound
from swarm._storage.views.items import checksum
from swarm.task import evolve, load
from swarm.task_board import store_of
from tests.swarm.storage.safety.machine import Machine, read_image
from tests.swarm.storage.safety.oracle import assert_sound, open_board, state_of
from tests.swarm.storage.safety.scenarios import GARBAGE, edit, task

JOURNAL = ".board/journal/0000000001.jsonl"


def replace_in(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def mislead_index(change):
    """As a bug would: the index is whole, and wrong."""

    def spoil(board):
        def write(txn):
            change(txn.index, txn.task("waiting"), txn.locate("waiting"))
            txn.dirty = True

        store_of(board).write(write)

    return spoil


def _misfile(index, task, row):
    index.put(evolve(task, priority=900), row.position, row.crc, row)


def on_disk(change):
    return lambda board: change(board.storage_path)


SPOILERS = {
    "deleted": ("missing", on_disk(lambda root: (root / "done.json").unlink())),
    "garbage": ("damaged", on_disk(lambda root: (root / "done.json").write_bytes(GARBAGE))),
    "stale": ("damaged", on_disk(lambda root: edit(root / "done.json", revision=1))),
    "twin": ("stray", on_disk(lambda root: (root / "done.JSON").write_text("{}"))),
    "record": ("damaged", on_disk(lambda root: (root / "records/things/one.json").write_text("1"))),
    "flipped": (
        "journal",
        on_disk(lambda root: replace_in(root / JOURNAL, b"no luck", b"no duck")),
    ),
    "forgotten row": ("index", mislead_index(lambda index, task, row: index.remove(row))),
    "wrong row": ("index", mislead_index(_misfile)),
    "out of line": ("index", mislead_index(lambda index, task, row: index.queues.leave(row))),
    "wrongly blocked": ("index", mislead_index(lambda index, task, row: index.move(row, "b"))),
    "miscounted": ("index", mislead_index(lambda index, *_: index.tree.remove("nbatch"))),
}


def test_a_sound_board_is_ok(seeded):
    report = seeded.check()
    assert (report.ok, report.problems, report.tasks, report.quarantined) == (True, [], 6, 0)


@pytest.mark.parametrize("name", SPOILERS)
def test_each_problem_is_found_and_repaired(name, seeded):
    """Promise: Each problem is found, with its remedy, and is gone after a repair."""
    before, (kind, spoil) = state_of(seeded), SPOILERS[name]
    spoil(seeded)
    image = read_image(seeded.storage_path)
    report = seeded.check()
    assert not report.ok
    assert kind in [problem.kind for problem in report.problems]
    assert all(problem.remedy in str(problem) for problem in report.problems)
    assert read_image(seeded.storage_path) == image
    mended = seeded.check(repair=True)
    assert mended.ok
    assert set(mended.repaired) >= set(report.problems)
    assert assert_sound(seeded) == before


def test_a_file_that_the_index_vouches_for_is_still_compared_with_the_journal(seeded):
    edit(path := seeded.storage_path / "waiting.json", description="never journaled")
    crc = checksum(path.read_bytes())

    def vouch(txn):
        row = txn.locate("waiting")
        txn.reindex("waiting", load(path.read_bytes()), row.position, crc, row)

    store_of(seeded).write(vouch)
    assert [problem.kind for problem in seeded.check().problems] == ["index"]


def test_a_damaged_page_of_the_index_is_found(seeded):
    seeded.post_many(task(f"t{n}", labels=[*map(str, range(80))]) for n in range(3))
    before, path = state_of(seeded), seeded.storage_path / ".board/index/tree"
    path.write_bytes(path.read_bytes().replace(b"#55 ", b"#5x "))
    assert [problem.kind for problem in seeded.check().problems] == ["index"]
    assert seeded.check(repair=True).ok
    assert assert_sound(seeded) == before


def test_a_repair_takes_in_all_hand_edits(seeded):
    """Promise: A repair takes in all hand edits and deletes nothing: damaged bytes of the journal
    go to quarantine too.
    """
    root = seeded.storage_path
    replace_in(root / "waiting.json", b'"priority": 4', b'"priority": 3')  # as it once was
    edit(root / "done.json", result="corrected", reviewer="grace")
    edit(root / "records/things/one.json", data={"n": 2})
    (root / "new.json").write_text('{"task_id": "new", "task_type": "work"}')
    (root / "loud.JSON").write_text('{"task_id": "loud", "task_type": "work"}')
    replace_in(root / JOURNAL, b"old news", b"odd news")  # which calls for a rebuild too
    assert {"edited", "stray"} <= {problem.kind for problem in seeded.check().problems}
    assert seeded.check(repair=True).ok
    assert seeded.get("waiting").priority == 3
    assert (seeded.get("done").result, seeded.get("done").reviewer) == ("corrected", "grace")
    assert state_of(seeded)["records/things/one"] == {"n": 2}
    assert seeded.counts()["PENDING"] == 4
    (piece,) = seeded.quarantined()
    assert b"odd news" in piece.path.read_bytes()


def test_a_repair_keeps_the_whole_lines_of_a_damaged_commit(seeded):
    store_of(seeded).write(lambda txn: [txn.publish(["news"], word) for word in ("hit", "spared")])
    seeded.post(task("later"))
    replace_in(seeded.storage_path / JOURNAL, b'"hit"', b'"hut"')
    assert seeded.check(repair=True).ok
    bodies = store_of(seeded).read(lambda view: [m.body for m in view.messages("news")])
    assert bodies == ["old news", "spared"]


def test_a_file_that_cannot_be_read_is_reported_and_left_alone(seeded, scratch):
    """Promise: A file that cannot be read is reported, and left alone."""

    def deny(step):
        return (PermissionError(13, "denied"), 0) if step.path.endswith("/done.json") else None

    board = open_board(scratch, machine := Machine())
    machine.hook = deny
    (problem,) = board.check(repair=True).problems
    assert (problem.kind, problem.path, board.quarantined()) == ("unreadable", "done.json", [])


def quarantine(board, name, data=GARBAGE):
    (board.storage_path / name).write_bytes(data)
    board.check(repair=True)
    return board.quarantined()[-1]


def test_a_quarantined_file_goes_back_once_it_is_mended(seeded):
    """Promise: A mended file goes back, unless the board has a later revision."""
    file = quarantine(seeded, "new.json", b'{"task_id": "new", "task_type": "work",}')
    with pytest.raises(InvalidInput, match="trailing comma"):
        seeded.restore(file.name)
    replace_in(file.path, b",}", b"}")
    assert seeded.restore(file.name) == seeded.get("new")
    assert seeded.claim("new", "bob")
    assert list(file.path.parent.iterdir()) == []


def test_a_mended_edit_replaces_the_restored_task(seeded):
    text = seeded.get("waiting").to_json().replace('"description": ""', '"description": new"')
    file = quarantine(seeded, "waiting.json", text.encode())
    replace_in(file.path, b'new"', b'"new"')
    seeded.restore(file.name)
    assert assert_sound(seeded)["waiting"]["description"] == "new"


def test_a_mended_record_goes_back(seeded):
    file = quarantine(seeded, "records/things/one.json")
    file.path.write_text(json.dumps({"name": "one", "data": {"n": 5}, "revision": 1}))
    assert seeded.restore(file.name) is None
    assert assert_sound(seeded)["records/things/one"] == {"n": 5}


def test_putting_back_never_undoes_later_work_unasked(seeded):
    """Promise: A mended file goes back, unless the board has a later revision."""
    old = seeded.get("running")
    seeded.complete(old, "finished")
    file = quarantine(seeded, "running.json", old.to_json().encode())
    with pytest.raises(InvalidState, match="revision"):
        seeded.restore(file.name)
    assert seeded.get("running").result == "finished"
    edit(file.path, revision=seeded.get("running").revision)
    assert seeded.restore(file.name).status == "CLAIMED"


@pytest.mark.parametrize("taken", ["done", "DONE"])
def test_putting_back_never_replaces_another_task(taken, seeded):
    file = quarantine(seeded, "copy.json", task(taken, revision=99).to_json().encode())
    with pytest.raises(DuplicateTask):
        seeded.restore(file.name)
    assert file.path.exists()


@pytest.mark.parametrize("name", ["absent.json", "../done.json", ""])
def test_only_what_is_in_quarantine_can_go_back(name, seeded):
    quarantine(seeded, "new.json")
    with pytest.raises(NotFound):
        seeded.restore(name)
