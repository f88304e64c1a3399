"""Today's code reads from a board that a release wrote all that the release reads from it."""

import re
import shutil

import pytest

from tests.released.compare import lost_data
from tests.released.releases import FORMATS, TODAY

MODES = {"as it is": [], "after a first write": ["write"]}


def readings(release, code, mode, scratch):
    """Reading may change a board, so the release gets a copy, and `code` the original."""
    original = scratch / "project"
    original.mkdir()
    arguments = [*release.probe("write_board", folder=original), *MODES[mode]]
    copy = shutil.copytree(original, scratch / "copy/project")  # a plan is named for its folder
    return (
        release.probe("read_board", *arguments, folder=copy),
        code.probe("read_board", *arguments, folder=original),
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_released_board_opens_whole(writer, tmp_path, mode):
    lost = list(lost_data(*readings(writer, TODAY, mode, tmp_path)))
    assert not lost, "\n".join(lost)


def test_the_board_has_every_kind_of_data(checked_out, tmp_path):
    """Of format 1. `test_format_2.py` has the kinds that came later."""
    release = checked_out(FORMATS[1])
    arguments = release.probe("write_board", folder=tmp_path)
    page = (release.root / "docs/format.md").read_text(encoding="utf-8")
    table = page.split("| Collections |")[1].split("\n\n")[0]
    collections = {file.parent.name for file in tmp_path.glob("board/records/*/*.json")}
    assert collections == set(re.findall(r"`(\w+)`", table)) - {"data"}

    found = release.probe("read_board", *arguments, folder=tmp_path)
    assert all(found["counts"].values())
    outcomes = {each["outcome"] for task in found["tasks"].values() for each in task["attempts"]}
    assert outcomes == {"completed", "failed", "released", "lost", "held", "cancelled"}
    empty = {name for name, value in found.items() if not value}
    assert empty == {"running", "imported again", "claimed early"}


def test_lost_data_is_caught(release, tmp_path):
    breaks = {
        "/tasks/held/hold_reason": (
            "task.py",
            "reason: str | None = None",
            "reason: str | None = Field(None, exclude=True)",
        ),
        "/history": ("task_board.py", "history(view, task_id))", "history(view, task_id))[1:]"),
        "/quarantine": ("task_board.py", "quarantine.contents(self._store.directory)", "[]"),
        "/log": ("worker/logs.py", "task is None or", "True or"),
        "/audit": ("_operations/auditing.py", '"audit"', '"log"'),
        "/imported again": ("plans/import_log.py", '"imports"', '"plans"'),
    }
    broken = release.edited(tmp_path / "broken", *breaks.values())
    lost = list(lost_data(*readings(release, broken, "as it is", tmp_path)))
    assert [place for place in breaks if not any(each.startswith(place) for each in lost)] == []


def test_data_lost_by_the_first_write_is_caught(release, tmp_path):
    post = "        return self.post_many([task])[0]"
    upgrade = "        for file in self.storage_path.glob('archive/*'): file.unlink()\n"
    broken = release.edited(tmp_path / "broken", ("task_board.py", post, upgrade + post))
    (lost,) = lost_data(*readings(release, broken, "after a first write", tmp_path))
    assert lost.startswith("/archive was")


def test_only_the_boards_own_records_may_gain_fields():
    old = {"task": {"payload": {"n": 1}}}
    assert not list(lost_data(old, {"task": {"payload": {"n": 1}, "cost": 0}}))
    assert list(lost_data(old, {"task": {"payload": {"n": 1, "cost": 0}}}))
