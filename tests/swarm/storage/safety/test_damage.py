"""What people, editors and disks do to a board's files."""

import codecs
import errno
import json
import os
import shutil
from random import Random

import pytest

from swarm import NotABoard, StorageError
from swarm._storage.files.directory import MAX_FILE_BYTES
from swarm._storage.files.mounts import Mount
from swarm.task_board import store_of
from tests.swarm.storage.safety.machine import (
    CHANGES,
    EXHAUSTIVE,
    Machine,
    read_image,
    sample,
    write_image,
)
from tests.swarm.storage.safety.oracle import (
    assert_sound,
    assert_works,
    is_task,
    open_board,
    state_of,
)
from tests.swarm.storage.safety.scenarios import task

JOURNAL = ".board/journal/0000000001.jsonl"


def changed(**fields):
    return lambda data: json.dumps(json.loads(data) | fields).encode()


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "binary": lambda data: Random(0).randbytes(1000),
    "zeros": lambda data: bytes(len(data)),
    "a list": lambda data: b"[1, 2]",
    "null": lambda data: b"null",
    "no type": lambda data: b'{"task_id": "waiting", "revision": 9}',
    "no id": lambda data: b'{"task_type": "work", "revision": 9}',
    "wrong types": changed(priority="soon", payload=[]),
    "unknown status": changed(status="SNOOZED"),
    "not a number": changed(result=float("nan")),
    "half a character": changed(description="\ud800"),
    "endless number": lambda data: data.replace(b'"result": null', b'"result": ' + b"9" * 9000),
    "merge conflict": lambda data: b"<<<<<<< HEAD\n%b=======\n%b>>>>>>> main\n" % (data, data),
    "deep": lambda data: data.replace(b'"result": null', b'"result": ' + b"[" * 150 + b"]" * 150),
    "very deep": lambda data: b"[" * 100_000,
    "huge once indented": changed(result=json.loads("[" * 90 + "0," * 100_000 + "0" + "]" * 90)),
    "another id": changed(task_id="other"),
    "an id that leaves the board": changed(task_id="../outside"),
    "stale": changed(revision=1, description="from an old buffer"),
}
FIRST_TO_MEET_IT = {
    "a listing": lambda board: board.list_all(),
    "a claim": lambda board: board.release(board.claim_next("bob")),
}


@pytest.mark.parametrize("meet", FIRST_TO_MEET_IT)
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_quarantined_and_its_task_restored(kind, meet, seeded, caplog):
    """Promise: A file that is empty, cut short, binary, of the wrong shape, in a merge conflict,
    too deep, stale or under another id goes to quarantine, byte for byte.
    """
    path = seeded.storage_path / "waiting.json"
    path.write_bytes(data := DAMAGE[kind](path.read_bytes()))
    FIRST_TO_MEET_IT[meet](seeded)
    (file,) = seeded.quarantined()
    assert (file.source, file.path.read_bytes()) == ("waiting.json", data)
    assert file.reason in caplog.text
    assert assert_sound(seeded)["waiting"]["priority"] == 4


ODDITIES = {
    "fifo": lambda path, outside: os.mkfifo(path),
    "directory": lambda path, outside: (path / "inner").mkdir(parents=True),
    "link to a file": lambda path, outside: path.symlink_to(outside / "stranger.json"),
    "link to a folder": lambda path, outside: path.symlink_to(outside),
    "link to nothing": lambda path, outside: path.symlink_to(outside / "absent.json"),
    "link to itself": lambda path, outside: path.symlink_to(path),
    "huge": lambda path, outside: (path.touch(), os.truncate(path, 100 * MAX_FILE_BYTES)),
}


@pytest.fixture
def outside(scratch):
    """A folder beside the board, which must stay as it is."""
    (folder := scratch / "outside").mkdir()
    (folder / "stranger.json").write_text(task("stranger").to_json())
    before = read_image(folder)
    yield folder
    assert read_image(folder) == before


