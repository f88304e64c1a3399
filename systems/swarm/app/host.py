"""What functions, handles and jobs need of their app, which imports them all."""

from typing import Any, Protocol

from swarm._values.codec import UNTYPED, HasBoard
from swarm.app.signature import Signature
from swarm.task import Task
from swarm.task_board import TaskBoard


class Host(Protocol):
    @property
    def board(self) -> TaskBoard: ...

    def _signature_of(self, task_type: str) -> Signature | None:
        """That of the function which runs tasks of this type, if the app has one."""

    def _check_workers(self) -> bool:
        """Whether the app is running workers. Raises SwarmError if they have died."""


def result_of(host: Host, task: Task, at: HasBoard | None = None) -> Any:
    """What a completed task's function returned. `at` has its board, if the app does not."""
    signature = host._signature_of(task.task_type)
    return (signature.result if signature else UNTYPED).decode(task.result, at or host)
