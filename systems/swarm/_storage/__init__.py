"""The storage engine. Code outside it imports only these names.

docs/architecture.md shows how its parts fit.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from swarm._storage import listing, side_files
from swarm._storage.files import format, logs, mounts, presence, quarantine
from swarm._storage.files.directory import SUFFIX, Directory
from swarm._storage.files.faults import explain
from swarm._storage.files.logs import LogWriter
from swarm._storage.files.nfs import NfsSystem
from swarm._storage.files.os_calls import File, System
from swarm._storage.files.presence import Presence
from swarm._storage.files.quarantine import QuarantinedFile
from swarm._storage.files.task_files import read as read_own_task_file
from swarm._storage.index.graph import Graph, Obstacle
from swarm._storage.index.records import PAUSES, RETENTION, SCHEDULES, STANDINGS, USAGE, pause_scope
from swarm._storage.index.rows import Filter, Row
from swarm._storage.index.search import Search, Wanted
from swarm._storage.index.streams import Message
from swarm._storage.index.tasks import ACTIONS, LIMIT_PATTERNS, LIMITS, ORIGIN_FIELD
from swarm._storage.listing import Change
from swarm._storage.maintenance import retention
from swarm._storage.maintenance.retention import Pruned
from swarm._storage.sharing import MAX_SKEW, clock_skew
from swarm._storage.store import Store
from swarm._storage.views.items import is_own_task_file
from swarm._storage.views.transaction import Transaction
from swarm._storage.views.view import JobCounts, View
from swarm._storage.watching import Stop, Watcher

if TYPE_CHECKING:
    from swarm._storage.maintenance.backup import backup
    from swarm._storage.maintenance.check import BoardProblem
    from swarm._storage.maintenance.repair import CheckReport, check, restore

# Loaded on first use, to keep `import swarm` quick.
_LAZY = {
    "backup": "backup",
    "BoardProblem": "check",
    "CheckReport": "repair",
    "check": "repair",
    "restore": "repair",
}

__all__ = [
    "ACTIONS",
    "LIMITS",
    "LIMIT_PATTERNS",
    "MAX_SKEW",
    "ORIGIN_FIELD",
    "PAUSES",
    "RETENTION",
    "SCHEDULES",
    "STANDINGS",
    "SUFFIX",
    "USAGE",
    "BoardProblem",
    "Change",
    "CheckReport",
    "Directory",
    "File",
    "Filter",
    "Graph",
    "JobCounts",
    "LogWriter",
    "Message",
    "NfsSystem",
    "Obstacle",
    "Presence",
    "Pruned",
    "QuarantinedFile",
    "Row",
    "Search",
    "Stop",
    "Store",
    "System",
    "Transaction",
    "View",
    "Wanted",
    "Watcher",
    "backup",
    "check",
    "clock_skew",
    "explain",
    "format",
    "is_own_task_file",
    "listing",
    "logs",
    "mounts",
    "pause_scope",
    "presence",
    "quarantine",
    "read_own_task_file",
    "restore",
    "retention",
    "side_files",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.maintenance.{_LAZY[name]}"), name)
