"""The services that creation asks: three catalogues of parts, and validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic

from swarm._queries.authorization import is_registered
from swarm._storage import Transaction, View
from swarm.agents import definitions, profiles
from swarm.agents.definitions import AgentProfile, AgentRequest, Model, P, Part, Personality, Role
from swarm.agents.errors import InvalidAgent, Problem
from swarm.agents.profiles import AGENTS, read, read_all, require_agent, users_of
from swarm.agents.prompt import estimate_tokens, system_prompt
from swarm.agents.schemas import OutputSchema
from swarm.errors import InvalidInput, InvalidState, NotFound
from swarm.task_board import TaskBoard, store_of


class PartService(Generic[P]):
    """A board's parts of one kind.

    To take parts from elsewhere, override `resolve` and pass the subclass to `create_agent`.
    """

    part_type: type[P]

    def __init__(self, board: TaskBoard) -> None:
        self.board = board

    def resolve(self, wanted: str | P) -> P | None:
        """The part that a request names or defines, or None if there is no such part.

        It must change nothing: creation itself stores the part, if the board lacks it.
        """
        return self.get(wanted) if isinstance(wanted, str) else wanted

    def get(self, name: str) -> P | None:
        """The part of this name, or None."""
        kind = self.part_type
        return store_of(self.board).read(lambda view: read(view, kind, kind.collection, name))

    def list_all(self) -> list[P]:
        """Every part, by name."""
        kind = self.part_type
        return store_of(self.board).read(lambda view: read_all(view, kind, kind.collection))

    def create(self, part: P) -> P:
        """Store a part. Repeating this is harmless; a different part of that name is refused."""
        kind, (name, part) = self.part_type, self._checked(part)

        def create(txn: Transaction) -> None:
            stored = read(txn, kind, kind.collection, name)
            if stored is None:
                txn.put_record(kind.collection, name, part.to_record())
            elif stored != part:
                raise InvalidInput(f"a different {kind.kind} is called {name!r}; update or rename")

        store_of(self.board).write(create)
        return part

    def update(self, part: P) -> P:
        """Replace the part of this name, from each agent's next execution on.

        Raises NotFound, or InvalidAgent if it would not suit an agent that uses it.
        """
        kind, (name, part) = self.part_type, self._checked(part)

        def update(txn: Transaction) -> None:
            if txn.record(kind.collection, name) is None:
                raise self._not_found(name)
            txn.put_record(kind.collection, name, part.to_record())
            problems = [
                replace(problem, message=f"for {user.name!r}, {problem.message}")
                for user in (require_agent(txn, each) for each in users_of(txn, kind, name))
                for problem in _unsuitable(user.profile, user.personality, user.role, user.model)
            ]
            if problems:
                raise InvalidAgent.of(f"the {kind.kind} {name!r} was not changed", problems)

        store_of(self.board).write(update)
        return part

    def delete(self, name: str) -> bool:
        """Delete a part. False if there is none. Raises InvalidState while an agent uses it."""
        kind = self.part_type

        def delete(txn: Transaction) -> bool:
            if users := users_of(txn, kind, name):
                remedy = f"first delete {', '.join(users):.500}"
                raise InvalidState(f"the {kind.kind} {name!r} is in use; {remedy}")
            return txn.delete_record(kind.collection, name)

        return store_of(self.board).write(delete)

    def _checked(self, part: P) -> tuple[str, P]:
        """Validate a part again, since `model_copy`, the way to change one, skips validation."""
        if not isinstance(part, self.part_type) or part.name is None:
            raise InvalidInput(f"pass a {self.part_type.__name__} that has a name")
        checked = self.part_type.model_validate(dict(part))
        if isinstance(checked, Role) and checked.output_schema is not None:
            OutputSchema(checked.output_schema)
        return part.name, checked

    def _not_found(self, name: str) -> NotFound:
        return NotFound(f"the board has no {self.part_type.kind} {name!r}; create it first")


class PersonalityService(PartService[Personality]):
    """The board's personalities."""

    part_type = Personality


class RoleService(PartService[Role]):
    """The board's roles, and the built-in ones.

    A built-in role is copied to the board on first use, so that no upgrade changes an agent.
    """

    part_type = Role

    def get(self, name: str) -> Role | None:
        """The board's role of this name, or else the built-in one, or None."""
        built_in = (role for role in definitions.built_in_roles() if role.name == name)
        return super().get(name) or next(built_in, None)

    def list_all(self) -> list[Role]:
        """The board's roles and the built-in ones, by name."""
        roles = {r.name or "": r for r in [*definitions.built_in_roles(), *super().list_all()]}
        return [roles[name] for name in sorted(roles)]


