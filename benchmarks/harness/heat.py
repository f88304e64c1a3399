"""One heat of single calls: a process posts, then several claim and complete."""

import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path
from threading import BrokenBarrierError

from benchmarks.harness.boards import Durability
from benchmarks.harness.checks import require_each_once
from benchmarks.harness.contenders import PEER_PACKAGES, Contender
from benchmarks.harness.work import answer, payload
from benchmarks.measurement import require

# Children come from a server that has done the imports: quick to start, and with none of this
# process's threads, connections or garbage.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, *PEER_PACKAGES])
_PATIENCE_SECONDS = 120
# Extra tasks that each process does before the clock starts. A forked child's first calls fault in
# its pages, which would otherwise pass for a long wait on the lock.
WARM_UP = 3

_all_together: Barrier


@dataclass(frozen=True)
class Heat:
    tasks: int
    post_seconds: float
    drain_seconds: float
    longest_claim_seconds: float

    @property
    def rate(self) -> float:
        """Tasks a second through all three calls."""
        return self.tasks / (self.post_seconds + self.drain_seconds)

    @property
    def post_rate(self) -> float:
        return self.tasks / self.post_seconds

    @property
    def drain_rate(self) -> float:
        return self.tasks / self.drain_seconds


@dataclass(frozen=True)
class _Share:
    """What one process did. Times are `time.monotonic()`, which processes have in common."""

    numbers: list[int]
    started: float
    last_result: float
    longest_claim_seconds: float


def pool(processes: int) -> ProcessPoolExecutor:
    """Fresh processes, for work that should not share this one's memory or interpreter lock."""
    return ProcessPoolExecutor(processes, _CONTEXT, _join, (_CONTEXT.Barrier(processes),))


def _join(barrier: Barrier) -> None:
    global _all_together
    _all_together = barrier


def _drain(
    contender: type[Contender], folder: Path, durability: Durability
) -> tuple[_Share, _Share]:
    """What this process did before the clock started, and after."""
    try:
        with closing(contender(folder, durability)) as queue:
            early = _take(queue, WARM_UP)
            _all_together.wait(_PATIENCE_SECONDS)
            share = _take(queue)
            # Closing can mean a checkpoint, which must not hold up those still at work.
            _all_together.wait(_PATIENCE_SECONDS)
            return early, share
    except BaseException:
        _all_together.abort()
        raise


def _take(queue: Contender, limit: float = math.inf) -> _Share:
    numbers: list[int] = []
    longest = 0.0
    started = last_result = time.monotonic()
    while len(numbers) < limit:
        claim = queue.claim()
        longest = max(longest, time.monotonic() - last_result)
        if claim is None:
            break
        receipt, work = claim
        queue.complete(receipt, answer(work))
        numbers.append(work["number"])
        last_result = time.monotonic()
    return _Share(numbers, started, last_result, longest)


def run_heat(
    contender: type[Contender], folder: Path, durability: Durability, tasks: int, processes: int
) -> Heat:
    """Time the calls alone: the clock starts once all are warm, and stops at the last result.

    Raises WrongOutcome unless the processes and the queue's records agree that each task was done
    once.
    """
    extra = WARM_UP * processes
    total = extra + tasks
    with closing(contender(folder, durability)) as queue:
        for number in range(extra):
            queue.post(payload(number))
        started = time.monotonic()
        for number in range(extra, total):
            queue.post(payload(number))
        post_seconds = time.monotonic() - started
        queue.after_posting()

    with pool(processes) as children:
        futures = [children.submit(_drain, contender, folder, durability) for _ in range(processes)]
    # Raise the cause, and not the broken barrier that the others saw.
    futures.sort(key=lambda future: isinstance(future.exception(), BrokenBarrierError))
    early, shares = zip(*(future.result() for future in futures), strict=True)

    done = (number for share in early + shares for number in share.numbers)
    require_each_once(contender.name, done, total)
    with closing(contender(folder, durability)) as queue:
        finished = queue.finished(total)
    require(finished == total, f"{contender.name} recorded {finished} of {total} as finished")
    ended = max(share.last_result for share in shares if share.numbers)
    return Heat(
        tasks,
        post_seconds,
        ended - min(share.started for share in shares),
        max(share.longest_claim_seconds for share in shares),
    )
