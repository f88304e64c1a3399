"""A preset's file, and the command line that it gives."""

import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from swarm._util.text_files import read_text
from swarm._util.validation import describe
from swarm.errors import InvalidInput

Fact = Literal["message", "error", "session_id", "cost", "input_tokens", "output_tokens"]

_BUILT_IN = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.toml"))}
_Text = Annotated[str, Field(min_length=1)]
_Price = Annotated[float, Field(ge=0)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Source(_Table):
    """Where a fact is in the JSON lines that an agent prints. The last line that has it counts.

    Attributes:
        path: Keys joined by dots. Each may be a glob, and the numbers that match are added up.
        when: The values, by path, that the line must have.
        join: Whether a text comes in pieces, on consecutive lines.
    """

    path: _Text
    when: dict[str, Any] = {}
    join: bool = False


class Preset(_Table):
    """How to run one coding agent. docs/coding-agents.md describes the fields."""

    name: str
    command: list[_Text] = Field(min_length=1)
    allow: list[_Text] = []
    outage: list[_Text] = []
    read: dict[Fact, Source] = {}
    input_cost: _Price | None = None
    output_cost: _Price | None = None

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        if (self.input_cost is None) != (self.output_cost is None):
            raise ValueError("give both input_cost and output_cost, or neither")
        return self

    @property
    def knows_cost(self) -> bool:
        return "cost" in self.read or self.input_cost is not None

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
