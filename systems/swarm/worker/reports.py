"""What a runner tells the supervisor, and how that is encoded."""

from typing import Any, NamedTuple, get_args

from pydantic_core import from_json

from swarm._execution.context import Invocation
from swarm._execution.outcomes import Deferral, Halt, Success, storable_result
from swarm._operations.holding import Failure
from swarm._storage import side_files
from swarm._util.secrets import mask
from swarm.task import Progress, dump, load, to_line
from swarm.task_board import store_of

STDOUT, STDERR, LOG_RECORD = 1, 2, 0
# A report of a start waits this long, so that a quick handler's shares a commit with its outcome.
START_DELAY_SECONDS = 0.02

Encoded = tuple[Any, ...]  # the name of a kind of content, and its fields as plain values


class Output(NamedTuple):
    """What a handler printed or logged."""

    stream: int  # LOG_RECORD for a log record that was printed on neither stdout nor stderr
    data: bytes
    level: int  # as in `logging`


class Logged(NamedTuple):
    """A log record for the program that started the worker: see log_records.py."""

    fields: dict[str, Any]


class Secrets(NamedTuple):
    """Secrets that a handler has put into its environment, to be masked in its output."""

    values: tuple[str, ...]


class Started(NamedTuple):
    """When a handler that counts against a rate began, by `time.monotonic()`."""

    at: float
    ended_at: float  # infinite while it runs


class Lent(NamedTuple):
    """Whether the task only waits, so that another may run in its place."""

    is_lent: bool


class TimeoutLifted(NamedTuple):
    """The task's program has ended, and its landing does not count against the task's timeout."""


class Imported(NamedTuple):
    """A runner has its handlers, and can be given tasks."""

    types: tuple[str, ...]


class Broken(NamedTuple):
    """A runner cannot load its handlers, or cannot go on, and nor could another."""

    pickled_error: bytes


News = Logged | Secrets | TimeoutLifted | Imported | Broken
_Plain = Failure | Deferral | Halt | Output | Started | Lent | News
Content = Success | Progress | _Plain
_PLAIN_KINDS = {kind.__name__: kind for kind in get_args(_Plain)}


def encode(content: _Plain) -> Encoded:
    return type(content).__name__, *content


def encode_success(result: object, invocation: Invocation) -> Encoded:
    """Encode a handler's result and follow-ups. Raises InvalidInput if it cannot be stored."""
    data = side_files.fit(store_of(invocation.board), storable_result(result))
    return "Success", to_line(data), list(map(dump, invocation.follow_ups)), invocation.stamp


def encode_progress(progress: Progress) -> Encoded:
    return "Progress", progress.fraction, mask(str(progress.message))


def decode(encoded: Encoded) -> Content:
    kind = encoded[0]
    if kind == "Success":
        return Success(
            from_json(encoded[1]), encoded[2] and list(map(load, encoded[2])), encoded[3]
        )
    if kind == "Progress":
        return Progress(fraction=encoded[1], message=encoded[2])
    content: Content = _PLAIN_KINDS[kind](*encoded[1:])
    return content
