"""Printing the commands' output byte for byte, and the progress bar between them."""

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from swarm._commands.inputs import Row
from swarm._execution.programs import STDERR, STDOUT
from swarm._storage import Store, View, side_files
from swarm.task import Task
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
            self.erase_bar()
            self._write(stream, data)
            if stream in self._terminals or stream == STDERR:
                self._is_in_line = not data.endswith(b"\n")

    def draw_bar(self, done: int, total: int, failed: int, reused: int) -> None:
        now = time.monotonic()
        if (
            STDERR in self._terminals
            and not self._is_in_line
            and now > self._drawn_at + _BAR_SECONDS
        ):
            bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
            text = f"[{bar}] {done:,}/{total:,}" + (f", {failed:,} failed" if failed else "")
            if done > reused:
                left = int((now - self._started) / (done - reused) * (total - done))
                text += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
            self._write(STDERR, f"\x1b[K{text}\r".encode())
            self._has_bar, self._drawn_at = True, now

    def erase_bar(self) -> None:
        if self._has_bar:
            self._write(STDERR, b"\x1b[K")
            self._has_bar = False

    def close(self) -> None:
        """Leave stderr at the start of an empty line, for the summary."""
        self.erase_bar()
        self.write(STDERR, b"\n" if self._is_in_line else b"")

    def _write(self, stream: int, data: bytes) -> None:
        file, rest = self._files[stream].buffer, memoryview(data)
        while rest:  # an unbuffered file may take only a part
            rest = rest[file.write(rest) or 0 :]
        file.flush()


class Printer:
    """Prints each input's output once: whole when its task has ended, or by lines as it is written.

    `rows` are given to have each line tagged with its input. `inexact` collects the tasks whose
    stdout is not what the command wrote, by the cause: "cut", "masked" or "gone".
    """

    def __init__(
        self,
        store: Store,
        screen: Screen,
        relay: Relay,
        agent_id: str,
        task_ids: Sequence[str],
        rows: Sequence[Row] | None,
        keep_order: bool,
    ) -> None:
        self._store, self._screen, self._relay, self._agent_id = store, screen, relay, agent_id
        self._task_ids, self._rows, self._keep_order = task_ids, rows, keep_order
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, task_id in enumerate(task_ids):
            self._places[task_id].append(place)
        self._waiting: set[int] = set()  # the places that have ended, behind one that has not
        self._next = 0
        self._read: dict[tuple[str, int], tuple[int, bytes]] = {}  # live: offset and open line
        self.inexact: dict[str, list[str]] = defaultdict(list)

    def ended(self, task_ids: Iterable[str]) -> None:
        places = [place for task_id in task_ids for place in self._places.pop(task_id)]
        if self._keep_order:
            self._waiting.update(places)
            first = self._next
            while self._next in self._waiting:
                self._waiting.remove(self._next)
                self._next += 1
            places = list(range(first, self._next))
        self._print_all(places)

    def print_live(self) -> None:
        """Print the lines that running commands have finished. In order, only the first may."""
        running: Iterable[str] = self._task_ids[self._next : self._next + 1]
        if not self._keep_order:
            running = {name.rsplit(".", 2)[0] for name in os.listdir(self._relay.folder)}
        for task_id in filter(self._places.__contains__, running):
            for stream in _STREAMS:
                self._print_lines(self._places[task_id][0], stream, has_ended=False)

    def finish(self) -> None:
        """Print what waited behind tasks that will not end now."""
        self._print_all(sorted(self._waiting))

    def _print_all(self, places: Sequence[int]) -> None:
        def tasks_at(view: View, some: Sequence[int]) -> list[Task | None]:
            return [view.task(self._task_ids[place]) for place in some]

        for at in range(0, len(places), _READ_TOGETHER):
            some = places[at : at + _READ_TOGETHER]
            for place, task in zip(
                some, self._store.read(partial(tasks_at, some=some)), strict=True
            ):
                if task:
                    self._print(place, side_files.with_whole_result(self._store, task))
                else:
                    self.inexact["gone"].append(self._task_ids[place])

    def _print(self, place: int, task: Task) -> None:
        stored = StoredOutput(self._store, task)
        ran_here = bool(task.attempts) and task.attempts[-1].agent_id == self._agent_id
        for stream in _STREAMS:
            was_live = self._relay.is_live and self._print_lines(place, stream, has_ended=True)
            if not (was_live and ran_here):
                with self._open(task, stored, stream) as file:
                    self._write(place, stream, iter(partial(file.read, _CHUNK), b""))

    def _open(self, task: Task, stored: StoredOutput, stream: int) -> IO[bytes]:
        if stored.is_masked(stream):
            with suppress(FileNotFoundError):
                return self._relay.unmasked(task.task_id, stream).open("rb")
        if stream == STDOUT and stored.flaw:
            self.inexact[stored.flaw].append(task.task_id)
        return stored.open(stream)

    def _print_lines(self, place: int, stream: int, has_ended: bool) -> bool:
        """Print what is new in a task's live file. False if it has none."""
        key = self._task_ids[place], stream
        path = self._relay.live(*key)
        if not path.exists():
            return False
        offset, line = self._read.pop(key, (0, b""))
        with path.open("rb") as file:
            size, _ = file.seek(0, os.SEEK_END), file.seek(offset)  # a fast writer must not hold us
            while file.tell() < size:
                line += file.read(_CHUNK)
                end = max(line.rfind(b"\n"), line.rfind(b"\r")) + 1
                self._write(place, stream, [line[:end]])
                line = line[end:]
            offset = file.tell()
        if has_ended:
            self._write(place, stream, [line])
            path.unlink()
        else:
            self._read[key] = offset, line
        return True

    def _write(self, place: int, stream: int, chunks: Iterable[bytes]) -> None:
        """Write text that begins at the start of a line."""
        tag = os.fsencode(" ".join(self._rows[place]) + "\t") if self._rows else b""
        starts_line = True
        for chunk in filter(None, chunks):
            tagged = tag.join(_LINE_START.split(chunk)) if tag else chunk
            self._screen.write(stream, tag + tagged if starts_line else tagged)
            starts_line = chunk.endswith((b"\n", b"\r"))
