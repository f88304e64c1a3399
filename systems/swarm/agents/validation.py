"""Reading a request for an agent, and checking that an agent can be made of it."""

import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from swarm._queries.authorization import is_registered
from swarm._storage import View
from swarm._util.text_files import read_text, unique_keys
from swarm.agents.definitions import (
    AgentProfile,
    AgentRequest,
    Model,
    Part,
    Personality,
    Role,
    ready_roles,
)
from swarm.agents.errors import Problem
from swarm.agents.profiles import AGENTS, PART_TYPES, own_parts, read, suggestion
from swarm.agents.prompt import estimate_tokens, system_prompt
from swarm.agents.schemas import OutputSchema
from swarm.errors import InvalidInput
from swarm.task_board import TaskBoard, store_of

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


@dataclass(frozen=True)
class Draft:
    """A request with the parts that the services found for it, or None where one found nothing."""

    request: AgentRequest
    personality: Personality | None
    role: Role | None
    model: Model | None
    replaces: bool = False
    """Whether it may take the place of an agent of the same name."""


class ValidationService:
    """Checks requests for new agents.

    To add rules of your own, extend `validate` and pass the subclass to `create_agent`.
    """

    def __init__(self, board: TaskBoard) -> None:
        self.board = board

    def validate(self, draft: Draft) -> list[Problem]:
        """Everything that is wrong with the draft. It changes nothing."""
        if not isinstance(draft, Draft):
            raise InvalidInput("pass a Draft; `create_agent` makes one of a request, and checks it")
        problems = store_of(self.board).read(lambda view: list(conflicts(view, draft)))
        problems += part_problems(draft.request, draft.personality, draft.role, draft.model)
        if draft.role and draft.role.output_schema is not None:
            try:
                OutputSchema(draft.role.output_schema)
            except InvalidInput as error:
                problems.append(Problem("role", "role.output_schema", "invalid", str(error)))
        if draft.model and not draft.model.available:
            message = f"{draft.model.name!r} is marked unavailable"
            problems.append(Problem("model", "model", "unavailable", message))
        return problems


def conflicts(view: View, draft: Draft) -> Iterator[Problem]:
    """The problems that depend on the board. They are checked again as the agent is committed."""
    name = draft.request.name
    exists, replaced = view.record(AGENTS, name) is not None, replaced_parts(view, draft)
    if exists and not draft.replaces:
        message = f"the agent {name!r} exists already; replace it, or choose another name"
        yield Problem("validation", "name", "name_taken", message)
    elif not exists and is_registered(view, name):
        message = f"governance knows an agent {name!r}; unregister it, or choose another name"
        yield Problem("validation", "name", "name_taken", message)
    for kind in PART_TYPES:
        part: Part | None = getattr(draft, kind.kind)
        wanted = draft.request.part_name(kind)
        if part is None:
            ready = [str(role.name) for role in ready_roles()] if kind is Role else []
            near = suggestion(wanted, sorted({*view.records(kind.collection), *ready}))
            message = f"there is no {kind.kind} {wanted!r}{near}"
            yield Problem(kind.kind, kind.kind, "not_found", message)
        elif kind in replaced and wanted == name:
            continue
        elif read(view, kind, kind.collection, wanted) not in (None, part):
            message = (
                f"a different {kind.kind} is called {wanted!r}; refer to that one by its name, "
                "or give this one another"
            )
            yield Problem(kind.kind, f"{kind.kind}.name", "name_taken", message)


def replaced_parts(view: View, draft: Draft) -> list[type[Part]]:
    """The parts that go with the agent that the draft replaces: its own, unless still named."""
    name = draft.request.name
    own = own_parts(view, name) if draft.replaces else []
    return [kind for kind in own if getattr(draft.request, kind.kind) != name]


def part_problems(
    settings: AgentRequest | AgentProfile,
    personality: Personality | None,
    role: Role | None,
    model: Model | None,
) -> Iterator[Problem]:
    """The problems that the parts alone show. A rule that needs a missing part is skipped."""
    if role and personality:
        yield from _traits(personality, role)
    if role:
        yield from _role_settings(settings, role)
    if model:
        preamble = system_prompt(settings, personality, role) if personality and role else ""
        yield from _model_settings(settings, model, estimate_tokens(preamble))
    if role and model and (lacking := sorted(set(role.modalities) - set(model.modalities))):
        message = f"the role {role.name!r} needs a model that handles {', '.join(lacking)}"
        yield Problem("model", "model.modalities", "unsupported", message)


def _traits(personality: Personality, role: Role) -> Iterator[Problem]:
    for trait, (low, high) in role.trait_bounds.items():
        score = personality.scores.get(trait)
        own_field = score is not None and trait not in personality.traits
        field = f"personality.{trait}" if own_field else f"personality.traits.{trait}"
        needs = f"the role {role.name!r} needs {trait} from {low:g} to {high:g}"
        if score is None:
            yield Problem("personality", field, "missing", f"{needs}, and it is not set")
        elif not low <= score <= high:
            yield Problem("personality", field, "out_of_bounds", f"{needs}, not {score:g}")


def _role_settings(settings: AgentRequest | AgentProfile, role: Role) -> Iterator[Problem]:
    for capability in settings.capabilities or ():
        if capability not in role.capabilities:
            message = f"the role {role.name!r} takes {role.capabilities}, and not {capability!r}"
            yield Problem("role", "capabilities", "unsupported", message)
    low, high = role.temperature_bounds
    if settings.temperature is not None and not low <= settings.temperature <= high:
        message = f"the role {role.name!r} allows {low:g} to {high:g}, not {settings.temperature:g}"
        yield Problem("role", "temperature", "out_of_bounds", message)


def _model_settings(
    settings: AgentRequest | AgentProfile, model: Model, preamble: int
) -> Iterator[Problem]:
    reply = settings.max_tokens or model.output_limit
    if reply > model.output_limit:
        message = f"{model.name!r} writes at most {model.output_limit} tokens, not {reply}"
        yield Problem("model", "max_tokens", "out_of_bounds", message)
    elif reply + preamble >= model.context_limit:
        message = (
            f"a reply of {reply} tokens and instructions of about {preamble} leave no room for a "
            f"message in the {model.context_limit} of {model.name!r}; shorten one or the other"
        )
        yield Problem("model", "max_tokens", "out_of_bounds", message)
