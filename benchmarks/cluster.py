"""Many hosts.

Two clients of one GlusterFS volume, with caches off, stand for two hosts. The server, the clients
and the workers all share this machine's cores, and the network adds no delay. This needs root and
GlusterFS (`make bench-cluster`). A lock's hold is the time of an uncontended call.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import boards, gluster
from benchmarks.harness.checks import require_each_once
from benchmarks.harness.workers import swarm_worker
from benchmarks.measurement import Figure, Run, Skipped, in_turns, milliseconds, require, timed
from swarm import TaskBoard
from swarm.task import new_id

_BATCH = 32


def _drain_rate(run: Run, hosts: tuple[Path, Path], tasks: int, *flags: str) -> float:
    name = new_id()
    with TaskBoard(hosts[0] / name) as board, ExitStack() as stack:
        boards.fill(board, map(boards.task, range(tasks)))
        workers = [
            stack.enter_context(
                swarm_worker(host / name, run.directory(), "power", "--drain", *flags)
            )
            for host in hosts
        ]
        for worker in workers:
            worker.process.wait()
        ended = time.monotonic()
        entries = [entry for worker in workers for entry in worker.entries()]
        require(boards.completed(board) == tasks, "the workers left tasks undone")
        require_each_once("swarm", (entry.number for entry in entries), tasks)
        return tasks / (ended - min(entry.began for entry in entries))


def _holds(place: str, path: Path, rounds: int) -> Iterator[Figure]:
    def batch() -> None:
        board.complete_many([(task, None) for task in board.claim_many("benchmark", _BATCH)])

    with TaskBoard(path) as board:
        boards.fill(board, map(boards.task, range(rounds * (_BATCH + 5))))
        singly = [boards.cycle_seconds(board, 5) for _ in range(rounds)]
        batched = [timed(batch) / _BATCH for _ in range(rounds)]
    yield Figure.median(f"Lock held per task, {place}, singly", milliseconds(singly), "ms")
    yield Figure.median(
        f"Lock held per task, {place}, {_BATCH} at once", milliseconds(batched), "ms"
    )


def measure(run: Run) -> Iterator[Figure]:
    if not gluster.is_available():
        raise Skipped("it needs root and GlusterFS; run `make bench-cluster`")
    tasks, rounds = run.size((100, 3), quick=(20, 1))
    yield from _holds("local disk", run.directory(), rounds)
    with TemporaryDirectory() as folder, gluster.two_hosts(Path(folder), coherent=True) as hosts:
        yield from _holds("GlusterFS", hosts[0] / new_id(), rounds)
        trials = {
            "in batches": partial(_drain_rate, run, hosts, tasks),
            "`--batch 1`": partial(_drain_rate, run, hosts, tasks, "--batch", "1"),
        }
        for how, rates in in_turns(trials, rounds).items():
            yield Figure.median(f"A worker on each of two hosts, {how}", rates, "tasks/s")
