"""Reading what a coding agent prints: its last message, its error, and what it used."""

import json
import math
from fnmatch import fnmatchcase
from typing import Any

from swarm._execution.programs import STDOUT
from swarm._util.secrets import mask
from swarm._util.validation import storable
from swarm.task import RunUsage
from swarm.worker.presets.preset import Fact, Preset

_LONGEST_LINE = 16 * 2**20  # bytes. A longer one is a tool's output, and is passed over.
_LONGEST_TEXT, _LONGEST_ID, _STDERR_BYTES = 16_000, 200, 1000


class Transcript:
    """The facts in one run's output, which is fed as it arrives and is not kept."""

    def __init__(self, preset: Preset) -> None:
        self._preset = preset
        self._line = bytearray()
        self._stderr = b""
        self._found: dict[Fact, list[Any]] = {}
        self._in_last_line: set[Fact] = set()

    def feed(self, stream: int, data: bytes) -> None:
        if stream != STDOUT:
            self._stderr = (self._stderr + data)[-_STDERR_BYTES:]
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._line += end
            self.end_line()
        if len(self._line) < _LONGEST_LINE:
            self._line += rest

    def end_line(self) -> None:
        """Read what has been fed since the last line's end."""
        line, self._line = self._line, bytearray()
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            return
        earlier, self._in_last_line = self._in_last_line, set()
        for fact, source in self._preset.read.items():
            is_wanted = all(value in _at(event, path) for path, value in source.when.items())
            if is_wanted and (values := _at(event, source.path)):
                if not (source.join and fact in earlier):
                    self._found[fact] = []
                self._found[fact] += values
                self._in_last_line.add(fact)

    def text(self, fact: Fact, length: int = _LONGEST_TEXT) -> str:
        pieces = (value for value in self._found.get(fact, ()) if isinstance(value, str))
        # JSON's escapes, or the split into pieces, may have hidden a secret from the stream's mask.
        return storable(mask("".join(pieces).strip()), length)

    def number(self, fact: Fact) -> float | None:
        numbers = [
            value
            for value in self._found.get(fact, ())
            if type(value) in (int, float) and 0 <= value < 2**53
        ]
        return math.fsum(numbers) if numbers else None

    def why_it_failed(self) -> str:
        """The error that the agent reported, or else the end of its stderr."""
        return self.text("error") or self._stderr.decode(errors="replace").strip()

    def has_only_an_error(self) -> bool:
        """Whether the agent reported an error, and no message, output tokens or cost."""
        error, can_tell = self.text("error"), "message" in self._preset.read
        has_spent = self.number("output_tokens") or self.number("cost")
        return bool(error) and can_tell and self.text("message") in ("", error) and not has_spent

    def usage(self) -> RunUsage:
        read, written = self.number("input_tokens"), self.number("output_tokens")
        cost, tokens = self.number("cost"), None
        if read is not None and written is not None:
            tokens = int(read) + int(written)
            input_cost, output_cost = self._preset.input_cost, self._preset.output_cost
            if input_cost is not None and output_cost is not None:
                cost = (read * input_cost + written * output_cost) / 1e6
        session_id = self.text("session_id", _LONGEST_ID) or None
        return RunUsage(cost=cost, tokens=tokens, session_id=session_id)


def _at(event: object, path: str) -> list[Any]:
    """The values at a dotted path, whose keys may be globs."""
    values = [event]
    for pattern in path.split("."):
        tables = (value for value in values if isinstance(value, dict))
        values = [table[key] for table in tables for key in table if fnmatchcase(key, pattern)]
    return values
