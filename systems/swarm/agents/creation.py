"""Creating and deleting agents.

The services may be a user's, and so may fail or hang. They only answer questions, outside the
board's lock and under a timeout. All that is written is written at the end, in one transaction,
so there is never anything to undo.
"""

import contextvars
import json
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from swarm._operations import governing
from swarm._queries.authorization import standing_of
from swarm._storage import Transaction, View
from swarm._util.text_files import read_text, unique_keys
from swarm._util.threads import in_background
from swarm._util.validation import Duration, to_seconds
from swarm.agents import budgets, records, services
from swarm.agents.definitions import AgentProfile, AgentRequest, Model, P, Part, Personality, Role
from swarm.agents.errors import CreationError, InvalidAgent, Problem
from swarm.agents.profiles import AGENTS, PART_TYPES, Agent, assemble, own_parts, read
from swarm.agents.services import Draft, PartService, ValidationService
from swarm.errors import InvalidInput, StorageError
from swarm.task_board import TaskBoard, store_of

T = TypeVar("T")

_PLACEHOLDERS = {"name": "?", "role": "?", "model": "?"}
_DEFAULT_TEMPERATURE = 0.7


def create_agent(
    board: TaskBoard,
    request: AgentRequest | Mapping[str, Any] | str | os.PathLike[str],
    *,
    exist_ok: bool = False,
    replace: bool = False,
    timeout: Duration = 10.0,
    personalities: PartService[Personality] | None = None,
    roles: PartService[Role] | None = None,
    models: PartService[Model] | None = None,
    validation: ValidationService | None = None,
) -> Agent:
    """Create an agent and its new parts, and register it with governance: all, or nothing.

    Args:
        request: An AgentRequest, a mapping of its fields, or the path of a TOML or JSON file.
        exist_ok: Return an agent that is already just as requested, in place of refusing its name.
        replace: Redefine an agent of that name. It keeps its standing, totals and budget.
        timeout: The seconds that each service has to answer.

    Raises:
        InvalidAgent: With every problem of the request.
        CreationError: A step failed or timed out.
        InvalidInput: The file cannot be read.
    """
    seconds = to_seconds(timeout, "timeout", zero=False)
    (wanted, malformed), store = _parse(request), store_of(board)
    invalid = set(map(_top_field, malformed))

    def find(kind: type[P], service: PartService[P]) -> P | None:
        if kind.kind in invalid:
            return None
        with _step(kind.kind, wanted.name):
            return _within(seconds, lambda: _resolve(kind, service, wanted))

    with _step("storage", wanted.name):
        existed = store.read(lambda view: _stored_parts(view, wanted))
    draft = Draft(
        wanted,
        find(Personality, personalities or services.PersonalityService(board)),
        find(Role, roles or services.RoleService(board)),
        find(Model, models or services.ModelService(board)),
        replace,
    )
    with _step("validation", wanted.name):
        validate = (validation or ValidationService(board)).validate
        found = _within(seconds, lambda: list(validate(draft)))
        problems = malformed + [each for each in found if _top_field(each) not in invalid]

    def commit(txn: Transaction) -> Agent | list[Problem]:
        same = _same_agent(txn, draft) if exist_ok and not malformed else None
        return same or problems or _commit(txn, draft, existed)

    with _step("commit", wanted.name):
        if isinstance(outcome := store.write(commit), Agent):
            return outcome
    subject = "the agent" if "name" in invalid else repr(wanted.name)
    raise InvalidAgent.of(f"{subject} was not created", outcome)


def delete_agent(board: TaskBoard, name: str) -> bool:
    """Remove an agent, its standing, budget and own parts, and cancel its executions.

    False if it is unknown. Named parts, episodes and the audit log stay.
    """

    def delete(txn: Transaction) -> bool:
        if txn.record(AGENTS, name) is None:  # not validated: a damaged one can go too
            return False
        for kind in own_parts(txn, name):
            txn.delete_record(kind.collection, name)
        txn.delete_record(AGENTS, name)
        governing.unregister(txn, name)
        budgets.forget(txn, name)
        records.request_cancellation(txn, agent_id=name)
        return True

    return store_of(board).write(delete)


def _parse(source: object) -> tuple[AgentRequest, list[Problem]]:
    """The request, with a placeholder for each malformed field, and what is wrong with those."""
    if isinstance(source, AgentRequest):
        return source, []
    if not isinstance(source, Mapping | str | os.PathLike):
        kind = type(source).__name__
        raise InvalidInput(f"a request is a mapping, an AgentRequest or a file's path, not {kind}")
    data = dict(source) if isinstance(source, Mapping) else _read(Path(source))
    try:
        return AgentRequest.model_validate(data), []
    except ValidationError as error:
        problems = [_problem(details) for details in error.errors(include_input=False)]
    invalid = set(map(_top_field, problems))
    valid = {name: data[key] for key in data if (name := AgentRequest.spell(key)) not in invalid}
    return AgentRequest.from_record(_PLACEHOLDERS | valid), problems


