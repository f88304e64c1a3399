import json

import pytest

from swarm.plans import import_plan

ROWS = [
    '{"id": 1.1, "title": "Sow, thinly", "priority": "high", "status": "done"}',
    '{"id": 1.10, "title": "Weed é", "priority": 7, "depends_on": [1.1], "files": ["a/**", "b"]}',
]
YAML = """\
- {id: 1.1, title: "Sow, thinly", priority: high, status: done}
- id: 1.10
  title: Weed é
  priority: 7
  depends_on: [1.1]
  files: [a/**, b]
"""
CSV = """\
id,title,priority,status,depends_on,files
1.1,"Sow, thinly",high,done,,
1.10,Weed é,7,,1.1,a/**|b
"""
SPREADSHEET = """\
sep=;
Garden plan;;;
;;;
Task ID; Title ;PRIORITY;Status;Depends On;Files;
1.1;Sow, thinly;High;Done;-;;

;;;;;;
1.10;Weed é;7,0;To Do;1.1;"a/**;b";
Total;;9;;;;
"""
SAME_PLAN = {
    "a.json": "[" + ",\n".join(ROWS) + "]",
    "wrapped.json": '{"tasks": [' + ",".join(ROWS) + "]}",
    "a.jsonl": "\n\n".join(ROWS),
    "a.yaml": YAML,
    "wrapped.YML": "tasks:\n" + YAML,
    "a.csv": CSV,
    "fenced.csv": f"```csv\n{CSV}```\n",
    "spreadsheet.csv": SPREADSHEET,
    "tabs.csv": CSV.replace(",", "\t").replace("\t thinly", ", thinly"),
}


def check_garden(tasks):
    sow, weed = tasks()["1.1"], tasks()["1.10"]
    assert (sow.description, sow.priority, sow.status) == ("Sow, thinly", 2, "COMPLETED")
    assert (weed.description, weed.priority, weed.status) == ("Weed é", 7, "PENDING")
    assert (weed.depends_on, weed.resources, weed.payload) == (["1.1"], ["a/**", "b"], {})


@pytest.mark.parametrize("name", SAME_PLAN)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_every_syntax_gives_the_same_tasks(board, write, tasks, name, encoding, newline):
    content = SAME_PLAN[name].replace("\n", newline).encode(encoding)
    report = import_plan(board, write(name, content))
    assert (report.tasks, report.done, report.added) == (2, 1, 2)
    assert len(report.warnings) == (2 if name == "spreadsheet.csv" else 0)
    check_garden(tasks)


@pytest.mark.parametrize("format", ["json", "jsonl", "yaml", "csv"])
def test_the_format_is_recognised_without_a_suffix(board, write, format):
    assert import_plan(board, write("plan", SAME_PLAN[f"a.{format}"])).format == format


def test_other_fields_go_to_the_payload(board, write, tasks):
    text = 'id,type,payload,notes,Due,\na,code,"{""x"": 1}",Mind the cat,Friday,stray\n'
    [warning] = import_plan(board, write("a.csv", text)).warnings
    assert "'Due', 'column 6'" in warning
    task = tasks()["a"]
    assert task.payload == {"x": 1, "Due": "Friday", "column 6": "stray"}
    assert (task.task_type, task.notes[0].text) == ("code", "Mind the cat")


def test_dependencies_in_any_order_case_and_spacing(board, write, rounds):
    import_plan(board, write("a.csv", "id,deps\nc,A b\nb,a\na,\n"))
    assert rounds() == ["a", "b", "c"]


def test_a_dependency_outside_the_plan_holds_only_if_the_board_has_it(board, write, tasks):
    import_plan(board, write("first.csv", "id\nold\n"))
    report = import_plan(board, write("second.csv", "id,deps\nnew,old;gone\n"))
    assert ["outside the plan" in warning for warning in report.warnings] == [True, True]
    assert tasks()["new"].depends_on == ["old"]


def test_waiting_for_the_children_of_a_parent(board, write, rounds):
    text = "id,parent,after_children_of\nsum,,job\npart,job,\nfree,,gone\n"
    [warning] = import_plan(board, write("a.csv", text)).warnings
    assert ":4: gone is outside the plan" in warning
    assert rounds() == ["free part", "sum"]


def test_yaml_anchors_and_dates(board, write, tasks):
    text = """
        - &base {id: a, type: code, payload: {day: 2030-01-02}, run_at: 2030-01-01T00:00:00Z}
        - {<<: *base, id: no}
    """
    import_plan(board, write("a.yaml", text))
    task = tasks()["no"]
    assert (task.task_type, task.payload, task.run_at) == (
        "code",
        {"day": "2030-01-02"},
        1893456000,
    )


def test_yaml_runs_nothing(write, refused, tmp_path):
    text = f"- id: a\n  payload: !!python/object/apply:os.mkdir ['{tmp_path}/made']"
    refused(write("a.yaml", text), 2, "invalid YAML")
    assert not (tmp_path / "made").exists()


