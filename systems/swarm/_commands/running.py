"""Running the tasks of a map here, and following them to their ends wherever they run."""

import logging
import math
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import NamedTuple

from swarm._commands.inputs import Row
from swarm._commands.job import PostedMap
from swarm._commands.printing import Printer, Screen
from swarm.app.errors import TaskStuck
from swarm.app.waiting import STEP_SECONDS, Wait
from swarm.errors import InvalidInput, SwarmError
from swarm.task import TaskStatus
from swarm.task_board import store_of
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


@dataclass(frozen=True, kw_only=True)
class Options:
    processes: int
    agent_id: str | None
    halt: Halt
    prints: bool
    keep_order: bool
    line_buffer: bool
    tags: Sequence[Row] | None


@dataclass
class Outcome:
    ended: dict[str, TaskStatus] = field(default_factory=dict)
    has_halted: bool = False
    inexact: dict[str, list[str]] = field(default_factory=dict)  # as `Printer` gives it


def run(posted: PostedMap, options: Options) -> Outcome:
    """Run the map's tasks until each has ended or is stuck, and print their output."""
    with ExitStack() as stack:
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, before)
        log = logging.getLogger("swarm.worker")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)  # failures are grouped at the end
        folder = stack.enter_context(TemporaryDirectory(prefix="swarm-map-"))
        is_live = options.line_buffer and options.prints
        relay = Relay(folder, is_live, options.halt.on, options.halt.after)
        outcome = _Run(posted, options, relay, stack.enter_context(closing(Screen()))).to_end()
    if posted.unnamed:
        posted.unnamed.has_stopped_early = outcome.has_halted
    return outcome


class _Run:
    def __init__(self, posted: PostedMap, options: Options, relay: Relay, screen: Screen) -> None:
        board, (own_ids, label) = posted.board, posted.own_tasks()
        self._options, self._relay, self._screen = options, relay, screen
        self._worker = Worker(
            board,
            agent_id=options.agent_id,
            run_commands=True,
            labels=label,
            processes=max(min(options.processes, len(own_ids)), 1),
            start_method="fork",
            _relay=relay,
        )
        tags, ours = options.tags, set(own_ids)
        if tags:
            pairs = zip(posted.mapped.task_ids, tags, strict=True)
            tags = [row for task_id, row in pairs if task_id in ours]
        self._printer = Printer(
            store_of(board), screen, relay, self._worker.agent_id, own_ids, tags, options.keep_order
        )
        self._background: BackgroundWorker | None = None
        self._wait = Wait(board, own_ids, None, self._check_worker)
        self._outcome = Outcome(inexact=self._printer.inexact)
        self._counts, self._total = Counter[TaskStatus](), len(self._wait.unfinished)

    def to_end(self) -> Outcome:
        with suppress(TaskStuck):
            while self._step(0):
                pass
            self._relay.count(self._halt_count())
            if self._goes_on():
                self._work(reused=len(self._outcome.ended))
                while self._step(0):
                    pass
        self._printer.finish()
        self._outcome.has_halted = self._has_halted()
        return self._outcome

    def _work(self, reused: int) -> None:
        seconds = _LIVE_SECONDS if self._relay.is_live else STEP_SECONDS
        try:
            with BackgroundWorker(self._worker) as self._background:
                kills = True  # also on Ctrl-C, and when our reader has gone
                try:
                    while self._goes_on():
                        if self._step(seconds) > 1 and len(self._wait.unfinished) > _MANY:
                            time.sleep(_LIVE_SECONDS)  # one look at many endings costs less
                        ended, failed = self._outcome.ended, self._counts[TaskStatus.FAILED]
                        if self._options.prints:
                            self._screen.draw_bar(len(ended), self._total, failed, reused)
                    kills = self._options.halt.is_now
                finally:
                    self._background.stop(now=kills)
        except SwarmError:
            if not self._relay.has_halted:  # that is how a runner stops the worker
                raise
        finally:
            self._background = None

    def _step(self, seconds: float) -> int:
        """Wait a little, print what is new, and return how many tasks have ended."""
        ended = self._wait.step(seconds)
        self._outcome.ended.update(ended)
        self._counts.update(status for _, status in ended)
        if self._options.prints:
            self._printer.ended(task_id for task_id, _ in ended)
        if self._relay.is_live:
            self._printer.print_live()
        return len(ended)

    def _goes_on(self) -> bool:
        return bool(self._wait.unfinished) and not self._has_halted()

    def _has_halted(self) -> bool:
        return self._halt_count() >= self._options.halt.after

    def _halt_count(self) -> int:
        return sum(self._counts[status] for status in self._options.halt.on)

    def _check_worker(self) -> bool:
        if self._background:
            self._background.check()
        return True