def _top_field(problem: Problem) -> str:
    return problem.field.partition(".")[0]


def _problem(details: ErrorDetails) -> Problem:
    path, service, kind = [str(step) for step in details["loc"]], "validation", details["type"]
    if path and path[0] in (part.kind for part in PART_TYPES):
        service = path[0]
        del path[1:2]  # says only whether the part was named or defined
    code = "out_of_range" if kind.startswith(("greater_than", "less_than")) else "invalid"
    message = details["msg"].removeprefix("Value error, ")
    if kind == "extra_forbidden":
        code, message = "unknown_field", "there is no such field"
        if "key" in path[-1].lower():
            message += "; keys are never stored, so name the key's variable in model.api_key_env"
        elif service == "personality":
            message += "; traits beyond the Big Five go in personality.traits"
    return Problem(service, ".".join(path), "missing" if kind == "missing" else code, message)


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path.expanduser(), remedy="that is too large to define an agent")
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    try:
        data = json.loads(text, object_pairs_hook=unique_keys) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        syntax = "JSON" if is_json else "TOML"
        raise InvalidInput(f"{path} is not valid {syntax}: {error}") from None
    if not isinstance(data, dict):
        raise InvalidInput(f"{path} must hold one object, with a name, a role and a model")
    return data


@contextmanager
def _step(step: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        unsure = isinstance(error, StorageError) and error.took_effect is not False
        outcome = "may have been created, whole" if unsure else "was not created"
        cause = f"the {step} step failed ({type(error).__name__}: {error})"
        raise CreationError(f"{name!r} {outcome}: {cause}; it is safe to retry", step) from error


def _within(timeout: float, call: Callable[[], T]) -> T:
    """Return what `call` does. After `timeout`, raise TimeoutError and leave it running."""
    context = contextvars.copy_context()
    outcome = in_background(lambda: context.run(call))
    if not wait([outcome], timeout).done:
        raise TimeoutError(f"no answer in {timeout:g} s")
    return outcome.result()


def _resolve(kind: type[P], service: PartService[P], request: AgentRequest) -> P | None:
    """Ask a service for a part. Returns a validated copy, so no user code runs under the lock."""
    part = service.resolve(getattr(request, kind.kind))
    if part is None:
        return None
    if not isinstance(part, kind):
        raise TypeError(f"the service returned a {type(part).__name__}, not a {kind.__name__}")
    return kind.from_record(dict(part) | {"name": request.part_name(kind)})


def _stored_parts(view: View, request: AgentRequest) -> set[str]:
    stored = {kind: view.record(kind.collection, request.part_name(kind)) for kind in PART_TYPES}
    return {kind.kind for kind, record in stored.items() if record is not None}


def _planned(draft: Draft) -> Agent | None:
    request, personality, role, model = draft.request, draft.personality, draft.role, draft.model
    if not (personality and role and model):
        return None
    low, high = role.temperature_bounds
    defaults = {
        "capabilities": role.capabilities,
        "temperature": min(max(_DEFAULT_TEMPERATURE, low), high),
        "max_tokens": model.output_limit,
    }
    names = {kind.kind: request.part_name(kind) for kind in PART_TYPES}
    profile = AgentProfile.from_record(defaults | request.model_dump(exclude_none=True) | names)
    return Agent(profile, personality, role, model)


def _same_agent(view: View, draft: Draft) -> Agent | None:
    """The agent on the board, if it is exactly what this request would create."""
    planned, stored = _planned(draft), read(view, AgentProfile, AGENTS, draft.request.name)
    standing = stored and standing_of(view, stored.name)
    if not (planned and stored and standing and standing.registered_as == draft.request.maturity):
        return None
    existing, history = assemble(view, stored), {"own_parts": None, "created_at": None}
    return existing if existing.to_dict() | history == planned.to_dict() | history else None


def _commit(txn: Transaction, draft: Draft, existed: set[str]) -> Agent | list[Problem]:
    request, planned = draft.request, _planned(draft)
    problems = list(services.conflicts(txn, draft)) + [
        Problem(kind, kind, "not_found", f"the {kind} {getattr(request, kind)!r} was just deleted")
        for kind in sorted(existed - _stored_parts(txn, request))
        if isinstance(getattr(request, kind), str)
    ]
    if problems or planned is None:
        return problems
    for kind in services.replaced_parts(txn, draft):
        txn.delete_record(kind.collection, request.name)
    stored, own = _stored_parts(txn, request), []
    for part in (planned.personality, planned.role, planned.model):
        if part.kind not in stored:
            txn.put_record(part.collection, request.part_name(type(part)), part.to_record())
            wanted = getattr(request, part.kind)
            if isinstance(wanted, Part) and wanted.name is None:
                own.append(part.kind)
    profile = planned.profile.model_copy(update={"own_parts": own, "created_at": txn.now})
    txn.put_record(AGENTS, request.name, profile.to_record())
    governing.register(txn, request.name, request.maturity)
    budgets.update_pauses(txn)
    return assemble(txn, profile)
