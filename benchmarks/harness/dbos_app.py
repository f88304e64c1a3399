"""A DBOS application on SQLite. Run as a program, it is one worker process.

DBOS leaves SQLite on its rollback journal and polls once a second. Here it has the faster WAL, as
the other SQLite peers do, and polls every 10 ms. The peers are imported by name, so that this
module loads and type-checks without them.
"""

import os
import signal
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from typing import Any

from benchmarks.harness.work import payload, perform

_NAME = "benchmark"
# What a worker holds at once. With no bound, the first to start would take every task.
_CONCURRENCY = 32


def _engine(database: str, synced: bool) -> Any:
    sqlalchemy = import_module("sqlalchemy")
    engine = sqlalchemy.create_engine(
        f"sqlite:///{database}",
        connect_args={"isolation_level": "IMMEDIATE", "timeout": 60},
        pool_size=_CONCURRENCY,
    )

    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {'FULL' if synced else 'OFF'}")

    sqlalchemy.event.listen(engine, "connect", configure)
    return engine


def _launch(database: str, synced: bool, is_launched: bool = True) -> Any:
    dbos = import_module("dbos").DBOS
    dbos(
        config={
            "name": _NAME,
            "application_version": _NAME,
            "executor_id": str(os.getpid()),
            "system_database_url": f"sqlite:///{database}",
            "system_database_engine": _engine(database, synced),
            "log_level": "WARNING",
        }
    )
    dbos.workflow(name=_NAME)(perform)
    if is_launched:
        dbos.launch()
    return dbos


def create(database: str) -> None:
    dbos = _launch(database, synced=False)
    dbos.register_queue(_NAME, worker_concurrency=_CONCURRENCY, polling_interval_sec=0.01)
    dbos.destroy(destroy_registry=True)


def poster(database: str, synced: bool) -> tuple[Any, Any]:
    """A client, and its engine."""
    engine = _engine(database, synced)
    return import_module("dbos").DBOSClient(system_database_engine=engine), engine


def post_batch(client: Any, engine: Any, tasks: int) -> None:
    options = {"workflow_name": _NAME, "queue_name": _NAME, "app_version": _NAME}
    with engine.begin() as connection:
        for number in range(tasks):
            client.enqueue_in_transaction(connection, options, payload(number))


def run_steps(
    database: str, step: Callable[[int], int], loop: Callable[[Any, int], float], count: int
) -> float:
    """Call `loop(step, count)` as one synced workflow."""
    dbos = _launch(database, synced=True, is_launched=False)
    durable = dbos.step()(step)
    workflow = dbos.workflow(name="loop")(lambda: loop(durable, count))
    dbos.launch()
    try:
        return float(workflow())
    finally:
        dbos.destroy(destroy_registry=True)


def completed(database: str) -> int:
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        query = "SELECT count(*) FROM workflow_status WHERE status = 'SUCCESS'"
        return int(connection.execute(query).fetchone()[0])


if __name__ == "__main__":
    os.fork()  # Two workers, before DBOS has started any thread.
    _launch(sys.argv[1], sys.argv[2] == "True")
    signal.pause()
