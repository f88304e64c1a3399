import pytest

from swarm.plans import import_plan

TODO = "kiln/TODO.md"


def by_title(board):
    return {task.description.partition("\n")[0]: task for task in board.list_all()}


def title_rounds(board, rounds):
    titles = {task.task_id: title for title, task in by_title(board).items()}
    return [sorted(titles[task_id] for task_id in ids.split()) for ids in rounds()]


def test_boxes_nest_and_headings_are_parents(board, write, rounds):
    text = """
        # Kiln
        ## Firing
        - [x] Read the probe
        - [ ] Ring the bell
          - Notes
            - [ ] Pick a tone
          - Files: src/bell.py
        - Later
          - [ ] Draw the curve

        Glazes
        ------
        1. [ ] Mix
        2. [ ] ~~Sieve~~
    """
    report = import_plan(board, write(TODO, text))
    assert (report.format, report.tasks, report.done, report.warnings) == ("checklist", 6, 1, [])
    found = by_title(board)
    assert found["Pick a tone"].parent_id == found["Ring the bell"].task_id
    assert found["Ring the bell"].resources == ["src/bell.py"]
    assert found["Draw the curve"].payload == {"under": ["Kiln", "Firing", "Later"]}
    assert [found[t].parent_id for t in ("Draw the curve", "Mix")] == ["kiln-firing", "kiln-glazes"]
    assert title_rounds(board, rounds) == [
        ["Draw the curve", "Mix", "Pick a tone"],
        ["Ring the bell"],
    ]


def test_order_only_when_asked(board, write, rounds):
    import_plan(board, write(TODO, "- [ ] A\n- [ ] B\n  - [ ] C\n- [ ] D"), in_order=True)
    assert title_rounds(board, rounds) == [["A"], ["C"], ["B"], ["D"]]


def test_sections_of_one_name_stay_apart(board, write):
    path = write(TODO, "# One\n## Tests\n- [ ] Write\n# Two\n## Tests\n- [ ] Write")
    import_plan(board, path)
    assert [task.parent_id for task in board.list_all()] == ["kiln-one-tests", "kiln-two-tests"]
    write(path, "# One\n## Tests\n- [x] Write\n# Second\n## Tests\n- [ ] Write")
    assert import_plan(board, path).added == 0


def test_numbered_and_unnumbered_mixed(board, write, rounds):
    text = "- [ ] 1.1 A\n- [ ] 1.2 B\n  - [ ] Part\n- [ ] Loose\n- [ ] 1.3 C"
    [warning] = import_plan(board, write(TODO, text)).warnings
    assert ":4: 1 of the open boxes have no number" in warning
    assert title_rounds(board, rounds) == [["A", "Loose"], ["Part"], ["B"], ["C"]]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("- [ ] 1.0 release notes, which depends on 2.0\n", ""),
        ("- [ ] 1.0 release notes\n", "\n- [ ] 2.0 plans"),
        ("- [ ] 1.0 release notes\n- [ ] 2.0 plans\n", ""),
        ("- [ ] V2 of the API\n", ""),
        ("- [ ] V2 of the API\n- [ ] V3 of the API\n", ""),
        ("- [ ] T5 model, for src/model.py\n", ""),
        ("# Task 12: Add a timer\n## Steps\n", ""),
        ("```\n<tasks>\n```\n", ""),
        ("# Implementation Plan\n", '\n\n```\n{"waves": 1}\n```'),
        ("---\n", "\n\n---\n"),
        ("---\n", ""),
    ],
)
def test_one_chance_match_decides_nothing(board, write, before, after):
    report = import_plan(board, write(TODO, f"{before}- [ ] A\n- [ ] B\n- [ ] C{after}"))
    assert (report.format, report.warnings) == ("checklist", [])
    found = by_title(board)
    assert [found[title].depends_on for title in "ABC"] == [[], [], []]
    assert {line[6:] for line in before.splitlines() if line.startswith("- [ ] ")} <= set(found)


def test_a_version_with_boxes_under_it_keeps_its_title(board, write):
    import_plan(board, write(TODO, "- [ ] 1.0 release\n  - [ ] Notes"))
    assert set(by_title(board)) == {"1.0 release", "Notes"}


@pytest.mark.parametrize(
    "box",
    [
        "-[{}] B",
        "- [{}]B",
        "[{}] B",
        "* [{}] B",
        "7) [{}] B",
        "> - [{}] B",
        "• [{}] B",
        "## [{}] B",
    ],
)
@pytest.mark.parametrize(("mark", "status"), [(" ", "PENDING"), ("X", "COMPLETED")])
def test_boxes_as_people_type_them(board, write, box, mark, status):
    assert import_plan(board, write(TODO, "- [x] A\n" + box.format(mark))).warnings == []
    task = by_title(board)["B"]
    assert (task.status, task.parent_id) == (status, None)


@pytest.mark.parametrize(
    "line",
    [
        "- [v] B",
        "  - [done] B",
        "- [ ]",
        "| B | [ ] |",
        "  | B | [ ] |",
        "- **[ ]** B",
        "- ⬜ B",
        "```\n- [ ] B\n```",
        "<!-- - [ ] B -->",
    ],
)
def test_what_looks_like_a_box_and_is_no_task_is_reported(board, write, line):
    path = write(TODO, f"- [x] A\n{line}\n- [ ] C")
    report = import_plan(board, path)
    assert report.tasks == 2
    assert [warning.split(": ")[0] for warning in report.warnings] == [f"{path}:2"]


