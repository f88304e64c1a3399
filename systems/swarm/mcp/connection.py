"""What the server keeps for its one client."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial

from swarm._execution.renewal import RunRenewer
from swarm._frontend import claims, landings, location, task_views
from swarm._util.threads import in_background
from swarm.task import Task
from swarm.task_board import TaskBoard

_CLOSING_SECONDS = 5.0


class Connection:
    """The server's board and run, both opened at first use.

    A missing board is then an error that the model can read, and can fix without a restart.
    """

    def __init__(
        self, board_option: str | None, agent_id: str, client_pid: int | None = None
    ) -> None:
        self.agent_id, self._board_option, self._client_pid = agent_id, board_option, client_pid
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._claimed: set[str] = set()
        self._landings: dict[object, tuple[Future[Task], list[str]]] = {}  # with their steps
        self._board: TaskBoard | None = None
        self._renewer: RunRenewer | None = None

    @property
    def board(self) -> TaskBoard:
        with self._lock:
            if self._board is None:
                path = location.find(self._board_option).path
                self._board = TaskBoard(path, claim_timeout=claims.CLAIM_TIMEOUT)
            return self._board

    @property
    def run_id(self) -> str:
        board = self.board
        with self._lock:
            if self._renewer is None:
                self._renewer = RunRenewer(board, self.agent_id)
                self._renewer.start()
            return self._renewer.run_id

    def caller(self, agent: str | None, task_id: str | None, claim_token: str | None) -> str:
        """In whose name a call with these arguments is made."""
        task = task_views.require(self.board, task_id) if task_id and claim_token else None
        return (task and task_views.last_holder(task)) or agent or self.agent_id

    def record_claim(self, task_id: str, name: str) -> None:
        """Where work lands, the client's other processes then count as inside the claim."""
        if not landings.lands(self.board):
            return
        from swarm.landing.review import record_alias

        record_alias(self.board, self.agent_id, name)
        with self._lock:
            self._claimed.add(task_id)
            if self._renewer:
                claimed = sorted(self._claimed)
                self._renewer.presence.announce(client_pid=self._client_pid, claimed=claimed)

    def acting_as(self, task_id: str) -> str:
        """The author of the task's work, if this server has ever claimed under that name.

        Otherwise the server's name. Callers choose their names, so all count as one agent.
        """
        from swarm.landing.review import is_alias

        task = self.board.get(task_id)
        author = task.review.agent_id if task and task.review else self.agent_id
        return author if is_alias(self.board, self.agent_id, author) else self.agent_id

    def follow_landing(self, key: object, work: Callable[..., Task], seconds: float) -> Task | str:
        """Start `work` in the background, unless `key` has, since a check may take an hour.

        Returns or raises what it does, or after `seconds` returns its current step.
        """
        with self._lock:
            if key not in self._landings:
                steps = ["committing the work"]
                call = partial(work, stopped=self._closing.is_set, on_step=steps.append)
                self._landings[key] = in_background(call), steps
            future, steps = followed = self._landings[key]
        if not wait([future], seconds).done:
            return steps[-1]
        with self._lock:
            if self._landings.get(key) is followed:
                del self._landings[key]
        return future.result()

    def close(self) -> None:
        """Stop the checks. A landing that is already moving main is given time to finish."""
        self._closing.set()
        wait([future for future, _ in list(self._landings.values())], _CLOSING_SECONDS)
        with self._lock:
            if self._renewer is not None:
                self._renewer.close()
            if self._board is not None:
                self._board.close()
