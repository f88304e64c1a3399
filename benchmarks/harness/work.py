"""The work that every contender is given, and the handlers that real workers run.

Worker processes import this while they are being timed, so it imports next to nothing.
"""

import functools
import os
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swarm import Task

Payload = dict[str, Any]

LEDGER_VARIABLE = "BENCHMARK_LEDGER"
# A task's number, the process that ran it and when it began. Lines have one length, so the size
# of the ledger counts them.
_ENTRY = b"%10d %10d %20.6f\n"
ENTRY_BYTES = len(_ENTRY % (0, 0, 0))


def payload(number: int) -> Payload:
    return {"number": number, "text": "x" * 200}


def answer(work: Payload) -> Payload:
    return {"number": work["number"], "length": len(work["text"])}


@functools.cache
def _ledger() -> int:
    return os.open(os.environ[LEDGER_VARIABLE], os.O_WRONLY | os.O_APPEND)


def perform(work: Payload) -> Payload:
    """Answer, and say so in a ledger that owes nothing to the queue being measured."""
    os.write(_ledger(), _ENTRY % (work["number"], os.getpid(), time.monotonic()))
    return answer(work)


def handle(task: "Task") -> Payload:
    """Perform a task; then sleep its `seconds`, or wait until `meet` tasks have begun."""
    work = task.payload
    result = perform(work)
    if "seconds" in work:
        time.sleep(work["seconds"])
    while "meet" in work and os.fstat(_ledger()).st_size < work["meet"] * ENTRY_BYTES:
        time.sleep(0.05)
    return result
