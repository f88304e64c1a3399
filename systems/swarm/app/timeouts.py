"""A long wait as short steps, between which the waiter checks that its workers are alive."""

import math
import time
from typing import TYPE_CHECKING

from swarm._util.validation import check_seconds
from swarm.errors import WaitTimeout
from swarm.task_board import store_of

if TYPE_CHECKING:
    from swarm.app.application import App

_STEP_SECONDS = 1.0


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = math.inf if timeout is None else check_seconds(timeout, "timeout")
        self._end = time.monotonic() + self._timeout

    def step(self) -> float:
        """How long to wait next."""
        return max(min(self._end - time.monotonic(), _STEP_SECONDS), 0.0)

    def check(self, app: "App", task_id: str) -> None:
        """If the time is up, raise WaitTimeout with the reason why the task has not ended."""
        if time.monotonic() < self._end:
            return
        from swarm._queries import workers

        why = app.board.why(task_id)
        message = f"{task_id!r} had not ended after {self._timeout:g} s. What keeps it: {why}"
        # The app's own workers are not listed while they start.
        if not app._workers and not workers.any_alive(store_of(app.board)):
            message += ". The board lists no worker; `with app.workers():` starts some"
        raise WaitTimeout(message) from None
