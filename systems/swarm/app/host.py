"""What functions, handles and jobs need of their app, which imports them all."""

from collections.abc import Callable
from typing import Any, Protocol

from swarm._storage import side_files
from swarm._values.codec import UNTYPED, HasBoard
from swarm.app.signature import Signature
from swarm.app.unnamed import Ties
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of


class Host(Protocol):
    _ties: Ties

    @property
    def board(self) -> TaskBoard: ...

    def _has_board(self) -> bool:
        """Whether `board` would find one, and not make it."""

    def _signature_of(self, task_type: str) -> Signature | None:
        """That of the function which runs tasks of this type, if the app has one."""

    def _check_workers(self) -> bool:
        """Whether the app is running workers. Raises SwarmError if they have died."""


def arguments_of(host: Host, task: Task, taken: Callable[[str], Any]) -> dict[str, Any]:
    """A call's arguments by name. `taken` gives what stands in place of another task's result."""
    signature = host._signature_of(task.task_type)
    return (
        signature.decode(task.payload, taken, host, validate=False) if signature else task.payload
    )


def result_of(host: Host, task: Task, at: HasBoard | None = None) -> Any:
    """What a completed task's function returned. `at` has its board, if the app does not."""
    result = side_files.whole(store_of((at or host).board), task.result)
    return decoded(host, task.task_type, result, at)


def decoded(host: Host, task_type: str, result: Any, at: HasBoard | None = None) -> Any:
    signature = host._signature_of(task_type)
    return (signature.result if signature else UNTYPED).decode(result, at or host)
