"""A request as it arrives: an object, a mapping, or a TOML or JSON file."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from swarm._util.text_files import read_text, unique_keys
from swarm.agents.definitions import AgentRequest
from swarm.agents.errors import Problem
from swarm.errors import InvalidInput

Source = AgentRequest | Mapping[str, Any] | str | os.PathLike[str]

_PARTS = ("personality", "role", "model")
_PLACEHOLDERS = {"name": "?", "role": "?", "model": "?"}
_RANGES = ("greater_than", "greater_than_equal", "less_than", "less_than_equal")
_CODES = {
    "missing": "missing",
    "extra_forbidden": "unknown_field",
    **dict.fromkeys(_RANGES, "out_of_range"),
}


def parse(source: Source) -> tuple[AgentRequest, list[Problem]]:
    """The request and what is wrong with its form.

    A malformed field is replaced by a placeholder, so that the rest can still be validated.
    """
    if isinstance(source, AgentRequest):
        return source, []
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InvalidInput(
            f"a request is a mapping, an AgentRequest or a file's path, not {type(source).__name__}"
        )
    data = dict(source) if isinstance(source, Mapping) else _read(Path(source))
    try:
        return AgentRequest.model_validate(data), []
    except ValidationError as error:
        problems = [_problem(details) for details in error.errors(include_input=False)]
    invalid = invalid_fields(problems)
    valid = {
        field: value
        for key, value in data.items()
        if (field := AgentRequest.spell(key)) in AgentRequest.model_fields and field not in invalid
    }
    return AgentRequest.model_validate(_PLACEHOLDERS | valid), problems


def invalid_fields(problems: list[Problem]) -> set[str]:
    return {problem.field.partition(".")[0] for problem in problems}


def _problem(details: ErrorDetails) -> Problem:
    path, service = [str(step) for step in details["loc"]], "validation"
    if path and path[0] in _PARTS:
        service = path[0]
        del path[1:2]  # says only whether the part was named or defined
    code = _CODES.get(details["type"], "invalid")
    message = details["msg"].removeprefix("Value error, ")
    if code == "unknown_field":
        message = "there is no such field"
        if "key" in path[-1].lower():
            message += "; keys are never stored, so name the key's variable in model.api_key_env"
        elif service == "personality":
            message += "; traits beyond the Big Five go in personality.traits"
    return Problem(service, ".".join(path), code, message)


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path.expanduser(), remedy="that is too large to define an agent")
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    try:
        data = json.loads(text, object_pairs_hook=unique_keys) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(
            f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}"
        ) from None
    if not isinstance(data, dict):
        raise InvalidInput(f"{path} must hold one object, with a name, a role and a model")
    return data
