"""How many tasks to claim at once."""

import math

_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.02, 1.0
_ROUND_TRIPS_PER_WINDOW = 10
_LONGEST_COMMIT, _ROUND_TRIPS_PER_COMMIT = 0.75, 5
_SMALL_COMMIT = 2  # one task finished and one claimed


class BatchSize:
    """A batch is as much work as fits a time window, so slow tasks are claimed one at a time.

    The window is also how long a result may wait to share a commit with others. It grows with the
    cost of a commit, which on a network file system is many times that of a local one.

    A commit keeps other writers waiting, and the supervisor from its checks. So a batch also stops
    growing once its commit is long, by when a larger one would save little.
    """

    def __init__(self, limit: int) -> None:
        self.size = 1
        self.window = _SHORTEST_WINDOW
        self.round_trip = 0.0  # the estimated seconds that a small commit takes
        self._limit = self._affordable = limit
        self._seconds, self._count = 0.0, 0

    def ran(self, seconds: float) -> None:
        """Record how long one task ran."""
        self._seconds += seconds
        self._count += 1

    def resize(self) -> None:
        """Fit the size to the tasks that have run since the last call. It doubles at most."""
        if self._count:
            fitting = int(self.window * self._count / max(self._seconds, 1e-9))
            self.size = max(1, min(fitting, 2 * self.size, self._limit, self._affordable))
            self._seconds, self._count = 0.0, 0

    def reset(self) -> None:
        """Start again from one, since the tasks to come may be nothing like the last."""
        self.size, self._seconds, self._count = 1, 0.0, 0

    def committed(self, seconds: float, tasks: int) -> None:
        """Update the estimated round trip and the window from a commit that took `seconds`.

        A small commit measures the round trip. A larger one only gives a lower bound, which matters
        because a worker with many processes may never make a small commit. The estimate doubles at
        most, so that one stall does not change it much.
        """
        previous, sample = self.round_trip, seconds
        if tasks > _SMALL_COMMIT:
            sample = max(seconds * _SMALL_COMMIT / tasks, previous)
        self.round_trip = min(sample, 2 * previous) if previous else sample
        window = _ROUND_TRIPS_PER_WINDOW * self.round_trip
        self.window = min(max(window, _SHORTEST_WINDOW), _LONGEST_WINDOW)
        longest = max(_LONGEST_COMMIT, _ROUND_TRIPS_PER_COMMIT * self.round_trip)
        self._affordable = math.ceil(self.size * longest / max(seconds, 1e-9))
