import codecs

import pytest

from swarm.plans import PlanError, import_plan, sync_plan

# A § is where a tick is to go, in place of the character after it.
PLAN = """\
---
owner: é
---
# Kiln \t
- [§ ] Read [ ] the probe\x0c\u2028 now
\t* [§ ] Nested
- [X] Old
-[§ ]Typed fast
1. [§-] Under way

```
- [ ] In code
```
### Task 1.1: Mix [a] [§ ]
### Task 1.2: Fire
- [x] Load
- [§ ] Light"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_only_the_boxes_change(board, write, rounds, newline, mark, encoding):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    path = write("kiln/TODO.md", saved(PLAN.replace("§", "")))
    path.chmod(0o640)
    import_plan(board, path)
    rounds()
    assert len(sync_plan(board, path, dry_run=True).ticked) == 6
    assert path.read_bytes() == saved(PLAN.replace("§", ""))
    assert len(sync_plan(board, path).ticked) == 6
    assert path.read_bytes() == saved(PLAN.replace("§ ", "x").replace("§-", "x"))
    assert (path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (0o640, [path])
    assert sync_plan(board, path).ticked == []
    again = import_plan(board, path)
    assert (again.added, again.done) == (0, again.tasks)


def test_ticks_follow_the_steps_and_not_their_places(board, write):
    path = write("kiln/tasks.md", "- [] T1 Dig\n☐ Pour\n- [ ] T2 Build\n- [ ] T3 Paint\n")
    import_plan(board, path)
    for task in board.list_all()[:3]:
        board.mark_done(task.task_id)
    write(path, "- [ ] T1 Survey\n- [] T4 Dig\n☐ Pour\n- [ ] T2 Demolish\n- [ ] T3 Paint\n")
    link = path.parents[1] / "link.md"
    link.symlink_to(path)
    [warning] = sync_plan(board, link).warnings
    assert warning.endswith(":1: not ticked: new or reworded, so not on the board: T1, T2")
    assert path.read_text().startswith("- [ ] T1 Survey\n- [x] T4 Dig\n☑ Pour\n- [ ] T2 ")
    assert link.is_symlink()


def test_what_cannot_be_ticked_is_reported(board, write, rounds):
    path = write("kiln/tasks.md", "### Task 1: Dig\n### Task 2: Pour\n")
    import_plan(board, path)
    rounds()
    assert "the heading has no box" in sync_plan(board, path).warnings[0]
    board.prune(0)
    assert "how they ended is unknown" in sync_plan(board, path).warnings[0]


def test_an_edit_made_meanwhile_is_not_lost(board, write, rounds, monkeypatch):
    path = write("kiln/tasks.md", "- [ ] Dig\n")
    import_plan(board, path)
    rounds()
    monkeypatch.setattr("shutil.copymode", lambda *_: path.write_text("- [ ] Pour\n"))
    with pytest.raises(PlanError, match="edited meanwhile"):
        sync_plan(board, path)
    assert (path.read_text(), list(path.parent.iterdir())) == ("- [ ] Pour\n", [path])


def test_refusals(board, write):
    with pytest.raises(PlanError, match="import` it first"):
        sync_plan(board, write("TODO.md", "- [ ] Dig"))
    with pytest.raises(PlanError, match="only a Markdown checklist"):
        sync_plan(board, write("a.csv", "id\na"))


def test_a_box_reworded_after_its_task_completed_is_reported(board, write):
    import_plan(board, write("TODO.md", "- [ ] Dig\n- [ ] Write the manual\n"))
    board.mark_done(board.list_all()[1].task_id)
    report = sync_plan(board, write("TODO.md", "- [ ] Dig\n- [ ] Write the user manual\n"))
    assert report.ticked == []
    assert "new or reworded" in report.warnings[0]
