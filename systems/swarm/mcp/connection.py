"""What the server keeps for its one client."""

import threading

from swarm._execution.renewal import RunRenewer
from swarm._frontend import claims, location
from swarm._frontend.landings import BackgroundLandings, lands
from swarm.task_board import TaskBoard


class Connection:
    """The server's board and run, both opened at first use.

    A missing board is then an error that the model can read, and can fix without a restart.
    """

    def __init__(
        self, board_option: str | None, agent_id: str, client_pid: int | None = None
    ) -> None:
        self.agent_id, self._client_pid = agent_id, client_pid
        self.landings = BackgroundLandings()
        self.claimed_as: dict[str, str] = {}  # by task id, the name under which it last claimed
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
        is_guarded = lands(self.board)
        with self._lock:
            self.claimed_as[task_id] = name
            if is_guarded and self._renewer:
                claimed = list(self.claimed_as)
                self._renewer.presence.announce(client_pid=self._client_pid, claimed=claimed)

    def close(self) -> None:
        self.landings.close()
        with self._lock:
            if self._renewer is not None:
                self._renewer.close()
            if self._board is not None:
                self._board.close()
