"""Running the tasks of a map here, and following them to their ends wherever they run."""

import logging
import math
import re
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from tempfile import TemporaryDirectory
from typing import NamedTuple

from swarm._commands.job import CommandMap
from swarm._commands.printing import Printer, Printing, Screen
from swarm.app.errors import TaskStuck
from swarm.app.waiting import STEP_SECONDS, Wait
from swarm.errors import InvalidInput, SwarmError
from swarm.task import TaskStatus
from swarm.worker import Worker
from swarm.worker.background import BackgroundWorker
from swarm.worker.programs.relay import Relay

_LIVE_SECONDS, _MANY = 0.05, 200
_HALT_NUMBERS = {"0": "never", "1": "soon,fail=1", "2": "now,fail=1"}
_HALT_COUNTS = {
    "fail": frozenset({TaskStatus.FAILED}),
    "success": frozenset({TaskStatus.COMPLETED}),
    "done": frozenset({TaskStatus.FAILED, TaskStatus.COMPLETED}),
}


class Halt(NamedTuple):
    """Start no more commands once `after` have ended with a status in `on`. `is_now` kills too."""

    on: frozenset[TaskStatus] = frozenset()
    after: int = 1
    is_now: bool = False

    @classmethod
    def parse(cls, text: str, total: int) -> "Halt":
        text = _HALT_NUMBERS.get(text, text)
        if text == "never":
            return cls()
        if not (found := re.fullmatch(r"(now|soon),(fail|success|done)=([0-9]{1,9})(%?)", text)):
            raise InvalidInput(
                f"--halt {text!r:.80} is not understood; write now or soon, then fail, success or "
                "done with a count, as in now,fail=1 or soon,fail=10%"
            )
        when, what, count, is_share = found.groups()
        after = math.ceil(total * int(count) / 100) if is_share else int(count)
        return cls(_HALT_COUNTS[what], max(after, 1), when == "now")


def run(posted: CommandMap, processes: int, halt: Halt, printing: Printing) -> "Run":
    """Run the map's tasks until each has ended or is stuck, and print their output."""
    with ExitStack() as stack:
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, before)
        log = logging.getLogger("swarm.worker")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)  # failures are grouped at the end
        folder = stack.enter_context(TemporaryDirectory(prefix="swarm-map-"))
        relay = Relay(folder, printing.line_buffer and printing.is_on, halt.on, halt.after)
        own_ids, label = posted.own_tasks()
        worker = Worker(
            posted.board,
            agent_id=posted.fields.get("assignee"),
            run_commands=True,
            labels=label,
            processes=max(min(processes, len(own_ids)), 1),
            start_method="fork",
            _relay=relay,
        )
        screen = stack.enter_context(closing(Screen()))
        printer = Printer(posted, own_ids, worker.agent_id, screen, relay, printing)
        this = Run(posted, own_ids, halt, printer)
        with suppress(TaskStuck):
            this.to_end(worker, relay)
        printer.finish()
    if posted.unnamed:
        posted.unnamed.has_stopped_early = this.has_halted()
    return this


class Run:
    def __init__(self, posted: CommandMap, task_ids: list[str], halt: Halt, printer: Printer):
        self.ended: dict[str, TaskStatus] = {}
        self.printer, self._halt, self._counts = printer, halt, Counter[TaskStatus]()
        self._background: BackgroundWorker | None = None
        self._wait = Wait(posted.board, task_ids, None, self._check_worker)

    def to_end(self, worker: Worker, relay: Relay) -> None:
        self._take_ended()
        relay.count(sum(self._counts[status] for status in self._halt.on))
        if not self._goes_on():
            return
        reused, total = len(self.ended), len(self.ended) + len(self._wait.unfinished)
        seconds = _LIVE_SECONDS if relay.is_live else STEP_SECONDS
        try:
            with BackgroundWorker(worker) as self._background:
                kills = True  # also on Ctrl-C, and when our reader has gone
                try:
                    while self._goes_on():
                        if self._step(seconds) > 1 and len(self._wait.unfinished) > _MANY:
                            time.sleep(_LIVE_SECONDS)  # one look at many endings costs less
                        failed = self._counts[TaskStatus.FAILED]
                        self.printer.draw_bar(len(self.ended), total, failed, reused)
                    kills = self._halt.is_now
                finally:
                    self._background.stop(now=kills)
        except SwarmError:
            if not relay.has_halted:  # that is how a runner stops the worker
                raise
        self._background = None
        self._take_ended()

    def has_halted(self) -> bool:
        return sum(self._counts[status] for status in self._halt.on) >= self._halt.after

    def _take_ended(self) -> None:
        while self._step(0):
            pass

    def _step(self, seconds: float) -> int:
        """Wait a little, print what is new, and return how many tasks have ended."""
        ended = dict(self._wait.step(seconds))
        self.ended |= ended
        self._counts.update(ended.values())
        self.printer.print_new(ended)
        return len(ended)

    def _goes_on(self) -> bool:
        return bool(self._wait.unfinished) and not self.has_halted()

    def _check_worker(self) -> bool:
        if self._background:
            self._background.check()
        return True
