"""Ordinary functions as tasks: a thin layer over `TaskBoard` and `Worker`."""

from swarm.app.application import App
from swarm.app.errors import StaleResults, TaskCancelled, TaskFailed, TaskStuck
from swarm.app.function import TaskFunction
from swarm.app.handles import Completions, Handle, Job
from swarm.task import TaskOptions

__all__ = [
    "App",
    "Completions",
    "Handle",
    "Job",
    "StaleResults",
    "TaskCancelled",
    "TaskFailed",
    "TaskFunction",
    "TaskOptions",
    "TaskStuck",
]
