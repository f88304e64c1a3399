import re
from functools import partial

import pytest

from swarm.plans import import_plan
from swarm.plans.readers.cells import listed_files, quoted_files

TASKS = "oven/tasks.md"

SPEC = """
    ---
    total_tasks: 99
    ---
    ## Phase 1: Bake

    - [x] 1.1 Weigh the flour
      - **Do**: weigh it
      - **Files**: `src/scale.py`, `docs/` (if needed)
    - [ ] 1.2 [P] Knead
    - [ ] [P] 1.3 Grease the tin
      ```
      - [ ] 9.9 Not a step
      ## Phase 9: Not a phase
      ```
    - [ ] 1.4 Explain the [P] marker
      - **Do**: `post <<'EOF'
    ## Summary
    - [ ] pasted box
    EOF
      - **Files**: notes.txt
    - [ ] 1.4.1 [FIX 1.4] Explain it better

    ## Phase 2: Serve

    - [ ] V1 [P] [VERIFY] Taste
    - [ ] VF [P] Slice

    ## Dependencies
    Bake, then serve.
"""

SPEC_KIT = """
    # Tasks: Oven
    ## Phase 1: Setup
    - [X] T001 Create `src/oven/` for Node.js
    - [~] T002 Add a timer (SKIPPED)
    ## Phase 2: User Story 1 - Heat (Priority: P1)
    - [ ] **T003** [P] [US1] Add the coil in `src/coil.py`, wired
      to oven.Heat
    - [ ] T004 [P] [US1] Add the fan in `src/fan.py`
    - [ ] T004a [P] [US1] Quieten `src/fan.py`. Depends on T002
    - [ ] T005 [P] [US1] Add the lamp. Depends
      on T003\u2013T004, T077 and Phase 1 complete.
    - [P] tasks may overlap
    ## Phase 3: User Story 2 - Clean (Priority: P2)
    - [ ] T006 [P] [US2] Add pyrolysis, which depends on 3 sensors
"""

KIRO = r"""
    # Implementation Plan
    - [-] 1. Door
      - [x] 1.1 Hinge
        - _Requirements: 2.1_
      - [~] 1.2 Glass
    - [ ]\* 1.10 Polish
    - [ ] 2. Checkpoint
    - [ ] 3.1 (P) Rack
    - [ ] 3.2* (P) Tray
"""


def test_spec(board, write, tasks, rounds):
    path = write(TASKS, SPEC)
    report = import_plan(board, path)
    assert (report.format, report.tasks, report.done) == ("spec-checklist", 7, 1)
    assert [warning.split(": ")[0] for warning in report.warnings] == [
        f"{path}:{n}" for n in (11, 17, 28)
    ]
    found = tasks("oven-")
    assert found["1.1"].description.startswith("Weigh the flour\n\n- **Do**: weigh it\n")
    assert found["1.1"].resources == ["src/scale.py", "docs/**"]
    assert "pasted box" in found["1.4"].description
    assert found["1.4"].resources == ["notes.txt"]
    assert found["1.4.1"].parent_id == "oven-phase-1"
    assert found["V1"].labels == ["plan:oven", "VERIFY"]
    assert rounds("oven-") == ["1.2 1.3", "1.4", "1.4.1", "V1", "VF"]


def test_spec_kit(board, write, tasks, rounds):
    report = import_plan(board, write(TASKS, SPEC_KIT))
    assert (report.format, report.tasks, report.done) == ("spec-kit", 7, 1)
    [warning] = report.warnings
    assert ":10: T005 depends on T077, which is outside the plan" in warning
    found = tasks("oven-")
    assert found["T001"].resources == ["src/oven/**"]
    assert found["T002"].status == "CANCELLED"
    assert found["T003"].description == "Add the coil in `src/coil.py`, wired to oven.Heat"
    assert found["T005"].depends_on == ["oven-T003", "oven-T004"]
    assert (found["T003"].priority, found["T006"].priority) == (1, 2)
    assert rounds("oven-") == ["T003 T004", "T004a T005", "T006"]  # T004a shares a file with T004.


def test_kiro_parents_follow_their_children(board, write, tasks, rounds):
    report = import_plan(board, write(TASKS, KIRO))
    assert (report.format, report.tasks, report.done, report.warnings) == ("kiro", 7, 1, [])
    found = tasks("oven-")
    assert found["1.10"].parent_id == "oven-1"
    assert [key for key, task in found.items() if "optional" in task.labels] == ["1.10", "3.2"]
    assert rounds("oven-") == ["1.2", "1.10", "1", "2", "3.1 3.2"]


