"""Sharing the answer to a query among the pages that ask it."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pydantic_core import to_json

from swarm._frontend.truncation import Data
from swarm.task_board import TaskBoard, store_of

_REMEMBERED = 32
_CPU_SHARE = 0.01
_LONGEST_REUSE = 0.5  # seconds, once the board has changed
_REUSE_WHILE_UNCHANGED = 1.0  # a worker can die without a commit


class _Answer(NamedTuple):
    body: bytes
    version: bytes
    at: float
    cost: float


class SharedAnswers:
    """A short-lived cache of answers. It computes one at a time, so it takes at most one core."""

    def __init__(self, board: TaskBoard) -> None:
        self._store = store_of(board)
        self._lock = threading.Lock()
        self._answers: dict[Hashable, _Answer] = {}

    def get(self, key: Hashable, compute: Callable[[], Data]) -> bytes:
        """JSON, with two more fields by which a page paces itself.

        `seq` is the newest change that the answer has seen, and `cost` its CPU time in seconds.
        """
        with self._lock:
            version, known = self._store.version(), self._answers.get(key)
            if known and time.monotonic() < known.at + _lifetime(known, version):
                return known.body
            began, seq = time.thread_time(), self._store.read(lambda view: view.seq)
            data = compute()
            cost = time.thread_time() - began
            body = to_json(data | {"seq": seq, "cost": round(cost, 4)})
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            self._answers[key] = _Answer(body, version, time.monotonic(), cost)
            return body

    def forget(self) -> None:
        with self._lock:
            self._answers.clear()


def _lifetime(answer: _Answer, version: bytes) -> float:
    if answer.version == version:
        return _REUSE_WHILE_UNCHANGED
    return min(answer.cost / _CPU_SHARE, _LONGEST_REUSE)
