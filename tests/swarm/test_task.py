import json
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import swarm
from swarm import SwarmError, Task, TaskStatus, TaskType
from swarm._rules.limits import Rate
from swarm.task import AUTHOR_FIELDS, FIELD_KINDS, TaskOptions
from tests.swarm.operations.kit import job

json_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def test_only_a_type_is_needed():
    before = time.time()
    task = Task(task_type="any name at all")
    assert (task.description, task.priority, task.payload, task.parent_id) == ("", 5, {}, None)
    assert (task.status, task.max_retries, task.max_lost_claims) == (TaskStatus.PENDING, 0, 3)
    assert task.claimed_by is task.claimed_at is task.claim_token is task.result is None
    assert before <= task.created_at <= time.time()
    with pytest.raises(ValidationError, match="task_type"):
        Task()


def test_an_id_left_out_is_short_and_random():
    made = {Task(task_type="work").task_id for _ in range(1000)}
    assert len(made) == 1000
    assert max(map(len, made)) <= 16


def test_tasks_share_no_defaults():
    job("a").payload["key"] = 1
    assert job("b").payload == {}


def test_types_and_statuses_are_strings():
    common = "CODE_ANALYSIS PARALLEL_SEARCH SOLUTION_EXPLORATION DISTRIBUTED_REVIEW"
    assert " ".join(TaskType) == common
    assert " ".join(TaskStatus) == "PENDING CLAIMED IN_PROGRESS HELD COMPLETED FAILED CANCELLED"
    assert job("t", TaskType.CODE_ANALYSIS).task_type == TaskType.CODE_ANALYSIS
    assert TaskStatus("in progress") is TaskStatus.IN_PROGRESS


@given(st.dictionaries(st.text(), json_data, max_size=3), st.text())
def test_json_round_trips(payload, description):
    task = job("t", payload=payload, description=description)
    assert Task.from_json(task.to_json()) == task
    assert json.loads(task.to_json())["payload"] == payload


def test_json_is_indented_and_keeps_letters_readable():
    assert '\n  "description": "naïve 日本",\n' in job("t", description="naïve 日本").to_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_read_as_editors_save_them(encoding):
    text = '{\r\n"Task_ID": "é", "task_type": "work", "status": "held"\r\n}\r\n'
    task = Task.from_json(text.encode(encoding))
    assert (task.task_id, task.status) == ("é", TaskStatus.HELD)


def test_an_unknown_field_is_kept_from_a_file_and_refused_as_a_keyword():
    task = Task.from_json('{"task_id": "t", "task_type": "work", "ticket": [7]}')
    assert json.loads(task.to_json())["ticket"] == [7]
    with pytest.raises(ValidationError, match="no field 'priorty'"):
        job("t", priorty=1)


@pytest.mark.parametrize("text", ["", "{", "[]", '{"task_id": "t"}', b"\xff\xff\xff"])
def test_what_is_no_task_raises(text):
    with pytest.raises((SwarmError, ValidationError)):
        Task.from_json(text)


def test_ids_that_are_unsafe_on_any_system_are_refused():
    paths = ["", ".", "..", "../x", "a/b", "a\\b", "C:x", ".hidden", "end.", "end ", "é" * 101]
    devices = ["CON", "nul", "Aux.txt", "com1", "LPT9"]
    for task_id in [*paths, *devices, *(f"a{sign}b" for sign in '\0\n<>"|?*')]:
        with pytest.raises(ValidationError, match="file name"):
            job(task_id)


@pytest.mark.parametrize(
    "fields",
    [
        {"priority": -1},
        {"priority": 1000},
        {"priority": 1.5},
        {"max_retries": -1},
        {"max_lost_claims": 0},
        {"payload": [1]},
        {"depends_on": "other"},
        {"run_at": float("nan")},
        {"run_at": datetime(2030, 1, 1)},
    ],
    ids=str,
)
def test_a_bad_value_is_refused_by_name(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        job("t", **fields)


def test_run_at_takes_an_aware_datetime_in_any_zone():
    moment = datetime(2030, 1, 1, tzinfo=UTC)
    for given_as in moment, moment.astimezone(timezone(timedelta(hours=9))), moment.isoformat():
        assert job("t", run_at=given_as).run_at == moment.timestamp()


@pytest.mark.parametrize(
    ("spelling", "seconds"),
    [
        ("90", 90),
        ("250ms", 0.25),
        ("1.5S", 1.5),
        (" 30 min ", 1800),
        ("1h30m", 5400),
        ("2 hours 1 second", 7201),
        (".5d", 43200),
        ("2 weeks", 1209600),
    ],
)
def test_a_length_of_time_is_spelled_alike_everywhere(spelling, seconds, board):
    task = job("t", timeout=spelling, retry_delay=spelling)
    assert task.timeout == task.retry_delay == job("t", timeout=timedelta(0, seconds)).timeout
    assert task.timeout == Rate.parse(f"3/{spelling}").seconds == seconds
    assert board.schedule("s", job("t"), every=spelling).every == seconds
    with swarm.TaskBoard(board.storage_path, claim_timeout=spelling) as other:
        assert other.claim_timeout == seconds


@pytest.mark.parametrize("text", ["", "m", "-1s", "1h30", "1.2.3s", "5 months", "inf", "1,5h"])
def test_what_is_no_length_of_time_is_refused(text):
    with pytest.raises(ValidationError, match="not a length of time"):
        job("t", timeout=text)


@pytest.mark.parametrize("length", ["6M", "1 M", True])
def test_a_length_of_time_that_may_mean_much_longer_is_refused(length, board):
    with pytest.raises(swarm.InvalidInput):
        board.prune(length)


def test_options_and_their_kinds_follow_the_fields():
    assert TaskOptions.__annotations__.keys() <= set(AUTHOR_FIELDS)
    kinds = {"run_at": "time", "timeout": "duration", "argv": "list", "env": "object"}
    assert FIELD_KINDS.items() >= (kinds | {"priority": "integer", "wait_for": "text"}).items()


def test_every_error_has_the_one_base_class():
    errors = [v for v in vars(swarm).values() if isinstance(v, type) and issubclass(v, Exception)]
    assert len(errors) > 5
    assert all(issubclass(error, SwarmError) for error in errors)