BOMB = "a0: &a0 [lol]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
FAMILY = [{"id": "a", "after_children_of": "p"}, {"id": "b", "parent": "p", "depends_on": "a"}]
REFUSALS = [
    ("csv", "id,deps\nz,\na,b\nb,a", 3, "a -> b -> a"),
    ("csv", 'id,title\na,"two\nlines"\nA,again', 4, "already that of line 2"),
    ("csv", 'id,title\na,"open\nb,c', 2, "check the quotes"),
    ("csv", "id,title\na,one, two", 2, "3 cells"),
    ("csv", "id,id\na,b", 1, "two columns"),
    ("csv", "x,y\n1,2", 1, "no header"),
    ("csv", "id,timeout\na,soonish", 2, "timeout"),
    ("csv", "id,run_at\na,2030-01-01 10:00", 2, "time zone"),
    ("csv", "id,priority\n,1", 2, "no id, title"),
    ("csv", "id\nfine\n../up", 3, "file name"),
    ("csv", b"id\ncaf\xe9", 2, "save it as UTF-8"),
    ("csv", b"id\nab\0", 2, "NUL"),
    ("csv", b"PK\x03\x04", None, "workbook"),
    ("json", '[\n{"id": "a"},\n{"id": }]', 3, "invalid JSON"),
    ("json", '[{"id": "a"}\n', 2, "Expecting ','"),
    ("json", '[\n"a"]', None, "must be an object"),
    ("json", '{"tasks": 3}', 1, "list of tasks"),
    ("json", '[{"id": "a", "id": "b"}]', 1, "given twice"),
    ("json", '[{"id": "a", "payload": {"x": NaN}}]', None, "nan, which is not JSON"),
    ("json", '[{"id": "a", "title": "\\ud800"}]', None, "surrogate"),
    ("json", "[" * 100_000, 1, "too deeply"),
    ("json", json.dumps(FAMILY), None, "a -> the children of p -> b -> a"),
    ("jsonl", '{"id": "a"}\n{"id": "b", "depends_on": [{}]}', 2, "must be text"),
    ("yaml", BOMB, 7, "aliases expand"),
    ("yaml", "- &a {id: a, payload: *a}", 1, "aliases expand"),
    ("yaml", "[" * 100_000, 1, "too deeply|nesting depth"),
    ("yaml", "- id: a\n- id: b\n  id: c", 2, "given twice"),
    ("yaml", "- id: a\n- id: [b\n", 3, "invalid YAML"),
    ("yaml", "- {id: a, payload: {x: !!binary aGk=}}", 1, "bytes, which is not JSON"),
    ("yaml", "- {id: a, payload: {1: x}}", 1, "keys must be strings"),
    ("yaml", "- id: a\n  timeout: !!float", 1, "invalid YAML value"),
]


@pytest.mark.parametrize(
    ("suffix", "content", "line", "reason"), REFUSALS, ids=[case[3] for case in REFUSALS]
)
def test_refusals(write, refused, suffix, content, line, reason):
    refused(write(f"a.{suffix}", content), line, reason)


def test_a_cycle_of_parents_is_refused(write, refused):
    refused(write("a.csv", "id,parent\nc,a\na,b\nb,a"), 3, "parents form a cycle: a -> b -> a")
    refused(write("a.csv", "id,parent\na,a"), 2, "parents form a cycle: a -> a")


def test_dependencies_by_title(board, write):
    text = 'title,depends_on\nShip,"sow, thinly, Dig  over"\nDig over,\n"Sow, thinly",Dig over'
    assert import_plan(board, write("a.csv", text)).warnings == []
    ship, dig, sow = board.list_all()
    assert (ship.depends_on, sow.depends_on) == ([sow.task_id, dig.task_id], [dig.task_id])


def test_an_id_wins_over_a_title(board, write):
    import_plan(board, write("a.csv", "id,title,deps\na,b,\nb,Dig,\nc,Sow,b"))
    assert board.get("c").depends_on == ["b"]


def test_titles_that_give_no_order_are_refused(write, refused):
    refused(write("a.csv", "title,deps\nDig,\nDig,\nSow,Dig"), 4, "title of line 2 and line 3")
    refused(write("a.csv", "title,deps\nDig,Sow\nSow,Dig"), 2, "Dig -> Sow -> Dig")


@pytest.mark.parametrize("column", ["needs", "Requires", "after", "Predecessors", "Dependency"])
def test_columns_of_dependencies_add_up(board, write, column):
    assert import_plan(board, write("a.csv", f"id,deps,{column}\na\nb\nc,a,b")).warnings == []
    assert board.get("c").depends_on == ["a", "b"]


def test_cells_as_people_fill_them(board, write):
    text = "id,status,priority\na,Backlog,-\nb,✓,n/a\nc,✔\ufe0f,\nd,-,"
    import_plan(board, write("a.csv", text))
    assert [(task.status, task.priority) for task in board.list_all()] == [
        (status, 5) for status in ("PENDING", "COMPLETED", "COMPLETED", "PENDING")
    ]


def test_two_titles_are_not_read_as_a_third(board, write):
    import_plan(board, write("a.csv", "id,title,deps\na,Dig\nb,Sow\nc,Dig sow\nd,Reap,Dig;Sow"))
    assert board.get("d").depends_on == ["a", "b"]


def test_a_fault_in_a_json_list_names_its_item(write, refused):
    path = write("a.json", '{"tasks": [{"id": "a"}, {"id": "b"}, {"id": "a"}]}')
    refused(path, None, "a.json, item 3: the id 'a' is already that of item 1")


def test_a_length_of_time_is_spelled_as_anywhere_else(board, tmp_path):
    (plan := tmp_path / "timed.csv").write_text("id,title,timeout,retry_delay\na,A,1h30m,2 min\n")
    import_plan(board, plan)
    assert [(task.timeout, task.retry_delay) for task in board.list_all()] == [(5400, 120)]


def test_links_between_rows_without_ids_say_how_to_give_some(board, write):
    report = import_plan(board, write("a.csv", "#;Task Name;Predecessors\n1;Dig;\n2;Pour;1\n"))
    assert "name it id" in report.warnings[-1]
