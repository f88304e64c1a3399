"""The worker: a supervisor that alone talks to the board, and the processes that run handlers.

supervisor ── claims, renews and finishes tasks, and holds runners to their limits (supervisor/)
├── runner ── calls handlers (runner/), one of which runs programs (programs/)
├── runner
└── watchdog ── waits for the supervisor's death, and cleans up after it (process_tree.py)

runtime.py is the public `Worker`, and background.py runs one in a process of its own. snapshot/
takes what fresh runners need from the program, and console.py shows their output in it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Worker"]

if TYPE_CHECKING:
    from swarm.worker.runtime import Worker
else:  # loaded when first used, so that reading a log does not load the runtime

    def __getattr__(name: str) -> object:
        if name != "Worker":
            raise AttributeError(f"module 'swarm.worker' has no attribute {name!r}")
        return import_module("swarm.worker.runtime").Worker
