"""A Huey application, for the process that posts and for Huey's own consumer."""

import importlib
import os
from typing import Any

from benchmarks.harness.work import perform

DATABASE_VARIABLE = "BENCHMARK_HUEY_DATABASE"
SYNCED_VARIABLE = "BENCHMARK_HUEY_SYNCED"


def application(database: str, synced: bool) -> tuple[Any, Any]:
    """The Huey instance and its one task."""
    huey = importlib.import_module("huey").SqliteHuey(filename=database, fsync=synced, timeout=60)
    return huey, huey.task()(perform)


if DATABASE_VARIABLE in os.environ:
    huey, _ = application(os.environ[DATABASE_VARIABLE], os.environ[SYNCED_VARIABLE] == "True")
