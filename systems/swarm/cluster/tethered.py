"""The process in which a Dask worker runs its board worker (see dask.py).

Its settings come on stdin, from that Dask worker and never from the board. It answers "ready", or
says why not, on the descriptor that its argument names. Further input asks it to finish. If stdin
closes without that, the Dask worker has died, and it releases its tasks at once.
"""

import os
import pickle
import signal
import sys

from swarm.worker import Worker
from swarm.worker.background import on_input
from swarm.worker.logs import log_to_stderr

_LONGEST_ALARM = 1e8  # seconds; macOS refuses more


def _worker(threads: int, plan: bytes) -> Worker:
    board, app, handlers, options = pickle.loads(plan)
    if app is not None:
        app.board = board
        handlers = app.handlers() | handlers
    return Worker(board, handlers, **{"processes": threads, **options})


def _obey_stdin(worker: Worker, stop_timeout: float) -> None:
    """Stop the worker when stdin says so. We time that: Dask kills a closing worker in 4 s."""
    is_finishing = False

    def obey() -> None:
        nonlocal is_finishing
        if not is_finishing:
            is_finishing = True
            is_patient = bool(os.read(0, 64)) and stop_timeout > 0
            worker.stop(now=not is_patient)
            if is_patient:
                signal.signal(signal.SIGALRM, lambda *_: worker.stop(now=True))
                signal.setitimer(signal.ITIMER_REAL, min(stop_timeout, _LONGEST_ALARM))

    on_input(0, obey)


def main() -> None:
    log_to_stderr("text", "info")
    with open(int(sys.argv[1]), "w", errors="replace") as answer:
        try:
            sys.path[:], threads, stop_timeout, plan = pickle.load(sys.stdin.buffer)
            worker = _worker(threads, plan)
        except Exception as error:
            answer.write(f"{type(error).__name__}: {error}")
            sys.exit(2)
        _obey_stdin(worker, stop_timeout)
        answer.write("ready")
    worker.run()


if __name__ == "__main__":
    main()
