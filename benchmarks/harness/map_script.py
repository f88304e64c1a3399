"""A user's script that maps a tiny function on two processes, and prints its growth in memory.

python -m benchmarks.harness.map_script KIND FOLDER INPUTS
"""

import resource
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from typing import Any


def double(n: int) -> int:
    return 2 * n


def double_text(text: str) -> int:
    return 2 * int(text)


def total(values: list[int]) -> int:
    return sum(values)


def share(n: int, whole: int) -> int:
    return 2 * n if whole else 0


def _swarm(folder: str, function: Callable[..., int], *inputs: Any, **options: Any) -> list[int]:
    import swarm

    app = swarm.App(folder)
    task = app.task(function)
    with app.workers(2):
        results: list[int] = task.map(*inputs, job="job", **options).results()
    return results


def _after_reduce(folder: str, numbers: Sequence[int]) -> list[int]:
    """`folder` ends in the width of the reduce. A map of no inputs only prepares that."""
    import swarm

    app = swarm.App(folder)
    first, reduce, second = app.task(double), app.task(total), app.task(share)
    with app.workers(2):
        if not numbers:
            width = int(folder.rpartition("-")[2])
            reduce.options(task_id="whole").submit(first.map(range(width)))
        return second.map(numbers, repeat(app.handle("whole"))).results()


def _pool(_: str, numbers: Sequence[int]) -> list[int]:
    with ProcessPoolExecutor(2) as pool:
        return list(pool.map(double, numbers))


def _joblib(folder: str, numbers: Sequence[int]) -> list[int]:
    import joblib

    cached = joblib.delayed(joblib.Memory(folder, verbose=0).cache(double))
    return list(joblib.Parallel(2)(map(cached, numbers)))


KINDS: dict[str, Callable[[str, Sequence[int]], list[int]]] = {
    "plain": lambda folder, numbers: _swarm(folder, double, numbers),
    "texts": lambda folder, numbers: _swarm(folder, double_text, map(str, numbers)),
    "chunked": lambda folder, numbers: _swarm(folder, double, numbers, chunk=1000),
    "after-reduce": _after_reduce,
    "pool": _pool,
    "joblib": _joblib,
}


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


if __name__ == "__main__":
    kind, folder, count = sys.argv[1:]
    before = _peak_bytes()
    results = KINDS[kind](folder, range(int(count)))
    if len(results) != int(count) or any(each != 2 * n for n, each in enumerate(results)):
        sys.exit("the results are wrong")
    print(_peak_bytes() - before)
