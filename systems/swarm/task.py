"""The task record: what a task file holds, and what may go into one."""

import hashlib
import json
import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import compress, groupby
from operator import itemgetter, ne
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    Self,
    TypedDict,
    TypeVar,
    get_args,
    get_origin,
)

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
)
from pydantic_core import PydanticSerializationError, core_schema, from_json, to_json

from swarm import _older_formats
from swarm._util.validation import Duration, as_seconds, check_json, decode_text
from swarm.errors import InvalidInput


class TaskType(StrEnum):
    """Four common task types. Any other name is as good."""

    CODE_ANALYSIS = "CODE_ANALYSIS"
    PARALLEL_SEARCH = "PARALLEL_SEARCH"
    SOLUTION_EXPLORATION = "SOLUTION_EXPLORATION"
    DISTRIBUTED_REVIEW = "DISTRIBUTED_REVIEW"


class TaskStatus(StrEnum):
    """Where a task stands. Names are read in any letter case."""

    PENDING = "PENDING"
    CLAIMED = "CLAIMED"
    IN_PROGRESS = "IN_PROGRESS"
    HELD = "HELD"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(re.sub("[- ]", "_", str(value).strip().upper()))


DEFAULT_TYPE = "task"  # for front ends and plans, where a type may be left out

_STATUSES = dict(TaskStatus.__members__)
RUNNING = frozenset({TaskStatus.CLAIMED, TaskStatus.IN_PROGRESS})
WAITING = frozenset({TaskStatus.PENDING, TaskStatus.HELD})
ENDED = frozenset({TaskStatus.COMPLETED, TaskStatus.FAILED, TaskStatus.CANCELLED})

_SAFE_ID = re.compile(
    r"(?![. ]|(?i:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\.|\Z))"
    r"""[^\x00-\x1f\x7f-\x9f<>:"/\\|?*\ud800-\udfff]{1,200}(?<![. ])"""
)


def is_safe_id(name: str) -> bool:
    """Whether `name` can be a file name on Linux, macOS and Windows."""
    return _SAFE_ID.fullmatch(name) is not None and len(name.encode()) <= 200


def _safe_id(name: str) -> str:
    if not is_safe_id(name):
        raise ValueError(
            f"{name!r:.80} cannot be a file name everywhere: use 1 to 200 bytes without control "
            'characters or <>:"/\\|?*, no dot or space at either end, and no device name like NUL'
        )
    return name


def _epoch_seconds(value: object) -> object:
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-", value):
        value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        return value
    if value.utcoffset() is None:
        raise ValueError("the time has no time zone; give it one, or use epoch seconds")
    return value.timestamp()


def _status(value: object) -> object:
    """pydantic would call `_missing_` itself, but discard an interrupt that arrived there."""
    if type(value) is not str:
        return value
    return _STATUSES.get(value) or TaskStatus._missing_(value) or value


def _process_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("a program cannot be given a NUL character; remove it")
    return text


