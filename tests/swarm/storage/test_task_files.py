"""The quick ways to read and change a task's file give what the plain ways give."""

import json
from random import Random

import pytest

from swarm import InvalidInput, Task, TaskBoard, TaskStatus
from swarm._storage.files import task_files
from swarm.task import AUTHOR_FIELDS, Approval, Attempt, Note, Progress, Review, dump, evolve, load
from swarm.task_board import store_of
from tests.swarm.operations.kit import job

TRAPS = ',\n  "status": "x"\n}\n'
VALUES = {
    "description": ["", "é 🐝", TRAPS],
    "priority": [0, 5, 999],
    "payload": [{}, {"status": {"revision": [1, {}]}, TRAPS: 2**80}, {"n": 1}, {"n": True}],
    "labels": [[], ["a"], ["a", TRAPS]],
    "run_at": [None, 1e9, 0.1],
    "notes": [[], [Note(text=TRAPS)]],
    "approval": [None, Approval(agent_id="ada")],
    "review": [None, Review(commit="a" * 40, agent_id="ada")],
    "result": [None, 1, 1.0, [], [[1], [2]], {"a": None}],
    "attempts": [[], [Attempt(ended_at=1.0, outcome="lost")]],
    "progress": [None, Progress()],
    "slots": [{}, {"gpu": 1}],
    "status": list(TaskStatus),
}


@pytest.mark.parametrize("extra", [{}, {"mine": [1], 'a "name"': {"b": 2}}])
def test_any_change_gives_the_same_file_and_the_same_task(extra):
    random, splicer = Random(0), task_files.Splicer()
    task = Task.from_json(json.dumps({"task_id": "a", "task_type": "x"} | extra))
    for revision in range(1, 300):
        if revision % 3 == 1:  # as in a batch, some changes in a row are to the same fields
            names = random.sample(list(VALUES), random.randrange(5))
        values = {name: random.choice(VALUES[name]) for name in names}
        task = evolve(task, **{name: values[name] for name in names if name in AUTHOR_FIELDS})
        new = evolve(task, revision=revision, **values)
        file, differences = splicer.splice(dump(task), task, new)
        assert file == dump(new)
        pairs = zip(task_files.members(dump(task)), task_files.members(file), strict=True)
        changed = [(was, now) for was, now in pairs if was != now]
        assert [(was, now) for was, now in zip(*differences, strict=True) if was != now] == changed
        assert task_files.compare(dump(task), new) == (
            file,
            tuple(map(list, zip(*changed, strict=True))),
        )
        task = task_files.read(file)
        assert (task, dump(task)) == (load(file), file)


def test_a_batch_stores_what_single_posts_would(tmp_path):
    """Neighbours are alike, or differ in one field, also by values that Python takes for equal."""
    random, tasks, common = Random(0), [], {}
    choices = VALUES | {
        "description": ["", "100%b %d", TRAPS],
        "payload": [*VALUES["payload"], {"%b": [1e22, -0.0, {"é": []}]}],
        "result": [None, 1, True, 1.0],
        "stamp": [None, {"n": 1}, {"n": True}],
        "parent_id": [None, "job"],
        "resources": [[], ["a", "b"]],
        "assignee": [None, "ada"],
    }
    for number in range(300):
        if random.random() < 0.4:
            name = random.choice(list(choices))
            common = {name: random.choice(choices[name])}
        own = {"task_id": f"T é%{number}", "payload": random.choice(choices["payload"])}
        tasks.append(evolve(Task(task_type="x"), **common | own))
    together, singly = (
        TaskBoard(tmp_path / name, durability="process") for name in ("together", "singly")
    )
    together.post_many(tasks)
    for task in tasks:
        singly.post(task)
        files = (each.storage_path / f"{task.task_id}.json" for each in (together, singly))
        assert len({file.read_bytes() for file in files}) == 1
    assert together.check().ok
    assert [change.task for change in together.history(task.task_id)] == [singly.get(task.task_id)]


@pytest.mark.parametrize(
    "bad",
    [
        {"task_id": "a/b"},
        {"task_id": 5},
        {"payload": []},
        {"payload": {1: 2}},
        {"payload": {"x": "\ud800"}},
        {"created_at": float("nan")},
        {"priority": -1},
    ],
)
def test_each_task_of_a_batch_is_checked(bad, board):
    with pytest.raises(ValueError):
        board.post_many([job("a"), job("b"), job("c").model_copy(update=bad)])
    assert not board.list_all()


def test_a_change_to_an_unknown_field_is_stored():
    task = Task.from_json('{"task_id": "a", "task_type": "x", "mine": 1}')
    for changed in (task.model_copy(update={"mine": True}), task.model_copy(update={"more": 1})):
        assert task_files.compare(dump(task), changed) == (dump(changed), None)


def test_what_is_changed_in_place_is_stored(board):
    def change(txn):
        task = txn.task("a")
        task.labels.append("new")
        task.payload["deep"].clear()
        task.notes[0].text = "changed"
        txn.put(task, "update")

    board.post(job("a", payload={"deep": [1]}))
    board.add_note("a", "first")
    store_of(board).write(change)
    (task,) = board.iter_tasks(labels="new")
    assert (task.payload, task.notes[0].text) == ({"deep": []}, "changed")
    assert board.history("a")[-1].task == task and board.check().ok


def test_a_state_that_repeats_its_revision_is_journaled_whole(board):
    def put_twice(txn):
        task = txn.task("a")
        txn.put(task, "update")
        txn.put(task, "update")

    board.post(job("a"))
    store_of(board).write(put_twice)
    assert board.history("a")[-1].task == board.get("a")


def test_a_value_of_the_wrong_type_is_refused():
    task = Task(task_type="x")
    with pytest.raises(InvalidInput):
        task_files.Splicer().splice(dump(task), task, evolve(task, hold_reason=5))


def test_a_task_that_was_read_can_be_changed_without_changing_another(board):
    board.post(job("a"))
    first = board.get("a")
    first.labels.append("x")
    first.priority = 1
    first.mine = "an unknown field"
    assert "mine" not in board.get("a").model_fields_set
    assert (board.get("a").labels, board.get("a").priority) == ([], 5)
    with pytest.raises(ValueError):
        first.priority = -1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"status": "PENDING"', '"status": "pending"'),
        ('"run_at": null', '"run_at": "2001-01-01T00:00:00Z"'),
        ('"priority": 5', '"priority": "7"'),
        ('"failures": 0,\n  "not_before": null', '"not_before": null,\n  "failures": 0'),
    ],
)
def test_an_edit_that_keeps_the_layout_is_not_taken_for_the_boards_own_file(before, after, board):
    board.post(job("a"))
    file = board.storage_path / "a.json"
    edited = file.read_text().replace(before, after)
    assert after in edited
    file.write_text(edited)
    for _ in range(2):  # the first read takes the edit in, and the second trusts its checksum
        assert board.get("a") == Task.from_json(edited)
    board.fail(board.claim("a", "ada"), "no luck")
    assert file.read_bytes() == dump(board.history("a")[-1].task)
    assert board.check().ok