def test_links_and_code_are_no_boxes(board, write):
    text = "Write `[ ]`.\n\n- [x](http://example.org)\n\n[x]: http://example.org\n- [ ] A"
    report = import_plan(board, write(TODO, text))
    assert (report.tasks, report.warnings) == (1, [])


def test_open_work_under_a_tick_is_reported(board, write):
    [warning] = import_plan(board, write(TODO, "- [x] A\n  - [ ] B")).warnings
    assert warning.endswith(":2: open, though the parent is finished: B")


@pytest.mark.parametrize(
    ("step", "done"),
    [
        ("Mix\n- [x] Weigh\n#### Checks\n- [x] Smooth", 1),
        ("Mix\n- [x] Weigh\n#### Checks\n- [ ] Smooth", 0),
        ("Mix ✅", 1),
        ("Mix (done)", 1),
        ("Mix\n**Status**: Complete", 1),
        ("Mark it DONE", 0),
        ("Add a ✅ to the list", 0),
    ],
)
def test_when_a_heading_step_is_done(board, write, step, done):
    report = import_plan(board, write(TODO, f"### Task 1: {step}\n### Task 2: Fire\n- [ ] Load"))
    assert (report.tasks, report.done, report.warnings) == (2, done, [])


def test_the_files_that_a_step_holds(board, write):
    text = """
        - [ ] T1 Add `web/Home.liquid` per data-model.md and docs/style.md
        - [ ] T2 Call pkg/kiln.fire() and update plan.md
          - Files: docs/api.md
    """
    import_plan(board, write(TODO, text))
    assert [task.resources for task in board.list_all()] == [["web/Home.liquid"], ["docs/api.md"]]


def test_a_folder_with_a_todo_file(board, write):
    assert import_plan(board, write(TODO, "- [ ] A").parent).tasks == 1


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("todo.txt", "(A) Fire +kiln", "todo.txt is not a format that is read; the formats are"),
        ("plan.org", "* TODO Fire", "Org mode is not a format"),
        ("plan.toml", "[[tasks]]\ntitle = 'Fire'", "TOML is not a format"),
        ("notes", "Fire it", "format is not recognised; the formats are"),
        ("01-02-SUMMARY.md", "- [x] Fired", "get-shit-done SUMMARY.*import 01-02-PLAN.md"),
    ],
)
def test_other_formats_are_named(write, refused, name, text, reason):
    refused(write(name, text), None, reason)


def test_boxes_in_another_format_are_read_with_a_warning(board, write):
    [warning] = import_plan(board, write("a.org", "* TODO A\n- [ ] B")).warnings
    assert warning.endswith("Org mode is not a format that is read; taken as checklist")


@pytest.mark.parametrize(
    "line",
    [
        "- []Ring",
        "- [ ]: Ring",
        "- [xx] Ring",
        "- [\t] Ring",
        "- ( ) Ring",
        "- \uff3b \uff3d Ring",
        '<input type="checkbox"> Ring',
        "- [ ] Read - [ ] Ring",
        "  and then - [x] Ring",
        "  ```\n- [ ] Ring\n  ```",
    ],
)
def test_a_box_that_is_no_task_is_reported(board, write, line):
    path = write("TODO.md", f"- [ ] Oil `- [ ] it`, and a[x] too\n{line}\n".encode())
    assert [each.split(": ")[0] for each in import_plan(board, path).warnings] == [f"{path}:2"]


@pytest.mark.parametrize(
    "text",
    ["- [ ] 3.11 support\n  - [ ] Test it", "- [ ] 3.11 support\n- [ ] Oil it\n- [ ] 2.4 GHz band"],
)
def test_stray_numbers_stay_in_their_titles(board, write, text):
    assert import_plan(board, write("TODO.md", text)).format == "checklist"
    assert board.list_all()[0].description == "3.11 support"


@pytest.mark.parametrize("text", ["- [ ] {}\n- [ ] Stop", "- [ ] 1.1 {}\n- [ ] 1.2 Stop"])
def test_striking_a_title_out_cancels_its_task(board, write, text):
    import_plan(board, write("TODO.md", text.format("Go")))
    assert import_plan(board, write("TODO.md", text.format("~~Go~~")), update=True).added == 0
    assert [task.description for task in board.get_pending()] == ["Stop"]


def test_a_project_folder_gives_its_checklist_or_says_that_it_did_not(board, write):
    write("app/package.json", '{"name": "app"}')
    todo = write("app/TODO.md", "- [ ] Oil it")
    report = import_plan(board, todo.parent)
    assert (report.format, report.warnings) == ("checklist", [])
    write("app/tasks.csv", "title\nRing")
    assert import_plan(board, todo.parent).warnings == [
        f"{todo}:1: not read; name this file to import it"
    ]


@pytest.mark.parametrize("above", ["", "- [x] A\n", "- [x] A\n\n", "# Kiln\n\n", "Prose\n"])
@pytest.mark.parametrize("indent", ["    ", " " * 12, "\t\t"])
def test_an_over_indented_box_is_a_task(board, write, above, indent):
    import_plan(board, write(TODO, f"{above}{indent}- [ ] B\n- [ ] C".encode()))
    assert {"B", "C"} <= set(by_title(board))


def test_a_box_in_the_front_matter_is_no_task(board, write):
    text = "---\ntemplate:\n  - [ ] Sample\nflags:\n  - [x]\n---\n- [ ] Real\n"
    [warning] = import_plan(board, write("TODO.md", text)).warnings
    assert "TODO.md:3: this box is in the front matter" in warning
    assert [task.description for task in board.list_all()] == ["Real"]
