"""Each queue behind the same three calls, used in the fastest way that its own API offers.

Like with like: unsynced, SQLite runs with `synchronous=OFF`, which like "process" survives a crash
of the process and not of the machine. Synced, it runs with `synchronous=FULL`, the only setting at
which a commit in WAL mode survives a power cut. The peers are imported by name, so that this module
loads and type-checks without them.
"""

import fcntl
import json
import os
from abc import ABC, abstractmethod
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.harness import boards
from benchmarks.harness.boards import Durability
from benchmarks.harness.work import Payload
from benchmarks.measurement import Skipped, require
from swarm import Task, TaskBoard

PEER_PACKAGES = ("huey", "litequeue", "diskcache", "simplebroker", "dirq")
# Long enough that no peer fails for want of its lock.
_BUSY_SECONDS = 60
_SYNCHRONOUS = {"process": "OFF", "power": "FULL"}

Claim = tuple[Any, Payload]
"""Whatever the queue needs back to complete a task, and the task's payload."""


def need(*packages: str) -> None:
    """Skip the measurement if a peer is missing: the best of the rest is not the best peer."""
    if missing := [package for package in packages if find_spec(package) is None]:
        raise Skipped(f"{', '.join(missing)} not installed; `make bench` installs the peers")


class Contender(ABC):
    """One process's connection to a queue in `folder`."""

    name: ClassVar[str]
    durabilities: ClassVar[tuple[Durability, ...]] = boards.DURABILITIES

    @abstractmethod
    def __init__(self, folder: Path, durability: Durability) -> None: ...

    @abstractmethod
    def post(self, work: Payload) -> None: ...

    @abstractmethod
    def claim(self) -> Claim | None:
        """Take a task, or return None if none is left."""

    @abstractmethod
    def complete(self, receipt: Any, result: Payload) -> None: ...

    @abstractmethod
    def finished(self, posted: int) -> int:
        """How many of the `posted` tasks are finished, by the queue's own records."""

    @abstractmethod
    def close(self) -> None: ...

    def after_posting(self) -> None:  # noqa: B027 - most have nothing to do
        """Called between posting and draining, and not timed."""


class Swarm(Contender):
    name = "swarm"

    def __init__(self, folder: Path, durability: Durability) -> None:
        self._board = TaskBoard(folder, durability=durability)
        self._agent = f"agent-{os.getpid()}"

    def post(self, work: Payload) -> None:
        self._board.post(Task(task_type=boards.TASK_TYPE, payload=work))

    def claim(self) -> Claim | None:
        task = self._board.claim_next(self._agent)
        return None if task is None else (task, task.payload)

    def complete(self, receipt: Any, result: Payload) -> None:
        require(self._board.complete(receipt, result), "swarm refused the holder's result")

    def finished(self, posted: int) -> int:
        return boards.completed(self._board)

    def close(self) -> None:
        self._board.close()


class HueyStorage(Contender):
    name = "Huey's bare storage"

    def __init__(self, folder: Path, durability: Durability) -> None:
        self._storage = import_module("huey.storage").SqliteStorage(
            filename=str(folder / "huey.db"), fsync=durability == "power", timeout=_BUSY_SECONDS
        )
        self._storage.queue_size()  # It connects on first use.

    def post(self, work: Payload) -> None:
        self._storage.enqueue(json.dumps(work).encode())

    def claim(self) -> Claim | None:
        if (data := self._storage.dequeue()) is None:
            return None
        work = json.loads(data)
        return str(work["number"]), work

    def complete(self, receipt: Any, result: Payload) -> None:
        self._storage.put_data(receipt, json.dumps(result).encode(), is_result=True)

    def finished(self, posted: int) -> int:
        return int(self._storage.result_store_size())

    def close(self) -> None:
        self._storage.close()


class Litequeue(Contender):
    name = "litequeue"

    def __init__(self, folder: Path, durability: Durability) -> None:
        self._module = import_module("litequeue")
        self._queue = self._module.LiteQueue(str(folder / "queue.db"), timeout=_BUSY_SECONDS)
        # It sets NORMAL, and has no option for it.
        self._queue.conn.execute(f"PRAGMA synchronous = {_SYNCHRONOUS[durability]}")

    def post(self, work: Payload) -> None:
        self._queue.put(json.dumps(work))

    def claim(self) -> Claim | None:
        message = self._queue.pop()
        return None if message is None else (message, json.loads(message.data))

    def complete(self, receipt: Any, result: Payload) -> None:
        if hasattr(receipt, "claim_id"):
            self._queue.done(receipt.message_id, claim_id=receipt.claim_id)
        else:  # The last release for Python 3.11.
            self._queue.done(receipt.message_id)

    def finished(self, posted: int) -> int:
        query = f"SELECT count(*) FROM {self._queue.table} WHERE status = ?"
        done = self._module.MessageStatus.DONE.value
        return int(self._queue.conn.execute(query, (done,)).fetchone()[0])

    def close(self) -> None:
        self._queue.close()


