"""The errors that a handle raises when its task has no result."""

from pydantic_core import core_schema

from swarm._rules.causes import error_of
from swarm.errors import InvalidState, SwarmError
from swarm.task import Task, TaskStatus


class TaskFailed(SwarmError):
    """A task ended without a result.

    A function that waits for "ended" tasks is given one of these in place of each missing result.

    Attributes:
        task_id: The task that failed.
        error: What its last attempt raised, as `Type: message`.
        traceback: The traceback in the worker, if there was one. It is printed with this error.
        is_old: Whether it is from before the call of a named map that returned it.
    """

    code = "task_failed"
    is_old = False

    def __init__(self, task_id: str, error: str, traceback: str | None = None) -> None:
        super().__init__(task_id, error, traceback)
        self.task_id, self.error, self.traceback = task_id, error, traceback
        if traceback:
            self.add_note(f"\nIn the worker:\n{traceback.rstrip()}")

    def __str__(self) -> str:
        if self.is_old:
            return (
                f"{self.task_id!r} failed in an earlier run, and was not run again: {self.error} "
                "(this failure is old; to retry it, map with retry_failed=True)"
            )
        return f"{self.task_id!r} failed: {self.error}"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        """Lets a parameter be annotated `Result | TaskFailed`."""
        return core_schema.is_instance_schema(cls)


class TaskCancelled(TaskFailed):
    """The task was cancelled."""

    code = "task_cancelled"

    def __str__(self) -> str:
        return f"{self.task_id!r} was cancelled"


class TaskStuck(InvalidState):
    """The task cannot end until someone steps in: it is held, or behind one that failed.

    Attributes:
        task_id: The task that is stuck.
        reason: What `TaskBoard.why` says of it.
    """

    code = "task_stuck"

    def __init__(self, task_id: str, reason: str) -> None:
        super().__init__(task_id, reason)
        self.task_id, self.reason = task_id, reason

    def __str__(self) -> str:
        return f"{self.task_id!r} cannot finish: {self.reason}"


class StaleResults(InvalidState):
    """What made some of a named map's stored results has changed.

    A map raises it before it runs anything. So does reading a result that other code has made.

    Attributes:
        job: The map's name.
        changes: What has changed, in words.
        task_ids: The tasks whose results that touches.
    """

    code = "stale_results"

    def __init__(
        self, job: str, changes: list[str], task_ids: list[str], stored: int, is_command: bool
    ) -> None:
        super().__init__(job, changes, task_ids, stored, is_command)
        self.job, self.changes, self.task_ids = job, changes, task_ids

    def __str__(self) -> str:
        stored, is_command = self.args[3:]
        option = "--on-change {}" if is_command else 'on_change="{}"'
        some = f"{len(self.task_ids):,} of {stored:,} stored result{'s' * (stored > 1)}"
        return (
            f"{some if stored else 'a result'} of {self.job!r} may be out of date: "
            f"{'; '.join(self.changes)}. {'Nothing was run. Give' if stored else 'Map again with'} "
            f"{option.format('rerun')} to compute those again, or {option.format('keep')} to "
            "reuse them"
        )

    def __repr__(self) -> str:
        return f"StaleResults({str(self)!r})"


def failure_of(task: Task) -> TaskFailed:
    """The error for a task that is FAILED or CANCELLED."""
    if task.status is TaskStatus.CANCELLED:
        return TaskCancelled(task.task_id, "cancelled")
    traceback = task.attempts[-1].traceback if task.attempts else None
    return TaskFailed(task.task_id, error_of(task) or "no error was recorded", traceback)