@pytest.mark.parametrize(
    "waves",
    [
        '[{"id": 0, "tasks": ["1.10", "3.1"]}, {"id": 1, "tasks": ["1.2"]}, {"tasks": ["3.2"]}]',
        "[[1.10, 3.1], [1.2], [3.2]]",
    ],
)
def test_kiro_waves(board, write, rounds, waves):
    graph = f'\n    ## Task Dependency PlanGraph\n    ```json\n    {{"waves": {waves}}}\n    ```\n'
    assert import_plan(board, write(TASKS, KIRO + graph)).warnings == []
    assert rounds("oven-") == ["1.10 3.1", "1.2", "1 2", "3.2"]


def test_steps_as_headings(board, write, tasks):
    text = "### Task 1.1: Mix [x]\n**Files**:\n- a.py\n\n### Task 1.2: Bake\nFor an hour.\n"
    assert import_plan(board, write(TASKS, text)).done == 1
    found = tasks("oven-")
    assert found["1.1"].resources == ["a.py"]
    assert found["1.2"].description == "Bake\n\nFor an hour."


@pytest.mark.parametrize("box", ["x", "~"])
def test_order_passes_through_a_finished_step(board, write, rounds, box):
    import_plan(board, write(TASKS, f"- [ ] T1 A\n- [{box}] T2 B\n- [ ] T3 C\n"))
    assert rounds("oven-") == ["T1", "T3"]


@pytest.mark.parametrize("later", ["T3", "Phase 2"])
def test_a_written_dependency_beats_the_order_of_the_list(board, write, rounds, later):
    text = f"- [ ] T1 A, depends on {later}\n- [ ] T2 B\n## Phase 2\n- [ ] T3 C\n## Z\n- [ ] T4 D"
    [warning] = import_plan(board, write(TASKS, text)).warnings
    assert "T3 runs earlier than it is listed" in warning
    assert rounds("oven-") == ["T3", "T1", "T2", "T4"]


def test_wide_phases_are_joined_by_few_edges(board, write, rounds):
    phases = [[f"{phase}.{n}" for n in range(100)] for phase in (1, 2)]
    lines = (f"## Phase {p[0][0]}\n" + "".join(f"- [ ] {k} [P] Do\n" for k in p) for p in phases)
    import_plan(board, write(TASKS, "".join(lines)))
    assert sum(len(task.depends_on) for task in board.list_all()) < 200
    assert [len(ids.split()) for ids in rounds()] == [100, 1, 99]


def test_a_repeated_number_loses_no_step(board, write, rounds):
    [warning] = import_plan(board, write(TASKS, "- [ ] 1.1 A\n- [ ] 1.1 B\n")).warnings
    assert ":2: 1.1 is used twice" in warning
    assert rounds("oven-") == ["1.1", "1.1-2"]


def test_the_dialect_can_be_named(board, write, tasks):
    assert import_plan(board, write(TASKS, "- [~] T1 A"), format="Kiro").format == "kiro"
    assert tasks()["oven-T1"].status == "PENDING"


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        ("#\n- [ ] T1 A depends on T2\n- [ ] T2 B depends on T1", 2, "T1 -> T2 -> T1"),
        ("# Shopping\n- milk", 1, "no checkboxes"),
        ("# Shopping\n```\n- [ ] milk\n```", 2, "no checkboxes to import: .* code block"),
        ("- [ ] T1 A\n```\n- [ ] T2 B", 2, "never closed"),
        ("- [ ] T1 A depends on T2-T99999999", 1, "spans over"),
        ('- [ ] 1. A\n\n```\n{"waves": [\n}\n```', 5, "not valid JSON"),
        ('- [ ] 1. A\n\n```\n{"waves": [1]}\n```', 3, "write the waves as"),
    ],
)
def test_refusals(write, refused, text, line, reason):
    refused(write(TASKS, text), line, reason)


def test_file_names():
    listed = r"src\a.py (new), `my notes.md`; app/(shop)/[id]/page.tsx, Makefile and lib/"
    assert listed_files(listed) == [
        *["src/a.py", "my notes.md", "app/(shop)/[id]/page.tsx", "Makefile", "lib/**"]
    ]
    assert listed_files("None (git operations only)") == []
    prose = "Serve `/api/v1` from `./b.go` and `web/`, like `a.b`, c/d.py or `@scope/name`."
    assert quoted_files(prose) == ["b.go", "web/**"]


@pytest.mark.parametrize("form", ["- [{}] 1.2 Knead", "### Task 1.2: Knead [{}]"])
@pytest.mark.parametrize(
    ("mark", "status"),
    [("✓", "COMPLETED"), ("✔\ufe0f", "COMPLETED"), ("/", "PENDING"), ("!", "HELD"), ("?", "HELD")],
)
def test_no_mark_makes_a_step_vanish(board, write, form, mark, status):
    report = import_plan(board, write(TASKS, "- [ ] 1.1 Weigh\n" + form.format(mark)))
    first, second = board.list_all()
    assert (first.description, second.description, second.status) == ("Weigh", "Knead", status)
    held = [f"2: [{mark}] is no known mark, so 1.2 is held"] * (status == "HELD")
    assert [warning.rpartition(".md:")[2] for warning in report.warnings] == held