@pytest.mark.parametrize("name", ["waiting", "stranger"])
@pytest.mark.parametrize("rebuilding", [False, True])
@pytest.mark.parametrize("kind", ODDITIES)
def test_what_is_only_named_like_a_task_is_moved_aside(kind, rebuilding, name, seeded, outside):
    """Promise: A FIFO, a directory, a link or a huge file goes to quarantine too."""
    before, path = state_of(seeded), seeded.storage_path / f"{name}.json"
    path.unlink(missing_ok=True)
    ODDITIES[kind](path, outside)
    if rebuilding:
        shutil.rmtree(seeded.storage_path / ".board/index")
    assert state_of(seeded) == before == assert_sound(seeded)
    assert [file.source for file in seeded.quarantined()] == [path.name]


@pytest.mark.parametrize(
    ("kind", "named"), [("fifo", "FIFO"), ("directory", "folder"), ("link to a file", "link")]
)
def test_an_oddity_in_place_of_the_index_is_named(kind, named, seeded, scratch, outside):
    (path := seeded.storage_path / ".board/index/tree").unlink()
    ODDITIES[kind](path, outside)
    with pytest.raises(StorageError, match=f"To go on, move .*{named}"):
        open_board(scratch, Machine())


def test_a_folder_in_place_of_the_format_is_named(scratch):
    write_image(scratch, {"board": {".board": {"format": {}}}})
    with pytest.raises(NotABoard, match="version number, but it is not a regular file"):
        open_board(scratch, Machine())


def test_a_link_among_the_records_is_not_followed(seeded, outside):
    (seeded.storage_path / "records/linked").symlink_to(outside)
    store_of(seeded).rebuild()
    assert seeded.check(repair=True).repaired == seeded.quarantined() == []


def test_a_link_in_place_of_quarantine_is_named_and_not_followed(seeded, outside):
    (link := seeded.storage_path / "quarantine").symlink_to(outside)
    (seeded.storage_path / "waiting.json").write_text("garbage")
    assert seeded.get("waiting").priority == 4
    with pytest.raises(StorageError, match=r"quarantine.*move that file away"):
        seeded.claim_next("bob")
    link.unlink()
    assert seeded.claim_next("bob").task_id == "waiting"


@pytest.mark.parametrize("name", ["a:b", "nul", "x" * 240, "line\nbreak", "\udcff", "WAITING"])
def test_a_file_whose_name_cannot_be_an_id_is_quarantined(name, seeded):
    before = state_of(seeded)
    text = json.dumps({"task_id": name, "task_type": "work"})
    (seeded.storage_path / f"{name}.json").write_text(text)
    assert state_of(seeded) == before == assert_sound(seeded)
    assert [file.path.read_text() for file in seeded.quarantined()] == [text]


@pytest.mark.parametrize("name", ["waiting", "running", "done", "records/things/one"])
def test_a_file_deleted_by_hand_comes_back(name, seeded):
    """Promise: A deleted task file comes back. To be rid of a task, cancel and prune it."""
    before = state_of(seeded)
    (seeded.storage_path / f"{name}.json").unlink()
    assert state_of(seeded) == before == assert_sound(seeded)


SAVES = {
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "status in lower case": lambda text: text.replace("PENDING", "pending").encode(),
    "on one line": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
}


@pytest.mark.parametrize("reboot", [False, True])
@pytest.mark.parametrize("save", SAVES)
def test_a_file_saved_by_an_editor_is_not_damaged(save, reboot, seeded, scratch):
    """Promise: A BOM, CRLF, UTF-16 or a status in lower case is not damage."""
    path = seeded.storage_path / "waiting.json"
    text = path.read_text().replace('"description": ""', '"description": "café"')
    path.write_bytes(SAVES[save](text))
    board = open_board(scratch, Machine(boot=int(reboot)))
    assert board.get("waiting").description == "café"
    assert board.check().ok
    assert board.claim_next("bob").description == "café"
    assert board.quarantined() == []


