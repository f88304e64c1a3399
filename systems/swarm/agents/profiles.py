"""Reading agents and their parts from a board."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError

from swarm._storage import View
from swarm._util.validation import describe
from swarm.agents.definitions import AgentProfile, Definition, Model, P, Part, Personality, Role
from swarm.errors import InvalidState, NotFound
from swarm.task_board import TaskBoard, store_of

D = TypeVar("D", bound=Definition)

AGENTS = "agents"
PART_TYPES: tuple[type[Part], ...] = (Personality, Role, Model)


@dataclass(frozen=True)
class Agent:
    """A profile together with the parts that it names."""

    profile: AgentProfile
    personality: Personality
    role: Role
    model: Model

    @property
    def name(self) -> str:
        """The agent's name."""
        return self.profile.name

    def to_dict(self) -> dict[str, Any]:
        """As JSON data: the profile, with each part in full."""
        parts = (self.personality, self.role, self.model)
        return self.profile.to_record() | {part.kind: part.to_record() for part in parts}


def get_agent(board: TaskBoard, name: str) -> Agent:
    """The agent of this name, with its parts. Raises NotFound, which suggests similar names."""
    return store_of(board).read(lambda view: require_agent(view, name))


def list_agents(board: TaskBoard) -> list[AgentProfile]:
    """Every agent, by name."""
    return store_of(board).read(lambda view: read_all(view, AgentProfile, AGENTS))


def require_agent(view: View, name: str) -> Agent:
    if profile := read(view, AgentProfile, AGENTS, name):
        return assemble(view, profile)
    raise NotFound(f"there is no agent {name!r}{suggestion(name, list(view.records(AGENTS)))}")


def assemble(view: View, profile: AgentProfile) -> Agent:
    def part(kind: type[P]) -> P:
        name = getattr(profile, kind.kind)
        if found := read(view, kind, kind.collection, name):
            return found
        raise InvalidState(f"the {kind.kind} {name!r} of {profile.name!r} is gone; create it again")

    return Agent(profile, part(Personality), part(Role), part(Model))


def users_of(view: View, kind: type[Part], name: str) -> list[str]:
    return sorted(key for key, data in view.records(AGENTS).items() if data.get(kind.kind) == name)


def own_parts(view: View, name: str) -> list[type[Part]]:
    """The kinds of part that were made for this agent, and that no other uses."""
    own = (view.record(AGENTS, name) or {}).get("own_parts") or ()
    kinds = (kind for kind in PART_TYPES if kind.kind in own)
    return [kind for kind in kinds if set(users_of(view, kind, name)) <= {name}]


def read(view: View, kind: type[D], collection: str, name: str) -> D | None:
    data = view.record(collection, name)
    return None if data is None else _decode(kind, collection, name, data)


def read_all(view: View, kind: type[D], collection: str) -> list[D]:
    return [_decode(kind, collection, *each) for each in sorted(view.records(collection).items())]


def _decode(kind: type[D], collection: str, name: str, data: dict[str, Any]) -> D:
    try:
        return kind.from_record(data)
    except ValidationError as error:
        where = f"the file of {name!r} in records/{collection}/"
        raise InvalidState(f"{where} needs correcting: {describe(error)}") from None


def suggestion(name: str, known: list[str]) -> str:
    near = get_close_matches(name, known)
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