def test_a_letter_is_a_mark_only_before_an_id(board, write):
    path = write(TASKS, "- [o] T1 Weigh\n- [x ] T2 Knead\n\n- [P] tasks may overlap")
    assert len(import_plan(board, path).warnings) == 1
    assert [task.status for task in board.list_all()] == ["HELD", "COMPLETED"]


@pytest.mark.parametrize(
    "comment",
    [
        "\n<!--\n- [ ] 1.2 Old\n```\n-->",
        "\n<!-- - [ ] 1.2 Old -->",
        "\n<!-- Dropped:\n### Task 1.2: Old [ ]\n  - [ ] Part -->",
    ],
)
def test_steps_in_a_comment_are_not_tasks(board, write, comment):
    path = write(TASKS, f"- [ ] 1.1 Weigh{comment}\n- [ ] 1.3 Bake")
    [warning] = import_plan(board, path).warnings
    assert "the checkboxes in this comment" in warning
    assert [task.description for task in board.list_all()] == ["Weigh", "Bake"]


def test_what_only_looks_like_a_comment_hides_nothing(board, write):
    text = "- [ ] 1.1 Strip `<!--`\n  ```\n  <!--\n  ```\n- [ ] 1.2 Bake\n  <!-- hot -->"
    assert import_plan(board, write(TASKS, text)).warnings == []
    assert "<!-- hot -->" in board.get("oven-1.2").description


def test_a_comment_whose_end_is_in_doubt_is_refused(write, refused):
    refused(write(TASKS, "- [ ] 1.1 Weigh <!--\n- [ ] 1.2 Old\n-->"), 1, "line of its own")
    refused(write(TASKS, "- [ ] 1.1 Weigh\n<!--\n- [ ] 1.2 Bake"), 2, "never closed")


@pytest.mark.parametrize("parent", ["- 4. Bake", "- **4. Bake**", "\n- 4. Bake\n"])
def test_a_parent_without_a_box_only_groups_its_steps(board, write, parent):
    path = write(TASKS, f"- [ ] 3. Knead\n{parent}\n  - [ ] 4.1 Heat")
    [warning] = import_plan(board, path).warnings
    assert "4 has no checkbox" in warning
    knead, heat = board.list_all()
    assert (knead.description, heat.parent_id, heat.depends_on) == ("Knead", "oven-4", ["oven-3"])


@pytest.mark.parametrize(
    "between",
    [
        "  1. ```sh\n     # heat\n     ```",
        "      ~~~\n# heat\n      ~~~",
        "<details>\n<summary>More</summary>",
        "  cat <<EOF\n# heat\n```\nEOF",
    ],
)
def test_code_and_html_between_steps_hide_none(board, write, between):
    report = import_plan(board, write(TASKS, f"# Oven\n- [ ] 1.1 A\n{between}\n- [ ] 1.2 B"))
    assert (report.tasks, report.warnings) == (2, [])
    assert {task.parent_id for task in board.list_all()} == {None}


def test_an_unchanged_step_keeps_the_files_that_an_earlier_version_read(board, write, monkeypatch):
    path = write("login.md", "- [ ] T001 Write src/user.py\n- [ ] T002 Test it\n")
    with monkeypatch.context() as earlier:
        paths = partial(re.findall, r"\S+/\S+")
        earlier.setattr("swarm.plans.readers.checklist.quoted_files", paths)
        import_plan(board, path)
    assert import_plan(board, path).warnings == []
    assert import_plan(board, path, update=True).updated == 0
    assert board.get("login-T001").resources == ["src/user.py"]

    path.write_text("- [ ] T001 Write `src/form.py`\n- [ ] T002 Test it\n")
    assert import_plan(board, path, update=True).updated == 1
    assert board.get("login-T001").resources == ["src/form.py"]


@pytest.mark.parametrize(
    ("text", "is_done"),
    [
        ("Add search - done", True),
        ("Add search\u2014completed", True),
        ("Add search (done)", True),
        ("Add search **DONE**", True),
        ("Add search: done", True),
        ("Add search\n**Status:** Done on 3 March", True),
        ("Add search\nStatus: ✅ Complete (merged)", True),
        ("Add auto-complete", False),
        ("Emit job:completed", False),
        ("Call mark(done)", False),
        ("Add search - done?", False),
        ("Filter rows\n- `status: done` hides the row", False),
        ("Filter rows\n- [ ] Status: completed shows a tick", False),
    ],
)
def test_a_heading_is_done_only_if_the_word_stands_apart(board, write, text, is_done):
    path = write("tasks.md", f"### Task 1.1: {text}\n\n### Task 1.2: Ship\n")
    assert import_plan(board, path).done == is_done
