"""What one call of a map has posted and found. Its job and its handles share it."""

import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from swarm._queries.chunks import Carriers
from swarm._storage import Presence
from swarm.app.errors import StaleResults
from swarm.app.unnamed import Tie
from swarm.app.waiting import say
from swarm.task import Task

_SLOW_SECONDS, _TINY_CALLS_A_SECOND = 5.0, 1000


@dataclass(eq=False)
class Mapped:
    """Retention leaves the job alone for as long as this object lives.

    Attributes:
        task_ids: An id for each input.
        new: How many tasks were added.
        reused: How many stored results stand.
        failed: The tasks that had failed, and were left so, each with the time of that.
        code: The digest that each result should have, unless any will do.
        results: Small results that the check has read: journal position, task type and JSON.
        tie: That of an unnamed map.
        could_chunk: Whether it is of a function, and might have had chunks.
    """

    task_ids: list[str] = field(default_factory=list)
    new: int = 0
    reused: int = 0
    failed: dict[str, float | None] = field(default_factory=dict)
    code: str | None = None
    results: dict[str, tuple[int, str, bytes]] = field(default_factory=dict)
    run: Presence | None = None
    tie: Tie | None = None
    carriers: Carriers = field(default_factory=Carriers)
    could_chunk: bool = False
    began: float = field(default_factory=time.monotonic)

    def check_code(self, task: Task) -> None:
        """Raise StaleResults if a result was made by other code than the caller's."""
        stamp = task.stamp or {}
        if self.code and "files" in stamp and stamp.get("code") != self.code:
            change = (
                f"{task.claimed_by} ran other code or constants than this program has now, so "
                "restart that worker, or its `app.workers()` block"
            )
            raise StaleResults(task.parent_id or "", [change], [task.task_id], 0, False)

    def suggest_chunks(self) -> None:
        """Call it when the map has ended. At such a rate, the time went to the board."""
        seconds = time.monotonic() - self.began
        if self.could_chunk and _SLOW_SECONDS <= seconds <= self.new / _TINY_CALLS_A_SECOND:
            _suggest_chunks()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"run": None, "results": {}}


@cache
def _suggest_chunks() -> None:
    say("this map's calls are so quick that map(..., chunk=1000) would be many times faster")
