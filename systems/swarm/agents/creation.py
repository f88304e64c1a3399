"""Creating and deleting agents.

The services may be a user's, and so may fail or hang. They only answer questions, outside the
board's lock and under a timeout. All that is written is written at the end, in one transaction,
so there is never anything to undo.
"""

import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import TypeVar

from swarm._operations import governing
from swarm._queries.authorization import standing_of
from swarm._storage import Transaction, View
from swarm._util.threads import in_background
from swarm._util.validation import Duration, to_seconds
from swarm.agents import budgets
from swarm.agents.definitions import AgentProfile, AgentRequest, Model, Part, Personality, Role
from swarm.agents.errors import CreationError, InvalidAgent, Problem
from swarm.agents.profiles import AGENTS, PART_TYPES, Agent, P, assemble, own_parts, read
from swarm.agents.records import request_cancellation
from swarm.agents.services import ModelService, PartService, PersonalityService, RoleService
from swarm.agents.validation import (
    Draft,
    Source,
    ValidationService,
    conflicts,
    invalid_fields,
    parse,
    replaced_parts,
)
from swarm.errors import StorageError
from swarm.task_board import TaskBoard, store_of

T = TypeVar("T")

_DEFAULT_TEMPERATURE = 0.7


def create_agent(
    board: TaskBoard,
    request: Source,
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
    wanted, malformed = parse(request)
    invalid, store = invalid_fields(malformed), store_of(board)

    def find(kind: type[P], service: PartService[P]) -> P | None:
        if kind.kind in invalid:
            return None
        with _step(kind.kind, wanted.name):
            return _within(seconds, lambda: _resolve(kind, service, wanted))

    with _step("storage", wanted.name):
        existed = store.read(lambda view: _stored_parts(view, wanted))
    draft = Draft(
        wanted,
        find(Personality, personalities or PersonalityService(board)),
        find(Role, roles or RoleService(board)),
        find(Model, models or ModelService(board)),
        replace,
    )
    with _step("validation", wanted.name):
        validator = validation or ValidationService(board)
        found = _within(seconds, lambda: list(validator.validate(draft)))
        problems = malformed + [p for p in found if p.field.partition(".")[0] not in invalid]
    with _step("commit", wanted.name):
        if (
            exist_ok
            and not malformed
            and (same := store.read(lambda view: _same_agent(view, draft)))
        ):
            return same
        if not problems:
            outcome = store.write(lambda txn: _commit(txn, draft, existed, exist_ok))
            if isinstance(outcome, Agent):
                return outcome
            problems = outcome
    subject = "the agent" if "name" in invalid else repr(wanted.name)
    raise InvalidAgent.of(f"{subject} was not created", problems)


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
        request_cancellation(txn, agent_id=name)
        return True

    return store_of(board).write(delete)


@contextmanager
def _step(step: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        unsure = isinstance(error, StorageError) and error.took_effect is not False
        outcome = "may have been created, whole" if unsure else "was not created"
        raise CreationError(
            f"{name!r} {outcome}: the {step} step failed ({type(error).__name__}: {error}); "
            "it is safe to try again",
            step,
        ) from error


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
    return {
        kind.kind
        for kind in PART_TYPES
        if view.record(kind.collection, request.part_name(kind)) is not None
    }


def _planned(draft: Draft) -> Agent | None:
    request, personality, role, model = draft.request, draft.personality, draft.role, draft.model
    if not (personality and role and model):
        return None
    low, high = role.temperature_bounds
    usual = min(max(_DEFAULT_TEMPERATURE, low), high)
    profile = AgentProfile(
        name=request.name,
        description=request.description,
        personality=request.part_name(Personality),
        role=request.part_name(Role),
        model=request.part_name(Model),
        capabilities=role.capabilities if request.capabilities is None else request.capabilities,
        temperature=usual if request.temperature is None else request.temperature,
        max_tokens=request.max_tokens or model.output_limit,
        accept_cut_replies=request.accept_cut_replies,
        accept_cut_input=request.accept_cut_input,
    )
    return Agent(profile, personality, role, model)


def _same_agent(view: View, draft: Draft) -> Agent | None:
    """The agent on the board, if it is exactly what this request would create."""
    planned, stored = _planned(draft), read(view, AgentProfile, AGENTS, draft.request.name)
    standing = stored and standing_of(view, stored.name)
    if not (planned and stored and standing and standing.registered_as == draft.request.maturity):
        return None
    existing, history = assemble(view, stored), {"own_parts": None, "created_at": None}
    return existing if existing.to_dict() | history == planned.to_dict() | history else None


def _commit(
    txn: Transaction, draft: Draft, existed: set[str], exist_ok: bool
) -> Agent | list[Problem]:
    request = draft.request
    if exist_ok and (same := _same_agent(txn, draft)):
        return same
    stored = _stored_parts(txn, request)
    problems = list(conflicts(txn, draft)) + [
        Problem(kind, kind, "not_found", f"the {kind} {getattr(request, kind)!r} was just deleted")
        for kind in sorted(existed - stored)
        if isinstance(getattr(request, kind), str)
    ]
    planned = _planned(draft)
    if problems or planned is None:
        return problems
    for kind in replaced_parts(txn, draft):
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
