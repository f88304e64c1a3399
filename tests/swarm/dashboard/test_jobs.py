"""What a job or a task waits for, and what it holds up."""

import pytest

from swarm import Task
from swarm._queries import dependencies
from swarm.dashboard import task_page, tasks
from tests.swarm.dashboard.rig import fail, hold, post


def graph(board, parent="job"):
    """With each node under its id, or under the kind, name and size of its group."""
    found = tasks.graph(board, tasks.GraphQuery(parent=parent))
    ids = [n.get("task_id") or (n["kind"], n["name"], n["size"]) for n in found["nodes"]]
    return found | {
        "nodes": dict(zip(ids, found["nodes"], strict=True)),
        "edges": {(ids[before], ids[after]) for before, after in found["edges"]},
        "blockers": {each["task_id"]: each["holds_up"] for each in found["blockers"]},
    }


def many(board, stem, count, **fields):
    tasks = (Task(task_id=f"{stem}{n}", task_type="t", **fields) for n in range(count))
    return board.post_many(tasks)


@pytest.fixture
def small(monkeypatch):
    for name, value in {"MAX_NODES": 5, "MAX_OUTSIDE_NODES": 2, "_CHILDREN_READ": 10}.items():
        monkeypatch.setattr(dependencies, name, value)


def test_a_graph_has_what_holds_the_job_up_even_from_outside_it(board):
    fail(board, "root", "boom")
    post(board, "outside", depends_on=["root"])
    post(board, "a", parent_id="job", depends_on=["outside"])
    post(board, "b", parent_id="job")
    post(board, "reduce", after_children_of="job")
    post(board, "unrelated")
    found = graph(board)
    edges = {("root", "outside"), ("outside", "a"), ("a", "reduce"), ("b", "reduce")}
    assert (found["edges"], found["blockers"]) == (edges, {"root": 3})
    assert [name for name, node in found["nodes"].items() if not node["is_outside"]] == ["a", "b"]
    states = [found["nodes"][name]["state"] for name in ("a", "b", "reduce")]
    assert states == ["STUCK", "PENDING", "STUCK"]
    assert "unrelated" not in found["nodes"]


def test_a_job_that_waits_for_another_names_it(board):
    many(board, "n", 3, parent_id="first")
    post(board, "a", parent_id="job", after_children_of="first")
    assert graph(board)["edges"] == {(("job", "first", 3), "a")}


@pytest.mark.parametrize("place", ["job", None])
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_merge_behind_more_shards_than_are_drawn_is_drawn(board, small, place, has_ended):
    post(board, "merge", parent_id=place, depends_on=many(board, "n", 30, parent_id="job"))
    while has_ended and (task := board.claim_next("ada")):
        board.complete(task)
    found = graph(board)
    sources = {before for before, after in found["edges"] if after == "merge"}
    assert sum(1 if isinstance(each, str) else each[2] for each in sources) == 30


def test_all_that_a_failure_holds_up_is_counted_and_every_failure_named(board, small):
    fail(board, "a", "boom", parent_id="job")
    hold(board, "b", parent_id="job")
    fail(board, "harmless", "boom", parent_id="job")
    many(board, "n", 30, parent_id="job", depends_on=["a"])
    post(board, "join", parent_id="job", depends_on=["n0", "n1", "b"])
    post(board, "cleanup", depends_on=["a", "b", "harmless"], wait_for="ended")
    assert graph(board)["blockers"] == {"a": 31, "b": 2}


def test_a_large_graph_is_bounded_and_keeps_the_trouble(board, small, monkeypatch):
    monkeypatch.setattr(dependencies, "MAX_EDGES", 2)
    for n in range(30):
        post(board, f"n{n}", parent_id="job", depends_on=[f"n{n - 1}"] if n else [])
    fail(board, "last", "boom", parent_id="job")
    found = graph(board)
    assert "last" in found["nodes"] and len(found["nodes"]) <= 5 + 2 + 1
    assert (found["children"], len(found["edges"]), found["has_all_edges"]) == (31, 2, False)


def test_a_reduce_lists_its_failed_inputs_first(board):
    post(board, "reduce", depends_on=many(board, "n", 60))
    for task in board.claim_many("ada", 60):
        board.fail(task, "boom") if task.task_id in ("n45", "n51") else board.complete(task)
    page = task_page.detail(board, task_page.TaskQuery(id="reduce"))
    awaited = [each["task_id"] for each in page["depends_on"]["shown"]]
    assert (awaited[:3], page["depends_on"]["total"]) == (["n45", "n51", "n0"], 60)
    assert [each["task_id"] for each in page["stuck_behind"]["shown"]] == ["n45", "n51"]
