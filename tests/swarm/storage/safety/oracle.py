"""What a board holds, in a form that can be compared, and what must be true of any board."""

import json
from pathlib import Path

from swarm import Task, TaskBoard
from swarm._older_formats import FORMAT_1, FORMAT_2
from swarm.task_board import store_of

# What claims, starts and heartbeats change. They are not synced, so a power cut may undo them.
_OF_THE_CLAIM = (
    *("lost_claims", "progress", "claimed_by", "run_id", "claim_token", "claim_timeout"),
    *("started_at", "claimed_at", "slots", "revision"),
)


def open_board(root, machine, durability="power"):
    return TaskBoard(Path(root, "board"), durability=durability, lock_timeout=5, _system=machine)


def state_of(board):
    """Every task, record and message, less what is random or depends on the journal's length."""

    def others(view):
        keys = view.index.record_keys("records/")
        records = {key: view.load(key, view.locate(key)) for key in keys}
        messages = filter(None, map(view.message, range(1, view.head.seq + 1)))
        return {key: _numberless(key, record.data) for key, record in records.items() if record} | {
            f"message {json.dumps([message.streams, message.body])}": message.keep
            for message in messages
        }

    tasks = {task.task_id: _plain(task.model_dump(mode="json")) for task in board.list_all()}
    return tasks | store_of(board).read(others)


def _numberless(key, data):
    return data | {"seq": None} if key.startswith("records/partials/") else data


def _plain(fields):
    chance = {name: fields[name] is not None for name in ("claim_token", "not_before", "run_id")}
    return fields | chance | {"sequence": None}


def is_task(key):
    return not key.startswith(("records/", "message "))


def promised(state):
    """The part of a state that no power cut may change, once it has been acknowledged."""

    def lasting(task):
        running = task["status"] in ("CLAIMED", "IN_PROGRESS")
        return {name: value for name, value in task.items() if name not in _OF_THE_CLAIM} | {
            "status": "PENDING" if running else task["status"],
            "attempts": [attempt for attempt in task["attempts"] if attempt["outcome"] != "lost"],
        }

    return {key: lasting(value) if is_task(key) else value for key, value in state.items()}


def task_files(board):
    """The tasks as `cat` shows them, without the board's help."""
    files = board.storage_path.glob("*.json")
    return {file.stem: _plain(_upgraded(json.loads(file.read_bytes()))) for file in files}


def _upgraded(fields):
    """An upgrade leaves a file as an older format wrote it, until its task changes."""
    is_older = any(tuple(fields)[: len(f[""])] == f[""] for f in (FORMAT_1, FORMAT_2))
    return Task.from_json(json.dumps(fields)).model_dump(mode="json") if is_older else fields


def assert_between(state, before, after, atomic):
    """The change is whole or absent. If it takes several commits, that holds for each item."""
    if atomic and state != before:
        assert state == after
    for key in {*state, *before, *after}:
        if state.get(key) != before.get(key):
            assert state.get(key) == after.get(key), key


def assert_sound(board, holes=False):
    """Returns the state. The files are read first, so no read can have mended them.

    With `holes`, the journal may show where a power cut took lines that were never synced.
    """
    files = task_files(board)
    problems = board.check().problems
    assert all(holes and p.path.endswith(".jsonl") for p in problems), problems
    state = state_of(board)
    assert files == {key: value for key, value in state.items() if is_task(key)}
    statuses = [task["status"] for task in files.values()]
    assert board.counts() == {status: statuses.count(status) for status in board.counts()}
    return state


def assert_works(board):
    """Returns the token of a new claim."""
    board.post(Task(task_id="probe", task_type="probe"))
    task = board.claim_next("prober", "probe")
    assert board.complete(task, "fine")
    assert board.get("probe").result == "fine"
    return task.claim_token
