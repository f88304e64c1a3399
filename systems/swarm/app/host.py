"""What functions, handles and jobs need of their app, which imports them all."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from swarm._values.codec import UNTYPED, HasBoard
from swarm.app.changes.rebinding import Watch
from swarm.app.signature import Signature
from swarm.app.unnamed import Ties
from swarm.task import Task
from swarm.task_board import TaskBoard


class Host(Protocol):
    _ties: Ties
    _watches: list[Watch]

    @property
    def board(self) -> TaskBoard: ...

    def _has_board(self) -> bool:
        """Whether `board` would find one, and not make it."""

    def _signature_of(self, task_type: str) -> Signature | None:
        """That of the function which runs tasks of this type, if the app has one."""

    def _check_workers(self) -> bool:
        """Whether the app is running workers. Raises SwarmError if they have died."""


def arguments_of(
    host: Host, task: Task, taken: Callable[[str], Any], at: HasBoard
) -> dict[str, Any]:
    """A call's arguments by name. `taken` gives what stands in place of another task's result."""
    signature = host._signature_of(task.task_type)
    return signature.decode(task.payload, taken, at, validate=False) if signature else task.payload


def decoder(host: Host, task_type: str, at: HasBoard | None = None) -> Callable[[Any], Any]:
    """From a stored result to what the function returned. `at` has the board, if not the app."""
    signature = host._signature_of(task_type)
    return partial((signature.result if signature else UNTYPED).decode, at=at or host)
