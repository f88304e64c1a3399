"""What the board keeps of a program's output, and reading it back. docs/format.md has the fields.

A task's own command has all of its stdout and stderr kept, so that `swarm map` can print them on
any host, and after a crash. A failed attempt has no result, so its output is a partial result.
"""

import io
from collections.abc import Iterator, Mapping
from functools import cache, partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from swarm._execution.programs import STDERR, STDOUT
from swarm._operations import partials
from swarm._operations.holding import Ticket
from swarm._storage import Store, side_files
from swarm._util.secrets import Masker
from swarm.task import Task, TaskStatus

INLINE_BYTES = 16 * 1024
_MEMORY_BYTES = _CHUNK = 1 << 20
_FAILED = "$output"  # the key of the partial result


class Stream:
    """One of a program's two streams. With `keeps_all`, its `file` has it whole and unmasked."""

    def __init__(self, number: int, keeps_all: bool) -> None:
        self._masker, self._keeps_all = _masker(number), keeps_all
        self._masker.flush()  # it may have served a program that was interrupted
        self.file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._raw_size = self._size = 0
        self.end = b""  # masked

    @property
    def is_masked(self) -> bool:
        return self._size != self._raw_size  # a mask is shorter than any secret

    @property
    def is_large(self) -> bool:
        return self._raw_size > _MEMORY_BYTES

    def add(self, chunk: bytes) -> bytes:
        """Take a chunk, and return what may be stored of it so far."""
        self._raw_size += len(chunk)
        if self._keeps_all:
            self.file.write(chunk)
        return self._add_masked(self._masker.feed(chunk))

    def finish(self) -> bytes:
        """Return the rest of what may be stored."""
        return self._add_masked(self._masker.flush())

    def text(self) -> str:
        """Its end, as text. If that is not all, the first line says so."""
        text, cut = self.end.decode(errors="replace"), self._size - len(self.end)
        return f"[the first {cut:,} bytes are cut]\n{text}" if cut else text

    def stored(self, store: Store) -> Any:
        """All of it: as text if that is short and exact, and otherwise as a side file."""
        text = self.text()
        return text if _is_exact(text) else side_files.add(store, self._write_masked, "bin")

    def raw(self) -> Iterator[bytes]:
        self.file.seek(0)
        return iter(partial(self.file.read, _CHUNK), b"")

    def _add_masked(self, masked: bytes) -> bytes:
        self._size += len(masked)
        self.end = (self.end + masked)[-INLINE_BYTES:]
        return masked

    def _write_masked(self, file: IO[bytes]) -> None:
        for chunk in self.raw():
            file.write(self._masker.feed(chunk))
        file.write(self._masker.flush())


def stored(store: Store, streams: Mapping[int, Stream]) -> dict[str, Any]:
    """The fields of a result that hold all the output."""
    fields: dict[str, Any] = {"output": streams[STDOUT].text()}
    if not isinstance(stdout := streams[STDOUT].stored(store), str):
        fields["stdout"] = stdout
    if stderr := streams[STDERR].stored(store):
        fields["stderr"] = stderr
    if masked := [number for number, stream in streams.items() if stream.is_masked]:
        fields["masked"] = masked
    return fields


def keep_failed(store: Store, task: Task, result: dict[str, Any]) -> None:
    # An empty output need only replace that of an earlier attempt.
    if result["output"] or "stderr" in result or task.attempts:
        store.write(lambda txn: partials.save(txn, Ticket.of(task), _FAILED, result))


class StoredOutput:
    """What the command of an ended task wrote in its last attempt."""

    def __init__(self, store: Store, task: Task) -> None:
        result = task.result
        if task.status is TaskStatus.FAILED:
            kept = store.read(lambda view: partials.get(view, task, _FAILED))
            result = kept and kept.data
        # A task that was marked as done can have any result.
        is_ours = isinstance(result, dict) and isinstance(result.get("output"), str)
        self._store, self._result = store, result if is_ours else {"output": ""}
        self._is_gone = task.status is TaskStatus.COMPLETED and not is_ours

    def is_masked(self, stream: int) -> bool:
        return stream in self._result.get("masked", ())

    @property
    def flaw(self) -> str | None:
        """Why stdout may not be what the command wrote. Format 2 kept only its end, as text."""
        if self._is_gone:
            return "gone"
        if "stdout" not in self._result and not _is_exact(self._result["output"]):
            return "cut"
        return "masked" if self.is_masked(STDOUT) else None

    def open(self, stream: int) -> IO[bytes]:
        name, default = ("stdout", self._result["output"]) if stream == STDOUT else ("stderr", "")
        stored = self._result.get(name, default)
        if side_files.is_reference(stored):
            return side_files.path(self._store, stored).open("rb")
        return io.BytesIO(str(stored).encode())


@cache
def _masker(stream: int) -> Masker:
    """Reading the environment is slow, and a runner has one program at a time, so they share."""
    return Masker()


def _is_exact(text: str) -> bool:
    return len(text.encode()) < INLINE_BYTES and "\N{REPLACEMENT CHARACTER}" not in text