def _edit_in_place(board):
    """The length stays and the layout is off, which a splice of versions can look like."""
    path = board.storage_path / "waiting.json"
    data = path.read_bytes().replace(b'"priority": 4', b'"priority":77')
    path.write_bytes(data)
    return path, data


@pytest.mark.parametrize("cause", ["a lost index", "a restart"])
def test_an_edit_since_the_boot_is_not_taken_for_a_torn_file(cause, seeded, scratch):
    """Promise: An edit saved since the machine started is not taken for a torn file."""
    write_image(scratch, read_image(scratch))
    _edit_in_place(seeded)
    if cause == "a lost index":
        shutil.rmtree(seeded.storage_path / ".board/index")
    board = open_board(scratch, Machine(boot=int(cause == "a restart")))
    assert assert_sound(board)["waiting"]["priority"] == 77
    assert board.quarantined() == []


@pytest.mark.parametrize("doubt", ["before the boot", "in the future", "copied", "shared"])
def test_a_file_whose_time_proves_nothing_may_be_torn(doubt, seeded, scratch, monkeypatch):
    """Promise: An edit saved since the machine started is not taken for a torn file."""
    if doubt != "copied":
        write_image(scratch, read_image(scratch))
    path, data = _edit_in_place(seeded)
    if moment := {"before the boot": 1, "in the future": 2**33}.get(doubt):
        os.utime(path, (moment, moment))
    if doubt == "shared":
        monkeypatch.setattr(Machine, "mount", lambda self, path: Mount("/", "nfs4"))
        shutil.rmtree(seeded.storage_path / ".board/index")
    machine = Machine(boot=1)
    machine.clock = None  # on a shared file system, it must agree with that of the files
    board = open_board(scratch, machine)
    assert board.get("waiting").priority == 4
    assert [file.path.read_bytes() for file in board.quarantined()] == [data]


def test_the_backup_files_of_editors_are_ignored(seeded):
    """Promise: Editors' backup and swap files are ignored."""
    before, root = state_of(seeded), seeded.storage_path
    names = ["waiting.json~", ".waiting.json.swp", "#waiting.json#", "waiting.json.bak"]
    names += ["waiting.json.orig", "._waiting.json", ".DS_Store", "4913"]
    for name in names:
        (root / name).write_text("left by an editor")
    (root / ".#waiting.json").symlink_to("ada@host.1234")
    assert seeded.check(repair=True).repaired == []
    assert state_of(seeded) == before
    assert all((root / name).exists() for name in names)


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize(
    "part", [".board/index", ".board/index/tree", ".board/lock", ".board/format"]
)
def test_what_is_derived_can_be_deleted(part, reopen, seeded, scratch):
    """Promise: The index can be deleted, or damaged at any byte."""
    before, path = state_of(seeded), seeded.storage_path / part
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    board = open_board(scratch, Machine()) if reopen else seeded
    assert state_of(board) == before == assert_sound(board)
    assert_works(board)


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize("part", [".board", ".board/journal", JOURNAL])
def test_without_the_journal_the_files_carry_on(part, reopen, seeded, scratch):
    """Promise: The journal can be cut or damaged at any byte, or `.board/` deleted: tasks and
    records carry on from their files.
    """
    running, order = seeded.get("running"), [t.task_id for t in seeded.list_all()]
    path = seeded.storage_path / part
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    board = open_board(scratch, Machine()) if reopen else seeded
    assert [t.task_id for t in board.list_all()] == order
    assert board.get("done").result == {"answer": 42}
    assert board.complete(running, "its claim is still good")
    assert "records/things/one" in assert_sound(board)
    assert board.quarantined() == []


def _lasting(state):
    """Taking a task in from its file raises its revision. Messages live in the journal alone."""
    return {
        key: value | {"revision": 0} if is_task(key) else value
        for key, value in state.items()
        if not key.startswith("message ")
    }


def _flip(data, at, random):
    return data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :]


def _scramble(data, at, random):
    """Move, repeat or replace a stretch."""
    other, size = random.randrange(len(data)), random.choice([1, 30, 1000, 5000])
    filler = random.choice([data[other : other + size], random.randbytes(size), bytes(size), b"\n"])
    return data[:at] + filler + data[at + random.choice([0, len(filler), size]) :]


