"""A Worker that lives no longer than the process that started it (dask.py).

Its orders come on stdin, from that process and never from the board. It answers "ready", or says
why not, on the descriptor that its argument names.
"""

import fcntl
import os
import pickle
import select
import signal
import sys
from pkgutil import resolve_name

from swarm.worker import Worker
from swarm.worker.output import log_to_stderr


def _worker() -> Worker:
    sys.path[:], threads, plan = pickle.load(sys.stdin.buffer)
    board, handlers, options = pickle.loads(plan)
    functions = {kind: resolve_name(h) if isinstance(h, str) else h for kind, h in handlers.items()}
    return Worker(board, functions, **{"processes": threads, **options})


def _stop_when_stdin_closes(worker: Worker) -> None:
    """By a signal: a thread that watched it would not mix well with the worker's forks."""

    def look(*_: object) -> None:
        if select.select([0], [], [], 0)[0]:
            worker.stop(now=True)

    signal.signal(signal.SIGIO, look)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    look()


def main() -> None:
    log_to_stderr("text", "info")
    with open(int(sys.argv[1]), "w", errors="replace") as answer:
        try:
            worker = _worker()
        except Exception as error:
            answer.write(f"{type(error).__name__}: {error}")
            sys.exit(2)
        _stop_when_stdin_closes(worker)
        answer.write("ready")
    worker.run()


if __name__ == "__main__":
    main()
