"""From formats 1 and 2. tests/released/test_upgrade.py does it beside the release's own code."""

import errno
import json
import shutil
import zlib

import pytest

from swarm import EventBus, Task, TaskBoard, _older_formats
from swarm._storage.maintenance import check
from tests.swarm.storage.safety.machine import CHANGES, NOW, Machine, read_image
from tests.swarm.storage.safety.oracle import open_board, state_of
from tests.swarm.storage.safety.scenarios import FORMAT_1, FORMAT_2, edit


@pytest.fixture
def root(scratch):
    return shutil.copytree(FORMAT_1, scratch / "board")


def histories(board):
    return {task.task_id: board.history(task.task_id) for task in board.list_all()}


def read_only(scratch):
    machine = Machine(now=NOW + 200)
    machine.hook = lambda s: (OSError(errno.EROFS, "read-only"), 0) if s.name in CHANGES else None
    return open_board(scratch, machine)


def test_a_read_only_board_of_an_older_format_is_read_as_it_is(root, scratch):
    """Promise: Every later version opens a board of [an older format](format.md#older-formats)
    whole, with its history and messages.
    """
    edit(root / "pending.json", description="edited")
    (root / "held.json").write_text("garbage")
    image, board = read_image(root), read_only(scratch)
    assert state_of(board)["held"]["status"] == "HELD"
    assert board.get("pending").description == "edited"
    assert all(histories(board).values())
    assert board.get_pending()
    assert not board.check().ok
    assert read_image(root) == image


def test_opening_upgrades_and_keeps_all(root, scratch):
    """Promise: Every later version opens a board of [an older format](format.md#older-formats)
    whole, with its history and messages.
    """
    reader = read_only(scratch)
    before, past = state_of(reader), histories(reader)
    files = {file.name: file.read_bytes() for file in root.glob("*.json")}
    board = open_board(scratch, Machine(now=NOW + 200))
    assert (root / ".board/format").read_text() == "3\n"
    assert (root / ".board/.gitignore").read_text().endswith("\n*\n")
    assert (state_of(reader), histories(reader)) == (before, past)
    assert {file.name: file.read_bytes() for file in root.glob("*.json")} == files
    assert [record.event for record in EventBus(board).read("builds")] == [{"n": 1}, {"n": 2}]
    board.complete(board.claim("pending", "ada"), "done")
    assert reader.history("pending")[:-2] == past["pending"]
    assert list(json.loads((root / "pending.json").read_text())) == list(Task.model_fields)
    assert board.check().ok


def test_a_check_without_the_lock_takes_no_writer_s_change_for_damage(root, scratch, monkeypatch):
    def examine_after_a_write(view, name):
        TaskBoard(root).add_note("pending", "from another process")
        return examine(view, name)

    examine = check._examine
    monkeypatch.setattr(check, "_examine", examine_after_a_write)
    monkeypatch.setattr(check, "_is_faithful", lambda _, __, entry: entry.key != "pending")
    assert read_only(scratch).check().problems == []


def test_a_check_finds_no_fault_in_an_index_that_it_made_itself(root, scratch):
    edit(root / "pending.json", priority=1)  # as if a writer were ahead of the journal that is read
    assert check.INDEX not in [problem.path for problem in read_only(scratch).check().problems]


VALUES = ["prod", True, {"A": "b"}, None]


def add_fields(root, key, change):
    """As format 1 would have stored them, in the task's file and in its last journal entry."""
    fields = json.loads((root / f"{key}.json").read_text())
    change(fields)
    (root / f"{key}.json").write_text(json.dumps(fields, indent=2) + "\n")
    (segment,) = root.glob(".board/journal/*")
    lines = segment.read_bytes().rstrip(b" ")
    seq = json.loads(lines.splitlines()[-1])["seq"] + 1
    checked = (
        f'"last":1,"seq":{seq},"commit":{seq},"at":{NOW + 150},"kind":"task","verb":"edit",'
        f'"key":"{key}","prev":0,"data":{json.dumps(fields)}}}'
    ).encode()
    segment.write_bytes(lines + b'{"crc":"%08x",%b\n' % (zlib.crc32(checked), checked))


def test_such_a_field_is_kept_in_a_file_whose_keys_were_sorted():
    fields = Task(task_type="x").model_dump(mode="json", include=set(_older_formats.FORMAT_2[""]))
    task = Task.from_json(json.dumps(fields | {"choices": ["a"]}, sort_keys=True))
    assert (task.choices, task.model_extra) == (None, {"legacy_choices": ["a"]})


@pytest.mark.parametrize("value", VALUES, ids=repr)
@pytest.mark.parametrize("without_its_file", [False, True])
@pytest.mark.parametrize("older", ["FORMAT_1", "FORMAT_2"])
def test_an_unknown_field_whose_name_is_now_taken_is_kept(older, value, without_its_file, root):
    known = getattr(_older_formats, older)[""]
    later = [name for name in Task.model_fields if name not in known]

    def store(fields):
        whole = Task.from_json(json.dumps(fields)).model_dump(mode="json", include=set(known))
        fields.clear()
        fields.update(whole | dict.fromkeys(later, value), own=1)

    def assert_kept(task):
        assert task.model_extra == {f"legacy_{name}": value for name in later} | {"own": 1}
        default = Task(task_type="x")
        assert all(getattr(task, name) == getattr(default, name) for name in later)

    add_fields(root, "pending", store)
    if without_its_file:
        (root / "pending.json").unlink()
    board = TaskBoard(root)
    assert_kept(board.get("pending"))
    board.release(board.claim("pending", "ada"))
    (root / "pending.json").unlink()
    for change in board.history("pending"):
        assert_kept(change.task)
    assert_kept(board.get("pending"))
    assert board.check().ok
    assert [file.source for file in board.quarantined()] == ["broken.json"]


def test_the_names_of_format_2_are_those_of_its_frozen_board():
    stored = json.loads((FORMAT_2 / "running.json").read_text())
    assert tuple(stored) == _older_formats.FORMAT_2[""]


@pytest.mark.parametrize("value", [7, "which would suit"])
def test_an_unknown_field_of_a_note_is_kept(value, root):
    add_fields(root, "pending", lambda f: f["notes"].append({"text": "hi", "question": value}))
    assert TaskBoard(root).get("pending").notes[-1].model_extra == {"legacy_question": value}


@pytest.mark.parametrize(
    ("given", "extra", "env"),
    [
        ({"env": "prod", "unique": True}, {"legacy_env": "prod", "legacy_unique": True}, {}),
        ({"env": "prod", "legacy_env": 1}, {"legacy_env": 1, "legacy_legacy_env": "prod"}, {}),
        ({"ENV": "prod"}, {"legacy_env": "prod"}, {}),
        ({"env": {"A": "b"}}, {}, {"A": "b"}),
    ],
)
def test_a_file_written_by_hand_keeps_a_value_that_does_not_suit(given, extra, env, root):
    (root / "new.json").write_text(json.dumps({"task_id": "new", "task_type": "x"} | given))
    task = TaskBoard(root).claim("new", "ada")
    assert (task.model_extra, task.env) == (extra, env)


def test_a_bad_value_in_a_file_of_this_format_is_damage(seeded):
    edit(seeded.storage_path / "waiting.json", env="prod")
    assert seeded.get("waiting").model_extra == {}
    assert "env" in seeded.quarantined()[0].reason
