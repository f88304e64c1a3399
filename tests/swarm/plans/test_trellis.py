from pathlib import Path

import pytest

from swarm.plans import import_plan
from swarm.plans.model import Document
from swarm.plans.readers.task_files import FrontMatter


@pytest.fixture
def item(write):
    def item(key, folder="open", **fields):
        header = "".join(f"{name}: {value}\n" for name, value in fields.items())
        return write(f"hive/.trellis/{folder}/{key}.md", f"---\nid: {key}\n{header}---\nBody\n")

    return item


@pytest.fixture
def root(tmp_path):
    return tmp_path / "hive"


def test_containers_close_last_and_pass_their_prerequisites_down(board, item, root, rounds):
    item("E-frames", parent="none")
    item("T-cut", parent="E-frames")
    item("E-honey", prerequisites="[E-frames]")
    item("F-spin", parent="E-honey")
    item("T-uncap", parent="F-spin")
    item("T-jar", parent="F-spin", prerequisites="\n- uncap")
    report = import_plan(board, root)
    assert (report.format, report.tasks, report.warnings) == ("trellis", 6, [])
    assert rounds("hive-") == ["T-cut", "E-frames", "T-uncap", "T-jar", "F-spin", "E-honey"]


def test_states_and_priorities(board, item, root, tasks):
    item("T-done", status="done")
    item("T-dropped", status="wont-do")
    item("T-draft", status="draft")
    item("T-odd", status="pondering")
    item("T-a", priority="low", status="in-progress", title="'It''s late'", log="[began]")
    item("T-b", priority="normal", prerequisites="[T-done, T-dropped, T-gone]")
    item("T-c", priority="High")
    report = import_plan(board, root)
    assert (report.tasks, report.done) == (7, 1)
    outside, unknown = report.warnings
    assert "pondering" in unknown
    assert "T-gone" in outside
    found = tasks("hive-T-")
    assert [found[key].status for key in ("dropped", "draft", "odd")] == [
        "CANCELLED",
        *["HELD"] * 2,
    ]
    assert found["a"].description == "It's late\n\nBody"
    assert found["a"].payload == {"front_matter": {"log": "[began]"}}
    assert [board.claim_next("bee").task_id[-1] for _ in range(3)] == ["c", "b", "a"]


@pytest.mark.parametrize("closed", ["closed", "tasks-done"])
def test_the_closed_file_of_two_wins(board, item, root, write, closed):
    item("T-a")
    item("T-a", closed, status="done")
    write("hive/.trellis/README.md", "About")
    report = import_plan(board, root)
    assert (report.tasks, report.done) == (1, 1)
    assert ["skipped" in warning for warning in report.warnings] == [True, True]


def test_a_child_does_not_wait_for_its_own_parent(board, item, root, rounds):
    item("F-a")
    item("T-b", parent="F-a", prerequisites="[F-a]")
    [warning] = import_plan(board, root).warnings
    assert "T-b is part of F-a" in warning
    assert rounds("hive-") == ["T-b", "F-a"]


@pytest.mark.parametrize(("field", "line"), [("prerequisites", 3), ("parent", 2)])
def test_cycles(item, root, refused, field, line):
    first = item("T-a", **{field: "T-b"})
    item("T-b", **{field: "T-a"})
    refused(root, line, "cycle", at=first)


@pytest.mark.parametrize(
    ("content", "line", "reason"),
    [
        ("---\nid: T-b\n", 1, "never ends"),
        (b"---\nid: T-b\ntitle: caf\xe9\n---\n", 3, "UTF-8"),
        ("---\nid: T-b\nx: &x [a]\nprerequisites: [*x, *x]\n---\n", 4, "alias"),
    ],
)
def test_one_unreadable_file_stops_the_import(item, root, write, refused, content, line, reason):
    item("T-a")
    refused(root, line, reason, at=write("hive/.trellis/other/T-b.md", content))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("010 # a remark", "010"),
        ("Fix: the @thing", "Fix: the @thing"),
        ("long\n  and folded", "long and folded"),
        (">-\n  a #1\n  b", "a #1 b"),
        (r'"say \"#hi\" \u00e9"', 'say "#hi" é'),
        ("null", ""),
    ],
)
def test_front_matter_text(source, text):
    assert FrontMatter(Document(Path(), f"---\nKey: {source}\nz: 1\n---")).text("key") == text


@pytest.mark.parametrize(
    "source",
    ["[a, 'b, c'] # d", '[\n  a,\n  "b, c",\n]', "\n  - a\n  # d\n  - b, c", "\n  a: x\n  b, c: y"],
)
def test_front_matter_lists(source):
    assert FrontMatter(Document(Path(), f"---\nkey: {source}\n---")).items("key") == ["a", "b, c"]


def test_affected_files_with_their_remarks_on_the_next_line(board, write):
    header = "id: T-a\naffectedFiles:\n  a.ts:\n    Added x, y\n  b.ts:\n    Added z"
    import_plan(board, write("T-a.md", f"---\n{header}\n---\n"))
    assert board.list_all()[0].resources == ["a.ts", "b.ts"]