HARMS = {"cut": lambda data, at, random: data[:at], "flipped": _flip, "scrambled": _scramble}


def each_harm(board, scratch, name, harm, limit, ends=()):
    """The board, opened again after harm at each of a sample of bytes of one file."""
    random, image = Random(harm), read_image(scratch)
    path = board.storage_path / name
    data = path.read_bytes()
    places = [at for at, byte in enumerate(data) if byte]
    places = random.sample(places, 1000 if EXHAUSTIVE else limit)
    for at in places + sample(ends, limit // 3, random):
        write_image(scratch, image)
        path.write_bytes(HARMS[harm](data, at, random))
        circumstance = random.choice(["as it is", "rebooted", "without its index"])
        print(harm, "at", at, circumstance)
        if circumstance == "without its index" and name == JOURNAL:
            shutil.rmtree(board.storage_path / ".board/index")
        with open_board(scratch, Machine(boot=int(circumstance == "rebooted"))) as harmed:
            yield harmed


@pytest.mark.parametrize("harm", HARMS)
def test_no_task_is_lost_to_damage_in_the_journal(harm, seeded, scratch):
    """Promise: The journal can be cut or damaged at any byte, or `.board/` deleted: tasks and
    records carry on from their files.
    """
    before = _lasting(state_of(seeded))
    data = (seeded.storage_path / JOURNAL).read_bytes()
    ends = [at + step for at, byte in enumerate(data[:-1]) if byte == 10 for step in (-1, 0, 1)]
    for board in each_harm(seeded, scratch, JOURNAL, harm, 24, ends):
        assert _lasting(state_of(board)) == before
        assert_works(board)
        assert board.check(repair=True).ok
        after = _lasting(assert_sound(board))
        assert after == before | {"probe": after["probe"]}


@pytest.mark.parametrize("harm", HARMS)
def test_nothing_is_lost_to_damage_in_the_index(harm, seeded, scratch):
    """Promise: The index can be deleted, or damaged at any byte."""
    seeded.post_many(task(f"t{n}", labels=[*map(str, range(80))]) for n in range(3))
    before = state_of(seeded)
    for board in each_harm(seeded, scratch, ".board/index/tree", harm, 15):
        assert state_of(board) == before
        assert_works(board)
        assert board.check(repair=True).ok
        assert board.quarantined() == []


def test_a_board_that_a_power_cut_left_one_torn_file_is_still_a_board(scratch):
    write_image(scratch, {"board": {"a.json": b'{\n  "ta'}})
    assert [file.source for file in open_board(scratch, Machine()).quarantined()] == ["a.json"]


@pytest.mark.parametrize(
    "contents", [{"package.json": b'{"name": "app"}'}, {".board": {"format": b"4\n"}}]
)
def test_what_is_no_board_of_ours_is_refused_and_left_alone(contents, scratch):
    """Promise: A directory that is not a board, or has a newer format, is refused and left
    alone.
    """
    write_image(scratch, {"board": contents})
    with pytest.raises(NotABoard):
        open_board(scratch, Machine())
    assert read_image(scratch / "board") == contents


@pytest.mark.parametrize("lacking", [".board/index", ".board"])
def test_a_damaged_board_that_cannot_be_written_is_read_as_recovery_would_leave_it(
    lacking, seeded, scratch
):
    def read_only(step):
        return (OSError(errno.EROFS, "read-only"), 0) if step.name in CHANGES else None

    before, root = _lasting(state_of(seeded)), seeded.storage_path
    shutil.rmtree(root / lacking)
    if lacking != ".board":
        (root / "waiting.json").write_text("garbage")
        (root / "done.json").unlink()
    machine, image = Machine(), read_image(root)
    machine.hook = read_only
    board = open_board(scratch, machine)
    assert _lasting(state_of(board)) == before
    assert not board.check().ok
    assert read_image(root) == image
