"""Reading by sequence number: one page of a stream, and waiting until there is one."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from swarm._storage import Message, Store, View
from swarm._util.validation import Duration, to_seconds
from swarm.errors import InvalidInput

T = TypeVar("T")

_MAX_SEQ = 2**40 - 1


def check_seq(value: int, what: str) -> int:
    if type(value) is not int or not 0 <= value <= _MAX_SEQ:
        raise InvalidInput(f"{what} must be a sequence number, 0 or more, not {value!r:.80}")
    return value


def check_limit(limit: int | None) -> None:
    if limit is not None and (type(limit) is not int or not 1 <= limit <= _MAX_SEQ):
        raise InvalidInput(f"limit must be 1 or more, or None for all, not {limit!r:.80}")


def check_wait(seconds: Duration | None, what: str) -> float:
    """Validate a time to wait. None and infinity both mean for ever."""
    return math.inf if seconds is None or seconds == math.inf else to_seconds(seconds, what)


@dataclass(frozen=True)
class Window:
    """The first `limit` messages above `after`, or without it, the last. All are below `before`."""

    after: int | None
    before: int | None
    limit: int | None

    def __post_init__(self) -> None:
        check_seq(0 if self.after is None else self.after, "after")
        check_seq(0 if self.before is None else self.before, "before")
        check_limit(self.limit)

    def walk(self, view: View, stream: str, floor: int = 0) -> Iterator[Message]:
        """A stream's messages above `floor`, from the end at which the page begins."""
        return view.messages(stream, max(self.after or 0, floor), self.before, self.after is None)

    def cut(self, *walks: Iterable[Message]) -> list[Message]:
        """The page that these walks make together, oldest first."""
        merged = heapq.merge(*walks, key=lambda message: message.seq, reverse=self.after is None)
        page = list(islice(merged, self.limit))
        return page[::-1] if self.after is None else page


def wait_for(store: Store, look: Callable[[], list[T]], seconds: float) -> list[T]:
    """Call `look` now and after each commit, until it finds something or the time is up."""
    deadline = store.system.monotonic() + seconds
    watcher = store.watch()
    while not (found := look()) and (left := deadline - store.system.monotonic()) > 0:
        watcher.wait(left)
    return found
