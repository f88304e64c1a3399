import json

import pytest

from swarm.errors import InvalidInput
from swarm.plans import PlanError, import_plan

ROWS = [{"id": "1.10", "status": "done", "note": ""}, {"id": "Total", "status": "3", "note": "a,b"}]
CSV = 'id,status,note\n1.10,done,\nTotal,3,"a,b"\n'
SAME_ROWS = {
    "a.csv": CSV,
    "semicolons.csv": "Pots;;\n;;\nid;status;note\n1.10;done;\nTotal;3;a,b\n",
    "title.csv": "Pots, as of May\n\n" + CSV,
    "a.tsv": "id\tstatus\tnote\n1.10\tdone\nTotal\t3\ta,b\n",
    "a.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "array.jsonl": json.dumps(ROWS, indent=1),
    "a.jsonl": "\n".join(map(json.dumps, ROWS)),
}


def payloads(board):
    return [task.payload for task in board.list_all()]


@pytest.mark.parametrize("name", SAME_ROWS)
def test_each_row_is_a_payload_and_no_column_is_interpreted(board, write, name):
    report = import_plan(board, write(name, SAME_ROWS[name]), rows=True, task_type="grade")
    assert (report.tasks, report.done, payloads(board)) == (2, 0, ROWS)
    assert {task.task_type for task in board.get_pending()} == {"grade"}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "url\na;b\nc\nd", [{"url": "a;b"}, {"url": "c"}, {"url": "d"}]),
        ("a.csv", ",a,a\n0,x,", [{"column 1": "0", "a": ["x", ""]}]),
        ("a.csv", 'a,b\n" x ",a', [{"a": " x ", "b": "a"}]),
        ("a.csv", "a,b\n x, y", [{"a": " x", "b": " y"}]),
        ("a.csv", 'a, b\nx, "y, z"', [{"a": "x", "b": "y, z"}]),
        ("a.tsv", 'a\tb\n"Hi," I said\t"so', [{"a": '"Hi," I said', "b": '"so'}]),
        ("a.tsv", 'a\tb\n"two\nlines"\tx', [{"a": "two\nlines", "b": "x"}]),
        ("a.csv", "", []),
        ("a.json", '[1, ["a"]]', [{"value": 1}, {"value": ["a"]}]),
        ("a.jsonl", '{"id": 1.5, "tasks": [{"a": 1}]}', [{"id": 1.5, "tasks": [{"a": 1}]}]),
        ("a.jsonl", "[1]\n[2]", [{"value": [1]}, {"value": [2]}]),
    ],
)
def test_rows_of_any_shape(board, write, name, text, expected):
    import_plan(board, write(name, text), rows=True)
    assert payloads(board) == expected


def test_a_header_that_may_be_data_is_reported(board, write):
    [warning] = import_plan(board, write("a.csv", "5.1,pear\n4.9,plum"), rows=True).warnings
    assert ":1: this row has numbers, and is taken for the header" in warning
    [warning] = import_plan(board, write("c.csv", "Fruit,,Size\na,b,c\n1,2,3"), rows=True).warnings
    assert ":1: this row has gaps" in warning
    assert import_plan(board, write("b.csv", "town,2025\nDover,3"), rows=True).warnings == []


def test_importing_again_adds_only_the_new_rows(board, write):
    import_plan(board, write("a.csv", "n\n1\n1\n2"), rows=True)
    assert import_plan(board, write("a.csv", "n\n3\n2\n1\n1\n1"), rows=True).added == 2


def test_a_new_column_updates_every_row(board, write):
    options = {"rows": True, "id_column": "id", "update": True}
    import_plan(board, write("a.csv", "id\na\nb"), **options)
    report = import_plan(board, write("a.csv", "id,n\na,1\nb,2"), **options)
    assert (report.added, report.updated, board.get("b").payload) == (0, 2, {"id": "b", "n": "2"})