class ModelService(PartService[Model]):
    """The board's models."""

    part_type = Model

    def set_available(self, name: str, available: bool) -> None:
        """Mark a model available or not. No agent calls an unavailable one."""

        def mark(txn: Transaction) -> None:
            if (data := txn.record(Model.collection, name)) is None:
                raise self._not_found(name)
            txn.put_record(Model.collection, name, data | {"available": bool(available)})

        store_of(self.board).write(mark)


@dataclass(frozen=True)
class Draft:
    """A request with the parts that the services found for it, or None where one found nothing."""

    request: AgentRequest
    personality: Personality | None
    role: Role | None
    model: Model | None
    replaces: bool = False  # whether it may take the place of an agent of the same name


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
        problems += _unsuitable(draft.request, draft.personality, draft.role, draft.model)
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
    for kind in profiles.PART_TYPES:
        part: Part | None = getattr(draft, kind.kind)
        wanted = draft.request.part_name(kind)
        if part is None:
            ready = [str(r.name) for r in definitions.built_in_roles() if isinstance(r, kind)]
            near = profiles.suggestion(wanted, sorted({*view.records(kind.collection), *ready}))
            message = f"there is no {kind.kind} {wanted!r}{near}"
            yield Problem(kind.kind, kind.kind, "not_found", message)
        elif kind in replaced and wanted == name:
            continue
        elif read(view, kind, kind.collection, wanted) not in (None, part):
            message = f"a different {kind.kind} is called {wanted!r}; refer to it, or rename this"
            yield Problem(kind.kind, f"{kind.kind}.name", "name_taken", message)


def replaced_parts(view: View, draft: Draft) -> list[type[Part]]:
    """The parts that go with the agent that the draft replaces: its own, unless still named."""
    name = draft.request.name
    own = profiles.own_parts(view, name) if draft.replaces else []
    return [kind for kind in own if getattr(draft.request, kind.kind) != name]


def _unsuitable(
    settings: AgentRequest | AgentProfile,
    personality: Personality | None,
    role: Role | None,
    model: Model | None,
) -> Iterator[Problem]:
    """The problems that the parts alone show. A rule that needs a missing part is skipped."""
    if role:
        yield from _against_role(role, settings, personality, model)
    if model is None:
        return
    prompt = system_prompt(settings, personality, role) if personality and role else ""
    reply, preamble = settings.max_tokens or model.output_limit, estimate_tokens(prompt)
    if reply > model.output_limit:
        message = f"{model.name!r} writes at most {model.output_limit} tokens, not {reply}"
        yield Problem("model", "max_tokens", "out_of_bounds", message)
    elif reply + preamble >= model.context_limit:
        message = (
            f"a reply of {reply} tokens and instructions of about {preamble} leave no room for a "
            f"message in the {model.context_limit} of {model.name!r}; shorten one or the other"
        )
        yield Problem("model", "max_tokens", "out_of_bounds", message)


def _against_role(
    role: Role,
    settings: AgentRequest | AgentProfile,
    personality: Personality | None,
    model: Model | None,
) -> Iterator[Problem]:
    the_role = f"the role {role.name!r}"
    for trait, (low, high) in role.trait_bounds.items():
        field = (
            f"personality.{trait}"
            if trait in definitions.BIG_FIVE
            else f"personality.traits.{trait}"
        )
        needs = f"{the_role} needs {trait} from {low:g} to {high:g}"
        if personality and trait not in personality.scores:
            yield Problem("personality", field, "missing", f"{needs}, and it is not set")
        elif personality and not low <= (score := personality.scores[trait]) <= high:
            yield Problem("personality", field, "out_of_bounds", f"{needs}, not {score:g}")
    for capability in settings.capabilities or ():
        if capability not in role.capabilities:
            message = f"{the_role} takes {role.capabilities}, and not {capability!r}"
            yield Problem("role", "capabilities", "unsupported", message)
    low, high = role.temperature_bounds
    if settings.temperature is not None and not low <= settings.temperature <= high:
        message = f"{the_role} allows {low:g} to {high:g}, not {settings.temperature:g}"
        yield Problem("role", "temperature", "out_of_bounds", message)
    if model and (lacking := sorted(set(role.modalities) - set(model.modalities))):
        message = f"{the_role} needs a model that handles {', '.join(lacking)}"
        yield Problem("model", "model.modalities", "unsupported", message)
