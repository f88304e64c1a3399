"""Against the released version.

Today's code and the released commit take turns, unsynced. The round trip runs from the call of
`post` until `wait` returns, with a worker that has been idle for about a quarter of a second.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count

from benchmarks.harness import client
from benchmarks.harness.boards import cost_ratio
from benchmarks.harness.versions import TODAY, Version, released
from benchmarks.measurement import Figure, Run, at_most, in_turns


def _cpu(run: Run, versions: tuple[Version, Version]) -> Iterator[Figure]:
    with ExitStack() as stack:
        clients = [stack.enter_context(v.client(run.directory(), "process")) for v in versions]
        tasks = run.size(300, quick=20)
        trials = {
            at: partial(own.call, client.cpu_seconds, tasks) for at, own in enumerate(clients)
        }
        today, before = in_turns(trials, run.size(21, quick=1)).values()
    for at, call in enumerate(("one post", "one claim + complete")):
        these, those = ([sample[at] for sample in own] for own in (today, before))
        yield cost_ratio(f"CPU time of {call}", these, those, at_most(1))


def _round_trip(run: Run, version: Version, stack: ExitStack) -> Callable[[], float]:
    board, numbers, pauses = run.directory(), count(), random.Random(0)
    poster = stack.enter_context(version.client(board, "process"))
    stack.enter_context(version.worker(board, run.directory(), "process"))

    def trial() -> float:
        time.sleep(pauses.uniform(0.2, 0.3))  # Uneven, so as not to fall in step with polling.
        return float(poster.call(client.round_trip, next(numbers)))

    trial()  # Once this is done, the worker's start-up is over.
    return trial


def measure(run: Run) -> Iterator[Figure]:
    versions = TODAY, released(run)
    yield from _cpu(run, versions)
    with ExitStack() as stack:
        trials = {version: _round_trip(run, version, stack) for version in versions}
        today, before = in_turns(trials, run.size(25, quick=1)).values()
    yield cost_ratio("Round trip through an idle worker", today, before, at_most(1))
