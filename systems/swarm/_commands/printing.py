"""Printing the commands' output byte for byte, and the progress bar between them."""

import os
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from swarm._commands.job import CommandMap
from swarm._execution.programs import STDERR, STDOUT
from swarm._storage import View, side_files
from swarm.task import Task
from swarm.task_board import store_of
from swarm.worker.programs.output import StoredOutput
from swarm.worker.programs.relay import Relay

_STREAMS = (STDOUT, STDERR)
_CHUNK, _READ_TOGETHER = 1 << 20, 100
_LINE_START = re.compile(rb"(?<=[\r\n])(?=.)", re.DOTALL)
_BAR_SECONDS, _BAR_WIDTH = 0.2, 24


class Screen:
    """Our stdout and stderr. On a terminal, stderr has a bar, which is erased before each write."""

    def __init__(self) -> None:
        self._files = {STDOUT: sys.stdout, STDERR: sys.stderr}
        self._terminals = {stream for stream, file in self._files.items() if file.isatty()}
        self._started = self._drawn_at = time.monotonic()
        self._has_bar = self._is_in_line = False

    def write(self, stream: int, data: bytes) -> None:
        if data:
            self._erase_bar()
            self._write(stream, data)
            if stream in self._terminals or stream == STDERR:
                self._is_in_line = not data.endswith(b"\n")

    def draw_bar(self, done: int, total: int, failed: int, reused: int) -> None:
        now = time.monotonic()
        is_due = now > self._drawn_at + _BAR_SECONDS
        if is_due and STDERR in self._terminals and not self._is_in_line:
            bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
            text = f"[{bar}] {done:,}/{total:,}" + (f", {failed:,} failed" if failed else "")
            if done > reused:
                left = int((now - self._started) / (done - reused) * (total - done))
                text += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
            self._write(STDERR, f"\x1b[K{text}\r".encode())
            self._has_bar, self._drawn_at = True, now

    def _erase_bar(self) -> None:
        if self._has_bar:
            self._write(STDERR, b"\x1b[K")
            self._has_bar = False

    def close(self) -> None:
        """Leave stderr at the start of an empty line, for the summary."""
        self._erase_bar()
        self.write(STDERR, b"\n" if self._is_in_line else b"")

    def _write(self, stream: int, data: bytes) -> None:
        file, rest = self._files[stream].buffer, memoryview(data)
        while rest:  # an unbuffered file may take only a part
            rest = rest[file.write(rest) or 0 :]
        file.flush()


class Printing(NamedTuple):
    is_on: bool
    keep_order: bool
    line_buffer: bool
    tag: bool


class Printer:
    """Prints each input's output once: whole when its task has ended, or by lines as it is written.

    `inexact` collects the tasks whose stdout is not what the command wrote, by the cause: "cut",
    "masked" or "gone".
    """

    def __init__(
        self,
        posted: CommandMap,
        task_ids: Sequence[str],
        agent_id: str,
        screen: Screen,
        relay: Relay,
        options: Printing,
    ) -> None:
        self._store, self._screen, self._relay = store_of(posted.board), screen, relay
        self._task_ids, self._agent_id, self._options = task_ids, agent_id, options
        self.draw_bar = screen.draw_bar if options.is_on else lambda *_: None
        rows = zip(posted.mapped.task_ids, posted.rows, strict=True) if options.tag else ()
        self._tags = {task_id: os.fsencode(" ".join(row) + "\t") for task_id, row in rows}
        self._copies = Counter(task_ids)  # of those that have not ended. Equal inputs share a task
        self._next = 0  # in order, the first input that has not been printed
        self._read: dict[tuple[str, int], tuple[int, bytes]] = {}  # live: offset and open line
        self.inexact: dict[str, list[str]] = defaultdict(list)

    def print_new(self, ended: Iterable[str]) -> None:
        """Print what has ended, and then the lines that running commands have finished."""
        due = [task_id for task_id in ended for _ in range(self._copies.pop(task_id))]
        if self._options.keep_order:
            first, task_ids = self._next, self._task_ids
            while self._next < len(task_ids) and task_ids[self._next] not in self._copies:
                self._next += 1
            due = list(task_ids[first : self._next])
        self._print_all(due)
        if self._relay.is_live:
            running: Iterable[str] = self._task_ids[self._next : self._next + 1]
            if not self._options.keep_order:
                running = {name.rsplit(".", 2)[0] for name in os.listdir(self._relay.folder)}
            for task_id, stream in product(self._copies.keys() & running, _STREAMS):
                self._print_lines(task_id, stream, has_ended=False)

    def finish(self) -> None:
        """Print what waited behind tasks that will not end now."""
        if self._options.keep_order:
            self._print_all([t for t in self._task_ids[self._next :] if t not in self._copies])

    def _print_all(self, task_ids: Sequence[str]) -> None:
        def read(view: View) -> list[Task | None]:
            return list(map(view.task, some))

        for at in range(0, len(task_ids) if self._options.is_on else 0, _READ_TOGETHER):
            some = task_ids[at : at + _READ_TOGETHER]
            for task_id, task in zip(some, self._store.read(read), strict=True):
                if task:
                    self._print(side_files.with_whole_result(self._store, task))
                else:
                    self.inexact["gone"].append(task_id)

    def _print(self, task: Task) -> None:
        task_id, stored = task.task_id, StoredOutput(self._store, task)
        ran_here = bool(task.attempts) and task.attempts[-1].agent_id == self._agent_id
        for stream in _STREAMS:
            if self._relay.is_live and self._print_lines(task_id, stream, True) and ran_here:
                continue
            has_raw = stored.is_masked(stream) and self._relay.unmasked(task_id, stream).exists()
            if stream == STDOUT and stored.flaw and not has_raw:
                self.inexact[stored.flaw].append(task_id)
            file = (
                self._relay.unmasked(task_id, stream).open("rb") if has_raw else stored.open(stream)
            )
            with file:
                self._write(task_id, stream, iter(partial(file.read, _CHUNK), b""))

    def _print_lines(self, task_id: str, stream: int, has_ended: bool) -> bool:
        """Print what is new in a task's live file. False if it has none."""
        if not (path := self._relay.live(task_id, stream)).exists():
            return False
        offset, line = self._read.pop((task_id, stream), (0, b""))
        with path.open("rb") as file:
            size, _ = file.seek(0, os.SEEK_END), file.seek(offset)  # a fast writer must not hold us
            while file.tell() < size:
                line += file.read(_CHUNK)
                end = max(line.rfind(b"\n"), line.rfind(b"\r")) + 1
                self._write(task_id, stream, [line[:end]])
                line = line[end:]
            if has_ended:
                self._write(task_id, stream, [line])
                path.unlink()
            else:
                self._read[task_id, stream] = file.tell(), line
        return True

    def _write(self, task_id: str, stream: int, chunks: Iterable[bytes]) -> None:
        """Write text that begins at the start of a line."""
        tag, starts_line = self._tags.get(task_id, b""), True
        for chunk in filter(None, chunks):
            tagged = tag.join(_LINE_START.split(chunk)) if tag else chunk
            self._screen.write(stream, tag + tagged if starts_line else tagged)
            starts_line = chunk.endswith((b"\n", b"\r"))
