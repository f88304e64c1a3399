"""A process of the first release, which writes format 1, keeps running beside today's code."""

import pytest

from swarm import EventBus, TaskBoard
from tests.released.releases import FORMATS, TODAY

OPEN = "from swarm import *; board = TaskBoard('board'); "
# Dies after this many of the upgrade's changes to files, which are counted from its opening.
DYING = """
import os, sys
from swarm import TaskBoard
from swarm._storage import System
left = {}
def dying(name):
    def call(self, *arguments):
        global left
        if left == 0:
            os._exit(0)
        left -= 1
        return getattr(System, name)(self, *arguments)
    return call
names = "write truncate sync rename".split()
Dying = type("Dying", (System,), {{name: dying(name) for name in names}})
TaskBoard("board", _system=Dying()).add_note("b", "upgrades")
open("finished", "w")
"""


@pytest.fixture
def first_release(checked_out):
    return checked_out(FORMATS[1])


def beside(release, program, folder):
    return release.probe("keep_running", TODAY.root / "systems", program, folder=folder)


def assert_stopped(outcome, reads_up_to=1):
    for name, error in outcome["errors"].items():
        assert f"has format 3, and this version of swarm reads up to {reads_up_to}" in str(error), (
            name
        )
    assert not outcome["changed"]


def test_it_stops_once_the_board_is_opened_and_harms_nothing(first_release, tmp_path):
    assert_stopped(beside(first_release, OPEN, tmp_path))
    board = TaskBoard(tmp_path / "board")
    assert board.check().ok
    assert [change.verb for change in board.history("a")] == ["post", "claim"]
    assert [record.event for record in EventBus(board).read("news")] == ["before"]
    assert board.get("d").model_extra == {"legacy_env": "prod", "legacy_unique": True}
    assert board.complete(board.get("a"), "its claim is still good")


def test_it_goes_on_or_stops_wherever_the_upgrade_dies(first_release, tmp_path):
    seen = set()
    for steps in range(50):
        (folder := tmp_path / str(steps)).mkdir()
        outcome = beside(first_release, DYING.format(steps), folder)
        version = (folder / "board/.board/format").read_text().strip()
        seen.add(version)
        if version == "3":
            assert_stopped(outcome)
        else:
            assert not any(outcome["errors"].values())
        board = TaskBoard(folder / "board")
        board.add_note("c", "finishes the upgrade")
        assert board.check().ok
        assert {"b", "c", "d"} <= {task.task_id for task in board.list_all()}
        assert board.quarantined() == []
        if (folder / "finished").exists():
            break
    assert seen == {"1", "3"}
    assert (folder / "finished").exists()


def test_the_release_of_format_2_stops_too(checked_out, tmp_path):
    outcome = beside(checked_out(FORMATS[2]), OPEN, tmp_path)
    assert_stopped(outcome, reads_up_to=2)
    assert TaskBoard(tmp_path / "board").check().ok
