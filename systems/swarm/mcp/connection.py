"""What the server keeps for its one client."""

import threading

from swarm._execution.renewal import RunRenewer
from swarm._frontend import claims, location
from swarm._frontend.landings import BackgroundLandings, lands
from swarm.task_board import TaskBoard, store_of

_ALIASES = "aliases"  # a record for each name under which the callers of a server have claimed


class Connection:
    """The server's board and run, both opened at first use.

    A missing board is then an error that the model can read, and can fix without a restart.
    """

    def __init__(
        self, board_option: str | None, agent_id: str, client_pid: int | None = None
    ) -> None:
        self.agent_id, self._client_pid = agent_id, client_pid
        self.landings = BackgroundLandings()
        self._claimed: set[str] = set()
        self._board_option = board_option
        self._lock = threading.Lock()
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

    def record_claim(self, task_id: str, name: str) -> None:
        """Where work lands, the client's other processes then count as inside the claim."""
        if not lands(self.board):
            return
        store, key = store_of(self.board), self._alias(name)
        if name != self.agent_id and store.read(lambda view: view.record(_ALIASES, key)) is None:
            store.write(lambda txn: txn.put_record(_ALIASES, key, {}))
        with self._lock:
            self._claimed.add(task_id)
            if self._renewer:
                claimed = sorted(self._claimed)
                self._renewer.presence.announce(client_pid=self._client_pid, claimed=claimed)

    def acting_as(self, task_id: str) -> str:
        """The author of the task's work, if this server has ever claimed under that name.

        Otherwise the server's name. Callers choose their names, so all count as one agent.
        """
        task = self.board.get(task_id)
        author = task.review.agent_id if task and task.review else self.agent_id
        alias = store_of(self.board).read(lambda view: view.record(_ALIASES, self._alias(author)))
        return self.agent_id if alias is None else author

    def _alias(self, name: str) -> str:
        return f"{self.agent_id} as {name}"

    def close(self) -> None:
        self.landings.close()
        with self._lock:
            if self._renewer is not None:
                self._renewer.close()
            if self._board is not None:
                self._board.close()
