"""The check behind every rate: each task was done, and done once."""

from collections import Counter
from collections.abc import Iterable

from benchmarks.measurement import require


def require_each_once(who: str, done: Iterable[int], posted: int) -> None:
    """Fail unless `done` holds each of the task numbers below `posted`, once, and no other."""
    times = Counter(done)
    problems = {
        "never done": [number for number in range(posted) if number not in times],
        "done more than once": [number for number, count in times.items() if count > 1],
        "done but never posted": [number for number in times if not 0 <= number < posted],
    }
    found = [
        f"{len(numbers)} {problem} (such as number {numbers[0]})"
        for problem, numbers in problems.items()
        if numbers
    ]
    require(not found, f"{who}: of {posted} tasks, {', '.join(found)}")