@pytest.mark.parametrize(("name", "content"), [("a.parquet", b"PAR1\0"), ("a.csv.gz", b"\x1f\x8b")])
def test_a_binary_format_is_named(board, write, name, content):
    with pytest.raises(PlanError, match=r"(Parquet|gzip) is not a format that is read"):
        import_plan(board, write(name, content), rows=True)


def test_ids_from_a_column(board, write):
    path = write("a.jsonl", '{"Key": "set/0", "n": 1}\n{"Key": 7}\n{"Key": "nul"}')
    import_plan(board, path, rows=True, id_column="key", labels="set", max_retries=2)
    first, second, third = board.list_all()
    assert (first.task_id, second.task_id, third.task_id[:4]) == ("set-0", "7", "row-")
    assert (first.payload["Key"], first.labels, first.max_retries) == ("set/0", ["set"], 2)
    write(path, path.read_text().replace('"n": 1', '"n": 2'))
    assert import_plan(board, path, rows=True, id_column="key", update=True).updated == 1
    assert (board.get("set-0").payload["n"], board.get("set-0").max_retries) == (2, 2)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.csv", "a,b\n1,2", ":2: this row has no 'id'; it has a, b"),
        ("a.csv", "id,b\n,2", ":2: .*cannot be an id"),
        ("a.csv", "id\na\nA", ":3: the id 'A' is already that of line 2"),
        ("a.jsonl", '{"id": 1, "x": NaN}', ":1: .*not JSON"),
        ("a.json", '{"train": [{}], "test": [{}]}', "any of train, test"),
        ("a.md", "- [ ] A", "only CSV, JSON and JSON Lines"),
    ],
)
def test_refusals(board, write, name, text, reason):
    with pytest.raises(PlanError, match=reason):
        import_plan(board, write(name, text), rows=True, id_column="id")
    assert board.list_all() == []


def test_an_id_column_needs_rows(board, write):
    with pytest.raises(InvalidInput, match="add --rows"):
        import_plan(board, write("a.csv", CSV), id_column="id")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "x,y\n1,2"),
        ("a.csv", "word,kind\npear,noun\nkey,noun"),
        ("a.csv", "name,state,size\nDover,Kent,3"),
        ("a.csv", "name,state\nDover,Kent"),
        ("a.jsonl", '{"id": 1, "labels": [[0, 4]], "text": "Dover"}'),
        ("a.csv", "id,reading\n1,20\n1,21"),
        ("a.jsonl", '{"question": "Why?"}'),
        ("a.jsonl", '{"id": "a/1", "question": "Why?"}'),
        ("a.json", "[1, 2]"),
    ],
)
def test_what_looks_like_data_is_refused_with_the_remedy(board, write, name, text):
    with pytest.raises(PlanError, match="import it with --rows"):
        import_plan(board, write(name, text))


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "title,year\nUp,2009"), ("a.json", '[{"number": 1, "title": "Owls", "pages": 9}]')],
)
def test_data_that_is_a_valid_list_gets_the_remedy_as_a_warning(board, write, name, text):
    report = import_plan(board, write(name, text))
    assert report.format == name[2:]
    assert "import it with --rows" in report.warnings[0]


@pytest.mark.parametrize(
    "text",
    ["Title,State,Assigned To,Area\nOil it,Active,Bo,x", "id,name,status,owner\n1,Oil it,QA,Bo"],
)
def test_a_list_with_only_unknown_statuses_is_no_data_set(board, write, text):
    report = import_plan(board, write("a.csv", text))
    assert report.added == 1
    assert "unknown status" in report.warnings[0]


def test_an_update_can_give_the_rows_a_type(board, write):
    import_plan(board, path := write("a.csv", "n\n1\n2"), rows=True)
    report = import_plan(board, path, rows=True, task_type="grade", update=True)
    assert (report.added, [task.task_type for task in board.list_all()]) == (0, ["grade"] * 2)
