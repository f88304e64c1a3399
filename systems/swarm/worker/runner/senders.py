"""The reports that a runner sends with a delay, so that they slow no handler down."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from swarm.task import Progress, Task
from swarm.worker import reports
from swarm.worker.reports import START_DELAY_SECONDS, Encoded, Started
from swarm.worker.runner.threads import start_helper

_PROGRESS_BURST, _PROGRESS_BURST_SECONDS = 20, 0.1


class StartSender:
    """Reports handlers' starts from a runner, afterwards, so that sending delays no handler."""

    def __init__(self, send: Callable[[int, Started], object]) -> None:
        self._send = send
        self._lock = threading.Lock()  # so that a start is never sent after its outcome
        self._unsent: dict[int, float] = {}  # by claim number
        self._has_news = threading.Event()
        self._has_thread = False

    def begin(self, number: int) -> None:
        with self._lock:
            if not self._has_thread:
                self._has_thread = True
                start_helper(self._send_forever)
            self._has_news.set()
            self._unsent[number] = time.monotonic()

    def end(self, number: int) -> None:
        ended_at = time.monotonic()
        with self._lock:
            if (began_at := self._unsent.pop(number, None)) is not None:
                self._send(number, Started(began_at, ended_at))

    def _send_forever(self) -> None:
        with suppress(ConnectionError):
            while self._has_news.wait():
                time.sleep(START_DELAY_SECONDS)
                with self._lock:
                    self._has_news.clear()
                    while self._unsent:
                        number, began_at = self._unsent.popitem()
                        self._send(number, Started(began_at, math.inf))


class ProgressSender:
    """Keeps `progress()` in a tight loop from flooding the supervisor.

    A few reports in a row go at once, since the handler may hold the GIL after the last of them.
    Of any more, a timer sends each task's latest.
    """

    def __init__(self, send: Callable[[int, float, Encoded], object]) -> None:
        self._send, self._lock = send, threading.RLock()
        self._unsent: dict[int, Progress] = {}
        self._burst_ends, self._burst_left = 0.0, 0

    def report(self, number: int, _: Task, progress: Progress) -> None:
        with self._lock:
            if (now := time.monotonic()) > self._burst_ends:
                self._burst_ends, self._burst_left = now + _PROGRESS_BURST_SECONDS, _PROGRESS_BURST
            has_timer = bool(self._unsent)
            self._unsent[number] = progress
            if self._burst_left:
                self._burst_left -= 1
                self._flush()
            elif not has_timer:
                timer = threading.Timer(_PROGRESS_BURST_SECONDS, self._flush)
                timer.daemon = True
                timer.start()

    def _flush(self) -> None:
        with self._lock, suppress(ConnectionError):
            while self._unsent:
                number, progress = self._unsent.popitem()
                self._send(number, 0.0, reports.encode_progress(progress))