class Diskcache(Contender):
    name = "diskcache"

    def __init__(self, folder: Path, durability: Durability) -> None:
        self._cache = import_module("diskcache").Cache(
            str(folder),
            timeout=_BUSY_SECONDS,
            eviction_policy="none",  # As its own Deque does.
            sqlite_synchronous={"process": 0, "power": 2}[durability],
        )

    def post(self, work: Payload) -> None:
        self._cache.push(json.dumps(work))

    def claim(self) -> Claim | None:
        key, data = self._cache.pull()
        return None if key is None else (f"result-{key}", json.loads(data))

    def complete(self, receipt: Any, result: Payload) -> None:
        self._cache.set(receipt, json.dumps(result))

    def finished(self, posted: int) -> int:
        return sum(isinstance(key, str) for key in self._cache)

    def close(self) -> None:
        self._cache.close()


class Simplebroker(Contender):
    name = "simplebroker"

    def __init__(self, folder: Path, durability: Durability) -> None:
        broker = import_module("simplebroker")
        config = broker.resolve_config(
            override={
                "BROKER_SYNC_MODE": _SYNCHRONOUS[durability],
                "BROKER_BUSY_TIMEOUT": _BUSY_SECONDS * 1000,
            }
        )
        self._tasks, self._results = (
            broker.Queue(name, db_path=str(folder / "broker.db"), persistent=True, config=config)
            for name in ("tasks", "results")
        )
        self._tasks.has_pending()  # It connects on first use.
        self._results.has_pending()

    def post(self, work: Payload) -> None:
        self._tasks.write(json.dumps(work))

    def claim(self) -> Claim | None:
        data = self._tasks.read_one()
        return None if data is None else (None, json.loads(data))

    def complete(self, receipt: Any, result: Payload) -> None:
        self._results.write(json.dumps(result))

    def finished(self, posted: int) -> int:
        return int(self._results.stats().pending)

    def close(self) -> None:
        self._tasks.close()
        self._results.close()


class Dirq(Contender):
    name = "dirq"
    durabilities = ("process",)

    def __init__(self, folder: Path, durability: Durability) -> None:
        self._folder = folder
        self._queue = import_module("dirq.QueueSimple").QueueSimple(str(folder / "queue"))
        self._next = self._queue.first

    def post(self, work: Payload) -> None:
        self._queue.add(json.dumps(work).encode())

    def after_posting(self) -> None:
        # Freed inodes would slow whoever creates files next, so a second link keeps each alive.
        # That also makes dirq's own deletions cheaper.
        for index, path in enumerate(self._folder.glob("queue/*/*")):
            os.link(path, self._folder / f"kept-{index}")

    def claim(self) -> Claim | None:
        # One listing serves all claims, since nothing is posted meanwhile.
        while name := self._next():
            self._next = self._queue.next
            if self._queue.lock(name):
                return name, json.loads(self._queue.get(name))
        return None

    def complete(self, receipt: Any, result: Payload) -> None:
        self._queue.remove(receipt)

    def finished(self, posted: int) -> int:
        return posted - int(self._queue.count())

    def close(self) -> None:
        """It keeps nothing open."""


class Floor(Contender):
    """No queue: only the system calls of a lock, a journal and a file for each task."""

    name = "bare system calls"

    def __init__(self, folder: Path, durability: Durability) -> None:
        self._folder = str(folder)
        self._synced = durability == "power"
        self._cursor = os.open(folder / "cursor", os.O_RDWR | os.O_CREAT)
        self._journal = os.open(folder / "journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def post(self, work: Payload) -> None:
        fcntl.flock(self._cursor, fcntl.LOCK_EX)
        self._commit(work, sync=self._synced)
        fcntl.flock(self._cursor, fcntl.LOCK_UN)

    def claim(self) -> Claim | None:
        fcntl.flock(self._cursor, fcntl.LOCK_EX)
        try:
            number = int.from_bytes(os.pread(self._cursor, 8, 0))
            file = os.open(f"{self._folder}/{number}.json", os.O_RDONLY)
            work = json.loads(os.read(file, 4096))
            os.close(file)
            self._commit({**work, "claimed": True}, sync=False)
            os.pwrite(self._cursor, (number + 1).to_bytes(8), 0)
            return work, work
        except FileNotFoundError:
            return None
        finally:
            fcntl.flock(self._cursor, fcntl.LOCK_UN)

    def complete(self, receipt: Any, result: Payload) -> None:
        self.post({**receipt, "result": result})

    def _commit(self, record: Payload, *, sync: bool) -> None:
        # A record only grows, so it can be overwritten without truncating.
        data = json.dumps(record).encode()
        os.write(self._journal, data)
        if sync:
            getattr(os, "fdatasync", os.fsync)(self._journal)
        file = os.open(f"{self._folder}/{record['number']}.json", os.O_WRONLY | os.O_CREAT)
        os.write(file, data)
        os.close(file)

    def finished(self, posted: int) -> int:
        return sum(b'"result"' in path.read_bytes() for path in Path(self._folder).glob("*.json"))

    def close(self) -> None:
        os.close(self._cursor)
        os.close(self._journal)


PEERS: tuple[type[Contender], ...] = (HueyStorage, Litequeue, Diskcache, Simplebroker, Dirq)