def _variable_name(name: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{name!r:.80} cannot name a variable: it is empty or has '=' in it")
    return name


def new_id() -> str:
    return os.urandom(6).hex()


_Seconds = TypeVar("_Seconds")
_Given = TypeVar("_Given")
Name = Annotated[str, Field(min_length=1, max_length=1000)]
Moment = Annotated[float, BeforeValidator(_epoch_seconds)]

if TYPE_CHECKING:

    class _Converted(Generic[_Seconds, _Given]):
        """Tells type checkers that a field holds seconds, and also takes other forms of a time."""

        def __get__(self, task: object, owner: type | None = None) -> _Seconds: ...
        def __set__(self, task: object, value: _Seconds | _Given | str) -> None: ...

    _GivenMoment = _Converted[float, datetime]
    _OptionalMoment = _Converted[float | None, datetime]
    _Delay = _Converted[float, timedelta]
    _Timeout = _Converted[float | None, timedelta]
else:
    _GivenMoment, _OptionalMoment = Moment, Moment | None
    _Delay = Annotated[float, Field(ge=0), BeforeValidator(as_seconds)]
    _Timeout = Annotated[float, Field(gt=0), BeforeValidator(as_seconds)] | None

_ProcessText = Annotated[str, AfterValidator(_process_text)]
_VariableName = Annotated[_ProcessText, AfterValidator(_variable_name)]
# By default pydantic calls into Python for an enum's value, and turns an interrupt there into text.
_AS_STRING = GetPydanticSchema(
    lambda kind, build: {**build(kind), "serialization": core_schema.simple_ser_schema("str")}
)


class _TaskPart(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)


class Note(_TaskPart):
    """A remark on a task. Notes are only ever added.

    A note given to `resume` is an answer: `question` is why the task was held, and `asked_by` is
    who held it.
    """

    text: str
    author: str | None = None
    at: float | None = None
    question: str | None = None
    asked_by: str | None = None


class RunUsage(_TaskPart):
    """What one run of a coding agent used, and its session. None is what it did not report."""

    cost: float | None = None
    tokens: int | None = None
    session_id: str | None = None


class Attempt(_TaskPart):
    """A claim that has ended."""

    agent_id: str | None = None
    started_at: float | None = None
    ended_at: float
    outcome: Literal["completed", "failed", "released", "lost", "held", "cancelled"]
    error: str | None = None
    traceback: str | None = None
    usage: RunUsage | None = None


class Progress(_TaskPart):
    """What the holder last reported: the share done, from 0 to 1, and a few words."""

    fraction: Annotated[float, Field(ge=0, le=1)] | None = None
    message: str = ""


class Approval(_TaskPart):
    """A person's decision on a task whose action needs it.

    `approved_by` is None while it is awaited.
    """

    agent_id: str
    approved_by: str | None = None


class Review(_TaskPart):
    """Git work that was handed in: its commit, its agent, and the result to store.

    It is in the queue while its task is IN_PROGRESS, and waits for a reviewer while that is HELD.
    `claim` is a digest of the token that handed it in, by which a repeated `done` is known.
    """

    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
    agent_id: str
    claim: str | None = None
    result: Any = None
    approved_by: str | None = None
    tip: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    at: float | None = None
    run_id: str | None = None
    is_asked_for: bool = False
    reverts: str | None = None
    is_stuck: bool = False


_STORED = object()


class Task(BaseModel):
    """One piece of work. Times are epoch seconds, and durations are seconds.

    A Task is a copy: changing it changes nothing on the board.
    """

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, validate_assignment=True)

    # The order matters after a power cut, which can leave a file with parts of two versions. The
    # fields that a claim changes without a sync come last, from `attempts` on, so both versions
    # agree on all before them. `revision` is the very last.

    # Set by the author.
    task_id: Annotated[str, AfterValidator(_safe_id)] = Field(default_factory=new_id)
    task_type: Name
    description: str = ""
    priority: int = Field(default=5, ge=0, le=999)
    payload: dict[str, Any] = Field(default_factory=dict)
    parent_id: Name | None = None
    depends_on: list[Name] = Field(default_factory=list)
    after_children_of: Name | None = None
    wait_for: Literal["completed", "ended"] = "completed"
    unique: Name | None = None
    run_at: _OptionalMoment = None  # type: ignore[assignment]
    resources: list[Name] = Field(default_factory=list, max_length=10_000)
    assignee: Name | None = None
    labels: list[Name] = Field(default_factory=list, max_length=100)
    action: Name | None = None
    argv: Annotated[list[str], Field(min_length=1)] | None = None
    cwd: Annotated[str, Field(min_length=1), AfterValidator(_process_text)] | None = None
    env: dict[_VariableName, _ProcessText | None] = Field(default_factory=dict)
    timeout: _Timeout = None  # type: ignore[assignment]
    max_retries: int = Field(default=0, ge=0)
    retry_delay: _Delay = 1.0  # type: ignore[assignment]
    max_lost_claims: int = Field(default=3, ge=1)

    # Kept by the board, but for `created_at`: that is when the Task was made, by its maker's clock.
    created_at: _GivenMoment = Field(default_factory=time.time)  # type: ignore[arg-type]
    sequence: int = Field(default=0, ge=0, lt=2**40)
    fingerprint: str | None = None
    notes: list[Note] = Field(default_factory=list)
    hold_reason: str | None = None
    held_by: str | None = None
    held_until: Moment | None = None
    choices: list[str] | None = None
    approval: Approval | None = None
    branch: str | None = None
    worktree: str | None = None
    review: Review | None = None
    failures: int = 0
    not_before: Moment | None = None
    stamp: dict[str, Any] | None = None
    result: Any = None
    finished_at: Moment | None = None
    attempts: list[Attempt] = Field(default_factory=list)
    lost_claims: int = 0
    progress: Progress | None = None
    usage: RunUsage | None = None  # of the current claim, until its attempt takes it over
    slots: dict[str, int] = Field(default_factory=dict)
    claimed_by: str | None = None
    run_id: str | None = None
    claim_token: str | None = None
    claim_timeout: float | None = None
    started_at: Moment | None = None
    claimed_at: Moment | None = None
    status: Annotated[TaskStatus, _AS_STRING, BeforeValidator(_status)] = TaskStatus.PENDING
    revision: int = Field(default=0, ge=0)

    def model_post_init(self, context: object, /) -> None:
        if (extra := self.__pydantic_extra__) and context is not _STORED:
            # A program's stdin has these beside the task's own fields, and must read as a Task.
            extra.pop("dependency_results", None)
            extra.pop("dependency_failures", None)
            if unknown := ", ".join(map(repr, extra)):
                raise ValueError(f"Task has no field {unknown}; put data of your own in `payload`")

    def to_json(self) -> str:
        """The task as its file shows it."""
        check_data(copy := evolve(self))
        return dump(copy).decode()

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read a task as an editor may have saved it, keeping fields that this version lacks.

        Raises ValidationError or InvalidInput.
        """
        task = cls._from_fields(_parse(data))
        check_data(task)
        return task

    @classmethod
    def _from_fields(cls, fields: Any) -> Self:
        if isinstance(fields, dict) and tuple(fields)[: len(FIELDS)] != FIELDS:
            _older_formats.set_aside_unknown(fields, _NAMES)
            absent = _NAMES[""] - fields.keys()
            fields = {k.lower() if k.lower() in absent else k: v for k, v in fields.items()}
        try:
            task: Self = cls.__pydantic_validator__.validate_python(fields, context=_STORED)
        except ValidationError as error:
            is_partial = isinstance(fields, dict) and not fields.keys() >= _NAMES[""]
            if not (is_partial and _older_formats.set_aside_invalid(fields, error)):
                raise
            task = cls.model_validate(fields, context=_STORED)
        return task


class TaskOptions(TypedDict, total=False):
    """The fields of `Task` that `App.task` and `TaskFunction.options` can set."""

    task_id: str
    description: str
    priority: int
    parent_id: str | None
    depends_on: Sequence[str]
    after_children_of: str | None
    wait_for: Literal["completed", "ended"]
    run_at: float | datetime | None
    unique: str | None
    resources: Sequence[str]
    assignee: str | None
    labels: Sequence[str]
    action: str | None
    timeout: Duration | None
    max_retries: int
    retry_delay: Duration
    max_lost_claims: int


def _types_in(annotation: Any) -> Iterator[type]:
    """The classes that an annotation names, outermost first."""
    if isinstance(outer := get_origin(annotation) or annotation, type):
        yield outer
    for argument in get_args(annotation):
        yield from _types_in(argument)


def _kind_of(name: str) -> str:
    kinds: dict[type, str] = {list: "list", dict: "object", int: "integer", float: "duration"}
    types = _types_in(Task.model_fields[name].annotation)
    return "time" if name.endswith("_at") else next(filter(None, map(kinds.get, types)), "text")


FIELDS = tuple(Task.model_fields)
AUTHOR_FIELDS = FIELDS[: FIELDS.index("created_at")]
# For readers of text: "text", "integer", "duration", "time", "list" or "object".
FIELD_KINDS = {name: _kind_of(name) for name in AUTHOR_FIELDS}
# The fields that hold a model, or a list of them.
PARTS: dict[str, type[BaseModel]] = {
    name: each
    for name, field in Task.model_fields.items()
    for each in _types_in(field.annotation)
    if issubclass(each, BaseModel)
}
_NAMES = {name: frozenset(model.model_fields) for name, model in (PARTS | {"": Task}).items()}
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def _parse(data: str | bytes) -> Any:
    """Parse JSON in any Unicode encoding."""
    try:
        text = decode_text(data) if isinstance(data, bytes) else data
        return from_json(text.removeprefix("\ufeff"))
    except (ValueError, TypeError) as error:
        if isinstance(data, bytes) and b"\n<<<<<<< " in b"\n" + data:
            raise InvalidInput("not JSON: it has the conflict markers of a merge") from None
        raise InvalidInput(f"not JSON in UTF-8 or UTF-16: {error}") from None


def check_data(task: Task) -> None:
    """Raise InvalidInput unless the free-form parts of `task` are JSON, and make them plain."""
    fields = task.__dict__
    fields["payload"] = check_json(task.payload, "the payload")
    fields["result"] = check_json(task.result, "the result")
    if task.__pydantic_extra__:
        check_json(task.__pydantic_extra__, "the task")


def revalidated(task: Task) -> Task:
    """A checked copy: `model_copy` and changes to a list in place both bypass validation."""
    fields = task.__dict__ | task.__pydantic_extra__ if task.__pydantic_extra__ else task.__dict__
    check_data(copy := validated(fields))
    _set_given(copy, task.__pydantic_fields_set__)
    return copy


def revalidated_run(run: Iterable[Task]) -> Iterator[Task]:
    """`revalidated` for one of `runs_of`. The copies share all that the tasks have in common."""
    first = None
    for task in run:
        task_id, payload, created_at = task.task_id, task.payload, task.created_at
        if (
            first
            and (type(task_id), type(payload), type(created_at)) == (str, dict, float)
            and is_safe_id(task_id)
            and math.isfinite(created_at)
        ):
            payload = check_json(payload.copy(), "the payload")
            yield evolve(first, task_id=task_id, payload=payload, created_at=created_at)
        else:
            yield (first := revalidated(task))


def load(data: bytes) -> Task:
    """Read bytes that `from_json` has accepted before, or that `dump` made."""
    if b'"revision":' in data[-32:]:  # so it has no unknown field, which would come after that
        with suppress(ValidationError):
            task: Task = Task.__pydantic_validator__.validate_json(data, context=_STORED)
            if not task.__pydantic_extra__ and len(task.__pydantic_fields_set__) == len(FIELDS):
                return task
    return Task._from_fields(_parse(data))


def validated(fields: dict[str, Any]) -> Task:
    """The task that has these fields, which may include unknown ones."""
    task: Task = Task.__pydantic_validator__.validate_python(fields, context=_STORED)
    return task


def to_line(value: object, indent: int | None = None) -> bytes:
    """JSON data that `check_json` has passed, on one line unless it is indented."""
    try:
        return to_json(value, indent=indent)
    except PydanticSerializationError as error:
        raise _unstorable(error) from None


def dump(model: BaseModel) -> bytes:
    """The bytes of a file on the board."""
    try:
        return model.__pydantic_serializer__.to_json(model, indent=2, warnings="error") + b"\n"
    except PydanticSerializationError as error:
        raise _unstorable(error) from None


def _unstorable(error: Exception) -> InvalidInput:
    return InvalidInput(f"cannot be stored as JSON in UTF-8: {error!s:.300}")


def fingerprint(task: Task) -> str:
    """A digest of what the author set, by which a repeated post is known after later changes.

    Defaults are left out, so that a field added in a later version changes no digest.
    """
    fields = task.__dict__
    chosen = dict(compress(fields.items(), map(ne, fields.values(), _AUTHOR_DEFAULTS)))
    return hashlib.blake2b(_CANONICAL(chosen).encode(), digest_size=8).hexdigest()


_AUTHOR_DEFAULTS = [
    Task.model_fields[name].get_default(call_default_factory=True) for name in AUTHOR_FIELDS
]


# The tasks of a batch often differ in nothing else. Work on the rest is then done only once.
OWN_FIELDS = ("task_id", "payload", "created_at", "sequence", "fingerprint")
_IS_COMPARED = [name not in (*OWN_FIELDS, "result", "stamp") for name in FIELDS]
parts_of = itemgetter(*PARTS)


def runs_of(tasks: Sequence[Task]) -> Iterator[Iterable[Task]]:
    """Group the neighbours that differ only in `OWN_FIELDS`, and were given the same fields."""
    return iter([tasks]) if len(tasks) == 1 else (run for _, run in groupby(tasks, _likeness))


def _likeness(task: Task) -> object:
    """Free-form data must be the very same, since Python takes 1 and True for equal."""
    fields = task.__dict__
    if task.__pydantic_extra__ or any(parts_of(fields)):
        return object()
    compared = [*compress(fields.values(), _IS_COMPARED)]
    return compared, id(fields["result"]), id(fields["stamp"]), task.__pydantic_fields_set__


def evolve(task: Task, **changes: object) -> Task:
    """A copy of `task` with values that are known to be valid.

    This is `model_copy(update=...)` at a third of its cost, on the path of every change.
    """
    return unchecked(task.__dict__ | changes, task.__pydantic_extra__, task.__pydantic_fields_set__)


def unchecked(fields: dict[str, Any], extra: dict[str, Any] | None, given: set[str]) -> Task:
    """`model_construct` without its work: the task keeps these very objects."""
    task = object.__new__(Task)
    _set_fields(task, fields)
    _set_extra(task, extra)
    _set_given(task, given)
    _set_private(task, None)
    return task


_set_fields, _set_extra, _set_given, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_extra__",
        "__pydantic_fields_set__",
        "__pydantic_private__",
    )
)
