"""Presets: how to run each coding agent, and how to read what it prints. Each is a TOML file."""

import json
import math
import os
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from swarm._execution.programs import STDOUT
from swarm._util.secrets import mask
from swarm._util.text_files import read_text
from swarm._util.validation import describe, storable
from swarm.errors import InvalidInput
from swarm.task import RunUsage

Fact = Literal["message", "error", "session_id", "cost", "input_tokens", "output_tokens"]

_BUILT_IN = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.toml"))}
_Text = Annotated[str, Field(min_length=1)]
_LONGEST_LINE = 16 * 2**20  # bytes. A longer one is a tool's output, and is passed over.
_LONGEST_TEXT, _LONGEST_ID, _STDERR_BYTES = 16_000, 200, 1000


class Source(BaseModel, extra="forbid"):
    """Where a fact is in the JSON lines that an agent prints. The last line that has it counts."""

    path: _Text  # keys joined by dots. Each may be a glob, and the numbers that match are added up
    when: dict[str, Any] = {}  # the values, by path, that the line must have
    join: bool = False  # whether a text comes in pieces, on consecutive lines


class Preset(BaseModel, extra="forbid"):
    """How to run one coding agent. docs/coding-agents.md describes the fields."""

    name: str
    command: list[_Text] = Field(min_length=1)
    allow: list[_Text] = []
    outage: list[_Text] = []
    read: dict[Fact, Source] = {}

    def argv(self, board: Path, allowed: Sequence[str]) -> list[str]:
        """The command line. A word with `{allowed}` is repeated for each allowed command."""
        words = []
        for word in self.command:
            pieces = [piece.replace("{board}", str(board)) for piece in word.split("{allowed}")]
            if len(pieces) == 1:
                words += pieces
            else:
                words += [command.join(pieces) for command in (*allowed, *self.allow)]
        return words

    def outage_in(self, error: str) -> str | None:
        """The line, if any, that shows an error to be the account's or the provider's."""
        phrases = [phrase.casefold() for phrase in self.outage]
        lines = reversed(error.splitlines())
        return next((line for line in lines if any(p in line.casefold() for p in phrases)), None)


def load(name: str | os.PathLike[str]) -> Preset:
    """A built-in preset, or the one in a TOML file. Raises InvalidInput."""
    file = _BUILT_IN.get(os.fspath(name), Path(name))
    if not file.is_file():
        raise InvalidInput(
            f"there is no preset {os.fspath(name)!r:.200}; name one of {', '.join(_BUILT_IN)}, or "
            "a TOML file"
        )
    try:
        fields = tomllib.loads(read_text(file))
        if (base := fields.pop("extends", None)) is not None:
            if not isinstance(base, str) or base not in _BUILT_IN:
                raise InvalidInput(f"{file} can extend {', '.join(_BUILT_IN)}, not {base!r:.80}")
            fields = load(base).model_dump(exclude={"name"}) | fields
        return Preset.model_validate({"name": file.stem} | fields)
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"the preset {file} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise InvalidInput(f"the preset {file} needs correcting: {describe(error)}") from None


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
        tokens = None if read is None or written is None else int(read) + int(written)
        session_id = self.text("session_id", _LONGEST_ID) or None
        return RunUsage(cost=self.number("cost"), tokens=tokens, session_id=session_id)


def _at(event: object, path: str) -> list[Any]:
    """The values at a dotted path, whose keys may be globs."""
    values = [event]
    for pattern in path.split("."):
        tables = (value for value in values if isinstance(value, dict))
        values = [table[key] for table in tables for key in table if fnmatchcase(key, pattern)]
    return values
