"""A task board in a directory: many workers, one backlog, no server."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if sys.platform == "win32":
    raise ImportError(
        "swarm does not support Windows, since it needs POSIX locks and processes. Use WSL 2, and "
        "keep the board on its Linux disk"
    )

from swarm._operations.posting import Posted
from swarm._operations.pruning import Retention
from swarm._operations.steps import Step
from swarm._queries.limits import Pause
from swarm._rules.limits import Limit
from swarm._rules.schedules import Schedule
from swarm._storage import Presence, Pruned
from swarm.errors import (
    ClaimLost,
    ClockSkew,
    DependencyError,
    DuplicateTask,
    FinalError,
    InvalidInput,
    InvalidState,
    LockTimeout,
    NotABoard,
    NotFound,
    PermissionDenied,
    StopWorker,
    StorageError,
    SwarmError,
    TaskChanged,
    UnsafeMount,
    WaitTimeout,
)
from swarm.task import Approval, Attempt, Note, Progress, Review, Task, TaskStatus, TaskType
from swarm.task_board import TaskBoard

if TYPE_CHECKING:
    from swarm._execution.context import TaskContext, current_task
    from swarm._execution.outcomes import RetryLater
    from swarm._execution.pauses import ask, sleep
    from swarm._execution.registry import (
        AgentTaskRegistry,
        TaskRecord,
        agent_task_registry,
        register_agent_task,
    )
    from swarm.agent import SwarmAgent
    from swarm.aio import AsyncTaskBoard
    from swarm.app import (
        App,
        Handle,
        Job,
        StaleResults,
        TaskCancelled,
        TaskFailed,
        TaskFunction,
        TaskStuck,
    )
    from swarm.coordinator import SwarmCoordinator, reduce_results
    from swarm.governance import Governance, Maturity, Standing, Verdict
    from swarm.messaging import EventBus, FellBehind, Page, Post, PostType, SocialLayer
    from swarm.worker import Worker

    __version__: str

# Loaded when first used, so that `import swarm` costs only the core.
_LAZY = {
    "_execution.context": ("TaskContext", "current_task"),
    "_execution.outcomes": ("RetryLater",),
    "_execution.pauses": ("ask", "sleep"),
    "_execution.registry": (
        "AgentTaskRegistry",
        "TaskRecord",
        "agent_task_registry",
        "register_agent_task",
    ),
    "agent": ("SwarmAgent",),
    "aio": ("AsyncTaskBoard",),
    "app": (
        "App",
        "Handle",
        "Job",
        "StaleResults",
        "TaskCancelled",
        "TaskFailed",
        "TaskFunction",
        "TaskStuck",
    ),
    "coordinator": ("SwarmCoordinator", "reduce_results"),
    "governance": ("Governance", "Maturity", "Standing", "Verdict"),
    "messaging": ("EventBus", "FellBehind", "Page", "Post", "PostType", "SocialLayer"),
    "worker": ("Worker",),
}

__all__ = [
    "AgentTaskRegistry",
    "App",
    "Approval",
    "AsyncTaskBoard",
    "Attempt",
    "ClaimLost",
    "ClockSkew",
    "DependencyError",
    "DuplicateTask",
    "EventBus",
    "FellBehind",
    "FinalError",
    "Governance",
    "Handle",
    "InvalidInput",
    "InvalidState",
    "Job",
    "Limit",
    "LockTimeout",
    "Maturity",
    "NotABoard",
    "NotFound",
    "Note",
    "Page",
    "Pause",
    "PermissionDenied",
    "Post",
    "PostType",
    "Posted",
    "Presence",
    "Progress",
    "Pruned",
    "Retention",
    "RetryLater",
    "Review",
    "Schedule",
    "SocialLayer",
    "StaleResults",
    "Standing",
    "Step",
    "StopWorker",
    "StorageError",
    "SwarmAgent",
    "SwarmCoordinator",
    "SwarmError",
    "Task",
    "TaskBoard",
    "TaskCancelled",
    "TaskChanged",
    "TaskContext",
    "TaskFailed",
    "TaskFunction",
    "TaskRecord",
    "TaskStatus",
    "TaskStuck",
    "TaskType",
    "UnsafeMount",
    "Verdict",
    "WaitTimeout",
    "Worker",
    "agent_task_registry",
    "ask",
    "current_task",
    "reduce_results",
    "register_agent_task",
    "sleep",
]

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("swarm-board")
        for module, names in _LAZY.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"swarm.{module}"), name)
                return value
        raise AttributeError(f"module 'swarm' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "__version__"})
